from dataclasses import replace

import numpy as np
from helpers.reference_features import FEATURES, make_random_detector
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st

from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.proposals.levels import NO_TILING, allocate_levels
from fewparts.kernels.workspace import run_with_workspace
from fewparts.ops.pyramid import build_pyramid


def test_tiled_scan_matches_untiled_scan():
    pyramid = build_pyramid(generate_noise(1, 333, 517, 3), 3)
    generator = ProposalGenerator(FEATURES, (make_random_detector(3, (-40, 0, 100)),), 0.5)

    def scan_with_tile_size(tile_size):
        levels, tile_bytes = run_with_workspace(allocate_levels, FEATURES, pyramid, tile_size)
        positives = run_with_workspace(generator._scan_tiles, pyramid, levels, tile_bytes, None)
        rows = np.column_stack([positives["xyxy"], positives["score"]])
        return len(levels), sorted(rows.tolist())

    untiled_level_count, expected = scan_with_tile_size(NO_TILING)
    tiled_level_count, actual = scan_with_tile_size(100)
    assert tiled_level_count > 4 * untiled_level_count
    assert len(expected) > 100
    assert actual == expected


@given(st.integers(0, 2**32))
def test_detector_on_shared_features_matches_standalone_detector(seed):
    pyramid = build_pyramid(generate_noise(seed, 90, 130, 3), 3)
    detector = replace(make_random_detector(seed, (-40, 0)), scale_indices=(2, 3))
    expected = ProposalGenerator(FEATURES, (detector,), 0.5).scan_pyramid(pyramid)

    # The same detector in the middle of a window that is two cells larger on every side.
    shared_features = replace(FEATURES, context_cells=FEATURES.context_cells + 2)
    shifted_splits = detector.cascade.split_features + np.uint8([0, 2, 2])
    shifted_cascade = replace(detector.cascade, split_features=shifted_splits)
    shifted_detector = replace(detector, cascade=shifted_cascade, window_offset=(2, 2))
    other_detector = replace(make_random_detector(seed + 1), scale_indices=(0, 1))
    generator = ProposalGenerator(shared_features, (other_detector, shifted_detector), 0.5)
    positives = generator.scan_pyramid(pyramid)
    actual = positives[positives["detector_index"] == 1]
    np.testing.assert_allclose(actual["xyxy"], expected["xyxy"], atol=1e-3)
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-3)


def test_generate_proposals_suppresses_within_each_detector_only():
    pyramid = build_pyramid(generate_noise(1, 90, 130, 3), 3)
    detector = make_random_detector(3, (-40, 0))
    single_generator = ProposalGenerator(FEATURES, (detector,), 0.5)
    expected = single_generator.generate_proposals(pyramid)
    assert 0 < len(expected) < len(single_generator.scan_pyramid(pyramid))
    proposals = ProposalGenerator(FEATURES, (detector, detector), 0.5).generate_proposals(pyramid)
    assert (np.diff(proposals["score"]) <= 0).all()
    for detector_index in range(2):
        boxes = proposals["xyxy"][proposals["detector_index"] == detector_index]
        np.testing.assert_array_equal(boxes, expected["xyxy"])
