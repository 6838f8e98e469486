"""Box geometry.

A box is (x1, y1, x2, y2) in pixels, and `boxes` is an (n, 4) array. Box deltas are the usual R-CNN
parameterization, described in `fewparts.ops.columns`. Functions decorated with `jit_inline` work on
single boxes and can only be called from kernels.
"""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.kernels.math import exp
from fewparts.ops.columns import DELTA_LOG_WIDTH, DELTA_X


def get_box_sizes(boxes: Array) -> Array:
    """Return the (n, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def get_box_centers(boxes: Array) -> Array:
    """Return the (n, 2) x and y coordinates of the centers."""
    return (boxes[:, :2] + boxes[:, 2:]) * 0.5


def get_box_areas(boxes: Array) -> Array:
    """Return the (n,) areas."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def cxcywh_to_xyxy(centers: Array, sizes: Array) -> Array:
    """Convert (n, 2) centers and (n, 2) widths and heights to float32 boxes."""
    return np.concatenate([centers - sizes * 0.5, centers + sizes * 0.5], axis=1, dtype=np.float32)


def clip_boxes(boxes: Array, height: float, width: float) -> Array:
    """Return a copy of `boxes` that is clipped to an image of the given size."""
    return np.minimum(np.maximum(boxes, 0), np.array([width, height, width, height], np.float32))


def encode_box_deltas(boxes: Array, target_boxes: Array) -> Array:
    """Return the (n, 4) deltas that move each box onto its target box."""
    sizes = get_box_sizes(boxes)
    shifts = (get_box_centers(target_boxes) - get_box_centers(boxes)) / sizes
    return np.hstack([shifts, np.log(get_box_sizes(target_boxes) / sizes)])


def apply_box_deltas(boxes: Array, deltas: Array, max_delta: float = 2) -> Array:
    """Return the float32 boxes moved by `deltas`, each of which is clamped to ±`max_delta`.

    This is the inverse of `encode_box_deltas`.
    """
    decoded_boxes = np.array(boxes, np.float32, order="C")
    _decode_boxes(decoded_boxes, np.ascontiguousarray(deltas, np.float32), float(max_delta))
    return decoded_boxes


def find_max_iou(boxes: Array, other_boxes: Array, use_ioa: bool = False) -> tuple[Array, Array]:
    """Find, for each box, the one of `other_boxes` that overlaps it most.

    Args:
        boxes: (n, 4) query boxes.
        other_boxes: (m, 4) boxes to search.
        use_ioa: Measure the intersection over the query box's area (IoA) instead of the IoU.

    Returns:
        The float32 (n,) largest overlaps, and their int64 (n,) indices into `other_boxes`. Both are
        0 for a box that overlaps none.
    """
    max_ious = np.zeros(len(boxes), np.float32)
    indices = np.zeros(len(boxes), np.int64)
    _fill_max_ious(
        np.ascontiguousarray(boxes, np.float32),
        np.ascontiguousarray(other_boxes, np.float32),
        use_ioa,
        max_ious,
        indices,
    )
    return max_ious, indices


def compute_elementwise_iou(boxes: Array, other_boxes: Array) -> Array:
    """Return the float32 (n,) IoU of each box with the same row of `other_boxes`."""
    ious = np.empty(len(boxes), np.float32)
    _fill_elementwise_ious(
        np.ascontiguousarray(boxes, np.float32), np.ascontiguousarray(other_boxes, np.float32), ious
    )
    return ious


@jit_inline
def compute_box_iou(box: Array, other_box: Array, use_ioa: bool) -> float:
    """Return the IoU of two boxes or, with `use_ioa`, the fraction of `box` inside `other_box`."""
    width = min(box[2], other_box[2]) - max(box[0], other_box[0])
    height = min(box[3], other_box[3]) - max(box[1], other_box[1])
    if not (width > 0 and height > 0):
        return 0.0
    intersection = width * height
    denominator = (box[2] - box[0]) * (box[3] - box[1])
    if not use_ioa:
        denominator += (other_box[2] - other_box[0]) * (other_box[3] - other_box[1]) - intersection
    return intersection / denominator


@jit_inline
def compute_iou(
    boxes: Array, index: int, other_boxes: Array, other_index: int, use_ioa: bool
) -> float:
    """Return `compute_box_iou` of `boxes[index]` and `other_boxes[other_index]`."""
    return compute_box_iou(boxes[index], other_boxes[other_index], use_ioa)


@jit_inline
def clip_box(box: Array, height: int, width: int) -> None:
    """Clip `box` in place to an image of the given size. A NaN coordinate becomes 0."""
    for coordinate in range(4):
        limit = height if coordinate & 1 else width
        box[coordinate] = min(box[coordinate], limit) if box[coordinate] > 0 else 0


@jit_inline
def copy_box(source: Array, destination: Array) -> None:
    """Copy four coordinates. A slice assignment would allocate memory, which kernels cannot."""
    for coordinate in range(4):
        destination[coordinate] = source[coordinate]


@jit_inline
def decode_box_axis(
    box: Array,
    axis: int,
    anchor_center: float,
    anchor_size: float,
    shift: float,
    log_scale: float,
    max_delta: float,
) -> None:
    """Set both edges of `box` along `axis` (0 for x, 1 for y) from an anchor and its two deltas."""
    center = anchor_center + min(max(shift, -max_delta), max_delta) * anchor_size
    half_size = anchor_size * exp(min(max(log_scale, -max_delta), max_delta)) / 2
    box[axis] = center - half_size
    box[axis + 2] = center + half_size


@jit_inline
def decode_box(box: Array, deltas: Array, max_delta: float) -> None:
    """Move `box` in place by `deltas`, each of which is clamped to ±`max_delta`."""
    for axis in range(2):
        low = np.float64(box[axis])
        high = np.float64(box[axis + 2])
        shift = deltas[DELTA_X + axis]
        log_scale = deltas[DELTA_LOG_WIDTH + axis]
        decode_box_axis(box, axis, (low + high) / 2, high - low, shift, log_scale, max_delta)


@jit_kernel
def _decode_boxes(boxes: Array, deltas: Array, max_delta: float) -> None:
    for i in range(len(boxes)):
        decode_box(boxes[i], deltas[i], max_delta)


@jit_kernel
def _fill_max_ious(
    boxes: Array, other_boxes: Array, use_ioa: bool, max_ious: Array, indices: Array
) -> None:
    for i in range(len(boxes)):
        for j in range(len(other_boxes)):
            iou = compute_iou(boxes, i, other_boxes, j, use_ioa)
            if iou > max_ious[i]:
                max_ious[i] = iou
                indices[i] = j


@jit_kernel
def _fill_elementwise_ious(boxes: Array, other_boxes: Array, ious: Array) -> None:
    for i in range(len(boxes)):
        ious[i] = compute_iou(boxes, i, other_boxes, i, False)
