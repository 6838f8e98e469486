"""CSV and JSON Lines logs whose rows are flushed as soon as they are written."""

import contextlib
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import override

from fewparts.io.files import is_pipe_or_device, is_standard_output, make_write_error
from fewparts.io.tables import CsvWriter

# Maps column names to values. A missing column is written as an empty cell or as null.
type LogRow = Mapping[str, object]
type RowWriter = Callable[[Iterable[LogRow]], None]


@contextlib.contextmanager
def open_row_log(
    path: Path, columns: Sequence[str], *, as_json_lines: bool, append: bool
) -> Iterator[RowWriter]:
    """Open a log, and yield a function that writes rows to it.

    Args:
        path: The log's path, or `-` for standard output.
        columns: The CSV header, or the keys of each JSON object, in order.
        as_json_lines: Whether to write JSON Lines in place of CSV.
        append: Whether to keep the existing rows. Each write is then also synced to disk, since a
            log that is appended to cannot be recomputed.

    Raises:
        WriteError: The log cannot be opened or written. A regular file then has none of the rows of
            the failed call, so it ends with a whole row.
    """
    is_durable = append and not is_pipe_or_device(path)
    has_rows = is_durable and path.is_file() and path.stat().st_size > 0
    with contextlib.ExitStack() as stack:
        file = None
        if not is_standard_output(path):
            with _convert_write_errors(path):
                file = stack.enter_context(io.FileIO(path, "a" if append else "w"))
        buffer = _TextBuffer(is_terminal=(file or sys.stdout).isatty())
        csv_writer = CsvWriter(buffer, header=None)

        def flush_buffer() -> None:
            text = buffer.pop_text()
            with _convert_write_errors(path):
                if file is None:
                    print(text, end="", flush=True)
                elif text:
                    _append_text(file, text, sync=is_durable)

        def write_rows(rows: Iterable[LogRow]) -> None:
            for row in rows:
                values = {column: row.get(column) for column in columns}
                if as_json_lines:
                    buffer.write(json.dumps(values) + "\n")
                else:
                    csv_writer.write_rows([values.values()])
            flush_buffer()

        if has_rows and not _ends_with_newline(path):  # A power failure truncated the last row.
            buffer.write("\n")
        if not (as_json_lines or has_rows):
            csv_writer.write_rows([columns])
        flush_buffer()
        yield write_rows


class _TextBuffer(io.StringIO):
    """Collects the text of one write, for a destination that may be a terminal."""

    def __init__(self, *, is_terminal: bool) -> None:
        super().__init__()
        self._is_terminal = is_terminal

    @override
    def isatty(self) -> bool:
        return self._is_terminal

    def pop_text(self) -> str:
        """Return the text so far, and empty the buffer."""
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        return text


@contextlib.contextmanager
def _convert_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_standard_output(path) and isinstance(error, BrokenPipeError):
            raise  # The reader closed the pipe, as `head` does, which ends the command silently.
        name = Path("standard output") if is_standard_output(path) else path
        raise make_write_error(name, error) from error


def _append_text(file: io.FileIO, text: str, *, sync: bool) -> None:
    """Write all of `text` as UTF-8, or else truncate a regular `file` to its previous size."""
    previous_size = os.fstat(file.fileno()).st_size
    remaining = memoryview(text.encode("utf-8", "backslashreplace"))
    try:
        while remaining:  # A full disk first causes a short write, and then an error.
            remaining = remaining[file.write(remaining) :]
        if sync:
            os.fsync(file.fileno())
    except OSError:
        with contextlib.suppress(OSError):  # A pipe or device cannot be truncated.
            file.truncate(previous_size)
        raise


def _ends_with_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n"
