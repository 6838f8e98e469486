"""Measure the labeling page's latency in Chromium, with the server on the same two cores."""

import itertools
import math
import shutil
import time
from pathlib import Path

import numpy as np
from harness.datasets import (
    get_image_paths,
    get_video_path,
    index_by_file_name,
    read_detection_dataset,
)
from harness.paths import RESULT_DIRECTORY
from harness.tables import print_table
from harness.timing import pin_to_cores
from harness.videos import read_video_length, repeat_video
from labeling import call_api, list_images, save_annotations, start_server, wait_for_model
from PIL import Image
from playwright.sync_api import sync_playwright

_CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_LABELED_IMAGE_COUNT = 6
_EDITS_PER_IMAGE = 10
_WARM_UP_SECONDS = 4  # A user needs at least this long for the first image.
_IS_IMAGE_LOADED_SCRIPT = "() => document.getElementById('image').naturalWidth > 0"
# Zooms on each of 120 animation frames, and returns the mean milliseconds per frame.
_ZOOM_SCRIPT = """async () => {
    const canvas = document.getElementById("canvas");
    const times = [];
    while (times.length < 120) {
        const deltaY = times.length % 40 < 20 ? -30 : 30;
        canvas.dispatchEvent(new WheelEvent("wheel", { deltaY, clientX: 900, clientY: 500 }));
        times.push(await new Promise(requestAnimationFrame));
    }
    return (times.at(-1) - times[0]) / (times.length - 1);
}"""


def _create_project_directory(name):
    """Return a new directory that contains only an empty `input/`."""
    directory = RESULT_DIRECTORY / f"page-{name}"
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "input").mkdir(parents=True)
    return directory


def _open_tab(browser):
    return browser.new_page(viewport={"width": 1600, "height": 900})


def _load_page(page, url):
    page.goto(url)
    page.wait_for_function(_IS_IMAGE_LOADED_SCRIPT)


def _measure_seconds_to_first_image(browser, directory):
    with _open_tab(browser) as page:
        start_time = time.perf_counter()
        with start_server(directory, "input") as url:
            _load_page(page, url)
            return time.perf_counter() - start_time


def _create_large_image_project():
    directory = _create_project_directory("many")
    image_paths = get_image_paths(read_detection_dataset("motorway", "train"))
    for index in range(10_000):
        (directory / f"input/{index}.jpg").symlink_to(image_paths[index % len(image_paths)])
    return directory


def _create_long_video_project():
    """Repeat a short video for one hour, without re-encoding it."""
    directory = _create_project_directory("hour")
    clip_path = get_video_path("walkers")
    _, clip_seconds = read_video_length(clip_path)
    repeat_video(clip_path, directory / "input/hour.mp4", math.ceil(3600 / clip_seconds))
    return directory


def _measure_training_latency(dataset_name):
    """Return a table row: seconds from Done to new suggestions, and edit times meanwhile."""
    directory = _create_project_directory(dataset_name)
    dataset = read_detection_dataset(dataset_name, "train")
    for image_path in get_image_paths(dataset):
        shutil.copy(image_path, directory / "input")
    records_by_file_name = index_by_file_name(dataset)
    suggestion_seconds = []
    edit_ms = []
    with start_server(directory, "input") as url:
        class_ids = [call_api(url, "add_class", name=name) for name in dataset.classes]
        time.sleep(_WARM_UP_SECONDS)
        records_by_key = {
            image["key"]: records_by_file_name[Path(image["name"]).name]
            for image in list_images(url)
        }
        keys = [key for key, record in records_by_key.items() if len(record.boxes)]
        for key, next_key in itertools.pairwise(keys[: _LABELED_IMAGE_COUNT + 1]):
            record = records_by_key[key]
            start_time = time.perf_counter()
            boxes = [
                {"xyxy": xyxy, "class_id": class_ids[class_index], "origin": "drawn"}
                for xyxy, class_index in zip(record.boxes.tolist(), record.class_ids, strict=True)
            ]
            save_annotations(url, key, boxes=boxes, is_finished=True)
            edited_boxes = [boxes[0] | {"xyxy": [5, 5, 40, 40]}] * len(boxes)
            for _ in range(_EDITS_PER_IMAGE):
                time.sleep(0.2)
                edit_start_time = time.perf_counter()
                save_annotations(url, next_key, boxes=edited_boxes)
                edit_ms.append(1000 * (time.perf_counter() - edit_start_time))
            wait_for_model(url)
            call_api(url, "get_suggestions", key=next_key)
            suggestion_seconds.append(time.perf_counter() - start_time)
    first_seconds, *later_seconds = suggestion_seconds
    return dataset_name, first_seconds, max(later_seconds), np.median(edit_ms), max(edit_ms)


def _measure_zoom_frame_rate(browser):
    """Return the frames per second while zooming a 4K image with 500 boxes."""
    directory = _create_project_directory("4k")
    image_path = get_image_paths(read_detection_dataset("motorway", "train"))[0]
    Image.open(image_path).resize((3840, 2160)).save(directory / "input/4k.jpg")
    corners = np.random.default_rng(0).uniform(0, (3700, 2000), (500, 2))
    with start_server(directory, "input") as url:
        class_id = call_api(url, "add_class", name="car")
        boxes = [
            {"xyxy": [x, y, x + 90, y + 60], "class_id": class_id, "origin": "drawn"}
            for x, y in corners.tolist()
        ]
        save_annotations(url, call_api(url, "select_next_image", excluded_keys=[]), boxes=boxes)
        time.sleep(_WARM_UP_SECONDS)
        page = _open_tab(browser)
        _load_page(page, url)
        page.click("#start")
        return 1000 / page.evaluate(_ZOOM_SCRIPT)


def run_benchmark():
    with pin_to_cores(2), sync_playwright() as playwright:
        header = ("", "first suggestions, s", "slowest later ones", "median edit, ms", "slowest")
        dataset_names = ("cells", "motorway", "satellite")
        print_table(header, [_measure_training_latency(name) for name in dataset_names])

        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_CHROMIUM_ARGUMENTS
        )
        _open_tab(browser).close()  # A user's browser is already running.
        image_seconds = _measure_seconds_to_first_image(browser, _create_large_image_project())
        video_seconds = _measure_seconds_to_first_image(browser, _create_long_video_project())
        rows = [
            ("10,000 images: s to the first", image_seconds),
            ("an hour of video: s to the first frame", video_seconds),
            ("500 boxes on a 4K frame: frames per second", _measure_zoom_frame_rate(browser)),
        ]
        print_table(("", ""), rows)
