"""The forward and backward passes of a CNN on one micro-batch."""

from collections.abc import Sequence

import numpy as np

from fewparts.inference.classifiers.cnn import ConvIndexTable
from fewparts.inference.classifiers.codebook_encoder import AUXILIARY_FEATURE_COUNT
from fewparts.kernels.arrays import Array
from fewparts.kernels.scratch import allocate_aligned
from fewparts.training.nn.architecture import Architecture
from fewparts.training.nn.gemm import (
    BLOCK_SIZE,
    GradientBuffers,
    LayerOffsets,
    backward_layer,
    forward_layer,
    mix_and_dequantize,
)
from fewparts.training.nn.layers import LayerGradients, TrainableLayer

# A batch is a fixed number of micro-batches whose gradients are summed in order, so the result does
# not depend on the number of threads.
MICRO_BATCH_SIZE = 16


def allocate_gradients(architecture: Architecture, micro_batch_count: int) -> list[LayerGradients]:
    """Return zeroed parameter gradients for each layer of `architecture`."""
    return [
        LayerGradients.from_index_table(table, micro_batch_count)
        for table in architecture.build_layer_tables()
    ]


class MicroBatch:
    """The activation and gradient buffers for `MICRO_BATCH_SIZE` samples.

    Attributes:
        output_gradients: Where to write the loss gradient before `run_backward_pass`, float32
            (MICRO_BATCH_SIZE, padded output count).
    """

    def __init__(
        self, architecture: Architecture, gradients: Sequence[LayerGradients], index: int
    ) -> None:
        """Allocate the buffers. The parameter gradients go to entry `index` of `gradients`."""
        self._first_feature_column = architecture.first_feature_column
        self._tables = architecture.build_layer_tables()
        # Buffer i is the input of layer i, and the last buffer is the network's output.
        row_sizes = [architecture.roi_sampler.row_size]
        row_sizes += [table.output_size for table in self._tables]
        self._activations = [_allocate_buffer(MICRO_BATCH_SIZE * size) for size in row_sizes]
        activation_gradients = [_allocate_buffer(MICRO_BATCH_SIZE * size) for size in row_sizes]
        self.output_gradients = activation_gradients[-1].reshape(MICRO_BATCH_SIZE, -1)

        self._offsets: list[LayerOffsets] = []
        self._gradient_buffers: list[GradientBuffers] = []
        for layer_index, table in enumerate(self._tables):
            offsets = _build_layer_offsets(table, row_sizes[layer_index])
            buffers = GradientBuffers(
                outputs=activation_gradients[layer_index + 1],
                preactivations=_allocate_buffer(len(offsets.inputs) * table.channel_count),
                weights=gradients[layer_index].weights[index],
                bias=gradients[layer_index].bias[index],
                inputs=activation_gradients[layer_index],
            )
            self._offsets.append(offsets)
            self._gradient_buffers.append(buffers)

    def load_inputs(
        self, features: Array, indices: Array, partner_indices: Array, mixup_fractions: Array
    ) -> None:
        """Set the input to rows `indices` of `features`, blended with rows `partner_indices`."""
        mix_and_dequantize(
            features,
            self._first_feature_column,
            indices,
            partner_indices,
            mixup_fractions,
            self._activations[0],
        )

    def run_forward_pass(self, layers: Sequence[TrainableLayer]) -> Array:
        """Return the outputs for the loaded inputs, (MICRO_BATCH_SIZE, padded output count)."""
        hidden_layer_index = len(layers) - 2
        for index, layer in enumerate(layers):
            if index == hidden_layer_index:  # The auxiliary features bypass the convolutions.
                auxiliary_features = self._get_activations(0)[:, -AUXILIARY_FEATURE_COUNT:]
                self._get_activations(index)[:, -AUXILIARY_FEATURE_COUNT:] = auxiliary_features
            forward_layer(
                self._activations[index],
                self._offsets[index],
                layer.packed_weights,
                layer.bias,
                layer.min_activation,
                self._activations[index + 1],
            )
        return self._get_activations(-1)

    def run_backward_pass(self, layers: Sequence[TrainableLayer]) -> None:
        """Compute every layer's parameter gradients from `output_gradients`."""
        for index in reversed(range(len(layers))):
            backward_layer(
                self._activations[index],
                self._offsets[index],
                layers[index].packed_transposed_weights,
                layers[index].min_activation,
                self._activations[index + 1],
                self._gradient_buffers[index],
            )

    def compute_mean_patch(self, layer_index: int) -> Array:
        """Return a layer's mean input patch in the last forward pass, (tap_count,)."""
        table = self._tables[layer_index]
        mean_input = self._get_activations(layer_index).mean(axis=0)
        return mean_input[table.input_offsets[:, None] + table.tap_offsets].mean(axis=0)

    def compute_peak_activations(self, layer_index: int) -> Array:
        """Return each channel's largest output in the last forward pass, (channel_count,)."""
        table = self._tables[layer_index]
        max_output = self._get_activations(layer_index + 1).max(axis=0)
        offsets = table.output_offsets[:, None] + np.arange(table.channel_count)
        return max_output[offsets].max(axis=0)

    def _get_activations(self, buffer_index: int) -> Array:
        return self._activations[buffer_index].reshape(MICRO_BATCH_SIZE, -1)


def _allocate_buffer(size: int) -> Array:
    return allocate_aligned(size, np.float32)[:size]


def _build_layer_offsets(table: ConvIndexTable, input_size: int) -> LayerOffsets:
    """Extend the index table of one sample to all samples of a micro-batch."""
    sample_indices = np.arange(MICRO_BATCH_SIZE)[:, None]
    inputs = (sample_indices * input_size + table.input_offsets).ravel()
    outputs = (sample_indices * table.output_size + table.output_offsets).ravel()
    position_count = len(inputs)
    blocks, lanes = np.divmod(np.arange(table.channel_count), BLOCK_SIZE)
    return LayerOffsets(
        inputs=inputs.astype(np.uint32),
        taps=table.tap_offsets.astype(np.uint32),
        outputs=outputs.astype(np.uint32),
        preactivation_rows=(np.arange(position_count) * BLOCK_SIZE).astype(np.uint32),
        preactivation_columns=(blocks * position_count * BLOCK_SIZE + lanes).astype(np.uint32),
        weight_rows=(np.arange(len(table.tap_offsets)) * table.channel_count).astype(np.uint32),
    )
