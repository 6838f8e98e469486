import numpy as np
import pytest

from fewparts.inference.proposals.histogram_features import make_haar_filters
from fewparts.ops.pyramid import build_pyramid
from fewparts.papers.histogram_detectors import (
    FIT_FUNCTIONS,
    PATCH_SIZE,
    compute_patch_responses,
    fit_adaboost,
)


def generate_patches(seed, count=150):
    """Return noisy patches and their labels.

    The first third are objects, which are half dark and half bright. The others are uniform.
    """
    rng = np.random.default_rng(seed)
    is_object = np.arange(count) < count // 3
    means = np.where(
        is_object[:, None, None],
        np.repeat([60, 190], PATCH_SIZE // 2),
        rng.uniform(0, 255, (count, 1, 1)),
    )
    patches = rng.normal(means, 25, (count, PATCH_SIZE, PATCH_SIZE))
    return patches.clip(0, 255).astype(np.uint8), is_object


def compute_window_scores(generator, patch):
    return generator.scan_pyramid(build_pyramid(patch.copy(), 1))["score"].tolist()


def test_adaboost_follows_papers_weights_and_decision_rule():
    patches, is_object = generate_patches(0)
    is_object[::7] ^= True
    responses = compute_patch_responses(patches, make_haar_filters(), False)
    feature_indices, thresholds, signed_alphas = fit_adaboost(responses, is_object)
    alphas = np.abs(signed_alphas)
    votes = (responses[:, feature_indices] > thresholds) == (signed_alphas > 0)
    weights = np.full(len(patches), 1 / len(patches))
    for stump_votes, alpha in zip(votes.T, alphas, strict=True):
        error = weights[stump_votes != is_object].sum()
        assert alpha == pytest.approx(0.5 * np.log((1 - error) / error))
        weights = weights * np.exp(np.where(stump_votes != is_object, alpha, -alpha))
        weights /= weights.sum()

    generator = FIT_FUNCTIONS["histogram"](patches, is_object)
    is_detected = np.array([bool(compute_window_scores(generator, patch)) for patch in patches])
    margins = votes @ alphas - alphas.sum() / 2
    is_decisive = np.abs(margins) > 0.05  # The cascade quantizes α to 8 bits.
    assert is_decisive.mean() > 0.9
    np.testing.assert_array_equal(is_detected[is_decisive], margins[is_decisive] >= 0)


@pytest.mark.parametrize("method", FIT_FUNCTIONS)
def test_histogram_detector_generalizes_and_ignores_rotation(method):
    generator = FIT_FUNCTIONS[method](*generate_patches(0))
    patches, is_object = generate_patches(1, 60)
    scores = [compute_window_scores(generator, patch) for patch in patches]
    assert [compute_window_scores(generator, np.rot90(patch)) for patch in patches] == scores
    is_detected = np.array([bool(patch_scores) for patch_scores in scores])
    assert np.mean(is_detected == is_object) > 0.9
