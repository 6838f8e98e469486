"""Keep the parsed headers of files with several series, without keeping the files open.

Parsing such a file visits all of its series. Repeating that for each series of a plate would take
quadratic time.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, cast

from fewparts.images.header import ImageHeader
from fewparts.io.files import get_file_version

# Each thread that reads a file at the same time needs its own entry. More entries use more memory.
_MAX_ENTRY_COUNT = 2 * (os.process_cpu_count() or 1)


class _FileProxy:
    """Forwards to `file`, which is replaced each time that the path is opened again."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)


class _Entry(NamedTuple):
    key: Hashable
    proxy: _FileProxy
    headers: Sequence[ImageHeader]


_idle_entries = deque[_Entry](maxlen=_MAX_ENTRY_COUNT)
_lock = threading.Lock()


@contextlib.contextmanager
def borrow_headers(
    file: BinaryIO, parse: Callable[[BinaryIO], Sequence[ImageHeader]], options: Hashable
) -> Iterator[Sequence[ImageHeader]]:
    """Yield the headers of the open `file`, for exclusive use until the block ends.

    Args:
        file: A file on disk, from which the headers decode.
        parse: Reads the headers, unless they are cached for this version of the file.
        options: Everything besides the file on which the result of `parse` depends.
    """
    key = (file.name, get_file_version(os.fstat(file.fileno())), options)
    with _lock:
        entry = next((entry for entry in _idle_entries if entry.key == key), None)
        if entry is not None:
            _idle_entries.remove(entry)
    if entry is None:
        proxy = _FileProxy(file)
        entry = _Entry(key, proxy, parse(cast("BinaryIO", proxy)))
    entry.proxy.file = file
    yield entry.headers
    if len(entry.headers) > 1:
        with _lock:
            _idle_entries.append(entry)
