"""The properties of a detection dataset that determine a model's architecture."""

from dataclasses import dataclass

import numpy as np

from fewparts.config import RotationName
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import cxcywh_to_xyxy, get_box_areas, get_box_centers
from fewparts.training.augmentation import compute_transformed_sizes, make_rotation_matrix

# The fraction by which the size range extends beyond the labels, so that the classifier still
# distinguishes slightly smaller and larger objects.
_SIZE_MARGIN = 0.2
_MAX_SIZE_RANGE_GROWTH = 1.5  # New labels beyond this factor of the size range restart training.


@dataclass(frozen=True, kw_only=True)
class DatasetProfile:
    """What the labels and images determine before any training.

    Attributes:
        classes: The names of the classes that have a box.
        boxes: Every labeled box, as `add_rotated_boxes` returns them, (n, 4). They are in the
            pixels that remain after `skipped_octaves`.
        skipped_octaves: How often each image is halved before detection.
        has_color: Whether any image has color.
        is_from_crops: Whether the images were synthesized by pasting crops.
    """

    classes: tuple[str, ...]
    boxes: Array
    skipped_octaves: int
    has_color: bool
    is_from_crops: bool

    @property
    def size_range(self) -> tuple[float, float]:
        """The smallest and largest object size (the square root of the area), with a margin."""
        sizes = np.sqrt(get_box_areas(self.boxes))
        return float(sizes.min()) * (1 - _SIZE_MARGIN), float(sizes.max()) * (1 + _SIZE_MARGIN)

    def is_compatible_with(self, new: DatasetProfile) -> bool:
        """Return whether a model that was started on this profile can continue on `new`."""
        min_size, max_size = self.size_range
        new_min_size, new_max_size = new.size_range
        return (
            new.classes == self.classes
            and new.skipped_octaves == self.skipped_octaves
            and new.has_color == self.has_color
            and new.is_from_crops == self.is_from_crops
            and new_min_size > min_size / _MAX_SIZE_RANGE_GROWTH
            and new_max_size < max_size * _MAX_SIZE_RANGE_GROWTH
        )


def add_rotated_boxes(boxes: Array, rotation: RotationName) -> Array:
    """Return `boxes`, and for `rotation="any"` also their objects' boxes at 45° and 90°."""
    if rotation != "any":
        return boxes
    centers = get_box_centers(boxes)
    matrices = map(make_rotation_matrix, np.radians([0, 45, 90]))
    return np.vstack(
        [cxcywh_to_xyxy(centers, compute_transformed_sizes(boxes, matrix)) for matrix in matrices]
    )
