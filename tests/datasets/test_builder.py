import pytest
from helpers.label_files import (
    CAR,
    get_labels_by_path,
    make_coco_document,
    write_and_read_labels,
)


@pytest.mark.parametrize(
    ("bbox", "warning"),
    [([30, 30, 40, 40], "duplicate"), ([5, 5, 0, 9], "under a pixel"), ([500, 5, 9, 9], "outside")],
)
def test_read_labels_drops_invalid_box_with_warning(tmp_path, bbox, warning):
    document = make_coco_document(annotations=[{"bbox": [30, 30, 40, 40]}, {"bbox": bbox}])
    dataset = write_and_read_labels(tmp_path, "a.json", document)
    assert get_labels_by_path(dataset, tmp_path) == {"a.jpg": [CAR]}
    assert warning in dataset.problems[0]


def test_read_labels_warns_about_similar_class_names(tmp_path):
    document = make_coco_document(
        annotations=[{"bbox": [index, 30, 40, 40], "category_id": index} for index in (1, 9)],
        categories=[{"id": 1, "name": "car"}, {"id": 9, "name": "Car"}],
    )
    assert "--rename Car=car" in write_and_read_labels(tmp_path, "a.json", document).problems[0]


def test_read_labels_counts_box_with_two_classes_once(tmp_path):
    rows = ["image,xmin,ymin,xmax,ymax,label", "a.jpg,30,30,70,70,car", "a.jpg,30,30,70,70,red"]
    dataset = write_and_read_labels(tmp_path, "vott.csv", "\n".join(rows))
    assert dataset.classes == ("car",)
    assert dataset.frames[0].boxes.tolist() == [[30, 30, 70, 70]]
    assert dataset.problems[0].startswith("boxes with several classes")
