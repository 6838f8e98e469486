"""Advisory file locks that keep two processes from writing the same output."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

lazy import filelock

from fewparts.errors import InputError
from fewparts.io.files import make_write_error


@contextlib.contextmanager
def lock_file(path: Path, busy_message: str) -> Iterator[None]:
    """Hold an exclusive lock on `path` for the duration of the block, without blocking.

    The lock is taken on a sibling file, `.NAME.lock`, so `path` itself stays readable and need not
    exist. Symbolic links are resolved first. The operating system releases the lock if the process
    is killed.

    Args:
        path: The file to protect.
        busy_message: The cause and remedy to report, after the path, if the lock is already held.

    Raises:
        InputError: The lock is already held, or the lock file cannot be created.
    """
    real_path = Path(os.path.realpath(path))
    lock_path = real_path.with_name(f".{real_path.name}.lock")
    lock = filelock.FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"{path}: {busy_message}") from error
    except OSError as error:
        raise make_write_error(path, error) from error
    try:
        yield
    finally:
        # Unlink while the lock is held: afterwards, the file could be another process's lock.
        # filelock retries if it locks an unlinked inode. On Windows it deletes the file itself.
        with contextlib.suppress(OSError):
            lock_path.unlink()
        lock.release()
