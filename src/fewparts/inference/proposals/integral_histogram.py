"""SIMD building blocks for an integral histogram that is computed one row at a time.

s(x, y, bin) is the sum of a bin over all pixels above and to the left of (x, y). The histogram of
any rectangle with corners A, B, C, D is then s(A) + s(D) − s(B) − s(C), whatever its size. The sums
are uint16 and wrap around, which cancels out in any rectangle whose own sum is below 65,536.

Callers add each row of pixels to running column sums. They integrate along a row only where
rectangles have corners, and keep only those corners, so the table stays in the CPU cache. For
rectangles that tile a row, `sum_adjacent_columns` avoids the horizontal integration altogether.
"""

from typing import Any

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_internal
from fewparts.kernels.simd import cast, deinterleave, full, load, prefix_sum, store

# The index of the first sum in an integrated row. The zeros before it are the sums at x = 0.
_ROW_ORIGIN = 32


@jit_inline
def accumulate_columns(column_sums: Array, offset: int, values: Any) -> None:
    """Add a vector of 32 values to `column_sums[offset : offset + 32]`."""
    store(column_sums, offset, load(column_sums, offset, 32) + cast(values, np.uint16))


@jit_inline
def integrate_row(column_sums: Array, offset: int, width: int, row_integral: Array) -> None:
    """Set `row_integral[_ROW_ORIGIN − 1 + x]` to the sum of the x column sums from `offset`."""
    sums = full(0, np.uint16, 32)
    store(row_integral, 0, sums)
    for x in range(0, width, 32):
        sums = prefix_sum(load(column_sums, offset + x, 32), sums)
        store(row_integral, _ROW_ORIGIN + x, sums)


@jit_inline
def store_even_corners(row_integral: Array, count: int, corners: Array, offset: int) -> None:
    """Set `corners[offset + i]` to the integral at x = 2i, for i < `count` rounded up to 32."""
    for i in range(0, count, 32):
        sums = load(row_integral, _ROW_ORIGIN - 1 + 2 * i, 64)
        store(corners, offset + i, deinterleave(sums, 0, 2))


@jit_inline
def compute_rectangle_sums(corners: Array, top_left: int, bottom_left: int, width: int) -> Any:
    """Return the sums of 32 consecutive rectangles, given the offsets of the first one's corners.

    A rectangle's right corners are `width` elements after its left corners.
    """
    right = load(corners, bottom_left + width, 32) - load(corners, top_left + width, 32)
    return right - load(corners, bottom_left, 32) + load(corners, top_left, 32)


@jit_inline
def _sum_pairs(values: Any) -> Any:
    return deinterleave(values, 0, 2) + deinterleave(values, 1, 2)


@jit_inline
def _sum_triples(values: Any) -> Any:
    return deinterleave(values, 0, 3) + deinterleave(values, 1, 3) + deinterleave(values, 2, 3)


@jit_internal
def sum_adjacent_columns(
    column_sums: Array,
    column_pitch: int,
    bin_count: int,
    group_size: int,
    output: Array,
    output_offset: int,
    group_count: int,
) -> None:
    """Sum each bin's column sums in `group_count` non-overlapping groups of `group_size`.

    `group_size` is 1, 2, 3, 4 or 6, and `group_count` is a multiple of 32. Consecutive bins are
    `column_pitch` apart in `column_sums`, and `group_count` apart in `output`.
    """
    for group in range(0, group_count, 32):
        for bin_index in range(bin_count):
            start = bin_index * column_pitch + group_size * group
            if group_size == 1:
                sums = load(column_sums, start, 32)
            elif group_size == 2:
                sums = _sum_pairs(load(column_sums, start, 64))
            elif group_size == 3:
                sums = _sum_triples(load(column_sums, start, 96))
            elif group_size == 4:
                sums = _sum_pairs(_sum_pairs(load(column_sums, start, 128)))
            else:
                sums = _sum_triples(_sum_pairs(load(column_sums, start, 192)))
            store(output, output_offset + bin_index * group_count + group, sums)
