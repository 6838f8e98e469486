import numpy as np

from fewparts.explanations.proposals import compute_score_map
from fewparts.inference.trace import Trace
from fewparts.ops.pyramid import build_pyramid


def test_score_map_peaks_inside_detected_object(model, sample_image):
    trace = Trace(window_maps=[])
    model.pipeline.detect(build_pyramid(sample_image, 3), model.threshold, trace)
    score_map = compute_score_map(trace)
    row, column = np.unravel_index(score_map.argmax(), score_map.shape)
    peak = np.array([column + 0.5, row + 0.5]) * sample_image.shape[1] / score_map.shape[1]
    boxes = model.detect(sample_image).xyxy
    assert ((boxes[:, :2] < peak) & (peak < boxes[:, 2:])).all(axis=1).any()
