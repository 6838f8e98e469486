"""The time span that a recording covers, and its outages."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from fewparts.video.clock import Clock
from fewparts.video.records import Moment

# Containers round timestamps to milliseconds, so a frame that ends at 27 s may end at 26.9997 s.
_FRAME_BOUND_DECIMALS = 2


class Instant(NamedTuple):
    """A position in a recording, with its clock time if that is known."""

    seconds: float
    time: datetime | None

    @classmethod
    def from_clock(cls, clock: Clock | None, seconds: float) -> Instant:
        """Build the instant at position `seconds`."""
        return cls(seconds, clock.to_time(seconds) if clock else None)

    @classmethod
    def from_frame_bound(cls, clock: Clock | None, seconds: float) -> Instant:
        """Build the instant at which a frame starts or ends, rounded to 10 ms."""
        return cls.from_clock(clock, round(seconds, _FRAME_BOUND_DECIMALS))

    def to_json(self) -> str | float:
        """Return the clock time in ISO 8601 if it is known, and else the position in seconds."""
        return self.time.isoformat() if self.time else round(self.seconds, 3)


class Outage(NamedTuple):
    """A period without frames, from the end of one frame to the start of the next."""

    start: Instant
    end: Instant

    @property
    def seconds(self) -> float:
        """The length of the outage."""
        return self.end.seconds - self.start.seconds


@dataclass(eq=False, kw_only=True)
class Coverage:
    """The start, end and outages of a recording. Pass each frame to `add_frame`.

    Attributes:
        start: The start of the first frame, or None before it.
        outages: Every outage, in order.
        zone_names: The time zones of the clock times, in the order of their first use.
        has_assumed_rate: Whether the position of any frame rests on the default frame rate.
    """

    start: Instant | None = None
    outages: list[Outage] = field(default_factory=list)
    zone_names: list[str] = field(default_factory=list)
    has_assumed_rate: bool = False
    _last_frame: Moment | None = None

    @property
    def end(self) -> Instant | None:
        """The end of the latest frame, or None before the first."""
        frame = self._last_frame
        if frame is None:
            return None
        return Instant.from_frame_bound(frame.clock, frame.seconds + frame.duration)

    def add_frame(self, frame: Moment) -> None:
        """Extend the span to `frame`. It is retained, so its pixels should have been released."""
        previous = self._last_frame
        self._last_frame = frame
        self.has_assumed_rate |= frame.has_assumed_rate
        if previous is None:
            self.start = Instant.from_frame_bound(frame.clock, frame.seconds)
        elif frame.outage_seconds:
            outage_start = Instant.from_frame_bound(
                previous.clock, frame.seconds - frame.outage_seconds
            )
            self.outages.append(
                Outage(outage_start, Instant.from_frame_bound(frame.clock, frame.seconds))
            )
        # Without an IANA name, the zone's name changes with its offset, as from CET to CEST.
        if frame.clock and _get_utc_offset(frame) != _get_utc_offset(previous):
            zone_name = frame.clock.get_zone_name(frame.seconds)
            if zone_name and zone_name not in self.zone_names:
                self.zone_names.append(zone_name)

    def to_dict(self) -> dict[str, Any]:
        """Return `start`, `end`, `timezone` and `outages` as JSON-compatible values."""
        return {
            "start": self.start and self.start.to_json(),
            "end": self.end and self.end.to_json(),
            "timezone": ", ".join(self.zone_names) or None,
            "outages": [
                {
                    "start": outage.start.to_json(),
                    "end": outage.end.to_json(),
                    "seconds": round(outage.seconds, _FRAME_BOUND_DECIMALS),
                }
                for outage in self.outages
            ],
        }


def _get_utc_offset(frame: Moment | None) -> timedelta | None:
    return frame.time.utcoffset() if frame and frame.time else None
