"""The dataset types that training and evaluation take."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from fewparts.errors import InputError
from fewparts.images.reading import ImageLike
from fewparts.kernels.arrays import Array

BACKGROUND_CLASS = "background"


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """An image and its labels.

    Every box array is float32 (box_count, 4), with rows (x1, y1, x2, y2) in the pixels of the
    image after its EXIF orientation is applied.

    Attributes:
        name: The image's path, or another name that identifies it in messages.
        image: The path or the pixels. None if the image was not found or cannot be read.
        shape: The (height, width) in pixels. (0, 0) if it is unknown.
        boxes: The labeled objects.
        class_ids: The index of each box's class in the dataset's `classes`, int64 (box_count,).
        ignore_regions: Boxes that count as neither object nor background.
        ignore_region_classes: The class name of each ignore region, or None for all classes.
        is_negative: Whether an absence of boxes is confirmed to mean background, as opposed to
            an image that may not have been labeled yet.
        rejected_boxes: Suggestions that a user rejected. They are always background.
        splits: The splits that the label files assign to the image: `train`, `valid` or `test`.
    """

    name: str
    image: ImageLike | None
    shape: tuple[int, int]
    boxes: Array
    class_ids: Array
    ignore_regions: Array
    ignore_region_classes: tuple[str | None, ...]
    is_negative: bool = False
    rejected_boxes: Array = field(default_factory=lambda: np.empty((0, 4), np.float32))
    splits: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class DetectionDataset:
    """Images that are labeled with boxes.

    Attributes:
        format: The label format, such as `coco` or `yolo`; `mixed` for merged datasets.
        name: The path that was read, or another name that identifies the dataset in messages.
        classes: The names of the classes that have at least one box.
        frames: The images and their labels.
        problems: One-line warnings about labels and images that were skipped or look wrong.
        files: Every file that was read, including the images. Outputs must not overwrite these.
    """

    format: str
    name: str
    classes: tuple[str, ...]
    frames: tuple[AnnotatedImage, ...]
    problems: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()

    @property
    def image_names(self) -> tuple[str, ...]:
        """The name of each image."""
        return tuple(image.name for image in self.frames)

    def get_resolved_images(self) -> list[AnnotatedImage]:
        """Return the annotated images whose image file or pixels were found.

        Raises:
            InputError: No image was found.
        """
        resolved = [image for image in self.frames if image.image is not None]
        if not resolved:
            raise InputError(
                f"{self.name}: no usable image; {'; '.join(self.problems) or 'label some'}"
            )
        return resolved


@dataclass(frozen=True, eq=False)
class ClassificationDataset:
    """Crops, each of which is labeled with one class.

    Attributes:
        name: The path that was read, or another name that identifies the dataset in messages.
        classes: The class names.
        images: The path or the pixels of each crop.
        class_ids: The index of each crop's class in `classes`, int64 (image_count,).
        problems: One-line warnings about images that were skipped or look wrong.
        files: Every file that was read. Outputs must not overwrite these.
        explicit_names: A name for each crop, or empty to derive the names from `images`.
        format: Always `folders`.
    """

    name: str
    classes: tuple[str, ...]
    images: tuple[ImageLike, ...]
    class_ids: Array
    problems: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    explicit_names: tuple[str, ...] = ()
    format: ClassVar[str] = "folders"

    @property
    def image_names(self) -> tuple[str, ...]:
        """A unique name for each crop: its explicit name, else its path, else its index."""
        if self.explicit_names:
            return self.explicit_names
        paths = tuple(str(image) for image in self.images if isinstance(image, str | os.PathLike))
        if len(set(paths)) == len(self.images):
            return paths
        return tuple(f"crop {index}" for index in range(len(self.images)))


type Dataset = DetectionDataset | ClassificationDataset
