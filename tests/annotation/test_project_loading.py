"""Reopening a project whole, and importing splits, ignore regions and labels past the limits."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers.cli import run_cli
from helpers.files import save_coco
from helpers.labeling_projects import list_image_names, open_inputs, save_boxes
from helpers.synthetic_images import generate_noise
from PIL import Image

import fewparts
from fewparts.annotation.omissions import describe_omissions
from fewparts.annotation.schemas import IGNORE_CLASS_ID
from fewparts.images.reading import read_image

CAR = (2, 2, 12, 12, "car")
ALL_NAMES = [f"photos/{index}.png" for index in range(3)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_export(directory, labels):
    images = [generate_noise(index, 30, 40, 3) for index in range(len(labels))]
    return save_coco(Path(directory), images, labels)


def save_photos():
    save_export("photos", [[], [], []]).unlink()


def list_training_names(project, split="train"):
    names = fewparts.read_labels(project.path, split=split).image_names
    return sorted(Path(name).relative_to(project.path.parent).as_posix() for name in names)


@pytest.mark.parametrize("first_input", ["photos", "photos/labels.json"])
def test_open_project_restores_unlabeled_images_of_export(first_input):
    label_path = save_export("photos", [[CAR], [], []])
    with open_inputs(first_input) as project:
        assert list_image_names(project) == ALL_NAMES
    with open_inputs(first_input) as resumed:
        assert list_image_names(resumed) == ALL_NAMES
    label_path.unlink()
    with open_inputs(project.path) as resumed:
        assert list_image_names(resumed) == ALL_NAMES
        assert len(resumed.list_finished_images()) == 1
        assert resumed.warnings.lines == []


def test_open_project_restores_export_that_release_0_2_imported():
    save_export("export/train", [[CAR], []])
    save_export("export/test", [[CAR]])
    with open_inputs("export") as project:
        project.rename_class(1, "vehicle")
    document = json.loads(project.path.read_text())
    del document["fewparts"]["imported"]
    document["fewparts"]["images"] = []
    for image in document["images"]:
        del image["fewparts"]["splits"]
    project.path.write_text(json.dumps(document))
    with open_inputs("export") as resumed:
        assert len(resumed.state.annotations) == 3
        assert resumed.state.class_names == {1: "vehicle"}
    assert list_training_names(resumed) == ["export/train/0.png"]


def test_open_project_restores_inputs_and_channel_from_project_file():
    save_photos()
    with open_inputs("photos", channel=2) as project:
        save_boxes(project, 0)
    expected_pixels = generate_noise(0, 30, 40, 3)[..., 1]
    with open_inputs("photos-labels.json") as resumed:
        assert list_image_names(resumed) == ALL_NAMES
        assert np.array_equal(resumed.image_pool.images[0].load_pixels(), expected_pixels)
    (record,) = fewparts.read_labels(project.path).frames
    assert np.array_equal(read_image(record.image), expected_pixels)


@pytest.mark.parametrize("inputs", [["photos/0.png", "photos/2.png"], ["photos"]])
def test_open_project_finds_earlier_labels_from_overlapping_inputs(inputs):
    save_photos()
    with open_inputs("photos/2.png") as project:
        save_boxes(project, 0)
    for _ in range(2):
        with open_inputs(*inputs) as resumed:
            assert resumed.path == project.path
            assert [image.name for image, _ in resumed.list_finished_images()] == ["photos/2.png"]


def test_open_project_rejects_inputs_of_two_projects():
    save_photos()
    for name in ALL_NAMES[:2]:
        with open_inputs(name) as project:
            save_boxes(project, 0)
    error_pattern = r"0-labels\.json.*1-labels\.json.*--labels"
    with pytest.raises(fewparts.InputError, match=error_pattern), open_inputs(*ALL_NAMES):
        pass


def test_open_project_imports_labels_of_image_that_was_missing():
    label_path = save_export("photos", [[CAR], [CAR]])
    Path("photos/1.png").rename("moved.bak")
    with open_inputs(label_path) as project:
        assert len(project.list_finished_images()) == 1
    Path("moved.bak").rename("photos/1.png")
    with open_inputs(label_path) as resumed:
        assert len(resumed.list_finished_images()) == 2


@pytest.mark.parametrize("inputs", [["export"], ["export/train", "export/valid", "export/test"]])
def test_open_project_keeps_splits(inputs):
    for split in ("train", "valid", "test"):
        save_export(f"export/{split}", [[CAR]])
    shutil.copy("export/test/0.png", "export/test/unlabeled.png")
    shutil.copy("export/test/0.png", "added.png")
    with open_inputs(*inputs, "added.png") as project:
        for index in range(len(project.image_pool.images)):
            save_boxes(project, index, (1, 1, 9, 9, 1))
        assert sorted(describe_omissions(project)) == [
            "Left out 1 image in the valid split: 0.png.",
            "Left out 2 images in the test split: 0.png, unlabeled.png.",
        ]
    assert list_training_names(project) == ["added.png", "export/train/0.png"]
    test_names = list_training_names(project, "test")
    assert test_names == ["export/test/0.png", "export/test/unlabeled.png"]


def test_open_project_keeps_class_of_ignore_region():
    label_path = save_export("photos", [[CAR, (15, 2, 39, 29, "person")]])
    document = json.loads(label_path.read_text())
    document["annotations"][1]["iscrowd"] = 1
    label_path.write_text(json.dumps(document))
    with open_inputs("photos") as project:
        assert project.state.class_names == {1: "car", 2: "person"}
    with open_inputs("photos") as resumed:
        ((image, annotations),) = resumed.list_finished_images()
    region = annotations.boxes[1]
    assert (region.class_id, region.ignored_class_id) == (IGNORE_CLASS_ID, 2)
    record = annotations.to_annotated_image(image.name, image.file, [1])
    assert record.ignore_region_classes == ("2",)
    assert fewparts.read_labels(project.path).frames[0].ignore_region_classes == ("person",)


@pytest.mark.parametrize(
    ("boxes", "expected_text"),
    [
        ([(2, 2, 12, 12, "x" * 101)], "101 characters"),
        ([(index / 8, 2, 39, 12, f"class {index}") for index in range(201)], "201 classes"),
        ([(i % 250 / 8, i // 250 / 8, 39, 29, "car") for i in range(50_001)], "50,001 boxes"),
    ],
    ids=["name", "classes", "boxes"],
)
def test_open_project_rejects_import_past_limit(boxes, expected_text):
    save_export("photos", [boxes])
    error_pattern = f"photos: .*{expected_text}"
    with pytest.raises(fewparts.InputError, match=error_pattern), open_inputs("photos"):
        pass
    assert not Path("photos-labels.json").exists()


def test_check_command_reports_project_without_finished_image():
    save_photos()
    with open_inputs("photos") as project:
        project.add_class("car")
    assert run_cli("check", project.path).has_error_line("no image is finished")


def test_label_digest_survives_reopening_with_clipped_rejected_box():
    save_photos()
    with open_inputs("photos") as project:
        save_boxes(project, 0, rejected_boxes=((-3.0, -0.0, 45.0, 35.0),))
    with open_inputs("photos") as resumed:
        assert resumed.compute_label_digest() == project.compute_label_digest()


@pytest.mark.parametrize("name_suffixes", [("", "#2", "#3"), ("", "@2", "@3")])
def test_open_project_offers_each_series_and_time_point(name_suffixes):
    planes = generate_noise(0, 3, 30, 40)
    with tifffile.TiffWriter("plate.ome.tif") as writer:
        if name_suffixes[1] == "#2":
            for plane in planes:
                writer.write(plane)
        else:
            writer.write(planes, photometric="minisblack", metadata={"axes": "TYX"})
    with open_inputs("plate.ome.tif") as project:
        assert list_image_names(project) == [f"plate.ome.tif{suffix}" for suffix in name_suffixes]
        for index in range(3):
            save_boxes(project, index, (1, 1, 9, 9 + index, project.add_class("cell")))
    with open_inputs(project.path) as resumed:
        pixels = [image.load_pixels() for image, _ in resumed.list_finished_images()]
    assert np.array_equal(pixels, planes)
    records = fewparts.read_labels(project.path).frames
    assert np.array_equal([read_image(record.image) for record in records], planes)
    assert [record.boxes[0, 3] for record in records] == [9, 10, 11]


def test_open_project_offers_z_stack_as_one_image():
    tifffile.imwrite("z.tif", generate_noise(0, 5, 30, 40), ome=True, metadata={"axes": "ZYX"})
    with open_inputs("z.tif") as project:
        assert list_image_names(project) == ["z.tif"]


def test_open_project_imports_instance_masks_without_offering_them():
    mask = np.zeros((30, 40), np.uint8)
    mask[2:9, 2:9] = 1
    mask[12:19, 12:19] = 2
    for directory, pixels in (("images", generate_noise(0, 30, 40)), ("masks", mask)):
        Path("cells", directory).mkdir(parents=True)
        for name in ("a.png", "b.png"):
            Image.fromarray(pixels).save(Path("cells", directory, name))
    for _ in range(2):
        with open_inputs("cells") as project:
            assert list_image_names(project) == ["cells/images/a.png", "cells/images/b.png"]
            assert [len(labels.boxes) for _, labels in project.list_finished_images()] == [2, 2]
