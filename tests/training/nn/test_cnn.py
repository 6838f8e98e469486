"""The CNN's training kernels, against a NumPy reference and finite differences."""

import numpy as np
import pytest
from helpers.synthetic_images import generate_vehicle_crops
from numpy.lib.stride_tricks import sliding_window_view

from fewparts.inference.classifiers import extract_full_image_samples
from fewparts.inference.classifiers.codebook_encoder import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.mlp import BOX_DELTA_SCALE
from fewparts.inference.classifiers.roi_align import (
    QUANTIZATION_SCALE,
    ZERO_POINT,
    NormalizedRoiSampler,
)
from fewparts.ops.pyramid import build_pyramid
from fewparts.training.nn.architecture import Architecture, make_deep_architecture
from fewparts.training.nn.cnn import TrainableCNN
from fewparts.training.nn.losses import BOX_LOSS_WEIGHT, HUBER_DELTA, compute_loss_gradients
from fewparts.training.nn.micro_batch import MICRO_BATCH_SIZE, MicroBatch, allocate_gradients

CLASS_COUNT = 3


def make_network_and_samples(has_color, seed):
    roi_sampler = NormalizedRoiSampler(grid_size=20, has_color=has_color, size_range=(8.0, 64.0))
    architecture = Architecture(
        roi_sampler=roi_sampler,
        channel_counts=(16, 32, 16),
        strides=(1, 2, 1),
        hidden_size=32,
        class_count=CLASS_COUNT,
    )
    rng = np.random.default_rng(seed)
    network = TrainableCNN(architecture, 4, rng)
    for layer in network.layers:
        layer.bias[:] = rng.normal(0, 0.2, len(layer.bias))
    return network, rng.integers(20, 108, (MICRO_BATCH_SIZE, roi_sampler.row_size), np.uint8)


def make_deep_network_and_samples(has_color, seed):
    """Return the rescorer's pretrained network, and samples of synthetic vehicles."""
    roi_sampler = NormalizedRoiSampler(grid_size=52, has_color=has_color, size_range=(8.0, 64.0))
    architecture = make_deep_architecture(
        roi_sampler, class_count=CLASS_COUNT, first_feature_column=0
    )
    crops, _ = generate_vehicle_crops(MICRO_BATCH_SIZE, seed)
    pyramids = (build_pyramid(crop, roi_sampler.plane_count) for crop in crops[:MICRO_BATCH_SIZE])
    samples = extract_full_image_samples(roi_sampler, pyramids)
    return TrainableCNN(architecture, 4, np.random.default_rng(seed)), samples


def compute_reference_outputs(architecture, parameters, inputs):
    """Run the network in float64, with sliding windows over (n, size, size, depth) arrays."""
    size = architecture.roi_sampler.grid_size // 2
    plane_size = 4 * size**2
    planes = [
        inputs[:, index * plane_size : (index + 1) * plane_size].reshape(-1, size, size, 4)
        for index in range(2 if architecture.roi_sampler.has_color else 1)
    ]
    for (weights, bias), stride in zip(parameters, architecture.strides, strict=False):
        plane_patches = []
        for plane in planes:
            windows = sliding_window_view(plane, (3, 3), (1, 2))[:, ::stride, ::stride]
            plane_patches.append(np.moveaxis(windows, 3, 5).reshape(*windows.shape[:3], -1))
        activations = np.maximum(np.concatenate(plane_patches, 3) @ weights + bias, 0)
        planes = [np.pad(activations, ((0, 0), (1, 1), (1, 1), (0, 0)))]
    (hidden_weights, hidden_bias), (output_weights, output_bias) = parameters[-2:]
    auxiliary_features = inputs[:, -AUXILIARY_FEATURE_COUNT:]
    features = np.hstack([activations.reshape(len(inputs), -1), auxiliary_features])
    return np.maximum(features @ hidden_weights + hidden_bias, 0) @ output_weights + output_bias


def compute_reference_loss(outputs, class_targets, box_targets):
    logits = outputs[:, :CLASS_COUNT]
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    cross_entropy = -(class_targets * log_probabilities).sum()
    errors = np.abs(outputs[:, CLASS_COUNT : CLASS_COUNT + 4] - box_targets)
    clipped_errors = np.minimum(errors, HUBER_DELTA)
    huber_loss = np.nansum(clipped_errors * (errors - clipped_errors / 2))
    return cross_entropy + BOX_LOSS_WEIGHT * huber_loss


@pytest.mark.parametrize("has_color", [False, True])
@pytest.mark.parametrize(
    ("make_case", "seed"),
    [*((make_network_and_samples, seed) for seed in range(3)), (make_deep_network_and_samples, 0)],
)
def test_backward_pass_matches_finite_differences(make_case, has_color, seed):
    network, samples = make_case(has_color, seed)
    architecture = network.architecture
    rng = np.random.default_rng(seed)
    indices = np.arange(MICRO_BATCH_SIZE)
    partner_indices = indices[::-1].copy()
    mixup_fractions = rng.random(MICRO_BATCH_SIZE, np.float32)
    class_targets = rng.dirichlet([1] * CLASS_COUNT, MICRO_BATCH_SIZE).astype(np.float32)
    box_targets = rng.normal(0, 1, (MICRO_BATCH_SIZE, 4)).astype(np.float32)
    box_targets[::3] = np.nan
    gradients = allocate_gradients(architecture, 1)
    micro_batch = MicroBatch(architecture, gradients, 0)
    for _ in range(2):  # The second pass shows that the first leaves no state behind.
        micro_batch.load_inputs(samples, indices, partner_indices, mixup_fractions)
        outputs = micro_batch.run_forward_pass(network.layers)
        compute_loss_gradients(
            outputs,
            class_targets,
            box_targets,
            indices,
            partner_indices,
            mixup_fractions,
            micro_batch.output_gradients,
        )
        micro_batch.run_backward_pass(network.layers)

    def apply_mixup(values):
        return values + mixup_fractions[:, None] * (values[partner_indices].astype(float) - values)

    inputs = (apply_mixup(samples) - ZERO_POINT) / QUANTIZATION_SCALE
    parameters = [
        (layer.weights.astype(float), layer.bias.astype(float)) for layer in network.layers
    ]

    def compute_current_loss():
        reference_outputs = compute_reference_outputs(architecture, parameters, inputs)
        return compute_reference_loss(reference_outputs, apply_mixup(class_targets), box_targets)

    expected_outputs = compute_reference_outputs(architecture, parameters, inputs)
    np.testing.assert_allclose(outputs, expected_outputs, atol=1e-4)
    for layer_parameters, layer_gradients in zip(parameters, gradients, strict=True):
        for parameter, (gradient,) in zip(layer_parameters, layer_gradients, strict=True):
            step = rng.normal(0, 1e-9, parameter.shape)  # Too small to switch a ReLU.
            parameter += step
            forward_loss = compute_current_loss()
            parameter -= 2 * step
            backward_loss = compute_current_loss()
            parameter += step
            expected_change = (forward_loss - backward_loss) / 2
            assert expected_change == pytest.approx((gradient * step).sum(), rel=0.01, abs=1e-12)


@pytest.mark.parametrize("has_color", [False, True])
@pytest.mark.parametrize("make_case", [make_network_and_samples, make_deep_network_and_samples])
def test_quantize_weights_preserves_float_outputs(make_case, has_color):
    network, samples = make_case(has_color, 0)
    parameters = [(layer.weights, layer.bias) for layer in network.layers]
    inputs = (samples.astype(float) - ZERO_POINT) / QUANTIZATION_SCALE
    expected = compute_reference_outputs(network.architecture, parameters, inputs)
    quantized_network = network.quantize_weights(samples)
    outputs = quantized_network.classify_samples(samples, len(samples), np.ones((1, 6), np.float32))
    logits = outputs[:, :CLASS_COUNT]
    box_deltas = outputs[:, CLASS_COUNT:] / BOX_DELTA_SCALE
    np.testing.assert_allclose(
        np.hstack([logits, box_deltas]), expected[:, : CLASS_COUNT + 4], atol=0.04
    )
