"""Match detections to labels by COCO's rules.

The tests compare this module with pycocotools. That library is not used here because it prints as
it works, and silencing it would redirect standard output for every other thread.
"""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.ops.boxes import compute_iou, find_max_iou

MATCH_IOU_THRESHOLD = 0.5  # The minimum IoU of a true positive with its label, as in AP50.
COCO_IOU_THRESHOLDS = np.linspace(MATCH_IOU_THRESHOLD, 0.95, 10)

# Codes that stand in place of a label index, for a detection that matches no label.
FALSE_POSITIVE = -1
IGNORED = -2


def match_detections(detected_boxes: Array, label_boxes: Array, ignore_regions: Array) -> Array:
    """Match the detections of one class in one image to its labels, at each COCO IoU threshold.

    Args:
        detected_boxes: (detection_count, 4) xyxy boxes, in descending order of confidence.
        label_boxes: (label_count, 4) xyxy boxes.
        ignore_regions: (region_count, 4) xyxy boxes. An unmatched detection is ignored if the
            fraction of its area inside one of them reaches the IoU threshold.

    Returns:
        A (threshold_count, detection_count) array of label indices, `FALSE_POSITIVE` or `IGNORED`.
    """
    ignored_fractions, _ = find_max_iou(detected_boxes, ignore_regions, use_ioa=True)
    is_ignored = ignored_fractions >= COCO_IOU_THRESHOLDS[:, None]
    label_indices = np.where(is_ignored, IGNORED, FALSE_POSITIVE)
    _match_greedily(
        np.ascontiguousarray(detected_boxes, np.float64),
        np.ascontiguousarray(label_boxes, np.float64),
        COCO_IOU_THRESHOLDS,
        np.empty(len(label_boxes)),
        np.zeros((len(COCO_IOU_THRESHOLDS), len(label_boxes)), bool),
        label_indices,
    )
    return label_indices


@jit_kernel
def _match_greedily(
    detected_boxes: Array,
    label_boxes: Array,
    iou_thresholds: Array,
    ious: Array,
    is_label_matched: Array,
    label_indices: Array,
) -> None:
    """Assign each detection in turn to the unmatched label with the highest IoU.

    The result is written to `label_indices`. `ious` and `is_label_matched` are scratch buffers,
    and the latter must start as all false.
    """
    for detection in range(len(detected_boxes)):
        for label in range(len(label_boxes)):
            ious[label] = compute_iou(detected_boxes, detection, label_boxes, label, False)
        for row in range(len(iou_thresholds)):
            best_iou = iou_thresholds[row]
            for label in range(len(label_boxes)):
                if ious[label] >= best_iou and not is_label_matched[row, label]:
                    best_iou = ious[label]
                    label_indices[row, detection] = label
            if label_indices[row, detection] >= 0:
                is_label_matched[row, label_indices[row, detection]] = True
