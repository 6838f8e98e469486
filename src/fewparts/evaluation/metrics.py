"""Compute a model's metrics on labeled data. Classes are matched by name, not by index."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fewparts.datasets.channels import apply_read_options
from fewparts.datasets.classes import remap_classes
from fewparts.datasets.loading import read_labels
from fewparts.datasets.types import (
    BACKGROUND_CLASS,
    AnnotatedImage,
    ClassificationDataset,
    DetectionDataset,
)
from fewparts.detections import Detections
from fewparts.errors import InputError
from fewparts.evaluation.average_precision import compute_ap_per_threshold
from fewparts.evaluation.inspection import InspectionScores
from fewparts.evaluation.match_table import ImageMatches, select_ignore_regions
from fewparts.evaluation.matching import COCO_IOU_THRESHOLDS, IGNORED, match_detections
from fewparts.images.perceptual_hash import matches_reference_image
from fewparts.images.reading import CHANNEL_HINT
from fewparts.io.files import PathLike
from fewparts.kernels.arrays import Array
from fewparts.model import Model, ScaleLike
from fewparts.summary import ObjectCounts, sum_object_counts
from fewparts.utils.parallel import parallel_map
from fewparts.utils.text import format_count, format_truncated_list

NO_CLASS = "(no class)"  # The predicted class of a crop that the model rejects.
# Detections that are scored per class and image, unless twice the largest label count is higher.
# The limit bounds the matching time; the detections beyond it are the least confident.
_MAX_SCORED_DETECTIONS = 300


class ScoredDetections(NamedTuple):
    """The true and false positives of a whole dataset, one row each.

    Attributes:
        confidence: Each detection's confidence.
        is_true_positive: Whether it matches a label at an IoU of 0.5.
        class_names: Its class name, in an array of `str` objects.
    """

    confidence: Array
    is_true_positive: Array
    class_names: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class DetectionMetrics:
    """A detector's results on a dataset, as `fewparts.evaluate` returns them.

    Attributes:
        classes: The dataset's class names, or the model's if the dataset has no boxes.
        image_matches: The detections of each image, matched to its labels.
        ap50: (class_count,) average precision at an IoU of 0.5; NaN for a class without labels.
        ap: (class_count,) average precision, averaged over IoU thresholds from 0.5 to 0.95.
        threshold: The confidence threshold for precision, recall, counts and the confusion matrix.
        problems: Warnings about the dataset.
        dataset_name: The dataset's path or description.
        training_image_count: How many of the images the model was trained on. It is `None` for a
            model that does not record its training images.
    """

    classes: tuple[str, ...]
    image_matches: tuple[ImageMatches, ...]
    ap50: Array
    ap: Array
    threshold: float
    problems: tuple[str, ...] = ()
    dataset_name: str = ""
    training_image_count: int | None = None

    @property
    def all_classes(self) -> tuple[str, ...]:
        """The dataset's classes, followed by those that only the model has."""
        model_classes = self.image_matches[0].detections.classes if self.image_matches else ()
        return tuple(dict.fromkeys([*self.classes, *model_classes]))

    def get_scored_detections(self) -> ScoredDetections:
        """Return the true and false positives of all images, at any confidence."""
        if not self.image_matches:
            return ScoredDetections(np.zeros(0), np.zeros(0, bool), np.zeros(0, object))
        is_scored = np.concatenate([matches.get_scored_mask() for matches in self.image_matches])
        label_indices = np.concatenate([matches.label_indices for matches in self.image_matches])
        all_detections = [matches.detections for matches in self.image_matches]
        confidence = np.concatenate([detections.confidence for detections in all_detections])
        class_names = np.concatenate(
            [np.array(detections.class_name, object) for detections in all_detections]
        )
        return ScoredDetections(
            confidence=confidence[is_scored],
            is_true_positive=label_indices[is_scored] >= 0,
            class_names=class_names[is_scored],
        )

    def count_labels_per_image(self) -> Array:
        """Return the number of labels, with shape (image_count, class_count)."""
        label_counts = np.zeros((len(self.image_matches), len(self.classes)), int)
        for row, matches in zip(label_counts, self.image_matches, strict=True):
            row += np.bincount(matches.annotated_image.class_ids, minlength=len(self.classes))
        return label_counts

    def count_labels(self) -> Array:
        """Return the number of labels of each class."""
        return self.count_labels_per_image().sum(axis=0)

    def compute_confusion_matrix(self) -> Array:
        """Return the confusion matrix at `threshold`.

        Returns:
            Counts with true classes as rows and predicted classes as columns. Both axes are
            `all_classes` followed by the background, so the last row holds the false positives and
            the last column the false negatives.
        """
        all_classes = self.all_classes
        background_id = len(all_classes)
        matrix = np.zeros((background_id + 1, background_id + 1), int)
        for matches in self.image_matches:
            detected_ids = np.array([*map(all_classes.index, matches.detections.class_name)], int)
            predicted_ids = np.full(len(matches.annotated_image.boxes), background_id)  # By label.
            is_true_positive = matches.get_true_positive_mask(self.threshold)
            predicted_ids[matches.label_indices[is_true_positive]] = detected_ids[is_true_positive]
            for unmatched in matches.iter_unmatched_detections(self.classes, self.threshold):
                detected_id = detected_ids[unmatched.detection_index]
                label_index = unmatched.label_index
                if label_index is not None and predicted_ids[label_index] == background_id:
                    predicted_ids[label_index] = detected_id
                elif unmatched.is_scored:
                    matrix[background_id, detected_id] += 1
            np.add.at(matrix, (matches.annotated_image.class_ids, predicted_ids), 1)
        return matrix

    def count_false_positives(self) -> Array:
        """Return the false positives at `threshold`, with shape (image_count, class_count)."""
        counts = np.zeros((len(self.image_matches), len(self.classes)), int)
        for row, matches in zip(counts, self.image_matches, strict=True):
            class_names = matches.get_false_positives(self.threshold).class_name
            row[:] = [class_names.count(name) for name in self.classes]
        return counts

    def compute_count_errors(self) -> Array:
        """Return detections at `threshold` minus labels, with shape (image_count, class_count)."""
        count_errors = -self.count_labels_per_image()
        for row, matches in zip(count_errors, self.image_matches, strict=True):
            is_confident = matches.detections.confidence >= self.threshold
            class_names = matches.detections[is_confident & matches.get_scored_mask()].class_name
            row += [class_names.count(name) for name in self.classes]
        return count_errors

    def count_objects(self) -> tuple[ObjectCounts, ...]:
        """Return each class's `detected` objects at `threshold`, `labeled` objects and `bias`."""
        label_counts = self.count_labels()
        detected_counts = label_counts + self.compute_count_errors().sum(axis=0)
        return tuple(
            map(ObjectCounts, detected_counts.tolist(), label_counts.tolist(), strict=True)
        )

    def compute_inspection_scores(self) -> InspectionScores:
        """Return an object whose `count_false_rejects` and `count_escapes` take any threshold."""
        return InspectionScores.from_matches(self.image_matches)

    def as_dict(self) -> dict[str, Any]:
        """Return the metrics as `fewparts evaluate --json` prints them.

        Returns:
            A dict with the keys `task`, `count_bias`, `detected`, `boxes`, `images`, `map50`,
            `map50_95`, `threshold`, `classes`, `problems`, `false_positives`,
            `images_with_false_positives`, `false_rejects`, `escapes` and `training_images`.
            `classes` maps each name to its `count_bias`, `detected`, `boxes`, `ap50`, `ap50_95`,
            `precision`, `recall`, `count_error` and `false_positives`. `false_rejects` and
            `escapes` each have a `rate`, which is `count / images`. An undefined value is `None`.
        """
        scored = self.get_scored_detections()
        class_counts = self.count_objects()
        inspection = self.compute_inspection_scores()
        count_errors = self.compute_count_errors()
        false_positive_counts = self.count_false_positives()
        class_metrics = {}
        for class_id, name in enumerate(self.classes):
            is_reported = (scored.class_names == name) & (scored.confidence >= self.threshold)
            true_positive_count = scored.is_true_positive[is_reported].sum()
            counts = class_counts[class_id]
            class_errors = count_errors[:, class_id]
            class_metrics[name] = {
                **_convert_counts_to_dict(counts),
                "ap50": nan_to_none(self.ap50[class_id]),
                "ap50_95": nan_to_none(self.ap[class_id]),
                "precision": _divide_or_none(true_positive_count, is_reported.sum()),
                "recall": _divide_or_none(true_positive_count, counts.labeled),
                "count_error": _divide_or_none(np.abs(class_errors).sum(), len(class_errors)),
                "false_positives": int(false_positive_counts[:, class_id].sum()),
            }
        return {
            "task": "detect",
            **_convert_counts_to_dict(sum_object_counts(class_counts)),
            "images": len(self.image_matches),
            "map50": _compute_nan_mean(self.ap50),
            "map50_95": _compute_nan_mean(self.ap),
            "threshold": self.threshold,
            "classes": class_metrics,
            "problems": list(self.problems),
            "false_positives": int(false_positive_counts.sum()),
            "images_with_false_positives": int(false_positive_counts.any(axis=1).sum()),
            "false_rejects": inspection.count_false_rejects(self.threshold).as_dict(),
            "escapes": inspection.count_escapes(self.threshold).as_dict(),
            "training_images": self.training_image_count,
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassificationMetrics:
    """A model's results on a dataset of crops, as `fewparts.evaluate` returns them.

    Attributes:
        dataset: The crops and their true classes.
        predicted_classes: The predicted class of each crop, or "(no class)" if it was rejected.
        confidence: (crop_count,) confidence of each prediction.
        training_image_count: As in `DetectionMetrics`.
    """

    dataset: ClassificationDataset
    predicted_classes: tuple[str, ...]
    confidence: Array
    training_image_count: int | None = None

    @property
    def dataset_name(self) -> str:
        """The dataset's path or description."""
        return self.dataset.name

    @property
    def problems(self) -> tuple[str, ...]:
        """Warnings about the dataset."""
        return self.dataset.problems

    @property
    def classes(self) -> tuple[str, ...]:
        """The dataset's classes, followed by any other predicted class, such as "(no class)"."""
        return tuple(dict.fromkeys([*self.dataset.classes, *sorted(self.predicted_classes)]))

    @property
    def true_classes(self) -> list[str]:
        """The labeled class of each crop."""
        return [self.dataset.classes[class_id] for class_id in self.dataset.class_ids]

    def compute_confusion_matrix(self) -> Array:
        """Return counts with true `classes` as rows and predicted `classes` as columns."""
        classes = self.classes
        predicted_ids = np.array([classes.index(name) for name in self.predicted_classes], int)
        matrix = np.zeros((len(classes), len(classes)), int)
        np.add.at(matrix, (self.dataset.class_ids, predicted_ids), 1)
        return matrix

    def as_dict(self) -> dict[str, Any]:
        """Return the metrics as `fewparts evaluate --json` prints them.

        Returns:
            A dict with the keys `task`, `images`, `mean_recall`, `classes`, `confusion`,
            `problems` and `training_images`. `classes` maps each name to its `crops` and `recall`.
            An undefined value is `None`.
        """
        matrix = self.compute_confusion_matrix()
        crop_counts = matrix.sum(axis=1).tolist()
        recalls = list(map(_divide_or_none, matrix.diagonal(), crop_counts, strict=True))
        return {
            "task": "classify",
            "images": len(self.predicted_classes),
            "mean_recall": _compute_nan_mean(np.array(recalls, float)),
            "classes": {
                name: {"crops": crop_count, "recall": recall}
                for name, crop_count, recall in zip(self.classes, crop_counts, recalls, strict=True)
            },
            "confusion": matrix.tolist(),
            "problems": list(self.problems),
            "training_images": self.training_image_count,
        }


def nan_to_none(value: float) -> float | None:
    """Convert a number for JSON, which has no NaN."""
    return None if np.isnan(value) else float(value)


def _convert_counts_to_dict(counts: ObjectCounts) -> dict[str, float | None]:
    return {"count_bias": counts.bias, "detected": counts.detected, "boxes": counts.labeled}


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def _compute_nan_mean(values: Array) -> float | None:
    return _divide_or_none(np.nansum(values), np.isfinite(values).sum())


def compute_detection_metrics(
    classes: tuple[str, ...],
    frames: Sequence[AnnotatedImage],
    all_detections: Sequence[Detections],
    threshold: float,
    problems: tuple[str, ...] = (),
) -> DetectionMetrics:
    """Match detections to labels by COCO's rules and compute each class's average precision.

    Args:
        classes: The dataset's class names, which `AnnotatedImage.class_ids` index.
        frames: The labels of each image.
        all_detections: The detections of each image, including low-confidence ones.
        threshold: The confidence threshold for the metrics that need one.
        problems: Warnings to pass on to the result.
    """
    max_detections = max([_MAX_SCORED_DETECTIONS, *(2 * len(image.boxes) for image in frames)])
    image_matches = tuple(
        ImageMatches(image, detections, label_indices=np.full(len(detections), IGNORED))
        for image, detections in zip(frames, all_detections, strict=True)
    )
    ap = np.full((len(COCO_IOU_THRESHOLDS), len(classes)), np.nan)
    for class_id, class_name in enumerate(classes):
        confidences = []
        class_label_indices = []
        label_count = 0
        for matches in image_matches:
            rows = _select_top_detections(matches.detections, class_name, max_detections)
            label_indices = _match_class(
                matches.detections.xyxy[rows], matches.annotated_image, class_id, class_name
            )
            matches.label_indices[rows] = label_indices[0]  # The first threshold is 0.5.
            confidences.append(matches.detections.confidence[rows])
            class_label_indices.append(label_indices)
            label_count += int(np.count_nonzero(matches.annotated_image.class_ids == class_id))
        if label_count:
            ap[:, class_id] = compute_ap_per_threshold(
                np.concatenate(confidences), np.hstack(class_label_indices), label_count
            )
    return DetectionMetrics(
        classes=classes,
        image_matches=image_matches,
        ap50=ap[0],
        ap=ap.mean(axis=0),
        threshold=threshold,
        problems=problems,
    )


def _select_top_detections(detections: Detections, class_name: str, max_count: int) -> Array:
    """Return the indices of one class's detections, in descending order of confidence."""
    is_requested_class = np.array([name == class_name for name in detections.classes])
    indices = np.flatnonzero(is_requested_class[detections.class_id])
    return indices[np.argsort(-detections.confidence[indices], kind="stable")[:max_count]]


def _match_class(
    detected_boxes: Array, image: AnnotatedImage, class_id: int, class_name: str
) -> Array:
    """Run `match_detections` for one class, and return indices into all of the image's labels."""
    class_labels = np.flatnonzero(image.class_ids == class_id)
    label_indices = match_detections(
        detected_boxes, image.boxes[class_labels], select_ignore_regions(image, class_name)
    )
    is_matched = label_indices >= 0
    label_indices[is_matched] = class_labels[label_indices[is_matched]]
    return label_indices


def compute_classification_metrics(
    model: Model,
    dataset: ClassificationDataset,
    thread_count: int | None,
    pixels: Iterable[Array] | None = None,
) -> ClassificationMetrics:
    """Classify every crop of `dataset`, or its decoded `pixels`, and compare with the labels."""
    predictions = model.answers(dataset.images if pixels is None else pixels, threads=thread_count)
    return ClassificationMetrics(
        dataset=dataset,
        predicted_classes=tuple(name or NO_CLASS for name in predictions.class_name),
        confidence=predictions.confidence,
    )


def evaluate(
    model: Model,
    data: PathLike | DetectionDataset | ClassificationDataset,
    *,
    images: PathLike | None = None,
    channel: int | str | None = None,
    scale: ScaleLike = "auto",
    threads: int | None = None,
) -> DetectionMetrics | ClassificationMetrics:
    """Evaluate a model on labeled images or on a directory of class directories.

    Args:
        model: The model to evaluate. Its classes are matched to the data's by name.
        data: A path to labels, or a dataset from `fewparts.read_labels`. For a path, the test split
            is used if there is one, or else the validation split. If it has no boxes at all, every
            detection is a false positive.
        images: The directory of the images, if they are not found from the path `data`.
        channel: The channel to read from each image under the path `data`: its number from 1, or
            its name. By default, the model's.
        scale: How to resize images for detection: "auto", "fit", "native" or a factor.
        threads: The maximum number of threads. By default, one per core.

    Returns:
        `DetectionMetrics` for images with boxes, or `ClassificationMetrics` for crops.

    Raises:
        InputError: The data cannot be read, or has none of the model's classes.
    """
    if isinstance(data, DetectionDataset | ClassificationDataset):
        dataset = data
    else:
        dataset = read_labels(data, images, "test", channel)
    if isinstance(dataset, DetectionDataset) and not any(
        len(image.boxes) for image in dataset.frames
    ):
        # It shows no object of any class, so every detection is a false positive.
        dataset = replace(dataset, classes=model.classes)
    unknown_classes = [name for name in dataset.classes if name not in model.classes]
    if len(unknown_classes) == len(dataset.classes) > 0:
        raise InputError(
            f"{dataset.name}: its classes ({format_truncated_list(dataset.classes)}) are not the "
            f"model's ({format_truncated_list(model.classes)}); use labels with the same names"
        )
    if (
        isinstance(dataset, ClassificationDataset)
        and model.is_detector
        and BACKGROUND_CLASS in unknown_classes
    ):
        object_classes = [name for name in dataset.classes if name != BACKGROUND_CLASS]
        dataset = remap_classes(dataset, {}, object_classes)
        unknown_classes.remove(BACKGROUND_CLASS)
    # Reports show the images as the model reads them.
    dataset = apply_read_options(dataset, model.read_options)
    problems = tuple(dataset.problems)
    if model.channel is not None:  # The labels were read before the channel was known.
        problems = tuple(line for line in problems if CHANNEL_HINT not in line)
    if unknown_classes:
        problems += (
            f"classes that the model lacks score zero: {format_truncated_list(unknown_classes)}",
        )
    if isinstance(dataset, ClassificationDataset):
        return _evaluate_crops(model, replace(dataset, problems=problems), threads)
    return _evaluate_detections(model, replace(dataset, problems=problems), scale, threads)


class _TrainingImageCounter:
    """Reads images for a model, and counts those that it was trained on. It is thread-safe."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._is_training_image: list[bool] = []

    @property
    def count(self) -> int | None:
        """The number of training images that were read, or `None` if the model cannot tell."""
        return None if self._model.training_image_hashes is None else sum(self._is_training_image)

    def read_image(self, image: Any) -> Array:
        pixels = self._model.read_image(image)
        if (hashes := self._model.training_image_hashes) is not None:
            self._is_training_image.append(matches_reference_image(pixels, hashes))
        return pixels

    def format_warnings(self) -> tuple[str, ...]:
        if not self.count:
            return ()
        warning = (
            f"the model was trained on {self.count} of these "
            f"{format_count(len(self._is_training_image), 'image')}, so the scores are "
            "optimistic; evaluate it on other images"
        )
        return (warning,)


def _evaluate_crops(
    model: Model, dataset: ClassificationDataset, thread_count: int | None
) -> ClassificationMetrics:
    counter = _TrainingImageCounter(model)
    crops = parallel_map(counter.read_image, dataset.images, thread_count)
    metrics = compute_classification_metrics(model, dataset, thread_count, crops)
    return replace(
        metrics,
        dataset=replace(dataset, problems=(*counter.format_warnings(), *dataset.problems)),
        training_image_count=counter.count,
    )


def _evaluate_detections(
    model: Model, dataset: DetectionDataset, scale: ScaleLike, thread_count: int | None
) -> DetectionMetrics:
    counter = _TrainingImageCounter(model)

    def detect_objects(annotated_image: AnnotatedImage) -> Detections:
        return model.detect(counter.read_image(annotated_image.image), 0, scale=scale, threads=1)

    frames = dataset.get_resolved_images()
    threshold = model.threshold  # Raises for a classifier, before any image is read.
    all_detections = list(parallel_map(detect_objects, frames, thread_count))
    problems = (*counter.format_warnings(), *dataset.problems)
    metrics = compute_detection_metrics(
        dataset.classes, frames, all_detections, threshold, problems
    )
    return replace(metrics, dataset_name=dataset.name, training_image_count=counter.count)
