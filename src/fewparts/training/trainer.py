"""Incremental training: `Trainer` accepts labels as they arrive."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from threadpoolctl import threadpool_limits

from fewparts.config import (
    DEFAULT_CONFIG,
    DEFAULT_EFFORT,
    ClassifierName,
    DetectorName,
    EffortName,
    RotationName,
    SelectorName,
    StrategyName,
    TaskName,
    TrainingConfig,
    TransformName,
)
from fewparts.datasets.types import Dataset
from fewparts.errors import InputError, check_choice
from fewparts.images.reading import ImageLike
from fewparts.model import Model
from fewparts.training.absolute_levels import MIN_SCORE_GAIN, LevelDependence, find_level_dependence
from fewparts.training.config_validation import validate_config
from fewparts.training.image_store import LabeledImageStore
from fewparts.training.model_trainer import ModelTrainer
from fewparts.training.presets import TrainingPreset, resolve_preset
from fewparts.utils.parallel import resolve_thread_count
from fewparts.utils.progress import ProgressCallback, ProgressTracker


class Trainer:
    """Holds labeled images and the training state, so that training can continue as they change.

    Any thread may add, relabel or drop images, even during `train`. A running `train` uses the
    images that it started with.

    Args:
        seed: The seed of every random draw, 0 or more.
        effort: The training preset, as in `fewparts.train`.
        task: `"detect"` or `"classify"`. By default, it follows from the type of the labels.
        classes: The names of the class numbers in labels.
        trust_empty: Whether every image without boxes is background.
        detector: The proposal method, as in `fewparts.train`.
        categoriser: The classification method, as in `fewparts.train`.
        parts: The size of the classifier, as in `fewparts.train`.
        rotation: `"upright"`, or `"any"` for objects at any angle.
        transform: The class tree's transform of part counts.
        selector: The class tree's feature selection method.
        strategy: The class tree's multi-class strategy.
        threads: The number of threads, which does not affect the model. By default, all cores.

    Raises:
        InputError: If an option is invalid.
    """

    def __init__(
        self,
        *,
        seed: int = DEFAULT_CONFIG.seed,
        effort: EffortName | TrainingPreset = DEFAULT_EFFORT,
        task: TaskName | None = None,
        classes: Sequence[str] = (),
        trust_empty: bool = False,
        detector: DetectorName = DEFAULT_CONFIG.detector,
        categoriser: ClassifierName = DEFAULT_CONFIG.categoriser,
        parts: int | None = DEFAULT_CONFIG.parts,
        rotation: RotationName = DEFAULT_CONFIG.rotation,
        transform: TransformName = DEFAULT_CONFIG.transform,
        selector: SelectorName = DEFAULT_CONFIG.selector,
        strategy: StrategyName = DEFAULT_CONFIG.strategy,
        threads: int | None = None,
    ) -> None:
        preset = resolve_preset(effort)
        config = TrainingConfig(
            seed=int(seed),
            detector=detector,
            categoriser=categoriser,
            parts=parts,
            rotation=rotation,
            transform=transform,
            selector=selector,
            strategy=strategy,
            effort=preset.name,
        )
        validate_config(config)
        if task:
            check_choice("task", task, get_args(TaskName))
        self._thread_count = resolve_thread_count(threads)
        self._store = LabeledImageStore(classes)
        self._create_trainer = functools.partial(
            ModelTrainer,
            config,
            preset,
            task=task,
            trust_empty=trust_empty,
            thread_count=self._thread_count,
        )
        self._trainer = self._create_trainer()
        self._absolute_level_trainer: ModelTrainer | None = None
        self._validation_names: tuple[str, ...] = ()
        self._training_lock = threading.Lock()
        self._cancel_event = threading.Event()

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the images that the trainer holds."""
        return self._store.names

    @property
    def held_out(self) -> tuple[str, ...]:
        """The names of the last model's validation images.

        An image keeps its side of the split in later calls, so that their scores are comparable.
        """
        return self._validation_names

    def add(
        self, image: ImageLike, labels: Any, name: str | None = None, *, negative: bool = False
    ) -> str:
        """Add an image, or replace the image that has the same name.

        Args:
            image: A path, the bytes of an image file, a PIL image or an array. Pixels are copied.
            labels: A class name, rows of (x1, y1, x2, y2, class) in pixels, or an object with
                `xyxy` and `class_id`, such as `Detections`.
            name: The image's name. By default, its path, or `"image N"` if it has none.
            negative: Whether an image without boxes is certainly background, whatever a model
                detects in it.

        Returns:
            The image's name.

        Raises:
            InputError: If the labels are invalid, or if boxes and class names would be mixed.
        """
        return self._store.add_image(image, labels, name, is_negative=negative)

    def add_all(self, data: Dataset) -> None:
        """Add every image of a dataset, replacing the images that have the same names.

        Args:
            data: The result of `read_labels`.

        Raises:
            InputError: If none of its images was found, or if boxes and class names would be mixed.
        """
        self._store.add_dataset(data)

    def relabel(self, name: str, labels: Any, *, negative: bool = False) -> None:
        """Replace an image's labels, and discard the training samples of the old ones.

        Args:
            name: One of `names`.
            labels: The new labels, as in `add`.
            negative: As in `add`.

        Raises:
            InputError: If there is no such image, or if the labels are invalid.
        """
        self._store.replace_labels(name, labels, is_negative=negative)

    def drop(self, name: str) -> None:
        """Remove an image, and discard its training samples.

        Args:
            name: One of `names`.

        Raises:
            InputError: If there is no such image.
        """
        self._store.remove_image(name)

    def train(
        self, seconds: float | None = None, progress: ProgressCallback | None = None
    ) -> Model:
        """Continue training from the state that the previous call left.

        Args:
            seconds: An approximate time limit. With one, the model depends on the machine's speed.
            progress: A function that is called with the stage's name and the completed fraction of
                the work, from 0 to 1.

        Returns:
            The trained model, with its `summary` and `findings`.

        Raises:
            InputError: If the labels are not enough to train on, or `seconds` is not above 0.
            Cancelled: If `cancel` is called.
        """
        with self._start_training(seconds) as dataset:
            dependence = find_level_dependence(dataset, self._thread_count)
            if dependence is None:
                tracker = ProgressTracker(progress, seconds, self._cancel_event)
                result = self._trainer.train_model(dataset, tracker)
            else:
                result = self._train_level_dependent_model(dataset, dependence, seconds, progress)
            model, self._validation_names = result
            return model

    def _train_level_dependent_model(
        self,
        dataset: Dataset,
        dependence: LevelDependence,
        seconds: float | None,
        progress: ProgressCallback | None,
    ) -> tuple[Model, tuple[str, ...]]:
        """Train with absolute levels, and keep them unless validation shows little gain."""

        def train_candidate(trainer: ModelTrainer, index: int) -> tuple[Model, tuple[str, ...]]:
            def report_progress(stage_name: str, fraction: float) -> None:
                if progress:
                    progress(stage_name, (index + fraction) / 2)

            tracker = ProgressTracker(report_progress, seconds and seconds / 2, self._cancel_event)
            return trainer.train_model(dataset, tracker)

        trainer = self._absolute_level_trainer
        if trainer is None or trainer.value_range != dependence.value_range:
            trainer = self._create_trainer(value_range=dependence.value_range)
            self._absolute_level_trainer = trainer
        absolute_result = train_candidate(trainer, 0)
        absolute_model, _ = absolute_result
        if not dependence.needs_confirmation(absolute_model.summary):
            return absolute_result
        normalized_result = train_candidate(self._trainer, 1)
        min_score = dependence.get_validation_score(normalized_result[0]) + MIN_SCORE_GAIN
        is_needed = dependence.get_validation_score(absolute_model) >= min_score
        return absolute_result if is_needed else normalized_result

    def draft(self, seconds: float, progress: ProgressCallback | None = None) -> Model:
        """Continue training a detector for suggesting labels, which has its own state.

        It has no validation split, so it learns more than `train` in the same time. It also does
        not look for missing labels: whatever has no box in a labeled image is background.

        Args:
            seconds: An approximate time limit.
            progress: As in `train`.

        Returns:
            A model with no scores, whose confidence is only roughly calibrated.

        Raises:
            InputError: If the labels are not enough to train on, or `seconds` is not above 0.
            Cancelled: If `cancel` is called.
        """
        with self._start_training(seconds) as dataset:
            tracker = ProgressTracker(progress, seconds, self._cancel_event)
            return self._trainer.train_suggestion_model(dataset, tracker)

    def cancel(self) -> None:
        """Make a running `train` or `draft` raise `Cancelled` soon. The trainer stays usable."""
        self._cancel_event.set()

    @contextlib.contextmanager
    def _start_training(self, seconds: float | None) -> Iterator[Dataset]:
        """Validate `seconds`, hold the training lock, and yield a snapshot of the images."""
        if seconds is not None and not seconds > 0:
            raise InputError(f"seconds must be above zero, got {seconds}")
        # The order of BLAS's sums depends on its thread count, and the model must not.
        with self._training_lock, threadpool_limits(1):
            self._cancel_event.clear()
            yield self._store.take_snapshot()
