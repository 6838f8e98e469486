import numpy as np
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from fewparts.inference.classifiers import sample_rois_to_scratch
from fewparts.ops.columns import ROI_CENTER, ROI_COLUMN_COUNT, ROI_HEIGHT_VECTOR, ROI_WIDTH_VECTOR
from fewparts.ops.pyramid import build_pyramid
from fewparts.ops.sampling import SamplingPattern, boxes_to_rois, warp_roi

SEEDS = st.integers(0, 2**32)


def generate_rotated_roi(seed):
    """Return a sheared ROI that may extend beyond a 50×40 image."""
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.uniform(-10, 60, 2), rng.uniform(-20, 20, 4)], dtype=np.float32)


def sample_with_scipy(plane, roi, shape):
    normalized_y, normalized_x = (np.indices(shape) + 0.5) / np.reshape(shape, (2, 1, 1)) - 0.5
    points = (
        roi[ROI_CENTER]
        + normalized_x[..., None] * roi[ROI_WIDTH_VECTOR]
        + normalized_y[..., None] * roi[ROI_HEIGHT_VECTOR]
    )
    x, y = np.moveaxis(points - 0.5, 2, 0)
    return map_coordinates(plane.astype(float), [y, x], order=1, mode="nearest")


@given(SEEDS)
def test_warp_roi_matches_reference_for_rotated_roi(seed):
    pyramid = build_pyramid(generate_noise(seed, 40, 50), 1)
    roi = generate_rotated_roi(seed)
    expected = sample_with_scipy(pyramid.get_plane(), roi, (20, 37))
    np.testing.assert_allclose(warp_roi(pyramid, roi, (20, 37)).get_plane(), expected, atol=0.51)


@given(SEEDS)
def test_sample_rois_matches_reference_for_rotated_roi(seed):
    pyramid = build_pyramid(generate_noise(seed, 40, 50), 1)
    roi = generate_rotated_roi(seed)
    pattern = SamplingPattern.from_grids([(0, 20, False)])
    samples = sample_rois_to_scratch(pattern, pyramid, roi[None])[:400]
    expected = sample_with_scipy(pyramid.get_plane(), roi, (20, 20)).ravel() / 2
    np.testing.assert_allclose(samples, expected, atol=0.76)


def test_sample_rois_reads_inside_image_for_nan_roi():
    pyramid = build_pyramid(np.full((9, 9), 80, np.uint8), 1)
    rois = np.full((1, ROI_COLUMN_COUNT), np.nan, np.float32)
    samples = sample_rois_to_scratch(SamplingPattern.from_grids([(0, 4, False)]), pyramid, rois)
    np.testing.assert_array_equal(samples[:16], 40)


def test_boxes_to_rois_enlarges_around_center():
    (roi,) = boxes_to_rois(np.array([[10, 20, 30, 60]]), context_scale=1.5)
    assert roi[ROI_CENTER].tolist() == [20, 40]
    assert roi[ROI_WIDTH_VECTOR].tolist() == [30, 0]
    assert roi[ROI_HEIGHT_VECTOR].tolist() == [0, 60]
