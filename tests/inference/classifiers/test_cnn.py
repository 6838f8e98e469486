import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from fewparts.inference.classifiers.base import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.mlp import QuantizedLinear, QuantizedMLP
from fewparts.inference.classifiers.roi_align import NormalizedRoiSampler

# The weights that share each int16 accumulator sum to 258, which is the limit.
LARGEST_SAFE_WEIGHTS = np.tile([15] * 12 + [14] * 24, (16, 1))


def generate_conv_layer(rng, output_size, input_size):
    weights = rng.integers(-128, 128, (output_size, input_size), np.int8)
    safe_layer = QuantizedLinear.from_float_weights(
        weights / 2, np.zeros(output_size), np.zeros(input_size), int16_safe=True
    )
    scale = rng.uniform(0, 2e-3, output_size).astype(np.float32)
    bias = rng.normal(20, 9, output_size).astype(np.float32)
    return QuantizedLinear(safe_layer.weights, scale, bias)


def build_cnn(conv_layers, strides, last_map_size, has_color=False):
    """Return a two-class CNN for 20×20 samples, whose MLP has zero weights."""
    zeros = np.zeros(2, np.float32)
    mlp_weights = np.zeros((2, last_map_size + AUXILIARY_FEATURE_COUNT), np.int8)
    mlp = QuantizedMLP((QuantizedLinear(mlp_weights, zeros, zeros),))
    return QuantizedCNN(
        NormalizedRoiSampler(20, has_color, (1.0, 1.0)), conv_layers, strides, mlp, 2
    )


def build_single_layer_cnn(weights, sign):
    scale = np.full(16, 1e-3 * sign, np.float32)
    layer = QuantizedLinear((sign * weights).astype(np.int8), scale, np.zeros(16, np.float32))
    return build_cnn((layer,), (1,), 64 * 16)


def convolve_reference(planes, layer, stride):
    """Convolve `planes`, each of shape (n, y, x, channel), and return one such array."""
    windows = [
        sliding_window_view(plane, (3, 3), (1, 2))[:, ::stride, ::stride] for plane in planes
    ]
    patches = [np.moveaxis(window, 3, 5).reshape(*window.shape[:3], -1) for window in windows]
    sums = (np.concatenate(patches, 3).astype(int) @ layer.weights.T).astype(np.float32)
    return (sums * layer.scale + (layer.bias + np.float32(0.5))).clip(0, 127).astype(np.uint8)


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([1, 2]))
def test_compute_activations_matches_reference(seed, has_color, first_stride):
    rng = np.random.default_rng(seed)
    plane_count = 2 if has_color else 1
    layers = generate_conv_layer(rng, 16, 36 * plane_count), generate_conv_layer(rng, 48, 9 * 16)
    # With a first stride of 2, the last layer has 4 positions, which is less than a whole block.
    cnn = build_cnn(layers, (first_stride, 2), 16 // first_stride**2 * 48, has_color)
    samples = rng.integers(0, 128, (3, cnn.sampler.row_size), np.uint8)
    planes = [
        samples[:, 400 * index :][:, :400].reshape(3, 10, 10, 4) for index in range(plane_count)
    ]
    for layer, stride in zip(layers, cnn.strides, strict=True):
        feature_map = convolve_reference(planes, layer, stride)
        planes = [np.pad(feature_map, ((0, 0), (1, 1), (1, 1), (0, 0)))]
    expected = np.hstack([feature_map.reshape(3, -1), samples[:, -AUXILIARY_FEATURE_COUNT:]])

    np.testing.assert_array_equal(cnn.compute_activations(samples)[-1], expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_convolution_does_not_overflow_with_largest_safe_weights(sign):
    samples = np.full((1, 400 + AUXILIARY_FEATURE_COUNT), 127, np.uint8)
    (activations,) = build_single_layer_cnn(LARGEST_SAFE_WEIGHTS, sign).compute_activations(samples)
    assert (activations[0, :-AUXILIARY_FEATURE_COUNT] == round(516 * 127 / 1000)).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_quantized_cnn_rejects_weights_that_could_overflow(sign):
    with pytest.raises(ValueError, match=r"conv_layers\[0\]\.weights must be in \[0, 258\]"):
        build_single_layer_cnn(LARGEST_SAFE_WEIGHTS + 1, sign)
