import numpy as np
from helpers.synthetic_images import generate_vehicle_crops

from fewparts.estimators import MeanShiftCodebook


def test_codebook_learns_distinct_zero_sum_parts():
    crops, _ = generate_vehicle_crops(4, 0)
    parts = MeanShiftCodebook(80).fit(crops).parts_.reshape(80, -1).astype(float)
    assert not parts.sum(axis=1).any()
    unit_parts = parts / np.linalg.norm(parts, axis=1, keepdims=True)
    assert np.triu(unit_parts @ unit_parts.T, 1).max() <= 0.85
