"""Random boxes and a NumPy reference implementation of IoU."""

import numpy as np

from fewparts.ops.boxes import cxcywh_to_xyxy, get_box_areas


def generate_boxes(rng, count):
    """Return boxes of 3 to 90 pixels per side, centered in a 200-pixel square."""
    return cxcywh_to_xyxy(rng.uniform(0, 200, (count, 2)), np.exp(rng.uniform(1, 4.5, (count, 2))))


def compute_iou_matrix(boxes, other_boxes, use_ioa=False):
    top_left = np.maximum(boxes[:, None, :2], other_boxes[:, :2])
    bottom_right = np.minimum(boxes[:, None, 2:], other_boxes[:, 2:])
    intersections = (bottom_right - top_left).clip(0).prod(axis=2)
    areas = get_box_areas(boxes)[:, None]
    if use_ioa:
        return intersections / areas
    return intersections / (areas + get_box_areas(other_boxes) - intersections)
