"""Open a project: load its file, and add the images and labels of new and earlier inputs."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fewparts.annotation.image_pool import ImagePool
from fewparts.annotation.label_import import (
    has_all_images,
    import_dataset,
    read_directory_labels,
    read_external_labels,
)
from fewparts.annotation.outputs import OutputSuffix, ProjectOutputs, get_default_output_path
from fewparts.annotation.project import Project
from fewparts.annotation.project_discovery import (
    get_input_name,
    is_label_file,
    list_saved_inputs,
    select_project_path,
)
from fewparts.annotation.project_file import load_project_file, lock_project_file
from fewparts.annotation.schemas import ProjectState
from fewparts.annotation.splits import infer_source_splits
from fewparts.datasets.types import DetectionDataset
from fewparts.errors import InputError
from fewparts.images.reading import is_image_file
from fewparts.io.discovery import filter_files, is_non_image_file
from fewparts.io.files import check_readable
from fewparts.utils.text import format_count, format_truncated_list
from fewparts.utils.warning_log import WarningLog, logger
from fewparts.video.file_types import FileType, identify_file, is_media_file


@contextlib.contextmanager
def open_project(
    inputs: Sequence[Path], label_path: Path | None, channel: int | str | None
) -> Iterator[Project]:
    """Create or resume a project, and keep its file locked inside the `with` block.

    Args:
        inputs: Images, videos, directories and label files. They add to those of earlier sessions.
            Another tool's label file is imported, and never written.
        label_path: The project file. By default it is the project in the working directory that
            has any of `inputs`, or else a new one that is named after the first input.
        channel: The channel to read from each image file. By default, the project's, or else all.
    """
    for input_path in inputs:
        if not input_path.is_dir():
            check_readable(input_path)
    project_path, external_label_paths = select_project_path(inputs, label_path)
    project_path = project_path.resolve()
    with lock_project_file(project_path):
        ProjectOutputs(project_path).remove_temporary_files()
        yield _ProjectLoader(project_path, channel).load_project(inputs, external_label_paths)


class _ProjectLoader:
    """Builds the state and the image pool of one session."""

    def __init__(self, path: Path, channel: int | str | None) -> None:
        self._path = path
        self._warnings = WarningLog()
        self._saved_state = load_project_file(path) or ProjectState()
        self._state = self._saved_state
        if channel not in (None, self._state.channel):
            self._state = replace(self._state, channel=channel)
        self._saved_inputs = {
            path.resolve(): path for path in list_saved_inputs(self._state, self._path)
        }
        frame_directory = get_default_output_path(path, OutputSuffix.FRAME_DIRECTORY)
        self._pool = ImagePool(path.parent, frame_directory, self._state.channel, self._warnings)

    def load_project(self, inputs: Sequence[Path], label_paths: Sequence[Path]) -> Project:
        """Add `inputs`, the external `label_paths` and the saved inputs, and save any change."""
        given_paths = [path for path in (*label_paths, *inputs) if path.resolve() != self._path]
        earlier_paths = self._list_earlier_inputs(given_paths)
        if new_paths := list(filter(self._is_new_input, given_paths)):
            input_names = self._extend_names(self._state.input_names, new_paths)
            self._state = replace(self._state, input_names=input_names)
        media_paths = list(dict.fromkeys([*inputs, *earlier_paths]))
        directories = [path for path in media_paths if path.is_dir()]

        # Labels inside a directory are not mixed with label files that the user named with it.
        new_directories = [] if label_paths else list(filter(self._is_new_input, directories))
        label_paths = [*label_paths, *filter(is_label_file, earlier_paths)]
        sources = [*label_paths, *new_directories] if label_paths else directories
        datasets = {
            source: self._read_labels(source, directories, is_named=source in label_paths)
            for source in sources
            if get_input_name(source, self._path) not in self._state.imported_names
        }
        for dataset in datasets.values():
            if dataset and (mask_paths := _list_mask_files(dataset)):
                mask_names = self._extend_names(self._state.mask_names, mask_paths)
                self._state = replace(self._state, mask_names=mask_names)
        videos = self._add_input_images(media_paths)
        self._add_annotated_images()
        if self._state.channel and videos:
            raise InputError(
                f"{videos[0]}: only image files have channels; label it in a project without "
                "--channel"
            )
        self._pool.add_videos(videos)
        source_splits = infer_source_splits(sources)
        for source, dataset in datasets.items():
            self._import_labels(source, dataset, source_splits.get(source, frozenset()))
        if not self._pool.images:
            raise InputError(f"{inputs[0]}: no images found; give an image directory or a video")

        project = Project(self._path, self._state, self._pool, self._warnings)
        if self._state is not self._saved_state and self._state.annotations:
            for name in self._state.annotations:
                if image := self._pool.find_by_name(name):
                    image.write_file_if_missing()
            project.save_state()
        return project

    def _is_new_input(self, path: Path) -> bool:
        return path.resolve() not in self._saved_inputs

    def _extend_names(self, names: Sequence[str], paths: Iterable[Path]) -> tuple[str, ...]:
        """Return `names`, followed by the stored names of `paths` that are not among them."""
        new_names = (get_input_name(path, self._path) for path in paths)
        return tuple(dict.fromkeys([*names, *new_names]))

    def _list_earlier_inputs(self, given_paths: Sequence[Path]) -> list[Path]:
        """Return the saved inputs that exist and were not given again."""
        real_paths = {path.resolve() for path in given_paths}
        paths = [path for real, path in self._saved_inputs.items() if real not in real_paths]
        # A label file is not needed after its import, and an annotated image has its own warning.
        missing_paths = [
            path
            for path in paths
            if not (path.exists() or is_non_image_file(path))
            and get_input_name(path, self._path) not in self._state.annotations
        ]
        if missing_paths:
            self._warnings.log_warning(
                f"{self._path.name}: {format_count(len(missing_paths), 'earlier input')} cannot "
                f"be found ({format_truncated_list(missing_paths)}); give the new location"
            )
        return [path for path in paths if path.exists()]

    def _read_labels(
        self, source: Path, image_directories: Sequence[Path], *, is_named: bool
    ) -> DetectionDataset | None:
        """Read a label file that the user named, or else the labels in an input directory.

        An earlier input is read again for the images that were missing at its import, and for the
        unlabeled images and the splits, which release 0.2 did not store. Failure is then no error.
        """
        if not self._is_new_input(source):
            if is_named or self._has_imported_labels():
                with contextlib.suppress(InputError):
                    return read_external_labels(source, image_directories if is_named else ())
            return None
        if not is_named:
            return read_directory_labels(source, self._warnings)
        dataset = read_external_labels(source, image_directories)
        logger.info("%s will not be modified. Edits are saved to %s.", source, self._path.name)
        return dataset

    def _has_imported_labels(self) -> bool:
        return any(
            box.origin == "imported"
            for annotations in self._saved_state.annotations.values()
            for box in annotations.boxes
        )

    def _import_labels(
        self, source: Path, dataset: DetectionDataset | None, default_splits: frozenset[str]
    ) -> None:
        previous_state = self._state
        if dataset:
            self._state = import_dataset(self._state, dataset, source, self._pool, default_splits)
        is_new = self._is_new_input(source)
        is_complete = dataset is None or has_all_images(dataset)
        if dataset and (is_new or not is_complete):
            for message in dataset.problems:
                self._warnings.log_warning(message)
        if is_complete and (is_new or self._state is not previous_state):
            imported_names = self._extend_names(self._state.imported_names, [source])
            self._state = replace(self._state, imported_names=imported_names)

    def _add_input_images(self, inputs: Sequence[Path]) -> list[Path]:
        """Add the image files among `inputs` and in their directories, and return the videos.

        Raises:
            InputError: A new input is neither an image, a video nor a label file.
        """
        paths = []
        for input_path in inputs:
            if input_path.is_dir():
                files = filter_files(input_path, is_media_file, "images or videos")
                paths += files.paths
                for message in files.warnings:
                    self._warnings.log_warning(message)
            elif not is_label_file(input_path):
                paths.append(input_path)

        videos: dict[Path, Path] = {}
        frame_counts_by_path = {}
        mask_names = set(self._state.mask_names)
        for path in paths:
            info = identify_file(path)
            if info.error:
                if self._is_new_input(path):
                    raise info.error
                self._warnings.log_skipped_input(info.error)
            elif info.file_type is FileType.VIDEO:
                videos.setdefault(path.resolve(), path)
            elif not (mask_names and get_input_name(path, self._path) in mask_names):
                frame_counts_by_path[path] = info.frame_counts
        self._pool.add_image_files(frame_counts_by_path)
        return list(videos.values())

    def _add_annotated_images(self) -> None:
        """Add the images that have saved annotations, and warn about those that are missing."""
        if missing_names := self._pool.add_saved_images(self._state.annotations):
            self._warnings.log_warning(
                f"{self._path.name}: {format_count(len(missing_names), 'image')} cannot be found "
                f"({format_truncated_list(missing_names)}). Their labels are kept; restore the "
                "files to train on them"
            )


def _list_mask_files(dataset: DetectionDataset) -> list[Path]:
    """Return the image files from which `dataset` read labels."""
    images = (record.image for record in dataset.frames)
    image_paths = {Path(image).resolve() for image in images if isinstance(image, os.PathLike)}
    other_paths = (path for path in dataset.files if path not in image_paths)
    return [
        path for path in other_paths if is_image_file(path) and path.resolve() not in image_paths
    ]
