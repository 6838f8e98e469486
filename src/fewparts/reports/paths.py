"""Paths as reports show them. Reports get shared, so they never contain an absolute path."""

import os
import re
from pathlib import Path, PurePath

# The directories of an absolute POSIX or Windows path, except the last. A name may contain spaces.
_DIRECTORY_PATTERN = r"(?:(?![,:;] )[^\\/\n])*[^\\/\s][\\/]"
_LEADING_DIRECTORIES_PATTERN = re.compile(
    rf"""(?<![^\s("'])(?:[A-Za-z]:)?[\\/]+(?=\S)(?:{_DIRECTORY_PATTERN}(?={_DIRECTORY_PATTERN}))*"""
)


def shorten_path(path: str) -> str:
    """Return the last two components of `path`."""
    return "/".join(PurePath(path).parts[-2:]).lstrip("/")


def hide_directories(text: str) -> str:
    """Shorten each absolute path in `text` to its last two components."""
    return _LEADING_DIRECTORIES_PATTERN.sub("", text)


def format_command_path(path: str) -> str:
    """Return `path` as an argument for a command in the working directory.

    A path that shares only the root with the working directory is elided, since its relative
    form would spell out the absolute one.
    """
    if Path(path).is_absolute():
        shares_directory = Path(path).parts[:2] == Path.cwd().parts[:2]
        path = os.path.relpath(path) if shares_directory else f"…/{shorten_path(path)}"
    return f"./{path}" if path.startswith("-") else path
