"""Decide whether an object is truncated by the border of the image."""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import get_box_sizes

# A box that is nearer to the border than this fraction of its size counts as truncated. The margin
# allows for localization error; a wider one also flags whole objects near the border.
BORDER_MARGIN_FRACTION = 0.04


def find_truncated_boxes(
    boxes: Array, image_shape: tuple[int, int], roi: tuple[float, float, float, float] | None
) -> Array:
    """Return a mask (n,) of the boxes that touch the border of the image, or of `roi`.

    Args:
        boxes: xyxy boxes (n, 4), in pixels.
        image_shape: The image's height and width.
        roi: The xyxy region that was scanned; None for the whole image.
    """
    height, width = image_shape
    bounds = np.clip(roi or (0, 0, np.inf, np.inf), 0, (width, height, width, height))
    distances = np.minimum(boxes[:, :2] - bounds[:2], bounds[2:] - boxes[:, 2:])
    margins = np.maximum(BORDER_MARGIN_FRACTION * get_box_sizes(boxes), 1)
    return (distances < margins).any(axis=1)
