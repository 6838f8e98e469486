"""Choose the project file for the user's inputs: an earlier session's, or else a new one."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from fewparts.annotation.project_file import load_project_file
from fewparts.annotation.schemas import ProjectState
from fewparts.errors import InputError
from fewparts.io.discovery import is_non_image_file
from fewparts.io.files import get_relative_path, is_pipe_or_device
from fewparts.utils.text import format_truncated_list


def get_input_name(input_path: Path, project_path: Path) -> str:
    """Return the path that the project file stores. A symbolic link to a file keeps its name."""
    if input_path.is_dir():
        path = input_path.resolve()
    else:
        path = input_path.parent.resolve() / input_path.name
    return get_relative_path(path, project_path.resolve().parent)


def list_saved_inputs(state: ProjectState, project_path: Path) -> list[Path]:
    """Return the inputs of a project's earlier sessions, as absolute paths."""
    directory = project_path.resolve().parent
    return [Path(os.path.normpath(directory / name)) for name in state.input_names]


def is_label_file(path: Path) -> bool:
    """Return whether an input is a file that can only hold labels."""
    return is_non_image_file(path) and path.is_file()


def select_project_path(
    inputs: Sequence[Path], requested_path: Path | None
) -> tuple[Path, list[Path]]:
    """Return the project file to write, and the label files that are only read.

    Raises:
        InputError: `requested_path` is not a JSON file, or `inputs` belong to several projects.
    """
    label_paths = list(filter(is_label_file, inputs))
    if requested_path:
        exists = requested_path.exists()
        if is_pipe_or_device(requested_path) or not (
            exists or requested_path.suffix.lower() == ".json"
        ):
            raise InputError(
                f"{requested_path}: labels are saved as COCO; give a file name that ends in .json"
            )
        has_content = requested_path.is_dir() or (exists and requested_path.stat().st_size > 0)
        if not has_content:
            return requested_path, label_paths
        label_paths.insert(0, requested_path)
    label_paths = list(dict.fromkeys(label_paths))
    if label_paths and load_project_file(label_paths[0]):
        return label_paths[0], label_paths[1:]
    # Label files identify a project if there are any, since one set of images may have several.
    return _find_project_path(label_paths or inputs), label_paths


def _find_project_path(inputs: Sequence[Path]) -> Path:
    """Return the project in the working directory that has any of `inputs`, or a new path.

    A project that has all of them is preferred, and among those, one that is named after the first.
    Names alone never match, so two directories with the same name do not share a file.
    """
    stem = inputs[0].resolve().stem.removesuffix("-labels") or "images"
    paths = (
        Path(f"{stem}-labels.json" if number == 1 else f"{stem}-{number}-labels.json")
        for number in itertools.count(1)
    )
    own_paths = []
    while (new_path := next(paths)).exists():
        own_paths.append(new_path)

    real_inputs = {path.resolve() for path in inputs}
    complete_matches = []
    partial_matches = []
    for path in dict.fromkeys([*own_paths, *sorted(Path().glob("*-labels.json"))]):
        state = load_project_file(path) if path in own_paths else _load_if_valid(path)
        if state is None:
            continue
        saved_inputs = {saved.resolve() for saved in list_saved_inputs(state, path)}
        if real_inputs <= saved_inputs:
            if path in own_paths:
                return path
            complete_matches.append(path)
        elif real_inputs & saved_inputs or _has_labels_in(state, path, inputs):
            partial_matches.append(path)
    matches = complete_matches or partial_matches
    if len(matches) > 1:
        raise InputError(
            f"{format_truncated_list(matches)}: each of these projects has some of the inputs; "
            "choose one, or a new file, with --labels"
        )
    return matches[0] if matches else new_path


def _load_if_valid(path: Path) -> ProjectState | None:
    """Load a project file. A damaged one must not prevent work on other inputs."""
    try:
        return load_project_file(path)
    except InputError:
        return None


def _has_labels_in(state: ProjectState, project_path: Path, inputs: Sequence[Path]) -> bool:
    """Return whether a project labels an image that is one of `inputs`, or is inside one."""
    input_names = {get_input_name(path, project_path) for path in inputs}
    directory = project_path.resolve().parent
    prefixes = tuple(f"{path.resolve()}{os.sep}" for path in inputs if path.is_dir())
    file_names = (
        annotations.get_file_name(name)
        for name, annotations in state.annotations.items()
        if annotations.has_labels
    )
    return any(
        name in input_names or os.path.normpath(directory / name).startswith(prefixes)
        for name in file_names
    )
