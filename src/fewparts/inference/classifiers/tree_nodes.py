"""Nowak and Jurie's multi-class strategies as one structure: a tree of linear classifiers."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.ops.validation import check_array, check_equal, check_one_of, check_range

# The logit that corresponds to an SVM margin of 1. A larger value gives higher confidences.
MARGIN_LOGIT_SCALE = 3.0
# The largest tie-breaking bonus or penalty. It is below 0.5, so it never outweighs a vote.
_MAX_TIE_BREAK = 0.49


@dataclass(frozen=True, eq=False)
class TreeNode:
    """A linear classifier over some parts: `scores = weights @ values[part_indices] + bias`.

    Attributes:
        rule: How the scores select a branch. With `"split"`, there is one score, which selects the
            second of two branches if it is positive, and the first otherwise. With `"highest"`,
            there is one score per branch. With `"vote"`, there is one score per pair of branches,
            which votes for the later branch if it is positive.
        part_indices: int64 (n,).
        weights: float32 (score_count, n).
        bias: float32 (score_count,).
        branches: Class ids or, only with the rule `"split"`, child nodes.
    """

    rule: str
    part_indices: Array
    weights: Array
    bias: Array
    branches: tuple[TreeNode | int, ...]

    def __post_init__(self) -> None:
        branch_count = len(self.branches)
        score_counts = {
            "split": 1,
            "highest": branch_count,
            "vote": branch_count * (branch_count - 1) // 2,
        }
        check_one_of("TreeNode.rule", self.rule, score_counts)
        score_count = score_counts[self.rule]
        if self.rule == "split":
            check_equal("len(TreeNode.branches)", branch_count, 2)
        else:
            check_range("len(TreeNode.branches)", branch_count, 2 if self.rule == "vote" else 1)
            check_equal(f"len(TreeNode.children) for rule {self.rule!r}", len(self.children), 0)
        check_array("TreeNode.part_indices", self.part_indices, np.int64, (None,), (0, 1 << 20))
        check_array(
            "TreeNode.weights", self.weights, np.float32, (score_count, len(self.part_indices))
        )
        check_array("TreeNode.bias", self.bias, np.float32, (score_count,))

    @property
    def children(self) -> list[TreeNode]:
        """The branches that are nodes."""
        return [branch for branch in self.branches if isinstance(branch, TreeNode)]

    @property
    def mean_part_count(self) -> float:
        """The number of distinct parts on the path to a class, averaged over the classes."""
        part_counts = [
            len(np.unique(np.concatenate([node.part_indices for node in path])))
            for path in self.iter_paths()
            for branch in path[-1].branches
            if not isinstance(branch, TreeNode)
        ]
        return float(np.mean(part_counts))

    def iter_paths(self, ancestors: tuple[TreeNode, ...] = ()) -> Iterator[tuple[TreeNode, ...]]:
        """Yield the path to each node of this subtree, in preorder, prefixed by `ancestors`."""
        path = *ancestors, self
        yield path
        for child in self.children:
            yield from child.iter_paths(path)

    def compute_branch_weights(self) -> Array:
        """Return the weight of each part's value for each branch, as (branch_count, n)."""
        if self.rule == "highest":
            return self.weights
        earlier, later = _list_branch_pairs(len(self.branches))
        one_hot = np.eye(len(self.branches))
        return (one_hot[later] - one_hot[earlier]).T @ self.weights

    def predict_class(
        self,
        get_part_values: Callable[[TreeNode], Array],
        logits: Array,
        margin_logit_scale: float = MARGIN_LOGIT_SCALE,
        log_prior: float = 0.0,
    ) -> int:
        """Follow one path down the tree and return the class id at its end.

        Args:
            get_part_values: Returns the values of a node's parts. It is called only for the nodes
                on the path.
            logits: Receives each class's log probability, up to a constant.
            margin_logit_scale: The logit that corresponds to a score of 1.
            log_prior: The log probability of reaching this node.
        """
        scores = self.weights @ get_part_values(self) + self.bias
        if self.rule == "split":
            branch_index = int(scores[0] > 0)
            branch_logit = margin_logit_scale * abs(float(scores[0]))
            log_probability = log_prior - np.logaddexp(0, -branch_logit)
            other_classes = list_leaf_classes(self.branches[1 - branch_index])
            logits[other_classes] = log_probability - branch_logit - np.log(len(other_classes))
            branch = self.branches[branch_index]
            if isinstance(branch, TreeNode):
                return branch.predict_class(
                    get_part_values, logits, margin_logit_scale, log_probability
                )
            logits[branch] = log_probability
            return branch
        if self.rule == "vote":
            scores = self._count_votes(scores)
        class_ids = list_leaf_classes(self)
        logits[class_ids] = margin_logit_scale * scores
        return class_ids[int(scores.argmax())]

    def _count_votes(self, pair_scores: Array) -> Array:
        """Return each branch's votes, plus a fraction from its summed margins to break ties."""
        branch_count = len(self.branches)
        earlier, later = _list_branch_pairs(branch_count)
        margins = np.bincount(later, pair_scores, branch_count) - np.bincount(
            earlier, pair_scores, branch_count
        )
        votes = np.bincount(np.where(pair_scores > 0, later, earlier), minlength=branch_count)
        return votes + np.tanh(margins / branch_count) * _MAX_TIE_BREAK


@functools.cache
def _list_branch_pairs(branch_count: int) -> tuple[Array, ...]:
    """Return the earlier and the later index of every pair of branches."""
    return np.triu_indices(branch_count, 1)


def list_leaf_classes(branch: TreeNode | int) -> list[int]:
    """Return the class ids under `branch`, from left to right."""
    if isinstance(branch, TreeNode):
        return [class_id for child in branch.branches for class_id in list_leaf_classes(child)]
    return [branch]
