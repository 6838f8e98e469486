"""Split a set of classes into two groups of similar classes, for Rajan's class tree."""

from itertools import combinations

import numpy as np

from fewparts.kernels.arrays import Array

# More restarts and iterations can find a tighter split, and take longer.
_MAX_RESTARTS = 30
_MAX_ITERATIONS = 20


def split_by_two_means(class_means: Array) -> Array:
    """Cluster (class_count, part_count) `class_means` by 2-means; return a mask of one cluster.

    The search restarts from each of the most distant pairs of classes, and keeps the split with the
    lowest inertia (the sum of squared distances to the centroids).
    """
    centered = class_means - class_means.mean(axis=0)
    gram = centered @ centered.T
    squared_distances = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
    class_pairs = sorted(
        combinations(range(len(class_means)), 2), key=lambda pair: -squared_distances[pair]
    )
    best_split = np.arange(len(class_means)) > 0
    best_inertia = np.inf
    for first_seed, second_seed in class_pairs[:_MAX_RESTARTS]:
        is_second = squared_distances[second_seed] < squared_distances[first_seed]
        for _ in range(_MAX_ITERATIONS):
            if is_second.all() or not is_second.any():
                break
            first_distances = _compute_centroid_distances(class_means, ~is_second)
            second_distances = _compute_centroid_distances(class_means, is_second)
            inertia = np.where(is_second, second_distances, first_distances).sum()
            if inertia < best_inertia - 1e-9:
                best_split = is_second
                best_inertia = inertia
            is_second = second_distances < first_distances
            if (is_second == best_split).all():
                break
    return best_split


def _compute_centroid_distances(points: Array, is_member: Array) -> Array:
    """Return each point's squared distance to the centroid of the points in `is_member`."""
    return ((points - points[is_member].mean(axis=0)) ** 2).sum(axis=1)
