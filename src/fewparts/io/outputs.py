"""Overwrite protection: without `--overwrite`, a command replaces only its own earlier output.

Models, reports, rendered images and logs are recognized by their first bytes. Two cases cannot be,
so a registry in the user's state directory holds SHA-256 digests for them, and no names or content:

- A label file that a person wrote or corrected looks like one that a command wrote. It is replaced
  only if its digest is registered.
- A log of a live source cannot be recomputed. The digest of its path marks it as irreplaceable.
"""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

lazy import platformdirs

from fewparts.errors import InputError
from fewparts.io.discovery import is_rendered_output
from fewparts.io.files import is_pipe_or_device, is_standard_output, open_text_output
from fewparts.io.writability import check_creatable, check_writable
lazy from fewparts.utils.key_value_cache import KeyValueCache

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

_HEADER_BYTES = 4096
_REGISTRY_MAX_AGE_DAYS = 3650
_OVERWRITE_HINT = "pass --overwrite or choose another output"
# Users' existing files contain these exact bytes, so they must not change.
_MODEL_MARKER = b'{"__metadata__":{"fewparts"'
_REPORT_MARKER = "· fewparts</title>".encode()


@dataclass(frozen=True, kw_only=True)
class OutputType:
    """A type of output file.

    Attributes:
        description: A noun phrase that completes "the file exists and is not ...".
        is_replaceable: Returns whether an existing file is an output of this type.
        is_binary: Whether the content is unfit for a terminal.
    """

    description: str
    is_replaceable: Callable[[Path], bool]
    is_binary: bool = False


def read_file_header(path: Path) -> bytes:
    """Return the first 4 KiB of `path`."""
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


MODEL_OUTPUT = OutputType(
    description="a model",
    is_replaceable=lambda path: _MODEL_MARKER in read_file_header(path),
    is_binary=True,
)
REPORT_OUTPUT = OutputType(
    description="a fewparts report",
    is_replaceable=lambda path: _REPORT_MARKER in read_file_header(path),
)
RENDERED_OUTPUT = OutputType(
    description="an image or video that fewparts rendered",
    is_replaceable=is_rendered_output,
    is_binary=True,
)


def get_table_output_type(description: str, columns: Sequence[str]) -> OutputType:
    """Return the type of CSV or JSON Lines files that have these `columns`."""
    return OutputType(
        description=description, is_replaceable=lambda path: _has_columns(path, columns)
    )


def get_log_output_type(columns: Sequence[str], *, append: bool) -> OutputType:
    """Return the type of `fewparts count` logs that have these `columns`.

    With `append`, any JSON Lines file qualifies, because each of its rows names its own keys.
    """

    def is_replaceable(path: Path) -> bool:
        if append and path.suffix.lower() in JSON_LINES_SUFFIXES:
            return read_file_header(path).startswith(b"{") or _has_columns(path, columns)
        return _has_columns(path, columns)

    return OutputType(
        description="a log of `fewparts count` with these columns", is_replaceable=is_replaceable
    )


def get_label_output_type(command: str) -> OutputType:
    """Return the type of files that were registered for `command` and not edited since."""

    def is_registered(path: Path) -> bool:
        with _open_output_registry() as registry:
            return registry.contains(_hash_output(command, path))

    return OutputType(
        description=f"an unmodified output of `fewparts {command}`", is_replaceable=is_registered
    )


def check_outputs(
    outputs: Iterable[tuple[Path | None, OutputType]],
    inputs: Iterable[Path] = (),
    overwrite: bool = False,
) -> None:
    """Check all outputs of a job before it starts.

    Args:
        outputs: Each output's path and type. A path of None is an output that was not requested.
        inputs: The files that the job reads. No output may replace one, even with `overwrite`.
        overwrite: Whether an output may replace a file that is not of its type.

    Raises:
        InputError: An output cannot be written, is an input, or would replace a protected file.
    """
    requested = [(path, output_type) for path, output_type in outputs if path]
    stdout_types = [output_type for path, output_type in requested if is_standard_output(path)]
    if len(stdout_types) > 1:
        raise InputError("-: two outputs go to standard output; pass a file path for one of them")
    if stdout_types and stdout_types[0].is_binary and sys.stdout.isatty():
        raise InputError(
            f"-: a terminal cannot show {stdout_types[0].description}; redirect standard output, "
            "or pass a file path"
        )
    check_writable([path for path, _ in requested if not is_pipe_or_device(path)], inputs)
    if not overwrite:
        for path, output_type in requested:
            check_overwrite_allowed(path, output_type)


def check_output_directory(directory: Path | None) -> None:
    """Raise `InputError` unless files can be created in `directory`. None is accepted."""
    if directory is None:
        return
    if is_standard_output(directory):
        raise InputError("-: standard output cannot hold several files; pass a directory")
    check_creatable(directory / "file")


def check_overwrite_allowed(path: Path, output_type: OutputType) -> None:
    """Raise `InputError` if `path` is a non-empty file that is not of `output_type`."""
    if _is_non_empty_file(path) and not output_type.is_replaceable(path):
        raise InputError(
            f"{path}: the file exists and is not {output_type.description}; {_OVERWRITE_HINT}"
        )


@contextlib.contextmanager
def open_label_output(command: str, path: Path | None, overwrite: bool) -> Iterator[TextIO]:
    """Open a label file as `open_text_output` does, and register it for `command` at the end.

    The overwrite check is repeated at the end, in case the file was edited during the run.
    """
    with open_text_output(path) as file:
        yield file
        if path and not is_pipe_or_device(path):
            if not overwrite:
                check_overwrite_allowed(path, get_label_output_type(command))
            file.flush()
            register_output(command, Path(file.name))


def register_output(command: str, path: Path) -> None:
    """Record the current content of `path` as an output that `command` may replace."""
    with _open_output_registry() as registry:
        registry.put(_hash_output(command, path))


def prepare_log_file(path: Path, columns: Sequence[str], *, is_live: bool, overwrite: bool) -> None:
    """Check that a live run may append to the log `path`, or that another run may replace it.

    The log is then registered as live or not. With `overwrite`, a file of another type is emptied.

    Raises:
        InputError: Without `overwrite`, the file is of another type, or it is a live log and this
            run would replace it.
    """
    live_key = hashlib.sha256(b"live" + os.fsencode(os.path.realpath(path))).digest()
    output_type = get_log_output_type(columns, append=is_live)
    with _open_output_registry() as registry:
        if not overwrite:
            check_overwrite_allowed(path, output_type)
            if not is_live and registry.contains(live_key) and _is_non_empty_file(path):
                raise InputError(
                    f"{path}: the file holds a camera's counts, which cannot be recomputed; "
                    f"{_OVERWRITE_HINT}"
                )
        elif path.is_file() and not output_type.is_replaceable(path):
            path.write_bytes(b"")
        if is_live:
            registry.put(live_key)
        else:
            registry.delete(live_key)


def _open_output_registry() -> contextlib.closing[KeyValueCache]:
    return contextlib.closing(
        KeyValueCache(platformdirs.user_state_path, "written", _REGISTRY_MAX_AGE_DAYS)
    )


def _hash_output(command: str, path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(command.encode())).digest()


def _is_non_empty_file(path: Path) -> bool:
    return not is_pipe_or_device(path) and path.is_file() and path.stat().st_size > 0


def _has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Return whether the first line of `path` is a CSV header or a JSON row with `columns`."""
    first_line = read_file_header(path).partition(b"\n")[0]
    if first_line == ",".join(columns).encode():
        return True
    json_keys = [f"{json.dumps(column)}: ".encode() for column in columns]
    return first_line.startswith(b"{" + json_keys[0]) and all(
        key in first_line for key in json_keys
    )
