import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.evaluation.metrics import compute_detection_metrics


def test_detection_metrics_match_known_values(small_metrics):
    expected = {
        "detected": 3,
        "boxes": 2,
        "ap50": 51 / 101,
        "ap50_95": 51 / 101,
        "precision": 1 / 3,
        "recall": 0.5,
        "count_error": 1,
        "count_bias": 0.5,
        "false_positives": 2,
    }
    assert small_metrics.as_dict()["classes"]["a"] == pytest.approx(expected)


def test_confusion_matrix_matches_known_values(small_metrics):
    assert small_metrics.compute_confusion_matrix().tolist() == [[1, 0, 1], [1, 0, 0], [1, 0, 0]]


def test_confusion_matrix_includes_class_that_only_model_has(evaluate_hits):
    metrics = evaluate_hits([True] * 3, true_class="van", predicted_class="car")
    assert metrics.all_classes == ("van", "car")
    assert metrics.compute_confusion_matrix()[0].tolist() == [0, 3, 0]


def test_evaluate_matches_classes_by_name(model, street_dataset):
    reordered = build_in_memory_dataset(*street_dataset, classes=["bus", "truck", "car"])
    assert reordered.classes != model.classes
    assert fewparts.evaluate(model, reordered).as_dict()["map50"] > 0.95


def test_evaluate_rejects_dataset_without_model_classes(model, small_dataset):
    with pytest.raises(fewparts.InputError, match="not the model's"):
        fewparts.evaluate(model, small_dataset)


def test_evaluate_does_not_redirect_stdout(model, street_dataset):
    images, labels = street_dataset
    dataset = build_in_memory_dataset(images[:1], labels[:1])
    observed_streams = set()
    sys.setprofile(lambda *_: observed_streams.add(sys.stdout))
    try:
        fewparts.evaluate(model, dataset, threads=1)
    finally:
        sys.setprofile(None)
    assert observed_streams == {sys.stdout}


def make_coco_annotation(image_id, class_id, box, **fields):
    bbox = [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]
    defaults = {"area": 1, "iscrowd": 0}
    return {"image_id": image_id, "category_id": class_id, "bbox": bbox} | defaults | fields


def build_coco_index(dataset, annotations):
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(len(dataset.frames))],
        "categories": [{"id": index} for index in range(len(dataset.classes))],
        "annotations": [{"id": index} | row for index, row in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco


def compute_pycocotools_ap(dataset, all_detections):
    """Return the average precision, with shape (iou_threshold_count, class_count)."""
    ground_truth = []
    predictions = []
    pairs = zip(dataset.frames, all_detections, strict=True)
    for image_id, (image, detections) in enumerate(pairs):
        ground_truth += [
            make_coco_annotation(image_id, class_id, box)
            for class_id, box in zip(image.class_ids, image.boxes, strict=True)
        ]
        ground_truth += [
            make_coco_annotation(image_id, class_id, box, iscrowd=1)
            for box in image.ignore_regions
            for class_id in range(len(dataset.classes))
        ]
        rows = zip(detections.class_id, detections.xyxy, detections.confidence, strict=True)
        predictions += [
            make_coco_annotation(image_id, class_id, box, score=confidence)
            for class_id, box, confidence in rows
        ]
    evaluator = COCOeval(
        build_coco_index(dataset, ground_truth), build_coco_index(dataset, predictions), "bbox"
    )
    evaluator.evaluate()
    evaluator.accumulate()
    # Select all object sizes and the highest detection limit, and average over the recall points.
    return evaluator.eval["precision"][..., 0, -1].mean(axis=1)


@given(st.integers(0, 10_000))
def test_average_precision_matches_pycocotools(seed):
    rng = np.random.default_rng(seed)
    image = np.zeros((100, 200), np.uint8)
    class_names = [*"aaaabbb", "ignore"]
    all_labels = []
    all_detections = []
    for _ in range(3):
        top_left = rng.uniform(0, 60, (8, 2))
        boxes = np.hstack([top_left, top_left + rng.uniform(15, 40, (8, 2))])
        all_labels.append([(*box, name) for box, name in zip(boxes, class_names, strict=True)])
        jittered_boxes = boxes[rng.integers(0, 8, 20)] + rng.normal(0, 2, (20, 4))
        confidence = rng.random(20).round(1)  # Rounded, so that there are ties.
        class_ids = rng.integers(0, 2, 20)
        all_detections.append(
            fewparts.Detections(
                jittered_boxes.astype(np.float32), confidence, class_ids, ("a", "b"), image.shape
            )
        )
    dataset = build_in_memory_dataset([image] * 3, all_labels)
    metrics = compute_detection_metrics(dataset.classes, dataset.frames, all_detections, 0)
    expected_ap = compute_pycocotools_ap(dataset, all_detections)
    np.testing.assert_allclose(metrics.ap50, expected_ap[0])
    np.testing.assert_allclose(metrics.ap, expected_ap.mean(axis=0))
