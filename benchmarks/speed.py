"""Compare latency with YOLO26n, MobileNetV3-small and the first release, on the same cores."""

from collections.abc import Iterator

import numpy as np
from harness.baseline_runner import call_baseline
from harness.commands import run_fewparts
from harness.datasets import (
    CLASSIFICATION_DATASETS,
    COUNTING_LINES,
    DETECTION_DATASETS,
    format_counting_line,
    get_image_paths,
    get_video_path,
    read_classification_dataset,
    read_detection_dataset,
    read_images,
)
from harness.models import compute_score, load_model, train_model
from harness.releases import FIRST_VERSION, check_out_release, train_release_model
from harness.tables import Row, compute_geometric_mean, print_table
from harness.timing import (
    AVX2_ENVIRONMENT,
    make_counting_worker,
    make_inference_worker,
    measure_classification_ms,
    measure_interleaved_ms,
    measure_min_ms,
    pin_to_cores,
)

_SMALL_MODEL_OPTIONS = ("--parts", 16)
_COMMAND_RUN_COUNT = 7


def _measure_detection(dataset_name: str) -> dict[str, float]:
    """Return one dataset's milliseconds per image and speedups, by column title."""
    dataset_id = f"frames/{dataset_name}"
    dataset = read_detection_dataset(dataset_name)
    image_paths = get_image_paths(dataset)
    models = [
        (train_model(dataset_id).model_path, {}),
        (train_model(dataset_id, *_SMALL_MODEL_OPTIONS).model_path, {}),
        (train_release_model(FIRST_VERSION, dataset_id), check_out_release(FIRST_VERSION)),
    ]
    workers = [
        make_inference_worker(model_path, image_paths, {**cpu_environment, **environment})
        for cpu_environment in ({}, AVX2_ENVIRONMENT)
        for model_path, environment in models
    ]
    image_shape = dataset.frames[0].shape
    with pin_to_cores(1):
        # YOLO runs in another environment and cannot be interleaved, so it is timed twice.
        yolo_before = call_baseline("networks.measure_yolo_ms", image_shape=image_shape)
        worker_ms = measure_interleaved_ms(workers)
        yolo_after = call_baseline("networks.measure_yolo_ms", image_shape=image_shape)
    default_ms, small_ms, release_ms, default_avx2_ms, small_avx2_ms, release_avx2_ms = worker_ms
    onnx_runtime_ms = min(yolo_before["onnx_runtime"], yolo_after["onnx_runtime"])
    openvino_ms = min(yolo_before["openvino"], yolo_after["openvino"])
    return {
        "ms": default_ms,
        "ONNX Runtime ms": onnx_runtime_ms,
        "OpenVINO ms": openvino_ms,
        "speedup over the faster": min(onnx_runtime_ms, openvino_ms) / default_ms,
        f"speedup over {FIRST_VERSION}": release_ms / default_ms,
        "with AVX2": release_avx2_ms / default_avx2_ms,
        f"--parts 16: speedup over {FIRST_VERSION}": release_ms / small_ms,
        "--parts 16: with AVX2": release_avx2_ms / small_avx2_ms,
    }


def _print_detection_tables() -> None:
    results = {name: _measure_detection(name) for name in DETECTION_DATASETS}
    titles = list(results[DETECTION_DATASETS[0]])
    results["geometric mean"] = {
        title: compute_geometric_mean([result[title] for result in results.values()])
        for title in titles
    }
    print_table(
        ("dataset", *titles), [(name, *result.values()) for name, result in results.items()]
    )

    small_model_scores = [
        compute_score(
            load_model(f"frames/{name}", *_SMALL_MODEL_OPTIONS), read_detection_dataset(name)
        )
        for name in DETECTION_DATASETS
    ]
    print_table(("mAP50 of --parts 16",), [[np.mean(small_model_scores)]])


def _make_speedup_row(title: str, current_seconds: float, release_seconds: float) -> Row:
    return title, current_seconds, release_seconds, f"{release_seconds / current_seconds:.2f}×"


def _compare_command(title: str, dataset_id: str, command: str, *arguments: object) -> Row:
    """Time a command of the working tree and of the first release, each with its own model."""
    current_model_path = train_model(dataset_id).model_path
    release_model_path = train_release_model(FIRST_VERSION, dataset_id)
    environment = check_out_release(FIRST_VERSION)
    current_seconds = []
    release_seconds = []
    for _ in range(_COMMAND_RUN_COUNT):
        current_seconds.append(run_fewparts(command, current_model_path, *arguments).seconds)
        release_seconds.append(
            run_fewparts(command, release_model_path, *arguments, environment=environment).seconds
        )
    return _make_speedup_row(title, min(current_seconds), min(release_seconds))


def _compare_count_function(dataset_name: str) -> Row:
    dataset_id = f"video/{dataset_name}"
    release_model_path = train_release_model(FIRST_VERSION, dataset_id)
    workers = [
        make_counting_worker(train_model(dataset_id).model_path, dataset_name),
        make_counting_worker(release_model_path, dataset_name, check_out_release(FIRST_VERSION)),
    ]
    current_ms, release_ms = measure_interleaved_ms(workers, pass_count=4, core_count=2)
    title = f"`fewparts.count`, {dataset_name}"
    return _make_speedup_row(title, current_ms / 1000, release_ms / 1000)


def _iter_command_rows() -> Iterator[Row]:
    image_path = get_image_paths(read_detection_dataset("thermal"))[0]
    yield _compare_command("`detect`, one image", "frames/thermal", "detect", image_path)
    for name in COUNTING_LINES:
        arguments = (get_video_path(name), "--line", format_counting_line(name))
        yield _compare_command(f"`count`, {name}", f"video/{name}", "count", *arguments)
        yield _compare_count_function(name)


def _measure_classification(dataset_name: str) -> Row:
    model = load_model(f"crops/{dataset_name}")
    crops = read_images(read_classification_dataset(dataset_name))
    with pin_to_cores(1):
        mobilenet_ms = min(call_baseline("networks.measure_mobilenet_ms").values())
        batched_ms = measure_classification_ms(model, crops, pass_count=10)
        unbatched_ms = measure_min_ms(
            lambda: [model.classify([crop]) for crop in crops], len(crops)
        )
    speedup = f"{mobilenet_ms / batched_ms:.1f}×"
    return dataset_name, batched_ms, mobilenet_ms, speedup, unbatched_ms


def run_benchmark() -> None:
    _print_detection_tables()
    with pin_to_cores(2):
        print_table(("two cores", "s", f"{FIRST_VERSION} s", "speedup"), _iter_command_rows())
    print_table(
        ("dataset", "ms", "MobileNetV3-small at 128, ms", "speedup", "ms at one crop per call"),
        map(_measure_classification, CLASSIFICATION_DATASETS),
    )
