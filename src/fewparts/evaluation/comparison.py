"""Compare two models on the same images, with confidence intervals and the errors that differ."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fewparts.errors import InputError
from fewparts.evaluation.average_precision import compute_interpolated_ap
from fewparts.evaluation.error_analysis import OutcomeType, PredictionOutcome
from fewparts.evaluation.matching import MATCH_IOU_THRESHOLD
from fewparts.evaluation.metrics import ClassificationMetrics, DetectionMetrics, nan_to_none
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import find_max_iou
from fewparts.utils.text import format_count

type Metrics = DetectionMetrics | ClassificationMetrics

_BOOTSTRAP_SAMPLE_COUNT = 400  # More samples give a steadier interval and take longer.
_MIN_BLOCK_COUNT = 5  # A class in fewer blocks of images gets no interval: it would be unreliable.
_VERDICT_TEMPLATES = {
    "better": "{name} is better than {other_name}",
    "worse": "{name} is worse than {other_name}",
    "unclear": "{name} and {other_name} do not differ significantly",
    "too few": "{name} and {other_name} cannot be ranked on so few images",
}
COMPARISON_COLUMNS = (
    "class",
    "this",
    "other",
    "change",
    "95 % interval",
    "verdict",
    "fixed",
    "broke",
)
COMPARISON_LEGEND = (
    '"fixed" counts errors that only the other model makes, and "broke" those of only this model.',
    "Compare on images that neither model was trained on.",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    """The difference between two models, as `fewparts.compare` returns it.

    Attributes:
        other_name: The name of the other model.
        metric_name: "AP50" for images with boxes, or "recall" for crops.
        classes: The dataset's class names.
        bootstrap_scores: (2, 1 + sample_count, class_count) scores of this model and of the other.
            Index 0 of the second axis is the original data. NaN marks a class without labels.
        block_counts: (class_count + 1,) number of blocks of images that contain each class, and
            last the number that contain any class.
        changed_errors: The errors that only one of the two models makes.
        other_training_image_count: How many of the images the other model was trained on, if known.
        thresholds: The confidence thresholds of this model and of the other; None for crops.
    """

    other_name: str
    metric_name: str
    classes: tuple[str, ...]
    bootstrap_scores: Array
    block_counts: Array
    changed_errors: tuple[PredictionOutcome, ...]
    other_training_image_count: int | None
    thresholds: tuple[float, float] | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the comparison as `fewparts evaluate --json` prints it under `against`.

        Returns:
            A dict with the keys `model`, `score`, `training_images`, `thresholds`, `classes` and
            `mean`. `mean` and each value of `classes` have `this`, `other`, `change`, `interval`,
            `verdict`, `fixed` and `broke`.
        """
        error_counts = Counter(
            (error.outcome_type, error.true_class or error.predicted_class)
            for error in self.changed_errors
        )
        class_rows = {
            name: _summarize_change(self.bootstrap_scores[..., index], self.block_counts[index])
            | {
                "fixed": error_counts[OutcomeType.FIXED, name],
                "broke": error_counts[OutcomeType.BROKE, name],
            }
            for index, name in enumerate(self.classes)
        }
        mean_scores = np.ma.masked_invalid(self.bootstrap_scores).mean(axis=2).filled(np.nan)
        mean_row = _summarize_change(mean_scores, self.block_counts[-1]) | {
            "fixed": sum(row["fixed"] for row in class_rows.values()),
            "broke": sum(row["broke"] for row in class_rows.values()),
        }
        return {
            "model": self.other_name,
            "score": self.metric_name,
            "training_images": self.other_training_image_count,
            "thresholds": self.thresholds and list(self.thresholds),
            "classes": class_rows,
            "mean": mean_row,
        }


def _summarize_change(bootstrap_scores: Array, block_count: int) -> dict[str, Any]:
    """Compute the change and its 95 % interval from (2, 1 + sample_count) scores."""
    these_scores, other_scores = bootstrap_scores
    changes = these_scores - other_scores
    interval = None
    verdict = "too few"
    if block_count >= _MIN_BLOCK_COUNT:
        interval = np.nanquantile(changes[1:], [0.025, 0.975]).tolist()
        lower_bound, upper_bound = interval
        if lower_bound > 0:
            verdict = "better"
        elif upper_bound < 0:
            verdict = "worse"
        else:
            verdict = "unclear"
    return {
        "this": nan_to_none(these_scores[0]),
        "other": nan_to_none(other_scores[0]),
        "change": nan_to_none(changes[0]),
        "interval": interval,
        "verdict": verdict,
    }


def describe_comparison(comparison: dict[str, Any], name: str, other_name: str) -> list[str]:
    """Return the conclusion of `Comparison.as_dict` as a sentence, and then its qualifications."""
    mean = comparison["mean"]
    sentences = []
    if mean["change"] is not None:
        verdict = _VERDICT_TEMPLATES[mean["verdict"]].format(name=name, other_name=other_name)
        sentences.append(
            f"{verdict}: mean {comparison['score']} is {mean['this']:.3f} against "
            f"{mean['other']:.3f}."
        )
    sentences.append(
        f"{name} alone makes {format_count(mean['broke'], 'error')}, and {other_name} alone makes "
        f"{mean['fixed']:,}."
    )
    if comparison["training_images"]:
        sentences.append(
            f"{other_name} was trained on {comparison['training_images']:,} of these images, so "
            "its score is too high."
        )
    if comparison["thresholds"]:
        threshold, other_threshold = comparison["thresholds"]
        sentences.append(
            f"{name} is counted at its threshold of {threshold:.2f}, against {other_threshold:.2f} "
            f"for {other_name}. AP50 covers all thresholds and weights the classes equally, so it "
            "can disagree with the counts."
        )
    return sentences


def format_comparison_rows(comparison: dict[str, Any]) -> Iterator[tuple[object, ...]]:
    """Format the result of `Comparison.as_dict` as table rows under `COMPARISON_COLUMNS`."""
    for name, row in (*comparison["classes"].items(), ("mean", comparison["mean"])):
        if row["change"] is not None:
            yield (
                name,
                f"{row['this']:.3f}",
                f"{row['other']:.3f}",
                f"{row['change']:+.3f}",
                "{:+.3f} to {:+.3f}".format(*row["interval"]) if row["interval"] else "-",
                row["verdict"],
                row["fixed"],
                row["broke"],
            )
        elif row["fixed"] or row["broke"]:  # A class with no labels can have false positives.
            yield name, "-", "-", "-", "-", "no labels", row["fixed"], row["broke"]


def compare(scores: Metrics, other: Metrics, name: str = "the other model") -> Comparison:
    """Compare two models that were evaluated on the same data.

    The 95 % intervals come from a paired bootstrap. It resamples blocks of consecutive images,
    because neighboring images have correlated errors.

    Args:
        scores: The result of `fewparts.evaluate` for this model.
        other: The result of `fewparts.evaluate` for the other model.
        name: The other model's name, for reports.

    Returns:
        The scores of both models, their bootstrap samples and the errors that differ.

    Raises:
        InputError: The two results are not from the same images.
    """
    if (
        isinstance(scores, DetectionMetrics)
        and isinstance(other, DetectionMetrics)
        and _get_image_names(scores) == _get_image_names(other)
    ):
        if not scores.count_labels().any():  # Without labels, each has its own model's classes.
            classes = tuple(dict.fromkeys((*scores.classes, *other.classes)))
            scores = replace(scores, classes=classes)
            other = replace(other, classes=classes)
        if scores.classes == other.classes:
            return _compare_detectors(scores, other, name)
    if (
        isinstance(scores, ClassificationMetrics)
        and isinstance(other, ClassificationMetrics)
        and scores.dataset.image_names == other.dataset.image_names
    ):
        return _compare_classifiers(scores, other, name)
    raise InputError(f"{name}: it was evaluated on other images; evaluate both on the same data")


def _get_image_names(metrics: DetectionMetrics) -> list[str]:
    return [matches.annotated_image.name for matches in metrics.image_matches]


def _sample_block_bootstrap(label_counts: Array) -> tuple[Array, Array]:
    """Resample blocks of consecutive images, whose length is the cube root of the image count.

    Args:
        label_counts: (image_count, class_count) number of labels.

    Returns:
        The (1 + sample_count, image_count) multiplicity of each image, in which the first row is
        all ones, and the value for `Comparison.block_counts`.
    """
    image_count = len(label_counts)
    block_ids = np.arange(image_count) // max(round(image_count ** (1 / 3)), 1)
    block_count = block_ids[-1] + 1
    block_weights = np.random.default_rng(0).multinomial(
        block_count, np.full(block_count, 1 / block_count), _BOOTSTRAP_SAMPLE_COUNT
    )
    image_weights = np.vstack([np.ones(block_count, int), block_weights])[:, block_ids]
    block_counts = [
        len(set(block_ids[counts > 0])) for counts in (*label_counts.T, label_counts.sum(axis=1))
    ]
    return image_weights, np.array(block_counts)


def _compare_detectors(
    metrics: DetectionMetrics, other_metrics: DetectionMetrics, other_name: str
) -> Comparison:
    label_counts = metrics.count_labels_per_image()
    image_weights, block_counts = _sample_block_bootstrap(label_counts)
    sampled_label_counts = image_weights @ label_counts
    return Comparison(
        other_name=other_name,
        metric_name="AP50",
        classes=metrics.classes,
        bootstrap_scores=np.array(
            [
                _compute_bootstrap_ap50(metrics, image_weights, sampled_label_counts),
                _compute_bootstrap_ap50(other_metrics, image_weights, sampled_label_counts),
            ]
        ),
        block_counts=block_counts,
        changed_errors=(
            *_find_exclusive_errors(OutcomeType.FIXED, other_metrics, metrics),
            *_find_exclusive_errors(OutcomeType.BROKE, metrics, other_metrics),
        ),
        other_training_image_count=other_metrics.training_image_count,
        thresholds=(metrics.threshold, other_metrics.threshold),
    )


def _compute_bootstrap_ap50(
    metrics: DetectionMetrics, image_weights: Array, sampled_label_counts: Array
) -> Array:
    """Return the AP50 of each bootstrap sample and class, or NaN where there are no labels."""
    scored = metrics.get_scored_detections()
    detection_counts = [matches.get_scored_mask().sum() for matches in metrics.image_matches]
    image_indices = np.repeat(np.arange(len(detection_counts)), detection_counts)
    ranking = np.argsort(-scored.confidence, stable=True)
    ap50 = np.full(sampled_label_counts.shape, np.nan)
    for class_id, class_name in enumerate(metrics.classes):
        rows = ranking[scored.class_names[ranking] == class_name]
        for sample_index in np.flatnonzero(sampled_label_counts[:, class_id]):
            is_true_positive = np.repeat(
                scored.is_true_positive[rows], image_weights[sample_index, image_indices[rows]]
            )
            ap50[sample_index, class_id] = compute_interpolated_ap(
                is_true_positive, sampled_label_counts[sample_index, class_id]
            )
    return ap50


def _find_exclusive_errors(
    outcome_type: OutcomeType, metrics: DetectionMetrics, reference: DetectionMetrics
) -> Iterator[PredictionOutcome]:
    """Yield the false negatives and false positives that `metrics` has and `reference` does not.

    Each model is taken at its own threshold.
    """
    for matches, reference_matches in zip(
        metrics.image_matches, reference.image_matches, strict=True
    ):
        image = matches.annotated_image
        assert image.image is not None
        make_error = partial(
            PredictionOutcome, outcome_type=outcome_type, image_name=image.name, image=image.image
        )
        missed_labels = np.setdiff1d(
            reference_matches.get_detected_labels(reference.threshold),
            matches.get_detected_labels(metrics.threshold),
        )
        for label_index in missed_labels:
            yield make_error(
                true_class=metrics.classes[image.class_ids[label_index]],
                label_box=image.boxes[label_index],
            )
        # A false positive on a missed label is the same error as that false negative.
        reference_false_positives = reference_matches.get_false_positives(reference.threshold)
        explained_boxes = np.vstack([reference_false_positives.xyxy, image.boxes[missed_labels]])
        false_positives = matches.get_false_positives(metrics.threshold)
        ious, _ = find_max_iou(false_positives.xyxy, explained_boxes)
        exclusive = false_positives[ious < MATCH_IOU_THRESHOLD]
        for box, class_name in zip(exclusive.xyxy, exclusive.class_name, strict=True):
            yield make_error(predicted_class=class_name, detected_box=box)


def _compare_classifiers(
    metrics: ClassificationMetrics, other_metrics: ClassificationMetrics, other_name: str
) -> Comparison:
    dataset = metrics.dataset
    true_classes = metrics.true_classes
    one_hot_labels = np.eye(len(dataset.classes), dtype=int)[dataset.class_ids]
    image_weights, block_counts = _sample_block_bootstrap(one_hot_labels)
    is_correct = np.array(metrics.predicted_classes, object) == true_classes
    is_other_correct = np.array(other_metrics.predicted_classes, object) == true_classes
    with np.errstate(invalid="ignore"):  # A class that is absent from a sample gets NaN.
        recalls = [
            (image_weights * mask) @ one_hot_labels / (image_weights @ one_hot_labels)
            for mask in (is_correct, is_other_correct)
        ]
    image_names = dataset.image_names
    changed_errors = []
    for index in np.flatnonzero(is_correct != is_other_correct):
        failing_metrics = other_metrics if is_correct[index] else metrics
        changed_errors.append(
            PredictionOutcome(
                outcome_type=OutcomeType.FIXED if is_correct[index] else OutcomeType.BROKE,
                image_name=image_names[index],
                image=dataset.images[index],
                true_class=true_classes[index],
                predicted_class=failing_metrics.predicted_classes[index],
            )
        )
    return Comparison(
        other_name=other_name,
        metric_name="recall",
        classes=dataset.classes,
        bootstrap_scores=np.array(recalls),
        block_counts=block_counts,
        changed_errors=tuple(changed_errors),
        other_training_image_count=other_metrics.training_image_count,
    )
