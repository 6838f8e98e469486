import numpy as np

from fewparts.inference.trace import PipelineStage, Trace
from fewparts.ops.pyramid import build_pyramid


def test_trace_records_every_stage(model, sample_image):
    trace = Trace(window_maps=[])
    model.pipeline.detect(build_pyramid(sample_image, 3), model.threshold, trace)
    np.testing.assert_array_equal(
        trace.detections.confidence, model.detect(sample_image).confidence
    )
    tree_count = len(model.pipeline.proposal_generator.detectors[0].cascade.leaf_values)
    positive_count = sum(
        (window_map.trees_passed == tree_count).sum() for window_map in trace.window_maps
    )
    assert len(trace.window_boxes) == positive_count
    assert len(trace.window_boxes) > len(trace.proposal_boxes)
    assert len(trace.proposal_boxes) > len(trace.candidates)
    assert len(trace.candidates) > len(trace.detections.xyxy)
    assert set(trace.stage_seconds) == set(PipelineStage) - {PipelineStage.PYRAMID}
