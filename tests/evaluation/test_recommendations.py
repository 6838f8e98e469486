from fewparts.evaluation.error_analysis import categorize_detections
from fewparts.evaluation.recommendations import generate_recommendations


def list_recommendations(metrics, class_scores):
    outcomes = [outcome for outcome in categorize_detections(metrics) if outcome.applies_at(0.5)]
    return list(generate_recommendations(outcomes, class_scores, ["car"]))


def test_recommendations_start_with_class_that_model_lacks(evaluate_hits):
    metrics = evaluate_hits([True] * 3, true_class="van", predicted_class="car")
    first_recommendation, *_ = list_recommendations(metrics, {"van": 0.0})
    assert first_recommendation.startswith("The model has no class van")
    assert "3 of them as car" in first_recommendation


def test_recommendations_report_false_negatives_and_missing_labels(evaluate_hits):
    class_advice, label_advice = list_recommendations(
        evaluate_hits([True, False] * 2), {"car": 0.4}
    )
    assert "misses 2 of 4 (false negatives), typically 20 pixels across" in class_advice
    assert label_advice.startswith("Check 2 probable missing labels")


def test_recommendations_are_empty_for_perfect_model(evaluate_hits):
    assert list_recommendations(evaluate_hits([True] * 3), {"car": 1.0}) == []
