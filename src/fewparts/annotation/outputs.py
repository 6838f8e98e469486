"""Choose the paths of the files that a project writes next to its label file."""

from enum import StrEnum
from pathlib import Path

from fewparts.io.files import iter_numbered_paths, remove_temporary_files
from fewparts.io.outputs import get_label_output_type, register_output


class OutputSuffix(StrEnum):
    """What replaces `-labels.json` in the name of each output."""

    MODEL = ".fewparts"
    SCENE = "-scene.yaml"
    REPORT = "-survey.html"
    FRAME_DIRECTORY = "-frames"


def get_default_output_path(label_path: Path, suffix: OutputSuffix) -> Path:
    """Return the path next to `label_path` that has the same stem and ends in `suffix`."""
    return label_path.with_name(label_path.stem.removesuffix("-labels") + suffix)


class ProjectOutputs:
    """The model, scene and report files of one project.

    The user does not choose these names, so an existing file is replaced only if this project wrote
    it and it has not been modified since.
    """

    def __init__(self, label_path: Path) -> None:
        self._label_path = label_path
        # The key in the output registry, which persists between releases. Do not reword it.
        self._registry_key = f"label {label_path.name!a}"

    def find_path(self, suffix: OutputSuffix) -> Path:
        """Return the first of NAME, NAME-2, ... that is unused or holds this project's output."""
        output_type = get_label_output_type(self._registry_key)
        candidates = iter_numbered_paths(get_default_output_path(self._label_path, suffix))
        return next(
            path
            for path in candidates
            if not path.exists() or (path.is_file() and output_type.is_replaceable(path))
        )

    def remove_temporary_files(self) -> None:
        """Remove what a killed server left behind. The caller holds the project's lock."""
        paths = [self._label_path]
        paths += map(self.find_path, (OutputSuffix.MODEL, OutputSuffix.SCENE, OutputSuffix.REPORT))
        remove_temporary_files(self._label_path.parent, [path.name for path in paths])
        frame_directory = get_default_output_path(self._label_path, OutputSuffix.FRAME_DIRECTORY)
        remove_temporary_files(frame_directory)

    def register_file(self, path: Path) -> None:
        """Record that this project wrote the current content of `path`."""
        register_output(self._registry_key, path)
