"""Measure accuracy on perturbed test images, and the faithfulness of saliency maps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from harness.datasets import read_classification_dataset, read_detection_dataset, read_images
from harness.models import compute_score, load_model
from harness.perturbations import (
    convert_to_16_bits,
    make_occlusion,
    perturb_dataset,
    resize_to_720p,
    rotate_randomly,
)
from harness.tables import Row, print_table
from PIL import Image

import fewparts
from fewparts.explanations.decisions import SALIENCY_MAP_SIZE, explain_prediction
from fewparts.inference.classifiers import make_full_image_roi
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import build_pyramid

_OCCLUDED_FRACTIONS = (0.1, 0.2, 0.3)
_ERASED_AREA_FRACTION = 0.15
# More shifts give a control mask that overlaps the salient mask less.
_CONTROL_SHIFT_COUNT = 8


def _iter_sensor_rows() -> Iterator[Row]:
    """Yield the mAP50 before and after changes of bit depth and of resolution."""
    for dataset_name, title, perturbation in (
        ("thermal", "16 bits, a hot pixel", convert_to_16_bits),
        ("motorway", "1280×720", resize_to_720p),
    ):
        model = load_model(f"frames/{dataset_name}")
        dataset = read_detection_dataset(dataset_name)
        perturbed_score = compute_score(model, perturb_dataset(dataset, perturbation))
        yield dataset_name, title, compute_score(model, dataset), perturbed_score


def _iter_toy_rows() -> Iterator[Row]:
    """Yield the mAP50 before and after rotation and occlusion, on images that have an object."""
    dataset = read_detection_dataset("toy")
    records = tuple(record for record in dataset.frames if len(record.boxes))
    dataset = replace(dataset, frames=records)
    perturbations = {
        "rotated by a random angle": rotate_randomly,
        **{
            f"{fraction:.0%} occluded": make_occlusion(fraction) for fraction in _OCCLUDED_FRACTIONS
        },
    }
    models = {
        "toy": load_model("frames/toy"),
        "toy, `--rotation any`": load_model("frames/toy", "--rotation", "any"),
    }
    for model_title, model in models.items():
        original_score = compute_score(model, dataset)
        for title, perturbation in perturbations.items():
            perturbed_score = compute_score(model, perturb_dataset(dataset, perturbation))
            yield model_title, title, original_score, perturbed_score


def _compute_logit_margin(model: fewparts.Model, crop: Array, class_id: int) -> float:
    """Return the logit of `class_id` minus the highest other logit."""
    logits = model.scores([crop])[0]
    return logits[class_id] - np.delete(logits, class_id).max()


def _erase_cells(crop: Array, cell_mask: Array) -> Array:
    """Return a copy of `crop` in which the masked saliency cells have their mean color."""
    height, width = crop.shape[:2]
    pixel_mask = np.asarray(Image.fromarray(cell_mask).resize((width, height)))
    erased = crop.copy()
    erased[pixel_mask] = crop[pixel_mask].mean(axis=0)
    return erased


def _make_control_mask(salient_mask: Array, rng: np.random.Generator) -> Array:
    """Return the random cyclic shift of `salient_mask` that overlaps it least."""
    shifted_masks = [
        np.roll(salient_mask, rng.integers(SALIENCY_MAP_SIZE, size=2), (0, 1))
        for _ in range(_CONTROL_SHIFT_COUNT)
    ]
    return min(shifted_masks, key=lambda mask: (mask & salient_mask).sum())


def _run_deletion_test(title: str, model: fewparts.Model, crops: list[Array]) -> Row:
    """Compare the drops in logit margin from erasing the most salient cells and control cells."""
    rng = np.random.default_rng(0)
    salient_drops: list[float] = []
    control_drops: list[float] = []
    for crop in crops:
        pyramid = build_pyramid(crop, model.classifier.plane_count)
        explanation = explain_prediction(
            model.classifier, pyramid, make_full_image_roi(pyramid), use_geometry=False
        )
        saliency_threshold = np.quantile(explanation.saliency, 1 - _ERASED_AREA_FRACTION)
        salient_mask = explanation.saliency > saliency_threshold
        control_mask = _make_control_mask(salient_mask, rng)
        margin = _compute_logit_margin(model, crop, explanation.class_id)
        for mask, drops in ((salient_mask, salient_drops), (control_mask, control_drops)):
            erased = _erase_cells(crop, mask)
            drops.append(margin - _compute_logit_margin(model, erased, explanation.class_id))
    larger_fraction = np.greater(salient_drops, control_drops).mean()
    return title, np.mean(salient_drops), np.mean(control_drops), f"{larger_fraction:.0%}"


def run_benchmark() -> None:
    print_table(
        ("dataset", "perturbation", "mAP50 before", "mAP50 after"),
        [*_iter_sensor_rows(), *_iter_toy_rows()],
    )
    crops = read_images(read_classification_dataset("vehicles"))[::5]
    models = {
        "default": load_model("crops/vehicles"),
        "tree, 100 parts": load_model("crops/vehicles", "--categoriser", "tree", "--parts", 100),
    }
    header = (
        "classifier",
        "margin drop, salient cells erased",
        "margin drop, control cells erased",
        "crops where the first is larger",
    )
    print_table(header, [_run_deletion_test(name, model, crops) for name, model in models.items()])
