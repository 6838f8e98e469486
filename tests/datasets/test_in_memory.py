from types import SimpleNamespace

import numpy as np
import pytest
from helpers.label_files import (
    CAR,
    list_labels,
)

from fewparts import InputError
from fewparts.datasets.in_memory import build_in_memory_dataset

IMAGE = np.zeros((100, 200), np.uint8)
BOXES = np.array([[30, 30, 70, 70]], np.float32)


@pytest.mark.parametrize(
    "label",
    [
        [(30, 30, 70, 70, "car")],
        np.array([[70, 70, 30, 30, 1]]),
        {"xyxy": BOXES, "class": np.array([1])},
        SimpleNamespace(xyxy=BOXES, class_name=["car"]),
        SimpleNamespace(xyxy=BOXES, class_id=[0], data={"class_name": np.array(["car"])}),
        SimpleNamespace(xyxy=BOXES, class_id=[1], data={}),
    ],
)
def test_build_in_memory_dataset_accepts_box_forms(label):
    dataset = build_in_memory_dataset([IMAGE], [label], ["bus", "car"])
    assert list_labels(dataset, dataset.frames[0]) == [CAR]


def test_build_in_memory_dataset_accepts_class_names_and_indices():
    dataset = build_in_memory_dataset([IMAGE] * 2, ["ant", np.int64(1)], ["bus", "car"])
    assert dataset.classes == ("car", "ant")
    assert dataset.class_ids.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (None, "label must be a sequence"),
        ([30, 30, 70, 70], "box must be a sequence"),
        ([(30, 30, 70)], "4 coordinates"),
        ([(30, 30, 70, None)], "coordinate must be a number"),
        ([(30, 30, 70, 70, None)], "name or an index"),
        ([(30, 30, 70, 70, 2)], "out of range"),
        (2, "out of range"),
        ({"boxes": BOXES}, "xyxy must be a sequence"),
        ({"xyxy": BOXES, "class": [0, 1]}, "1 boxes have 2 classes"),
    ],
)
def test_build_in_memory_dataset_rejects_invalid_label(label, cause):
    with pytest.raises(InputError, match=cause):
        build_in_memory_dataset([IMAGE], [label], ["bus", "car"])
