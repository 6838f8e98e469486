"""The proposal budget's thresholds, and its selection by validation recall."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from fewparts.inference.proposals.cascade import NO_REJECTION_THRESHOLD
from fewparts.inference.records import PROPOSAL_DTYPE
from fewparts.ops.pyramid import build_pyramid
from fewparts.training.augmentation import AugmentedImage
from fewparts.training.proposals.boosting import SCORE_SCALE
from fewparts.training.proposals.budget import BudgetCalibrator, split_coarse_scales
from fewparts.utils.progress import ProgressTracker

FACTORS = (0.5, 1, 2, 4)


class FixedScene:
    """A generator and a sampler of one image, in which each object has one exact proposal."""

    def __init__(self, object_scores):
        corners = np.arange(len(object_scores))[:, None] * [20, 0]
        boxes = np.hstack([corners, corners + 10]).astype(np.float32)
        self._proposals = np.zeros(len(boxes), PROPOSAL_DTYPE)
        self._proposals["xyxy"] = boxes
        self._proposals["score"] = np.multiply(object_scores, SCORE_SCALE)
        class_ids = np.zeros(len(boxes), int)
        self.images = [AugmentedImage(None, boxes, class_ids, boxes[:0], 0, None, None, None)]
        self.class_weights = np.ones(1)

    def generate_proposals(self, _pyramid):
        return self._proposals

    def map_samples(self, function, count):
        return map(function, self.images * count)


def start_stage():
    return ProgressTracker(None, None, threading.Event()).start_stage("", 1, 100)


@pytest.mark.parametrize(
    ("object_scores", "expected"),
    [
        ([0] * 100, 10),
        ([0] * 90 + [-30] * 10, 40),
        ([0] * 98 + [-15] * 2, 20),  # Any loss outweighs a saving below the default.
        ([0] * 96 + [-15] * 2 + [-30] * 2, 20),  # Too small a gain for twice the proposals.
        ([0] * 50 + [-70] * 50, 80),
        ([-200] * 100, 10),
        ([-70] * 5, None),
    ],
)
def test_select_budget_trades_recall_against_proposal_count(object_scores, expected):
    scene = FixedScene(object_scores)
    # A budget of n then passes the scores above −n.
    calibrator = BudgetCalibrator(scene, [-np.arange(100.0)], image_count=1)
    assert calibrator.select_budget(20, FACTORS, scene, 1, start_stage()) == expected


def test_apply_budget_limits_background_proposals(model, sample_image):
    generator = split_coarse_scales(model.pipeline.proposal_generator)
    pyramid = build_pyramid(sample_image, 3)
    sampler = FixedScene([])
    sampler.images = [sampler.images[0]._replace(pyramid=pyramid)]
    calibrator = BudgetCalibrator.from_images(generator, sampler, 1, start_stage())
    for budget in (10, 30):
        expected_count = budget * len(generator.detectors) ** 0.5
        proposals = calibrator.apply_budget(budget).generate_proposals(pyramid)
        assert len(proposals) == pytest.approx(expected_count, rel=0.3)


def test_split_coarse_scales_scans_each_scale_once(model):
    generator = model.pipeline.proposal_generator
    detector = replace(generator.detectors[0], scale_indices=(0, 1, 2, 3, 4))
    narrow_detector = replace(detector, scale_indices=(1, 2))
    fine, coarse, narrow = split_coarse_scales(
        replace(generator, detectors=(detector, narrow_detector))
    ).detectors
    assert [item.scale_indices for item in (fine, coarse, narrow)] == [(0, 1, 2, 3), (4,), (1, 2)]
    assert fine.cascade is detector.cascade
    assert (coarse.cascade.rejection_thresholds == NO_REJECTION_THRESHOLD).all()
