"""Merge several datasets into one, matching their classes by name."""

import os
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewparts.datasets.classes import describe_similar_classes, get_warnings_except_spelling
from fewparts.datasets.types import AnnotatedImage, ClassificationDataset, Dataset, DetectionDataset
from fewparts.errors import InputError
from fewparts.images.reading import ImageLike
from fewparts.kernels.arrays import Array
from fewparts.utils.text import format_truncated_list

# Formats round coordinates differently, and some count pixels from 1.
BOX_TOLERANCE_PIXELS = 1.5


class _MergedCrop(NamedTuple):
    image: ImageLike
    class_id: int
    dataset_name: str


class _MergedImage(NamedTuple):
    image: AnnotatedImage
    dataset_index: int


def merge_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Return the union of `datasets`. An image file with the same labels in several occurs once.

    Raises:
        InputError: Classification and detection datasets are mixed, or two datasets label the same
            image file differently.
    """
    if len(datasets) == 1:
        return datasets[0]
    crop_datasets = [dataset for dataset in datasets if isinstance(dataset, ClassificationDataset)]
    box_datasets = [dataset for dataset in datasets if isinstance(dataset, DetectionDataset)]
    if crop_datasets and box_datasets:
        raise InputError(
            f"{crop_datasets[0].name}: it has class directories, and {box_datasets[0].name} has "
            "boxes; give datasets of one type"
        )
    name = " and ".join(dataset.name for dataset in datasets)
    classes = tuple(
        dict.fromkeys(class_name for dataset in datasets for class_name in dataset.classes)
    )
    files = tuple(path for dataset in datasets for path in dataset.files)
    warnings = [
        f"{dataset.name}: {warning}"
        for dataset in datasets
        for warning in get_warnings_except_spelling(dataset)
    ]
    warnings += describe_similar_classes(classes)
    if crop_datasets:
        crops = _merge_crops(crop_datasets, classes)
        return ClassificationDataset(
            name=name,
            classes=classes,
            images=tuple(crop.image for crop in crops),
            class_ids=np.array([crop.class_id for crop in crops]),
            problems=tuple(warnings),
            files=files,
        )
    for dataset in box_datasets:
        if missing := [class_name for class_name in classes if class_name not in dataset.classes]:
            warnings.append(
                f"{dataset.name}: it has no box of {format_truncated_list(missing)}; if its "
                "images show any, label them"
            )
    return DetectionDataset(
        format="mixed",
        name=name,
        classes=classes,
        frames=_merge_annotated_images(box_datasets, classes),
        problems=tuple(warnings),
        files=files,
    )


def _map_class_ids(dataset: Dataset, merged_classes: tuple[str, ...]) -> Array:
    """Return the index in `merged_classes` of each class of `dataset`."""
    return np.array([merged_classes.index(name) for name in dataset.classes], np.int64)


def _get_image_key(image: object) -> Hashable:
    """Return the real path of an image file. Any other image gets a unique key."""
    return Path(image).resolve() if isinstance(image, str | os.PathLike) else object()


def _make_conflict_error(image: object, first_name: str, second_name: str) -> InputError:
    return InputError(
        f"{image}: {first_name} and {second_name} label it differently; leave it in only one"
    )


def _merge_crops(
    datasets: Sequence[ClassificationDataset], classes: tuple[str, ...]
) -> list[_MergedCrop]:
    merged: dict[Hashable, _MergedCrop] = {}
    for dataset in datasets:
        class_ids = _map_class_ids(dataset, classes)[dataset.class_ids]
        for image, class_id in zip(dataset.images, class_ids, strict=True):
            crop = _MergedCrop(image, class_id, dataset.name)
            first = merged.setdefault(_get_image_key(image), crop)
            if first.class_id != class_id:
                raise _make_conflict_error(image, first.dataset_name, dataset.name)
    return list(merged.values())


def _merge_annotated_images(
    datasets: Sequence[DetectionDataset], classes: tuple[str, ...]
) -> tuple[AnnotatedImage, ...]:
    merged: dict[Hashable, _MergedImage] = {}
    for dataset_index, dataset in enumerate(datasets):
        new_ids = _map_class_ids(dataset, classes)
        for original in dataset.frames:
            image = replace(original, class_ids=new_ids[original.class_ids])
            key = _get_image_key(image.image)
            first = merged.get(key)
            # An export may list unfinished images, so a version with boxes replaces one without.
            if first is None or (len(image.boxes) and not len(first.image.boxes)):
                merged[key] = _MergedImage(image, dataset_index)
            elif len(image.boxes) and not _have_same_boxes(first.image, image):
                first_name = datasets[first.dataset_index].name
                raise _make_conflict_error(image.image, first_name, dataset.name)
    name_counts = Counter(image.name for image, _ in merged.values())
    return tuple(
        replace(image, name=f"set {dataset_index + 1}/{image.name}")
        if name_counts[image.name] > 1
        else image
        for image, dataset_index in merged.values()
    )


def _have_same_boxes(first: AnnotatedImage, second: AnnotatedImage) -> bool:
    """Return whether every box of either image has a nearly equal box of its class in the other."""
    distances = np.abs(first.boxes[:, None] - second.boxes).max(axis=2)
    matches = (distances <= BOX_TOLERANCE_PIXELS) & (first.class_ids[:, None] == second.class_ids)
    return bool(matches.any(axis=0).all() and matches.any(axis=1).all())
