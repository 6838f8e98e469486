"""LogitBoost with decision trees of depth 2, on uint8 window features."""

from typing import NamedTuple

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_internal, jit_kernel

SCORE_SCALE = 1 / 64  # The log odds of one integer step of a leaf value or cascade score.
# Splits are searched in chunks of consecutive columns that fill one cache line, so the caller
# should shuffle the columns.
COLUMN_CHUNK_SIZE = 64
_BIN_SHIFT = 2  # A feature's histogram bin is its value shifted right by this many bits.
_BIN_WIDTH = 1 << _BIN_SHIFT
_BIN_COUNT = 256 // _BIN_WIDTH
# The rows and column chunks that are sampled for each tree. More of either only costs time.
_SAMPLED_ROW_COUNT = 5000
_SAMPLED_CHUNK_COUNT = 5
_LEARNING_RATE = 0.35  # A lower rate generalizes better but needs more trees.
_MAX_NEWTON_STEP = 3  # In log odds.
_SPLIT_REGULARIZATION_ROWS = 10  # Added to each side's row count, to penalize tiny branches.
_LEAF_COUNT = 4


class DecisionTree(NamedTuple):
    """A tree of depth 2. Its nodes are in the order of `Cascade`: root, low child, high child."""

    columns: Array  # (3,): the feature that each node tests
    thresholds: Array  # (3,) uint8: a larger value takes the high branch
    leaf_values: Array  # (4,) int8, in units of SCORE_SCALE


def scores_to_probabilities(scores: Array) -> Array:
    """Return the probability that windows with these cascade `scores` contain an object."""
    return 1 / (1 + np.exp(np.clip(scores * -SCORE_SCALE, -30, 30)))


def grow_tree(
    features: Array, is_positive: Array, weights: Array, scores: Array, rng: np.random.Generator
) -> tuple[DecisionTree, Array]:
    """Fit the next tree of the ensemble.

    The splits are chosen on rows that are sampled in proportion to their absolute gradient. The
    leaf values are Newton steps on all rows.

    Args:
        features: Window features, uint8 (n, a multiple of COLUMN_CHUNK_SIZE).
        is_positive: The labels, bool (n,).
        weights: The sample weights, (n,).
        scores: The ensemble's current scores, int32 (n,).
        rng: The source of the row and column samples.

    Returns:
        The tree, and its int8 output for each row.
    """
    probabilities = scores_to_probabilities(scores.astype(np.float32))
    gradients = (is_positive - probabilities) * weights
    # Systematic sampling: evenly spaced points with one random offset.
    cumulative_gradients = np.cumsum(np.abs(gradients), dtype=np.float64)
    spacing = cumulative_gradients[-1] / _SAMPLED_ROW_COUNT
    points = (np.arange(_SAMPLED_ROW_COUNT) + rng.random()) * spacing
    sampled_rows = np.searchsorted(cumulative_gradients, points).clip(max=len(features) - 1)
    chunk_indices = rng.permutation(features.shape[1] // COLUMN_CHUNK_SIZE)[:_SAMPLED_CHUNK_COUNT]

    columns = np.zeros(3, np.int64)
    thresholds = np.zeros(3, np.uint8)
    histograms = np.empty((2, COLUMN_CHUNK_SIZE, _BIN_COUNT, 2), np.uint16)
    _find_tree_splits(
        features,
        is_positive,
        sampled_rows,
        COLUMN_CHUNK_SIZE * chunk_indices,
        histograms,
        histograms.ravel(),
        columns,
        thresholds,
    )

    leaf_indices = compute_leaf_indices(features, columns, thresholds)
    hessians = probabilities * (1 - probabilities) * weights
    leaf_hessians = np.bincount(leaf_indices, hessians, _LEAF_COUNT)
    leaf_gradients = np.bincount(leaf_indices, gradients, _LEAF_COUNT)
    newton_steps = leaf_gradients / (leaf_hessians + 0.01 * leaf_hessians.sum() + 1e-12)
    newton_steps = newton_steps.clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
    leaf_values = np.rint(newton_steps * (_LEARNING_RATE / SCORE_SCALE)).astype(np.int8)
    return DecisionTree(columns, thresholds, leaf_values), leaf_values[leaf_indices]


def compute_leaf_indices(features: Array, columns: Array, thresholds: Array) -> Array:
    """Return the leaf, from 0 to 3, that each row of `features` reaches in a tree."""
    leaf_indices = np.empty(len(features), np.int64)
    _fill_leaf_indices(features, columns, thresholds, leaf_indices)
    return leaf_indices


@jit_kernel
def _fill_leaf_indices(
    features: Array, columns: Array, thresholds: Array, leaf_indices: Array
) -> None:
    for row in range(len(features)):
        branch = int(features[row, columns[0]] > thresholds[0])
        child = 1 + branch
        leaf_indices[row] = 2 * branch + (features[row, columns[child]] > thresholds[child])


@jit_inline
def _compute_label_sum(histogram: Array, column: int, bin_index: int) -> np.int64:
    """Return a bin's positive count minus its negative count, as a signed integer."""
    return np.int64(histogram[column, bin_index, 1]) - np.int64(histogram[column, bin_index, 0])


@jit_internal
def _find_best_split(histogram: Array) -> tuple[float, int, int]:
    """Return the (gain, column, last low bin) of the best split of one node.

    The gain is Σ (positives − negatives)² / rows over both sides of the split. `histogram` holds
    row counts, indexed by column, bin and label.
    """
    total_count = 0
    total_sum = np.int64(0)
    for bin_index in range(_BIN_COUNT):
        total_count += histogram[0, bin_index, 1] + histogram[0, bin_index, 0]
        total_sum += _compute_label_sum(histogram, 0, bin_index)
    best_gain = -1.0
    best_column = 0
    best_bin = 0
    for column in range(COLUMN_CHUNK_SIZE):
        low_count = 0
        low_sum = np.int64(0)
        for bin_index in range(_BIN_COUNT - 1):
            low_count += histogram[column, bin_index, 1] + histogram[column, bin_index, 0]
            low_sum += _compute_label_sum(histogram, column, bin_index)
            high_count = total_count - low_count
            low_gain = low_sum * low_sum / (low_count + _SPLIT_REGULARIZATION_ROWS)
            high_gain = (total_sum - low_sum) ** 2 / (high_count + _SPLIT_REGULARIZATION_ROWS)
            gain = low_gain + high_gain
            if gain > best_gain:
                best_gain = gain
                best_column = column
                best_bin = bin_index
    return best_gain, best_column, best_bin


@jit_kernel
def _find_tree_splits(
    features: Array,
    is_positive: Array,
    sampled_rows: Array,
    chunk_starts: Array,
    histograms: Array,
    flat_histograms: Array,
    columns: Array,
    thresholds: Array,
) -> None:
    """Write the splits of the root, and then of its two children, to `columns` and `thresholds`.

    `histograms` is scratch space, indexed by branch, column, bin and label. `flat_histograms` is a
    one-dimensional view of it.
    """
    branch_stride = COLUMN_CHUNK_SIZE * _BIN_COUNT * 2
    for depth in range(2):
        best_low_gain = -2.0  # At depth 0, the root counts as the low branch.
        best_high_gain = -2.0
        for chunk_start in chunk_starts:
            for index in range(len(flat_histograms)):
                flat_histograms[index] = 0
            for row in sampled_rows:
                branch = int(depth == 1 and features[row, columns[0]] > thresholds[0])
                base = np.uint64(branch * branch_stride + is_positive[row])
                values = features[row, chunk_start : chunk_start + COLUMN_CHUNK_SIZE]
                for column in range(COLUMN_CHUNK_SIZE):
                    offset = 2 * (column * _BIN_COUNT + (values[column] >> _BIN_SHIFT))
                    flat_histograms[base + np.uint64(offset)] += 1
            for branch in range(depth + 1):
                gain, column, bin_index = _find_best_split(histograms[branch])
                if gain > (best_high_gain if branch else best_low_gain):
                    if branch:
                        best_high_gain = gain
                    else:
                        best_low_gain = gain
                    columns[depth + branch] = chunk_start + column
                    thresholds[depth + branch] = _BIN_WIDTH * (bin_index + 1) - 1
