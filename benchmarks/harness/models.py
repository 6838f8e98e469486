"""Train, cache and score the working tree's models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fewparts
from harness.cache import cache_on_disk, make_file_stem
from harness.commands import run_fewparts
from harness.datasets import get_split_path
from harness.paths import RESULT_DIRECTORY
from harness.timing import pin_to_cores

SEEDS = (0, 1, 2)


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """A model file, and the cost of the whole `train` command on one core."""

    model_path: Path
    seconds: float
    peak_megabytes: float


def _get_model_path(*key: object) -> Path:
    return RESULT_DIRECTORY / f"{make_file_stem(*key)}.fewparts"


@cache_on_disk
def _run_training(dataset_id: str, split: str, seed: int, *options: object) -> tuple[float, float]:
    model_path = _get_model_path(dataset_id, split, seed, *options)
    if dataset_id == "frames/uiuc":  # Its training split is crops, which imply classification.
        options = ("--task", "detect", *options)
    with pin_to_cores(1):
        result = run_fewparts(
            "train", get_split_path(dataset_id, split), "-o", model_path, "--seed", seed, *options
        )
    return result.seconds, result.peak_megabytes


def train_model(
    dataset_id: str, *options: object, seed: int = 0, split: str = "train"
) -> TrainingResult:
    """Run `fewparts train` with the command-line `options`, unless its result is cached."""
    key = (dataset_id, split, seed, *options)
    seconds, peak_megabytes = _run_training(*key)
    return TrainingResult(
        model_path=_get_model_path(*key), seconds=seconds, peak_megabytes=peak_megabytes
    )


def load_model(
    dataset_id: str, *options: object, seed: int = 0, split: str = "train"
) -> fewparts.Model:
    """Load the model that `train_model` produces for these arguments."""
    return fewparts.load(train_model(dataset_id, *options, seed=seed, split=split).model_path)


def compute_score(model: fewparts.Model, dataset: Any) -> float:
    """Return a detector's mAP50, or a classifier's mean recall, on a dataset or its path."""
    metrics = fewparts.evaluate(model, dataset).as_dict()
    return metrics["map50" if model.is_detector else "mean_recall"]
