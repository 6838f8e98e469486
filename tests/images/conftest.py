import numpy as np
import pytest
from helpers.synthetic_images import generate_noise
from PIL import Image


@pytest.fixture
def smooth_pixels():
    """A 64 × 48 RGB image that survives lossy compression."""
    coarse_image = Image.fromarray(generate_noise(0, 6, 8, 3))
    return np.asarray(coarse_image.resize((64, 48), Image.Resampling.BILINEAR))
