"""Time functions and worker processes on pinned cores.

Other load on the host can only add time, so each measurement is the minimum of several passes.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import fewparts
from fewparts.kernels.arrays import Array
from harness.commands import Environment
from harness.datasets import format_counting_line, get_video_path, select_timed_images
from harness.paths import WORKER_DIRECTORY

# Makes numba compile for AVX2 alone, even on a processor with AVX-512 or VNNI.
AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt",
}


@contextlib.contextmanager
def pin_to_cores(core_count: int) -> Iterator[None]:
    """Restrict this thread, and the threads and processes that it starts, to `core_count` cores."""
    allowed_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed_cores)[-core_count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed_cores)


def measure_min_ms(
    function: Callable[[], object], item_count: int = 1, pass_count: int = 4
) -> float:
    """Return the milliseconds of the fastest of `pass_count` calls, divided by `item_count`."""
    pass_seconds = []
    for _ in range(pass_count):
        start_time = time.perf_counter()
        function()
        pass_seconds.append(time.perf_counter() - start_time)
    return 1000 * min(pass_seconds) / item_count


def measure_detection_ms(
    model: fewparts.Model, images: Sequence[Array], pass_count: int = 4
) -> float:
    """Return the milliseconds per image of `model.detect`."""
    return measure_min_ms(
        lambda: [model.detect(image) for image in images], len(images), pass_count
    )


def measure_classification_ms(
    model: fewparts.Model, crops: Sequence[Array], pass_count: int = 4
) -> float:
    """Return the milliseconds per crop of one `model.classify` call on all of `crops`."""
    return measure_min_ms(lambda: model.classify(crops), len(crops), pass_count)


@dataclass(frozen=True)
class TimingWorker:
    """A process that runs one pass over its items for each line on its standard input.

    After each pass it prints one line: a JSON list of the milliseconds of each item.
    """

    command: Sequence[str | Path]
    environment: Environment | None = None


def make_inference_worker(
    model_path: Path, image_paths: list[Path], environment: Environment | None = None
) -> TimingWorker:
    """Return a worker that times a model file, or a native export, on a subset of the images."""
    script_path = WORKER_DIRECTORY / "time_inference.py"
    return TimingWorker(
        [sys.executable, script_path, model_path, *select_timed_images(image_paths)], environment
    )


def make_counting_worker(
    model_path: Path, dataset_name: str, environment: Environment | None = None
) -> TimingWorker:
    """Return a worker that times `fewparts.count` on a video dataset's test clip."""
    command: list[str | Path] = [sys.executable, WORKER_DIRECTORY / "time_counting.py", model_path]
    command += [get_video_path(dataset_name), format_counting_line(dataset_name)]
    return TimingWorker(command, environment)


def _run_pass(process: subprocess.Popen[str]) -> list[float]:
    assert process.stdout is not None
    print(file=process.stdin, flush=True)
    line = process.stdout.readline()
    if not line:
        raise RuntimeError(f"timing worker exited with status {process.wait()}")
    return json.loads(line)


def measure_interleaved_ms(
    workers: Sequence[TimingWorker], pass_count: int = 7, core_count: int = 1
) -> list[float]:
    """Return each worker's mean over its items of the item's minimum milliseconds.

    The workers alternate passes on the same cores, so a drift in the host's speed affects all of
    them alike.
    """
    with pin_to_cores(core_count), contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(
                    worker.command,
                    env={**os.environ, **(worker.environment or {})},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for worker in workers
        ]
        passes_by_worker: list[list[list[float]]] = [[] for _ in workers]
        for _ in range(pass_count):
            for process, passes in zip(processes, passes_by_worker, strict=True):
                passes.append(_run_pass(process))
    return [float(np.min(passes, axis=0).mean()) for passes in passes_by_worker]
