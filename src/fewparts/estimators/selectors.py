"""Rank parts by Nowak and Jurie's feature selection methods, and by two from their future work.

Each ranking function takes (sample_count, part_count) `features` and (sample_count,) `class_ids`,
and returns all part indices, best first. A part is present in a sample if its value is above zero.
"""

# ruff: noqa: N803  # scikit-learn's API uses uppercase parameter names.

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fewparts.errors import check_choice
from fewparts.estimators.information import compute_class_weights, compute_mutual_information
from fewparts.estimators.svm import fit_linear_svm
from fewparts.estimators.validation import RandomStateLike, validate_training_data
from fewparts.kernels.arrays import Array

# The wrapper searches only this many parts, the best by mutual information, to bound its time.
WRAPPER_CANDIDATE_COUNT = 400
# Conditional mutual information picks at most this many parts, also to bound its time.
_MAX_CMI_PART_COUNT = 400


def _argsort_descending(scores: Array) -> Array:
    """Rank `scores`. Rounding makes ties go to the lower index despite floating-point error."""
    return np.argsort(-scores.round(9), kind="stable")


def _rank_by_frequency(features: Array, class_ids: Array) -> Array:
    return _argsort_descending(features.mean(axis=0))


def _rank_by_mutual_information(features: Array, class_ids: Array) -> Array:
    class_weights = compute_class_weights(class_ids)
    return _argsort_descending(compute_mutual_information(features > 0, class_weights))


def _rank_by_odds_ratio(features: Array, class_ids: Array) -> Array:
    """Rank by the largest one-versus-rest odds ratio, with 0.5 added to each cell's count."""
    membership = (np.unique(class_ids)[:, None] == class_ids).astype(np.float32)
    class_sizes = membership.sum(axis=1, keepdims=True)
    present_in_class = membership @ (features > 0)
    present_in_rest = present_in_class.sum(axis=0) - present_in_class
    absent_in_class = class_sizes - present_in_class
    absent_in_rest = len(class_ids) - class_sizes - present_in_rest
    odds_ratios = (
        (present_in_class + 0.5)
        * (absent_in_rest + 0.5)
        / ((absent_in_class + 0.5) * (present_in_rest + 0.5))
    )
    return _argsort_descending(odds_ratios.max(axis=0))


def _rank_by_svm_weight(features: Array, class_ids: Array) -> Array:
    """Rank by the largest absolute weight in one-versus-rest SVMs on range-scaled features."""
    scaled_features = features / np.maximum(np.ptp(features, axis=0), 1e-12)
    classes = np.unique(class_ids)
    if len(classes) < 2:
        return np.arange(features.shape[1])
    positive_classes = classes[1:] if len(classes) == 2 else classes  # Two classes need one SVM.
    weights = [
        fit_linear_svm(scaled_features, class_ids == class_id).weights
        for class_id in positive_classes
    ]
    return _argsort_descending(np.abs(weights).max(axis=0))


def _move_to_front(selected_indices: list[int], ranking: Array) -> Array:
    remaining_indices = ranking[~np.isin(ranking, selected_indices)]
    return np.concatenate([np.array(selected_indices, np.int64), remaining_indices])


def _rank_by_conditional_information(features: Array, class_ids: Array, part_count: int) -> Array:
    """Greedily pick `part_count` parts by conditional mutual information maximization.

    A candidate's score is the minimum, over the parts already selected, of its mutual information
    with the class given that part. The other parts follow in order of plain mutual information.
    """
    is_present = (features > 0).astype(np.float32)
    class_weights = compute_class_weights(class_ids)
    scores = compute_mutual_information(is_present, class_weights)
    ranking = _argsort_descending(scores)
    selected_indices = []
    for _ in range(min(part_count, _MAX_CMI_PART_COUNT, features.shape[1])):
        best_index = int(scores.round(9).argmax())
        selected_indices.append(best_index)
        has_best = is_present[:, best_index]
        present_term = compute_mutual_information(is_present, class_weights * has_best)
        absent_term = compute_mutual_information(is_present, class_weights * (1 - has_best))
        scores = np.minimum(scores, present_term + absent_term)
        scores[best_index] = -1
    return _move_to_front(selected_indices, ranking)


def _rank_by_wrapper(features: Array, class_ids: Array, part_count: int) -> Array:
    """Greedily pick `part_count` parts that minimize a ridge classifier's leave-one-out error.

    With the kernel matrix K of the selected parts and G = (K + λI)⁻¹, the leave-one-out residuals
    are G y / diag G. Adding a part is a rank-one update of G (Sherman-Morrison), so all candidates
    are scored at once without refitting. The other parts follow in order of mutual information.
    """
    ranking = _rank_by_mutual_information(features, class_ids)
    candidate_indices = ranking[:WRAPPER_CANDIDATE_COUNT]
    candidates = features[:, candidate_indices].astype(np.float32)
    candidates -= candidates.mean(axis=0)
    candidates /= candidates.std(axis=0) + 1e-6
    class_weights = compute_class_weights(class_ids)
    sample_weights = class_weights.sum(axis=0)
    targets = (class_weights > 0).T.astype(np.float32)
    ridge_penalty = np.float32(len(class_ids) / 8)
    # G itself is never formed. With no part selected yet, G = I / λ.
    dual_coefficients = (targets - targets.mean(axis=0)) / ridge_penalty  # G y
    inverse_diagonal = np.full(len(class_ids), 1 / ridge_penalty)  # diag G
    solved_candidates = candidates / ridge_penalty  # G x, for each candidate x
    selected_columns: list[int] = []
    for _ in range(min(part_count, len(candidate_indices))):
        # G x / (1 + xᵀ G x) and xᵀ G y, whose product is the change in G y that x would cause.
        update_vectors = solved_candidates / (1 + (candidates * solved_candidates).sum(axis=0))
        projections = candidates.T @ dual_coefficients
        squared_dual_norms = (
            (dual_coefficients**2).sum(axis=1)[:, None]
            - 2 * update_vectors * (dual_coefficients @ projections.T)
            + update_vectors**2 * (projections**2).sum(axis=1)
        )
        updated_diagonals = inverse_diagonal[:, None] - update_vectors * solved_candidates
        errors = sample_weights @ (squared_dual_norms / updated_diagonals**2)
        errors[selected_columns] = np.inf
        best_column = int(errors.argmin())
        selected_columns.append(best_column)
        update_vector = update_vectors[:, best_column]
        dual_coefficients = dual_coefficients - np.outer(update_vector, projections[best_column])
        inverse_diagonal = inverse_diagonal - update_vector * solved_candidates[:, best_column]
        solved_candidates = solved_candidates - np.outer(
            update_vector, candidates[:, best_column] @ solved_candidates
        )
    return _move_to_front(candidate_indices[selected_columns].tolist(), ranking)


_FILTER_RANKERS = {
    "frequency": _rank_by_frequency,
    "mi": _rank_by_mutual_information,
    "odds": _rank_by_odds_ratio,
    "svm": _rank_by_svm_weight,
}
_GREEDY_RANKERS = {"wrapper": _rank_by_wrapper, "cmi": _rank_by_conditional_information}
GREEDY_SELECTORS = tuple(_GREEDY_RANKERS)
SELECTORS = ("random", *_FILTER_RANKERS, *GREEDY_SELECTORS)


def rank_parts(
    features: Array, class_ids: Array, method: str, part_count: int, rng: np.random.RandomState
) -> Array:
    """Return all part indices, best first by `method`, which is one of `SELECTORS`.

    The greedy methods optimize only the first `part_count` positions.
    """
    check_choice("selector", method, SELECTORS)
    if method == "random":
        return rng.permutation(features.shape[1])
    if method in _GREEDY_RANKERS:
        return _GREEDY_RANKERS[method](features, class_ids, part_count)
    return _FILTER_RANKERS[method](features, class_ids)


class PartSelector(SelectorMixin, BaseEstimator):
    """Keep the columns of the most useful parts. A part is present where its value is above zero.

    Args:
        method: "random", "frequency" (mean value), "mi" (mutual information), "odds" (odds ratio),
            "svm" (linear SVM weight), "wrapper" (greedy search on the leave-one-out error) or "cmi"
            (conditional mutual information).
        n_parts: The number of parts to keep.
        random_state: A seed or a `numpy.random.RandomState`, for the "random" method.

    Attributes:
        ranking_: (part_count,) indices of all parts, best first.
    """

    def __init__(
        self, method: str = "mi", n_parts: int = 40, random_state: RandomStateLike = 0
    ) -> None:
        self.method = method
        self.n_parts = n_parts
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Rank the parts.

        Args:
            X: (sample_count, part_count) counts, raw or transformed.
            y: (sample_count,) class labels.

        Returns:
            This estimator.

        Raises:
            InputError: `method` is not one of `SELECTORS`.
        """
        features, _, class_ids = validate_training_data(self, X, y)
        rng = check_random_state(self.random_state)
        self.ranking_ = rank_parts(features, class_ids, self.method, self.n_parts, rng)
        return self

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return np.argsort(self.ranking_) < self.n_parts
