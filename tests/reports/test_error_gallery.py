import pytest

from fewparts.evaluation.error_analysis import OutcomeType, PredictionOutcome
from fewparts.reports.error_gallery import MAX_VISIBLE_CARDS, sample_errors, shorten_image_names


@pytest.mark.parametrize(
    "expected_names",
    [
        {"/data/day/1.png": "1.png", "/data/day/2.png": "2.png"},
        {"/data/day/1.png": "day/1.png", "/data/night/1.png": "night/1.png"},
        {f"a.rf.{'0' * 32}.jpg": "a.rf.….jpg", f"b.rf.{'1' * 32}.jpg": "b.rf.….jpg"},
        {name: name for name in (f"a.rf.{'0' * 32}.jpg", f"a.rf.{'1' * 32}.jpg")},
    ],
    ids=["same directory", "same file name", "redundant hash", "necessary hash"],
)
def test_shorten_image_names_keeps_names_distinct(expected_names):
    assert shorten_image_names(expected_names.keys()) == expected_names


def test_sample_errors_covers_every_image_before_repeating_one():
    errors = [
        PredictionOutcome(outcome_type=OutcomeType.FALSE_NEGATIVE, image_name=name, image=name)
        for name in ["a"] * 200 + ["b", "c"]
    ]
    sampled_errors = sample_errors(errors)
    assert len(sampled_errors) == MAX_VISIBLE_CARDS
    assert {error.image_name for error in sampled_errors[:3]} == {"a", "b", "c"}
