"""The configurations that a study cross-validates, grouped into the curves of its report."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fewparts.estimators import SELECTORS, STRATEGIES, TRANSFORMS
from fewparts.estimators.selectors import GREEDY_SELECTORS

# The transform, selector and strategy of a trial that uses fewparts's default classifier.
DEFAULT_METHOD = "default"
SMALL_PART_BUDGET = 40  # The paper's main setting: 1 % of its codebook.
# The greedy selectors take time quadratic in the budget, and matter only for small budgets.
_MAX_GREEDY_PART_BUDGET = 5 * SMALL_PART_BUDGET


class Trial(NamedTuple):
    """One configuration of the classifier."""

    transform: str
    selector: str
    strategy: str
    part_budget: int


type Curves = dict[str, list[Trial]]  # By legend label, trials that differ only in their budget.


@dataclass(frozen=True)
class ExperimentGrid:
    """The size of a study.

    Attributes:
        fold_count: The number of cross-validation folds.
        max_crop_count: The most crops to use, divided evenly among the classes.
        part_budgets: Ascending budgets for the paper's method. The last is the codebook's size.
        default_part_counts: The sizes at which the default classifier is trained for comparison.
    """

    fold_count: int
    max_crop_count: int
    part_budgets: tuple[int, ...]
    default_part_counts: tuple[int, ...]

    @property
    def codebook_size(self) -> int:
        """The number of parts that each fold learns."""
        return self.part_budgets[-1]

    def _make_curve(self, transform: str, selector: str, strategy: str) -> list[Trial]:
        budgets = self.part_budgets
        max_budget = self.codebook_size
        if selector in GREEDY_SELECTORS:
            budgets = budgets[:-1]
            max_budget = _MAX_GREEDY_PART_BUDGET
        return [
            Trial(transform, selector, strategy, budget)
            for budget in budgets
            if budget <= max_budget
        ]

    @cached_property
    def selector_curves(self) -> Curves:
        """Each selector, on raw counts with one-versus-one SVMs."""
        return {selector: self._make_curve("raw", selector, "one-vs-one") for selector in SELECTORS}

    @cached_property
    def strategy_curves(self) -> Curves:
        """Each strategy, with binAuto and mutual information."""
        return {strategy: self._make_curve("binAuto", "mi", strategy) for strategy in STRATEGIES}

    @cached_property
    def binarization_curves(self) -> Curves:
        """The two binarizing transforms, with one-versus-one SVMs and with the tree."""
        return {
            f"{transform}, {strategy}": self._make_curve(transform, "mi", strategy)
            for strategy in ("one-vs-one", "tree")
            for transform in ("bin0", "binAuto")
        }

    @cached_property
    def tree_selector_curves(self) -> Curves:
        """Mutual information and the greedy selectors, applied at each node of the tree."""
        return {
            selector: self._make_curve("binAuto", selector, "tree")
            for selector in ("mi", *GREEDY_SELECTORS)
        }

    @cached_property
    def transform_curves(self) -> Curves:
        """Each transform, with `SMALL_PART_BUDGET` parts and with all of them."""
        budgets = (SMALL_PART_BUDGET, self.codebook_size)
        return {
            transform: [Trial(transform, "mi", "one-vs-one", budget) for budget in budgets]
            for transform in TRANSFORMS
        }

    @cached_property
    def latency_curves(self) -> Curves:
        """The paper's two main strategies and the default classifier, to plot against time."""
        return {
            "tree": self.strategy_curves["tree"],
            "one-vs-one": self.strategy_curves["one-vs-one"],
            DEFAULT_METHOD: [
                Trial(DEFAULT_METHOD, DEFAULT_METHOD, DEFAULT_METHOD, part_count)
                for part_count in self.default_part_counts
            ],
        }

    @cached_property
    def trials(self) -> list[Trial]:
        """The distinct trials of all curves."""
        charts = (
            self.selector_curves,
            self.strategy_curves,
            self.binarization_curves,
            self.tree_selector_curves,
            self.transform_curves,
            self.latency_curves,
        )
        return list(
            dict.fromkeys(trial for chart in charts for curve in chart.values() for trial in curve)
        )

    @property
    def progress_steps_per_fold(self) -> int:
        """One step per trial, and as many again for learning and matching the codebook."""
        return 2 * len(self.trials)


FULL_GRID = ExperimentGrid(
    fold_count=10,
    max_crop_count=1500,
    part_budgets=(10, 20, SMALL_PART_BUDGET, 100, 200, 400, 1600, 4000),
    default_part_counts=(16, 64),
)
QUICK_GRID = ExperimentGrid(
    fold_count=4,
    max_crop_count=360,
    part_budgets=(10, SMALL_PART_BUDGET, 100, 400, 1000),
    default_part_counts=(32,),
)
_grid_override: ContextVar[ExperimentGrid | None] = ContextVar("grid_override", default=None)


def select_grid(*, quick: bool) -> ExperimentGrid:
    """Return the grid that `override_grid` has set, or else the quick or the full grid."""
    return _grid_override.get() or (QUICK_GRID if quick else FULL_GRID)


@contextlib.contextmanager
def override_grid(grid: ExperimentGrid) -> Iterator[None]:
    """Make every study in this context use `grid`, including one that the command line starts."""
    with _grid_override.set(grid):
        yield
