"""Run the demo: train on synthetic streets, evaluate, and count the vehicles in a new clip."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fewparts.analytics.report_samples import ReportSampler
from fewparts.analytics.writers import run_counting
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.demo import street
from fewparts.evaluation.metrics import evaluate
from fewparts.images.drawing import Canvas
from fewparts.io.discovery import RENDERED_MARKER
from fewparts.io.files import write_atomically, write_file
from fewparts.io.outputs import MODEL_OUTPUT, RENDERED_OUTPUT, REPORT_OUTPUT, check_outputs
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.reports.survey import render_survey_report
from fewparts.runners.streams import count
from fewparts.training.api import train
from fewparts.video.decoding import import_av

TRAINING_IMAGE_COUNT = 40
CLIP_FILE_NAME = "road.mp4"
_TEST_IMAGE_COUNT = 20
_CLIP_FPS = 25


class VehicleCounts(NamedTuple):
    """The number of vehicles counted in the demo's clip, and the true number."""

    counted: int
    expected: int


@dataclass(frozen=True, kw_only=True)
class DemoResult:
    """The outcome of the demo.

    Attributes:
        model: The trained detector.
        map50: Its mAP at an IoU of 0.5, on new synthetic images.
        counts: The result of counting, or None if PyAV is not installed.
        files: The files that were written.
    """

    model: Model
    map50: float
    counts: VehicleCounts | None
    files: list[Path]


def run_demo(
    output_directory: Path,
    threads: int | None = None,
    progress: bool | None = None,
    overwrite: bool = False,
) -> DemoResult:
    """Run the demo, and save its model, images, videos and report in `output_directory`.

    `threads` and `progress` are as in `train`. Counting is skipped if PyAV is not installed.
    """
    model_path = output_directory / "street.fewparts"
    image_path = output_directory / "street.png"
    clip_path = output_directory / CLIP_FILE_NAME
    overlay_path = output_directory / "traffic.mp4"
    report_path = output_directory / "survey.html"
    has_video_support = find_spec("av") is not None
    outputs = {model_path: MODEL_OUTPUT, image_path: RENDERED_OUTPUT}
    if has_video_support:
        outputs |= {
            clip_path: RENDERED_OUTPUT,
            overlay_path: RENDERED_OUTPUT,
            report_path: REPORT_OUTPUT,
        }
    check_outputs(outputs.items(), overwrite=overwrite)

    images, labels = street.generate_labeled_images(TRAINING_IMAGE_COUNT, seed=0)
    class_names = list(street.VEHICLE_SIZES)
    model = train(
        images, labels, classes=class_names, effort="quick", threads=threads, progress=progress
    )
    model.save(model_path)

    images, labels = street.generate_labeled_images(_TEST_IMAGE_COUNT, seed=1)
    busiest_image = images[max(range(len(labels)), key=lambda index: len(labels[index]))]
    Canvas(busiest_image).draw_detections(model.detect(busiest_image)).save(image_path)
    metrics = evaluate(model, build_in_memory_dataset(images, labels), threads=threads)

    counts = None
    if has_video_support:
        frames, vehicles = street.generate_traffic(seed=2)
        _write_clip(clip_path, frames)
        counted = _count_vehicles(model, clip_path, overlay_path, report_path, threads)
        counts = VehicleCounts(counted=counted, expected=len(vehicles))
    return DemoResult(
        model=model, map50=metrics.as_dict()["map50"], counts=counts, files=list(outputs)
    )


def _count_vehicles(
    model: Model, clip_path: Path, overlay_path: Path, report_path: Path, threads: int | None
) -> int:
    """Return the crossings of a line across the road, and write the overlay video and report."""
    width, height = street.IMAGE_SIZE
    lines = {"middle": (width / 2, height / 3, width / 2, height)}
    counting = count(model, clip_path, lines, threads=threads)
    report_sampler = ReportSampler(counting)
    run_counting(counting, overlay_path=overlay_path, report_sampler=report_sampler)
    write_file(report_path, render_survey_report(counting, report_sampler))
    return int(counting.totals()["total"])


def _write_clip(path: Path, frames: Iterable[Array]) -> None:
    av = import_av()
    width, height = street.IMAGE_SIZE
    with (
        write_atomically(path) as temporary_path,
        av.open(temporary_path, "w", options={"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream(
            "libx264", _CLIP_FPS, {"preset": "veryfast"}, width=width, height=height
        )
        stream.metadata["handler_name"] = RENDERED_MARKER
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
