"""Rank a classifier's parts by the classes that they indicate, and find example patches."""

import numpy as np

from fewparts.explanations.base import Explainer, PartMatches
from fewparts.kernels.arrays import Array

_TARGET_PART_COUNT = 48  # The number of parts in a report, divided among the classes.
_MIN_PARTS_PER_CLASS = 2
_MAX_PARTS_PER_CLASS = 12


def compute_class_preferences(explainer: Explainer) -> Array:
    """Return (part_count, class_count): each part's weights minus their mean over the classes."""
    weights = explainer.compute_part_weights()
    return weights - weights.mean(axis=1, keepdims=True)


def select_strongest_parts(preferences: Array) -> Array:
    """Return the indices of the parts that most favor each class, grouped by class.

    `preferences` is the result of `compute_class_preferences`.
    """
    parts_per_class = _TARGET_PART_COUNT // preferences.shape[1]
    parts_per_class = min(max(parts_per_class, _MIN_PARTS_PER_CLASS), _MAX_PARTS_PER_CLASS)
    favored_class_ids = preferences.argmax(axis=1)
    strengths = preferences.max(axis=1)
    ranked_parts = [part for part in np.argsort(-strengths) if strengths[part] > 0]
    selected = []
    for class_id in np.unique(favored_class_ids):
        class_parts = [part for part in ranked_parts if favored_class_ids[part] == class_id]
        selected += class_parts[:parts_per_class]
    return np.array(selected, int)


def find_best_patches(
    explainer: Explainer, samples: Array, part_indices: Array, max_count: int
) -> list[list[Array]]:
    """Return up to `max_count` best-matching patches for each part, at most one per ROI.

    `samples` is (roi_count, row_size), sampled with the explainer's sampler.
    """
    best_strengths = []
    best_patches = []
    for sample_row in samples:
        matches = PartMatches.concatenate(explainer.match_parts(sample_row, part_indices))
        best_strengths.append(matches.strengths.max(axis=0))
        best_patches.append(matches.patches[matches.strengths.argmax(axis=0)])
    return [
        [
            best_patches[roi_index][part]
            for roi_index in np.argsort(-strengths)[:max_count]
            if strengths[roi_index] > 0
        ]
        for part, strengths in enumerate(np.array(best_strengths).T)
    ]
