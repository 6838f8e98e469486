from fewparts.experiments.grid import (
    FULL_GRID,
    QUICK_GRID,
    ExperimentGrid,
    override_grid,
    select_grid,
)


def test_override_grid_applies_only_within_context():
    grid = ExperimentGrid(
        fold_count=2, max_crop_count=20, part_budgets=(40, 60), default_part_counts=(16,)
    )
    with override_grid(grid):
        assert select_grid(quick=True) is grid
        assert select_grid(quick=False) is grid
    assert select_grid(quick=True) is QUICK_GRID
    assert select_grid(quick=False) is FULL_GRID
