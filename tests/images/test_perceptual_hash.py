import io

import numpy as np
import pytest
from helpers.synthetic_images import generate_shape_images
from PIL import Image

from fewparts.images.perceptual_hash import (
    compute_perceptual_hash,
    matches_reference_image,
    stack_hashes,
)


def generate_fixed_camera_frames(count):
    """Return frames with one background, and one small object at a different position in each."""
    frames = np.tile(np.linspace(30, 150, 320, dtype=np.uint8), (count, 240, 1))
    for index, frame in enumerate(frames):
        frame[100:112, 20 * index : 20 * index + 12] = 255
    return list(frames)


def reencode_image(pixels, scale):
    image = Image.fromarray(pixels)
    file = io.BytesIO()
    image.resize((int(image.width * scale), int(image.height * scale))).save(file, "JPEG")
    return np.asarray(Image.open(file).convert("RGB"))


@pytest.mark.parametrize(
    "images", [generate_fixed_camera_frames(12), generate_shape_images(12, 0)[0]]
)
@pytest.mark.parametrize("scale", [1, 0.5])
def test_matches_reference_image_recognizes_only_copies(images, scale):
    hashes = stack_hashes([compute_perceptual_hash(image) for image in images[:6]])
    actual = [matches_reference_image(reencode_image(image, scale), hashes) for image in images]
    assert actual == [True] * 6 + [False] * 6


def test_compute_perceptual_hash_matches_stored_definition():
    pixels = (np.arange(32 * 32).reshape(32, 32) % 251).astype(np.uint8)
    assert (
        compute_perceptual_hash(pixels).tobytes().hex()
        == "7290b9ad629afc862869408e644f5b420d606922a2c27096"
    )
