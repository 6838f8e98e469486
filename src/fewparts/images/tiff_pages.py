"""Decode one page of a TIFF file.

tifffile parses lazily, so even reading one of its attributes can fail on a damaged file. Every
access is therefore inside `wrap_decoder_errors`, and the code outside works on plain values.
"""

import math
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from fewparts.images.errors import DecodeError, UnsupportedImageError, wrap_decoder_errors
from fewparts.images.header import (
    EXIF_ORIENTATIONS,
    IDENTITY_ORIENTATION,
    Orientation,
    apply_orientation,
)
from fewparts.images.limits import MAX_SAMPLES_PER_PIXEL
from fewparts.images.pillow import decode_pillow_image
from fewparts.kernels.arrays import Array


@dataclass(frozen=True, kw_only=True)
class PageLayout:
    """The tags of the first page of a series, which apply to all of its pages."""

    width: int
    height: int
    depth: int
    shape: tuple[int, ...]
    byte_count: int
    padded_byte_count: int  # With the parts of tiles that lie outside the image.
    is_tiled: bool
    is_planar: bool  # Whether the sample axis comes first.
    samples_per_pixel: int
    bits_per_sample: Any  # A tuple where the samples differ, as in RGB565.
    has_alpha: bool
    has_channel_samples: bool  # Whether the metadata calls the samples channels, as in LSM.
    photometric: int
    is_jpeg: bool
    orientation: Orientation

    @property
    def is_grayscale(self) -> bool:
        """Whether the samples are intensities, as opposed to color components or indices."""
        return self.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)

    @property
    def needs_color_conversion(self) -> bool:
        """Whether tifffile's output is in a color space, such as CMYK, that Pillow must convert."""
        if self.photometric == PHOTOMETRIC.YCBCR:
            return not self.is_jpeg  # The JPEG codec converts to RGB as it decodes.
        return not self.is_grayscale and self.photometric not in (
            PHOTOMETRIC.RGB,
            PHOTOMETRIC.PALETTE,
        )

    @property
    def channels_per_page(self) -> int:
        """The number of samples that are separate channels, or 1 for a gray or color image.

        Exactly three grayscale samples are usually untagged RGB.
        """
        sample_count = self.samples_per_pixel
        if sample_count == 3 or (sample_count == 2 and self.has_alpha):
            return 1
        if self.is_grayscale or self.has_channel_samples:
            return sample_count
        return sample_count if self.photometric == PHOTOMETRIC.RGB and sample_count > 4 else 1


class PageLocation(NamedTuple):
    """A page, as an index into a `tifffile.TiffPageSeries`."""

    series: Any
    page_index: int


def read_page_layout(series: Any) -> PageLayout:
    """Read the layout of the pages of a `tifffile.TiffPageSeries`.

    Raises:
        DecodeError: The tags are damaged.
        UnsupportedImageError: The page is a tiled volume, or has too many samples per pixel.
    """
    with wrap_decoder_errors():
        page = series.keyframe
        padded_size = math.prod(page.chunks) * math.prod(page.chunked) if page.is_tiled else 0
        orientation_tag = int(page.tags.valueof("Orientation", 1))
        tag_values = {
            "width": int(page.imagewidth),
            "height": int(page.imagelength),
            "depth": int(page.imagedepth),
            "shape": tuple(map(int, page.shape)),
            "byte_count": int(page.nbytes),
            "padded_byte_count": int(max(page.nbytes, padded_size * series.dtype.itemsize)),
            "is_tiled": bool(page.is_tiled),
            "is_planar": page.axes[0] == "S",
            "samples_per_pixel": int(page.samplesperpixel),
            "bits_per_sample": page.bitspersample,
            "has_alpha": any(page.extrasamples),
            "has_channel_samples": "C" in series.axes[-len(page.shape) :],
            "photometric": int(page.photometric),
            "is_jpeg": bool(page.compression == COMPRESSION.JPEG),
            "orientation": EXIF_ORIENTATIONS.get(orientation_tag, IDENTITY_ORIENTATION),
        }
    layout = PageLayout(**tag_values)
    if min(layout.byte_count, layout.samples_per_pixel, *layout.shape) <= 0:
        raise DecodeError("its first page has no pixels")
    if layout.depth > 1:
        raise UnsupportedImageError("it is a tiled volume; save it as a stack of pages")
    if layout.samples_per_pixel > MAX_SAMPLES_PER_PIXEL:
        raise UnsupportedImageError(
            f"its {layout.samples_per_pixel:,} samples per pixel are over the limit of "
            f"{MAX_SAMPLES_PER_PIXEL}; save only the channels that you need"
        )
    return layout


def decode_stored_values(location: PageLocation, layout: PageLayout) -> Array:
    """Return a page's (height, width) or (height, width, samples) values, oriented as displayed."""
    series, page_index = location
    with wrap_decoder_errors():
        if series.is_truncated:  # Above 4 GB, ImageJ lists only the first page.
            values = series.asarray(out="memmap").reshape(-1, *layout.shape)[page_index]
        else:
            values = series.parent.asarray(key=page_index, series=series).reshape(layout.shape)
    if values.dtype.kind not in "buif":
        raise DecodeError(f"its pixel type is {values.dtype}")
    if layout.is_planar:
        values = np.moveaxis(values, 0, -1)
    return apply_orientation(values, layout.orientation)


def decode_page(
    file: BinaryIO, location: PageLocation, layout: PageLayout, sample_index: int
) -> Array:
    """Return a page's intensities, in which larger means brighter, oriented as displayed.

    `sample_index` applies if `layout.channels_per_page` is above 1.
    """
    series, page_index = location
    if layout.needs_color_conversion and not series.is_truncated:
        with wrap_decoder_errors():
            image = Image.open(file, formats=["TIFF"])
            image.seek(series[page_index].index)
        return decode_pillow_image(image)
    pixels = decode_stored_values(location, layout)
    if layout.channels_per_page > 1:
        pixels = pixels[..., sample_index]
    if layout.photometric == PHOTOMETRIC.PALETTE:
        return _apply_palette(np.atleast_3d(pixels)[..., 0].astype(np.intp), series)
    if pixels.dtype == np.uint8 and layout.bits_per_sample in (2, 4):
        pixels = pixels * np.uint8(255 // (2**layout.bits_per_sample - 1))
    if layout.photometric == PHOTOMETRIC.MINISWHITE:
        return 1 - pixels if pixels.dtype.kind == "f" else ~pixels
    return pixels


def _apply_palette(color_indices: Array, series: Any) -> Array:
    with wrap_decoder_errors():
        palette = np.asarray(series.keyframe.colormap).T
    if palette.ndim != 2 or palette.dtype.kind not in "iu":
        raise DecodeError("it has no valid palette")
    if not -len(palette) <= color_indices.min() <= color_indices.max() < len(palette):
        raise DecodeError(f"its pixels exceed its palette of {len(palette)} colors")
    if palette.max() > 255:
        palette = palette >> 8
    return palette.astype(np.uint8)[color_indices]
