"""Aggregated channel features (ACF): brightness, gradients and color, averaged over square cells.

The features come from an integral histogram whose bins are luma, gradient magnitude, six gradient
orientations and, for color, two chroma planes. It is integrated vertically only. A strip is the sum
of one bin over a cell's columns and all rows above, so two strips' difference is a cell's sum.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fewparts.inference.proposals.integral_histogram import accumulate_columns, sum_adjacent_columns
from fewparts.inference.proposals.levels import SCALE_DTYPE, Scale, WindowShape
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_internal, jit_kernel
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.simd import cast, full, load, maximum, minimum, sqrt, store
from fewparts.kernels.workspace import (
    allocate_array,
    fill_range,
    get_workspace_offset,
    reset_workspace,
)
from fewparts.ops.pyramid import CHROMA_OFFSET, Pyramid
from fewparts.ops.validation import check_range

# Cell sizes in pixels, about two per octave. Each is 1, 2, 3, 4 or 6 pixels of some octave.
CELL_SIZES = (1, 2, 3, *(base << octave for octave in range(12) for base in (4, 6)))
# The feature channels in order, as reports name them. A gray model lacks the last two.
CHANNEL_NAMES = (
    *("size", "brightness", "contrast", "edges"),
    *(f"edges at {(90 - 30 * index) % 180}°" for index in range(6)),
    *("blue", "red"),
)
_SIZE_CHANNEL = 0
_BRIGHTNESS_CHANNEL = 1
_CONTRAST_CHANNEL = 2
_MAGNITUDE_CHANNEL = 3
# The size and contrast channels have no bin, so from the magnitude on, bin b is channel b + 2.
_DERIVED_CHANNEL_COUNT = 2

_LUMA_BIN = 0
_MAGNITUDE_BIN = 1
_FIRST_ORIENTATION_BIN = 2
_FIRST_CHROMA_BIN = 8

# Rows of strips in a level's ring buffer: a cell's two, and one on each side for its neighborhood.
_RING_ROWS = 4
_RING_PADDING = 32  # Zeros before a ring buffer, which the first cell reads as its left neighbor.
_LANE_INDICES = np.arange(32, dtype=np.float32)


class _Buffers(NamedTuple):
    """The temporary arrays of one tile."""

    column_sums: Array  # uint16 [bin, x], with `column_pitch` elements per bin.
    strips: Array  # uint16 [level, ring row, bin, cell column]
    bin_count: int
    column_pitch: int


@dataclass(frozen=True, eq=False)
class ChannelFeatures(PackedStruct):
    """The default feature extractor of the proposal generator.

    Attributes:
        box_rows: The height of an anchor box, in cells.
        box_columns: The width of an anchor box, in cells.
        context_cells: The number of cells that the window adds on every side of the anchor box.
        first_scale: The scanned cell sizes are `CELL_SIZES[first_scale:stop_scale]`.
        stop_scale: See `first_scale`.
        size_range: The size channel holds the cell size's index, clamped to this inclusive range.
        has_color: Whether to compute the two chroma channels.
        noise_floor: Gray levels added to the local mean gradient magnitude before normalizing by
            it, so that noise in flat areas is not amplified.
        gains: The factors that scale four kinds of channel to 8 bits: contrast, the square root of
            the gradient magnitude, orientation and chroma.
    """

    PACKED_FIELDS = ("scale_table", "window", "noise_floor", "gains")

    box_rows: int
    box_columns: int
    context_cells: int
    first_scale: int
    stop_scale: int
    size_range: tuple[int, int]
    has_color: bool
    noise_floor: float = 2.0
    gains: tuple[float, float, float, float] = (80.0, 20.0, 128.0, 3.0)

    def __post_init__(self) -> None:
        name = "ChannelFeatures"
        check_range(f"{name}.box_rows", self.box_rows, 1, 64)
        check_range(f"{name}.box_columns", self.box_columns, 1, 64)
        check_range(f"{name}.context_cells", self.context_cells, 0, 24)
        check_range(f"{name}.stop_scale", self.stop_scale, 1, len(CELL_SIZES))
        check_range(f"{name}.first_scale", self.first_scale, 0, self.stop_scale, "[)")
        check_range(f"{name}.size_range[1]", self.size_range[1], 0, len(CELL_SIZES), "[)")
        check_range(f"{name}.size_range[0]", self.size_range[0], 0, self.size_range[1])
        check_range(f"{name}.noise_floor", self.noise_floor, 0, 1e4, "()")
        for index, gain in enumerate(self.gains):
            check_range(f"{name}.gains[{index}]", gain, 0, 1e4, "()")

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that the features read."""
        return 3 if self.has_color else 1

    @cached_property
    def window(self) -> WindowShape:
        """The shape of a window's features."""
        chroma_count = self.plane_count - 1
        return WindowShape(
            channel_count=_DERIVED_CHANNEL_COUNT + _FIRST_CHROMA_BIN + chroma_count,
            height=self.box_rows + 2 * self.context_cells,
            width=self.box_columns + 2 * self.context_cells,
        )

    @cached_property
    def scales(self) -> tuple[Scale, ...]:
        """The scanned scales, smallest first."""
        min_size_index, max_size_index = self.size_range
        scales = []
        for size_index in range(self.first_scale, self.stop_scale):
            octave = max(size_index - 3, 0) // 2
            cell_size = CELL_SIZES[size_index] >> octave
            scale = Scale(
                octave=octave,
                cell_stride=cell_size,
                cell_width=cell_size,
                cell_height=cell_size,
                size_feature=8 * min(max(size_index, min_size_index), max_size_index),
                box_width=cell_size * self.box_columns,
                box_height=cell_size * self.box_rows,
            )
            scales.append(scale)
        return tuple(scales)

    @cached_property
    def scale_table(self) -> Array:
        """`scales` as `SCALE_DTYPE` records."""
        return np.array(list(self.scales), SCALE_DTYPE)

    @jit_kernel
    def compute_features(
        self, pyramid: Pyramid, levels: Array, feature_maps: Array, workspace: Array
    ) -> None:
        """Write the features of `levels`, which consist of whole tiles, to `feature_maps`."""
        bin_count = self.window.channel_count - _DERIVED_CHANNEL_COUNT
        first_level = 0
        while first_level < len(levels):
            saved_offset = get_workspace_offset(workspace)
            tile = levels[first_level : first_level + levels[first_level].tile_level_count]
            pitch = ((tile[0].width + 31) & -32) + 32  # With padding for SIMD overruns.
            strip_count = len(tile) * _RING_ROWS * bin_count * pitch + _RING_PADDING
            buffers = _Buffers(
                allocate_array(workspace, np.uint16, bin_count * pitch),
                allocate_array(workspace, np.uint16, strip_count),
                bin_count,
                pitch,
            )
            octave = pyramid.octaves[tile[0].octave]
            _compute_tile_features(self, pyramid.data, octave, tile, buffers, feature_maps)
            reset_workspace(workspace, saved_offset)
            first_level += len(tile)


@jit_inline
def _load_pixels(data: Array, offset: int) -> Any:
    return cast(load(data, offset, 32), np.int16)


@jit_inline
def _compute_absolute(values: Any) -> Any:
    return maximum(values, values * -1)


@jit_internal
def _accumulate_pixel_row(data: Array, octave: Any, level: Any, y: int, buffers: _Buffers) -> None:
    """Add row `y` of the octave, within the level's rectangle, to the column sums of every bin.

    The gradient is projected on six directions that are 30° apart, and the largest projection
    approximates its magnitude. A direction's bin receives max(0, 8 × projection − 7 × magnitude),
    which falls to zero about 30° from that direction.
    """
    sums = buffers.column_sums
    pitch = buffers.column_pitch
    plane_stride = octave.plane_stride
    start = octave.start + level.left
    row = start + y * octave.pitch
    row_above = start + max(y - 1, 0) * octave.pitch
    row_below = start + min(y + 1, octave.height - 1) * octave.pitch
    for x in range(0, level.width, 32):
        dx = _load_pixels(data, row + x + 1) - _load_pixels(data, row + x - 1)
        dy = _load_pixels(data, row_below + x) - _load_pixels(data, row_above + x)
        # Eight times the projection on each angle in degrees, with cos 30° ≈ 7/8.
        along_0 = _compute_absolute(dx * 8)
        along_30 = _compute_absolute(dx * 7 + dy * 4)
        along_60 = _compute_absolute(dx * 4 + dy * 7)
        along_90 = _compute_absolute(dy * 8)
        along_120 = _compute_absolute(dx * 4 - dy * 7)
        along_150 = _compute_absolute(dx * 7 - dy * 4)
        largest = maximum(maximum(along_0, along_30), maximum(along_60, along_90))
        magnitude = maximum(largest, maximum(along_120, along_150)) >> 3
        cutoff = magnitude * 7
        accumulate_columns(sums, _LUMA_BIN * pitch + x, _load_pixels(data, row + x))
        accumulate_columns(sums, _MAGNITUDE_BIN * pitch + x, magnitude)
        offset = _FIRST_ORIENTATION_BIN * pitch + x
        accumulate_columns(sums, offset, maximum(along_0 - cutoff, 0))
        accumulate_columns(sums, offset + pitch, maximum(along_30 - cutoff, 0))
        accumulate_columns(sums, offset + 2 * pitch, maximum(along_60 - cutoff, 0))
        accumulate_columns(sums, offset + 3 * pitch, maximum(along_90 - cutoff, 0))
        accumulate_columns(sums, offset + 4 * pitch, maximum(along_120 - cutoff, 0))
        accumulate_columns(sums, offset + 5 * pitch, maximum(along_150 - cutoff, 0))
        for bin_index in range(_FIRST_CHROMA_BIN, buffers.bin_count):
            plane = bin_index - _FIRST_CHROMA_BIN + 1
            chroma = _load_pixels(data, row + plane * plane_stride + x)
            accumulate_columns(sums, bin_index * pitch + x, chroma)


@jit_inline
def _load_cell_sums(strips: Array, top: int, bottom: int) -> Any:
    """Return the float32 sums of 32 cells, from the offsets of their upper and lower strips."""
    return cast(load(strips, bottom, 32) - load(strips, top, 32), np.float32)


@jit_inline
def _load_neighborhood_sums(
    strips: Array, top: int, bottom: int, has_left: Any, has_right: Any
) -> Any:
    """Return `_load_cell_sums` plus the left and right neighbors, where the 0/1 masks have them."""
    left = _load_cell_sums(strips, top - 1, bottom - 1)
    right = _load_cell_sums(strips, top + 1, bottom + 1)
    return _load_cell_sums(strips, top, bottom) + left * has_left + right * has_right


@jit_inline
def _store_saturated(feature_maps: Array, offset: int, values: Any) -> None:
    store(feature_maps, offset, cast(minimum(maximum(cast(values, np.int32), 0), 255), np.uint8))


@jit_inline
def _get_strip_pitch(level: Any) -> int:
    """Return the number of strips per bin in a ring row: the cell count, rounded up for SIMD."""
    return (level.columns + 31) & -32


@jit_internal
def _write_cell_row(
    features: ChannelFeatures,
    level: Any,
    ring_start: int,
    y: int,
    buffers: _Buffers,
    feature_maps: Array,
) -> None:
    """Write every channel of cell row `y`.

    Contrast and orientations are normalized by the mean gradient magnitude of the 3×3 cells around
    each cell. Contrast is also relative to the mean luma of those cells.
    """
    strips = buffers.strips
    bin_count = buffers.bin_count
    pitch = _get_strip_pitch(level)
    noise_floor = features.noise_floor
    contrast_gain, magnitude_gain, orientation_gain, chroma_gain = features.gains
    first_row = max(y - 1, 0)
    stop_row = min(y + 2, level.rows)
    ring_row_size = bin_count * pitch
    top = ring_start + y % _RING_ROWS * ring_row_size
    bottom = ring_start + (y + 1) % _RING_ROWS * ring_row_size
    local_top = ring_start + first_row % _RING_ROWS * ring_row_size
    local_bottom = ring_start + stop_row % _RING_ROWS * ring_row_size
    inverse_area = np.float32(1 / (level.cell_stride * level.cell_stride))
    row_start = level.first_cell + y * level.pitch
    plane_stride = level.plane_stride
    column_count = level.columns
    for x in range(0, column_count, 32):
        columns = load(_LANE_INDICES, 0, 32) + x
        zeros = columns * 0
        has_left = minimum(columns, 1)
        has_right = minimum(maximum(columns * -1 + (column_count - 1), 0), 1)
        neighborhood_cells = (has_left + has_right + 1) * (stop_row - first_row)
        inverse_local_area = (zeros + inverse_area) / neighborhood_cells

        offset = _LUMA_BIN * pitch + x
        luma = _load_cell_sums(strips, top + offset, bottom + offset) * inverse_area
        local_luma = _load_neighborhood_sums(
            strips, local_top + offset, local_bottom + offset, has_left, has_right
        )
        contrast = luma - local_luma * inverse_local_area
        offset = _MAGNITUDE_BIN * pitch + x
        magnitude = _load_cell_sums(strips, top + offset, bottom + offset) * inverse_area
        local_magnitude = _load_neighborhood_sums(
            strips, local_top + offset, local_bottom + offset, has_left, has_right
        )
        normalizer = (zeros + 1) / (local_magnitude * inverse_local_area + noise_floor)

        cell = row_start + x
        size = zeros + level.size_feature
        _store_saturated(feature_maps, cell + _SIZE_CHANNEL * plane_stride, size)
        _store_saturated(feature_maps, cell + _BRIGHTNESS_CHANNEL * plane_stride, luma)
        contrast = contrast * normalizer * contrast_gain + 128
        _store_saturated(feature_maps, cell + _CONTRAST_CHANNEL * plane_stride, contrast)
        magnitude = sqrt(magnitude) * magnitude_gain
        _store_saturated(feature_maps, cell + _MAGNITUDE_CHANNEL * plane_stride, magnitude)
        orientation_scale = normalizer * (inverse_area * orientation_gain)
        for bin_index in range(_FIRST_ORIENTATION_BIN, _FIRST_CHROMA_BIN):
            offset = bin_index * pitch + x
            sums = _load_cell_sums(strips, top + offset, bottom + offset)
            channel = bin_index + _DERIVED_CHANNEL_COUNT
            _store_saturated(feature_maps, cell + channel * plane_stride, sums * orientation_scale)
        for bin_index in range(_FIRST_CHROMA_BIN, bin_count):
            offset = bin_index * pitch + x
            sums = _load_cell_sums(strips, top + offset, bottom + offset)
            chroma = sums * (inverse_area * chroma_gain) - (chroma_gain - 1) * CHROMA_OFFSET
            channel = bin_index + _DERIVED_CHANNEL_COUNT
            _store_saturated(feature_maps, cell + channel * plane_stride, chroma)
    # Clear the right margin, into which the last vector has overrun.
    for x in range(column_count, max(level.pitch, column_count + 1), 32):
        for channel in range(bin_count + _DERIVED_CHANNEL_COUNT):
            store(feature_maps, row_start + channel * plane_stride + x, full(0, np.uint8, 32))


@jit_internal
def _compute_tile_features(
    features: ChannelFeatures,
    data: Array,
    octave: Any,
    tile: Array,
    buffers: _Buffers,
    feature_maps: Array,
) -> None:
    """Write the feature maps of all levels of `tile`, in one pass over its pixel rows."""
    bin_count = buffers.bin_count
    ring_size = _RING_ROWS * bin_count * buffers.column_pitch
    fill_range(buffers.column_sums, 0, bin_count * buffers.column_pitch, 0)
    for index, level in enumerate(tile):
        # Clear the first row of strips, and the margins above and below each feature map.
        first_row_stop = index * ring_size + _RING_PADDING + bin_count * _get_strip_pitch(level)
        fill_range(buffers.strips, index * ring_size, first_row_stop, 0)
        for channel in range(bin_count + _DERIVED_CHANNEL_COUNT):
            start = level.start + channel * level.plane_stride
            first_cell = level.first_cell + channel * level.plane_stride
            stop_cell = first_cell + level.rows * level.pitch
            fill_range(feature_maps, start, first_cell, 0)
            fill_range(feature_maps, stop_cell, start + level.plane_stride, 0)
    for pixel_row_count in range(1, tile[0].height + 1):
        _accumulate_pixel_row(data, octave, tile[0], tile[0].top + pixel_row_count - 1, buffers)
        for index, level in enumerate(tile):
            cell_row_count = pixel_row_count // level.cell_stride
            if pixel_row_count != cell_row_count * level.cell_stride:
                continue
            ring_start = index * ring_size + _RING_PADDING
            strip_pitch = _get_strip_pitch(level)
            sum_adjacent_columns(
                buffers.column_sums,
                buffers.column_pitch,
                bin_count,
                level.cell_stride,
                buffers.strips,
                ring_start + cell_row_count % _RING_ROWS * bin_count * strip_pitch,
                strip_pitch,
            )
            # A cell row is written once the row below it is complete, or if it is the last.
            stop_row = cell_row_count - 1 if cell_row_count < level.rows else cell_row_count
            for y in range(max(cell_row_count - 2, 0), stop_row):
                _write_cell_row(features, level, ring_start, y, buffers, feature_maps)
