"""Measure accuracy against the amount of training data, and against the codebook size."""

from dataclasses import replace

import numpy as np
from harness.cache import cache_on_disk
from harness.datasets import (
    CORE_DETECTION_DATASETS,
    read_classification_dataset,
    read_detection_dataset,
    read_images,
)
from harness.models import compute_score, load_model
from harness.tables import Row, print_table
from harness.timing import measure_classification_ms, pin_to_cores

import fewparts
from fewparts.inference.classifiers.ensemble import EnsembleClassifier

_TRAINING_IMAGE_COUNTS = (5, 10, 20)


@cache_on_disk
def compute_subset_map50(dataset_name: str, image_count: int) -> float:
    """Return the test mAP50 after training on `image_count` evenly spaced training images."""
    dataset = read_detection_dataset(dataset_name, "train")
    indices = np.linspace(0, len(dataset.frames) - 1, image_count).astype(int)
    records = tuple(dataset.frames[index] for index in indices)
    model = fewparts.train(replace(dataset, frames=records))
    return compute_score(model, read_detection_dataset(dataset_name))


def _measure_learning_curve(dataset_name: str) -> Row:
    subset_scores = [compute_subset_map50(dataset_name, count) for count in _TRAINING_IMAGE_COUNTS]
    model = load_model(f"frames/{dataset_name}")
    return dataset_name, *subset_scores, compute_score(model, read_detection_dataset(dataset_name))


def _measure_vehicle_classifier(split: str, *options: object) -> Row:
    model = load_model("crops/vehicles", *options, split=split)
    assert isinstance(model.classifier, EnsembleClassifier)
    codeword_count = len(model.classifier.bag_of_words.encoder.codewords)
    test_dataset = read_classification_dataset("vehicles")
    with pin_to_cores(1):
        crop_ms = measure_classification_ms(model, read_images(test_dataset))
    return split, codeword_count, compute_score(model, test_dataset), crop_ms


def run_benchmark() -> None:
    print_table(
        ("mAP50 by training image count", *_TRAINING_IMAGE_COUNTS, "all"),
        map(_measure_learning_curve, CORE_DETECTION_DATASETS),
    )
    rows = [
        _measure_vehicle_classifier("train", "--parts", 16),
        _measure_vehicle_classifier("train"),
        _measure_vehicle_classifier("train", "--parts", 256),
        _measure_vehicle_classifier("train-250"),
    ]
    print_table(("vehicles split", "codewords", "mean recall", "ms"), rows)
