"""Check input files, write outputs atomically and derive output paths."""

import contextlib
import itertools
import os
import re
import secrets
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from fewparts.errors import InputError
from fewparts.redaction import get_url_origin, looks_like_url

PathLike = str | os.PathLike[str]

_TEMPORARY_PREFIX = ".fewparts-"
# These names do not identify their output, and no current process writes one.
_RELEASE_0_2_TEMPORARY_NAME = re.compile(r"\.fewparts-[0-9a-f]{12}\.\w+")


class WriteError(InputError):
    """An output cannot be written, for example because the disk is full."""


def check_readable(path: Path, max_bytes: int | None = None) -> None:
    """Raise `InputError` unless `path` is a readable, non-empty file of at most `max_bytes`."""
    if looks_like_url(str(path)):
        raise InputError(
            f"{get_url_origin(str(path))}: no such file. If it is a camera URL, start it with its "
            "scheme, such as rtsp, and two slashes, and pass it to detect, track, count or preview"
        )
    try:
        size_bytes = path.stat().st_size
        if not path.is_file():
            raise InputError(f"{path}: not a file; pass the path of a regular file")
        path.open("rb").close()
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file; check the path") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path and its permissions") from error
    if size_bytes == 0:
        raise InputError(f"{path}: the file is empty; save or copy it again")
    if max_bytes is not None and size_bytes > max_bytes:
        raise InputError(f"{path}: over the limit of {max_bytes >> 20} MB; use a smaller file")


def get_file_version(status: os.stat_result) -> tuple[int, ...]:
    """Return a value that differs between files, and changes when a file is written."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def make_write_error(path: Path, error: OSError) -> WriteError:
    """Return the `WriteError` that reports `error` as a failure to write `path`."""
    return WriteError(f"{path}: cannot write ({error.strerror}); free space or choose another path")


def is_standard_output(path: Path) -> bool:
    """Return whether `path` is `-` or `/dev/stdout`."""
    return str(path) in ("-", "/dev/stdout")


def is_pipe_or_device(path: Path) -> bool:
    """Return whether `path` is standard output, a FIFO or a character device.

    Writing to one of these replaces no existing content.
    """
    return is_standard_output(path) or path.is_char_device() or path.is_fifo()


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block completes.

    The temporary file has the suffix and permissions of `path`, and is synced to disk before the
    rename. If the block raises, `path` is unchanged. A pipe or device is yielded as it is.

    Raises:
        InputError: An `OSError` occurred, here or in the block.
    """
    try:
        if is_pipe_or_device(path):
            yield path
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = _make_temporary_path(target)
        try:
            temporary_path.touch(_get_file_mode(target))
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
            _sync_directory(target.parent)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise make_write_error(path, error) from error


def _get_temporary_prefix(target_name: str) -> str:
    return f"{_TEMPORARY_PREFIX}{zlib.crc32(os.fsencode(target_name)):08x}-"


def _make_temporary_path(target: Path) -> Path:
    prefix = _get_temporary_prefix(target.name)
    return target.with_name(f"{prefix}{secrets.token_hex(6)}{target.suffix}")


def _get_file_mode(target: Path) -> int:
    return target.stat().st_mode & 0o777 if target.exists() else 0o666


def remove_temporary_files(directory: Path, target_names: Sequence[str] | None = None) -> None:
    """Remove the temporary files that killed processes left in `directory`.

    Args:
        directory: The directory, which need not exist.
        target_names: The outputs whose temporary files to remove, or None for all. The caller
            ensures that no running process is writing them.
    """
    prefixes: tuple[str, ...] = (_TEMPORARY_PREFIX,)
    if target_names is not None:
        prefixes = tuple(map(_get_temporary_prefix, target_names))
    for path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        if path.name.startswith(prefixes) or _RELEASE_0_2_TEMPORARY_NAME.fullmatch(path.name):
            with contextlib.suppress(OSError):
                path.unlink()


def _write_via_unnamed_file(path: Path, content: bytes) -> bool:
    """Replace `path` with a file that has no name until it is complete (Linux's `O_TMPFILE`).

    If the process is killed while it writes, the kernel discards the file.

    Returns:
        False if nothing was written, as on a file system that has no unnamed files.
    """
    if not hasattr(os, "O_TMPFILE") or is_pipe_or_device(path):
        return False
    target = Path(os.path.realpath(path))
    temporary_path = _make_temporary_path(target)
    try:
        descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, _get_file_mode(target))
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
            # `link` cannot replace a file, so the temporary name exists between these two calls.
            os.link(f"/proc/self/fd/{descriptor}", temporary_path, follow_symlinks=True)
            temporary_path.replace(target)
    except OSError:
        return False  # `write_atomically` either succeeds or reports the error.
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
    _sync_directory(target.parent)
    return True


def _sync_directory(directory: Path) -> None:
    """Make a rename in `directory` survive a power failure. Windows does not support this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_file(path: Path, content: bytes | str) -> None:
    """Write `content` atomically, as UTF-8 if it is text. The path `-` is standard output."""
    if isinstance(content, str):
        with open_text_output(path) as file:
            file.write(content)
    elif is_standard_output(path):
        sys.stdout.buffer.write(content)
    elif not _write_via_unnamed_file(path, content):
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)


@contextlib.contextmanager
def open_text_output(path: Path | None) -> Iterator[TextIO]:
    """Open `path` for an atomic UTF-8 write. None and `-` give standard output."""
    if path is None or is_standard_output(path):
        yield sys.stdout
        return
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def iter_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, then `STEM-2.SUFFIX`, `STEM-3.SUFFIX` and so on, without end."""
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def get_relative_path(path: Path, start: Path) -> str:
    """Return `path` relative to the directory `start`, with forward slashes.

    A path on another Windows drive has no relative form, so only its slashes change.
    """
    is_same_drive = path.absolute().drive == start.absolute().drive
    return Path(os.path.relpath(path, start) if is_same_drive else path).as_posix()


def make_output_names(input_paths: Sequence[Path]) -> list[Path]:
    """Return a unique relative output name for each input.

    A name is the input's path below the inputs' common directory, without its suffix. Names that
    collide get `-2`, `-3` and so on. The comparison ignores case, as some file systems do.
    """
    if not input_paths:
        return []
    absolute_paths = [Path(os.path.normpath(path.absolute())) for path in input_paths]
    common_directory = os.path.commonpath([path.parent for path in absolute_paths])
    names = []
    used_names = set()
    for path in absolute_paths:
        stem = str(path.relative_to(common_directory).with_suffix(""))
        name = stem
        number = 1
        while name.casefold() in used_names:
            number += 1
            name = f"{stem}-{number}"
        used_names.add(name.casefold())
        names.append(Path(name))
    return names
