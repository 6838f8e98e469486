"""Random draws for a training batch: weighted sample indices and mixup fractions."""

import numpy as np

from fewparts.kernels.arrays import Array

_MIXUP_PROBABILITY = 0.6  # The other samples stay sharp, which box regression needs.


class WeightedSampler:
    """Draws indices with replacement, with probability proportional to `weights`."""

    def __init__(self, weights: Array) -> None:
        self._cumulative_weights = np.cumsum(weights, dtype=np.float64)

    def sample_indices(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Return an array of indices of the given `shape`. A zero weight is never drawn."""
        total_weight = self._cumulative_weights[-1]
        return np.searchsorted(self._cumulative_weights, rng.random(shape) * total_weight, "right")


def sample_mixup_fractions(
    shape: tuple[int, ...], max_fraction: float, rng: np.random.Generator
) -> Array:
    """Return the fraction of a second sample to blend into each sample, as float32.

    A fraction is either 0, or uniform in [0, `max_fraction`).
    """
    is_mixed = rng.random(shape) < _MIXUP_PROBABILITY
    return rng.random(shape, np.float32) * np.float32(max_fraction) * is_mixed
