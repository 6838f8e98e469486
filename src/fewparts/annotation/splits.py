"""Assign train, valid and test splits to the images for which no label file gives one."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path, PurePosixPath
from typing import get_args

from fewparts.annotation.schemas import ImageAnnotations, Split
from fewparts.datasets.splits import infer_path_splits


def sort_splits(splits: Set[str]) -> tuple[Split, ...]:
    """Return `splits` in the order train, valid, test."""
    return tuple(split for split in get_args(Split.__value__) if split in splits)


def infer_source_splits(sources: Sequence[Path]) -> dict[Path, frozenset[str]]:
    """Return the split that each input's path names, as in `train.json test.json`.

    Unless the paths name different splits, the result is empty: a project may be called `test`.
    """
    paths = {source: source.resolve() for source in sources}
    if len(set(paths.values())) < 2 or len({path.anchor for path in paths.values()}) > 1:
        return {}
    root_directory = os.path.commonpath([path.parent for path in paths.values()])
    paths = {source: path.relative_to(root_directory) for source, path in paths.items()}
    splits_by_path = infer_path_splits(set(paths.values()), are_files=True)
    if len(set(splits_by_path.values()) - {frozenset()}) < 2:
        return {}
    return {source: splits_by_path[path] for source, path in paths.items()}


class DirectorySplits:
    """The splits of the unlabeled images in a partly labeled export.

    An image has the splits that all labeled images in its directory share, or if there are no such
    images, the split that its directory names. In a project with no imported split, it has none.
    """

    def __init__(
        self, image_names: Iterable[str], annotations_by_name: Mapping[str, ImageAnnotations]
    ) -> None:
        self._splits_by_directory: dict[str, tuple[Split, ...]] = {}
        labeled_splits = defaultdict[str, set[tuple[Split, ...]]](set)
        for name, annotations in annotations_by_name.items():
            labeled_splits[_get_directory(name)].add(annotations.splits)
        if not any(map(any, labeled_splits.values())):
            return
        directories = set(map(PurePosixPath, set(map(_get_directory, image_names))))
        for path, splits in infer_path_splits(directories, are_files=False).items():
            self._splits_by_directory[path.as_posix()] = sort_splits(splits)
        for directory, candidates in labeled_splits.items():
            self._splits_by_directory[directory] = min(candidates) if len(candidates) == 1 else ()

    def get_splits(self, image_name: str) -> tuple[Split, ...]:
        """Return the splits of an image that has no annotations yet."""
        return self._splits_by_directory.get(_get_directory(image_name), ())


def _get_directory(image_name: str) -> str:
    return image_name.rpartition("/")[0] or "."
