import numpy as np
from helpers.reference_features import FEATURES, get_level_features
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter

from fewparts.inference.proposals.levels import compute_image_features
from fewparts.ops.pyramid import build_pyramid

DIRECTIONS = ((8, 0), (7, 4), (4, 7), (0, 8), (4, -7), (7, -4))


def compute_neighborhood_means(cells):
    """Average the 3×3 cells around each cell, without those outside the image."""
    cell_counts = uniform_filter(np.ones_like(cells), 3, mode="constant")
    return uniform_filter(cells, 3, mode="constant") / cell_counts


def compute_reference_features(pyramid, level):
    luma, blue, red = (pyramid.get_plane(index, level["octave"]).astype(int) for index in range(3))
    padded = np.pad(luma, 1, "edge")
    dx = padded[1:-1, 2:] - padded[1:-1, :-2]
    dy = padded[2:, 1:-1] - padded[:-2, 1:-1]
    projections = np.abs([x * dx + y * dy for x, y in DIRECTIONS])
    magnitude = projections.max(axis=0) >> 3

    def compute_cell_means(plane):
        size = level["cell_stride"]
        return sliding_window_view(plane, (size, size))[::size, ::size].mean(axis=(2, 3))

    brightness = compute_cell_means(luma)
    normalizer = compute_neighborhood_means(compute_cell_means(magnitude)) + FEATURES.noise_floor
    orientations = (projections - 7 * magnitude).clip(0)
    channels = [
        np.full_like(brightness, level["size_feature"]),
        brightness,
        (brightness - compute_neighborhood_means(brightness)) / normalizer * 80 + 128,
        20 * np.sqrt(compute_cell_means(magnitude)),
        *(128 * compute_cell_means(orientation) / normalizer for orientation in orientations),
        3 * compute_cell_means(blue) - 256,
        3 * compute_cell_means(red) - 256,
    ]
    return np.clip(channels, 0, 255)


@given(st.integers(0, 2**32), st.integers(20, 130), st.integers(20, 130))
def test_channel_features_match_reference(seed, height, width):
    pyramid = build_pyramid(generate_noise(seed, height, width, 3), 3)
    feature_maps, levels = compute_image_features(FEATURES, pyramid)
    for level in levels:
        expected = compute_reference_features(pyramid, level)
        np.testing.assert_allclose(get_level_features(feature_maps, level), expected, atol=1.01)
