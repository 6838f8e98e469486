"""Infer the train, valid and test splits from file and directory names, and select one."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePath

from fewparts.datasets.messages import format_warnings
from fewparts.errors import InputError

SPLITS_BY_WORD = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "minival"), "valid"),
    **dict.fromkeys(("dev", "eval", "evaluation", "holdout"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Words that tools add to the name of a split, as in instances_val2017 or obj_train_data.
STOP_WORDS = frozenset(
    (
        *("ann", "anno", "annotation", "annotations", "anns", "autosplit", "bbox", "boxes"),
        *("coco", "data", "dataset", "gt", "image", "images", "img", "imgs", "instances"),
        *("label", "labels", "list", "masks", "obj", "set", "split", "voc", "yolo"),
    )
)
YEAR_PATTERN = re.compile(r"(19|20)\d\d")


def tokenize_name(name: str) -> list[str]:
    """Return the case-folded runs of letters and of digits in `name`, splitting camelCase too."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _list_qualifiers(name: str) -> list[str]:
    """Return the tokens of `name` that are neither split words nor stop words."""
    return [
        word
        for word in tokenize_name(name)
        if word not in SPLITS_BY_WORD and word not in STOP_WORDS
    ]


def find_split_word(name: str) -> str | None:
    """Return the split of the first split word in `name`. `train_station` has one too."""
    words = tokenize_name(name)
    return next((SPLITS_BY_WORD[word] for word in words if word in SPLITS_BY_WORD), None)


def parse_split_name(name: str) -> str | None:
    """Return the split if `name` has no other content, as `Valid` or `instances_train2017`."""
    if all(map(YEAR_PATTERN.fullmatch, _list_qualifiers(name))):
        return find_split_word(name)
    return None


def infer_sibling_splits(names: Iterable[str]) -> dict[str, str]:
    """Return the split of each of the sibling `names` that denotes one.

    A name with qualifiers counts if a different split has the same ones: `cars_train` and
    `cars_test`.
    """
    groups: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        if split := find_split_word(name):
            qualifiers = tuple(word for word in _list_qualifiers(name) if not word.isdigit())
            groups[qualifiers][name] = split
    splits: dict[str, str] = {}
    for group in groups.values():
        unqualified = {name: split for name, split in group.items() if parse_split_name(name)}
        splits |= unqualified
        if len(set(group.values())) > 1:
            # Next to `train`, `train-250` is another version of that split, not a part of it.
            assigned_splits = set(unqualified.values())
            splits |= {name: split for name, split in group.items() if split not in assigned_splits}
    return splits


def infer_directory_splits(names: Collection[str]) -> dict[str, str]:
    """Apply `infer_sibling_splits` to directories, whose names may be classes.

    `train` next to `car` and `bus`, with no other split, is a vehicle class.
    """
    splits = infer_sibling_splits(names)
    is_train_a_class = len(names) > 1 and [name.casefold() for name in splits] == ["train"]
    return {} if is_train_a_class else splits


def infer_path_splits(
    paths: Collection[PurePath], *, are_files: bool
) -> dict[PurePath, frozenset[str]]:
    """Return zero or one split for each relative path, from the names of its components.

    If `are_files` is true, the last component is a file, and its stem is used.
    """
    components_by_path = {
        path: (path.with_suffix("") if are_files else path).parts for path in paths
    }
    children_by_parent: dict[tuple[str, ...], set[str]] = defaultdict(set)
    file_parents = set()
    for components in components_by_path.values():
        for depth, name in enumerate(components):
            children_by_parent[components[:depth]].add(name)
        if are_files:
            file_parents.add(components[:-1])
    splits_by_parent = {
        parent: infer_sibling_splits(names)
        if parent in file_parents
        else infer_directory_splits(names)
        for parent, names in children_by_parent.items()
    }

    def find_split(components: tuple[str, ...]) -> str | None:
        """Return the outermost split that has siblings, else the innermost split."""
        innermost_split = None
        for depth, name in enumerate(components):
            parent = components[:depth]
            if split := splits_by_parent[parent].get(name):
                if len(children_by_parent[parent]) > 1:
                    return split  # So test/train contains test images of the class `train`.
                innermost_split = split
        return innermost_split

    return {
        path: to_split_set(find_split(components))
        for path, components in components_by_path.items()
    }


def to_split_set(split: str | None) -> frozenset[str]:
    """Return a set that contains `split`, or an empty set for None."""
    return frozenset([split] if split else [])


def select_split(
    image_splits: Sequence[frozenset[str]],
    image_names: Sequence[object],
    requested_split: str,
    source_path: Path,
) -> tuple[list[int], list[str]]:
    """Return the indices of the images in a split, and warnings about the selection.

    If the split does not exist, the images in no split are selected. A label file whose images all
    have the same split is selected whole for any request, and such a directory for `test`.

    Args:
        image_splits: The splits of each image.
        image_names: The name of each image, for the warnings.
        requested_split: `train`, `test` (which falls back to `valid`) or `all`.
        source_path: The label file or directory.

    Raises:
        InputError: No image is selected.
    """
    distinct_split_sets = set(image_splits)
    available_splits = frozenset[str]().union(*distinct_split_sets)
    preferred_splits = ("test", "valid") if requested_split == "test" else ("train",)
    split = next((split for split in preferred_splits if split in available_splits), None)
    all_indices = list(range(len(image_splits)))
    if requested_split == "all":
        return all_indices, []

    unassigned_indices = [index for index in all_indices if not image_splits[index]]
    if split is None:
        if len(distinct_split_sets) < 2 and (requested_split == "test" or source_path.is_file()):
            return all_indices, []
        if not unassigned_indices:
            raise InputError(
                f"{source_path}: it has no training split; give the file or directory to train on"
            )
        return unassigned_indices, []

    indices = [index for index in all_indices if split in image_splits[index]]
    warnings = format_warnings(
        f"images in no split, left out as there is a {split} split",
        [image_names[index] for index in unassigned_indices],
    )
    if requested_split == "test":
        warnings += format_warnings(
            f"{split} images that are in the train split too",
            [image_names[index] for index in indices if "train" in image_splits[index]],
        )
    return indices, warnings
