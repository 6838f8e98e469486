import numpy as np
import pytest

from fewparts.estimators import PartSelector


@pytest.mark.parametrize("method", ["mi", "odds", "svm", "wrapper", "cmi"])
def test_part_selector_finds_informative_parts(method, generate_counts, class_ids):
    selector = PartSelector(method, 4).fit(generate_counts(), class_ids)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("method", "skips_duplicates"), [("mi", False), ("cmi", True), ("wrapper", True)]
)
def test_part_selector_skips_duplicate_parts_only_if_greedy(
    method, skips_duplicates, generate_counts, class_ids
):
    counts = generate_counts()
    selector = PartSelector(method, 3).fit(np.tile(counts, 2), class_ids)
    distinct_parts = set(selector.get_support(indices=True) % counts.shape[1])
    assert (len(distinct_parts) == 3) == skips_duplicates
