"""Find the frames that a loop recorder repeats at the start of its next file.

Start times in file names are rounded to a second, in which several objects can cross a line. The
detections locate the overlap exactly, because a repeated frame has the same boxes as its original.
"""

import bisect
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import find_max_iou
from fewparts.video.records import DescribedFrame

# The error in the distance between two files that rounded start times can cause.
START_TIME_TOLERANCE_SECONDS = 1.5

# Boxes are scaled to a square frame of this size, so that a copy may have another resolution.
_NORMALIZED_FRAME_SIZE = 1000
_MIN_CONFIDENCE = 0.5  # Weaker detections often differ between two encodings of a frame.
# Distances are values of `_compute_frame_distance`, roughly 1 − IoU.
_MAX_MATCH_DISTANCE = 0.25  # Up to this, two frames are encodings of the same image.
_NOISE_DISTANCE = 0.04  # What encoder noise alone causes in a static scene.
# An overlap must have at most this fraction of the distance of simple concatenation.
_MAX_DISTANCE_RATIO = 0.5
# The mean difference, in gray levels, of one object's color descriptors in two encodings.
_MAX_COLOR_DIFFERENCE = 16
_COMPARED_FRAME_COUNT = 4  # Per candidate alignment. More are slower but resist chance matches.
_TIMESTAMP_TOLERANCE_SECONDS = 0.005  # Containers round timestamps, often to a millisecond.

_get_timestamp = attrgetter("timestamp")


class FrameSignature(NamedTuple):
    """The confident detections of one frame, by which a repetition of it is recognized.

    Attributes:
        timestamp: The frame's time in seconds.
        boxes: xyxy boxes in a frame of normalized size, float32 (n, 4).
        color_descriptors: uint8 (n, 12).
    """

    timestamp: float
    boxes: Array
    color_descriptors: Array

    @classmethod
    def from_frame(cls, frame: DescribedFrame, offset_seconds: float = 0) -> FrameSignature:
        """Build the signature of `frame`, adding `offset_seconds` to its timestamp."""
        is_confident = frame.detections.confidence > _MIN_CONFIDENCE
        height, width = frame.detections.shape
        scale = _NORMALIZED_FRAME_SIZE / np.array([width, height, width, height], np.float32)
        return cls(
            timestamp=offset_seconds + frame.timestamp,
            boxes=frame.detections.xyxy[is_confident] * scale,
            color_descriptors=frame.color_descriptors[is_confident],
        )


class NoOverlap(Enum):
    """Why `find_overlap_start` returns no timestamp."""

    RULED_OUT = auto()  # The detections show that no frame is repeated.
    INCONCLUSIVE = auto()  # The detections cannot tell, for example because nothing moves.


def compute_match_ious(first: FrameSignature, second: FrameSignature) -> Array:
    """Return the IoU of each box of `first` with its best match in `second`, or 0 without one."""
    if not (len(first.boxes) and len(second.boxes)):
        return np.zeros(len(first.boxes))
    ious, match_indices = find_max_iou(first.boxes, second.boxes)
    # Another vehicle is often at the same position, but seldom has the same colors too.
    matched_descriptors = second.color_descriptors[match_indices].astype(int)
    color_differences = np.abs(first.color_descriptors - matched_descriptors).mean(axis=1)
    return np.where(color_differences < _MAX_COLOR_DIFFERENCE, ious, 0)


def _compute_frame_distance(first: FrameSignature, second: FrameSignature) -> float | None:
    """Return a value from 0 for equal boxes to 1 for unrelated ones; None if both have no box."""
    box_count = len(first.boxes) + len(second.boxes)
    return 1 - 2 * float(compute_match_ious(first, second).sum()) / box_count if box_count else None


def _compute_mean_distance(pairs: Iterable[tuple[FrameSignature, FrameSignature]]) -> float | None:
    """Return the mean distance of the pairs that have any box; None if there is no such pair."""
    distances = [
        distance for pair in pairs if (distance := _compute_frame_distance(*pair)) is not None
    ]
    return float(np.mean(distances)) if distances else None


def _align_frames(
    frames: Sequence[FrameSignature], start_index: int, head: Sequence[FrameSignature]
) -> list[tuple[FrameSignature, FrameSignature]]:
    """Pair some frames of `head` with those of `frames`, if `head[0]` is `frames[start_index]`.

    Frames are paired by time, because a copy may have another frame rate.
    """
    offset = frames[start_index].timestamp - head[0].timestamp
    last_timestamp = frames[-1].timestamp - offset + _TIMESTAMP_TOLERANCE_SECONDS
    shared_count = max(bisect.bisect(head, last_timestamp, key=_get_timestamp), 1)
    pairs = []
    for head_index in np.unique(
        np.linspace(0, shared_count - 1, _COMPARED_FRAME_COUNT).round().astype(int)
    ):
        timestamp = head[head_index].timestamp + offset
        index = bisect.bisect(frames, timestamp, lo=start_index + 1, key=_get_timestamp)
        neighbors = frames[index - 1 : index + 1]
        nearest_index = int(np.argmin([abs(frame.timestamp - timestamp) for frame in neighbors]))
        pairs.append((neighbors[nearest_index], head[head_index]))
    return pairs


def _is_clearly_closer(distance: float, alternative_distance: float) -> bool:
    return distance < _MAX_DISTANCE_RATIO * alternative_distance - _NOISE_DISTANCE / 4


def are_heads_equal(first: Sequence[FrameSignature], second: Sequence[FrameSignature]) -> bool:
    """Return whether moving objects prove that two files start with the same frames."""
    pairs = _align_frames(first, 0, second)
    distance = _compute_mean_distance(pairs)
    if distance is None or distance > _MAX_MATCH_DISTANCE:
        return False
    # Equal boxes prove a copy only if they are unequal in another order.
    first_frames, second_frames = zip(*pairs, strict=True)
    reversed_pairs = zip(first_frames, reversed(second_frames), strict=True)
    return _is_clearly_closer(distance, _compute_mean_distance(reversed_pairs) or 0)


def find_overlap_start(
    tail: Sequence[FrameSignature],
    head: Sequence[FrameSignature],
    min_timestamp: float,
    max_timestamp: float,
) -> float | NoOverlap:
    """Find the frame of one file at which the next file starts.

    Args:
        tail: The last frames before the next file.
        head: The first frames of the next file.
        min_timestamp: The earliest timestamp in `tail` to consider.
        max_timestamp: The latest one.

    Returns:
        The timestamp of the frame in `tail` that `head[0]` repeats, or the reason for having none.
    """
    mean_distances = {}
    for start_index, candidate in enumerate(tail):
        if not min_timestamp <= candidate.timestamp <= max_timestamp:
            continue
        distance = _compute_mean_distance(_align_frames(tail, start_index, head))
        if distance is not None:
            mean_distances[candidate.timestamp] = distance
    if not mean_distances or max(mean_distances.values()) < 2 * _NOISE_DISTANCE:
        return NoOverlap.INCONCLUSIVE

    best_timestamp = min(mean_distances, key=mean_distances.__getitem__)
    best_distance = mean_distances[best_timestamp]
    if best_distance > _MAX_MATCH_DISTANCE or best_timestamp == tail[-1].timestamp:
        return NoOverlap.RULED_OUT
    concatenation_distance = _compute_frame_distance(tail[-1], head[0])
    if concatenation_distance is None or _is_clearly_closer(best_distance, concatenation_distance):
        return best_timestamp
    return NoOverlap.INCONCLUSIVE
