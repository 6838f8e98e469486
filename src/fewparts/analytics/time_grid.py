"""Divide a recording's timeline at round local times, across changes of the UTC offset."""

import bisect
import math
from datetime import datetime, time, timedelta

from fewparts.video.clock import Clock

_ROUNDING_TOLERANCE = 1e-9  # In steps.


class TimeGrid:
    """The positions at which the local time is a whole number of steps after midnight.

    A step that contains a change of the UTC offset is shorter or longer, so that the next one
    starts at a round time again: a day has 23 or 25 hours. If clocks skip a grid point, the change
    itself is the boundary. Without a clock, the grid starts at position 0.

    Attributes:
        clock: The recording's clock, or None.
        midnight: The naive local time from which steps are counted, or None without a clock.
        origin_seconds: The local time at position 0, in seconds after `midnight`.
    """

    def __init__(
        self, step_seconds: float, clock: Clock | None, midnight: datetime | None = None
    ) -> None:
        """Build the grid. By default, `midnight` is the last one at or before position 0."""
        self._step_seconds = step_seconds
        self.clock = clock
        self.midnight = midnight
        self.origin_seconds = 0.0
        self._origin_utc_offset = timedelta()
        if clock:
            origin = clock.to_time(0)
            self.midnight = midnight or datetime.combine(origin.date(), time())
            self.origin_seconds = (origin.replace(tzinfo=None) - self.midnight).total_seconds()
            self._origin_utc_offset = origin.utcoffset() or timedelta()

    def find_bounds(self, seconds: float) -> tuple[float, float]:
        """Return the positions of the start and end of the step that contains `seconds`."""
        shift = self._get_shift(seconds)
        start = self._floor_to_step(seconds, shift)
        end = start + self._step_seconds
        if (earlier_shift := self._get_shift(start)) != shift:
            change = self._find_offset_change(start, seconds)
            is_skipped = start + shift - earlier_shift >= change
            last_before_change = self._ceil_to_step(change, earlier_shift) - self._step_seconds
            start = change if is_skipped else last_before_change
        if (later_shift := self._get_shift(end)) != shift:
            change = self._find_offset_change(seconds, end)
            is_skipped = end + shift - later_shift <= change
            end = change if is_skipped else self._ceil_to_step(change, later_shift)
        return start, end

    def _get_shift(self, seconds: float) -> float:
        """Return the local time at position `seconds`, from `midnight`, minus that position."""
        utc_offset = self.clock.to_time(seconds).utcoffset() if self.clock else None
        if utc_offset is None:
            return self.origin_seconds
        return self.origin_seconds + (utc_offset - self._origin_utc_offset).total_seconds()

    def _floor_to_step(self, seconds: float, shift: float) -> float:
        phase = shift % self._step_seconds
        step_count = math.floor((seconds + phase) / self._step_seconds + _ROUNDING_TOLERANCE)
        return step_count * self._step_seconds - phase

    def _ceil_to_step(self, seconds: float, shift: float) -> float:
        return -self._floor_to_step(-seconds, -shift)

    def _find_offset_change(self, start: float, end: float) -> float:
        """Return the position in (`start`, `end`] at which the UTC offset changes.

        Offsets change at whole seconds of local time, so only those are searched.
        """
        shift = self._get_shift(start)
        candidates = range(math.floor(start + shift), math.ceil(end + shift) + 1)
        index = bisect.bisect_left(
            candidates, True, key=lambda local: self._get_shift(local - shift) != shift
        )
        return candidates.start + index - shift
