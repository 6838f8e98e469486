"""Training of Nowak and Jurie's class tree, on crops or on approximate regions of images."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from fewparts.config import TrainingConfig
from fewparts.errors import InputError
from fewparts.estimators import CountTransform, PartClassifier
from fewparts.estimators.codebook import count_part_matches, learn_mean_shift_codebook
from fewparts.inference.calibration import Calibration
from fewparts.inference.classifiers import extract_full_image_samples, extract_roi_samples
from fewparts.inference.classifiers.class_tree import ClassTreeClassifier
from fewparts.inference.classifiers.template_matching import SAMPLING_PATTERN
from fewparts.inference.postprocess_config import PostprocessConfig
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import cxcywh_to_xyxy, find_max_iou, get_box_centers, get_box_sizes
from fewparts.ops.sampling import boxes_to_rois
from fewparts.training import stage_weights
from fewparts.training.augmentation import AugmentationSampler, AugmentedImage
from fewparts.training.dataset_profile import DatasetProfile
from fewparts.training.interfaces import ClassifierMethod, CropLoader, TrainedRoiClassifier
from fewparts.training.presets import DEFAULT_INFERENCE_BUDGET, TrainingPreset
from fewparts.training.samples import SampleBatch, concatenate_samples
from fewparts.utils.progress import ProgressTracker

# The paper's approximate regions: their size as a multiple of the box's, and their largest shift
# as a fraction of it.
_APPROXIMATE_SCALE_RANGE = (0.8, 2)
_MAX_APPROXIMATE_SHIFT = 0.4
CONTEXT_SCALE = 1.4  # The middle of that range of sizes.

# An image has about a hundred proposals, so each can be matched against only a few parts.
_DEFAULT_DETECTION_PARTS = 80
# Proposals lie all over an object, and the tree must prefer those that fit. So it is trained on
# tighter regions than the paper's, and a proposal with a lower IoU than this is background.
_TRAINING_JITTER_SCALE = 0.3
_MAX_BACKGROUND_IOU = 0.35
_REGIONS_PER_OBJECT = 2
_MAX_OBJECT_REGIONS_PER_IMAGE = 16
_MAX_BACKGROUND_REGIONS_PER_IMAGE = 8
_RANDOM_BOX_COUNT = 4
# The regions of one round. Two rounds give each class 250, as in the paper's infrared dataset.
_MAX_REGIONS_PER_CLASS = 125
_MAX_BACKGROUND_REGION_COUNT = 500

# The tree does not refine boxes, so each object has many, and the proposal score is the best
# indication of which one fits.
_POSTPROCESS_CONFIG = PostprocessConfig(
    proposal_score_weight=1.0,
    logit_scale=0.7,
    logit_bias=-3.0,
    refinement_logit_threshold=-2.0,
    flip_refinement=False,
    first_pass_box_weight=0.0,
    max_box_delta=2.0,
    nms_iou_threshold=0.3,
    secondary_class_cap=0.99,
    min_confidence=0.001,
)


def sample_approximate_boxes(boxes: Array, rng: np.random.Generator, jitter_scale: float) -> Array:
    """Return a randomly shifted and scaled copy of each of `boxes`.

    With a `jitter_scale` of 1, their ROIs at `CONTEXT_SCALE` are the paper's approximate regions:
    0.8 to 2 times the box, and shifted by up to 0.4 of its size along each axis.
    """
    sizes = get_box_sizes(boxes)
    shifts = rng.uniform(-_MAX_APPROXIMATE_SHIFT, _MAX_APPROXIMATE_SHIFT, (len(boxes), 2)) * sizes
    growth = rng.uniform(*_APPROXIMATE_SCALE_RANGE, (len(boxes), 1)) / CONTEXT_SCALE - 1
    centers = get_box_centers(boxes) + shifts * jitter_scale
    return cxcywh_to_xyxy(centers, sizes * (1 + growth * jitter_scale))


def fit_count_transform(counts: Array, labels: Array, method: str) -> tuple[CountTransform, Array]:
    """Return the transform `method` fitted to `counts`, and the transformed counts."""
    transform = CountTransform(method)
    return transform, transform.fit_transform(counts, labels)


def grow_class_tree(
    parts: Array,
    fit_transform: Callable[[str], tuple[CountTransform, Array]],
    labels: Array,
    config: TrainingConfig,
) -> ClassTreeClassifier:
    """Train a class tree on transformed counts that the caller may have cached.

    Args:
        parts: The codebook.
        fit_transform: A function that returns `fit_count_transform` for a method's name.
        labels: The class id of each row of the counts. Every class must occur.
        config: The tree's `transform`, `selector`, `strategy`, `parts` and `seed`.
    """
    method = config.transform
    # Naive Bayes tests only whether a value is above zero. For every transform but binAuto, that
    # is the same as bin0.
    if config.strategy == "bayes" and method != "binAuto":
        method = "bin0"
    transform, features = fit_transform(method)
    estimator = PartClassifier(
        config.strategy, config.selector, config.parts, random_state=config.seed % 2**32
    )
    return ClassTreeClassifier(
        parts,
        transform.method,
        transform.low_.astype(np.float32),
        transform.span_.astype(np.float32),
        estimator.fit(features, labels).root_,
    )


def fit_class_tree(
    parts: Array, counts: Array, labels: Array, config: TrainingConfig
) -> ClassTreeClassifier:
    """Train a class tree on the match `counts` of `parts`, (n, part_count)."""
    fit_transform = functools.partial(fit_count_transform, counts, labels)
    return grow_class_tree(parts, fit_transform, labels, config)


def _learn_codebook(
    samples: Array,
    codebook_size: int,
    rng: np.random.Generator,
    progress: ProgressTracker,
    progress_weight: float,
) -> Array:
    stage = progress.start_stage("Learning the codebook", progress_weight, codebook_size)
    return learn_mean_shift_codebook(samples, codebook_size, rng, stage)


def _sample_crops(crops: Sequence[CropLoader]) -> Array:
    return extract_full_image_samples(SAMPLING_PATTERN, (load_crop() for load_crop in crops))


class CropTreeTrainer:
    """The class tree's `CropClassifierTrainer`. It keeps the codebook and each crop's counts."""

    def __init__(
        self,
        crops: Sequence[CropLoader],
        config: TrainingConfig,
        preset: TrainingPreset,
        rng: np.random.Generator,
        thread_count: int,
        progress: ProgressTracker,
    ) -> None:
        """Learn the codebook from `crops`."""
        self._config = config
        self._thread_count = thread_count
        self._parts = _learn_codebook(
            _sample_crops(crops),
            preset.tree_codebook_size,
            rng,
            progress,
            stage_weights.CROP_CODEBOOK,
        )
        self._counts_by_crop: dict[CropLoader, Array] = {}
        self._crops: Sequence[CropLoader] = ()

    def copy(self) -> Self:
        """Return a shallow copy, which is enough because no state is changed in place."""
        return copy.copy(self)

    def set_crops(
        self, crops: Sequence[CropLoader], progress: ProgressTracker, progress_weight: float
    ) -> None:
        """Replace the crops to train on, and count the part matches in the new ones."""
        new_crops = [crop for crop in crops if crop not in self._counts_by_crop]
        stage = progress.start_stage("Counting part matches", progress_weight, len(new_crops))
        counts = count_part_matches(
            _sample_crops(new_crops), self._parts, self._thread_count, stage
        )
        counts_by_crop = self._counts_by_crop | dict(zip(new_crops, counts, strict=True))
        self._counts_by_crop = {crop: counts_by_crop[crop] for crop in crops}
        self._crops = crops

    def fit(
        self, labels: Array, train_mask: Array, progress: ProgressTracker, progress_weight: float
    ) -> ClassTreeClassifier:
        """Grow a new tree on the crops that `train_mask` selects."""
        progress.start_stage("Growing the tree", progress_weight, 1)
        indices = np.flatnonzero(train_mask).tolist()
        counts = np.array([self._counts_by_crop[self._crops[index]] for index in indices])
        return fit_class_tree(self._parts, counts, labels[train_mask], self._config)


class RoiTreeTrainer:
    """The class tree's `RoiClassifierTrainer`. It keeps the codebook and the regions' counts."""

    inference_budget = DEFAULT_INFERENCE_BUDGET

    def __init__(
        self, profile: DatasetProfile, config: TrainingConfig, preset: TrainingPreset
    ) -> None:
        self._class_count = len(profile.classes)
        self._config = replace(config, parts=config.parts or _DEFAULT_DETECTION_PARTS)
        self._preset = preset
        self._parts: Array | None = None
        self._samples: SampleBatch | None = None  # Their features are part counts.

    def copy(self) -> Self:
        """Return a shallow copy, which is enough because no state is changed in place."""
        return copy.copy(self)

    def fit(
        self,
        generator: ProposalGenerator,
        sampler: AugmentationSampler,
        progress: ProgressTracker,
        progress_weight: float,
        budget_fraction: float,
    ) -> TrainedRoiClassifier:
        """Grow a new tree on new regions and the latest earlier ones, whatever the budget."""
        quotas = [_MAX_REGIONS_PER_CLASS] * self._class_count + [_MAX_BACKGROUND_REGION_COUNT]
        sample_image = functools.partial(_sample_regions, generator, sampler.class_weights)
        batches = sampler.map_samples(sample_image, self._preset.tree_image_count)
        samples = _subsample_classes(concatenate_samples(batches), quotas, sampler.rng)
        if self._parts is None:
            codebook_weight = progress_weight * stage_weights.TREE_CODEBOOK_FRACTION
            progress_weight -= codebook_weight
            self._parts = _learn_codebook(
                samples.features,
                self._preset.tree_codebook_size,
                sampler.rng,
                progress,
                codebook_weight,
            )
        stage = progress.start_stage("Counting part matches", progress_weight, len(samples.weights))
        counts = count_part_matches(samples.features, self._parts, sampler.thread_count, stage)
        samples = samples._replace(features=counts)
        if self._samples is not None:
            earlier = self._samples.select_rows(self._samples.compute_valid_mask(sampler.images))
            samples = concatenate_samples([earlier.select_rows(slice(-sum(quotas), None)), samples])
        self._samples = samples

        labels = samples.class_targets.argmax(axis=1)
        if len(np.unique(labels)) < len(quotas):
            raise InputError(
                "the class tree has no training region for some class, or none for the background; "
                "label more images"
            )
        return TrainedRoiClassifier(
            classifier=fit_class_tree(self._parts, samples.features, labels, self._config),
            prefilter=None,
            context_scale=CONTEXT_SCALE,
            postprocess_config=_POSTPROCESS_CONFIG,
            calibration=Calibration(),
        )


def _sample_regions(
    generator: ProposalGenerator, class_weights: Array, image: AugmentedImage
) -> SampleBatch:
    """Return approximate regions of the objects of `image`, and proposals on its background."""
    rng = image.rng
    object_indices = rng.permutation(np.repeat(np.arange(len(image.boxes)), _REGIONS_PER_OBJECT))
    # A random order that favors the rare classes.
    sort_keys = -class_weights[image.class_ids[object_indices]] * rng.random(len(object_indices))
    object_indices = object_indices[np.argsort(sort_keys)][:_MAX_OBJECT_REGIONS_PER_IMAGE]

    proposals = rng.permutation(generator.generate_proposals(image.pyramid)["xyxy"])
    candidates = np.vstack([proposals, image.sample_random_boxes(_RANDOM_BOX_COUNT)])
    ious, _ = find_max_iou(candidates, image.boxes)
    is_background = (ious < _MAX_BACKGROUND_IOU) & ~image.overlaps_ignore_region(candidates)
    background_boxes = candidates[is_background][:_MAX_BACKGROUND_REGIONS_PER_IMAGE]

    object_boxes = sample_approximate_boxes(
        image.boxes[object_indices], rng, _TRAINING_JITTER_SCALE
    )
    boxes = np.vstack([object_boxes, background_boxes])
    background_id = len(class_weights)
    labels = np.full(len(boxes), background_id)
    labels[: len(object_boxes)] = image.class_ids[object_indices]
    rois = boxes_to_rois(boxes, CONTEXT_SCALE)
    source_keys, source_boxes = image.to_source_boxes(boxes)
    return SampleBatch(
        features=extract_roi_samples(SAMPLING_PATTERN, image.pyramid, rois),
        class_targets=np.eye(background_id + 1, dtype=np.float32)[labels],
        box_targets=np.empty((len(boxes), 0), np.float32),
        weights=np.ones(len(boxes)),
        source_keys=source_keys,
        source_boxes=source_boxes,
    )


def _subsample_classes(
    samples: SampleBatch, quotas: Sequence[int], rng: np.random.Generator
) -> SampleBatch:
    """Return a random subset with at most `quotas[class_id]` samples of each class."""
    labels = samples.class_targets.argmax(axis=1)
    rows = [
        rng.permutation(np.flatnonzero(labels == class_id))[:quota]
        for class_id, quota in enumerate(quotas)
    ]
    return samples.select_rows(np.concatenate(rows))


CLASS_TREE_METHOD = ClassifierMethod(
    max_parts=4000,
    uses_tree_options=True,
    create_roi_trainer=RoiTreeTrainer,
    create_crop_trainer=CropTreeTrainer,
)
