import numpy as np

from fewparts.estimators.class_splitting import split_by_two_means


def test_split_by_two_means_groups_similar_classes():
    is_second = split_by_two_means(np.array([[0.0, 0], [9, 9], [0, 1], [9, 8], [1, 0]]))
    assert (is_second == is_second[0]).tolist() == [True, False, True, False, True]
