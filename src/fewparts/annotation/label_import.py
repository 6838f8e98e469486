"""Import labels that another tool wrote into a project."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from fewparts.annotation.classes import MAX_CLASS_COUNT, add_class
from fewparts.annotation.image_pool import ImagePool, PoolImage
from fewparts.annotation.schemas import (
    IGNORE_CLASS_ID,
    IMPORTED_REVISION,
    BoxAnnotation,
    BoxOrigin,
    ImageAnnotations,
    ProjectState,
    check_box_count,
    check_name_length,
    clip_and_round_box,
)
from fewparts.annotation.splits import sort_splits
from fewparts.datasets.annotations import ImagePosition
from fewparts.datasets.discovery import discover_annotations
from fewparts.datasets.loading import read_labels
from fewparts.datasets.types import AnnotatedImage, DetectionDataset
from fewparts.errors import InputError
from fewparts.images.references import ImageReference
from fewparts.io.outputs import get_label_output_type
from fewparts.utils.warning_log import WarningLog


def read_external_labels(source: Path, image_directories: Sequence[Path]) -> DetectionDataset:
    """Read a label file, resolving its images in the location where most of them exist.

    The label file's own location is tried first, then each of `image_directories`.
    """
    candidates = []
    for directory in (None, *image_directories):
        dataset = read_labels(source, directory)
        if not isinstance(dataset, DetectionDataset):
            raise InputError(f"{source}: contains no boxes; give a label file or an export")
        if has_all_images(dataset):
            return dataset
        candidates.append(dataset)
    return max(candidates, key=_count_resolved_images)


def has_all_images(dataset: DetectionDataset) -> bool:
    """Return whether every image that `dataset` lists was found and has a readable header."""
    return _count_resolved_images(dataset) == len(dataset.frames)


def _count_resolved_images(dataset: DetectionDataset) -> int:
    return sum(record.image is not None for record in dataset.frames)


def read_directory_labels(directory: Path, warnings: WarningLog) -> DetectionDataset | None:
    """Return the box labels in an input directory, if any. Unreadable labels give a warning."""
    try:
        dataset = read_labels(directory) if discover_annotations(directory) else None
    except InputError as error:
        warnings.log_warning(
            f"No labels were imported from {directory}; pass them with --labels. {error}"
        )
        return None
    return dataset if isinstance(dataset, DetectionDataset) else None


def import_dataset(
    state: ProjectState,
    dataset: DetectionDataset,
    source: Path,
    image_pool: ImagePool,
    default_splits: frozenset[str] = frozenset(),
) -> ProjectState:
    """Return `state` with the images, labels and splits of `dataset`, or itself if none are new.

    An image that was labeled or edited keeps its annotations. Imported images count as finished,
    unless they have no box, or `source` is an output of `fewparts detect`, which the user still
    has to check.

    Args:
        state: The project before the import.
        dataset: The content of `source`.
        source: A label file or an export's directory.
        image_pool: Receives the images.
        default_splits: The splits of the images to which `dataset` assigns none.

    Raises:
        InputError: The labels exceed one of the project's limits.
    """
    new_records: dict[str, AnnotatedImage] = {}
    changed_annotations: dict[str, ImageAnnotations] = {}
    for record in dataset.frames:
        if record.image is None:
            continue
        name = _add_image(image_pool, record).name
        current = state.annotations.get(name)
        splits = record.splits or default_splits
        if current is None or (_is_placeholder(current) and _has_labels(record)):
            splits = splits or frozenset(current.splits if current else ())
            new_records.setdefault(name, replace(record, splits=splits))
        elif splits and not current.splits:
            changed_annotations[name] = msgspec.structs.replace(current, splits=sort_splits(splits))
    if not (new_records or changed_annotations):
        return state

    is_model_output = source.is_file() and get_label_output_type("detect").is_replaceable(source)
    try:
        for name, record in new_records.items():
            check_box_count(name, _count_boxes(record))
        state, ids_by_name = _add_classes(state, dataset.classes, new_records.values())
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    for name, record in new_records.items():
        changed_annotations[name] = _to_annotations(
            record, dataset.classes, ids_by_name, is_model_output=is_model_output
        )
    return replace(state, annotations=state.annotations | changed_annotations)


def _get_position(record: AnnotatedImage) -> ImagePosition | None:
    image = record.image
    if isinstance(image, ImageReference) and image.series_index is not None:
        return ImagePosition(image.series_index, image.frame_index or 0)
    return None


def _add_image(image_pool: ImagePool, record: AnnotatedImage) -> PoolImage:
    if isinstance(record.image, os.PathLike):
        return image_pool.add_image(Path(record.image), position=_get_position(record))
    return image_pool.add_embedded_image(Path(record.name).stem, np.asarray(record.image))


def _is_placeholder(annotations: ImageAnnotations) -> bool:
    """Return whether an earlier import listed the image without labels, and it is unedited."""
    return annotations.revision == IMPORTED_REVISION and not annotations.has_labels


def _has_labels(record: AnnotatedImage) -> bool:
    return record.is_negative or len(record.boxes) + len(record.ignore_regions) > 0


def _count_boxes(record: AnnotatedImage) -> int:
    return len(record.boxes) + len(record.ignore_regions) + len(record.rejected_boxes)


def _add_classes(
    state: ProjectState, class_names: Sequence[str], records: Collection[AnnotatedImage]
) -> tuple[ProjectState, dict[str, int]]:
    """Add the classes that `records` use, and return the new state and their IDs by name."""
    used_indices = {index for record in records for index in record.class_ids.tolist()}
    names = [class_names[index] for index in sorted(used_indices)]
    names += [name for record in records for name in record.ignore_region_classes if name]
    class_count = len({*names, *state.class_names.values()})
    if class_count > MAX_CLASS_COUNT:
        raise InputError(
            f"the project would have {class_count} classes, over the limit of {MAX_CLASS_COUNT}; "
            "export fewer classes"
        )
    ids_by_name = {}
    for name in dict.fromkeys(names):
        check_name_length(f"the class name that starts with {name[:20]!r}", name)
        state, ids_by_name[name] = add_class(state, name)
    return state, ids_by_name


def _to_annotations(
    record: AnnotatedImage,
    class_names: Sequence[str],
    ids_by_name: Mapping[str, int],
    *,
    is_model_output: bool,
) -> ImageAnnotations:
    """Convert a record whose classes are `class_names`. `ids_by_name` has the project's IDs."""
    height, width = record.shape
    size = (width, height)
    origin: BoxOrigin = "accepted" if is_model_output else "imported"
    objects = [
        BoxAnnotation(clip_and_round_box(xyxy, size), ids_by_name[class_names[index]], origin)
        for xyxy, index in zip(record.boxes.tolist(), record.class_ids, strict=True)
    ]
    regions = zip(record.ignore_regions.tolist(), record.ignore_region_classes, strict=True)
    ignore_regions = [
        BoxAnnotation(
            clip_and_round_box(xyxy, size),
            IGNORE_CLASS_ID,
            origin,
            ids_by_name[name] if name else None,
        )
        for xyxy, name in regions
    ]
    return ImageAnnotations(
        size=size,
        boxes=(*objects, *ignore_regions),
        rejected_boxes=tuple(
            clip_and_round_box(xyxy, size) for xyxy in record.rejected_boxes.tolist()
        ),
        is_finished=_has_labels(record) and not is_model_output,
        revision=IMPORTED_REVISION,
        splits=sort_splits(record.splits),
        position=_get_position(record),
    )
