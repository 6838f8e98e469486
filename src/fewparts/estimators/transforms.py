"""Nowak and Jurie's five transforms of part counts."""

# ruff: noqa: N803  # scikit-learn's API uses uppercase parameter names.

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fewparts.errors import check_choice
from fewparts.estimators.information import compute_class_weights, compute_mutual_information
from fewparts.estimators.validation import validate_features, validate_training_data
from fewparts.inference.classifiers.class_tree import TRANSFORMS, transform_counts
from fewparts.kernels.arrays import Array

# The quantiles of a part's counts that binAuto tries as thresholds, in addition to zero.
_CANDIDATE_QUANTILES = np.arange(1, 16) / 16


def _select_thresholds(counts: Array, class_ids: Array) -> Array:
    """Return, for each part, the count threshold with the highest mutual information."""
    part_count = counts.shape[1]
    quantiles = np.quantile(counts, _CANDIDATE_QUANTILES, axis=0, method="lower")
    candidates = np.vstack([np.zeros(part_count), quantiles])
    class_weights = compute_class_weights(class_ids)
    information = np.array(
        [
            compute_mutual_information(counts > thresholds, class_weights)
            for thresholds in candidates
        ]
    )
    # Rounding makes ties go to the lowest threshold, regardless of floating-point error.
    return candidates[information.round(9).argmax(axis=0), np.arange(part_count)]


class CountTransform(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Normalize or binarize a table of part counts.

    Args:
        method: "raw" keeps the counts. "ranging" scales each part's training range to 0 to 1.
            "proba" divides by the sample's total count. "bin0" tests whether a count is above
            zero. "binAuto" tests it against the threshold that tells most about the class.

    Attributes:
        low_: (part_count,) threshold for "binAuto", minimum count for "ranging", or else 0.
        span_: (part_count,) range of the counts for "ranging", or else 1.
    """

    def __init__(self, method: str = "binAuto") -> None:
        self.method = method

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.method == "binAuto"
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn each part's threshold or range.

        Args:
            X: (sample_count, part_count) counts.
            y: (sample_count,) class labels. Only "binAuto" needs them.

        Returns:
            This estimator.

        Raises:
            InputError: `method` is not one of `TRANSFORMS`.
        """
        check_choice("transform", self.method, TRANSFORMS)
        if self.method == "binAuto":
            counts, _, class_ids = validate_training_data(self, X, y)
            self.low_ = _select_thresholds(counts, class_ids)
        else:
            counts = validate_features(self, X, reset=True)
            self.low_ = np.zeros_like(counts[0])
        self.span_ = np.ones_like(counts[0])
        if self.method == "ranging":
            self.low_ = counts.min(axis=0)
            ranges = np.ptp(counts, axis=0)
            self.span_ = np.where(ranges > 0, ranges, 1)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Apply the transform.

        Args:
            X: (sample_count, part_count) counts.

        Returns:
            Floats of the same shape.
        """
        check_is_fitted(self)
        counts = validate_features(self, X, reset=False)
        totals = np.abs(counts).sum(axis=1, keepdims=True)
        values = transform_counts(counts, self.method, self.low_, self.span_, totals)
        return values.astype(counts.dtype)
