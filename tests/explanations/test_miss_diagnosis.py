from dataclasses import replace

import numpy as np
import pytest

from fewparts.explanations.miss_diagnosis import diagnose_miss
from fewparts.inference.calibration import Calibration
from fewparts.inference.records import RawDetections
from fewparts.inference.trace import Trace
from fewparts.ops.pyramid import build_pyramid


def trace_detection(pipeline, image):
    trace = Trace(window_maps=[])
    pipeline.detect(build_pyramid(image, 3), pipeline.threshold, trace)
    return trace


def get_diagnosed_stage(pipeline, trace, box):
    """Return the stage for a (1, 4) box in the image's pixels."""
    scaled_box = np.float32(box) / 2**pipeline.skipped_octaves
    return diagnose_miss(pipeline, trace, scaled_box, ("car", "truck", "bus")).stage


def map_detectors(pipeline, transform):
    generator = pipeline.proposal_generator
    detectors = tuple(map(transform, generator.detectors))
    return replace(pipeline, proposal_generator=replace(generator, detectors=detectors))


def reject_all_windows(pipeline):
    def raise_thresholds(detector):
        thresholds = np.full_like(detector.cascade.rejection_thresholds, 30_000)
        return replace(detector, cascade=replace(detector.cascade, rejection_thresholds=thresholds))

    return map_detectors(pipeline, raise_thresholds)


def shrink_proposals(pipeline):
    def lower_size_bias(detector):
        bias = detector.regression_bias + np.float32([0, 0, -9, -9])
        return replace(detector, regression_bias=bias)

    return map_detectors(pipeline, lower_size_bias)


def reject_all_proposals(pipeline):
    return replace(pipeline, prefilter=replace(pipeline.prefilter, min_objectness_logit=99.0))


def lower_confidences(pipeline):
    return replace(pipeline, calibration=Calibration(slope=1.0, offset=-30.0))


@pytest.fixture(scope="module")
def best_box(model, sample_image):
    return model.detect(sample_image).xyxy[:1]


def test_diagnose_miss_recognizes_detected_object(model, sample_image, best_box):
    trace = trace_detection(model.pipeline, sample_image)
    assert get_diagnosed_stage(model.pipeline, trace, best_box) == "found"


def test_diagnose_miss_recognizes_too_small_object(model, sample_image):
    trace = trace_detection(model.pipeline, sample_image)
    assert get_diagnosed_stage(model.pipeline, trace, [[5, 5, 9, 8]]) == "too small"


@pytest.mark.parametrize(
    ("break_pipeline", "expected_stage"),
    [
        (reject_all_windows, "rejected by the proposal stage"),
        (shrink_proposals, "poorly localized"),
        (reject_all_proposals, "rejected by the classifier stage"),
        (lower_confidences, "rejected by the classifier stage"),
    ],
)
def test_diagnose_miss_names_broken_stage(
    model, sample_image, best_box, break_pipeline, expected_stage
):
    pipeline = break_pipeline(model.pipeline)
    trace = trace_detection(pipeline, sample_image)
    assert get_diagnosed_stage(pipeline, trace, best_box) == expected_stage


def test_diagnose_miss_recognizes_suppressed_object(model, sample_image, best_box):
    trace = trace_detection(model.pipeline, sample_image)
    trace.detections = RawDetections(*(column[1:] for column in trace.detections))
    assert get_diagnosed_stage(model.pipeline, trace, best_box) == "merged with a neighbor"
