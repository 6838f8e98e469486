"""Augmentations that the CNN is told about, through flags among its auxiliary features.

A CNN soon memorizes a few dozen images. An object that is upside down, inverted or hue-shifted is
new data for the convolutions, even if it never occurs in practice. Only the dense layers see the
flags, so they can still tell a 6 from a 9, a white pawn from a black one, and a red lamp from a
green one.
"""

from dataclasses import dataclass

import numpy as np

from fewparts.inference.classifiers.codebook_encoder import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.roi_align import (
    AUGMENTATION_FEATURES,
    FLAG_VALUE,
    ZERO_POINT,
    NormalizedRoiSampler,
)
from fewparts.kernels.arrays import Array
from fewparts.ops.columns import (
    DELTA_LOG_HEIGHT,
    DELTA_LOG_WIDTH,
    DELTA_X,
    DELTA_Y,
    ROI_HEIGHT_VECTOR,
    ROI_WIDTH_VECTOR,
)
from fewparts.training.nn.quantization import MAX_ACTIVATION

# Higher probabilities would leave too few samples that look like real objects.
_REORIENTATION_PROBABILITY = 0.3  # A vertical flip, a transposition, or both.
_ROTATION_PROBABILITY = 0.15  # By any angle.
_INVERSION_PROBABILITY = 0.12
_HUE_SHIFT_PROBABILITY = 0.15
_CHROMA_BLOCK_SIZE = 4  # The bytes of one chroma sample. The first two are its channels.
_TRANSPOSED_DELTA_COLUMNS = [DELTA_Y, DELTA_X, DELTA_LOG_HEIGHT, DELTA_LOG_WIDTH]


@dataclass(frozen=True, kw_only=True)
class ConditionalAugmentations:
    """The augmentations of n samples. Each field has shape (n,), and an angle of 0 is no change."""

    is_flipped_vertically: Array
    is_transposed: Array
    is_inverted: Array
    hue_shift_radians: Array
    rotation_radians: Array

    def transform_rois(self, rois: Array) -> None:
        """Flip, transpose and rotate `rois` in place.

        The rotation is in each ROI's own coordinates, so that an oblong object stays inside it.
        """
        width_vectors = rois[:, ROI_WIDTH_VECTOR].copy()
        height_vectors = rois[:, ROI_HEIGHT_VECTOR].copy()
        height_vectors[self.is_flipped_vertically] *= -1
        swapped = self.is_transposed
        width_vectors[swapped], height_vectors[swapped] = (
            height_vectors[swapped],
            width_vectors[swapped],
        )
        cos = np.cos(self.rotation_radians)[:, None]
        sin = np.sin(self.rotation_radians)[:, None]
        rois[:, ROI_WIDTH_VECTOR] = width_vectors * cos + height_vectors * sin
        rois[:, ROI_HEIGHT_VECTOR] = height_vectors * cos - width_vectors * sin

    def transform_box_deltas(self, deltas: Array) -> None:
        """Adapt `deltas` in place to the transformed ROIs. A rotated ROI's become NaN."""
        deltas[self.is_flipped_vertically, DELTA_Y] *= -1
        deltas[self.is_transposed] = deltas[self.is_transposed][:, _TRANSPOSED_DELTA_COLUMNS]
        deltas[self.rotation_radians != 0] = np.nan

    def augment_colors_and_set_flags(
        self, roi_sampler: NormalizedRoiSampler, samples: Array, is_flipped: Array
    ) -> None:
        """Invert and hue-shift `samples` in place, and set their augmentation flags.

        Args:
            roi_sampler: The sampler that produced `samples`.
            samples: The samples of the transformed ROIs, uint8 (n, roi_sampler.row_size).
            is_flipped: Whether each sample is flipped horizontally, bool (n,).
        """
        luma_size = roi_sampler.grid_size**2
        inverted_luma = 2 * ZERO_POINT - samples[self.is_inverted, :luma_size]
        samples[self.is_inverted, :luma_size] = np.minimum(inverted_luma, MAX_ACTIVATION)
        is_hue_shifted = (self.hue_shift_radians != 0) & roi_sampler.has_color
        if is_hue_shifted.any():
            chroma_samples = samples[:, luma_size:-AUXILIARY_FEATURE_COUNT]
            blocks = chroma_samples.reshape(len(samples), -1, _CHROMA_BLOCK_SIZE)
            # A hue shift is a rotation of the chroma plane, which is a complex multiplication.
            chroma = (blocks[is_hue_shifted, :, :2] - np.float32(ZERO_POINT)).view(np.complex64)
            chroma *= np.exp(1j * self.hue_shift_radians[is_hue_shifted, None, None])
            shifted = chroma.view(np.float32) + (ZERO_POINT + 0.5)
            blocks[is_hue_shifted, :, :2] = np.clip(shifted, 0, MAX_ACTIVATION)
        flags = np.column_stack(
            [
                is_flipped,
                self.is_flipped_vertically,
                self.is_transposed,
                self.is_inverted,
                is_hue_shifted,
                self.rotation_radians != 0,
            ]
        )
        auxiliary_features = samples[:, -AUXILIARY_FEATURE_COUNT:]
        auxiliary_features[:, AUGMENTATION_FEATURES] = np.where(flags, FLAG_VALUE, ZERO_POINT)


def sample_conditional_augmentations(
    count: int, rng: np.random.Generator, *, is_strong: bool, probability_scale: float = 1
) -> ConditionalAugmentations:
    """Draw augmentations for `count` samples. Unless `is_strong`, they only flip and transpose."""

    def sample_strong_mask(probability: float) -> Array:
        return rng.random(count) < (probability * probability_scale if is_strong else 0)

    # Bit 0 is the vertical flip, and bit 1 is the transposition.
    orientations = rng.integers(1, 4, count)
    orientations *= rng.random(count) < _REORIENTATION_PROBABILITY * probability_scale
    hue_shifts, rotations = rng.uniform(-np.pi, np.pi, (2, count))
    is_hue_shifted = sample_strong_mask(_HUE_SHIFT_PROBABILITY)
    is_rotated = sample_strong_mask(_ROTATION_PROBABILITY)
    is_inverted = sample_strong_mask(_INVERSION_PROBABILITY)
    return ConditionalAugmentations(
        is_flipped_vertically=orientations % 2 == 1,
        is_transposed=orientations > 1,
        is_inverted=is_inverted,
        hue_shift_radians=hue_shifts * is_hue_shifted,
        rotation_radians=rotations * is_rotated,
    )
