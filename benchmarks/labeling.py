"""Measure the effort of assisted labeling, with a user who is simulated from the ground truth.

The simulated user works through the HTTP API of `fewparts label`, on two cores.
"""

import contextlib
import json
import secrets
import shutil
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness.cache import cache_on_disk
from harness.datasets import (
    DETECTION_DATASETS,
    get_image_paths,
    index_by_file_name,
    read_detection_dataset,
)
from harness.models import compute_score
from harness.paths import RESULT_DIRECTORY
from harness.tables import print_table
from harness.timing import pin_to_cores

import fewparts
from fewparts.annotation.schemas import IGNORE_CLASS_ID
from fewparts.ops.boxes import find_max_iou, get_box_centers, get_box_sizes

IMAGE_COUNT = 30
_ACCEPT_IOU = 0.7  # From this IoU with the ground truth, the user leaves a box as it is.
_MATCH_IOU = 0.5  # From this IoU, the user adjusts a box rather than deleting it.
_IGNORE_REGION_IOA = 0.5  # The page hides a suggestion with more of its area in an ignore region.
_CLICK_OFFSET_STD = 0.1  # Of a click around an object's center, in box sizes.
_MIN_CONFIDENCE = 0.5  # The slider's initial value.
_BOX_ORIGINS = ("accepted", "corrected", "clicked", "drawn")
_MODEL_TIMEOUT_SECONDS = 600


@contextlib.contextmanager
def start_server(directory, *inputs):
    """Run `fewparts label` in `directory`, and yield its URL."""
    command = [sys.executable, "-m", "fewparts", "label", *inputs]
    command += ["--labels", "labels.json", "--no-browser"]
    with subprocess.Popen(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        assert process.stdout is not None
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def call_api(url, endpoint, **parameters):
    body = json.dumps(parameters).encode()
    with urllib.request.urlopen(f"{url}api/{endpoint}", body) as response:
        return json.load(response)


def save_annotations(url, key, **changes):
    current = call_api(url, "get_annotations", key=key)
    document = current | changes | {"revision": secrets.token_hex(8)}
    call_api(url, "save_annotations", key=key, document=document, base_revision=current["revision"])


def list_images(url):
    return call_api(url, "get_state", cursor=None)["changed_images"]


def wait_for_model(url):
    """Wait until the suggestion model has trained on the latest labels, and return the state."""
    deadline = time.monotonic() + _MODEL_TIMEOUT_SECONDS
    cursor = None
    while time.monotonic() < deadline:
        state = call_api(url, "get_state", cursor=cursor)
        if state["model_version"] and not state["is_model_stale"]:
            return state
        cursor = state["cursor"]
        time.sleep(0.05)
    raise TimeoutError(f"no up-to-date model after {_MODEL_TIMEOUT_SECONDS} s")


def _find_best_match(xyxy, boxes, use_ioa=False):
    """Return the highest IoU or IoA of `xyxy` with any of `boxes`, and that box's index."""
    (iou,), (index,) = find_max_iou(np.array([xyxy]), boxes, use_ioa)
    return iou, index


def _label_image(url, key, ground_truth, class_ids, rng):
    """Label one image as a user would, and return the number of boxes of each origin.

    The user first corrects the suggestions, then clicks each missed object, and draws its box if
    the click gives no match.
    """
    boxes = []
    rejected_boxes = []
    is_unlabeled = np.ones(len(ground_truth.boxes), bool)

    def add_box(index, proposal, origin):
        """Label object `index`. A proposal that is loose or of the wrong class is corrected."""
        true_xyxy = ground_truth.boxes[index].tolist()
        class_id = class_ids[ground_truth.class_ids[index]]
        xyxy = true_xyxy
        if proposal:
            iou, _ = _find_best_match(proposal["xyxy"], ground_truth.boxes[[index]])
            if iou >= _ACCEPT_IOU:
                xyxy = proposal["xyxy"]
            if iou < _ACCEPT_IOU or proposal["class_id"] != class_id:
                origin = "corrected"
        boxes.append({"xyxy": xyxy, "class_id": class_id, "origin": origin})
        is_unlabeled[index] = False

    for suggestion in call_api(url, "get_suggestions", key=key):
        ioa, _ = _find_best_match(suggestion["xyxy"], ground_truth.ignore_regions, use_ioa=True)
        if suggestion["confidence"] < _MIN_CONFIDENCE or ioa > _IGNORE_REGION_IOA:
            continue
        unlabeled_boxes = ground_truth.boxes * is_unlabeled[:, None]  # The others become empty.
        iou, index = _find_best_match(suggestion["xyxy"], unlabeled_boxes)
        if iou >= _MATCH_IOU:
            add_box(index, suggestion, "accepted")
        else:
            rejected_boxes.append(suggestion["xyxy"])

    centers = get_box_centers(ground_truth.boxes)
    sizes = get_box_sizes(ground_truth.boxes)
    for index in np.flatnonzero(is_unlabeled):
        point = (centers[index] + sizes[index] * rng.normal(0, _CLICK_OFFSET_STD, 2)).tolist()
        existing_boxes = [box["xyxy"] for box in boxes]
        proposal = call_api(url, "predict_box", key=key, point=point, existing_boxes=existing_boxes)
        iou = _find_best_match(proposal["xyxy"], ground_truth.boxes[[index]])[0] if proposal else 0
        if iou >= _MATCH_IOU:
            add_box(index, proposal, "clicked")
        else:
            add_box(index, None, "drawn")

    ignore_regions = [
        {"xyxy": xyxy, "class_id": IGNORE_CLASS_ID, "origin": "drawn"}
        for xyxy in ground_truth.ignore_regions.tolist()
    ]
    save_annotations(
        url, key, boxes=boxes + ignore_regions, rejected_boxes=rejected_boxes, is_finished=True
    )
    return Counter([box["origin"] for box in boxes] + ["rejected"] * len(rejected_boxes))


@cache_on_disk
def measure_assisted_labeling(dataset_name):
    """Return the box counts by origin, the image count at the advice to stop, and the mAP50."""
    dataset = read_detection_dataset(dataset_name, "train")
    records_by_file_name = index_by_file_name(dataset)
    directory = RESULT_DIRECTORY / f"label-{dataset_name}"
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "images").mkdir(parents=True)
    for image_path in get_image_paths(dataset):
        shutil.copy(image_path, directory / "images")

    box_counts = Counter[str]()
    stop_image_count = None
    rng = np.random.default_rng(0)
    with start_server(directory, "images") as url:
        class_ids = [call_api(url, "add_class", name=name) for name in dataset.classes]
        file_names = {image["key"]: Path(image["name"]).name for image in list_images(url)}
        for image_count in range(1, IMAGE_COUNT + 1):
            key = call_api(url, "select_next_image", excluded_keys=[])
            ground_truth = records_by_file_name[file_names[key]]
            box_counts += _label_image(url, key, ground_truth, class_ids, rng)
            has_objects = box_counts.total() > box_counts["rejected"]
            if has_objects and wait_for_model(url)["stopping_status"]["can_stop"]:
                stop_image_count = stop_image_count or image_count
    model = fewparts.train(directory / "labels.json")
    return box_counts, stop_image_count, compute_score(model, read_detection_dataset(dataset_name))


@cache_on_disk
def measure_manual_labeling(dataset_name):
    """Return the box count of the dataset's first images, and the mAP50 that they give."""
    dataset = read_detection_dataset(dataset_name, "train")
    subset = replace(dataset, frames=dataset.frames[:IMAGE_COUNT])
    box_count = sum(len(record.boxes) for record in subset.frames)
    return box_count, compute_score(fewparts.train(subset), read_detection_dataset(dataset_name))


def run_benchmark():
    rows = []
    with pin_to_cores(2):
        for dataset_name in DETECTION_DATASETS:
            box_counts, stop_image_count, map50 = measure_assisted_labeling(dataset_name)
            origin_counts = [box_counts.get(origin, 0) for origin in _BOX_ORIGINS]
            drawn_fraction = box_counts.get("drawn", 0) / sum(origin_counts)
            rows.append(
                (
                    dataset_name,
                    *origin_counts,
                    box_counts.get("rejected", 0),
                    f"{drawn_fraction:.0%}",
                    stop_image_count or "–",
                    map50,
                    *measure_manual_labeling(dataset_name),
                )
            )
    header = (
        f"{IMAGE_COUNT} images",
        *_BOX_ORIGINS,
        "rejected",
        "fraction drawn",
        "told to stop at",
        "mAP50",
        "file order: drawn",
        "file order: mAP50",
    )
    print_table(header, rows)
