"""A color descriptor that tells an object from its neighbors: the mean RGB of four bands.

The classifier's hidden layer is not used as an embedding. It is trained to make all objects of a
class alike, and distinguishes two people less well than this descriptor does.
"""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel

_BAND_COUNT = 4  # Horizontal bands, from top to bottom.
_ROWS_PER_BAND = 3
_COLUMNS_PER_BAND = 4
DESCRIPTOR_LENGTH = 3 * _BAND_COUNT
# The weight of chroma relative to brightness, which varies more with shade and pose.
_CHROMA_WEIGHT = 3.0


def extract_color_descriptors(pixels: Array, boxes: Array) -> Array:
    """Return the mean RGB of each band of each box, as uint8 (n, DESCRIPTOR_LENGTH).

    Only the middle of a box's width is sampled, where there is least background.

    Args:
        pixels: uint8 (height, width) or (height, width, 3).
        boxes: float32 (n, 4), xyxy, inside the image.
    """
    descriptors = np.empty((len(boxes), DESCRIPTOR_LENGTH), np.uint8)
    _sample_band_colors(np.ascontiguousarray(np.atleast_3d(pixels)), boxes, descriptors)
    return descriptors


@jit_kernel
def _sample_band_colors(pixels: Array, boxes: Array, descriptors: Array) -> None:
    height, width, channel_count = pixels.shape
    for i in range(len(boxes)):
        box_width = boxes[i, 2] - boxes[i, 0]
        box_height = boxes[i, 3] - boxes[i, 1]
        for component in range(DESCRIPTOR_LENGTH):
            band = component // 3
            channel = component % 3 % channel_count
            total = 0
            for row in range(band * _ROWS_PER_BAND, (band + 1) * _ROWS_PER_BAND):
                y = boxes[i, 1] + box_height * (row + 1) / (_BAND_COUNT * _ROWS_PER_BAND + 1)
                for column in range(_COLUMNS_PER_BAND):
                    x = boxes[i, 0] + box_width * (column + 3.5) / 10  # 35 % to 65 % of the width.
                    total += pixels[min(int(y), height - 1), min(int(x), width - 1), channel]
            descriptors[i, component] = total // (_ROWS_PER_BAND * _COLUMNS_PER_BAND)


@jit_inline
def compute_color_distance(first: Array, second: Array) -> float:
    """Return the mean squared difference of two descriptors, in squared gray levels.

    Each band contributes its brightness difference and three weighted chroma differences.
    """
    total = 0.0
    for band_offset in range(0, DESCRIPTOR_LENGTH, 3):
        brightness_difference = 0.0
        for i in range(band_offset, band_offset + 3):
            brightness_difference += (float(first[i]) - second[i]) / 3
        total += brightness_difference**2
        for i in range(band_offset, band_offset + 3):
            total += (_CHROMA_WEIGHT * (float(first[i]) - second[i] - brightness_difference)) ** 2
    return total / (DESCRIPTOR_LENGTH + _BAND_COUNT)
