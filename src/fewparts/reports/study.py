"""The report of a study."""

import numpy as np

from fewparts.estimators.selectors import WRAPPER_CANDIDATE_COUNT
from fewparts.experiments.grid import SMALL_PART_BUDGET, Curves
from fewparts.experiments.results import Study
from fewparts.reports.charts import LineChart, build_line_chart
from fewparts.reports.image_encoding import encode_patch
from fewparts.reports.rendering import render_template

_INFORMATIVE_PART_COUNT = 8  # Parts whose binAuto thresholds are shown.
_FREQUENCY_PART_COUNT = 80  # The most and the least frequent parts, as in the paper's figure 3.


def render_study_report(study: Study) -> str:
    """Return the results of `study` as one self-contained HTML page."""
    grid = study.grid
    codebook = study.codebook
    by_frequency = np.argsort(-codebook.mean_match_counts, kind="stable")
    by_information = np.argsort(-codebook.information_bits)
    return render_template(
        "study.html",
        study=study,
        small_part_budget=SMALL_PART_BUDGET,
        wrapper_candidate_count=WRAPPER_CANDIDATE_COUNT,
        selector_chart=_build_budget_chart(study, grid.selector_curves),
        strategy_chart=_build_budget_chart(study, grid.strategy_curves),
        binarization_chart=_build_budget_chart(study, grid.binarization_curves),
        tree_selector_chart=_build_budget_chart(study, grid.tree_selector_curves),
        latency_chart=_build_latency_chart(study),
        transform_rows=[
            [transform, *(f"{study.get_row(trial).accuracy:.3f}" for trial in trials)]
            for transform, trials in grid.transform_curves.items()
        ],
        informative_parts=[
            {
                "image_uri": encode_patch(codebook.parts[index]),
                "threshold": int(codebook.thresholds[index]),
                "information_bits": codebook.information_bits[index],
            }
            for index in by_information[:_INFORMATIVE_PART_COUNT]
        ],
        frequent_part_uris=[
            encode_patch(part) for part in codebook.parts[by_frequency[:_FREQUENCY_PART_COUNT]]
        ],
        rare_part_uris=[
            encode_patch(part) for part in codebook.parts[by_frequency[-_FREQUENCY_PART_COUNT:]]
        ],
    )


def _build_budget_chart(study: Study, curves: Curves) -> LineChart | None:
    codebook_size = study.grid.codebook_size
    series = {
        label: [
            (100 * trial.part_budget / codebook_size, study.get_row(trial).accuracy)
            for trial in trials
        ]
        for label, trials in curves.items()
    }
    return build_line_chart(
        series, f"parts matched, % of {codebook_size:,}", "mean recall", log_x=True
    )


def _build_latency_chart(study: Study) -> LineChart | None:
    series = {
        label: sorted((row.ms, row.accuracy) for row in map(study.get_row, trials))
        for label, trials in study.grid.latency_curves.items()
    }
    return build_line_chart(series, "ms per crop, one core", "mean recall", log_x=True)
