"""Training of a multilayer perceptron (MLP) with one hidden layer and several heads."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fewparts.inference.classifiers.mlp import QuantizedLinear, QuantizedMLP
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.training.nn.batch_sampling import WeightedSampler, sample_mixup_fractions
from fewparts.training.nn.optimizers import Adam
from fewparts.training.nn.quantization import compute_activation_scales
from fewparts.training.samples import SampleBatch
from fewparts.utils.progress import ProgressStage

_BATCH_SIZE = 128
_LEARNING_RATE = 2e-3
_WARMUP_STEP_COUNT = 50
_MIN_STEP_COUNT = 2 * _WARMUP_STEP_COUNT  # Taken even after a time limit has passed.
_WEIGHT_DECAY = 1.0
_MAX_MIXUP_FRACTION = 0.4
# There are few chroma features, so they are scaled up to matter among the codeword features.
_CHROMA_GAIN = 3.0
_MAX_CALIBRATION_SAMPLE_COUNT = 4000  # For standardization and quantization.
_ACTIVATION_HEADROOM = 1.2


class _Parameters(NamedTuple):
    """The MLP's float32 parameters, or their gradients."""

    hidden_weights: Array  # (feature_count, head_count * hidden_size)
    hidden_bias: Array  # (head_count * hidden_size,)
    output_weights: Array  # (head_count, hidden_size, class_count)
    output_bias: Array  # (head_count, 1, class_count)


class TrainableMLP:
    """Float weights and optimizer state, so that `fit` can continue with more samples.

    Each head has its own hidden units, its own subset of the features and its own loss. The
    quantized network averages the heads' logits, which gives an ensemble at the cost of one MLP.
    """

    def __init__(
        self,
        samples: SampleBatch,
        chroma_mask: Array,
        head_masks: Array,
        hidden_size: int,
        rng: np.random.Generator,
    ) -> None:
        """Initialize the weights.

        Args:
            samples: The samples that set the standardization. Only the first `feature_count`
                columns of their features are inputs.
            chroma_mask: Which features are chroma, bool (feature_count,).
            head_masks: Which features each head reads, bool (head_count, feature_count).
            hidden_size: The number of hidden units of each head.
            rng: The source of the initial weights.
        """
        head_count, feature_count = head_masks.shape
        class_count = samples.class_targets.shape[1]
        stride = len(samples.features) // _MAX_CALIBRATION_SAMPLE_COUNT + 1
        self._calibration_features = samples.features[::stride, :feature_count].copy()
        self._feature_mean = self._calibration_features.mean(axis=0, dtype=np.float32)
        std = self._calibration_features.std(axis=0, dtype=np.float32)
        # The added term keeps a rarely active feature's weight from taking the whole int8 range.
        self._feature_scale = 1 / (std + 0.5 * std.mean() + 1e-3)
        self._feature_scale[chroma_mask] *= _CHROMA_GAIN

        mask = np.ascontiguousarray(head_masks.T.repeat(hidden_size, axis=1), np.float32)
        self._weight_mask = mask
        hidden_noise = rng.standard_normal(mask.shape, np.float32)
        output_noise = rng.standard_normal((head_count, hidden_size, class_count), np.float32)
        self._parameters = _Parameters(
            hidden_weights=hidden_noise * mask * (0.7 / mask.sum(axis=0) ** 0.5),
            hidden_bias=np.zeros(head_count * hidden_size, np.float32),
            output_weights=output_noise * (0.3 / hidden_size**0.5),
            output_bias=np.zeros((head_count, 1, class_count), np.float32),
        )
        self._optimizers = [Adam(parameter) for parameter in self._parameters]

    def fit(self, samples: SampleBatch, stage: ProgressStage, rng: np.random.Generator) -> None:
        """Take the steps of `stage`. The learning rate warms up, then decays linearly to zero."""
        sampler = WeightedSampler(samples.weights)
        inputs = np.empty((_BATCH_SIZE, len(self._feature_mean)), np.float32)
        for step, completed_fraction in enumerate(stage.iter_progress(_MIN_STEP_COUNT)):
            indices = sampler.sample_indices((_BATCH_SIZE,), rng)
            mixup_fractions = sample_mixup_fractions((_BATCH_SIZE, 1), _MAX_MIXUP_FRACTION, rng)
            mix_and_standardize(
                samples.features,
                indices,
                mixup_fractions,
                self._feature_mean,
                self._feature_scale,
                inputs,
            )
            targets = samples.class_targets[indices]
            targets += mixup_fractions * (np.roll(targets, 1, 0) - targets)
            gradients = self._compute_gradients(inputs, targets)
            rate_scale = min((step + 1) / _WARMUP_STEP_COUNT, 1 - completed_fraction)
            learning_rate = _LEARNING_RATE * rate_scale
            for optimizer, parameter, gradient in zip(
                self._optimizers, self._parameters, gradients, strict=True
            ):
                optimizer.update_weights(parameter, gradient, learning_rate, _WEIGHT_DECAY)

    def _compute_gradients(self, inputs: Array, targets: Array) -> _Parameters:
        """Return the gradients of each head's cross-entropy, summed over the batch.

        Args:
            inputs: Standardized features, float32 (batch_size, feature_count).
            targets: Class probabilities, float32 (batch_size, class_count).
        """
        parameters = self._parameters
        head_count = len(parameters.output_weights)
        hidden = np.maximum(inputs @ parameters.hidden_weights + parameters.hidden_bias, 0)
        hidden_by_head = hidden.reshape(_BATCH_SIZE, head_count, -1).swapaxes(0, 1)
        logits = hidden_by_head @ parameters.output_weights + parameters.output_bias
        logit_gradients = softmax(logits, axis=-1) - targets
        gradients_by_head = logit_gradients @ parameters.output_weights.mT
        hidden_gradients = gradients_by_head.swapaxes(0, 1).reshape(_BATCH_SIZE, -1) * (hidden > 0)
        hidden_weight_gradients = inputs.T @ hidden_gradients
        hidden_weight_gradients *= self._weight_mask
        return _Parameters(
            hidden_weights=hidden_weight_gradients,
            hidden_bias=hidden_gradients.sum(axis=0),
            output_weights=hidden_by_head.mT @ logit_gradients,
            output_bias=logit_gradients.sum(axis=1),
        )

    def quantize_weights(self) -> QuantizedMLP:
        """Return the int8 network, with the standardization and the heads' average folded in."""
        parameters = self._parameters
        head_count = len(parameters.output_weights)
        hidden_weights = parameters.hidden_weights * self._feature_scale[:, None]
        output_weights = np.vstack(list(parameters.output_weights)) / head_count
        output_bias = parameters.output_bias.mean(axis=(0, 1))

        centered_features = self._calibration_features - self._feature_mean
        hidden = np.maximum(centered_features @ hidden_weights + parameters.hidden_bias, 0)
        hidden_scales = compute_activation_scales(
            hidden.max(axis=0), min_peak_fraction=1, headroom=_ACTIVATION_HEADROOM
        )
        hidden_mean = hidden.mean(axis=0)
        hidden_layer = QuantizedLinear.from_float_weights(
            (hidden_weights / hidden_scales).T,
            parameters.hidden_bias / hidden_scales,
            self._feature_mean,
        )
        output_layer = QuantizedLinear.from_float_weights(
            output_weights.T * hidden_scales,
            output_bias + hidden_mean @ output_weights,
            hidden_mean / hidden_scales,
        )
        return QuantizedMLP((hidden_layer, output_layer))


@jit_kernel
def mix_and_standardize(
    features: Array, indices: Array, mixup_fractions: Array, mean: Array, scale: Array, out: Array
) -> None:
    """Blend each sample of a batch with the previous one (mixup), and standardize the result.

    Args:
        features: The features of all samples, uint8 (n, at least feature_count).
        indices: The sample in each row of the batch, (batch_size,).
        mixup_fractions: The previous sample's fraction in each row, float32 (batch_size, 1).
        mean: The value to subtract from each feature, float32 (feature_count,).
        scale: The factor to apply to each centered feature, float32 (feature_count,).
        out: The result, float32 (batch_size, feature_count).
    """
    for row in range(len(indices)):
        sample = features[indices[row]]
        partner = features[indices[row - 1]]
        fraction = mixup_fractions[row, 0]
        for column in range(len(mean)):
            value = np.float32(sample[column])
            mixed = value + fraction * (np.float32(partner[column]) - value)
            out[row, column] = (mixed - mean[column]) * scale[column]
