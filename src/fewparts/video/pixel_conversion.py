"""Convert a PyAV frame to the image that a player displays."""

import threading
from typing import Any, NamedTuple

import numpy as np

from fewparts.images.header import IDENTITY_ORIENTATION, Orientation, apply_orientation
from fewparts.kernels.arrays import Array

# Up to these depths, a video is graded for display, so its levels are scaled to 8 bits. A deeper
# one holds a sensor's raw values, such as temperatures, which `read_image` normalizes.
_MAX_DISPLAY_GRAY_BITS = 10
_MAX_DISPLAY_COLOR_BITS = 12
# A sample aspect ratio nearer to 1 than the minimum comes from rounding a scaled video's size. One
# beyond the maximum is a wrong tag.
_MIN_PIXEL_ELONGATION = 1.01
_MAX_PIXEL_ELONGATION = 4.0

_thread_state = threading.local()


class DisplayTransform(NamedTuple):
    """How the stored pixels of a stream are displayed.

    Attributes:
        sample_aspect_ratio: The width of a stored pixel divided by its height.
        orientation: The transform that shows the image upright, once its pixels are square.
    """

    sample_aspect_ratio: float
    orientation: Orientation


def get_display_transform(stream: Any, av_frame: Any) -> DisplayTransform:
    """Return the transform that the container, or else the codec, states for `av_frame`."""
    ratio = float(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1)
    if not _MIN_PIXEL_ELONGATION < max(ratio, 1 / ratio) <= _MAX_PIXEL_ELONGATION:
        ratio = 1.0
    return DisplayTransform(ratio, _get_orientation(av_frame))


def _get_orientation(av_frame: Any) -> Orientation:
    """Convert a frame's display matrix to the transform that shows it upright.

    The matrix (a b, c d) displays the pixel (x, y) at (ax + cy, bx + dy).
    """
    matrix = av_frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return IDENTITY_ORIENTATION
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(a) >= abs(b):
        return Orientation(transpose=False, flip_rows=d < 0, flip_columns=a < 0)
    return Orientation(transpose=True, flip_rows=b < 0, flip_columns=c < 0)


def convert_frame(av: Any, av_frame: Any, transform: DisplayTransform) -> Array:
    """Return the upright gray or RGB image with square pixels: uint8, or uint16 for raw values.

    Args:
        av: The PyAV module.
        av_frame: The decoded frame.
        transform: Its stream's transform.

    Raises:
        av.FFmpegError: If FFmpeg does not implement the frame's color matrix.
    """
    components = av_frame.format.components
    if len(components) <= 2 and not av_frame.format.has_palette:
        pixel_format = "gray16le" if components[0].bits > _MAX_DISPLAY_GRAY_BITS else "gray"
    else:
        pixel_format = "rgb48le" if components[0].bits > _MAX_DISPLAY_COLOR_BITS else "rgb24"
    # Creating a reformatter costs more than converting a small frame, so each thread keeps one.
    if not hasattr(_thread_state, "reformatter"):
        _thread_state.reformatter = av.video.reformatter.VideoReformatter()
    width = max(round(av_frame.width * transform.sample_aspect_ratio), 1)
    converted = _thread_state.reformatter.reformat(av_frame, width=width, format=pixel_format)
    return apply_orientation(converted.to_ndarray(), transform.orientation)
