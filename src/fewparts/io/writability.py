"""Check that output paths can be written, before a job does any work."""

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from fewparts.errors import InputError
from fewparts.io.files import make_write_error
from fewparts.redaction import has_url_scheme


def check_writable(output_paths: Sequence[Path], input_paths: Iterable[Path] = ()) -> None:
    """Raise `InputError` unless the outputs are distinct, writable files that are not inputs.

    Links to the same file count as the same file.
    """
    for real_path, count in Counter(map(os.path.realpath, output_paths)).items():
        if count > 1:
            raise InputError(f"{real_path}: two outputs have this path; rename one")
    existing_outputs = {file_id: path for path in output_paths if (file_id := _get_file_id(path))}
    if existing_outputs:
        for input_path in input_paths:
            if (file_id := _get_file_id(input_path)) in existing_outputs:
                raise InputError(
                    f"{existing_outputs[file_id]}: this is also an input; choose another output"
                )
    for path in existing_outputs.values():
        if path.is_dir():
            raise InputError(f"{path}: this is a directory; pass a file path")
        if not os.access(path, os.W_OK):
            raise InputError(f"{path}: the file is read-only; choose another output")
    one_path_per_directory = {path.parent: path for path in output_paths}
    for path in one_path_per_directory.values():
        check_creatable(path)


def check_creatable(path: Path) -> None:
    """Raise `InputError` unless files can be created in the nearest existing ancestor of `path`."""
    if has_url_scheme(str(path)):
        raise InputError(f"{path}: an output cannot be a URL; pass a file path")
    try:
        ancestor = next(parent for parent in path.parents if parent.exists())
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise make_write_error(path, error) from error


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode numbers of `path`, or None if it does not exist."""
    with contextlib.suppress(OSError):
        stat_result = path.stat()
        return stat_result.st_dev, stat_result.st_ino
    return None
