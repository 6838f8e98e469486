"""Read the start time and duration that a video file's header states."""

import contextlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fewparts.errors import InputError
from fewparts.video.clock import parse_time_zone
from fewparts.video.decoding import get_declared_duration, open_video_stream
from fewparts.video.timestamps import StartTime

GOPRO_NAME_PATTERN = re.compile(
    r"G(?:OPR|[PHXS](?P<chapter>\d\d))(?P<recording>\d{4})", re.IGNORECASE
)
_GOPRO_FIRMWARE_PATTERN = re.compile(r"H(?:D\d|(?P<model_year>\d\d))\.\d\d\.")
_FIRST_GOPRO_UTC_MODEL_YEAR = 22  # The HERO11. Earlier models have no time zone setting.
_MIN_PLAUSIBLE_YEAR = 1990  # A camera whose clock was never set reports 1904, 1970 or 1980.


def read_declared_duration(path: Path, fps: float | None = None) -> float:
    """Return the file's length in seconds, at `fps` if given; 0 if the header states none."""
    try:
        with open_video_stream(path, str(path)) as stream:
            seconds = get_declared_duration(stream) or 0
            if fps and stream.average_rate:
                return seconds * float(stream.average_rate) / fps
            return seconds
    except InputError:  # It is reported when the file's frames are read.
        return 0


def read_metadata_time(path: Path) -> StartTime | None:
    """Return the start time in the container's tags, or None if there is none."""
    try:
        with open_video_stream(path, str(path)) as stream:
            tags = {key.lower(): value for key, value in stream.container.metadata.items()}
            stream_tags = " ".join(stream.metadata.values())
            duration = get_declared_duration(stream) or 0
    except InputError:  # It is reported when the file's frames are read.
        return None
    is_gopro = bool(
        GOPRO_NAME_PATTERN.fullmatch(path.stem)
        or _GOPRO_FIRMWARE_PATTERN.match(tags.get("firmware", ""))
        or "GoPro" in f"{stream_tags} {tags.get('make')}"
    )
    # QuickTime's tag has the UTC offset, and survives an export, which resets `creation_time`.
    time = _parse_tag_time(tags.get("com.apple.quicktime.creationdate", ""))
    time = time or _interpret_creation_time(tags, duration, is_gopro=is_gopro)
    return StartTime(time, camera_id="", is_reliable=False) if time else None


def _parse_tag_time(text: str) -> datetime | None:
    try:
        # FFmpeg joins the values of a tag that a file stores twice.
        time = datetime.fromisoformat(text.partition(";")[0])
    except ValueError:
        return None
    return time if time.year >= _MIN_PLAUSIBLE_YEAR else None


def _interpret_creation_time(
    tags: Mapping[str, str], duration: float, *, is_gopro: bool
) -> datetime | None:
    """Convert `creation_time`, which should be the start in UTC, by the camera's own convention."""
    time = _parse_tag_time(tags.get("creation_time", ""))
    if time is None:
        return None
    if is_gopro:
        firmware = _GOPRO_FIRMWARE_PATTERN.match(tags.get("firmware", ""))
        if not firmware or int(firmware["model_year"] or 0) < _FIRST_GOPRO_UTC_MODEL_YEAR:
            return time.replace(tzinfo=None)  # Local time, although FFmpeg appends a Z.
    time = time.replace(tzinfo=time.tzinfo or UTC)
    if any(key.startswith("com.android.") for key in tags):
        time -= timedelta(seconds=round(duration))  # Android writes it when the recording ends.
    if utc_offset := tags.get("com.samsung.android.utc_offset"):
        with contextlib.suppress(InputError):
            return time.astimezone(parse_time_zone(utc_offset))
    return time
