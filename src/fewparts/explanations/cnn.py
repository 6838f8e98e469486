"""Explain a quantized CNN in terms of its first layer's filters."""

from collections.abc import Iterator, Sequence

import numpy as np

from fewparts.explanations.base import (
    MEAN_RELU_GRADIENT,
    Attribution,
    PartMatches,
    compute_jacobian,
)
from fewparts.inference.classifiers import extract_roi_samples
from fewparts.inference.classifiers.cnn import KERNEL_SIZE, ConvIndexTable, QuantizedCNN
from fewparts.inference.classifiers.codebook_encoder import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.roi_align import ZERO_POINT, mask_geometry_features
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import Pyramid

_FILTER_SIZE = 2 * KERNEL_SIZE  # In samples: the first layer convolves blocks of 2×2 samples.
# The points between a flat ROI (0) and the real one (1) at which gradients are averaged.
_INTEGRATION_STEPS = (np.arange(4)[:, None] + 0.5) / 4


class CNNExplainer:
    """An `Explainer` whose parts are the luma weights of the first convolution's filters."""

    tree = None

    def __init__(self, classifier: QuantizedCNN) -> None:
        self._classifier = classifier
        self._first_table = classifier.index_tables[0]
        self.sampler = classifier.sampler
        self.part_images = _unblock_patches(classifier.conv_layers[0].weights)
        grid_size = classifier.sampler.grid_size
        block_rows, block_columns = np.divmod(self._first_table.input_offsets // 4, grid_size // 2)
        corners = 2 * np.column_stack([block_columns, block_rows])
        self._boxes = np.hstack([corners, corners + _FILTER_SIZE]) / grid_size

    def match_parts(self, samples: Array, part_indices: Array) -> Iterator[PartMatches]:
        """Yield how far the first layer's activations exceed those for a flat ROI."""
        sample_row = samples[: self.sampler.row_size]
        patches = _unblock_patches(sample_row[_get_input_indices(self._first_table)])
        strengths = np.maximum(self._compute_activation_changes(sample_row), 0)
        strengths = strengths[_get_output_indices(self._first_table)]
        yield PartMatches(patches, self._boxes, strengths[:, part_indices])

    def compute_part_weights(self) -> Array:
        """Return the (part_count, class_count) gradients of the logits, summed over positions."""
        class_gradients = self._backpropagate_logits(np.eye(self._classifier.class_count))
        output_indices = _get_output_indices(self._first_table)
        return np.array([gradients[output_indices].sum(axis=0) for gradients in class_gradients]).T

    def attribute_logits(
        self, pyramid: Pyramid, roi: Array, use_geometry: bool, logit_weights: Array
    ) -> Attribution:
        """Attribute to the first layer's activations by integrated gradients, from a flat ROI."""
        (sample_row,) = extract_roi_samples(self.sampler, pyramid, roi)
        if not use_geometry:
            mask_geometry_features(sample_row)
        deviations = (sample_row - np.float32(ZERO_POINT)) * _INTEGRATION_STEPS
        step_rows = np.rint(ZERO_POINT + deviations).astype(np.uint8)
        step_rows[:, -AUXILIARY_FEATURE_COUNT:] = sample_row[-AUXILIARY_FEATURE_COUNT:]
        layer_activations = self._classifier.compute_activations(step_rows)
        step_gradients = [
            self._backpropagate_logits(logit_weights[None], activations)[0]
            for activations in zip(*layer_activations, strict=True)
        ]
        activation_changes = self._compute_activation_changes(sample_row)
        contributions = np.mean(step_gradients, axis=0) * activation_changes
        return Attribution(
            part_indices=np.arange(len(self.part_images)),
            boxes=self._boxes,
            contributions=contributions[_get_output_indices(self._first_table)],
            tree_path=[],
        )

    def _compute_activation_changes(self, sample_row: Array) -> Array:
        """Return the first layer's activations for `sample_row`, minus those for a flat ROI."""
        sample_rows = np.stack([sample_row, np.full_like(sample_row, ZERO_POINT)])
        activations, flat_activations = self._classifier.compute_activations(sample_rows)[0]
        return activations - flat_activations.astype(np.float32)

    def _backpropagate_logits(
        self, logit_weights: Array, activations: Sequence[Array] | None = None
    ) -> Array:
        """Return the gradients of weighted logit sums with respect to the first layer's output.

        Args:
            logit_weights: (n, class_count): one row for each sum.
            activations: Each convolution's output for one ROI. Without them, every ReLU has the
                gradient `MEAN_RELU_GRADIENT`.
        """
        layers = self._classifier.conv_layers
        tables = self._classifier.index_tables
        mlp_input = None if activations is None else activations[-1]
        jacobian = compute_jacobian(self._classifier.mlp, mlp_input)
        gradients = logit_weights @ jacobian[: logit_weights.shape[1]]
        for index in range(len(layers) - 1, 0, -1):
            layer = layers[index]
            relu_gradient = MEAN_RELU_GRADIENT if activations is None else activations[index] > 0
            output_gradients = (gradients * relu_gradient)[:, _get_output_indices(tables[index])]
            patch_gradients = (output_gradients * layer.scale) @ layer.weights
            input_indices = _get_input_indices(tables[index]).ravel()
            input_size = tables[index - 1].output_size
            gradients = np.array(
                [np.bincount(input_indices, row.ravel(), input_size) for row in patch_gradients]
            )
        return gradients


def _get_input_indices(table: ConvIndexTable) -> Array:
    """Return the (position_count, tap_count) indices into a layer's flat input."""
    return table.input_offsets[:, None] + table.tap_offsets


def _get_output_indices(table: ConvIndexTable) -> Array:
    """Return the (position_count, channel_count) indices into a layer's flat output."""
    return table.output_offsets[:, None] + np.arange(table.channel_count)


def _unblock_patches(rows: Array) -> Array:
    """Convert rows that start with 3×3 blocks of 2×2 luma values to (n, 6, 6) images."""
    blocks = rows[:, : _FILTER_SIZE**2].reshape(-1, KERNEL_SIZE, KERNEL_SIZE, 2, 2)
    return blocks.swapaxes(2, 3).reshape(-1, _FILTER_SIZE, _FILTER_SIZE)
