"""Training of a detection pipeline: a proposal generator, then a classifier on its proposals."""

import copy
from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from fewparts.config import TrainingConfig
from fewparts.inference.contrast import ContrastRestorer
from fewparts.inference.pipeline import Pipeline
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.kernels.arrays import Array
from fewparts.training import stage_weights
from fewparts.training.augmentation import MAX_ROTATION_RADIANS, AugmentationSampler, TrainingImage
from fewparts.training.dataset_profile import DatasetProfile
from fewparts.training.presets import TrainingPreset
from fewparts.training.registry import get_classifier_method, get_proposal_trainer_factory
from fewparts.training.validation_recall import select_prefilter_offset
from fewparts.utils.progress import ProgressTracker

# A proposal generator may be reused until this fraction of the images has been added or removed.
_MAX_CHANGED_IMAGE_FRACTION = 0.25
# The same among the images with objects, which may be few.
_MAX_NEW_LABELED_IMAGE_FRACTION = 0.3
_PREFILTER_VALIDATION_IMAGE_COUNT = 32
_MAX_CONTRAST_IMAGE_COUNT = 200  # Bounds the decoding of images that are not cached.


class PipelineTrainer:
    """Trains one pipeline in rounds. Each call of `fit` continues from the previous one."""

    def __init__(
        self,
        profile: DatasetProfile,
        config: TrainingConfig,
        preset: TrainingPreset,
        rng: np.random.Generator,
        thread_count: int,
    ) -> None:
        self.profile = profile
        self._config = config
        self._preset = preset
        self._rng = rng
        self._thread_count = thread_count
        classifier_method = get_classifier_method(config.categoriser)
        self._classifier_trainer = classifier_method.create_roi_trainer(profile, config, preset)
        create_proposal_trainer = get_proposal_trainer_factory(config.detector)
        self._proposal_trainer = create_proposal_trainer(
            profile, config, preset, self._classifier_trainer.inference_budget
        )
        self._generator: ProposalGenerator | None = None
        self._generator_image_keys: Set[int] = frozenset()  # The images that it was trained on.
        self._prefilter_logit_offset = 0.0

    def copy(self) -> PipelineTrainer:
        """Return a trainer that continues from this state. Only the `rng` stays shared."""
        clone = copy.copy(self)
        clone._classifier_trainer = self._classifier_trainer.copy()
        return clone

    def fit(
        self,
        images: Sequence[TrainingImage],
        class_weights: Array,
        progress: ProgressTracker,
        *,
        progress_weight: float,
        budget_fraction: float,
        validation_images: Sequence[TrainingImage] = (),
    ) -> Pipeline:
        """Run one round of training.

        Args:
            images: The images to train on.
            class_weights: The weight of one object of each class.
            progress: The job that this round is part of.
            progress_weight: The round's fraction of that job.
            budget_fraction: The factor on the preset's image and step counts.
            validation_images: Other images, whose recall selects the proposal budget and the
                prefilter's threshold. A later round without any keeps those settings.

        Returns:
            A pipeline that is only roughly calibrated. The caller must set its `threshold`.
        """
        sampler = AugmentationSampler(
            images=images,
            class_weights=class_weights,
            max_rotation_radians=MAX_ROTATION_RADIANS[self._config.rotation],
            use_color_jitter=self._preset.color_jitter and self._proposal_trainer.use_color_jitter,
            rng=self._rng,
            thread_count=self._thread_count,
            shuffle=progress.has_deadline,
        )
        if self._generator is None or not self._can_reuse_generator(images, progress):
            generator_weight = progress_weight * stage_weights.PROPOSAL_GENERATOR_FRACTION
            self._generator = self._proposal_trainer.fit(
                sampler, validation_images, progress, generator_weight, budget_fraction
            )
            self._generator_image_keys = {image.key for image in images}
            progress_weight *= 1 - stage_weights.PROPOSAL_GENERATOR_FRACTION
        second_stage = self._classifier_trainer.fit(
            self._generator, sampler, progress, progress_weight, budget_fraction
        )
        pipeline = Pipeline(
            proposal_generator=self._generator,
            classifier=second_stage.classifier,
            skipped_octaves=self.profile.skipped_octaves,
            context_scale=second_stage.context_scale,
            calibration=second_stage.calibration,
            threshold=1.0,
            postprocess_config=second_stage.postprocess_config,
            prefilter=second_stage.prefilter,
            rescorer=second_stage.rescorer,
            contrast_restorer=self._fit_contrast_restorer(images),
        )
        return self._adjust_prefilter(
            pipeline, replace(sampler, images=validation_images), progress
        )

    def _adjust_prefilter(
        self, pipeline: Pipeline, validation_sampler: AugmentationSampler, progress: ProgressTracker
    ) -> Pipeline:
        if pipeline.prefilter is None:
            return pipeline
        offset = select_prefilter_offset(
            pipeline,
            self._classifier_trainer.inference_budget.prefilter_logit_offsets,
            validation_sampler,
            _PREFILTER_VALIDATION_IMAGE_COUNT,
            progress.start_stage("Evaluating", 0, _PREFILTER_VALIDATION_IMAGE_COUNT),
        )
        if offset is not None:
            self._prefilter_logit_offset = offset
        threshold = pipeline.prefilter.min_objectness_logit + self._prefilter_logit_offset
        return replace(
            pipeline, prefilter=replace(pipeline.prefilter, min_objectness_logit=threshold)
        )

    def _fit_contrast_restorer(self, images: Sequence[TrainingImage]) -> ContrastRestorer:
        """Return a disabled restorer if absolute levels matter, or if the images are synthetic."""
        if not self._preset.color_jitter or self.profile.is_from_crops:
            return ContrastRestorer()
        stride = len(images) // _MAX_CONTRAST_IMAGE_COUNT + 1
        return ContrastRestorer.from_pyramids(image.load_pyramid() for image in images[::stride])

    def _can_reuse_generator(
        self, images: Sequence[TrainingImage], progress: ProgressTracker
    ) -> bool:
        if not (progress.has_deadline or self._preset.reuse_proposal_generator):
            return False
        changed_count = len({image.key for image in images} ^ self._generator_image_keys)
        labeled_keys = {image.key for image in images if len(image.boxes)}
        new_labeled_count = len(labeled_keys - self._generator_image_keys)
        return changed_count <= _MAX_CHANGED_IMAGE_FRACTION * len(
            images
        ) and new_labeled_count <= _MAX_NEW_LABELED_IMAGE_FRACTION * len(labeled_keys)
