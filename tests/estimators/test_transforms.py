import numpy as np
import pytest

from fewparts.estimators import CountTransform

COUNTS = np.array([[0.0, 2], [1, 3], [3, 7], [4, 8]])
EXPECTED_VALUES = {
    "raw": COUNTS,
    "ranging": (COUNTS - [0, 2]) / [4, 6],
    "proba": COUNTS / COUNTS.sum(axis=1, keepdims=True),
    "bin0": COUNTS > 0,
    "binAuto": [[0, 0], [0, 0], [1, 1], [1, 1]],
}


@pytest.mark.parametrize("method", EXPECTED_VALUES)
def test_count_transform_matches_paper_definition(method):
    values = CountTransform(method).fit_transform(COUNTS, [0, 0, 1, 1])
    np.testing.assert_allclose(values, EXPECTED_VALUES[method])
