import numpy as np
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from fewparts.inference.classifiers import extract_roi_samples
from fewparts.inference.classifiers.base import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.roi_align import (
    QUANTIZATION_SCALE,
    SIZE_FEATURE,
    ZERO_POINT,
    NormalizedRoiSampler,
)
from fewparts.ops.columns import ROI_WIDTH_Y
from fewparts.ops.pyramid import build_pyramid
from fewparts.ops.sampling import boxes_to_rois


def interpolate_plane(pyramid, plane, box, grid_size):
    x1, y1, x2, y2 = box
    fractions = (np.arange(grid_size) + 0.5) / grid_size
    y = y1 + fractions * (y2 - y1) - 0.5
    x = x1 + fractions * (x2 - x1) - 0.5
    pixels = pyramid.get_plane(plane).astype(float)
    return map_coordinates(pixels, np.meshgrid(y, x, indexing="ij"), order=1, mode="nearest")


def compute_reference_samples(sampler, pyramid, box):
    """Return the quantized luma, blue and red planes, each in row-major order."""
    luma = interpolate_plane(pyramid, 0, box, sampler.grid_size)
    normalized = [(luma - luma.mean()) / (luma.std() + sampler.contrast_epsilon)]
    for plane in (1, 2):
        chroma = interpolate_plane(pyramid, plane, box, sampler.grid_size // 2) - 128
        normalized.append(sampler.chroma_gain * chroma / (luma.mean() + sampler.brightness_epsilon))
    return [np.clip(ZERO_POINT + QUANTIZATION_SCALE * values, 0, 127) for values in normalized]


@given(st.integers(0, 10_000), st.sampled_from([12, 20, 36]), st.booleans())
def test_sample_rois_matches_reference(seed, grid_size, is_rotated):
    rng = np.random.default_rng(seed)
    sampler = NormalizedRoiSampler(grid_size, has_color=True, size_range=(2.0, 50.0))
    pyramid = build_pyramid(generate_noise(seed, 30, 40, 3) // 4 + 90, 3)
    corner = rng.uniform(-4, 25, 2)
    box = np.float32([*corner, *(corner + rng.uniform(3, 9, 2))])
    rois = boxes_to_rois(box[None])
    if is_rotated:
        rois[0, ROI_WIDTH_Y] = 1e-6

    (row,) = extract_roi_samples(sampler, pyramid, rois)

    blocks_per_side = grid_size // 2
    luma_blocks = row[: grid_size**2].reshape(blocks_per_side, blocks_per_side, 2, 2)
    luma = luma_blocks.swapaxes(1, 2).reshape(grid_size, grid_size)
    chroma = row[grid_size**2 :][: grid_size**2].reshape(blocks_per_side, blocks_per_side, 4)
    expected_luma, expected_blue, expected_red = compute_reference_samples(sampler, pyramid, box)
    tolerance = 0.6 if is_rotated else 1.3  # The axis-aligned path has 7-bit weights.
    np.testing.assert_allclose(luma, expected_luma, atol=tolerance)
    np.testing.assert_allclose(chroma[..., 0], expected_blue, atol=tolerance)
    np.testing.assert_allclose(chroma[..., 1], expected_red, atol=tolerance)
    assert (chroma[..., 2:] == ZERO_POINT).all()
    assert row[SIZE_FEATURE - AUXILIARY_FEATURE_COUNT] < ZERO_POINT
