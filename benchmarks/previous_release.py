"""Compare the working tree's speed and outputs with the previous release's, on the same core.

These environment variables select what is measured. An empty value skips that measurement.

    FEWPARTS_PREVIOUS_TRAIN    Comma-separated datasets to train on (default: frames/cells).
    FEWPARTS_PREVIOUS_DETECT   Comma-separated datasets to detect on (default: frames/cells). The
                               first one also supplies the image for the start-up time.
    FEWPARTS_PREVIOUS_COUNT    Comma-separated datasets to count on (default: video/highway).

These save time, by reusing the previous release's files:

    FEWPARTS_PREVIOUS_CHECKOUT  A checkout of it, whose kernels may be compiled already.
    FEWPARTS_PREVIOUS_MODELS    A directory of its default models, such as frames-cells.fewparts.

For detection and counting, both versions load the same model file, which the release trained.
"""

import contextlib
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.cache import make_file_stem
from harness.commands import Environment, run_fewparts
from harness.datasets import (
    COUNTING_LINES,
    format_counting_line,
    get_image_paths,
    get_split_path,
    get_video_path,
)
from harness.paths import DATA_DIRECTORY, RESULT_DIRECTORY, WORKER_DIRECTORY
from harness.releases import PREVIOUS_VERSION, check_out_release, train_release_model
from harness.tables import Row, print_table
from harness.timing import make_inference_worker, measure_interleaved_ms, pin_to_cores

import fewparts

_STARTUP_RUN_COUNT = 9
_COUNTING_RUN_COUNT = 3


@dataclass(frozen=True)
class Version:
    """One of the two versions of fewparts that are compared."""

    name: str
    source_directory: Path

    @property
    def environment(self) -> Environment:
        return {"PYTHONPATH": str(self.source_directory)}

    def get_model_path(self, *key: object) -> Path:
        """Return the path at which this section stores a model that this version trains."""
        return RESULT_DIRECTORY / f"{make_file_stem('previous', self.name, *key)}.fewparts"


def _find_release_source() -> Path:
    checkout = os.environ.get("FEWPARTS_PREVIOUS_CHECKOUT")
    if not checkout:
        return Path(check_out_release(PREVIOUS_VERSION)["PYTHONPATH"])
    source_directory = Path(checkout).resolve() / "src"
    # Without this check, Python would import the working tree and compare it with itself.
    if not (source_directory / "fewparts").is_dir():
        sys.exit(f"FEWPARTS_PREVIOUS_CHECKOUT must contain src/fewparts, got {checkout!r}")
    return source_directory


def _read_dataset_ids(variable: str, default: str, allowed_ids: list[str]) -> list[str]:
    dataset_ids = os.environ.get(variable, default).replace(",", " ").split()
    for dataset_id in dataset_ids:
        if dataset_id not in allowed_ids:
            sys.exit(f"{variable} must list some of {', '.join(allowed_ids)}; got {dataset_id!r}")
    return dataset_ids


def _list_dataset_ids(pattern: str) -> list[str]:
    """Return the datasets that have a file or directory matching the glob `pattern`."""
    paths = sorted(DATA_DIRECTORY.glob(pattern))
    return [str(path.parent.relative_to(DATA_DIRECTORY)) for path in paths]


def _get_test_images(dataset_id: str) -> list[Path]:
    return get_image_paths(fewparts.read_labels(get_split_path(dataset_id, "test")))


def _make_row(title: str, release_time: float, current_time: float, outputs: str) -> Row:
    return title, release_time, current_time, f"{current_time / release_time:.3f}", outputs


def _get_child_cpu_seconds() -> float:
    """Return the total CPU seconds of the child processes that have been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass(frozen=True)
class ReleaseComparison:
    """Measures two versions. Each `compare_` method returns one table row."""

    release: Version
    current: Version

    @property
    def versions(self) -> tuple[Version, Version]:
        return self.release, self.current

    def compare_training(self, dataset_id: str) -> Row:
        """Compare the CPU seconds of `train`, and the outputs of the two trained models."""
        self._train_concurrently(dataset_id, "--effort", "quick")  # Compiles the kernels.
        start_time = time.time()
        with pin_to_cores(1):
            release_seconds, current_seconds = self._train_concurrently(dataset_id)
            if self._has_compiled_since(start_time):  # Those times include compilation.
                release_seconds, current_seconds = self._train_concurrently(dataset_id)
        outputs = self._compare_outputs(
            dataset_id,
            self.release.get_model_path(dataset_id),
            self.current.get_model_path(dataset_id),
        )
        return _make_row(f"`train`, {dataset_id}, CPU s", release_seconds, current_seconds, outputs)

    def compare_detection(self, dataset_id: str) -> Row:
        """Compare the milliseconds per image of `model.detect`, and its outputs."""
        model_path = self._prepare_release_model(dataset_id)
        outputs = self._compare_outputs(dataset_id, model_path, model_path)
        image_paths = _get_test_images(dataset_id)
        release_ms, current_ms = measure_interleaved_ms(
            [
                make_inference_worker(model_path, image_paths, version.environment)
                for version in self.versions
            ]
        )
        title = f"`model.detect`, {dataset_id}, ms per image"
        return _make_row(title, release_ms, current_ms, outputs)

    def compare_startup(self, dataset_id: str) -> Row:
        """Compare the seconds of `detect` on one image, with compiled kernels."""
        model_path = self._prepare_release_model(dataset_id)
        arguments = ("detect", model_path, _get_test_images(dataset_id)[0])
        return self._compare_command("`detect`, one image, s", arguments, _STARTUP_RUN_COUNT)

    def compare_counting(self, dataset_id: str) -> Row:
        """Compare the seconds of `count` on the test clip, and its outputs."""
        model_path = self._prepare_release_model(dataset_id)
        name = dataset_id.removeprefix("video/")
        line = format_counting_line(name)
        arguments = ("count", model_path, get_video_path(name), "--line", line, "--json")
        return self._compare_command(f"`count`, {dataset_id}, s", arguments, _COUNTING_RUN_COUNT)

    def _train_concurrently(self, dataset_id: str, *options: str) -> list[float]:
        """Train with both versions at the same time, and return the CPU seconds of each.

        Training is too slow to repeat. On one core, the scheduler alternates the two processes
        every few milliseconds, so a drift in the host's speed affects both alike.
        """
        with contextlib.ExitStack() as stack:
            log_file = stack.enter_context((RESULT_DIRECTORY / "previous.log").open("a"))
            processes = []
            for version in self.versions:
                command = [sys.executable, "-m", "fewparts", "train", *options]
                command += [str(get_split_path(dataset_id, "train"))]
                command += ["-o", str(version.get_model_path(dataset_id, *options))]
                process = subprocess.Popen(
                    command,
                    env={**os.environ, **version.environment},
                    stdout=log_file,
                    stderr=log_file,
                )
                processes.append(stack.enter_context(process))
            cpu_seconds = []
            for version, process in zip(self.versions, processes, strict=True):
                earlier_seconds = _get_child_cpu_seconds()
                if process.wait():
                    raise RuntimeError(f"training with {version.name} failed; see {log_file.name}")
                cpu_seconds.append(_get_child_cpu_seconds() - earlier_seconds)
        return cpu_seconds

    def _has_compiled_since(self, timestamp: float) -> bool:
        """Return whether numba has cached a kernel of either version after `timestamp`."""
        for version in self.versions:
            cache_directory = Path(os.environ.get("NUMBA_CACHE_DIR") or version.source_directory)
            if any(path.stat().st_mtime > timestamp for path in cache_directory.rglob("*.nbc")):
                return True
        return False

    def _prepare_release_model(self, dataset_id: str) -> Path:
        """Return a default model that the release trained, and train one only if there is none."""
        candidate_paths = [self.release.get_model_path(dataset_id)]
        if model_directory := os.environ.get("FEWPARTS_PREVIOUS_MODELS"):
            candidate_paths.append(Path(model_directory, f"{make_file_stem(dataset_id)}.fewparts"))
        for path in candidate_paths:
            if path.exists():
                return path
        return train_release_model(PREVIOUS_VERSION, dataset_id)

    def _compare_outputs(
        self, dataset_id: str, release_model_path: Path, current_model_path: Path
    ) -> str:
        """Run each version's model on every test image, and describe the bitwise differences."""
        task = "classify" if dataset_id.startswith("crops/") else "detect"
        image_paths = _get_test_images(dataset_id)

        def hash_outputs(version: Version, model_path: Path) -> list[str]:
            script_path = WORKER_DIRECTORY / "hash_outputs.py"
            return subprocess.check_output(
                [sys.executable, script_path, task, model_path, *image_paths],
                env={**os.environ, **version.environment},
                text=True,
            ).split()

        hash_pairs = zip(
            hash_outputs(self.release, release_model_path),
            hash_outputs(self.current, current_model_path),
            strict=True,
        )
        mismatch_count = sum(expected != actual for expected, actual in hash_pairs)
        if mismatch_count:
            return f"DIFFERENT on {mismatch_count} of {len(image_paths)} images"
        return f"identical on {len(image_paths)} images"

    def _compare_command(self, title: str, arguments: tuple[object, ...], run_count: int) -> Row:
        """Compare a command's standard output, and its minimum seconds over alternating runs."""
        # These untimed runs also compile the kernels.
        expected, actual = (
            run_fewparts(*arguments, environment=version.environment).stdout
            for version in self.versions
        )
        seconds_by_version: dict[Version, list[float]] = {version: [] for version in self.versions}
        with pin_to_cores(1):
            for _ in range(run_count):
                for version, seconds in seconds_by_version.items():
                    result = run_fewparts(*arguments, environment=version.environment)
                    seconds.append(result.seconds)
        release_seconds, current_seconds = map(min, seconds_by_version.values())
        outputs = "identical" if actual == expected else "DIFFERENT"
        return _make_row(title, release_seconds, current_seconds, outputs)


def _iter_rows(comparison: ReleaseComparison) -> Iterator[Row]:
    image_ids = _list_dataset_ids("frames/*/train.json")
    crop_ids = _list_dataset_ids("crops/*/train")
    video_ids = [f"video/{name}" for name in COUNTING_LINES]
    training_ids = _read_dataset_ids(
        "FEWPARTS_PREVIOUS_TRAIN", "frames/cells", image_ids + crop_ids
    )
    detection_ids = _read_dataset_ids("FEWPARTS_PREVIOUS_DETECT", "frames/cells", image_ids)
    counting_ids = _read_dataset_ids("FEWPARTS_PREVIOUS_COUNT", "video/highway", video_ids)
    yield from map(comparison.compare_training, training_ids)
    yield from map(comparison.compare_detection, detection_ids)
    yield from map(comparison.compare_startup, detection_ids[:1])
    yield from map(comparison.compare_counting, counting_ids)


def run_benchmark() -> None:
    comparison = ReleaseComparison(
        release=Version(PREVIOUS_VERSION, _find_release_source()),
        current=Version("working-tree", Path(fewparts.__file__).parents[1]),
    )
    header = ("one core", f"release {PREVIOUS_VERSION}", "working tree", "time ratio", "outputs")
    print_table(header, _iter_rows(comparison))
