"""Turn a container's presentation timestamps (PTS) into a timeline that never goes back.

A discontinuity in the PTS has one of three causes, which the frames after it tell apart:

- An outlier: the PTS return to their earlier course. The frames in between are interpolated.
- A reset or wraparound: the PTS go back and stay there. The timeline continues without a gap.
- A real gap: the PTS go forward and stay there. The timeline keeps the gap.
"""

import bisect
import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.video.records import MAX_FRAME_GAP_SECONDS

# The frames that are read ahead at a discontinuity. More take more memory.
_LOOKAHEAD_FRAMES = 25
_INTERVAL_WINDOW = 9  # The current frame interval is the median of this many recent ones.
_MAX_REGULAR_INTERVALS = 1.5  # A longer step, in frame intervals, is a discontinuity.
# PTS that go back by more than this and stay there have been reset; less is jitter.
_MAX_JITTER_SECONDS = 1.0
# On a live stream, a smaller discontinuity is not worth the latency of reading ahead.
_MIN_LIVE_JUMP_SECONDS = 0.5
_MAX_LIVE_LOOKAHEAD_SECONDS = 1.0
_RETURN_TOLERANCE_SECONDS = 0.5  # PTS this near to their earlier course have returned to it.
# At either end of a video, no return can prove an outlier. There, a gap is an error if it isolates
# one frame, or if it isolates up to `MAX_EDGE_RUN_FRAMES` and exceeds `_MIN_EDGE_JUMP_SECONDS`.
MAX_EDGE_RUN_FRAMES = 12
_MIN_EDGE_JUMP_SECONDS = 60.0
_MIN_EDGE_JUMP_INTERVALS = 40  # A shorter gap, in frame intervals, is a variable frame rate.
_MAX_INITIAL_PTS_SECONDS = 15.0  # An encoder that restarts begins with a PTS below this.
_REMEMBERED_OFFSET_COUNT = 16
# The declared frame duration is an average, which gaps inflate. It is replaced if the first
# intervals are shorter than this fraction of it.
_MIN_MEASURED_DURATION_FRACTION = 0.8
_MEASURED_FRAME_COUNT = 9


class FrameClock[Frame]:
    """Assigns nondecreasing timestamps, in seconds from the first frame, to one stream's frames.

    Args:
        frames: Each frame, after its PTS in seconds, which is None if it has none.
        frame_duration: The seconds per frame that the stream declares.
        is_live: Whether reading ahead waits for a camera, and so must be brief.
        wrap_seconds: The period after which the container's PTS wrap around.
        scan_timestamps: Returns the timestamps of the whole stream. It is called at a long gap, to
            recognize a run of outliers that outlasts the lookahead.

    Attributes:
        frame_duration: The nominal seconds per frame. It is final once a frame has been yielded.
    """

    def __init__(
        self,
        frames: Iterable[tuple[float | None, Frame]],
        frame_duration: float,
        *,
        is_live: bool = False,
        wrap_seconds: float = math.inf,
        scan_timestamps: Callable[[], Array] | None = None,
    ) -> None:
        self.frame_duration = frame_duration
        self._frames = iter(frames)
        self._is_live = is_live
        self._wrap_seconds = wrap_seconds
        self._scan_timestamps = scan_timestamps
        self._lookahead = deque[tuple[float | None, Frame]]()
        self._intervals = deque[float](maxlen=_INTERVAL_WINDOW)
        self._offset: float | None = None  # Added to a PTS, it gives a timestamp.
        self._former_offsets = deque[float](maxlen=_REMEMBERED_OFFSET_COUNT)
        self._timestamp = 0.0  # Of the previous frame.
        self._frame_count = 0

    def __iter__(self) -> Iterator[tuple[float, Frame]]:
        """Yield each frame after its timestamp."""
        if not self._is_live:
            self._measure_frame_duration()
        while self._lookahead or self._read_next_frame():
            pts, frame = self._lookahead.popleft()
            timestamp = self._compute_timestamp(pts)
            if timestamp > self._timestamp:
                self._intervals.append(timestamp - self._timestamp)
                self._timestamp = timestamp
            self._frame_count += 1
            yield self._timestamp, frame

    def _read_next_frame(self) -> bool:
        """Append a frame to the lookahead, and return whether there was one."""
        item = next(self._frames, None)
        if item is not None:
            self._lookahead.append(item)
        return item is not None

    def _measure_frame_duration(self) -> None:
        while len(self._lookahead) < _MEASURED_FRAME_COUNT and self._read_next_frame():
            pass
        intervals = np.diff([pts for pts, _ in self._lookahead if pts is not None])
        intervals = intervals[intervals > 0]
        if len(intervals) > _MEASURED_FRAME_COUNT / 2:
            measured = float(np.quantile(intervals, 0.75, method="lower"))
            if measured < _MIN_MEASURED_DURATION_FRACTION * self.frame_duration:
                self.frame_duration = measured
        self._intervals.extend([self.frame_duration] * 2)  # They outvote a gap after frame 0.

    def _peek_pts(self, current_pts: float) -> tuple[list[float], bool]:
        """Return the PTS of the next frames, and whether the stream ends with them."""
        has_ended = False
        while len(self._lookahead) < _LOOKAHEAD_FRAMES and not has_ended:
            if self._is_live and self._lookahead:
                newest_pts = self._lookahead[-1][0] or current_pts
                if abs(newest_pts - current_pts) > _MAX_LIVE_LOOKAHEAD_SECONDS:
                    break
            has_ended = not self._read_next_frame()
        return [pts for pts, _ in self._lookahead if pts is not None], has_ended

    def _compute_timestamp(self, pts: float | None) -> float:
        interval = statistics.median_low(self._intervals or [self.frame_duration])
        expected = self._timestamp + interval if self._frame_count else 0.0
        if pts is None:
            return expected
        if self._offset is None:
            self._offset = expected - pts
            return expected
        step = pts + self._offset - self._timestamp
        if -1e-9 <= step <= _MAX_REGULAR_INTERVALS * interval:
            return pts + self._offset

        tolerance = min(max(_RETURN_TOLERANCE_SECONDS, 2 * interval), abs(step - interval) / 2)
        for offset in self._former_offsets:
            if abs(pts + offset - expected) < tolerance:
                self._offset = offset
                return pts + offset
        if self._is_live and abs(step - interval) < _MIN_LIVE_JUMP_SECONDS:
            return pts + self._offset

        future_pts, has_ended = self._peek_pts(pts)
        previous_pts = self._timestamp - self._offset
        resume_index = _find_resume_index(previous_pts, pts, future_pts, interval)
        if resume_index is not None:
            remaining_seconds = future_pts[resume_index] - previous_pts
            return self._timestamp + min(interval, remaining_seconds / (resume_index + 2))
        if step < 0:
            is_clock_change = step < -_MAX_JITTER_SECONDS
        else:
            is_clock_change = self._is_false_gap(pts, step, interval, future_pts, has_ended)
        if is_clock_change:
            self._former_offsets.appendleft(self._offset)
            self._offset = expected - pts
        return pts + self._offset

    def _is_false_gap(
        self, pts: float, step: float, interval: float, future_pts: list[float], has_ended: bool
    ) -> bool:
        """Return whether a forward `step` to `pts` is an error of the clock, not elapsed time."""
        if _returns_after_jump(np.array([pts, *future_pts]), step, interval):
            return True
        if step <= interval + MAX_FRAME_GAP_SECONDS:
            return False
        # FFmpeg reads PTS that fall below the first one as a wraparound, so a reset looks like a
        # long step forward.
        has_restarted = 0 <= pts - self._wrap_seconds < _MAX_INITIAL_PTS_SECONDS
        if step > self._wrap_seconds / 2 or (has_restarted and step > _MIN_EDGE_JUMP_SECONDS):
            return True

        max_run_length = MAX_EDGE_RUN_FRAMES if step > _MIN_EDGE_JUMP_SECONDS else 1
        max_interval = step / _MIN_EDGE_JUMP_INTERVALS
        isolates_end = (
            has_ended
            and len(future_pts) < max_run_length
            and self._frame_count > MAX_EDGE_RUN_FRAMES
            and interval < max_interval
        )
        isolates_start = (
            self._frame_count <= max_run_length
            and len(future_pts) >= MAX_EDGE_RUN_FRAMES
            and np.median(np.diff(future_pts)) < max_interval
        )
        if isolates_start or isolates_end:
            return True

        if self._scan_timestamps is None or has_ended:
            return False
        all_pts = self._scan_timestamps()
        if not len(all_pts):
            return False
        return _returns_after_jump(all_pts[np.abs(all_pts - pts).argmin() :], step, interval)


def _count_ascending(values: Sequence[float], minimum: float) -> int:
    """Return the length of the longest nondecreasing subsequence that starts from `minimum`."""
    tails: list[float] = []
    for value in values:
        if value >= minimum:
            index = bisect.bisect_right(tails, value)
            tails[index : index + 1] = [value]
    return len(tails)


def _find_resume_index(
    previous_pts: float, pts: float, future_pts: list[float], interval: float
) -> int | None:
    """If `pts` is an outlier, return the index in `future_pts` that continues `previous_pts`."""
    if pts < previous_pts:
        for index, value in enumerate(future_pts):
            # After a reset, the PTS also reach `previous_pts` again, but without a jump.
            jump_seconds = value - pts - (index + 1) * interval
            if value >= previous_pts and jump_seconds > (previous_pts - pts) / 2:
                return index
        return None
    if _count_ascending(future_pts, previous_pts) <= _count_ascending(future_pts, pts):
        return None
    return next(index for index, value in enumerate(future_pts) if previous_pts <= value < pts)


def _returns_after_jump(timestamps: Array, step: float, interval: float) -> bool:
    """Return whether later jumps in `timestamps` undo the forward `step` to the first of them."""
    tolerance = min(max(_RETURN_TOLERANCE_SECONDS, 2 * interval), (step - interval) / 2)
    steps = np.diff(timestamps)
    is_backward = steps < -tolerance
    if not is_backward.any():
        return False
    jumps = np.where(is_backward | (steps > interval + tolerance), steps - interval, 0)
    has_returned = np.abs(step - interval + np.cumsum(jumps)) < tolerance
    # A brief return is itself a run of outliers.
    run_lengths = np.convolve(has_returned, np.ones(MAX_EDGE_RUN_FRAMES))
    return bool(has_returned[-1] or run_lengths.max() == MAX_EDGE_RUN_FRAMES)
