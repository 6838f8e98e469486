"""Build the metrics of an inspection from the confidences of each image's detections."""

import numpy as np

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.evaluation.metrics import compute_detection_metrics

_SHAPE = (64, 64)
_LABEL_BOX = (0, 0, 20, 20)
_DETECTED_BOX = (40, 40, 60, 60)


def build_inspection_metrics(
    negative_confidences,
    positive_confidences,
    *,
    true_class="defect",
    predicted_class="defect",
    has_ignore_region=False,
):
    """Return metrics at a threshold of 0.5. No detection overlaps a label.

    `negative_confidences` has a list for each image without labels, and `positive_confidences` for
    each image with one. With `has_ignore_region`, every detection is in an ignore region.
    """
    regions = [(*_DETECTED_BOX, "ignore")] if has_ignore_region else []
    labels = [regions] * len(negative_confidences)
    labels += [[(*_LABEL_BOX, true_class), *regions]] * len(positive_confidences)
    images = [np.zeros(_SHAPE, np.uint8)] * len(labels)
    dataset = build_in_memory_dataset(images, labels, classes=[true_class])
    all_detections = [
        fewparts.Detections(
            np.tile(np.float32(_DETECTED_BOX), (len(confidences), 1)),
            np.float32(confidences),
            np.zeros(len(confidences), int),
            (predicted_class,),
            _SHAPE,
        )
        for confidences in (*negative_confidences, *positive_confidences)
    ]
    return compute_detection_metrics((true_class,), dataset.frames, all_detections, 0.5)
