"""Non-maximum suppression (NMS) with box voting."""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.kernels.workspace import (
    allocate_array,
    fill_range,
    get_workspace_offset,
    reset_workspace,
)
from fewparts.ops.boxes import compute_box_iou

_MIN_VOTE_WEIGHT = 1e-30  # Added to every weight, so that the weighted mean is always defined.
_VOTES_DTYPE = np.dtype([("weighted_xyxy", np.float64, 4), ("weight", np.float64)], align=True)


@jit_inline
def _get_cell_index(coordinate: float, cells_per_pixel: float, grid_size: int) -> int:
    """Return the grid row or column that contains `coordinate`, clamped to the grid."""
    position = coordinate * cells_per_pixel
    return int(min(position, grid_size - 1)) if position > 0 else 0


@jit_kernel
def apply_nms_with_voting(
    records: Array,
    order: Array,
    vote_weights: Array,
    iou_threshold: float,
    kept: Array,
    workspace: Array,
) -> int:
    """Apply greedy NMS, and replace each kept box by the weighted mean of its cluster.

    A cluster is a kept box and the boxes that it suppressed. Kept boxes are indexed by their
    centers in a uniform grid, which makes the cost linear in the number of boxes.

    Args:
        records: A structured array with a float32 (4,) field `xyxy`.
        order: The int64 indices of the records to process, highest score first. On return, it
            starts with the indices of the kept records.
        vote_weights: The float64 voting weight of each record.
        iou_threshold: A box is suppressed if its IoU with a kept box exceeds this value.
        kept: Output with the dtype of `records` and room for `len(order)` of them.
        workspace: Memory for temporary arrays.

    Returns:
        The number of records written to `kept`.
    """
    saved_offset = get_workspace_offset(workspace)
    grid_size = int(np.sqrt(np.float64(len(order)))) + 1
    # Each grid cell has a linked list of indices into `kept`, newest first, that ends with -1.
    list_heads = allocate_array(workspace, np.int32, grid_size * grid_size)
    next_in_list = allocate_array(workspace, np.int32, len(order))
    votes = allocate_array(workspace, _VOTES_DTYPE, len(order))
    fill_range(list_heads, 0, len(list_heads), -1)
    max_x = 1.0
    max_y = 1.0
    for i in order:
        max_x = max(max_x, records[i].xyxy[2])
        max_y = max(max_y, records[i].xyxy[3])
    scale_x = grid_size / max_x
    scale_y = grid_size / max_y
    # Two boxes whose centers are more box sizes apart than this have an IoU below the threshold.
    search_radius = (1 - iou_threshold) / (2 * iou_threshold)
    kept_count = 0
    for i in order:
        box = records[i].xyxy
        center_x = (box[0] + box[2]) / 2
        center_y = (box[1] + box[3]) / 2
        radius_x = search_radius * (box[2] - box[0])
        radius_y = search_radius * (box[3] - box[1])
        first_column = _get_cell_index(center_x - radius_x, scale_x, grid_size)
        last_column = _get_cell_index(center_x + radius_x, scale_x, grid_size)
        first_row = _get_cell_index(center_y - radius_y, scale_y, grid_size)
        last_row = _get_cell_index(center_y + radius_y, scale_y, grid_size)
        cluster = -1
        max_iou = iou_threshold
        for row in range(first_row, last_row + 1):
            for column in range(first_column, last_column + 1):
                neighbor = list_heads[row * grid_size + column]
                while neighbor >= 0:
                    iou = compute_box_iou(box, kept[neighbor].xyxy, False)
                    if iou > max_iou:
                        cluster = neighbor
                        max_iou = iou
                    neighbor = next_in_list[neighbor]
        if cluster < 0:
            cluster = kept_count
            kept_count += 1
            cell = _get_cell_index(center_y, scale_y, grid_size) * grid_size
            cell += _get_cell_index(center_x, scale_x, grid_size)
            next_in_list[cluster] = list_heads[cell]
            list_heads[cell] = cluster
            order[cluster] = i
            kept[cluster] = records[i]
            for coordinate in range(4):
                votes[cluster].weighted_xyxy[coordinate] = 0
            votes[cluster].weight = 0
        weight = vote_weights[i] + _MIN_VOTE_WEIGHT
        for coordinate in range(4):
            votes[cluster].weighted_xyxy[coordinate] += weight * box[coordinate]
        votes[cluster].weight += weight
    for i in range(kept_count):
        for coordinate in range(4):
            kept[i].xyxy[coordinate] = votes[i].weighted_xyxy[coordinate] / votes[i].weight
    reset_workspace(workspace, saved_offset)
    return kept_count
