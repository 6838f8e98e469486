"""Format the table of count biases, for the terminal and for reports."""

from collections.abc import Mapping, Sequence
from typing import Any

from fewparts.summary import ObjectCounts, sum_object_counts

COUNT_COLUMNS = ("class", "count bias", "detected", "labeled")


def format_count_bias(bias: float | None) -> str:
    """Format `bias` as a signed percentage, such as `-12.5%`, or as `-` if it is None."""
    return "-" if bias is None else f"{bias:+z.1%}"


def format_count_rows(
    classes: Sequence[str], class_counts: Sequence[ObjectCounts]
) -> list[tuple[str, str, int, int]]:
    """Return rows of `COUNT_COLUMNS`: the total, and then each of `classes`."""
    named_counts = [
        ("total", sum_object_counts(class_counts)),
        *zip(classes, class_counts, strict=True),
    ]
    return [
        (name, format_count_bias(counts.bias), counts.detected, counts.labeled)
        for name, counts in named_counts
    ]


def format_evaluation_count_rows(metrics: Mapping[str, Any]) -> list[tuple[str, str, int, int]]:
    """Return rows of `COUNT_COLUMNS` for the result of `DetectionMetrics.as_dict`."""
    rows = metrics["classes"]
    class_counts = [ObjectCounts(row["detected"], row["boxes"]) for row in rows.values()]
    return format_count_rows(list(rows), class_counts)
