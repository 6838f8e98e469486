import numpy as np
import pytest

from fewparts.images.reading import bind_read_options, read_image
from fewparts.images.references import ReadOptions
from fewparts.images.value_range import estimate_value_range


def make_thermal_frame(object_value):
    frame = np.random.default_rng(0).normal(8000, 5, (60, 80)).astype(np.uint16)
    frame[20:24, 30:34] = object_value
    return frame


def test_fixed_range_keeps_absolute_levels():
    frames = [make_thermal_frame(8500), make_thermal_frame(9000)]
    options = ReadOptions(value_range=estimate_value_range(frames))
    warm, hot = (read_image(bind_read_options(frame, options)) for frame in frames)
    assert (warm[21, 31], hot[21, 31]) == pytest.approx((128, 243), abs=2)
    np.testing.assert_array_equal(warm[:10], hot[:10])


@pytest.mark.parametrize("fill_value", [0, -9999, 65_535, np.nan, -3e38])
def test_estimate_value_range_ignores_fill_and_hot_pixels(fill_value):
    frame = make_thermal_frame(9000).astype(np.float32)
    frame[:, :20] = fill_value
    frame[40, 50] = 9900
    assert estimate_value_range([frame]) == pytest.approx((7940, 9050), abs=10)


def test_value_range_does_not_apply_to_8_bit_images(smooth_pixels):
    assert estimate_value_range([smooth_pixels]) is None
    pixels = read_image(smooth_pixels, ReadOptions(value_range=(50, 60)))
    np.testing.assert_array_equal(pixels, smooth_pixels)
