"""A classifier that pools the responses of k-means codewords and feeds them to an MLP."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fewparts.inference.classifiers.base import NO_ROIS, CompiledClassifier
from fewparts.inference.classifiers.codebook_encoder import CodebookEncoder
from fewparts.inference.classifiers.mlp import QuantizedMLP
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.workspace import (
    allocate_array,
    get_workspace_offset,
    reset_workspace,
    run_with_workspace,
)
from fewparts.ops.columns import BOX_DELTA_COUNT
from fewparts.ops.sampling import SamplingPattern
from fewparts.ops.validation import check_equal, check_range

# The last auxiliary features flag a flipped training sample. The flag is repeated so that it
# carries some weight among about a thousand other features.
_FLIP_FLAG_COPY_COUNT = 4
_FLIP_FLAG_VALUE = 64


@dataclass(frozen=True, eq=False)
class BagOfWordsClassifier(CompiledClassifier):
    """A `Classifier` of crops, with no box regression.

    Attributes:
        encoder: Maps a sample row to a feature row.
        mlp: Maps a feature row to `class_count` logits.
        class_count: The number of logits.
    """

    PACKED_FIELDS: ClassVar[tuple[str, ...]] = (
        "sampler",
        "encoder",
        "mlp",
        "class_count",
        "has_box_regression",
    )

    encoder: CodebookEncoder
    mlp: QuantizedMLP
    class_count: int

    def __post_init__(self) -> None:
        name = type(self).__name__
        check_range(f"{name}.class_count", self.class_count, 1)
        check_equal(f"{name}.mlp.input_size", self.mlp.input_size, self.encoder.feature_count)
        output_size = self.class_count + (BOX_DELTA_COUNT if self.has_box_regression else 0)
        check_equal(f"{name}.mlp.output_size", self.mlp.output_size, output_size)

    @property
    def plane_count(self) -> int:
        """The number of pyramid planes that the sampler reads."""
        return self.encoder.plane_count

    @property
    def sampler(self) -> SamplingPattern:
        """The encoder's sampler."""
        return self.encoder.sampler

    @property
    def has_box_regression(self) -> bool:
        """False: crops have no boxes to refine."""
        return False

    def extract_features(self, samples: Array, row_count: int, rois: Array = NO_ROIS) -> Array:
        """Return the MLP's input for `row_count` contiguous sample rows, as uint8 rows."""
        return encode_samples(self.encoder, samples, row_count)

    @jit_kernel
    def forward(
        self, samples: Array, row_stride: int, rois: Array, out: Array, workspace: Array
    ) -> None:
        """Compute output rows as `Classifier.forward` describes. `rois` is ignored."""
        saved_offset = get_workspace_offset(workspace)
        features = allocate_array(workspace, np.uint8, (len(out), self.mlp.input_size))
        self.encoder.encode_rows(samples, row_stride, features, workspace)
        self.mlp.forward(features, self.class_count, 0.0, out, workspace)
        reset_workspace(workspace, saved_offset)


def encode_samples(encoder: CodebookEncoder, samples: Array, row_count: int) -> Array:
    """Return uint8 (row_count, encoder.feature_count) features of contiguous sample rows."""
    features = np.empty((row_count, encoder.feature_count), np.uint8)
    run_with_workspace(encoder.encode_rows, samples, encoder.sample_row_size, features)
    return features


def set_flip_flags(features: Array, is_flipped: Array | bool) -> None:
    """Flag, in place, the rows of `features` that augmentation has flipped horizontally.

    Real objects may never appear flipped. With the flag, the MLP can learn from flipped samples and
    still separate two classes that are mirror images of each other.
    """
    features[:, -_FLIP_FLAG_COPY_COUNT:] = _FLIP_FLAG_VALUE * np.reshape(is_flipped, (-1, 1))
