"""Find the label files of a YOLO export, and the configuration and the split of each."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fewparts.datasets.annotations import ParsedAnnotations
from fewparts.datasets.formats.yolo import LINE_PATTERN, read_yolo_labels
from fewparts.datasets.formats.yolo_config import (
    YoloConfig,
    is_class_list,
    is_config_file,
    read_yolo_config,
    replace_path_component,
)
from fewparts.datasets.image_lists import make_absolute, match_listed_images, read_image_list
from fewparts.datasets.image_resolver import normalize_stem
from fewparts.datasets.parsing import read_lines
from fewparts.datasets.splits import parse_split_name
from fewparts.errors import InputError
from fewparts.images.reading import is_image_file
from fewparts.io.discovery import is_system_file, list_files
from fewparts.utils.text import format_truncated_list

MAX_BLANK_FILE_BYTES = 5  # A byte-order mark and a line ending.
MAX_CONFIG_PARENT_LEVELS = 2  # From labels/train up to the directory of data.yaml.
DEFAULT_CONFIG_NAMES = ("data.yaml", "obj.data")


def select_label_files(paths: Sequence[Path], detected_paths: Collection[Path]) -> list[Path]:
    """Return the label files among `paths`.

    `detected_paths` are those whose first line has YOLO syntax. Empty and malformed label files
    fail that test, so a text file also counts if an image has its stem, or if it is blank and in
    the same directory as a detected file.
    """
    label_directories = {path.parent for path in detected_paths}
    image_stems = {normalize_stem(path.name) for path in paths if is_image_file(path)}

    def is_label_file(path: Path) -> bool:
        if path in detected_paths or normalize_stem(path.stem) in image_stems:
            return True
        return (
            path.parent in label_directories
            and path.stat().st_size <= MAX_BLANK_FILE_BYTES
            and not parse_split_name(path.stem)
        )

    return [path for path in paths if _has_label_file_name(path) and is_label_file(path)]


def _has_label_file_name(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and not is_class_list(path)


def list_export_files(config: YoloConfig) -> list[Path]:
    """Return the files in the export's directory, and those outside it that its splits refer to."""
    if config.unresolved_root:
        raise InputError(
            f"{config.config_paths[0]}: path is {config.unresolved_root!r}, but no such directory "
            "exists; correct it, or give the export's directory"
        )
    paths = list_files(config.root_directory)
    for source in config.sources:
        if source.path.is_file():
            paths += [
                label_path for _, label_path in _iter_image_label_pairs(source.path) if label_path
            ]
            continue
        for directory in (source.path, replace_path_component(source.path, "images", "labels")):
            if directory.is_dir() and not directory.is_relative_to(config.root_directory):
                paths += list_files(directory)
    return list(dict.fromkeys(paths))


def read_configured_export(config: YoloConfig, paths: Sequence[Path]) -> ParsedAnnotations:
    """Read the export whose configuration file the user gave. `paths` are all of its files."""
    detected_paths = set()
    for path in filter(_has_label_file_name, paths):
        with contextlib.suppress(InputError):  # Raised again if the file is selected.
            if any(LINE_PATTERN.fullmatch(line) for _, line in read_lines(path)[:1]):
                detected_paths.add(path)
    if not detected_paths:
        raise InputError(
            f"{config.config_paths[0]}: no YOLO label files in {config.root_directory}; put it in "
            "the export's directory"
        )
    if config.class_names is None:
        config = _add_class_names(config, sorted(filter(is_class_list, paths), key=_get_depth))
    parsed = _read_export(select_label_files(paths, detected_paths), config, is_complete=True)
    return replace(parsed, root_directory=config.root_directory)


def read_export_directory(
    directory: Path, label_paths: Sequence[Path], paths: Sequence[Path]
) -> ParsedAnnotations:
    """Read `label_paths`, each with the nearest configuration among `paths`.

    `directory` may contain several exports, each with its own class indices. If `paths` has no
    configuration, the parents of `directory` are searched.
    """
    configs_by_directory: dict[Path, list[Path]] = defaultdict(list)
    for path in sorted(filter(_is_config_or_class_list, paths), key=_get_depth):
        for covered_directory in _find_covered_directories(path):
            configs_by_directory[covered_directory].append(path)
    all_config_paths = tuple(path for group in configs_by_directory.values() for path in group)

    @functools.cache
    def load_config(candidates: tuple[Path, ...]) -> YoloConfig:
        if candidates:
            return _select_config(candidates)
        return _find_config_in_parents(make_absolute(directory))

    @functools.cache
    def list_candidates(label_directory: Path) -> tuple[Path, ...]:
        """Return the nearest configuration files, then all class lists from the nearest up."""
        groups = [
            configs_by_directory[ancestor]
            for ancestor in _list_self_and_parents(label_directory)
            if ancestor in configs_by_directory
        ]
        nearest = next((group for group in groups if not all(map(is_class_list, group))), [])
        class_lists = [path for group in groups for path in group if is_class_list(path)]
        return (*nearest, *class_lists) or all_config_paths

    # An export is identified by its configuration paths.
    label_paths_by_export: dict[tuple[Path, ...], list[Path]] = defaultdict(list)
    configs: dict[tuple[Path, ...], YoloConfig] = {}
    for path in label_paths:
        config = load_config(list_candidates(path.parent))
        configs[config.config_paths] = config
        label_paths_by_export[config.config_paths].append(path)
    merged = ParsedAnnotations()
    for key, config in configs.items():
        merged.extend(
            _read_export(label_paths_by_export[key], config, is_complete=bool(configs_by_directory))
        )
    return merged


def _is_config_or_class_list(path: Path) -> bool:
    return is_class_list(path) or is_config_file(path)


def _list_self_and_parents(directory: Path) -> tuple[Path, ...]:
    directory = make_absolute(directory)
    return directory, *directory.parents


def _find_covered_directories(config_path: Path) -> set[Path]:
    """Return the directories that a configuration applies to.

    These are its parent directory, its `root_directory`, and the parent of each image list.
    """
    directories = {make_absolute(config_path).parent}
    with contextlib.suppress(InputError):  # Raised again if the file is selected.
        config = read_yolo_config(config_path)
        directories.add(config.root_directory)
        directories.update(source.path.parent for source in config.sources if source.path.is_file())
    return directories


def _get_depth(path: Path) -> int:
    return len(path.parts)


def _select_config(candidates: Sequence[Path]) -> YoloConfig:
    """Read the first configuration file among `candidates`, else the first class list."""
    class_lists = [path for path in candidates if is_class_list(path)]
    config_files = [path for path in candidates if not is_class_list(path)]
    config = _read_default_or_first_config(config_files or class_lists)
    return config if config.class_names is not None else _add_class_names(config, class_lists)


def _add_class_names(config: YoloConfig, class_lists: Sequence[Path]) -> YoloConfig:
    if not class_lists:
        return config
    class_list = _read_default_or_first_config(class_lists)
    return replace(
        config,
        class_names=class_list.class_names,
        config_paths=config.config_paths + class_list.config_paths,
    )


def _read_default_or_first_config(paths: Sequence[Path]) -> YoloConfig:
    """Read the first of `paths`, or a file with a default name in the same directory.

    Raises:
        InputError: No file has a default name, and those in that directory list different classes.
    """
    siblings = [path for path in paths if path.parent == paths[0].parent]
    defaults = [path for path in siblings if path.name in DEFAULT_CONFIG_NAMES]
    config, *other_configs = map(read_yolo_config, defaults[:1] or siblings)
    for other in other_configs:
        if other.class_names != config.class_names:
            raise InputError(
                f"{config.config_paths[0]}: it names other classes than {other.config_paths[0]}; "
                "give the one to use instead of the directory"
            )
    return config


def _find_config_in_parents(directory: Path) -> YoloConfig:
    """Return the configuration of the export that `directory` is part of, or an empty one."""
    for parent in (directory, *directory.parents[:MAX_CONFIG_PARENT_LEVELS]):
        candidates = []
        for path in sorted(parent.glob("*")):
            if (
                is_system_file(path.name)
                or not path.is_file()
                or not _is_config_or_class_list(path)
            ):
                continue
            root = read_yolo_config(path).root_directory
            is_for_sibling_export = root.is_relative_to(parent) and not directory.is_relative_to(
                root
            )
            if not is_for_sibling_export:
                candidates.append(path)
        if candidates:
            return _select_config(candidates)
    return YoloConfig(root_directory=directory)


def _read_export(
    label_paths: Sequence[Path], config: YoloConfig, *, is_complete: bool
) -> ParsedAnnotations:
    """Read the label files of one configuration, and assign their splits.

    `is_complete` means that `label_paths` covers the whole export. Then, if the training split was
    found, label files in no split belong to something else and are excluded.
    """
    splits_by_path = _assign_splits(label_paths, config)
    excluded_paths = []
    if is_complete and any("train" in splits for splits in splits_by_path.values()):
        excluded_paths = [path for path in label_paths if path not in splits_by_path]
        label_paths = [path for path in label_paths if path in splits_by_path]
    parsed = read_yolo_labels(label_paths, config)
    for record in parsed.records:
        record.splits = splits_by_path.get(record.label_path, frozenset())
    parsed.auxiliary_paths = [*config.config_paths, *(source.path for source in config.sources)]
    parsed.excluded_paths = excluded_paths
    if excluded_paths:
        parsed.warnings.append(
            f"label files in no split of {config.config_paths[0]}, left out: "
            f"{len(excluded_paths)} ({format_truncated_list(excluded_paths)})"
        )
    if is_complete and config.missing_sources:
        parsed.warnings.append(
            f"{config.config_paths[0]}: not found: {format_truncated_list(config.missing_sources)}"
        )
    return parsed


def _assign_splits(label_paths: Sequence[Path], config: YoloConfig) -> dict[Path, frozenset[str]]:
    """Return the splits of each label file that is in at least one."""
    splits_by_directory: dict[Path, set[str]] = defaultdict(set)
    listed_images = []
    for split, source_path in config.sources:
        if source_path.is_file():
            listed_images += [(image, split) for image, _ in _iter_image_label_pairs(source_path)]
        else:
            splits_by_directory[source_path].add(split)
            splits_by_directory[replace_path_component(source_path, "images", "labels")].add(split)

    @functools.cache
    def get_directory_splits(directory: Path) -> frozenset[str]:
        return frozenset(
            split
            for ancestor in _list_self_and_parents(directory)
            for split in splits_by_directory.get(ancestor, ())
        )

    listed_splits = match_listed_images(label_paths, listed_images) if listed_images else {}
    return {
        path: splits
        for path in label_paths
        if (splits := get_directory_splits(path.parent) | listed_splits.get(path, frozenset()))
    }


def _iter_image_label_pairs(list_path: Path) -> Iterator[tuple[Path, Path | None]]:
    """Yield each image path in a list with its label file, or with None if the image is missing.

    An image that exists without a label file is skipped, so that it cannot be matched to the label
    file of another image with the same name.
    """
    # Ultralytics resolves a line against the list's directory, Darknet usually against its parent.
    base_directories = (list_path.parent, list_path.parent.parent)
    for line in read_image_list(list_path):
        candidates = [make_absolute(base / line) for base in base_directories]
        image_path = next(filter(os.path.isfile, candidates), None)
        if image_path is None:
            yield candidates[0], None
            continue
        label_directories = (
            replace_path_component(image_path.parent, "images", "labels"),
            replace_path_component(image_path.parent, "JPEGImages", "labels"),
            image_path.parent,
        )
        label_paths = (directory / f"{image_path.stem}.txt" for directory in label_directories)
        if label_path := next(filter(os.path.isfile, label_paths), None):
            yield image_path, label_path
