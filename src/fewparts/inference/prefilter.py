"""A small CNN that rejects most proposals before the main classifier runs."""

from dataclasses import dataclass

import numpy as np

from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.math import sigmoid
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import allocate_array, get_workspace_offset, reset_workspace
from fewparts.ops.activations import compute_objectness_logit
from fewparts.ops.nms import apply_nms_with_voting
from fewparts.ops.sorting import argsort_descending
from fewparts.ops.validation import check_range


@dataclass(frozen=True, eq=False)
class PrefilterClassifier(PackedStruct):
    """A cheap first-stage classifier that rejects, refines and merges proposals.

    Attributes:
        classifier: The CNN. Its last class is the background.
        min_objectness_logit: A candidate passes if its log odds of being an object exceed this.
        score_weight: The weight of those log odds in the candidate's prior logit.
        nms_iou_threshold: The IoU above which two refined boxes are merged.
    """

    PACKED_FIELDS = ("classifier", "min_objectness_logit", "score_weight", "nms_iou_threshold")

    classifier: QuantizedCNN
    min_objectness_logit: float
    score_weight: float = 0.5
    nms_iou_threshold: float = 0.65

    def __post_init__(self) -> None:
        check_range("PrefilterClassifier.classifier.class_count", self.classifier.class_count, 2)
        check_range("PrefilterClassifier.score_weight", self.score_weight, 0, 100, "[)")
        check_range("PrefilterClassifier.nms_iou_threshold", self.nms_iou_threshold, 0.1, 1, "[)")

    @jit_kernel
    def filter_candidates(
        self, candidates: Array, outputs: Array, kept: Array, workspace: Array
    ) -> int:
        """Drop low-scoring candidates and empty boxes, update the prior logits, and apply NMS.

        Args:
            candidates: `CANDIDATE_DTYPE` records with refined boxes. They are overwritten.
            outputs: The outputs of `self.classifier`, one row per candidate.
            kept: Output with room for all candidates.
            workspace: Memory for temporary arrays.

        Returns:
            The number of records written to `kept`.
        """
        saved_offset = get_workspace_offset(workspace)
        vote_weights = allocate_array(workspace, np.float64, len(candidates))
        class_probabilities = allocate_array(workspace, np.float32, self.classifier.class_count - 1)
        passed_count = 0
        for i in range(len(candidates)):
            logit = compute_objectness_logit(outputs[i], class_probabilities)
            box = candidates[i].xyxy
            if logit > self.min_objectness_logit and box[2] > box[0] and box[3] > box[1]:
                candidates[passed_count] = candidates[i]
                candidates[passed_count].prior_logit += self.score_weight * logit
                candidates[passed_count].objectness_logit = logit
                vote_weights[passed_count] = sigmoid(logit)
                passed_count += 1
        order = argsort_descending(candidates[:passed_count]["objectness_logit"], workspace)
        kept_count = apply_nms_with_voting(
            candidates, order, vote_weights, self.nms_iou_threshold, kept, workspace
        )
        reset_workspace(workspace, saved_offset)
        return kept_count
