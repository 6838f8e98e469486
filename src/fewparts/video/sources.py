"""The frame sources that read files and iterables."""

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from fewparts.errors import InputError
from fewparts.images.header import ImageHeader
from fewparts.images.reading import (
    bind_read_options,
    describe_unread_data,
    open_image,
    read_frame,
    read_image,
)
from fewparts.images.references import DEFAULT_READ_OPTIONS, ImageReference, ReadOptions
from fewparts.kernels.arrays import Array
from fewparts.utils.warning_log import WarningLog
from fewparts.video.decoding import DEFAULT_FPS, open_video_stream, read_video_frames
from fewparts.video.file_types import FileType, identify_file
from fewparts.video.records import DecodedFrame, FrameLocator, Source
from fewparts.video.seeking import read_located_frame
from fewparts.video.stack_timing import StackTiming

# The frame duration of an iterable is estimated from this many recent intervals. More of them
# bridge longer runs of gaps, but follow a real drop in the frame rate later.
_FRAME_INTERVAL_WINDOW = 5
_LOOKAHEAD_FRAMES = 3  # Read before the first frame is yielded, to estimate its duration.
_MAX_OPTION_VALUE = 1e9


@dataclass(frozen=True)
class SourceOptions:
    """How sources are read.

    Attributes:
        fps: The frame rate, which overrides a file's own timing. Frames that have neither are
            taken at `DEFAULT_FPS`.
        seconds: Stop reading a live stream after this long.
        channel: Of image files, read only this channel: its name, or its number from 1.
        defaults: The model's channel and value range. `channel` overrides the former.
    """

    fps: float | None = None
    seconds: float | None = None
    channel: int | str | None = None
    defaults: ReadOptions = DEFAULT_READ_OPTIONS

    def __post_init__(self) -> None:
        channel_number = None if isinstance(self.channel, str) else self.channel
        options = {"fps": self.fps, "seconds": self.seconds, "channel": channel_number}
        for name, value in options.items():
            if value is not None and not 0 < value < _MAX_OPTION_VALUE:
                raise InputError(f"{name} must be above zero and below 1e9, got {value}")

    @property
    def prefers_time(self) -> bool:
        """Whether TIFF pages that may be focal planes or time points are time points."""
        return self.fps is not None


@dataclass(frozen=True)
class FileSource:
    """A video file, a time series, or a single image, which is a source with one frame.

    Attributes:
        path: The file.
        file_type: What the source holds. It is never `IMAGE_SET`: each series is a source.
        options: How it is read.
        series_index: The series, counted from 0, if the file has several.
    """

    path: Path
    file_type: FileType
    options: SourceOptions = SourceOptions()
    series_index: int | None = None
    is_live = False

    @property
    def reference(self) -> ImageReference:
        """The file with its series and the user's channel."""
        return ImageReference(self.path, ReadOptions(self.options.channel), self.series_index)

    @property
    def name(self) -> str:
        """The path as the user wrote it, followed by `#` and the number of any series."""
        return str(self.reference)

    def get_refusal(self) -> InputError | None:
        """Return the error that reading raises if the file is neither an image nor a video."""
        if self.file_type is not FileType.UNSUPPORTED:
            return None
        return identify_file(self.path).error

    def require_image_file(self) -> None:
        """Raise `InputError` unless the source is an image or a time series."""
        if error := self.get_refusal():
            raise error
        if self.file_type is FileType.VIDEO:
            raise InputError(
                f"{self.name}: it is a video, not an image; extract images with `fewparts frames`"
            )

    def open_image(self) -> contextlib.AbstractContextManager[ImageHeader]:
        """Open the source's series of an image file."""
        self.require_image_file()
        return open_image(self.reference, prefer_time=self.file_type is FileType.IMAGE_STACK)

    def list_images(self) -> list[ImageReference]:
        """Return the image, or each frame of the time series.

        Raises:
            InputError: If the source is neither.
        """
        if self.file_type is FileType.IMAGE:
            return [self.reference]
        with self.open_image() as header:
            return [
                replace(self.reference, frame_index=index) for index in range(header.frame_count)
            ]

    def _read_image_frame(self, header: ImageHeader, frame_index: int) -> Array:
        options = ReadOptions(self.options.channel)
        return read_frame(self.name, header, frame_index, options, self.options.defaults)

    def read_frames(self, warning_log: WarningLog, thread_count: int) -> Iterator[DecodedFrame]:
        """Yield the file's frames, and report damaged or unread data to `warning_log`."""
        if self.file_type is FileType.VIDEO:
            if self.options.channel:
                raise make_channel_error(self.name)
            with open_video_stream(self.path, self.name, thread_count) as stream:
                yield from read_video_frames(stream, self.name, warning_log, self.options.fps)
            return
        channel = self.options.channel or self.options.defaults.channel
        is_single = self.file_type is FileType.IMAGE
        with self.open_image() as header:
            if message := describe_unread_data(header, channel, first_frame_only=is_single):
                warning_log.log_warning(f"{self.name}: {message}")
            timing = StackTiming.from_header(header, self.options.fps)
            for index in range(1 if is_single else header.frame_count):
                pixels = self._read_image_frame(header, index)
                yield DecodedFrame(
                    timestamp=timing.timestamps[index],
                    duration=0 if is_single else timing.durations[index],
                    read_pixels=functools.partial(np.asarray, pixels),
                    has_assumed_rate=timing.has_assumed_rate,
                )

    def read_pixels_at(self, timestamp: float, locator: FrameLocator) -> Array:
        """Read again the uint8 pixels of the frame that had this `timestamp` and `locator`."""
        if self.file_type is not FileType.VIDEO:
            with self.open_image() as header:
                timing = StackTiming.from_header(header, self.options.fps)
                return self._read_image_frame(header, timing.find_frame_index(timestamp))
        return read_image(read_located_frame(self.path, self.name, locator), self.options.defaults)


def is_single_image(source: Source) -> bool:
    """Return whether `source` is an image file with one frame."""
    return isinstance(source, FileSource) and source.file_type is FileType.IMAGE


@dataclass(frozen=True)
class IterableSource:
    """An iterable of images at a constant rate, or of (seconds, image) pairs."""

    images: Iterable[Any]
    options: SourceOptions
    name: str = "frames"
    is_live = False

    def read_frames(self, warning_log: WarningLog, thread_count: int) -> Iterator[DecodedFrame]:
        """Yield one frame per image.

        Without `options.fps`, a frame's duration is the shortest of the nearby intervals between
        timestamps, so that an outage is not mistaken for a long frame.

        Raises:
            InputError: If a timestamp decreases or is not finite.
        """
        timed_readers = self._iter_timed_readers()
        lookahead = list(islice(timed_readers, _LOOKAHEAD_FRAMES))
        first_intervals = np.diff([timestamp for timestamp, _, _ in lookahead]).tolist()
        intervals = deque[float](filter(None, first_intervals), maxlen=_FRAME_INTERVAL_WINDOW)
        previous_timestamp = 0.0
        for timestamp, has_assumed_rate, read_pixels in chain(lookahead, timed_readers):
            if timestamp > previous_timestamp:
                intervals.append(timestamp - previous_timestamp)
            previous_timestamp = timestamp
            if self.options.fps:
                duration = 1 / self.options.fps
            else:
                duration = min(intervals, default=1 / DEFAULT_FPS)
            yield DecodedFrame(
                timestamp=timestamp,
                duration=duration,
                read_pixels=read_pixels,
                has_assumed_rate=has_assumed_rate,
            )

    def _iter_timed_readers(self) -> Iterator[tuple[float, bool, Callable[[], Array]]]:
        """Yield each image's seconds since the first, whether they are assumed, and its reader."""
        fps = self.options.fps or DEFAULT_FPS
        first_seconds = None
        previous_seconds = -np.inf
        for index, item in enumerate(self.images):
            seconds, image = item if isinstance(item, tuple) else (index / fps, item)
            if not previous_seconds <= seconds < np.inf:
                raise InputError(
                    f"frame {index + 1} is at {seconds} s; timestamps must be finite and ascending"
                )
            if first_seconds is None:
                first_seconds = seconds
            previous_seconds = seconds
            if isinstance(image, np.ndarray):  # A camera driver may reuse its buffer.
                image = image.copy()
            if self.options.channel:
                if not isinstance(image, str | os.PathLike):
                    raise make_channel_error(self.name)
                image = bind_read_options(image, ReadOptions(self.options.channel))
            has_assumed_rate = not (isinstance(item, tuple) or self.options.fps)
            read_pixels = functools.partial(read_image, image, self.options.defaults)
            yield seconds - first_seconds, has_assumed_rate, read_pixels


def bind_defaults(source: Source, defaults: ReadOptions) -> Source:
    """Return a copy of `source` that reads its images with a model's `defaults`."""
    if not isinstance(source, FileSource | IterableSource):
        return source
    return replace(source, options=replace(source.options, defaults=defaults))


def make_channel_error(source_name: str) -> InputError:
    """Return the error for a channel option on a source that is not an image file."""
    return InputError(
        f"{source_name}: a channel is chosen only in image files; leave --channel out"
    )
