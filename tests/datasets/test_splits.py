import pytest
from helpers.label_files import (
    get_labels_by_path,
    make_coco_export,
    make_voc_document,
    write_export,
    write_files,
)

from fewparts import InputError, read_labels


def write_labeled_directories(root_directory, *names):
    for name in names:
        write_files(root_directory, {f"{name}/0.xml": make_voc_document(), f"{name}/0.jpg": None})
    return root_directory


def read_split_directories(root_directory, split):
    """Return the directories of the images in `split`, and the warnings."""
    dataset = read_labels(root_directory, split=split)
    paths = get_labels_by_path(dataset, root_directory)
    return {path.removesuffix("/0.jpg") for path in paths}, dataset.problems


@pytest.mark.parametrize(
    "names",
    [
        ("train_station", "airport"),
        ("train_station", "test_site_3", "harbor"),
        ("train", "car", "bus"),
        ("test_1", "test_2"),
    ],
)
def test_read_labels_does_not_take_site_or_class_for_split(tmp_path, names):
    write_labeled_directories(tmp_path, *names)
    assert read_split_directories(tmp_path, "train") == (set(names), ())


@pytest.mark.parametrize(
    ("train_name", "test_name"),
    [
        ("Train", "Test"),
        ("train2017", "val2017"),
        ("images/train", "images/valid"),
        ("cars_train", "cars_test"),
        ("trainingSet", "testSet"),
        ("train/car", "test/train"),
        ("photos", "test"),
    ],
)
def test_read_labels_returns_only_requested_split(tmp_path, train_name, test_name):
    write_labeled_directories(tmp_path, train_name, test_name)
    assert read_split_directories(tmp_path, "train")[0] == {train_name}
    assert read_split_directories(tmp_path, "test")[0] == {test_name}


@pytest.mark.parametrize(
    ("split", "expected"),
    [("train", {"train"}), ("test", {"test"}), ("all", {"train", "valid", "test"})],
)
def test_read_labels_selects_split_directory_of_coco_export(tmp_path, split, expected):
    for name in ("train", "valid", "test"):
        write_export(tmp_path / name, {"_annotations.coco.json": make_coco_export()["labels.json"]})
    images = read_labels(tmp_path, split=split).frames
    assert {annotated.image.parents[1].name for annotated in images} == expected


@pytest.mark.parametrize("split", ["train", "test"])
def test_read_labels_warns_about_images_in_no_split(tmp_path, split):
    write_labeled_directories(tmp_path, "train", "test", "train-250")
    directories, warnings = read_split_directories(tmp_path, split)
    assert directories == {split}
    assert "in no split" in warnings[0]


def test_read_labels_rejects_directory_without_training_images(tmp_path):
    with pytest.raises(InputError, match="no training split"):
        read_labels(write_labeled_directories(tmp_path, "valid", "test"), split="train")


def test_read_labels_matches_split_lists_by_directory(tmp_path):
    write_labeled_directories(tmp_path, "a", "b", "c")
    write_files(tmp_path, {"train.txt": "a/0.jpg\nc/0.jpg", "val.txt": "b/0.jpg"})
    assert read_split_directories(tmp_path, "train") == ({"a", "c"}, ())


def test_read_labels_prefers_val_list_to_trainval_list(tmp_path):
    write_files(tmp_path, {"ImageSets/Main/trainval.txt": "a\nb", "ImageSets/Main/val.txt": "b"})
    for stem in "ab":
        files = {f"Annotations/{stem}.xml": make_voc_document(), f"JPEGImages/{stem}.jpg": None}
        write_files(tmp_path, files)
    dataset = read_labels(tmp_path, split="train")
    assert list(get_labels_by_path(dataset, tmp_path)) == ["JPEGImages/a.jpg"]
