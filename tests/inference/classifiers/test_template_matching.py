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
from fewparts.inference.classifiers.template_matching import (
    LEVEL_SIZES,
    SAMPLING_PATTERN,
    PackedParts,
    PartMatchCounter,
)


def test_level_sizes_follow_the_paper():
    assert LEVEL_SIZES == (64, 58, 53, 48, 44, 40, 36, 33, 30)


@given(seeds, st.integers(1, 40))
def test_count_matches_agrees_with_normalized_correlation(seed, part_count):
    pyramid = generate_texture_pyramid(seed)
    levels = iter_centered_patches(SAMPLING_PATTERN, pyramid, 8, 1)
    patches = np.vstack([level.reshape(-1, 64) for level in levels])
    parts = quantize_templates(np.random.default_rng(seed).choice(patches, part_count))
    rows = parts.reshape(part_count, -1).astype(float)
    norms = np.outer(np.linalg.norm(patches, axis=1), np.linalg.norm(rows, axis=1))
    correlations = patches @ rows.T / norms

    samples = sample_rois_to_scratch(SAMPLING_PATTERN, pyramid, make_full_image_roi(pyramid))
    counts = PartMatchCounter(samples).count_matches(PackedParts.from_parts(parts))

    assert counts.min() > 0
    assert (counts >= (correlations > 0.80001).sum(axis=0)).all()
    assert (counts <= (correlations > 0.79999).sum(axis=0)).all()
