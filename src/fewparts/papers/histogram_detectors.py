"""The papers' histogram detectors, fitted to 30×30 grayscale patches.

Both are expressed as a `Cascade` over `HistogramFeatures`, so that they run in the same kernels as
the default proposal generator.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fewparts.inference.proposals.cascade import NO_REJECTION_THRESHOLD, TREES_PER_STAGE, Cascade
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.proposals.histogram_features import (
    BIN_COUNT,
    HistogramFeatures,
    make_haar_filters,
)
from fewparts.inference.proposals.levels import compute_image_features
from fewparts.inference.proposals.window_detector import WindowDetector
from fewparts.kernels.arrays import Array, round_up
from fewparts.ops.columns import BOX_DELTA_COUNT
from fewparts.ops.pyramid import build_pyramid

PATCH_SIZE = 30
_ADABOOST_ROUND_COUNT = 32  # More rounds overfit the lighting of the training images.
_NMS_IOU_THRESHOLD = 0.4
_VALUE_COUNT = 256  # Of a uint8 pixel or feature.
_INTERSECTION_SCORE_SCALE = 0.1  # The log odds of one step of the uint8 intersection.

# The (octave, width, height) of each window. The sizes are in that octave's pixels.
type WindowSizes = tuple[tuple[int, int, int], ...]
_PATCH_WINDOW_SIZES = ((0, PATCH_SIZE, PATCH_SIZE),)


class _Stump(NamedTuple):
    """A decision stump, which predicts a positive if (value > threshold) equals (sign > 0)."""

    column: int
    threshold: int
    sign: int
    error: float  # The total weight of the misclassified rows.


def compute_patch_responses(patches: Array, filters: Array, use_intersection: bool) -> Array:
    """Return the features that the detection kernel computes for each patch.

    Args:
        patches: Grayscale patches, uint8 (n, PATCH_SIZE, PATCH_SIZE).
        filters: Filters over the histogram's bins, or reference histograms, (k, BIN_COUNT).
        use_intersection: Whether to intersect with `filters` instead of taking dot products.

    Returns:
        The responses, uint8 (n, k).
    """
    features = HistogramFeatures(
        filters=filters,
        use_intersection=use_intersection,
        window_sizes=_PATCH_WINDOW_SIZES,
        reference_histogram=np.zeros(BIN_COUNT, np.float32),
    )
    responses = []
    for patch in patches:
        feature_maps, levels = compute_image_features(features, build_pyramid(patch, 1, "patch"))
        offsets = levels["first_cell"] + np.arange(len(filters)) * levels["plane_stride"]
        responses.append(feature_maps[offsets])
    return np.array(responses)


def _find_best_stump(values: Array, is_positive: Array, weights: Array) -> _Stump:
    """Return the stump with the lowest weighted error on uint8 `values`, (n, column_count)."""
    signed_weights = np.where(is_positive, weights, -weights)
    histograms = [np.bincount(column, signed_weights, _VALUE_COUNT) for column in values.T]
    # With a sign of 1, the errors are the negatives above the threshold and the other positives.
    positive_sign_errors = weights[~is_positive].sum() + np.cumsum(histograms, axis=1)
    errors = np.stack([positive_sign_errors, weights.sum() - positive_sign_errors])
    is_negated, column, threshold = np.unravel_index(errors.argmin(), errors.shape)
    return _Stump(int(column), int(threshold), -1 if is_negated else 1, float(errors.min()))


def fit_adaboost(
    values: Array, is_positive: Array, round_count: int = _ADABOOST_ROUND_COUNT
) -> tuple[Array, Array, Array]:
    """Run discrete AdaBoost with stumps from equal weights, stopping early at a perfect stump.

    Returns:
        Each stump's column, its threshold, and its weight α multiplied by its sign.
    """
    weights = np.full(len(values), 1 / len(values))
    columns = []
    thresholds = []
    signed_alphas = []
    for _ in range(round_count):
        stump = _find_best_stump(values, is_positive, weights)
        alpha = 0.5 * np.log((1 - stump.error) / max(stump.error, 1e-6))
        columns.append(stump.column)
        thresholds.append(stump.threshold)
        signed_alphas.append(stump.sign * alpha)
        predictions = (values[:, stump.column] > stump.threshold) == (stump.sign > 0)
        is_misclassified = predictions != is_positive
        if not is_misclassified.any():
            break
        weights *= np.exp(np.where(is_misclassified, alpha, -alpha))
        weights /= weights.sum()
    return np.array(columns), np.array(thresholds), np.array(signed_alphas)


def fit_histogram_detector(
    patches: Array, is_positive: Array, window_sizes: WindowSizes = _PATCH_WINDOW_SIZES
) -> ProposalGenerator:
    """Fit Villamizar's detector: AdaBoost on Haar filters of the intensity histogram.

    The paper's test Σ α h ≥ ½ Σ α is equivalent to Σ ±α ≥ 0, which is what the cascade computes.
    """
    filters = make_haar_filters()
    responses = compute_patch_responses(patches, filters, use_intersection=False)
    columns, thresholds, signed_alphas = fit_adaboost(responses, is_positive)
    used_columns, channels = np.unique(columns, return_inverse=True)
    alpha_step = max(float(np.abs(signed_alphas).max()), 1e-6) / 127
    features = HistogramFeatures(
        filters=filters[used_columns],
        use_intersection=False,
        window_sizes=window_sizes,
        reference_histogram=_compute_histograms(patches[is_positive]).mean(axis=0),
    )
    # A stump is a tree whose three nodes make the same test.
    return _build_generator(
        features,
        channels=channels,
        thresholds=np.repeat(thresholds[:, None], 3, axis=1),
        leaf_values=np.rint(signed_alphas / alpha_step)[:, None] * [-1, -1, 1, 1],
        score_scale=2 * alpha_step,
    )


def fit_intersection_detector(
    patches: Array, is_positive: Array, window_sizes: WindowSizes = _PATCH_WINDOW_SIZES
) -> ProposalGenerator:
    """Fit Swain and Ballard's detector, with the most typical positive as its one reference."""
    histograms = _compute_histograms(patches[is_positive])
    typical_index = np.minimum(histograms, histograms.mean(axis=0)).sum(axis=1).argmax()
    references = histograms[typical_index : typical_index + 1].copy()
    responses = compute_patch_responses(patches, references, use_intersection=True)
    equal_weights = np.ones(len(is_positive))  # As in the first round of AdaBoost.
    threshold = _find_best_stump(responses, is_positive, equal_weights).threshold

    # Each of these trees counts how many of three consecutive values the intersection exceeds, so
    # together they sum to the intersection itself.
    counting_tree_count = (_VALUE_COUNT - 1) // 3
    counting_thresholds = np.arange(counting_tree_count)[:, None] * 3 + [1, 0, 2]
    counting_leaves = np.tile(np.arange(4), (counting_tree_count, 1))
    # Three constant trees subtract threshold + 1, which may not fit in one int8 leaf.
    constants = np.diff(np.linspace(0, -threshold - 1, 4).round())
    constant_leaves = np.repeat(constants[:, None], 4, axis=1)
    features = HistogramFeatures(
        filters=references,
        use_intersection=True,
        window_sizes=window_sizes,
        reference_histogram=references[0].copy(),
    )
    return _build_generator(
        features,
        channels=np.zeros(counting_tree_count + len(constants), int),
        thresholds=np.vstack([counting_thresholds, np.zeros((len(constants), 3))]),
        leaf_values=np.vstack([counting_leaves, constant_leaves]),
        score_scale=_INTERSECTION_SCORE_SCALE,
    )


FIT_FUNCTIONS = {"histogram": fit_histogram_detector, "intersection": fit_intersection_detector}


def _compute_histograms(patches: Array) -> Array:
    """Return each patch's normalized intensity histogram, float32 (n, BIN_COUNT)."""
    bins = patches.reshape(len(patches), -1).astype(int) * BIN_COUNT // _VALUE_COUNT
    counts = [np.bincount(patch_bins, minlength=BIN_COUNT) for patch_bins in bins]
    return (np.array(counts) / PATCH_SIZE**2).astype(np.float32)


def _build_generator(
    features: HistogramFeatures,
    *,
    channels: Array,
    thresholds: Array,
    leaf_values: Array,
    score_scale: float,
) -> ProposalGenerator:
    """Return a generator that passes scores of 0 or more, with no early exit or box regression.

    Args:
        features: The features that the trees read.
        channels: The one feature channel that each tree tests, (tree_count,).
        thresholds: Each tree's split thresholds, (tree_count, 3).
        leaf_values: Each tree's integer outputs, (tree_count, 4).
        score_scale: The log odds of one step of the score.
    """
    tree_count = len(channels)
    padded_count = round_up(tree_count, TREES_PER_STAGE)
    padding = ((0, padded_count - tree_count), (0, 0))
    split_features = np.zeros((padded_count, 3, 3), np.uint8)
    split_features[:tree_count, :, 0] = channels[:, None]
    stage_count = padded_count // TREES_PER_STAGE
    rejection_thresholds = np.full(stage_count, NO_REJECTION_THRESHOLD, np.int16)
    rejection_thresholds[-1] = -1
    cascade = Cascade(
        split_features=split_features,
        split_thresholds=np.pad(thresholds, padding).astype(np.uint8),
        leaf_values=np.pad(leaf_values, padding).astype(np.int8),
        rejection_thresholds=rejection_thresholds,
    )
    detector = WindowDetector(
        cascade=cascade,
        score_scale=score_scale,
        regression_weights=np.zeros((BOX_DELTA_COUNT, *features.window), np.float32),
        regression_bias=np.zeros(BOX_DELTA_COUNT, np.float32),
        scale_indices=tuple(range(len(features.window_sizes))),
    )
    return ProposalGenerator(
        features=features, detectors=(detector,), nms_iou_threshold=_NMS_IOU_THRESHOLD
    )


def merge_generators(generators: Sequence[ProposalGenerator]) -> ProposalGenerator:
    """Combine single-detector histogram generators into one that computes each feature once."""
    feature_sets = [
        generator.features
        for generator in generators
        if isinstance(generator.features, HistogramFeatures)
    ]
    all_filters = np.vstack([features.filters for features in feature_sets])
    filters, merged_channels = np.unique(all_filters, axis=0, return_inverse=True)
    window_sizes = tuple(
        dict.fromkeys(size for features in feature_sets for size in features.window_sizes)
    )
    detectors = []
    first_filter = 0
    for generator, features in zip(generators, feature_sets, strict=True):
        (detector,) = generator.detectors
        channel_map = merged_channels[first_filter : first_filter + len(features.filters)]
        first_filter += len(features.filters)
        split_features = detector.cascade.split_features.copy()
        split_features[..., 0] = channel_map[split_features[..., 0]]
        cascade = replace(detector.cascade, split_features=split_features)
        scale_indices = tuple(map(window_sizes.index, features.window_sizes))
        detectors.append(replace(detector, cascade=cascade, scale_indices=scale_indices))
    reference_histograms = [features.reference_histogram for features in feature_sets]
    merged_features = HistogramFeatures(
        filters=filters,
        use_intersection=feature_sets[0].use_intersection,
        window_sizes=window_sizes,
        reference_histogram=np.mean(reference_histograms, axis=0),
    )
    return ProposalGenerator(
        features=merged_features, detectors=tuple(detectors), nms_iou_threshold=_NMS_IOU_THRESHOLD
    )
