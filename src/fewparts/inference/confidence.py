"""Calibrated confidences for crop classification."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fewparts.inference.classifiers import Classifier
from fewparts.inference.classifiers.ensemble import EnsembleClassifier
from fewparts.inference.ood import MahalanobisOODDetector
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel, jitable
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import allocate_array, get_workspace_offset, reset_workspace
from fewparts.ops.activations import argmax, compute_softmax
from fewparts.ops.columns import ROI_COLUMN_COUNT
from fewparts.ops.validation import check_range


@dataclass(frozen=True, eq=False)
class ConfidenceEstimator(PackedStruct):
    """Temperature scaling: confidence = max(softmax(logits × inverse_temperature)).

    Attributes:
        inverse_temperature: The factor on the logits.
        ood_detector: Sets the confidence of out-of-distribution crops to 0. It reads the
            bag-of-words features of an `EnsembleClassifier`, so no other classifier can have one.
    """

    PACKED_FIELDS = ("inverse_temperature", "ood_detector")

    inverse_temperature: float = 1.0
    ood_detector: MahalanobisOODDetector | None = None

    def __post_init__(self) -> None:
        name = "ConfidenceEstimator.inverse_temperature"
        check_range(name, self.inverse_temperature, 0, 1000, "()")

    def check_compatible(self, classifier: Classifier) -> None:
        """Raise `ValueError` unless `classifier` has the features that the OOD detector reads."""
        if self.ood_detector is None:
            return
        if not isinstance(classifier, EnsembleClassifier):
            raise ValueError(
                "ConfidenceEstimator.ood_detector requires an EnsembleClassifier, "
                f"got {type(classifier).__name__}"
            )
        check_range(
            "the maximum of MahalanobisOODDetector.feature_indices",
            self.ood_detector.feature_indices.max(),
            0,
            classifier.bag_of_words.encoder.feature_count - 1,
        )

    @jit_kernel
    def fill_confidences(
        self, logits: Array, class_count: int, confidences: Array, workspace: Array
    ) -> None:
        """Write the confidence of the best of the first `class_count` classes of each row."""
        saved_offset = get_workspace_offset(workspace)
        probabilities = allocate_array(workspace, np.float32, class_count)
        for i in range(len(confidences)):
            compute_softmax(logits[i], self.inverse_temperature, probabilities)
            confidences[i] = probabilities[argmax(probabilities)]
        reset_workspace(workspace, saved_offset)


@jitable
def classify_with_confidence(
    estimator: ConfidenceEstimator,
    ood_detector: MahalanobisOODDetector | None,
    classifier: Any,
    samples: Array,
    class_count: int,
    outputs: Array,
    confidences: Array,
    workspace: Array,
) -> None:
    """Classify sampled crops, and estimate the confidence of each.

    Args:
        estimator: The confidence estimator.
        ood_detector: `estimator.ood_detector`. It is a parameter of its own because numba prunes
            `is None` branches only for those.
        classifier: Any classifier, or an `EnsembleClassifier` if there is an OOD detector.
        samples: The flat uint8 sample rows of n crops.
        class_count: The number of classes that a crop can have, which excludes any background.
        outputs: Output, float32 (n, classifier.class_count + BOX_DELTA_COUNT).
        confidences: Output, float32 (n,). It is 0 for out-of-distribution crops.
        workspace: Memory for temporary arrays.
    """
    row_stride = classifier.sampler.row_size
    if ood_detector is None:
        no_rois = allocate_array(workspace, np.float32, (0, ROI_COLUMN_COUNT))
        classifier.forward(samples, row_stride, no_rois, outputs, workspace)
        estimator.fill_confidences(outputs, class_count, confidences, workspace)
    else:
        feature_shape = (len(outputs), classifier.bag_of_words.mlp.input_size)
        features = allocate_array(workspace, np.uint8, feature_shape)
        classifier.average_logits(samples, row_stride, features, outputs, workspace)
        estimator.fill_confidences(outputs, class_count, confidences, workspace)
        ood_detector.reject_outliers(features, confidences, workspace)
