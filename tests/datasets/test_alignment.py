import pytest
from helpers.label_files import (
    IMAGE_SIZE,
    get_labels_by_path,
    make_coco_document,
    write_and_read_labels,
)
from PIL import Image

from fewparts import InputError

EXIF_ORIENTATION_TAG = 0x0112
ROTATE_90_CLOCKWISE = 6


def read_with_declared_size(directory, width, height, exif_orientation=1):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = exif_orientation
    Image.new("RGB", IMAGE_SIZE).save(directory / "a.png", exif=exif)
    document = make_coco_document(
        annotations=[{"bbox": [0, 0, 50, 25]}],
        images=[{"id": 0, "file_name": "a.png", "width": width, "height": height}],
    )
    return write_and_read_labels(directory, "a.json", document, image_names=())


@pytest.mark.parametrize(
    ("declared_size", "expected"), [((200, 100), (75, 0, 100, 50)), ((100, 200), (0, 0, 50, 25))]
)
def test_read_labels_rotates_boxes_if_declared_size_ignores_exif(tmp_path, declared_size, expected):
    dataset = read_with_declared_size(tmp_path, *declared_size, ROTATE_90_CLOCKWISE)
    assert get_labels_by_path(dataset, tmp_path) == {"a.png": [("car", *expected)]}


def test_read_labels_scales_boxes_to_actual_size(tmp_path):
    dataset = read_with_declared_size(tmp_path, 100, 50)
    assert get_labels_by_path(dataset, tmp_path) == {"a.png": [("car", 0, 0, 100, 50)]}
    assert "boxes scaled" in dataset.problems[0]


def test_read_labels_omits_transposed_image_without_exif(tmp_path):
    dataset = read_with_declared_size(tmp_path, 100, 200)
    assert dataset.frames == ()
    assert "another shape" in dataset.problems[0]


def test_read_labels_merges_boxes_of_image_listed_twice(tmp_path):
    document = make_coco_document(["a.jpg", "./a.jpg"])
    document["annotations"][1]["bbox"] = [100, 30, 40, 40]
    dataset = write_and_read_labels(tmp_path, "a.json", document)
    assert [len(image.boxes) for image in dataset.frames] == [2]
    assert "twice" in dataset.problems[0]


def test_read_labels_warns_about_missing_image(tmp_path):
    dataset = write_and_read_labels(tmp_path, "a.json", make_coco_document(["missing.jpg"]))
    assert "missing.jpg" in dataset.problems[0]
    with pytest.raises(InputError, match="no usable image"):
        dataset.get_resolved_images()
