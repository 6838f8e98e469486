"""The confidence intervals of the validation scores that reports show."""

import pytest

from fewparts.config import TrainingConfig
from fewparts.summary import Summary


def test_summary_ranges_are_wider_for_fewer_examples():
    summary = Summary(
        config=TrainingConfig(),
        image_count=500,
        validation_image_count=100,
        example_counts=(20, 2000),
        scores=(1.0, 0.95),
        confusion_matrix=((4, 0, 0), (0, 380, 20), (0, 0, 0)),
        precision_recall_curve=(),
    )
    rare_class_range, (lower_bound, upper_bound) = summary.ranges
    assert rare_class_range == pytest.approx((0.51, 1), abs=0.005)
    assert 0.9 < lower_bound < 0.95
    assert 0.95 < upper_bound < 0.98
