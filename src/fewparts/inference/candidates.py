"""Operations on `CANDIDATE_DTYPE` records that the classifier and the rescorer share."""

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_inline
from fewparts.kernels.math import sigmoid
from fewparts.kernels.workspace import allocate_array
from fewparts.ops.nms import apply_nms_with_voting
from fewparts.ops.sorting import argsort_descending

_MASKED_LOGIT = -1e4  # Low enough for a probability of exactly 0.


@jit_inline
def mask_excluded_logits(logits: Array, is_excluded: Array) -> None:
    """Give a probability of 0 to each class whose entry in `is_excluded` is nonzero."""
    for class_id in range(len(is_excluded)):
        if is_excluded[class_id]:
            logits[class_id] = _MASKED_LOGIT


@jit_inline
def suppress_duplicates(
    candidates: Array, iou_threshold: float, kept: Array, workspace: Array
) -> Array:
    """Apply NMS by objectness, with the squared objectness as each box's voting weight.

    Returns:
        The index in `candidates` of each record written to `kept`, allocated in `workspace`.
    """
    order = argsort_descending(candidates["objectness_logit"], workspace)
    vote_weights = allocate_array(workspace, np.float64, len(candidates))
    for i in range(len(candidates)):
        vote_weights[i] = sigmoid(candidates[i].objectness_logit) ** 2
    kept_count = apply_nms_with_voting(
        candidates, order, vote_weights, iou_threshold, kept, workspace
    )
    return order[:kept_count]
