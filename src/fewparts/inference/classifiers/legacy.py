"""The box head of detectors that release 0.1 trained.

Training no longer builds it, and its weights cannot be converted to a CNN. It exists so that those
model files keep giving their results: the loader selects it for a stored bag of words that has a
`size_range`.
"""

from dataclasses import dataclass

import numpy as np

from fewparts.inference.classifiers.bag_of_words import BagOfWordsClassifier
from fewparts.inference.classifiers.base import AUXILIARY_FEATURE_COUNT, NO_ROIS
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.math import log2
from fewparts.kernels.workspace import allocate_array, get_workspace_offset, reset_workspace
from fewparts.ops.sampling import get_roi_size
from fewparts.ops.validation import check_range

# The size and the aspect ratio are each repeated, so that they carry some weight among about a
# thousand other features.
_GEOMETRY_COPY_COUNT = 6
# The 7-bit feature values of the smallest size and of a square.
_MIN_SIZE_VALUE = 16
_SQUARE_ASPECT_VALUE = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class LegacyBagOfWordsHead(BagOfWordsClassifier):
    """A bag of words that also sees an ROI's size and aspect ratio, and may predict box deltas.

    Attributes:
        size_range: The limits, in pixels, to which the ROI's size (√area) is clamped.
        box_delta_scale: The factor from the MLP's last outputs to box deltas.
        geometry_gains: The change in feature value per doubling of the size, and of the aspect.
    """

    PACKED_FIELDS = (
        *BagOfWordsClassifier.PACKED_FIELDS,
        "size_range",
        "box_delta_scale",
        "geometry_gains",
    )

    size_range: tuple[float, float]
    box_delta_scale: float
    geometry_gains: tuple[float, float]

    def __post_init__(self) -> None:
        super().__post_init__()
        min_size, max_size = self.size_range
        check_range("LegacyBagOfWordsHead.size_range[0]", min_size, 0, max_size, "(]")
        check_range("LegacyBagOfWordsHead.box_delta_scale", self.box_delta_scale, 0, 1, "(]")
        for index, gain in enumerate(self.geometry_gains):
            check_range(f"LegacyBagOfWordsHead.geometry_gains[{index}]", gain, 0, 128, "[)")

    @property
    def has_box_regression(self) -> bool:
        """Whether the MLP has outputs for box deltas."""
        return self.mlp.output_size > self.class_count

    def extract_features(self, samples: Array, row_count: int, rois: Array = NO_ROIS) -> Array:
        """Return the MLP's input for `row_count` contiguous sample rows, as uint8 rows."""
        features = super().extract_features(samples, row_count)
        self._write_geometry_features(rois, features)
        return features

    @jit_kernel
    def forward(
        self, samples: Array, row_stride: int, rois: Array, out: Array, workspace: Array
    ) -> None:
        """Compute output rows as `Classifier.forward` describes."""
        saved_offset = get_workspace_offset(workspace)
        features = allocate_array(workspace, np.uint8, (len(out), self.mlp.input_size))
        self.encoder.encode_rows(samples, row_stride, features, workspace)
        self._write_geometry_features(rois, features)
        self.mlp.forward(features, self.class_count, self.box_delta_scale, out, workspace)
        reset_workspace(workspace, saved_offset)

    @jit_kernel
    def _write_geometry_features(self, rois: Array, features: Array) -> None:
        size_column = features.shape[1] - AUXILIARY_FEATURE_COUNT
        aspect_column = size_column + _GEOMETRY_COPY_COUNT
        min_size, max_size = self.size_range
        size_gain, aspect_gain = self.geometry_gains
        for row in range(len(rois)):
            width, height = get_roi_size(rois[row])
            size = min(max(np.sqrt(width * height), min_size), max_size)
            size_value = size_gain * log2(size / min_size) + (_MIN_SIZE_VALUE + 0.5)
            aspect_value = _SQUARE_ASPECT_VALUE + 0.5 + aspect_gain * log2(width / height)
            for copy_index in range(_GEOMETRY_COPY_COUNT):
                features[row, size_column + copy_index] = int(min(size_value, 127.0))
                features[row, aspect_column + copy_index] = int(min(max(aspect_value, 0.0), 127.0))
