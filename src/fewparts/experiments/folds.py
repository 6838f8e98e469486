"""Run one cross-validation fold: learn a codebook, then train and validate every trial."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from fewparts.config import SelectorName, StrategyName, TrainingConfig, TransformName
from fewparts.estimators.codebook import count_part_matches, learn_mean_shift_codebook
from fewparts.estimators.information import compute_class_weights, compute_mutual_information
from fewparts.experiments.grid import DEFAULT_METHOD, ExperimentGrid, Trial
from fewparts.inference.classifiers import Classifier, extract_full_image_samples
from fewparts.inference.classifiers.template_matching import SAMPLING_PATTERN
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import Pyramid
from fewparts.papers.class_tree import fit_count_transform, grow_class_tree
from fewparts.training.augmentation import MAX_ROTATION_RADIANS
from fewparts.training.classifiers.crops import EnsembleTrainer
from fewparts.training.presets import TRAINING_PRESETS
from fewparts.utils.progress import ProgressTracker

type PyramidLoader = Callable[[], Pyramid]


@dataclass(frozen=True, eq=False, kw_only=True)
class CodebookStatistics:
    """One fold's codebook, with statistics from that fold's training crops.

    Attributes:
        parts: (part_count, 8, 8) int8 parts.
        mean_match_counts: Each part's mean number of matches per crop.
        thresholds: Each part's count threshold under binAuto.
        information_bits: Each part's mutual information with the class, at its threshold.
    """

    parts: Array
    mean_match_counts: Array
    thresholds: Array
    information_bits: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldResult:
    """The outcome of one fold, by trial.

    Attributes:
        mean_recalls: The mean per-class recall on the fold's validation crops.
        mean_part_counts: The mean number of distinct parts that are matched against a crop.
        classifiers: The trained classifiers.
        codebook: The codebook that all trials of the paper's method share.
    """

    mean_recalls: dict[Trial, float]
    mean_part_counts: dict[Trial, float]
    classifiers: dict[Trial, Classifier]
    codebook: CodebookStatistics


def assign_contiguous_folds(class_ids: Array, fold_count: int) -> Array:
    """Return each crop's fold index, such that a fold is a contiguous run within each class.

    Consecutive crops are often near-duplicates, which random folds would leak into validation.
    """
    fold_indices = np.empty(len(class_ids), int)
    for class_id in np.unique(class_ids):
        is_member = class_ids == class_id
        member_count = is_member.sum()
        fold_indices[is_member] = np.arange(member_count) * fold_count // member_count
    return fold_indices


def _rescale_progress(
    on_progress: Callable[[], None], call_count: int, step_count: int
) -> Callable[[], None]:
    """Return a callback that calls `on_progress` `step_count` times over `call_count` calls."""
    calls_made = 0

    def report_progress() -> None:
        nonlocal calls_made
        steps_reported = calls_made * step_count // call_count
        calls_made += 1
        for _ in range(steps_reported, calls_made * step_count // call_count):
            on_progress()

    return report_progress


def run_fold(
    crop_loaders: Sequence[PyramidLoader],
    class_ids: Array,
    is_training: Array,
    grid: ExperimentGrid,
    seed: int,
    on_progress: Callable[[], None],
) -> FoldResult:
    """Train every trial of `grid` on some crops and validate it on the others, on one thread.

    Args:
        crop_loaders: For each crop, a function that returns its image pyramid.
        class_ids: (crop_count,) class of each crop.
        is_training: (crop_count,) mask of the training crops.
        grid: The trials and the size of the codebook.
        seed: The random seed.
        on_progress: Called up to `grid.progress_steps_per_fold` times.
    """
    rng = np.random.default_rng(seed)
    training_ids = class_ids[is_training]
    validation_ids = class_ids[~is_training]
    steps_per_stage = len(grid.trials) // 2
    samples = extract_full_image_samples(SAMPLING_PATTERN, (load() for load in crop_loaders))
    parts = learn_mean_shift_codebook(
        samples[is_training],
        grid.codebook_size,
        rng,
        _rescale_progress(on_progress, grid.codebook_size, steps_per_stage),
    )
    counts = count_part_matches(
        samples, parts, 1, _rescale_progress(on_progress, len(samples), steps_per_stage)
    )
    fit_transform = functools.cache(
        lambda method: fit_count_transform(counts[is_training], training_ids, method)
    )

    mean_recalls = {}
    mean_part_counts = {}
    classifiers: dict[Trial, Classifier] = {}
    for trial in grid.trials:
        if trial.strategy == DEFAULT_METHOD:
            training_loaders = [
                crop_loaders[index] for index in np.flatnonzero(is_training).tolist()
            ]
            classifier = _train_default_classifier(
                training_loaders, training_ids, trial.part_budget, rng
            )
            predicted_ids = [
                _predict_class_id(classifier, crop_loaders[index]())
                for index in np.flatnonzero(~is_training).tolist()
            ]
            classifiers[trial] = classifier
            mean_part_counts[trial] = float(trial.part_budget)
        else:
            config = TrainingConfig(
                seed=seed,
                transform=cast(TransformName, trial.transform),
                selector=cast(SelectorName, trial.selector),
                strategy=cast(StrategyName, trial.strategy),
                parts=trial.part_budget,
            )
            tree = grow_class_tree(parts, fit_transform, training_ids, config)
            predicted_ids = [tree.classify_counts(row) for row in counts[~is_training]]
            classifiers[trial] = tree
            mean_part_counts[trial] = tree.mean_part_count
        recalls = compute_class_weights(validation_ids) @ (validation_ids == predicted_ids)
        mean_recalls[trial] = float(recalls.mean())
        on_progress()

    binarizer, is_present = fit_transform("binAuto")
    information_nats = compute_mutual_information(is_present, compute_class_weights(training_ids))
    return FoldResult(
        mean_recalls=mean_recalls,
        mean_part_counts=mean_part_counts,
        classifiers=classifiers,
        codebook=CodebookStatistics(
            parts=parts,
            mean_match_counts=counts[is_training].mean(axis=0),
            thresholds=binarizer.low_,
            information_bits=information_nats / np.log(2),
        ),
    )


def _train_default_classifier(
    crop_loaders: list[PyramidLoader], class_ids: Array, part_count: int, rng: np.random.Generator
) -> Classifier:
    trainer = EnsembleTrainer(
        crop_loaders,
        part_count,
        MAX_ROTATION_RADIANS["upright"],
        rng,
        1,
        TRAINING_PRESETS["default"],
    )
    trainer.set_crops(crop_loaders, ProgressTracker(), 0)
    return trainer.fit(class_ids, np.ones(len(crop_loaders), bool), ProgressTracker(), 0)


def _predict_class_id(classifier: Classifier, crop: Pyramid) -> int:
    samples = extract_full_image_samples(classifier.sampler, [crop])
    logits = classifier.classify_samples(samples, 1)[0, : classifier.class_count]
    return int(logits.argmax())
