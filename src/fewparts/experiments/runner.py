"""Run a study: load the crops, cross-validate every trial, and measure its latency."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from fewparts.config import TrainingConfig
from fewparts.datasets.loading import read_labels
from fewparts.datasets.types import ClassificationDataset, DetectionDataset
from fewparts.errors import Cancelled, InputError
from fewparts.experiments.folds import FoldResult, PyramidLoader, assign_contiguous_folds, run_fold
from fewparts.experiments.grid import ExperimentGrid, Trial, select_grid
from fewparts.experiments.results import Study, StudyRow
from fewparts.images.reading import read_image
from fewparts.inference.classifiers import Classifier
from fewparts.inference.scale_selection import ScaleSelector
from fewparts.io.files import PathLike
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.summary import Summary
from fewparts.training.copy_paste import extract_crops
from fewparts.training.image_cache import ImageCache
from fewparts.utils.parallel import parallel_map
from fewparts.utils.progress import ProgressTracker, show_progress
from fewparts.utils.timing import measure_median_milliseconds

_MAX_TIMED_CROPS = 12  # More crops give a steadier latency, but every trial classifies them all.


def study(
    data: PathLike | ClassificationDataset | DetectionDataset,
    *,
    quick: bool = False,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Study:
    """Cross-validate Nowak and Jurie's count transforms, part selectors and strategies.

    The codebook, the thresholds and the selection are all learned within each fold.

    Args:
        data: A path to labels, whose training split is used, or a dataset from
            `fewparts.read_labels`. Labeled boxes are cut out as crops.
        quick: Use 4 folds, 1,000 parts and up to 360 crops, instead of 10, 4,000 and 1,500.
        seed: The random seed, 0 or more.
        threads: The maximum number of folds that run at once. By default, one per core.
        progress: Whether to report progress on standard error. By default, only in a terminal.

    Returns:
        The result of each configuration, with methods to write the table and the report.

    Raises:
        InputError: `seed` is negative, or the data lacks two classes with two crops each.
    """
    if seed < 0:
        raise InputError(f"seed is {seed}; choose 0 or more")
    if not isinstance(data, ClassificationDataset | DetectionDataset):
        data = read_labels(data, split="train")
    dataset = data if isinstance(data, ClassificationDataset) else extract_crops(data)
    with threadpool_limits(1), show_progress(progress) as progress_callback:
        return _run_study(
            dataset, select_grid(quick=quick), seed, threads, ProgressTracker(progress_callback)
        )


def _run_study(
    dataset: ClassificationDataset,
    grid: ExperimentGrid,
    seed: int,
    thread_count: int | None,
    progress: ProgressTracker,
) -> Study:
    crop_indices = _subsample_crops(dataset.class_ids, grid)
    loaded_images = ImageCache().load_images(
        [dataset.images[index] for index in crop_indices], None, thread_count, progress
    )
    crop_indices = crop_indices[loaded_images.readable_indices]
    present_ids, class_ids = np.unique(dataset.class_ids[crop_indices], return_inverse=True)
    classes = tuple(dataset.classes[class_id] for class_id in present_ids)
    min_class_size = int(np.bincount(class_ids).min())
    if len(classes) < 2 or min_class_size < 2:
        raise InputError(
            f"{dataset.name}: a study needs at least two classes, and two crops of every class; "
            "add more crops"
        )
    grid = replace(grid, fold_count=min(grid.fold_count, min_class_size))
    on_progress = progress.start_stage(
        "Cross-validating", 0.92, grid.fold_count * grid.progress_steps_per_fold
    )
    folds = _cross_validate(loaded_images.loaders, class_ids, grid, seed, thread_count, on_progress)

    on_progress = progress.start_stage("Timing", 0.04, len(grid.trials))
    timed_indices = crop_indices[:: len(crop_indices) // _MAX_TIMED_CROPS + 1]
    timed_crops = [read_image(dataset.images[index]) for index in timed_indices]
    rows = []
    for trial in grid.trials:
        latency_ms = _measure_latency(classes, folds[0].classifiers[trial], timed_crops)
        rows.append(_summarize_trial(trial, folds, latency_ms))
        on_progress()
    return Study(
        classes=classes,
        crop_count=len(class_ids),
        grid=grid,
        rows=tuple(rows),
        codebook=folds[0].codebook,
    )


def _subsample_crops(class_ids: Array, grid: ExperimentGrid) -> Array:
    """Return the indices of evenly spaced crops of each class, up to the same number per class."""
    class_members = [np.flatnonzero(class_ids == class_id) for class_id in np.unique(class_ids)]
    max_class_size = max(grid.max_crop_count // len(class_members), grid.fold_count)
    return np.concatenate(
        [
            members[np.linspace(0, len(members) - 1, min(max_class_size, len(members))).astype(int)]
            for members in class_members
        ]
    )


def _cross_validate(
    crop_loaders: Sequence[PyramidLoader],
    class_ids: Array,
    grid: ExperimentGrid,
    seed: int,
    thread_count: int | None,
    on_progress: Callable[[], None],
) -> list[FoldResult]:
    """Run the folds in parallel. Only the first keeps its classifiers, to save memory."""
    fold_indices = assign_contiguous_folds(class_ids, grid.fold_count)
    stop_event = threading.Event()

    def report_progress() -> None:
        if stop_event.is_set():  # After an error or Ctrl-C, abandon the folds that still run.
            raise Cancelled
        on_progress()

    def run_indexed_fold(fold_index: int) -> FoldResult:
        is_training = fold_indices != fold_index
        result = run_fold(crop_loaders, class_ids, is_training, grid, seed, report_progress)
        return result if fold_index == 0 else replace(result, classifiers={})

    return list(
        parallel_map(run_indexed_fold, range(grid.fold_count), thread_count, on_exit=stop_event.set)
    )


def _measure_latency(classes: tuple[str, ...], classifier: Classifier, crops: list[Array]) -> float:
    """Return the median milliseconds that `Model.classify` takes for one crop on one thread."""
    empty_summary = Summary(TrainingConfig(), 0, 0, (), (), (), ())
    model = Model(classes, classifier, ScaleSelector(), empty_summary)
    return measure_median_milliseconds(lambda crop: model.classify([crop], threads=1), crops)


def _summarize_trial(trial: Trial, folds: Sequence[FoldResult], latency_ms: float) -> StudyRow:
    recalls = np.array([fold.mean_recalls[trial] for fold in folds])
    mean_part_count = np.mean([fold.mean_part_counts[trial] for fold in folds])
    standard_error = recalls.std(ddof=1) / len(folds) ** 0.5
    return StudyRow(
        transform=trial.transform,
        selector=trial.selector,
        strategy=trial.strategy,
        parts=trial.part_budget,
        matched=round(float(mean_part_count), 1),
        accuracy=float(np.round(recalls.mean(), 4)),
        error=float(np.round(standard_error, 4)),
        ms=float(np.round(latency_ms, 4)),
    )
