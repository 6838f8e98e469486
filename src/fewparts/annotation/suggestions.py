"""Model assistance for labeling: suggested boxes, a box at a click, and likely label errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from fewparts.datasets.types import AnnotatedImage
from fewparts.detections import Detections, drop_secondary_classes
from fewparts.evaluation.match_table import MatchTable
from fewparts.inference.box_head import compute_objectness_logits, predict_boxes
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.ops.boxes import (
    clip_boxes,
    cxcywh_to_xyxy,
    find_max_iou,
    get_box_areas,
    get_box_centers,
    get_box_sizes,
)
from fewparts.ops.pyramid import build_pyramid, drop_octaves

# The lowest value of the page's confidence slider.
_MIN_SUGGESTION_CONFIDENCE = 0.05
_MIN_SUGGESTION_SIZE_PIXELS = 1

# A click is tried with this many box sizes, each at these center offsets (in box sizes).
_CANDIDATE_SIZE_COUNT = 12
_CANDIDATE_OFFSETS = np.array([(x, y) for x in (-0.2, 0, 0.2) for y in (-0.2, 0, 0.2)])
_REFINEMENT_PASS_COUNT = 2
_MIN_REFINED_SIZE_PIXELS = 2
# The assumed standard deviation of a click around the object's center, in box sizes.
_CLICK_OFFSET_STD = 0.15
# A candidate with a higher IoU with an existing box loses this much of its objectness logit.
_DUPLICATE_IOU = 0.5
_DUPLICATE_LOGIT_PENALTY = 10

# A detection confirms a label from this IoU and this confidence.
_CONFIRMATION_IOU = 0.4
_CONFIRMATION_CONFIDENCE = 0.15
# An unlabeled detection is reported from this confidence.
_MISSING_LABEL_CONFIDENCE = 0.7


def suggest_boxes(model: Model, pixels: Array) -> Detections:
    """Detect objects down to a low confidence, and keep only the top class of each box."""
    detections = drop_secondary_classes(model.detect(pixels, _MIN_SUGGESTION_CONFIDENCE, threads=1))
    visible_sizes = get_box_sizes(clip_boxes(detections.xyxy, *pixels.shape[:2]))
    return detections[visible_sizes.min(axis=1) >= _MIN_SUGGESTION_SIZE_PIXELS]


def predict_box_at_point(
    model: Model,
    pixels: Array,
    point: Sequence[float],
    reference_boxes: Array,
    existing_boxes: Array,
) -> tuple[Array, int]:
    """Predict the box of the object that the user clicked.

    Candidates of several sizes are placed around the point and refined by box regression. The one
    with the best objectness wins, after penalties for being off-center or a duplicate.

    Args:
        model: A detection model.
        pixels: The image, uint8 (height, width) or (height, width, 3).
        point: The click's (x, y) in pixels.
        reference_boxes: Labeled boxes whose sizes the candidates take, xyxy (count, 4), count > 0.
        existing_boxes: The boxes that are already on this image, xyxy (count, 4).

    Returns:
        The xyxy box of shape (4,), and the index of its class in `model.classes`.
    """
    pipeline = model.pipeline
    downscale_factor = 1 << pipeline.skipped_octaves
    pyramid = drop_octaves(
        build_pyramid(pixels, pipeline.plane_count, "frame"), pipeline.skipped_octaves
    )
    click = np.divide(point, downscale_factor)

    size_ranks = np.linspace(0, len(reference_boxes) - 1, _CANDIDATE_SIZE_COUNT).astype(int)
    typical_sizes = get_box_sizes(reference_boxes)[
        np.argsort(get_box_areas(reference_boxes))[size_ranks]
    ]
    box_sizes = np.repeat(typical_sizes, len(_CANDIDATE_OFFSETS), axis=0) / downscale_factor
    offsets = np.tile(_CANDIDATE_OFFSETS, (_CANDIDATE_SIZE_COUNT, 1))
    boxes = clip_boxes(
        cxcywh_to_xyxy(click + offsets * box_sizes, box_sizes), pyramid.height, pyramid.width
    )

    for _ in range(_REFINEMENT_PASS_COUNT):
        logits, refined_boxes = predict_boxes(
            pipeline.classifier, pyramid, boxes, pipeline.context_scale
        )
        shorter_sides = get_box_sizes(refined_boxes).min(axis=1, keepdims=True) * downscale_factor
        boxes = np.where(shorter_sides >= _MIN_REFINED_SIZE_PIXELS, refined_boxes, boxes)

    objectness_logits, class_probabilities = compute_objectness_logits(logits)
    click_offsets = (get_box_centers(boxes) - click) / np.maximum(get_box_sizes(boxes), 1e-3)
    offset_penalties = (click_offsets**2).sum(axis=1) / (2 * _CLICK_OFFSET_STD**2)
    existing_ious, _ = find_max_iou(boxes * downscale_factor, existing_boxes)
    duplicate_penalties = _DUPLICATE_LOGIT_PENALTY * (existing_ious > _DUPLICATE_IOU)
    best_index = int((objectness_logits - offset_penalties - duplicate_penalties).argmax())
    return boxes[best_index] * downscale_factor, int(class_probabilities[best_index].argmax())


class LabelIssueType(StrEnum):
    """How the model disagrees with the labels. The page uses these values."""

    MISSING_LABEL = "missing_label"  # A confident detection has no label.
    WRONG_CLASS = "wrong_class"  # A labeled object is detected as another class.
    NOT_DETECTED = "not_detected"  # A labeled object is not detected.


@dataclass(frozen=True, kw_only=True)
class LabelIssue:
    """A possible labeling error. The review lists a higher `priority` first."""

    issue_type: LabelIssueType
    xyxy: list[float]
    labeled_class: str | None = None
    predicted_class: str | None = None
    confidence: float | None = None
    priority: float


def find_label_issues(
    model: Model, pixels: Array, labels: AnnotatedImage, class_names: Sequence[str]
) -> list[LabelIssue]:
    """Compare the model's detections with the labels of one finished image.

    Args:
        model: A detection model.
        pixels: The image.
        labels: The image's labels.
        class_names: The names for `labels.class_ids`, as the model spells them.
    """
    detections = suggest_boxes(model, pixels)
    predicted_classes = detections.class_name
    confidences = detections.confidence.tolist()
    match_table = MatchTable(labels, detections, iou_threshold=_CONFIRMATION_IOU)

    is_unlabeled = match_table.get_unannotated_mask(exclude_rejected=True)
    is_confident = detections.confidence >= _MISSING_LABEL_CONFIDENCE
    issues = [
        LabelIssue(
            issue_type=LabelIssueType.MISSING_LABEL,
            xyxy=detections.xyxy[index].tolist(),
            predicted_class=predicted_classes[index],
            confidence=confidences[index],
            priority=confidences[index],
        )
        for index in np.flatnonzero(is_unlabeled & is_confident)
    ]

    nearest = match_table.nearest_detections
    for label_index, xyxy in enumerate(labels.boxes.tolist()):
        labeled_class = class_names[labels.class_ids[label_index]]
        index = nearest.indices[label_index]
        if not nearest.is_match[label_index] or confidences[index] < _CONFIRMATION_CONFIDENCE:
            issue = LabelIssue(
                issue_type=LabelIssueType.NOT_DETECTED,
                xyxy=xyxy,
                labeled_class=labeled_class,
                # Below every missing label.
                priority=0.5 * (1 - float(nearest.ious[label_index])),
            )
            issues.append(issue)
        elif predicted_classes[index] != labeled_class:
            issue = LabelIssue(
                issue_type=LabelIssueType.WRONG_CLASS,
                xyxy=xyxy,
                labeled_class=labeled_class,
                predicted_class=predicted_classes[index],
                confidence=confidences[index],
                priority=1 + confidences[index],  # Above every missing label.
            )
            issues.append(issue)
    return issues
