"""Geometric augmentation of crops, and their bag-of-words features."""

import numpy as np

from fewparts.inference.classifiers import make_full_image_roi, sample_rois_to_scratch
from fewparts.inference.classifiers.bag_of_words import encode_samples, set_flip_flags
from fewparts.inference.classifiers.codebook_encoder import CodebookEncoder
from fewparts.kernels.arrays import Array
from fewparts.ops.columns import (
    ROI_HEIGHT_VECTOR,
    ROI_HEIGHT_X,
    ROI_HEIGHT_Y,
    ROI_WIDTH_VECTOR,
    ROI_WIDTH_X,
    ROI_WIDTH_Y,
)
from fewparts.ops.pyramid import Pyramid

# The largest change of log scale, which also sets the changes of aspect and position. More suits
# loose crops, and less suits aligned ones.
_MAX_JITTER = 0.15
_SHIFT_JITTER_RATIO = 0.6
_FLIP_PROBABILITY = 0.3


def sample_jittered_rois(
    crop: Pyramid, count: int, max_rotation_radians: float, rng: np.random.Generator
) -> Array:
    """Return the whole crop's ROI, followed by shifted, scaled, rotated and flipped ones.

    The result is float32 (count, 6).
    """
    crop_size = np.array([crop.width, crop.height])
    log_scales = rng.uniform(-_MAX_JITTER, _MAX_JITTER, (count, 1))
    log_stretches = rng.uniform(-_MAX_JITTER, _MAX_JITTER, (count, 2)) / 2
    widths, heights = (np.exp(log_scales + log_stretches) * crop_size).T
    widths = widths * np.where(rng.random(count) < _FLIP_PROBABILITY, -1, 1)
    angles = rng.uniform(-max_rotation_radians, max_rotation_radians, count)
    shifts = _SHIFT_JITTER_RATIO * rng.uniform(-_MAX_JITTER, _MAX_JITTER, (count, 2))
    centers = crop_size * (0.5 + shifts)

    # Whole quarter turns are made by swapping the ROI's axes, which loses none of an oblong crop.
    quarter_turn_counts = np.rint(angles / (np.pi / 2)).astype(int)
    residual_angles = angles - quarter_turn_counts * np.pi / 2
    cos = np.cos(residual_angles)
    sin = np.sin(residual_angles)
    rois = np.column_stack([centers, widths * cos, widths * sin, -heights * sin, heights * cos])
    for turn in range(1, 4):
        is_turned = quarter_turn_counts % 4 >= turn
        width_vectors = rois[is_turned, ROI_WIDTH_VECTOR]
        rois[is_turned, ROI_WIDTH_VECTOR] = rois[is_turned, ROI_HEIGHT_VECTOR]
        rois[is_turned, ROI_HEIGHT_VECTOR] = -width_vectors
    rois[0] = make_full_image_roi(crop)
    return rois.astype(np.float32)


def is_roi_flipped(rois: Array) -> Array:
    """Return whether each ROI is a mirror image, which means that its determinant is negative."""
    diagonal = rois[:, ROI_WIDTH_X] * rois[:, ROI_HEIGHT_Y]
    return diagonal < rois[:, ROI_WIDTH_Y] * rois[:, ROI_HEIGHT_X]


def extract_bag_features(encoder: CodebookEncoder, crop: Pyramid, rois: Array) -> Array:
    """Return the bag-of-words features of `rois`, uint8 (n, encoder.feature_count)."""
    samples = sample_rois_to_scratch(encoder.sampler, crop, rois)
    features = encode_samples(encoder, samples, len(rois))
    set_flip_flags(features, is_roi_flipped(rois))
    return features
