"""Measure the first release's accuracy and training time, on the same core as the working tree."""

import json

import numpy as np
from harness.cache import cache_on_disk
from harness.commands import run_fewparts
from harness.datasets import DETECTION_DATASETS, get_split_path
from harness.models import train_model
from harness.releases import FIRST_VERSION, check_out_release, train_release_model
from harness.tables import compute_geometric_mean, print_table
from harness.timing import pin_to_cores


@cache_on_disk
def measure_first_release(dataset_id: str) -> tuple[float, float, float]:
    """Return the mAP50, the mAP50:95 and the seconds of the `train` command."""
    environment = check_out_release(FIRST_VERSION)
    # An untimed training comes first, so that the timed one finds its kernels compiled.
    model_path = train_release_model(FIRST_VERSION, dataset_id)
    with pin_to_cores(1):
        training = run_fewparts(
            "train", get_split_path(dataset_id, "train"), "-o", model_path, environment=environment
        )
    evaluation = run_fewparts(
        "evaluate",
        model_path,
        get_split_path(dataset_id, "test"),
        "--json",
        environment=environment,
    )
    metrics = json.loads(evaluation.stdout)
    return metrics["map50"], metrics["map50_95"], training.seconds


def run_benchmark() -> None:
    rows = []
    measurements = []
    time_ratios = []
    for dataset_name in DETECTION_DATASETS:
        dataset_id = f"frames/{dataset_name}"
        map50, map50_95, seconds = measure_first_release(dataset_id)
        time_ratio = train_model(dataset_id).seconds / seconds
        rows.append((dataset_name, map50, map50_95, seconds, time_ratio))
        measurements.append((map50, map50_95, seconds))
        time_ratios.append(time_ratio)
    mean_row = ("mean", *np.mean(measurements, axis=0), compute_geometric_mean(time_ratios))
    header = (
        f"release {FIRST_VERSION}",
        "mAP50",
        "mAP50:95",
        "training s",
        f"training time, working tree / {FIRST_VERSION}",
    )
    print_table(header, [*rows, mean_row])
