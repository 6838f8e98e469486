"""A small feature extractor, random detectors for it, and NumPy access to its feature maps."""

import numpy as np

from fewparts.inference.proposals.cascade import TREES_PER_STAGE, Cascade
from fewparts.inference.proposals.channel_features import ChannelFeatures
from fewparts.inference.proposals.window_detector import WindowDetector

FEATURES = ChannelFeatures(
    box_rows=4,
    box_columns=3,
    context_cells=1,
    first_scale=1,
    stop_scale=7,
    size_range=(1, 6),
    has_color=True,
)


def get_level_features(feature_maps, level):
    """Return one level's features as (channel, row, column), without margins."""
    channels, rows, columns = np.indices(
        (FEATURES.window.channel_count, level["rows"], level["columns"])
    )
    offsets = channels * level["plane_stride"] + rows * level["pitch"] + columns
    return feature_maps[level["first_cell"] + offsets]


def make_random_detector(seed, rejection_thresholds=(-120, -60, 20)):
    """Return a detector with random trees that scans every scale of `FEATURES`."""
    rng = np.random.default_rng(seed)
    tree_count = TREES_PER_STAGE * len(rejection_thresholds)
    cascade = Cascade(
        split_features=rng.integers(0, FEATURES.window, (tree_count, 3, 3)).astype(np.uint8),
        split_thresholds=rng.integers(0, 200, (tree_count, 3), np.uint8),
        leaf_values=rng.integers(-60, 61, (tree_count, 4), np.int8),
        rejection_thresholds=np.array(rejection_thresholds, np.int16),
    )
    return WindowDetector(
        cascade=cascade,
        score_scale=1 / 64,
        regression_weights=rng.normal(0, 1e-4, (4, *FEATURES.window)).astype(np.float32),
        regression_bias=np.float32([0.1, 0, 0, -0.1]),
        scale_indices=tuple(range(len(FEATURES.scales))),
    )
