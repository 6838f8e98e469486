from dataclasses import replace

import pytest
from helpers.inspection_metrics import build_inspection_metrics

from fewparts.cli.summaries import print_evaluation_summary


@pytest.mark.parametrize(
    ("threshold", "false_reject_count", "escape_count"),
    [(0.1, 3, 1), (0.5, 2, 2), (0.7, 1, 2), (0.95, 0, 5)],
)
def test_inspection_counts_images_at_threshold(threshold, false_reject_count, escape_count):
    metrics = build_inspection_metrics([[], [0.3], [0.6, 0.55], [0.7]], [[], [0.2], *[[0.9]] * 3])
    summary = replace(metrics, threshold=threshold).as_dict()
    expected = {"rate": false_reject_count / 4, "count": false_reject_count, "images": 4}
    assert summary["false_rejects"] == expected
    assert summary["escapes"] == {"rate": escape_count / 5, "count": escape_count, "images": 5}


@pytest.mark.parametrize("predicted_class", ["defect", "class that the labels lack"])
@pytest.mark.parametrize("has_ignore_region", [False, True])
def test_inspection_counts_any_class_and_no_error_in_ignore_region(
    predicted_class, has_ignore_region
):
    metrics = build_inspection_metrics(
        [[0.9]], [[0.9]], predicted_class=predicted_class, has_ignore_region=has_ignore_region
    ).as_dict()
    assert metrics["false_rejects"]["rate"] == (0 if has_ignore_region else 1)
    assert metrics["escapes"]["rate"] == 0


def test_inspection_omits_escapes_without_labels(capsys):
    metrics = build_inspection_metrics([[0.9], [], [], []], []).as_dict()
    assert metrics["escapes"] == {"rate": None, "count": 0, "images": 0}
    print_evaluation_summary(metrics)
    output = capsys.readouterr().out
    assert "False rejects 25.0%: 1 of 4 images without labels" in output
    assert "Escapes" not in output


def test_inspection_omits_false_rejects_if_every_image_has_labels(capsys):
    metrics = build_inspection_metrics([], [[0.9], [0.1]]).as_dict()
    assert metrics["false_rejects"] == {"rate": None, "count": 0, "images": 0}
    print_evaluation_summary(metrics)
    output = capsys.readouterr().out
    assert "Escapes 50.0%: 1 of 2 images with labels" in output
    assert "False rejects" not in output
