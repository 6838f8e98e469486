"""Temperature scaling and out-of-distribution (OOD) detection for a crop classifier."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from fewparts.config import RotationName
from fewparts.inference.classifiers import Classifier
from fewparts.inference.classifiers.ensemble import EnsembleClassifier
from fewparts.inference.ood import MahalanobisOODDetector
from fewparts.kernels.arrays import Array
from fewparts.training.augmentation import MAX_ROTATION_RADIANS
from fewparts.training.classifiers.crop_features import extract_bag_features, sample_jittered_rois
from fewparts.training.interfaces import CropLoader

_INVERSE_TEMPERATURE_BOUNDS = (0.02, 10)
_MAX_CROPS_PER_CLASS = 500
_FOLD_COUNT = 5
_ROTATED_COPY_COUNT = 8  # Of each crop, if objects may lie at any angle.
_MAX_CODEWORD_COUNT = 64
# With fewer crops than this, the largest observed distance underestimates a class's extent.
_RELIABLE_CROP_COUNT = 300
# Each rejection limit is a quantile of the cross-validated squared distances times a margin: first
# for the activations, then for their logarithms. Lower limits would reject valid crops. The maximum
# would let a single odd training crop disable the first test.
_DISTANCE_QUANTILES = (0.98, 1)
_DISTANCE_MARGINS = np.array([1.1, 2.0])
_CONFIDENCE_MARGIN = 1.5  # See `MahalanobisOODDetector.confidence_margin`.
_COVARIANCE_SHRINKAGE = 0.2  # The fraction of the mean variance that is added to each variance.
_LOG_OFFSET = 4.0  # Keeps the rounding of small activations from dominating their logarithm.


def fit_inverse_temperature(logits: Array, labels: Array) -> float:
    """Return the factor on `logits` that minimizes the cross-entropy on validation crops.

    As in Platt's method, the target probability with n crops is (n + 1) / (n + 2) and not 1, so
    that a few correct predictions cannot justify certainty.

    Args:
        logits: The validation model's outputs, (n, class_count).
        labels: The true class ids, (n,).
    """
    if not len(labels):
        return 1.0
    smoothing = 1 / (len(labels) + 2)
    class_count = logits.shape[1]
    is_true_class = np.eye(class_count, dtype=bool)[labels]
    targets = np.where(is_true_class, 1 - smoothing, smoothing / (class_count - 1))

    def compute_loss(inverse_temperature: float) -> float:
        log_probabilities = log_softmax(logits.astype(float) * inverse_temperature, axis=1)
        return -float((targets * log_probabilities).sum())

    return round(float(minimize_scalar(compute_loss, bounds=_INVERSE_TEMPERATURE_BOUNDS).x), 4)


def fit_ood_detector(
    classifier: Classifier,
    crops: Sequence[CropLoader],
    labels: Array,
    rotation: RotationName,
    rng: np.random.Generator,
) -> MahalanobisOODDetector | None:
    """Fit a Gaussian to each class's codeword activations, with limits from cross-validation.

    Returns:
        The detector, or None if `classifier` has no bag-of-words features or if some class has too
        few crops to estimate its extent.
    """
    if not isinstance(classifier, EnsembleClassifier):
        return None
    encoder = classifier.bag_of_words.encoder
    indices_by_class = []
    for class_id in np.unique(labels):
        indices = np.flatnonzero(labels == class_id)
        indices_by_class.append(indices[:: len(indices) // _MAX_CROPS_PER_CLASS + 1].tolist())
    if min(map(len, indices_by_class)) < _FOLD_COUNT:
        return None

    # The copies of a crop are consecutive rows, so that the contiguous folds keep them together.
    copy_count = _ROTATED_COPY_COUNT if rotation == "any" else 1

    def extract_features(index: int) -> Array:
        crop = crops[index]()
        rois = sample_jittered_rois(crop, copy_count, MAX_ROTATION_RADIANS[rotation], rng)
        return extract_bag_features(encoder, crop, rois)

    features_by_class = [
        np.vstack([extract_features(index) for index in indices]) for indices in indices_by_class
    ]
    # The global pool of the finest level is the most informative, and it has few enough dimensions
    # to fit with a few dozen crops. Each codeword has one feature for each sign of its response.
    codeword_count = len(encoder.codewords)
    finest_pool = np.flatnonzero(encoder.global_pool_mask)[: 2 * codeword_count]
    feature_indices = finest_pool.reshape(2, codeword_count)[:, :_MAX_CODEWORD_COUNT].copy()

    distances = _cross_validate_distances(features_by_class, feature_indices)
    extents = np.quantile(distances, _DISTANCE_QUANTILES, axis=1).diagonal()
    crop_count = sum(map(len, indices_by_class))
    small_sample_factor = max(_RELIABLE_CROP_COUNT / crop_count, 1) ** 0.5
    limits = _DISTANCE_MARGINS * small_sample_factor * extents + 1e-6
    detector = _fit_gaussians(features_by_class, feature_indices, limits)
    mean_activations = np.vstack(features_by_class)[:, feature_indices].mean(axis=(1, 2))
    return replace(
        detector,
        min_mean_activation=float(mean_activations.min()) / 2,
        confidence_margin=_CONFIDENCE_MARGIN,
    )


def _cross_validate_distances(features_by_class: Sequence[Array], feature_indices: Array) -> Array:
    """Return every row's two squared distances under Gaussians fitted to other folds, (2, n)."""
    distances: list[Array] = []
    for fold in range(_FOLD_COUNT):
        train_features = []
        validation_features = []
        for features in features_by_class:
            is_in_fold = np.arange(len(features)) * _FOLD_COUNT // len(features) == fold
            train_features.append(features[~is_in_fold])
            validation_features.append(features[is_in_fold])
        detector = _fit_gaussians(train_features, feature_indices, np.ones(2))
        distances += map(detector.compute_squared_distances, validation_features)
    return np.hstack(distances)


def _fit_gaussians(
    features_by_class: Sequence[Array], feature_indices: Array, limits: Array
) -> MahalanobisOODDetector:
    """Fit class means and a shared covariance, scaled so that squared distance `limits` are 1."""
    codeword_count = feature_indices.shape[1]
    unfitted = MahalanobisOODDetector(
        feature_indices=feature_indices,
        whitening=np.zeros((2, codeword_count, codeword_count), np.float32),
        class_means=np.zeros((2, 1, codeword_count), np.float32),
        log_offset=_LOG_OFFSET,
    )
    # Each array is (2, n, codeword_count): the activations, and their logarithms.
    activations_by_class = [
        unfitted.compute_activations(features).astype(float) for features in features_by_class
    ]
    residuals = np.concatenate(
        [values - values.mean(axis=1, keepdims=True) for values in activations_by_class], axis=1
    )
    covariance = residuals.mT @ residuals / residuals.shape[1]
    total_variance = np.trace(covariance, axis1=1, axis2=2)
    added_variance = _COVARIANCE_SHRINKAGE * total_variance / codeword_count + 1e-4
    covariance += added_variance[:, None, None] * np.eye(codeword_count)
    whitening = np.linalg.cholesky(np.linalg.inv(covariance)) / np.sqrt(limits)[:, None, None]
    class_means = np.stack([values.mean(axis=1) for values in activations_by_class], axis=1)
    return replace(
        unfitted,
        whitening=whitening.astype(np.float32, order="C"),
        class_means=(class_means @ whitening).astype(np.float32, order="C"),
    )
