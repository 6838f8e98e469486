"""Find the stage of the pipeline at which an object was lost.

The texts appear in reports. They call the proposal generator "the proposal stage", and the
prefilter and the classifier together "the classifier stage".
"""

from typing import NamedTuple

import numpy as np

from fewparts.evaluation.matching import MATCH_IOU_THRESHOLD
from fewparts.inference.pipeline import Pipeline
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.proposals.levels import windows_to_boxes
from fewparts.inference.records import RawDetections
from fewparts.inference.trace import Trace
from fewparts.kernels.arrays import Array
from fewparts.kernels.workspace import run_with_workspace
from fewparts.ops.boxes import find_max_iou, get_box_areas
from fewparts.utils.text import format_distinct_numbers

_MIN_COVERING_IOU = 0.35  # From this IoU on, a window or proposal counts as covering the object.
_MAX_SIZE_RATIO = 1.25  # A window can detect objects this many times smaller or larger than itself.

_DETECTED = "found"
_REJECTED_BY_CASCADE = "rejected by the proposal stage"
_REJECTED_BY_CLASSIFIER = "rejected by the classifier stage"
_SUPPRESSED = "merged with a neighbor"
_MISLOCALIZED = "poorly localized"
_TOO_SMALL = "too small"
_TOO_LARGE = "too large"

_LABEL_SIMILAR_REMEDY = "label more like it and train again"
_LABEL_SHAPE_REMEDY = "label more of this shape and train again"


class MissDiagnosis(NamedTuple):
    """The outcome for one object.

    Attributes:
        stage: A short label for the outcome.
        reason: Full sentences that give the cause and, if the object was missed, a remedy.
    """

    stage: str
    reason: str


def diagnose_miss(
    pipeline: Pipeline, trace: Trace, box: Array, classes: tuple[str, ...]
) -> MissDiagnosis:
    """Determine whether an object was detected and, if not, at which stage it was lost.

    Args:
        pipeline: The pipeline that filled `trace`.
        trace: A trace with window maps.
        box: The object's (1, 4) box, in the pixels of `trace.pyramid`.
        classes: The model's class names.
    """
    detections = trace.detections
    (detection_iou,), (detection_index,) = find_max_iou(box, detections.xyxy)
    if detection_iou >= MATCH_IOU_THRESHOLD:
        class_name = classes[detections.class_id[detection_index]]
        confidence = detections.confidence[detection_index]
        reason = f"It passed both stages as {class_name}, at a confidence of {confidence:.2f}."
        return MissDiagnosis(_DETECTED, reason)

    candidate_ious, _ = find_max_iou(trace.candidates["xyxy"], box)
    covering_indices = np.flatnonzero(candidate_ious >= _MIN_COVERING_IOU)
    if not len(covering_indices):
        if not _is_covered(box, trace.proposal_boxes):
            return _diagnose_missing_proposal(pipeline.proposal_generator, trace, box)
        cause = "It was proposed, but the classifier stage rejected it or moved the box off it"
        return _make_diagnosis(_REJECTED_BY_CLASSIFIER, cause, _LABEL_SIMILAR_REMEDY)

    # Postprocess the best covering candidate on its own, so that NMS cannot remove it.
    best_index = covering_indices[trace.candidates["objectness_logit"][covering_indices].argmax()]
    records = run_with_workspace(
        pipeline.postprocess_candidates,
        trace.candidates[[best_index]],
        trace.class_probabilities[[best_index]],
        0.0,
    )
    unsuppressed = RawDetections.from_records(records)
    confidence = unsuppressed.confidence.max(initial=0)
    if confidence < pipeline.threshold:
        confidence_text, threshold_text = format_distinct_numbers(confidence, pipeline.threshold)
        cause = (
            f"It was proposed, but the classifier stage gave it a confidence of "
            f"{confidence_text}, under the threshold of {threshold_text}"
        )
        return _make_diagnosis(_REJECTED_BY_CLASSIFIER, cause, _LABEL_SIMILAR_REMEDY)
    prefix = f"It passed both stages, at a confidence of {confidence:.2f}, but"
    if find_max_iou(unsuppressed.xyxy, box)[0].max() >= MATCH_IOU_THRESHOLD:
        cause = f"{prefix} an overlapping, more confident box suppressed it"
        return _make_diagnosis(_SUPPRESSED, cause, "label more objects this close together")
    iou_text, required_text = format_distinct_numbers(detection_iou, MATCH_IOU_THRESHOLD)
    cause = f"{prefix} its overlap (IoU) with your box is {iou_text}, under {required_text}"
    return _make_diagnosis(_MISLOCALIZED, cause, _LABEL_SHAPE_REMEDY)


def _diagnose_missing_proposal(
    generator: ProposalGenerator, trace: Trace, box: Array
) -> MissDiagnosis:
    """Determine why no proposal covers `box`."""
    if _is_covered(box, trace.window_boxes):
        cause = "The proposal stage detected it, but merged it with a higher-scoring box nearby"
        return _make_diagnosis(_SUPPRESSED, cause, _LABEL_SIMILAR_REMEDY)

    tree_count = max(len(detector.cascade.leaf_values) for detector in generator.detectors)
    for window_map in trace.window_maps or []:
        # The added axis gives each (y, x) row the level index 0.
        positive_windows = np.argwhere(window_map.trees_passed[None] == tree_count)
        if _is_covered(box, windows_to_boxes(np.array([window_map.level]), positive_windows)):
            cause = "The proposal stage detected it, but moved the box off it"
            return _make_diagnosis(_MISLOCALIZED, cause, _LABEL_SHAPE_REMEDY)

    anchor_areas = _compute_anchor_areas(generator)
    box_area = get_box_areas(box)[0]
    size_ratio = np.sqrt(min(anchor_areas) / box_area)
    if size_ratio > _MAX_SIZE_RATIO:
        cause = f"The proposal stage's smallest window is {size_ratio:.1f} times its size"
        remedy = "label some this small and train again, or raise --scale"
        return _make_diagnosis(_TOO_SMALL, cause, remedy)
    size_ratio = np.sqrt(box_area / max(anchor_areas))
    if size_ratio > _MAX_SIZE_RATIO:
        cause = f"It is {size_ratio:.1f} times the size of the proposal stage's largest window"
        remedy = "label some this large and train again, or lower --scale"
        return _make_diagnosis(_TOO_LARGE, cause, remedy)
    cause = "The proposal stage rejected every window here, so the classifier stage did not see it"
    return _make_diagnosis(_REJECTED_BY_CASCADE, cause, _LABEL_SIMILAR_REMEDY)


def _compute_anchor_areas(generator: ProposalGenerator) -> list[float]:
    """Return the area of every detector's anchor box at each of its scales, in pixels."""
    areas = []
    for detector in generator.detectors:
        for scale_index in detector.scale_indices:
            scale = generator.features.scales[scale_index]
            area = scale.box_width * scale.box_height * 4**scale.octave
            areas.append(area * np.prod(detector.box_scale))
    return areas


def _is_covered(box: Array, other_boxes: Array) -> bool:
    """Return whether any of `other_boxes` covers the object in the (1, 4) `box`."""
    (iou,), _ = find_max_iou(box, other_boxes)
    return bool(iou >= _MIN_COVERING_IOU)


def _make_diagnosis(stage: str, cause: str, remedy: str) -> MissDiagnosis:
    """Phrase the remedy as a condition, because the user's box may contain no object."""
    return MissDiagnosis(stage, f"{cause}. If there is an object here, {remedy}.")
