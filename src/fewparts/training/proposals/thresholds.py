"""Calibration of a soft cascade's rejection thresholds, which trade recall for detection time."""

from dataclasses import replace

import numpy as np

from fewparts.inference.proposals.cascade import NO_REJECTION_THRESHOLD, TREES_PER_STAGE
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.proposals.levels import compute_image_features, select_levels
from fewparts.inference.proposals.window_detector import WindowDetector
from fewparts.kernels.arrays import Array
from fewparts.ops.columns import WINDOW_SCORE
from fewparts.training.augmentation import AugmentationSampler, AugmentedImage
from fewparts.training.proposals.mining import read_window_features
from fewparts.utils.progress import ProgressStage

MIN_CALIBRATION_IMAGE_COUNT = 8  # Used even after a time limit has passed.


def select_rejection_threshold(scores: Array, weights: Array, max_passing_weight: float) -> int:
    """Return a threshold that passes the highest `scores`, up to a total `max_passing_weight`.

    The score at which the total weight reaches the limit still passes. If the total never reaches
    it, the result is `NO_REJECTION_THRESHOLD`.
    """
    order = np.argsort(-scores, kind="stable")
    last_rank = np.searchsorted(np.cumsum(weights[order]), max_passing_weight)
    if last_rank == len(scores):
        return NO_REJECTION_THRESHOLD
    return int(scores[order[last_rank]]) - 1


def prune_cascades(
    generator: ProposalGenerator,
    pruned_fraction: float,
    sampler: AugmentationSampler,
    image_count: int,
    stage: ProgressStage,
) -> ProposalGenerator:
    """Raise each earlier threshold until it rejects `pruned_fraction` of the passing windows.

    This is direct backward pruning (Zhang and Viola, 2007). Passing windows on the background count
    too, because their scores resemble those of objects that the trees were not trained on.
    `stage` advances by one step for each of the `image_count` images.
    """

    def collect_cumulative_scores(image: AugmentedImage) -> list[Array]:
        feature_maps, levels = compute_image_features(generator.features, image.pyramid)
        return [
            compute_cumulative_scores(detector, feature_maps, levels)
            for detector in generator.detectors
        ]

    results = sampler.map_samples(collect_cumulative_scores, image_count)
    scores_by_image = list(
        stage.iter_until_deadline(results, image_count, MIN_CALIBRATION_IMAGE_COUNT)
    )
    detectors = []
    for index, detector in enumerate(generator.detectors):
        scores = np.vstack([image_scores[index] for image_scores in scores_by_image])
        thresholds = detector.cascade.rejection_thresholds.copy()
        if len(scores) * pruned_fraction > 1:
            quantiles = np.quantile(scores, pruned_fraction, axis=0)
            thresholds[:-1] = np.maximum(thresholds, quantiles - 1)[:-1]
        detectors.append(replace_thresholds(detector, thresholds))
    return replace(generator, detectors=tuple(detectors))


def compute_cumulative_scores(
    detector: WindowDetector, feature_maps: Array, levels: Array
) -> Array:
    """Return each passing window's score after each stage, int16 (window_count, stage_count)."""
    cascade = detector.cascade
    tree_count = len(cascade.leaf_values)
    levels = select_levels(levels, detector.scale_indices, detector.box_scale)
    windows = cascade.find_positive_windows(feature_maps, levels)[:, :WINDOW_SCORE]
    cells = cascade.split_features.reshape(-1, 3)
    values = read_window_features(feature_maps, levels, windows, cells)
    is_above = values.reshape(-1, tree_count, 3) > cascade.split_thresholds
    root_branches, low_child_branches, high_child_branches = np.moveaxis(is_above, 2, 0)
    leaf_indices = np.where(root_branches, 2 + high_child_branches, low_child_branches)
    leaf_values = cascade.leaf_values[np.arange(tree_count), leaf_indices]
    return leaf_values.cumsum(axis=1, dtype=np.int16)[:, TREES_PER_STAGE - 1 :: TREES_PER_STAGE]


def replace_thresholds(detector: WindowDetector, thresholds: Array) -> WindowDetector:
    """Return a copy of `detector` whose cascade has the given rejection thresholds."""
    return replace(detector, cascade=replace(detector.cascade, rejection_thresholds=thresholds))
