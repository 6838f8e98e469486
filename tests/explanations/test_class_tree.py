import numpy as np
from helpers.synthetic_images import generate_vehicle_crops

from fewparts.explanations.class_tree import ClassTreeExplainer
from fewparts.inference.classifiers import sample_crops_to_scratch
from fewparts.inference.classifiers.template_matching import (
    SAMPLING_PATTERN,
    PackedParts,
    PartMatchCounter,
)


def test_match_parts_agrees_with_kernel_counts(tree_model):
    tree = tree_model.classifier
    crops, _ = generate_vehicle_crops(1, 1)
    samples = sample_crops_to_scratch(SAMPLING_PATTERN, crops[:1], 1)
    grid_matches = ClassTreeExplainer(tree).match_parts(samples, np.arange(50))
    counts = sum((matches.strengths > 0).sum(axis=0) for matches in grid_matches)
    expected = PartMatchCounter(samples).count_matches(PackedParts.from_parts(tree.parts[:50]))
    np.testing.assert_allclose(counts, expected, atol=1)
