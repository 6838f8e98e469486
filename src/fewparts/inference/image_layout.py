"""Judge from an image's shape, margins and seams whether it is a resized frame.

Detectors tolerate a wrong scale well enough that their confidence separates the two cases only
weakly, but resizing a frame, and cropping, padding or joining frames, leave different traces.
"""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_internal, jit_kernel
from fewparts.ops.pyramid import Pyramid

# Width over height, for the formats to which cameras and dataset tools stretch a frame.
_COMMON_ASPECT_RATIOS = (1.0, 11 / 9, 5 / 4, 4 / 3, 22 / 15, 3 / 2, 16 / 10, 5 / 3, 16 / 9)
_ASPECT_TOLERANCE = 1.02  # Allows for sides that are rounded to a multiple of 8 or 16.
_MARGIN_TOLERANCE_LEVELS = 3  # The variation in a margin's row or column, from compression.
_MAX_PADDED_CONTENT_FRACTION = 0.8  # An image with more content than this has no margin.
# A seam's mean step is this many times that of every line up to this many pixels away. The radius
# includes the next boundary of a JPEG block, which is a weak seam too.
_MIN_SEAM_CONTRAST = 1.5
_SEAM_RADIUS = 16


@jit_kernel
def is_native_layout(
    pyramid: Pyramid, training_shape: tuple[int, int], size_tolerance: float
) -> bool:
    """Return whether an image looks like a crop, a mosaic or a padded frame.

    Args:
        pyramid: An image whose size differs from the training images'.
        training_shape: The height and width of the training images.
        size_tolerance: Content within this ratio of the training size is one frame.
    """
    training_height, training_width = training_shape
    x1, y1, x2, y2 = _find_content_box(pyramid)
    width = max(x2 - x1, 1)
    height = max(y2 - y1, 1)
    has_training_width = _is_close(width, training_width, size_tolerance)
    if has_training_width and _is_close(height, training_height, size_tolerance):
        return True
    if _has_mosaic_seams(pyramid, training_height, training_width):
        return True
    if has_same_aspect((pyramid.height, pyramid.width), training_shape):
        return False
    if width * height < _MAX_PADDED_CONTENT_FRACTION * pyramid.width * pyramid.height:
        # Content of the training images' shape, but not of their size, is a letterboxed frame.
        return not has_same_aspect((height, width), training_shape)
    if min(width / training_width, height / training_height) > size_tolerance:
        return False  # Too large to be a crop or a strip of a frame, so it may be a stretched one.
    aspect = pyramid.width / pyramid.height
    landscape_aspect = aspect if training_width >= training_height else 1 / aspect
    for common_aspect in _COMMON_ASPECT_RATIOS:
        if _is_close(landscape_aspect, common_aspect, _ASPECT_TOLERANCE):
            return False
    return True


@jit_kernel
def has_same_aspect(shape: tuple[int, int], other_shape: tuple[int, int]) -> bool:
    """Return whether two (height, width) shapes have the same aspect ratio, up to rounding."""
    return _is_close(shape[0] * other_shape[1], shape[1] * other_shape[0], _ASPECT_TOLERANCE)


@jit_internal
def _is_close(first: float, second: float, max_ratio: float) -> bool:
    return first <= second * max_ratio and second <= first * max_ratio


@jit_internal
def _find_content_box(pyramid: Pyramid) -> tuple[int, int, int, int]:
    """Return the xyxy box that remains without the uniform rows and columns at the border."""
    start = pyramid.octaves[0].start
    pitch = pyramid.octaves[0].pitch
    y1, y2 = _trim_uniform_lines(pyramid.data, start, pitch, pyramid.height, 1, pyramid.width)
    x1, x2 = _trim_uniform_lines(pyramid.data, start + y1 * pitch, 1, pyramid.width, pitch, y2 - y1)
    return x1, y1, x2, y2


@jit_internal
def _trim_uniform_lines(
    data: Array, start: int, line_stride: int, line_count: int, pixel_stride: int, pixel_count: int
) -> tuple[int, int]:
    """Return the range of rows or columns between the uniform ones at either end."""
    first = 0
    stop = line_count
    while first < stop and _is_uniform(
        data, start + first * line_stride, pixel_stride, pixel_count
    ):
        first += 1
    while first < stop and _is_uniform(
        data, start + (stop - 1) * line_stride, pixel_stride, pixel_count
    ):
        stop -= 1
    return first, stop


@jit_internal
def _is_uniform(data: Array, start: int, stride: int, count: int) -> bool:
    for index in range(count):
        difference = np.int64(data[start + index * stride]) - np.int64(data[start])
        if abs(difference) > _MARGIN_TOLERANCE_LEVELS:
            return False
    return True


@jit_internal
def _has_mosaic_seams(pyramid: Pyramid, tile_height: int, tile_width: int) -> bool:
    """Return whether the image has a seam after its first tile, in each direction that has one."""
    data = pyramid.data
    start = pyramid.octaves[0].start
    pitch = pyramid.octaves[0].pitch
    has_columns = _SEAM_RADIUS < tile_width < pyramid.width - _SEAM_RADIUS
    has_rows = _SEAM_RADIUS < tile_height < pyramid.height - _SEAM_RADIUS
    if has_columns and not _is_seam(data, start + tile_width, 1, pitch, pyramid.height):
        return False
    if has_rows and not _is_seam(data, start + tile_height * pitch, pitch, 1, pyramid.width):
        return False
    return has_columns or has_rows


@jit_internal
def _is_seam(
    data: Array, start: int, line_stride: int, pixel_stride: int, pixel_count: int
) -> bool:
    """Return whether the step before the line at `start` is much larger than those nearby."""
    seam_step = 0
    max_nearby_step = 0
    for offset in range(-_SEAM_RADIUS, _SEAM_RADIUS + 1):
        step = 0
        for pixel in range(pixel_count):
            index = start + offset * line_stride + pixel * pixel_stride
            step += int(abs(np.int64(data[index]) - np.int64(data[index - line_stride])))
        if offset == 0:
            seam_step = step
        elif abs(offset) > 2:  # The border of a frame often has a dark or bright line.
            max_nearby_step = max(max_nearby_step, step)
    return seam_step > _MIN_SEAM_CONTRAST * max_nearby_step
