from dataclasses import replace

import numpy as np
import pytest

from fewparts.evaluation.match_table import MatchTable, UnmatchedDetection


@pytest.fixture
def matches(small_metrics):
    return small_metrics.image_matches[0]


def test_nearest_detections_ignore_class(matches):
    nearest = matches.nearest_detections
    assert nearest.is_match.tolist() == [True, False, True]
    assert nearest.indices[nearest.is_match].tolist() == [0, 3]


@pytest.mark.parametrize(("iou_threshold", "expected"), [(0.4, True), (0.5, False)])
def test_match_table_applies_iou_threshold(matches, iou_threshold, expected):
    detection = replace(matches.detections[:1], xyxy=np.float32([[0, 0, 20, 9]]))  # IoU 0.45.
    table = MatchTable(matches.annotated_image, detection, iou_threshold)
    assert table.nearest_labels.is_match[0] == expected
    assert table.nearest_detections.is_match[0] == expected


def test_unannotated_mask_excludes_rejected_boxes_on_request(matches):
    image = replace(matches.annotated_image, rejected_boxes=matches.detections.xyxy[1:2])
    table = MatchTable(image, matches.detections)
    assert table.get_unannotated_mask().tolist() == [False, True, False, False]
    assert not table.get_unannotated_mask(exclude_rejected=True).any()


def test_iter_unmatched_detections_skips_correct_and_ignored_detections(matches):
    assert list(matches.iter_unmatched_detections(("a", "b"))) == [
        UnmatchedDetection(detection_index=1, label_index=None, is_scored=True),
        UnmatchedDetection(detection_index=3, label_index=2, is_scored=True),
    ]


def test_image_matches_views_apply_min_confidence(matches):
    assert matches.get_detected_labels(0.5).tolist() == [0]
    assert matches.get_detected_labels(0.95).tolist() == []
    assert len(matches.get_false_positives(0.5)) == 2
    assert len(matches.get_false_positives(0.6)) == 1


@pytest.mark.parametrize(("hidden_class", "expected"), [(None, False), ("a", False), ("b", True)])
def test_unannotated_mask_applies_ignore_region_to_its_class(matches, hidden_class, expected):
    image = replace(matches.annotated_image, ignore_region_classes=(hidden_class,))
    assert MatchTable(image, matches.detections).get_unannotated_mask()[2] == expected
