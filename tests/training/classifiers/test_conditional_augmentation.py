import numpy as np
import pytest
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st

from fewparts.inference.classifiers import extract_roi_samples
from fewparts.inference.classifiers.codebook_encoder import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.roi_align import (
    AUGMENTATION_FEATURES,
    FLAG_VALUE,
    ZERO_POINT,
    NormalizedRoiSampler,
)
from fewparts.ops.boxes import encode_box_deltas, get_box_centers
from fewparts.ops.columns import DELTA_X, DELTA_Y, ROI_CENTER, ROI_HEIGHT_VECTOR, ROI_WIDTH_VECTOR
from fewparts.ops.pyramid import build_pyramid
from fewparts.ops.sampling import boxes_to_rois
from fewparts.training.classifiers.conditional_augmentation import sample_conditional_augmentations


@pytest.mark.parametrize("has_color", [False, True])
def test_augmentations_flag_every_changed_sample(has_color):
    count = 300
    roi_sampler = NormalizedRoiSampler(grid_size=20, has_color=has_color, size_range=(10, 40))
    pyramid = build_pyramid(generate_noise(0, 60, 60, 3), 3)
    rois = boxes_to_rois(np.array([[10, 15, 50, 45]] * count, np.float32))
    original = extract_roi_samples(roi_sampler, pyramid, rois)
    rng = np.random.default_rng(0)
    augmentations = sample_conditional_augmentations(count, rng, is_strong=True)
    augmentations.transform_rois(rois)
    samples = extract_roi_samples(roi_sampler, pyramid, rois)
    augmentations.augment_colors_and_set_flags(roi_sampler, samples, np.zeros(count, bool))

    flags = samples[:, -AUXILIARY_FEATURE_COUNT:][:, AUGMENTATION_FEATURES] == FLAG_VALUE
    is_changed = (samples != original)[:, :-AUXILIARY_FEATURE_COUNT].any(axis=1)
    assert samples.max() < 128
    assert 0.4 < is_changed.mean() < 0.7
    assert flags[is_changed].any(axis=1).all()
    assert flags[~is_changed].any(axis=1).mean() < 0.03
    inverted_row = np.flatnonzero(augmentations.is_inverted & (flags.sum(axis=1) == 1))[0]
    luma = slice(roi_sampler.grid_size**2)
    expected = 2 * ZERO_POINT - original[inverted_row, luma]
    np.testing.assert_allclose(samples[inverted_row, luma], expected, atol=1)


@given(st.integers(0, 2**32))
def test_transformed_box_deltas_still_point_to_object(seed):
    rng = np.random.default_rng(seed)
    boxes = np.array([[10, 20, 50, 40]] * 40, np.float32)
    object_boxes = boxes + rng.uniform(-4, 4, boxes.shape).astype(np.float32)
    rois = boxes_to_rois(boxes)
    deltas = encode_box_deltas(boxes, object_boxes)
    augmentations = sample_conditional_augmentations(len(boxes), rng, is_strong=True)
    augmentations.transform_rois(rois)
    augmentations.transform_box_deltas(deltas)

    centers = (
        rois[:, ROI_CENTER]
        + deltas[:, [DELTA_X]] * rois[:, ROI_WIDTH_VECTOR]
        + deltas[:, [DELTA_Y]] * rois[:, ROI_HEIGHT_VECTOR]
    )
    is_rotated = augmentations.rotation_radians != 0
    assert np.isnan(deltas[is_rotated]).all()
    expected = get_box_centers(object_boxes)
    np.testing.assert_allclose(centers[~is_rotated], expected[~is_rotated], atol=1e-3)
