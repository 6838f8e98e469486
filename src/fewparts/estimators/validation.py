"""Input validation and types that the estimators share."""

# ruff: noqa: N803  # scikit-learn's API uses uppercase parameter names.

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from fewparts.kernels.arrays import Array

type RandomStateLike = int | np.random.RandomState | None

_FLOAT_TYPES = [np.float64, np.float32]  # Any other dtype is converted to the first.


class TrainingData(NamedTuple):
    """Validated arguments of `fit`.

    Attributes:
        features: (sample_count, part_count) float values.
        classes: The sorted distinct labels.
        class_ids: (sample_count,) index of each sample's label in `classes`.
    """

    features: Array
    classes: Array
    class_ids: Array


def validate_training_data(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike | None
) -> TrainingData:
    """Validate features and class labels, and record the feature count on `estimator`."""
    features, labels = validate_data(estimator, X, y, dtype=_FLOAT_TYPES)
    check_classification_targets(labels)
    classes, class_ids = np.unique(labels, return_inverse=True)
    return TrainingData(features=features, classes=classes, class_ids=class_ids)


def validate_features(estimator: BaseEstimator, X: ArrayLike, *, reset: bool) -> Array:
    """Convert `X` to floats. `reset` records its feature count, which is otherwise checked."""
    return validate_data(estimator, X, reset=reset, dtype=_FLOAT_TYPES)
