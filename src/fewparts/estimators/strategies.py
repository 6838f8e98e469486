"""Nowak and Jurie's multi-class strategies, each limited to a budget of parts."""

# ruff: noqa: N803  # scikit-learn's API uses uppercase parameter names.

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fewparts.errors import check_choice
from fewparts.estimators.class_splitting import split_by_two_means
from fewparts.estimators.information import compute_class_weights
from fewparts.estimators.selectors import rank_parts
from fewparts.estimators.svm import DEFAULT_SVM_PENALTY, LinearModel, fit_linear_svm
from fewparts.estimators.validation import (
    RandomStateLike,
    validate_features,
    validate_training_data,
)
from fewparts.inference.classifiers.tree_nodes import TreeNode
from fewparts.kernels.arrays import Array

_TREE_STRATEGIES = ("tree", "random-tree")
STRATEGIES = (*_TREE_STRATEGIES, "one-vs-one", "one-vs-rest", "bayes")


@dataclass(frozen=True, kw_only=True)
class _PlannedSplit:
    """A node of the class tree before its SVM is fitted.

    Attributes:
        sample_indices: The training samples of the classes below this node.
        is_second_branch: For each of those samples, whether its class is in the second branch.
        part_ranking: All part indices, the best for this split first.
        branches: Two nodes or class IDs.
    """

    sample_indices: Array
    is_second_branch: Array
    part_ranking: Array
    branches: tuple[_PlannedSplit | int, ...]

    def count_parts_per_path(
        self, parts_per_node: int, ancestor_parts: frozenset[int] = frozenset()
    ) -> list[int]:
        """Return the number of distinct parts on the path to each class below this node."""
        path_parts = ancestor_parts | set(self.part_ranking[:parts_per_node].tolist())
        part_counts = []
        for branch in self.branches:
            if isinstance(branch, _PlannedSplit):
                part_counts += branch.count_parts_per_path(parts_per_node, path_parts)
            else:
                part_counts.append(len(path_parts))
        return part_counts


def _make_tree_node(
    rule: str,
    part_indices: Array,
    models: Sequence[LinearModel],
    branches: Iterable[TreeNode | int],
) -> TreeNode:
    return TreeNode(
        rule=rule,
        part_indices=part_indices.astype(np.int64),
        weights=np.array([model.weights for model in models], np.float32),
        bias=np.array([model.bias for model in models], np.float32),
        branches=tuple(branches),
    )


def _fit_naive_bayes(is_present: Array, class_ids: Array) -> list[LinearModel]:
    """Return each class's Bernoulli log-likelihood, which is linear, with add-one smoothing."""
    class_sizes = np.bincount(class_ids)[:, None]
    presence_counts = compute_class_weights(class_ids) @ is_present * class_sizes
    probabilities = (presence_counts + 1) / (class_sizes + 2)
    weights = np.log(probabilities / (1 - probabilities))
    biases = np.log(1 - probabilities).sum(axis=1)
    return list(map(LinearModel, weights, biases, strict=True))


class PartClassifier(ClassifierMixin, BaseEstimator):
    """Select parts and classify with linear models, within a budget of parts per sample.

    Args:
        strategy: "tree" is a binary tree of SVMs that groups similar classes, and "random-tree"
            groups them at random; both select parts separately for each node. "one-vs-one" and
            "one-vs-rest" are flat sets of SVMs. "bayes" is naive Bayes on the presence of each
            part, meaning a value above zero.
        selector: How parts are ranked; see `PartSelector`.
        n_parts: The number of distinct parts that a prediction may use, averaged over the classes.
            `None` keeps every part.
        C: The SVMs' penalty, for features scaled to a mean squared distance of 1 from their center.
        random_state: A seed or a `numpy.random.RandomState`, for "random-tree" and for the "random"
            selector.

    Attributes:
        classes_: The sorted class labels.
        root_: The root `TreeNode`. A flat strategy has no other node.
        mean_parts_: The number of distinct parts that a prediction uses, averaged over the classes.
    """

    def __init__(
        self,
        strategy: str = "tree",
        selector: str = "mi",
        n_parts: int | None = None,
        C: float = DEFAULT_SVM_PENALTY,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.strategy = strategy
        self.selector = selector
        self.n_parts = n_parts
        self.C = C
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.strategy == "bayes"
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select the parts and fit the linear models.

        Args:
            X: (sample_count, part_count) counts, raw or transformed.
            y: (sample_count,) class labels.

        Returns:
            This estimator.

        Raises:
            InputError: `strategy` or `selector` is unknown.
            ValueError: `y` has only one class.
        """
        check_choice("strategy", self.strategy, STRATEGIES)
        features, self.classes_, class_ids = validate_training_data(self, X, y)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; pass samples of two or more classes")
        rng = check_random_state(self.random_state)
        budget = features.shape[1] if self.n_parts is None else min(self.n_parts, features.shape[1])
        if self.strategy in _TREE_STRATEGIES:
            self.root_ = self._fit_tree(features, class_ids, budget, rng)
        else:
            part_indices = self._rank_parts(features, class_ids, budget, rng)[:budget]
            selected_features = self._preprocess_features(features[:, part_indices])
            self.root_ = self._fit_flat_node(selected_features, class_ids, part_indices)
        self.mean_parts_ = self.root_.mean_part_count
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class of each sample.

        Args:
            X: (sample_count, part_count) values, transformed as for `fit`.

        Returns:
            (sample_count,) labels from `classes_`.
        """
        check_is_fitted(self)
        features = self._preprocess_features(validate_features(self, X, reset=False))
        logits = np.empty(len(self.classes_))

        def predict_class_id(sample: Array) -> int:
            return self.root_.predict_class(lambda node: sample[node.part_indices], logits)

        return self.classes_[[predict_class_id(sample) for sample in features]]

    def _preprocess_features(self, features: Array) -> Array:
        return (features > 0).astype(np.float32) if self.strategy == "bayes" else features

    def _rank_parts(
        self, features: Array, class_ids: Array, budget: int, rng: np.random.RandomState
    ) -> Array:
        if budget == features.shape[1]:  # Every part is kept, so the order does not matter.
            return np.arange(budget)
        return rank_parts(features, class_ids, self.selector, budget, rng)

    def _fit_flat_node(self, features: Array, class_ids: Array, part_indices: Array) -> TreeNode:
        """Fit a strategy other than a tree. `features` has only the columns `part_indices`."""
        all_classes = range(len(self.classes_))
        if self.strategy == "bayes":
            rule = "highest"
            models = _fit_naive_bayes(features, class_ids)
        elif self.strategy == "one-vs-rest":
            rule = "highest"
            models = [
                fit_linear_svm(features, class_ids == class_id, self.C) for class_id in all_classes
            ]
        else:
            rule = "vote"
            models = []
            for negative_class, positive_class in combinations(all_classes, 2):
                rows = np.isin(class_ids, (negative_class, positive_class))
                models.append(
                    fit_linear_svm(features[rows], class_ids[rows] == positive_class, self.C)
                )
        return _make_tree_node(rule, part_indices, models, all_classes)

    def _fit_tree(
        self, features: Array, class_ids: Array, budget: int, rng: np.random.RandomState
    ) -> TreeNode:
        """Fit a tree with the most parts per node that keeps the mean path within `budget`."""
        root = self._plan_subtree(features, class_ids, np.arange(len(self.classes_)), budget, rng)
        assert isinstance(root, _PlannedSplit)
        parts_per_node = bisect_right(
            range(1, budget + 1),
            float(budget),
            key=lambda part_count: float(np.mean(root.count_parts_per_path(part_count))),
        )
        return self._fit_subtree(features, root, max(parts_per_node, 1))

    def _plan_subtree(
        self,
        features: Array,
        class_ids: Array,
        subtree_classes: Array,
        budget: int,
        rng: np.random.RandomState,
    ) -> _PlannedSplit | int:
        """Split `subtree_classes` recursively, and rank the parts for each split."""
        class_count = len(subtree_classes)
        if class_count == 1:
            return int(subtree_classes[0])
        rows = np.flatnonzero(np.isin(class_ids, subtree_classes))
        if self.strategy == "tree":
            class_means = compute_class_weights(class_ids[rows]) @ features[rows]
            is_second_class = split_by_two_means(class_means)
        else:
            is_second_class = rng.permutation(class_count) < rng.randint(1, class_count)
        is_second_branch = np.isin(class_ids[rows], subtree_classes[is_second_class])
        branches = tuple(
            self._plan_subtree(features, class_ids, subtree_classes[mask], budget, rng)
            for mask in (~is_second_class, is_second_class)
        )
        return _PlannedSplit(
            sample_indices=rows,
            is_second_branch=is_second_branch,
            part_ranking=self._rank_parts(
                features[rows], is_second_branch.astype(int), budget, rng
            ),
            branches=branches,
        )

    def _fit_subtree(self, features: Array, split: _PlannedSplit, parts_per_node: int) -> TreeNode:
        part_indices = split.part_ranking[:parts_per_node]
        branches = [
            self._fit_subtree(features, branch, parts_per_node)
            if isinstance(branch, _PlannedSplit)
            else branch
            for branch in split.branches
        ]
        node_features = features[np.ix_(split.sample_indices, part_indices)]
        model = fit_linear_svm(node_features, split.is_second_branch, self.C)
        return _make_tree_node("split", part_indices, [model], branches)
