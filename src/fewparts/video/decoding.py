"""Decode video with PyAV, and time its frames.

PyAV is an optional dependency, so it is imported on first use and its objects are typed `Any`.
"""

import contextlib
import functools
import importlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewparts.errors import InputError
from fewparts.images.reading import MAX_IMAGE_PIXELS
from fewparts.io.files import check_readable
from fewparts.kernels.arrays import Array
from fewparts.utils.warning_log import WarningLog
from fewparts.video.corruption import CorruptionMonitor
from fewparts.video.frame_clock import FrameClock
from fewparts.video.pixel_conversion import DisplayTransform, convert_frame, get_display_transform
from fewparts.video.records import DecodedFrame, FrameLocator

DEFAULT_FPS = 25.0  # Used if neither the source nor the user states a frame rate.
TLS_SCHEMES = ("https:", "rtsps:", "rtmps:")
_MAX_PLAUSIBLE_FPS = 1000
# The PTS of these formats have 33 bits at 90 kHz, and so wrap around after 26.5 hours.
_WRAPPING_FORMATS = ("mpegts", "mpeg")
_WRAP_SECONDS = 2**33 / 90_000
# The PTS of undecodable leading packets are trusted up to this many frame durations per packet.
_MAX_LEADING_PACKET_DURATIONS = 10
_MAX_PENDING_KEYFRAMES = 64  # More than a decoder buffers.
_CACHED_SCAN_COUNT = 8
# After this many consecutive demuxer errors, the rest of a file is abandoned.
_MAX_CONSECUTIVE_ERRORS = 1000


class RawFrame(NamedTuple):
    """A decoder's output, before color conversion.

    Attributes:
        av_frame: The PyAV frame.
        transform: How it is displayed.
        pts_seconds: The presentation timestamp on the container's clock, if there is one.
        locator: Identifies it in its file.
        follows_damage: Whether a time gap before it means that frames were lost.
        undecodable_pts: For a stream's first frame, the PTS in seconds of the frames before it,
            which lack a keyframe.
    """

    av_frame: Any
    transform: DisplayTransform
    pts_seconds: float | None
    locator: FrameLocator
    follows_damage: bool
    undecodable_pts: tuple[float | None, ...]

    def read_pixels(self) -> Array:
        """Return the gray or RGB image as displayed: uint8, or uint16 for a sensor's raw values."""
        return convert_frame(import_av(), self.av_frame, self.transform)


class _UnsupportedColorError(Exception):
    """FFmpeg cannot convert a frame to RGB. `open_video_stream` adds the source's name."""


def import_av() -> Any:
    """Return the PyAV module, or raise an `InputError` that says how to install it."""
    try:
        return importlib.import_module("av")
    except ImportError as error:
        raise InputError(
            'video needs PyAV; in the fewparts source directory, run: pip install ".[video]"'
        ) from error


@contextlib.contextmanager
def open_video_stream(
    location: Path | str, name: str, thread_count: int = 1, **open_options: Any
) -> Iterator[Any]:
    """Open the main video stream of a file, URL or device.

    Args:
        location: A `Path` for a local file; a string for a URL or a device.
        name: The source's name in error messages.
        thread_count: The number of decoder threads.
        **open_options: Passed to `av.open`.

    Raises:
        InputError: For any FFmpeg error, including one raised in the `with` block.
    """
    av = import_av()
    hint = "check the address, the password and the camera"
    if isinstance(location, str) and location.startswith(TLS_SCHEMES):
        hint += ", and for a private certificate set SSL_CERT_FILE to its PEM file"
    if isinstance(location, Path):
        check_readable(location)
        hint = "it is not a video, or it is damaged or unfinished; copy or export it again"
        # The whitelist stops a local playlist from opening URLs. `sortdts` makes FFmpeg read AVI by
        # its index; otherwise a damaged region would shift all later timestamps.
        open_options["options"] = {"protocol_whitelist": "file", "fflags": "+sortdts"}
    try:
        with av.open(location, **open_options) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise InputError(f"{name}: it has no video that FFmpeg can decode; pass a video")
            stream.codec_context.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = thread_count
            yield stream
    except _UnsupportedColorError as error:
        raise InputError(f"{name}: {error}") from error
    except av.FFmpegError as error:
        # Not chained: PyAV's message contains the URL, and so the password.
        raise InputError(f"{name}: {error.strerror}; {hint}") from None


def has_timestamps(stream: Any) -> bool:
    """Return whether the container stores timestamps.

    For an elementary stream or concatenated images, FFmpeg invents them at 25 frames per second.
    """
    container_format = stream.container.format
    is_elementary = container_format.flags & import_av().format.Flags.no_timestamps.value
    format_name = container_format.name
    is_image_sequence = format_name in ("mpjpeg", "image2") or format_name.endswith("_pipe")
    return not (is_elementary or is_image_sequence)


def get_declared_fps(stream: Any) -> float | None:
    """Return the stream's frame rate. An elementary stream has one only if its codec states it."""
    fps = stream.codec_context.framerate
    if has_timestamps(stream):
        fps = stream.average_rate or stream.guessed_rate or DEFAULT_FPS
    return float(fps) if fps and 0 < fps <= _MAX_PLAUSIBLE_FPS else None


def get_frame_duration(stream: Any, fallback_fps: float | None = None) -> float:
    """Return the nominal seconds per frame, using `fallback_fps` if the stream declares no rate."""
    return 1 / (get_declared_fps(stream) or fallback_fps or DEFAULT_FPS)


def get_declared_duration(stream: Any) -> float | None:
    """Return the length in seconds that the header declares, if any."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return stream.container.duration / 1e6 if stream.container.duration else None


def _demux_packets(stream: Any, monitor: CorruptionMonitor, max_errors: int) -> Iterator[Any]:
    """Yield the stream's packets, until the end or until `max_errors` consecutive errors."""
    av = import_av()
    error_count = 0
    last_error = ""
    while error_count < max_errors:
        try:
            for packet in stream.container.demux():
                # Some formats end every file with an error, so it counts only if data follows.
                if error_count and packet.size:
                    error_count = 0
                    monitor.record_error(last_error)
                monitor.record_packet(packet)
                if packet.stream is stream:
                    yield packet
            return
        except av.FFmpegError as error:
            error_count += 1
            last_error = error.strerror
    yield None  # Flushes the frames that the decoder has buffered.


def scan_packet_timestamps(path: Path) -> Array:
    """Return the decoding timestamps of a file's video packets in seconds, without decoding."""
    status = path.stat()
    return _scan_file_version(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(_CACHED_SCAN_COUNT)
def _scan_file_version(path: Path, version: tuple[int, ...]) -> Array:
    """Scan the file. `version` is only part of the cache key."""
    with open_video_stream(path, str(path)) as stream:
        monitor = CorruptionMonitor(stream, get_frame_duration(stream))
        ticks = [
            packet.pts if packet.dts is None else packet.dts
            for packet in _demux_packets(stream, monitor, _MAX_CONSECUTIVE_ERRORS)
            if packet is not None
        ]
        return np.array([tick for tick in ticks if tick is not None]) * float(stream.time_base)


class _FrameIndexer:
    """Relates a decoder's frames to the packets that they came from."""

    def __init__(self) -> None:
        self._leading_packets: list[tuple[Any, bool]] = []  # (PTS, is_keyframe) before frame 0.
        self._keyframe_positions: dict[int, int] = {}  # By PTS, until the frame is decoded.
        self._locator = FrameLocator(frame_index=-1, keyframe_distance=-1)

    def record_packet(self, packet: Any) -> None:
        """Record a packet that is about to be decoded."""
        if self._locator.frame_index < 0 and not packet.is_discard:
            self._leading_packets.append((packet.pts, packet.is_keyframe))
        if packet.is_keyframe and packet.pts is not None and packet.pos is not None:
            positions = self._keyframe_positions
            if len(positions) > _MAX_PENDING_KEYFRAMES:
                del positions[next(iter(positions))]
            positions[packet.pts] = -1 if packet.pts in positions else packet.pos

    def locate_frame(self, av_frame: Any) -> FrameLocator:
        """Return the locator of the next decoded frame."""
        frame_index, keyframe_distance, position, pts = self._locator
        new_position = self._keyframe_positions.pop(av_frame.pts, -1)
        if new_position >= 0 and av_frame.key_frame:
            self._locator = FrameLocator(frame_index + 1, 0, new_position, av_frame.pts)
        else:
            self._locator = FrameLocator(frame_index + 1, keyframe_distance + 1, position, pts)
        return self._locator

    def list_undecodable_pts(self, first_frame: Any) -> list[int | None]:
        """Return the PTS of the packets that precede `first_frame` and gave no frame."""
        undecodable_pts: list[int | None] = []
        for pts, is_keyframe in self._leading_packets:
            is_comparable = pts is not None and first_frame.pts is not None
            if pts == first_frame.pts if is_comparable else is_keyframe:
                return undecodable_pts
            if not is_comparable or pts < first_frame.pts:
                undecodable_pts.append(pts)
        return []


def _check_color_conversion(raw_frame: RawFrame) -> None:
    try:
        raw_frame.read_pixels()
    except import_av().FFmpegError as error:
        av_frame = raw_frame.av_frame
        raise _UnsupportedColorError(
            f"FFmpeg cannot convert its pixel format {av_frame.format.name} with color matrix "
            f"{av_frame.colorspace} to RGB; export it again as BT.709"
        ) from error


def decode_frames(stream: Any, monitor: CorruptionMonitor | None = None) -> Iterator[RawFrame]:
    """Yield every frame that can be decoded.

    Args:
        stream: The PyAV video stream, inside the `with` block of `open_video_stream`.
        monitor: Receives the errors, and makes demuxing continue past them, as suits a file.
            Without it, the first demuxer error ends the iteration, as suits a lost connection.
    """
    av = import_av()
    transform = None
    checked_colorspace = None
    indexer = _FrameIndexer()
    is_timestamped = has_timestamps(stream)
    # AVI stores no PTS, and those that FFmpeg generates are out of order.
    is_avi = stream.container.format.name == "avi"
    time_base = stream.time_base

    def convert_to_seconds(ticks: int | None) -> float | None:
        return float(ticks * time_base) if is_timestamped and ticks is not None else None

    max_errors = _MAX_CONSECUTIVE_ERRORS
    if monitor is None:
        monitor = CorruptionMonitor(stream, 1 / DEFAULT_FPS)
        max_errors = 1
    for packet in _demux_packets(stream, monitor, max_errors):
        if packet is not None and packet.size:
            indexer.record_packet(packet)
        try:
            av_frames = stream.decode(packet)
        except av.FFmpegError as error:
            monitor.record_error(error.strerror)
            continue
        for av_frame in av_frames:
            undecodable_pts = []
            if transform is None:
                transform = get_display_transform(stream, av_frame)
                if undecodable_pts := indexer.list_undecodable_pts(av_frame):
                    monitor.clear_errors()
            if av_frame.decode_error_flags:
                monitor.record_error("errors in the image data")
            ticks = av_frame.dts if is_avi else av_frame.best_effort_timestamp
            raw_frame = RawFrame(
                av_frame=av_frame,
                transform=transform,
                pts_seconds=convert_to_seconds(ticks),
                locator=indexer.locate_frame(av_frame),
                follows_damage=monitor.record_decoded_frame(),
                undecodable_pts=tuple(map(convert_to_seconds, undecodable_pts)),
            )
            if av_frame.colorspace != checked_colorspace:
                _check_color_conversion(raw_frame)
                checked_colorspace = av_frame.colorspace
            yield raw_frame


def create_frame_clock[Frame](
    stream: Any,
    frames: Iterable[tuple[float | None, Frame]],
    frame_duration: float,
    *,
    is_live: bool = False,
) -> FrameClock[Frame]:
    """Return the clock for `frames` of `stream`. The arguments are those of `FrameClock`."""
    container = stream.container
    scan_timestamps = None
    if not is_live and "://" not in container.name and Path(container.name).is_file():
        scan_timestamps = functools.partial(scan_packet_timestamps, Path(container.name))
    return FrameClock(
        frames,
        frame_duration,
        is_live=is_live,
        wrap_seconds=get_wrap_seconds(stream),
        scan_timestamps=scan_timestamps,
    )


def get_wrap_seconds(stream: Any) -> float:
    """Return the period after which the stream's PTS wrap around; infinity if they never do."""
    return _WRAP_SECONDS if stream.container.format.name in _WRAPPING_FORMATS else math.inf


def _measure_undecodable_seconds(first_frame: RawFrame, frame_duration: float) -> float:
    """Return the time from the start of the stream to its first decodable frame."""
    nominal_seconds = len(first_frame.undecodable_pts) * frame_duration
    known_pts = [pts for pts in first_frame.undecodable_pts if pts is not None]
    if known_pts and first_frame.pts_seconds is not None:
        seconds = first_frame.pts_seconds - min(known_pts)
        if 0 < seconds <= _MAX_LEADING_PACKET_DURATIONS * nominal_seconds:
            return seconds
    return nominal_seconds


def assign_timestamps(
    stream: Any, raw_frames: Iterable[RawFrame], frame_duration: float, *, is_live: bool = False
) -> Iterator[tuple[DecodedFrame, RawFrame]]:
    """Yield each of `raw_frames` after its record, timed in seconds from the start of `stream`.

    The first timestamp is 0, unless the stream starts between keyframes.
    """
    frames = ((raw_frame.pts_seconds, raw_frame) for raw_frame in raw_frames)
    clock = create_frame_clock(stream, frames, frame_duration, is_live=is_live)
    start_seconds = None
    for timestamp, raw_frame in clock:
        if start_seconds is None:
            start_seconds = _measure_undecodable_seconds(raw_frame, clock.frame_duration)
        frame = DecodedFrame(
            timestamp=start_seconds + timestamp,
            duration=clock.frame_duration,
            read_pixels=raw_frame.read_pixels,
            locator=raw_frame.locator,
        )
        yield frame, raw_frame


def read_video_frames(
    stream: Any, name: str, warning_log: WarningLog, fps: float | None
) -> Iterator[DecodedFrame]:
    """Yield all decodable frames of a finite video, then log any truncation or corruption.

    Args:
        stream: The PyAV video stream.
        name: The source's name in messages.
        warning_log: Receives the warnings.
        fps: If given, it replaces the stream's timestamps. Lost frames keep their share of time.

    Raises:
        InputError: If no frame can be decoded.
    """
    frame_duration = get_frame_duration(stream, fps)
    has_assumed_rate = not (fps or has_timestamps(stream) or get_declared_fps(stream))
    monitor = CorruptionMonitor(stream, frame_duration)
    frame_count = 0
    lost_count = 0
    for frame, raw_frame in assign_timestamps(
        stream, decode_frames(stream, monitor), frame_duration
    ):
        lost_seconds = monitor.record_timed_frame(frame, follows_damage=raw_frame.follows_damage)
        lost_count += round(lost_seconds / frame.duration)
        if fps:
            yield replace(frame, timestamp=(frame_count + lost_count) / fps, duration=1 / fps)
        else:
            yield replace(frame, has_assumed_rate=True) if has_assumed_rate else frame
        frame_count += 1
    if not frame_count:
        raise InputError(f"{name}: no frame can be decoded; copy or export it again")
    if has_assumed_rate and frame_count > 1:
        warning_log.log_warning(
            f"{name}: it states no frame rate, so its seconds assume {DEFAULT_FPS:g} frames a "
            "second and it has no clock times; give --fps"
        )
    for message in monitor.describe_losses():
        warning_log.log_warning(f"{name}: {message}")
