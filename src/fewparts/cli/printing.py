"""Print lines, tables and JSON. Control characters in user-supplied names are escaped."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path

from typer import Exit

from fewparts.io.files import is_standard_output
from fewparts.utils.text import escape_control_characters
from fewparts.utils.warning_log import WarningLog


def print_stdout(*lines: object) -> None:
    """Print each of `lines` to standard output, which is for results."""
    for line in lines:
        print(escape_control_characters(line))


def print_stderr(line: object) -> None:
    """Print `line` to standard error, which is for progress, warnings and errors."""
    print(escape_control_characters(line), file=sys.stderr, flush=True)


def print_json(document: Mapping[str, object]) -> None:
    """Print `document` as one line of JSON."""
    print(json.dumps(document))


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose first column is left-aligned and whose others are right-aligned.

    Rows never wrap, whatever the terminal's width, so that scripts can parse them. `rich.table`
    would wrap them, interpret brackets in names as markup, and take 20 ms to import.
    """
    table = [[_format_cell(value) for value in row] for row in (header, *rows)]
    first_width, *other_widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for first_cell, *other_cells in table:
        cells = [
            first_cell.ljust(first_width),
            *map(str.rjust, other_cells, other_widths, strict=True),
        ]
        print("  ".join(cells).rstrip())


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}"
    return escape_control_characters(value)


def uses_standard_output(*output_paths: Path | None) -> bool:
    """Return whether any of `output_paths` is standard output."""
    return any(path and is_standard_output(path) for path in output_paths)


def redirect_summary(*output_paths: Path | None) -> AbstractContextManager[object]:
    """Return a context that prints to standard error if an output occupies standard output."""
    return redirect_stdout(sys.stderr) if uses_standard_output(*output_paths) else nullcontext()


def print_saved_paths(*paths: Path) -> None:
    """Print `Saved PATH` for each of `paths` that is not standard output."""
    with redirect_summary(*paths):
        print_stdout(*(f"Saved {path}" for path in paths if not is_standard_output(path)))


def exit_if_inputs_skipped(warning_log: WarningLog) -> None:
    """Exit with status 1 if any input was skipped. Each has already been reported."""
    if warning_log.skipped_count:
        raise Exit(1)
