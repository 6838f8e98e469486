"""The rescorer's kernels against a NumPy reference, and its effect on a pipeline."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

import fewparts
from fewparts.inference.calibration import Calibration
from fewparts.inference.records import CANDIDATE_DTYPE
from fewparts.kernels.workspace import run_with_workspace
from fewparts.training.calibration import limit_rescoring

CLASS_COUNT = 3


@pytest.fixture(scope="module")
def rescorer(rescored_model):
    return rescored_model.pipeline.rescorer


def generate_candidates(rng, count):
    """Return candidates whose boxes do not overlap, and their class probabilities."""
    candidates = np.zeros(count, CANDIDATE_DTYPE)
    corners = np.arange(count)[:, None] * 50 + rng.uniform(0, 5, (count, 2))
    candidates["xyxy"] = np.hstack([corners, corners + rng.uniform(20, 40, (count, 2))])
    candidates["objectness_logit"] = rng.normal(-3, 3, count)
    candidates["detector_index"] = rng.integers(0, 2, count)
    return candidates, rng.dirichlet([1] * CLASS_COUNT, count).astype(np.float32)


@given(st.integers(0, 1000), st.integers(0, 12))
def test_merge_candidates_removes_duplicates_and_selects_likely_ones(rescorer, seed, count):
    distinct, distinct_probabilities = generate_candidates(np.random.default_rng(seed), count)
    duplicates = distinct.copy()
    duplicates["objectness_logit"] -= 1
    candidates = np.concatenate([duplicates, distinct])
    probabilities = np.vstack([distinct_probabilities[:, ::-1], distinct_probabilities])
    merged, selected = np.zeros((2, len(candidates)), CANDIDATE_DTYPE)
    merged_probabilities = np.zeros_like(probabilities)
    merged_count, selected_count = run_with_workspace(
        rescorer.merge_candidates, candidates, probabilities, merged, merged_probabilities, selected
    )

    order = np.argsort(-distinct["objectness_logit"])
    assert merged_count == count
    np.testing.assert_allclose(merged["xyxy"][:count], distinct["xyxy"][order], rtol=1e-6)
    np.testing.assert_array_equal(merged_probabilities[:count], distinct_probabilities[order])
    assert selected_count == (distinct["objectness_logit"] > rescorer.min_objectness_logit).sum()
    np.testing.assert_array_equal(selected[:selected_count], merged[:selected_count])


@given(st.integers(0, 1000), st.integers(0, 8))
def test_fuse_outputs_matches_reference(rescorer, seed, count):
    rng = np.random.default_rng(seed)
    candidates, probabilities = generate_candidates(rng, 8)
    refined, _ = generate_candidates(rng, count)
    outputs = rng.normal(0, 3, (count, CLASS_COUNT + 5)).astype(np.float32)
    excluded_classes = np.array([[0, 0, 0], [1, 0, 1]], np.uint8)

    is_excluded = excluded_classes[candidates["detector_index"][:count]]
    logits = np.where(is_excluded, -np.inf, outputs[:, :CLASS_COUNT])
    expected, expected_probabilities = candidates.copy(), probabilities.copy()
    rescored = expected[:count]
    rescored["objectness_logit"] = (
        rescorer.classifier_weight * (logsumexp(logits, axis=1) - outputs[:, CLASS_COUNT])
        + rescorer.previous_weight * rescored["objectness_logit"]
        + rescorer.logit_bias
    )
    rescored["xyxy"] += rescorer.box_weight * (refined["xyxy"] - rescored["xyxy"])
    expected_probabilities[:count] += rescorer.class_weight * (
        softmax(logits, axis=1) - probabilities[:count]
    )

    run_with_workspace(
        rescorer.fuse_outputs, refined, outputs, excluded_classes, candidates, probabilities
    )
    for name in ("xyxy", "objectness_logit"):
        np.testing.assert_allclose(candidates[name], expected[name], atol=1e-3)
    np.testing.assert_allclose(probabilities, expected_probabilities, atol=1e-4)


def test_rescored_model_gives_same_detections_after_loading(rescored_model, sample_image, tmp_path):
    rescored_model.save(tmp_path / "model.fewparts")
    expected = rescored_model.detect(sample_image, 0, threads=1)
    detections = fewparts.load(tmp_path / "model.fewparts").detect(sample_image, 0, threads=2)
    np.testing.assert_array_equal(detections.xyxy, expected.xyxy)
    np.testing.assert_array_equal(detections.confidence, expected.confidence)


def test_rescored_model_detects_nothing_in_blank_image(rescored_model, sample_image):
    assert len(rescored_model.detect(np.zeros_like(sample_image))) == 0


@pytest.mark.parametrize(
    ("offset", "threshold", "expected_logit"), [(3, 0.3, -2.876), (3, 0.09, -3.238), (9, 0.3, -4)]
)
def test_limit_rescoring_follows_calibration(rescored_model, offset, threshold, expected_logit):
    pipeline = replace(
        rescored_model.pipeline, calibration=Calibration(2.0, offset), threshold=threshold
    )
    assert limit_rescoring(pipeline).rescorer.min_objectness_logit == expected_logit


def test_pipeline_rejects_rescorer_with_other_classes(rescored_model, rescorer):
    classifier = replace(rescorer.classifier, class_count=rescorer.classifier.mlp.output_size)
    with pytest.raises(ValueError, match=r"Pipeline\.rescorer\.classifier\.class_count"):
        replace(rescored_model.pipeline, rescorer=replace(rescorer, classifier=classifier))
