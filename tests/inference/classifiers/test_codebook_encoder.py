import numpy as np
from helpers.classifier_inputs import (
    generate_texture_pyramid,
    iter_centered_patches,
    quantize_templates,
    seeds,
)
from hypothesis import given
from hypothesis import strategies as st

from fewparts.inference.classifiers import make_full_image_roi, sample_rois_to_scratch
from fewparts.inference.classifiers.bag_of_words import encode_samples
from fewparts.inference.classifiers.base import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.codebook_encoder import (
    NOISE_FLOOR,
    CodebookEncoder,
    PoolingLevel,
    make_level_pattern,
)

LEVELS = PoolingLevel(4, ((2, 1), (4, 1))), PoolingLevel(1, ((1, 1),))
THRESHOLD = 20.0
GAIN = 300.0


def compute_reference_features(codewords, pyramid):
    features = []
    level_patches = iter_centered_patches(make_level_pattern(LEVELS), pyramid, 6, 2)
    for level, patches in zip(LEVELS, level_patches, strict=True):
        norms = np.sqrt((patches**2).sum(axis=2, keepdims=True) + NOISE_FLOOR)
        responses = patches @ codewords.reshape(len(codewords), -1).T / norms
        for top, left, size in level.list_pool_windows():
            window = responses[4 * top : 4 * (top + size), 4 * left : 4 * (left + size)]
            for sign in (1, -1):
                features.append(
                    np.sqrt(GAIN * (sign * window - THRESHOLD).clip(0).mean(axis=(0, 1)))
                )
    return np.concatenate(features).clip(0, 127)


@given(seeds, st.sampled_from([16, 48]))
def test_encode_rows_matches_reference(seed, codeword_count):
    pyramid = generate_texture_pyramid(seed)
    codewords = quantize_templates(np.random.default_rng(seed).normal(size=(codeword_count, 36)))
    encoder = CodebookEncoder(codewords, THRESHOLD, GAIN, LEVELS, thumbnails=((0, 4), (2, 4)))
    expected = compute_reference_features(codewords, pyramid)

    samples = sample_rois_to_scratch(encoder.sampler, pyramid, make_full_image_roi(pyramid))
    (row,) = encode_samples(encoder, samples, 1)

    pooled, thumbnails, auxiliary = np.split(
        row, [encoder.pooled_feature_count, -AUXILIARY_FEATURE_COUNT]
    )
    np.testing.assert_allclose(pooled, expected, atol=0.6)
    np.testing.assert_array_equal(thumbnails, samples[: encoder.sample_row_size][-32:])
    assert not auxiliary.any()
