"""Bilinear sampling of an ROI on a square grid, in tiles of 4×4 samples.

A rotated ROI is gathered sample by sample. In an axis-aligned ROI, the four rows of a tile share
their columns, and each row spans at most 16 pixels. Eight loads and two byte shuffles then fetch
all 64 pixels, and 7-bit integer weights interpolate them, which is several times as fast.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.decorators import jit_inline, jit_internal
from fewparts.kernels.instruction_sets import shuffle_bytes
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.simd import (
    VectorValue,
    cast,
    concatenate,
    full,
    load,
    make_shuffle,
    minimum,
    multiply_add_pairs,
    reduce_add,
    store,
    view,
)
from fewparts.ops.columns import (
    ROI_CENTER_X,
    ROI_CENTER_Y,
    ROI_HEIGHT_X,
    ROI_HEIGHT_Y,
    ROI_WIDTH_X,
    ROI_WIDTH_Y,
)
from fewparts.ops.pyramid import CHROMA_OFFSET, Pyramid
from fewparts.ops.sampling import (
    interpolate_bilinear,
    locate_samples,
    select_octave,
    split_coordinates,
)

MAX_GRID_SIZE = 132

# The fast path uses five int32 tables in one array, each with an entry per column or row of the
# grid. These are their offsets.
_TABLE_LENGTH = round_up(MAX_GRID_SIZE, 16)
_TILE_LEFT_TABLE = 0  # The leftmost pixel column of the sample's tile.
_SHUFFLE_TABLE = _TABLE_LENGTH  # The `shuffle_bytes` indices of the sample's two pixel columns.
_X_WEIGHT_TABLE = 2 * _TABLE_LENGTH  # The int16 weights of the left and the right pixel.
_ROW_OFFSET_TABLE = 3 * _TABLE_LENGTH  # The byte offset of the sample's upper pixel row.
_Y_WEIGHT_TABLE = 4 * _TABLE_LENGTH  # The int16 weight of the lower pixel row, twice.
INTERPOLATION_TABLES_LENGTH = 5 * _TABLE_LENGTH

_UNIT_WEIGHT = 128  # The fixed-point weight 1.0.
_MAX_FAST_SPACING_PIXELS = 4.3  # The largest at which four samples still lie within 16 pixels.
# As an int32, the `shuffle_bytes` indices that widen bytes 0 and 1 to int16.
_BYTE_PAIR_INDICES = 0x80_01_80_00 - (1 << 32)
_DUPLICATE_INT16 = 0x1_0001  # Multiplying by this copies the lower 16 bits to the upper 16.

_repeat_first_of_four = make_shuffle(lane // 4 * 4 for lane in range(16))
_repeat_last_of_four = make_shuffle(lane // 4 * 4 + 3 for lane in range(16))
# From one value per column, or per row, to one value per sample of a tile.
_broadcast_columns = make_shuffle([0, 1, 2, 3] * 4)
_broadcast_rows = make_shuffle(lane // 4 for lane in range(16))

type _RowOffsets = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class SampleGrid(PackedStruct):
    """A square grid of sample points.

    Attributes:
        size: The number of samples along each side. If it is not a multiple of 4, the last tiles
            overlap the previous ones.
        max_sample_spacing: The largest distance between samples, in pixels of the chosen octave.
    """

    PACKED_FIELDS = ("size", "max_sample_spacing", "coordinates")

    size: int
    max_sample_spacing: float

    @property
    def coordinates(self) -> Array:
        """The tiles' columns or rows, as float32 fractions of the ROI from −0.5 to 0.5."""
        tile_starts = np.arange(0, round_up(self.size, 16), 4).clip(max=self.size - 4)
        indices = np.add.outer(tile_starts, range(4)).ravel()
        return ((indices + 0.5) / self.size - 0.5).astype(np.float32)

    @jit_internal
    def sample_plane(
        self, pyramid: Pyramid, plane: int, roi: Array, out: Array, tables: Array
    ) -> tuple[float, float]:
        """Sample one plane of `pyramid`, and subtract `CHROMA_OFFSET` to center the values.

        Args:
            pyramid: The image.
            plane: 0 for luma, or 1 or 2 for chroma. Plane 2 reuses the `tables` of plane 1, so it
                must be sampled right after it.
            roi: float32 (ROI_COLUMN_COUNT,).
            out: Receives the float32 values, tile by tile.
            tables: Temporary memory, int32 (INTERPOLATION_TABLES_LENGTH,).

        Returns:
            The mean of the values, and the mean of their squares.
        """
        size = self.size
        coordinates = self.coordinates
        data = pyramid.data
        octave_index, scale = select_octave(
            pyramid.octaves, roi, size * size, self.max_sample_spacing
        )
        octave = pyramid.octaves[octave_index]
        start = octave.start + plane * octave.plane_stride
        pitch = octave.pitch
        use_fast_path = (
            roi[ROI_WIDTH_Y] == roi[ROI_HEIGHT_X] == 0
            and abs(roi[ROI_WIDTH_X]) * scale <= _MAX_FAST_SPACING_PIXELS * size
        )
        if use_fast_path and plane < 2:
            _fill_interpolation_tables(octave, scale, roi, coordinates, tables)
        sums = full(0, np.float32, 16)
        squared_sums = full(0, np.float32, 16)
        written_count = 0
        for y in range(0, size, 4):
            if use_fast_path:
                row_offsets = _read_row_offsets(tables, y)
                y_weights = view(_broadcast_rows(load(tables, _Y_WEIGHT_TABLE + y, 4)), np.int16)
                for x in range(0, size, 4):
                    tile = _interpolate_axis_aligned_tile(
                        data, start, pitch, row_offsets, y_weights, tables, x
                    )
                    sums = sums + tile
                    squared_sums = squared_sums + tile * tile
                    store(out, written_count + 4 * x, tile)
            else:
                tile_y = _broadcast_rows(load(coordinates, y, 4))
                for x in range(0, size, 4):
                    tile_x = _broadcast_columns(load(coordinates, x, 4))
                    locations = locate_samples(octave, scale, roi, tile_x, tile_y)
                    tile = interpolate_bilinear(data, start, pitch, locations) - CHROMA_OFFSET
                    sums = sums + tile
                    squared_sums = squared_sums + tile * tile
                    store(out, written_count + 4 * x, tile)
            written_count += 4 * ((size + 3) & -4)
        return reduce_add(sums) / written_count, reduce_add(squared_sums) / written_count


@jit_inline
def _read_table_entry(tables: Array, index: int) -> int:
    return int(tables[np.uint64(index)])  # An unsigned index skips numba's wraparound test.


@jit_inline
def _read_row_offsets(tables: Array, y: int) -> _RowOffsets:
    index = _ROW_OFFSET_TABLE + y
    return (
        _read_table_entry(tables, index),
        _read_table_entry(tables, index + 1),
        _read_table_entry(tables, index + 2),
        _read_table_entry(tables, index + 3),
    )


@jit_inline
def _fill_interpolation_tables(
    octave: Any, scale: float, roi: Array, coordinates: Array, tables: Array
) -> None:
    for index in range(0, len(coordinates), 16):
        fractions = load(coordinates, index, 16)
        x = (fractions * roi[ROI_WIDTH_X] + roi[ROI_CENTER_X]) * scale
        y = (fractions * roi[ROI_HEIGHT_Y] + roi[ROI_CENTER_Y]) * scale
        columns, x_fractions = split_coordinates(x, octave.width)
        rows, y_fractions = split_coordinates(y, octave.height)
        # In a flipped ROI, the last sample of a tile is the leftmost.
        tile_left = minimum(_repeat_first_of_four(columns), _repeat_last_of_four(columns))
        right_weights = cast(x_fractions * _UNIT_WEIGHT + 0.5, np.int32)
        lower_weights = cast(y_fractions * _UNIT_WEIGHT + 0.5, np.int32)
        shuffle_indices = (columns - tile_left) * _DUPLICATE_INT16 + _BYTE_PAIR_INDICES
        store(tables, _TILE_LEFT_TABLE + index, tile_left)
        store(tables, _SHUFFLE_TABLE + index, shuffle_indices)
        store(tables, _X_WEIGHT_TABLE + index, (right_weights << 16) - right_weights + _UNIT_WEIGHT)
        store(tables, _ROW_OFFSET_TABLE + index, rows * octave.pitch)
        store(tables, _Y_WEIGHT_TABLE + index, lower_weights * _DUPLICATE_INT16)


@jit_inline
def _load_pixel_pairs(
    data: Array, offset: int, row_offsets: _RowOffsets, shuffle_indices: VectorValue
) -> VectorValue:
    """Return the pixels left and right of each sample of a tile, as 32 int16 lanes."""
    rows = (
        load(data, offset + row_offsets[0], 16),
        load(data, offset + row_offsets[1], 16),
        load(data, offset + row_offsets[2], 16),
        load(data, offset + row_offsets[3], 16),
    )
    return view(shuffle_bytes(concatenate(rows), shuffle_indices), np.int16)


@jit_inline
def _interpolate_axis_aligned_tile(
    data: Array,
    start: int,
    pitch: int,
    row_offsets: _RowOffsets,
    y_weights: VectorValue,
    tables: Array,
    x: int,
) -> VectorValue:
    """Return the 16 float32 samples, minus `CHROMA_OFFSET`, of the tile at grid column `x`."""
    offset = start + _read_table_entry(tables, _TILE_LEFT_TABLE + x)
    shuffle_indices = _broadcast_columns(load(tables, _SHUFFLE_TABLE + x, 4))
    upper = _load_pixel_pairs(data, offset, row_offsets, shuffle_indices)
    lower = _load_pixel_pairs(data, offset + pitch, row_offsets, shuffle_indices)
    column_values = (upper - CHROMA_OFFSET) * _UNIT_WEIGHT + (lower - upper) * y_weights
    x_weights = view(_broadcast_columns(load(tables, _X_WEIGHT_TABLE + x, 4)), np.int16)
    return cast(multiply_add_pairs(column_values, x_weights), np.float32) * (
        1 / (_UNIT_WEIGHT * _UNIT_WEIGHT)
    )
