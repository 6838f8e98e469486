import numpy as np
from sklearn.metrics import mutual_info_score

from fewparts.estimators.information import compute_class_weights, compute_mutual_information


def test_compute_mutual_information_matches_sklearn(generate_counts, class_ids):
    is_present = generate_counts() > 0
    expected = [mutual_info_score(class_ids, column) for column in is_present.T]
    information = compute_mutual_information(is_present, compute_class_weights(class_ids))
    np.testing.assert_allclose(information, expected, atol=1e-5)
