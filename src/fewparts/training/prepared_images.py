"""Conversion of a detection dataset into the images that a pipeline is trained on."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from fewparts.config import RotationName
from fewparts.datasets.types import AnnotatedImage, DetectionDataset
from fewparts.errors import InputError
from fewparts.kernels.arrays import Array
from fewparts.training.augmentation import ClassIgnoreRegions, TrainingImage
from fewparts.training.copy_paste import COPY_PASTE_FORMAT
from fewparts.training.dataset_profile import DatasetProfile, add_rotated_boxes
from fewparts.training.image_cache import ImageCache
from fewparts.training.proposals.layout import count_skippable_octaves
from fewparts.utils.progress import ProgressTracker


@dataclass(frozen=True, kw_only=True)
class PreparedImage:
    """One image in two coordinate systems. Its class ids index `DatasetProfile.classes`.

    Attributes:
        annotated_image: The labels in the original pixels.
        training_image: The pixels and labels after the skipped octaves.
        is_unverified: Whether it has no labels, and nobody has confirmed that it is background.
        perceptual_hash: The `compute_perceptual_hash` of the original pixels.
    """

    annotated_image: AnnotatedImage
    training_image: TrainingImage
    is_unverified: bool
    perceptual_hash: Array


@dataclass(frozen=True, kw_only=True)
class PreparedDataset:
    """The readable images of a dataset, their profile, and the warnings from reading them."""

    profile: DatasetProfile
    images: list[PreparedImage]
    warnings: tuple[str, ...]


class DatasetPreparer:
    """Loads successive versions of a dataset. An unchanged image keeps its pixels and its key."""

    def __init__(
        self,
        image_cache: ImageCache,
        *,
        rotation: RotationName,
        trust_empty: bool,
        thread_count: int,
    ) -> None:
        self._image_cache = image_cache
        self._rotation = rotation
        self._trust_empty = trust_empty
        self._thread_count = thread_count
        self._image_keys: dict[AnnotatedImage, int] = {}
        self._key_counter = itertools.count()

    def prepare_dataset(
        self, dataset: DetectionDataset, progress: ProgressTracker
    ) -> PreparedDataset:
        """Load the images of `dataset`, downscaled as far as its smallest boxes allow.

        Raises:
            InputError: If no readable image has a box.
        """
        frames = dataset.get_resolved_images()
        all_boxes = np.concatenate([image.boxes for image in frames])
        skipped_octaves = count_skippable_octaves(all_boxes) if len(all_boxes) else 0
        sources = [image.image for image in frames if image.image is not None]
        loaded = self._image_cache.load_images(
            sources, skipped_octaves, self._thread_count, progress
        )
        frames = [frames[index] for index in loaded.readable_indices]
        used_class_ids = np.unique(np.concatenate([image.class_ids for image in frames]))
        if not len(used_class_ids):
            hint = "; ".join(dataset.problems) or "label some objects"
            raise InputError(f"{dataset.name}: the dataset has no usable box; {hint}")
        self._image_keys = {
            image: self._image_keys[image] if image in self._image_keys else next(self._key_counter)
            for image in frames
        }

        downscale_factor = 2**skipped_octaves
        classes = tuple(dataset.classes[class_id] for class_id in used_class_ids)
        images = []
        rows = zip(loaded.loaders, loaded.perceptual_hashes, frames, strict=True)
        for loader, perceptual_hash, image in rows:
            class_ids = np.searchsorted(used_class_ids, image.class_ids)
            regions, class_regions = _split_ignore_regions(image, classes, downscale_factor)
            training_image = TrainingImage(
                key=self._image_keys[image],
                load_pyramid=loader,
                boxes=image.boxes / downscale_factor,
                class_ids=class_ids,
                ignore_regions=regions,
                hard_negative_count=len(image.rejected_boxes),
                class_ignore_regions=class_regions,
            )
            has_labels = len(image.boxes) > 0 or len(image.ignore_regions) > 0
            prepared_image = PreparedImage(
                annotated_image=replace(image, class_ids=class_ids),
                training_image=training_image,
                is_unverified=not (has_labels or image.is_negative or self._trust_empty),
                perceptual_hash=perceptual_hash,
            )
            images.append(prepared_image)
        boxes = np.concatenate([image.training_image.boxes for image in images])
        profile = DatasetProfile(
            classes=classes,
            boxes=add_rotated_boxes(boxes, self._rotation),
            skipped_octaves=skipped_octaves,
            has_color=loaded.has_color,
            is_from_crops=dataset.format == COPY_PASTE_FORMAT,
        )
        warnings = dataset.problems + loaded.problems
        return PreparedDataset(profile=profile, images=images, warnings=warnings)


def _split_ignore_regions(
    image: AnnotatedImage, classes: tuple[str, ...], downscale_factor: int
) -> tuple[Array, ClassIgnoreRegions]:
    """Return the downscaled regions that hide all `classes`, and those that hide one of several."""
    regions = image.ignore_regions / downscale_factor
    names = image.ignore_region_classes
    hides_all = np.array([name is None or classes == (name,) for name in names], bool)
    class_ids = np.array([classes.index(name) if name in classes else -1 for name in names], int)
    hides_one = ~hides_all & (class_ids >= 0)
    return regions[hides_all], ClassIgnoreRegions(regions[hides_one], class_ids[hides_one])
