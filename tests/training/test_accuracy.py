"""An accuracy regression test: one full training run on a dataset that it cannot saturate."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.presets import FAST_PRESET
from PIL import Image, ImageDraw, ImageFilter

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset

# With seeds 0 to 3, the default effort scores 0.684 to 0.699 and 0.530 to 0.549. The quick effort
# scores 0.58 and 0.44.
MIN_MAP50 = 0.66
MIN_MAP50_95 = 0.51

CORNER_COUNTS = {"square": 4, "pentagon": 5, "hexagon": 6, "washer": 24}
IMAGE_SIZE = (320, 240)
RADIUS_RANGE_PIXELS = (4, 10)
BLUR_RADIUS_PIXELS = 1.0
NOISE_STD = 26
DISTRACTOR_PROBABILITY = 0.3


def generate_nut_images(count, seed):
    """Return noisy images of small nuts of four similar shapes, and their labels.

    The nuts vary in angle, size, aspect ratio and shade. The distractors are random lines, and the
    same shapes without a hole.
    """
    rng = np.random.default_rng(seed)
    images = []
    labels = []
    for _ in range(count):
        background = rng.normal(110, 25, (12, 16, 3)).clip(0, 255).astype(np.uint8)
        image = Image.fromarray(background).resize(IMAGE_SIZE, Image.Resampling.BICUBIC)
        draw = ImageDraw.Draw(image)
        for endpoints in rng.uniform(0, IMAGE_SIZE[0], (25, 4)):
            draw.line(endpoints.tolist(), (*rng.integers(40, 220, 3),), int(rng.integers(1, 5)))
        boxes = []
        for cell in rng.permutation(20)[:12]:
            class_name = str(rng.choice(list(CORNER_COUNTS)))
            is_distractor = rng.random() < DISTRACTOR_PROBABILITY
            row, column = divmod(cell, 5)
            center = np.array([column * 64 + 32, row * 60 + 30]) + rng.uniform(-8, 8, 2)
            radius = rng.uniform(*RADIUS_RANGE_PIXELS)
            radii = radius * np.exp(rng.uniform(-0.25, 0.25) * np.array([1, -1]))
            corner_count = CORNER_COUNTS[class_name]
            angles = np.arange(corner_count) * 2 * np.pi / corner_count + rng.uniform(0, 7)
            corners = center + radii * np.column_stack([np.cos(angles), np.sin(angles)])
            color = rng.integers(0, 40, 3) + rng.integers(130, 215)
            draw.polygon(corners.ravel().tolist(), (*color,))
            if not is_distractor:
                draw.ellipse((*(center - radii / 4), *(center + radii / 4)), (70, 70, 70))
                boxes.append((*corners.min(axis=0), *corners.max(axis=0) + 1, class_name))
        blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(BLUR_RADIUS_PIXELS)))
        noise = rng.normal(0, NOISE_STD, (*blurred.shape[:2], 1))
        images.append((blurred + noise).clip(0, 255).astype(np.uint8))
        labels.append(boxes)
    return images, labels


@pytest.fixture(scope="module")
def train_data():
    return generate_nut_images(30, 0)


@pytest.fixture(scope="module")
def evaluation_dataset():
    return build_in_memory_dataset(*generate_nut_images(100, 1))


@pytest.fixture(scope="module")
def default_model(train_data):
    return fewparts.train(*train_data)


def test_default_training_reaches_minimum_map(default_model, evaluation_dataset):
    metrics = fewparts.evaluate(default_model, evaluation_dataset).as_dict()
    assert metrics["map50"] >= MIN_MAP50
    assert metrics["map50_95"] >= MIN_MAP50_95


def test_minimum_map_detects_disabled_box_regression(default_model, evaluation_dataset):
    pipeline = default_model.pipeline
    config = replace(pipeline.postprocess_config, max_box_delta=1e-6)
    degraded_model = replace(default_model, predictor=replace(pipeline, postprocess_config=config))
    metrics = fewparts.evaluate(degraded_model, evaluation_dataset).as_dict()
    assert metrics["map50_95"] < MIN_MAP50_95


def test_rescorer_improves_accuracy(default_model, evaluation_dataset):
    plain_model = replace(default_model, predictor=replace(default_model.pipeline, rescorer=None))
    score, plain_score = (
        fewparts.evaluate(model, evaluation_dataset).as_dict()["map50_95"]
        for model in (default_model, plain_model)
    )
    assert score > plain_score + 0.02


def test_minimum_map_detects_reduced_training(train_data, evaluation_dataset):
    degraded_model = fewparts.train(*train_data, effort=FAST_PRESET)
    metrics = fewparts.evaluate(degraded_model, evaluation_dataset).as_dict()
    assert metrics["map50"] < MIN_MAP50
    assert metrics["map50_95"] < MIN_MAP50_95
