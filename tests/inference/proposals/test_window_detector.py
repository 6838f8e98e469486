from dataclasses import replace

import numpy as np
import pytest
from helpers.reference_features import FEATURES, get_level_features, make_random_detector
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from fewparts.inference.proposals.cascade import TREES_PER_STAGE
from fewparts.inference.proposals.levels import compute_image_features, windows_to_boxes
from fewparts.inference.records import PROPOSAL_DTYPE
from fewparts.kernels.workspace import run_with_workspace
from fewparts.ops.boxes import apply_box_deltas
from fewparts.ops.columns import WINDOW_COLUMN_COUNT, WINDOW_SCORE
from fewparts.ops.pyramid import build_pyramid
from fewparts.training.proposals.mining import read_window_features
from fewparts.training.proposals.thresholds import compute_cumulative_scores

given_noise_image = given(st.integers(0, 2**32), st.integers(20, 130), st.integers(20, 130))


def compute_noise_features(seed, height, width):
    pyramid = build_pyramid(generate_noise(seed, height, width, 3), 3)
    return compute_image_features(FEATURES, pyramid)


def extract_all_windows(feature_maps, level):
    """Return every window's features as (y, x, channel, row, column), zero outside the image."""
    _, height, width = FEATURES.window
    padding = ((0, 0), (height // 2, height), (width // 2, width))
    padded = np.pad(get_level_features(feature_maps, level), padding)
    return sliding_window_view(padded, FEATURES.window)[0, : level["y1"], : level["x1"]]


def run_reference_cascade(cascade, feature_maps, levels):
    """Return the (level, y, x, score) rows of the positive windows, and their flat features."""
    positives = []
    positive_features = []
    for level_index, level in enumerate(levels):
        windows = extract_all_windows(feature_maps, level)
        split_values = windows[:, :, *np.moveaxis(cascade.split_features, 2, 0)]
        root, left, right = np.moveaxis(split_values > cascade.split_thresholds, 3, 0)
        leaves = 2 * root + np.where(root, right, left)
        scores = cascade.leaf_values[np.arange(len(cascade.leaf_values)), leaves].cumsum(axis=2)
        stage_scores = scores[..., TREES_PER_STAGE - 1 :: TREES_PER_STAGE]
        is_positive = (stage_scores > cascade.rejection_thresholds).all(axis=2)
        positives += [[level_index, y, x, scores[y, x, -1]] for y, x in np.argwhere(is_positive)]
        positive_features += list(windows[is_positive])
    return (
        np.array(positives, np.int32).reshape(-1, WINDOW_COLUMN_COUNT),
        np.reshape(positive_features, (-1, np.prod(FEATURES.window))),
    )


@given_noise_image
def test_cascade_matches_reference(seed, height, width):
    feature_maps, levels = compute_noise_features(seed, height, width)
    cascade = make_random_detector(seed).cascade
    expected, _ = run_reference_cascade(cascade, feature_maps, levels)
    np.testing.assert_array_equal(cascade.find_positive_windows(feature_maps, levels), expected)


@given_noise_image
def test_scan_levels_matches_reference_boxes_and_scores(seed, height, width):
    feature_maps, levels = compute_noise_features(seed, height, width)
    detector = make_random_detector(seed)
    windows, features = run_reference_cascade(detector.cascade, feature_maps, levels)
    deltas = features @ detector.regression_weights.reshape(4, -1).T + detector.regression_bias
    expected_boxes = apply_box_deltas(windows_to_boxes(levels, windows), deltas.clip(-1.5, 1.5))
    proposals = np.empty(len(windows), PROPOSAL_DTYPE)
    run_with_workspace(detector.scan_levels, feature_maps, levels, 1.5, proposals)
    np.testing.assert_allclose(proposals["xyxy"], expected_boxes, atol=0.01)
    np.testing.assert_array_equal(
        proposals["score"], windows[:, WINDOW_SCORE] * detector.score_scale
    )


@given_noise_image
def test_training_reads_same_features_and_scores_as_scan(seed, height, width):
    feature_maps, levels = compute_noise_features(seed, height, width)
    detector = make_random_detector(seed)
    windows, expected_features = run_reference_cascade(detector.cascade, feature_maps, levels)
    all_positions = np.indices(FEATURES.window).reshape(3, -1).T
    features = read_window_features(feature_maps, levels, windows[:, :WINDOW_SCORE], all_positions)
    np.testing.assert_array_equal(features, expected_features)
    scores = compute_cumulative_scores(detector, feature_maps, levels)[:, -1]
    np.testing.assert_array_equal(scores, windows[:, WINDOW_SCORE])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window_offset": (1, 0)}, r"window_offset must be in \[0, 0\], got 1"),
        ({"window_offset": (0, -1)}, r"window_offset must be in \[0, 0\], got -1"),
        ({"scale_indices": (0, 6)}, r"scale_indices must be in \[0, 6\), got 6"),
        ({"scale_indices": ()}, r"len\(WindowDetector.scale_indices\)"),
    ],
)
def test_check_compatible_rejects_out_of_bounds_detector(changes, message):
    detector = replace(make_random_detector(0), **changes)
    with pytest.raises(ValueError, match=message):
        detector.check_compatible(FEATURES.window, len(FEATURES.scales))


def test_check_compatible_rejects_split_outside_window():
    detector = make_random_detector(0)
    detector.cascade.split_features[0, 0, 1] = FEATURES.window.height
    with pytest.raises(ValueError, match=r"split_features\[..., 1\] must be in \[0, 6\), got 6"):
        detector.check_compatible(FEATURES.window, len(FEATURES.scales))
