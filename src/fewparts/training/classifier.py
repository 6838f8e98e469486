"""Training of a classification model in two rounds.

The validation round trains without the validation crops, which then give the scores and the
temperature. The final round continues from a copy, on all crops.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fewparts.config import TrainingConfig
from fewparts.datasets.types import ClassificationDataset
from fewparts.errors import InputError
from fewparts.evaluation.metrics import compute_classification_metrics
from fewparts.images.duplicates import (
    ImageFingerprints,
    compute_fingerprint,
    concatenate_fingerprints,
    describe_duplicates,
)
from fewparts.images.perceptual_hash import stack_hashes
from fewparts.images.reading import ImageLike, read_image
from fewparts.inference.confidence import ConfidenceEstimator
from fewparts.inference.scale_selection import ScaleSelector
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.summary import Summary, TrainingDiagnostics
from fewparts.training import stage_weights
from fewparts.training.confidence import fit_inverse_temperature, fit_ood_detector
from fewparts.training.image_cache import ImageCache, LoadedImages
from fewparts.training.interfaces import CropClassifierTrainer
from fewparts.training.presets import TrainingPreset
from fewparts.training.registry import get_classifier_method
from fewparts.training.split import IncrementalSplit
from fewparts.utils.progress import ProgressTracker
from fewparts.utils.timing import measure_median_milliseconds

_MAX_TIMED_CROP_COUNT = 16


class ClassificationModelTrainer:
    """Trains classification models, and keeps its state from one call to the next."""

    def __init__(self, config: TrainingConfig, preset: TrainingPreset, thread_count: int) -> None:
        self._config = config
        self._preset = preset
        self._thread_count = thread_count
        self._rng = np.random.default_rng(config.seed)
        self._image_cache = ImageCache(max_bytes=preset.image_cache_bytes)
        self._splits_by_class = defaultdict[str, IncrementalSplit](IncrementalSplit)
        self._validation_trainer: CropClassifierTrainer | None = None
        # The classes that the validation trainer was created for, and whether crops had color.
        self._trainer_signature: tuple[tuple[str, ...], bool] | None = None

    def train_model(
        self, dataset: ClassificationDataset, progress: ProgressTracker
    ) -> tuple[Model, tuple[str, ...]]:
        """Run both rounds, and return the final model and the names of the validation crops."""
        loaded = self._image_cache.load_images(dataset.images, None, self._thread_count, progress)
        readable_class_ids = dataset.class_ids[loaded.readable_indices]
        used_class_ids, labels = np.unique(readable_class_ids, return_inverse=True)
        classes = tuple(dataset.classes[class_id] for class_id in used_class_ids)
        if len(classes) < 2:
            raise InputError(
                f"{dataset.name}: a classifier needs at least two classes, but there is only one "
                f"class, {classes[0]}; add a directory for another"
            )
        all_names = dataset.image_names
        names = [all_names[index] for index in loaded.readable_indices]
        images = [dataset.images[index] for index in loaded.readable_indices]
        fingerprints = concatenate_fingerprints(
            [compute_fingerprint(load_crop().get_plane()) for load_crop in loaded.loaders]
        )
        train_mask, validation_mask = self._split_crops(classes, labels, names, fingerprints)
        validation_indices = np.flatnonzero(validation_mask)
        validation_set = ClassificationDataset(
            name=dataset.name,
            classes=classes,
            images=tuple(images[index] for index in validation_indices),
            class_ids=labels[validation_indices],
        )

        trainer = self._resume_or_create_trainer(classes, loaded, train_mask, progress)
        trainer.set_crops(loaded.loaders, progress, stage_weights.CROP_FEATURES)
        unscored_summary = Summary(
            config=self._config,
            image_count=len(labels),
            validation_image_count=len(validation_indices),
            example_counts=tuple(np.bincount(labels).tolist()),
            scores=(None,) * len(classes),
            confusion_matrix=(),
            precision_recall_curve=(),
        )
        validation_model = Model(
            classes=classes,
            predictor=trainer.fit(labels, train_mask, progress, stage_weights.CLASSIFIER_ROUND),
            scale_selector=ScaleSelector(),
            summary=unscored_summary,
        )
        summary = _score_model(validation_model, validation_set, self._thread_count)
        validation_logits = validation_model.scores(
            validation_set.images, threads=self._thread_count
        )

        all_crops_mask = np.ones(len(labels), bool)
        classifier = trainer.copy().fit(
            labels, all_crops_mask, progress, stage_weights.CLASSIFIER_ROUND
        )
        confidence_estimator = ConfidenceEstimator(
            inverse_temperature=fit_inverse_temperature(
                validation_logits, validation_set.class_ids
            ),
            ood_detector=fit_ood_detector(
                classifier, loaded.loaders, labels, self._config.rotation, self._rng
            ),
        )
        model = Model(
            classes=classes,
            predictor=classifier,
            scale_selector=ScaleSelector(),
            summary=summary,
            confidence_estimator=confidence_estimator,
            training_image_hashes=stack_hashes(loaded.perceptual_hashes),
        )
        warnings = (*dataset.problems, *loaded.problems, *describe_duplicates(fingerprints, names))
        diagnostics = TrainingDiagnostics(_measure_latency_ms(model, images), warnings)
        validation_names = tuple(names[index] for index in validation_indices)
        return replace(model, findings=diagnostics), validation_names

    def _split_crops(
        self,
        classes: Sequence[str],
        labels: Array,
        names: Sequence[str],
        fingerprints: ImageFingerprints,
    ) -> tuple[Array, Array]:
        """Split each class separately, and return the training mask and the validation mask.

        If a split had to be reset, the validation trainer is discarded, because it may have seen
        the new validation crops.
        """
        train_mask = np.zeros(len(labels), bool)
        validation_mask = np.zeros(len(labels), bool)
        for class_id, class_name in enumerate(classes):
            indices = np.flatnonzero(labels == class_id)
            split = self._splits_by_class[class_name]
            train_mask[indices], validation_mask[indices], was_reset = split.assign_images(
                [names[index] for index in indices.tolist()],
                fingerprints.select_rows(indices),
                list(labels[indices, None]),
            )
            if was_reset:
                self._validation_trainer = None
        return train_mask, validation_mask

    def _resume_or_create_trainer(
        self,
        classes: tuple[str, ...],
        loaded: LoadedImages,
        train_mask: Array,
        progress: ProgressTracker,
    ) -> CropClassifierTrainer:
        """Return the validation trainer. A new one learns its codebook from `train_mask` alone."""
        signature = (classes, loaded.has_color)
        if self._validation_trainer is None or self._trainer_signature != signature:
            train_crops = [loaded.loaders[index] for index in np.flatnonzero(train_mask)]
            method = get_classifier_method(self._config.categoriser)
            self._validation_trainer = method.create_crop_trainer(
                train_crops, self._config, self._preset, self._rng, self._thread_count, progress
            )
            self._trainer_signature = signature
        return self._validation_trainer


def _score_model(model: Model, validation_set: ClassificationDataset, thread_count: int) -> Summary:
    """Return the summary of `model`, with its recalls and confusion matrix on `validation_set`."""
    metrics = compute_classification_metrics(model, validation_set, thread_count)
    return replace(
        model.summary,
        scores=tuple(row["recall"] for row in metrics.as_dict()["classes"].values()),
        confusion_matrix=tuple(map(tuple, metrics.compute_confusion_matrix().tolist())),
    )


def _measure_latency_ms(model: Model, images: Sequence[ImageLike]) -> float:
    """Return the time per crop when a few of `images` are classified as one batch."""
    stride = len(images) // _MAX_TIMED_CROP_COUNT + 1
    batch = [read_image(image) for image in images[::stride]]
    batch_ms = measure_median_milliseconds(lambda crops: model.classify(crops, threads=1), [batch])
    return batch_ms / len(batch)
