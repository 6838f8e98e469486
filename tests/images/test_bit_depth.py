import numpy as np
import pytest
import tifffile
from helpers.synthetic_images import generate_noise, generate_shape_images
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewparts.images.bit_depth import convert_to_uint8
from fewparts.images.reading import read_image


def generate_thermal_image():
    (image,), _ = generate_shape_images(1, 0)
    return image.astype(float) * 20 + np.random.default_rng(0).normal(0, 3, image.shape)


def stretch_by_quantiles(values):
    """The reference implementation: a linear stretch to 0..1, with no limit on the gain."""
    low, high = np.quantile(values, [3e-4, 1 - 3e-4])
    return (values - low) / (high - low)


def test_convert_to_uint8_correlates_with_linear_stretch():
    image = generate_thermal_image()
    levels = convert_to_uint8(image)
    assert np.corrcoef(levels.ravel(), stretch_by_quantiles(image).ravel())[0, 1] > 0.9


@given(st.floats(0.5, 4), st.floats(0, 10_000))
def test_convert_to_uint8_is_invariant_to_gain_offset_and_defective_pixels(gain, offset):
    expected = convert_to_uint8(generate_thermal_image()).astype(int)
    float_image = generate_thermal_image() * gain + offset
    uint16_image = float_image.round().astype(np.uint16)
    uint16_image[3, 3] = 65535
    float_image[5, 5] = np.nan
    for image in (uint16_image, float_image, float_image.astype(np.float32) / 1e6):
        differences = np.abs(convert_to_uint8(image) - expected)
        assert np.quantile(differences, 0.999) <= 2
        assert differences.max() < 40


def test_convert_to_uint8_matches_linear_stretch_on_ramp():
    ramp = np.linspace(3000, 9000, 160 * 120).reshape(120, 160)
    expected = 255 * stretch_by_quantiles(ramp).clip(0, 1)
    np.testing.assert_allclose(convert_to_uint8(ramp), expected, atol=1)


def test_convert_to_uint8_does_not_amplify_noise_into_objects(model):
    image = np.random.default_rng(0).normal(8000, 30, (320, 480)).astype(np.uint16)
    assert convert_to_uint8(image).std() < 4
    assert len(model.detect(image)) == 0


def test_convert_to_uint8_preserves_contrast_beside_large_hot_object():
    image = np.tile(np.linspace(7000, 7400, 160), (120, 1))
    image[:40, :80] = 40_000
    assert np.ptp(convert_to_uint8(image.astype(np.uint16))[60:]) > 180


@pytest.mark.parametrize("outlier_type", ["cold sky", "hot spot", "telemetry rows", "fill margin"])
def test_convert_to_uint8_preserves_contrast_beside_outliers(outlier_type):
    y, x = np.mgrid[:240, :320]
    noise = np.random.default_rng(0).normal(0, 3, y.shape)
    scene = 21000 + 1000 * np.sin(x / 9) * np.cos(y / 7) + noise
    image = {
        "cold sky": np.where(y < 50, 8000 + 240 * y, scene),
        "hot spot": scene + 30000 * np.exp(-((x - 300) ** 2 + (y - 20) ** 2) / 25**2),
        "telemetry rows": np.where(y < 2, generate_noise(0, *y.shape) * 256.0, scene),
        "fill margin": np.where(y < 100, -9999, scene),
    }[outlier_type]
    assert convert_to_uint8(image)[120:].std() > 0.7 * convert_to_uint8(scene)[120:].std()


def test_convert_to_uint8_restores_widened_8_bit_image():
    pixels = generate_noise(0, 12, 20, 3)
    for widened_pixels in (pixels / 255, pixels.astype(int), pixels.astype(np.uint16) * 257):
        np.testing.assert_array_equal(convert_to_uint8(widened_pixels), pixels)


@pytest.mark.parametrize(("dtype", "pillow_suffix"), [(np.uint16, "png"), (np.float32, "tif")])
def test_read_image_preserves_bit_depth_of_grayscale_file(tmp_path, dtype, pillow_suffix):
    image = (generate_thermal_image() + 20_000).astype(dtype)
    tifffile_path = tmp_path / "a.tif"
    pillow_path = tmp_path / f"b.{pillow_suffix}"
    tifffile.imwrite(tifffile_path, image)
    Image.fromarray(image).save(pillow_path)
    np.testing.assert_array_equal(read_image(tifffile_path), read_image(image))
    np.testing.assert_array_equal(read_image(pillow_path), read_image(image))
