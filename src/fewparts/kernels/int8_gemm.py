"""The int8 matrix product that convolutions, linear layers and template matching share.

The input is 7-bit bytes, and is never copied into a matrix. Instead, a *position* is the offset of
one input row or patch, and a *tap* is the offset from a position to four consecutive bytes of that
row. Each lane of a result vector belongs to one row of weights, which is one output channel.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fewparts.kernels._numba_compat import CPUContext, Signature, alloca_once, for_range, intp_t
from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.decorators import jit_inline
from fewparts.kernels.instruction_sets import (
    LANE_COUNT,
    VECTOR_BYTES,
    dot,
    emit_dot,
    emit_int16_dot,
    emit_widening_add,
    get_instruction_set,
)
from fewparts.kernels.llvm_ir import INT16, INT32, emit_select_lanes
from fewparts.kernels.scratch import allocate_aligned
from fewparts.kernels.simd import (
    Arguments,
    Intrinsic,
    Vector,
    VectorValue,
    cast,
    full,
    load,
    simd_intrinsic,
)

TAP_BYTES = 4
# The positions that one call multiplies.
POSITIONS_PER_BLOCK = get_instruction_set().accumulator_count
# A position count that is a multiple of this fills whole blocks on every instruction set.
MAX_POSITIONS_PER_BLOCK = 8
# The weight vectors in a wide call. AVX-512 has enough registers to use each input load twice.
WIDE_VECTOR_COUNT = 2 if get_instruction_set().registers_per_vector == 1 else 1
# The taps whose products may be accumulated in int16. More would be faster, but would need smaller
# weights to avoid overflow.
TAPS_PER_PARTIAL_SUM = 9
# The largest `compute_max_partial_sums` for which 7-bit inputs cannot overflow int16.
MAX_PARTIAL_WEIGHT_SUM = 32767 // 127

_UNROLLED_TAP_COUNT = 3  # In the int16 loop. It divides TAPS_PER_PARTIAL_SUM.
_INT32_VECTOR = ir.VectorType(INT32, LANE_COUNT)
_INT16_VECTOR = ir.VectorType(INT16, 2 * LANE_COUNT)


def round_to_zero_sum_int8(rows: Array) -> Array:
    """Round (n, d) `rows` with mean zero and values within ±126, so that each sums to zero."""
    rounded_sums = np.rint(np.cumsum(rows, axis=1, dtype=np.float64))
    return np.diff(rounded_sums, prepend=0).astype(np.int8)


def pack_weights(weights: Array) -> Array:
    """Reorder int8 `weights` of shape (n, 4 × tap_count) for the dot product intrinsics.

    Returns:
        A flat array in the order (vector, tap, lane, byte). Rows of zeros pad `n` to a multiple of
        `LANE_COUNT`.
    """
    padded = np.pad(weights, ((0, round_up(len(weights), LANE_COUNT) - len(weights)), (0, 0)))
    tap_count = padded.shape[1] // TAP_BYTES
    packed = allocate_aligned(padded.size, np.int8)[: padded.size]
    packed[:] = padded.reshape(-1, LANE_COUNT, tap_count, TAP_BYTES).swapaxes(1, 2).flat
    return packed


def compute_max_partial_sums(weights: Array) -> Array:
    """Return each row's largest sum of same-signed weights that share an int16 accumulator.

    An accumulator holds two of each tap's four bytes, over `TAPS_PER_PARTIAL_SUM` taps.

    Args:
        weights: Shape (n, 4 × tap_count), where `TAPS_PER_PARTIAL_SUM` divides `tap_count`.
    """
    groups = weights.astype(float).reshape(len(weights), -1, TAPS_PER_PARTIAL_SUM, 2, 2)
    return np.max([(sign * groups).clip(0).sum(axis=(2, 4)) for sign in (1, -1)], axis=(0, 2, 3))


class _BlockEmitter:
    """Emits the loops that multiply one block of positions by some vectors of weights."""

    def __init__(
        self,
        context: CPUContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Arguments,
        vector_count: int,
    ) -> None:
        self._builder = builder
        values = [
            context.make_array(value_type)(context, builder, value)
            if isinstance(value_type, types.Array)
            else value
            for value_type, value in zip(signature.args, arguments, strict=True)
        ]
        data, base_offset, positions, first_position, self._taps, weights, first_channel = values

        origin = builder.gep(data.data, [base_offset])
        self._input_pointers = []
        for index in range(POSITIONS_PER_BLOCK):
            position_index = builder.add(first_position, intp_t(index))
            position = self._emit_load(positions.data, position_index, INT32)
            self._input_pointers.append(builder.gep(origin, [position]))

        row_bytes = builder.mul(self._taps.nitems, intp_t(TAP_BYTES))
        self._weight_pointers = []
        for index in range(vector_count):
            channel = builder.add(first_channel, intp_t(index * LANE_COUNT))
            offset = builder.mul(channel, row_bytes)
            self._weight_pointers.append(builder.gep(weights.data, [offset]))

    def emit_int32_sums(self) -> list[ir.Value]:
        """Emit one loop over all taps, and return pointers to its accumulators."""
        return self._emit_tap_loop(emit_dot, _INT32_VECTOR, intp_t(0), self._taps.nitems, 1)

    def emit_int16_partial_sums(self) -> list[ir.Value]:
        """Emit the same sums, but widen to int32 only every `TAPS_PER_PARTIAL_SUM` taps."""
        builder = self._builder
        accumulators = self._emit_zeroed_accumulators(_INT32_VECTOR)
        group_count = builder.udiv(self._taps.nitems, intp_t(TAPS_PER_PARTIAL_SUM))
        # This is a constant, computed at run time. If LLVM knew it, it would unroll the inner loop
        # completely and run out of registers.
        step_count = builder.udiv(
            builder.udiv(self._taps.nitems, intp_t(_UNROLLED_TAP_COUNT)), group_count
        )
        with for_range(builder, group_count) as loop:
            first_step = builder.mul(loop.index, step_count)
            partial_sums = self._emit_tap_loop(
                emit_int16_dot, _INT16_VECTOR, first_step, step_count, _UNROLLED_TAP_COUNT
            )
            for accumulator, partial_sum in zip(accumulators, partial_sums, strict=True):
                total = emit_widening_add(
                    builder, builder.load(accumulator), builder.load(partial_sum)
                )
                builder.store(total, accumulator)
        return accumulators

    def _emit_tap_loop(
        self,
        emit_product: Callable[..., ir.Value],
        accumulator_type: ir.Type,
        first_step: ir.Value,
        step_count: ir.Value,
        taps_per_step: int,
    ) -> list[ir.Value]:
        builder = self._builder
        accumulators = self._emit_zeroed_accumulators(accumulator_type)
        with for_range(builder, builder.add(first_step, step_count), start=first_step) as loop:
            for index in range(taps_per_step):
                first_tap = builder.mul(loop.index, intp_t(taps_per_step))
                self._emit_tap(emit_product, accumulators, builder.add(first_tap, intp_t(index)))
        return accumulators

    def _emit_tap(
        self,
        emit_product: Callable[..., ir.Value],
        accumulators: list[ir.Value],
        tap_index: ir.Value,
    ) -> None:
        builder = self._builder
        weight_offset = builder.mul(tap_index, intp_t(VECTOR_BYTES))
        weight_vectors = [
            self._emit_load(pointer, weight_offset, _INT32_VECTOR)
            for pointer in self._weight_pointers
        ]
        tap = self._emit_load(self._taps.data, tap_index, INT32)
        for index, input_pointer in enumerate(self._input_pointers):
            tap_bytes = self._emit_load(input_pointer, tap, ir.VectorType(INT32, 1))
            broadcast = emit_select_lanes(builder, tap_bytes, [0] * LANE_COUNT)
            position_accumulators = accumulators[index::POSITIONS_PER_BLOCK]
            for accumulator, weights in zip(position_accumulators, weight_vectors, strict=True):
                total = emit_product(builder, builder.load(accumulator), broadcast, weights)
                builder.store(total, accumulator)

    def _emit_zeroed_accumulators(self, accumulator_type: ir.Type) -> list[ir.Value]:
        count = len(self._weight_pointers) * POSITIONS_PER_BLOCK
        accumulators = [alloca_once(self._builder, accumulator_type) for _ in range(count)]
        for accumulator in accumulators:
            self._builder.store(accumulator_type(None), accumulator)
        return accumulators

    def _emit_load(self, pointer: ir.Value, offset: ir.Value, value_type: ir.Type) -> ir.Value:
        builder = self._builder
        address = builder.bitcast(builder.gep(pointer, [offset]), value_type.as_pointer())
        return builder.load(address, align=1)


def _make_dot_intrinsic(*, vector_count: int, accumulate_in_int16: bool) -> Any:
    """Create an intrinsic that multiplies a block of positions by `vector_count` weight vectors.

    With `accumulate_in_int16`, the tap count must be a multiple of `TAPS_PER_PARTIAL_SUM`, and
    `compute_max_partial_sums` of the weights must not exceed `MAX_PARTIAL_WEIGHT_SUM`.
    """

    @simd_intrinsic
    def multiply_block(
        _: Any,
        data: types.Array,
        base_offset: types.Integer,
        positions: types.Array,
        first_position: types.Integer,
        taps: types.Array,
        packed_weights: types.Array,
        first_channel: types.Integer,
    ) -> Intrinsic:
        """Return a tuple of int32 vectors, indexed by `vector * POSITIONS_PER_BLOCK + i`.

        A lane holds the dot product of the weights of channel
        `first_channel + vector * LANE_COUNT + lane` with the input row that starts at
        `data[base_offset + positions[first_position + i]]`. `positions` and `taps` are int32.
        """
        result = types.UniTuple(Vector(types.int32, LANE_COUNT), vector_count * POSITIONS_PER_BLOCK)
        intp = types.intp
        return result(data, intp, positions, intp, taps, packed_weights, intp), emit_code

    def emit_code(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
    ) -> ir.Value:
        emitter = _BlockEmitter(context, builder, signature, arguments, vector_count)
        if accumulate_in_int16 and get_instruction_set().has_int16_dot:
            accumulators = emitter.emit_int16_partial_sums()
        else:
            accumulators = emitter.emit_int32_sums()
        sums = [builder.load(accumulator) for accumulator in accumulators]
        return context.make_tuple(builder, signature.return_type, sums)

    return multiply_block


dot_int32 = _make_dot_intrinsic(vector_count=1, accumulate_in_int16=False)
dot_int16_accumulate = _make_dot_intrinsic(vector_count=1, accumulate_in_int16=True)
dot_int16_accumulate_wide = _make_dot_intrinsic(
    vector_count=WIDE_VECTOR_COUNT, accumulate_in_int16=True
)


@jit_inline
def compute_patch_energies(data: Array, position: int, taps: Array) -> VectorValue:
    """Return Σ (pixel − mean)² as float32, with the patch at `position + 4 * i` in lane i."""
    sums = full(0, np.int32, LANE_COUNT)
    squared_sums = full(0, np.int32, LANE_COUNT)
    ones = full(1, np.int8, VECTOR_BYTES)
    for tap_index in range(len(taps)):
        pixels = load(data, position + taps[tap_index], VECTOR_BYTES)
        sums = dot(sums, pixels, ones)
        squared_sums = dot(squared_sums, pixels, pixels)
    pixel_count = TAP_BYTES * len(taps)
    return cast(squared_sums * pixel_count - sums * sums, np.float32) / pixel_count
