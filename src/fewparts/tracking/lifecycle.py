"""Kernels that create, update, confirm and remove tracks.

A track is tentative until it has been detected with high confidence for `CONFIRMATION_SECONDS`, and
then receives an id. Without detections it is first reported at its predicted position, then kept
but not reported, and finally removed.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.ops.boxes import compute_iou
from fewparts.tracking.association import MotionHypothesis, select_motion_hypothesis
from fewparts.tracking.kalman import (
    ImageSize,
    Track,
    apply_jump,
    apply_stop,
    compute_relative_speed,
    initiate_track,
    is_partial_detection,
    update_color_descriptor,
    update_kalman_state,
    update_size,
)

# A longer confirmation gives fewer false tracks, but misses objects that are visible only briefly.
CONFIRMATION_SECONDS = 0.12
# Confirmation runs at this rate while the box could be another part of a confirmed object.
_CONTESTED_CONFIRMATION_RATE = 0.2
_NEW_TRACK_MAX_IOA = 0.75  # A box that lies further inside a matched track starts no track.

# A drop in confidence is the first sign of an occlusion. So a detection's measurement weight is
# (confidence / peak confidence) to this power, and the peak decays linearly.
_MEASUREMENT_WEIGHT_EXPONENT = 4.0
_CONFIDENCE_DECAY_PER_SECOND = 0.3
_MIN_FULL_DETECTION_WEIGHT = 0.5
# The class vote of a stationary object has little weight, as every frame repeats the same error.
_STATIONARY_VOTE_WEIGHT = 0.05

# A lost track is kept for the time that it needs to travel this many object sizes, within the
# limits below. A longer timeout bridges longer occlusions, but switches more identities.
_TIMEOUT_DISTANCE = 2.0
_MIN_TIMEOUT_SECONDS = 2.0
_MAX_TIMEOUT_SECONDS = 20.0
_MAX_TIMEOUT_PER_CONFIRMED_SECOND = 10
# The most that a run of duplicate frames adds to `time_since_update`, so that a static image does
# not time out the track of a parked car.
_MAX_DUPLICATE_FRAME_SECONDS = 1.5

# A lost track is still reported at its predicted position for this long, and longer if occluded,
# but for no more than a fraction of its `confirmation_seconds`.
_COAST_SECONDS = 0.3
_OCCLUDED_COAST_SECONDS = 1.0
_MAX_COAST_PER_CONFIRMED_SECOND = 0.5
_MIN_OCCLUSION_IOA = 0.3

# For the low-frame-rate warning: a detection is expected if it overlaps its track's prediction, and
# stationary if it does so closely although frames are far apart.
_MIN_EXPECTED_IOU = 0.4
_MIN_STATIONARY_IOU = 0.8
_MIN_STATIONARY_INTERVAL_SECONDS = 0.5


class TrackState(IntEnum):
    """What becomes of a track after a frame."""

    REPORTED = 0
    UNREPORTED = 1  # Tentative, or lost but not yet timed out.
    REMOVED = 2


class Measurements(NamedTuple):
    """One frame's detections, in the form that the kernels take.

    Attributes:
        boxes: float32 (n, 4), xyxy.
        confidences: float32 (n,), summed over the classes of each box.
        class_ids: Integers (n,).
        color_descriptors: uint8 (n, DESCRIPTOR_LENGTH).
    """

    boxes: Array
    confidences: Array
    class_ids: Array
    color_descriptors: Array


class TimeStep(NamedTuple):
    """The time from the previous frame to the current one.

    Attributes:
        elapsed_seconds: The interval between the two frames.
        motion_seconds: The time over which objects moved: 0 for a duplicate frame, and otherwise
            the time since the last frame that was not a duplicate.
    """

    elapsed_seconds: float
    motion_seconds: float


@jit_kernel
def advance_track_timers(tracks: Array, step: TimeStep) -> None:
    """Add `step` to each track's timers, as if it had no detection in this frame."""
    for track in tracks:
        track.age += step.elapsed_seconds
        track.time_since_full_detection += step.motion_seconds
        if track.time_since_update:
            increment = step.elapsed_seconds
        else:  # A detection in a duplicate frame dates from the original of that frame.
            increment = min(step.motion_seconds, _MAX_DUPLICATE_FRAME_SECONDS)
        track.time_since_update += max(increment, 1e-6)  # 0 is reserved for a detected track.


@jit_inline
def _write_track_box(track: Track, image_size: ImageSize, track_boxes: Array, index: int) -> bool:
    """Write the track's clipped box to `track_boxes[index]`; return whether it was all inside."""
    is_inside = True
    for side in range(4):
        axis = side % 2
        coordinate = track.center[axis] + track.box_size[axis] * (side // 2 - 0.5)
        track_boxes[index, side] = min(max(coordinate, 0.0), image_size[axis])
        is_inside &= 0 <= coordinate <= image_size[axis]
    return is_inside


@jit_inline
def _could_match_confirmed_track(tracks: Array, box_costs: Array) -> bool:
    """Return whether a box, with `box_costs` per track, is in the gate of an unoccluded one."""
    for index in range(len(tracks)):
        if tracks[index].track_id and not tracks[index].is_occluded and box_costs[index] < np.inf:
            return True
    return False


@jit_inline
def _apply_measurement(
    track: Track, measurements: Measurements, box_index: int, image_size: ImageSize, step: TimeStep
) -> None:
    """Correct the track with a detection, weighted by how far its confidence has dropped."""
    box = measurements.boxes[box_index]
    confidence = measurements.confidences[box_index]
    seconds = step.elapsed_seconds
    decayed_peak = track.peak_confidence - seconds * _CONFIDENCE_DECAY_PER_SECOND
    peak_confidence = max(decayed_peak, confidence, 0.01)
    weight = max(confidence / peak_confidence, 0.1) ** _MEASUREMENT_WEIGHT_EXPONENT
    if step.motion_seconds:
        update_size(track, box, image_size, seconds, weight)
        update_kalman_state(track, box, image_size, weight)
        update_color_descriptor(track, measurements.color_descriptors[box_index], seconds, weight)
    track.time_since_update = 0
    track.confidence = confidence
    track.peak_confidence = peak_confidence
    if weight >= _MIN_FULL_DETECTION_WEIGHT and not is_partial_detection(track, box):
        track.time_since_full_detection = 0


@jit_kernel
def update_matched_tracks(
    tracks: Array,
    matches: Array,
    costs: Array,
    measurements: Measurements,
    is_confident: Array,
    image_size: ImageSize,
    step: TimeStep,
    confirmation_threshold: float,
    track_boxes: Array,
) -> tuple[int, int]:
    """Correct each matched track with its detection, and add to its confirmation and class votes.

    Args:
        tracks: (track_count,), after the prediction step.
        matches: int64 (match_count, 2): a track index and a box index.
        costs: float64 (track_count, box_count), from `compute_cost_matrix`.
        measurements: The frame's detections.
        is_confident: bool (box_count,): whether a box is a distinct, confident object.
        image_size: The width and height in pixels.
        step: The time since the previous frame.
        confirmation_threshold: The confidence from which a detection counts toward confirmation.
        track_boxes: float32 (at least track_count, 4). Receives the boxes of matched tracks.

    Returns:
        The number of confident boxes that may have moved, and the number that no track predicted.
    """
    moving_count = 0
    for box_index in range(len(is_confident)):
        moving_count += is_confident[box_index]
    unexpected_count = moving_count
    for match_index in range(len(matches)):
        track_index = matches[match_index, 0]
        box_index = matches[match_index, 1]
        track = tracks[track_index]
        confirmation_rate = 1.0
        if not track.track_id and _could_match_confirmed_track(tracks, costs[:, box_index]):
            confirmation_rate = _CONTESTED_CONFIRMATION_RATE

        _, hypothesis = select_motion_hypothesis(track, measurements.boxes[box_index], image_size)
        if hypothesis == MotionHypothesis.STOPPED:
            apply_stop(track)
        elif hypothesis == MotionHypothesis.JUMPED:
            apply_jump(track)

        if is_confident[box_index]:
            _write_track_box(track, image_size, track_boxes, track_index)
            iou = compute_iou(measurements.boxes, box_index, track_boxes, track_index, False)
            if iou > _MIN_EXPECTED_IOU:
                unexpected_count -= 1
                if (
                    iou > _MIN_STATIONARY_IOU
                    and step.elapsed_seconds >= _MIN_STATIONARY_INTERVAL_SECONDS
                ):
                    moving_count -= 1
            elif track.age <= step.motion_seconds + 1e-6:
                # A track's second detection cannot be predicted, as there is no velocity yet.
                unexpected_count -= 1
                moving_count -= 1

        _apply_measurement(track, measurements, box_index, image_size, step)
        _write_track_box(track, image_size, track_boxes, track_index)
        confidence = measurements.confidences[box_index]
        if not step.motion_seconds and not track.track_id and track.is_occluded:
            # A duplicate frame repeats a spurious box on another object; it must not confirm it.
            track.confirmation_seconds = 0
        elif confidence >= confirmation_threshold:
            track.confirmation_seconds += max(step.elapsed_seconds, 1e-3) * confirmation_rate
        vote_weight = min(_STATIONARY_VOTE_WEIGHT + compute_relative_speed(track), 1.0)
        track.class_votes[measurements.class_ids[box_index]] += confidence * vote_weight
    return moving_count, unexpected_count


@jit_kernel
def select_new_track_boxes(
    boxes: Array, is_confident: Array, matches: Array, track_boxes: Array, box_indices: Array
) -> int:
    """Find the confident boxes that are neither matched nor inside a matched track.

    Writes their indices to the start of `box_indices`, and returns their number.
    """
    new_track_count = 0
    for box_index in range(len(boxes)):
        if not is_confident[box_index]:
            continue
        is_new = True
        for match_index in range(len(matches)):
            ioa = compute_iou(boxes, box_index, track_boxes, matches[match_index, 0], True)
            if ioa > _NEW_TRACK_MAX_IOA or matches[match_index, 1] == box_index:
                is_new = False
                break
        if is_new:
            box_indices[new_track_count] = box_index
            new_track_count += 1
    return new_track_count


@jit_kernel
def initiate_tracks(
    tracks: Array, box_indices: Array, measurements: Measurements, confirmation_seconds: float
) -> None:
    """Start each of the zeroed `tracks` from the detection at its entry in `box_indices`."""
    for track_index in range(len(tracks)):
        track = tracks[track_index]
        box_index = box_indices[track_index]
        initiate_track(
            track, measurements.boxes[box_index], measurements.color_descriptors[box_index]
        )
        track.confidence = measurements.confidences[box_index]
        track.class_votes[measurements.class_ids[box_index]] = track.confidence
        track.confirmation_seconds = confirmation_seconds


@jit_inline
def _get_track_timeout(track: Track, image_size: ImageSize, elapsed_seconds: float) -> float:
    """Return the `time_since_update` beyond which the track is removed."""
    if not track.track_id:
        return CONFIRMATION_SECONDS / 2
    for axis in range(2):
        half_size = image_size[axis] / 2
        is_outside = not 0 <= track.center[axis] <= image_size[axis]
        was_at_border = (
            abs(track.last_center[axis] - half_size) > half_size - track.object_size[axis]
        )
        if is_outside and was_at_border:  # The object has left the image.
            return _COAST_SECONDS
    max_timeout = min(
        _MAX_TIMEOUT_SECONDS, _MAX_TIMEOUT_PER_CONFIRMED_SECOND * track.confirmation_seconds
    )
    travel_seconds = _TIMEOUT_DISTANCE / (compute_relative_speed(track) + 1e-6)
    return max(min(travel_seconds, max_timeout), _MIN_TIMEOUT_SECONDS, 2 * elapsed_seconds)


@jit_kernel
def update_track_states(
    tracks: Array,
    image_size: ImageSize,
    elapsed_seconds: float,
    last_track_id: int,
    track_boxes: Array,
    states: Array,
) -> tuple[int, int]:
    """Confirm tracks, and write each one's box to `track_boxes` and its `TrackState` to `states`.

    Returns:
        The highest track id assigned so far, and the number of tracks to remove.
    """
    for index in range(len(tracks)):
        _write_track_box(tracks[index], image_size, track_boxes, index)
    removed_count = 0
    for index in range(len(tracks)):
        track = tracks[index]
        if not track.track_id and track.confirmation_seconds >= CONFIRMATION_SECONDS - 1e-6:
            last_track_id += 1
            track.track_id = last_track_id

        max_ioa = 0.0
        for other_index in range(len(tracks)):
            other = tracks[other_index]
            if other_index != index and other.track_id and not other.time_since_update:
                ioa = compute_iou(track_boxes, index, track_boxes, other_index, True)
                max_ioa = max(max_ioa, ioa)
        track.is_occluded = max_ioa > _MIN_OCCLUSION_IOA

        coast_seconds = min(
            _OCCLUDED_COAST_SECONDS if track.is_occluded else _COAST_SECONDS,
            track.confirmation_seconds * _MAX_COAST_PER_CONFIRMED_SECOND,
        )
        # A predicted box is reported only while it lies entirely inside the image.
        is_coasting = track.time_since_update <= coast_seconds and _write_track_box(
            track, image_size, track_boxes, index
        )
        if track.track_id and (not track.time_since_update or is_coasting):
            states[index] = TrackState.REPORTED.value
        elif track.time_since_update > _get_track_timeout(track, image_size, elapsed_seconds):
            states[index] = TrackState.REMOVED.value
            removed_count += 1
        else:
            states[index] = TrackState.UNREPORTED.value
    return last_track_id, removed_count
