"""Out-of-distribution (OOD) detection for crops that resemble none of the classes."""

from dataclasses import dataclass

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.math import log
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import (
    allocate_array,
    fill_range,
    get_workspace_offset,
    reset_workspace,
    run_with_workspace,
)
from fewparts.ops.validation import check_array, check_range

# The two spaces in which distances are measured.
_LINEAR_SPACE = 0
_LOG_SPACE = 1
_SPACE_COUNT = 2
_CONFIDENCE_EXPONENT = 12
_SCORE_DTYPE = np.dtype(
    [("squared_distances", np.float64, _SPACE_COUNT), ("mean_activation", np.float64)], align=True
)


@dataclass(frozen=True, eq=False)
class MahalanobisOODDetector(PackedStruct):
    """Rejects a crop whose codeword activations are far from the mean of every class.

    The Mahalanobis distance is measured in two spaces. On the activations themselves it detects an
    excess of a codeword, and on their logarithms it detects a lack of one.

    Attributes:
        feature_indices: int64 (2, codeword_count): the two bag-of-words features, one per sign of
            the response, whose sum is a codeword's activation.
        whitening: float32 (2, codeword_count, codeword_count): one matrix per space, scaled so that
            a distance above 1 is out of distribution.
        class_means: float32 (2, class_count, codeword_count): the whitened means in each space.
        log_offset: Added to an activation before its logarithm is taken.
        min_mean_activation: A crop whose mean feature value is lower is rejected as blank.
        confidence_margin: A crop's limit on the squared distance is 1 + confidence_margin ×
            confidence¹². An unusual crop of a known class is mostly classified with near
            certainty, whereas an unrelated crop is not.
    """

    PACKED_FIELDS = (
        "feature_indices",
        "whitening",
        "class_means",
        "log_offset",
        "min_mean_activation",
        "confidence_margin",
    )

    feature_indices: Array
    whitening: Array
    class_means: Array
    log_offset: float
    min_mean_activation: float = 0.0
    confidence_margin: float = 0.0

    def __post_init__(self) -> None:
        name = "MahalanobisOODDetector"
        indices = self.feature_indices
        check_array(f"{name}.feature_indices", indices, np.int64, (2, None), (0, 1 << 20))
        codeword_count = indices.shape[1]
        whitening_shape = (_SPACE_COUNT, codeword_count, codeword_count)
        check_array(f"{name}.whitening", self.whitening, np.float32, whitening_shape)
        means_shape = (_SPACE_COUNT, None, codeword_count)
        check_array(f"{name}.class_means", self.class_means, np.float32, means_shape)
        check_range(f"{name}.class_means.size", self.class_means.size, 1)
        check_range(f"{name}.log_offset", self.log_offset, 0, bounds="(]")
        check_range(f"{name}.confidence_margin", self.confidence_margin, 0, 100)

    def compute_activations(self, features: Array) -> Array:
        """Return float32 (2, n, codeword_count) activations and their logarithms.

        `features` holds a bag-of-words classifier's uint8 (n, feature_count) features.
        """
        codeword_count = self.feature_indices.shape[1]
        activations = np.empty((len(features), _SPACE_COUNT, codeword_count), np.float32)
        self._fill_activations(features, activations)
        return activations.swapaxes(0, 1)

    def compute_squared_distances(self, features: Array) -> Array:
        """Return the float64 (2, n) squared distances to the nearest class mean in each space."""
        scores = np.empty(len(features), _SCORE_DTYPE)
        run_with_workspace(self._fill_scores, features, scores)
        return scores["squared_distances"].T

    @jit_kernel
    def reject_outliers(self, features: Array, confidences: Array, workspace: Array) -> None:
        """Set the confidence of each out-of-distribution or blank crop to 0."""
        saved_offset = get_workspace_offset(workspace)
        scores = allocate_array(workspace, _SCORE_DTYPE, len(features))
        self._fill_scores(features, scores, workspace)
        for i in range(len(features)):
            distances = scores[i].squared_distances
            limit = 1 + self.confidence_margin * confidences[i] ** _CONFIDENCE_EXPONENT
            is_outlier = max(distances[_LINEAR_SPACE], distances[_LOG_SPACE]) > limit
            if is_outlier or scores[i].mean_activation < self.min_mean_activation:
                confidences[i] = 0
        reset_workspace(workspace, saved_offset)

    @jit_kernel
    def _fill_activations(self, features: Array, activations: Array) -> None:
        indices = self.feature_indices
        for i in range(len(features)):
            for codeword in range(indices.shape[1]):
                activation = features[i, indices[0, codeword]] + features[i, indices[1, codeword]]
                activations[i, _LINEAR_SPACE, codeword] = activation
                activations[i, _LOG_SPACE, codeword] = log(activation + self.log_offset)

    @jit_kernel
    def _fill_scores(self, features: Array, scores: Array, workspace: Array) -> None:
        """Write one `_SCORE_DTYPE` record per row of `features`."""
        saved_offset = get_workspace_offset(workspace)
        codeword_count = self.feature_indices.shape[1]
        activations = allocate_array(workspace, np.float32, (1, _SPACE_COUNT, codeword_count))
        whitened = allocate_array(workspace, np.float32, codeword_count)
        for i in range(len(features)):
            self._fill_activations(features[i : i + 1], activations)
            for space in range(_SPACE_COUNT):
                fill_range(whitened, 0, codeword_count, 0)
                for codeword in range(codeword_count):
                    activation = activations[0, space, codeword]
                    weights = self.whitening[space, codeword]
                    for axis in range(codeword_count):
                        whitened[axis] += activation * weights[axis]
                min_distance = np.inf
                for class_mean in self.class_means[space]:
                    distance = 0.0
                    for axis in range(codeword_count):
                        distance += (whitened[axis] - class_mean[axis]) ** 2
                    min_distance = min(min_distance, distance)
                scores[i].squared_distances[space] = min_distance
            mean_activation = 0.0
            for activation in activations[0, _LINEAR_SPACE]:
                mean_activation += activation / (2 * codeword_count)  # Two features per codeword.
            scores[i].mean_activation = mean_activation
        reset_workspace(workspace, saved_offset)
