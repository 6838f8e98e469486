from helpers.presets import use_fast_training
from helpers.synthetic_images import generate_vehicle_crops

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.experiments.grid import ExperimentGrid, override_grid


def test_study_report_draws_all_charts(open_report, markup_name):
    crops, class_names = generate_vehicle_crops(3, 0)
    dataset = build_in_memory_dataset(
        crops, [name.replace("bus", markup_name) for name in class_names]
    )
    grid = ExperimentGrid(
        fold_count=2, max_crop_count=45, part_budgets=(10, 40, 80), default_part_counts=(16,)
    )
    with use_fast_training(), override_grid(grid):
        study = fewparts.study(dataset)
    assert open_report(study.page()).locator("svg").count() == 5
