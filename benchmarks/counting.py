"""Measure the accuracy of counts, tracks, turning movements and speeds in video, and their cost."""

import resource
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from harness.baseline_runner import call_baseline
from harness.cache import cache_on_disk
from harness.datasets import COUNTING_LINES, get_video_path
from harness.models import SEEDS, load_model
from harness.paths import REPOSITORY_DIRECTORY, RESULT_DIRECTORY
from harness.tables import Row, print_table
from harness.timing import measure_min_ms, pin_to_cores
from harness.videos import read_video_length, repeat_video

import fewparts
from fewparts.analytics.config import CountingConfig
from fewparts.analytics.report_samples import ReportSampler
from fewparts.kernels.arrays import Array
from fewparts.reports.survey import render_survey_report
from fewparts.runners.streams import track_frames
from fewparts.tracking.tracker import LOW_CONFIDENCE_RATIO
from fewparts.utils.warning_log import WarningLog
from fewparts.video.quality import flag_quality_warnings
from fewparts.video.records import RecordingFrame

sys.path.append(str(REPOSITORY_DIRECTORY / "tests"))
from helpers import synthetic_intersection

_FPS_BY_TRACKING_DATASET = {"walkers": 7, "shoppers": 30}
_SPEED_TOLERANCE = 0.03  # Relative to the true speed.
_MEMORY_CHECKPOINT_FRAMES = (10_000, 100_000)
_SURVEY_CHECKPOINT_HOURS = (1, 24)
_SURVEY_FPS = 5
_SURVEY_FRAME_STRIDE = 5  # The survey uses one in this many frames of the highway clip.


def _detect_clip(model: fewparts.Model, dataset_name: str) -> Iterator[RecordingFrame]:
    """Yield the test clip's detections, down to the low confidence that the tracker uses."""
    min_confidence = LOW_CONFIDENCE_RATIO * model.threshold
    for frame in fewparts.watch(model, get_video_path(dataset_name), min_confidence):
        assert isinstance(frame, RecordingFrame)
        yield frame


def _collect_detections(model: fewparts.Model, dataset_name: str) -> list[RecordingFrame]:
    """Return the frames of `_detect_clip` without their pixels, which would fill the memory."""
    return [replace(frame, read_pixels=None) for frame in _detect_clip(model, dataset_name)]


def _make_zone_and_ground(image_shape: tuple[int, int]) -> tuple[Array, list[tuple[float, ...]]]:
    """Return a central zone, and ground points at ten pixels per meter."""
    height, width = image_shape
    corners = [(0, 0), (width, 0), (width, height), (0, height)]
    zone = np.array(corners) / 2 + (width / 4, height / 4)
    return zone, [(x, y, x / 10, y / 10) for x, y in corners]


def _count_detections(
    model: fewparts.Model,
    frames: Iterable[RecordingFrame],
    dataset_name: str,
    image_shape: tuple[int, int],
) -> fewparts.Counting:
    """Set up the stages that follow detection, with a line, a zone and speed measurement."""
    zone, ground_points = _make_zone_and_ground(image_shape)
    config = CountingConfig.from_options([COUNTING_LINES[dataset_name]], [zone], (), ground_points)
    tracked_frames = flag_quality_warnings(track_frames(frames, 1, model.threshold), WarningLog())
    return fewparts.Counting(tracked_frames, model.classes, config)


def _measure_tracking(dataset_name: str, seed: int) -> Row:
    """Return MOTA and IDF1 of our tracker, ByteTrack and OC-SORT, on the same detections."""
    model = load_model(f"video/{dataset_name}", seed=seed)
    frames = _collect_detections(model, dataset_name)
    ground_truth_path = get_video_path(dataset_name).with_suffix(".gt.txt")
    track_rows = [
        [frame.frame, track_id, *box]
        for frame in track_frames(frames, 1, model.threshold)
        for track_id, box in zip(frame.track_ids.tolist(), frame.found.xyxy.tolist(), strict=True)
    ]
    scores = call_baseline(
        "tracking.compute_mot_metrics", ground_truth_path=ground_truth_path, track_rows=track_rows
    )
    detections_by_frame = [
        np.column_stack([frame.found.xyxy, frame.found.confidence]).tolist() for frame in frames
    ]
    for function_name in ("tracking.evaluate_bytetrack", "tracking.evaluate_ocsort"):
        scores += call_baseline(
            function_name,
            ground_truth_path=ground_truth_path,
            detections_by_frame=detections_by_frame,
            fps=_FPS_BY_TRACKING_DATASET[dataset_name],
            confidence_threshold=model.threshold,
        )
    return dataset_name, seed, *scores


def _count_highway_crossings(seed: int) -> Row:
    model = load_model("video/highway", seed=seed)
    crossings = fewparts.count(model, get_video_path("highway"), [COUNTING_LINES["highway"]])
    directions = [crossing.direction for crossing in crossings]
    return seed, directions.count("down"), directions.count("up")


@cache_on_disk
def measure_synthetic_intersection() -> Row:
    """Train on one frame per three seconds of four minutes, and count on five other minutes."""
    rng = np.random.default_rng(0)
    fps = synthetic_intersection.FPS
    images = []
    labels = []
    training_frames = synthetic_intersection.simulate_traffic(seconds=240, seed=100)
    for frame in islice(training_frames, 22, None, 3 * fps):
        images.append(synthetic_intersection.render_frame(frame, rng))
        pairs = zip(frame.boxes, frame.vehicles, strict=True)
        labels.append([(*box, vehicle.class_name) for box, vehicle in pairs])
    model = fewparts.train(images, labels)

    vehicles: dict[synthetic_intersection.Vehicle, None] = {}  # An ordered set.

    def render_test_frames() -> Iterator[Array]:
        for frame in synthetic_intersection.simulate_traffic(seconds=300, seed=1):
            vehicles.update(dict.fromkeys(frame.vehicles))
            yield synthetic_intersection.render_frame(frame, rng)

    counting = fewparts.count(
        model,
        fewparts.Video(render_test_frames(), fps=fps),
        synthetic_intersection.COUNTING_LINES,
        ground=synthetic_intersection.GROUND_POINTS,
    )
    movement_accuracy, speed_errors = synthetic_intersection.evaluate_movements(
        vehicles, counting.updates()
    )
    absolute_errors = np.abs(speed_errors)
    return (
        len(images),
        len(vehicles),
        movement_accuracy,
        absolute_errors.mean(),
        np.mean(absolute_errors <= _SPEED_TOLERANCE),
    )


def _read_resident_megabytes() -> float:
    resident_page_count = int(Path("/proc/self/statm").read_text().split()[1])
    return resident_page_count * resource.getpagesize() / 2**20


@cache_on_disk
def measure_long_video_memory() -> list[float]:
    """Return the resident megabytes at each of `_MEMORY_CHECKPOINT_FRAMES` of one video file."""
    clip_path = get_video_path("highway")
    clip_frame_count, _ = read_video_length(clip_path)
    video_path = RESULT_DIRECTORY / "long.mp4"
    repeat_video(clip_path, video_path, max(_MEMORY_CHECKPOINT_FRAMES) // clip_frame_count + 1)
    counting = fewparts.count(
        load_model("video/highway"), video_path, [COUNTING_LINES["highway"]], roi=(0, 110, 320, 190)
    )
    return [
        _read_resident_megabytes()
        for frame, _ in counting.steps()
        if frame.frame in _MEMORY_CHECKPOINT_FRAMES
    ]


def _loop_frames(clip_frames: list[RecordingFrame], frame_count: int) -> Iterator[RecordingFrame]:
    """Repeat `clip_frames` at `_SURVEY_FPS`, with a discontinuity before each repetition."""
    for index in range(frame_count):
        clip_index = index % len(clip_frames)
        yield replace(
            clip_frames[clip_index],
            frame=index + 1,
            seconds=index / _SURVEY_FPS,
            duration=1 / _SURVEY_FPS,
            is_contiguous=clip_index > 0,
        )


@cache_on_disk
def measure_long_survey() -> list[Row]:
    """Loop the highway's detections, and return hours, objects, resident MB and report KB."""
    model = load_model("video/highway")
    clip_frames = list(islice(_detect_clip(model, "highway"), 0, None, _SURVEY_FRAME_STRIDE))
    hours_by_frame = {
        round(hours * 3600 * _SURVEY_FPS): hours for hours in _SURVEY_CHECKPOINT_HOURS
    }
    frames = _loop_frames(clip_frames, max(hours_by_frame))
    counting = _count_detections(model, frames, "highway", clip_frames[0].found.shape)
    report_sampler = ReportSampler(counting)
    rows: list[Row] = []
    for update in counting.updates():
        report_sampler.add_update(update)
        if update.moment and update.moment.frame in hours_by_frame:
            report_kilobytes = len(render_survey_report(counting, report_sampler)) / 1000
            hours = hours_by_frame[update.moment.frame]
            object_count = counting.overall.object_counts[0]
            rows.append((hours, object_count, _read_resident_megabytes(), report_kilobytes))
    return rows


def _measure_throughput(dataset_name: str) -> Row:
    """Return the frame rates of `fewparts.count` and of YOLO26n's network alone, on two cores."""
    model = load_model(f"video/{dataset_name}")
    frames = _collect_detections(model, dataset_name)
    image_shape = frames[0].found.shape
    zone, ground_points = _make_zone_and_ground(image_shape)

    def run_all_stages() -> None:
        video_path = get_video_path(dataset_name)
        lines = [COUNTING_LINES[dataset_name]]
        list(fewparts.count(model, video_path, lines, [zone], ground=ground_points))

    def run_stages_after_detection() -> None:
        list(_count_detections(model, frames, dataset_name, image_shape))

    with pin_to_cores(2):
        yolo_ms = min(
            call_baseline(
                "networks.measure_yolo_ms", image_shape=image_shape, thread_count=2
            ).values()
        )
        total_ms = measure_min_ms(run_all_stages, len(frames))
        after_detection_ms = measure_min_ms(run_stages_after_detection, len(frames))
    return (
        dataset_name,
        1000 / total_ms,
        1000 / yolo_ms,
        f"{yolo_ms / total_ms:.1f}×",
        f"{after_detection_ms / total_ms:.0%}",
    )


def run_benchmark() -> None:
    print_table(
        [f"MB after {frame_count:,} frames" for frame_count in _MEMORY_CHECKPOINT_FRAMES],
        [measure_long_video_memory()],
    )
    print_table(("hours", "objects", "MB", "report KB"), measure_long_survey())
    print_table(("highway seed", "down", "up"), map(_count_highway_crossings, SEEDS))
    print_table(
        ("clip", "seed", "MOTA", "IDF1", "ByteTrack MOTA", "IDF1", "OC-SORT MOTA", "IDF1"),
        [_measure_tracking(name, seed) for name in _FPS_BY_TRACKING_DATASET for seed in SEEDS],
    )
    print_table(
        (
            "training frames",
            "vehicles",
            "movement accuracy",
            "mean speed error",
            f"speeds within {_SPEED_TOLERANCE:.0%}",
        ),
        [measure_synthetic_intersection()],
    )
    print_table(
        ("two cores", "frames per second", "YOLO26n", "speedup", "time in tracking and counting"),
        map(_measure_throughput, COUNTING_LINES),
    )
