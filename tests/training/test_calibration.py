import numpy as np
import pytest

from fewparts.inference.calibration import Calibration
from fewparts.training.calibration import fit_calibration, select_threshold


def test_fit_calibration_makes_confidence_match_precision():
    count = 20_000
    rng = np.random.default_rng(0)
    raw_confidence = rng.uniform(0.01, 0.99, count)
    class_ids = np.zeros(count, int)
    is_true_positive = rng.random(count) < Calibration(1.5, -1.0)(raw_confidence, class_ids)
    calibration = fit_calibration(raw_confidence, is_true_positive, class_ids, 1)
    is_in_bin = np.abs(calibration(raw_confidence, class_ids) - 0.8) < 0.05
    assert is_true_positive[is_in_bin].mean() == pytest.approx(0.8, abs=0.03)


def test_fit_calibration_fits_class_offset_only_with_enough_boxes():
    rng = np.random.default_rng(0)
    class_ids = np.repeat([0, 1, 2], [2000, 2000, 3])
    raw_confidence = rng.uniform(0.01, 0.99, len(class_ids))
    true_calibration = Calibration(1.0, 0.0, (-1.0, 1.0, 9.0))
    is_true_positive = rng.random(len(class_ids)) < true_calibration(raw_confidence, class_ids)
    calibration = fit_calibration(raw_confidence, is_true_positive, class_ids, 3)
    low_offset, high_offset, rare_class_offset = calibration.class_offsets
    assert high_offset - low_offset == pytest.approx(2, abs=0.3)
    assert abs(rare_class_offset) < 0.3


@pytest.mark.parametrize(
    ("curve", "expected"),
    [(((0.1, 0.5, 1.0), (0.9, 0.8, 0.8)), 0.4), (((0.5, 0.1, 0.1),), 0.2), ((), 0.5)],
)
def test_select_threshold_returns_half_of_best_f1(curve, expected):
    assert select_threshold(curve) == expected


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        # The counts are 1.2, 1 and 0.7 times the number of labels.
        (((0.2, 0.75, 0.9), (0.3, 0.8, 0.8), (0.4, 1.0, 0.7)), 0.3),
        # The count is always too low, and closest at the lowest threshold that is allowed.
        (((0.1, 0.8, 0.8), (0.2, 0.9, 0.8), (0.5, 1.0, 0.7)), 0.2),
        # A lower threshold would find no more objects.
        (((0.1, 1.0, 0.9), (0.5, 1.0, 0.9)), 0.47),
    ],
)
def test_select_threshold_is_lowered_only_to_correct_an_undercount(curve, expected):
    assert select_threshold(curve) == expected
