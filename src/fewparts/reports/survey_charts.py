"""Lay out the bar charts of a survey report, on horizontal axes that are to scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fewparts.analytics.counter import Counting
from fewparts.analytics.coverage import Instant, Outage
from fewparts.analytics.histograms import LogHistogram
from fewparts.analytics.intervals import Interval
from fewparts.analytics.time_grid import TimeGrid
from fewparts.reports.survey_times import TimeFormat, format_exact_duration, format_utc_offset
from fewparts.video.quality import WARNING_TEXTS

_MAX_TIME_BARS = 96  # One day of 15-minute intervals. Beyond that, intervals share a bar.
_MAX_SPEED_BARS = 24
_SPEED_BARS_PER_TICK = 2
# With this many steps, a date fits under each tick on a screen of 375 pixels.
_MAX_TICK_STEPS = 4
_SECONDS_PER_DAY = 86_400
_TICK_STEPS_SECONDS = (
    *(unit * count for unit in (1, 60) for count in (1, 2, 5, 10, 15, 30)),
    *(3600 * count for count in (1, 2, 3, 6, 12)),
)
_ROUND_NUMBERS = [digit * 10.0**exponent for exponent in range(-2, 10) for digit in (1, 2, 5)]


@dataclass(frozen=True, kw_only=True)
class Bar:
    """A stacked bar, or the band of an outage.

    Attributes:
        left: Its start, as a percentage of the axis.
        right: Its end, likewise.
        label: The period or the range of values that it covers.
        class_counts: The count of each class. It is empty for an outage.
        warning: The quality warnings in its period, or the outage's description.
    """

    left: float
    right: float
    label: str
    class_counts: list[int] = field(default_factory=list)
    warning: str = ""


class Tick(NamedTuple):
    """A tick mark at `position`, a percentage of the axis, with the lines of its label."""

    position: float
    label_lines: list[str]


@dataclass(frozen=True, kw_only=True)
class BarChart:
    """A chart that is ready to draw."""

    bars: list[Bar]
    ticks: list[Tick]
    outages: list[Bar] = field(default_factory=list)


def describe_outage(outage: Outage) -> str:
    """Return the text that names an outage's length."""
    return f"no frames for {format_exact_duration(outage.seconds)}"


def build_time_chart(counting: Counting, time_format: TimeFormat) -> BarChart | None:
    """Lay out crossings over time, or objects if there is no line. Without frames, return None."""
    start = counting.coverage.start
    end = counting.coverage.end
    if not (start and end):
        return None
    span_seconds = max(end.seconds - start.seconds, 1e-3)

    def project_seconds(seconds: float) -> float:
        return round(100 * min(max((seconds - start.seconds) / span_seconds, 0), 1), 3)

    def make_bar(first: Instant, last: Instant, class_counts: list[int], warning: str) -> Bar:
        timestamps = (time_format.format_timestamp(bound.to_json()) for bound in (first, last))
        return Bar(
            left=project_seconds(first.seconds),
            right=project_seconds(last.seconds),
            label=" to ".join(timestamps),
            class_counts=class_counts,
            warning=warning,
        )

    bars = []
    for group in _group_intervals(counting):
        bar_start = group[0].observed_start
        bar_end = group[-1].observed_end
        class_counts = np.sum([_count_by_class(counting, interval) for interval in group], axis=0)
        descriptions = dict.fromkeys(
            WARNING_TEXTS[warning_type].description
            for interval in group
            for warning_type in interval.statistics.get_warnings()
        )
        bars.append(make_bar(bar_start, bar_end, class_counts.tolist(), "; ".join(descriptions)))
    labels_by_seconds = _label_time_ticks(counting, start.seconds, end.seconds, time_format)
    return BarChart(
        bars=bars,
        ticks=[
            Tick(project_seconds(seconds), label) for seconds, label in labels_by_seconds.items()
        ],
        outages=[
            make_bar(outage.start, outage.end, [], describe_outage(outage))
            for outage in counting.coverage.outages
        ],
    )


def _group_intervals(counting: Counting) -> list[list[Interval]]:
    """Return the intervals with frames, in at most `_MAX_TIME_BARS` groups of equal duration."""
    intervals = counting.intervals

    def get_step_index(interval: Interval) -> int:
        offset_seconds = interval.start.seconds - intervals[0].start.seconds
        return math.floor(offset_seconds / intervals.interval_seconds + 0.5)

    steps_per_bar = max(math.ceil((get_step_index(intervals[-1]) + 1) / _MAX_TIME_BARS), 1)
    groups: dict[int, list[Interval]] = {}
    for interval in reversed([*intervals.iter_observed_intervals()]):
        groups.setdefault(get_step_index(interval) // steps_per_bar, []).append(interval)
    return list(groups.values())


def _count_by_class(counting: Counting, interval: Interval) -> list[int]:
    statistics = interval.statistics
    if counting.scene.lines:
        return list(statistics.crossing_counts.sum(axis=(0, 1)))
    return [statistics.object_counts[class_id] for class_id in range(len(counting.classes))]


def _label_time_ticks(
    counting: Counting, start_seconds: float, end_seconds: float, time_format: TimeFormat
) -> dict[float, list[str]]:
    """Return each tick's label lines by position. Dates and offsets appear where they change."""
    min_step_seconds = (end_seconds - start_seconds) / _MAX_TICK_STEPS
    step_seconds = next(
        (step for step in _TICK_STEPS_SECONDS if step >= min_step_seconds),
        math.ceil(min_step_seconds / _SECONDS_PER_DAY) * _SECONDS_PER_DAY,
    )
    intervals = counting.intervals
    has_clock = all(interval.clock for interval in intervals)
    labels: dict[float, list[str]] = {}
    context_lines: list[str] = []
    search_seconds = start_seconds - 1e-3
    while True:
        clock = intervals.find_interval(search_seconds).clock if has_clock else None
        _, seconds = TimeGrid(step_seconds, clock).find_bounds(search_seconds)
        if seconds > end_seconds + 1e-3:
            return labels
        # A change of the UTC offset shortens a step, and the labels of its bounds would overlap.
        search_seconds = seconds + 0.9 * step_seconds
        if clock is None:
            labels[seconds] = [time_format.format_timestamp(seconds)]
            continue
        time = clock.to_time(seconds)
        lines = [f"{time:%H:%M:%S}" if step_seconds < 60 else f"{time:%H:%M}"]
        previous_lines = context_lines
        context_lines = [f"{time:%Y-%m-%d}"]
        if time_format.has_offset_change:
            context_lines.append(format_utc_offset(time))
        labels[seconds] = lines + [line for line in context_lines if line not in previous_lines]


def build_speed_chart(class_histograms: Sequence[LogHistogram]) -> BarChart | None:
    """Rebin each class's speeds into equal bins whose width is 1, 2 or 5 times a power of ten."""
    class_bins = [histogram.get_bins() for histogram in class_histograms]
    max_speed = max((speeds[-1] for speeds, _ in class_bins if speeds), default=0)
    if not max_speed:
        return None
    bin_width = min(width for width in _ROUND_NUMBERS if width * _MAX_SPEED_BARS > max_speed)
    bin_count = int(max_speed / bin_width) + 1
    edges = np.arange(bin_count + 1) * bin_width
    positions = np.linspace(0, 100, bin_count + 1).round(3).tolist()
    counts = np.array(
        [np.histogram(speeds, edges, weights=weights)[0] for speeds, weights in class_bins], int
    )
    bars = [
        Bar(
            left=positions[index],
            right=positions[index + 1],
            label=f"{edges[index]:g} to {edges[index + 1]:g} km/h",
            class_counts=class_counts,
        )
        for index, class_counts in enumerate(counts.T.tolist())
    ]
    ticks = [
        Tick(positions[index], [f"{edges[index]:g}"])
        for index in range(0, bin_count + 1, _SPEED_BARS_PER_TICK)
    ]
    return BarChart(bars=bars, ticks=ticks)
