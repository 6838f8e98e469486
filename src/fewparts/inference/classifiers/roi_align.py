"""Resample an ROI to the CNN's fixed input size, and normalize it for illumination.

    luma   = (value − ROI mean) / (ROI standard deviation + contrast_epsilon)
    chroma = chroma_gain × value / (ROI mean luma + brightness_epsilon)

Both are quantized to 7 bits as `ZERO_POINT + QUANTIZATION_SCALE × x`. A sample row holds the luma
in 2×2 blocks. In color, four bytes per block follow, of which the first two are its chroma. The row
ends with the auxiliary features.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fewparts.inference.classifiers.base import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.sample_grid import (
    INTERPOLATION_TABLES_LENGTH,
    MAX_GRID_SIZE,
    SampleGrid,
)
from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.decorators import jit_inline, jit_kernel, jitable
from fewparts.kernels.math import log2
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.simd import (
    VectorValue,
    cast,
    full,
    load,
    make_shuffle,
    maximum,
    minimum,
    store,
    view,
)
from fewparts.kernels.workspace import (
    allocate_array,
    fill_range,
    get_workspace_offset,
    reset_workspace,
)
from fewparts.ops.columns import ROI_HEIGHT_X, ROI_HEIGHT_Y, ROI_WIDTH_X, ROI_WIDTH_Y
from fewparts.ops.pyramid import CHROMA_OFFSET, Pyramid
from fewparts.ops.sampling import MAX_SAMPLE_SPACING, get_roi_size
from fewparts.ops.validation import check_multiple, check_range

ZERO_POINT = 64
# Steps per standard deviation. A larger value resolves finer contrast, but clips sooner.
QUANTIZATION_SCALE = 20

# Indices within the auxiliary features.
BRIGHTNESS_FEATURE = 0
CONTRAST_FEATURE = 1
SIZE_FEATURE = 2
ASPECT_FEATURE = 3
NO_GEOMETRY_FEATURE = 4  # A flag: the size and aspect ratio are unknown.
FLIPPED_FEATURE = 5
# The flags of the augmentations that training applies, of which flipping is the first.
AUGMENTATION_FEATURES = slice(FLIPPED_FEATURE, FLIPPED_FEATURE + 6)
FLAG_VALUE = ZERO_POINT + 3 * QUANTIZATION_SCALE  # A flag that is not set has ZERO_POINT.

# From a 4×4 tile of luma, its upper and its lower pair of 2×2 blocks.
_select_upper_blocks = make_shuffle((0, 1, 4, 5, 2, 3, 6, 7))
_select_lower_blocks = make_shuffle((8, 9, 12, 13, 10, 11, 14, 15))
# From a 4×4 tile of chroma with four bytes per sample, each of its rows.
_select_row_0 = make_shuffle(range(16))
_select_row_1 = make_shuffle(range(16, 32))
_select_row_2 = make_shuffle(range(32, 48))
_select_row_3 = make_shuffle(range(48, 64))


@dataclass(frozen=True, eq=False)
class NormalizedRoiSampler(PackedStruct):
    """The `RoiSampler` of a CNN.

    Attributes:
        grid_size: The number of luma samples along each side, a multiple of 4.
        has_color: Whether to sample chroma too, at half the resolution.
        size_range: The limits, in pixels, to which the size feature (√area) is clamped.
        contrast_epsilon: In gray levels. A lower value is more invariant to illumination, but
            amplifies noise.
        brightness_epsilon: In gray levels, the same trade-off for chroma.
        chroma_gain: The factor on normalized chroma.
        max_sample_spacing: The largest distance between samples, in pixels of the chosen octave.
    """

    PACKED_FIELDS = (
        "grid_size",
        "has_color",
        "row_size",
        "size_range",
        "luma_grid",
        "chroma_grid",
        "contrast_epsilon",
        "brightness_epsilon",
        "chroma_gain",
    )

    grid_size: int
    has_color: bool
    size_range: tuple[float, float]
    contrast_epsilon: float = 4.0
    brightness_epsilon: float = 16.0
    chroma_gain: float = 12.0
    max_sample_spacing: float = MAX_SAMPLE_SPACING

    def __post_init__(self) -> None:
        name = "NormalizedRoiSampler"
        check_range(f"{name}.grid_size", self.grid_size, 8, MAX_GRID_SIZE)
        check_multiple(f"{name}.grid_size", self.grid_size, 4)
        check_range(f"{name}.size_range[0]", self.size_range[0], 0, self.size_range[1], "(]")
        check_range(f"{name}.contrast_epsilon", self.contrast_epsilon, 0.1, 1e3, "[)")
        check_range(f"{name}.brightness_epsilon", self.brightness_epsilon, 0.1, 1e3, "[)")
        check_range(f"{name}.chroma_gain", self.chroma_gain, 0.1, 1e3, "[)")
        check_range(f"{name}.max_sample_spacing", self.max_sample_spacing, 1, 4)

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that this sampler reads."""
        return 3 if self.has_color else 1

    @cached_property
    def luma_grid(self) -> SampleGrid:
        """The grid on which luma is sampled."""
        return SampleGrid(self.grid_size, self.max_sample_spacing)

    @cached_property
    def chroma_grid(self) -> SampleGrid:
        """The grid on which each chroma plane is sampled."""
        return SampleGrid(self.grid_size // 2, self.max_sample_spacing)

    @cached_property
    def row_size(self) -> int:
        """The number of bytes in a sample row."""
        luma_bytes = self.grid_size**2
        chroma_bytes = 4 * round_up(luma_bytes // 4, 16) if self.has_color else 0
        return luma_bytes + chroma_bytes + AUXILIARY_FEATURE_COUNT

    @jit_kernel
    def sample_rois(
        self, pyramid: Pyramid, rois: Array, out: Array, row_stride: int, workspace: Array
    ) -> None:
        """Write the sample row of `rois[i]` to `out` at `i * row_stride`."""
        saved_offset = get_workspace_offset(workspace)
        luma_count = self.grid_size * self.grid_size
        auxiliary_offset = self.row_size - AUXILIARY_FEATURE_COUNT
        values = allocate_array(workspace, np.float32, 2 * luma_count)
        tables = allocate_array(workspace, np.int32, INTERPOLATION_TABLES_LENGTH)
        for index in range(len(rois)):
            roi = rois[index]
            row = out[index * row_stride :]
            mean, mean_square = self.luma_grid.sample_plane(pyramid, 0, roi, values, tables)
            contrast = np.sqrt(max(mean_square - mean * mean, 0.0)) + self.contrast_epsilon
            _write_luma(values, self.grid_size, mean, QUANTIZATION_SCALE / contrast, row)
            if self.has_color:
                self.chroma_grid.sample_plane(pyramid, 1, roi, values, tables)
                self.chroma_grid.sample_plane(pyramid, 2, roi, values[luma_count:], tables)
                brightness = mean + CHROMA_OFFSET + self.brightness_epsilon
                gain = QUANTIZATION_SCALE * self.chroma_gain / brightness
                _write_chroma(values, self.grid_size // 2, gain, row[luma_count:auxiliary_offset])
            self._write_auxiliary_features(roi, mean, contrast, row[auxiliary_offset:])
        reset_workspace(workspace, saved_offset)

    @jit_inline
    def _write_auxiliary_features(
        self, roi: Array, mean: float, contrast: float, out: Array
    ) -> None:
        """Write the features, each scaled to vary about as much as normalized pixels do."""
        min_size, max_size = self.size_range
        width, height = get_roi_size(roi)
        area = min(max(width * height, min_size * min_size), max_size * max_size)
        is_flipped = roi[ROI_WIDTH_X] * roi[ROI_HEIGHT_Y] < roi[ROI_WIDTH_Y] * roi[ROI_HEIGHT_X]
        store(out, 0, full(ZERO_POINT, np.uint8, AUXILIARY_FEATURE_COUNT))
        out[BRIGHTNESS_FEATURE] = _quantize_scalar(mean / 64)
        out[CONTRAST_FEATURE] = _quantize_scalar(log2(contrast / 32))
        out[SIZE_FEATURE] = _quantize_scalar(log2(area / (min_size * max_size)) * 0.75)
        out[ASPECT_FEATURE] = _quantize_scalar(log2(width / height) * 1.5)
        out[FLIPPED_FEATURE] = FLAG_VALUE if is_flipped else ZERO_POINT


@jitable
def mask_geometry_features(row: Array) -> None:
    """Mark the size and aspect ratio as unknown, in a `row` that ends with auxiliary features.

    Use it for a crop, whose size and shape say nothing about those of the object in a frame.
    """
    row[SIZE_FEATURE - AUXILIARY_FEATURE_COUNT] = ZERO_POINT
    row[ASPECT_FEATURE - AUXILIARY_FEATURE_COUNT] = ZERO_POINT
    row[NO_GEOMETRY_FEATURE - AUXILIARY_FEATURE_COUNT] = FLAG_VALUE


@jit_inline
def _load_scaled_tile(values: Array, offset: int, gain: float, bias: float) -> VectorValue:
    """Return `values[offset : offset + 16] * gain + bias`, clamped to 0..127."""
    return minimum(maximum(load(values, offset, 16) * gain + bias, 0), 127)


@jit_inline
def _quantize_scalar(value: float) -> int:
    if value > -ZERO_POINT / QUANTIZATION_SCALE:
        return int(min(ZERO_POINT + 0.5 + QUANTIZATION_SCALE * value, 127.0))
    return 0


@jit_inline
def _write_luma(values: Array, grid_size: int, mean: float, gain: float, out: Array) -> None:
    """Quantize `values`, which are in 4×4 tiles, and write them in 2×2 blocks."""
    bias = ZERO_POINT + 0.5 - mean * gain
    for y in range(0, grid_size, 4):
        for x in range(0, grid_size, 4):
            tile = cast(_load_scaled_tile(values, y * grid_size + 4 * x, gain, bias), np.uint8)
            store(out, y * grid_size + 2 * x, _select_upper_blocks(tile))
            store(out, (y + 2) * grid_size + 2 * x, _select_lower_blocks(tile))


@jit_inline
def _write_chroma(values: Array, grid_size: int, gain: float, out: Array) -> None:
    """Quantize two planes of 4×4 tiles, and write (blue, red, zero, zero) for each sample.

    The blue plane starts at `values[0]`, and the red plane at `values[4 * grid_size**2]`.
    """
    red_start = 4 * grid_size * grid_size
    fill_range(out, 4 * grid_size * grid_size, len(out), ZERO_POINT)
    offset = 0
    for y in range(0, grid_size, 4):
        for x in range(0, grid_size, 4):
            blue = cast(_load_scaled_tile(values, offset, gain, ZERO_POINT + 0.5), np.int32)
            red = cast(
                _load_scaled_tile(values, red_start + offset, gain, ZERO_POINT + 0.5), np.int32
            )
            tile = view(blue + (red << 8) + ((ZERO_POINT << 16) + (ZERO_POINT << 24)), np.uint8)
            corner = 4 * (min(y, grid_size - 4) * grid_size + min(x, grid_size - 4))
            store(out, corner, _select_row_0(tile))
            store(out, corner + 4 * grid_size, _select_row_1(tile))
            store(out, corner + 8 * grid_size, _select_row_2(tile))
            store(out, corner + 12 * grid_size, _select_row_3(tile))
            offset += 16
