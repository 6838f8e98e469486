import io

import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import save_coco
from helpers.presets import use_fast_training
from helpers.synthetic_images import generate_noise, generate_shape_images
from PIL import Image

import fewparts
from fewparts.images.duplicates import compute_fingerprint, concatenate_fingerprints
from fewparts.training.split import (
    IncrementalSplit,
    select_contiguous_blocks,
    split_train_validation,
)


def generate_images_and_boxes(count, seed):
    images, labels = generate_shape_images(count, seed)
    return images, [np.array([label[:4] for label in image_labels]) for image_labels in labels]


def make_split_arguments(names, images, boxes):
    fingerprints = concatenate_fingerprints(
        list(map(compute_fingerprint, images, boxes, strict=True))
    )
    return names, fingerprints, [np.zeros(len(image_boxes), int) for image_boxes in boxes]


def split_images(names, images, boxes):
    return split_train_validation(*make_split_arguments(names, images, boxes))


def recompress_as_jpeg(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=85)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize("seed", range(5))
def test_split_train_validation_keeps_duplicates_together(seed):
    images, boxes = generate_images_and_boxes(12, seed)
    source_indices = np.random.default_rng(seed).permutation(np.arange(36) % 12)
    copies = [
        recompress_as_jpeg(images[source_index]) if index % 2 else images[source_index]
        for index, source_index in enumerate(source_indices)
    ]
    copy_boxes = [boxes[source_index] for source_index in source_indices]
    train_mask, validation_mask = split_images(range(36), copies, copy_boxes)
    assert validation_mask.any()
    assert not set(source_indices[train_mask]) & set(source_indices[validation_mask])


@pytest.mark.parametrize("augmentation", ["flip", "transpose"])
def test_split_train_validation_keeps_augmented_copies_together(augmentation):
    images, boxes = generate_images_and_boxes(20, 0)
    if augmentation == "flip":
        copies = [image[:, ::-1] for image in images]
        copy_boxes = [abs(xyxy[:, [2, 1, 0, 3]] - [160, 0, 160, 0]) for xyxy in boxes]
        names = range(40)
    else:  # Only Roboflow's naming scheme identifies these copies.
        copies = [image.T.copy() for image in images]
        copy_boxes = [xyxy[:, [1, 0, 3, 2]] for xyxy in boxes]
        names = [f"{index % 20}.rf.{index}" for index in range(40)]
    train_mask, validation_mask = split_images(names, images + copies, boxes + copy_boxes)
    assert validation_mask.any()
    assert not (np.roll(validation_mask, 20) & train_mask).any()


@pytest.mark.parametrize(("speed", "has_frame_names"), [(2, False), (2, True), (12, True)])
def test_split_train_validation_selects_blocks_of_shuffled_video(speed, has_frame_names):
    frame_indices = np.random.default_rng(0).permutation(60)
    images = np.tile(np.linspace(0, 150, 800, dtype=np.uint8), (60, 80, 1))
    boxes = [np.array([[speed * index, 20, speed * index + 40, 60]]) for index in frame_indices]
    for image, ((x1, y1, x2, y2),) in zip(images, boxes, strict=True):
        image[y1:y2, x1:x2] = 255
    names = [f"frame{index}" for index in frame_indices] if has_frame_names else range(60)
    train_mask, validation_mask = split_images(names, images, boxes)
    distances = np.abs(frame_indices[validation_mask, None] - frame_indices[train_mask]).min(axis=1)
    assert validation_mask.sum() >= 5
    assert np.median(distances) >= 2


def test_incremental_split_keeps_assignments_when_images_are_added():
    images, boxes = generate_images_and_boxes(40, 0)
    names = [str(index) for index in range(40)]
    split = IncrementalSplit()
    first_train, first_validation, was_reset = split.assign_images(
        *make_split_arguments(names[:20], images[:20], boxes[:20])
    )
    assert was_reset
    train_mask, validation_mask, was_reset = split.assign_images(
        *make_split_arguments(names, images, boxes)
    )
    assert not was_reset
    assert train_mask[:20].tolist() == first_train.tolist()
    assert validation_mask[:20].tolist() == first_validation.tolist()
    assert validation_mask[20:].any()


def test_train_reports_no_score_for_copies_of_one_image(tmp_path):
    images, labels = generate_shape_images(1, 0)
    path = save_coco(tmp_path, images * 30, labels * 30)
    assert "copies of another" in run_cli("check", path).stdout
    with use_fast_training():
        model = fewparts.train(path)
    assert model.summary.scores == (None, None)
    assert model.summary.validation_image_count == 0
    assert "copies of another" in model.findings.problems[0]
    assert ": 29 " in model.findings.problems[0]


def split_by_class_ids(class_ids, split=split_train_validation):
    """Split distinct images whose examples have these class ids, and return the two masks."""
    images = [generate_noise(seed, 32, 32) for seed in range(len(class_ids))]
    fingerprints = concatenate_fingerprints(list(map(compute_fingerprint, images)))
    names = [str(index) for index in range(len(images))]
    return split(names, fingerprints, [np.array(ids, int) for ids in class_ids])[:2]


@pytest.mark.parametrize("labeled_indices", [(0, 1), (3, 15), (20, 21), (0, 21), (5, 6, 7)])
def test_split_train_validation_puts_few_labeled_images_on_both_sides(labeled_indices):
    class_ids = [[0] * (index + 2) if index in labeled_indices else [] for index in range(22)]
    for mask in split_by_class_ids(class_ids):
        assert mask[list(labeled_indices)].any()


@pytest.mark.parametrize("image_count", [10, 60])
def test_split_train_validation_puts_rare_class_on_both_sides(image_count):
    class_ids = [[0, 1]] * 2 + [[0]] * (image_count - 2)
    for mask in split_by_class_ids(class_ids):
        assert mask[:2].sum() == 1


def test_split_train_validation_keeps_blocks_of_ordinary_dataset():
    _, validation_mask = split_by_class_ids([[0, 1]] * 6 + [[0]] * 54)
    assert validation_mask.tolist() == select_contiguous_blocks(60).tolist()


@pytest.mark.parametrize("class_ids", [[[0, 0]], [[0, 0]] + [[]] * 20, [[0], [1]]])
def test_split_train_validation_holds_out_nothing_if_no_example_can_be_spared(class_ids):
    train_mask, validation_mask = split_by_class_ids(class_ids)
    assert train_mask.all()
    assert not validation_mask.any()


def test_incremental_split_validates_on_second_labeled_image():
    split = IncrementalSplit()
    split_by_class_ids([[0]] + [[]] * 9, split.assign_images)
    _, validation_mask = split_by_class_ids([[0]] + [[]] * 9 + [[0]], split.assign_images)
    assert validation_mask[-1]


def test_incremental_split_resets_when_only_relabeling_allows_validation():
    split = IncrementalSplit()
    split_by_class_ids([[0]] + [[]] * 9, split.assign_images)
    for mask in split_by_class_ids([[0]] * 2 + [[]] * 8, split.assign_images):
        assert mask[:2].sum() == 1
