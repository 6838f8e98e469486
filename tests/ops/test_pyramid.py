import numpy as np
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st

from fewparts.ops.pyramid import build_pyramid

SEEDS = st.integers(0, 2**32)
IMAGE_LENGTHS = st.integers(1, 90)


def downsample_plane(plane):
    """Return the rounded 2×2 means, with the last row or column repeated for an odd size."""
    even = np.pad(plane, [(0, length % 2) for length in plane.shape], "edge")
    return (even[::2, ::2] + even[1::2, ::2] + even[::2, 1::2] + even[1::2, 1::2] + 2) >> 2


@given(SEEDS, IMAGE_LENGTHS, IMAGE_LENGTHS)
def test_build_pyramid_matches_reference(seed, height, width):
    pixels = generate_noise(seed, height, width, 3)
    red, _, blue = np.moveaxis(pixels.astype(int), 2, 0)
    luma = (pixels.astype(int) @ [77, 150, 29] + 128) >> 8
    pyramid = build_pyramid(pixels, 3)
    for index, expected in enumerate([luma, (blue + 256 - luma) >> 1, (red + 256 - luma) >> 1]):
        for octave in range(len(pyramid.octaves)):
            np.testing.assert_array_equal(pyramid.get_plane(index, octave), expected)
            expected = downsample_plane(expected)


@given(SEEDS, IMAGE_LENGTHS, IMAGE_LENGTHS)
def test_build_pyramid_treats_gray_as_three_equal_channels(seed, height, width):
    gray = generate_noise(seed, height, width)
    from_gray = build_pyramid(gray, 3)
    from_rgb = build_pyramid(np.dstack([gray] * 3), 3)
    for index in range(3):
        np.testing.assert_array_equal(from_gray.get_plane(index), from_rgb.get_plane(index))
