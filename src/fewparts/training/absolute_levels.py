"""Find classes of 16-bit or float images that differ only in absolute level, such as warm and hot.

Normalizing each image by its own range erases that difference. The test compares nearest-neighbor
classifiers, each cross-validated by leaving out one image: on the objects' stored values, and on
their normalized levels, shapes and sizes. `Trainer` confirms the result on the validation split.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter
from scipy.spatial.distance import cdist

from fewparts.datasets.types import AnnotatedImage, ClassificationDataset, Dataset
from fewparts.errors import InputError
from fewparts.images.reading import ImageLike, read_image, read_raw_image
from fewparts.images.references import ValueRange
from fewparts.images.value_range import estimate_value_range
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.ops.boxes import get_box_sizes
from fewparts.summary import Summary
from fewparts.training.augmentation import sample_color_jitter
from fewparts.utils.parallel import parallel_map

_MAX_FRAME_COUNT = 64  # More would cost time and hardly change the error rates.
_MAX_CROP_COUNT = 400
_MAX_BOXES_PER_FRAME = 8
_MIN_IMAGES_PER_CLASS = 3
_LEVEL_QUANTILES = (0.1, 0.5, 0.9)  # Of the pixels in a box, which a thin object does not fill.
_PATCH_SIZE = 12  # Pixels per side.
_SEARCH_STEPS_PER_BOX = 8
_BACKGROUND_ID = -1
# Two classes depend on absolute levels if those give at most this error rate, and everything that
# survives normalization gives one that is higher by the margin.
_MAX_ABSOLUTE_ERROR_RATE = 0.15
_MIN_ERROR_RATE_MARGIN = 0.15
_MIN_CONCLUSIVE_MARGIN = 0.3  # The normalized objects are then close to indistinguishable.
# Validation overrules the test unless absolute levels raise these classes' mean score by this much.
MIN_SCORE_GAIN = 0.05
_MIN_VALIDATION_IMAGE_COUNT = 6  # On fewer, a model that guesses the class often scores well.


class LevelDependence(NamedTuple):
    """Classes that appear to differ only in absolute level.

    Attributes:
        classes: Their names.
        value_range: A range that preserves the difference.
        margin: The largest reduction of a pair's error rate by absolute levels.
    """

    classes: frozenset[str]
    value_range: ValueRange
    margin: float

    def needs_confirmation(self, summary: Summary) -> bool:
        """Return whether the validation split of `summary` is stronger evidence than this test."""
        has_enough_images = summary.validation_image_count >= _MIN_VALIDATION_IMAGE_COUNT
        return has_enough_images or self.margin < _MIN_CONCLUSIVE_MARGIN

    def get_validation_score(self, model: Model) -> float:
        """Return the mean validation score of `model` on these classes, or 0 if it has none."""
        scores = [
            score
            for name, score in zip(model.classes, model.summary.scores, strict=True)
            if name in self.classes and score is not None
        ]
        return float(np.mean(scores)) if scores else 0


class _Crop(NamedTuple):
    image: ImageLike
    class_id: int


class _Sample(NamedTuple):
    class_id: int
    absolute_levels: Array
    normalized_levels: Array
    patch: Array  # With zero mean and unit norm.
    log_size: Array  # (2,)


def find_level_dependence(dataset: Dataset, thread_count: int) -> LevelDependence | None:
    """Return the classes of `dataset` that need absolute levels, or None if there are none.

    Of an 8-bit dataset, only one image is read.
    """
    images = _select_images(dataset)
    if not _has_high_bit_depth(images):
        return None
    boxes = np.concatenate(
        [image.boxes for image in images if isinstance(image, AnnotatedImage)] or [np.empty((0, 4))]
    )
    object_size = np.median(get_box_sizes(boxes), axis=0) if len(boxes) else None
    samples_by_image = list(
        parallel_map(lambda image: _extract_samples(image, object_size), images, thread_count)
    )
    margins = _find_level_dependent_pairs(samples_by_image)
    if not margins:
        return None
    value_range = estimate_value_range(
        [
            image.image
            for image, samples in zip(images, samples_by_image, strict=True)
            if samples and image.image is not None
        ]
    )
    if value_range is None:
        return None
    class_ids = set(itertools.chain.from_iterable(margins)) - {_BACKGROUND_ID}
    classes = frozenset(dataset.classes[class_id] for class_id in class_ids)
    return LevelDependence(classes, value_range, max(margins.values()))


def _select_images(dataset: Dataset) -> list[AnnotatedImage | _Crop]:
    """Return a random subset of the images, which is the same in every call."""
    rng = np.random.default_rng(0)
    if isinstance(dataset, ClassificationDataset):
        indices = rng.permutation(len(dataset.images))[:_MAX_CROP_COUNT]
        return [_Crop(dataset.images[index], int(dataset.class_ids[index])) for index in indices]
    frames = dataset.get_resolved_images()
    return [frames[index] for index in rng.permutation(len(frames))[:_MAX_FRAME_COUNT]]


def _has_high_bit_depth(images: list[AnnotatedImage | _Crop]) -> bool:
    """Return whether the first readable image has over 8 bits. Training reports the unreadable."""
    for image in images:
        with contextlib.suppress(InputError):
            assert image.image is not None
            return read_raw_image(image.image).dtype not in (np.uint8, bool)
    return False


def _extract_samples(image: AnnotatedImage | _Crop, object_size: Array | None) -> list[_Sample]:
    """Return samples of an image's objects, and of the background that most resembles one."""
    assert image.image is not None
    try:
        raw_pixels = read_raw_image(image.image)
    except InputError:
        return []
    normalized = np.atleast_3d(read_image(raw_pixels)).mean(axis=2, dtype=np.float32)
    height, width = normalized.shape
    if isinstance(image, _Crop):
        labeled_boxes = [(image.class_id, np.array([0, 0, width, height]))]
    else:
        rows = zip(image.class_ids.tolist(), image.boxes, strict=True)
        labeled_boxes = list(rows)[:: len(image.boxes) // _MAX_BOXES_PER_FRAME + 1]
        if object_size is not None:
            annotated_boxes = np.vstack([image.boxes, image.ignore_regions])
            box = _find_salient_background(normalized, annotated_boxes, object_size)
            if box is not None:
                labeled_boxes.append((_BACKGROUND_ID, box))

    samples = []
    for class_id, (x1, y1, x2, y2) in labeled_boxes:
        window = np.s_[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))]
        values = raw_pixels[window].astype(float)
        values = values[np.isfinite(values)]
        if len(values):
            sample = _Sample(
                class_id=class_id,
                absolute_levels=np.quantile(values, _LEVEL_QUANTILES),
                normalized_levels=np.quantile(normalized[window], _LEVEL_QUANTILES),
                patch=_compute_patch(normalized[window]),
                log_size=np.log(normalized[window].shape),
            )
            samples.append(sample)
    return samples


def _compute_patch(pixels: Array) -> Array:
    thumbnail = Image.fromarray(pixels).resize((_PATCH_SIZE, _PATCH_SIZE), Image.Resampling.BOX)
    patch = np.asarray(thumbnail).ravel()
    patch = patch - patch.mean()
    return patch / max(float(np.linalg.norm(patch)), 1e-6)


def _find_salient_background(pixels: Array, annotated_boxes: Array, size: Array) -> Array | None:
    """Return the unannotated box of (width, height) `size` that stands out most."""
    step = max(int(size.min() / _SEARCH_STEPS_PER_BOX), 1)
    grid = pixels[::step, ::step]
    window_shape = np.maximum(size[::-1] / step, 1).round().astype(int)
    saliency = np.abs(uniform_filter(grid, window_shape) - np.median(grid))
    margins = np.concatenate([-size, size]) / 2
    for x1, y1, x2, y2 in np.maximum((annotated_boxes + margins) / step, 0).astype(int):
        saliency[y1 : y2 + 1, x1 : x2 + 1] = -1
    if saliency.max() < 0:
        return None
    y, x = np.unravel_index(saliency.argmax(), saliency.shape)
    return np.maximum(np.array([x, y, x, y]) * step + margins, 0)


def _find_level_dependent_pairs(
    samples_by_image: list[list[_Sample]],
) -> dict[tuple[int, int], float]:
    """Return the pairs of class ids that only absolute levels separate, and each one's margin."""
    samples = list(itertools.chain.from_iterable(samples_by_image))
    if not samples:
        return {}
    image_indices = np.repeat(np.arange(len(samples_by_image)), list(map(len, samples_by_image)))
    class_ids, absolute_levels, normalized_levels, *shape_features = map(
        np.array, zip(*samples, strict=True)
    )
    is_same_image = image_indices[:, None] == image_indices

    def compute_distances(features: Array) -> Array:
        return np.where(is_same_image, np.inf, cdist(features, features))

    absolute_distances = list(map(compute_distances, _iter_level_features(absolute_levels)))
    normalized_features = (
        *_iter_level_features(_jitter_levels(normalized_levels)),
        *shape_features,
    )
    normalized_distances = list(map(compute_distances, normalized_features))
    frequent_ids = [
        class_id
        for class_id in np.unique(class_ids).tolist()
        if len(set(image_indices[class_ids == class_id])) >= _MIN_IMAGES_PER_CLASS
    ]
    margins = {}
    for pair in itertools.combinations(frequent_ids, 2):
        error_rate = _compute_min_error_rate(absolute_distances, class_ids, pair)
        if error_rate <= _MAX_ABSOLUTE_ERROR_RATE:
            margin = _compute_min_error_rate(normalized_distances, class_ids, pair) - error_rate
            if margin >= _MIN_ERROR_RATE_MARGIN:
                margins[pair] = margin
    return margins


def _iter_level_features(levels: Array) -> Iterator[Array]:
    """Yield each quantile of (n, quantile_count) `levels`, and their spread, as (n, 1) features."""
    yield from np.hsplit(levels, levels.shape[1])
    yield np.ptp(levels, axis=1, keepdims=True)


def _jitter_levels(levels: Array) -> Array:
    """Apply training's color jitter, because a model cannot use a difference smaller than that."""
    rng = np.random.default_rng(0)
    return np.array([np.polyval(sample_color_jitter(rng)[0, ::-1], row) for row in levels])


def _compute_min_error_rate(
    distance_matrices: list[Array], class_ids: Array, pair: tuple[int, int]
) -> float:
    """Return the lowest class-balanced error rate of a nearest-neighbor classifier of `pair`."""
    rows = np.flatnonzero(np.isin(class_ids, pair))
    labels = class_ids[rows]
    error_rates = []
    for distances in distance_matrices:
        is_wrong = labels[distances[np.ix_(rows, rows)].argmin(axis=1)] != labels
        error_rates.append(np.mean([is_wrong[labels == class_id].mean() for class_id in pair]))
    return float(min(error_rates))
