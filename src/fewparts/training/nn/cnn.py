"""Training of a CNN in float32, and its post-training quantization to int8."""

import functools
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np

from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.codebook_encoder import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.mlp import QuantizedLinear, QuantizedMLP
from fewparts.inference.classifiers.roi_align import QUANTIZATION_SCALE, ZERO_POINT
from fewparts.kernels.arrays import Array
from fewparts.training.nn.architecture import Architecture
from fewparts.training.nn.batch_sampling import WeightedSampler, sample_mixup_fractions
from fewparts.training.nn.layers import ParameterGroup, TrainableLayer
from fewparts.training.nn.losses import compute_loss_gradients
from fewparts.training.nn.micro_batch import MICRO_BATCH_SIZE, MicroBatch, allocate_gradients
from fewparts.training.nn.pretrained import load_backbone
from fewparts.training.nn.quantization import compute_activation_scales
from fewparts.training.samples import SampleBatch
from fewparts.utils.parallel import create_worker_pool

MIN_STEP_COUNT = 40  # The steps that a fit should take even after a time limit has passed.
_WARMUP_STEP_COUNT = 20
# The running means of the layers' inputs are updated this often, with this weight on the new value.
_INPUT_MEAN_INTERVAL_STEPS = 8
_INPUT_MEAN_UPDATE_WEIGHT = 0.3
_CALIBRATION_MICRO_BATCH_COUNT = 32
_ACTIVATION_HEADROOM = 1.1  # More avoids saturation on new inputs, and less keeps more precision.


class TrainableCNN:
    """Float weights and optimizer state, so that `fit` can continue with more samples."""

    def __init__(
        self, architecture: Architecture, micro_batch_count: int, rng: np.random.Generator
    ) -> None:
        self.architecture = architecture
        self._micro_batch_count = micro_batch_count
        tables = architecture.build_layer_tables()
        backbone = load_backbone(architecture.backbone) if architecture.backbone else ()
        pretrained_layers = backbone[: len(architecture.channel_counts)]
        self.layers = [
            TrainableLayer(
                table, pretrained, rng, is_first=index == 0, is_last=index == len(tables) - 1
            )
            for index, (table, pretrained) in enumerate(zip_longest(tables, pretrained_layers))
        ]

    def fit(
        self,
        samples: SampleBatch,
        *,
        rate_scales: Iterable[float],
        max_mixup_fraction: float,
        rng: np.random.Generator,
        thread_count: int,
    ) -> None:
        """Take one optimizer step for each of `rate_scales`.

        Args:
            samples: The training samples, which are drawn in proportion to their weights.
            rate_scales: Each step's factor on the learning rates, before warm-up.
            max_mixup_fraction: The largest fraction of a second sample to blend into a sample.
            rng: The source of the batches.
            thread_count: The number of threads, which does not affect the result.
        """
        micro_batch_count = self._micro_batch_count
        gradients = allocate_gradients(self.architecture, micro_batch_count)
        micro_batches = [
            MicroBatch(self.architecture, gradients, index) for index in range(micro_batch_count)
        ]
        sampler = WeightedSampler(samples.weights)
        update_jobs = [
            (group, layer_index)
            for layer_index, layer in enumerate(self.layers)
            for group in layer.parameter_groups
        ]
        # The largest groups go first, so that the threads finish at about the same time.
        update_jobs.sort(key=lambda job: -job[0].weights.size)

        def compute_gradients(job: tuple[MicroBatch, Array, Array]) -> None:
            micro_batch, (indices, partner_indices), mixup_fractions = job
            micro_batch.load_inputs(samples.features, indices, partner_indices, mixup_fractions)
            compute_loss_gradients(
                micro_batch.run_forward_pass(self.layers),
                samples.class_targets,
                samples.box_targets,
                indices,
                partner_indices,
                mixup_fractions,
                micro_batch.output_gradients,
            )
            micro_batch.run_backward_pass(self.layers)

        def update_group(rate_scale: float, job: tuple[ParameterGroup, int]) -> None:
            group, layer_index = job
            group.update_parameters(self.layers[layer_index], gradients[layer_index], rate_scale)

        with create_worker_pool(thread_count) as run_jobs:
            for step, rate_scale in enumerate(rate_scales):
                index_pairs = sampler.sample_indices((micro_batch_count, 2, MICRO_BATCH_SIZE), rng)
                mixup_fractions = sample_mixup_fractions(
                    (micro_batch_count, MICRO_BATCH_SIZE), max_mixup_fraction, rng
                )
                gradient_jobs = list(zip(micro_batches, index_pairs, mixup_fractions, strict=True))
                run_jobs(compute_gradients, gradient_jobs)
                if step % _INPUT_MEAN_INTERVAL_STEPS == 0:
                    update_weight = _INPUT_MEAN_UPDATE_WEIGHT if step else 1
                    self._update_input_means(micro_batches[0], update_weight)
                warmup_scale = min((step + 1) / _WARMUP_STEP_COUNT, 1)
                run_jobs(functools.partial(update_group, rate_scale * warmup_scale), update_jobs)

    def _update_input_means(self, micro_batch: MicroBatch, update_weight: float) -> None:
        for index, layer in enumerate(self.layers):
            mean_patch = micro_batch.compute_mean_patch(index)
            layer.input_mean += (mean_patch - layer.input_mean) * update_weight

    def quantize_weights(self, features: Array) -> QuantizedCNN:
        """Return the int8 network, with each channel scaled to fill 7 bits on some of `features`.

        Args:
            features: The calibration inputs, laid out as `SampleBatch.features`.
        """
        architecture = self.architecture
        conv_layer_count = len(architecture.channel_counts)
        mean_patches, peak_activations = self._measure_activations(features)
        # A layer's input byte b represents the value (b − input_zero_points) × input_scales.
        input_scales = np.array([1 / QUANTIZATION_SCALE])
        input_zero_points = np.array([ZERO_POINT])
        quantized_layers = []
        for index, layer in enumerate(self.layers):
            mean_patch = mean_patches[index]
            input_scales = np.resize(input_scales, len(mean_patch))
            input_zero_points = np.resize(input_zero_points, len(mean_patch))
            if index == conv_layer_count:  # The hidden layer also reads the auxiliary features.
                input_scales[-AUXILIARY_FEATURE_COUNT:] = 1 / QUANTIZATION_SCALE
                input_zero_points[-AUXILIARY_FEATURE_COUNT:] = ZERO_POINT
            if layer is self.layers[-1]:  # The outputs stay floats, and lose their padding.
                output_scales = np.ones(architecture.output_count)
            else:
                output_scales = compute_activation_scales(
                    peak_activations[index], min_peak_fraction=0.25, headroom=_ACTIVATION_HEADROOM
                )
            weights = layer.weights[:, : len(output_scales)] / output_scales
            bias = layer.bias[: len(output_scales)] / output_scales
            is_int16_safe = index < conv_layer_count  # Convolutions accumulate in 16 bits.
            quantized_layers.append(
                QuantizedLinear.from_float_weights(
                    weights.T * input_scales,
                    bias + mean_patch @ weights,
                    mean_patch / input_scales + input_zero_points,
                    is_int16_safe,
                )
            )
            input_scales = output_scales
            input_zero_points = np.zeros(1)
        return QuantizedCNN(
            sampler=architecture.roi_sampler,
            conv_layers=tuple(quantized_layers[:conv_layer_count]),
            strides=architecture.strides,
            mlp=QuantizedMLP(tuple(quantized_layers[conv_layer_count:])),
            class_count=architecture.class_count,
        )

    def _measure_activations(self, features: Array) -> tuple[list[Array], list[Array]]:
        """Return each layer's mean input patch and peak outputs, on evenly spaced `features`."""
        micro_batch = MicroBatch(self.architecture, allocate_gradients(self.architecture, 1), 0)
        mean_patches = [np.zeros(len(layer.input_mean)) for layer in self.layers]
        peak_activations = [np.zeros(len(layer.bias)) for layer in self.layers]
        sample_count = _CALIBRATION_MICRO_BATCH_COUNT * MICRO_BATCH_SIZE
        sample_indices = np.linspace(0, len(features) - 1, sample_count).astype(int)
        no_mixup = np.zeros(MICRO_BATCH_SIZE, np.float32)
        for indices in sample_indices.reshape(-1, MICRO_BATCH_SIZE):
            micro_batch.load_inputs(features, indices, indices, no_mixup)
            micro_batch.run_forward_pass(self.layers)
            for index, peaks in enumerate(peak_activations):
                np.maximum(peaks, micro_batch.compute_peak_activations(index), out=peaks)
                mean_patch = micro_batch.compute_mean_patch(index)
                mean_patches[index] += mean_patch / _CALIBRATION_MICRO_BATCH_COUNT
        return mean_patches, peak_activations
