"""Pair parsed annotations with their image files, and map the boxes to the oriented pixels."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewparts.datasets.annotations import Annotation, ImageRecord, ImageSize, ParsedAnnotations
from fewparts.datasets.builder import MAX_COORDINATE_PIXELS, DatasetBuilder
from fewparts.datasets.formats.measurement_tables import check_pixel_units
from fewparts.datasets.image_resolver import AmbiguousImageError, ImageResolver
from fewparts.datasets.types import DetectionDataset
from fewparts.errors import InputError
from fewparts.images.header import IDENTITY_ORIENTATION, Orientation
from fewparts.images.reading import ImageLike, read_size_and_orientation
from fewparts.images.references import ImageReference
from fewparts.kernels.arrays import Array

# Normalized boxes of an image of unknown size are scaled by this, so that they can be counted.
FALLBACK_IMAGE_SIZE_PIXELS = 1000


class _ResolvedImage(NamedTuple):
    image: ImageLike | None  # None if it was not found or cannot be read.
    stored_size: tuple[int, int]  # Width and height before `orientation`; zeros if unknown.
    orientation: Orientation = IDENTITY_ORIENTATION

    @property
    def oriented_size(self) -> tuple[int, int]:
        width, height = self.stored_size
        transpose, _, _ = self.orientation
        return (height, width) if transpose else (width, height)


@dataclass(kw_only=True)
class _MergedImage:
    """An image with the annotations of every record that resolves to it."""

    name: str
    resolved: _ResolvedImage
    first_record: ImageRecord
    annotations: list[Annotation] = field(default_factory=list)
    box_arrays: list[Array] = field(default_factory=list)
    splits: frozenset[str] = frozenset()


def build_detection_dataset(
    label_format: str, source_path: Path, parsed: ParsedAnnotations, resolver: ImageResolver
) -> DetectionDataset:
    """Build the dataset of `parsed`, the annotations that were read from `source_path`.

    Only image headers are read, except for images that are embedded in a label file.

    Raises:
        InputError: Two label files of the same split label the same image.
    """
    builder = DatasetBuilder(
        parsed.classes,
        (annotation for record in parsed.records for annotation in record.annotations or ()),
    )
    files = [source_path, *parsed.auxiliary_paths]
    files += dict.fromkeys(record.label_path for record in parsed.records)
    # By real path. A record without an image file is keyed by its index, so it is never merged.
    merged_images: dict[Hashable, _MergedImage] = {}
    for index, record in enumerate(parsed.records):
        if record.annotations is None:
            builder.add_warning("unlabeled images, left out", record.image_name)
            continue
        resolved = _resolve_image(record, resolver, builder)
        key: Hashable = index
        if isinstance(resolved.image, os.PathLike):
            path = Path(resolved.image)
            name = str(path) + (record.position.name_suffix if record.position else "")
            files.append(path.resolve())
            key = (files[-1], record.position)
        else:
            name = record.image_name if resolved.image is None else str(record.label_path)

        if record.may_be_calibrated and isinstance(resolved.image, os.PathLike):
            check_pixel_units(record, Path(resolved.image))
        boxes = _map_boxes_to_image(record, resolved)
        if boxes is None:
            builder.add_warning(
                "images of another shape than their labels declare, left out; label these files "
                "again",
                name,
            )
            continue
        if _has_size_mismatch(record, resolved):
            builder.add_warning(
                "images of another size than their labels declare; boxes scaled", name
            )
        if key in merged_images:
            _check_mergeable(name, merged_images[key].first_record, record)
            # As two images, each would train the other's objects as background.
            builder.add_warning("images listed twice, their labels merged", record.image_name)
        else:
            merged_images[key] = _MergedImage(name=name, resolved=resolved, first_record=record)
        merged_images[key].annotations += record.annotations
        merged_images[key].box_arrays.append(boxes)
        merged_images[key].splits |= record.splits

    for merged in merged_images.values():
        width, height = merged.resolved.oriented_size
        builder.add_image(
            name=merged.name,
            image=merged.resolved.image,
            shape=(height, width),
            annotations=merged.annotations,
            boxes=np.vstack(merged.box_arrays),
            is_negative=merged.first_record.is_negative,
            splits=merged.splits,
        )
    return builder.build_dataset(
        label_format=label_format, name=str(source_path), warnings=parsed.warnings, files=files
    )


def _check_mergeable(image_name: str, first: ImageRecord, second: ImageRecord) -> None:
    """Reject two label files of one split for an image: they may be alternative versions."""
    if (
        first.label_path != second.label_path
        and first.splits == second.splits
        and not second.is_negative
    ):
        raise InputError(
            f"{image_name}: both {first.label_path} and {second.label_path} label it; give one of "
            "them"
        )


def _resolve_image(
    record: ImageRecord, resolver: ImageResolver, builder: DatasetBuilder
) -> _ResolvedImage:
    """Find a record's image. On failure, add a warning and fall back to the declared size."""
    try:
        if path := resolver.find_image(record):
            image: Path | ImageReference = path
            if record.position:
                series_index, frame_index = record.position
                image = ImageReference(path, series_index=series_index, frame_index=frame_index)
            stored_size, orientation = read_size_and_orientation(image)
            return _ResolvedImage(image, stored_size, orientation)
        if record.load_embedded_image:
            pixels = record.load_embedded_image()
            return _ResolvedImage(pixels, (pixels.shape[1], pixels.shape[0]))
        builder.add_warning(
            "images not found (give their directory with --images)", record.image_name
        )
    except AmbiguousImageError as error:
        builder.add_warning(
            "images whose name matches several files (give their directory with --images)",
            f"{record.image_name}: {error}",
        )
    except InputError as error:
        builder.add_warning("images that cannot be read", str(error))
    width, height = _get_valid_declared_size(record) or (0, 0)
    return _ResolvedImage(None, (round(width), round(height)))


def _get_valid_declared_size(record: ImageRecord) -> ImageSize | None:
    size = record.declared_size
    return size if size and all(0 < length < MAX_COORDINATE_PIXELS for length in size) else None


def _has_size_mismatch(record: ImageRecord, resolved: _ResolvedImage) -> bool:
    """Return whether the declared size differs from the file's in both orientations."""
    size = record.declared_size
    if resolved.image is None or size is None or not all(size):
        return False
    return sorted(size) != sorted(resolved.stored_size)


def _map_boxes_to_image(record: ImageRecord, resolved: _ResolvedImage) -> Array | None:
    """Return the record's boxes, (n, 4) xyxy, in the pixels of the oriented image.

    Return None if one of the declared and the actual size is portrait and the other landscape,
    and no EXIF orientation explains it: then the direction of the rotation is unknown.
    """
    boxes = np.array([annotation.box for annotation in record.annotations or ()], float)
    if not all(resolved.stored_size):
        return boxes.reshape(-1, 4) * (FALLBACK_IMAGE_SIZE_PIXELS if record.is_normalized else 1)
    width, height = resolved.oriented_size
    declared_width, declared_height = _get_valid_declared_size(record) or (width, height)
    corners = boxes.reshape(-1, 2, 2)  # Normalized from here on.
    if not record.is_normalized:
        corners = corners / np.array([declared_width, declared_height])
    if (declared_width - declared_height) * (width - height) < 0:
        transpose, flip_rows, flip_columns = resolved.orientation
        if not transpose:
            return None
        # The labeling tool ignored the EXIF orientation, so the boxes rotate with the pixels.
        corners = corners[..., ::-1]
        is_flipped = [flip_columns, flip_rows]
        corners = np.sort(np.where(is_flipped, 1 - corners, corners), axis=1)
    return (corners * np.array([width, height])).reshape(-1, 4)
