"""Parse a video's start time from its file name and directories.

A wrong clock time is worse than none, so every ambiguous or partial match is rejected.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

# Only year-first dates, because 05.03.2027 can mean either March 5 or May 3.
_DATE_PATTERN = re.compile(
    r"(?<!\d)(?P<year>(?:19|20)\d\d)"
    r"(?:(?P<separator>[-_.:/ ]?)(?P<month>\d\d)(?P=separator)|_(?P<compact_month>\d\d))"
    r"(?P<day>\d\d)"
)
_MERIDIEM_PATTERN = re.compile(r"(?<![a-z])(?P<meridiem>[ap])\.?\s?m(?![a-z])\.?", re.IGNORECASE)
_UTC_OFFSET_HOURS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9},
    **{"AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"BST": 1, "MEZ": 1, "MESZ": 2, "MSK": 3, "SAST": 2, "HKT": 8, "SGT": 8, "KST": 9},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "NZST": 12, "NZDT": 13},
    **{"HST": -10, "AKST": -9, "AKDT": -8, "CDT": -5},
}
# These abbreviations have several meanings, or are words. They are read only if a recording has
# both of a pair, as it does across a daylight-saving change.
_PAIRED_UTC_OFFSET_HOURS = (
    {"CST": -6, "CDT": -5},
    {"AST": -4, "ADT": -3},
    {"WET": 0, "WEST": 1},
    {"GMT": 0, "IST": 1},
    {"IST": 2, "IDT": 3},
)
_ZONE_ABBREVIATIONS = sorted(set(_UTC_OFFSET_HOURS).union(*_PAIRED_UTC_OFFSET_HOURS))
_MAX_UTC_OFFSET_HOURS = 14
_TIME_PATTERN = re.compile(
    r"(?P<hour>\d\d?(?=\D)|\d\d)(?P<separator>[-_.:h ]?)(?P<minute>\d\d)"
    # Optional seconds, followed by a fraction or by three unseparated digits, which are ignored.
    r"(?:(?:(?P=separator)|m)(?P<second>\d\d)s?"
    r"(?:(?:[.,]|[-_](?=\d+Z))(?P<fraction>\d+(?=Z)|\d{3}|\d{6}|\d{9})(?!\d)|\d{3}(?!\d))?)?"
    # Optional AM or PM.
    rf"(?:[-_.(\s]*{_MERIDIEM_PATTERN.pattern})?"
    # An optional time zone abbreviation.
    rf"(?:[-_\s]?(?P<zone>(?-i:{'|'.join(_ZONE_ABBREVIATIONS)})|utc|(?<=\d)z)(?![a-z\d]))?"
    # An optional UTC offset.
    r"(?:[_\s]?(?P<offset_sign>[-+])(?P<offset_hours>\d\d?)"
    r"(?:[:._-]?(?P<offset_minutes>00|30|45))?(?![-_:.]?\d))?",
    re.IGNORECASE,
)
_DATE_TIME_SEPARATOR_PATTERN = re.compile(r"[-_.,\s]*(?:at |[Tt])?[-_]*")
_TRAILING_DAY_MONTH_PATTERN = re.compile(r"(?<!\d)\d\d?([-_.])\d\d?\1$")
_DATE_DIRECTORY_PATTERN = re.compile(
    rf"{_DATE_PATTERN.pattern}(?!\d)[^/]*/(?P<subdirectories>(?:[^/]+/){{0,3}})$"
)
_HOUR_CAMERA_DIRECTORIES_PATTERN = re.compile(r"(?P<hour>[01]\d|2[0-3])/[^/]*[^/\d][^/]*/")
# Sequence numbers, which vary among one camera's files. A camera's own number is shorter, or
# follows its name.
_SEQUENCE_NUMBER_PATTERN = re.compile(
    r"^\d{3,}|(?:part|seg|segment|chapter|clip|file)[-_ ]?\d+", re.IGNORECASE
)
_CAMERA_NUMBER_PATTERN = re.compile(r"(?<![a-z])(?:cam|camera|ch|channel)[-_ ]?\d+", re.IGNORECASE)
_PIXEL_PREFIX = "PXL_"  # Google's Pixel phones name their files in UTC.


class StartTime(NamedTuple):
    """The start time of a video file.

    Attributes:
        time: The clock time of its first frame.
        camera_id: The part of the path that is the same for all files of one camera.
        is_reliable: Whether the file name has both the date and the time. Otherwise, `time` may
            really be a sequence number, or the time of an export.
        zone_abbreviation: The abbreviation after the time, even if it gave no UTC offset.
    """

    time: datetime
    camera_id: str
    is_reliable: bool
    zone_abbreviation: str | None = None


def parse_path_time(path: Path) -> StartTime | None:
    """Return the start time in the file's name, or else in its directories and name together."""
    return _parse_name_time(path) or _parse_directory_time(path)


def resolve_paired_abbreviations(start_times: Mapping[Path, StartTime]) -> dict[Path, StartTime]:
    """Give a UTC offset to the times whose abbreviation, such as CST, another file explains."""
    abbreviations = {start.zone_abbreviation for start in start_times.values()}
    resolved = dict(start_times)
    for pair in _PAIRED_UTC_OFFSET_HOURS:
        if not pair.keys() <= abbreviations:
            continue
        for path, start in start_times.items():
            if start.zone_abbreviation in pair and not start.time.tzinfo:
                zone = timezone(timedelta(hours=pair[start.zone_abbreviation]))
                resolved[path] = start._replace(time=start.time.replace(tzinfo=zone))
    return resolved


def _parse_name_time(path: Path) -> StartTime | None:
    """Parse names such as cam_2027-01-31_08-00-00 and 20270131080000."""
    name = path.stem
    for date_match in _DATE_PATTERN.finditer(name):
        prefix = name[: date_match.start()]
        # In 05.03.2027_10_11_12, the year ends a date and does not start one.
        day_month = _TRAILING_DAY_MONTH_PATTERN.search(prefix)
        date_separator = date_match["separator"]
        if day_month and date_separator != "" and (date_separator != "-" or day_month[1] == "-"):
            continue
        separator_match = _DATE_TIME_SEPARATOR_PATTERN.match(name, date_match.end())
        separator = separator_match[0] if separator_match else ""
        time_match = _TIME_PATTERN.match(name, date_match.end() + len(separator))
        if time_match is None:
            continue
        time = _build_datetime(
            date_match, time_match, name[time_match.end() :], is_iso="T" in separator.upper()
        )
        if time:
            if prefix.upper().endswith(_PIXEL_PREFIX) and not time.tzinfo:
                time = time.replace(tzinfo=UTC)
            camera_number = "".join(_CAMERA_NUMBER_PATTERN.findall(name, time_match.end()))
            camera_id = _build_camera_id(path, prefix) + camera_number
            return StartTime(
                time, camera_id, is_reliable=True, zone_abbreviation=time_match["zone"]
            )
    return None


def _parse_directory_time(path: Path) -> StartTime | None:
    """Parse paths such as 2027/01/31/08-00-00 and Frigate's DATE/HOUR/CAMERA/MINUTE.SECOND."""
    date_match = _DATE_DIRECTORY_PATTERN.search(f"{path.absolute().parent.as_posix()}/")
    if not date_match:
        return None
    subdirectories = date_match["subdirectories"]
    name = path.stem
    frigate_match = _HOUR_CAMERA_DIRECTORIES_PATTERN.fullmatch(subdirectories)
    if frigate_match and re.fullmatch(r"\d\d\.\d\d", name):
        name = f"{frigate_match['hour']}.{name}"
    # The first number that starts a word, except for a zero-padded counter such as 000001.
    first_digit = re.search(r"(?<![^\W_])(?!0000(?!00))\d", name)
    has_own_date = re.search(r"(?<!\d)(19|20)\d\d(?!\d)|\d{7}", name)
    if not first_digit or has_own_date:
        return None
    prefix = name[: first_digit.start()]
    time_match = _TIME_PATTERN.match(name, len(prefix))
    # Without seconds, or unseparated after a prefix, the digits are probably a sequence number.
    if not (time_match and time_match["second"]) or (prefix and not time_match["separator"]):
        return None
    suffix = name[time_match.end() :]
    if re.match(r"[_\s]\d\d\D", suffix):  # A time follows, so the match is a date: 10-15-26_08-00.
        return None
    time = _build_datetime(date_match, time_match, subdirectories + suffix, is_iso=False)
    if time is None:
        return None
    camera_id = _build_camera_id(path, prefix)
    return StartTime(time, camera_id, is_reliable=False, zone_abbreviation=time_match["zone"])


def _build_camera_id(path: Path, name_prefix: str) -> str:
    """Join the directories and `name_prefix`, without dates, hours and sequence numbers."""
    directories = [part for part in path.parent.parts if not re.fullmatch(r"\d[-_.\d]*", part)]
    return "/".join([*directories, _SEQUENCE_NUMBER_PATTERN.sub("", name_prefix)])


def _is_plausible_time(time_match: re.Match[str], *, is_iso: bool) -> bool:
    """Return whether the matched digits are a time of day, rather than some other numbers."""
    separator = time_match["separator"]
    if len(time_match["hour"]) == 1 and not (time_match["meridiem"] or separator in ".:h"):
        return False
    if time_match["second"]:
        return True
    after_minute = time_match.string[time_match.end("minute") :]
    if after_minute[:1].isdigit():
        return False
    has_zone = (time_match["zone"] or "").upper() in _UTC_OFFSET_HOURS
    if is_iso or time_match["meridiem"] or has_zone:
        return True
    # Four unseparated digits after a date are as often a sequence number.
    if not separator:
        return False
    # _01_08-00-00 starts with a channel number, and _10_30fps ends with a frame rate.
    return not re.match(r"[-_.:]\d\d[-_.:]|[.:]\d|[A-Za-z]{2}", after_minute)


def _build_datetime(
    date_match: re.Match[str], time_match: re.Match[str], unmatched_text: str, *, is_iso: bool
) -> datetime | None:
    """Combine a matched date and time, or return None if they are ambiguous or invalid.

    Args:
        date_match: A match that has the groups of `_DATE_PATTERN`.
        time_match: A match of `_TIME_PATTERN`.
        unmatched_text: The rest of the path after the date, which may hold a detached AM or PM.
        is_iso: Whether a T separates the date from the time, as in ISO 8601.
    """
    if not _is_plausible_time(time_match, is_iso=is_iso):
        return None
    hour = int(time_match["hour"])
    if hour <= 12:
        if meridiem := time_match["meridiem"]:
            hour %= 12
            if meridiem.lower() == "p":
                hour += 12
        else:
            # A detached AM or PM may mean something else. It matters if it would change the hour.
            detached = _MERIDIEM_PATTERN.search(unmatched_text)
            if detached and (hour < 12) == (detached["meridiem"] in "Pp"):
                return None
    time_zone = _parse_time_zone(time_match, is_iso=is_iso)
    try:
        return datetime(
            year=int(date_match["year"]),
            month=int(date_match["month"] or date_match["compact_month"]),
            day=int(date_match["day"]),
            hour=hour,
            minute=int(time_match["minute"]),
            second=int(time_match["second"] or 0),
            microsecond=int((time_match["fraction"] or "")[:6].ljust(6, "0")),
            tzinfo=time_zone,
        )
    except ValueError:  # A field is out of range.
        return None


def _parse_time_zone(time_match: re.Match[str], *, is_iso: bool) -> timezone | None:
    """Return the zone of the matched UTC offset, or else that of the matched abbreviation."""
    abbreviation = (time_match["zone"] or "").upper()
    if sign := time_match["offset_sign"]:
        hours = int(time_match["offset_hours"])
        minutes = int(time_match["offset_minutes"] or 0)
        has_two_digits = len(time_match["offset_hours"]) == 2
        if abbreviation in ("UTC", "GMT"):
            is_offset = True
        elif sign == "+":
            is_offset = has_two_digits
        else:  # A hyphen also starts a part number (08-00-00-02) or an end time (0800-0900).
            is_offset = (
                has_two_digits
                and hours > 0
                and bool(time_match["offset_minutes"])
                and (is_iso or bool(time_match["second"]))
            )
        if is_offset and hours <= _MAX_UTC_OFFSET_HOURS:
            offset = timedelta(hours=hours, minutes=minutes)
            return timezone(offset if sign == "+" else -offset)
    if abbreviation in _UTC_OFFSET_HOURS:
        return timezone(timedelta(hours=_UTC_OFFSET_HOURS[abbreviation]))
    return None
