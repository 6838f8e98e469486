"""The default classifier of crops: a weighted average of a bag of words and a CNN.

With a few dozen crops per class the two are about as accurate, but they make different errors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fewparts.inference.classifiers.bag_of_words import BagOfWordsClassifier
from fewparts.inference.classifiers.base import CompiledClassifier
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.roi_align import NormalizedRoiSampler
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import allocate_array, get_workspace_offset, reset_workspace
from fewparts.ops.columns import ROI_COLUMN_COUNT
from fewparts.ops.pyramid import Pyramid
from fewparts.ops.sampling import SamplingPattern
from fewparts.ops.validation import check_equal, check_range


@dataclass(frozen=True)
class ConcatSampler(PackedStruct):
    """An `RoiSampler` whose row is the row of `bag_sampler` followed by that of `cnn_sampler`."""

    PACKED_FIELDS = ("bag_sampler", "cnn_sampler", "row_size")

    bag_sampler: SamplingPattern
    cnn_sampler: NormalizedRoiSampler

    @cached_property
    def row_size(self) -> int:
        """The number of bytes in a sample row."""
        return self.bag_sampler.row_size + self.cnn_sampler.row_size

    @jit_kernel
    def sample_rois(
        self, pyramid: Pyramid, rois: Array, out: Array, row_stride: int, workspace: Array
    ) -> None:
        """Write the sample row of `rois[i]` to `out` at `i * row_stride`."""
        self.bag_sampler.sample_rois(pyramid, rois, out, row_stride, workspace)
        cnn_out = out[self.bag_sampler.row_size :]
        self.cnn_sampler.sample_rois(pyramid, rois, cnn_out, row_stride, workspace)


@dataclass(frozen=True, eq=False)
class EnsembleClassifier(CompiledClassifier):
    """A `Classifier` with `logits = (1 - cnn_weight) * bag_logits + cnn_weight * cnn_logits`."""

    PACKED_FIELDS = (
        "sampler",
        "bag_of_words",
        "cnn",
        "cnn_weight",
        "class_count",
        "has_box_regression",
    )

    bag_of_words: BagOfWordsClassifier
    cnn: QuantizedCNN
    cnn_weight: float

    def __post_init__(self) -> None:
        check_equal("EnsembleClassifier.cnn.class_count", self.cnn.class_count, self.class_count)
        check_range("EnsembleClassifier.cnn_weight", self.cnn_weight, 0, 1)

    @property
    def class_count(self) -> int:
        """The number of logits."""
        return self.bag_of_words.class_count

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that the sampler reads."""
        return max(self.bag_of_words.plane_count, self.cnn.plane_count)

    @cached_property
    def sampler(self) -> ConcatSampler:
        """The sampler for both members."""
        return ConcatSampler(self.bag_of_words.sampler, self.cnn.sampler)

    @property
    def has_box_regression(self) -> bool:
        """False: crops have no boxes to refine."""
        return False

    @jit_kernel
    def forward(
        self, samples: Array, row_stride: int, rois: Array, out: Array, workspace: Array
    ) -> None:
        """Compute output rows as `Classifier.forward` describes. `rois` is ignored."""
        saved_offset = get_workspace_offset(workspace)
        feature_shape = len(out), self.bag_of_words.mlp.input_size
        features = allocate_array(workspace, np.uint8, feature_shape)
        self.average_logits(samples, row_stride, features, out, workspace)
        reset_workspace(workspace, saved_offset)

    @jit_kernel
    def average_logits(
        self, samples: Array, row_stride: int, bag_features: Array, out: Array, workspace: Array
    ) -> None:
        """Compute output rows as `forward` does, and keep the bag of words' features.

        `bag_features` receives them as uint8 (n, bag_of_words.mlp.input_size).
        """
        saved_offset = get_workspace_offset(workspace)
        bag_of_words = self.bag_of_words
        cnn_outputs = allocate_array(workspace, np.float32, out.shape)
        no_rois = allocate_array(workspace, np.float32, (0, ROI_COLUMN_COUNT))
        bag_of_words.encoder.encode_rows(samples, row_stride, bag_features, workspace)
        bag_of_words.mlp.forward(bag_features, self.class_count, 0.0, out, workspace)
        cnn_samples = samples[bag_of_words.sampler.row_size :]
        self.cnn.forward(cnn_samples, row_stride, no_rois, cnn_outputs, workspace)
        for row in range(len(out)):
            for class_id in range(self.class_count):
                difference = cnn_outputs[row, class_id] - out[row, class_id]
                out[row, class_id] += difference * np.float32(self.cnn_weight)
        reset_workspace(workspace, saved_offset)
