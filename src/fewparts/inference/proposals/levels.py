"""The geometry of the sliding-window scan: its levels, and the tiles that keep it in cache.

A scale is one window size. A level is one scale applied to one rectangle of one octave, and a tile
is the set of levels that share a rectangle. A level's features are uint8 feature maps with one
value per channel and cell, and a window is a block of cells.

Feature maps are stored flat, with a margin of zeros. Feature (channel, row, column) of window
(y, x) is at `start + channel × plane_stride + (y + row) × pitch + x + column`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_internal, jit_kernel, jitable
from fewparts.kernels.scratch import get_scratch_buffer
from fewparts.kernels.workspace import allocate_array, run_with_workspace
from fewparts.ops.boxes import cxcywh_to_xyxy
from fewparts.ops.columns import WINDOW_LEVEL, WINDOW_X, WINDOW_Y
from fewparts.ops.pyramid import Pyramid

# The side length of a tile in pixels, without its borders. A larger tile overflows the CPU cache,
# and smaller tiles compute more overlapping borders.
MAX_TILE_SIZE = 960
NO_TILING = 0  # As a tile size: lay out the feature maps of all levels in one buffer.
MAX_SCANNED_OCTAVES = 14

LEVEL_DTYPE = np.dtype(
    [
        # These five are copied from the level's `Scale`.
        ("octave", np.int64),
        ("cell_stride", np.int64),
        ("cell_width", np.int64),
        ("cell_height", np.int64),
        ("size_feature", np.int64),
        ("scale_index", np.int64),
        # The rectangle, in pixels of the octave.
        ("left", np.int64),
        ("top", np.int64),
        ("width", np.int64),
        ("height", np.int64),
        ("tile_level_count", np.int64),  # The number of consecutive levels on this rectangle.
        # The size of the feature maps in cells, and their layout in the buffer.
        ("columns", np.int64),
        ("rows", np.int64),
        ("start", np.int64),  # The offset of the first channel, including its margin.
        ("first_cell", np.int64),  # The offset of cell (0, 0) of the first channel.
        ("pitch", np.int64),
        ("plane_stride", np.int64),
        # The level reports the windows with x0 <= x < x1 and y0 <= y < y1.
        ("x0", np.int64),
        ("x1", np.int64),
        ("y0", np.int64),
        ("y1", np.int64),
        # The anchor box of window (y, x) lies at (center_x + x × stride, center_y + y × stride).
        # That is its center. These five are in pixels of octave 0.
        ("center_x", np.float64),
        ("center_y", np.float64),
        ("stride", np.float64),
        ("box_width", np.float64),
        ("box_height", np.float64),
    ]
)


class Scale(NamedTuple):
    """One window size. Lengths are in pixels of the octave.

    Attributes:
        octave: The pyramid octave on which the features are computed.
        cell_stride: The distance between adjacent cells, and so between adjacent windows.
        cell_width: The width of a cell.
        cell_height: The height of a cell.
        size_feature: The value of the constant channel that tells the trees the scale.
        box_width: The width of a window's anchor box.
        box_height: The height of a window's anchor box.
    """

    octave: int
    cell_stride: int
    cell_width: int
    cell_height: int
    size_feature: int
    box_width: float
    box_height: float


# `Scale` as a record that kernels can read.
SCALE_DTYPE = np.dtype(list(Scale.__annotations__.items()))


class WindowShape(NamedTuple):
    """The shape of a window's features. The height and width are in cells."""

    channel_count: int
    height: int
    width: int


class FeatureExtractor(Protocol):
    """What the scan needs from `ChannelFeatures` or `HistogramFeatures`."""

    @property
    def scale_table(self) -> Array:
        """The scales, as `SCALE_DTYPE` records."""

    @property
    def window(self) -> WindowShape:
        """The shape of a window's features."""

    @property
    def compute_features(self) -> Any:
        """The kernel `(pyramid, levels, feature_maps, workspace)` that fills `feature_maps`."""


class _AxisLayout(NamedTuple):
    """A level's geometry along one axis. Pixels are those of the octave."""

    first_pixel: int
    pixel_count: int
    cell_count: int
    first_window: int
    stop_window: int
    window_center: float  # The center of window 0.


def windows_to_boxes(levels: Array, windows: Array) -> Array:
    """Return the float32 (n, 4) anchor boxes of windows, given as (level, y, x) rows."""
    level_indices = windows[:, WINDOW_LEVEL]
    origins = np.column_stack([levels["center_x"], levels["center_y"]])[level_indices]
    sizes = np.column_stack([levels["box_width"], levels["box_height"]])[level_indices]
    strides = levels["stride"][level_indices, None]
    return cxcywh_to_xyxy(origins + windows[:, [WINDOW_X, WINDOW_Y]] * strides, sizes)


@jit_inline
def _round_up(length: int, multiple: int) -> int:
    return (length + multiple - 1) // multiple * multiple


@jit_inline
def _compute_tile_length(length: int, alignment: int, border: int, max_tile_size: int) -> int:
    """Split an axis into equal tiles, and return their length without the borders."""
    max_length = max(max_tile_size, 4 * border)
    tile_count = (length + max_length - 1) // max_length
    return _round_up((length + tile_count - 1) // tile_count, alignment)


@jit_internal
def _compute_axis_layout(
    tile_start: int,
    tile_length: int,
    border: int,
    octave_length: int,
    cell_stride: int,
    cell_size: int,
    window_cells: int,
) -> _AxisLayout:
    """Return the geometry of one level along one axis of a tile."""
    first_pixel = max(tile_start - border, 0)
    tile_stop = min(tile_start + tile_length, octave_length)
    pixel_count = min(tile_start + tile_length + border, octave_length) - first_pixel
    cell_count = (pixel_count - cell_size) // cell_stride + 1
    first_window = (tile_start - first_pixel) // cell_stride
    # Windows may be centered anywhere in the image, so that truncated objects are detected too.
    stop_window = cell_count + 1 - window_cells % 2
    if tile_stop < octave_length:
        stop_window = min((tile_stop - first_pixel) // cell_stride, stop_window)
    center_in_cells = window_cells / 2 - window_cells // 2 - 0.5
    center = first_pixel + center_in_cells * cell_stride + cell_size / 2
    return _AxisLayout(first_pixel, pixel_count, cell_count, first_window, stop_window, center)


@jit_inline
def _has_windows(layout: _AxisLayout) -> bool:
    return layout.cell_count > 0 and layout.stop_window > layout.first_window


@jit_inline
def _is_scale_scanned(scale: Any, octave: int, height: int, width: int) -> bool:
    """Return whether `scale` is on `octave`, and half of its box fits in the image on both axes."""
    half_scale = (1 << octave) / 2
    fits_image = scale.box_height * half_scale <= height and scale.box_width * half_scale <= width
    return scale.octave == octave and fits_image


@jit_internal
def _fill_level(
    level: Any,
    scale: Any,
    x_layout: _AxisLayout,
    y_layout: _AxisLayout,
    window: WindowShape,
    start: int,
) -> int:
    """Fill the record of a level whose feature maps begin at `start`, and return their end."""
    level.octave = scale.octave
    level.cell_stride = scale.cell_stride
    level.cell_width = scale.cell_width
    level.cell_height = scale.cell_height
    level.size_feature = scale.size_feature
    level.left = x_layout.first_pixel
    level.top = y_layout.first_pixel
    level.width = x_layout.pixel_count
    level.height = y_layout.pixel_count
    level.columns = x_layout.cell_count
    level.rows = y_layout.cell_count
    level.x0 = x_layout.first_window
    level.x1 = x_layout.stop_window
    level.y0 = y_layout.first_window
    level.y1 = y_layout.stop_window
    octave_scale = 1 << scale.octave
    level.center_x = x_layout.window_center * octave_scale
    level.center_y = y_layout.window_center * octave_scale
    level.stride = scale.cell_stride * octave_scale
    level.box_width = scale.box_width * octave_scale
    level.box_height = scale.box_height * octave_scale
    # A row's right margin is also the next row's left margin.
    level.pitch = level.columns + window.width // 2
    # The 128 bytes are for the cascade's SIMD loads, which run past the last window.
    level.plane_stride = (level.rows + window.height + 1) * level.pitch + window.width + 128
    level.start = start
    level.first_cell = start + window.height // 2 * level.pitch + window.width // 2
    return start + level.plane_stride * window.channel_count


@jit_kernel
def compute_level_layout(
    scales: Array, window: WindowShape, height: int, width: int, max_tile_size: int, levels: Array
) -> tuple[int, int]:
    """Lay out the levels of an image, so that every window is reported by exactly one.

    Args:
        scales: `SCALE_DTYPE` records.
        window: The shape of a window's features.
        height: The image's height in pixels.
        width: The image's width in pixels.
        max_tile_size: The approximate side length of a tile in pixels, or `NO_TILING`. Each tile's
            feature maps start at offset 0, so tiles reuse one buffer.
        levels: Output, at least one `LEVEL_DTYPE` record. Levels that do not fit overwrite the last
            record, so one record is enough to count them.

    Returns:
        The number of levels, and the size in bytes of the largest tile's feature maps.
    """
    is_tiled = max_tile_size != NO_TILING
    tile_size = max_tile_size if is_tiled else max(height, width)
    border_cells = max(window.height, window.width) // 2 + 2
    level_count = 0
    offset = 0
    max_tile_bytes = 0
    for octave in range(MAX_SCANNED_OCTAVES):
        # Tiles are aligned to every cell stride, and overlap enough for every window's features.
        alignment = 1
        border = 0
        for scale in scales:
            if _is_scale_scanned(scale, octave, height, width):
                alignment *= scale.cell_stride // math.gcd(alignment, scale.cell_stride)
                cell_size = max(scale.cell_width, scale.cell_height)
                border = max(border, border_cells * scale.cell_stride + cell_size)
        if not border:
            continue
        border = _round_up(border, alignment)
        octave_height = ((height - 1) >> octave) + 1
        octave_width = ((width - 1) >> octave) + 1
        tile_height = _compute_tile_length(octave_height, alignment, border, tile_size)
        tile_width = _compute_tile_length(octave_width, alignment, border, tile_size)
        for top in range(0, octave_height, tile_height):
            for left in range(0, octave_width, tile_width):
                first_level = level_count
                if is_tiled:
                    offset = 0
                for scale_index, scale in enumerate(scales):
                    if not _is_scale_scanned(scale, octave, height, width):
                        continue
                    stride = scale.cell_stride
                    x_layout = _compute_axis_layout(
                        left,
                        tile_width,
                        border,
                        octave_width,
                        stride,
                        scale.cell_width,
                        window.width,
                    )
                    y_layout = _compute_axis_layout(
                        top,
                        tile_height,
                        border,
                        octave_height,
                        stride,
                        scale.cell_height,
                        window.height,
                    )
                    if _has_windows(x_layout) and _has_windows(y_layout):
                        level = levels[min(level_count, len(levels) - 1)]
                        level.scale_index = scale_index
                        offset = _fill_level(level, scale, x_layout, y_layout, window, offset)
                        level_count += 1
                for level in levels[first_level:level_count]:
                    level.tile_level_count = level_count - first_level
                max_tile_bytes = max(max_tile_bytes, offset)
    return level_count, max_tile_bytes


@jitable
def allocate_levels(
    features: FeatureExtractor, pyramid: Pyramid, max_tile_size: int, workspace: Array
) -> tuple[Array, int]:
    """Return the levels of `pyramid`, and the size in bytes of the largest tile's feature maps."""
    scales = features.scale_table
    window = features.window
    levels = allocate_array(workspace, LEVEL_DTYPE, 1)
    level_count, _ = compute_level_layout(
        scales, window, pyramid.height, pyramid.width, max_tile_size, levels
    )
    levels = allocate_array(workspace, LEVEL_DTYPE, level_count + 1)  # Never empty.
    _, tile_bytes = compute_level_layout(
        scales, window, pyramid.height, pyramid.width, max_tile_size, levels
    )
    return levels[:level_count], tile_bytes


def compute_image_features(features: FeatureExtractor, pyramid: Pyramid) -> tuple[Array, Array]:
    """Return the feature maps of a whole image, without tiling, and their levels.

    The feature maps are in a scratch buffer that this thread's next call overwrites.
    """
    levels, byte_count = run_with_workspace(allocate_levels, features, pyramid, NO_TILING)
    feature_maps = get_scratch_buffer("feature_maps", byte_count, np.uint8)
    run_with_workspace(features.compute_features, pyramid, levels, feature_maps)
    return feature_maps, levels


def select_levels(
    levels: Array, scale_indices: Sequence[int], box_scale: tuple[float, float]
) -> Array:
    """Copy the levels of the given scales, and multiply their anchor sizes by `box_scale`."""
    selected = levels[np.isin(levels["scale_index"], scale_indices)]
    selected["box_width"] *= box_scale[0]
    selected["box_height"] *= box_scale[1]
    return selected


def count_windows(levels: Array) -> int:
    """Return the total number of windows that `levels` report."""
    return int(((levels["x1"] - levels["x0"]) * (levels["y1"] - levels["y0"])).sum())
