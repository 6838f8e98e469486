import numpy as np
import pytest

from fewparts.ops.boxes import get_box_centers
from fewparts.ops.pyramid import build_pyramid
from fewparts.training.augmentation import (
    GRID_ALIGNED_PROBABILITY,
    AugmentationSampler,
    TrainingImage,
    compute_transformed_sizes,
    make_rotation_matrix,
)

BOXES = np.array([[60, 50, 90, 80]], np.float32)


def make_sampler(thread_count):
    pixels = np.zeros((160, 200), np.uint8)
    pixels[50:80, 60:90] = 255
    pyramid = build_pyramid(pixels, 1).copy()
    image = TrainingImage(7, lambda: pyramid, BOXES, np.array([0]), np.empty((0, 4), np.float32))
    return AugmentationSampler(
        images=[image],
        class_weights=np.ones(1),
        max_rotation_radians=np.pi,
        use_color_jitter=False,
        rng=np.random.default_rng(0),
        thread_count=thread_count,
    )


def test_map_samples_moves_boxes_with_pixels():
    def measure_center_errors(sample):
        center = get_box_centers(sample.boxes)[0]
        ys, xs = np.nonzero(sample.pyramid.get_plane() > 128)
        _, source_boxes = sample.to_source_boxes(sample.boxes)
        source_error = get_box_centers(source_boxes)[0] - get_box_centers(BOXES)[0]
        return [*(center - [xs.mean() + 0.5, ys.mean() + 0.5]), *source_error]

    errors = list(make_sampler(1).map_samples(measure_center_errors, 20))
    assert np.median(np.abs(errors), axis=0).max() < 0.5


def test_map_samples_does_not_depend_on_thread_count():
    def get_pixel_bytes(sample):
        return sample.pyramid.get_plane().tobytes()

    expected = list(make_sampler(1).map_samples(get_pixel_bytes, 8))
    assert list(make_sampler(3).map_samples(get_pixel_bytes, 8)) == expected


def test_map_samples_keeps_some_samples_sharp():
    def is_sharp(sample):
        return set(np.unique(sample.pyramid.get_plane())) == {0, 255}

    sharp_fraction = np.mean(list(make_sampler(1).map_samples(is_sharp, 100)))
    assert sharp_fraction == pytest.approx(GRID_ALIGNED_PROBABILITY, abs=0.12)


def test_compute_transformed_sizes_bounds_rotated_ellipse():
    angles = np.linspace(0, 2 * np.pi, 2000)
    outline = np.column_stack([20 * np.cos(angles), 5 * np.sin(angles)])
    matrix = make_rotation_matrix(0.4) * [1.2, 0.9]
    (size,) = compute_transformed_sizes(np.array([[0.0, 0, 40, 10]]), matrix)
    assert size == pytest.approx(np.ptp(outline @ matrix.T, axis=0), abs=0.01)
