"""Compute COCO's 101-point interpolated average precision (AP)."""

import numpy as np

from fewparts.evaluation.matching import IGNORED
from fewparts.kernels.arrays import Array

_RECALL_POINTS = np.linspace(0, 1, 101)


def compute_ap_per_threshold(confidence: Array, label_indices: Array, label_count: int) -> Array:
    """Return the AP of one class at each IoU threshold.

    Args:
        confidence: (detection_count,) confidences, in any order.
        label_indices: (threshold_count, detection_count) results of `match_detections`.
        label_count: The number of labels of the class, at least 1.
    """
    ranked_indices = label_indices[:, np.argsort(-confidence, kind="stable")]
    return np.array(
        [compute_interpolated_ap(row[row != IGNORED] >= 0, label_count) for row in ranked_indices]
    )


def compute_interpolated_ap(is_true_positive: Array, label_count: int) -> float:
    """Average, over 101 recall points, the highest precision at that recall or above.

    Args:
        is_true_positive: One flag per detection, in descending order of confidence.
        label_count: The number of labels of the class, at least 1.
    """
    true_positive_counts = np.cumsum(is_true_positive)
    precision = true_positive_counts / np.arange(1, len(true_positive_counts) + 1)
    precision = np.append(precision, 0)  # Applies to the recall points that are never reached.
    precision_envelope = np.maximum.accumulate(precision[::-1])[::-1]
    recall = true_positive_counts / label_count
    return float(precision_envelope[np.searchsorted(recall, _RECALL_POINTS)].mean())
