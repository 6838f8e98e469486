"""Random inputs and reference patches for the tests of classifier kernels."""

import math

import numpy as np
from helpers.synthetic_images import generate_noise
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from fewparts.inference.classifiers import extract_full_image_samples
from fewparts.kernels.int8_gemm import round_to_zero_sum_int8
from fewparts.ops.pyramid import build_pyramid

seeds = st.integers(0, 2**32)


def generate_texture_pyramid(seed):
    """Return the pyramid of a smooth random color image of 70×60 pixels."""
    image = Image.fromarray(generate_noise(seed, 14, 14, 3)).resize((70, 60))
    return build_pyramid(np.asarray(image), 3)


def quantize_templates(rows):
    """Convert (n, size²) float rows to (n, size, size) int8 templates that each sum to zero."""
    rows = rows - rows.mean(axis=1, keepdims=True)
    size = math.isqrt(rows.shape[1])
    scaled = rows * 126 / np.abs(rows).max(axis=1, keepdims=True)
    return round_to_zero_sum_int8(scaled).reshape(-1, size, size)


def iter_centered_patches(pattern, pyramid, patch_size, stride):
    """Yield the patches of each grid of `pattern`, minus their means, as (y, x, patch_size²)."""
    (samples,) = extract_full_image_samples(pattern, [pyramid]).astype(float)
    for grid in pattern.grids:
        side = grid["side"]
        image = samples[grid["start"] :][: side**2].reshape(side, side)
        patches = sliding_window_view(image, (patch_size, patch_size))[::stride, ::stride]
        centered = patches - patches.mean(axis=(2, 3), keepdims=True)
        yield centered.reshape(*patches.shape[:2], -1)
