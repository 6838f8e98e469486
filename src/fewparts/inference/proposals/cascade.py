"""A soft cascade of boosted depth-2 decision trees, evaluated on 64 adjacent windows at once."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewparts.inference.proposals.levels import count_windows
from fewparts.inference.trace import WindowMap
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.kernels.instruction_sets import movemask, shuffle_bytes
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.scratch import get_scratch_buffer
from fewparts.kernels.simd import cast, count_trailing_zeros, full, load, store, view, where
from fewparts.kernels.workspace import (
    WorkspaceExhaustedError,
    allocate_array,
    get_workspace_offset,
    reset_workspace,
    run_with_workspace,
)
from fewparts.ops.columns import WINDOW_COLUMN_COUNT, WINDOW_LEVEL, WINDOW_SCORE, WINDOW_X, WINDOW_Y
from fewparts.ops.validation import check_array, check_range

# The number of trees between rejection tests. Fewer reject sooner, but spend more time on tests.
TREES_PER_STAGE = 8
MAX_TREE_COUNT = 256  # The sum of this many int8 leaf values fits in int16.
NO_REJECTION_THRESHOLD = -32768  # The lowest int16, which rejects no window.

_NODE_COUNT = 3  # Split nodes per tree.
_LEAF_COUNT = 4
_LEAF_WORD = 3  # The column of `Cascade.packed_trees` that holds the leaf values.


@dataclass(frozen=True, eq=False)
class Cascade(PackedStruct):
    """Decision trees whose running sum must exceed a rejection threshold after every stage.

    Node 0 is a tree's root. A feature value above its threshold goes to node 2, and any other to
    node 1. Node 1 chooses between leaves 0 and 1, and node 2 between leaves 2 and 3, in the same
    way. A decision stump is a tree whose leaves are equal in pairs.

    Attributes:
        split_features: uint8 (tree_count, 3, 3): each node's channel, row and column in the window.
        split_thresholds: uint8 (tree_count, 3).
        leaf_values: int8 (tree_count, 4).
        rejection_thresholds: int16 (tree_count / TREES_PER_STAGE,).
    """

    PACKED_FIELDS = ("split_features", "packed_trees", "rejection_thresholds")

    split_features: Array
    split_thresholds: Array
    leaf_values: Array
    rejection_thresholds: Array

    def __post_init__(self) -> None:
        check_array("Cascade.rejection_thresholds", self.rejection_thresholds, np.int16, (None,))
        stage_count = len(self.rejection_thresholds)
        max_stage_count = MAX_TREE_COUNT // TREES_PER_STAGE
        check_range("len(Cascade.rejection_thresholds)", stage_count, 1, max_stage_count)
        tree_count = TREES_PER_STAGE * stage_count
        node_shape = (tree_count, _NODE_COUNT)
        check_array("Cascade.split_features", self.split_features, np.uint8, (*node_shape, 3))
        check_array("Cascade.split_thresholds", self.split_thresholds, np.uint8, node_shape)
        check_array("Cascade.leaf_values", self.leaf_values, np.int8, (tree_count, _LEAF_COUNT))

    @property
    def packed_trees(self) -> Array:
        """The trees as int32 (tree_count, 4), because broadcasting an int32 is a single load.

        Words 0 to 2 hold a node's threshold in all four bytes, and word 3 holds the leaf values.
        """
        repeated_thresholds = np.repeat(self.split_thresholds, 4, axis=1)
        return np.hstack([repeated_thresholds, self.leaf_values.view(np.uint8)]).view(np.int32)

    def find_positive_windows(self, feature_maps: Array, levels: Array) -> Array:
        """Return the windows that pass every stage, as int32 (level, y, x, score) rows.

        The result is in a scratch buffer that this thread's next call overwrites.
        """
        size = count_windows(levels) * WINDOW_COLUMN_COUNT
        buffer = get_scratch_buffer("positive_windows", size, np.int32)
        windows = buffer[:size].reshape(-1, WINDOW_COLUMN_COUNT)
        count = run_with_workspace(self.fill_positive_windows, feature_maps, levels, windows)
        return windows[:count]

    @jit_kernel
    def fill_positive_windows(
        self, feature_maps: Array, levels: Array, windows: Array, workspace: Array
    ) -> int:
        """Write the rows of `find_positive_windows` to `windows`, and return their number.

        Raises:
            WorkspaceExhaustedError: If `windows` is too short.
        """
        split_features = self.split_features
        packed_trees = self.packed_trees
        rejection_thresholds = self.rejection_thresholds
        saved_offset = get_workspace_offset(workspace)
        feature_offsets = allocate_array(workspace, np.int64, _NODE_COUNT * MAX_TREE_COUNT)
        lane_scores = allocate_array(workspace, np.int16, 64)
        count = 0
        for level_index, level in enumerate(levels):
            pitch = level.pitch
            for tree in range(len(split_features)):
                for node in range(_NODE_COUNT):
                    channel = split_features[tree, node, 0]
                    row = split_features[tree, node, 1]
                    column = split_features[tree, node, 2]
                    offset = channel * level.plane_stride + row * pitch + column
                    feature_offsets[_NODE_COUNT * tree + node] = offset
            # Blocks of 64 windows wrap around row ends, so that narrow levels fill all lanes too.
            for block in range(level.y0 * pitch, level.y1 * pitch, 64):
                scores = full(0, np.int16, 64)
                active_lanes = -1  # A bit mask.
                for stage in range(len(rejection_thresholds)):
                    for tree in range(stage * TREES_PER_STAGE, (stage + 1) * TREES_PER_STAGE):
                        scores += _evaluate_tree(
                            feature_maps, level.start + block, feature_offsets, packed_trees, tree
                        )
                    active_lanes &= movemask(scores > rejection_thresholds[stage])
                    if active_lanes == 0:
                        break
                if active_lanes != 0:
                    store(lane_scores, 0, scores)
                while active_lanes != 0:
                    lane = count_trailing_zeros(active_lanes)
                    active_lanes &= active_lanes - 1
                    y, x = divmod(block + lane, pitch)
                    if level.x0 <= x < level.x1 and y < level.y1:
                        if count == len(windows):
                            raise WorkspaceExhaustedError
                        windows[count, WINDOW_LEVEL] = level_index
                        windows[count, WINDOW_Y] = y
                        windows[count, WINDOW_X] = x
                        windows[count, WINDOW_SCORE] = lane_scores[lane]
                        count += 1
        reset_workspace(workspace, saved_offset)
        return count

    def truncate_trees(self, tree_count: int) -> Cascade:
        """Return a cascade of the first `tree_count` trees, a multiple of `TREES_PER_STAGE`."""
        return Cascade(
            self.split_features[:tree_count],
            self.split_thresholds[:tree_count],
            self.leaf_values[:tree_count],
            self.rejection_thresholds[: tree_count // TREES_PER_STAGE],
        )

    def compute_window_maps(
        self, feature_maps: Array, levels: Array, score_scale: float
    ) -> list[WindowMap]:
        """Return each level's `WindowMap`. `score_scale` converts scores to log odds."""
        window_maps = []
        for level in levels:
            shape = (level["y1"], level["x1"])
            log_odds = np.full(shape, -np.inf, np.float32)
            window_maps.append(WindowMap(level, log_odds, np.zeros(shape, np.int16)))
        no_rejection = np.full_like(self.rejection_thresholds, NO_REJECTION_THRESHOLD)
        unthresholded = replace(self, rejection_thresholds=no_rejection)
        windows = unthresholded.find_positive_windows(feature_maps, levels)
        for level_index, window_map in enumerate(window_maps):
            rows = windows[windows[:, WINDOW_LEVEL] == level_index]
            log_odds = rows[:, WINDOW_SCORE] * score_scale
            window_map.log_odds[rows[:, WINDOW_Y], rows[:, WINDOW_X]] = log_odds
        for tree_count in range(TREES_PER_STAGE, len(self.leaf_values) + 1, TREES_PER_STAGE):
            windows = self.truncate_trees(tree_count).find_positive_windows(feature_maps, levels)
            for level_index, window_map in enumerate(window_maps):
                rows = windows[windows[:, WINDOW_LEVEL] == level_index]
                window_map.trees_passed[rows[:, WINDOW_Y], rows[:, WINDOW_X]] = tree_count
        return window_maps


@jit_inline
def _broadcast_word(packed_trees: Array, tree: int, word: int) -> Any:
    """Return one word of a tree, repeated to fill a vector of 64 bytes."""
    return view(full(packed_trees[np.uint64(tree), word], np.int32, 16), np.uint8)


@jit_inline
def _evaluate_split(
    feature_maps: Array,
    block_start: int,
    feature_offsets: Array,
    packed_trees: Array,
    tree: int,
    node: int,
) -> Any:
    """Return the mask of the 64 windows whose feature is above the node's threshold."""
    # An unsigned index spares numba's test for negative indices.
    offset = feature_offsets[np.uint64(_NODE_COUNT * tree + node)]
    return load(feature_maps, block_start + offset, 64) > _broadcast_word(packed_trees, tree, node)


@jit_inline
def _evaluate_tree(
    feature_maps: Array, block_start: int, feature_offsets: Array, packed_trees: Array, tree: int
) -> Any:
    """Return one tree's int16 leaf values for the 64 windows from `block_start`, branch-free."""
    root = _evaluate_split(feature_maps, block_start, feature_offsets, packed_trees, tree, 0)
    left = _evaluate_split(feature_maps, block_start, feature_offsets, packed_trees, tree, 1)
    right = _evaluate_split(feature_maps, block_start, feature_offsets, packed_trees, tree, 2)
    left_leaves = where(left, full(1, np.uint8, 64), 0)
    right_leaves = where(right, full(3, np.uint8, 64), 2)
    leaves = where(root, right_leaves, left_leaves)
    leaf_values = shuffle_bytes(_broadcast_word(packed_trees, tree, _LEAF_WORD), leaves)
    return cast(view(leaf_values, np.int8), np.int16)
