"""The trained model, with the public methods that run, save and load it."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fewparts.detections import Detections
from fewparts.errors import InputError
from fewparts.images.perceptual_hash import HASH_BYTES
from fewparts.images.reading import MAX_IMAGE_PIXELS, ImageLike, read_image
from fewparts.images.references import ReadOptions
from fewparts.inference.classifiers import Classifier, sample_crops_to_scratch
from fewparts.inference.confidence import ConfidenceEstimator
from fewparts.inference.drift import DriftDetector
from fewparts.inference.entry_points import (
    AUTO_SCALING,
    MIN_CLASSIFICATION_CONFIDENCE,
    ClassificationEntryPoint,
    DetectionEntryPoint,
)
from fewparts.inference.pipeline import Pipeline
from fewparts.inference.scale_selection import NATIVE_SCALING, ScaleSelector, Scaling
from fewparts.io.files import PathLike
from fewparts.kernels.arrays import Array
from fewparts.kernels.workspace import run_with_workspace
from fewparts.ops.pyramid import ImageBuffer
from fewparts.ops.validation import check_array, check_equal, check_range
from fewparts.serialization.codec import decode_model, encode_model
from fewparts.serialization.model_file import read_model, write_model
from fewparts.summary import Summary, TrainingDiagnostics
from fewparts.utils.parallel import parallel_map, resolve_thread_count
lazy from fewparts.reports.notebook import render_model_card

type ScaleLike = str | float | Scaling  # "auto", "fit", "native", a factor, or factors in x and y.

# Larger batches amortize the overhead per call, and smaller ones fit the CPU cache.
_CROP_BATCH_SIZE = 64


class Classifications(NamedTuple):
    """The result of `Model.answers` for n crops.

    Attributes:
        class_name: Each crop's class. It is "" if the crop resembles no class, or if its confidence
            is below `min_confidence`.
        confidence: float32 (n,): the calibrated probability that the highest-scoring class is
            correct, or 0 if the crop resembles no class.
        logits: float32 (n, class_count), with columns in the order of `Model.classes`.
    """

    class_name: list[str]
    confidence: Array
    logits: Array


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained object detector or crop classifier, as returned by `train` and `load`.

    Every model can classify crops, but only one with `is_detector` can detect objects. A model is
    immutable, so threads and forked processes can share it, and it can be pickled.

    Attributes:
        classes: The class names. A class id is an index into this tuple.
        predictor: A detector's pipeline, or a classification model's classifier.
        scale_selector: The rule by which `detect` resizes an image.
        summary: The training settings, and the validation `scores` with their `ranges`.
        confidence_estimator: The mapping from a crop's logits to its confidence.
        drift_detector: A test for video frames that are unlike the training images. Only a detector
            that was trained on whole images has one.
        channel: The channel that the model reads from an image with several: its name if the
            training files named it, else its number from 1. `None` means gray or RGB.
        channel_number: The number of `channel` in the training files, if they agreed on it. It
            stands in for the name in an image that does not name its channels.
        value_range: The 16-bit or float values that map to the gray levels 0 and 255, if the
            classes differ in absolute level. With `None`, each image uses its own range.
        training_image_hashes: uint8 (n, 24): irreversible hashes, by which `evaluate` recognizes
            the training images. Models of formats 1 and 2 have `None`.
        findings: Diagnostics of the training run, such as labels that may be missing. They name the
            training files, so they are not saved, and a loaded model has `None`.
    """

    classes: tuple[str, ...]
    predictor: Pipeline | Classifier
    scale_selector: ScaleSelector
    summary: Summary
    confidence_estimator: ConfidenceEstimator = field(default_factory=ConfidenceEstimator)
    drift_detector: DriftDetector | None = None
    channel: int | str | None = None
    channel_number: int | None = None
    value_range: tuple[float, float] | None = None
    training_image_hashes: Array | None = None
    findings: TrainingDiagnostics | None = field(default=None, metadata={"saved": False})

    def __post_init__(self) -> None:
        class_count = self.classifier.class_count
        if self.is_detector:
            class_count -= 1  # The background has no name.
        check_equal("len(Model.classes)", len(self.classes), class_count)
        self.confidence_estimator.check_compatible(self.classifier)
        if self.channel is not None and not isinstance(self.channel, str):
            check_range("Model.channel", self.channel, 1)
        if self.channel_number is not None:
            check_range("Model.channel_number", self.channel_number, 1)
        if self.value_range is not None:
            low, high = self.value_range
            check_range("the width of Model.value_range", high - low, 0, bounds="()")
        if self.training_image_hashes is not None:
            name = "Model.training_image_hashes"
            check_array(name, self.training_image_hashes, np.uint8, (None, HASH_BYTES))

    def __repr__(self) -> str:
        task = "detects" if self.is_detector else "classifies"
        return f"<fewparts model that {task} {self.classes}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only what `save` writes, because cached weight layouts depend on the CPU."""
        return decode_model, (Model, *encode_model(self))

    def _repr_html_(self) -> str:
        return render_model_card(self)

    @property
    def is_detector(self) -> bool:
        """Whether the model can detect objects, as well as classify crops."""
        return isinstance(self.predictor, Pipeline)

    @property
    def training_image_shape(self) -> tuple[int, int] | None:
        """The height and width of the training images, or `None` if their sizes differed."""
        return self.scale_selector.training_image_shape

    @property
    def classifier(self) -> Classifier:
        """The network or tree that assigns classes, which is a detector's last stage."""
        predictor = self.predictor
        return predictor.final_classifier if isinstance(predictor, Pipeline) else predictor

    @property
    def context_scale(self) -> float:
        """The size of the region that the classifier sees, relative to the object's box."""
        return self.predictor.context_scale if isinstance(self.predictor, Pipeline) else 1.0

    @property
    def pipeline(self) -> Pipeline:
        """A detector's pipeline. For a classification model, this raises `InputError`."""
        return self.require_detector()

    @property
    def threshold(self) -> float:
        """A detector's default `min_confidence`, which training selected on validation images."""
        return self.pipeline.threshold

    @property
    def entry_point(self) -> DetectionEntryPoint | ClassificationEntryPoint:
        """The object whose methods an exported library runs."""
        return self._detection_entry_point if self.is_detector else self._classification_entry_point

    @functools.cached_property
    def _detection_entry_point(self) -> DetectionEntryPoint:
        return DetectionEntryPoint(self.pipeline, self.scale_selector)

    @functools.cached_property
    def _classification_entry_point(self) -> ClassificationEntryPoint:
        return ClassificationEntryPoint(
            classifier=self.classifier,
            confidence_estimator=self.confidence_estimator,
            class_count=len(self.classes),
            context_scale=self.context_scale,
        )

    def require_detector(self) -> Pipeline:
        """Check that the model can detect objects.

        Returns:
            The detection pipeline.

        Raises:
            InputError: If the model only classifies crops.
        """
        if not isinstance(self.predictor, Pipeline):
            raise InputError(
                "this model only classifies crops; use classify, or train a detector on boxes or "
                "with --task detect"
            )
        return self.predictor

    def resolve_confidence_threshold(self, min_confidence: float | None) -> float:
        """Validate a `min_confidence` argument for detection, and apply its default.

        Args:
            min_confidence: A value in [0, 1], or `None`.

        Returns:
            `min_confidence`, or `threshold` if it is `None`.

        Raises:
            InputError: If the model is not a detector, or `min_confidence` is out of range.
        """
        pipeline = self.require_detector()
        if min_confidence is None:
            return pipeline.threshold
        return check_min_confidence(min_confidence)

    @property
    def read_options(self) -> ReadOptions:
        """The `channel` and `value_range` with which the model's input is read by default."""
        return ReadOptions(self.channel, self.value_range, self.channel_number)

    def read_image(self, image: ImageLike) -> Array:
        """Read an image as the model sees it, with its `channel` and `value_range`.

        An image with a single unnamed channel is taken to be `channel`, and 8-bit values are never
        rescaled, so reading the result again does not change it.

        Args:
            image: See `detect`. A `Channel` overrides the model's channel.

        Returns:
            uint8 pixels with shape (height, width) or (height, width, 3).

        Raises:
            InputError: If the image cannot be read, or lacks the channel.
        """
        return read_image(image, self.read_options)

    def detect(
        self,
        image: ImageLike,
        min_confidence: float | None = None,
        *,
        scale: ScaleLike = "auto",
        threads: int | None = None,
    ) -> Detections:
        """Detect the objects in one image.

        Args:
            image: A path, the bytes of an image file, a PIL image, or a gray, RGB or RGBA array.
                Reverse the channels of an OpenCV image, which is BGR. A model with a `channel`
                reads only that one; see `read_image`.
            min_confidence: The lowest confidence to report, in [0, 1]. The default is `threshold`.
                Below the threshold, a box may be reported once for each of several classes.
            scale: How to resize the image for detection. "fit" resizes it to the size of the
                training images, "native" does not resize it, and "auto" keeps the more confident of
                those two results. A number is a resize factor, and a pair is the x and y factors.
            threads: The number of threads for a large image. The default is one per CPU core. It
                does not affect the result.

        Returns:
            The boxes in the pixels of `image`, most confident first.

        Raises:
            InputError: If the model is not a detector, the image cannot be read, or an argument is
                out of range.
        """
        min_confidence = self.resolve_confidence_threshold(min_confidence)
        image_buffer = ImageBuffer.from_array(self.read_image(image))
        shape = (image_buffer.height, image_buffer.width)
        requested_scaling = _resolve_scaling(scale, self.scale_selector, shape)

        def map_on_threads(function: Any, items: Iterable[Any]) -> Iterable[Any]:
            return parallel_map(function, items, threads)

        detections, scaling = self._detection_entry_point.detect(
            image_buffer,
            requested_scaling,
            float(min_confidence),
            map_on_threads if resolve_thread_count(threads) > 1 else None,
        )
        return Detections(
            xyxy=detections.xyxy,
            confidence=detections.confidence,
            class_id=detections.class_id,
            classes=self.classes,
            shape=shape,
            scaling=scaling,
        )

    def detect_many(
        self,
        images: Iterable[ImageLike],
        min_confidence: float | None = None,
        *,
        scale: ScaleLike = "auto",
        threads: int | None = None,
    ) -> Iterator[Detections]:
        """Detect the objects in several images, with one image per thread.

        Args:
            images: An iterable of images of any type that `detect` accepts. It is read lazily.
            min_confidence: See `detect`.
            scale: See `detect`.
            threads: The number of threads. The default is one per CPU core.

        Returns:
            An iterator over each image's detections, in input order.

        Raises:
            InputError: If `images` is a single image. The iterator raises the errors of `detect`.
        """
        _reject_single_image(images)

        def detect_on_one_thread(image: ImageLike) -> Detections:
            return self.detect(image, min_confidence, scale=scale, threads=1)

        return parallel_map(detect_on_one_thread, images, threads)

    def classify(
        self,
        crops: Iterable[ImageLike],
        min_confidence: float | None = None,
        *,
        threads: int | None = None,
    ) -> list[str]:
        """Predict the class of each crop.

        Args:
            crops: An iterable of images of any size, each of which shows one object.
            min_confidence: The confidence, in [0, 1], below which a crop gets no class. The default
                is 0.
            threads: The number of threads. The default is one per CPU core.

        Returns:
            Each crop's class name. It is "" if the crop resembles no class, or if its confidence is
            below `min_confidence`.

        Raises:
            InputError: If `crops` is a single image, a crop cannot be read, or `min_confidence` is
                out of range.
        """
        return self.answers(crops, min_confidence, threads=threads).class_name

    def answers(
        self,
        crops: Iterable[ImageLike],
        min_confidence: float | None = None,
        *,
        threads: int | None = None,
    ) -> Classifications:
        """Predict the class of each crop, with its confidence and logits.

        Args:
            crops: See `classify`.
            min_confidence: See `classify`.
            threads: See `classify`.

        Returns:
            The `class_name`, `confidence` and `logits` of the crops, in input order.

        Raises:
            InputError: In the same cases as `classify`.
        """
        _reject_single_image(crops)
        threshold = max(check_min_confidence(min_confidence or 0), MIN_CLASSIFICATION_CONFIDENCE)
        # The empty arrays give the result its shape if there are no crops.
        logit_batches = [np.empty((0, len(self.classes)), np.float32)]
        confidence_batches = [np.empty(0, np.float32)]
        crop_batches = itertools.batched(crops, _CROP_BATCH_SIZE, strict=False)
        for logits, confidences in parallel_map(self._classify_batch, crop_batches, threads):
            logit_batches.append(logits)
            confidence_batches.append(confidences)
        logits = np.concatenate(logit_batches)
        confidences = np.concatenate(confidence_batches)
        class_ids = logits.argmax(axis=1).tolist()
        class_names = [
            self.classes[class_id] if is_confident else ""
            for class_id, is_confident in zip(class_ids, confidences >= threshold, strict=True)
        ]
        return Classifications(class_name=class_names, confidence=confidences, logits=logits)

    def _classify_batch(self, crops: tuple[ImageLike, ...]) -> tuple[Array, Array]:
        """Return the logits and confidences of one batch."""
        classifier = self.classifier
        pixels = [self.read_image(crop) for crop in crops]
        samples = sample_crops_to_scratch(
            classifier.sampler, pixels, classifier.plane_count, self.context_scale
        )
        outputs, confidences = run_with_workspace(
            self._classification_entry_point.classify_samples, samples, len(crops)
        )
        return outputs[:, : len(self.classes)], confidences

    def scores(self, crops: Iterable[ImageLike], *, threads: int | None = None) -> Array:
        """Compute the logits of each crop. A higher logit means a more likely class.

        Args:
            crops: See `classify`.
            threads: See `classify`.

        Returns:
            float32 (crop_count, class_count), with columns in the order of `classes`.

        Raises:
            InputError: If `crops` is a single image, or a crop cannot be read.
        """
        return self.answers(crops, threads=threads).logits

    def save(self, path: PathLike) -> None:
        """Write the model to a file atomically: an existing file stays intact if writing fails.

        Args:
            path: The file to write. The usual suffix is ".fewparts".

        Raises:
            InputError: If the file cannot be written.
        """
        write_model(self, Path(path))


def load(path: PathLike) -> Model:
    """Load a model that `Model.save` wrote. The file is validated, and no code in it is run.

    Args:
        path: A model file from this or any earlier release.

    Returns:
        The model.

    Raises:
        InputError: If the file is missing, damaged, or from a newer release.
    """
    return read_model(Model, Path(path))


def check_min_confidence(min_confidence: float) -> float:
    """Return `min_confidence`, or raise `InputError` if it is not in [0, 1]."""
    if not 0 <= min_confidence <= 1:
        raise InputError(f"min_confidence is {min_confidence}; give a number from 0 to 1")
    return min_confidence


def check_scale(scale: ScaleLike, name: str = "scale") -> None:
    """Raise `InputError` unless `scale` is valid for `detect`. The message calls it `name`."""
    if scale not in ("auto", "fit", "native"):
        _parse_scale_factors(scale, name)


def _parse_scale_factors(scale: ScaleLike, name: str) -> Scaling:
    try:
        scale_x, scale_y = np.broadcast_to(np.asarray(scale, float), 2).tolist()
    except TypeError, ValueError:  # NumPy cannot read `scale` as one or two numbers.
        scale_x = scale_y = math.nan
    if not (scale_x > 0 and scale_y > 0):
        raise InputError(f"{name} is {scale!r}; give auto, fit, native or a positive factor")
    return scale_x, scale_y


def _resolve_scaling(scale: ScaleLike, selector: ScaleSelector, shape: tuple[int, int]) -> Scaling:
    """Validate the `scale` argument for a (height, width) image, and convert it to factors."""
    if scale == "auto":
        return AUTO_SCALING
    if scale == "native":
        return NATIVE_SCALING
    if scale == "fit":
        return selector.compute_fit_scaling(shape)
    scale_x, scale_y = _parse_scale_factors(scale, "scale")
    height, width = shape
    if width * scale_x * height * scale_y > MAX_IMAGE_PIXELS:
        raise InputError(
            f"scale {scale} gives over {MAX_IMAGE_PIXELS:,} pixels; give a smaller factor"
        )
    return scale_x, scale_y


def _reject_single_image(images: object) -> None:
    """Raise `InputError` if `images` is one image, which would be iterated by row or character."""
    is_image_array = isinstance(images, np.ndarray) and (
        images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
    )
    if is_image_array or isinstance(images, str | Path | bytes | bytearray | Image.Image):
        raise InputError("expected several images, got one; give a list of them, such as [image]")
