"""Learn a codebook of parts by Jurie and Triggs's mean-shift clustering, and count their matches.

The clustering repeatedly takes the densest mode of the patches as a part, and removes the patches
in its ball. Patches are normalized to unit vectors, and a ball holds those whose correlation with
its center is above `MIN_CORRELATION`.
"""

# ruff: noqa: N803  # scikit-learn's API uses uppercase parameter names.

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fewparts.estimators.validation import RandomStateLike
from fewparts.images.reading import ImageLike, read_image
from fewparts.inference.classifiers import extract_full_image_samples
from fewparts.inference.classifiers.template_matching import (
    MIN_CORRELATION,
    PATCH_SIZE,
    SAMPLING_PATTERN,
    PackedParts,
    PartMatchCounter,
)
from fewparts.kernels.arrays import Array
from fewparts.kernels.int8_gemm import round_to_zero_sum_int8
from fewparts.kernels.scratch import allocate_aligned
from fewparts.ops.pyramid import build_pyramid
from fewparts.utils.parallel import parallel_map

DEFAULT_CODEBOOK_SIZE = 4000  # As in the paper.
# Larger values of the next four find the modes more accurately, and take longer.
_PATCHES_PER_PART = 40  # Size of the pool of patches, per requested part.
_DENSITY_SAMPLE_SIZE = 2500  # Patches from which one round estimates the density.
_SEEDS_PER_ROUND = 48  # Starting points of mean shift.
_MEAN_SHIFT_ITERATIONS = 5
_MAX_MODES_PER_ROUND = (
    12  # More modes need fewer rounds, but follow the density order less closely.
)
_MIN_PATCH_NORM = 4.0  # In 7-bit gray levels. A patch with less contrast is only rounding noise.


def learn_mean_shift_codebook(
    samples: Array,
    part_count: int,
    rng: np.random.Generator,
    on_progress: Callable[[], None] = lambda: None,
) -> Array:
    """Learn up to `part_count` parts; there are fewer if their balls cover all sampled patches.

    Args:
        samples: (crop_count, SAMPLING_PATTERN.row_size) uint8 crops, as from `sample_crops`.
        part_count: The requested size of the codebook.
        rng: The source of random patches.
        on_progress: Called once per part.

    Returns:
        (n, PATCH_SIZE, PATCH_SIZE) int8 parts that each sum to zero, the densest first.
    """
    patch_count = _PATCHES_PER_PART * max(part_count, 500)
    patches = rng.permutation(
        SAMPLING_PATTERN.sample_random_patches(samples, PATCH_SIZE, patch_count, rng)
    )
    patches -= patches.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(patches, axis=1)
    has_contrast = norms > _MIN_PATCH_NORM
    patches = patches[has_contrast] / norms[has_contrast, None]
    is_uncovered = np.ones(len(patches), bool)
    parts: list[Array] = []
    while len(parts) < part_count and is_uncovered.any():
        if is_uncovered.mean() < 0.8:  # Compact the pool, so that later products are smaller.
            patches = patches[is_uncovered]
            is_uncovered = is_uncovered[is_uncovered]
        uncovered_indices = np.flatnonzero(is_uncovered)
        sample_size = min(_DENSITY_SAMPLE_SIZE, len(uncovered_indices))
        modes = _find_densest_modes(
            patches[rng.choice(uncovered_indices, sample_size, replace=False)]
        )
        is_uncovered &= (modes @ patches.T).max(axis=0) <= MIN_CORRELATION
        for mode in modes[: part_count - len(parts)]:
            parts.append(mode * (126 / np.abs(mode).max()))  # Leaves int8 room for rounding.
            on_progress()
    rows = np.array(parts or [np.zeros(PATCH_SIZE * PATCH_SIZE)])
    quantized_rows = round_to_zero_sum_int8(rows - rows.mean(axis=1, keepdims=True))
    return quantized_rows.reshape(-1, PATCH_SIZE, PATCH_SIZE)


def _find_densest_modes(patches: Array) -> Array:
    """Run mean shift on unit-norm `patches`; return the densest modes, none in another's ball."""
    modes = patches[:_SEEDS_PER_ROUND]
    for _ in range(_MEAN_SHIFT_ITERATIONS):
        is_in_ball = modes @ patches.T > MIN_CORRELATION
        # The small second term keeps a mode in place if its ball is empty.
        modes = is_in_ball.astype(np.float32) @ patches + 1e-6 * modes
        modes /= np.linalg.norm(modes, axis=1, keepdims=True)
    is_in_ball = modes @ patches.T > MIN_CORRELATION
    selected_modes = []
    for _ in range(_MAX_MODES_PER_ROUND):
        densities = is_in_ball.sum(axis=1)
        if densities.max() == 0:
            break
        densest_index = densities.argmax()
        selected_modes.append(modes[densest_index])
        is_in_ball &= ~is_in_ball[densest_index]
        is_in_ball[modes @ modes[densest_index] > MIN_CORRELATION] = False
    return np.array(selected_modes or patches[:1])


def sample_crops(crops: Sequence[ImageLike]) -> Array:
    """Resample whole images to (crop_count, SAMPLING_PATTERN.row_size) uint8 grayscale rows."""
    pyramids = (build_pyramid(read_image(crop), 1, "crop") for crop in crops)
    return extract_full_image_samples(SAMPLING_PATTERN, pyramids)


def count_part_matches(
    samples: Array,
    parts: Array,
    thread_count: int | None,
    on_progress: Callable[[], None] = lambda: None,
) -> Array:
    """Count how often each part matches in each crop.

    Args:
        samples: (crop_count, SAMPLING_PATTERN.row_size) uint8 crops, as from `sample_crops`.
        parts: The codebook from `learn_mean_shift_codebook`.
        thread_count: The maximum number of threads, or `None` for one per core.
        on_progress: Called once per crop.

    Returns:
        (crop_count, part_count) float32 counts.
    """
    packed_parts = PackedParts.from_parts(parts)

    def count_crop_matches(sample: Array) -> Array:
        padded_sample = allocate_aligned(len(sample), np.uint8)
        padded_sample[: len(sample)] = sample
        return PartMatchCounter(padded_sample).count_matches(packed_parts)

    counts = np.empty((len(samples), len(parts)), np.float32)
    for index, crop_counts in enumerate(parallel_map(count_crop_matches, samples, thread_count)):
        counts[index] = crop_counts
        on_progress()
    return counts


class MeanShiftCodebook(TransformerMixin, BaseEstimator):
    """Learn a codebook of parts from images, and turn images into counts of part matches.

    Args:
        n_parts: The size of the codebook. It is smaller if the images have too little variety.
        random_state: A seed or a `numpy.random.RandomState`, for sampling patches.
        threads: The maximum number of threads in `transform`. By default, one per core.

    Attributes:
        parts_: (part_count, 8, 8) int8 parts, in descending order of density.
    """

    def __init__(
        self,
        n_parts: int = DEFAULT_CODEBOOK_SIZE,
        random_state: RandomStateLike = 0,
        threads: int | None = None,
    ) -> None:
        self.n_parts = n_parts
        self.random_state = random_state
        self.threads = threads

    def fit(self, X: Sequence[ImageLike], y: ArrayLike | None = None) -> Self:
        """Learn the codebook.

        Args:
            X: Images of single objects: paths, bytes, PIL images or arrays.
            y: Ignored.

        Returns:
            This estimator.

        Raises:
            InputError: An image cannot be read.
        """
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        self.parts_ = learn_mean_shift_codebook(sample_crops(X), self.n_parts, rng)
        return self

    def transform(self, X: Sequence[ImageLike]) -> Array:
        """Count the matches of each part.

        Args:
            X: Images of single objects: paths, bytes, PIL images or arrays.

        Returns:
            (image_count, part_count) float32 counts.

        Raises:
            InputError: An image cannot be read.
        """
        check_is_fitted(self)
        return count_part_matches(sample_crops(X), self.parts_, self.threads)
