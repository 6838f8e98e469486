"""Format the times and durations of a survey report."""

from dataclasses import dataclass
from datetime import datetime, timezone

from fewparts.analytics.counter import Counting


@dataclass(frozen=True)
class TimeFormat:
    """Formats the timestamps of one recording.

    Attributes:
        utc_offsets: The UTC offsets in the recording, such as `UTC+01:00`, in order. If there are
            several, a local time alone may be ambiguous, so each timestamp states its offset.
    """

    utc_offsets: tuple[str, ...]

    @classmethod
    def from_counting(cls, counting: Counting) -> TimeFormat:
        """Collect the UTC offsets of a count that has run."""
        coverage = counting.coverage
        interval_starts = [interval.start for interval in counting.intervals[1:]]
        instants = filter(None, [coverage.start, *interval_starts, coverage.end])
        names = [format_utc_offset(instant.time) for instant in instants if instant.time]
        return cls(tuple(dict.fromkeys(filter(None, names))))

    @property
    def has_offset_change(self) -> bool:
        """Whether the recording has more than one UTC offset."""
        return len(self.utc_offsets) > 1

    def format_timestamp(self, timestamp: str | float) -> str:
        """Format an ISO 8601 clock time, or a number of seconds since the start."""
        if isinstance(timestamp, str):
            time = datetime.fromisoformat(timestamp)
            suffix = f" {format_utc_offset(time)}".rstrip() if self.has_offset_change else ""
            return f"{time:%Y-%m-%d %H:%M:%S}{suffix}"
        minutes, seconds = divmod(round(timestamp, 1), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:04.1f}".removesuffix(".0")


def format_utc_offset(time: datetime) -> str:
    """Return `UTC` or an offset such as `UTC+01:00`, or "" if `time` is naive."""
    offset = time.utcoffset()
    return "" if offset is None else str(timezone(offset))


def format_duration(seconds: float) -> str:
    """Format a duration with one unit, as in `15 s`, `5 min` or `2.5 h`."""
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_exact_duration(seconds: float) -> str:
    """Format a duration to the second or better, as in `2.5 s` or `1 h 45 min 10 s`."""
    if seconds < 60:
        return format_duration(seconds)
    minutes, whole_seconds = divmod(round(seconds), 60)
    values = zip((*divmod(minutes, 60), whole_seconds), ("h", "min", "s"), strict=True)
    return " ".join(f"{value} {unit}" for value, unit in values if value)
