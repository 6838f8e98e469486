import pytest

from fewparts.evaluation.error_analysis import categorize_detections


def list_outcome_types(metrics, threshold):
    outcomes = categorize_detections(metrics)
    return sorted(outcome.outcome_type for outcome in outcomes if outcome.applies_at(threshold))


@pytest.mark.parametrize(
    ("threshold", "expected_types"),
    [
        (0.5, ["correct", "false_negative", "misclassification", "missing_label"]),
        (0.85, ["correct", "false_negative", "false_negative"]),
        (0.95, ["false_negative"] * 3),
    ],
)
def test_categorize_detections_assigns_one_type_per_threshold(
    small_metrics, threshold, expected_types
):
    assert list_outcome_types(small_metrics, threshold) == expected_types


def test_categorize_detections_treats_detected_unknown_class_as_misclassified(evaluate_hits):
    metrics = evaluate_hits([True] * 3, true_class="van", predicted_class="car")
    assert list_outcome_types(metrics, 0.5) == ["misclassification"] * 3
