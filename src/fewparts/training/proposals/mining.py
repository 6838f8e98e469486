"""Sampling of training windows: positives on objects, and hard negatives that pass the cascade."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fewparts.inference.proposals.cascade import Cascade
from fewparts.inference.proposals.levels import count_windows, select_levels, windows_to_boxes
from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.decorators import jit_kernel
from fewparts.ops.boxes import (
    compute_elementwise_iou,
    cxcywh_to_xyxy,
    encode_box_deltas,
    find_max_iou,
    get_box_areas,
    get_box_centers,
)
from fewparts.ops.columns import BOX_DELTA_COUNT, WINDOW_LEVEL, WINDOW_SCORE, WINDOW_X, WINDOW_Y
from fewparts.training.augmentation import AugmentedImage
from fewparts.training.proposals.boosting import COLUMN_CHUNK_SIZE, scores_to_probabilities
from fewparts.training.proposals.grouping import ObjectGroup
from fewparts.training.proposals.layout import DetectorLayout

_MAX_NEGATIVE_IOU = 0.35  # A window is background if its IoU with every object is lower.
# Added to each negative's predicted probability, so that easy negatives are sampled too.
_BASE_SAMPLING_WEIGHT = 0.02
_NEIGHBOR_STEPS = np.indices((3, 3)).reshape(2, -1).T - 1  # The (y, x) of a 3×3 neighborhood.


class WindowSamples(NamedTuple):
    """Training windows, one per row.

    Attributes:
        features: The cell values, uint8 (n, column_count).
        is_positive: The labels, bool (n,).
        weights: For a positive, its part of its object's weight. For a negative, the number of
            background windows that it represents.
        box_deltas: From a positive's window to its object, (n, 4). Zero for a negative.
    """

    features: Array
    is_positive: Array
    weights: Array
    box_deltas: Array

    def select_rows(self, mask: Array) -> WindowSamples:
        """Return a copy of the samples that `mask` selects."""
        return WindowSamples._make(column[mask] for column in self)


def concatenate_windows(batches: Iterable[WindowSamples]) -> WindowSamples:
    """Return the samples of all `batches`, in order."""
    return WindowSamples._make(np.concatenate(columns) for columns in zip(*batches, strict=True))


class SamplingQuota(NamedTuple):
    """Which windows to sample from one image. The counts are expected values."""

    min_positive_iou: float
    positive_count: int
    negative_count: int


class WindowMiner:
    """Samples the training windows of one detector.

    Attributes:
        layout: The detector's scales and window.
        cells: The (channel, row, column) in the shared window of each feature column. The cells are
            shuffled, and repeated up to a multiple of `COLUMN_CHUNK_SIZE`.
    """

    def __init__(
        self,
        layout: DetectorLayout,
        group: ObjectGroup,
        class_weights: Array,
        rng: np.random.Generator,
    ) -> None:
        self.layout = layout
        self._group = group
        self._class_weights = class_weights
        cells = np.indices(layout.window).reshape(3, -1).T + np.array([0, *layout.window_offset])
        column_count = round_up(len(cells), COLUMN_CHUNK_SIZE)
        self.cells = np.resize(cells[rng.permutation(len(cells))], (column_count, 3))

    def sample_windows(
        self,
        image: AugmentedImage,
        feature_maps: Array,
        levels: Array,
        cascade: Cascade | None,
        quota: SamplingQuota,
    ) -> tuple[WindowSamples, int]:
        """Sample positive and negative windows. Other detectors' objects are neither.

        Args:
            image: The image and its labels.
            feature_maps: The image's features, from `compute_image_features`.
            levels: The level table of `feature_maps`.
            cascade: The trees so far. Negatives come from the windows that pass it, with a higher
                probability for a higher score. With None, they are sampled uniformly.
            quota: The overlap of a positive, and the number of windows to sample.

        Returns:
            The samples, and the number of windows that the detector scans in `image`.
        """
        levels = select_levels(levels, self.layout.scale_indices, self.layout.box_scale)
        window_count = count_windows(levels)
        if not window_count:
            no_samples = WindowSamples(
                features=np.empty((0, len(self.cells)), np.uint8),
                is_positive=np.empty(0, bool),
                weights=np.empty(0),
                box_deltas=np.empty((0, BOX_DELTA_COUNT)),
            )
            return no_samples, 0
        positives, positive_weights, box_deltas = self._sample_positives(image, levels, quota)
        if cascade is None:
            candidates = _sample_uniform_windows(levels, 2 * quota.negative_count, image.rng)
        else:
            candidates = cascade.find_positive_windows(feature_maps, levels)
        negatives, negative_weights = _sample_negatives(
            image, levels, candidates, quota.negative_count
        )
        if cascade is None:
            negative_weights *= window_count / len(candidates)
        windows = np.vstack([positives, negatives])
        samples = WindowSamples(
            features=read_window_features(feature_maps, levels, windows, self.cells),
            is_positive=np.arange(len(windows)) < len(positives),
            weights=np.concatenate([positive_weights, negative_weights]),
            box_deltas=np.pad(box_deltas, ((0, len(negatives)), (0, 0))),
        )
        return samples, window_count

    def _sample_positives(
        self, image: AugmentedImage, levels: Array, quota: SamplingQuota
    ) -> tuple[Array, Array, Array]:
        """Return (level, y, x) windows on the group's objects, their weights and box deltas."""
        is_in_group = self._group.contains_objects(image.boxes, image.class_ids)
        object_boxes = image.boxes[is_in_group]
        object_weights = self._class_weights[image.class_ids[is_in_group]]
        reshaped_boxes = _reshape_to_window_aspect(object_boxes, levels)
        windows, object_indices = _list_nearby_windows(
            reshaped_boxes, levels, quota.min_positive_iou
        )
        window_boxes = windows_to_boxes(levels, windows)
        ious = compute_elementwise_iou(window_boxes, reshaped_boxes[object_indices])
        is_match = ious > quota.min_positive_iou
        is_match &= (windows >= 0).all(axis=1)
        is_match &= windows[:, WINDOW_Y] < levels["y1"][windows[:, WINDOW_LEVEL]]
        is_match &= windows[:, WINDOW_X] < levels["x1"][windows[:, WINDOW_LEVEL]]
        rows = np.flatnonzero(is_match)

        # Each object's weight is divided equally among its windows.
        matched_objects = object_indices[rows]
        weights = object_weights[matched_objects] / np.bincount(matched_objects)[matched_objects]
        sampled, probabilities = _sample_by_importance(weights, quota.positive_count, image.rng)
        rows = rows[sampled]
        box_deltas = encode_box_deltas(window_boxes[rows], object_boxes[object_indices[rows]])
        return windows[rows], weights[sampled] / probabilities, box_deltas


def _list_nearby_windows(boxes: Array, levels: Array, min_iou: float) -> tuple[Array, Array]:
    """Return the 3×3 windows around each box, at each level whose box area can reach `min_iou`.

    Returns:
        The int32 (level, y, x) windows, which may lie outside their level, and each one's index in
        `boxes`.
    """
    area_ratios = get_box_areas(boxes)[:, None] / (levels["box_width"] * levels["box_height"])
    box_indices, level_indices = np.nonzero(np.abs(np.log(area_ratios)) < -np.log(min_iou))
    matched_levels = levels[level_indices]
    origins_yx = np.stack([matched_levels["center_y"], matched_levels["center_x"]], axis=1)
    centers_yx = get_box_centers(boxes)[box_indices, ::-1]
    nearest_yx = np.rint((centers_yx - origins_yx) / matched_levels["stride"][:, None])
    positions = (nearest_yx[:, None] + _NEIGHBOR_STEPS).reshape(-1, 2)
    windows = np.column_stack([np.repeat(level_indices, len(_NEIGHBOR_STEPS)), positions])
    return windows.astype(np.int32), np.repeat(box_indices, len(_NEIGHBOR_STEPS))


def _sample_by_importance(
    weights: Array, expected_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return indices, sampled independently by weight, and each one's inclusion probability."""
    probabilities = np.minimum(weights * (expected_count / (weights.sum() + 1e-30)), 1)
    indices = np.flatnonzero(rng.random(len(weights)) < probabilities)
    return indices, probabilities[indices]


def _sample_uniform_windows(levels: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` (level, y, x, score) windows, uniform over all levels, with a score of 0."""
    window_counts = levels["y1"] * levels["x1"]
    level_indices = np.sort(rng.choice(len(levels), count, p=window_counts / window_counts.sum()))
    y = rng.integers(levels["y1"][level_indices])
    x = rng.integers(levels["x1"][level_indices])
    return np.column_stack([level_indices, y, x, np.zeros(count)]).astype(np.int32)


def _sample_negatives(
    image: AugmentedImage, levels: Array, candidates: Array, expected_count: int
) -> tuple[Array, Array]:
    """Return (level, y, x) background windows, and how many `candidates` each one represents."""
    boxes = windows_to_boxes(levels, candidates)
    object_boxes = np.vstack([image.boxes, _reshape_to_window_aspect(image.boxes, levels)])
    ious, _ = find_max_iou(boxes, object_boxes)
    candidates = candidates[(ious < _MAX_NEGATIVE_IOU) & ~image.overlaps_ignore_region(boxes)]
    weights = _BASE_SAMPLING_WEIGHT + scores_to_probabilities(candidates[:, WINDOW_SCORE])
    sampled, probabilities = _sample_by_importance(weights, expected_count, image.rng)
    return candidates[sampled, :WINDOW_SCORE], 1 / probabilities


def _reshape_to_window_aspect(boxes: Array, levels: Array) -> Array:
    """Give `boxes` the window's aspect ratio, keeping their centers and areas.

    An object of any shape then has a matching window. An object smaller than the smallest window
    gets that window, and the box regressor shrinks it.
    """
    finest_level = levels[levels["box_width"].argmin()]
    min_size = np.array([finest_level["box_width"], finest_level["box_height"]])
    scales = np.sqrt(np.maximum(get_box_areas(boxes) / min_size.prod(), 1))
    return cxcywh_to_xyxy(get_box_centers(boxes), scales[:, None] * min_size)


def read_window_features(feature_maps: Array, levels: Array, windows: Array, cells: Array) -> Array:
    """Return the value of each cell in each window, uint8 (window_count, cell_count).

    Args:
        feature_maps: The flat uint8 features, from `compute_image_features`.
        levels: The level table of `feature_maps`.
        windows: The (level, y, x) of each window. Reading is fastest if they are grouped by level.
        cells: The (channel, row, column) of each cell, relative to a window.
    """
    features = np.empty((len(windows), len(cells)), np.uint8)
    _fill_window_features(
        feature_maps,
        levels,
        np.ascontiguousarray(windows),
        np.ascontiguousarray(cells, np.int64),
        np.empty(len(cells), np.uint64),
        features,
    )
    return features


@jit_kernel
def _fill_window_features(
    feature_maps: Array,
    levels: Array,
    windows: Array,
    cells: Array,
    cell_offsets: Array,
    features: Array,
) -> None:
    for row in range(len(windows)):
        level_index = windows[row, WINDOW_LEVEL]
        level = levels[level_index]
        if row == 0 or level_index != windows[row - 1, WINDOW_LEVEL]:
            for cell in range(len(cells)):
                channel_offset = cells[cell, 0] * level.plane_stride
                cell_offsets[cell] = channel_offset + cells[cell, 1] * level.pitch + cells[cell, 2]
        start = np.uint64(
            level.start + windows[row, WINDOW_Y] * level.pitch + windows[row, WINDOW_X]
        )
        for cell in range(len(cells)):
            features[row, cell] = feature_maps[start + cell_offsets[cell]]
