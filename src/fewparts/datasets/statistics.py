"""Summarize a dataset and check its images, for `fewparts check`."""

from typing import Any

import numpy as np

from fewparts.datasets.messages import format_warnings
from fewparts.datasets.types import ClassificationDataset, Dataset
from fewparts.errors import InputError
from fewparts.images.duplicates import (
    ImageFingerprints,
    compute_fingerprint,
    concatenate_fingerprints,
    describe_duplicates,
)
from fewparts.images.reading import ImageLike, read_image
from fewparts.ops.boxes import get_box_sizes
from fewparts.utils.parallel import parallel_map


def summarize_dataset(dataset: Dataset) -> dict[str, Any]:
    """Return the JSON summary of `dataset`. This decodes every image.

    Returns:
        A dict with the `format`; the counts `images`, `boxes` and `ignored`; `classes`, the number
        of examples by class name; `sizes`, the minimum, median and maximum [width, height] in
        pixels by class name; and the list of `problems`.
    """
    box_count = 0
    ignore_region_count = 0
    size_quantiles = {}
    if isinstance(dataset, ClassificationDataset):
        image_count = len(dataset.images)
        class_ids = dataset.class_ids
    else:
        images = dataset.frames
        image_count = len(images)
        class_ids = np.array([class_id for image in images for class_id in image.class_ids], int)
        box_count = len(class_ids)
        ignore_region_count = sum(len(image.ignore_regions) for image in images)
        box_sizes = get_box_sizes(np.vstack([np.empty((0, 4)), *(image.boxes for image in images)]))
        for class_id in np.unique(class_ids):
            quantiles = np.quantile(box_sizes[class_ids == class_id], [0, 0.5, 1], axis=0)
            size_quantiles[dataset.classes[class_id]] = quantiles.round(1).tolist()
    example_counts = np.bincount(class_ids, minlength=len(dataset.classes)).tolist()
    return {
        "format": dataset.format,
        "images": image_count,
        "boxes": box_count,
        "ignored": ignore_region_count,
        "classes": dict(zip(dataset.classes, example_counts, strict=True)),
        "sizes": size_quantiles,
        "problems": [*dataset.problems, *_check_decoded_images(dataset)],
    }


def _check_decoded_images(dataset: Dataset) -> list[str]:
    """Decode every image, and return warnings about corrupt files and duplicates."""
    if isinstance(dataset, ClassificationDataset):
        images_by_name = {str(image): image for image in dataset.images}
    else:
        images_by_name = {
            annotated.name: annotated.image
            for annotated in dataset.frames
            if annotated.image is not None
        }
    names = []
    fingerprints = []
    errors = []
    results = parallel_map(_try_compute_fingerprint, images_by_name.values(), None)
    for name, result in zip(images_by_name, results, strict=True):
        if isinstance(result, InputError):
            errors.append(result)
        else:
            names.append(name)
            fingerprints.append(result)
    warnings = format_warnings("images that cannot be read", errors)
    if fingerprints:
        warnings += describe_duplicates(concatenate_fingerprints(fingerprints), names)
    return warnings


def _try_compute_fingerprint(image: ImageLike) -> ImageFingerprints | InputError:
    try:
        return compute_fingerprint(read_image(image))
    except InputError as error:
        return error
