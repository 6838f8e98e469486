"""The results of a study, and their CSV format."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fewparts.experiments.folds import CodebookStatistics
from fewparts.experiments.grid import ExperimentGrid, Trial
from fewparts.io.files import PathLike, open_text_output
from fewparts.io.tables import write_csv
lazy from fewparts.reports.study import render_study_report

CSV_COLUMNS = ("transform", "selector", "strategy", "parts", "matched", "accuracy", "error", "ms")


class StudyRow(NamedTuple):
    """The cross-validated result of one configuration.

    For the default classifier, `transform`, `selector` and `strategy` are all "default".

    Attributes:
        transform: The count transform.
        selector: The part selection method.
        strategy: The multi-class strategy.
        parts: The budget of parts.
        matched: The mean number of distinct parts that were matched against a crop.
        accuracy: The mean per-class recall, averaged over the folds.
        error: The standard error of `accuracy`.
        ms: The milliseconds to classify one crop on one core.
    """

    transform: str
    selector: str
    strategy: str
    parts: int
    matched: float
    accuracy: float
    error: float
    ms: float

    @property
    def trial(self) -> Trial:
        """The configuration that this row reports on."""
        return Trial(self.transform, self.selector, self.strategy, self.parts)

    def to_csv_row(self) -> tuple[object, ...]:
        """Return the values in the order of `CSV_COLUMNS`."""
        return (
            self.transform,
            self.selector,
            self.strategy,
            self.parts,
            self.matched,
            self.accuracy,
            self.error,
            self.ms,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    """The results that `fewparts.study` returns.

    Attributes:
        classes: The class names.
        crop_count: The number of crops that were used.
        grid: The configurations that were tried, and the number of folds.
        rows: One result per configuration.
        codebook: The first fold's codebook, which the report shows.
    """

    classes: tuple[str, ...]
    crop_count: int
    grid: ExperimentGrid
    rows: tuple[StudyRow, ...]
    codebook: CodebookStatistics

    def get_row(self, trial: Trial) -> StudyRow:
        """Return the result of `trial`, which must be one of `grid.trials`."""
        return next(row for row in self.rows if row.trial == trial)

    def save_table(self, path: PathLike) -> None:
        """Write `rows` as CSV.

        Args:
            path: The file to write.

        Raises:
            InputError: The file cannot be written.
        """
        with open_text_output(Path(path)) as file:
            write_csv(file, CSV_COLUMNS, [row.to_csv_row() for row in self.rows])

    def page(self) -> str:
        """Return the report as one self-contained HTML page."""
        return render_study_report(self)
