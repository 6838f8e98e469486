"""The float weights of one CNN layer, and their update from gradients."""

from typing import NamedTuple, Self

import numpy as np

from fewparts.inference.classifiers.cnn import ConvIndexTable
from fewparts.kernels.arrays import Array
from fewparts.training.nn.gemm import BLOCK_SIZE, pack_weights, sum_centered_gradients
from fewparts.training.nn.optimizers import Adam, Muon
from fewparts.training.nn.pretrained import LayerParameters, copy_pretrained_parameters


class LearningRates(NamedTuple):
    """The optimizer settings of one layer. Biases have no weight decay."""

    weights: float
    bias: float
    weight_decay: float


_HIDDEN_RATES = LearningRates(weights=0.05, bias=0.015, weight_decay=0.15)
_OUTPUT_RATES = _HIDDEN_RATES._replace(weights=0.015)  # Adam trains these weights, and not Muon.
# A pretrained layer's rate is relative to the root mean square of its singular values. Higher
# rates, or weight decay, would erase what it has learned.
_PRETRAINED_RATES = LearningRates(weights=0.012, bias=0.005, weight_decay=0)
# Channels that Muon orthogonalizes together. Larger groups cost more and leave threads idle.
_GROUP_CHANNEL_COUNT = 64


class LayerGradients(NamedTuple):
    """One layer's float32 parameter gradients, kept separately for each micro-batch."""

    weights: Array  # (micro_batch_count, tap_count, channel_count)
    bias: Array  # (micro_batch_count, channel_count)

    @classmethod
    def from_index_table(cls, table: ConvIndexTable, micro_batch_count: int) -> Self:
        """Allocate zeroed gradients for the layer that `table` describes."""
        weight_shape = (micro_batch_count, len(table.tap_offsets), table.channel_count)
        return cls(
            weights=np.zeros(weight_shape, np.float32),
            bias=np.zeros((micro_batch_count, table.channel_count), np.float32),
        )


class TrainableLayer:
    """A convolution or dense layer in float32.

    Attributes:
        parameter_groups: The weights and their optimizers, split by output channel.
        bias: Shape (channel_count,).
        packed_weights: A copy of the weights in the layout of the forward pass.
        packed_transposed_weights: A copy in the layout of the backward pass. It is empty in the
            first layer, which needs no input gradient.
        input_mean: The running mean of the input patches, (tap_count,).
        min_activation: 0 for ReLU, or −∞ in the last layer, which is linear.
    """

    def __init__(
        self,
        table: ConvIndexTable,
        pretrained: LayerParameters | None,
        rng: np.random.Generator,
        *,
        is_first: bool,
        is_last: bool,
    ) -> None:
        tap_count = len(table.tap_offsets)
        channel_count = table.channel_count
        # He initialization, except that the network's outputs start near zero.
        std = (0.1 if is_last else 2) ** 0.5 / tap_count**0.5
        weights = rng.standard_normal((tap_count, channel_count), np.float32) * np.float32(std)
        self.bias = np.zeros(channel_count, np.float32)
        rates = _OUTPUT_RATES if is_last else _HIDDEN_RATES
        if pretrained is not None:
            parameters = LayerParameters(weights, self.bias)
            copy_pretrained_parameters(pretrained, parameters, is_first=is_first)
            rms_singular_value = float(np.linalg.norm(weights)) / min(weights.shape) ** 0.5
            rates = _PRETRAINED_RATES._replace(
                weights=_PRETRAINED_RATES.weights * rms_singular_value
            )
        self.packed_weights = np.empty(
            (channel_count // BLOCK_SIZE, tap_count, BLOCK_SIZE), np.float32
        )
        transposed_block_count = 0 if is_first else tap_count // BLOCK_SIZE
        self.packed_transposed_weights = np.empty(
            (transposed_block_count, channel_count, BLOCK_SIZE), np.float32
        )
        self.input_mean = np.zeros(tap_count, np.float32)
        self.min_activation = -np.inf if is_last else 0.0
        self.parameter_groups: list[ParameterGroup] = []
        for first_channel in range(0, channel_count, _GROUP_CHANNEL_COUNT):
            group_weights = weights[:, first_channel : first_channel + _GROUP_CHANNEL_COUNT].copy()
            group = ParameterGroup(group_weights, first_channel, rates, use_adam=is_last)
            group.pack_weights_into(self)
            self.parameter_groups.append(group)

    @property
    def weights(self) -> Array:
        """A copy of the weights, (tap_count, channel_count)."""
        return np.hstack([group.weights for group in self.parameter_groups])


class ParameterGroup:
    """Consecutive output channels of a layer, with their own optimizers.

    Groups are independent, so they can be updated in parallel.
    """

    def __init__(
        self, weights: Array, first_channel: int, rates: LearningRates, *, use_adam: bool
    ) -> None:
        self.weights = weights
        self._first_channel = first_channel
        self._rates = rates
        self._weight_gradient = np.empty_like(weights)
        self._bias_gradient = np.empty_like(weights[0])
        self._weight_optimizer = Adam(weights) if use_adam else Muon(weights)
        self._bias_optimizer = Adam(weights[0])

    def update_parameters(
        self, layer: TrainableLayer, gradients: LayerGradients, rate_scale: float
    ) -> None:
        """Take one optimizer step, with the learning rates multiplied by `rate_scale`.

        The weights move as if the inputs had zero mean, and the bias compensates. That gives the
        centering effect of batch normalization at no cost to the forward and backward passes.
        """
        sum_centered_gradients(
            gradients.weights,
            gradients.bias,
            self._first_channel,
            layer.input_mean,
            self._weight_gradient,
            self._bias_gradient,
        )
        bias = layer.bias[self._first_channel : self._first_channel + _GROUP_CHANNEL_COUNT]
        rates = self._rates
        previous_mean_output = layer.input_mean @ self.weights
        self._weight_optimizer.update_weights(
            self.weights, self._weight_gradient, rates.weights * rate_scale, rates.weight_decay
        )
        self._bias_optimizer.update_weights(bias, self._bias_gradient, rates.bias * rate_scale, 0)
        bias += previous_mean_output - layer.input_mean @ self.weights
        self.pack_weights_into(layer)

    def pack_weights_into(self, layer: TrainableLayer) -> None:
        """Refresh this group's channels in the packed weights of `layer`."""
        pack_weights(
            self.weights, self._first_channel, layer.packed_weights, layer.packed_transposed_weights
        )
