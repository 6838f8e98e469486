import numpy as np

from fewparts.training.nn.batch_sampling import WeightedSampler


def test_weighted_sampler_draws_in_proportion_to_weights():
    weights = np.array([0, 1, 0, 3, 0])
    indices = WeightedSampler(weights).sample_indices((100, 100), np.random.default_rng(0))
    frequencies = np.bincount(indices.ravel(), minlength=len(weights)) / indices.size
    np.testing.assert_allclose(frequencies, weights / weights.sum(), rtol=0.05)
