import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import save_crops
from helpers.presets import FAST_PRESET, use_fast_training
from helpers.synthetic_images import compute_score, generate_noise, generate_shape_images
from PIL import Image, ImageDraw

import fewparts
from fewparts.cli.summaries import print_training_summary
from fewparts.datasets.in_memory import build_in_memory_dataset

TEST_IMAGES, TEST_LABELS = generate_shape_images(10, 1)


def train_fast_model(images, labels):
    return fewparts.train(images, labels, effort=FAST_PRESET)


def generate_grid_images(count, seed, draw_object):
    """Return images of six objects each, and their labels.

    `draw_object(draw, x, y)` draws one object and returns its label, or None for no label.
    """
    rng = np.random.default_rng(seed)
    images = []
    labels = []
    for _ in range(count):
        image = Image.fromarray(rng.integers(90, 120, (180, 270), np.uint8))
        draw = ImageDraw.Draw(image)
        centers = np.indices((3, 2)).reshape(2, -1).T * 90 + 45 + rng.uniform(-9, 9, (6, 2))
        image_labels = [draw_object(draw, x, y) for x, y in centers.tolist()]
        labels.append([label for label in image_labels if label])
        images.append(np.asarray(image))
    return images, labels


def draw_washer(draw, x, y):
    draw.circle((x, y), 15, 220)
    draw.circle((x, y), 6, 40)
    return x - 15, y - 15, x + 15, y + 15, "washer"


def draw_unlabeled_nut(draw, x, y):
    draw.regular_polygon((x, y, 17), 5, x * y % 72, 220)
    draw.circle((x, y), 6, 40)


def draw_rod(draw, x, y):
    half_width, half_height = (36, 3) if int(x) % 2 else (3, 36)
    box = (x - half_width, y - half_height, x + half_width, y + half_height)
    draw.rectangle(box, 220)
    return *box, "rod"


def test_detector_trains_on_three_16_bit_images():
    def to_16_bit(images):
        return [image.astype(np.uint16) * 30 + 9000 for image in images]

    images, labels = generate_shape_images(3, 0)
    model = train_fast_model(to_16_bit(images), labels)
    test_images = to_16_bit(TEST_IMAGES)
    assert compute_score(model, test_images, TEST_LABELS) > 0.8
    assert len(model.detect(np.dstack([test_images[0]] * 3))) == 2


def test_detector_training_reports_degenerate_labels_and_continues():
    images, labels = generate_shape_images(6, 0)
    images[1] = np.pad(images[1], ((0, 50), (0, 9)))
    labels[0] += [
        (5, 5, 5, 30, "ring"),  # It has no area.
        (900, 0, 930, 30, "ring"),  # It is outside the image.
        (0, 112, 104, 120, "bar"),  # It is the only example of its class and aspect ratio.
        (1, 1, 3, 3, "ring"),  # It is on no object.
    ]
    model = train_fast_model(images, labels)
    assert model.classes == ("bar", "cross", "ring")
    *skipped_warnings, undetected_warning = model.findings.problems
    assert [line.split(", skipped: ")[1] for line in skipped_warnings] == ["1 (image 0)"] * 2
    assert "image 0 at [1, 1, 3, 3]" in undetected_warning


def test_detector_training_terminates_without_background():
    images = [generate_noise(seed, 24, 24) for seed in range(3)]
    model = train_fast_model(images, [[(0, 0, 24, 24, "all")]] * 3)
    assert model.classes == ("all",)


def test_detector_training_reports_and_ignores_missing_labels():
    images, labels = generate_shape_images(20, 0)
    *_, removed_class_name = labels[3].pop(0)
    labels[9] = []
    background_image = generate_noise(0, 120, 160) // 8 + 40
    model = train_fast_model([*images, background_image], [*labels, []])
    (missing_label,) = model.findings.unlabelled
    assert missing_label.image == "image 3"
    assert missing_label.class_name == removed_class_name
    assert model.findings.problems[0].endswith(": 1 (image 9)")
    assert model.summary.image_count == 20
    assert len(model.detect(images[3])) == 2


def test_detector_training_keeps_hard_negatives_but_excludes_unlabeled_images():
    def count_detections(draw_object):
        test_images, _ = generate_grid_images(5, 2, draw_object)
        return sum(len(model.detect(image)) for image in test_images)

    washer_images, labels = generate_grid_images(22, 0, draw_washer)
    nut_images, _ = generate_grid_images(6, 1, draw_unlabeled_nut)
    model = train_fast_model(washer_images + nut_images, labels[:20] + [[]] * 8)
    assert model.findings.problems[-1].endswith(": 2 (image 20, image 21)")
    assert count_detections(draw_unlabeled_nut) <= 3
    assert count_detections(draw_washer) == 30


def test_detector_trains_from_class_directories(tmp_path):
    crops = []
    class_names = []
    for image, image_labels in zip(*generate_shape_images(20, 0), strict=True):
        for x1, y1, x2, y2, class_name in image_labels:
            crops.append(image[y1:y2, x1:x2])
            class_names.append(class_name)
    crops += [generate_noise(seed, 40, 40) // 6 + 40 for seed in range(20)]
    class_names += ["background"] * 20
    directory = save_crops(tmp_path / "crops", crops, class_names)
    with use_fast_training():
        result = run_cli("train", directory, "-o", tmp_path / "model", "--task", "detect")
    assert result.status == 0
    model = fewparts.load(tmp_path / "model")
    assert model.classes == ("cross", "ring")
    assert compute_score(model, TEST_IMAGES, TEST_LABELS) > 0.7


def test_detector_training_assigns_one_cascade_per_aspect_ratio():
    model = train_fast_model(*generate_grid_images(14, 0, draw_rod))
    detectors = model.pipeline.proposal_generator.detectors
    assert len({detector.cascade.leaf_values.tobytes() for detector in detectors}) == 2
    assert compute_score(model, *generate_grid_images(5, 1, draw_rod)) > 0.9


def test_detector_finds_tiny_objects_and_reports_label_on_background():
    rng = np.random.default_rng(0)
    images = []
    labels = []
    for _ in range(16):
        image = rng.normal(150, 3, (120, 160))
        boxes = []
        for cell in rng.permutation(12)[:6].tolist():
            x, y = np.multiply(divmod(cell, 3), 40) + rng.integers(4, 32, 2)
            size = rng.integers(2, 4)
            image[y : y + size, x : x + size] = 50
            boxes.append((x, y, x + size, y + size, "speck"))
        images.append(image.astype(np.uint8))
        labels.append(boxes)
    labels[3].append((79, 79, 82, 82, "speck"))
    model = train_fast_model(images[:12], labels[:12])
    metrics = fewparts.evaluate(model, build_in_memory_dataset(images[12:], labels[12:]))
    assert metrics.ap50[0] > 0.95
    (warning,) = model.findings.problems
    assert "could not be learned" in warning
    assert "1 (image 3 at [79, 79, 82, 82])" in warning


def apply_brightness_ramp(image):
    return (image * np.linspace(0.25, 1, image.shape[1])[:, None]).astype(np.uint8)


@pytest.mark.parametrize(
    "degrade_image",
    [lambda image: image // 4, lambda image: image // 3 + 120, apply_brightness_ramp],
    ids=["dim", "hazy", "uneven"],
)
def test_detector_tolerates_poor_lighting(degrade_image, model, street_dataset):
    images, labels = street_dataset
    baseline_score = compute_score(model, images, labels)
    degraded_images = list(map(degrade_image, images))
    assert compute_score(model, degraded_images, labels) > 0.9 * baseline_score


def test_detector_selects_threshold_on_training_image_without_validation(capsys):
    images, labels = generate_shape_images(1, 0)
    model = train_fast_model(images, labels)
    assert model.summary.threshold_source == "training"
    assert sorted(model.detect(images[0]).class_name) == ["cross", "ring"]
    print_training_summary(model)
    assert "chosen on the training images" in capsys.readouterr().out
    dataset = build_in_memory_dataset(images + TEST_IMAGES[:2], labels + TEST_LABELS[:2])
    assert fewparts.evaluate(model, dataset).training_image_count == 1
