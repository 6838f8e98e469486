"""Build a dataset from images and labels that are already in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fewparts.datasets.annotations import DEFAULT_CLASS, Annotation, compute_bounding_box
from fewparts.datasets.builder import DatasetBuilder
from fewparts.datasets.classes import normalize_class_name
from fewparts.datasets.parsing import MalformedDataError, parse_number
from fewparts.datasets.types import ClassificationDataset, Dataset, DetectionDataset
from fewparts.errors import InputError
from fewparts.images.reading import ImageLike, read_image

DATASET_NAME = "the labels"


def build_in_memory_dataset(
    images: Sequence[ImageLike], labels: Sequence[Any], classes: Sequence[str] = ()
) -> Dataset:
    """Build a classification dataset if every label is a class, and else a detection dataset.

    Args:
        images: Paths or pixels.
        labels: One for each image: a class name or index; rows of (x1, y1, x2, y2) in pixels with
            an optional class; a mapping with `xyxy` and an optional `class`; or a `Detections`
            object of this package or of supervision.
        classes: The names of the class indices. Without it, an index is its own name.

    Raises:
        InputError: The lengths differ or are zero, or a label has none of these forms.
    """
    if len(images) != len(labels) or not len(images):
        raise InputError(
            f"{DATASET_NAME}: {len(images)} images have {len(labels)} labels; give one for each"
        )
    try:
        if all(isinstance(label, str | int | np.integer) for label in labels):
            return _build_classification_dataset(images, labels, classes)
        return _build_detection_dataset(images, labels, classes)
    except MalformedDataError as error:
        raise InputError(
            f"{DATASET_NAME}: {' '.join(str(error).split())}; give each image a class name, or "
            "rows of (x1, y1, x2, y2, class)"
        ) from error


def _build_classification_dataset(
    images: Sequence[ImageLike], labels: Sequence[object], classes: Sequence[str]
) -> ClassificationDataset:
    class_names = [normalize_class_name(_get_class_name(label, classes)) for label in labels]
    used_names = set(class_names)
    ordered_names = dict.fromkeys([*classes, *sorted(used_names)])
    used_classes = tuple(name for name in ordered_names if name in used_names)
    return ClassificationDataset(
        name=DATASET_NAME,
        classes=used_classes,
        images=tuple(images),
        class_ids=np.array([used_classes.index(name) for name in class_names]),
    )


def _build_detection_dataset(
    images: Sequence[ImageLike], labels: Sequence[object], classes: Sequence[str]
) -> DetectionDataset:
    annotations_by_image = [
        [_parse_row(row, classes) for row in _list_rows(label)] for label in labels
    ]
    builder = DatasetBuilder(
        classes, (annotation for annotations in annotations_by_image for annotation in annotations)
    )
    for index, (image, annotations) in enumerate(zip(images, annotations_by_image, strict=True)):
        height, width = read_image(image).shape[:2]
        builder.add_image(
            name=f"image {index}",
            image=image,
            shape=(height, width),
            annotations=annotations,
            boxes=np.array([annotation.box for annotation in annotations]).reshape(-1, 4),
        )
    return builder.build_dataset(label_format="memory", name=DATASET_NAME)


def _get_class_name(label: Any, classes: Sequence[str]) -> str:
    """Return `label` if it is a name, and else the name of the class index that it is."""
    if isinstance(label, str):
        return label
    try:
        class_id = int(label)
    except (TypeError, ValueError, OverflowError) as error:
        raise MalformedDataError(f"a class must be a name or an index, got {label!r}") from error
    if not len(classes):
        return str(class_id)
    try:
        return str(classes[class_id])
    except LookupError as error:
        raise MalformedDataError(
            f"class index {class_id} is out of range for {len(classes)} classes"
        ) from error


def _list_rows(label: Any) -> list[list[Any]]:
    """Return one image's boxes as rows of x1, y1, x2, y2 and an optional class."""
    if hasattr(label, "xyxy"):
        boxes = label.xyxy
        class_labels = _get_detection_classes(label)
    elif isinstance(label, Mapping):
        boxes = label.get("xyxy")
        class_labels = label.get("class")
    else:
        return [_to_list(row, "a box") for row in _to_list(label, "an image's label")]
    rows = [_to_list(box, "a box") for box in _to_list(boxes, "xyxy")]
    if class_labels is None:
        class_labels = [DEFAULT_CLASS] * len(rows)
    class_labels = _to_list(class_labels, "class")
    if len(class_labels) != len(rows):
        raise MalformedDataError(f"{len(rows)} boxes have {len(class_labels)} classes")
    return [[*row, class_label] for row, class_label in zip(rows, class_labels, strict=True)]


def _get_detection_classes(detections: Any) -> object:
    """Return the class names of a `Detections` object, or else its class indices."""
    if hasattr(detections, "class_name"):
        return detections.class_name
    extra_fields = getattr(detections, "data", None)  # Where supervision keeps the names.
    if isinstance(extra_fields, Mapping) and "class_name" in extra_fields:
        return extra_fields["class_name"]
    if not hasattr(detections, "class_id"):
        raise MalformedDataError(f"{type(detections).__name__} has xyxy but no class_id")
    return detections.class_id


def _to_list(value: Any, description: str) -> list[Any]:
    try:
        return list(value)
    except TypeError as error:
        raise MalformedDataError(f"{description} must be a sequence, got {value!r}") from error


def _parse_row(row: list[Any], classes: Sequence[str]) -> Annotation:
    if len(row) < 4:
        raise MalformedDataError(f"a box must have 4 coordinates, got {len(row)}")
    x1, y1, x2, y2 = map(_parse_coordinate, row[:4])
    class_name = _get_class_name(row[4], classes) if len(row) > 4 else DEFAULT_CLASS
    return Annotation(str(class_name), compute_bounding_box(((x1, y1), (x2, y2))))


def _parse_coordinate(value: Any) -> float:
    """Return a string, or a scalar of any array library, as a float."""
    if isinstance(value, str):
        return parse_number(value, "a coordinate")
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise MalformedDataError(f"a coordinate must be a number, got {value!r}") from error
