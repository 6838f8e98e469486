import numpy as np
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from fewparts.inference.proposals.histogram_features import (
    BIN_COUNT,
    WINDOW_STRIDE,
    HistogramFeatures,
    make_haar_filters,
)
from fewparts.inference.proposals.levels import compute_image_features
from fewparts.ops.pyramid import build_pyramid


def compute_reference_histograms(windows):
    pixel_bins = windows.astype(int)[..., None] * BIN_COUNT // 256
    return (pixel_bins == np.arange(BIN_COUNT)).mean(axis=(-3, -2))


@given(st.integers(0, 2**32), st.integers(1, 20), st.integers(1, 20), st.booleans())
def test_histogram_features_match_reference(seed, width_steps, height_steps, use_intersection):
    pixels = generate_noise(seed, 47, 75)
    width = WINDOW_STRIDE * width_steps
    height = WINDOW_STRIDE * height_steps
    windows = sliding_window_view(pixels, (height, width))[::WINDOW_STRIDE, ::WINDOW_STRIDE]
    histograms = compute_reference_histograms(windows)
    if use_intersection:
        filters = np.full((1, BIN_COUNT), 1 / BIN_COUNT, np.float32)
        expected = 255 * np.minimum(histograms, filters[0]).sum(axis=2, keepdims=True)
    else:
        filters = make_haar_filters()
        expected = 127.5 * (1 + histograms @ filters.T)
    features = HistogramFeatures(
        filters=filters,
        use_intersection=use_intersection,
        window_sizes=((0, width, height),),
        reference_histogram=np.zeros(BIN_COUNT, np.float32),
    )
    feature_maps, (level,) = compute_image_features(features, build_pyramid(pixels, 1))
    y, x, channel = np.indices(expected.shape)
    offsets = level["first_cell"] + channel * level["plane_stride"] + y * level["pitch"] + x
    np.testing.assert_allclose(feature_maps[offsets], expected, atol=0.501)


def test_make_haar_filters_covers_every_width_and_position():
    filters = make_haar_filters()
    assert len(np.unique(filters, axis=0)) == 11 + 9 + 7 + 5 + 3 + 1
    np.testing.assert_array_equal(filters.sum(axis=1), 0)
