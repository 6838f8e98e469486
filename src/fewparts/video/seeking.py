"""Read chosen frames of a video file, with the pixels and timestamps of a sequential read.

FFmpeg's seek is approximate: in MPEG-TS it lands inside a group of pictures, and where timestamps
repeat it can land anywhere. So each seek is verified, and decoding from the start is the fallback.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fewparts.errors import InputError
from fewparts.kernels.arrays import Array
from fewparts.video.corruption import CorruptionMonitor
from fewparts.video.decoding import (
    RawFrame,
    assign_timestamps,
    decode_frames,
    get_frame_duration,
    get_wrap_seconds,
    has_timestamps,
    import_av,
    open_video_stream,
    scan_packet_timestamps,
)
from fewparts.video.frame_clock import MAX_EDGE_RUN_FRAMES
from fewparts.video.records import MAX_FRAME_GAP_SECONDS, FrameLocator

# Beyond this distance, seeking to a keyframe is faster than decoding the frames in between.
_MIN_SEEK_SECONDS = 6.0
# After a seek that lands too late, the distance before the target grows by this factor.
_SEEK_BACKOFF_FACTOR = 3


def _decode_file_frames(stream: Any) -> Iterator[RawFrame]:
    """Decode from the current position, and continue past damaged data."""
    return decode_frames(stream, CorruptionMonitor(stream, get_frame_duration(stream)))


def _seek_keyframe(
    stream: Any, pts_seconds: float, is_past_target: Callable[[RawFrame], bool]
) -> Iterator[RawFrame] | None:
    """Return the frames from a keyframe that is not past the target; None if no seek finds one.

    Args:
        stream: The PyAV video stream.
        pts_seconds: The target on the container's clock.
        is_past_target: Tells whether a frame comes after the target.
    """
    start_seconds = float((stream.start_time or 0) * stream.time_base)
    margin_seconds = 0.0
    while pts_seconds - margin_seconds > start_seconds:
        ticks = round((pts_seconds - margin_seconds) / float(stream.time_base))
        try:
            stream.container.seek(ticks, stream=stream)
        except import_av().FFmpegError:
            return None
        raw_frames = _decode_file_frames(stream)
        for raw_frame in raw_frames:
            if is_past_target(raw_frame):
                break
            # Frames before the keyframe may lack their reference frames.
            if raw_frame.av_frame.key_frame and raw_frame.pts_seconds is not None:
                return itertools.chain([raw_frame], raw_frames)
        margin_seconds = max(_SEEK_BACKOFF_FACTOR * margin_seconds, 1)
    return None


def _seek_located_frame(stream: Any, locator: FrameLocator) -> RawFrame | None:
    """Return the frame by way of its keyframe, or None if a seek cannot identify that keyframe."""

    def is_past_keyframe(raw_frame: RawFrame) -> bool:
        return raw_frame.locator.keyframe_position > locator.keyframe_position

    pts_seconds = float(locator.keyframe_pts * stream.time_base)
    raw_frames = _seek_keyframe(stream, pts_seconds, is_past_keyframe)
    for raw_frame in raw_frames or ():
        # `frame_index` is not comparable, because decoding did not begin at the start.
        if raw_frame.locator._replace(frame_index=locator.frame_index) == locator:
            return raw_frame
        if is_past_keyframe(raw_frame):
            break
    return None


def read_located_frame(path: Path, name: str, locator: FrameLocator) -> Array:
    """Decode again the frame that had `locator`, and return its pixels.

    Raises:
        InputError: If the file is unreadable, or no longer has the frame.
    """
    if locator.keyframe_position >= 0 and locator.keyframe_distance < locator.frame_index:
        with open_video_stream(path, name) as stream:
            if raw_frame := _seek_located_frame(stream, locator):
                return raw_frame.read_pixels()
    with open_video_stream(path, name) as stream:
        for raw_frame in itertools.islice(_decode_file_frames(stream), locator.frame_index, None):
            return raw_frame.read_pixels()
    raise InputError(
        f"{name}: it no longer has frame {locator.frame_index + 1}; run again, or pass images=True"
    )


def has_reliable_timestamps(path: Path, stream: Any) -> bool:
    """Return whether a frame's PTS tells its position on the timeline of the file at `path`."""
    # An MPEG program stream omits many PTS, and FFmpeg guesses them differently after a seek.
    if not has_timestamps(stream) or stream.container.format.name == "mpeg":
        return False
    if not stream.container.format.flags & import_av().format.Flags.ts_discont.value:
        return True
    packet_timestamps = scan_packet_timestamps(path)
    steps = np.diff(packet_timestamps)
    max_step = get_frame_duration(stream) + MAX_FRAME_GAP_SECONDS
    edge_steps = np.concatenate([steps[:MAX_EDGE_RUN_FRAMES], steps[-MAX_EDGE_RUN_FRAMES:]])
    has_wrapped = packet_timestamps.max(initial=0) >= get_wrap_seconds(stream)
    return not ((steps < 0).any() or (edge_steps > max_step).any() or has_wrapped)


def _shift_timestamps(
    raw_frames: Iterable[RawFrame], origin_seconds: float, frame_duration: float
) -> Iterator[tuple[float, RawFrame]]:
    """Yield each frame after its seconds since the PTS `origin_seconds`. The first has a PTS."""
    timestamp = math.inf
    interval = frame_duration  # A frame without a PTS repeats the last interval.
    for raw_frame in raw_frames:
        if raw_frame.pts_seconds is None:
            timestamp += interval
        else:
            previous_timestamp = timestamp
            timestamp = raw_frame.pts_seconds - origin_seconds
            if timestamp > previous_timestamp:
                interval = timestamp - previous_timestamp
        yield timestamp, raw_frame


def seek_frames(
    path: Path, timestamps: Iterable[float], *, exact: bool
) -> Iterator[tuple[float, RawFrame]]:
    """Yield one frame, after its own timestamp, for each of the ascending `timestamps`.

    Args:
        path: The video file.
        timestamps: Seconds from the start of the stream.
        exact: If true, yield the first frame at or after each timestamp. If false, accept the
            keyframe that a seek lands on, which saves decoding from there.
    """
    with (
        open_video_stream(path, str(path)) as sequential_stream,
        open_video_stream(path, str(path)) as seeking_stream,
    ):
        frame_duration = get_frame_duration(sequential_stream)
        sequential_frames: Iterator[tuple[float, RawFrame]] = (
            (frame.timestamp, raw_frame)
            for frame, raw_frame in assign_timestamps(
                sequential_stream, _decode_file_frames(sequential_stream), frame_duration
            )
        )
        first = next(sequential_frames, None)
        if first is None:
            return
        sequential_frames = itertools.chain([first], sequential_frames)
        frames: Iterator[tuple[float, RawFrame]] = sequential_frames
        first_timestamp, first_frame = first
        origin_seconds = (first_frame.pts_seconds or 0) - first_timestamp
        position = -math.inf
        for target in timestamps:
            accepts_keyframe = False
            is_distant = target - max(position, 0) > _MIN_SEEK_SECONDS
            if is_distant and has_reliable_timestamps(path, seeking_stream):
                raw_frames = _seek_pts(seeking_stream, origin_seconds + target)
                frames = sequential_frames
                if raw_frames is not None:
                    frames = _shift_timestamps(raw_frames, origin_seconds, frame_duration)
                    accepts_keyframe = not exact
            for timestamp, raw_frame in frames:
                if timestamp > position + 1e-6 and (accepts_keyframe or timestamp >= target - 1e-6):
                    position = timestamp
                    yield timestamp, raw_frame
                    break
                accepts_keyframe = False


def _seek_pts(stream: Any, pts_seconds: float) -> Iterator[RawFrame] | None:
    """Return the frames from a keyframe at or before `pts_seconds`; None if no seek finds one."""
    return _seek_keyframe(
        stream, pts_seconds, lambda raw_frame: (raw_frame.pts_seconds or 0) > pts_seconds + 1e-6
    )
