"""Image pyramids of 8-bit luma and chroma planes, in which each octave halves the resolution."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_internal, jit_kernel, jitable
from fewparts.kernels.scratch import allocate_aligned, get_scratch_buffer
from fewparts.kernels.simd import cast, deinterleave, load, store, view
from fewparts.kernels.workspace import allocate_array, fill_range

CHROMA_OFFSET = 128  # The chroma value of a gray pixel.
# Pixel formats of an `ImageBuffer`. The values are those of `fewparts_format` in the C header.
GRAY = 0
RGB = 1
BGR = 2
_MAX_OCTAVE_COUNT = 32
_MAX_COARSEST_SIZE = 4  # Pixels. The pyramid ends at the first octave that is no larger.
_PADDING_BYTES = 64  # Before the first plane and after each plane, for SIMD loads that overrun.

# The memory layout of one octave. Pixel (y, x) of plane p is
# data[start + p × plane_stride + y × pitch + x]. Each row is preceded by a copy of its first pixel
# and followed by a copy of its last pixel, so that filters need no horizontal bounds checks.
OCTAVE_DTYPE = np.dtype(
    [(name, np.int64) for name in ("start", "plane_stride", "pitch", "height", "width")]
)


class Pyramid(NamedTuple):
    """An image at every octave, in one flat buffer.

    Attributes:
        data: The uint8 buffer.
        octaves: One `OCTAVE_DTYPE` record per octave, finest first.
        plane_count: 1 (luma) or 3 (luma, blue − luma and red − luma).
        height: The height of the finest octave, in pixels.
        width: The width of the finest octave, in pixels.
    """

    data: Array
    octaves: Array
    plane_count: int
    height: int
    width: int

    def get_plane(self, index: int = 0, octave: int = 0) -> Array:
        """Return a (height, width) view of plane `index` of an octave."""
        layout = self.octaves[octave]
        start = layout["start"] + index * layout["plane_stride"]
        rows = self.data[start : start + layout["height"] * layout["pitch"]]
        return rows.reshape(layout["height"], layout["pitch"])[:, : layout["width"]]

    def copy(self) -> Pyramid:
        """Return a copy in a new buffer of the minimum size."""
        octaves, byte_count = _get_cached_layout(self.height, self.width, self.plane_count)
        start = self.octaves[0]["start"] - octaves[0]["start"]
        data = allocate_aligned(byte_count, np.uint8)
        data[:byte_count] = self.data[start : start + byte_count]
        return Pyramid(data, octaves, self.plane_count, self.height, self.width)


class ImageBuffer(NamedTuple):
    """A view of the caller's interleaved 8-bit pixels.

    Attributes:
        data: The flat, read-only uint8 pixels.
        height: The height in pixels.
        width: The width in pixels.
        row_stride: The number of bytes from the start of one row to the start of the next.
        pixel_format: `GRAY`, `RGB` or `BGR`.
    """

    data: Array
    height: int
    width: int
    row_stride: int
    pixel_format: int

    @classmethod
    def from_array(cls, pixels: Array) -> ImageBuffer:
        """Wrap a C-contiguous uint8 array: gray (height, width) or RGB (height, width, 3)."""
        data = pixels.reshape(-1)
        # Always read-only, so that numba compiles one specialization for all inputs.
        data.flags.writeable = False
        height, width = pixels.shape[:2]
        return cls(data, height, width, len(data) // height, RGB if pixels.ndim == 3 else GRAY)


@jitable
def drop_octaves(pyramid: Pyramid, count: int) -> Pyramid:
    """Return a view of `pyramid` without its `count` finest octaves. The coarsest always stays."""
    octaves = pyramid.octaves[min(count, len(pyramid.octaves) - 1) :]
    height = int(octaves[0]["height"])
    width = int(octaves[0]["width"])
    return Pyramid(pyramid.data, octaves, pyramid.plane_count, height, width)


@jit_kernel
def compute_pyramid_layout(
    height: int, width: int, plane_count: int, octaves: Array
) -> tuple[int, int]:
    """Fill as many `octaves` as fit, and return the pyramid's octave count and size in bytes."""
    octave_count = 0
    offset = _PADDING_BYTES
    while True:
        pitch = (width + 2 + 31) & -32  # Two border pixels, rounded up to the SIMD width.
        # One spare row: bilinear sampling of the last row reads the next one, with zero weight.
        plane_stride = (height + 1) * pitch + _PADDING_BYTES
        if octave_count < len(octaves):
            octave = octaves[octave_count]
            octave.start = offset
            octave.plane_stride = plane_stride
            octave.pitch = pitch
            octave.height = height
            octave.width = width
        octave_count += 1
        offset += plane_count * plane_stride
        if max(height, width) <= _MAX_COARSEST_SIZE:
            return octave_count, offset
        height = (height + 1) // 2
        width = (width + 1) // 2


@jitable
def allocate_pyramid_in_workspace(
    height: int, width: int, plane_count: int, workspace: Array
) -> Pyramid:
    """Allocate a pyramid with uninitialized pixels in `workspace`."""
    octaves = allocate_array(workspace, OCTAVE_DTYPE, _MAX_OCTAVE_COUNT)
    octave_count, byte_count = compute_pyramid_layout(height, width, plane_count, octaves)
    data = allocate_array(workspace, np.uint8, byte_count)
    return Pyramid(data, octaves[:octave_count], plane_count, height, width)


@jitable
def build_pyramid_in_workspace(image: ImageBuffer, plane_count: int, workspace: Array) -> Pyramid:
    """Build the pyramid of `image` in `workspace`."""
    pyramid = allocate_pyramid_in_workspace(image.height, image.width, plane_count, workspace)
    _fill_pyramid(image, pyramid)
    return pyramid


@functools.lru_cache(maxsize=1024)
def _get_cached_layout(height: int, width: int, plane_count: int) -> tuple[Array, int]:
    """Return a pyramid's octaves and its size in bytes."""
    octaves = np.empty(_MAX_OCTAVE_COUNT, OCTAVE_DTYPE)
    octave_count, byte_count = compute_pyramid_layout(height, width, plane_count, octaves)
    return octaves[:octave_count], byte_count


def allocate_pyramid(
    height: int, width: int, plane_count: int, scratch_name: str | None
) -> Pyramid:
    """Allocate a pyramid with uninitialized pixels.

    It uses this thread's scratch buffer `scratch_name`, and is then valid until that buffer's next
    use. If `scratch_name` is `None`, it owns its memory.
    """
    octaves, byte_count = _get_cached_layout(height, width, plane_count)
    if scratch_name:
        data = get_scratch_buffer(scratch_name, byte_count, np.uint8)
    else:
        data = allocate_aligned(byte_count, np.uint8)
    return Pyramid(data, octaves, plane_count, height, width)


def build_pyramid(pixels: Array, plane_count: int, scratch_name: str | None = None) -> Pyramid:
    """Build the pyramid of an image.

    Args:
        pixels: C-contiguous uint8, gray (height, width) or RGB (height, width, 3).
        plane_count: 1 for luma only, or 3 for luma and chroma.
        scratch_name: See `allocate_pyramid`.
    """
    pyramid = allocate_pyramid(pixels.shape[0], pixels.shape[1], plane_count, scratch_name)
    _fill_pyramid(ImageBuffer.from_array(pixels), pyramid)
    return pyramid


@jit_inline
def _store_luma_and_chroma(
    interleaved: Any,
    pixel_format: int,
    data: Array,
    offset: int,
    plane_stride: int,
    plane_count: int,
) -> None:
    """Convert a vector of 32 interleaved color pixels, and store them at `offset` in each plane.

    luma = (77 R + 150 G + 29 B) / 256, as in BT.601, and chroma = 128 + (B or R − luma) / 2.
    """
    red = cast(deinterleave(interleaved, 0, 3), np.uint16)
    green = cast(deinterleave(interleaved, 1, 3), np.uint16)
    blue = cast(deinterleave(interleaved, 2, 3), np.uint16)
    if pixel_format == BGR:
        red, blue = blue, red
    luma = (red * 77 + green * 150 + blue * 29 + 128) >> 8
    store(data, offset, cast(luma, np.uint8))
    if plane_count == 3:
        blue_chroma = (blue + 2 * CHROMA_OFFSET - luma) >> 1
        store(data, offset + plane_stride, cast(blue_chroma, np.uint8))
        red_chroma = (red + 2 * CHROMA_OFFSET - luma) >> 1
        store(data, offset + 2 * plane_stride, cast(red_chroma, np.uint8))


@jit_internal
def _convert_to_planes(image: ImageBuffer, data: Array, octave: Any, plane_count: int) -> None:
    """Write the luma and chroma planes of `image` to `octave`, 32 pixels at a time."""
    pixels = image.data
    width = octave.width
    plane_stride = octave.plane_stride
    spare_row = octave.start + octave.height * octave.pitch
    for y in range(octave.height):
        target_row = octave.start + y * octave.pitch
        source_row = y * image.row_stride
        if image.pixel_format != GRAY:
            for x in range(0, width, 32):
                source = source_row + 3 * x
                if source + 96 <= len(pixels):
                    interleaved = load(pixels, source, 96)
                else:  # The caller's buffer has no padding, so its tail is loaded from a copy.
                    for i in range(len(pixels) - source):
                        data[spare_row + i] = pixels[source + i]
                    interleaved = load(data, spare_row, 96)
                _store_luma_and_chroma(
                    interleaved, image.pixel_format, data, target_row + x, plane_stride, plane_count
                )
        else:
            tail_start = width - width % 32
            for x in range(0, tail_start, 32):
                store(data, target_row + x, load(pixels, source_row + x, 32))
            for x in range(tail_start, width):
                data[target_row + x] = pixels[source_row + x]
    if image.pixel_format == GRAY:
        chroma_stop = octave.start + plane_count * plane_stride
        fill_range(data, octave.start + plane_stride, chroma_stop, CHROMA_OFFSET)


@jit_internal
def downsample_octaves(data: Array, octaves: Array, plane_count: int) -> None:
    """Compute all octaves from octave 0 by rounded 2×2 means, and write their border pixels."""
    for index in range(len(octaves)):
        fine = octaves[index]
        for plane in range(plane_count):
            fine_start = fine.start + plane * fine.plane_stride
            for y in range(fine.height):
                row_start = fine_start + y * fine.pitch
                data[row_start - 1] = data[row_start]
                data[row_start + fine.width] = data[row_start + fine.width - 1]
            if index + 1 == len(octaves):
                continue
            coarse = octaves[index + 1]
            coarse_start = coarse.start + plane * coarse.plane_stride
            coarse_pitch = coarse.pitch
            coarse_width = coarse.width
            for y in range(coarse.height):
                upper_start = fine_start + 2 * y * fine.pitch
                lower_start = fine_start + min(2 * y + 1, fine.height - 1) * fine.pitch
                for x in range(0, coarse_width, 32):
                    # Each uint16 lane holds two horizontally adjacent pixels.
                    upper = view(load(data, upper_start + 2 * x, 64), np.uint16)
                    lower = view(load(data, lower_start + 2 * x, 64), np.uint16)
                    mean = ((upper & 255) + (upper >> 8) + (lower & 255) + (lower >> 8) + 2) >> 2
                    store(data, coarse_start + y * coarse_pitch + x, cast(mean, np.uint8))


@jit_kernel
def _fill_pyramid(image: ImageBuffer, pyramid: Pyramid) -> None:
    _convert_to_planes(image, pyramid.data, pyramid.octaves[0], pyramid.plane_count)
    downsample_octaves(pyramid.data, pyramid.octaves, pyramid.plane_count)
