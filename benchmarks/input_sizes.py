"""Measure Python calls and whole commands, cold and warm, on very small and very large inputs."""

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness.commands import CommandResult, run_fewparts
from harness.datasets import (
    format_counting_line,
    get_image_paths,
    get_split_path,
    get_video_path,
    read_classification_dataset,
    read_detection_dataset,
    read_images,
)
from harness.models import load_model, train_model
from harness.tables import Row, print_table
from harness.timing import measure_detection_ms, measure_min_ms, pin_to_cores
from PIL import Image

import fewparts
from fewparts.kernels.arrays import Array

_LARGE_IMAGE_SIZE = 8192
_CROWD_TILE_SIZE = 256
_CROP_COUNT = 10_000
_MANY_CLASS_COUNT = 50
_DATASET_COPY_COUNT = 10
_IMAGE_ID_STRIDE = 10**6  # Exceeds every image ID in the original labels.

type CocoLabels = dict[str, Any]


def _make_crowd_image(model: fewparts.Model, images: list[Array]) -> Array:
    """Return a large image tiled with the patch of the 640×512 `images` that has most objects."""
    patches = [
        image[y : y + _CROWD_TILE_SIZE, x : x + _CROWD_TILE_SIZE]
        for image in images
        for y in (0, 256)
        for x in (0, 192, 384)
    ]
    densest_patch = max(patches, key=lambda patch: len(model.detect(patch, scale="native")))
    tiles_per_side = _LARGE_IMAGE_SIZE // _CROWD_TILE_SIZE
    return np.tile(densest_patch, (tiles_per_side, tiles_per_side))


def _make_mosaic_image(images: list[Array]) -> Array:
    """Return a large image that is a grid of the 640×512 `images`."""
    row_count = 16
    column_count = 13
    tiles = [images[index % len(images)] for index in range(row_count * column_count)]
    rows = [
        np.hstack(tiles[row * column_count : (row + 1) * column_count]) for row in range(row_count)
    ]
    return np.vstack(rows)[:, :_LARGE_IMAGE_SIZE]


def _count_pixels(image: Array) -> int:
    return image.shape[0] * image.shape[1]


def _iter_detection_call_rows() -> Iterator[Row]:
    model = load_model("frames/thermal")
    images = read_images(read_detection_dataset("thermal"))
    first_image = images[0]
    typical_ms_per_pixel = measure_detection_ms(model, images) / _count_pixels(first_image)
    inputs = {
        "160×120 crop": first_image[:120, :160].copy(),
        "160×120, 16 bits": first_image[::4, ::4].astype(np.uint16) * 9 + 5000,
        "an image upscaled to 4K": np.asarray(Image.fromarray(first_image).resize((3840, 2160))),
        "8192×8192 mosaic": _make_mosaic_image(images),
        "8192×8192 crowd": _make_crowd_image(model, images),
    }
    for title, image in inputs.items():
        pass_count = 2 if len(image) == _LARGE_IMAGE_SIZE else 9
        image_ms = measure_detection_ms(model, [image], pass_count)
        relative_cost = image_ms / _count_pixels(image) / typical_ms_per_pixel
        box_count = len(model.detect(image))
        note = f"{box_count:,} boxes, {relative_cost:.2f} times the typical cost per pixel"
        yield f"`detect`, {title}", image_ms, note


def _measure_classification_call() -> Row:
    model = load_model("crops/vehicles")
    test_crops = read_images(read_classification_dataset("vehicles"))
    crops = [test_crops[index % len(test_crops)] for index in range(_CROP_COUNT)]
    total_ms = measure_min_ms(lambda: model.classify(crops), pass_count=2)
    return f"`classify`, {_CROP_COUNT:,} crops", total_ms, ""


def _assign_many_classes(labels: CocoLabels) -> None:
    labels["categories"] = [
        {"id": class_id, "name": f"kind {class_id}"} for class_id in range(_MANY_CLASS_COUNT)
    ]
    for index, annotation in enumerate(labels["annotations"]):
        annotation["category_id"] = index % _MANY_CLASS_COUNT


def _replicate_images(labels: CocoLabels) -> None:
    id_offsets = [copy_index * _IMAGE_ID_STRIDE for copy_index in range(_DATASET_COPY_COUNT)]
    labels["images"] = [
        image | {"id": offset + image["id"]} for offset in id_offsets for image in labels["images"]
    ]
    labels["annotations"] = [
        annotation | {"image_id": offset + annotation["image_id"]}
        for offset in id_offsets
        for annotation in labels["annotations"]
    ]


def _write_modified_labels(
    output_path: Path, modify_labels: Callable[[CocoLabels], None]
) -> tuple[object, ...]:
    """Write a modified copy of motorway's labels, and return the arguments that train on it."""
    label_path = get_split_path("frames/motorway", "train")
    labels = json.loads(label_path.read_text())
    modify_labels(labels)
    output_path.write_text(json.dumps(labels))
    return output_path, "--images", label_path.parent


def _iter_detect_results(directory: Path) -> Iterator[tuple[str, CommandResult]]:
    model_path = train_model("frames/thermal").model_path
    dataset = read_detection_dataset("thermal")
    image_path = get_image_paths(dataset)[0]
    crowd_path = directory / "crowd.png"
    crowd_image = _make_crowd_image(fewparts.load(model_path), read_images(dataset))
    Image.fromarray(crowd_image).save(crowd_path, compress_level=1)

    empty_cache = {"NUMBA_CACHE_DIR": str(directory / "cache")}
    cold_result = run_fewparts("detect", model_path, image_path, environment=empty_cache)
    yield "`detect`, one image, compiling", cold_result
    warm_results = [run_fewparts("detect", model_path, image_path) for _ in range(3)]
    yield "`detect`, one image", min(warm_results, key=lambda result: result.seconds)
    crowd_result = run_fewparts("detect", model_path, crowd_path)
    box_count = len(crowd_result.stdout.splitlines()) - 1  # One line is the CSV header.
    yield f"`detect`, 8192×8192 with {box_count:,} boxes", crowd_result
    yield "`detect`, 120 images", run_fewparts("detect", model_path, image_path.parent, "--fresh")


def _iter_other_command_results(directory: Path) -> Iterator[tuple[str, CommandResult]]:
    thermal_model = train_model("frames/thermal").model_path
    vehicle_model = train_model("crops/vehicles").model_path
    walker_model = train_model("video/walkers").model_path
    image_path = get_image_paths(read_detection_dataset("thermal"))[0]
    train_path = get_split_path("frames/thermal", "train")
    test_path = get_split_path("frames/thermal", "test")
    crop_directory = get_split_path("crops/vehicles", "test")
    video_path = get_video_path("walkers")
    line = format_counting_line("walkers")
    report_path = directory / "report.html"
    train_command = ("train", "-o", directory / "model")
    replicated_labels = _write_modified_labels(directory / "replicated.json", _replicate_images)
    many_class_labels = _write_modified_labels(directory / "classes.json", _assign_many_classes)
    commands = {
        "`classify`, 900 crops": ("classify", vehicle_model, crop_directory),
        "`count`, walkers": ("count", walker_model, video_path, "--line", line),
        "`frames`, walkers": ("frames", video_path, "-o", directory),
        "`check`, thermal": ("check", train_path),
        "`evaluate --report`": ("evaluate", thermal_model, test_path, "--report", report_path),
        "`explain --data`": (
            *("explain", thermal_model, image_path),
            *("--data", train_path, "-o", report_path),
        ),
        "`train`, motorway": (*train_command, get_split_path("frames/motorway", "train")),
        f"`train`, {_DATASET_COPY_COUNT} times the images": (*train_command, *replicated_labels),
        f"`train`, {_MANY_CLASS_COUNT} classes": (*train_command, *many_class_labels),
    }
    for title, arguments in commands.items():
        yield title, run_fewparts(*arguments)


def run_benchmark() -> None:
    with pin_to_cores(1):
        rows = [*_iter_detection_call_rows(), _measure_classification_call()]
    print_table(("call, one core", "ms", "note"), rows)

    with pin_to_cores(2), tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        results = [*_iter_detect_results(directory), *_iter_other_command_results(directory)]
    print_table(
        ("command, two cores", "s", "MB"),
        [(title, result.seconds, result.peak_megabytes) for title, result in results],
    )
