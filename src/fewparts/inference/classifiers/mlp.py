"""A multilayer perceptron (MLP) with int8 weights and 7-bit activations."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_internal, jit_kernel
from fewparts.kernels.instruction_sets import LANE_COUNT
from fewparts.kernels.int8_gemm import (
    MAX_PARTIAL_WEIGHT_SUM,
    POSITIONS_PER_BLOCK,
    TAP_BYTES,
    TAPS_PER_PARTIAL_SUM,
    compute_max_partial_sums,
    dot_int32,
    pack_weights,
)
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.simd import cast, load, maximum, minimum, store
from fewparts.kernels.workspace import allocate_array, get_workspace_offset, reset_workspace
from fewparts.ops.columns import BOX_DELTA_COUNT
from fewparts.ops.validation import check_array, check_equal, check_multiple, check_range

# The factor from a network's last outputs to box deltas. It gives those outputs about the same
# standard deviation as the logits.
BOX_DELTA_SCALE = 0.1
_MAX_INPUT_SIZE = 1 << 17  # Exclusive. A longer dot product could overflow int32.
_MAX_LAYER_COUNT = 4


@dataclass(frozen=True, eq=False)
class QuantizedLinear(PackedStruct):
    """A linear layer: `output = (weights @ input) * scale + bias`.

    Attributes:
        weights: int8 (output_size, input_size), where `input_size` is a multiple of 4.
        scale: float32 (output_size,).
        bias: float32 (output_size,).
    """

    PACKED_FIELDS = ("packed_weights", "tap_offsets", "scale_and_bias")

    weights: Array
    scale: Array
    bias: Array

    def __post_init__(self) -> None:
        check_array("QuantizedLinear.weights", self.weights, np.int8, (None, None))
        output_size, input_size = self.weights.shape
        check_range("QuantizedLinear.weights.shape[0]", output_size, 1)
        check_range("QuantizedLinear.weights.shape[1]", input_size, 1, _MAX_INPUT_SIZE, "[)")
        check_multiple("QuantizedLinear.weights.shape[1]", input_size, TAP_BYTES)
        check_array("QuantizedLinear.scale", self.scale, np.float32, (output_size,))
        check_array("QuantizedLinear.bias", self.bias, np.float32, (output_size,))

    @classmethod
    def from_float_weights(
        cls, weights: Array, bias: Array, input_mean: Array, int16_safe: bool = False
    ) -> QuantizedLinear:
        """Quantize `weights @ (input - input_mean) + bias`. The result is exact at the mean.

        Args:
            weights: Float (output_size, input_size).
            bias: Float (output_size,).
            input_mean: Float (input_size,).
            int16_safe: Whether to keep the weights small enough for `dot_int16_accumulate`, as
                convolutions require. This costs about one bit of precision.
        """
        scale = np.maximum(np.abs(weights).max(axis=1), 1e-12) / 127
        if int16_safe:
            # Rounding can add 0.5 to each of the 2 * TAPS_PER_PARTIAL_SUM weights in a partial sum.
            max_partial_sum = MAX_PARTIAL_WEIGHT_SUM - TAPS_PER_PARTIAL_SUM
            scale = np.maximum(scale, compute_max_partial_sums(weights) / max_partial_sum)
        quantized = np.ascontiguousarray(np.rint(weights / scale[:, None]), np.int8)
        bias = bias - scale * (quantized @ input_mean.astype(np.float64))
        return cls(quantized, scale.astype(np.float32), bias.astype(np.float32))

    @cached_property
    def packed_weights(self) -> Array:
        """The weights in the layout of `pack_weights`."""
        return pack_weights(self.weights)

    @property
    def tap_offsets(self) -> Array:
        """The int32 offset of each group of four inputs."""
        return np.arange(0, self.weights.shape[1], TAP_BYTES, dtype=np.int32)

    @property
    def scale_and_bias(self) -> Array:
        """`scale` and `bias` as two rows, padded with zeros to a multiple of `LANE_COUNT`."""
        return np.pad([self.scale, self.bias], ((0, 0), (0, -len(self.scale) % LANE_COUNT)))

    @jit_internal
    def forward(
        self, features: Array, row_offsets: Array, outputs: Array, activations: Array
    ) -> None:
        """Apply the layer to each row of `features`.

        Args:
            features: uint8 (n, input_size).
            row_offsets: Temporary memory, int32 (POSITIONS_PER_BLOCK,).
            outputs: Receives the outputs, float32 (n, scale_and_bias.shape[1]).
            activations: Receives the outputs rounded and clamped to 0..127, as uint8.
        """
        row_count, input_size = features.shape
        scale_and_bias = self.scale_and_bias
        padded_size = scale_and_bias.shape[1]
        for first_row in range(0, row_count, POSITIONS_PER_BLOCK):
            for index in range(POSITIONS_PER_BLOCK):  # The last row repeats to fill the block.
                row_offsets[index] = min(index, row_count - first_row - 1) * input_size
            base_offset = first_row * input_size
            for channel in range(0, padded_size, LANE_COUNT):
                sums = dot_int32(
                    features,
                    base_offset,
                    row_offsets,
                    0,
                    self.tap_offsets,
                    self.packed_weights,
                    channel,
                )
                scale = load(scale_and_bias, channel, LANE_COUNT)
                bias = load(scale_and_bias, padded_size + channel, LANE_COUNT)
                for index in range(min(POSITIONS_PER_BLOCK, row_count - first_row)):
                    values = cast(sums[index], np.float32) * scale + bias
                    offset = (first_row + index) * padded_size + channel
                    store(outputs, offset, values)
                    clamped = minimum(maximum(values + 0.5, 0), 127)
                    store(activations, offset, cast(clamped, np.uint8))


@dataclass(frozen=True, eq=False)
class QuantizedMLP(PackedStruct):
    """Linear layers with a ReLU clamped to 0..127 between them. One layer is a linear model."""

    PACKED_FIELDS = ("layers", "input_size", "output_size")

    layers: tuple[QuantizedLinear, ...]

    def __post_init__(self) -> None:
        check_range("len(QuantizedMLP.layers)", len(self.layers), 1, _MAX_LAYER_COUNT)
        for index, (layer, next_layer) in enumerate(pairwise(self.layers)):
            name = f"QuantizedMLP.layers[{index}].weights.shape[0]"
            check_multiple(name, len(layer.weights), LANE_COUNT)
            check_equal(name, len(layer.weights), next_layer.weights.shape[1])

    @property
    def input_size(self) -> int:
        """The number of features in an input row."""
        return self.layers[0].weights.shape[1]

    @property
    def output_size(self) -> int:
        """The number of outputs of the last layer."""
        return len(self.layers[-1].weights)

    @jit_kernel
    def forward(
        self,
        features: Array,
        class_count: int,
        box_delta_scale: float,
        out: Array,
        workspace: Array,
    ) -> None:
        """Compute a classifier's output rows from `features`.

        Args:
            features: uint8 (n, input_size).
            class_count: The number of outputs that are logits. Any others are box deltas.
            box_delta_scale: The factor from those other outputs to box deltas.
            out: Receives the output rows, float32 (n, class_count + BOX_DELTA_COUNT). The box
                deltas are zero if the last layer has no outputs for them.
            workspace: Memory for temporary arrays.
        """
        saved_offset = get_workspace_offset(workspace)
        row_count = len(features)
        row_offsets = allocate_array(workspace, np.int32, POSITIONS_PER_BLOCK)
        for index in range(len(self.layers)):
            shape = row_count, self.layers[index].scale_and_bias.shape[1]
            outputs = allocate_array(workspace, np.float32, shape)
            activations = allocate_array(workspace, np.uint8, shape)
            self.layers[index].forward(features, row_offsets, outputs, activations)
            features = activations
        for row in range(row_count):
            for column in range(class_count + BOX_DELTA_COUNT):
                value = outputs[row, column] if column < self.output_size else np.float32(0)
                out[row, column] = (
                    value if column < class_count else value * np.float32(box_delta_scale)
                )
        reset_workspace(workspace, saved_offset)
