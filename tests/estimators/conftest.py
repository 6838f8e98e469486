import numpy as np
import pytest


@pytest.fixture
def class_ids():
    return np.arange(120) % 4


@pytest.fixture
def generate_counts(class_ids):
    """Return a function from a seed to part counts: part k < 4 marks class k, 26 more are noise."""

    def generate_from_seed(seed=0):
        rng = np.random.default_rng(seed)
        counts = rng.poisson(0.7, (120, 30)).astype(float)
        counts[:, :4] = rng.poisson(np.where(class_ids[:, None] == np.arange(4), 6, 0.03))
        return counts

    return generate_from_seed
