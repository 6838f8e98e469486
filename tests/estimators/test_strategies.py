import numpy as np
import pytest
from sklearn.naive_bayes import BernoulliNB

from fewparts.estimators import STRATEGIES, PartClassifier


def test_bayes_strategy_matches_sklearn(generate_counts, class_ids):
    classifier = PartClassifier("bayes").fit(generate_counts(), class_ids)
    reference = BernoulliNB().fit(generate_counts(), class_ids)
    test_counts = generate_counts(1)
    np.testing.assert_array_equal(classifier.predict(test_counts), reference.predict(test_counts))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_part_classifier_is_accurate_within_part_budget(strategy, generate_counts, class_ids):
    classifier = PartClassifier(strategy, n_parts=8).fit(generate_counts(), class_ids)
    assert 5 <= classifier.mean_parts_ <= 8
    assert classifier.score(generate_counts(1), class_ids) > 0.9
