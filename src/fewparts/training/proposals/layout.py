"""The choice of window shapes and scales from the sizes of the labeled boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fewparts.inference.proposals.channel_features import CELL_SIZES, ChannelFeatures
from fewparts.inference.proposals.levels import WindowShape
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import get_box_areas, get_box_sizes

# The cells that an object covers. More resolves finer shape, but small objects then need smaller
# cells, which cost time.
_OBJECT_CELL_COUNT = 36
_SIDE_CELL_RANGE = (2, 32)  # The limits of an object's rows, and of its columns.
_CONTEXT_CELLS = 2  # The window's margin around the object.
_CROP_CONTEXT_CELLS = 1  # The margin when training on crops, which show no context.
# The smallest cell size that rounds to 4 pixels, which is a size that halves exactly.
_MIN_DOWNSCALED_CELL_PIXELS = (3 * 4) ** 0.5
_MAX_SIZE_RATIO = 1.6  # The largest scanned size, as a multiple of the largest label's.


@dataclass(frozen=True, kw_only=True)
class DetectorLayout:
    """The part of the shared features that one `WindowDetector` reads.

    Attributes:
        scale_indices: The scales of the features that it runs on.
        window_offset: The (row, column) of its window within the shared window, in cells.
        window: The shape of its window.
        box_scale: Its box's (width, height), as multiples of the shared box's.
    """

    scale_indices: tuple[int, ...]
    window_offset: tuple[int, int]
    window: WindowShape
    box_scale: tuple[float, float]


class _ObjectGrid(NamedTuple):
    """The cells that one group's objects cover, and the range of `CELL_SIZES` that they need."""

    row_count: int
    column_count: int
    first_scale: int
    last_scale: int


def count_skippable_octaves(boxes: Array) -> int:
    """Return how often images can be halved while the smallest of `boxes` keep enough pixels."""
    cell_size = _choose_min_cell_size(np.sqrt(get_box_areas(boxes) / _OBJECT_CELL_COUNT))
    return max(int(np.log2(cell_size / _MIN_DOWNSCALED_CELL_PIXELS)), 0)


def choose_feature_layout(
    boxes_by_group: Sequence[Array], *, has_color: bool, is_from_crops: bool
) -> tuple[ChannelFeatures, list[DetectorLayout]]:
    """Return the features that all detectors share, and each detector's layout on them.

    Args:
        boxes_by_group: The labeled boxes of each detector, (n, 4).
        has_color: Whether to include the chroma channels.
        is_from_crops: Whether the objects are pasted crops. Those say nothing about context or
            about how large objects get, so every larger scale is scanned.
    """
    cell_sizes = np.sqrt(get_box_areas(np.vstack(boxes_by_group)) / _OBJECT_CELL_COUNT)
    min_cell_size = min(_choose_min_cell_size(cell_sizes), 2)
    grids = [_choose_object_grid(boxes, min_cell_size) for boxes in boxes_by_group]
    box_rows = min(grid.row_count for grid in grids)
    box_columns = min(grid.column_count for grid in grids)
    first_scale = min(grid.first_scale for grid in grids)
    last_scale = max(grid.last_scale for grid in grids)
    stop_scale = len(CELL_SIZES) if is_from_crops else last_scale + 1
    context_cells = _CROP_CONTEXT_CELLS if is_from_crops else _CONTEXT_CELLS
    # The (rows, columns) by which each detector's box exceeds the shared box on every side.
    margins = [
        ((grid.row_count - box_rows + 1) // 2, (grid.column_count - box_columns + 1) // 2)
        for grid in grids
    ]
    max_margin = max(map(max, margins))
    features = ChannelFeatures(
        box_rows=box_rows,
        box_columns=box_columns,
        context_cells=context_cells + max_margin,
        first_scale=first_scale,
        stop_scale=stop_scale,
        size_range=(first_scale, first_scale if is_from_crops else last_scale),
        has_color=has_color,
    )
    layouts = []
    for grid, (row_margin, column_margin) in zip(grids, margins, strict=True):
        grid_stop = stop_scale if is_from_crops else grid.last_scale + 1
        layout = DetectorLayout(
            scale_indices=tuple(range(grid.first_scale - first_scale, grid_stop - first_scale)),
            window_offset=(max_margin - row_margin, max_margin - column_margin),
            window=WindowShape(
                features.window.channel_count,
                box_rows + 2 * (context_cells + row_margin),
                box_columns + 2 * (context_cells + column_margin),
            ),
            box_scale=(grid.column_count / box_columns, grid.row_count / box_rows),
        )
        layouts.append(layout)
    return features, layouts


def _choose_min_cell_size(cell_sizes: Array) -> float:
    """Return the smallest cell size to scan, in pixels, given each object's ideal cell size."""
    # One-pixel cells triple the cost of a scan, so a few tiny labels are not enough to enable them.
    lower_limit = 1 if np.quantile(cell_sizes, 0.15) < 1.4 else 2
    return max(np.quantile(cell_sizes, 0.02) * 0.8, lower_limit)


def _choose_object_grid(boxes: Array, min_cell_size: float) -> _ObjectGrid:
    widths, heights = get_box_sizes(boxes).T
    aspect = float(np.median(widths / heights))
    row_count = int(np.clip(round((_OBJECT_CELL_COUNT / aspect) ** 0.5), *_SIDE_CELL_RANGE))
    column_count = int(np.clip(round(row_count * aspect), *_SIDE_CELL_RANGE))
    cell_sizes = np.sqrt(get_box_areas(boxes) / (row_count * column_count))
    smallest_size = max(_choose_min_cell_size(cell_sizes), min_cell_size)
    largest_size = max(cell_sizes.max() * _MAX_SIZE_RATIO, smallest_size)
    return _ObjectGrid(
        row_count=row_count,
        column_count=column_count,
        first_scale=_find_nearest_scale(smallest_size),
        last_scale=_find_nearest_scale(largest_size),
    )


def _find_nearest_scale(cell_size: float) -> int:
    """Return the index of the entry of `CELL_SIZES` with the ratio to `cell_size` nearest to 1."""
    return int(np.abs(np.log(np.divide(CELL_SIZES, cell_size))).argmin())
