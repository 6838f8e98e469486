"""The benchmark datasets.

A dataset ID is a path under FEWPARTS_DATA, such as "frames/cells", "crops/steel" or
"video/highway". A dataset name is the last component of that path.
"""

from pathlib import Path

import fewparts
from fewparts.datasets.types import AnnotatedImage, ClassificationDataset, DetectionDataset
from fewparts.images.reading import read_image
from fewparts.kernels.arrays import Array
from harness.paths import DATA_DIRECTORY

# Reported means are over these datasets.
DETECTION_DATASETS = (
    "motorway",
    "thermal",
    "cells",
    "pcb",
    "steel",
    "satellite",
    "nuclei",
    "chess",
    "pigs",
)
# For measurements that are too slow to repeat on all of DETECTION_DATASETS.
CORE_DETECTION_DATASETS = ("motorway", "thermal", "cells", "toy")
CLASSIFICATION_DATASETS = ("vehicles", "steel", "thermal")
# The counting line of each video dataset's test clip, as (x1, y1, x2, y2) in pixels.
COUNTING_LINES = {"walkers": (384, 0, 384, 576), "highway": (0, 150, 320, 150)}
_TIMED_IMAGE_COUNT = 40  # More images give a steadier mean, but lengthen each timing pass.


def get_split_path(dataset_id: str, split: str) -> Path:
    """Return the split's COCO file if it has one, and otherwise its directory of crops."""
    label_path = DATA_DIRECTORY / dataset_id / f"{split}.json"
    return label_path if label_path.exists() else DATA_DIRECTORY / dataset_id / split


def get_video_path(dataset_name: str) -> Path:
    """Return the test clip of a video dataset."""
    return DATA_DIRECTORY / "video" / dataset_name / "test.mp4"


def format_counting_line(dataset_name: str) -> str:
    """Return the test clip's counting line as the value of `--line`."""
    return ",".join(map(str, COUNTING_LINES[dataset_name]))


def read_detection_dataset(dataset_name: str, split: str = "test") -> DetectionDataset:
    dataset = fewparts.read_labels(get_split_path(f"frames/{dataset_name}", split))
    assert isinstance(dataset, DetectionDataset)
    return dataset


def read_classification_dataset(dataset_name: str, split: str = "test") -> ClassificationDataset:
    dataset = fewparts.read_labels(get_split_path(f"crops/{dataset_name}", split))
    assert isinstance(dataset, ClassificationDataset)
    return dataset


def get_image_paths(dataset: DetectionDataset | ClassificationDataset) -> list[Path]:
    """Return the image files of a dataset that was read from disk."""
    if isinstance(dataset, ClassificationDataset):
        return [Path(str(image)) for image in dataset.images]
    return [Path(str(record.image)) for record in dataset.frames]


def index_by_file_name(dataset: DetectionDataset) -> dict[str, AnnotatedImage]:
    """Return the records of a dataset that was read from disk, by their image's file name."""
    pairs = zip(get_image_paths(dataset), dataset.frames, strict=True)
    return {path.name: record for path, record in pairs}


def read_images(dataset: DetectionDataset | ClassificationDataset) -> list[Array]:
    """Decode every image of a dataset that was read from disk."""
    return [read_image(path) for path in get_image_paths(dataset)]


def select_timed_images(image_paths: list[Path]) -> list[Path]:
    """Return an evenly spaced subset of at least `_TIMED_IMAGE_COUNT` images, if there are more."""
    return image_paths[:: max(1, len(image_paths) // _TIMED_IMAGE_COUNT)]
