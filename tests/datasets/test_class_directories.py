import pytest
from helpers.label_files import (
    write_files,
)

from fewparts import InputError, read_labels


@pytest.mark.parametrize(
    ("image_stems", "classes"),
    [
        (("train/0", "car/0", "bus/0"), ("bus", "car", "train")),
        (("train/steam/0", "car/0", "bus/0"), ("bus", "car", "train")),
        (("train/0", "car/0"), ("car", "train")),
        (("train/car/0", "train/train/0", "test/bus/0"), ("car", "train")),
        (("train2017/car/0", "val2017/bus/0"), ("car",)),
        (("train/car/0", "train/bus/0", "unsorted/0"), ("bus", "car")),
    ],
)
def test_read_labels_distinguishes_classes_from_splits(tmp_path, image_stems, classes):
    write_files(tmp_path, {f"{stem}.png": None for stem in image_stems})
    assert read_labels(tmp_path, split="train").classes == classes


def test_read_labels_rejects_split_directories_without_classes(tmp_path):
    with pytest.raises(InputError, match="no label files"):
        read_labels(write_files(tmp_path, {"train/0.png": None, "test/0.png": None}))


def test_read_labels_rejects_export_with_unrecognized_label_file(tmp_path):
    with pytest.raises(InputError, match=r"not recognized: a\.csv"):
        read_labels(write_files(tmp_path, {"images/0.png": None, "a.csv": "image,xmin\n0.png,3"}))
