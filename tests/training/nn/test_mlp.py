import numpy as np

from fewparts.training.nn.mlp import mix_and_standardize


def test_mix_and_standardize_matches_reference():
    rng = np.random.default_rng(0)
    features = rng.integers(0, 128, (30, 25), np.uint8)
    indices = rng.integers(0, 30, 8)
    fractions = rng.random((8, 1), np.float32)
    mean, scale = rng.random((2, 21), np.float32)
    inputs = np.empty((8, 21), np.float32)
    mix_and_standardize(features, indices, fractions, mean, scale, inputs)
    mixed = (1 - fractions) * features[indices] + fractions * features[np.roll(indices, 1)]
    np.testing.assert_allclose(inputs, (mixed[:, :21] - mean) * scale, atol=1e-3)
