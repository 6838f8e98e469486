"""Recommend how to reduce a model's errors on labeled data."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fewparts.evaluation.error_analysis import OutcomeType, PredictionOutcome
from fewparts.ops.boxes import get_box_areas
from fewparts.utils.text import format_count, format_truncated_list

# Errors are reported once they exceed these fractions of the labels. Lower values give more advice.
_MIN_FALSE_NEGATIVE_FRACTION = 0.15
_MIN_FALSE_POSITIVE_FRACTION = 0.15
_MIN_MISCLASSIFIED_FRACTION = 0.05
_MAX_REPORTED_CLASSES = 3


def generate_recommendations(
    outcomes: Sequence[PredictionOutcome],
    class_scores: Mapping[str, float],
    model_classes: Sequence[str],
) -> Iterator[str]:
    """Yield recommendations for end users, the most important first.

    Args:
        outcomes: The errors and correct predictions at the model's threshold.
        class_scores: The AP50 or recall of each class that has labels.
        model_classes: The model's class names.
    """
    groups = defaultdict[tuple[OutcomeType, str | None], list[PredictionOutcome]](list)
    for outcome in outcomes:
        groups[outcome.outcome_type, outcome.true_class].append(outcome)
    label_counts = Counter(outcome.true_class for outcome in outcomes if outcome.true_class)

    for name in class_scores:
        if name not in model_classes:
            misclassifications = groups[OutcomeType.MISCLASSIFICATION, name]
            yield _describe_unknown_class(name, label_counts[name], misclassifications)

    known_classes = [name for name in class_scores if name in model_classes]
    known_classes.sort(key=lambda name: class_scores[name])
    for rank, name in enumerate(known_classes[:_MAX_REPORTED_CLASSES]):
        causes = " ".join(
            _describe_class_errors(
                groups[OutcomeType.FALSE_NEGATIVE, name],
                groups[OutcomeType.MISCLASSIFICATION, name],
                label_counts[name],
            )
        )
        score = class_scores[name]
        is_weakest = rank == 0
        if not causes and not (is_weakest and score < 1):
            continue
        if is_weakest and len(known_classes) > 1:
            summary = f"{name} is the weakest class, with a score of {score:.2f}."
        else:
            summary = f"{name} scores {score:.2f}."
        yield f"{summary} {causes or 'Label more examples of it.'}"

    if missing_labels := groups[OutcomeType.MISSING_LABEL, None]:
        yield (
            f"Check {format_count(len(missing_labels), 'probable missing label')}, starting with "
            f"{_format_worst_images(missing_labels)}. A real object without a label counts as a "
            "false positive and lowers the score."
        )
    false_positives = groups[OutcomeType.FALSE_POSITIVE, None]
    if len(false_positives) > _MIN_FALSE_POSITIVE_FRACTION * label_counts.total():
        yield (
            f"The model has {format_count(len(false_positives), 'false positive')}. Add fully "
            f"labeled images of scenes like {_format_worst_images(false_positives)}, so that it "
            "learns their background."
        )


def _describe_unknown_class(
    name: str, label_count: int, misclassifications: Sequence[PredictionOutcome]
) -> str:
    text = (
        f"The model has no class {name}, so it cannot predict the "
        f"{format_count(label_count, 'object')} with that label."
    )
    if misclassifications:
        prediction_counts = Counter(error.predicted_class for error in misclassifications)
        predicted_classes = [predicted for predicted, _ in prediction_counts.most_common()]
        text += (
            f" It classifies {len(misclassifications)} of them as "
            f"{format_truncated_list(predicted_classes)}."
        )
    return (
        f"{text} Train again with examples of {name}, or rename the class if the model has it "
        "under another name."
    )


def _describe_class_errors(
    false_negatives: Sequence[PredictionOutcome],
    misclassifications: Sequence[PredictionOutcome],
    label_count: int,
) -> Iterator[str]:
    if len(false_negatives) > _MIN_FALSE_NEGATIVE_FRACTION * label_count:
        missed_boxes = np.array([error.label_box for error in false_negatives])
        median_size = np.sqrt(np.median(get_box_areas(missed_boxes)))
        yield (
            f"The model misses {len(false_negatives)} of {label_count} (false negatives), "
            f"typically {median_size:.0f} pixels across. Label more images like "
            f"{_format_worst_images(false_negatives)}."
        )
    prediction_counts = Counter(error.predicted_class for error in misclassifications)
    for predicted_class, count in prediction_counts.most_common(1):
        if count > max(_MIN_MISCLASSIFIED_FRACTION * label_count, 1):
            yield (
                f"{count} are misclassified as {predicted_class}. Label more examples of both "
                "classes, or merge them with train --rename if people confuse them too."
            )


def _format_worst_images(errors: Sequence[PredictionOutcome]) -> str:
    """Name the two images that have the most `errors`."""
    error_counts = Counter(error.image_name for error in errors)
    return " and ".join(name for name, _ in error_counts.most_common(2))
