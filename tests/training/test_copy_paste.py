import numpy as np
import pytest

from fewparts import InputError
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.training.copy_paste import extract_crops, to_detection_dataset

BLACK_IMAGE = np.zeros((120, 160), np.uint8)
WHITE_CROP = np.full((20, 30), 255, np.uint8)


def test_to_detection_dataset_returns_dataset_with_large_boxes_unchanged():
    dataset = build_in_memory_dataset([BLACK_IMAGE] * 4, [[(2, 2, 158, 118, "a")]] * 3 + [[]])
    assert to_detection_dataset(dataset, 0) is dataset


def test_to_detection_dataset_labels_exactly_the_pasted_pixels():
    crops = build_in_memory_dataset([WHITE_CROP, BLACK_IMAGE], ["car", "background"])
    dataset = to_detection_dataset(crops, 0)
    assert dataset.classes == ("car",)
    assert min(crop.min() for crop in extract_crops(dataset).images) == 255


def test_to_detection_dataset_rejects_crops_without_background_class():
    with pytest.raises(InputError, match="background"):
        to_detection_dataset(build_in_memory_dataset([WHITE_CROP] * 2, ["car", "bus"]), 0)
