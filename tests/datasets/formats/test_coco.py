import pytest
from helpers.label_files import (
    CAR,
    get_labels_by_path,
    make_coco_document,
    write_and_read_labels,
)


@pytest.mark.parametrize(
    "annotation",
    [
        {"segmentation": {"size": [100, 200], "counts": [3030, *[40, 60] * 39, 40, 13030]}},
        {"segmentation": {"size": [100, 200], "counts": "fn2X1l1" + "0" * 77 + "Ze<"}},
        {"segmentation": [30, 30, 70, 30, 50, 70]},
        {"bbox": [30, 30, 70, 70], "bbox_mode": 0},
        {"segments_info": [{"category_id": 1, "bbox": [30, 30, 40, 40]}]},
        {"bbox": ["30", "30,0", 40.0, 40], "image_id": "0", "category_id": "1"},
        {"bbox": [30, 30, 40, 40], "area": float("nan"), "iscrowd": None, "unknown": {}},
        {"bbox": [30, 30, 40, 40], "segmentation": "unused", "attributes": []},
        {"bbox": None, "segmentation": [[30, 30, 70, 30], [50, 70]]},
    ],
)
def test_read_labels_accepts_box_encodings(tmp_path, annotation):
    dataset = write_and_read_labels(
        tmp_path, "a.json", make_coco_document(annotations=[annotation])
    )
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}


@pytest.mark.parametrize(
    "flag", [{"iscrowd": 1}, {"IsCrowd": "true"}, {"attributes": {"ignore": 1}}]
)
def test_read_labels_turns_flagged_box_into_ignore_region(tmp_path, flag):
    document = make_coco_document(annotations=[{"bbox": [20, 10, 40, 40]} | flag])
    (image,) = write_and_read_labels(tmp_path, "a.json", document).frames
    assert image.ignore_regions.tolist() == [[20, 10, 60, 50]]


@pytest.mark.parametrize(
    ("fields", "box_count"), [({"attributes": {"occluded": False}}, 1), ({}, 0)]
)
def test_read_labels_disregards_iscrowd_on_cvat_mask(tmp_path, fields, box_count):
    mask = {"bbox": [30, 30, 40, 40], "iscrowd": 1, "segmentation": {"counts": [], "size": [1, 1]}}
    document = make_coco_document(annotations=[mask | fields])
    (image,) = write_and_read_labels(tmp_path, "a.json", document).frames
    assert len(image.boxes) == box_count
    assert len(image.ignore_regions) == 1 - box_count


def test_read_labels_ignores_partly_labeled_lvis_class(tmp_path):
    lvis_image = {"id": 0, "coco_url": "http://x/val2017/a.jpg", "width": 200, "height": 100}
    document = make_coco_document(images=[lvis_image | {"not_exhaustive_category_ids": [1]}])
    (image,) = write_and_read_labels(tmp_path, "a.json", document).frames
    assert image.image == tmp_path / "a.jpg"
    assert image.ignore_regions.tolist() == [[0, 0, 200, 100]]
    assert image.ignore_region_classes == ("car",)


def test_read_labels_skips_orphan_annotation_without_validating_it(tmp_path):
    annotations = [{"bbox": [30, 30, 40, 40]}, {"image_id": 9, "bbox": [None]}]
    dataset = write_and_read_labels(tmp_path, "a.json", make_coco_document(annotations=annotations))
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}
    assert "skipped 1 annotation" in dataset.problems[0]


def test_coco_finds_image_of_2014_name_under_its_2017_name(tmp_path):
    document = make_coco_document()
    document["images"][0]["file_name"] = "COCO_val2014_000000000139.jpg"
    dataset = write_and_read_labels(tmp_path, "lvis.json", document, ["val2017/000000000139.jpg"])
    assert dataset.frames[0].image == tmp_path / "val2017/000000000139.jpg"
