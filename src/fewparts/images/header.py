"""The record that every image reader returns, and EXIF orientations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from fewparts.kernels.arrays import Array


class Orientation(NamedTuple):
    """The operations that turn stored pixels into displayed pixels, applied in this order."""

    transpose: bool = False
    flip_rows: bool = False  # A vertical flip.
    flip_columns: bool = False  # A horizontal flip.


IDENTITY_ORIENTATION = Orientation()
EXIF_ORIENTATIONS = {
    2: Orientation(flip_columns=True),
    3: Orientation(flip_rows=True, flip_columns=True),
    4: Orientation(flip_rows=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_columns=True),
    7: Orientation(transpose=True, flip_rows=True, flip_columns=True),
    8: Orientation(transpose=True, flip_rows=True),
}


class PixelSize(NamedTuple):
    """The physical width and height of a pixel. Readers convert every unit to micrometers."""

    x: float
    y: float
    unit: str = "µm"


@dataclass(frozen=True, kw_only=True)
class ImageHeader:
    """The metadata of one series of an open image file, and functions that decode its pixels.

    Attributes:
        size: The width and height as stored, before `orientation` is applied.
        orientation: The file's EXIF orientation.
        decode: Maps a frame index and a channel index, both from 0, to pixels of any numeric
            dtype with `orientation` applied. The planes of a Z stack are fused into one image.
        decode_stored: Returns the first page's values with `orientation` applied, but no palette
            or inversion.
        decoded_byte_count: The bytes that one call of `decode` decodes, in a format where the
            limit on pixels does not bound them.
        frame_count: The number of time points.
        plane_count: The number of Z planes of each frame.
        channel_count: The number of channels that are separate images. RGB counts as one.
        channel_names: One name per channel, or none if the file names no channel.
        series_count: The number of series in the file. A series is an independent image, such as a
            well of a plate. Pyramid levels, thumbnails and slide labels are not series.
        series_name: This series' name in the file's metadata.
        pixel_size: The size of a pixel as displayed, if the file is calibrated.
        frame_times_seconds: Each frame's time since the first, if the file states it.
        unread_data: Descriptions of the series' other contents, which `decode` cannot read.
    """

    size: tuple[int, int]
    orientation: Orientation
    decode: Callable[[int, int], Array]
    decode_stored: Callable[[], Array]
    decoded_byte_count: int = 0
    frame_count: int = 1
    plane_count: int = 1
    channel_count: int = 1
    channel_names: tuple[str, ...] = ()
    series_count: int = 1
    series_name: str | None = None
    pixel_size: PixelSize | None = None
    frame_times_seconds: tuple[float, ...] | None = None
    unread_data: tuple[str, ...] = ()


def apply_orientation(pixels: Array, orientation: Orientation) -> Array:
    """Return a view of (height, width, ...) stored `pixels` as they are displayed."""
    transpose, flip_rows, flip_columns = orientation
    if transpose:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
