"""The `ProposalTrainer` implementations of the papers' histogram detectors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, override

import numpy as np

from fewparts.config import TrainingConfig
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.proposals.histogram_features import WINDOW_STRIDE
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import (
    apply_box_deltas,
    cxcywh_to_xyxy,
    find_max_iou,
    get_box_areas,
    get_box_sizes,
)
from fewparts.ops.columns import BOX_DELTA_COUNT
from fewparts.ops.sampling import boxes_to_rois, warp_roi
from fewparts.papers.histogram_detectors import (
    PATCH_SIZE,
    WindowSizes,
    fit_histogram_detector,
    fit_intersection_detector,
    merge_generators,
)
from fewparts.training.augmentation import AugmentationSampler, AugmentedImage, TrainingImage
from fewparts.training.dataset_profile import DatasetProfile, add_rotated_boxes
from fewparts.training.presets import InferenceBudget, TrainingPreset
from fewparts.training.proposals.grouping import (
    BUCKETS_PER_CLASS,
    ObjectGroup,
    group_by_class,
    make_single_group,
)
from fewparts.utils.progress import ProgressTracker

_POSITIVES_PER_IMAGE = 12
_NEGATIVES_PER_IMAGE = 2 * _POSITIVES_PER_IMAGE  # The paper's ratio.
_POSITIVE_JITTER_STD = 0.04  # Of each box delta.
_MIN_IMAGE_FRACTION = 0.25  # Of the preset's images, which are used even after a time limit.
_WINDOW_SIZES_PER_OCTAVE = 4
_MAX_WINDOW_SIZE_COUNT = 64
_MAX_WINDOW_SIDE_PIXELS = 254
# The quantiles of the label sizes that are scanned. A histogram barely distinguishes a part of an
# object from the whole, so windows of the rare sizes give far more false positives than true ones.
_SCANNED_SIZE_QUANTILES = (0.1, 0.9)
_MAX_SIZE_MARGIN = 1.1  # The factor on the upper quantile.
_MIN_DISTINCT_SIZE_RATIO = 1.4  # Two classes' median sizes tell them apart from this ratio on.


class _PatchDetectorTrainer(ABC):
    """Fits one detector for each group of objects, on patches of them and of the background."""

    use_color_jitter: ClassVar[bool]
    _max_negative_iou: ClassVar[float]

    def __init__(
        self,
        profile: DatasetProfile,
        config: TrainingConfig,
        preset: TrainingPreset,
        inference_budget: InferenceBudget,
    ) -> None:
        """Store the options. The papers' thresholds do not depend on `inference_budget`."""
        self._profile = profile
        self._config = config
        self._image_count = preset.histogram_image_count

    @abstractmethod
    def _group_objects(self, images: Sequence[TrainingImage]) -> list[ObjectGroup]:
        """Return the objects of each detector."""

    @abstractmethod
    def _fit_detector(
        self, patches: Array, is_positive: Array, window_sizes: WindowSizes
    ) -> ProposalGenerator:
        """Return a generator with one detector."""

    def _select_fixed_class(self, group: ObjectGroup, groups: Sequence[ObjectGroup]) -> int | None:
        """Return the only class that the proposals of `group` may get, or None for any class."""
        return None

    def fit(
        self,
        sampler: AugmentationSampler,
        validation_images: Sequence[TrainingImage],
        progress: ProgressTracker,
        progress_weight: float,
        budget_fraction: float,
    ) -> ProposalGenerator:
        """Train on a fixed number of images, whatever the `budget_fraction`, with no validation."""
        groups = self._group_objects(sampler.images)
        window_sizes = [_choose_window_sizes(group.boxes) for group in groups]
        stage = progress.start_stage("Boosting", progress_weight, self._image_count)

        def sample_image(image: AugmentedImage) -> list[tuple[Array, Array]]:
            return [
                _sample_patches(image, group, sizes, self._max_negative_iou)
                for group, sizes in zip(groups, window_sizes, strict=True)
            ]

        # An intensity histogram cannot be invariant to dimming, so no image is dimmed.
        undimmed_sampler = replace(sampler, dimming_probability=0)
        results_by_image = stage.iter_until_deadline(
            undimmed_sampler.map_samples(sample_image, self._image_count),
            self._image_count,
            int(self._image_count * _MIN_IMAGE_FRACTION),
        )
        results_by_group = zip(*results_by_image, strict=True)
        generators = []
        for group, sizes, results in zip(groups, window_sizes, results_by_group, strict=True):
            patches, is_positive = map(np.concatenate, zip(*results, strict=True))
            if is_positive.any():
                generator = self._fit_detector(patches, is_positive, sizes)
                class_id = self._select_fixed_class(group, groups)
                detector = replace(generator.detectors[0], class_id=class_id)
                generators.append(replace(generator, detectors=(detector,)))
        return merge_generators(generators)


class HistogramTrainer(_PatchDetectorTrainer):
    """Trains Villamizar's boosted histogram detector, one for each class."""

    use_color_jitter = True
    _max_negative_iou = 0.3

    @override
    def _group_objects(self, images: Sequence[TrainingImage]) -> list[ObjectGroup]:
        return [
            replace(group, boxes=add_rotated_boxes(group.boxes, self._config.rotation))
            for group in group_by_class(images)
        ]

    @override
    def _fit_detector(
        self, patches: Array, is_positive: Array, window_sizes: WindowSizes
    ) -> ProposalGenerator:
        return fit_histogram_detector(patches, is_positive, window_sizes)

    @override
    def _select_fixed_class(self, group: ObjectGroup, groups: Sequence[ObjectGroup]) -> int | None:
        # The class tree sees neither size nor brightness, so a class's own detector identifies it
        # better. That holds only for a unique size: classes of one size may share a histogram.
        if self._config.categoriser == "tree" and _has_unique_size(group, groups):
            return int(group.bucket_ids[0]) // BUCKETS_PER_CLASS
        return None


class IntersectionTrainer(_PatchDetectorTrainer):
    """Trains Swain and Ballard's histogram intersection detector, one for all classes."""

    use_color_jitter = False  # A single reference histogram cannot cover changes of lighting.
    # A patch with part of an object is as near to the reference as many objects are. As a negative,
    # it would raise the threshold above them.
    _max_negative_iou = 0.05

    @override
    def _group_objects(self, images: Sequence[TrainingImage]) -> list[ObjectGroup]:
        return [make_single_group(self._profile.boxes, len(self._profile.classes))]

    @override
    def _fit_detector(
        self, patches: Array, is_positive: Array, window_sizes: WindowSizes
    ) -> ProposalGenerator:
        return fit_intersection_detector(patches, is_positive, window_sizes)


def _choose_window_sizes(boxes: Array) -> WindowSizes:
    """Return windows with the median aspect ratio of `boxes`, at their common sizes.

    Each window is in the octave where its size is nearest to `PATCH_SIZE`.
    """

    def round_side(side: float) -> int:
        multiple = round(side / WINDOW_STRIDE) * WINDOW_STRIDE
        return int(np.clip(multiple, WINDOW_STRIDE, _MAX_WINDOW_SIDE_PIXELS))

    widths, heights = get_box_sizes(boxes).T
    sqrt_aspect = float(np.sqrt(np.median(widths / heights)))
    size_range = np.quantile(np.sqrt(get_box_areas(boxes)), _SCANNED_SIZE_QUANTILES)
    min_log_size, max_log_size = np.log2(size_range * [1, _MAX_SIZE_MARGIN])
    log_sizes = np.arange(min_log_size, max_log_size, 1 / _WINDOW_SIZES_PER_OCTAVE)
    window_sizes = []
    for size in 2 ** log_sizes[:_MAX_WINDOW_SIZE_COUNT]:
        octave = max(round(np.log2(size / PATCH_SIZE)), 0)
        width = round_side(size * sqrt_aspect / 2**octave)
        height = round_side(size * (1 / sqrt_aspect) / 2**octave)
        window_sizes.append((octave, width, height))
    return tuple(dict.fromkeys(window_sizes))


def _sample_patches(
    image: AugmentedImage, group: ObjectGroup, window_sizes: WindowSizes, max_negative_iou: float
) -> tuple[Array, Array]:
    """Return uint8 (n, PATCH_SIZE, PATCH_SIZE) patches, and which are on the group's objects."""
    rng = image.rng
    pyramid = image.pyramid
    object_boxes = image.boxes[group.contains_objects(image.boxes, image.class_ids)]
    positive_count = _POSITIVES_PER_IMAGE if len(object_boxes) else 0
    positives = np.resize(rng.permutation(object_boxes), (positive_count, 4))
    jitter = rng.normal(0, _POSITIVE_JITTER_STD, (positive_count, BOX_DELTA_COUNT))
    positives = apply_box_deltas(positives, jitter)

    box_sizes = np.array(
        [(width << octave, height << octave) for octave, width, height in window_sizes], np.float32
    )
    centers = rng.random((_NEGATIVES_PER_IMAGE, 2)) * [pyramid.width, pyramid.height]
    candidates = cxcywh_to_xyxy(centers, rng.choice(box_sizes, _NEGATIVES_PER_IMAGE))
    ious, _ = find_max_iou(candidates, object_boxes)
    negatives = candidates[(ious < max_negative_iou) & ~image.overlaps_ignore_region(candidates)]

    rois = boxes_to_rois(np.vstack([positives, negatives]))
    patch_shape = (PATCH_SIZE, PATCH_SIZE)
    patches = np.empty((len(rois), *patch_shape), np.uint8)
    for index, roi in enumerate(rois):
        patches[index] = warp_roi(pyramid, roi, patch_shape, scratch_name="patch").get_plane()
    return patches, np.arange(len(rois)) < positive_count


def _has_unique_size(group: ObjectGroup, groups: Sequence[ObjectGroup]) -> bool:
    """Return whether no other of `groups` has a median object size near that of `group`."""
    log_size = _compute_median_log_size(group)
    return all(
        abs(log_size - _compute_median_log_size(other)) >= np.log(_MIN_DISTINCT_SIZE_RATIO)
        for other in groups
        if other is not group
    )


def _compute_median_log_size(group: ObjectGroup) -> float:
    return np.log(np.median(get_box_areas(group.boxes))) / 2
