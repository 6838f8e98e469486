"""Order the files of a recording, and determine the start time of each."""

import contextlib
import filecmp
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import pairwise, takewhile
from pathlib import Path

from fewparts.video.daylight_saving import localize_start_times
from fewparts.video.file_metadata import (
    GOPRO_NAME_PATTERN,
    read_declared_duration,
    read_metadata_time,
)
from fewparts.video.timestamps import StartTime, parse_path_time, resolve_paired_abbreviations

# What file managers and browsers append to the name of a copy.
_COPY_SUFFIX_PATTERN = re.compile(r"\s*\(\d+\)|[-_ ]*copy[-_ \d]*", re.IGNORECASE)
# What recorders append to the names of one camera's high- and low-resolution streams.
_STREAM_SUFFIX_PATTERN = re.compile(r"[-_ ](?:main|sub|high|low|\d{3,4}p)$", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Segment:
    """One file of a recording.

    Attributes:
        path: The file.
        start_time: The clock time that its path or metadata states, if any.
        camera_id: A string that is equal for all files of one camera.
        is_continuation: Whether the file repeats the `start_time` of the previous file. Unless it
            is a copy of that file, it is a later chapter, and really starts where that file ends.
        is_copy: Whether a continuation is a copy, or None if only its frames can tell.
        tentative_time: A stated time that was rejected as implausible. The file starts then only
            if its frames repeat those of the previous file at that time.
    """

    path: Path
    start_time: datetime | None = None
    camera_id: str = ""
    is_continuation: bool = False
    is_copy: bool | None = None
    tentative_time: datetime | None = None


def order_segments(
    paths: Sequence[Path], zone: tzinfo | None = None, fps: float | None = None
) -> list[Segment]:
    """Sort files by their start times.

    Files without a start time keep their order. They come last, except those that precede all
    timed files in `paths`.

    Args:
        paths: The files.
        zone: The time zone of the start times that state none.
        fps: The frame rate that overrides the files' own.

    Raises:
        InputError: If a daylight-saving change in `zone` makes a start time invalid or ambiguous.
    """
    paths = _sort_gopro_chapters(paths)
    rejected_times: dict[Path, StartTime] = {}
    # Paths take precedence, because an export often writes its own time into the metadata.
    for read_start_time in (parse_path_time, read_metadata_time):
        start_times = _read_start_times(paths, read_start_time, zone, fps)
        if _are_mostly_overlapping(start_times, fps):
            rejected_times = rejected_times or start_times
        elif start_times:
            return _sort_by_start_time(paths, start_times)
    return [
        Segment(
            path=path, tentative_time=rejected_times[path].time if path in rejected_times else None
        )
        for path in paths
    ]


def _sort_by_start_time(
    paths: Sequence[Path], start_times: Mapping[Path, StartTime]
) -> list[Segment]:
    leading_paths = list(takewhile(lambda path: path not in start_times, paths))
    trailing_paths = [path for path in paths[len(leading_paths) :] if path not in start_times]
    sort_keys = {path: (start.time, start.camera_id) for path, start in start_times.items()}
    segments = [Segment(path=path) for path in leading_paths]
    used_keys = set()
    for path in sorted(sort_keys, key=sort_keys.__getitem__):
        is_continuation = sort_keys[path] in used_keys
        used_keys.add(sort_keys[path])
        if is_continuation and (
            not segments[-1].start_time or _is_chapter_missing(segments[-1].path, path)
        ):
            segments.append(Segment(path=path))  # The missing chapter's duration is unknown.
        else:
            segments.append(
                Segment(
                    path=path,
                    start_time=start_times[path].time,
                    camera_id=start_times[path].camera_id,
                    is_continuation=is_continuation,
                    is_copy=is_continuation and _identify_copy(segments[-1].path, path),
                )
            )
    return segments + [Segment(path=path) for path in trailing_paths]


def _identify_copy(first: Path, second: Path) -> bool | None:
    """Return whether two files with one start time are copies; None if nothing shows it."""
    shorter, longer = sorted(
        (
            _STREAM_SUFFIX_PATTERN.sub("", _COPY_SUFFIX_PATTERN.sub("", path.stem))
            for path in (first, second)
        ),
        key=len,
    )
    # A chapter's name adds a number or a letter; a copy's adds nothing, or a word.
    if re.fullmatch(rf"{re.escape(shorter)}(?:[-_. ]+[a-z]{{3,}})*", longer, re.IGNORECASE):
        return True
    if GOPRO_NAME_PATTERN.fullmatch(shorter) and GOPRO_NAME_PATTERN.fullmatch(longer):
        return False
    with contextlib.suppress(OSError):  # It is reported when the file's frames are read.
        return filecmp.cmp(first, second, shallow=False) or None
    return None


def _sort_gopro_chapters(paths: Sequence[Path]) -> Sequence[Path]:
    """Sort by (recording, chapter) if all names are GoPro names, which put the chapter first."""
    sort_keys = {}
    for path in paths:
        match = GOPRO_NAME_PATTERN.fullmatch(path.stem)
        if match is None:
            return paths
        sort_keys[path] = (path.parent, match["recording"], match["chapter"] or "")
    return sorted(paths, key=sort_keys.__getitem__)


def _is_chapter_missing(previous_path: Path, path: Path) -> bool:
    """Return whether both names are GoPro's, and skip a chapter number."""
    previous_match = GOPRO_NAME_PATTERN.fullmatch(previous_path.stem)
    match = GOPRO_NAME_PATTERN.fullmatch(path.stem)
    if previous_match is None or match is None:
        return False
    return int(match["chapter"] or 0) > int(previous_match["chapter"] or 0) + 1


def _read_start_times(
    paths: Sequence[Path],
    read_start_time: Callable[[Path], StartTime | None],
    zone: tzinfo | None,
    fps: float | None,
) -> dict[Path, StartTime]:
    """Return the start times that `read_start_time` finds, either all aware or all naive."""
    start_times = {path: start for path in paths if (start := read_start_time(path))}
    if not start_times:
        return {}
    start_times = resolve_paired_abbreviations(start_times)
    if zone:
        return localize_start_times(start_times, zone, fps)
    # Aware and naive datetimes cannot be compared, so only the more common type is kept.
    awareness_counts = Counter(bool(start.time.tzinfo) for start in start_times.values())
    [(keep_aware, _)] = awareness_counts.most_common(1)
    return {
        path: start for path, start in start_times.items() if bool(start.time.tzinfo) == keep_aware
    }


def _are_mostly_overlapping(start_times: Mapping[Path, StartTime], fps: float | None) -> bool:
    """Return whether most unreliable start times fall in the first half of the previous file.

    One camera cannot record that way, so such values are export times or sequence numbers.
    """
    unreliable = sorted(
        (start.camera_id, start.time, path)
        for path, start in start_times.items()
        if not start.is_reliable
    )
    overlaps = [
        0 < (next_time - time).total_seconds() < read_declared_duration(path, fps) / 2
        for (camera_id, time, path), (next_camera_id, next_time, _) in pairwise(unreliable)
        if camera_id == next_camera_id and time != next_time
    ]
    return 2 * sum(overlaps) > len(overlaps)
