"""Find input files in directories, with the same rules for every command."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fewparts.errors import InputError
from fewparts.utils.text import format_count, format_truncated_list, make_natural_sort_key
from fewparts.utils.warning_log import WarningLog

# Stored in the metadata of every image and video that fewparts renders. Users' existing files
# contain this exact text, so it must not change.
RENDERED_MARKER = "Drawn by fewparts"
_MARKER_SEARCH_BYTES = 1024
_RENDERED_SUFFIXES = (".jpeg", ".jpg", ".mp4", ".png", ".webm")
_SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found")
# Labels, notes and scripts are expected beside images, so skipping them needs no warning.
_NON_IMAGE_SUFFIXES = frozenset(
    (
        *(".cache", ".cfg", ".csv", ".dat", ".data", ".fewparts", ".htm", ".html", ".info"),
        *(".ini", ".ipynb", ".json", ".jsonl", ".labels", ".log", ".lst", ".md", ".names"),
        *(".ndjson", ".py", ".sh", ".srt", ".toml", ".tsv", ".txt", ".xml", ".xmp", ".yaml"),
        ".yml",
    )
)


class FilteredFiles(NamedTuple):
    """The result of `filter_files`.

    Attributes:
        paths: The files that matched.
        warnings: At most one line, which names the other files that could be images or videos.
    """

    paths: list[Path]
    warnings: list[str]


def is_system_file(name: str) -> bool:
    """Return whether `name` is hidden, or is metadata of a file manager, archiver or NAS."""
    return name.startswith(".") or name.casefold() in _SYSTEM_NAMES


def is_non_image_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a label, configuration, text or script file."""
    return path.suffix.lower() in _NON_IMAGE_SUFFIXES


def is_rendered_output(path: Path) -> bool:
    """Return whether `path` is an image or video that fewparts rendered."""
    with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
        return RENDERED_MARKER.encode() in file.read(_MARKER_SEARCH_BYTES)
    return False


def list_files(directory: Path) -> list[Path]:
    """List the files below `directory` recursively, in natural sort order.

    Symbolic links are followed, but each directory is visited once. System files are excluded. So
    are rendered outputs, which would otherwise become inputs of the next run.

    Raises:
        InputError: A directory cannot be listed.
    """

    def raise_input_error(error: OSError) -> None:
        raise InputError(
            f"{error.filename}: {error.strerror}; check its permissions, or move it"
        ) from error

    paths = []
    visited_directories = set()
    for root, directory_names, file_names in os.walk(
        directory, onerror=raise_input_error, followlinks=True
    ):
        real_root = os.path.realpath(root)
        if real_root in visited_directories:
            directory_names.clear()
            continue
        visited_directories.add(real_root)
        directory_names[:] = sorted(name for name in directory_names if not is_system_file(name))
        paths += [Path(root, name) for name in file_names if not is_system_file(name)]
    input_paths = (
        path
        for path in paths
        if not (path.suffix.lower() in _RENDERED_SUFFIXES and is_rendered_output(path))
    )
    return sorted(input_paths, key=lambda path: (make_natural_sort_key(path), path))


def filter_files(
    directory: Path, predicate: Callable[[Path], bool], description: str
) -> FilteredFiles:
    """List the files below `directory` that satisfy `predicate`.

    `description` is a plural noun for those files, such as `images`, for use in the warning.
    """
    matching_paths = []
    skipped_paths = []
    for path in list_files(directory):
        if predicate(path):
            matching_paths.append(path)
        elif not is_non_image_file(path):
            skipped_paths.append(path.relative_to(directory))
    warnings = []
    if skipped_paths:
        warnings.append(
            f"{directory}: skipped {format_count(len(skipped_paths), 'file')}, not read as "
            f"{description} ({format_truncated_list(skipped_paths)})"
        )
    return FilteredFiles(paths=matching_paths, warnings=warnings)


def expand_input_paths(
    inputs: Sequence[Path],
    predicate: Callable[[Path], bool],
    description: str,
    warning_log: WarningLog,
) -> list[Path]:
    """Replace each directory in `inputs` with its files that satisfy `predicate`.

    Other paths are kept without a check, and duplicates are removed. `description` is as in
    `filter_files`, whose warnings go to `warning_log`.

    Raises:
        InputError: A directory has no matching file.
    """
    paths = []
    for path in inputs:
        if not path.is_dir():
            paths.append(path)
            continue
        files = filter_files(path, predicate, description)
        if not files.paths:
            context = files.warnings[0] if files.warnings else path
            raise InputError(f"{context}: no {description} in this directory; check the path")
        for warning in files.warnings:
            warning_log.log_warning(warning)
        paths += files.paths
    return list(dict.fromkeys(paths))
