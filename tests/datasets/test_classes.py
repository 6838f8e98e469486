import numpy as np
import pytest
from helpers.label_files import (
    CAR,
    list_labels,
)

from fewparts import InputError
from fewparts.datasets.classes import remap_classes
from fewparts.datasets.in_memory import build_in_memory_dataset

IMAGES = [np.zeros((100, 200), np.uint8)] * 3
CLASS_NAMES = ("Car", "bus", "car")


def test_remap_classes_merges_and_drops_boxes():
    labels = [[(30, 30, 70, 70, name)] for name in CLASS_NAMES]
    dataset = remap_classes(build_in_memory_dataset(IMAGES, labels), {"Car": "car"}, ["car"])
    assert [list_labels(dataset, image) for image in dataset.frames] == [[CAR], [], [CAR]]
    assert dataset.frames[1].is_negative
    assert dataset.problems == ()


def test_remap_classes_orders_and_drops_crops():
    dataset = remap_classes(build_in_memory_dataset(IMAGES, CLASS_NAMES), {}, ["car", "bus"])
    assert dataset.classes == ("car", "bus")
    assert dataset.class_ids.tolist() == [1, 0]
    assert len(dataset.images) == 2


def test_remap_classes_rejects_unknown_class():
    with pytest.raises(InputError, match="no class is named van"):
        remap_classes(build_in_memory_dataset(IMAGES, CLASS_NAMES), {"van": "car"}, None)
