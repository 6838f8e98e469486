"""Turn the names of files, directories, URLs and webcams into frame sources."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fewparts.errors import InputError
from fewparts.images.references import ImageReference, make_reference
from fewparts.io.discovery import expand_input_paths
from fewparts.io.files import PathLike
from fewparts.utils.text import format_count, format_truncated_list, make_natural_sort_key
from fewparts.utils.warning_log import WarningLog, logger
from fewparts.video.decoding import DEFAULT_FPS
from fewparts.video.file_types import FileType, identify_file, is_media_file, is_video_file
from fewparts.video.live import StreamSource, is_stream_address
from fewparts.video.records import Source
from fewparts.video.sources import (
    FileSource,
    IterableSource,
    SourceOptions,
    is_single_image,
    make_channel_error,
)

_SERIES_NAME_PATTERN = re.compile(r"(?P<path>.+)#(?P<number>\d{1,9})")
_EXTRACTED_FRAME_PATTERN = re.compile(r"-\d{9,}ms(-\d+)?$")  # The names that `encode_frame` gives.
# Beside videos, fewer images with consecutive names than this are snapshots and not a recording.
_MIN_SEQUENCE_LENGTH = 5


def find_sources(
    inputs: Sequence[PathLike], options: SourceOptions, warning_log: WarningLog
) -> list[Source]:
    """Return one source per stream, file or series of a file, searching directories recursively.

    A name such as `plate.ome.tif#2` selects one series of a file, counted from 1.

    Raises:
        InputError: If a directory has no image or video, a series does not exist, or
            `options.channel` applies to none of the sources.
    """
    sources: list[Source] = []
    for name in inputs:
        if isinstance(name, str) and is_stream_address(name) and not _is_local_path(name):
            if options.channel:
                raise make_channel_error(StreamSource(name, options.seconds, options.fps).name)
            sources.append(StreamSource(name, options.seconds, options.fps))
        else:
            sources += find_file_sources([name], options, warning_log)
    if options.channel and sources and all(map(_is_video_file_source, sources)):
        raise make_channel_error(sources[0].name)
    return list(dict.fromkeys(sources))


def find_file_sources(
    inputs: Sequence[PathLike], options: SourceOptions, warning_log: WarningLog
) -> list[FileSource]:
    """Do as `find_sources`, but take every name as that of a file, a series or a directory."""
    sources = []
    for name in inputs:
        reference = _parse_series_name(name)
        path = Path(reference)
        file_options = options
        if reference.options.channel:
            file_options = replace(options, channel=reference.options.channel)
        if reference.series_index is not None:
            sources.append(_select_series(path, reference.series_index + 1, file_options))
            continue
        for file_path in expand_input_paths([path], is_media_file, "images or videos", warning_log):
            sources += _list_series(file_path, file_options)
    return list(dict.fromkeys(sources))


def find_single_image(name: PathLike, options: SourceOptions) -> ImageReference:
    """Return the one image that `name` stands for. Of a time series, that is the first frame.

    Raises:
        InputError: If `name` is a video, holds several images, or is no image.
    """
    source, *other_sources = find_file_sources([name], options, WarningLog())
    if other_sources:
        raise InputError(
            f"{name}: it holds {len(other_sources) + 1} images; pass one, such as {source.name}"
        )
    source.require_image_file()
    return source.reference


def _parse_series_name(name: PathLike) -> ImageReference:
    """Split a series number off `name`, unless a file has that very name."""
    reference = make_reference(name)
    match = _SERIES_NAME_PATTERN.fullmatch(os.fspath(reference))
    if match and not os.path.lexists(reference) and Path(match["path"]).is_file():
        return replace(reference, path=Path(match["path"]), series_index=int(match["number"]) - 1)
    return reference


def _list_series(path: Path, options: SourceOptions) -> list[FileSource]:
    info = identify_file(path, prefer_time=options.prefers_time)
    if info.file_type is not FileType.IMAGE_SET:
        return [FileSource(path, info.file_type, options)]
    return [
        FileSource(path, FileType.IMAGE_STACK if count > 1 else FileType.IMAGE, options, index)
        for index, count in enumerate(info.frame_counts)
    ]


def _select_series(path: Path, series_number: int, options: SourceOptions) -> FileSource:
    sources = _list_series(path, options)
    if not 0 < series_number <= len(sources):
        raise InputError(f"{path}: it has no series {series_number}; choose 1 to {len(sources)}")
    return sources[series_number - 1]


def _is_local_path(text: str) -> bool:
    """Return whether a name such as `2`, which could mean a webcam, is a file or directory."""
    return "://" not in text and (Path(text).is_file() or Path(text).is_dir())


def _is_video_file_source(source: Source) -> bool:
    return isinstance(source, FileSource) and source.file_type is FileType.VIDEO


def partition_sources(sources: Iterable[Source]) -> tuple[list[FileSource], list[Source]]:
    """Split `sources` into the still images, and the videos, time series and streams.

    An unsupported file joins the still images if there are any, and else the others.
    """
    sources = list(sources)
    still_types = [FileType.IMAGE]
    if any(map(is_single_image, sources)):
        still_types.append(FileType.UNSUPPORTED)
    stills: list[FileSource] = []
    recordings: list[Source] = []
    for source in sources:
        if isinstance(source, FileSource) and source.file_type in still_types:
            stills.append(source)
        else:
            recordings.append(source)
    return stills, recordings


def drop_derived_images(
    stills: Sequence[FileSource], recordings: Sequence[Source]
) -> list[FileSource]:
    """Return `stills` without the poster images of `recordings` and their extracted frames."""
    video_paths = [source.path for source in recordings if isinstance(source, FileSource)]
    if not video_paths:
        return list(stills)
    poster_stems = {*video_paths, *(path.with_suffix("") for path in video_paths)}
    return [
        still
        for still in stills
        if still.path.with_suffix("") not in poster_stems
        and not _EXTRACTED_FRAME_PATTERN.search(still.path.stem)
    ]


def find_recording_sources(
    inputs: Any, options: SourceOptions, warning_log: WarningLog
) -> list[Source]:
    """Return the sources of one recording.

    Unlike in `find_sources`, single images are the frames of one source. If there are videos too,
    the images are skipped with a warning.

    Args:
        inputs: A path, URL or webcam number; a list, tuple or iterator of paths; or an iterable of
            images or of (seconds, image) pairs.
        options: How the sources are read.
        warning_log: Receives warnings about skipped files.

    Raises:
        InputError: If `inputs` hold several recordings: the series of one file, or a sequence of
            images and a video.
    """
    if isinstance(inputs, int):
        inputs = [str(inputs)]
    elif isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    elif isinstance(inputs, Iterator):
        # `Path.glob` yields videos in arbitrary order. Other iterators may be endless.
        head = list(islice(inputs, 1))
        yields_videos = head and isinstance(head[0], os.PathLike) and is_video_file(Path(head[0]))
        inputs = sorted([*head, *inputs]) if yields_videos else chain(head, inputs)
    is_path_list = isinstance(inputs, list | tuple) and all(
        isinstance(item, str | os.PathLike) for item in inputs
    )
    if not (is_path_list and inputs):
        return [IterableSource(inputs, options)]
    names = list(map(str, inputs))
    if names == sorted(names):  # Probably a shell's expansion, which puts 10 before 9.
        inputs = sorted(inputs, key=make_natural_sort_key)

    stills, recordings = partition_sources(find_sources(inputs, options, warning_log))
    _check_single_recording(stills, recordings)
    images = []
    for still in stills:
        if error := still.get_refusal():
            warning_log.log_skipped_input(error)
        else:
            images.append(still.reference)
    if not recordings:
        if not options.fps and len(images) > 1:
            logger.info(
                "Taking %s as the frames of one video, at %g a second; --fps sets the rate.",
                format_count(len(images), "image"),
                DEFAULT_FPS,
            )
        return [IterableSource(images, options, str(inputs[0]))]
    if images:
        warning_log.log_warning(
            f"Skipped {format_count(len(images), 'image')} beside videos: "
            f"{format_truncated_list(list(map(str, images)))}"
        )
    return recordings


def _check_single_recording(stills: Sequence[FileSource], recordings: Sequence[Source]) -> None:
    """Raise `InputError` if it is ambiguous which of the sources are the recording."""
    series_by_path: dict[Path, FileSource] = {}
    for source in recordings:
        if not isinstance(source, FileSource):
            continue
        first_series = series_by_path.setdefault(source.path, source)
        if first_series is not source:
            raise InputError(
                f"{source.path}: each of its time series is a separate recording; pass one, such "
                f"as {first_series.name}"
            )
    sequence_lengths = Counter(
        still.path.with_name(re.sub(r"\d+", "*", still.path.name))
        for still in drop_derived_images(stills, recordings)
    )
    for pattern, length in sequence_lengths.most_common(1):
        if length >= _MIN_SEQUENCE_LENGTH and length > len(recordings) > 0:
            raise InputError(
                f"{recordings[0].name} and the {length} images {pattern} are separate recordings; "
                "pass either the videos or the images"
            )


def list_source_files(sources: Iterable[Source]) -> list[Path]:
    """Return the files that `sources` read, so that no output overwrites them."""
    paths = []
    for source in sources:
        if isinstance(source, FileSource):
            paths.append(source.path)
        elif isinstance(source, IterableSource) and isinstance(source.images, list):
            paths += [Path(image) for image in source.images if isinstance(image, os.PathLike)]
    return paths
