"""Extract individual frames from a video file, for labeling."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from fewparts.images.reading import read_image
from fewparts.kernels.arrays import Array
from fewparts.video.decoding import (
    create_frame_clock,
    decode_frames,
    get_declared_duration,
    get_frame_duration,
    has_timestamps,
    open_video_stream,
    scan_packet_timestamps,
)
from fewparts.video.seeking import has_reliable_timestamps, seek_frames

_JPEG_QUALITY = 95


def measure_video_duration(path: Path) -> float:
    """Return a video's length in seconds: from its header, its packets, or else its frames."""
    with open_video_stream(path, str(path)) as stream:
        frame_duration = get_frame_duration(stream)
        if has_timestamps(stream) and not has_reliable_timestamps(path, stream):
            packets = ((seconds, None) for seconds in scan_packet_timestamps(path).tolist())
            clock = create_frame_clock(stream, packets, frame_duration)
            return max((timestamp for timestamp, _ in clock), default=0) + clock.frame_duration
        if declared_seconds := get_declared_duration(stream):
            return declared_seconds
        return sum(1 for _ in decode_frames(stream)) * frame_duration


def compute_sample_times(duration: float, step_seconds: float) -> Array:
    """Return the midpoints of consecutive steps in `duration` seconds; at least one."""
    return np.arange(min(step_seconds, duration) / 2, duration, step_seconds)


def sample_frames(
    path: Path, timestamps: Iterable[float], exact: bool
) -> Iterator[tuple[float, Array]]:
    """Yield (timestamp, pixels) for each of the ascending `timestamps`, in seconds.

    The pixels are uint8, or uint16 for a sensor's raw values. Unless `exact` is true, a nearby
    keyframe may replace the requested frame, which is faster.
    """
    for timestamp, raw_frame in seek_frames(path, timestamps, exact=exact):
        yield timestamp, raw_frame.read_pixels()


def encode_frame(stem: str, timestamp: float, pixels: Array) -> tuple[str, bytes]:
    """Return the file name and content of an 8-bit copy of a frame.

    The copy is a JPEG if `pixels` is uint8, and otherwise a PNG. Its name is `stem` followed by
    `timestamp` in milliseconds.
    """
    image_format, suffix = ("JPEG", "jpg") if pixels.dtype == np.uint8 else ("PNG", "png")
    buffer = io.BytesIO()
    Image.fromarray(read_image(pixels)).save(buffer, image_format, quality=_JPEG_QUALITY)
    milliseconds = round(max(timestamp, 0) * 1000)
    return f"{stem}-{milliseconds:09}ms.{suffix}", buffer.getvalue()
