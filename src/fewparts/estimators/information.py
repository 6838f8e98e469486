"""Mutual information between parts and classes. All classes weigh the same, as in mean recall."""

import numpy as np
from scipy.special import xlogy

from fewparts.kernels.arrays import Array


def compute_class_weights(labels: Array) -> Array:
    """Return a (class_count, sample_count) matrix whose rows each average one class's samples."""
    is_member = np.unique(labels)[:, None] == labels
    return (is_member / is_member.sum(axis=1, keepdims=True)).astype(np.float32)


def compute_mutual_information(is_present: Array, class_weights: Array) -> Array:
    """Return the mutual information between each part's presence and the class, in nats.

    Args:
        is_present: (sample_count, part_count) booleans, or floats that are 0 or 1.
        class_weights: The result of `compute_class_weights`. Zeroing a column leaves that sample
            out, which yields one term of a conditional mutual information.
    """
    present_mass = class_weights @ is_present
    absent_mass = class_weights.sum(axis=1, keepdims=True) - present_mass
    return _compute_information(np.stack([present_mass, absent_mass]) / len(class_weights))


def _compute_information(joint: Array) -> Array:
    """Return Σ p(v, c) log(p(v, c) / (p(v) p(c))) from (2, class_count, part_count) p(v, c).

    A table that sums to less than 1 yields its normalized information times that sum.
    """
    joint = np.maximum(joint, 0).astype(np.float64)
    value_marginal = joint.sum(axis=1)
    class_marginal = joint.sum(axis=0)
    total = joint.sum(axis=(0, 1))
    value_term = xlogy(value_marginal, value_marginal).sum(axis=0)
    class_term = xlogy(class_marginal, class_marginal).sum(axis=0)
    return xlogy(joint, joint).sum(axis=(0, 1)) - (value_term + class_term) + xlogy(total, total)
