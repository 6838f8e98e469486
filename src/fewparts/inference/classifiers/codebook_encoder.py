"""Bag-of-words features: how strongly each codeword appears in each pooling window of an ROI.

Each pooling level samples the ROI's luma on a square grid. At every second sample, the 6×6 patch
is compared with each codeword:

    response = codeword · patch / sqrt(Σ (patch − mean)² + noise_floor)

Each sign gives a feature. max(±response − threshold, 0) is summed over tiles of 4×4 patches, the
tiles are averaged over square pooling windows, and the feature is the square root of that average,
in 7 bits. Small thumbnails of luma and chroma follow, and then the auxiliary features.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fewparts.inference.classifiers.base import AUXILIARY_FEATURE_COUNT
from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.kernels.instruction_sets import LANE_COUNT
from fewparts.kernels.int8_gemm import (
    POSITIONS_PER_BLOCK,
    TAP_BYTES,
    compute_patch_energies,
    dot_int32,
    pack_weights,
)
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.simd import VectorValue, cast, full, load, maximum, minimum, sqrt, store
from fewparts.kernels.workspace import allocate_array, get_workspace_offset, reset_workspace
from fewparts.ops.sampling import SamplingConfig, SamplingPattern
from fewparts.ops.validation import check_array, check_multiple, check_range

PATCH_SIZE = 6  # In samples.
TILE_SIZE = 4  # In patches.
# In squared 7-bit levels. A patch with less energy has its contrast amplified less. A lower value
# is more invariant to illumination, but amplifies noise.
NOISE_FLOOR = 100.0

_DEFAULT_SAMPLING_CONFIG = SamplingConfig()
_PATCHES_PER_TILE = TILE_SIZE * TILE_SIZE
_MAX_TILES_PER_SIDE = 12
_LEVEL_DTYPE = np.dtype(
    [
        ("start", np.int64),  # The level's offset in a sample row.
        ("block_count", np.int64),  # Its number of 2×2 blocks of samples.
        ("tiles_per_side", np.int64),
        ("first_patch", np.int64),  # An index into `patch_offsets`.
        ("first_window", np.int64),  # An index into `pool_windows`.
        ("window_count", np.int64),
    ]
)
_WINDOW_DTYPE = np.dtype([("top", np.int64), ("left", np.int64), ("size", np.int64)])


@dataclass(frozen=True)
class PoolingLevel:
    """One level of a spatial pyramid.

    Attributes:
        tiles_per_side: The number of tiles along each side of the ROI.
        pools: The (size, stride) of each set of pooling windows, in tiles.
    """

    tiles_per_side: int
    pools: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        check_range("PoolingLevel.tiles_per_side", self.tiles_per_side, 1, _MAX_TILES_PER_SIDE)
        check_range("len(PoolingLevel.pools)", len(self.pools), 1, 8)
        for index, (size, stride) in enumerate(self.pools):
            check_range(f"the size of PoolingLevel.pools[{index}]", size, 1, self.tiles_per_side)
            check_range(f"the stride of PoolingLevel.pools[{index}]", stride, 1)

    @property
    def grid_size(self) -> int:
        """The number of samples along each side of the ROI."""
        return 2 * TILE_SIZE * self.tiles_per_side + PATCH_SIZE - 2

    def list_pool_windows(self) -> list[tuple[int, int, int]]:
        """Return (top, left, size) of each pooling window, in tiles."""
        return [
            (top, left, size)
            for size, stride in self.pools
            for top in range(0, self.tiles_per_side - size + 1, stride)
            for left in range(0, self.tiles_per_side - size + 1, stride)
        ]


def make_level_pattern(
    levels: tuple[PoolingLevel, ...], sampling_config: SamplingConfig = _DEFAULT_SAMPLING_CONFIG
) -> SamplingPattern:
    """Return a sampler of `levels` in row-major order, for learning and displaying codewords.

    `CodebookEncoder.sampler` takes the same samples in 2×2 blocks.
    """
    grids = [(0, level.grid_size, False) for level in levels]
    return SamplingPattern.from_grids(grids, sampling_config)


class _EncoderTables(NamedTuple):
    levels: Array
    tap_offsets: Array
    patch_offsets: Array
    pool_windows: Array


@dataclass(frozen=True, eq=False)
class CodebookEncoder(PackedStruct):
    """Maps sample rows to feature rows.

    A feature row holds the pooled features in (window, sign, codeword) order, then the thumbnails,
    then `AUXILIARY_FEATURE_COUNT` zeros that the caller may overwrite.

    Attributes:
        codewords: int8 (n, PATCH_SIZE, PATCH_SIZE), each summing to zero. `n` is a multiple of 16.
        threshold: The response magnitude below which a patch contributes nothing.
        gain: The factor in `feature = sqrt(gain * mean response above the threshold)`.
        levels: The levels of the spatial pyramid.
        thumbnails: The (plane, size) of each thumbnail.
        noise_floor: See `NOISE_FLOOR`.
        sampling_config: How the levels and thumbnails are sampled.
    """

    PACKED_FIELDS = (
        "threshold",
        "gain",
        "noise_floor",
        "sample_row_size",
        "pooled_feature_count",
        "codeword_count",
        "level_table",
        "tap_offsets",
        "patch_offsets",
        "pool_windows",
        "packed_codewords",
    )

    codewords: Array
    threshold: float
    gain: float
    levels: tuple[PoolingLevel, ...]
    thumbnails: tuple[tuple[int, int], ...]
    noise_floor: float = NOISE_FLOOR
    sampling_config: SamplingConfig = field(default_factory=SamplingConfig)

    def __post_init__(self) -> None:
        check_array(
            "CodebookEncoder.codewords", self.codewords, np.int8, (None, PATCH_SIZE, PATCH_SIZE)
        )
        check_range("len(CodebookEncoder.codewords)", self.codeword_count, 1, 4096)
        check_multiple("len(CodebookEncoder.codewords)", self.codeword_count, LANE_COUNT)
        check_range("CodebookEncoder.threshold", self.threshold, 0, 1e6, "[)")
        check_range("CodebookEncoder.gain", self.gain, 0, 1e6, "()")
        check_range("CodebookEncoder.noise_floor", self.noise_floor, 1e-3, 1e6, "()")
        check_range("len(CodebookEncoder.levels)", len(self.levels), 1, 8)
        check_range("len(CodebookEncoder.thumbnails)", len(self.thumbnails), 0, 8)
        for index, (plane, size) in enumerate(self.thumbnails):
            check_range(f"the plane of CodebookEncoder.thumbnails[{index}]", plane, 0, 2)
            check_range(f"the size of CodebookEncoder.thumbnails[{index}]", size, 1, 32)

    @property
    def codeword_count(self) -> int:
        """The number of codewords."""
        return len(self.codewords)

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that the sampler reads."""
        return 3 if any(plane > 0 for plane, _ in self.thumbnails) else 1

    @cached_property
    def sampler(self) -> SamplingPattern:
        """The sampler of the levels, in 2×2 blocks, and then of the thumbnails."""
        level_grids = [(0, level.grid_size, True) for level in self.levels]
        thumbnail_grids = [(plane, size, False) for plane, size in self.thumbnails]
        return SamplingPattern.from_grids(level_grids + thumbnail_grids, self.sampling_config)

    @property
    def sample_row_size(self) -> int:
        """The number of bytes in a sample row."""
        return self.sampler.row_size

    @cached_property
    def pooled_feature_count(self) -> int:
        """The number of features that come from codewords."""
        window_count = sum(len(level.list_pool_windows()) for level in self.levels)
        return 2 * self.codeword_count * window_count

    @cached_property
    def feature_count(self) -> int:
        """The number of bytes in a feature row."""
        thumbnail_bytes = sum(round_up(size**2, 16) for _, size in self.thumbnails)
        return self.pooled_feature_count + thumbnail_bytes + AUXILIARY_FEATURE_COUNT

    @property
    def global_pool_mask(self) -> Array:
        """A boolean mask of the features that pool a codeword over the whole ROI."""
        is_global = [
            size == level.tiles_per_side
            for level in self.levels
            for _, _, size in level.list_pool_windows()
        ]
        pooled_mask = np.repeat(is_global, 2 * self.codeword_count)
        return np.pad(pooled_mask, (0, self.feature_count - self.pooled_feature_count))

    @property
    def chroma_mask(self) -> Array:
        """A boolean mask of the features that are chroma thumbnails."""
        grids = self.sampler.grids[len(self.levels) :]
        thumbnail_mask = np.repeat(grids["plane"] > 0, grids["stop"] - grids["start"])
        return np.pad(thumbnail_mask, (self.pooled_feature_count, AUXILIARY_FEATURE_COUNT))

    @property
    def packed_codewords(self) -> Array:
        """The codewords in 2×2 blocks, in the layout of `pack_weights`."""
        blocks = self.codewords.reshape(-1, PATCH_SIZE // 2, 2, PATCH_SIZE // 2, 2).swapaxes(2, 3)
        return pack_weights(blocks.reshape(self.codeword_count, -1))

    @property
    def level_table(self) -> Array:
        """One `_LEVEL_DTYPE` record per level."""
        return self._tables.levels

    @property
    def tap_offsets(self) -> Array:
        """For each level, the int32 offsets of the 2×2 blocks within a patch."""
        return self._tables.tap_offsets

    @property
    def patch_offsets(self) -> Array:
        """The int32 offset of every patch within its level, tile by tile, for all levels."""
        return self._tables.patch_offsets

    @property
    def pool_windows(self) -> Array:
        """One `_WINDOW_DTYPE` record per pooling window, for all levels."""
        return self._tables.pool_windows

    @cached_property
    def _tables(self) -> _EncoderTables:
        level_table = np.zeros(len(self.levels), _LEVEL_DTYPE)
        tap_offsets = []
        patch_offsets: list[np.int32] = []
        pool_windows: list[tuple[int, int, int]] = []
        for index, level in enumerate(self.levels):
            blocks_per_side = level.grid_size // 2
            tiles_per_side = level.tiles_per_side
            windows = level.list_pool_windows()
            record = level_table[index]
            record["start"] = self.sampler.grids[index]["start"]
            record["block_count"] = blocks_per_side**2
            record["tiles_per_side"] = tiles_per_side
            record["first_patch"] = len(patch_offsets)
            record["first_window"] = len(pool_windows)
            record["window_count"] = len(windows)
            block_indices = np.arange(blocks_per_side**2, dtype=np.int32)
            block_offsets = TAP_BYTES * block_indices.reshape(blocks_per_side, blocks_per_side)
            tap_offsets.append(block_offsets[: PATCH_SIZE // 2, : PATCH_SIZE // 2].ravel())
            corners = block_offsets[: TILE_SIZE * tiles_per_side, : TILE_SIZE * tiles_per_side]
            tiles = corners.reshape(tiles_per_side, TILE_SIZE, tiles_per_side, TILE_SIZE)
            patch_offsets += list(tiles.swapaxes(1, 2).flat)
            pool_windows += windows
        return _EncoderTables(
            levels=level_table,
            tap_offsets=np.array(tap_offsets),
            patch_offsets=np.array(patch_offsets),
            pool_windows=np.array(pool_windows, _WINDOW_DTYPE),
        )

    @jit_kernel
    def encode_rows(self, samples: Array, row_stride: int, out: Array, workspace: Array) -> None:
        """Fill `out`, uint8 (n, feature_count), from sample rows `row_stride` bytes apart."""
        saved_offset = get_workspace_offset(workspace)
        feature_count = out.shape[1]
        thumbnail_bytes = feature_count - AUXILIARY_FEATURE_COUNT - self.pooled_feature_count
        inverse_norms = allocate_array(workspace, np.float32, self.sample_row_size // TAP_BYTES)
        max_tile_count = _MAX_TILES_PER_SIDE * _MAX_TILES_PER_SIDE
        tile_sums = allocate_array(workspace, np.float32, 2 * LANE_COUNT * max_tile_count)
        for row in range(len(out)):
            row_start = row * feature_count
            for level_index in range(len(self.level_table)):
                level = self.level_table[level_index]
                taps = self.tap_offsets[level_index]
                level_start = row * row_stride + level.start
                for block in range(0, level.block_count, LANE_COUNT):
                    energies = compute_patch_energies(
                        samples, level_start + TAP_BYTES * block, taps
                    )
                    norms = sqrt(maximum(energies, 0) + self.noise_floor)
                    store(inverse_norms, block, full(1, np.float32, LANE_COUNT) / norms)
                for codeword in range(0, self.codeword_count, LANE_COUNT):
                    for tile in range(level.tiles_per_side * level.tiles_per_side):
                        first_patch = level.first_patch + tile * _PATCHES_PER_TILE
                        positive_sums, negative_sums = self._sum_tile_responses(
                            samples, level_start, first_patch, taps, codeword, inverse_norms
                        )
                        store(tile_sums, 2 * LANE_COUNT * tile, positive_sums)
                        store(tile_sums, 2 * LANE_COUNT * tile + LANE_COUNT, negative_sums)
                    self._pool_tile_sums(level, tile_sums, out, row_start + codeword)
            thumbnail_start = row * row_stride + self.sample_row_size - thumbnail_bytes
            for offset in range(0, thumbnail_bytes, 16):
                pixels = load(samples, thumbnail_start + offset, 16)
                store(out, row_start + self.pooled_feature_count + offset, pixels)
            zeros = full(0, np.uint8, AUXILIARY_FEATURE_COUNT)
            store(out, row_start + feature_count - AUXILIARY_FEATURE_COUNT, zeros)
        reset_workspace(workspace, saved_offset)

    @jit_inline
    def _sum_tile_responses(
        self,
        samples: Array,
        level_start: int,
        first_patch: int,
        taps: Array,
        first_codeword: int,
        inverse_norms: Array,
    ) -> tuple[VectorValue, VectorValue]:
        """Return Σ max(±response − threshold, 0) over one tile, with one codeword per lane."""
        patch_offsets = self.patch_offsets
        threshold = self.threshold
        positive_sums = full(0, np.float32, LANE_COUNT)
        negative_sums = full(0, np.float32, LANE_COUNT)
        for patch in range(first_patch, first_patch + _PATCHES_PER_TILE, POSITIONS_PER_BLOCK):
            products = dot_int32(
                samples,
                level_start,
                patch_offsets,
                patch,
                taps,
                self.packed_codewords,
                first_codeword,
            )
            for index in range(POSITIONS_PER_BLOCK):
                block = patch_offsets[np.uint64(patch + index)] >> 2
                responses = cast(products[index], np.float32) * inverse_norms[np.uint64(block)]
                positive_sums += maximum(responses, threshold)
                negative_sums += minimum(responses, -threshold)
        threshold_sum = _PATCHES_PER_TILE * threshold
        return positive_sums - threshold_sum, negative_sums * -1 - threshold_sum

    @jit_inline
    def _pool_tile_sums(self, level: Any, tile_sums: Array, out: Array, out_offset: int) -> None:
        """Write the features of one vector of codewords, for every pooling window of `level`."""
        for window_index in range(level.first_window, level.first_window + level.window_count):
            window = self.pool_windows[window_index]
            size = window["size"]
            for sign in range(2):
                sums = full(0, np.float32, LANE_COUNT)
                for y in range(window.top, window.top + size):
                    for x in range(window.left, window.left + size):
                        tile = y * level.tiles_per_side + x
                        sums += load(tile_sums, (2 * tile + sign) * LANE_COUNT, LANE_COUNT)
                features = sqrt(maximum(sums, 0) * (self.gain / (size * TILE_SIZE) ** 2))
                offset = out_offset + (2 * window_index + sign) * self.codeword_count
                store(out, offset, cast(minimum(features + 0.5, 127), np.uint8))
