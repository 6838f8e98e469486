import csv

import pytest
from helpers.cli import run_cli
from helpers.files import save_crops
from helpers.presets import use_fast_training
from helpers.synthetic_images import generate_noise, generate_vehicle_crops

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.experiments.grid import ExperimentGrid, override_grid

SMALL_GRID = ExperimentGrid(
    fold_count=2, max_crop_count=45, part_budgets=(10, 40, 80), default_part_counts=(16,)
)


def test_study_command_writes_report_and_table(tmp_path):
    crop_directory = save_crops(tmp_path / "crops", *generate_vehicle_crops(10, 0))
    report_path = tmp_path / "study.html"
    with use_fast_training(), override_grid(SMALL_GRID):
        assert run_cli("study", crop_directory, "-o", report_path, "--quick").status == 0
    assert "2-fold cross-validation" in report_path.read_text("utf-8")
    lines = (tmp_path / "study.csv").read_text().splitlines()
    assert lines[0] == "transform,selector,strategy,parts,matched,accuracy,error,ms"
    rows = list(csv.DictReader(lines))
    assert len({row["transform"] for row in rows}) == 6
    assert len({row["selector"] for row in rows}) == 8
    assert len({row["strategy"] for row in rows}) == 6
    assert max(float(row["accuracy"]) for row in rows) > 0.8
    assert min(float(row["ms"]) for row in rows) > 0


@pytest.mark.parametrize(
    ("class_names", "seed", "message"),
    [(["a", "a", "b"], 0, "two crops of every class"), (["a", "a", "b", "b"], -1, "seed is -1")],
)
def test_study_rejects_invalid_input(class_names, seed, message):
    crops = list(generate_noise(0, len(class_names), 32, 32))
    with pytest.raises(fewparts.InputError, match=message):
        fewparts.study(build_in_memory_dataset(crops, class_names), seed=seed)
