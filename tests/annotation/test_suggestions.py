"""Boxes at a click, the review of labels, and the effect of rejected suggestions."""

from dataclasses import replace

import numpy as np
from helpers.presets import use_fast_training
from helpers.synthetic_images import generate_shape_images

import fewparts
from fewparts.annotation.suggestions import LabelIssueType, find_label_issues, predict_box_at_point
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.ops.boxes import compute_elementwise_iou, get_box_areas, get_box_centers


def test_predict_box_at_point_recovers_clicked_objects(model, street_dataset):
    records = build_in_memory_dataset(*street_dataset).frames
    true_boxes = np.vstack([record.boxes for record in records])
    no_boxes = true_boxes[:0]
    predicted_boxes = [
        predict_box_at_point(model, record.image, center + 2, true_boxes, no_boxes)[0]
        for record in records
        for center in get_box_centers(record.boxes)
    ]
    assert (compute_elementwise_iou(np.array(predicted_boxes), true_boxes) > 0.5).mean() > 0.85


def test_find_label_issues_reports_injected_errors(model, street_dataset):
    dataset = build_in_memory_dataset(*street_dataset)
    record = max(dataset.frames, key=lambda record: len(record.boxes))
    moved_index, reclassified_index = np.argsort(-get_box_areas(record.boxes))[:2]
    boxes = record.boxes.copy()
    boxes[moved_index] = (2, 2, 40, 22)
    class_ids = record.class_ids.copy()
    class_ids[reclassified_index] = (class_ids[reclassified_index] + 1) % len(dataset.classes)
    corrupted = replace(record, boxes=boxes, class_ids=class_ids)

    def find_issue_types(labels):
        issues = find_label_issues(model, labels.image, labels, dataset.classes)
        return {issue.issue_type for issue in issues}

    assert find_issue_types(corrupted) == set(LabelIssueType)
    with_rejection = replace(corrupted, rejected_boxes=record.boxes[[moved_index]])
    assert LabelIssueType.MISSING_LABEL not in find_issue_types(with_rejection)


def test_train_does_not_report_rejected_suggestion_as_missing_label():
    dataset = build_in_memory_dataset(*generate_shape_images(12, 0))

    def find_missing_labels(*, reject_rings):
        """Remove the ring labels of four images, train, and return the reported omissions."""
        records = list(dataset.frames)
        for index, record in enumerate(records[:4]):
            is_ring = record.class_ids == dataset.classes.index("ring")
            records[index] = replace(
                record,
                boxes=record.boxes[~is_ring],
                class_ids=record.class_ids[~is_ring],
                rejected_boxes=record.boxes[is_ring & reject_rings],
            )
        with use_fast_training():
            model = fewparts.train(replace(dataset, frames=tuple(records)))
        return model.findings.unlabelled

    assert len(find_missing_labels(reject_rings=False)) == 4
    assert not find_missing_labels(reject_rings=True)
