"""The section of the error report about false rejects and escapes."""

from dataclasses import dataclass

from fewparts.evaluation.inspection import InspectionScores
from fewparts.reports.charts import LineChart, build_line_chart
from fewparts.reports.error_gallery import SLIDER_THRESHOLDS

_CHART_POSITIONS = range(5, 100, 5)  # The slider positions that the chart has a point for.


@dataclass(frozen=True, kw_only=True)
class ErrorCurve:
    """One type of inspection error, at every threshold.

    Attributes:
        key: The identifier in the page's markup and script.
        title: The plural name of the error.
        image_count: The number of images that can have the error, at least 1.
        error_counts: The number of images with the error, at each of `SLIDER_THRESHOLDS`.
    """

    key: str
    title: str
    image_count: int
    error_counts: list[int]


@dataclass(frozen=True, kw_only=True)
class InspectionSection:
    """The curves whose rate is defined, and a chart of them."""

    curves: list[ErrorCurve]
    chart: LineChart | None


def build_inspection_section(scores: InspectionScores) -> InspectionSection:
    """Count the false rejects and the escapes at each position of the slider."""
    curves = []
    for key, title, count_errors in (
        ("false_rejects", "false rejects", scores.count_false_rejects),
        ("escapes", "escapes", scores.count_escapes),
    ):
        points = [count_errors(threshold) for threshold in SLIDER_THRESHOLDS.tolist()]
        if image_count := points[0].image_count:
            error_counts = [point.error_count for point in points]
            curves.append(
                ErrorCurve(key=key, title=title, image_count=image_count, error_counts=error_counts)
            )
    series = {
        curve.title: [
            (SLIDER_THRESHOLDS[position], curve.error_counts[position] / curve.image_count)
            for position in _CHART_POSITIONS
        ]
        for curve in curves
    }
    return InspectionSection(
        curves=curves, chart=build_line_chart(series, "confidence threshold", "fraction of images")
    )
