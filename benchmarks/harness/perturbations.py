"""Perturb test images, and transform their annotations to match."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image

from fewparts.datasets.types import AnnotatedImage, DetectionDataset
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import cxcywh_to_xyxy, get_box_centers
from fewparts.training.augmentation import compute_transformed_sizes
from harness.datasets import read_images

# Takes a record, its decoded pixels and a random generator, and returns the perturbed record.
type Perturbation = Callable[[AnnotatedImage, Array, np.random.Generator], AnnotatedImage]


def perturb_dataset(dataset: DetectionDataset, perturbation: Perturbation) -> DetectionDataset:
    rng = np.random.default_rng(0)
    pairs = zip(dataset.frames, read_images(dataset), strict=True)
    records = tuple(perturbation(record, pixels, rng) for record, pixels in pairs)
    return replace(dataset, frames=records)


def convert_to_16_bits(
    record: AnnotatedImage, pixels: Array, rng: np.random.Generator
) -> AnnotatedImage:
    """Imitate a raw thermal sensor: apply a gain and an offset, and add one hot pixel."""
    first_channel = pixels.reshape(*record.shape, -1)[..., 0]
    image = first_channel.astype(np.uint16) * 11 + 7000
    image[tuple(rng.integers(record.shape))] = np.iinfo(np.uint16).max
    return replace(record, image=image)


def resize_to_720p(
    record: AnnotatedImage, pixels: Array, rng: np.random.Generator
) -> AnnotatedImage:
    """Stretch the image to 1280×720, whatever its aspect ratio."""
    height, width = record.shape
    box_scale = np.array([1280 / width, 720 / height] * 2, np.float32)
    return replace(
        record,
        image=Image.fromarray(pixels).resize((1280, 720)),
        shape=(720, 1280),
        boxes=record.boxes * box_scale,
        ignore_regions=record.ignore_regions * box_scale,
    )


def rotate_randomly(
    record: AnnotatedImage, pixels: Array, rng: np.random.Generator
) -> AnnotatedImage:
    """Rotate the image about its first object, so that this object stays in view."""
    radians = rng.uniform(0, 2 * np.pi)
    centers = get_box_centers(record.boxes)
    pivot = centers[0]
    rotation = np.array([[np.cos(radians), np.sin(radians)], [-np.sin(radians), np.cos(radians)]])
    image = Image.fromarray(pixels).rotate(
        np.degrees(radians), Image.Resampling.BILINEAR, center=tuple(pivot.tolist())
    )
    boxes = cxcywh_to_xyxy(
        (centers - pivot) @ rotation.T + pivot, compute_transformed_sizes(record.boxes, rotation)
    )
    return replace(record, image=image, boxes=boxes)


def occlude_box(pixels: Array, box: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Return a copy of `pixels` with a random patch of it over `fraction` of the xyxy `box`.

    The occluded strip lies along a random edge of the box.
    """
    edge_index = rng.integers(4)
    opposite_edge = box[edge_index - 2]
    strip = box.copy()
    strip[edge_index] = opposite_edge + fraction * (box[edge_index] - opposite_edge)
    x1, y1, x2, y2 = np.rint(strip).astype(int)
    height = y2 - y1
    width = x2 - x1
    source_y, source_x = rng.integers(np.subtract(pixels.shape[:2], (height, width)) + 1)
    occluded = pixels.copy()
    occluded[y1:y2, x1:x2] = pixels[source_y : source_y + height, source_x : source_x + width]
    return occluded


def make_occlusion(fraction: float) -> Perturbation:
    """Return a perturbation that occludes `fraction` of each image's first object."""

    def occlude_first_object(
        record: AnnotatedImage, pixels: Array, rng: np.random.Generator
    ) -> AnnotatedImage:
        return replace(record, image=occlude_box(pixels, record.boxes[0], fraction, rng))

    return occlude_first_object
