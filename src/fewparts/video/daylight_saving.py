"""Convert the local start times of files to instants in a time zone.

When clocks go back, one hour of local times occurs twice, and a file's name does not say which
occurrence it means. Other evidence decides, and a file without any is refused.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, tzinfo
from itertools import pairwise, permutations, product
from pathlib import Path
from typing import NamedTuple

from fewparts.errors import InputError
from fewparts.video.clock import list_instants
from fewparts.video.file_metadata import read_declared_duration, read_metadata_time
from fewparts.video.timestamps import StartTime

# One file follows another if it starts within this of the other's end. A larger value decides more
# files, but links unrelated motion-triggered clips.
_MAX_JOIN_ERROR_SECONDS = 60.0
# Join errors that differ by less than this are equal, because start times are rounded.
_JOIN_ERROR_RESOLUTION_SECONDS = 3.0
# How far a file's creation or modification time may lie from the period that it recorded.
_MAX_WRITE_DELAY_SECONDS = 300.0

type _Candidates = dict[Path, list[datetime]]  # The instants at which each file may start.


class _Join(NamedTuple):
    """The hypothesis that one file follows another, with the start times that it implies."""

    error_rank: int
    has_two_unknowns: bool
    previous_start: datetime
    previous_path: Path
    next_start: datetime
    next_path: Path


def localize_start_times(
    start_times: Mapping[Path, StartTime], zone: tzinfo, fps: float | None = None
) -> dict[Path, StartTime]:
    """Give each naive start time the UTC offset that `zone` had then.

    Args:
        start_times: The start time of each file. Aware ones are kept.
        zone: The time zone of the camera's clock.
        fps: The frame rate that overrides the files' own, and so their durations.

    Raises:
        InputError: If clocks in `zone` skip a start time, or if they repeat it and nothing shows
            which occurrence it is.
    """
    candidates = {path: _list_candidates(path, start, zone) for path, start in start_times.items()}
    if any(len(instants) > 1 for instants in candidates.values()):
        durations = {
            path: read_declared_duration(path, fps) for path in _list_files_near_change(candidates)
        }
        for path, duration in durations.items():
            candidates[path] = _filter_by_write_time(path, candidates[path], duration)
        _separate_equal_times(candidates, start_times)
        _resolve_by_joins(candidates, durations)
    for path, instants in candidates.items():
        if len(instants) > 1:
            raise InputError(
                f"{path}: {instants[0]:%H:%M:%S} occurs twice in {zone} on {instants[0]:%Y-%m-%d}; "
                f"put the time with its UTC offset in the file name, as "
                f"{instants[0]:%Y-%m-%d_%H-%M-%S%z} or {instants[1]:%Y-%m-%d_%H-%M-%S%z}"
            )
    return {path: start._replace(time=candidates[path][0]) for path, start in start_times.items()}


def _list_candidates(path: Path, start: StartTime, zone: tzinfo) -> list[datetime]:
    if start.time.tzinfo:
        return [start.time]
    instants = list_instants(start.time, zone)
    if not instants:
        raise InputError(
            f"{path}: clocks in {zone} skip {start.time}; if the camera ignores daylight saving, "
            f"pass its fixed UTC offset, as --timezone={start.time.replace(tzinfo=zone):%:z}"
        )
    return [time for time in instants if time.tzname() == start.zone_abbreviation] or instants


def _list_files_near_change(candidates: _Candidates) -> Iterable[Path]:
    """Return the files that have two candidates, and their neighbors in time."""
    paths = sorted(candidates, key=lambda path: candidates[path][0])
    selected = dict.fromkeys(path for path in paths if len(candidates[path]) > 1)
    for pair in pairwise(paths):
        if any(len(candidates[path]) > 1 for path in pair):
            selected |= dict.fromkeys(pair)
    return selected


def _filter_by_write_time(path: Path, instants: list[datetime], duration: float) -> list[datetime]:
    """Keep the instant that agrees with the file's creation or modification time, if one does."""
    if len(instants) == 1:
        return instants
    write_times = []
    if (metadata := read_metadata_time(path)) and metadata.time.tzinfo:
        # Some cameras write their local time as if it were UTC, which is no evidence.
        is_local = metadata.time.replace(tzinfo=None) == instants[0].replace(tzinfo=None)
        if not is_local or metadata.time.utcoffset():
            write_times.append(metadata.time.timestamp())
    with contextlib.suppress(OSError):
        write_times.append(path.stat().st_mtime - duration)
    for write_time, instant in product(write_times, instants):
        if abs(write_time - instant.timestamp()) <= _MAX_WRITE_DELAY_SECONDS:
            return [instant]
    return instants


def _separate_equal_times(candidates: _Candidates, start_times: Mapping[Path, StartTime]) -> None:
    """Resolve each pair of files of one camera that are named with the same repeated time.

    A recorder avoids the name collision by appending a number to the second file's name.
    """
    groups = defaultdict[tuple[str, datetime], list[Path]](list)
    for path, instants in candidates.items():
        if len(instants) > 1 and start_times[path].is_reliable:
            groups[start_times[path].camera_id, instants[0]].append(path)
    for paths in groups.values():
        if len(paths) == 2 and paths[0].stem != paths[1].stem:
            paths.sort(key=lambda path: (len(path.stem), path.stem))
            for path, instant in zip(paths, candidates[paths[0]], strict=True):
                candidates[path] = [instant]


def _resolve_by_joins(candidates: _Candidates, durations: Mapping[Path, float]) -> None:
    """Choose the instants at which files follow one another, starting with the closest joins."""
    joins = sorted(_list_joins(candidates, durations))
    has_next: set[Path] = set()
    has_previous: set[Path] = set()

    def is_applicable(join: _Join) -> bool:
        previous_instants = candidates[join.previous_path]
        next_instants = candidates[join.next_path]
        return (
            join.previous_path not in has_next
            and join.next_path not in has_previous
            and join.previous_start in previous_instants
            and join.next_start in next_instants
            # Two undecided files that join within one occurrence also join within the other.
            and (
                min(len(previous_instants), len(next_instants)) == 1
                or join.previous_start.utcoffset() != join.next_start.utcoffset()
            )
        )

    while join := next(filter(is_applicable, joins), None):
        candidates[join.previous_path] = [join.previous_start]
        candidates[join.next_path] = [join.next_start]
        has_next.add(join.previous_path)
        has_previous.add(join.next_path)


def _list_joins(candidates: _Candidates, durations: Mapping[Path, float]) -> Iterable[_Join]:
    for previous_path, next_path in permutations(durations, 2):
        previous_instants = candidates[previous_path]
        next_instants = candidates[next_path]
        for previous_start, next_start in product(previous_instants, next_instants):
            distance = (next_start - previous_start).total_seconds()
            error = abs(distance - durations[previous_path])
            if distance > 0 and error <= _MAX_JOIN_ERROR_SECONDS:
                yield _Join(
                    error_rank=int(error // _JOIN_ERROR_RESOLUTION_SECONDS),
                    has_two_unknowns=min(len(previous_instants), len(next_instants)) > 1,
                    previous_start=previous_start,
                    previous_path=previous_path,
                    next_start=next_start,
                    next_path=next_path,
                )
