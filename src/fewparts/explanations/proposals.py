"""Inspect the proposal generator: its important features, its score map and its run time."""

import numpy as np

from fewparts.inference.pipeline import Pipeline
from fewparts.inference.proposals.levels import WindowShape
from fewparts.inference.proposals.window_detector import WindowDetector
from fewparts.inference.trace import PipelineStage, Trace
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import build_pyramid

_MAX_SCORE_MAP_SIZE = 160  # Cells along the longer side.
_TIMED_RUN_COUNT = 5


def compute_feature_importance(detector: WindowDetector, window: WindowShape) -> Array:
    """Return the (channel_count, height, width) importance of each feature to the cascade.

    A split adds the difference between its two sides' mean leaf values to its feature, halved below
    the root. The result covers the detector's own region of the shared `window`.
    """
    leaf_values = detector.cascade.leaf_values.astype(float)
    left_leaves = leaf_values[:, :2]
    right_leaves = leaf_values[:, 2:]
    split_effects = [
        right_leaves.mean(axis=1) - left_leaves.mean(axis=1),
        (left_leaves[:, 1] - left_leaves[:, 0]) / 2,
        (right_leaves[:, 1] - right_leaves[:, 0]) / 2,
    ]
    importance = np.zeros(window)
    np.add.at(importance, tuple(detector.cascade.split_features.T), np.abs(split_effects))
    top, left = detector.window_offset
    return importance[:, top : window.height - top, left : window.width - left]


def compute_score_map(trace: Trace) -> Array:
    """Return a coarse map over the image of the highest cascade log odds at any scale.

    Each cell takes the nearest window of every level, scored without early rejection. `trace` must
    have collected its `window_maps`.
    """
    height = trace.pyramid.height
    width = trace.pyramid.width
    window_maps = trace.window_maps or []
    min_stride = min((window_map.level["stride"] for window_map in window_maps), default=1)
    cell_size = max(max(height, width) / _MAX_SCORE_MAP_SIZE, min_stride)
    cell_y = np.arange(cell_size / 2, height + cell_size / 2, cell_size)
    cell_x = np.arange(cell_size / 2, width + cell_size / 2, cell_size)
    score_map = np.full((len(cell_y), len(cell_x)), -np.inf)
    for window_map in window_maps:
        level = window_map.level
        # Cells outside the level index the added row or column, as -1 or as the last index.
        log_odds = np.pad(window_map.log_odds, (0, 1), constant_values=-np.inf)
        rows = np.rint((cell_y - level["center_y"]) / level["stride"]).clip(-1, level["y1"])
        columns = np.rint((cell_x - level["center_x"]) / level["stride"]).clip(-1, level["x1"])
        score_map = np.maximum(score_map, log_odds[rows.astype(int)[:, None], columns.astype(int)])
    return score_map


def measure_stage_times(pipeline: Pipeline, pixels: Array) -> dict[str, float]:
    """Return each stage's median time in milliseconds on one core, keyed by its report label."""
    traces = [Trace() for _ in range(_TIMED_RUN_COUNT)]
    for trace in traces:
        trace.reset_timer()
        pyramid = build_pyramid(pixels, pipeline.plane_count, "frame")
        trace.record_stage_time(PipelineStage.PYRAMID)
        pipeline.detect(pyramid, 0, trace=trace)
    labels = {
        PipelineStage.PYRAMID: "building the image pyramid",
        PipelineStage.FEATURES: "computing edge and color features",
        PipelineStage.CASCADE: "the proposal stage",
    }
    if pipeline.prefilter:
        labels[PipelineStage.PREFILTER] = f"prefiltering {len(traces[0].proposal_boxes)} proposals"
    labels[PipelineStage.CLASSIFIER] = f"classifying {len(traces[0].candidates)} candidates"
    return {
        label: 1000 * float(np.median([trace.stage_seconds.get(stage, 0) for trace in traces]))
        for stage, label in labels.items()
    }
