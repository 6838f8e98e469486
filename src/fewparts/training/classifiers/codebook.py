"""Codebook learning for the bag-of-words classifier: spherical k-means on whitened patches."""

import numpy as np

from fewparts.inference.classifiers.codebook_encoder import (
    NOISE_FLOOR,
    PATCH_SIZE,
    CodebookEncoder,
    PoolingLevel,
    make_level_pattern,
)
from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.instruction_sets import LANE_COUNT
from fewparts.kernels.int8_gemm import round_to_zero_sum_int8
from fewparts.training.nn.quantization import MAX_ACTIVATION

_KMEANS_ITERATION_COUNT = 12
_WHITENING_EPSILON = 0.1  # Added to each variance. With less, codewords fit noise.
_RESPONSE_THRESHOLD = 0.8  # In standard deviations. Only the excess above it is pooled.
_SATURATING_MEAN_RESPONSE = 3.0  # The mean excess that fills a feature's 7 bits.
_MAX_CODEWORD_VALUE = 126  # Leaves room in int8 for the rounding to a zero sum.


def learn_encoder(
    samples: Array,
    *,
    codeword_count: int,
    patch_count: int,
    levels: tuple[PoolingLevel, ...],
    thumbnails: tuple[tuple[int, int], ...],
    rng: np.random.Generator,
) -> CodebookEncoder:
    """Learn codewords from random patches of `samples`, and return their encoder.

    Args:
        samples: Crops as sampled by `make_level_pattern(levels)`, uint8 (n, row_size).
        codeword_count: The codebook's size, which is rounded up to a multiple of `LANE_COUNT`.
        patch_count: The number of patches to cluster.
        levels: The encoder's pooling levels.
        thumbnails: The encoder's thumbnails.
        rng: The source of the patch positions and the initial centroids.
    """
    codeword_count = round_up(codeword_count, LANE_COUNT)
    pattern = make_level_pattern(levels)
    patches = pattern.sample_random_patches(samples, PATCH_SIZE, patch_count, rng)
    patches -= patches.mean(axis=1, keepdims=True)
    patches *= PATCH_SIZE / np.sqrt((patches**2).sum(axis=1, keepdims=True) + NOISE_FLOOR)
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    whitening = directions / np.sqrt(np.maximum(variances, 0) + _WHITENING_EPSILON) @ directions.T
    centroids = _fit_spherical_kmeans(patches @ whitening, codeword_count, rng)
    # The whitening is folded into the codewords, so matching needs only a patch and its energy.
    codewords = centroids @ whitening * PATCH_SIZE
    codewords -= codewords.mean(axis=1, keepdims=True)
    scale = _MAX_CODEWORD_VALUE / float(np.abs(codewords).max())
    quantized_codewords = round_to_zero_sum_int8(codewords * scale)
    response_threshold = _RESPONSE_THRESHOLD * scale
    feature_gain = MAX_ACTIVATION**2 / (_SATURATING_MEAN_RESPONSE * scale)
    return CodebookEncoder(
        quantized_codewords.reshape(codeword_count, PATCH_SIZE, PATCH_SIZE),
        response_threshold,
        feature_gain,
        levels,
        thumbnails,
    )


def _fit_spherical_kmeans(patches: Array, centroid_count: int, rng: np.random.Generator) -> Array:
    """Return unit-length centroids of `patches`. A patch and its negative share a centroid."""
    centroids = rng.standard_normal((centroid_count, patches.shape[1])).astype(np.float32)
    rows = np.arange(len(patches))
    for _ in range(_KMEANS_ITERATION_COUNT):
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
        responses = patches @ centroids.T
        nearest = np.abs(responses).argmax(axis=1)
        assignments = np.zeros_like(responses)
        assignments[rows, nearest] = responses[rows, nearest]
        centroids += assignments.T @ patches
    return centroids / np.linalg.norm(centroids, axis=1, keepdims=True)
