"""The report that shows a model's errors and recommends what to label next."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fewparts.datasets.types import BACKGROUND_CLASS
from fewparts.evaluation.comparison import (
    COMPARISON_COLUMNS,
    COMPARISON_LEGEND,
    Comparison,
    describe_comparison,
    format_comparison_rows,
)
from fewparts.evaluation.error_analysis import (
    OutcomeType,
    PredictionOutcome,
    categorize_classifications,
    categorize_detections,
)
from fewparts.evaluation.labeling_advice import generate_labeling_advice
from fewparts.evaluation.metrics import ClassificationMetrics, DetectionMetrics
from fewparts.evaluation.recommendations import generate_recommendations
from fewparts.model import Model
from fewparts.reports.error_gallery import (
    MAX_VISIBLE_CARDS,
    SLIDER_THRESHOLDS,
    ErrorCard,
    build_error_cards,
    format_explain_command,
    sample_errors,
    shorten_image_names,
)
from fewparts.reports.inspection import build_inspection_section
from fewparts.reports.paths import shorten_path
from fewparts.reports.rendering import render_template


class _GalleryText(NamedTuple):
    title: str
    description: str


_DEFAULT_NAME = "The model"
_GALLERY_TEXTS = {
    OutcomeType.FALSE_NEGATIVE: _GalleryText(
        "False negatives", "The model did not detect these labeled objects."
    ),
    OutcomeType.FALSE_POSITIVE: _GalleryText(
        "False positives",
        "These detections are on the background, duplicate another detection, or overlap their "
        "label too little.",
    ),
    OutcomeType.MISCLASSIFICATION: _GalleryText(
        "Misclassified", "The model predicted a class that differs from the label."
    ),
    OutcomeType.MISSING_LABEL: _GalleryText(
        "Missing labels",
        "These confident detections are far from any label, so they are probably objects that "
        "nobody labeled. The scores count them as false positives.",
    ),
    OutcomeType.LOW_CONFIDENCE: _GalleryText(
        "Low confidence", "The confidence of these predictions is below the threshold."
    ),
    OutcomeType.FIXED: _GalleryText("Fixed", "Only {other_name} makes these errors."),
    OutcomeType.BROKE: _GalleryText("Broke", "Only {name} makes these errors."),
}
_DETECTION_ERROR_TYPES = (
    OutcomeType.FALSE_NEGATIVE,
    OutcomeType.FALSE_POSITIVE,
    OutcomeType.MISCLASSIFICATION,
    OutcomeType.MISSING_LABEL,
)
_CLASSIFICATION_ERROR_TYPES = (OutcomeType.MISCLASSIFICATION, OutcomeType.LOW_CONFIDENCE)
_COMPARISON_ERROR_TYPES = (OutcomeType.FIXED, OutcomeType.BROKE)


@dataclass(frozen=True, kw_only=True)
class _Gallery:
    outcome_type: OutcomeType
    title: str
    description: str
    cards: list[ErrorCard]
    error_count: int  # At any threshold, including the errors that were not sampled.


def show_errors(
    model: Model,
    scores: DetectionMetrics | ClassificationMetrics,
    comparison: Comparison | None = None,
    *,
    name: str = _DEFAULT_NAME,
) -> str:
    """Build a report of a model's metrics and errors, with a slider for the confidence threshold.

    Args:
        model: The model that was evaluated.
        scores: The result of `fewparts.evaluate` for `model`.
        comparison: The result of `fewparts.compare`, to add the differences from another model.
        name: The model's name or path. Only the last two components of a path are shown.

    Returns:
        One self-contained HTML page. It includes crops of the evaluated images.

    Raises:
        InputError: An image can no longer be read.
    """
    error_types: tuple[OutcomeType, ...]
    if isinstance(scores, DetectionMetrics):
        outcomes = categorize_detections(scores)
        error_types = _DETECTION_ERROR_TYPES
        threshold = scores.threshold
        score_key = "ap50"
        confusion_classes = [*scores.all_classes, BACKGROUND_CLASS]
        class_counts = scores.count_objects()
        inspection = build_inspection_section(scores.compute_inspection_scores())
    else:
        outcomes = categorize_classifications(scores)
        error_types = _CLASSIFICATION_ERROR_TYPES
        threshold = 0.0
        score_key = "recall"
        confusion_classes = list(scores.classes)
        class_counts = ()
        inspection = None
    if comparison:
        outcomes += comparison.changed_errors
    short_names = shorten_image_names({outcome.image_name for outcome in outcomes})
    outcomes = [
        replace(outcome, image_name=short_names[outcome.image_name]) for outcome in outcomes
    ]
    model_name = shorten_path(name)
    other_name = shorten_path(comparison.other_name) if comparison else ""
    if other_name == model_name:
        other_name = "the other model"
    outcomes_by_type = defaultdict[OutcomeType, list[PredictionOutcome]](list)
    for outcome in outcomes:
        outcomes_by_type[outcome.outcome_type].append(outcome)
    galleries = _build_galleries(
        {key: outcomes_by_type[key] for key in (*error_types, *_COMPARISON_ERROR_TYPES)},
        short_names.values(),
        model_name,
        other_name,
    )

    metrics = scores.as_dict()
    class_scores = {
        class_name: row[score_key]
        for class_name, row in metrics["classes"].items()
        if row[score_key] is not None
    }
    current_outcomes = [
        outcome
        for outcome in outcomes
        if outcome.outcome_type not in _COMPARISON_ERROR_TYPES and outcome.applies_at(threshold)
    ]
    # The recommendations already cover low scores, so the labeling advice is given no scores.
    no_scores = [None] * len(model.classes)
    advice = [
        *generate_recommendations(current_outcomes, class_scores, model.classes),
        *generate_labeling_advice(
            model.classes, model.summary.example_counts, no_scores, model.is_detector
        ),
    ]
    comparison_section = None
    if comparison:
        comparison_section = {
            "other_name": other_name,
            "conclusion": describe_comparison(comparison.as_dict(), model_name, other_name),
            "metric_name": comparison.metric_name,
            "columns": COMPARISON_COLUMNS,
            "rows": list(format_comparison_rows(comparison.as_dict())),
            "legend": COMPARISON_LEGEND,
            "galleries": [galleries[error_type] for error_type in _COMPARISON_ERROR_TYPES],
        }

    def format_command(error: PredictionOutcome) -> str | None:
        """Return the command that explains `error`, for the model that makes it."""
        if comparison and error.outcome_type is OutcomeType.FIXED:
            return format_explain_command(comparison.other_name, error)
        return format_explain_command("MODEL" if name == _DEFAULT_NAME else name, error)

    return render_template(
        "error_analysis.html",
        model_name=model_name,
        format_command=format_command,
        dataset_name=shorten_path(scores.dataset_name),
        metrics=metrics,
        class_counts=class_counts,
        inspection=inspection,
        confusion_classes=confusion_classes,
        confusion_matrix=scores.compute_confusion_matrix().tolist(),
        threshold=threshold,
        outcome_counts={
            outcome_type: _count_outcomes_per_threshold(outcomes_by_type[outcome_type])
            for outcome_type in (OutcomeType.CORRECT, *error_types)
        },
        max_visible_cards=MAX_VISIBLE_CARDS,
        galleries=[galleries[error_type] for error_type in error_types],
        advice=advice,
        comparison=comparison_section,
    )


def _build_galleries(
    errors_by_type: Mapping[OutcomeType, Sequence[PredictionOutcome]],
    all_image_names: Collection[str],
    name: str,
    other_name: str,
) -> dict[OutcomeType, _Gallery]:
    samples = {error_type: sample_errors(errors) for error_type, errors in errors_by_type.items()}
    cards = build_error_cards(
        [error for errors in samples.values() for error in errors], all_image_names
    )
    return {
        error_type: _Gallery(
            outcome_type=error_type,
            title=_GALLERY_TEXTS[error_type].title,
            description=_GALLERY_TEXTS[error_type].description.format(
                name=name, other_name=other_name
            ),
            cards=[cards[error] for error in errors],
            error_count=len(errors_by_type[error_type]),
        )
        for error_type, errors in samples.items()
    }


def _count_outcomes_per_threshold(outcomes: Sequence[PredictionOutcome]) -> list[int]:
    """Return how many `outcomes` apply at each of `SLIDER_THRESHOLDS`."""
    min_thresholds = np.sort([outcome.min_threshold for outcome in outcomes])
    max_thresholds = np.sort([outcome.max_threshold for outcome in outcomes])
    started_counts = np.searchsorted(min_thresholds, SLIDER_THRESHOLDS)
    ended_counts = np.searchsorted(max_thresholds, SLIDER_THRESHOLDS)
    return (started_counts - ended_counts).tolist()
