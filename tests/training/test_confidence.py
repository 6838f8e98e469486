from dataclasses import replace

import numpy as np
import pytest
from helpers.presets import FAST_PRESET
from helpers.synthetic_images import generate_noise, generate_vehicle_crops
from scipy.special import softmax

import fewparts
from fewparts.inference.ood import MahalanobisOODDetector
from fewparts.kernels.workspace import run_with_workspace
from fewparts.training.confidence import fit_inverse_temperature


def test_fit_inverse_temperature_recovers_known_scale():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1, (4000, 3))
    labels = (rng.random((4000, 1)) > softmax(2 * logits, axis=1).cumsum(axis=1)).sum(axis=1)
    assert fit_inverse_temperature(logits, labels) == pytest.approx(2, abs=0.15)


def test_classifier_rejects_out_of_distribution_crops(classifier):
    crops = [np.full((40, 60), level, np.uint8) for level in (0, 128, 255)]
    crops.append(generate_noise(0, 68, 68))
    assert classifier.classify(crops) == [""] * len(crops)
    assert not classifier.answers(crops).confidence.any()


def test_classifier_confidence_matches_accuracy(classifier):
    crops, class_names = generate_vehicle_crops(6, 1)
    predictions = classifier.answers(crops)
    accuracy = np.mean(np.equal(predictions.class_name, class_names))
    assert accuracy == pytest.approx(predictions.confidence.mean(), abs=0.1)


def test_classifier_abstains_below_min_confidence(classifier):
    crops, _ = generate_vehicle_crops(6, 1)
    confidence = classifier.answers(crops).confidence
    min_confidence = float(np.median(confidence))
    has_class = [bool(class_name) for class_name in classifier.classify(crops, min_confidence)]
    assert has_class == (confidence >= min_confidence).tolist()


@pytest.mark.parametrize(
    ("squared_distance", "confidence", "is_kept"),
    [(0.9, 0.5, True), (1.1, 0.5, False), (1.8, 0.8, False), (1.8, 0.99, True), (2.6, 1, False)],
)
def test_reject_outliers_tolerates_confident_crops(squared_distance, confidence, is_kept):
    whitening = np.zeros((2, 1, 1), np.float32)
    whitening[0] = squared_distance**0.5
    detector = MahalanobisOODDetector(
        feature_indices=np.array([[0], [1]]),
        whitening=whitening,
        class_means=np.zeros((2, 1, 1), np.float32),
        log_offset=4.0,
        confidence_margin=1.5,
    )
    confidences = np.array([confidence], np.float32)
    run_with_workspace(detector.reject_outliers, np.array([[1, 0]], np.uint8), confidences)
    assert bool(confidences[0]) == is_kept


def test_deep_crop_cnn_classifies_and_shrinks_with_parts():
    crops, class_names = generate_vehicle_crops(8, 0)
    preset = replace(FAST_PRESET, deep_crop_cnn=True, crop_cnn_step_count=40)
    model = fewparts.train(crops, class_names, effort=preset)
    assert len(model.classifier.cnn.conv_layers) == 5
    test_crops, expected = generate_vehicle_crops(6, 1)
    assert np.mean(np.equal(model.classify(test_crops), expected)) > 0.8
    small_model = fewparts.train(crops, class_names, effort=preset, parts=16)
    assert len(small_model.classifier.cnn.conv_layers) == 3
