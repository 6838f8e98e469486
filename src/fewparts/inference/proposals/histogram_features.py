"""The papers' features, which are functions of a window's 12-bin intensity histogram.

Villamizar, Sanfeliu and Andrade-Cetto convolve the histogram with Haar filters. Swain and Ballard
intersect it with a reference: Σ min(histogram, reference). In both methods the window is a single
cell of the object's size, and each filter yields one channel.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fewparts.inference.proposals.integral_histogram import (
    accumulate_columns,
    compute_rectangle_sums,
    integrate_row,
    store_even_corners,
)
from fewparts.inference.proposals.levels import MAX_SCANNED_OCTAVES, SCALE_DTYPE, Scale, WindowShape
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_internal, jit_kernel
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.simd import cast, full, load, maximum, minimum, store, where
from fewparts.kernels.workspace import (
    allocate_array,
    fill_range,
    get_workspace_offset,
    reset_workspace,
)
from fewparts.ops.pyramid import Pyramid
from fewparts.ops.validation import check_array, check_multiple, check_range

BIN_COUNT = 12
WINDOW_STRIDE = 2  # The distance between windows, in pixels of the octave.
_MAX_WINDOW_SIZE = 255  # Pixels per side, so that a window's pixel count fits in uint16.


class _Buffers(NamedTuple):
    """The temporary arrays of one tile."""

    column_sums: Array  # uint16 [bin, x], with `pitch` elements per bin.
    row_integral: Array  # uint16: one bin's integral along the current row.
    corners: Array  # uint16 [y, bin, x]: the integral histogram at multiples of WINDOW_STRIDE.
    bin_fractions: Array  # float32 [bin, lane]: the normalized histograms of 32 windows.
    pitch: int


def make_haar_filters() -> Array:
    """Return the float32 (36, BIN_COUNT) Haar filters of every width and position.

    A filter is +1 on a run of bins and −1 on the next run. The negated filters are omitted, because
    a decision stump gets the same effect by swapping its two outputs.
    """
    filters = [
        [0] * start + [1] * run + [-1] * run + [0] * (BIN_COUNT - start - 2 * run)
        for run in range(1, BIN_COUNT // 2 + 1)
        for start in range(BIN_COUNT - 2 * run + 1)
    ]
    return np.array(filters, np.float32)


@dataclass(frozen=True, eq=False)
class HistogramFeatures(PackedStruct):
    """Channels of 127.5 × (1 + filter · histogram), or of 255 × Σ min(filter, histogram).

    Attributes:
        filters: float32 (channel_count, BIN_COUNT): Haar filters, or reference histograms.
        use_intersection: Whether to compute the histogram intersection instead of the dot product.
        window_sizes: One (octave, width, height) per scale, in pixels of the octave.
        reference_histogram: float32 (BIN_COUNT,): a typical object's histogram, used in reports.
    """

    PACKED_FIELDS = ("scale_table", "window", "filters", "use_intersection")

    filters: Array
    use_intersection: bool
    window_sizes: tuple[tuple[int, int, int], ...]
    reference_histogram: Array

    def __post_init__(self) -> None:
        name = "HistogramFeatures"
        check_array(f"{name}.filters", self.filters, np.float32, (None, BIN_COUNT), (-1, 1))
        check_range(f"len({name}.filters)", len(self.filters), 1, 256)
        histogram = self.reference_histogram
        check_array(f"{name}.reference_histogram", histogram, np.float32, (BIN_COUNT,), (0, 1))
        check_range(f"len({name}.window_sizes)", len(self.window_sizes), 1, 4096)
        for index, (octave, width, height) in enumerate(self.window_sizes):
            entry_name = f"{name}.window_sizes[{index}]"
            check_range(f"the octave of {entry_name}", octave, 0, MAX_SCANNED_OCTAVES, "[)")
            for dimension, length in (("width", width), ("height", height)):
                check_range(f"the {dimension} of {entry_name}", length, 1, _MAX_WINDOW_SIZE)
                check_multiple(f"the {dimension} of {entry_name}", length, WINDOW_STRIDE)

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that the features read."""
        return 1

    @cached_property
    def window(self) -> WindowShape:
        """The shape of a window's features."""
        return WindowShape(len(self.filters), 1, 1)

    @cached_property
    def scales(self) -> tuple[Scale, ...]:
        """The scanned scales, in the order of `window_sizes`."""
        return tuple(
            Scale(
                octave=octave,
                cell_stride=WINDOW_STRIDE,
                cell_width=width,
                cell_height=height,
                size_feature=0,
                box_width=width,
                box_height=height,
            )
            for octave, width, height in self.window_sizes
        )

    @cached_property
    def scale_table(self) -> Array:
        """`scales` as `SCALE_DTYPE` records."""
        return np.array(list(self.scales), SCALE_DTYPE)

    @jit_kernel
    def compute_features(
        self, pyramid: Pyramid, levels: Array, feature_maps: Array, workspace: Array
    ) -> None:
        """Write the features of `levels`, which consist of whole tiles, to `feature_maps`."""
        first_level = 0
        while first_level < len(levels):
            saved_offset = get_workspace_offset(workspace)
            tile = levels[first_level : first_level + levels[first_level].tile_level_count]
            pitch = ((tile[0].width + 31) & -32) + 96  # With padding for SIMD overruns.
            corner_count = (
                (tile[0].height // WINDOW_STRIDE + 1) * BIN_COUNT * pitch // WINDOW_STRIDE
            )
            buffers = _Buffers(
                allocate_array(workspace, np.uint16, BIN_COUNT * pitch),
                allocate_array(workspace, np.uint16, pitch),
                allocate_array(workspace, np.uint16, corner_count),
                allocate_array(workspace, np.float32, BIN_COUNT * 32),
                pitch,
            )
            octave = pyramid.octaves[tile[0].octave]
            _compute_integral_histogram(pyramid.data, octave, tile[0], buffers)
            for level in tile:
                _apply_filters(level, self.filters, self.use_intersection, buffers, feature_maps)
            reset_workspace(workspace, saved_offset)
            first_level += len(tile)


@jit_internal
def _compute_integral_histogram(data: Array, octave: Any, level: Any, buffers: _Buffers) -> None:
    """Fill `buffers.corners` for the rectangle of `level`."""
    column_sums = buffers.column_sums
    pitch = buffers.pitch
    fill_range(column_sums, 0, BIN_COUNT * pitch, 0)
    fill_range(buffers.corners, 0, BIN_COUNT * pitch // WINDOW_STRIDE, 0)
    ones = full(1, np.uint16, 32)
    for y in range(1, level.height + 1):
        row_start = octave.start + (level.top + y - 1) * octave.pitch + level.left
        for x in range(0, level.width, 32):
            pixel_bins = (cast(load(data, row_start + x, 32), np.uint16) * BIN_COUNT) >> 8
            for bin_index in range(BIN_COUNT):
                # The difference is unsigned, so it is below 1 only where the two are equal.
                is_in_bin = where(ones > pixel_bins - bin_index, ones, 0)
                accumulate_columns(column_sums, bin_index * pitch + x, is_in_bin)
        if y % WINDOW_STRIDE == 0:
            corner_count = level.width // WINDOW_STRIDE + 1
            for bin_index in range(BIN_COUNT):
                integrate_row(column_sums, bin_index * pitch, level.width, buffers.row_integral)
                offset = (y // WINDOW_STRIDE * BIN_COUNT + bin_index) * (pitch // WINDOW_STRIDE)
                store_even_corners(buffers.row_integral, corner_count, buffers.corners, offset)


@jit_internal
def _apply_filters(
    level: Any, filters: Array, use_intersection: bool, buffers: _Buffers, feature_maps: Array
) -> None:
    """Write one level's feature maps, with four lookups per bin and window whatever its size."""
    bin_fractions = buffers.bin_fractions
    corner_pitch = buffers.pitch // WINDOW_STRIDE
    pixel_count = level.cell_width * level.cell_height
    for y in range(level.rows):
        for x in range(0, level.columns, 32):
            for bin_index in range(BIN_COUNT):
                top = (y * BIN_COUNT + bin_index) * corner_pitch + x
                bottom = top + level.cell_height // WINDOW_STRIDE * BIN_COUNT * corner_pitch
                counts = compute_rectangle_sums(
                    buffers.corners, top, bottom, level.cell_width // WINDOW_STRIDE
                )
                store(bin_fractions, 32 * bin_index, cast(counts, np.float32) / pixel_count)
            for channel in range(len(filters)):
                response = full(0, np.float32, 32)
                for bin_index in range(BIN_COUNT):
                    fraction = load(bin_fractions, 32 * bin_index, 32)
                    weight = filters[channel, bin_index]
                    response += minimum(fraction, weight) if use_intersection else fraction * weight
                response = response * 255 if use_intersection else response * 127.5 + 127.5
                offset = level.first_cell + channel * level.plane_stride + y * level.pitch + x
                store(
                    feature_maps, offset, cast(minimum(maximum(response + 0.5, 0), 255), np.uint8)
                )
