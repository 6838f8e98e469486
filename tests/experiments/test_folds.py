import numpy as np

from fewparts.experiments.folds import assign_contiguous_folds


def test_assign_contiguous_folds_splits_each_class_into_runs():
    class_ids = np.array([0, 1, 0, 0, 1, 0])
    assert assign_contiguous_folds(class_ids, 2).tolist() == [0, 0, 0, 1, 1, 1]
