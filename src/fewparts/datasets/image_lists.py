"""Read image lists such as train.txt, and match their lines to per-image label files."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from fewparts.datasets.image_resolver import IMAGE_DIRECTORY_NAMES, normalize_name, normalize_stem
from fewparts.datasets.parsing import read_lines
from fewparts.datasets.splits import parse_split_name

# The paths of an image, its label file and its list differ in these directories, so path matching
# skips them.
FILE_TYPE_DIRECTORY_NAMES = frozenset(
    (*IMAGE_DIRECTORY_NAMES, "annotations", "imagesets", "labels", "main")
)
NON_DETECTION_VOC_TASKS = ("Action", "Layout", "Segmentation")

type _MatchKey = tuple[str, ...]  # The last directories of a path, then its file stem.


def make_absolute(path: Path) -> Path:
    """Return an absolute path without `..`.

    Symbolic links are not resolved, because `images` is often a link while `labels` is not.
    """
    return Path(os.path.normpath(path.absolute()))


def read_image_list(path: Path) -> list[str]:
    """Return the image paths in a list file, unquoted and with forward slashes."""
    return [line.strip('"').replace("\\", "/") for _, line in read_lines(path)]


def is_split_list(path: Path) -> bool:
    """Return whether `path` is a text file that is named after a split of a detection dataset."""
    return (
        path.suffix.lower() == ".txt"
        and parse_split_name(path.stem) is not None
        and path.parent.name not in NON_DETECTION_VOC_TASKS
    )


def _list_match_keys(path: Path, stem: str) -> list[_MatchKey]:
    """Return `stem` preceded by each trailing run of the directories of `path`, longest first."""
    names = [
        name
        for name in map(normalize_name, make_absolute(path).parent.parts)
        if name not in FILE_TYPE_DIRECTORY_NAMES
    ]
    return [(*names[start:], stem) for start in range(len(names) + 1)]


def match_listed_images(
    label_paths: Collection[Path], listed_images: Iterable[tuple[Path, str]]
) -> dict[Path, frozenset[str]]:
    """Return the splits of the label files that match the (image path, split) pairs.

    An image path may come from another machine, so it matches the label files with which it has
    the longest common path suffix.
    """
    keys_by_label_path = {
        path: _list_match_keys(path, normalize_stem(path.stem)) for path in label_paths
    }
    label_keys = {key for keys in keys_by_label_path.values() for key in keys}
    splits_by_key: dict[_MatchKey, set[str]] = defaultdict(set)
    for image_path, split in listed_images:
        image_keys = _list_match_keys(image_path, normalize_stem(image_path.name))
        if longest_key := next((key for key in image_keys if key in label_keys), None):
            splits_by_key[longest_key].add(split)
    return {
        path: frozenset(splits_by_key[longest_key])
        for path, keys in keys_by_label_path.items()
        if (longest_key := next((key for key in keys if key in splits_by_key), None))
    }


def read_splits_from_lists(
    label_paths: Collection[Path], list_paths: Collection[Path]
) -> dict[Path, frozenset[str]]:
    """Return the splits of the label files, from lists that are named after their split.

    A `trainval` list applies only to the images that no other list has.
    """
    trainval_paths = [path for path in list_paths if "trainval" in path.stem.casefold()]
    other_paths = [path for path in list_paths if path not in trainval_paths]
    splits: dict[Path, frozenset[str]] = {}
    for paths in (trainval_paths, other_paths):  # The second overrides the first.
        listed_images = [
            (path.parent / line, split)
            for path in paths
            if (split := parse_split_name(path.stem))
            for line in read_image_list(path)
        ]
        if listed_images:
            splits |= match_listed_images(label_paths, listed_images)
    return splits
