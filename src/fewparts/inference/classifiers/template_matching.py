"""Nowak and Jurie's part detection: count each part's matches in a dense multi-scale scan.

An ROI is resized to 64×64 and to eight smaller squares, each 0.91 times the size of the previous
one. A part matches wherever its normalized cross-correlation with the 8×8 patch exceeds 0.8.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.instruction_sets import LANE_COUNT, VECTOR_BYTES
from fewparts.kernels.int8_gemm import (
    POSITIONS_PER_BLOCK,
    TAP_BYTES,
    compute_patch_energies,
    dot_int32,
    pack_weights,
)
from fewparts.kernels.scratch import get_scratch_buffer
from fewparts.kernels.simd import cast, full, load, sqrt, store, where
from fewparts.ops.sampling import SamplingPattern

PATCH_SIZE = 8
MIN_CORRELATION = 0.8
LEVEL_SIZES = tuple(round(64 * 0.91**level) for level in range(9))
SAMPLING_PATTERN = SamplingPattern.from_grids([(0, size, False) for size in LEVEL_SIZES])


class _PatchLayout(NamedTuple):
    """The patches of a sample row. Repeated patches pad each level to whole blocks."""

    offsets: Array  # int32 (patch_count,): each patch's offset in the row.
    is_valid: Array  # bool (patch_count,): False for padding.
    level_starts: Array  # int64 (level_count + 1,): each level's first index in `offsets`.
    tap_offsets: Array  # int32 (level_count, tap_count).


def _build_patch_layout() -> _PatchLayout:
    offsets: list[int] = []
    is_valid: list[bool] = []
    level_starts = [0]
    tap_offsets = []
    for size, start in zip(LEVEL_SIZES, SAMPLING_PATTERN.grids["start"], strict=True):
        pixel_offsets = np.arange(size * size, dtype=np.int32).reshape(size, size)
        corners = start + pixel_offsets[: size - PATCH_SIZE + 1, : size - PATCH_SIZE + 1].ravel()
        padded_count = round_up(len(corners), POSITIONS_PER_BLOCK)
        offsets += np.resize(corners, padded_count).tolist()
        is_valid += (np.arange(padded_count) < len(corners)).tolist()
        level_starts.append(len(offsets))
        tap_offsets.append(pixel_offsets[:PATCH_SIZE, :PATCH_SIZE:TAP_BYTES].ravel())
    return _PatchLayout(
        offsets=np.array(offsets, np.int32),
        is_valid=np.array(is_valid),
        level_starts=np.array(level_starts),
        tap_offsets=np.array(tap_offsets),
    )


_PATCH_LAYOUT = _build_patch_layout()


@dataclass(frozen=True, kw_only=True)
class PackedParts:
    """Part templates in the form that `PartMatchCounter` reads.

    Attributes:
        packed_weights: The templates, in the layout of `pack_weights`.
        inverse_norms: float32, 1 / the norm of each template, and zero in the padding lanes.
        part_count: The number of templates.
    """

    packed_weights: Array
    inverse_norms: Array
    part_count: int

    @classmethod
    def from_parts(cls, parts: Array) -> PackedParts:
        """Pack int8 `parts` of shape (n, PATCH_SIZE, PATCH_SIZE), each of which sums to zero."""
        rows = parts.reshape(len(parts), PATCH_SIZE * PATCH_SIZE)
        inverse_norms = np.zeros(round_up(len(parts), LANE_COUNT), np.float32)
        inverse_norms[: len(parts)] = 1 / np.maximum(np.linalg.norm(rows.astype(float), axis=1), 1)
        return cls(
            packed_weights=pack_weights(rows), inverse_norms=inverse_norms, part_count=len(parts)
        )


class PartMatchCounter:
    """Counts the matches of parts in one sample row of `SAMPLING_PATTERN`.

    It uses scratch buffers, so it is valid only until its thread creates another counter.
    """

    def __init__(self, samples: Array, min_correlation: float = MIN_CORRELATION) -> None:
        self._samples = samples
        self._thresholds = get_scratch_buffer(
            "match_thresholds", len(_PATCH_LAYOUT.offsets), np.float32
        )
        norms = get_scratch_buffer("patch_norms", SAMPLING_PATTERN.row_size, np.float32)
        _compute_match_thresholds(
            samples, SAMPLING_PATTERN.grids, _PATCH_LAYOUT, min_correlation, norms, self._thresholds
        )

    def count_matches(self, parts: PackedParts) -> Array:
        """Return the number of matches of each part, as int32 (parts.part_count,)."""
        counts = np.empty(len(parts.inverse_norms), np.int32)
        _count_matches(
            self._samples,
            _PATCH_LAYOUT,
            self._thresholds,
            parts.packed_weights,
            parts.inverse_norms,
            counts,
        )
        return counts[: parts.part_count]


@jit_kernel
def _compute_match_thresholds(
    samples: Array,
    grids: Array,
    layout: _PatchLayout,
    min_correlation: float,
    norms: Array,
    thresholds: Array,
) -> None:
    """Write `min_correlation` × each patch's norm, which its product with a unit part must exceed.

    `norms` is temporary memory, float32 (SAMPLING_PATTERN.row_size,).
    """
    for level, grid in enumerate(grids):
        stop = grid.start + (grid.side - PATCH_SIZE + 1) * grid.side
        # A vector's patches are four pixels apart, so each 64 norms are stored as (phase, lane).
        for start in range(grid.start, stop, VECTOR_BYTES):
            for phase in range(TAP_BYTES):
                energies = compute_patch_energies(samples, start + phase, layout.tap_offsets[level])
                store(norms, start + phase * LANE_COUNT, sqrt(energies))
        for index in range(layout.level_starts[level], layout.level_starts[level + 1]):
            offset = np.int64(layout.offsets[index] - grid.start)
            lane = offset >> 2 & (LANE_COUNT - 1)
            patch_phase = offset & 3
            norm = norms[
                np.uint64(grid.start + (offset & -VECTOR_BYTES) + patch_phase * LANE_COUNT + lane)
            ]
            thresholds[index] = (
                norm * np.float32(min_correlation) if layout.is_valid[index] else np.inf
            )


@jit_kernel
def _count_matches(
    samples: Array,
    layout: _PatchLayout,
    thresholds: Array,
    packed_weights: Array,
    inverse_norms: Array,
    counts: Array,
) -> None:
    level_starts = layout.level_starts
    for part in range(0, len(counts), LANE_COUNT):
        match_counts = full(0, np.int32, LANE_COUNT)
        scale = load(inverse_norms, part, LANE_COUNT)
        for level in range(len(layout.tap_offsets)):
            taps = layout.tap_offsets[level]
            for patch in range(level_starts[level], level_starts[level + 1], POSITIONS_PER_BLOCK):
                products = dot_int32(samples, 0, layout.offsets, patch, taps, packed_weights, part)
                for index in range(POSITIONS_PER_BLOCK):
                    threshold = thresholds[np.uint64(patch + index)]
                    is_match = cast(products[index], np.float32) * scale > threshold
                    match_counts = where(is_match, match_counts + 1, match_counts)
        store(counts, part, match_counts)
