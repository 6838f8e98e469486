"""Divide a recording into reporting intervals.

An event is confirmed some time after it occurs, and its class is final only when its track ends. An
interval therefore keeps changing after its end, for as long as an object in it stays in view.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fewparts.analytics.aggregates import CountStatistics
from fewparts.analytics.coverage import Instant
from fewparts.analytics.time_grid import TimeGrid
from fewparts.errors import InputError
from fewparts.video.clock import Clock
from fewparts.video.records import MAX_FRAME_GAP_SECONDS, Moment

_TOLERANCE_SECONDS = 1e-6


@dataclass(eq=False, kw_only=True)
class Interval:
    """One reporting interval, or a run of them without any frame.

    Attributes:
        start: Its start, which is a round local time.
        end: Its end, likewise.
        clock: The clock of its first frame, or None.
        statistics: Its counts.
        observed_start: `start`, or the start of its first frame if no frame precedes that.
        last_frame_seconds: The position at which its latest frame starts.
        last_frame_duration: That frame's duration, in seconds.
    """

    start: Instant
    end: Instant
    clock: Clock | None
    statistics: CountStatistics
    observed_start: Instant
    last_frame_seconds: float = 0.0
    last_frame_duration: float = 0.0

    @property
    def observed_end(self) -> Instant:
        """`end`, or the end of its latest frame if that is earlier."""
        seconds = self.last_frame_seconds + self.last_frame_duration
        end = Instant.from_frame_bound(self.clock, seconds)
        return end if end.seconds < self.end.seconds else self.end


class IntervalSeries(list[Interval]):
    """The intervals of a recording, in order.

    Attributes:
        interval_seconds: The nominal length of an interval.
        finalized_count: The number of leading intervals that no current track can change.
        grid: The bounds of the intervals, by the clock of the latest frame.
    """

    def __init__(
        self, interval_seconds: float, create_statistics: Callable[[], CountStatistics]
    ) -> None:
        """Start an empty series. Raises `InputError` if `interval_seconds` is out of range."""
        if not 0.1 <= interval_seconds <= 1e9:
            raise InputError(f"interval must be from 0.1 s to 1e9 s, got {interval_seconds} s")
        self.interval_seconds = interval_seconds
        self.finalized_count = 0
        self.grid = TimeGrid(interval_seconds, None)
        self._create_statistics = create_statistics
        self._source: str | None = None

    def advance_to_frame(self, frame: Moment) -> Interval:
        """Return the interval that contains `frame`, and start it if necessary."""
        has_new_clock = self._update_grid(frame)
        if not self or has_new_clock or frame.seconds >= self[-1].end.seconds - _TOLERANCE_SECONDS:
            self._start_interval(frame)
        interval = self[-1]
        # Files whose start times come from their names may overlap slightly.
        if frame.seconds < interval.start.seconds - MAX_FRAME_GAP_SECONDS:
            return self.find_interval(frame.seconds)
        interval.last_frame_seconds = frame.seconds
        interval.last_frame_duration = frame.duration
        return interval

    def iter_observed_intervals(self) -> Iterator[Interval]:
        """Yield the intervals that have frames, newest first."""
        for interval in reversed(self):
            if interval.statistics.observed_seconds or interval is self[-1]:
                yield interval

    def find_interval(self, seconds: float) -> Interval:
        """Return the newest interval with frames that starts by `seconds`, or else the oldest."""
        for interval in self.iter_observed_intervals():
            if interval.start.seconds <= seconds + 1e-9:
                break
        return interval

    def finalize_intervals(self, get_earliest_pending_seconds: Callable[[], float]) -> None:
        """Finalize the intervals without an active track, unless an event may yet fall in them.

        The newest interval is never finalized.
        """
        while self.finalized_count < len(self) - 1:
            interval = self[self.finalized_count]
            if (
                interval.statistics.has_active_tracks
                or interval.end.seconds > get_earliest_pending_seconds()
            ):
                break
            self.finalized_count += 1

    def _update_grid(self, frame: Moment) -> bool:
        """Adopt the clock of `frame` if it disagrees with the grid's, and return whether it did."""
        if frame.is_contiguous and frame.source == self._source:
            return False
        self._source = frame.source
        grid_time = Instant.from_clock(self.grid.clock, frame.seconds).time
        if grid_time and frame.time:
            if (
                grid_time.utcoffset() == frame.time.utcoffset()
                and abs(grid_time - frame.time).total_seconds() <= MAX_FRAME_GAP_SECONDS
            ):
                return False
        elif grid_time is frame.time:
            return False
        self.grid = TimeGrid(self.interval_seconds, frame.clock, self.grid.midnight)
        return True

    def _start_interval(self, frame: Moment) -> None:
        """Append the interval of `frame`, or extend the newest if no boundary lies between them."""
        clock = self.grid.clock
        start, end = (
            Instant.from_clock(clock, seconds) for seconds in self.grid.find_bounds(frame.seconds)
        )
        if self and (self[-1].clock is None) == (clock is None):
            previous = self[-1]
            if start.seconds <= previous.last_frame_seconds + _TOLERANCE_SECONDS:
                previous.end = end
                return
            if start.seconds < previous.end.seconds - _TOLERANCE_SECONDS:
                previous.end = start
            elif start.seconds > previous.end.seconds + _TOLERANCE_SECONDS:
                self._append_interval(previous.end, start, previous.end)
        first_frame_start = Instant.from_frame_bound(clock, frame.seconds)
        is_continued = (
            frame.is_contiguous and bool(self) and self[-1].last_frame_seconds < start.seconds
        )
        self._append_interval(start, end, start if is_continued else first_frame_start)

    def _append_interval(self, start: Instant, end: Instant, observed_start: Instant) -> None:
        self.append(
            Interval(
                start=start,
                end=end,
                clock=self.grid.clock,
                statistics=self._create_statistics(),
                observed_start=observed_start,
            )
        )
