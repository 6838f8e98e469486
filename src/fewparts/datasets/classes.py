"""Normalize, rename, merge and filter the classes of a dataset."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fewparts.datasets.annotations import DEFAULT_CLASS
from fewparts.datasets.types import AnnotatedImage, ClassificationDataset, Dataset
from fewparts.errors import InputError
from fewparts.utils.text import format_truncated_list

MAX_CLASSES_IN_MESSAGE = 20


def normalize_class_name(name: object) -> str:
    """Return `name` stripped and in Unicode NFC form, or the default class if it is blank."""
    return unicodedata.normalize("NFC", str(name).strip()) or DEFAULT_CLASS


def describe_similar_classes(classes: Sequence[str]) -> list[str]:
    """Return a warning for each group of names that differ only in case, spaces or punctuation."""
    groups = defaultdict(list)
    for name in classes:
        groups["".join(filter(str.isalnum, name)).casefold() or name].append(name)
    return [
        f"classes {format_truncated_list(names)} differ only in spelling; if they are one, train "
        f"with --rename {names[1]}={names[0]}"
        for names in groups.values()
        if len(names) > 1
    ]


def get_warnings_except_spelling(dataset: Dataset) -> list[str]:
    """Return the warnings of `dataset` that remain valid when its class list changes."""
    spelling_warnings = describe_similar_classes(dataset.classes)
    return [warning for warning in dataset.problems if warning not in spelling_warnings]


def remap_classes(
    dataset: Dataset, rename: Mapping[str, str], keep: Sequence[str] | None
) -> Dataset:
    """Rename classes, and then drop the labels of the classes that are not kept.

    Args:
        dataset: The dataset, which is not modified.
        rename: New names by old name. Classes that get the same name are merged.
        keep: The classes of the result, by new name and in order. None keeps all.

    Raises:
        InputError: `rename` or `keep` has a name that is not a class of the dataset.
    """
    rename = {normalize_class_name(old): normalize_class_name(new) for old, new in rename.items()}
    new_names = [rename.get(name, name) for name in dataset.classes]
    classes = tuple(dict.fromkeys(new_names if keep is None else map(normalize_class_name, keep)))
    unknown_names = [name for name in rename if name not in dataset.classes]
    unknown_names += [name for name in classes if name not in new_names]
    if unknown_names:
        raise InputError(
            f"{dataset.name}: no class is named {unknown_names[0]}; it has "
            f"{format_truncated_list(dataset.classes, MAX_CLASSES_IN_MESSAGE)}"
        )
    # Both arrays are indexed by the old class ID.
    is_kept = np.array([name in classes for name in new_names], bool)
    new_ids = np.array(
        [classes.index(name) if name in classes else 0 for name in new_names], np.int64
    )
    warnings = (*get_warnings_except_spelling(dataset), *describe_similar_classes(classes))

    if isinstance(dataset, ClassificationDataset):
        indices = np.flatnonzero(is_kept[dataset.class_ids])
        names = dataset.explicit_names
        return replace(
            dataset,
            classes=classes,
            images=tuple(dataset.images[index] for index in indices),
            explicit_names=tuple(names[index] for index in indices) if names else (),
            class_ids=new_ids[dataset.class_ids[indices]],
            problems=warnings,
        )

    def remap_image(image: AnnotatedImage) -> AnnotatedImage:
        mask = is_kept[image.class_ids]
        return replace(
            image,
            boxes=image.boxes[mask],
            class_ids=new_ids[image.class_ids[mask]],
            ignore_region_classes=tuple(
                name and rename.get(name, name) for name in image.ignore_region_classes
            ),
            # An image that had boxes was labeled, so it is background if all of them are dropped.
            is_negative=image.is_negative or len(image.class_ids) > 0,
        )

    images = tuple(map(remap_image, dataset.frames))
    return replace(dataset, classes=classes, frames=images, problems=warnings)
