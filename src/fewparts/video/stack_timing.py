"""Determine the time of each frame of an image stack."""

import bisect
import statistics
from dataclasses import dataclass
from itertools import pairwise

from fewparts.images.header import ImageHeader
from fewparts.video.decoding import DEFAULT_FPS

# A frame's duration is the median of the intervals this near to it. A larger value takes more
# consecutive long intervals for outages; a smaller one takes them for a change of rate.
_INTERVAL_WINDOW_RADIUS = 2


@dataclass(frozen=True)
class StackTiming:
    """The timing of a stack's frames.

    Attributes:
        timestamps: Each frame's seconds since the first.
        durations: Each frame's nominal seconds.
        has_assumed_rate: Whether both rest on the default frame rate.
    """

    timestamps: list[float]
    durations: list[float]
    has_assumed_rate: bool = False

    @classmethod
    def from_header(cls, header: ImageHeader, fps: float | None) -> StackTiming:
        """Time the frames by `fps`, else by the times in the file, else by the default rate."""
        timestamps = header.frame_times_seconds
        if fps or not timestamps or header.frame_count < 2:
            duration = 1 / (fps or DEFAULT_FPS)
            return cls(
                timestamps=[index * duration for index in range(header.frame_count)],
                durations=[duration] * header.frame_count,
                has_assumed_rate=not fps,
            )
        intervals = [later - earlier for earlier, later in pairwise(timestamps)]
        radius = _INTERVAL_WINDOW_RADIUS
        durations = [
            statistics.median_low(intervals[max(index - radius, 0) : index + radius + 1])
            for index in range(len(timestamps))
        ]
        return cls(list(timestamps), durations)

    def find_frame_index(self, timestamp: float) -> int:
        """Return the index of the frame that has `timestamp`."""
        return bisect.bisect_left(self.timestamps, timestamp)
