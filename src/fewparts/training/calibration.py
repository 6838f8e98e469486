"""Confidence calibration and threshold selection for a detector, on its validation detections."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from fewparts.datasets.types import AnnotatedImage
from fewparts.detections import Detections
from fewparts.evaluation.metrics import DetectionMetrics, compute_detection_metrics
from fewparts.inference.calibration import Calibration
from fewparts.inference.pipeline import Pipeline
from fewparts.kernels.arrays import Array

# The points are (confidence threshold, precision, recall).
type PrecisionRecallCurve = tuple[tuple[float, float, float], ...]

UNCALIBRATED_THRESHOLD = 0.5  # The confidence threshold in the absence of any evidence.

# Platt scaling is regularized toward a slope below 1, because the model is a little overconfident,
# and toward offsets of 0. Each prior's strength is comparable to a number of boxes.
_PRIOR_SLOPE = 0.8
_SLOPE_PRIOR_STRENGTH = 3.0
_OFFSET_PRIOR_STRENGTH = _SLOPE_PRIOR_STRENGTH / 10
_CLASS_OFFSET_PRIOR_STRENGTH = 4.0  # A few dozen boxes of a class outweigh it.
_SLOPE_BOUNDS = (0.1, 4)
_OFFSET_BOUNDS = (-20, 20)
# The many boxes below this confidence would dominate the fit in a range that users never see.
_MIN_CALIBRATION_CONFIDENCE = 0.02
_CURVE_INTERVAL_COUNT = 20
_MIN_THRESHOLD = 0.2
PRIOR_CALIBRATION = Calibration(_PRIOR_SLOPE)
# On the training images, the thresholds within this fraction of the best F1 score count as equal.
_NEAR_BEST_F1_FRACTION = 0.97
# Rescoring a box with a lower confidence takes time and hardly changes the accuracy.
_MIN_RESCORED_CONFIDENCE = 0.06
_MIN_RESCORED_LOGIT = -4.0


@dataclass(frozen=True, kw_only=True)
class ValidationResult:
    """What the validation images show about a detector.

    Attributes:
        calibration: The map from the validation model's confidence to a probability.
        threshold: The default confidence threshold, after calibration.
        ap50_scores: Each class's AP50, or None for a class with no validation label.
        confusion_matrix: The counts at `threshold`, as in `Summary`.
        precision_recall_curve: The curve after calibration, as in `Summary`.
    """

    calibration: Calibration
    threshold: float
    ap50_scores: tuple[float | None, ...]
    confusion_matrix: tuple[tuple[int, ...], ...]
    precision_recall_curve: PrecisionRecallCurve

    @property
    def has_true_positives(self) -> bool:
        """Whether any validation object was detected, without which `threshold` has no basis."""
        return any(recall for _, _, recall in self.precision_recall_curve)


def calibrate_on_validation(
    classes: tuple[str, ...], images: list[AnnotatedImage], detections: list[Detections]
) -> ValidationResult:
    """Fit a calibration and a threshold to `detections`, which has one entry for each image."""
    if not any(len(image.boxes) for image in images):
        return ValidationResult(
            calibration=PRIOR_CALIBRATION,
            threshold=UNCALIBRATED_THRESHOLD,
            ap50_scores=(None,) * len(classes),
            confusion_matrix=(),
            precision_recall_curve=(),
        )
    metrics = compute_detection_metrics(classes, images, detections, 0)
    confidence, is_true_positive, class_names = metrics.get_scored_detections()
    class_ids = np.array([classes.index(name) for name in class_names], int)
    is_fitted = confidence > _MIN_CALIBRATION_CONFIDENCE
    calibration = fit_calibration(
        confidence[is_fitted], is_true_positive[is_fitted], class_ids[is_fitted], len(classes)
    )
    curve = compute_precision_recall_curve(
        calibration(confidence, class_ids), is_true_positive, int(metrics.count_labels().sum())
    )
    calibrated_matches = tuple(
        replace(matches, detections=_calibrate_detections(matches.detections, calibration))
        for matches in metrics.image_matches
    )
    metrics = replace(metrics, image_matches=calibrated_matches, threshold=select_threshold(curve))
    return ValidationResult(
        calibration=calibration,
        threshold=metrics.threshold,
        ap50_scores=tuple(row["ap50"] for row in metrics.as_dict()["classes"].values()),
        confusion_matrix=tuple(map(tuple, metrics.compute_confusion_matrix().tolist())),
        precision_recall_curve=curve,
    )


def _calibrate_detections(detections: Detections, calibration: Calibration) -> Detections:
    return replace(detections, confidence=calibration(detections.confidence, detections.class_id))


def fit_calibration(
    confidence: Array, is_true_positive: Array, class_ids: Array, class_count: int
) -> Calibration:
    """Fit Platt scaling on the logit of `confidence`, with an additional offset for each class.

    The three arrays have one element for each detection.
    """
    logits = logit(confidence.astype(float).clip(1e-6, 1 - 1e-6))
    # The parameter vector is (slope, offset, *class_offsets).
    prior_means = np.array([_PRIOR_SLOPE, 0] + [0] * class_count)
    prior_strengths = np.array(
        [_SLOPE_PRIOR_STRENGTH, _OFFSET_PRIOR_STRENGTH]
        + [_CLASS_OFFSET_PRIOR_STRENGTH] * class_count
    )

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        slope, offset = parameters[:2]
        class_offsets = parameters[2:]
        calibrated_logits = slope * logits + offset + class_offsets[class_ids]
        margins = np.where(is_true_positive, calibrated_logits, -calibrated_logits)
        loss = np.logaddexp(0, -margins).sum()
        errors = expit(calibrated_logits) - is_true_positive
        class_errors = np.bincount(class_ids, errors, class_count)
        gradient = np.array([errors @ logits, errors.sum(), *class_errors])
        deviations = parameters - prior_means
        return loss + prior_strengths @ deviations**2, gradient + 2 * prior_strengths * deviations

    bounds = [_SLOPE_BOUNDS] + [_OFFSET_BOUNDS] * (1 + class_count)
    result = minimize(compute_loss_and_gradient, prior_means, jac=True, bounds=bounds)
    slope, offset, *class_offsets = result.x.round(4).tolist()
    return Calibration(slope, offset, tuple(class_offsets))


def compute_precision_recall_curve(
    confidence: Array, is_true_positive: Array, label_count: int
) -> PrecisionRecallCurve:
    """Return a point for each multiple of 0.05 below 1 that some detection's confidence reaches."""
    points = []
    for index in range(1, _CURVE_INTERVAL_COUNT):
        threshold = index / _CURVE_INTERVAL_COUNT
        is_correct = is_true_positive[confidence >= threshold]
        if len(is_correct) and label_count:
            precision = float(is_correct.mean())
            recall = float(is_correct.sum() / label_count)
            points.append((threshold, precision, recall))
    return tuple(points)


def select_threshold(curve: PrecisionRecallCurve) -> float:
    """Return the threshold on `curve` that counts the objects best, from 0.2 to the best for F1.

    With calibrated confidence, F1 peaks at half of its best value. That estimate has less variance
    than the threshold at which a few validation images happen to peak. Precision usually exceeds
    recall there, so the count is too low, and a lower threshold is taken if it counts better.
    """
    f1_scores = _compute_f1_scores(curve)
    f1_threshold = round(max(max(f1_scores.values(), default=1) / 2, _MIN_THRESHOLD), 2)
    if not f1_scores:
        return f1_threshold
    # Recall divided by precision is the number of detections divided by the number of labels.
    thresholds, count_ratios = np.transpose(
        [(threshold, recall / precision) for threshold, precision, recall in curve if recall]
    )
    candidates = np.arange(round(100 * f1_threshold), round(100 * _MIN_THRESHOLD) - 1, -1) / 100
    count_errors = np.abs(np.interp(candidates, thresholds, count_ratios) - 1)
    return float(candidates[count_errors.argmin()])  # The highest of those that count equally well.


def select_training_threshold(metrics: DetectionMetrics) -> float | None:
    """Return a threshold from a model's results on its own training images.

    Confidence is optimistic there, and a range of thresholds scores about equally well. This is the
    middle of that range, below `UNCALIBRATED_THRESHOLD`. It is None if no label is detected.
    """
    confidence, is_true_positive, _ = metrics.get_scored_detections()
    label_count = int(metrics.count_labels().sum())
    curve = compute_precision_recall_curve(confidence, is_true_positive, label_count)
    f1_scores = _compute_f1_scores(
        tuple(point for point in curve if point[0] <= UNCALIBRATED_THRESHOLD)
    )
    if not f1_scores:
        return None
    min_score = _NEAR_BEST_F1_FRACTION * max(f1_scores.values())
    thresholds = [threshold for threshold, score in f1_scores.items() if score >= min_score]
    return thresholds[len(thresholds) // 2]


def limit_rescoring(pipeline: Pipeline) -> Pipeline:
    """Return the calibrated `pipeline` with a rescorer that skips boxes of low confidence."""
    if pipeline.rescorer is None:
        return pipeline
    calibration = pipeline.calibration
    min_confidence = min(_MIN_RESCORED_CONFIDENCE, pipeline.threshold / 3)
    min_logit = float(logit(min_confidence) - calibration.offset) / calibration.slope
    min_logit = round(max(min_logit, _MIN_RESCORED_LOGIT), 3)
    return replace(pipeline, rescorer=replace(pipeline.rescorer, min_objectness_logit=min_logit))


def _compute_f1_scores(curve: PrecisionRecallCurve) -> dict[float, float]:
    """Return the F1 score at each threshold of `curve` that has a true positive."""
    return {
        threshold: 2 * precision * recall / (precision + recall)
        for threshold, precision, recall in curve
        if recall
    }
