"""Contrast restoration, against a NumPy reference and inside a pipeline."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from fewparts.inference.contrast import ContrastRestorer, measure_contrast
from fewparts.kernels.workspace import run_with_workspace
from fewparts.ops.boxes import find_max_iou
from fewparts.ops.pyramid import build_pyramid


def generate_scene(seed, *, structure_std=30):
    """Return smooth structure with sensor noise, as float (90, 130)."""
    rng = np.random.default_rng(seed)
    structure = gaussian_filter(rng.normal(0, 1, (90, 130)), 6)
    structure = (structure - structure.mean()) / structure.std()
    return 128 + structure_std * structure + rng.normal(0, 4, structure.shape)


def build_gray_pyramid(values):
    return build_pyramid(np.rint(values).clip(0, 255).astype(np.uint8), 1)


def restore_luma(restorer, values):
    restored = run_with_workspace(restorer.restore_contrast, build_gray_pyramid(values))
    return restored.get_plane().copy()


@pytest.fixture(scope="module")
def restorer():
    return ContrastRestorer.from_pyramids(build_gray_pyramid(generate_scene(s)) for s in range(5))


@given(st.integers(0, 1000), st.integers(1, 150), st.integers(1, 150))
def test_measure_contrast_matches_reference(seed, height, width):
    pixels = np.random.default_rng(seed).integers(seed % 200, 256, (height, width), np.uint8)
    rows, columns = ((2 * np.arange(48) + 1) * side // 96 for side in (height, width))
    luma = pixels[rows][:, columns].astype(float)
    neighbors = pixels[rows][:, np.minimum(columns + 1, width - 1)]
    low, high = np.quantile(luma, (0.05, 0.95), method="inverted_cdf")
    expected = (high - low, luma.mean(), np.abs(neighbors - luma).mean())
    assert run_with_workspace(measure_contrast, build_pyramid(pixels, 1)) == pytest.approx(expected)


@pytest.mark.parametrize(("gain", "offset"), [(1 / 3, 90), (1 / 4, 0), (1 / 2, 120)])
def test_restore_contrast_reverses_gain_and_offset(restorer, gain, offset):
    scene = generate_scene(7)
    assert np.abs(restore_luma(restorer, scene * gain + offset) - scene).mean() < 4


@pytest.mark.parametrize("structure_std", [0, 30, 45], ids=["empty", "usual", "stronger"])
def test_restore_contrast_keeps_image_with_usual_noise(restorer, structure_std):
    scene = generate_scene(7, structure_std=structure_std)
    expected = build_gray_pyramid(scene).get_plane()
    np.testing.assert_array_equal(restore_luma(restorer, scene), expected)


def test_default_restorer_keeps_faint_image():
    scene = generate_scene(7) / 4
    expected = build_gray_pyramid(scene).get_plane()
    np.testing.assert_array_equal(restore_luma(ContrastRestorer(), scene), expected)


def test_model_finds_same_objects_at_low_contrast(rescored_model, sample_image):
    expected = rescored_model.detect(sample_image)
    detections = rescored_model.detect(sample_image // 5 + 90)
    assert len(detections) == len(expected) > 0
    assert find_max_iou(expected.xyxy, detections.xyxy)[0].min() > 0.7
