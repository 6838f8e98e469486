"""Check accuracy against the minimum values in floors.json, and fail if any metric is lower."""

import json
import sys

import numpy as np
from harness.cache import cache_on_disk
from harness.datasets import get_split_path
from harness.models import SEEDS, load_model
from harness.paths import BENCHMARK_DIRECTORY
from harness.tables import print_table

import fewparts

_METRIC_NAMES = ("map50", "map50_95", "mean_recall")


@cache_on_disk
def compute_test_metrics(dataset_id: str, seed: int) -> dict[str, float]:
    model = load_model(dataset_id, seed=seed)
    metrics = fewparts.evaluate(model, get_split_path(dataset_id, "test")).as_dict()
    return {name: metrics[name] for name in _METRIC_NAMES if name in metrics}


def run_benchmark() -> None:
    minimums_by_dataset = json.loads((BENCHMARK_DIRECTORY / "floors.json").read_text())
    rows = []
    regressions = []
    for dataset_id, minimums in minimums_by_dataset.items():
        for metric_name, minimum in minimums.items():
            mean = np.mean([compute_test_metrics(dataset_id, seed)[metric_name] for seed in SEEDS])
            rows.append((dataset_id, metric_name, mean, minimum))
            if mean < minimum:
                regressions.append(f"{dataset_id} {metric_name} {mean:.3f} < {minimum}")
    print_table(("dataset", "metric", "mean of three seeds", "minimum"), rows)
    if regressions:
        sys.exit(f"Accuracy is below the minimum in floors.json: {', '.join(regressions)}")
