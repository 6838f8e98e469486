"""Find the second most likely class of a detection."""

from typing import NamedTuple

import numpy as np

from fewparts.inference.pipeline import Pipeline
from fewparts.inference.trace import Trace
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import find_max_iou


class RunnerUp(NamedTuple):
    """A prediction's second most likely class, with its calibrated confidence."""

    class_id: int
    confidence: float


def find_runner_up(
    pipeline: Pipeline, trace: Trace, box: Array, class_id: int, confidence: float
) -> RunnerUp | None:
    """Return the runner-up of a detection, or None if no other class has a reportable confidence.

    The pipeline's output caps a secondary class at the threshold, so the confidence is computed
    again from the candidate that became the detection.

    Args:
        pipeline: The pipeline that filled `trace`.
        trace: The trace of the run that gave the detection.
        box: The detection's (1, 4) box, in the pixels of `trace.pyramid`.
        class_id: The detection's class.
        confidence: The detection's confidence.
    """
    (indices,) = np.nonzero(find_max_iou(trace.candidates["xyxy"], box)[0])
    if not len(indices):
        return None
    logits = trace.candidates["objectness_logit"][indices].astype(float)
    probabilities = trace.class_probabilities[indices] * np.exp(-np.logaddexp(0, -logits))[:, None]
    class_ids = np.indices(probabilities.shape)[1]
    confidences = pipeline.calibration(probabilities.ravel(), class_ids.ravel())
    confidences = np.where(probabilities > 0, confidences.reshape(probabilities.shape), 0)
    # Box voting moves the box, but NMS keeps the candidate's confidence.
    candidate_confidences = confidences[np.abs(confidences[:, class_id] - confidence).argmin()]
    candidate_confidences[class_id] = 0
    runner_up_id = int(candidate_confidences.argmax())
    if candidate_confidences[runner_up_id] <= pipeline.postprocess_config.min_confidence:
        return None
    return RunnerUp(runner_up_id, float(candidate_confidences[runner_up_id]))
