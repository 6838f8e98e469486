"""Training of a detection model in two rounds.

The validation round trains without the validation images, which then give the scores, the
calibration and the confidence threshold. The validation model also finds missing labels, which the
final round ignores instead of training them as background. The final round uses all images and
continues from a copy, so that a later call can continue a validation model that has never seen a
validation image. If too few labeled images can be held out, the threshold is chosen on the training
images instead.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fewparts.config import TrainingConfig
from fewparts.datasets.types import AnnotatedImage, DetectionDataset
from fewparts.detections import Detections
from fewparts.evaluation.metrics import DetectionMetrics, compute_detection_metrics
from fewparts.images.duplicates import (
    ImageFingerprints,
    compute_fingerprint,
    concatenate_fingerprints,
    describe_duplicates,
)
from fewparts.images.perceptual_hash import stack_hashes
from fewparts.images.reading import read_image
from fewparts.inference.drift import DriftDetector
from fewparts.inference.pipeline import Pipeline
from fewparts.inference.scale_selection import ScaleSelector
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.ops.boxes import find_max_iou
from fewparts.summary import Summary, ThresholdSource, TrainingDiagnostics
from fewparts.training import stage_weights
from fewparts.training.augmentation import TrainingImage
from fewparts.training.calibration import (
    PRIOR_CALIBRATION,
    UNCALIBRATED_THRESHOLD,
    ValidationResult,
    calibrate_on_validation,
    limit_rescoring,
    select_training_threshold,
)
from fewparts.training.dataset_profile import DatasetProfile
from fewparts.training.image_cache import ImageCache
from fewparts.training.missing_labels import MIN_OMISSION_CONFIDENCE, audit_labels
from fewparts.training.pipeline import PipelineTrainer
from fewparts.training.prepared_images import DatasetPreparer, PreparedDataset, PreparedImage
from fewparts.training.presets import TrainingPreset
from fewparts.training.split import IncrementalSplit
from fewparts.utils.parallel import parallel_map
from fewparts.utils.progress import ProgressTracker
from fewparts.utils.text import format_truncated_list
from fewparts.utils.timing import measure_median_milliseconds

# The validation round's fraction of the preset's counts. The final round gets the rest.
_VALIDATION_BUDGET_FRACTION = 0.35
# Beyond this many images, the preset's counts grow with the square root of their number.
_BASE_BUDGET_IMAGE_COUNT = 100
_MAX_BUDGET_MULTIPLIER = 4
_MIN_CURVE_CONFIDENCE = 0.02  # Below the lowest threshold that training selects.
_MIN_INFERENCE_IMAGE_COUNT = 30  # Processed in each pass even after a time limit has passed.
# A label counts as learned if the final model has a detection with this confidence and IoU on it.
# The networks can memorize the noise under a label on the background, but only weakly.
_MIN_LEARNED_CONFIDENCE = 0.1
_MIN_LEARNED_IOU = 0.3
# The model records an image shape that at least this fraction of the training images have.
_MIN_COMMON_SHAPE_FRACTION = 0.9
_MAX_RECORDED_SIDE_PIXELS = (1 << 16) - 1
_MAX_TIMED_IMAGE_COUNT = 4
# With fewer labeled images, the validation model may be much weaker than the final model.
_MIN_RELIABLE_IMAGE_COUNT = 8
# Its threshold is then replaced if it finds less than this fraction of the training objects that a
# threshold from the training images finds.
_MIN_RELATIVE_RECALL = 0.9


class DetectionModelTrainer:
    """Trains detection models, and keeps its state from one call to the next."""

    def __init__(
        self,
        config: TrainingConfig,
        preset: TrainingPreset,
        *,
        trust_empty: bool,
        thread_count: int,
    ) -> None:
        self._config = config
        self._preset = preset
        self._thread_count = thread_count
        self._rng = np.random.default_rng(config.seed)
        self._preparer = DatasetPreparer(
            ImageCache(max_bytes=preset.image_cache_bytes),
            rotation=config.rotation,
            trust_empty=trust_empty,
            thread_count=thread_count,
        )
        self._split = IncrementalSplit()
        self._validation_trainer: PipelineTrainer | None = None
        self._suggestion_trainer: PipelineTrainer | None = None

    def train_suggestion_model(self, dataset: DetectionDataset, progress: ProgressTracker) -> Model:
        """Train on all verified images of `dataset`, with no validation split.

        Its weights are separate from those of `train_model`. The model has no scores, and a fixed
        confidence threshold.
        """
        prepared = self._preparer.prepare_dataset(dataset, progress)
        trainer = self._resume_or_create_trainer(self._suggestion_trainer, prepared.profile)
        self._suggestion_trainer = trainer
        images = [image.training_image for image in prepared.images if not image.is_unverified]
        example_counts = _count_examples(images)
        pipeline = trainer.fit(
            images,
            _compute_class_weights(example_counts),
            progress,
            progress_weight=stage_weights.SUGGESTION_ROUND,
            budget_fraction=1,
        )
        summary = Summary(
            config=self._config,
            image_count=len(images),
            validation_image_count=0,
            example_counts=tuple(example_counts.tolist()),
            scores=(None,) * len(example_counts),
            confusion_matrix=(),
            precision_recall_curve=(),
            threshold_source="fixed",
        )
        return Model(
            classes=prepared.profile.classes,
            predictor=replace(pipeline, threshold=UNCALIBRATED_THRESHOLD),
            scale_selector=ScaleSelector(),
            summary=summary,
        )

    def train_model(
        self, dataset: DetectionDataset, progress: ProgressTracker
    ) -> tuple[Model, tuple[str, ...]]:
        """Run both rounds, and return the final model and the names of the validation images."""
        prepared = self._preparer.prepare_dataset(dataset, progress)
        profile = prepared.profile
        fingerprints = _compute_fingerprints(prepared.images)
        train_images, validation_images = self._split_images(prepared.images, fingerprints)
        example_counts = _count_examples([image.training_image for image in prepared.images])
        class_weights = _compute_class_weights(example_counts)
        budget_multiplier = _compute_budget_multiplier(len(prepared.images))

        trainer = self._resume_or_create_trainer(self._validation_trainer, profile)
        self._validation_trainer = trainer
        pipeline = trainer.fit(
            [image.training_image for image in train_images],
            class_weights,
            progress,
            progress_weight=stage_weights.DETECTOR_VALIDATION_ROUND,
            budget_fraction=budget_multiplier * _VALIDATION_BUDGET_FRACTION,
            validation_images=[image.training_image for image in validation_images],
        )
        detections = self._detect_objects(pipeline, profile, validation_images, 0, progress)
        scored_images = [image.annotated_image for image in validation_images[: len(detections)]]
        validation = calibrate_on_validation(profile.classes, scored_images, detections)
        calibration = validation.calibration.compose_with(pipeline.calibration)
        pipeline = replace(pipeline, calibration=calibration, threshold=validation.threshold)

        # The unverified images go first, because a time limit may cut the next pass short.
        images = sorted(prepared.images, key=lambda image: not image.is_unverified)
        detections = self._detect_objects(
            pipeline, profile, images, MIN_OMISSION_CONFIDENCE, progress
        )
        audit = audit_labels(
            pipeline, images, detections, self._rng, is_from_crops=profile.is_from_crops
        )

        pipeline = trainer.copy().fit(
            audit.training_images,
            class_weights,
            progress,
            progress_weight=stage_weights.DETECTOR_FINAL_ROUND,
            budget_fraction=budget_multiplier * (1 - _VALIDATION_BUDGET_FRACTION),
        )
        trained_keys = {image.key for image in audit.training_images}
        trained_images = [image for image in images if image.training_image.key in trained_keys]
        pipeline, threshold_source = self._calibrate_final_pipeline(
            pipeline, validation, profile, trained_images, progress
        )
        pipeline = limit_rescoring(pipeline)
        summary = Summary(
            config=self._config,
            image_count=len(audit.training_images),
            validation_image_count=len(scored_images),
            example_counts=tuple(example_counts.tolist()),
            scores=validation.ap50_scores,
            confusion_matrix=validation.confusion_matrix,
            precision_recall_curve=validation.precision_recall_curve,
            threshold_source=threshold_source,
        )
        model = replace(
            _build_model(pipeline, profile, images, summary),
            training_image_hashes=stack_hashes([image.perceptual_hash for image in trained_images]),
        )

        latency_ms = _measure_latency_ms(model, images)
        detections = self._detect_objects(
            pipeline, profile, images, _MIN_LEARNED_CONFIDENCE, progress
        )
        warnings = (
            *prepared.warnings,
            *describe_duplicates(fingerprints, _list_image_names(prepared)),
            *audit.warnings,
            *_describe_undetected_labels(images, detections),
        )
        diagnostics = TrainingDiagnostics(latency_ms, warnings, audit.missing_labels)
        return replace(model, findings=diagnostics), tuple(image.name for image in scored_images)

    def _calibrate_final_pipeline(
        self,
        pipeline: Pipeline,
        validation: ValidationResult,
        profile: DatasetProfile,
        images: Sequence[PreparedImage],
        progress: ProgressTracker,
    ) -> tuple[Pipeline, ThresholdSource]:
        """Set the calibration and threshold of `pipeline`, which was trained on `images`."""
        validated_pipeline = replace(
            pipeline,
            calibration=validation.calibration.compose_with(pipeline.calibration),
            threshold=validation.threshold,
        )
        labeled_count = sum(len(image.annotated_image.boxes) > 0 for image in images)
        if validation.has_true_positives and labeled_count >= _MIN_RELIABLE_IMAGE_COUNT:
            return validated_pipeline, "validation"

        # The labeled images go first, because a time limit may cut a pass short.
        images = sorted(images, key=lambda image: not len(image.annotated_image.boxes))

        def evaluate_pipeline(candidate: Pipeline) -> DetectionMetrics:
            detections = self._detect_objects(
                candidate, profile, images, _MIN_CURVE_CONFIDENCE, progress
            )
            labels = [image.annotated_image for image in images[: len(detections)]]
            return compute_detection_metrics(profile.classes, labels, detections, 0)

        pipeline = replace(
            pipeline,
            calibration=PRIOR_CALIBRATION.compose_with(pipeline.calibration),
            threshold=UNCALIBRATED_THRESHOLD,
        )
        metrics = evaluate_pipeline(pipeline)
        threshold = select_training_threshold(metrics)
        if validation.has_true_positives:
            min_count = _MIN_RELATIVE_RECALL * _count_true_positives(metrics, threshold or 1)
            validated_metrics = evaluate_pipeline(validated_pipeline)
            if _count_true_positives(validated_metrics, validation.threshold) >= min_count:
                return validated_pipeline, "validation"
        if threshold is None:
            return pipeline, "fixed"
        return replace(pipeline, threshold=threshold), "training"

    def _resume_or_create_trainer(
        self, trainer: PipelineTrainer | None, profile: DatasetProfile
    ) -> PipelineTrainer:
        if trainer is not None and trainer.profile.is_compatible_with(profile):
            return trainer
        return PipelineTrainer(profile, self._config, self._preset, self._rng, self._thread_count)

    def _split_images(
        self, images: Sequence[PreparedImage], fingerprints: ImageFingerprints
    ) -> tuple[list[PreparedImage], list[PreparedImage]]:
        """Return the training images and the validation images. Unverified ones are in neither.

        If the split had to be reset, the validation trainer is discarded, because it may have seen
        the new validation images.
        """
        indices = np.flatnonzero([not image.is_unverified for image in images])
        verified_images = [images[index].annotated_image for index in indices.tolist()]
        train_mask, validation_mask, was_reset = self._split.assign_images(
            [image.name for image in verified_images],
            fingerprints.select_rows(indices),
            [image.class_ids for image in verified_images],
        )
        if was_reset:
            self._validation_trainer = None
        train_images = [images[index] for index in indices[train_mask]]
        validation_images = [images[index] for index in indices[validation_mask]]
        return train_images, validation_images

    def _detect_objects(
        self,
        pipeline: Pipeline,
        profile: DatasetProfile,
        images: Sequence[PreparedImage],
        min_confidence: float,
        progress: ProgressTracker,
    ) -> list[Detections]:
        """Return each image's detections in its original pixels. A time limit may cut the list."""
        # The cached images are already downscaled.
        downscaled_pipeline = replace(pipeline, skipped_octaves=0)

        def detect_in_image(image: PreparedImage) -> Detections:
            raw = downscaled_pipeline.detect(image.training_image.load_pyramid(), min_confidence)
            boxes = raw.xyxy * 2**profile.skipped_octaves
            shape = image.annotated_image.shape
            return Detections(boxes, raw.confidence, raw.class_id, profile.classes, shape)

        stage = progress.start_stage(
            "Evaluating", stage_weights.DETECTOR_INFERENCE_PASS, len(images)
        )
        results = parallel_map(detect_in_image, images, self._thread_count)
        return list(stage.iter_until_deadline(results, len(images), _MIN_INFERENCE_IMAGE_COUNT))


def _count_true_positives(metrics: DetectionMetrics, threshold: float) -> int:
    return sum(len(matches.get_detected_labels(threshold)) for matches in metrics.image_matches)


def _list_image_names(dataset: PreparedDataset) -> list[str]:
    return [image.annotated_image.name for image in dataset.images]


def _compute_fingerprints(images: Sequence[PreparedImage]) -> ImageFingerprints:
    training_images = (image.training_image for image in images)
    return concatenate_fingerprints(
        [
            compute_fingerprint(image.load_pyramid().get_plane(), image.boxes)
            for image in training_images
        ]
    )


def _count_examples(images: Sequence[TrainingImage]) -> Array:
    """Return the number of boxes of each class."""
    return np.bincount(np.concatenate([image.class_ids for image in images]))


def _compute_class_weights(example_counts: Array) -> Array:
    """Return weights in proportion to 1 / √count, with a mean of 1 over all objects.

    That is halfway between weighting every object equally and weighting every class equally.
    """
    return example_counts**-0.5 * example_counts.sum() / (example_counts**0.5).sum()


def _compute_budget_multiplier(image_count: int) -> float:
    multiplier = (image_count / _BASE_BUDGET_IMAGE_COUNT) ** 0.5
    return float(np.clip(multiplier, 1, _MAX_BUDGET_MULTIPLIER))


def _build_model(
    pipeline: Pipeline, profile: DatasetProfile, images: Sequence[PreparedImage], summary: Summary
) -> Model:
    """Return the model, with the shape and statistics of `images` unless they are synthetic."""
    training_image_shape = None
    drift_detector = None
    if not profile.is_from_crops:
        training_image_shape = _find_common_shape([image.annotated_image for image in images])
        luma_planes = (image.training_image.load_pyramid().get_plane() for image in images)
        drift_detector = DriftDetector.from_images(luma_planes)
    return Model(
        classes=profile.classes,
        predictor=pipeline,
        scale_selector=ScaleSelector(training_image_shape=training_image_shape),
        summary=summary,
        drift_detector=drift_detector,
    )


def _find_common_shape(images: Sequence[AnnotatedImage]) -> tuple[int, int] | None:
    """Return the (height, width) that nearly all `images` have, or None if they vary."""
    ((shape, count),) = Counter(image.shape for image in images).most_common(1)
    is_common = count >= _MIN_COMMON_SHAPE_FRACTION * len(images)
    return shape if is_common and max(shape) <= _MAX_RECORDED_SIDE_PIXELS else None


def _measure_latency_ms(model: Model, images: Sequence[PreparedImage]) -> float:
    stride = len(images) // _MAX_TIMED_IMAGE_COUNT + 1
    sources = [image.annotated_image.image for image in images[::stride]]
    arrays = [read_image(source) for source in sources if source is not None]
    return measure_median_milliseconds(lambda array: model.detect(array, threads=1), arrays)


def _describe_undetected_labels(
    images: Sequence[PreparedImage], detections: Sequence[Detections]
) -> list[str]:
    """Return a warning if the model gives almost no confidence to labels it was trained on."""
    locations = []
    for image, image_detections in zip(images, detections, strict=False):
        labels = image.annotated_image
        ious, _ = find_max_iou(labels.boxes, image_detections.xyxy)
        for box in labels.boxes[ious < _MIN_LEARNED_IOU]:
            locations.append(f"{labels.name} at {box.round().astype(int).tolist()}")
    if not locations:
        return []
    warning = (
        "labels that could not be learned (check that each is on an object, and add similar or "
        f"larger examples): {len(locations)} ({format_truncated_list(locations)})"
    )
    return [warning]
