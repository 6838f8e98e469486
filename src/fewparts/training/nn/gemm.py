"""Float32 kernels for CNN training, built on one indirect matrix multiplication (GEMM).

The forward pass, the weight gradient and the input gradient all compute

    C[c_rows[i] + c_start + j] += Σ over k of A[a_rows[i] + a_columns[k]] × B[block, k, j]

A is gathered and C is scattered through tables of offsets, so a convolution needs no im2col copy.
B is packed in blocks of `BLOCK_SIZE` columns.
"""

from typing import Any, NamedTuple

import numpy as np

from fewparts.inference.classifiers.roi_align import QUANTIZATION_SCALE, ZERO_POINT
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_internal, jit_kernel
from fewparts.kernels.simd import cast, full, load, maximum, multiply_add, store, where

BLOCK_SIZE = 16  # Float32 lanes in one vector.
# A tile of 6 × BLOCK_SIZE accumulators fills twelve AVX2 registers: all that the operands leave.
_TILE_ROW_COUNT = 6
# Positions that are summed at once for a weight gradient, so that their block of B stays in cache.
_POSITION_CHUNK_SIZE = 256

type _Vector = Any  # BLOCK_SIZE float32 lanes. The type exists only in compiled code.


class LayerOffsets(NamedTuple):
    """The uint32 offset tables of one layer, for all positions of a micro-batch."""

    inputs: Array  # (position_count,): the start of each position's patch in the input
    taps: Array  # (tap_count,): each element of a patch, relative to the patch's start
    outputs: Array  # (position_count,): each position's first channel in the output
    preactivation_rows: Array  # (position_count,): into `GradientBuffers.preactivations`
    preactivation_columns: Array  # (channel_count,): into the same buffer
    weight_rows: Array  # (tap_count,): into `GradientBuffers.weights`


class GradientBuffers(NamedTuple):
    """The float32 gradients of the loss with respect to the arrays of one layer."""

    outputs: Array  # Flat, laid out as the layer's output.
    preactivations: Array  # Flat scratch space: the output gradients before ReLU, packed in blocks.
    weights: Array  # (tap_count, channel_count)
    bias: Array  # (channel_count,)
    inputs: Array  # Flat, laid out as the layer's input.


@jit_kernel
def pack_weights(
    weights: Array, first_channel: int, packed: Array, packed_transposed: Array
) -> None:
    """Copy some channels of a layer's weights into the block layout of the operand B.

    Args:
        weights: The weights of the channels from `first_channel` on, (tap_count, group_size).
        first_channel: The index of their first channel in the layer.
        packed: The result, (channel_count / BLOCK_SIZE, tap_count, BLOCK_SIZE).
        packed_transposed: The transposed result, (tap_count / BLOCK_SIZE, channel_count,
            BLOCK_SIZE). It has no blocks if the layer needs no input gradient.
    """
    tap_count, group_size = weights.shape
    for channel in range(0, group_size, BLOCK_SIZE):
        block_start = (first_channel + channel) * tap_count
        for tap in range(tap_count):
            values = load(weights, tap * group_size + channel, BLOCK_SIZE)
            store(packed, block_start + tap * BLOCK_SIZE, values)
    for block in range(len(packed_transposed)):
        for channel in range(group_size):
            for lane in range(BLOCK_SIZE):
                tap = block * BLOCK_SIZE + lane
                packed_transposed[block, first_channel + channel, lane] = weights[tap, channel]


@jit_kernel
def sum_centered_gradients(
    weight_gradients: Array,
    bias_gradients: Array,
    first_channel: int,
    input_mean: Array,
    weight_sum: Array,
    bias_sum: Array,
) -> None:
    """Sum the micro-batches' gradients in order, as if the layer's inputs had zero mean.

        bias_sum = Σ bias_gradients
        weight_sum = Σ weight_gradients − input_mean ⊗ bias_sum

    Args:
        weight_gradients: Shape (micro_batch_count, tap_count, channel_count).
        bias_gradients: Shape (micro_batch_count, channel_count).
        first_channel: The first of the `group_size` channels to sum.
        input_mean: The mean input of each tap, (tap_count,).
        weight_sum: The result for the weights, (tap_count, group_size).
        bias_sum: The result for the bias, (group_size,).
    """
    micro_batch_count, tap_count, channel_count = weight_gradients.shape
    group_size = len(bias_sum)
    for channel in range(0, group_size, BLOCK_SIZE):
        total = full(0, np.float32, BLOCK_SIZE)
        for micro_batch in range(micro_batch_count):
            offset = micro_batch * channel_count + first_channel + channel
            total += load(bias_gradients, offset, BLOCK_SIZE)
        store(bias_sum, channel, total)
    for tap in range(tap_count):
        for channel in range(0, group_size, BLOCK_SIZE):
            total = load(bias_sum, channel, BLOCK_SIZE) * -input_mean[tap]
            for micro_batch in range(micro_batch_count):
                offset = (micro_batch * tap_count + tap) * channel_count + first_channel + channel
                total += load(weight_gradients, offset, BLOCK_SIZE)
            store(weight_sum, tap * group_size + channel, total)


@jit_inline
def _accumulate_term(total: _Vector, a_row: Array, a_column: int, b_row: _Vector) -> _Vector:
    """Return total + a_row[a_column] × b_row."""
    return multiply_add(full(a_row[np.uint64(a_column)], np.float32, BLOCK_SIZE), b_row, total)


@jit_inline
def _multiply_tile(
    a: Array, a_rows: Array, first_row: int, a_columns: Array, b: Array, b_start: int
) -> tuple[_Vector, ...]:
    """Multiply six rows of A, from `first_row` on, by the block of B at `b_start`.

    Past the end of `a_rows`, the last row is repeated. The rows are unrolled by hand so that the
    accumulators stay in registers.
    """
    last_row = len(a_rows) - 1
    row0 = a[a_rows[first_row] :]
    row1 = a[a_rows[min(first_row + 1, last_row)] :]
    row2 = a[a_rows[min(first_row + 2, last_row)] :]
    row3 = a[a_rows[min(first_row + 3, last_row)] :]
    row4 = a[a_rows[min(first_row + 4, last_row)] :]
    row5 = a[a_rows[min(first_row + 5, last_row)] :]
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = full(0, np.float32, BLOCK_SIZE)
    for index in range(len(a_columns)):
        a_column = a_columns[index]
        b_row = load(b, b_start + index * BLOCK_SIZE, BLOCK_SIZE)
        sum0 = _accumulate_term(sum0, row0, a_column, b_row)
        sum1 = _accumulate_term(sum1, row1, a_column, b_row)
        sum2 = _accumulate_term(sum2, row2, a_column, b_row)
        sum3 = _accumulate_term(sum3, row3, a_column, b_row)
        sum4 = _accumulate_term(sum4, row4, a_column, b_row)
        sum5 = _accumulate_term(sum5, row5, a_column, b_row)
    return sum0, sum1, sum2, sum3, sum4, sum5


@jit_internal
def _accumulate_block_product(
    a: Array,
    a_rows: Array,
    a_columns: Array,
    b: Array,
    b_start: int,
    c: Array,
    c_rows: Array,
    c_start: int,
) -> None:
    """Add the product of A and the block of B at `b_start` to C, as in the module docstring."""
    for first_row in range(0, len(a_rows), _TILE_ROW_COUNT):
        tile = _multiply_tile(a, a_rows, first_row, a_columns, b, b_start)
        for row in range(_TILE_ROW_COUNT):
            if first_row + row < len(a_rows):
                offset = c_start + c_rows[np.uint64(first_row + row)]
                store(c, offset, load(c, offset, BLOCK_SIZE) + tile[row])


@jit_kernel
def forward_layer(
    inputs: Array,
    offsets: LayerOffsets,
    packed_weights: Array,
    bias: Array,
    min_activation: float,
    outputs: Array,
) -> None:
    """Compute outputs = max(patches · weights + bias, min_activation).

    `inputs` and `outputs` are flat float32 buffers. `min_activation` is 0 for ReLU, and −∞ for a
    linear layer.
    """
    position_count = len(offsets.inputs)
    for block in range(len(packed_weights)):
        block_bias = load(bias, block * BLOCK_SIZE, BLOCK_SIZE)
        block_start = block * len(offsets.taps) * BLOCK_SIZE
        for first_row in range(0, position_count, _TILE_ROW_COUNT):
            tile = _multiply_tile(
                inputs, offsets.inputs, first_row, offsets.taps, packed_weights, block_start
            )
            for row in range(_TILE_ROW_COUNT):
                if first_row + row < position_count:
                    offset = offsets.outputs[np.uint64(first_row + row)] + block * BLOCK_SIZE
                    store(outputs, offset, maximum(tile[row] + block_bias, min_activation))


@jit_kernel
def backward_layer(
    inputs: Array,
    offsets: LayerOffsets,
    packed_transposed_weights: Array,
    min_activation: float,
    outputs: Array,
    gradients: GradientBuffers,
) -> None:
    """Backpropagate `gradients.outputs` through the last `forward_layer` call, and zero it.

    `gradients.weights` and `gradients.bias` are overwritten. `gradients.inputs` is added to, unless
    `packed_transposed_weights` has no blocks.
    """
    zeros = full(0, np.float32, BLOCK_SIZE)
    position_count = len(offsets.inputs)
    for offset in range(0, gradients.weights.size, BLOCK_SIZE):
        store(gradients.weights, offset, zeros)
    for block in range(len(gradients.bias) // BLOCK_SIZE):
        bias_gradient = zeros
        for position in range(position_count):
            offset = offsets.outputs[position] + block * BLOCK_SIZE
            is_active = load(outputs, offset, BLOCK_SIZE) > min_activation
            gradient = where(is_active, load(gradients.outputs, offset, BLOCK_SIZE), 0)
            packed_offset = (block * position_count + position) * BLOCK_SIZE
            store(gradients.preactivations, packed_offset, gradient)
            store(gradients.outputs, offset, zeros)
            bias_gradient += gradient
        store(gradients.bias, block * BLOCK_SIZE, bias_gradient)
        for first_position in range(0, position_count, _POSITION_CHUNK_SIZE):
            _accumulate_block_product(
                inputs,
                offsets.taps,
                offsets.inputs[first_position : first_position + _POSITION_CHUNK_SIZE],
                gradients.preactivations,
                (block * position_count + first_position) * BLOCK_SIZE,
                gradients.weights,
                offsets.weight_rows,
                block * BLOCK_SIZE,
            )
    for block in range(len(packed_transposed_weights)):
        _accumulate_block_product(
            gradients.preactivations,
            offsets.preactivation_rows,
            offsets.preactivation_columns,
            packed_transposed_weights,
            block * len(offsets.preactivation_columns) * BLOCK_SIZE,
            gradients.inputs,
            offsets.inputs,
            offsets.taps[block * BLOCK_SIZE],
        )


@jit_kernel
def mix_and_dequantize(
    features: Array,
    first_column: int,
    indices: Array,
    partner_indices: Array,
    mixup_fractions: Array,
    out: Array,
) -> None:
    """Blend each sample of a batch with its partner (mixup), and convert the result to floats.

    Args:
        features: The quantized ROI samples, uint8 (n, at least first_column + input_size).
        first_column: The column of `features` at which this network's input starts.
        indices: The sample in each row of the batch, (batch_size,).
        partner_indices: The sample to blend into each row, (batch_size,).
        mixup_fractions: The partner's fraction in each row, float32 (batch_size,).
        out: The result, float32 (batch_size * input_size,).
    """
    input_size = len(out) // len(indices)
    row_stride = features.shape[1]
    for row in range(len(indices)):
        start = indices[row] * row_stride + first_column
        partner_start = partner_indices[row] * row_stride + first_column
        for column in range(0, input_size, BLOCK_SIZE):
            values = cast(load(features, start + column, BLOCK_SIZE), np.float32)
            partner_values = cast(load(features, partner_start + column, BLOCK_SIZE), np.float32)
            mixed = values + (partner_values - values) * mixup_fractions[row]
            store(out, row * input_size + column, (mixed - ZERO_POINT) * (1 / QUANTIZATION_SCALE))
