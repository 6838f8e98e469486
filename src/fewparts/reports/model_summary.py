"""The section of the explanation report about a model's training, and its latency."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from fewparts.datasets.types import BACKGROUND_CLASS, ClassificationDataset, DetectionDataset
from fewparts.evaluation.labeling_advice import generate_labeling_advice
from fewparts.explanations.proposals import measure_stage_times
from fewparts.kernels.arrays import Array
from fewparts.model import Model
from fewparts.ops.pyramid import build_pyramid
from fewparts.reports.charts import LineChart, build_line_chart
from fewparts.utils.timing import measure_median_milliseconds

_TIMING_REPEATS = 9  # More repeats give a steadier median, and slow the report.
_TEXTURE_CELL_PIXELS = 16
_MAX_TEXTURE_SIZE_PIXELS = 4096


@dataclass(frozen=True, kw_only=True)
class TrainingSection:
    """The validation results that a model stores. Those that it lacks are `None`."""

    precision_recall_chart: LineChart | None
    confusion_classes: list[str]
    confusion_matrix: tuple[tuple[int, ...], ...] | None
    advice: list[str]


@dataclass(frozen=True, kw_only=True)
class LatencySection:
    """The milliseconds that each stage takes on one core, on the described image."""

    image_description: str
    stage_milliseconds: dict[str, float]


def list_classifier_classes(model: Model) -> list[str]:
    """Return the names of the classifier's outputs. A detector's include the background."""
    return [*model.classes, BACKGROUND_CLASS] if model.is_detector else list(model.classes)


def build_training_section(model: Model) -> TrainingSection:
    """Collect the validation results and the labeling advice from `model.summary`."""
    summary = model.summary
    curve = summary.precision_recall_curve
    series = {
        "precision": [(threshold, precision) for threshold, precision, _ in curve],
        "recall": [(threshold, recall) for threshold, _, recall in curve],
    }
    return TrainingSection(
        precision_recall_chart=build_line_chart(series, "confidence threshold", "score"),
        confusion_classes=list_classifier_classes(model),
        confusion_matrix=summary.confusion_matrix if np.any(summary.confusion_matrix) else None,
        advice=generate_labeling_advice(
            model.classes, summary.example_counts, summary.scores, model.is_detector
        ),
    )


def build_latency_section(
    model: Model, pixels: Array | None, dataset: DetectionDataset | ClassificationDataset | None
) -> LatencySection:
    """Time `model` on `pixels`, or else on the first image of `dataset`, or else on a texture."""
    if pixels is not None:
        description = "this image"
    elif isinstance(dataset, ClassificationDataset):
        description = "the dataset's first image"
        pixels = model.read_image(dataset.images[0])
    elif dataset:
        description = "the dataset's first image"
        image = dataset.get_resolved_images()[0].image
        assert image is not None
        pixels = model.read_image(image)
    else:
        description = "a synthetic texture (pass an image to time that instead)"
        pixels = _generate_texture(model)
    if model.is_detector:
        stage_milliseconds = measure_stage_times(model.pipeline, pixels)
    else:
        stage_milliseconds = _measure_classifier_stages(model, pixels)
    return LatencySection(image_description=description, stage_milliseconds=stage_milliseconds)


def _generate_texture(model: Model) -> Array:
    """Return smooth random RGB pixels with the size of the model's training images."""
    default_shape = (480, 640) if model.is_detector else (64, 64)
    height, width = model.training_image_shape or default_shape
    grid_shape = (height // _TEXTURE_CELL_PIXELS + 1, width // _TEXTURE_CELL_PIXELS + 1, 3)
    cells = np.random.default_rng(0).integers(0, 256, grid_shape, np.uint8)
    size = (min(width, _MAX_TEXTURE_SIZE_PIXELS), min(height, _MAX_TEXTURE_SIZE_PIXELS))
    return np.asarray(Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC))


def _measure_classifier_stages(model: Model, pixels: Array) -> dict[str, float]:
    crops = [pixels] * _TIMING_REPEATS
    pyramid_ms = measure_median_milliseconds(
        lambda crop: build_pyramid(crop, model.classifier.plane_count, "crop"), crops
    )
    total_ms = measure_median_milliseconds(lambda crop: model.classify([crop], threads=1), crops)
    return {"image pyramid": pyramid_ms, "classifier": max(total_ms - pyramid_ms, 0)}
