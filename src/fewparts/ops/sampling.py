"""Bilinear sampling of regions of interest (ROIs) from a pyramid.

Coordinates are continuous: pixel (y, x) covers x to x + 1 and y to y + 1. Outside the image, the
nearest pixel is replicated. An ROI may be rotated or flipped; `fewparts.ops.columns` defines its
columns. Normalized coordinates run from -0.5 to 0.5 across an ROI.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.decorators import jit_inline, jit_kernel, jitable
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.simd import cast, gather_pairs, load, maximum, minimum, store
from fewparts.kernels.workspace import allocate_array
from fewparts.ops.columns import (
    ROI_CENTER_X,
    ROI_CENTER_Y,
    ROI_COLUMN_COUNT,
    ROI_HEIGHT_X,
    ROI_HEIGHT_Y,
    ROI_WIDTH_X,
    ROI_WIDTH_Y,
)
from fewparts.ops.pyramid import Pyramid, allocate_pyramid, downsample_octaves
from fewparts.ops.validation import check_range

# The maximum distance between samples, in pixels of the octave that they are read from. A lower
# value selects coarser octaves, which blurs; a higher value aliases.
MAX_SAMPLE_SPACING = 1.6
# A tone curve holds, for each plane, the coefficients (a, b, c) of value → a + b·value + c·value².
IDENTITY_TONE_CURVE = np.array([[0, 1, 0]] * 3, np.float32)

_LANE_INDICES = np.arange(16, dtype=np.float32)
# A grid has side × side points on `plane`, whose samples fill row[start:stop], padding included.
_GRID_DTYPE = np.dtype([(name, np.int64) for name in ("start", "stop", "plane", "side")])


@dataclass(frozen=True)
class SamplingConfig(PackedStruct):
    """The parameters of a `SamplingPattern` that a model file stores.

    Attributes:
        max_sample_spacing: See `MAX_SAMPLE_SPACING`.
        chroma_gain: The factor from 8-bit chroma to 7-bit samples. The default is four times the
            luma gain, which separates faint tints but clips saturated colors.
    """

    PACKED_FIELDS = ("max_sample_spacing", "chroma_gain")

    max_sample_spacing: float = MAX_SAMPLE_SPACING
    chroma_gain: float = 2.0

    def __post_init__(self) -> None:
        check_range("SamplingConfig.max_sample_spacing", self.max_sample_spacing, 1, 4)
        check_range("SamplingConfig.chroma_gain", self.chroma_gain, 0, 16)


@dataclass(frozen=True)
class SamplingPattern(PackedStruct):
    """Square grids of sample points over an ROI, whose samples are concatenated in one byte row.

    Attributes:
        points: float32 (2, row_size): the normalized x and y coordinates.
        grids: One record per grid, with the fields `start`, `stop`, `plane` and `side`.
        config: The sample spacing and chroma gain.
    """

    PACKED_FIELDS = ("points", "grids", "config", "row_size")

    points: Array
    grids: Array
    config: SamplingConfig

    @classmethod
    def from_grids(
        cls, grids: Sequence[tuple[int, int, bool]], config: SamplingConfig = SamplingConfig()
    ) -> SamplingPattern:
        """Build a pattern from (plane, side, is_blocked) tuples.

        The points of a blocked grid are ordered in 2×2 blocks, and those of other grids by row.
        """
        padded_points = []
        grid_records = []
        start = 0
        for plane, side, is_blocked in grids:
            points = (np.indices((side, side))[::-1] + 0.5) / side - 0.5
            if is_blocked:
                points = points.reshape(2, side // 2, 2, side // 2, 2).swapaxes(2, 3)
            padded_count = round_up(side * side, 16)
            padding = ((0, 0), (0, padded_count - side * side))
            padded_points.append(np.pad(points.reshape(2, -1), padding))
            grid_records.append((start, start + padded_count, plane, side))
            start += padded_count
        return cls(
            np.ascontiguousarray(np.hstack(padded_points), np.float32),
            np.array(grid_records, _GRID_DTYPE),
            config,
        )

    @property
    def row_size(self) -> int:
        """The number of samples per ROI, including padding."""
        return self.points.shape[1]

    @jit_kernel
    def sample_rois(
        self, pyramid: Pyramid, rois: Array, samples: Array, row_stride: int, workspace: Array
    ) -> None:
        """Write the 7-bit samples of ROI i to the flat uint8 `samples`, from i × `row_stride`."""
        points = self.points
        config = self.config
        for roi_index in range(len(rois)):
            roi = rois[roi_index]
            for grid in self.grids:
                octave_index, scale = select_octave(
                    pyramid.octaves, roi, grid.side * grid.side, config.max_sample_spacing
                )
                octave = pyramid.octaves[octave_index]
                plane_start = octave.start + grid.plane * octave.plane_stride
                gain = config.chroma_gain if grid.plane else 0.5
                for i in range(grid.start, grid.stop, 16):
                    normalized_x = load(points, i, 16)
                    normalized_y = load(points, self.row_size + i, 16)
                    locations = locate_samples(octave, scale, roi, normalized_x, normalized_y)
                    values = interpolate_bilinear(
                        pyramid.data, plane_start, octave.pitch, locations
                    )
                    # Map 128 to 64. The 0.25 offsets the truncation in the cast.
                    values = minimum(maximum(values * gain + (64.25 - 128 * gain), 0), 127)
                    store(samples, roi_index * row_stride + i, cast(values, np.uint8))

    def sample_random_patches(
        self, samples: Array, patch_size: int, count: int, rng: np.random.Generator
    ) -> Array:
        """Draw square patches uniformly from all positions of all (unblocked) grids.

        Args:
            samples: uint8 (n, row_size).
            patch_size: The side length of a patch, in samples.
            count: The number of patches.
            rng: The source of randomness.

        Returns:
            float32 (count, patch_size²).
        """
        position_counts = (self.grids["side"] - patch_size + 1) ** 2
        patch_counts = rng.multinomial(count, position_counts / position_counts.sum())
        patches = []
        for grid, patch_count in zip(self.grids, patch_counts, strict=True):
            side = grid["side"]
            images = samples[:, grid["start"] :][:, : side**2].reshape(-1, side, side)
            windows = sliding_window_view(images, (patch_size, patch_size), axis=(1, 2))
            indices = tuple(rng.integers(0, length, patch_count) for length in windows.shape[:3])
            patches.append(windows[indices].reshape(patch_count, patch_size * patch_size))
        return np.concatenate(patches).astype(np.float32)


def boxes_to_rois(boxes: Array, context_scale: float = 1.0) -> Array:
    """Convert (n, 4) xyxy boxes to axis-aligned ROIs that are `context_scale` times as large."""
    rois = np.empty((len(boxes), ROI_COLUMN_COUNT), np.float32)
    _fill_rois(np.ascontiguousarray(boxes, np.float32), float(context_scale), rois)
    return rois


@jit_inline
def fill_roi(box: Array, context_scale: float, flip: bool, roi: Array) -> None:
    """Write the ROI of an xyxy box, enlarged by `context_scale`. `flip` mirrors it horizontally."""
    roi[ROI_CENTER_X] = (box[0] + box[2]) * 0.5
    roi[ROI_CENTER_Y] = (box[1] + box[3]) * 0.5
    width = (box[2] - box[0]) * np.float32(context_scale)
    roi[ROI_WIDTH_X] = -width if flip else width
    roi[ROI_WIDTH_Y] = 0
    roi[ROI_HEIGHT_X] = 0
    roi[ROI_HEIGHT_Y] = (box[3] - box[1]) * np.float32(context_scale)


@jit_kernel
def _fill_rois(boxes: Array, context_scale: float, rois: Array) -> None:
    for i in range(len(boxes)):
        fill_roi(boxes[i], context_scale, False, rois[i])


@jitable
def allocate_box_roi(
    box: tuple[int, int, int, int], context_scale: float, workspace: Array
) -> Array:
    """Return the (1, ROI_COLUMN_COUNT) ROI of one xyxy box, allocated in `workspace`."""
    boxes = allocate_array(workspace, np.float32, (1, 4))
    rois = allocate_array(workspace, np.float32, (1, ROI_COLUMN_COUNT))
    boxes[0, 0], boxes[0, 1], boxes[0, 2], boxes[0, 3] = box
    _fill_rois(boxes, context_scale, rois)
    return rois


@jit_inline
def get_roi_size(roi: Array) -> tuple[float, float]:
    """Return the width and height of an ROI in pixels, plus an epsilon that keeps them positive."""
    width = np.sqrt(np.float64(roi[ROI_WIDTH_X]) ** 2 + np.float64(roi[ROI_WIDTH_Y]) ** 2)
    height = np.sqrt(np.float64(roi[ROI_HEIGHT_X]) ** 2 + np.float64(roi[ROI_HEIGHT_Y]) ** 2)
    return width + 1e-6, height + 1e-6


def warp_roi(
    source: Pyramid,
    roi: Array,
    shape: tuple[int, int],
    tone_curve: Array = IDENTITY_TONE_CURVE,
    scratch_name: str | None = None,
) -> Pyramid:
    """Resample one ROI as a new pyramid.

    Args:
        source: The pyramid to read.
        roi: float32 (ROI_COLUMN_COUNT,).
        shape: The height and width of the result.
        tone_curve: float32 (3, 3), as described at `IDENTITY_TONE_CURVE`.
        scratch_name: See `allocate_pyramid`.
    """
    target = allocate_pyramid(*shape, source.plane_count, scratch_name)
    warp_roi_into(source, roi, tone_curve, MAX_SAMPLE_SPACING, target)
    return target


@jit_inline
def select_octave(
    octaves: Array, roi: Array, sample_count: int, max_sample_spacing: float
) -> tuple[int, Any]:
    """Select the finest octave in which `sample_count` points over `roi` are dense enough.

    Returns:
        The octave's index, and the float32 factor from pixels of octave 0 to its pixels.
    """
    area = abs(roi[ROI_WIDTH_X] * roi[ROI_HEIGHT_Y] - roi[ROI_WIDTH_Y] * roi[ROI_HEIGHT_X])
    index = 0
    scale = 1.0
    while area * scale * scale > sample_count * max_sample_spacing**2 and index + 1 < len(octaves):
        index += 1
        scale *= 0.5
    return index, np.float32(scale)


@jit_inline
def locate_samples(
    octave: Any, scale: float, roi: Array, normalized_x: Any, normalized_y: Any
) -> tuple[Any, Any, Any]:
    """Map a vector of 16 points in `roi` to the pixels of an octave.

    Returns:
        Three vectors for `interpolate_bilinear`: the offset in a plane of the pixel above and to
        the left of each point, and the fractional x and y distances from that pixel's center.
    """
    x = normalized_x * roi[ROI_WIDTH_X] + normalized_y * roi[ROI_HEIGHT_X] + roi[ROI_CENTER_X]
    columns, fractions_x = split_coordinates(x * scale, octave.width)
    y = normalized_x * roi[ROI_WIDTH_Y] + normalized_y * roi[ROI_HEIGHT_Y] + roi[ROI_CENTER_Y]
    rows, fractions_y = split_coordinates(y * scale, octave.height)
    return rows * octave.pitch + columns, fractions_x, fractions_y


@jit_inline
def split_coordinates(coordinates: Any, length: int) -> tuple[Any, Any]:
    """Split a vector of coordinates on an axis of `length` pixels into indices and fractions.

    An index is that of the last pixel whose center is not beyond the coordinate.
    """
    clamped = minimum(maximum(coordinates - 0.5, 0), length - 1)
    indices = cast(clamped, np.int32)
    return indices, clamped - cast(indices, np.float32)


@jit_inline
def interpolate_bilinear(
    data: Array, plane_start: int, pitch: int, locations: tuple[Any, Any, Any]
) -> Any:
    """Return the float32 vector of a plane's values at `locations`, from `locate_samples`."""
    offsets, fractions_x, fractions_y = locations
    upper_pairs = cast(gather_pairs(data, plane_start, offsets), np.int32)
    lower_pairs = cast(gather_pairs(data, plane_start + pitch, offsets), np.int32)
    upper = _interpolate_pairs(upper_pairs, fractions_x)
    lower = _interpolate_pairs(lower_pairs, fractions_x)
    return upper + (lower - upper) * fractions_y


@jit_inline
def _interpolate_pairs(pairs: Any, fractions: Any) -> Any:
    """Interpolate from the pixel in each lane's low byte to the pixel in its next byte."""
    left = pairs & 255
    return cast(left, np.float32) + cast((pairs >> 8) - left, np.float32) * fractions


@jit_kernel
def warp_roi_into(
    source: Pyramid, roi: Array, tone_curve: Array, max_sample_spacing: float, target: Pyramid
) -> None:
    """Fill every octave of `target` with `roi` of `source`. See `warp_roi`."""
    data = source.data
    finest = target.octaves[0]
    octave_index, scale = select_octave(
        source.octaves, roi, finest.height * finest.width, max_sample_spacing
    )
    octave = source.octaves[octave_index]
    lanes = load(_LANE_INDICES, 0, 16)
    for y in range(finest.height):
        normalized_y = lanes * 0 + ((y + 0.5) / finest.height - 0.5)
        for x in range(0, finest.width, 16):
            normalized_x = (lanes + (x + 0.5)) / finest.width - 0.5
            locations = locate_samples(octave, scale, roi, normalized_x, normalized_y)
            for plane in range(target.plane_count):
                plane_start = octave.start + plane * octave.plane_stride
                values = interpolate_bilinear(data, plane_start, octave.pitch, locations)
                gains = values * tone_curve[plane, 2] + tone_curve[plane, 1]
                values = gains * values + tone_curve[plane, 0]
                offset = finest.start + plane * finest.plane_stride + y * finest.pitch + x
                store(target.data, offset, cast(minimum(maximum(values + 0.5, 0), 255), np.uint8))
    downsample_octaves(target.data, target.octaves, target.plane_count)
