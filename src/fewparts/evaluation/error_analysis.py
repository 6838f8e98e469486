"""Categorize a model's predictions, each with the range of thresholds at which it applies."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np

from fewparts.evaluation.match_table import ImageMatches
from fewparts.evaluation.metrics import ClassificationMetrics, DetectionMetrics
from fewparts.images.reading import ImageLike
from fewparts.kernels.arrays import Array

# The confidence from which an unannotated detection is reported as a probable missing label. A
# lower value finds more missing labels, and mistakes more false positives for them.
MISSING_LABEL_MIN_CONFIDENCE = 0.6
_NEARBY_LABEL_MIN_IOU = 0.1  # A false positive is shown with a label that it overlaps by more.


class OutcomeType(StrEnum):
    """The category of a prediction or of a label."""

    CORRECT = "correct"
    FALSE_NEGATIVE = "false_negative"
    FALSE_POSITIVE = "false_positive"
    MISCLASSIFICATION = "misclassification"
    MISSING_LABEL = "missing_label"  # A confident false positive far from any annotation.
    LOW_CONFIDENCE = "low_confidence"  # A crop's prediction is below the threshold.
    FIXED = "fixed"  # In a comparison, an error that only the other model makes.
    BROKE = "broke"  # In a comparison, an error that only this model makes.


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictionOutcome:
    """An error or a correct prediction, which applies within a range of confidence thresholds.

    Attributes:
        outcome_type: The category.
        min_threshold: The exclusive lower end of the range.
        max_threshold: The inclusive upper end of the range.
        image_name: The name that reports show for the image.
        image: The image, or its path.
        true_class: The label's class, unless this is a false positive.
        predicted_class: The prediction's class, unless this is a false negative.
        label_box: The xyxy box of the label, if one is involved.
        detected_box: The xyxy box of the detection, if one is involved.
    """

    outcome_type: OutcomeType
    min_threshold: float = 0
    max_threshold: float = 1
    image_name: str
    image: ImageLike
    true_class: str | None = None
    predicted_class: str | None = None
    label_box: Array | None = None
    detected_box: Array | None = None

    def applies_at(self, threshold: float) -> bool:
        """Return whether this outcome occurs at the confidence threshold `threshold`."""
        return self.min_threshold < threshold <= self.max_threshold


def categorize_detections(metrics: DetectionMetrics) -> list[PredictionOutcome]:
    """List the outcomes of a detector's labels and detections.

    At any threshold, each label is correct, misclassified or a false negative. Each remaining
    detection is a false positive or a probable missing label. A dataset with no boxes states that
    it has no objects, so it has no missing labels.
    """
    has_labels = bool(metrics.count_labels().any())
    return [
        outcome
        for matches in metrics.image_matches
        for outcome in _categorize_image(matches, metrics.classes, has_labels)
        if outcome.max_threshold > outcome.min_threshold
    ]


def _categorize_image(
    matches: ImageMatches, classes: tuple[str, ...], may_lack_labels: bool
) -> Iterator[PredictionOutcome]:
    """Yield one image's outcomes, including some whose threshold range is empty."""
    image = matches.annotated_image
    assert image.image is not None
    make_outcome = partial(PredictionOutcome, image_name=image.name, image=image.image)
    detections = matches.detections
    predicted_classes = detections.class_name
    confidences = detections.confidence.tolist()
    true_classes = [classes[class_id] for class_id in image.class_ids]
    nearest_labels = matches.nearest_labels
    unannotated_mask = matches.get_unannotated_mask() & may_lack_labels

    # For each label, the confidence of its true positive and of its best wrong-class detection.
    correct_confidences = [0.0] * len(true_classes)
    wrong_confidences = [0.0] * len(true_classes)
    for index in np.flatnonzero(matches.get_true_positive_mask()).tolist():
        correct_confidences[matches.label_indices[index]] = confidences[index]

    # Detections are in descending order of confidence.
    for index, label_index, is_scored in matches.iter_unmatched_detections(classes):
        max_threshold = confidences[index]
        if (
            label_index is not None
            and predicted_classes[index] != true_classes[label_index]
            and not wrong_confidences[label_index]
        ):
            # While the correct class is below the threshold, this is one misclassification and
            # not a false negative plus a false positive.
            wrong_confidences[label_index] = confidences[index]
            max_threshold = min(max_threshold, correct_confidences[label_index])
            yield make_outcome(
                outcome_type=OutcomeType.MISCLASSIFICATION,
                min_threshold=correct_confidences[label_index],
                max_threshold=confidences[index],
                true_class=true_classes[label_index],
                predicted_class=predicted_classes[index],
                label_box=image.boxes[label_index],
                detected_box=detections.xyxy[index],
            )
        if not is_scored:
            continue
        if unannotated_mask[index] and max_threshold >= MISSING_LABEL_MIN_CONFIDENCE:
            outcome_type = OutcomeType.MISSING_LABEL
        else:
            outcome_type = OutcomeType.FALSE_POSITIVE
        has_nearby_label = nearest_labels.ious[index] > _NEARBY_LABEL_MIN_IOU
        yield make_outcome(
            outcome_type=outcome_type,
            max_threshold=max_threshold,
            predicted_class=predicted_classes[index],
            label_box=image.boxes[nearest_labels.indices[index]] if has_nearby_label else None,
            detected_box=detections.xyxy[index],
        )

    for label_index, true_class in enumerate(true_classes):
        yield make_outcome(
            outcome_type=OutcomeType.CORRECT,
            max_threshold=correct_confidences[label_index],
            true_class=true_class,
            predicted_class=true_class,
        )
        yield make_outcome(
            outcome_type=OutcomeType.FALSE_NEGATIVE,
            min_threshold=max(correct_confidences[label_index], wrong_confidences[label_index]),
            true_class=true_class,
            label_box=image.boxes[label_index],
        )


def categorize_classifications(metrics: ClassificationMetrics) -> list[PredictionOutcome]:
    """List two outcomes per crop: one for thresholds up to its confidence, and one above it.

    The first is correct or a misclassification, and the second is low confidence.
    """
    outcomes = []
    rows = zip(
        metrics.dataset.images,
        metrics.true_classes,
        metrics.predicted_classes,
        metrics.confidence.tolist(),
        strict=True,
    )
    for index, (image, true_class, predicted_class, confidence) in enumerate(rows):
        make_outcome = partial(
            PredictionOutcome,
            image_name=str(image) if isinstance(image, str | os.PathLike) else f"crop {index}",
            image=image,
            true_class=true_class,
            predicted_class=predicted_class,
        )
        is_correct = predicted_class == true_class
        outcomes += [
            make_outcome(
                outcome_type=OutcomeType.CORRECT if is_correct else OutcomeType.MISCLASSIFICATION,
                min_threshold=-1,  # So that it applies at a threshold of 0.
                max_threshold=confidence,
            ),
            make_outcome(outcome_type=OutcomeType.LOW_CONFIDENCE, min_threshold=confidence),
        ]
    return outcomes
