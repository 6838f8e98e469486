"""Assign detections to tracks.

The cost of a pair is twice the negative log-likelihood of the detection under the track's motion
and size, plus terms for color and priority. IoU is not used, because at a low frame rate the
consecutive boxes of a fast object do not overlap at all.
"""

from enum import IntEnum

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.tracking.appearance import compute_color_distance
from fewparts.tracking.kalman import (
    MEASUREMENT_STD,
    ImageSize,
    Track,
    compute_jump_distribution,
    compute_relative_speed,
    find_truncated_side,
    get_box_extent,
    measure_object_center,
)

# A pair whose motion and size cost reaches its gate is impossible. A wider gate fragments fewer
# tracks, and switches more identities. The strict gate is for an occluded or long-lost track, for
# which an unlikely box more probably belongs to a neighbor.
_GATING_THRESHOLD = 24.0
_STRICT_GATING_THRESHOLD = 18.0
_LOW_CONFIDENCE_GATING_THRESHOLD = 10.0

_LOG_SIZE_STD = 0.24  # Of the logarithm of a box's size relative to its track's.
# For a larger box, this is added for each object size traveled since the last full detection.
_LOG_SIZE_STD_PER_DISTANCE = 0.2
_MAX_GROWTH_DISTANCE = 2
_PARTIAL_DETECTION_COST = 6.5  # The most that being too small on one axis can cost.

_COLOR_STD = 14.0  # In gray levels.
_COLOR_COST_WEIGHT = 5.0
# A track lost for this long is not resumed by a box of very different color, unless the motion fits
# well.
_LONG_LOSS_SECONDS = 1.0
_MAX_REIDENTIFICATION_COLOR_DIFFERENCE = 50.0  # Root mean square, in gray levels.

# Time since the last detection after which the object may have stopped.
_MIN_STOP_SECONDS = 0.3
_STOP_COST = 8.0
# Time since the last full detection after which the box may jump to the object's other end.
_MIN_JUMP_SECONDS = 0.1
_JUMP_COST = 2.0

_STALENESS_COST_WEIGHT = 2.0  # Favors the more recently detected of two tracks.
_TENTATIVE_TRACK_COST = 18.0  # Favors a confirmed track over a tentative one.


class MotionHypothesis(IntEnum):
    """What an object did between its previous detection and a new one."""

    CONSTANT_VELOCITY = 0
    JUMPED = 1  # Its leading end emerged from behind an occluder.
    STOPPED = 2  # It stayed where it was last detected.


@jit_inline
def _compute_size_cost(track: Track, box: Array, image_size: ImageSize, growth_std: float) -> float:
    """Return the sum of squared z-scores of the box's log width and log height.

    A box that the image border truncates may be smaller at no cost. Occlusion can shorten one axis
    by any amount, so the cost of the most shortened axis is capped.
    """
    cost = 0.0
    max_shortfall = 0.0
    for axis in range(2):
        log_ratio = np.log(get_box_extent(box, axis) / track.box_size[axis])
        z_score = log_ratio / (growth_std if log_ratio > 0 else _LOG_SIZE_STD)
        if z_score > 0 or not find_truncated_side(box, axis, image_size):
            cost += z_score**2
            max_shortfall = max(max_shortfall, -z_score)
    return cost - max(max_shortfall**2 - _PARTIAL_DETECTION_COST, 0.0)


@jit_inline
def _compute_moving_cost(track: Track, box: Array, image_size: ImageSize, with_jump: bool) -> float:
    """Return the cost of `box` under the Kalman prediction, or infinity if it is far outside.

    The log-variance term keeps a track with a wide prediction from capturing every box.
    """
    cost = 0.0
    for axis in range(2):
        jump_mean, jump_variance = (
            compute_jump_distribution(track, axis) if with_jump else (0.0, 0.0)
        )
        size = track.object_size[axis]
        center = track.center[axis] + jump_mean
        measurement_variance = (MEASUREMENT_STD * size) ** 2
        variance = track.center_variance[axis] + measurement_variance + jump_variance
        cost += (
            measure_object_center(box, axis, image_size, size, center) - center
        ) ** 2 / variance
        if cost > _GATING_THRESHOLD:
            return np.inf
        cost += np.log(variance / measurement_variance)
    distance = compute_relative_speed(track) * track.time_since_full_detection
    growth_std = _LOG_SIZE_STD + _LOG_SIZE_STD_PER_DISTANCE * min(distance, _MAX_GROWTH_DISTANCE)
    return cost + _compute_size_cost(track, box, image_size, growth_std)


@jit_inline
def _compute_stopped_cost(track: Track, box: Array, image_size: ImageSize) -> float:
    """Return the cost of `box` if the object has not moved since its latest detection."""
    if track.time_since_update < _MIN_STOP_SECONDS:
        return np.inf
    cost = _STOP_COST
    for axis in range(2):
        size = track.object_size[axis]
        center = track.last_center[axis]
        offset = measure_object_center(box, axis, image_size, size, center) - center
        cost += offset**2 / (2 * (MEASUREMENT_STD * size) ** 2)  # Both positions are measurements.
    if cost < _GATING_THRESHOLD:
        return cost + _compute_size_cost(track, box, image_size, _LOG_SIZE_STD)
    return np.inf


@jit_inline
def select_motion_hypothesis(
    track: Track, box: Array, image_size: ImageSize
) -> tuple[float, MotionHypothesis]:
    """Return the lowest motion and size cost of `box` for `track`, and its hypothesis."""
    cost = _compute_moving_cost(track, box, image_size, False)
    hypothesis = MotionHypothesis.CONSTANT_VELOCITY
    if (
        track.track_id
        and track.time_since_full_detection > _MIN_JUMP_SECONDS
        and not track.is_occluded
    ):
        jumped_cost = _compute_moving_cost(track, box, image_size, True) + _JUMP_COST
        if jumped_cost < cost:
            cost = jumped_cost
            hypothesis = MotionHypothesis.JUMPED
    stopped_cost = _compute_stopped_cost(track, box, image_size)
    if stopped_cost < cost:
        return stopped_cost, MotionHypothesis.STOPPED
    return cost, hypothesis


@jit_inline
def _get_gating_threshold(track: Track, is_low_confidence: bool) -> float:
    if is_low_confidence:  # Such a box may continue only a confirmed track.
        return _LOW_CONFIDENCE_GATING_THRESHOLD if track.track_id else 0.0
    if track.is_occluded or track.time_since_update > _LONG_LOSS_SECONDS:
        return _STRICT_GATING_THRESHOLD
    return _GATING_THRESHOLD


@jit_kernel
def compute_cost_matrix(
    tracks: Array,
    boxes: Array,
    color_descriptors: Array,
    is_low_confidence: Array,
    image_size: ImageSize,
    costs: Array,
) -> None:
    """Write the cost of each (track, box) pair to `costs`; infinity if the pair is impossible.

    Low-confidence boxes carry a penalty, so that they are matched after confident ones.

    Args:
        tracks: (track_count,), after the prediction step.
        boxes: float32 (box_count, 4), xyxy.
        color_descriptors: uint8 (box_count, DESCRIPTOR_LENGTH).
        is_low_confidence: bool (box_count,).
        image_size: The width and height in pixels.
        costs: The output, float64 (track_count, box_count).
    """
    for track_index in range(len(tracks)):
        track = tracks[track_index]
        for box_index in range(len(boxes)):
            costs[track_index, box_index] = np.inf
            cost, _ = select_motion_hypothesis(track, boxes[box_index], image_size)
            if cost >= _get_gating_threshold(track, is_low_confidence[box_index]):
                continue
            color_distance = compute_color_distance(
                track.color_descriptor, color_descriptors[box_index]
            )
            if (
                track.time_since_update < _LONG_LOSS_SECONDS
                or color_distance < _MAX_REIDENTIFICATION_COLOR_DIFFERENCE**2
                or cost < _LOW_CONFIDENCE_GATING_THRESHOLD
            ):
                cost += _COLOR_COST_WEIGHT * np.log1p(color_distance / _COLOR_STD**2)
                cost += _STALENESS_COST_WEIGHT * np.log1p(track.time_since_update)
                if not track.track_id:
                    cost += _TENTATIVE_TRACK_COST
                if is_low_confidence[box_index]:
                    cost += _GATING_THRESHOLD
                costs[track_index, box_index] = cost


def match_greedily(costs: Array) -> dict[int, int]:
    """Pair rows with columns in order of increasing finite cost, and return {row: column}."""
    flat_indices = np.flatnonzero(costs < np.inf)
    order = costs.ravel()[flat_indices].argsort(kind="stable")
    matches: dict[int, int] = {}
    matched_columns = set()
    for flat_index in flat_indices[order].tolist():
        row, column = divmod(flat_index, costs.shape[1])
        if row not in matches and column not in matched_columns:
            matches[row] = column
            matched_columns.add(column)
    return matches
