from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from helpers.presets import FAST_PRESET
from helpers.synthetic_images import generate_shape_images

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.training.absolute_levels import LevelDependence, find_level_dependence
from fewparts.training.model_trainer import ModelTrainer

LEVELS = {"warm": 30_500, "hot": 31_500}


def generate_thermal_frames(count, seed):
    """Return uint16 frames of two squares, which are alternately warm and hot, and the labels."""
    rng = np.random.default_rng(seed)
    images = []
    labels = []
    for index in range(count):
        class_name = list(LEVELS)[index % 2]
        pixels = rng.normal(0, 0.01, (64, 96))
        corners = (rng.integers(4, 28, (2, 2)) + np.array([[0, 0], [48, 0]])).tolist()
        for x, y in corners:
            pixels[y : y + 16, x : x + 16] += 1
        images.append((29_000 + pixels * (LEVELS[class_name] - 29_000)).astype(np.uint16))
        labels.append([(x, y, x + 16, y + 16, class_name) for x, y in corners])
    return images, labels


def test_find_level_dependence_finds_classes_that_differ_only_in_level():
    dependence = find_level_dependence(build_in_memory_dataset(*generate_thermal_frames(12, 0)), 1)
    assert dependence.classes == {"warm", "hot"}
    assert dependence.value_range == pytest.approx((29_000, 31_500), abs=250)


def test_find_level_dependence_finds_unlabeled_objects_of_another_level():
    images, labels = generate_thermal_frames(12, 0)
    labels[::2] = [[]] * 6
    assert find_level_dependence(build_in_memory_dataset(images, labels), 1).classes == {"hot"}


def test_find_level_dependence_finds_crops_that_differ_only_in_level():
    class_names = ["warm", "hot"] * 20
    rng = np.random.default_rng(0)
    crops = [rng.normal(LEVELS[name], 30, (24, 24)).astype(np.float32) for name in class_names]
    dependence = find_level_dependence(build_in_memory_dataset(crops, class_names), 1)
    assert dependence.classes == {"warm", "hot"}


def test_find_level_dependence_ignores_levels_of_classes_with_distinct_shapes():
    images, labels = generate_shape_images(12, 0)
    images = [image.astype(np.uint16) * 30 + 9000 for image in images]
    for image, image_labels in zip(images, labels, strict=True):
        for x1, y1, x2, y2, class_name in image_labels:
            if class_name == "ring":
                image[y1:y2, x1:x2] += 2000
    assert find_level_dependence(build_in_memory_dataset(images, labels), 1) is None


def test_find_level_dependence_ignores_8_bit_images():
    images, labels = generate_thermal_frames(12, 0)
    images = [((image - 28_800) // 12).astype(np.uint8) for image in images]
    assert find_level_dependence(build_in_memory_dataset(images, labels), 1) is None


@pytest.mark.parametrize(
    ("image_count", "margin", "expected"), [(6, 0.5, True), (5, 0.5, False), (5, 0.2, True)]
)
def test_needs_confirmation_unless_validation_is_weaker(model, image_count, margin, expected):
    summary = replace(model.summary, validation_image_count=image_count)
    assert LevelDependence(frozenset(), (0, 1), margin).needs_confirmation(summary) == expected


def test_train_discards_absolute_levels_without_validation_gain(model):
    def train_model(trainer, dataset, progress):
        summary = replace(model.summary, validation_image_count=6)
        return replace(model, summary=summary, value_range=trainer.value_range), ()

    with mock.patch.object(
        ModelTrainer, "train_model", autospec=True, side_effect=train_model
    ) as spy:
        assert fewparts.train(*generate_thermal_frames(12, 0)).value_range is None
    assert spy.call_count == 2


def test_train_keeps_absolute_levels_that_classes_need():
    model = fewparts.train(*generate_thermal_frames(30, 0), effort=FAST_PRESET)
    assert model.value_range is not None
    images, _ = generate_thermal_frames(4, 1)
    assert [model.detect(image).class_name for image in images] == [["warm"] * 2, ["hot"] * 2] * 2
