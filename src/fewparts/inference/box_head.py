"""One inference pass of the second stage: classify boxes, and refine them by regression.

A classifier's output row is `class_count` logits followed by `BOX_DELTA_COUNT` box deltas. In a
detection model, the last logit is the background's.
"""

import numpy as np

from fewparts.inference.classifiers import Classifier
from fewparts.inference.records import CANDIDATE_DTYPE
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel, jitable
from fewparts.kernels.workspace import (
    allocate_array,
    get_workspace_offset,
    reset_workspace,
    run_with_workspace,
)
from fewparts.ops.activations import compute_objectness_logit
from fewparts.ops.boxes import clip_box, decode_box
from fewparts.ops.columns import BOX_DELTA_COUNT, DELTA_X, ROI_COLUMN_COUNT
from fewparts.ops.parallel import ParallelMap
from fewparts.ops.pyramid import Pyramid
from fewparts.ops.sampling import fill_roi
from fewparts.ops.sorting import argsort_descending

MAX_BOX_DELTA = 2.0  # Clamps outliers only: no correct box delta is this large.
_ROIS_PER_TASK = 256  # Trades load balancing between threads against the overhead per task.


@jitable
def classify_and_refine_boxes(
    classifier: Classifier,
    pyramid: Pyramid,
    candidates: Array,
    context_scale: float,
    max_box_delta: float,
    flip: bool,
    parallel_map: ParallelMap | None,
    workspace: Array,
) -> Array:
    """Run `classifier` on each candidate and, if it has box regression, move the box in place.

    Args:
        classifier: The classifier to run.
        pyramid: The image.
        candidates: `CANDIDATE_DTYPE` records. Only `xyxy` is read and written.
        context_scale: The size of the ROI relative to the box.
        max_box_delta: The limit on the absolute value of each box delta.
        flip: Whether to classify the horizontally flipped ROI.
        parallel_map: Worker threads, or `None` to run on the calling thread.
        workspace: Memory for the result and for temporary arrays.

    Returns:
        The classifier's float32 (n, class_count + BOX_DELTA_COUNT) outputs.
    """
    count = len(candidates)
    rois = allocate_array(workspace, np.float32, (count, ROI_COLUMN_COUNT))
    output_shape = (count, classifier.class_count + BOX_DELTA_COUNT)
    outputs = allocate_array(workspace, np.float32, output_shape)
    order = allocate_array(workspace, np.int64, count)
    sorted_outputs = allocate_array(workspace, np.float32, output_shape)
    _fill_sorted_rois(candidates, context_scale, flip, order, rois, workspace)
    if parallel_map is not None:
        _classify_in_parallel(classifier, pyramid, rois, sorted_outputs, parallel_map)
    else:
        classifier.classify_rois(pyramid, rois, sorted_outputs, workspace)
    _scatter_rows(sorted_outputs, order, outputs)
    if classifier.has_box_regression:
        _refine_boxes(candidates, outputs, max_box_delta, flip, pyramid.height, pyramid.width)
    return outputs


@jit_kernel
def _fill_sorted_rois(
    candidates: Array, context_scale: float, flip: bool, order: Array, rois: Array, workspace: Array
) -> None:
    """Write the ROIs sorted by y1, so that a crowded image passes through the CPU cache once.

    `order[i]` receives the index of the candidate that `rois[i]` belongs to.
    """
    saved_offset = get_workspace_offset(workspace)
    for roi_index, index in enumerate(argsort_descending(candidates["xyxy"][:, 1], workspace)):
        order[roi_index] = index
        fill_roi(candidates[index].xyxy, context_scale, flip, rois[roi_index])
    reset_workspace(workspace, saved_offset)


@jit_kernel
def _scatter_rows(source: Array, indices: Array, destination: Array) -> None:
    """Do `destination[indices] = source`."""
    for source_index, index in enumerate(indices):
        for column in range(source.shape[1]):
            destination[index, column] = source[source_index, column]


def _classify_in_parallel(
    classifier: Classifier, pyramid: Pyramid, rois: Array, outputs: Array, parallel_map: ParallelMap
) -> None:
    def classify_batch(start: int) -> None:
        batch = slice(start, start + _ROIS_PER_TASK)
        run_with_workspace(classifier.classify_rois, pyramid, rois[batch], outputs[batch])

    list(parallel_map(classify_batch, range(0, len(rois), _ROIS_PER_TASK)))


@jit_kernel
def _refine_boxes(
    candidates: Array, outputs: Array, max_box_delta: float, flip: bool, height: int, width: int
) -> None:
    """Apply the box deltas in `outputs` to the candidates, and clip the boxes to the image."""
    for i in range(len(candidates)):
        deltas = outputs[i, outputs.shape[1] - BOX_DELTA_COUNT :]
        if flip:
            deltas[DELTA_X] = -deltas[DELTA_X]
        decode_box(candidates[i].xyxy, deltas, max_box_delta)
        clip_box(candidates[i].xyxy, height, width)


def predict_boxes(
    classifier: Classifier, pyramid: Pyramid, boxes: Array, context_scale: float
) -> tuple[Array, Array]:
    """Return the classifier's outputs for (n, 4) boxes, and the refined float32 (n, 4) boxes."""

    def run_classifier(workspace: Array) -> tuple[Array, Array]:
        # Built here because a run that exhausts the workspace is repeated from the start.
        candidates = np.zeros(len(boxes), CANDIDATE_DTYPE)
        candidates["xyxy"] = boxes
        outputs = classify_and_refine_boxes(
            classifier,
            pyramid,
            candidates,
            float(context_scale),
            MAX_BOX_DELTA,
            flip=False,
            parallel_map=None,
            workspace=workspace,
        )
        return outputs, candidates["xyxy"].copy()

    return run_with_workspace(run_classifier)


def compute_objectness_logits(outputs: Array) -> tuple[Array, Array]:
    """Apply `compute_objectness_logit` to each row of a detection model's classifier outputs.

    Returns:
        The float32 (n,) log odds of an object, and the float32 (n, object_class_count)
        probabilities of the classes given an object.
    """
    object_class_count = outputs.shape[1] - BOX_DELTA_COUNT - 1  # Without the background.
    objectness_logits = np.empty(len(outputs), np.float32)
    class_probabilities = np.empty((len(outputs), object_class_count), np.float32)
    _fill_objectness_logits(outputs, objectness_logits, class_probabilities)
    return objectness_logits, class_probabilities


@jit_kernel
def _fill_objectness_logits(
    outputs: Array, objectness_logits: Array, class_probabilities: Array
) -> None:
    for i in range(len(outputs)):
        objectness_logits[i] = compute_objectness_logit(outputs[i], class_probabilities[i])
