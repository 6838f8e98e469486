"""The columns and rows of each log of `fewparts count`. These are documented file formats."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from enum import Enum, auto
from typing import Any

from fewparts.analytics.records import Crossing, Event, TrackSummary
from fewparts.io.row_log import LogRow


class LogType(Enum):
    """The logs that a count can write."""

    CROSSINGS = auto()
    EVENTS = auto()
    OBJECTS = auto()
    TOTALS = auto()
    MOVEMENTS = auto()


LOG_COLUMNS = {
    LogType.CROSSINGS: (
        "time", "seconds", "line", "direction", "class", "track", "frame", "source",
    ),
    LogType.EVENTS: (
        "event", "time", "seconds", "name", "direction", "class", "track", "frame", "source",
        "dwell",
    ),
    LogType.OBJECTS: (
        "track", "class", "from", "to", "speed", "time", "seconds", "duration", "crossings",
        "source",
    ),
    LogType.TOTALS: (
        "start", "end", "observed", "name", "direction", "class", "count", "mean", "peak",
    ),
    LogType.MOVEMENTS: ("start", "end", "observed", "from", "to", "class", "count"),
}  # fmt: skip
# The columns of the totals and movements logs that a correction row changes.
_VALUE_COLUMNS = ("count", "mean", "peak")


def make_crossing_row(crossing: Crossing) -> LogRow:
    """Return the row of `crossing` in the crossings log."""
    return {
        "time": _format_clock_time(crossing.time),
        "seconds": _round_number(crossing.seconds),
        "line": crossing.line,
        "direction": crossing.direction,
        "class": crossing.class_name,
        "track": crossing.track,
        "frame": crossing.frame,
        "source": crossing.source,
    }


def make_event_row(event: Event) -> LogRow:
    """Return the row of `event` in the events log."""
    return {
        "event": event.event,
        "time": _format_clock_time(event.time),
        "seconds": _round_number(event.seconds),
        "name": event.name,
        "direction": event.direction,
        "class": event.class_name,
        "track": event.track,
        "frame": event.frame,
        "source": event.source,
        "dwell": _round_number(event.dwell),
    }


def make_object_row(summary: TrackSummary) -> LogRow:
    """Return the row of `summary` in the objects log."""
    return {
        "track": summary.track,
        "class": summary.class_name,
        "from": summary.from_line,
        "to": summary.to_line,
        "speed": _round_number(summary.speed),
        "time": _format_clock_time(summary.time),
        "seconds": _round_number(summary.seconds),
        "duration": _round_number(summary.duration),
        "crossings": summary.crossings,
        "source": summary.source,
    }


def iter_totals_rows(interval: Mapping[str, Any]) -> Iterator[LogRow]:
    """Yield the rows in the totals log of `interval`, a result of `Counting.summarize_interval`.

    There is a row for each line, direction and class, and for each zone and class. Without lines
    and zones, there is one for the objects of each class. Then each quality warning has a row,
    whose `mean` is its fraction of the observed time.
    """
    period = _get_period_columns(interval)
    for line_name, directions in interval["lines"].items():
        for direction, counts in directions.items():
            for class_name, count in counts.items():
                yield period | {
                    "name": line_name,
                    "direction": direction,
                    "class": class_name,
                    "count": count,
                }
    for zone_name, occupancy_by_class in interval["zones"].items():
        for class_name, occupancy in occupancy_by_class.items():
            yield period | {
                "name": zone_name,
                "class": class_name,
                "mean": occupancy["mean"],
                "peak": occupancy["peak"],
            }
    if not (interval["lines"] or interval["zones"]):
        for class_name, count in interval["objects"].items():
            yield period | {"name": "objects", "class": class_name, "count": count}
    for warning_type, seconds in interval["doubts"].items():
        fraction = round(min(seconds / interval["observed"], 1), 3)
        yield period | {"name": f"doubt: {warning_type}", "mean": fraction}


def iter_movement_rows(interval: Mapping[str, Any]) -> Iterator[LogRow]:
    """Yield the rows in the movements log of a result of `Counting.summarize_interval`."""
    for movement in interval["movements"]:
        yield _get_period_columns(interval) | movement


def iter_correction_rows(
    old_rows: Iterable[LogRow], new_rows: Iterable[LogRow]
) -> Iterator[LogRow]:
    """Yield the rows that, added to `old_rows` of one interval, give `new_rows`.

    Their `observed` is 0, so that every numeric column of a log can be summed.
    """
    differences: dict[tuple[tuple[str, object], ...], dict[str, Any]] = {}
    for sign, rows in ((1, new_rows), (-1, old_rows)):
        for row in rows:
            labels: dict[str, Any] = {**row, "observed": 0}
            values = {column: labels.pop(column) for column in _VALUE_COLUMNS if column in labels}
            difference = differences.setdefault(tuple(labels.items()), {})
            for column, value in values.items():
                difference[column] = round(difference.get(column, 0) + sign * (value or 0), 3)
    for key, difference in differences.items():
        if any(difference.values()):
            yield dict(key) | difference


def _get_period_columns(interval: Mapping[str, Any]) -> dict[str, object]:
    return {"start": interval["start"], "end": interval["end"], "observed": interval["observed"]}


def _format_clock_time(time: datetime | None) -> str | None:
    return None if time is None else time.isoformat(timespec="milliseconds")


def _round_number(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
