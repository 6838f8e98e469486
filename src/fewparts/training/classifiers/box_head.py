"""Training of a detector's default second stage: the prefilter, the main CNN and the rescorer.

Training runs in cycles. Each cycle samples ROIs into a replay buffer and fits every network, and
the prefilter of one cycle mines the hard examples of the next.
"""

import copy
import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from fewparts.config import TrainingConfig
from fewparts.inference.box_head import compute_objectness_logits
from fewparts.inference.calibration import Calibration
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.roi_align import NormalizedRoiSampler
from fewparts.inference.postprocess_config import PostprocessConfig
from fewparts.inference.prefilter import PrefilterClassifier
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.inference.rescorer import Rescorer
from fewparts.kernels.arrays import Array
from fewparts.ops.columns import ROI_COLUMN_COUNT
from fewparts.training import stage_weights
from fewparts.training.augmentation import AugmentationSampler
from fewparts.training.classifiers.roi_sampling import sample_training_rois
from fewparts.training.dataset_profile import DatasetProfile
from fewparts.training.interfaces import TrainedRoiClassifier
from fewparts.training.nn.architecture import (
    DEEP_CNN_GRID_SIZE,
    MAIN_CNN_GRID_SIZE,
    Architecture,
    make_deep_architecture,
    make_main_architecture,
)
from fewparts.training.nn.cnn import MIN_STEP_COUNT, TrainableCNN
from fewparts.training.presets import TrainingPreset, select_inference_budget
from fewparts.training.samples import ReplayBuffer, SampleBatch
from fewparts.utils.parallel import parallel_map
from fewparts.utils.progress import ProgressTracker

_DEFAULT_PARTS = 32
# An ROI's size as a multiple of its box. More loses detail, and less loses the object's outline.
_CONTEXT_SCALE = 1.5
_CROP_CONTEXT_SCALE = 1.1  # For training on crops, which show nothing around the object.

_PREFILTER_GRID_SIZE = 20
_PREFILTER_CHANNEL_COUNTS = (16, 32)
_PREFILTER_STRIDES = (1, 2)
_PREFILTER_HIDDEN_SIZE = 64
# The prefilter's threshold passes this fraction of the samples that fit an object well. It is then
# lowered and clipped, because new objects score lower than the training objects.
_PREFILTER_RECALL = 0.995
_PREFILTER_LOGIT_SLACK = 0.6
_PREFILTER_THRESHOLD_RANGE = (-3.5, -1.7)
_PREFILTER_CHUNK_SIZE = 512  # The samples in one parallel task.

_IMAGES_PER_CYCLE = 560
_IMAGES_PER_CYCLE_WITH_DEADLINE = 800  # About as many as the replay buffer holds.
# In the same time, many small images give more varied samples than a few large ones.
_MAX_IMAGE_SIZE_PIXELS = 480
_MIN_IMAGE_COUNT = 30  # Sampled in each cycle even after a time limit has passed.
_REPLAY_BUFFER_CAPACITY = 70_000  # Bounds the memory.
# The later networks draw a sample in proportion to the sum of this base, the prefilter's error on
# it, and this multiple of its objectness. Easy background never reaches them.
_BASE_SAMPLING_WEIGHT = 0.1
_OBJECTNESS_SAMPLING_WEIGHT = 0.4
# With a shorter time limit, the rescorer would get too few steps to improve on the main CNN.
_MIN_RESCORER_BUDGET_SECONDS = 60

# The low bias keeps the scores of confident boxes from saturating, so that a rare class does not
# outvote them. The initial calibration reverses it.
_INITIAL_CALIBRATION = Calibration(1.8, 3.0)


def _make_postprocess_config(refinement_logit_threshold: float) -> PostprocessConfig:
    return PostprocessConfig(
        proposal_score_weight=0.3,
        logit_scale=0.55,
        logit_bias=-3.0,
        refinement_logit_threshold=refinement_logit_threshold,
        flip_refinement=True,
        first_pass_box_weight=0.4,
        max_box_delta=2.0,
        nms_iou_threshold=0.5,
        secondary_class_cap=0.99,
        min_confidence=0.001,
    )


def _make_rescorer(classifier: QuantizedCNN) -> Rescorer:
    return Rescorer(
        classifier=classifier,
        min_objectness_logit=-3.7,  # Until `limit_rescoring` sets it from the calibration.
        nms_iou_threshold=0.6,
        classifier_weight=0.5,
        previous_weight=0.55,
        logit_bias=-1.35,  # Keeps the logits on the scale of `_make_postprocess_config`.
        class_weight=0.7,
        box_weight=0.75,
    )


class _Networks(NamedTuple):
    prefilter: TrainableCNN
    main: TrainableCNN
    rescorer: TrainableCNN | None


class BoxHeadTrainer:
    """The `RoiClassifierTrainer` of the default method.

    It keeps the replay buffer and the float networks between calls.
    """

    def __init__(
        self, profile: DatasetProfile, config: TrainingConfig, preset: TrainingPreset
    ) -> None:
        self.inference_budget = select_inference_budget(config.parts)
        self._preset = preset
        if profile.is_from_crops:  # A pasted crop's size is arbitrary, so it is not an input.
            self._context_scale = _CROP_CONTEXT_SCALE
            size_range = (1.0, 1.0)
        else:
            self._context_scale = _CONTEXT_SCALE
            min_size, max_size = profile.size_range
            size_range = (min_size * _CONTEXT_SCALE, max_size * _CONTEXT_SCALE)
        make_sampler = functools.partial(
            NormalizedRoiSampler, has_color=profile.has_color, size_range=size_range
        )
        class_count = len(profile.classes) + 1  # The last class is the background.
        self._prefilter_architecture = Architecture(
            roi_sampler=make_sampler(grid_size=_PREFILTER_GRID_SIZE),
            channel_counts=_PREFILTER_CHANNEL_COUNTS,
            strides=_PREFILTER_STRIDES,
            hidden_size=_PREFILTER_HIDDEN_SIZE,
            class_count=class_count,
            backbone="shallow",
        )
        self._main_architecture = make_main_architecture(
            make_sampler(grid_size=MAIN_CNN_GRID_SIZE),
            parts_ratio=(config.parts or _DEFAULT_PARTS) / _DEFAULT_PARTS,
            width_multiplier=preset.cnn_width_multiplier,
            class_count=class_count,
            first_feature_column=self._prefilter_architecture.roi_sampler.row_size,
        )
        self._rescorer_architecture = make_deep_architecture(
            make_sampler(grid_size=DEEP_CNN_GRID_SIZE),
            class_count=class_count,
            first_feature_column=self._main_architecture.first_feature_column
            + self._main_architecture.roi_sampler.row_size,
        )
        self._networks: _Networks | None = None
        self._replay_buffer = ReplayBuffer(_REPLAY_BUFFER_CAPACITY)
        self._mining_model: QuantizedCNN | None = None  # The latest quantized prefilter.

    def copy(self) -> Self:
        """Return a trainer with its own networks and replay buffer.

        With a rescorer, the samples take too much memory to keep twice. They then move to the
        returned trainer, and a later call of this trainer's `fit` collects new ones.
        """
        clone = copy.copy(self)
        clone._networks = copy.deepcopy(self._networks)
        if self._networks and self._networks.rescorer:
            self._replay_buffer = ReplayBuffer(_REPLAY_BUFFER_CAPACITY)
        else:
            clone._replay_buffer = self._replay_buffer.copy()
        return clone

    def fit(
        self,
        generator: ProposalGenerator,
        sampler: AugmentationSampler,
        progress: ProgressTracker,
        progress_weight: float,
        budget_fraction: float,
    ) -> TrainedRoiClassifier:
        """Continue training the networks on the proposals of `generator`."""
        preset = self._preset
        self._networks = self._resume_or_create_networks(progress, sampler.rng)
        prefilter_cnn, main_cnn, rescorer_cnn = self._networks
        roi_samplers = [cnn.architecture.roi_sampler for cnn in self._networks if cnn]
        rescorer_fraction = stage_weights.RESCORER_FRACTION if rescorer_cnn else 0
        self._replay_buffer.disable_stale_samples(sampler.images)
        image_count = max(round(preset.augmented_image_count * budget_fraction), 1)
        max_cycle_size = (
            _IMAGES_PER_CYCLE_WITH_DEADLINE if progress.has_deadline else _IMAGES_PER_CYCLE
        )
        cycle_count = math.ceil(image_count / max_cycle_size)

        def start_rate_schedule(
            stage_name: str, stage_fraction: float, preset_step_count: int, cycle: int
        ) -> Iterator[float]:
            """Return one cycle's part of a learning rate that decays to zero over all cycles."""
            stage = progress.start_stage(
                stage_name,
                progress_weight * stage_fraction / cycle_count,
                round(preset_step_count * budget_fraction / cycle_count),
            )
            fractions = stage.iter_progress(MIN_STEP_COUNT)
            return (1 - (cycle + fraction) / cycle_count for fraction in fractions)

        sampling_weight = progress_weight * stage_weights.ROI_SAMPLING_FRACTION / cycle_count
        for cycle in range(cycle_count):
            samples = self._collect_samples(
                generator,
                sampler,
                roi_samplers,
                image_count // cycle_count,
                progress,
                sampling_weight,
            )
            prefilter_cnn.fit(
                samples,
                rate_scales=start_rate_schedule(
                    "Training the prefilter",
                    stage_weights.PREFILTER_FRACTION,
                    preset.prefilter_step_count,
                    cycle,
                ),
                max_mixup_fraction=0,
                rng=sampler.rng,
                thread_count=sampler.thread_count,
            )
            prefilter = prefilter_cnn.quantize_weights(samples.features)
            self._mining_model = prefilter
            objectness_logits = _score_samples(prefilter, samples, sampler.thread_count)
            threshold = _select_prefilter_threshold(objectness_logits, samples)
            hard_samples = _weight_by_difficulty(samples, objectness_logits)
            main_cnn.fit(
                hard_samples,
                rate_scales=start_rate_schedule(
                    "Training the CNN",
                    stage_weights.BOX_HEAD_FRACTION - rescorer_fraction,
                    preset.cnn_step_count,
                    cycle,
                ),
                max_mixup_fraction=preset.max_mixup_fraction,
                rng=sampler.rng,
                thread_count=sampler.thread_count,
            )
            if rescorer_cnn:
                rescorer_cnn.fit(
                    hard_samples,
                    rate_scales=start_rate_schedule(
                        "Training the rescorer",
                        rescorer_fraction,
                        preset.rescorer_step_count or 0,
                        cycle,
                    ),
                    max_mixup_fraction=preset.max_mixup_fraction,
                    rng=sampler.rng,
                    thread_count=sampler.thread_count,
                )

        budget = self.inference_budget
        rescorer = None
        if rescorer_cnn:
            rescorer = _make_rescorer(rescorer_cnn.quantize_weights(samples.features))
        return TrainedRoiClassifier(
            classifier=main_cnn.quantize_weights(samples.features),
            prefilter=PrefilterClassifier(
                classifier=prefilter,
                min_objectness_logit=round(threshold, 3) + budget.prefilter_logit_margin,
            ),
            context_scale=self._context_scale,
            postprocess_config=_make_postprocess_config(budget.refinement_logit_threshold),
            calibration=_INITIAL_CALIBRATION,
            rescorer=rescorer,
        )

    def _resume_or_create_networks(
        self, progress: ProgressTracker, rng: np.random.Generator
    ) -> _Networks:
        """Return the networks so far. The first call with enough time adds the rescorer."""
        create_cnn = functools.partial(
            TrainableCNN, micro_batch_count=self._preset.micro_batch_count, rng=rng
        )
        networks = self._networks or _Networks(
            prefilter=create_cnn(self._prefilter_architecture),
            main=create_cnn(self._main_architecture),
            rescorer=None,
        )
        if (
            networks.rescorer is None
            and self._preset.rescorer_step_count
            and self.inference_budget.allows_rescorer
            and progress.remaining_seconds >= _MIN_RESCORER_BUDGET_SECONDS
        ):
            # Any stored samples lack the rescorer's inputs.
            self._replay_buffer = ReplayBuffer(_REPLAY_BUFFER_CAPACITY)
            return networks._replace(rescorer=create_cnn(self._rescorer_architecture))
        return networks

    def _collect_samples(
        self,
        generator: ProposalGenerator,
        sampler: AugmentationSampler,
        roi_samplers: list[NormalizedRoiSampler],
        image_count: int,
        progress: ProgressTracker,
        progress_weight: float,
    ) -> SampleBatch:
        """Add the samples of `image_count` images to the replay buffer, and return its contents."""
        stage = progress.start_stage("Sampling regions", progress_weight, image_count)
        sample_image = functools.partial(
            sample_training_rois,
            generator=generator,
            mining_model=self._mining_model,
            roi_samplers=roi_samplers,
            context_scale=self._context_scale,
            class_weights=sampler.class_weights,
            use_strong_augmentation=self._preset.strong_augmentation,
        )
        small_image_sampler = replace(sampler, max_size=_MAX_IMAGE_SIZE_PIXELS)
        batches = small_image_sampler.map_samples(sample_image, image_count)
        for batch in stage.iter_until_deadline(batches, image_count, _MIN_IMAGE_COUNT):
            self._replay_buffer.add_samples(batch)
        return self._replay_buffer.samples


def _score_samples(prefilter: QuantizedCNN, samples: SampleBatch, thread_count: int) -> Array:
    """Return the prefilter's objectness logit for each sample."""
    # Passing any ROIs makes the network read the geometry features that the samples already hold.
    placeholder_rois = np.empty((1, ROI_COLUMN_COUNT), np.float32)

    def score_chunk(features: Array) -> Array:
        inputs = np.ascontiguousarray(features[:, : prefilter.sampler.row_size])
        outputs = prefilter.classify_samples(inputs, len(inputs), placeholder_rois)
        objectness_logits, _ = compute_objectness_logits(outputs)
        return objectness_logits

    chunks = np.array_split(samples.features, len(samples.features) // _PREFILTER_CHUNK_SIZE + 1)
    return np.concatenate(list(parallel_map(score_chunk, chunks, thread_count)))


def _select_prefilter_threshold(objectness_logits: Array, samples: SampleBatch) -> float:
    """Return an objectness logit that nearly all well-fitting object samples exceed."""
    is_object = (samples.class_targets[:, -1] == 0) & (samples.weights > 0)
    object_logits = np.append(objectness_logits[is_object], 0)  # Never empty.
    threshold = np.quantile(object_logits, 1 - _PREFILTER_RECALL) - _PREFILTER_LOGIT_SLACK
    return float(np.clip(threshold, *_PREFILTER_THRESHOLD_RANGE))


def _weight_by_difficulty(samples: SampleBatch, objectness_logits: Array) -> SampleBatch:
    objectness = expit(objectness_logits)
    errors = np.abs(objectness - (1 - samples.class_targets[:, -1]))
    factors = _BASE_SAMPLING_WEIGHT + _OBJECTNESS_SAMPLING_WEIGHT * objectness + errors
    return samples._replace(weights=samples.weights * factors)
