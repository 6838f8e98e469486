"""CSV output that is safe to open in a spreadsheet or to print to a terminal."""

import csv
import itertools
from collections.abc import Iterable, Sequence
from typing import TextIO

from fewparts.utils.text import escape_control_characters

type Row = Iterable[object]


def escape_formula[Value](value: Value) -> Value | str:
    """Prefix `value` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    if is_formula or str(value).startswith(("\t", "\r")):
        return f"'{value}"
    return value


class CsvWriter:
    """A CSV row writer that escapes formulas and, on a terminal, control characters.

    The header is deferred to the first `write_rows` call, so a job that fails before its first
    result prints nothing. `None` is written as an empty cell.
    """

    def __init__(self, file: TextIO, header: Sequence[str] | None) -> None:
        """Write to `file`. Pass `header=None` to append to a table that already has one."""
        self._writer = csv.writer(file, lineterminator="\n")
        self._pending_header = header
        self._is_terminal = file.isatty()

    def write_rows(self, rows: Iterable[Row]) -> None:
        """Write `rows`, preceded by the header on the first call, even if `rows` is empty."""
        if self._pending_header is not None:
            self._write_row(self._pending_header)
            self._pending_header = None
        for row in rows:
            self._write_row(row)

    def _write_row(self, row: Row) -> None:
        cells = map(escape_formula, row)
        if self._is_terminal:
            self._writer.writerow(
                "" if cell is None else escape_control_characters(cell) for cell in cells
            )
        else:
            self._writer.writerow(cells)


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Row]) -> None:
    """Write a whole table. Nothing is written if producing the first row raises."""
    rows = iter(rows)
    first_rows = list(itertools.islice(rows, 1))
    CsvWriter(file, header).write_rows(itertools.chain(first_rows, rows))
