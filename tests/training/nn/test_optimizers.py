import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fewparts.training.nn.optimizers import Adam, orthogonalize_matrix


@given(st.integers(0, 1000), st.sampled_from([(40, 16), (16, 40), (300, 32)]))
def test_orthogonalize_matrix_keeps_singular_vectors_and_equalizes_values(seed, shape):
    matrix = np.random.default_rng(seed).normal(0, 3, shape).astype(np.float32)
    left_vectors, _, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    projected = left_vectors.T @ orthogonalize_matrix(matrix) @ right_vectors.T
    singular_values = np.diag(projected)
    assert np.abs(projected - np.diag(singular_values)).max() < 1e-2
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.25


def test_adam_matches_reference_over_several_steps():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((3, 7), np.float32)
    optimizer = Adam(weights)
    expected = weights.astype(float)
    first_moment = 0
    second_moment = 0
    for step in range(1, 6):
        gradient = rng.standard_normal((3, 7), np.float32)
        first_moment = 0.9 * first_moment + 0.1 * gradient
        second_moment = 0.99 * second_moment + 0.01 * gradient**2
        direction = first_moment / np.sqrt((second_moment + 1e-8) / (1 - 0.99**step))
        expected -= 0.1 * (0.5 * expected + direction)
        optimizer.update_weights(weights, gradient, learning_rate=0.1, weight_decay=0.5)
    np.testing.assert_allclose(weights, expected, atol=1e-4)
