"""Augmented patches of labeled images, with the targets of a `DenseDetector`."""

from typing import NamedTuple

import numpy as np
from dense_detector import OUTPUT_STRIDE
from PIL import Image

PATCH_SIZE = 256
PADDING_COLOR = (115, 115, 115)
IGNORED_CLASS_ID = -1
_BACKGROUND_PATCH_FRACTION = 0.3  # These lie anywhere, and the others near an object.
_MAX_OBJECT_OFFSET_FRACTION = 0.35  # Of the patch size.
_HEATMAP_STD_FRACTION = 0.13  # Of the box's sides.
_MIN_HEATMAP_STD_CELLS = 0.45
_MIN_TARGET_HEAT = 0.05


class LabeledImage(NamedTuple):
    image: Image.Image
    boxes: np.ndarray  # (center x, center y, width, height) rows
    class_ids: np.ndarray  # `IGNORED_CLASS_ID` marks an ignore region.


class Targets(NamedTuple):
    """Each field has one entry for each cell of the output grid."""

    heatmap: np.ndarray
    is_valid: np.ndarray
    boxes: np.ndarray
    class_ids: np.ndarray
    weights: np.ndarray  # Of the box loss and the class loss. One object's sum to 1.


class PatchSampler:
    """Draws patches, mostly around an object, which is weighted by 1 / √(its class's count)."""

    def __init__(self, images, use_quarter_turns, rng):
        self._images = images
        self._use_quarter_turns = use_quarter_turns
        self._rng = rng
        self._objects = [
            (image, box[:2]) for image in images for box in image.boxes[image.class_ids >= 0]
        ]
        class_ids = np.concatenate([image.class_ids[image.class_ids >= 0] for image in images])
        weights = np.bincount(class_ids)[class_ids] ** -0.5
        self._probabilities = weights / weights.sum()

    def sample_patch(self):
        """Return uint8 (PATCH_SIZE, PATCH_SIZE, 3) pixels, followed by the fields of `Targets`."""
        rng = self._rng
        if rng.random() < _BACKGROUND_PATCH_FRACTION:
            source = self._images[rng.integers(len(self._images))]
            center = rng.random(2) * source.image.size
        else:
            source, center = self._objects[rng.choice(len(self._objects), p=self._probabilities)]
        matrix = self._sample_linear_transform()
        offset = rng.uniform(-_MAX_OBJECT_OFFSET_FRACTION, _MAX_OBJECT_OFFSET_FRACTION, 2)
        translation = (0.5 + offset) * PATCH_SIZE - matrix @ center
        inverse = np.linalg.inv(matrix)
        patch = source.image.transform(
            (PATCH_SIZE, PATCH_SIZE),
            Image.Transform.AFFINE,
            np.column_stack([inverse, -inverse @ translation]).ravel().tolist(),
            Image.Resampling.BILINEAR,
            fillcolor=PADDING_COLOR,
        )
        centers = source.boxes[:, :2] @ matrix.T + translation
        sizes = np.sqrt(source.boxes[:, 2:] ** 2 @ (matrix**2).T)
        pixels = np.asarray(patch.point(self._sample_tone_table()))
        return pixels, *_build_targets(centers, sizes, source.class_ids)

    def _sample_linear_transform(self):
        rng = self._rng
        scales = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.06, 2)) * [rng.choice([-1, 1]), 1]
        angle = rng.normal(0, 0.06) + self._use_quarter_turns * rng.integers(4) * np.pi / 2
        cos, sin = np.cos(angle), np.sin(angle)
        return scales[:, None] * [[cos, -sin], [sin, cos]]

    def _sample_tone_table(self):
        """Return a lookup table for `Image.point` that changes gamma, contrast and brightness."""
        rng = self._rng
        levels = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.25)) - 0.5
        contrasts = np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.04, (3, 1)))
        table = levels * contrasts + rng.normal(0.5, 0.06)
        return (table.clip(0, 1) * 255).astype(int).ravel().tolist()


def _build_targets(centers, sizes, class_ids):
    """Give each object a Gaussian. One whose center is outside the patch is ignored."""
    cell_centers = (np.arange(PATCH_SIZE // OUTPUT_STRIDE) + 0.5) * OUTPUT_STRIDE
    shape = (len(cell_centers),) * 2
    heatmap, weights = np.zeros((2, *shape), np.float32)
    boxes = np.ones((*shape, 4), np.float32)
    cell_class_ids = np.zeros(shape, np.int64)
    is_valid = np.ones(shape, bool)
    for center, size, class_id in zip(centers, sizes, class_ids, strict=True):
        offsets = cell_centers - center[:, None]
        if class_id == IGNORED_CLASS_ID or center.min() < 0 or center.max() >= PATCH_SIZE:
            is_in_columns, is_in_rows = np.abs(offsets) < size[:, None] / 2 + 2
            is_valid &= ~np.outer(is_in_rows, is_in_columns)
            continue
        std = np.maximum(size * _HEATMAP_STD_FRACTION, OUTPUT_STRIDE * _MIN_HEATMAP_STD_CELLS)
        x_profile, y_profile = np.exp(-0.5 * (offsets / std[:, None]) ** 2)
        gaussian = np.outer(y_profile / y_profile.max(), x_profile / x_profile.max())
        is_owned = gaussian > np.maximum(heatmap, _MIN_TARGET_HEAT)
        heatmap[is_owned] = gaussian[is_owned]
        weights[is_owned] = gaussian[is_owned] / gaussian.sum()
        boxes[is_owned] = (*center, *size)
        cell_class_ids[is_owned] = class_id
    return Targets(heatmap, is_valid | (heatmap > 0), boxes, cell_class_ids, weights)
