"""The interfaces of classifiers and ROI samplers, and the code that compiled classifiers share.

Classification has two steps. A sampler reads an ROI from an image pyramid into a *sample row* of
7-bit bytes. The classifier maps that row to an *output row* of float32: one logit per class, then
`BOX_DELTA_COUNT` box deltas. `ops/columns.py` describes the layout of ROIs and of box deltas.
"""

from typing import ClassVar, Protocol

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import (
    allocate_array,
    get_workspace_offset,
    reset_workspace,
    run_with_workspace,
)
from fewparts.ops.columns import BOX_DELTA_COUNT, ROI_COLUMN_COUNT
from fewparts.ops.pyramid import Pyramid

# The bytes at the end of a row of features that describe the ROI as a whole, such as its size.
AUXILIARY_FEATURE_COUNT = 16
# The `rois` of whole crops. A crop's size says nothing about the object's size in a frame.
NO_ROIS = np.empty((0, ROI_COLUMN_COUNT), np.float32)
# ROIs per forward pass. More would spread the pass's overhead, but overflow the CPU cache.
_ROI_BATCH_SIZE = 16


class RoiSampler(Protocol):
    """Resamples ROIs into sample rows."""

    @property
    def row_size(self) -> int:
        """The number of bytes in a sample row."""

    def sample_rois(
        self, pyramid: Pyramid, rois: Array, out: Array, row_stride: int, workspace: Array
    ) -> None:
        """Write the sample row of `rois[i]` to the flat uint8 array `out` at `i * row_stride`."""


class Classifier(Protocol):
    """Maps sample rows to output rows.

    Attributes:
        is_compiled: Whether kernels can call `forward` and `classify_rois`, as export requires.
    """

    is_compiled: ClassVar[bool]

    @property
    def class_count(self) -> int:
        """The number of logits. In a detector, the last one is the background's."""

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that the sampler reads: 1 for luma, or 3 with chroma."""

    @property
    def sampler(self) -> RoiSampler:
        """The sampler whose rows this classifier takes."""

    @property
    def has_box_regression(self) -> bool:
        """Whether the classifier predicts box deltas. If not, they are zero."""

    def forward(
        self, samples: Array, row_stride: int, rois: Array, out: Array, workspace: Array
    ) -> None:
        """Compute the output rows of existing sample rows.

        Args:
            samples: Flat uint8, with sample row i at `i * row_stride`.
            row_stride: The number of bytes from one sample row to the next.
            rois: The ROIs that were sampled, float32 (n, ROI_COLUMN_COUNT), or `NO_ROIS`.
            out: Receives the output rows, float32 (n, class_count + BOX_DELTA_COUNT).
            workspace: Memory for temporary arrays.
        """

    def classify_rois(self, pyramid: Pyramid, rois: Array, out: Array, workspace: Array) -> None:
        """Sample `rois` from `pyramid` and write their output rows to `out`."""

    def classify_samples(self, samples: Array, row_count: int, rois: Array = NO_ROIS) -> Array:
        """Return the output rows of the first `row_count` contiguous sample rows in `samples`."""


class CompiledClassifier(PackedStruct):
    """Implements the rest of `Classifier` for a subclass whose `forward` is a kernel."""

    is_compiled: ClassVar[bool] = True

    @jit_kernel
    def classify_rois(
        self: Classifier, pyramid: Pyramid, rois: Array, out: Array, workspace: Array
    ) -> None:
        """Sample `rois` from `pyramid` and write their output rows to `out`."""
        saved_offset = get_workspace_offset(workspace)
        row_size = self.sampler.row_size
        samples = allocate_array(workspace, np.uint8, _ROI_BATCH_SIZE * row_size)
        for start in range(0, len(rois), _ROI_BATCH_SIZE):
            batch = rois[start : start + _ROI_BATCH_SIZE]
            self.sampler.sample_rois(pyramid, batch, samples, row_size, workspace)
            self.forward(samples, row_size, batch, out[start : start + _ROI_BATCH_SIZE], workspace)
        reset_workspace(workspace, saved_offset)

    def classify_samples(
        self: Classifier, samples: Array, row_count: int, rois: Array = NO_ROIS
    ) -> Array:
        """Return the output rows of the first `row_count` contiguous sample rows in `samples`."""
        out = np.empty((row_count, self.class_count + BOX_DELTA_COUNT), np.float32)
        run_with_workspace(self.forward, samples.reshape(-1), self.sampler.row_size, rois, out)
        return out
