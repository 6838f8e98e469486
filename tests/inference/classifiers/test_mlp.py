from itertools import pairwise

import numpy as np
import pytest
from helpers.classifier_inputs import seeds
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st

from fewparts.inference.classifiers.mlp import QuantizedLinear, QuantizedMLP
from fewparts.kernels.workspace import run_with_workspace
from fewparts.ops.columns import BOX_DELTA_COUNT


@given(seeds, st.integers(0, 20), st.integers(1, 20), st.booleans())
def test_forward_matches_reference(seed, row_count, class_count, has_hidden_layer):
    rng = np.random.default_rng(seed)
    sizes = [72, 32, class_count] if has_hidden_layer else [72, class_count]
    layers = []
    for input_size, output_size in pairwise(sizes):
        weights = rng.integers(-128, 128, (output_size, input_size), np.int8)
        scale, bias = rng.uniform(0, 2e-3, (2, output_size)).astype(np.float32)
        layers.append(QuantizedLinear(weights, scale, bias))
    features = generate_noise(seed, row_count, 72) >> 1
    activations = features
    for layer in layers:
        sums = (activations.astype(int) @ layer.weights.T).astype(np.float32)
        expected_logits = sums * layer.scale + layer.bias
        activations = np.floor(expected_logits + np.float32(0.5)).clip(0, 127)

    out = np.empty((row_count, class_count + BOX_DELTA_COUNT), np.float32)
    run_with_workspace(QuantizedMLP(tuple(layers)).forward, features, class_count, 1.0, out)

    np.testing.assert_array_equal(out[:, :class_count], expected_logits)
    assert not out[:, class_count:].any()


def test_quantized_linear_error_names_field_and_value():
    ones = np.ones(2, np.float32)
    with pytest.raises(ValueError, match=r"weights\.shape\[1\] must be a multiple of 4, got 6"):
        QuantizedLinear(np.zeros((2, 6), np.int8), ones, ones)
