from pathlib import Path

import numpy as np
import pytest
from helpers.label_files import (
    EXPORT_FACTORIES,
    LABELS,
    list_labels,
    make_coco_export,
    make_cvat_export,
    make_voc_document,
    make_yolo_export,
    write_export,
    write_files,
)

from fewparts import InputError, read_labels

VOC100_DIRECTORY = Path(__file__).parents[3] / "shared/data/formats/voc100"


def get_labels_by_file_name(dataset):
    return {Path(image.name).name: list_labels(dataset, image) for image in dataset.frames}


def add_bom_and_crlf(text):
    return "\ufeff" + text.replace("\n", "\r\n\r\n") + "\r\n"


@pytest.mark.parametrize("transform_text", [str, add_bom_and_crlf])
@pytest.mark.parametrize("label_format", EXPORT_FACTORIES)
def test_read_labels_returns_same_boxes_for_every_format(tmp_path, label_format, transform_text):
    files = EXPORT_FACTORIES[label_format]()
    dataset = read_labels(write_export(tmp_path, files, transform_text))
    expected = {
        image_name: [("object" if label_format == "opencv" else name, *box) for name, *box in boxes]
        for image_name, boxes in LABELS.items()
    }
    assert dataset.format == label_format
    assert get_labels_by_file_name(dataset) == expected
    assert dataset.problems == ()
    if len(files) == 1 or label_format == "yolo":
        assert get_labels_by_file_name(read_labels(tmp_path / next(iter(files)))) == expected


def test_read_labels_omits_image_without_label_file_and_keeps_empty_file(tmp_path):
    write_export(tmp_path, make_yolo_export() | {"labels/b.txt": ""})
    dataset = read_labels(write_files(tmp_path, {"images/c.png": None}))
    assert get_labels_by_file_name(dataset)["b.png"] == []
    assert len(dataset.frames) == 2
    assert "no label file" in dataset.problems[0]
    assert "c.png" in dataset.problems[0]


def test_read_labels_warns_about_unlabeled_image_with_labeled_name(tmp_path):
    write_files(tmp_path, {"a/0.xml": make_voc_document(), "a/0.jpg": None, "b/0.jpg": None})
    assert "no label file" in read_labels(tmp_path).problems[0]


@pytest.mark.parametrize("label_files", [{}, {"car/a.xml": make_voc_document()}])
def test_read_labels_warns_about_unsupported_image_file(tmp_path, label_files):
    write_files(tmp_path, label_files | {"car/a.jpg": None, "car/b.psd": "?"})
    (warning,) = read_labels(tmp_path).problems
    assert "b.psd" in warning


def test_read_labels_rejects_directory_with_two_formats(tmp_path):
    with pytest.raises(InputError, match=r"coco .*cvat|cvat .*coco"):
        read_labels(write_export(tmp_path, make_coco_export() | make_cvat_export()))


# The synthetic exports above cover each of these formats where the benchmark data is absent.
@pytest.mark.skipif(not VOC100_DIRECTORY.is_dir(), reason="requires the benchmark data")
def test_read_labels_returns_same_boxes_for_real_exports():
    datasets = [
        read_labels(path, VOC100_DIRECTORY / "images")
        for path in (VOC100_DIRECTORY / "gts").iterdir()
    ]
    assert sorted(dataset.format for dataset in datasets) == [
        "coco",
        "cvat",
        "labelme",
        "voc",
        "yolo",
    ]
    reference, *others = (
        {
            annotated.image.name: np.vstack([annotated.boxes, annotated.ignore_regions])
            for annotated in dataset.frames
        }
        for dataset in datasets
    )
    for other in others:
        assert sum(map(len, other.values())) == 273
        for name, boxes in reference.items():
            distances = np.abs(boxes[:, None] - other[name]).max(axis=2)
            assert distances.min(axis=1).max() <= 1.01
