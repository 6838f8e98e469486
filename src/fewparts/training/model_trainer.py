"""Training of a model for either task, with the input settings that its dataset implies."""

import contextlib
import os
from dataclasses import replace

from fewparts.config import TaskName, TrainingConfig
from fewparts.datasets.channels import (
    apply_read_options,
    get_dataset_channel,
    get_dataset_channel_number,
)
from fewparts.datasets.types import ClassificationDataset, Dataset, DetectionDataset
from fewparts.errors import InputError
from fewparts.images.perceptual_hash import compute_perceptual_hash, stack_hashes
from fewparts.images.reading import ImageLike, read_image
from fewparts.images.references import ReadOptions, ValueRange
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.training.classifier import ClassificationModelTrainer
from fewparts.training.copy_paste import extract_crops, to_detection_dataset
from fewparts.training.detector import DetectionModelTrainer
from fewparts.training.presets import TrainingPreset
from fewparts.utils.progress import ProgressTracker


class ModelTrainer:
    """Trains models with one `value_range`, and keeps its state from one call to the next."""

    def __init__(
        self,
        config: TrainingConfig,
        preset: TrainingPreset,
        *,
        task: TaskName | None,
        trust_empty: bool,
        thread_count: int,
        value_range: ValueRange | None = None,
    ) -> None:
        self.value_range = value_range
        self._seed = config.seed
        self._task = task
        if value_range is not None:
            preset = replace(preset, color_jitter=False)  # It would blur the absolute levels.
        self._detection_trainer = DetectionModelTrainer(
            config, preset, trust_empty=trust_empty, thread_count=thread_count
        )
        self._classification_trainer = ClassificationModelTrainer(config, preset, thread_count)

    def train_model(
        self, dataset: Dataset, progress: ProgressTracker
    ) -> tuple[Model, tuple[str, ...]]:
        """Return the trained model, and the names of its validation images."""
        inputs = dataset  # Cached training samples are tied to the identity of its images.
        if self.value_range is not None:
            inputs = apply_read_options(dataset, ReadOptions(value_range=self.value_range))
        has_class_labels = isinstance(inputs, ClassificationDataset)
        if self._task == "classify" or (self._task is None and has_class_labels):
            crops = extract_crops(inputs) if isinstance(inputs, DetectionDataset) else inputs
            model, validation_names = self._classification_trainer.train_model(crops, progress)
        else:
            detection_dataset = to_detection_dataset(inputs, self._seed)
            model, validation_names = self._detection_trainer.train_model(
                detection_dataset, progress
            )
            if detection_dataset is not inputs:  # Its images are synthetic.
                model = replace(model, training_image_hashes=_hash_images(inputs))
        model = replace(model, value_range=self.value_range)
        return _set_channel(model, dataset), validation_names

    def train_suggestion_model(self, dataset: Dataset, progress: ProgressTracker) -> Model:
        """Return a detector that was trained with no validation split, as in `Trainer.draft`."""
        detection_dataset = to_detection_dataset(dataset, self._seed)
        model = self._detection_trainer.train_suggestion_model(detection_dataset, progress)
        return _set_channel(model, dataset)


def _list_images(dataset: Dataset) -> list[ImageLike]:
    if isinstance(dataset, ClassificationDataset):
        return list(dataset.images)
    return [annotated.image for annotated in dataset.frames if annotated.image is not None]


def _hash_images(dataset: Dataset) -> Array:
    hashes = []
    for image in _list_images(dataset):
        with contextlib.suppress(InputError):
            hashes.append(compute_perceptual_hash(read_image(image)))
    return stack_hashes(hashes)


def _set_channel(model: Model, dataset: Dataset) -> Model:
    """Return `model` with the channel that the files of `dataset` were read with."""
    channel = get_dataset_channel(dataset)
    if channel is None and all(
        isinstance(image, str | os.PathLike) for image in _list_images(dataset)
    ):
        # By default the first channel is read. If it has a name, later files may have it elsewhere.
        dataset = apply_read_options(dataset, ReadOptions(channel=1))
        first_channel = get_dataset_channel(dataset)
        channel = first_channel if isinstance(first_channel, str) else None
    if channel is None:
        return model
    return replace(model, channel=channel, channel_number=get_dataset_channel_number(dataset))
