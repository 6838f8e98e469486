"""Build a detection dataset image by image, dropping invalid boxes and collecting warnings."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewparts.datasets.annotations import Annotation
from fewparts.datasets.classes import describe_similar_classes, normalize_class_name
from fewparts.datasets.ignore_flags import is_ignore_class
from fewparts.datasets.types import AnnotatedImage, DetectionDataset
from fewparts.images.reading import ImageLike
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import clip_boxes, get_box_areas, get_box_sizes
from fewparts.utils.text import format_truncated_list

# A larger coordinate can only come from a corrupt file, and its area could overflow float32.
MAX_COORDINATE_PIXELS = 1e9
MIN_BOX_SIZE_PIXELS = 1


class DatasetBuilder:
    """Accumulates annotated images, and the names of the images that have each type of problem."""

    def __init__(self, declared_classes: Sequence[str], annotations: Iterable[Annotation]) -> None:
        """Assign the class IDs: declared classes in their order, then the others sorted by name.

        Args:
            declared_classes: The class names that the label file lists.
            annotations: The annotations of all images that will be added.
        """
        raw_names = {
            annotation.class_name
            for annotation in annotations
            if not (annotation.is_ignored or annotation.is_rejected)
        }
        used_names = set(map(normalize_class_name, raw_names))
        ordered_names = dict.fromkeys(
            [*map(normalize_class_name, declared_classes), *sorted(used_names)]
        )
        self._classes = [
            name for name in ordered_names if name in used_names and not is_ignore_class(name)
        ]
        self._class_ids = {name: class_id for class_id, name in enumerate(self._classes)}
        self._images: list[AnnotatedImage] = []
        self._image_names_by_warning: dict[str, list[str]] = defaultdict(list)

    def add_warning(self, description: str, image_name: str, count: int = 1) -> None:
        """Record that a problem occurs `count` times in an image. Equal descriptions are merged."""
        self._image_names_by_warning[description] += [image_name] * count

    def add_image(
        self,
        *,
        name: str,
        image: ImageLike | None,
        shape: tuple[int, int],
        annotations: Sequence[Annotation],
        boxes: Array,
        is_negative: bool = False,
        splits: frozenset[str] = frozenset(),
    ) -> None:
        """Add an image with its boxes clipped, and without empty, outside or duplicate boxes.

        Args:
            name: Identifies the image in warnings.
            image: The path or the pixels, or None if the image was not found.
            shape: The oriented image's (height, width), or zeros if it is unknown.
            annotations: The class and the flags of each box.
            boxes: (annotation_count, 4) xyxy, in the pixels of the oriented image.
            is_negative: Whether the image is explicitly listed as background.
            splits: The splits that the image is in.
        """
        class_names = [normalize_class_name(annotation.class_name) for annotation in annotations]
        is_ignored = np.array(
            [
                annotation.is_ignored or is_ignore_class(annotation.class_name)
                for annotation in annotations
            ],
            bool,
        )
        is_rejected = np.array([annotation.is_rejected for annotation in annotations], bool)
        boxes = np.clip(boxes, -MAX_COORDINATE_PIXELS, MAX_COORDINATE_PIXELS).astype(np.float32)
        clipped_boxes = clip_boxes(boxes, *shape) if all(shape) else boxes

        is_empty = get_box_sizes(boxes).min(axis=1) < MIN_BOX_SIZE_PIXELS
        is_outside = ~is_empty & (get_box_sizes(clipped_boxes).min(axis=1) < MIN_BOX_SIZE_PIXELS)
        is_visible = ~(is_empty | is_outside)
        is_object = ~(is_ignored | is_rejected | is_empty)
        is_duplicate = is_object & _find_duplicates(boxes, is_object.tolist())
        # VoTT, for one, writes a region with two tags as two boxes.
        has_second_class = is_duplicate & ~_find_duplicates(boxes, class_names)
        is_truncated = is_visible & (2 * get_box_areas(clipped_boxes) < get_box_areas(boxes))
        for description, mask in (
            ("boxes under a pixel wide or high, skipped", is_empty),
            ("boxes outside their image, skipped", is_outside),
            ("duplicate boxes, counted once", is_duplicate & ~has_second_class),
            ("boxes with several classes, counted once with the first", has_second_class),
            ("boxes more than half outside their image", is_truncated),
        ):
            self.add_warning(description, name, int(mask.sum()))

        is_kept = is_visible & ~is_duplicate & ~is_rejected
        object_indices = np.flatnonzero(is_kept & ~is_ignored)
        region_indices = np.flatnonzero(is_kept & is_ignored)
        self._images.append(
            AnnotatedImage(
                name=name,
                image=image,
                shape=shape,
                boxes=clipped_boxes[object_indices],
                class_ids=np.array(
                    [self._class_ids[class_names[index]] for index in object_indices], np.int64
                ),
                ignore_regions=clipped_boxes[region_indices],
                ignore_region_classes=tuple(
                    None if is_ignore_class(class_names[index]) else class_names[index]
                    for index in region_indices
                ),
                is_negative=is_negative,
                rejected_boxes=clipped_boxes[is_rejected],
                splits=splits,
            )
        )

    def build_dataset(
        self,
        *,
        label_format: str,
        name: str,
        warnings: Sequence[str] = (),
        files: Sequence[Path] = (),
    ) -> DetectionDataset:
        """Return the dataset, without the classes whose boxes were all dropped.

        Its problems are `warnings`, followed by those that this builder collected.
        """
        used_ids = np.unique(
            [class_id for image in self._images for class_id in image.class_ids]
        ).astype(int)
        classes = tuple(self._classes[class_id] for class_id in used_ids)
        images = tuple(
            replace(image, class_ids=np.searchsorted(used_ids, image.class_ids).astype(np.int64))
            for image in self._images
        )
        image_warnings = [
            f"{description}: {len(names)} ({format_truncated_list(list(dict.fromkeys(names)))})"
            for description, names in self._image_names_by_warning.items()
            if names
        ]
        return DetectionDataset(
            format=label_format,
            name=name,
            classes=classes,
            frames=images,
            problems=(*warnings, *image_warnings, *describe_similar_classes(classes)),
            files=tuple(files),
        )


def _find_duplicates(boxes: Array, groups: Sequence[Hashable]) -> Array:
    """Return a mask of the boxes that repeat the coordinates of an earlier box of their group.

    Coordinates are rounded to 0.1 pixel.
    """
    first_indices: dict[Hashable, int] = {}
    keys = zip(groups, map(tuple, boxes.round(1).tolist()), strict=True)
    return np.array(
        [first_indices.setdefault(key, index) != index for index, key in enumerate(keys)], bool
    )
