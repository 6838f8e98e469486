"""Convert between positions in a recording and clock times.

Python adds to and subtracts datetimes of one `ZoneInfo` by their wall-clock fields, which is an
hour wrong across a daylight-saving change. Every aware datetime that this module returns therefore
has a fixed UTC offset, for which arithmetic and comparisons are absolute.
"""

import contextlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
lazy import zoneinfo

from fewparts.errors import InputError

# Keeps the arithmetic within the range of `datetime`, and catches a mistyped year.
_YEAR_RANGE = range(1900, 3000)
_UTC_OFFSET_PATTERN = re.compile(
    r"(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>0?\d|1[0-4])(?::?(?P<minutes>[0-5]\d))?", re.IGNORECASE
)


@dataclass(frozen=True)
class Clock:
    """The clock times of the positions in a recording.

    Attributes:
        origin: The time at position 0. It is naive if no time zone is known.
        zone: The time zone to which an aware `origin` is converted; None keeps its UTC offset.
        uses_system_zone: Whether to convert to this machine's time zone if `zone` is None.
    """

    origin: datetime
    zone: tzinfo | None = None
    uses_system_zone: bool = False

    @classmethod
    def from_time(cls, time: datetime, seconds: float = 0, zone: tzinfo | None = None) -> Clock:
        """Build the clock that reads `time` at position `seconds`, in `zone` or else its own."""
        return cls(to_fixed_offset(time) - timedelta(seconds=seconds), zone or time.tzinfo)

    def to_time(self, seconds: float) -> datetime:
        """Return the clock time at position `seconds`, with the UTC offset of that instant."""
        time = to_fixed_offset(self.origin) + timedelta(seconds=seconds)
        if time.tzinfo and (self.zone or self.uses_system_zone):
            return to_fixed_offset(time.astimezone(self.zone))
        return time

    def get_zone_name(self, seconds: float) -> str | None:
        """Return a name such as Europe/Berlin, CEST or UTC+02:00; None if the zone is unknown."""
        time = self.to_time(seconds)
        return getattr(self.zone, "key", None) or time.tzname() if time.tzinfo else None


def to_fixed_offset(time: datetime) -> datetime:
    """Replace the time zone of `time` with its current UTC offset. A naive time is unchanged."""
    offset = time.utcoffset()
    if offset is None or isinstance(time.tzinfo, timezone):
        return time
    name = time.tzname()
    return time.replace(tzinfo=timezone(offset, name) if name else timezone(offset), fold=0)


def list_instants(local_time: datetime, zone: tzinfo) -> list[datetime]:
    """Return the instants at which clocks in `zone` read the naive `local_time`, in order.

    There are two in the hour that repeats when clocks go back, and none in the hour that they skip.
    """
    first, second = (to_fixed_offset(local_time.replace(tzinfo=zone, fold=fold)) for fold in (0, 1))
    if first == second:
        return [first]
    return [first, second] if first < second else []  # PEP 495 reverses their order in a gap.


def parse_time_zone(zone: str | tzinfo | None) -> tzinfo | None:
    """Convert an IANA name, in any letter case, or a UTC offset such as +02:00 to a time zone."""
    if zone is None or isinstance(zone, tzinfo):
        return zone
    name = str(zone).strip()
    if name.upper() in ("UTC", "Z"):
        return UTC
    if match := _UTC_OFFSET_PATTERN.fullmatch(name):
        offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
        return timezone(offset if match["sign"] == "+" else -offset)
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name)
    for key in zoneinfo.available_timezones():
        if key.lower() == name.lower():
            return zoneinfo.ZoneInfo(key)
    raise InputError(
        "--timezone must be an IANA name such as Europe/Berlin, or a UTC offset such as +02:00, "
        f"got {zone!r}"
    )


def parse_start_time(
    start: str | datetime, zone: tzinfo | None = None, stated_start: datetime | None = None
) -> datetime:
    """Convert the `start` option to a datetime.

    Args:
        start: A datetime, or a date and time or a time of day in ISO 8601.
        zone: The time zone of a `start` that states none.
        stated_start: The start time that the files state. A time of day gets the nearest date.

    Raises:
        InputError: If `start` is malformed or has no date, or clocks in `zone` skip or repeat it.
    """
    time = start if isinstance(start, datetime) else _parse_iso_time(str(start), stated_start)
    if time is None or time.year not in _YEAR_RANGE:
        raise InputError(
            f"--start must be an ISO 8601 time with a date, like 2027-01-31T08:00:00, got {start!r}"
        )
    if time.tzinfo or zone is None:
        return time
    match list_instants(time, zone):
        case [instant]:
            return instant
        case [first, second]:
            raise InputError(
                f"--start {time.isoformat()} occurs twice in {zone}, because clocks go back; "
                f"pass {first.isoformat()} or {second.isoformat()}"
            )
    raise InputError(
        f"--start {time.isoformat()} does not exist in {zone}, because clocks skip it; add the "
        "UTC offset of the camera's clock"
    )


def _parse_iso_time(text: str, reference: datetime | None) -> datetime | None:
    """Parse a date and time, or a time of day on the date of `reference`.

    A time that is just across midnight from `reference` is on the adjacent date.
    """
    text = text.strip()
    with contextlib.suppress(ValueError):
        if not (reference and re.match(r"\d\d:\d\d", text)):
            return datetime.fromisoformat(text)
        time = datetime.fromisoformat(f"{reference.date()}T{text}")
        difference = reference.replace(tzinfo=None) - time.replace(tzinfo=None)
        day_offset = timedelta(days=round(difference / timedelta(days=1)))
        return time + day_offset if abs(difference - day_offset) < timedelta(hours=3) else time
    return None
