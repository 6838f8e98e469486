"""Instance label images, as Cellpose and StarDist use: 0 is background, and each object has an ID.

The files can be mistaken for class directories, so they are recognized by both name and content.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
lazy from scipy import ndimage

from fewparts.datasets.annotations import (
    DEFAULT_CLASS,
    Annotation,
    ImageRecord,
    ParsedAnnotations,
    compute_bounding_box,
)
from fewparts.datasets.mask_pairing import MaskPairing, iter_mask_pairings
from fewparts.datasets.messages import format_warnings
from fewparts.datasets.splits import infer_path_splits
from fewparts.errors import InputError
from fewparts.images.reading import is_image_file, read_label_image
from fewparts.kernels.arrays import Array

_SAMPLED_FILE_COUNT = 5  # More files identify the format more reliably, and take longer to decode.
# In a label image, at least this fraction of the foreground pixels equal their right neighbor.
_MIN_FLAT_FRACTION = 0.5
# Up to this many values, a label image's values may be classes. They are if they have over
# `_MAX_PIECES_PER_INSTANCE` separate regions each, on average.
_MAX_CLASS_VALUE_COUNT = 32
_MAX_PIECES_PER_INSTANCE = 2
_EIGHT_CONNECTED = np.ones((3, 3))
_SAVE_HINT = "save each mask as a PNG or TIFF with one integer ID for each object"


def read_instance_masks(
    directory: Path, paths: Sequence[Path], image_directory: Path | None
) -> ParsedAnnotations | None:
    """Return the boxes of the masks among `paths`, the files in `directory`; None if it has none.

    Raises:
        InputError: The files are named as masks, but cannot be read as such or have no images.
    """
    image_paths = [*filter(is_image_file, paths)]
    for pairing in iter_mask_pairings(directory, image_paths, image_directory):
        if _confirm_pairing(directory, pairing):
            return _parse_pairing(directory, pairing, image_directory)
    for path in paths:
        if path.name.endswith("_seg.npy"):
            raise InputError(
                f"{path}: Cellpose's _seg.npy files are pickles, which can run code, so they are "
                "not read; in Cellpose, save the masks as PNG or TIFF"
            )
    return None


def _confirm_pairing(directory: Path, pairing: MaskPairing) -> bool:
    """Return whether the pixels confirm `pairing`. Raise if only the names do, unambiguously."""
    is_unambiguous = pairing.has_named_masks and pairing.has_named_images
    if not pairing.masks_by_image:
        if is_unambiguous and any(map(_count_label_values, _sample_files(pairing.unpaired_masks))):
            raise InputError(
                f"{directory}: no image has the name of its mask {pairing.unpaired_masks[0]}; "
                "give the images' directory with --images, and name each mask after its image"
            )
        return False
    images = _sample_files([*pairing.masks_by_image])
    masks = [pairing.masks_by_image[image][0] for image in images]
    value_counts = [*map(_count_label_values, masks)]
    if not pairing.has_named_masks:
        # Two classes of crops may have the same file names, so the evidence must be stronger.
        return (
            None not in value_counts
            and any(count and count > 1 for count in value_counts)
            and not any((_count_label_values(image) or 0) > 1 for image in images)
        )
    if 2 * value_counts.count(None) < len(value_counts):
        return True
    if is_unambiguous:
        _read_labels(masks[value_counts.index(None)])  # Raises the error that names the cause.
    return False


def _sample_files(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: max(len(paths) // _SAMPLED_FILE_COUNT, 1)][:_SAMPLED_FILE_COUNT]


def _count_label_values(path: Path) -> int | None:
    """Return the number of distinct nonzero values in a label image, or None for another file."""
    try:
        labels = _read_labels(path)
    except InputError:
        return None
    return len(np.unique(labels[labels != 0]))


def _make_not_label_image_error(path: Path) -> InputError:
    return InputError(f"{path}: named as a mask, but it is not a label image; {_SAVE_HINT}")


def _read_labels(path: Path) -> Array:
    """Return a label image as int64 (height, width). Each color of an RGB image is one value."""
    pixels = read_label_image(path)
    if pixels.dtype.kind == "f" and not np.array_equal(pixels, np.round(pixels)):
        raise _make_not_label_image_error(path)
    labels = pixels.astype(np.int64)
    if labels.ndim == 3:
        labels = labels[..., :3] @ (1 << 16 * np.arange(min(labels.shape[2], 3)))
    is_foreground = labels[:, :-1] != 0
    is_flat = labels[:, :-1] == labels[:, 1:]
    if (is_flat & is_foreground).sum() < _MIN_FLAT_FRACTION * is_foreground.sum():
        raise _make_not_label_image_error(path)
    return labels


def _parse_pairing(
    directory: Path, pairing: MaskPairing, image_directory: Path | None
) -> ParsedAnnotations:
    parsed = ParsedAnnotations()
    mask_directories = {
        image: masks[0].parent.relative_to(directory)
        for image, masks in pairing.masks_by_image.items()
    }
    splits = infer_path_splits(set(mask_directories.values()), are_files=False)
    errors = []
    binary_masks = []
    for image, masks in pairing.masks_by_image.items():
        try:
            labels, annotations = _parse_masks(image, masks)
        except InputError as error:
            errors.append(error)
            continue
        if len(masks) == 1 and len(annotations) > 1 and labels[labels > 0].min() == labels.max():
            binary_masks.append(masks[0])
        base_directory = image_directory or image.parent
        parsed.auxiliary_paths += masks[1:]
        parsed.records.append(
            ImageRecord(
                image_name=image.relative_to(base_directory).as_posix(),
                label_path=masks[0],
                annotations=annotations,
                declared_size=(labels.shape[1], labels.shape[0]),
                splits=splits[mask_directories[image]],
                base_directories=(base_directory,),
            )
        )
    if len(errors) > len(parsed.records):
        raise errors[0]
    parsed.warnings = [
        *(f"{error} (its image is left out)" for error in errors),
        *format_warnings("binary masks, in which objects that touch are one", binary_masks),
        *format_warnings("masks with no image, left out", pairing.unpaired_masks),
        *format_warnings("images with no mask, left out", pairing.unpaired_images),
    ]
    return parsed


def _parse_masks(image: Path, masks: Sequence[Path]) -> tuple[Array, list[Annotation]]:
    """Return the pixels of the last of one image's `masks`, and the objects of all of them."""
    annotations = []
    for mask in masks:
        labels = _read_labels(mask)
        if len(masks) == 1:
            annotations += _find_instances(mask, labels)
        elif mask.parent.parent.name.casefold() == image.stem.casefold():
            annotations += _find_boxes((labels > 0).view(np.uint8))
        else:
            raise InputError(f"{image}: both {masks[0]} and {masks[1]} label it; remove one")
    return labels, annotations


def _find_instances(path: Path, labels: Array) -> list[Annotation]:
    """Return the objects of a label image. As in StarDist, negative pixels are ignore regions."""
    ignore_regions = _find_boxes(ndimage.label(labels < 0, _EIGHT_CONNECTED)[0], is_ignored=True)
    is_foreground = labels > 0
    values, value_indices = np.unique(labels[is_foreground], return_inverse=True)
    if len(values) == 1:
        return _find_boxes(ndimage.label(is_foreground, _EIGHT_CONNECTED)[0]) + ignore_regions
    instances = np.zeros(labels.shape, np.int32)  # Consecutive IDs, however large the values are.
    instances[is_foreground] = value_indices + 1
    if len(values) <= _MAX_CLASS_VALUE_COUNT:
        piece_count = sum(
            ndimage.label(instances[bounds] == instance_id, _EIGHT_CONNECTED)[1]
            for instance_id, bounds in enumerate(ndimage.find_objects(instances), 1)
        )
        if piece_count > _MAX_PIECES_PER_INSTANCE * len(values):
            raise InputError(
                f"{path}: its {len(values)} values cover {piece_count} separate regions, so they "
                f"may be classes and not objects; {_SAVE_HINT}"
            )
    return _find_boxes(instances) + ignore_regions


def _find_boxes(instances: Array, *, is_ignored: bool = False) -> list[Annotation]:
    """Return the box of each of the consecutive positive IDs in `instances`."""
    return [
        Annotation(
            DEFAULT_CLASS,
            compute_bounding_box(((columns.start, rows.start), (columns.stop, rows.stop))),
            is_ignored,
        )
        for rows, columns in ndimage.find_objects(instances)
    ]
