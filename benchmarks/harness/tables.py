"""Summarize measurements, and print them as Markdown tables."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

type Row = Sequence[object]


def compute_geometric_mean(values: ArrayLike) -> float:
    return float(np.exp(np.log(values).mean()))


def _format_cell(value: object) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if value < 1:
        return f"{value:.3f}"
    if value < 100:
        return f"{value:.3g}"
    return f"{value:,.0f}"


def print_table(header: Row, rows: Iterable[Row]) -> None:
    """Print a Markdown table, with floats rounded to about three significant digits."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(_format_cell, row)) + " |")
    print(flush=True)
