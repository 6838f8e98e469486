"""Lay out line charts. The `line_chart` macro draws them as SVG, in the page's theme colors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# The plot area within the 400 × 250 SVG view box. The `line_chart` macro uses the same numbers.
_PLOT_LEFT = 42
_PLOT_RIGHT = 386
_PLOT_TOP = 10
_PLOT_BOTTOM = 212
_LOG_MARGIN_FACTOR = 1.15  # Keeps the outermost points off the edges of a logarithmic axis.


class AxisTick(NamedTuple):
    """A tick mark, at `position` in view box units."""

    position: float
    label: str


class ChartPoint(NamedTuple):
    """A data point, at (`x`, `y`) in view box units."""

    x: float
    y: float
    tooltip: str


@dataclass(frozen=True, kw_only=True)
class LineChart:
    """A chart that is ready to draw. `series` maps each legend label to its points."""

    x_title: str
    y_title: str
    x_ticks: list[AxisTick]
    y_ticks: list[AxisTick]
    series: dict[str, list[ChartPoint]]


def build_line_chart(
    series: Mapping[str, Sequence[tuple[float, float]]],
    x_title: str,
    y_title: str,
    *,
    log_x: bool = False,
) -> LineChart | None:
    """Lay out `series`, or return `None` if it has no points.

    Args:
        series: The (x, y) points of each line, by legend label. Each y is between 0 and 1.
        x_title: The title of the x axis.
        y_title: The title of the y axis.
        log_x: Use a logarithmic x axis, and fit both axes to the data. Otherwise, both span 0 to 1.
    """
    points = np.array([point for line in series.values() for point in line], float)
    if not len(points):
        return None
    x_values, y_values = points.T
    if log_x:
        x_limits = np.log10(
            [x_values.min() / _LOG_MARGIN_FACTOR, x_values.max() * _LOG_MARGIN_FACTOR]
        )
        candidates = [digit * 10.0**exponent for exponent in range(-4, 6) for digit in (1, 3)]
        x_tick_values = [x for x in candidates if x_limits[0] <= math.log10(x) <= x_limits[1]]
        min_y_tenths = min(math.floor(y_values.min() * 10), 8)
        max_y_tenths = max(math.ceil(y_values.max() * 10), min_y_tenths + 2)
    else:
        x_limits = np.array([0, 1])
        x_tick_values = [step / 5 for step in range(6)]
        min_y_tenths = 0
        max_y_tenths = 10
    y_tick_step = 2 if max_y_tenths - min_y_tenths > 7 else 1
    y_tick_values = [tenths / 10 for tenths in range(min_y_tenths, max_y_tenths + 1, y_tick_step)]

    def project_x(x: float) -> float:
        position = np.interp(math.log10(x) if log_x else x, x_limits, (_PLOT_LEFT, _PLOT_RIGHT))
        return round(float(position), 1)

    def project_y(y: float) -> float:
        position = np.interp(y * 10, (min_y_tenths, max_y_tenths), (_PLOT_BOTTOM, _PLOT_TOP))
        return round(float(position), 1)

    return LineChart(
        x_title=x_title,
        y_title=y_title,
        x_ticks=[AxisTick(project_x(x), f"{x:g}") for x in x_tick_values],
        y_ticks=[AxisTick(project_y(y), f"{y:.1f}") for y in y_tick_values],
        series={
            label: [ChartPoint(project_x(x), project_y(y), f"{x:.3g}: {y:.3f}") for x, y in line]
            for label, line in series.items()
        },
    )
