"""The mutable, thread-safe set of labeled images that a `Trainer` holds."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fewparts.datasets.classes import normalize_class_name
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.datasets.types import AnnotatedImage, ClassificationDataset, Dataset, DetectionDataset
from fewparts.errors import InputError
from fewparts.images.reading import ImageLike, read_raw_image


class _LabeledCrop(NamedTuple):
    image: ImageLike
    class_id: int


class LabeledImageStore:
    """Labeled images by name: either all with boxes, or all with one class.

    `Trainer` documents the parameters of the methods that change it.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._declared_classes = tuple(classes)  # The names of the class numbers in labels.
        self._classes = [normalize_class_name(name) for name in classes]
        self._images: dict[str, AnnotatedImage | _LabeledCrop] = {}
        self._added_count = 0
        # An empty dataset that carries the format, name and problems of the added datasets.
        self._metadata = DetectionDataset(format="memory", name="the labels", classes=(), frames=())
        self._lock = threading.RLock()

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the images, in the order in which they were first added."""
        with self._lock:
            return tuple(self._images)

    def add_image(
        self, image: ImageLike, labels: Any, name: str | None, *, is_negative: bool
    ) -> str:
        """Add or replace one image, and return its name."""
        is_path = isinstance(image, str | os.PathLike)
        if not is_path:
            image = read_raw_image(image).copy()  # The caller may reuse its buffer.
        dataset = build_in_memory_dataset([image], [labels], self._declared_classes)
        if isinstance(dataset, DetectionDataset):
            annotated_image = replace(dataset.frames[0], is_negative=is_negative)
            dataset = replace(dataset, frames=(annotated_image,))
        with self._lock:
            if not name:
                name = str(image) if is_path else f"image {self._added_count}"
            self._insert_images(dataset, [name])
        return name

    def add_dataset(self, dataset: Dataset) -> None:
        """Add or replace every image of `dataset` whose file was found."""
        if isinstance(dataset, DetectionDataset):
            dataset = replace(dataset, frames=tuple(dataset.get_resolved_images()))
        with self._lock:
            self._insert_images(dataset, dataset.image_names)
            problems = (*self._metadata.problems, *dataset.problems)
            self._metadata = replace(
                self._metadata, format=dataset.format, name=dataset.name, problems=problems
            )

    def replace_labels(self, name: str, labels: Any, *, is_negative: bool) -> None:
        """Replace the labels of the image called `name`."""
        with self._lock:
            self._check_name(name)
            image = self._images[name].image
            assert image is not None  # `add_dataset` keeps only the images that were found.
            self.add_image(image, labels, name, is_negative=is_negative)

    def remove_image(self, name: str) -> None:
        """Remove the image called `name`."""
        with self._lock:
            self._check_name(name)
            del self._images[name]

    def take_snapshot(self) -> Dataset:
        """Return the current images as a dataset, which later changes do not affect."""
        with self._lock:
            images = dict(self._images)
            classes = tuple(self._classes)
            metadata = self._metadata
        if not images:
            raise InputError("the trainer has no images; call add or add_all first")
        if crops := [image for image in images.values() if isinstance(image, _LabeledCrop)]:
            return ClassificationDataset(
                name=metadata.name,
                classes=classes,
                images=tuple(crop.image for crop in crops),
                class_ids=np.array([crop.class_id for crop in crops]),
                problems=metadata.problems,
                explicit_names=tuple(images),
            )
        frames = tuple(image for image in images.values() if isinstance(image, AnnotatedImage))
        return replace(metadata, classes=classes, frames=frames)

    def _check_name(self, name: str) -> None:
        if name not in self._images:
            raise InputError(f"{name}: the trainer has no such image; pass one of Trainer.names")

    def _insert_images(self, dataset: Dataset, names: Sequence[str]) -> None:
        """Store the images of `dataset` under `names`, with this store's class ids."""
        if self._images:
            has_crops = isinstance(next(iter(self._images.values())), _LabeledCrop)
            if has_crops != isinstance(dataset, ClassificationDataset):
                raise InputError(
                    f"{names[0]}: box labels and whole-image class labels cannot be mixed; "
                    "use one type for all images"
                )
        self._classes += [name for name in dataset.classes if name not in self._classes]
        class_id_map = np.array([self._classes.index(name) for name in dataset.classes], np.int64)
        self._added_count += len(names)
        if isinstance(dataset, ClassificationDataset):
            class_ids = class_id_map[dataset.class_ids]
            for name, crop, class_id in zip(names, dataset.images, class_ids, strict=True):
                self._images[name] = _LabeledCrop(crop, class_id)
        else:
            for name, image in zip(names, dataset.frames, strict=True):
                class_ids = class_id_map[image.class_ids]
                self._images[name] = replace(image, name=name, class_ids=class_ids)
