"""Check that two files whose start times overlap show the same objects.

If they do, the later file's frames can be dropped. If not, they come from two cameras or from a
clock that was set back, and dropping them would lose objects. Only moving objects are evidence,
because parked ones are the same at any time.
"""

import bisect
import math
from collections import defaultdict, deque
from collections.abc import Iterable
from operator import attrgetter

from fewparts.video.segment_overlap import (
    START_TIME_TOLERANCE_SECONDS,
    FrameSignature,
    compute_match_ious,
)

_SAMPLE_INTERVAL_SECONDS = 1.0
_MAX_SAMPLE_COUNT = 50_000  # At least 13 hours of footage, in about 30 MB.
_MIN_MATCH_IOU = 0.5
# Matches count together only if they imply the same error in the start times, to this resolution.
_OFFSET_BIN_SECONDS = 0.25
# Files conflict if one has at least this many sampled boxes, and under this fraction of them match.
_MIN_EVIDENCE_BOX_COUNT = 3
_MIN_MATCHED_FRACTION = 0.4

_get_timestamp = attrgetter("timestamp")


class MotionSampler:
    """Samples the moving objects of a recording once a second.

    Attributes:
        samples: The latest samples that have any moving object, with only those objects' boxes.
    """

    def __init__(self) -> None:
        self.samples = deque[FrameSignature](maxlen=_MAX_SAMPLE_COUNT)
        self._previous: FrameSignature | None = None

    def add_frame(self, frame: FrameSignature) -> None:
        """Sample `frame` if the previous sample is old enough."""
        previous = self._previous
        if previous and abs(frame.timestamp - previous.timestamp) < _SAMPLE_INTERVAL_SECONDS:
            return
        self._previous = frame
        if previous is None:
            return
        is_moving = compute_match_ious(frame, previous) < _MIN_MATCH_IOU
        if is_moving.any():
            self.samples.append(
                FrameSignature(
                    frame.timestamp, frame.boxes[is_moving], frame.color_descriptors[is_moving]
                )
            )


class OverlapVerifier:
    """Compares the frames of a file with the samples of the footage that it overlaps.

    Args:
        samples: The samples of the earlier footage.
        start_seconds: The position at which the file starts, by its start time.
    """

    def __init__(self, samples: Iterable[FrameSignature], start_seconds: float) -> None:
        # Near the ends of the overlap, the error of the start times decides what both files show.
        self._min_seconds = start_seconds + START_TIME_TOLERANCE_SECONDS
        self._max_seconds = self._min_seconds
        self._samples = sorted(
            (sample for sample in samples if sample.timestamp >= self._min_seconds),
            key=_get_timestamp,
        )
        self._file_sampler = MotionSampler()
        # By offset bin and then by sample timestamp, the number of the sample's matched boxes.
        self._match_counts = defaultdict[int, dict[float, int]](dict)

    def add_frame(self, frame: FrameSignature) -> None:
        """Compare the file's next frame with the samples near its position."""
        self._file_sampler.add_frame(frame)
        self._max_seconds = frame.timestamp - START_TIME_TOLERANCE_SECONDS
        start, stop = (
            bisect.bisect(self._samples, frame.timestamp + margin, key=_get_timestamp)
            for margin in (-START_TIME_TOLERANCE_SECONDS, START_TIME_TOLERANCE_SECONDS)
        )
        for sample in self._samples[start:stop]:
            match_count = int((compute_match_ious(sample, frame) >= _MIN_MATCH_IOU).sum())
            offset_bin = math.floor((frame.timestamp - sample.timestamp) / _OFFSET_BIN_SECONDS)
            for index in (offset_bin, offset_bin + 1):  # The true offset may be on a bin's edge.
                counts = self._match_counts[index]
                counts[sample.timestamp] = max(counts.get(sample.timestamp, 0), match_count)

    def has_conflict(self) -> bool:
        """Return whether the frames so far show other moving objects than the earlier footage."""
        box_count = max(map(self._count_boxes, (self._samples, self._file_sampler.samples)))
        match_count = max(
            (sum(counts.values()) for counts in self._match_counts.values()), default=0
        )
        return (
            box_count >= _MIN_EVIDENCE_BOX_COUNT and match_count < _MIN_MATCHED_FRACTION * box_count
        )

    def _count_boxes(self, samples: Iterable[FrameSignature]) -> int:
        return sum(
            len(sample.boxes)
            for sample in samples
            if self._min_seconds <= sample.timestamp <= self._max_seconds
        )
