import numpy as np
import pytest
from helpers.synthetic_images import generate_noise

from fewparts import InputError
from fewparts.training.image_cache import ImageCache
from fewparts.utils.progress import ProgressTracker


def load_images(cache, images):
    return cache.load_images(images, 0, 1, ProgressTracker())


def test_load_images_returns_same_pixels_beyond_memory_limit():
    images = [generate_noise(seed, 40, 60, 3) for seed in range(6)]
    cached = load_images(ImageCache(), images)
    uncached = load_images(ImageCache(max_bytes=0), images)
    assert cached.has_color
    for load_cached, load_uncached in zip(cached.loaders, uncached.loaders, strict=True):
        np.testing.assert_array_equal(load_cached().get_plane(), load_uncached().get_plane())


def test_load_images_reuses_loaders_and_skips_unreadable_images(tmp_path):
    image = generate_noise(0, 40, 60)
    cache = ImageCache()
    first = load_images(cache, [image])
    second = load_images(cache, [tmp_path / "missing.png", image])
    assert second.loaders == first.loaders
    assert second.readable_indices == [1]
    assert not second.has_color
    assert "missing.png" in second.problems[0]


def test_load_images_raises_if_no_image_is_readable(tmp_path):
    with pytest.raises(InputError, match=r"missing\.png"):
        load_images(ImageCache(), [tmp_path / "missing.png"])
