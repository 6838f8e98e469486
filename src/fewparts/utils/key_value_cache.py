"""A persistent key-value cache in the user's cache or state directory."""

import contextlib
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

# Raised for a missing home directory, a full disk or a locked database.
_STORAGE_ERRORS = (OSError, RuntimeError, sqlite3.Error)
_SECONDS_PER_DAY = 86_400


class KeyValueCache:
    """A best-effort SQLite cache of byte strings.

    Storage errors are never raised: reads miss and writes are dropped. A key of None, which stands
    for an uncacheable item, behaves the same way.
    """

    def __init__(self, get_directory: Callable[..., Path], name: str, max_age_days: int) -> None:
        """Open or create the cache, and delete its expired entries.

        Args:
            get_directory: A platformdirs function, such as `user_cache_path`.
            name: The database's file name, without `.sqlite`.
            max_age_days: How long an entry is kept after it was last written.
        """
        self._connection: sqlite3.Connection | None = None
        with contextlib.suppress(*_STORAGE_ERRORS):
            directory = get_directory("fewparts", appauthor=False)
            directory.mkdir(0o700, parents=True, exist_ok=True)
            connection = sqlite3.connect(
                directory / f"{name}.sqlite", isolation_level=None, check_same_thread=False
            )
            connection.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, day, value);"
                "CREATE INDEX IF NOT EXISTS entries_by_day ON entries (day);"
            )
            oldest_day = _get_epoch_day() - max_age_days
            connection.execute("DELETE FROM entries WHERE day < ?", [oldest_day])
            self._connection = connection

    def contains(self, key: bytes | None) -> bool:
        """Return whether `key` has an entry, without reading its value."""
        return self._execute_query("SELECT 1 FROM entries WHERE key = ?", key) is not None

    def get(self, key: bytes | None) -> bytes | None:
        """Return the value of `key`, or None on a miss."""
        row = self._execute_query("SELECT value FROM entries WHERE key = ?", key)
        return row[0] if row else None

    def put(self, key: bytes | None, value: bytes = b"") -> None:
        """Insert or replace the entry of `key`."""
        if key:
            self._execute_query(
                "REPLACE INTO entries VALUES (?, ?, ?)", key, _get_epoch_day(), value
            )

    def delete(self, key: bytes) -> None:
        """Delete the entry of `key`, if there is one."""
        self._execute_query("DELETE FROM entries WHERE key = ?", key)

    def close(self) -> None:
        """Close the database connection."""
        if self._connection:
            self._connection.close()

    def _execute_query(self, query: str, *parameters: object) -> tuple[bytes] | None:
        """Return the first result row, or None if there is none or storage failed."""
        if self._connection:
            with contextlib.suppress(*_STORAGE_ERRORS):
                row: tuple[bytes] | None = self._connection.execute(query, parameters).fetchone()
                return row
        return None


def _get_epoch_day() -> int:
    return int(time.time() // _SECONDS_PER_DAY)
