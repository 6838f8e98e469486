"""Optimizers with decoupled weight decay: Muon for hidden weight matrices, Adam for the rest."""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel

_MUON_MOMENTUM = 0.9
# The coefficients of Keller Jordan's quintic Newton-Schulz iteration, which raises small singular
# values quickly.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATION_COUNT = 4
_ADAM_BETA1 = 0.9
_ADAM_BETA2 = 0.99


def orthogonalize_matrix(matrix: Array) -> Array:
    """Return a matrix with the singular vectors of `matrix` and singular values near 1.

    Tiny singular values stay small. The iteration X ← X (a + bG + cG²), where G = XᵀX, runs on the
    small Gram matrix G alone, and the product of its factors is applied to `matrix` once.
    """
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    gram = matrix.T @ matrix
    scale = np.float32(1 / (np.linalg.norm(gram) + 1e-30))  # No singular value then exceeds 1.
    gram *= scale
    constant, linear, quadratic = _NEWTON_SCHULZ_COEFFICIENTS
    product = None
    for iteration in range(1, _NEWTON_SCHULZ_ITERATION_COUNT + 1):
        factor = linear * gram + quadratic * (gram @ gram)
        factor.flat[:: len(factor) + 1] += constant
        product = factor * np.sqrt(scale) if product is None else product @ factor
        if iteration < _NEWTON_SCHULZ_ITERATION_COUNT:
            gram = factor @ gram @ factor
    return matrix @ product


class Muon:
    """Nesterov momentum with an orthogonalized update, for one float32 weight matrix."""

    def __init__(self, weights: Array) -> None:
        self._momentum = np.zeros_like(weights)

    def update_weights(
        self, weights: Array, gradient: Array, learning_rate: float, weight_decay: float
    ) -> None:
        """Take one step on `weights`, in place. `gradient` is overwritten."""
        _apply_nesterov_momentum(self._momentum.reshape(-1), gradient.reshape(-1))
        direction = orthogonalize_matrix(gradient)
        _apply_sgd_update(weights.reshape(-1), direction.reshape(-1), learning_rate, weight_decay)


class Adam:
    """Adam for one float32 array.

    Only the second moment is bias-corrected, so the first steps are smaller than in standard Adam.
    """

    def __init__(self, weights: Array) -> None:
        self._moments = np.zeros((2, weights.size), np.float32)
        self._step_count = 0

    def update_weights(
        self, weights: Array, gradient: Array, learning_rate: float, weight_decay: float
    ) -> None:
        """Take one step on `weights`, in place."""
        self._step_count += 1
        step_size = learning_rate * (1 - _ADAM_BETA2**self._step_count) ** 0.5
        apply_adam_update(
            weights.reshape(-1),
            gradient.reshape(-1),
            self._moments,
            step_size,
            learning_rate * weight_decay,
        )


@jit_kernel
def _apply_nesterov_momentum(momentum: Array, gradient: Array) -> None:
    """Update `momentum`, and add its look-ahead term to `gradient`."""
    beta = np.float32(_MUON_MOMENTUM)
    epsilon = np.float32(1e-15)  # Keeps the momentum from decaying into slow denormal floats.
    for index in range(len(momentum)):
        momentum[index] = beta * momentum[index] + gradient[index] + epsilon
        gradient[index] += beta * momentum[index]


@jit_kernel
def _apply_sgd_update(
    weights: Array, direction: Array, learning_rate: float, weight_decay: float
) -> None:
    step_size = np.float32(learning_rate)
    decay_factor = np.float32(1 - learning_rate * weight_decay)
    for index in range(len(weights)):
        weights[index] = weights[index] * decay_factor - step_size * direction[index]


@jit_kernel
def apply_adam_update(
    weights: Array, gradient: Array, moments: Array, step_size: float, decay_fraction: float
) -> None:
    """Update `moments` and `weights` in place.

    Args:
        weights: The weights, float32 (n,).
        gradient: Their gradient, float32 (n,).
        moments: The running means of the gradient and of its square, float32 (2, n).
        step_size: The learning rate, after bias correction.
        decay_fraction: The fraction of each weight that this step removes.
    """
    step = np.float32(step_size)
    decay_factor = np.float32(1 - decay_fraction)
    epsilon = np.float32(1e-8)
    for index in range(len(weights)):
        # The epsilon keeps the moments of a weight with no gradient out of the slow denormals.
        value = gradient[index] + epsilon
        moments[0, index] += np.float32(1 - _ADAM_BETA1) * (value - moments[0, index])
        moments[1, index] += np.float32(1 - _ADAM_BETA2) * (value * value - moments[1, index])
        weights[index] = weights[index] * decay_factor - step * moments[0, index] / np.sqrt(
            moments[1, index] + epsilon
        )
