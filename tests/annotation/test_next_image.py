"""Selecting the next images to label, on the page and with `fewparts frames --model`."""

import threading

import numpy as np
from helpers.cli import run_cli
from PIL import Image

from fewparts.annotation.next_image import NextImageSelector
from fewparts.annotation.project_loading import open_project
from fewparts.evaluation.active_learning import select_informative_images


def save_images(directory, images):
    directory.mkdir()
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(directory / f"{index}.png")
    return directory


def test_select_image_offers_each_image_once(model, street_dataset, tmp_path):
    images, _ = street_dataset
    image_directory = save_images(tmp_path / "images", images[:3])
    with open_project([image_directory], tmp_path / "labels.json", None) as project:
        project.image_pool.load_thumbnails(threading.Event())
        selector = NextImageSelector(project)
        offered_keys = set()
        for _ in range(3):
            offered_keys.add(selector.select_image(model, offered_keys).key)
        assert len(offered_keys) == 3
        assert selector.select_image(model, offered_keys) is None


def test_select_image_covers_every_block_of_names(tmp_path):
    rng = np.random.default_rng(0)
    # The first block is the most diverse, so thumbnails alone would select only from it.
    images = [rng.normal(128, 60 if index < 6 else 8, (30, 40)) for index in range(18)]
    image_directory = tmp_path / "images"
    image_directory.mkdir()
    for index, pixels in enumerate(images):
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            image_directory / f"{index:02}.png"
        )
    with open_project([image_directory], tmp_path / "labels.json", None) as project:
        project.image_pool.load_thumbnails(threading.Event())
        selector = NextImageSelector(project)
        offered = {}
        for _ in range(6):
            image = selector.select_image(None, offered.keys())
            offered[image.key] = int(image.name[-6:-4])
    assert {index // 6 for index in offered.values()} == {0, 1, 2}


def test_select_informative_images_prefers_novel_then_uncertain_images():
    rng = np.random.default_rng(0)
    # Three clusters of 20 thumbnails each.
    thumbnails = np.repeat([40, 120, 200], 20)[:, None] + rng.integers(0, 9, (60, 50))

    (novel_index,) = select_informative_images(thumbnails, thumbnails[[0, 20]], lambda _: 1, 1)
    assert novel_index >= 40

    indices = select_informative_images(
        thumbnails[40:50], thumbnails[:1], lambda index: 2 if index == 7 else 1, 3
    )
    assert indices[0] == 7
    assert len(set(indices)) == 3

    with_duplicates = thumbnails[[1, 1, 2]]
    assert select_informative_images(with_duplicates, thumbnails[[2]], lambda _: 1, 3) == [0]


def test_frames_command_with_model_adds_new_frames_on_each_run(
    model_file, street_dataset, video_file, tmp_path
):
    images, _ = street_dataset
    for source in (save_images(tmp_path / "images", images), video_file):
        output_directory = tmp_path / f"frames-of-{source.stem}"
        arguments = ["frames", source, "-o", output_directory, "--model", model_file, "--count", 3]
        for expected_count in (3, 6):
            assert run_cli(*arguments).status == 0
            assert len(list(output_directory.iterdir())) == expected_count
