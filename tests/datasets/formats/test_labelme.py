import base64

from helpers.label_files import CAR, get_labels_by_path, write_and_read_labels, write_files

from fewparts import read_labels
from fewparts.datasets.rendering import draw_labels

RECTANGLE = {"label": "car", "points": [[30, 30], [70, 70]], "shape_type": "rectangle"}


def test_read_labels_omits_points_and_images_with_only_points(tmp_path):
    point = {"label": "wheel", "points": [[40, 60]], "shape_type": "point"}
    line = {"label": "curb", "points": [[0, 90], [99, 90]], "shape_type": "line"}
    files = {
        "a.json": {"shapes": [line, point, RECTANGLE], "imagePath": "a.jpg"},
        "b.json": {"shapes": [point], "imagePath": "b.jpg"},
    }
    dataset = read_labels(write_files(tmp_path, files | {"a.jpg": None, "b.jpg": None}))
    assert dataset.classes == ("car",)
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}


def test_read_labels_returns_bounding_box_of_circle(tmp_path):
    circle = {"label": "car", "points": [[50, 50], [62, 66]], "shape_type": "circle", "flags": []}
    dataset = write_and_read_labels(tmp_path, "a.json", {"shapes": [circle], "imagePath": "a.jpg"})
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}


def test_read_labels_uses_embedded_image_if_file_is_missing(tmp_path):
    image_bytes = (write_files(tmp_path, {"photo.png": None}) / "photo.png").read_bytes()
    image_data = base64.b64encode(image_bytes).decode()
    document = {"shapes": [RECTANGLE], "imagePath": "missing.png", "imageData": image_data}
    dataset = write_and_read_labels(tmp_path, "a.json", document, image_names=())
    assert dataset.frames[0].image.shape == (100, 200, 3)
    assert dataset.problems == ()
    draw_labels(dataset, tmp_path / "drawn")
    assert (tmp_path / "drawn/a.jpg").exists()


def test_read_labels_warns_about_corrupt_embedded_image(tmp_path):
    document = {"shapes": [RECTANGLE], "imagePath": "missing.png", "imageData": "bm8="}
    dataset = write_and_read_labels(tmp_path, "a.json", document, image_names=())
    assert "imageData is damaged" in dataset.problems[0]
