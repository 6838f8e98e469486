"""A multi-object tracker in the manner of ByteTrack.

Confident detections are matched first, and may start tracks. Low-confidence detections, which
partly occluded objects produce, may only continue a confirmed track.
"""

import numpy as np

from fewparts.detections import Detections
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.tracking.association import compute_cost_matrix, match_greedily
from fewparts.tracking.kalman import build_track_dtype, predict_tracks, rescale_tracks
from fewparts.tracking.lifecycle import (
    CONFIRMATION_SECONDS,
    Measurements,
    TimeStep,
    TrackState,
    advance_track_timers,
    initiate_tracks,
    select_new_track_boxes,
    update_matched_tracks,
    update_track_states,
)
from fewparts.video.records import TrackMetadata

# Detections down to this fraction of the confidence threshold may continue a track. A lower ratio
# follows objects further into an occlusion, but costs detection time and lets tracks drift.
LOW_CONFIDENCE_RATIO = 0.45
# Only detections this far above the threshold confirm a track, because clutter that hovers near the
# threshold is certain to exceed it in some of many frames.
_CONFIRMATION_MARGIN = 0.2
# From this frame interval, an object may appear only once, so one confident detection confirms it.
_TIME_LAPSE_SECONDS = 1.0
# Sides of two boxes coincide if they differ by at most this fraction of the larger box's size.
_SHARED_SIDE_TOLERANCE = 0.08


class Tracker:
    """Turns each frame's detections into confirmed tracks.

    Args:
        class_count: The number of classes that the detector knows.
        confidence_threshold: The confidence from which a detection may start a track. `update`
            should receive all detections from `LOW_CONFIDENCE_RATIO` times this value.
    """

    def __init__(self, class_count: int, confidence_threshold: float) -> None:
        self._confidence_threshold = confidence_threshold
        self._confirmation_threshold = min(
            confidence_threshold + _CONFIRMATION_MARGIN, (confidence_threshold + 1) / 2
        )
        self._tracks = np.zeros(0, build_track_dtype(class_count))
        self._last_track_id = 0
        self._ended_track_ids: list[int] = []  # Not yet reported.
        self._image_shape: tuple[int, int] | None = None
        self._duplicate_seconds = 0.0  # The length of the current run of duplicate frames.

    def end_all_tracks(self) -> None:
        """End every track, as after an outage. The next `update` reports their ids as ended."""
        self._remove_tracks(np.ones(len(self._tracks), bool))

    def update(
        self,
        detections: Detections,
        elapsed_seconds: float,
        color_descriptors: Array,
        *,
        is_duplicate: bool = False,
    ) -> tuple[Detections, TrackMetadata]:
        """Advance the tracks by one frame.

        Args:
            detections: The frame's detections, in order of decreasing confidence.
            elapsed_seconds: The time since the previous frame.
            color_descriptors: uint8 (n, DESCRIPTOR_LENGTH), one row per detection.
            is_duplicate: Whether the frame repeats the previous one. It then shows that its objects
                exist, but not how they move.

        Returns:
            The confirmed tracks, each with a `tracker_id` that is never reused and with its
            majority class, and their metadata.
        """
        self._adapt_to_resolution(detections.shape)
        image_size = detections.shape[::-1]
        step = self._advance_clock(float(elapsed_seconds), is_duplicate=is_duplicate)
        tracks = self._tracks
        predict_tracks(tracks, step.motion_seconds)
        advance_track_timers(tracks, step)

        measurements, is_distinct = _build_measurements(detections, color_descriptors)
        boxes = measurements.boxes
        is_low_confidence = measurements.confidences < self._confidence_threshold
        is_confident = is_distinct & ~is_low_confidence
        costs = np.empty((len(tracks), len(boxes)))
        compute_cost_matrix(tracks, boxes, color_descriptors, is_low_confidence, image_size, costs)
        costs[:, ~is_distinct] = np.inf
        matches = np.array([*match_greedily(costs).items()], np.int64).reshape(-1, 2)

        is_time_lapse = elapsed_seconds >= _TIME_LAPSE_SECONDS
        track_boxes = np.empty((len(tracks) + len(boxes), 4), np.float32)  # With room for new ones.
        moving_count, unexpected_count = update_matched_tracks(
            tracks,
            matches,
            costs,
            measurements,
            is_confident,
            image_size,
            step,
            self._confidence_threshold if is_time_lapse else self._confirmation_threshold,
            track_boxes,
        )

        box_indices = np.empty(len(boxes), np.int64)
        new_count = select_new_track_boxes(boxes, is_confident, matches, track_boxes, box_indices)
        if new_count:
            new_tracks = np.zeros(new_count, tracks.dtype)
            confirmation_seconds = CONFIRMATION_SECONDS if is_time_lapse else 0.0
            initiate_tracks(new_tracks, box_indices, measurements, confirmation_seconds)
            tracks = np.concatenate([tracks, new_tracks], dtype=tracks.dtype)
            self._tracks = tracks

        states = np.empty(len(tracks), np.int64)
        self._last_track_id, removed_count = update_track_states(
            tracks, image_size, step.elapsed_seconds, self._last_track_id, track_boxes, states
        )
        if removed_count:
            self._remove_tracks(states == TrackState.REMOVED.value)
        reported_indices = np.flatnonzero(states == TrackState.REPORTED.value)
        reported = tracks.take(reported_indices)
        metadata = TrackMetadata(
            is_detected=reported["time_since_update"] == 0,
            is_fully_visible=reported["time_since_full_detection"] == 0,
            first_boxes=reported["first_box"],
            ages=reported["age"],
            ended_track_ids=self._ended_track_ids,
            moving_count=moving_count,
            unexpected_count=unexpected_count,
        )
        self._ended_track_ids = []
        return _convert_to_detections(reported, track_boxes[reported_indices], detections), metadata

    def _advance_clock(self, elapsed_seconds: float, *, is_duplicate: bool) -> TimeStep:
        """Return the time step. The motion during duplicates is deferred to the next new frame."""
        if is_duplicate:
            self._duplicate_seconds += elapsed_seconds
            return TimeStep(elapsed_seconds, motion_seconds=0.0)
        motion_seconds = self._duplicate_seconds + elapsed_seconds
        self._duplicate_seconds = 0.0
        return TimeStep(elapsed_seconds, motion_seconds)

    def _remove_tracks(self, mask: Array) -> None:
        track_ids = self._tracks["track_id"][mask].tolist()
        self._ended_track_ids += [track_id for track_id in track_ids if track_id]
        self._tracks = self._tracks[~mask]

    def _adapt_to_resolution(self, image_shape: tuple[int, int]) -> None:
        """Rescale the tracks if the (height, width) of the frames has changed."""
        if self._image_shape is not None and self._image_shape != image_shape:
            rescale_tracks(self._tracks, np.divide(image_shape, self._image_shape)[::-1])
        self._image_shape = image_shape


def _convert_to_detections(tracks: Array, boxes: Array, detections: Detections) -> Detections:
    """Return `tracks` and their `boxes` with the class names and geometry of `detections`."""
    return Detections(
        xyxy=boxes,
        confidence=tracks["confidence"],
        class_id=tracks["class_votes"].argmax(axis=1),
        classes=detections.classes,
        shape=detections.shape,
        scaling=detections.scaling,
        tracker_id=tracks["track_id"],
    )


def _build_measurements(
    detections: Detections, color_descriptors: Array
) -> tuple[Measurements, Array]:
    """Return the detections as `Measurements`, and a mask of those that are distinct objects."""
    boxes = np.asarray(detections.xyxy, np.float32)
    class_confidences = np.asarray(detections.confidence, np.float32)
    confidences = np.empty(len(boxes), np.float32)
    is_distinct = np.empty(len(boxes), bool)
    _merge_redundant_boxes(boxes, class_confidences, confidences, is_distinct)
    return Measurements(boxes, confidences, detections.class_id, color_descriptors), is_distinct


@jit_inline
def _is_end_of_box(part: Array, whole: Array) -> bool:
    """Return whether `part` lies within `whole` and shares at least three of its sides."""
    shared_side_count = 0
    for side in range(4):
        axis = side % 2
        tolerance = _SHARED_SIDE_TOLERANCE * (whole[axis + 2] - whole[axis])
        inset = part[side] - whole[side] if side < 2 else whole[side] - part[side]
        if inset < -tolerance:
            return False
        if inset <= tolerance:
            shared_side_count += 1
    return shared_side_count >= 3


@jit_kernel
def _merge_redundant_boxes(
    boxes: Array, confidences: Array, merged_confidences: Array, is_distinct: Array
) -> None:
    """Clear `is_distinct` for each box that describes the same object as an earlier one.

    The detector repeats a box for each plausible class. The probability that the object exists is
    the sum over those classes, which the first copy receives in `merged_confidences`. A box on one
    end of a more confident box, such as a truck's cab, is redundant too, but adds no confidence.
    """
    for index in range(len(boxes)):
        merged_confidences[index] = confidences[index]
        is_distinct[index] = True
        for earlier_index in range(index):
            is_equal = True
            for side in range(4):
                is_equal &= boxes[index, side] == boxes[earlier_index, side]
            if is_equal:
                total = merged_confidences[earlier_index] + confidences[index]
                merged_confidences[earlier_index] = min(total, 1.0)
                is_distinct[index] = False
                break
            if confidences[earlier_index] > confidences[index] and _is_end_of_box(
                boxes[index], boxes[earlier_index]
            ):
                is_distinct[index] = False
