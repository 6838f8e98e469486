import json

import numpy as np
import pytest
from helpers.files import save_coco, save_crops
from helpers.label_files import (
    CAR,
    get_labels_by_path,
    make_coco_document,
    write_files,
)
from helpers.synthetic_images import generate_shape_images

from fewparts import InputError, read_labels
from fewparts.datasets.merge import merge_datasets

CROPS = [np.zeros((9, 9), np.uint8)] * 2


def read_and_merge(*paths):
    return merge_datasets([read_labels(path) for path in paths])


def test_merge_datasets_keeps_boxes_and_classes_of_different_formats(tmp_path):
    coco_path = save_coco(tmp_path / "a", *generate_shape_images(2, 0))
    csv_text = "image,class,xmin,ymin,xmax,ymax\n0.png,star,1,2,30,40\n"
    write_files(tmp_path, {"b/b.csv": csv_text, "b/0.png": None})
    dataset = read_and_merge(coco_path, tmp_path / "b/b.csv")
    assert dataset.classes == ("cross", "ring", "star")
    assert len(set(dataset.image_names)) == 3
    assert get_labels_by_path(dataset, tmp_path)["b/0.png"] == [("star", 1, 2, 30, 40)]
    assert any("b.csv: it has no box of cross, ring" in warning for warning in dataset.problems)


def test_merge_datasets_deduplicates_equally_labeled_image(tmp_path):
    path = save_coco(tmp_path, *generate_shape_images(2, 0))
    assert len(read_and_merge(path, path).frames) == 2


def test_merge_datasets_prefers_labeled_version_of_image(tmp_path):
    files = {"empty.json": make_coco_document(annotations=[]), "full.json": make_coco_document()}
    write_files(tmp_path, files | {"a.jpg": None})
    for names in (files, reversed(files)):
        dataset = read_and_merge(*(tmp_path / name for name in names))
        assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}


def test_merge_datasets_rejects_conflicting_labels(tmp_path):
    path = save_coco(tmp_path, *generate_shape_images(2, 0))
    document = json.loads(path.read_text())
    document["annotations"][0]["bbox"][0] += 9
    write_files(tmp_path, {"other.json": document})
    with pytest.raises(InputError, match=r"0\.png: .* label it differently"):
        read_and_merge(path, tmp_path / "other.json")


def test_merge_datasets_matches_crop_classes_by_name(tmp_path):
    dataset = read_and_merge(
        save_crops(tmp_path / "a", CROPS, "xy"), save_crops(tmp_path / "b", CROPS, "wx")
    )
    assert [dataset.classes[class_id] for class_id in dataset.class_ids] == list("xywx")


def test_merge_datasets_rejects_crops_with_boxes(tmp_path):
    crop_directory = save_crops(tmp_path / "a", CROPS, "xy")
    coco_path = save_coco(tmp_path / "b", *generate_shape_images(1, 0))
    with pytest.raises(InputError, match="of one type"):
        read_and_merge(crop_directory, coco_path)
