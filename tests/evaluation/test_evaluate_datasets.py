"""Evaluation on a dataset without boxes, and on the training images."""

import json
from dataclasses import replace

import pytest
from helpers.cli import run_cli
from helpers.files import save_coco

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.evaluation.error_analysis import OutcomeType, categorize_detections
from fewparts.images.perceptual_hash import compute_perceptual_hash, stack_hashes


def test_evaluate_counts_false_positives_without_boxes(model, model_file, sample_image, tmp_path):
    expected_count = len(model.detect(sample_image))
    assert expected_count
    path = save_coco(tmp_path, [sample_image, sample_image * 0], [[], []])
    summary = json.loads(run_cli("evaluate", model_file, path, "--json").stdout)
    assert summary["false_positives"] == expected_count
    assert summary["images_with_false_positives"] == 1
    assert sum(row["false_positives"] for row in summary["classes"].values()) == expected_count
    assert summary["map50"] is None
    report_path = tmp_path / "errors.html"
    output = run_cli("evaluate", model_file, path, "--report", report_path).stdout
    assert f"{expected_count} false positives, in 1 of 2 images" in output
    assert f"{expected_count} false positives" in report_path.read_text()


def test_categorize_detections_finds_no_missing_label_without_boxes(model, sample_image):
    metrics = fewparts.evaluate(model, build_in_memory_dataset([sample_image], [[]]))
    outcome_types = {outcome.outcome_type for outcome in categorize_detections(metrics)}
    assert outcome_types == {OutcomeType.FALSE_POSITIVE}


@pytest.mark.parametrize("task", ["detect", "classify"])
def test_evaluate_reports_training_images(model, street_dataset, task):
    images, labels = (items[:3] for items in street_dataset)
    dataset = build_in_memory_dataset(images, labels if task == "detect" else model.classes[:1] * 3)
    assert fewparts.evaluate(model, dataset).as_dict()["training_images"] is None
    hashes = stack_hashes([compute_perceptual_hash(image) for image in images[:2]])
    summary = fewparts.evaluate(replace(model, training_image_hashes=hashes), dataset).as_dict()
    assert summary["training_images"] == 2
    assert "trained on 2 of these 3 images" in summary["problems"][0]
