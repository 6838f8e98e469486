"""Compare with detectors trained on the same images: two pretrained networks, and dlib's HOG.

The networks need a GPU.
"""

from typing import Any

import numpy as np
from harness.baseline_runner import call_baseline
from harness.cache import cache_on_disk
from harness.datasets import (
    CORE_DETECTION_DATASETS,
    DETECTION_DATASETS,
    read_detection_dataset,
    read_images,
)
from harness.models import SEEDS, compute_score, load_model
from harness.tables import print_table
from harness.timing import measure_detection_ms, pin_to_cores

from fewparts.datasets.types import DetectionDataset
from fewparts.detections import Detections
from fewparts.evaluation.metrics import compute_detection_metrics

_BACKBONE_NAMES = ("ResNet-50", "DINOv2-small")
_FINE_TUNING_STEP_COUNT = 750
# The baselines get quarter turns on these, as a user would enable them.
_OVERHEAD_DATASETS = ("satellite", "nuclei", "cells")

# Has the keys "map50", "map50_95" and, if it was timed, "ms" (per image).
type Measurement = dict[str, float]


def _serialize_dataset(dataset: DetectionDataset) -> list[dict[str, Any]]:
    return [
        {
            "path": record.image,
            "shape": record.shape,
            "boxes": record.boxes.tolist(),
            "class_ids": record.class_ids.tolist(),
            "ignore_regions": record.ignore_regions.tolist(),
        }
        for record in dataset.frames
    ]


def _parse_detections(rows: list[list[float]], classes: tuple[str, ...]) -> Detections:
    """Convert one image's (x1, y1, x2, y2, score, class_id) rows. The image's shape is unused."""
    table = np.reshape(rows, (-1, 6)).astype(np.float32)
    return Detections(
        xyxy=table[:, :4],
        confidence=table[:, 4],
        class_id=table[:, 5].astype(int),
        classes=classes,
        shape=(0, 0),
    )


def _measure_baseline(module_name: str, dataset_name: str, **options: object) -> Measurement:
    train_dataset = read_detection_dataset(dataset_name, "train")
    test_dataset = read_detection_dataset(dataset_name)
    result = call_baseline(
        f"{module_name}.train_and_detect",
        train_records=_serialize_dataset(train_dataset),
        test_records=_serialize_dataset(test_dataset),
        class_count=len(train_dataset.classes),
        **options,
    )
    detections = [
        _parse_detections(rows, train_dataset.classes) for rows in result.pop("detections")
    ]
    metrics = compute_detection_metrics(
        test_dataset.classes, test_dataset.frames, detections, 0
    ).as_dict()
    return {"map50": metrics["map50"], "map50_95": metrics["map50_95"], **result}


@cache_on_disk
def measure_hog(dataset_name: str) -> Measurement:
    with pin_to_cores(1):
        return _measure_baseline("hog", dataset_name)


@cache_on_disk
def measure_fine_tuning(dataset_name: str, backbone_name: str) -> Measurement:
    return _measure_baseline(
        "fine_tuning",
        dataset_name,
        backbone_name=backbone_name,
        step_count=_FINE_TUNING_STEP_COUNT,
        use_quarter_turns=dataset_name in _OVERHEAD_DATASETS,
    )


def _measure_fewparts(dataset_name: str) -> Measurement:
    """Return the mean mAP50 over `SEEDS`, and the first seed's milliseconds per image."""
    models = [load_model(f"frames/{dataset_name}", seed=seed) for seed in SEEDS]
    test_dataset = read_detection_dataset(dataset_name)
    with pin_to_cores(1):
        image_ms = measure_detection_ms(models[0], read_images(test_dataset), pass_count=2)
    map50 = float(np.mean([compute_score(model, test_dataset) for model in models]))
    return {"map50": map50, "ms": image_ms}


def _print_fine_tuning_table() -> None:
    values_by_dataset = {
        name: [
            measure_fine_tuning(name, backbone_name)[metric]
            for backbone_name in _BACKBONE_NAMES
            for metric in ("map50", "map50_95")
        ]
        for name in DETECTION_DATASETS
    }
    rows = [(name, *values) for name, values in values_by_dataset.items()]
    rows.append(("mean", *np.mean(list(values_by_dataset.values()), axis=0)))
    titles = [title for name in _BACKBONE_NAMES for title in (f"{name} mAP50", "mAP50:95")]
    print_table(("dataset", *titles), rows)


def _print_hog_table() -> None:
    rows = []
    for name in CORE_DETECTION_DATASETS:
        result = _measure_fewparts(name)
        hog = measure_hog(name)
        rows.append((name, result["map50"], result["ms"], hog["map50"], hog["ms"]))
    print_table(("dataset", "fewparts mAP50", "ms", "dlib mAP50", "ms"), rows)


def run_benchmark() -> None:
    _print_fine_tuning_table()
    _print_hog_table()
