"""The public `train` function."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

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
    TransformName,
)
from fewparts.datasets.channels import apply_read_options
from fewparts.datasets.classes import remap_classes
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.datasets.loading import read_labels
from fewparts.datasets.merge import merge_datasets
from fewparts.datasets.types import ClassificationDataset, Dataset, DetectionDataset
from fewparts.images.reading import ImageLike
from fewparts.images.references import ReadOptions
from fewparts.io.files import PathLike
from fewparts.model import Model
from fewparts.training.presets import TrainingPreset
from fewparts.training.trainer import Trainer
from fewparts.utils.progress import show_progress

# Unions for `isinstance`, which does not accept the alias `Dataset`.
_LoadedDataset = DetectionDataset | ClassificationDataset
_DatasetSource = str | os.PathLike | _LoadedDataset


def train(
    data: PathLike | Dataset | Sequence[ImageLike | Dataset],
    labels: Sequence[Any] | None = None,
    *,
    seed: int = DEFAULT_CONFIG.seed,
    effort: EffortName | TrainingPreset = DEFAULT_EFFORT,
    task: TaskName | None = None,
    images: PathLike | None = None,
    channel: int | str | None = None,
    classes: Sequence[str] = (),
    keep: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    trust_empty: bool = False,
    detector: DetectorName = DEFAULT_CONFIG.detector,
    categoriser: ClassifierName = DEFAULT_CONFIG.categoriser,
    parts: int | None = DEFAULT_CONFIG.parts,
    rotation: RotationName = DEFAULT_CONFIG.rotation,
    transform: TransformName = DEFAULT_CONFIG.transform,
    selector: SelectorName = DEFAULT_CONFIG.selector,
    strategy: StrategyName = DEFAULT_CONFIG.strategy,
    threads: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Train a detection or classification model. The same data and seed give the same model.

    Args:
        data: A label file, a directory, a result of `read_labels`, or a list of those. With
            `labels`, a list of images.
        labels: One entry for each image in `data`: a class name, rows of (x1, y1, x2, y2, class)
            in pixels, or an object with `xyxy` and `class_id`, such as `Detections`.
        seed: The seed of every random draw, 0 or more.
        effort: The trade-off between training time and accuracy: `"quick"`, `"default"`,
            `"thorough"` or a `TrainingPreset`.
        task: `"detect"` or `"classify"`. By default, boxes train a detector, and class names train
            a classifier.
        images: The directory of the images, if the paths in a label file do not lead to them.
        channel: The only channel to read from the images: its number from 1, or its name. The
            model stores it, and reads it by default.
        classes: The names of the class numbers in `labels`.
        keep: The only classes to train on, by their names after `rename`.
        rename: A map from old class names to new ones. Classes with the same new name are merged.
        trust_empty: Whether every image without boxes is background. By default, one that appears
            to contain objects is excluded as unlabeled.
        detector: The proposal method: `"default"` (a boosted cascade), `"histogram"` (Villamizar)
            or `"intersection"` (Swain and Ballard).
        categoriser: The classification method: `"default"`, or `"tree"` (Nowak and Jurie).
        parts: The size of the classifier; fewer is faster. By default, it is 32 for a detector and
            64 for a classifier, and it scales the CNN's width and the codebook. For the class tree,
            it is the number of parts to select.
        rotation: `"upright"`, or `"any"` for objects at any angle.
        transform: The class tree's transform of part counts.
        selector: The class tree's feature selection method.
        strategy: The class tree's multi-class strategy.
        threads: The number of threads, which does not affect the model. By default, all cores.
        progress: Whether to show progress on standard error. By default, only in a terminal.

    Returns:
        The trained model, with its validation scores in `summary` and its warnings and probable
        missing labels in `findings`.

    Raises:
        InputError: If an option is invalid, or the data cannot be read or is not enough to train
            on.
    """
    trainer = Trainer(
        seed=seed,
        effort=effort,
        task=task,
        trust_empty=trust_empty,
        threads=threads,
        detector=detector,
        categoriser=categoriser,
        parts=parts,
        rotation=rotation,
        transform=transform,
        selector=selector,
        strategy=strategy,
    )
    items: list[Any] = [data] if isinstance(data, _DatasetSource) else list(data)
    if labels is None and items and all(isinstance(item, _DatasetSource) for item in items):
        datasets = [
            item
            if isinstance(item, _LoadedDataset)
            else read_labels(item, images, "train", channel)
            for item in items
        ]
        dataset = merge_datasets(datasets)
    else:
        dataset = build_in_memory_dataset(items, () if labels is None else labels, classes)
    dataset = apply_read_options(dataset, ReadOptions(channel))
    kept_classes = [keep] if isinstance(keep, str) else keep
    trainer.add_all(remap_classes(dataset, rename or {}, kept_classes))
    with show_progress(progress) as progress_callback:
        model = trainer.train(progress=progress_callback)
    if model.channel is None and channel is not None:  # An array does not record its channel.
        return replace(model, channel=channel)
    return model
