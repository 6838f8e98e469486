from dataclasses import replace

import pytest
from helpers.cli import run_cli
from helpers.files import save_coco
from helpers.synthetic_images import generate_vehicle_crops

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.evaluation.comparison import describe_comparison, format_comparison_rows

ALL_HITS = [True] * 40
HALF_HITS = [True, False] * 20


@pytest.fixture
def compare_hits(evaluate_hits):
    def compute_mean_row(hits, other_hits):
        return fewparts.compare(evaluate_hits(hits), evaluate_hits(other_hits)).as_dict()["mean"]

    return compute_mean_row


def test_compare_reports_large_improvement(compare_hits, evaluate_hits):
    row = compare_hits(ALL_HITS, HALF_HITS)
    assert row["verdict"] == "better"
    assert row["fixed"] == 40  # 20 false negatives and 20 false positives.
    assert row["broke"] == 0
    assert row["other"] == pytest.approx(evaluate_hits(HALF_HITS).as_dict()["map50"])
    assert row["interval"][0] < row["change"] < row["interval"][1]


def test_compare_reports_large_regression(compare_hits):
    row = compare_hits(HALF_HITS, ALL_HITS)
    assert row["verdict"] == "worse"
    assert row["broke"] == 40


def test_compare_reports_small_change_as_unclear(compare_hits):
    assert compare_hits(ALL_HITS, [*ALL_HITS[1:], False])["verdict"] == "unclear"


def test_compare_ignores_shared_errors(compare_hits):
    assert compare_hits(HALF_HITS, HALF_HITS)["fixed"] == 0


def test_compare_gives_no_verdict_for_few_images(compare_hits):
    assert compare_hits(ALL_HITS[:3], HALF_HITS[:3])["verdict"] == "too few"


def test_compare_rejects_different_images(compare_hits):
    with pytest.raises(fewparts.InputError, match="same data"):
        compare_hits(ALL_HITS, ALL_HITS[1:])


def test_compare_uses_recall_for_classifiers(classifier):
    dataset = build_in_memory_dataset(*generate_vehicle_crops(6, 1))
    permuted_classifier = replace(classifier, classes=classifier.classes[::-1])
    other_metrics = fewparts.evaluate(permuted_classifier, dataset)
    row = fewparts.compare(fewparts.evaluate(classifier, dataset), other_metrics).as_dict()["mean"]
    assert row["other"] == pytest.approx(other_metrics.as_dict()["mean_recall"])
    assert row["verdict"] == "better"


def test_evaluate_command_compares_two_models(model, model_file, street_dataset, tmp_path):
    permuted_path = tmp_path / "permuted"
    replace(model, classes=model.classes[::-1]).save(permuted_path)
    label_path = save_coco(tmp_path, *street_dataset)
    arguments = ("evaluate", model_file, label_path, "--against", permuted_path)
    output = run_cli(*arguments, "--json").json
    mean_row = output["against"]["mean"]
    assert mean_row["this"] == pytest.approx(output["map50"])
    assert mean_row["fixed"] > 0
    assert mean_row["broke"] == 0
    assert "95 % interval" in run_cli(*arguments).stdout


def test_compare_counts_false_positives_on_images_without_labels(model, sample_image):
    dataset = build_in_memory_dataset([sample_image], [[]])
    silent_model = replace(
        model, classes=("a", "b", "c"), predictor=replace(model.predictor, threshold=1.0)
    )
    comparison = fewparts.compare(
        fewparts.evaluate(silent_model, dataset), fewparts.evaluate(model, dataset)
    )
    *_, mean_row = format_comparison_rows(comparison.as_dict())
    assert mean_row[-2:] == (len(model.detect(sample_image)), 0)


def test_describe_comparison_says_when_other_model_was_trained_on_images(model, street_dataset):
    metrics = fewparts.evaluate(model, build_in_memory_dataset(*street_dataset))
    comparison = fewparts.compare(metrics, replace(metrics, training_image_count=3))
    sentences = describe_comparison(comparison.as_dict(), "new", "old")
    assert "old was trained on 3 of these images, so its score is too high." in sentences
