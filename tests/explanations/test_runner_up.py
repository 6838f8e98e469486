from dataclasses import replace

import numpy as np
import pytest

from fewparts.explanations.runner_up import find_runner_up
from fewparts.inference.calibration import Calibration
from fewparts.inference.records import CANDIDATE_DTYPE
from fewparts.inference.trace import Trace


def test_find_runner_up_is_not_capped_at_threshold(model):
    pipeline = replace(model.pipeline, calibration=Calibration(), threshold=0.1)
    trace = Trace()
    trace.candidates = np.zeros(2, CANDIDATE_DTYPE)
    trace.candidates["xyxy"] = [[0, 0, 20, 20], [1, 1, 21, 21]]
    trace.candidates["objectness_logit"] = [0, np.log(9)]  # Probabilities of 0.5 and 0.9.
    trace.class_probabilities = np.float32([[0.8, 0.2, 0], [0.55, 0, 0.45]])
    runner_up = find_runner_up(pipeline, trace, np.float32([[0, 0, 20, 20]]), 0, 0.9 * 0.55)
    assert runner_up.class_id == 2
    assert runner_up.confidence == pytest.approx(0.9 * 0.45)
