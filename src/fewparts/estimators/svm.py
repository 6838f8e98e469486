"""The linear SVM that the multi-class strategies and the SVM-weight selector use."""

from typing import NamedTuple

import numpy as np
from sklearn.svm import SVC

from fewparts.kernels.arrays import Array

# The SVM's C, for data scaled to a mean squared distance of 1 from its center. Higher values fit
# the training data more closely.
DEFAULT_SVM_PENALTY = 4.0


class LinearModel(NamedTuple):
    """The decision function `weights @ features + bias`."""

    weights: Array
    bias: float


def fit_linear_svm(
    features: Array, is_positive: Array, penalty: float = DEFAULT_SVM_PENALTY
) -> LinearModel:
    """Fit a binary SVM with balanced class weights to (sample_count, part_count) `features`.

    All features are scaled by one factor, so the same `penalty` suits every count transform.
    """
    center = features.mean(axis=0, dtype=np.float64)
    centered = features - center
    gram = centered @ centered.T
    scale = np.trace(gram) / len(gram) or 1.0
    svm = SVC(kernel="precomputed", C=penalty, class_weight="balanced")
    svm.fit(gram / scale, is_positive)
    weights = svm.dual_coef_[0] @ centered[svm.support_] / scale
    return LinearModel(weights=weights, bias=float(svm.intercept_[0] - weights @ center))
