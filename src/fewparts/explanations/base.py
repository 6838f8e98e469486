"""The interface through which reports inspect any classifier, and code that explainers share.

In this package, a "part" is a small image template that a classifier matches against its input: a
first-layer filter of the CNN, a codeword of the bag of words, or a part of the class tree. Boxes
are xyxy, as fractions of the ROI's width and height.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewparts.inference.classifiers import RoiSampler
from fewparts.inference.classifiers.class_tree import ClassTreeClassifier
from fewparts.inference.classifiers.mlp import QuantizedMLP
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import Pyramid
from fewparts.ops.sampling import SamplingPattern

type TreePath = list[list[int]]  # The class ids that remain after each node of a class tree.

# The gradient assumed for a ReLU whose input is unknown: half of the units are active.
MEAN_RELU_GRADIENT = 0.5
_MAX_ACTIVATION = 127  # The quantized ReLU saturates here.


class PartMatches(NamedTuple):
    """The responses of some parts at every position of a sample grid, before any pooling.

    Attributes:
        patches: (position_count, size, size): the samples at each position.
        boxes: (position_count, 4).
        strengths: (position_count, part_count): each response's excess over its threshold, or 0.
    """

    patches: Array
    boxes: Array
    strengths: Array

    @classmethod
    def concatenate(cls, grid_matches: Iterable[PartMatches]) -> PartMatches:
        """Join the positions of several grids."""
        return cls(*map(np.concatenate, zip(*grid_matches, strict=True)))


class Attribution(NamedTuple):
    """A weighted sum of logits, divided among the matches of parts.

    Attributes:
        part_indices: (part_count,): indices into `Explainer.part_images`.
        boxes: (position_count, 4).
        contributions: (position_count, part_count).
        tree_path: The path to the class in a class tree. It is empty for other classifiers.
    """

    part_indices: Array
    boxes: Array
    contributions: Array
    tree_path: TreePath


class GridCorrelation(NamedTuple):
    """The cross-correlation of one sample grid with some parts.

    Attributes:
        patches: float32 (position_count, size, size).
        boxes: (position_count, 4).
        dot_products: (position_count, part_count).
        energies: (position_count, 1): each patch's sum of squared deviations from its mean.
    """

    patches: Array
    boxes: Array
    dot_products: Array
    energies: Array


class Explainer(Protocol):
    """Exposes a classifier's parts, and attributes its logits to them."""

    @property
    def part_images(self) -> Array:
        """The (part_count, size, size) templates."""

    @property
    def sampler(self) -> RoiSampler:
        """The sampler that produces the input of `match_parts`."""

    @property
    def tree(self) -> ClassTreeClassifier | None:
        """The classifier, if it is a class tree."""

    def match_parts(self, samples: Array, part_indices: Array) -> Iterator[PartMatches]:
        """Yield the matches of the given parts for each grid in one ROI's samples."""

    def compute_part_weights(self) -> Array:
        """Return (part_count, class_count): how much each part's response raises each logit."""

    def attribute_logits(
        self, pyramid: Pyramid, roi: Array, use_geometry: bool, logit_weights: Array
    ) -> Attribution:
        """Attribute `logit_weights` · logits to the matches of parts in one ROI.

        Args:
            pyramid: The image.
            roi: float32 (1, ROI_COLUMN_COUNT).
            use_geometry: Whether the classifier sees the ROI's size and aspect ratio. It does not
                for a crop, whose size says nothing about the object's size in a frame.
            logit_weights: (class_count,).
        """


def correlate_grids(
    pattern: SamplingPattern, samples: Array, part_images: Array, stride: int
) -> Iterator[GridCorrelation]:
    """Correlate `part_images` with each grid of one ROI's samples, every `stride` positions."""
    size = part_images.shape[1]
    flat_parts = part_images.reshape(len(part_images), size * size).astype(np.float32)
    for grid in pattern.grids:
        side = int(grid["side"])
        image = samples[grid["start"] :][: side * side].reshape(side, side)
        windows = sliding_window_view(image, (size, size))[::stride, ::stride]
        corners = np.indices(windows.shape[:2])[::-1].reshape(2, -1).T * stride
        flat_patches = windows.reshape(len(corners), -1).astype(np.float32)
        yield GridCorrelation(
            patches=flat_patches.reshape(-1, size, size),
            boxes=np.hstack([corners, corners + size]) / side,
            dot_products=flat_patches @ flat_parts.T,
            energies=flat_patches.var(axis=1)[:, None] * size**2,
        )


def compute_jacobian(mlp: QuantizedMLP, features: Array | None = None) -> Array:
    """Return the (output_size, input_size) Jacobian of `mlp` at the input `features`.

    Without `features`, every ReLU has the gradient `MEAN_RELU_GRADIENT`.
    """
    *hidden_layers, output_layer = mlp.layers
    relu_gradients: list[Array | float] = [MEAN_RELU_GRADIENT] * len(hidden_layers)
    if features is not None:
        activations = features.astype(np.float32)
        for index, layer in enumerate(hidden_layers):
            linear_output = layer.weights @ activations * layer.scale + layer.bias
            activations = linear_output.clip(0, _MAX_ACTIVATION)
            relu_gradients[index] = (activations > 0) & (activations < _MAX_ACTIVATION)
    jacobian = output_layer.weights * output_layer.scale[:, None]
    for layer, relu_gradient in zip(hidden_layers[::-1], relu_gradients[::-1], strict=True):
        jacobian = (jacobian * relu_gradient * layer.scale) @ layer.weights
    return jacobian
