"""Select the image that the user labels next, by its position, diversity and model uncertainty."""

import contextlib
import functools
from collections.abc import Set

import numpy as np

from fewparts.annotation.image_pool import PoolImage
from fewparts.annotation.project import Project
from fewparts.errors import InputError
from fewparts.evaluation.active_learning import (
    compute_uncertainty,
    has_low_variance,
    select_informative_images,
)
from fewparts.model import Model

# The next image should differ from this many of the most recently finished images.
_MAX_COMPARED_IMAGES = 100
_UNCERTAINTY_CACHE_SIZE = 128
# Of the largest distance from a finished image, in the order of the images' names.
_MIN_DISTANCE_FRACTION = 0.5


class NextImageSelector:
    """Selects images for one project, and caches each model's uncertainty about them."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._get_uncertainty = functools.lru_cache(_UNCERTAINTY_CACHE_SIZE)(_measure_uncertainty)

    def select_image(self, model: Model | None, excluded_keys: Set[str]) -> PoolImage | None:
        """Return the most informative unfinished image, or None if none is left.

        Args:
            model: The suggestion model. Without one, only diversity counts.
            excluded_keys: Images to treat as if they were finished.
        """
        unfinished = [
            image
            for image in self._project.image_pool.images
            if not (image.key in excluded_keys or self._is_finished(image))
        ]
        remaining = [image for image in unfinished if not image.is_unreadable]
        if not remaining:
            # A read may fail without a change to the file, as on a network drive.
            return next(filter(_can_decode, unfinished), None)
        candidates = [
            image
            for image in remaining
            if image.thumbnail is not None and not has_low_variance(image.thumbnail)
        ]
        if candidates:
            is_in_gap = self._compute_gap_mask(candidates, excluded_keys)

            def get_uncertainty(index: int) -> float:
                return self._get_uncertainty(model, candidates[index]) if model else 1

            indices = select_informative_images(
                np.array([image.thumbnail for image in candidates]),
                np.array(self._load_reference_thumbnails(excluded_keys)),
                get_uncertainty,
                count=1,
                is_preferred=is_in_gap,
            )
            if indices:
                return candidates[indices[0]]
        return remaining[0]

    def _compute_gap_mask(self, candidates: list[PoolImage], excluded_keys: Set[str]) -> np.ndarray:
        """Return which `candidates` are far from every finished image, in the order of the names.

        Names follow time, site or class. Neither a thumbnail nor a model that has not seen a class
        can tell that an image holds it, but even coverage of the names reaches it.
        """
        images = sorted(self._project.image_pool.images, key=lambda image: image.name)
        ranks_by_key = {image.key: rank for rank, image in enumerate(images)}
        finished_ranks = [
            rank
            for rank, image in enumerate(images)
            if image.key in excluded_keys or self._is_finished(image)
        ]
        ranks = np.array([ranks_by_key[image.key] for image in candidates])
        distances = np.abs(ranks[:, None] - finished_ranks).min(axis=1, initial=len(images))
        return distances > _MIN_DISTANCE_FRACTION * distances.max()

    def _is_finished(self, image: PoolImage) -> bool:
        annotations = self._project.state.annotations.get(image.name)
        return annotations is not None and annotations.is_finished

    def _load_reference_thumbnails(self, excluded_keys: Set[str]) -> list[np.ndarray]:
        """Return the thumbnails of the images from which the next one should differ."""
        finished = self._project.list_finished_images()[-_MAX_COMPARED_IMAGES:]
        images = [image for image, _ in finished]
        images += [image for image in self._project.image_pool.images if image.key in excluded_keys]
        thumbnails = []
        for image in images:
            with contextlib.suppress(InputError):
                thumbnails.append(image.load_thumbnail())
        return thumbnails


def _can_decode(image: PoolImage) -> bool:
    try:
        image.load_pixels()
    except InputError:
        return False
    return True


def _measure_uncertainty(model: Model, image: PoolImage) -> float:
    """Return the model's uncertainty, or 0 for an unreadable image."""
    try:
        return compute_uncertainty(model, image.load_pixels())
    except InputError:
        return 0
