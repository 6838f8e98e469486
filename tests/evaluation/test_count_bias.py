"""The count bias that `evaluate` and `train` report."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import save_coco

import fewparts
from fewparts.cli.summaries import print_training_summary
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.evaluation.metrics import compute_detection_metrics
from fewparts.summary import TrainingDiagnostics

# The third class has no labels, and the last row and column are the background.
CONFUSION_MATRIX = ((5, 1, 0, 4), (0, 3, 0, 1), (0, 0, 0, 0), (1, 1, 2, 0))


def replace_summary(model, **fields):
    findings = TrainingDiagnostics(latency_ms=1, problems=())
    return replace(model, summary=replace(model.summary, **fields), findings=findings)


def split_lines(text):
    return [line.split() for line in text.splitlines()]


def test_count_bias_excludes_detections_in_ignore_regions(small_metrics):
    assert small_metrics.count_objects() == ((3, 2), (0, 1))
    metrics = small_metrics.as_dict()
    assert (metrics["count_bias"], metrics["detected"], metrics["boxes"]) == (0, 3, 3)
    assert [row["count_bias"] for row in metrics["classes"].values()] == [0.5, -1]


def test_count_bias_total_includes_class_without_labels():
    classes = ("a", "b")
    dataset = build_in_memory_dataset(
        [np.zeros((64, 64), np.uint8)], [[(0, 0, 20, 20, "a")]], classes=classes
    )
    boxes = np.float32([[0, 0, 20, 20], [30, 0, 50, 20], [0, 30, 20, 50], [30, 30, 50, 50]])
    # Only the model has the class c, and the last detection is below the threshold.
    detections = fewparts.Detections(
        boxes, np.float32([0.9, 0.8, 0.7, 0.4]), np.array([0, 1, 2, 0]), (*classes, "c"), (64, 64)
    )
    metrics = compute_detection_metrics(classes, dataset.frames, [detections], 0.5).as_dict()
    assert (metrics["count_bias"], metrics["detected"], metrics["boxes"]) == (1, 2, 1)
    assert metrics["classes"]["b"]["count_bias"] is None
    assert metrics["classes"]["b"]["detected"] == 1


def test_evaluate_prints_count_bias_first(model, model_file, sample_image, tmp_path):
    detections = model.detect(sample_image)
    labels = [
        (*box, name)
        for box, name in zip(detections.xyxy.tolist(), detections.class_name, strict=True)
    ]
    label_path = save_coco(tmp_path, [sample_image, sample_image * 0], [labels, labels])
    report_path = tmp_path / "errors.html"
    output = run_cli("evaluate", model_file, label_path, "--report", report_path).stdout
    assert split_lines(output)[1] == ["total", "-50.0%", str(len(labels)), str(2 * len(labels))]
    report = report_path.read_text("utf-8")
    assert (
        report.index("count bias is -50.0%") < report.index("<td>-50.0%") < report.index(">AP50<")
    )


def test_summary_counts_match_evaluation(model, small_metrics):
    matrix = tuple(map(tuple, small_metrics.compute_confusion_matrix().tolist()))
    summary = replace(model.summary, example_counts=(2, 1), scores=(1, 0), confusion_matrix=matrix)
    assert summary.class_counts == small_metrics.count_objects()


def test_summary_counts_match_known_values(model):
    summary = replace(model.summary, confusion_matrix=CONFUSION_MATRIX)
    assert summary.class_counts == ((6, 10), (5, 4), (2, 0))
    assert [counts.bias for counts in summary.class_counts] == [-0.4, 0.25, None]
    assert summary.total_counts.bias == pytest.approx(-1 / 14)


@pytest.mark.parametrize("matrix", [(), ((0,) * 4,) * 4, ((1,) * 3,) * 3])
def test_summary_has_no_counts_without_validation_boxes(model, matrix, capsys):
    model = replace_summary(model, confusion_matrix=matrix)
    assert model.summary.class_counts == ()
    assert model.summary.total_counts is None
    print_training_summary(model)
    assert "count bias" not in capsys.readouterr().out + model._repr_html_()


@pytest.mark.parametrize("source", ["validation", "training"])
def test_training_summary_prints_count_bias_first(model, source, capsys):
    model = replace_summary(model, confusion_matrix=CONFUSION_MATRIX, threshold_source=source)
    print_training_summary(model)
    output = capsys.readouterr().out
    assert split_lines(output)[2:6] == [
        ["total", "-7.1%", "13", "14"],
        [model.classes[0], "-40.0%", "6", "10"],
        [model.classes[1], "+25.0%", "5", "4"],
        [model.classes[2], "-", "2", "0"],
    ]
    assert ("final model does not use" in output) == (source == "training")
    card = model._repr_html_()
    assert card.index("-7.1%") < card.index("AP50")
