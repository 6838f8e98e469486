"""A small int8 convolutional neural network (CNN): 3×3 convolutions, then an MLP.

The first convolution reads 2×2 blocks of samples as its channels, so its filters span 6×6 samples.
The MLP reads the last feature map and the sampler's auxiliary features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fewparts.inference.classifiers.base import AUXILIARY_FEATURE_COUNT, CompiledClassifier
from fewparts.inference.classifiers.mlp import BOX_DELTA_SCALE, QuantizedLinear, QuantizedMLP
from fewparts.inference.classifiers.roi_align import NormalizedRoiSampler, mask_geometry_features
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.kernels.instruction_sets import LANE_COUNT
from fewparts.kernels.int8_gemm import (
    MAX_PARTIAL_WEIGHT_SUM,
    MAX_POSITIONS_PER_BLOCK,
    POSITIONS_PER_BLOCK,
    TAP_BYTES,
    WIDE_VECTOR_COUNT,
    compute_max_partial_sums,
    dot_int16_accumulate,
    dot_int16_accumulate_wide,
)
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.simd import VectorValue, cast, load, maximum, minimum, store
from fewparts.kernels.workspace import (
    allocate_array,
    fill_range,
    get_workspace_offset,
    reset_workspace,
)
from fewparts.ops.columns import BOX_DELTA_COUNT
from fewparts.ops.validation import check_equal, check_multiple, check_one_of, check_range

KERNEL_SIZE = 3
_MAX_CONV_LAYER_COUNT = 12
_INPUT_CHANNEL_COUNT = 4  # The bytes per position in each plane of a sample row.


class ConvIndexTable(NamedTuple):
    """A convolution as offsets into flat rows.

    For position p and channel c, it computes

        output[output_offsets[p] + c] = weights[c] @ input[input_offsets[p] + tap_offsets]

    A feature map is a row in (y, x, channel) order, with a border of zeros one position wide.

    Attributes:
        input_offsets: int32 (position_count,), the start of each input patch.
        tap_offsets: int32 (weight_count,), the offset of each input byte within a patch.
        output_offsets: int32 (position_count,), the first channel of each output position.
        channel_count: The number of output channels.
        output_size: The number of bytes in an output row.
    """

    input_offsets: Array
    tap_offsets: Array
    output_offsets: Array
    channel_count: int
    output_size: int


def build_index_tables(
    sampler: NormalizedRoiSampler, channel_counts: Sequence[int], strides: Sequence[int]
) -> list[ConvIndexTable]:
    """Return the index table of each convolution in a CNN that reads the rows of `sampler`.

    The last feature map has no border, and is followed by room for the auxiliary features.

    Raises:
        ValueError: A layer has no output position.
    """
    input_side = sampler.grid_size // 2
    input_channel_count = _INPUT_CHANNEL_COUNT
    plane_offsets = np.arange(2 if sampler.has_color else 1) * sampler.grid_size**2
    tables = []
    for index, (channel_count, stride) in enumerate(zip(channel_counts, strides, strict=True)):
        is_last = index == len(channel_counts) - 1
        border = 0 if is_last else 1
        output_side = (input_side - KERNEL_SIZE) // stride + 1
        check_range(f"the output side of conv layer {index}", output_side, 1)
        padded_side = output_side + 2 * border
        kernel_offsets = _compute_grid_offsets(KERNEL_SIZE, 1, input_side, input_channel_count)
        tap_offsets = (
            plane_offsets[:, None, None] + kernel_offsets[:, None] + np.arange(input_channel_count)
        )
        output_offsets = _compute_grid_offsets(output_side, 1, padded_side, channel_count)
        auxiliary_count = AUXILIARY_FEATURE_COUNT if is_last else 0
        tables.append(
            ConvIndexTable(
                input_offsets=_compute_grid_offsets(
                    output_side, stride, input_side, input_channel_count
                ),
                tap_offsets=tap_offsets.ravel().astype(np.int32),
                output_offsets=output_offsets + border * (padded_side + 1) * channel_count,
                channel_count=channel_count,
                output_size=padded_side**2 * channel_count + auxiliary_count,
            )
        )
        input_side = padded_side
        input_channel_count = channel_count
        plane_offsets = plane_offsets[:1]
    return tables


def _compute_grid_offsets(grid_side: int, stride: int, map_side: int, channel_count: int) -> Array:
    """Return the int32 offsets of `grid_side`² positions, `stride` apart, in a feature map."""
    coordinates = np.arange(grid_side, dtype=np.int32) * stride
    return ((coordinates[:, None] * map_side + coordinates) * channel_count).ravel()


def _pad_positions(offsets: Array) -> Array:
    """Repeat the last position until `offsets` fills whole blocks of the kernel."""
    return np.pad(offsets, (0, -len(offsets) % MAX_POSITIONS_PER_BLOCK), "edge")


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedConvolution(PackedStruct):
    """A `QuantizedLinear` and its `ConvIndexTable`, in the form that the kernel reads.

    `tap_offsets` has one entry for every four bytes.
    """

    PACKED_FIELDS = (
        "packed_weights",
        "scale_and_bias",
        "input_offsets",
        "tap_offsets",
        "output_offsets",
        "output_size",
    )

    packed_weights: Array
    scale_and_bias: Array
    input_offsets: Array
    tap_offsets: Array
    output_offsets: Array
    output_size: int

    @jit_kernel
    def forward(self, row: Array, out: Array) -> None:
        """Convolve the uint8 feature map `row`, and write the results, clamped to 0..127."""
        positions = self.input_offsets
        taps = self.tap_offsets
        weights = self.packed_weights
        channel_count = self.scale_and_bias.shape[1]
        wide_stop = channel_count - channel_count % (WIDE_VECTOR_COUNT * LANE_COUNT)
        for channel in range(0, wide_stop, WIDE_VECTOR_COUNT * LANE_COUNT):
            for first in range(0, len(positions), POSITIONS_PER_BLOCK):
                sums = dot_int16_accumulate_wide(row, 0, positions, first, taps, weights, channel)
                self._write_activations(sums, first, channel, out)
        if wide_stop < channel_count and WIDE_VECTOR_COUNT > 1:  # One vector of channels remains.
            for first in range(0, len(positions), POSITIONS_PER_BLOCK):
                tail_sums = dot_int16_accumulate(row, 0, positions, first, taps, weights, wide_stop)
                self._write_activations(tail_sums, first, wide_stop, out)

    @jit_inline
    def _write_activations(
        self, sums: tuple[VectorValue, ...], first_position: int, first_channel: int, out: Array
    ) -> None:
        scale_and_bias = self.scale_and_bias
        output_offsets = self.output_offsets
        for vector_index in range(len(sums) // POSITIONS_PER_BLOCK):
            channel = first_channel + vector_index * LANE_COUNT
            scale = load(scale_and_bias, channel, LANE_COUNT)
            bias = load(scale_and_bias, scale_and_bias.shape[1] + channel, LANE_COUNT) + 0.5
            for index in range(POSITIONS_PER_BLOCK):
                values = (
                    cast(sums[vector_index * POSITIONS_PER_BLOCK + index], np.float32) * scale
                    + bias
                )
                # The limit of 255 changes no value. It matches the saturating pack instructions.
                clamped = minimum(maximum(cast(minimum(values, 127), np.int32), 0), 255)
                offset = output_offsets[np.uint64(first_position + index)] + channel
                store(out, offset, cast(clamped, np.uint8))


@dataclass(frozen=True, eq=False)
class QuantizedCNN(CompiledClassifier):
    """A `Classifier` that applies convolutions and then an MLP to normalized samples.

    Attributes:
        sampler: Produces the input rows.
        conv_layers: Each convolution's weights, in the order of `ConvIndexTable.tap_offsets`.
        strides: Each convolution's stride, 1 or 2.
        mlp: Outputs `class_count` logits and, optionally, box deltas.
        class_count: The number of logits.
        box_delta_scale: The factor from the MLP's last outputs to box deltas.
    """

    PACKED_FIELDS = (
        "sampler",
        "convolutions",
        "hidden_size",
        "mlp",
        "class_count",
        "has_box_regression",
        "box_delta_scale",
    )

    sampler: NormalizedRoiSampler
    conv_layers: tuple[QuantizedLinear, ...]
    strides: tuple[int, ...]
    mlp: QuantizedMLP
    class_count: int
    box_delta_scale: float = BOX_DELTA_SCALE

    def __post_init__(self) -> None:
        layer_count = len(self.conv_layers)
        check_range("len(QuantizedCNN.conv_layers)", layer_count, 1, _MAX_CONV_LAYER_COUNT)
        check_equal("len(QuantizedCNN.strides)", len(self.strides), layer_count)
        for index, stride in enumerate(self.strides):
            check_one_of(f"QuantizedCNN.strides[{index}]", stride, (1, 2))
        for index, (layer, table) in enumerate(
            zip(self.conv_layers, self.index_tables, strict=True)
        ):
            name = f"QuantizedCNN.conv_layers[{index}].weights"
            check_multiple(f"{name}.shape[0]", table.channel_count, LANE_COUNT)
            check_equal(f"{name}.shape[1]", layer.weights.shape[1], len(table.tap_offsets))
            partial_sum = compute_max_partial_sums(layer.weights).max()
            check_range(
                f"the largest partial sum of {name}", partial_sum, 0, MAX_PARTIAL_WEIGHT_SUM
            )
        check_equal(
            "QuantizedCNN.mlp.input_size", self.mlp.input_size, self.index_tables[-1].output_size
        )
        check_range("QuantizedCNN.class_count", self.class_count, 1)
        output_sizes = self.class_count, self.class_count + BOX_DELTA_COUNT
        check_one_of("QuantizedCNN.mlp.output_size", self.mlp.output_size, output_sizes)
        check_range("QuantizedCNN.box_delta_scale", self.box_delta_scale, 0, 1, "(]")

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that the sampler reads."""
        return self.sampler.plane_count

    @property
    def has_box_regression(self) -> bool:
        """Whether the MLP has outputs for box deltas."""
        return self.mlp.output_size > self.class_count

    @cached_property
    def index_tables(self) -> list[ConvIndexTable]:
        """The index table of each convolution."""
        channel_counts = [len(layer.weights) for layer in self.conv_layers]
        return build_index_tables(self.sampler, channel_counts, self.strides)

    @cached_property
    def convolutions(self) -> tuple[PackedConvolution, ...]:
        """The convolutions in the form that the kernel reads."""
        return tuple(
            PackedConvolution(
                packed_weights=layer.packed_weights,
                scale_and_bias=layer.scale_and_bias,
                input_offsets=_pad_positions(table.input_offsets),
                tap_offsets=table.tap_offsets[::TAP_BYTES].copy(),
                output_offsets=_pad_positions(table.output_offsets),
                output_size=table.output_size,
            )
            for layer, table in zip(self.conv_layers, self.index_tables, strict=True)
        )

    @property
    def hidden_size(self) -> int:
        """The total number of bytes in all feature maps but the last."""
        return sum(table.output_size for table in self.index_tables[:-1])

    def compute_activations(self, samples: Array) -> list[Array]:
        """Return each convolution's uint8 output rows for `samples`, (n, sampler.row_size).

        The last array ends with the auxiliary features, so it is the MLP's input.
        """
        activations = []
        inputs = samples
        for convolution in self.convolutions:
            outputs = np.zeros((len(samples), convolution.output_size), np.uint8)
            for input_row, output_row in zip(inputs, outputs, strict=True):
                convolution.forward(input_row, output_row)
            activations.append(outputs)
            inputs = outputs
        activations[-1][:, -AUXILIARY_FEATURE_COUNT:] = samples[:, -AUXILIARY_FEATURE_COUNT:]
        return activations

    @jit_kernel
    def forward(
        self, samples: Array, row_stride: int, rois: Array, out: Array, workspace: Array
    ) -> None:
        """Compute output rows as `Classifier.forward` describes."""
        saved_offset = get_workspace_offset(workspace)
        feature_count = self.mlp.input_size
        last_index = len(self.convolutions) - 1
        hidden_maps = allocate_array(workspace, np.uint8, self.hidden_size)
        features = allocate_array(workspace, np.uint8, (len(out), feature_count))
        fill_range(hidden_maps, 0, len(hidden_maps), 0)  # Nothing else writes the borders.
        auxiliary_offset = self.sampler.row_size - AUXILIARY_FEATURE_COUNT
        for row in range(len(out)):
            source = samples[row * row_stride :]
            target = hidden_maps
            auxiliary_features = load(source, auxiliary_offset, AUXILIARY_FEATURE_COUNT)
            store(features, (row + 1) * feature_count - AUXILIARY_FEATURE_COUNT, auxiliary_features)
            if not len(rois):
                mask_geometry_features(features[row])
            for index in range(last_index + 1):
                convolution = self.convolutions[index]
                convolution.forward(source, target if index < last_index else features[row])
                source = target
                target = target[convolution.output_size :]
        self.mlp.forward(features, self.class_count, self.box_delta_scale, out, workspace)
        reset_workspace(workspace, saved_offset)
