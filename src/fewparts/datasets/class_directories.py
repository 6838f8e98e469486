"""Read a classification dataset from a directory with one subdirectory of crops for each class."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fewparts.datasets.classes import describe_similar_classes, normalize_class_name
from fewparts.datasets.format_detection import check_not_archive
from fewparts.datasets.image_resolver import IMAGE_DIRECTORY_NAMES
from fewparts.datasets.messages import format_warnings
from fewparts.datasets.splits import (
    infer_directory_splits,
    infer_sibling_splits,
    select_split,
    to_split_set,
)
from fewparts.datasets.types import ClassificationDataset
from fewparts.errors import InputError
from fewparts.images.reading import is_image_file, read_size_and_orientation
from fewparts.io.discovery import filter_files, is_non_image_file, is_system_file, list_files
from fewparts.utils.text import format_truncated_list, make_natural_sort_key


def read_class_directories(root_directory: Path, split: str) -> ClassificationDataset:
    """Read the crops in `ROOT/CLASS/` or `ROOT/SPLIT/CLASS/`, at any depth below the class.

    Args:
        root_directory: The parent of the class directories or of the split directories.
        split: `train`, `test` or `all`.
    """
    image_paths, warnings = filter_files(root_directory, is_image_file, "images")
    directory_names = {path: path.relative_to(root_directory).parts[:-1] for path in image_paths}
    splits_by_directory = _infer_top_level_splits(directory_names.values())
    class_depth = 1 if splits_by_directory else 0
    labeled_paths = [path for path in image_paths if len(directory_names[path]) > class_depth]
    unlabeled_paths = [path for path in image_paths if len(directory_names[path]) <= class_depth]
    # If the only "class" is `images`, this is an export whose labels were not recognized.
    if all(
        directory_names[path][class_depth].casefold() in IMAGE_DIRECTORY_NAMES
        for path in labeled_paths
    ):
        raise _make_no_labels_error(root_directory, warnings)

    def get_class_directory(path: Path) -> Path:
        return root_directory.joinpath(*directory_names[path][: class_depth + 1])

    indices, split_warnings = select_split(
        [to_split_set(splits_by_directory.get(directory_names[path][0])) for path in labeled_paths],
        labeled_paths,
        split,
        root_directory,
    )
    selected_paths = sorted(
        (labeled_paths[index] for index in indices),
        key=lambda path: [*map(make_natural_sort_key, directory_names[path][: class_depth + 1])],
    )
    paths_by_class: dict[str, list[Path]] = defaultdict(list)
    read_errors = []
    for path in selected_paths:
        try:
            read_size_and_orientation(path)
        except InputError as error:
            read_errors.append(error)
        else:
            paths_by_class[normalize_class_name(directory_names[path][class_depth])].append(path)
    if not paths_by_class:
        raise read_errors[0]

    classes = tuple(paths_by_class)
    crop_paths = tuple(path for paths in paths_by_class.values() for path in paths)
    crop_counts = [len(paths) for paths in paths_by_class.values()]
    return ClassificationDataset(
        name=str(root_directory),
        classes=classes,
        images=crop_paths,
        class_ids=np.repeat(np.arange(len(classes)), crop_counts),
        problems=(
            *warnings,
            *split_warnings,
            *_describe_empty_siblings(set(map(get_class_directory, selected_paths))),
            *format_warnings("images that cannot be read", read_errors),
            *format_warnings("images in no class directory, left out", unlabeled_paths),
            *describe_similar_classes(classes),
        ),
        files=crop_paths,
    )


def _describe_empty_siblings(class_directories: set[Path]) -> list[str]:
    """Return a warning for each directory without images next to `class_directories`."""
    return [
        f"{sibling}: no images, so not a class"
        for parent in sorted({directory.parent for directory in class_directories})
        for sibling in sorted(parent.iterdir())
        if sibling.is_dir()
        and not is_system_file(sibling.name)
        and sibling not in class_directories
    ]


def _make_no_labels_error(directory: Path, warnings: list[str]) -> InputError:
    paths = list_files(directory)
    for path in paths:
        check_not_archive(path)
    other_files = [path.relative_to(directory) for path in paths if is_non_image_file(path)]
    detail = f" (not recognized: {format_truncated_list(other_files)})" if other_files else ""
    return InputError(
        f"{warnings[0] if warnings else directory}: no label files{detail} and no class "
        "directories with images; give a label file, an export's directory or the parent of "
        "class directories"
    )


def _infer_top_level_splits(directory_names: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """Return the split of each top-level directory that is one; empty if they are classes.

    Args:
        directory_names: For each image, the directories between the root and the file.
    """
    flat_names = set()  # Top-level directories that contain images directly.
    nested_names = set()  # Top-level directories that have images in subdirectories.
    for names in directory_names:
        if len(names) == 1:
            flat_names.add(names[0])
        elif names:
            nested_names.add(names[0])
    top_names = flat_names | nested_names
    # `train/CLASS/` next to one flat directory of images to classify: `train` is not a class.
    if len(top_names) == 2 and len(flat_names) == 1:
        splits = infer_sibling_splits(top_names)
    else:
        splits = infer_directory_splits(top_names)
    return splits if splits.keys() & nested_names or splits.keys() == top_names else {}
