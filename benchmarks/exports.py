"""Check that exported models print the same detections as Python, and measure their cost."""

import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness.commands import run_fewparts
from harness.datasets import (
    DETECTION_DATASETS,
    get_image_paths,
    read_detection_dataset,
    select_timed_images,
)
from harness.models import train_model
from harness.paths import RESULT_DIRECTORY, WORKER_DIRECTORY
from harness.tables import Row, print_table
from harness.timing import (
    AVX2_ENVIRONMENT,
    TimingWorker,
    make_inference_worker,
    measure_interleaved_ms,
    pin_to_cores,
)
from PIL import Image


@dataclass(frozen=True)
class Platform:
    """A way to run the example program of one export target."""

    target: str
    command: tuple[str, ...]
    image_stride: int = 1


_EMULATED_IMAGE_STRIDE = 8  # An emulator is too slow to run every image.
_QEMU_ARM64 = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
_PLATFORMS = (
    Platform("x86-64", ("./example",)),
    Platform("x86-64", ("qemu-x86_64", "-cpu", "Haswell", "./example"), _EMULATED_IMAGE_STRIDE),
    Platform("arm64", (*_QEMU_ARM64, "-cpu", "cortex-a72", "./example"), _EMULATED_IMAGE_STRIDE),
    Platform("arm64", (*_QEMU_ARM64, "-cpu", "cortex-a76", "./example"), _EMULATED_IMAGE_STRIDE),
    Platform("wasm", ("node", "example.mjs")),
)
_STARTUP_RUN_COUNT = 9


def _run_program(directory: Path, *command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)


def _build_exports(model_path: Path, output_directory: Path) -> None:
    """Export to one subdirectory per target, and compile the native example programs."""
    for target in dict.fromkeys(platform.target for platform in _PLATFORMS):
        target_directory = output_directory / target
        run_fewparts(
            "export", model_path, "-o", target_directory, "--target", target, "--overwrite"
        )
        if target != "wasm":
            _run_program(target_directory, "make")


def _convert_to_netpbm(image_paths: list[Path], output_directory: Path) -> list[Path]:
    """Copy the images in the only format that the example programs read."""
    output_paths = [output_directory / f"{index:03}.ppm" for index in range(len(image_paths))]
    for image_path, output_path in zip(image_paths, output_paths, strict=True):
        Image.open(image_path).save(output_path)
    return output_paths


def _count_matching_platforms(
    model_path: Path, export_directory: Path, image_paths: list[Path]
) -> int:
    """Return the number of platforms that print the same CSV as `fewparts detect`."""
    python_lines = run_fewparts("detect", model_path, *image_paths, "--fresh").stdout.splitlines()
    match_count = 0
    for platform in _PLATFORMS:
        selected_paths = image_paths[:: platform.image_stride]
        prefixes = ("image,", *map(str, selected_paths))  # The header, and those images' rows.
        expected_lines = [line for line in python_lines if line.startswith(prefixes)]
        result = _run_program(
            export_directory / platform.target, *platform.command, *selected_paths
        )
        if result.stdout.splitlines() == expected_lines:
            match_count += 1
    return match_count


def _measure_startup_ms(native_directory: Path, image_path: Path) -> float:
    """Return the median milliseconds from start to exit of the C example on one image."""
    run_ms = []
    with pin_to_cores(1):
        for _ in range(_STARTUP_RUN_COUNT):
            start_time = time.perf_counter()
            _run_program(native_directory, "./example", image_path)
            run_ms.append(1000 * (time.perf_counter() - start_time))
    return float(np.median(run_ms))


def _measure_resident_megabytes(native_directory: Path, image_path: Path) -> float:
    result = _run_program(native_directory, "/usr/bin/time", "-f%M", "./example", image_path)
    return int(result.stderr) / 1000


def _measure_exports(dataset_name: str) -> Row:
    model_path = train_model(f"frames/{dataset_name}").model_path
    export_directory = RESULT_DIRECTORY / f"export-{dataset_name}"
    _build_exports(model_path, export_directory)
    image_paths = get_image_paths(read_detection_dataset(dataset_name))
    netpbm_paths = _convert_to_netpbm(image_paths, export_directory)
    match_count = _count_matching_platforms(model_path, export_directory, netpbm_paths)

    native_directory = export_directory / "x86-64"
    wasm_arguments = (export_directory / "wasm", *select_timed_images(netpbm_paths))
    workers = [
        make_inference_worker(model_path, image_paths),
        make_inference_worker(native_directory, image_paths),
        make_inference_worker(model_path, image_paths, AVX2_ENVIRONMENT),
        TimingWorker(["node", WORKER_DIRECTORY / "time_wasm.mjs", *wasm_arguments]),
    ]
    python_ms, library_ms, avx2_ms, wasm_ms = measure_interleaved_ms(workers, pass_count=5)
    return (
        dataset_name,
        f"{match_count} of {len(_PLATFORMS)}",
        (native_directory / "libfewparts.so").stat().st_size / 1e6,
        _measure_startup_ms(native_directory, netpbm_paths[0]),
        _measure_resident_megabytes(native_directory, netpbm_paths[0]),
        library_ms / python_ms,
        wasm_ms / avx2_ms,
    )


def run_benchmark() -> None:
    header = (
        "dataset",
        "platforms with identical output",
        "library MB",
        "ms from start to exit",
        "resident MB",
        "time, library / Python",
        "time, wasm / AVX2",
    )
    print_table(header, map(_measure_exports, DETECTION_DATASETS))
