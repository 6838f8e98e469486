import numpy as np
from helpers.synthetic_images import generate_noise
from hypothesis import given
from hypothesis import strategies as st

from fewparts.training.proposals.boosting import compute_leaf_indices, grow_tree


@given(st.integers(0, 2**32))
def test_grow_tree_recovers_two_feature_rule(seed):
    features = generate_noise(seed, 3000, 128)
    is_positive = (features[:, 70] > 99) & (features[:, 5] > 59)
    tree, predictions = grow_tree(
        features,
        is_positive,
        np.ones(3000, np.float32),
        np.zeros(3000, np.int32),
        np.random.default_rng(seed),
    )
    assert ((predictions > 0) == is_positive).mean() > 0.97
    root, left, right = (features[:, tree.columns] > tree.thresholds).T
    expected = 2 * root + np.where(root, right, left)
    leaf_indices = compute_leaf_indices(features, tree.columns, tree.thresholds)
    np.testing.assert_array_equal(leaf_indices, expected)
