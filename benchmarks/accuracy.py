"""Measure accuracy, training time and memory with default settings, as the mean of three seeds."""

import itertools

import numpy as np
from harness.baseline_runner import call_baseline
from harness.cache import cache_on_disk
from harness.commands import run_fewparts
from harness.datasets import (
    CLASSIFICATION_DATASETS,
    DETECTION_DATASETS,
    get_image_paths,
    read_classification_dataset,
    read_detection_dataset,
)
from harness.models import SEEDS, compute_score, load_model, train_model
from harness.tables import Row, print_table

import fewparts
from fewparts.evaluation.metrics import DetectionMetrics
from fewparts.training.presets import TRAINING_PRESETS

# The confidence bin whose precision is reported. In a calibrated model, it equals the bin's center.
_CALIBRATION_BIN_CENTER = 0.8
_CALIBRATION_BIN_RADIUS = 0.1


def _measure_training_cost(dataset_id: str) -> tuple[float, float]:
    """Return the mean seconds and the highest peak megabytes of training, over `SEEDS`."""
    results = [train_model(dataset_id, seed=seed) for seed in SEEDS]
    mean_seconds = float(np.mean([result.seconds for result in results]))
    return mean_seconds, max(result.peak_megabytes for result in results)


def _compute_calibration_precision(metrics_by_seed: list[DetectionMetrics]) -> float:
    """Return the precision of all seeds' detections in the calibration bin."""
    outcomes = []
    for metrics in metrics_by_seed:
        detections = metrics.get_scored_detections()
        is_in_bin = (
            np.abs(detections.confidence - _CALIBRATION_BIN_CENTER) < _CALIBRATION_BIN_RADIUS
        )
        outcomes.append(detections.is_true_positive[is_in_bin])
    return float(np.concatenate(outcomes).mean())


def _measure_detector(dataset_name: str, split: str = "test", title: str | None = None) -> Row:
    dataset_id = f"frames/{dataset_name}"
    test_dataset = read_detection_dataset(dataset_name, split)
    metrics_by_seed = []
    for seed in SEEDS:
        metrics = fewparts.evaluate(load_model(dataset_id, seed=seed), test_dataset)
        assert isinstance(metrics, DetectionMetrics)
        metrics_by_seed.append(metrics)
    map50 = [metrics.as_dict()["map50"] for metrics in metrics_by_seed]
    map50_95 = [metrics.as_dict()["map50_95"] for metrics in metrics_by_seed]
    detect_result = run_fewparts(
        "detect", train_model(dataset_id).model_path, get_image_paths(test_dataset)[0]
    )
    return (
        title or dataset_name,
        np.mean(map50),
        np.ptp(map50),
        np.mean(map50_95),
        np.mean([metrics.as_dict()["count_bias"] for metrics in metrics_by_seed]),
        _compute_calibration_precision(metrics_by_seed),
        *_measure_training_cost(dataset_id),
        detect_result.peak_megabytes,
    )


def _measure_effort(effort: str) -> Row:
    """Return the mean accuracy and training time of one `--effort` over `DETECTION_DATASETS`."""
    seeds = SEEDS[:1] if effort == "thorough" else SEEDS
    # Passing no option reuses the cached default models.
    options = () if effort == "default" else ("--effort", effort)
    measurements = []
    for dataset_name, seed in itertools.product(DETECTION_DATASETS, seeds):
        training = train_model(f"frames/{dataset_name}", *options, seed=seed)
        model = fewparts.load(training.model_path)
        metrics = fewparts.evaluate(model, read_detection_dataset(dataset_name)).as_dict()
        measurements.append((metrics["map50"], metrics["map50_95"], training.seconds))
    return effort, *np.mean(measurements, axis=0)


@cache_on_disk
def compute_mobilenet_recall(dataset_name: str) -> float:
    """Return the mean recall of logistic regression on pretrained MobileNetV3-small features."""
    train_dataset = read_classification_dataset(dataset_name, "train")
    test_dataset = read_classification_dataset(dataset_name)
    predicted_class_ids = call_baseline(
        "networks.classify_with_mobilenet",
        train_paths=train_dataset.images,
        train_class_ids=train_dataset.class_ids.tolist(),
        test_paths=test_dataset.images,
    )
    is_correct = np.equal(predicted_class_ids, test_dataset.class_ids)
    recalls = [
        is_correct[test_dataset.class_ids == class_id].mean()
        for class_id in range(len(test_dataset.classes))
    ]
    return float(np.mean(recalls))


def _measure_classifier(dataset_name: str) -> Row:
    dataset_id = f"crops/{dataset_name}"
    test_dataset = read_classification_dataset(dataset_name)
    recalls = [compute_score(load_model(dataset_id, seed=seed), test_dataset) for seed in SEEDS]
    return (
        dataset_name,
        np.mean(recalls),
        np.ptp(recalls),
        compute_mobilenet_recall(dataset_name),
        *_measure_training_cost(dataset_id),
    )


def run_benchmark() -> None:
    rows = [_measure_detector(name) for name in (*DETECTION_DATASETS, "toy", "uiuc")]
    rows.append(_measure_detector("uiuc", "test-scale", "uiuc multi-scale"))
    header = (
        "dataset",
        "mAP50",
        "range",
        "mAP50:95",
        "count bias",
        f"precision at confidence {_CALIBRATION_BIN_CENTER}",
        "training s",
        "training MB",
        "detection MB",
    )
    print_table(header, rows)
    print_table(
        ("effort", "mean mAP50", "mean mAP50:95", "training s"),
        map(_measure_effort, TRAINING_PRESETS),
    )
    print_table(
        ("dataset", "mean recall", "range", "MobileNetV3-small", "training s", "training MB"),
        map(_measure_classifier, CLASSIFICATION_DATASETS),
    )
