import numpy as np
import pytest

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.evaluation.metrics import compute_detection_metrics


@pytest.fixture
def small_dataset():
    """One image with two labels of class `a`, one of class `b`, and an ignore region."""
    labels = [
        (0, 0, 20, 20, "a"),
        (40, 0, 60, 20, "a"),
        (80, 0, 100, 20, "b"),
        (0, 50, 60, 100, "DontCare"),
    ]
    return build_in_memory_dataset([np.zeros((100, 200), np.uint8)], [labels])


@pytest.fixture
def small_metrics(small_dataset):
    """Four detections of `a`: correct, on the background, in the ignore region, and on the `b`."""
    boxes = np.float32([[0, 0, 20, 20], [150, 50, 170, 70], [10, 60, 30, 80], [80, 0, 100, 20]])
    detections = fewparts.Detections(
        boxes, np.float32([0.9, 0.8, 0.7, 0.55]), np.ones(4, int), ("b", "a"), (100, 200)
    )
    return compute_detection_metrics(small_dataset.classes, small_dataset.frames, [detections], 0.5)


@pytest.fixture
def evaluate_hits():
    """Return a function that evaluates one detection per image against one label per image.

    It takes a flag per image, which says whether the detection is on the label.
    """
    label_box = (10, 10, 30, 30)
    background_box = (40, 40, 60, 60)

    def compute_metrics(hits, true_class="car", predicted_class="car"):
        images = [np.zeros((64, 64), np.uint8)] * len(hits)
        dataset = build_in_memory_dataset(images, [[(*label_box, true_class)]] * len(hits))
        all_detections = [
            fewparts.Detections(
                np.float32([label_box if is_hit else background_box]),
                np.float32([0.9]),
                np.zeros(1, int),
                (predicted_class,),
                (64, 64),
            )
            for is_hit in hits
        ]
        return compute_detection_metrics(dataset.classes, dataset.frames, all_detections, 0.5)

    return compute_metrics
