"""The estimators follow scikit-learn's conventions."""

import pytest
from helpers.synthetic_images import generate_vehicle_crops
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from fewparts.estimators import (
    SELECTORS,
    STRATEGIES,
    TRANSFORMS,
    CountTransform,
    MeanShiftCodebook,
    PartClassifier,
    PartSelector,
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        *map(CountTransform, TRANSFORMS),
        *map(PartSelector, SELECTORS),
        *map(PartClassifier, STRATEGIES),
    ],
    ids=repr,
)
def test_estimator_passes_sklearn_checks(estimator):
    failures = [
        (result["check_name"], result["exception"])
        for result in check_estimator(estimator, on_fail=None)
        if result["status"] == "failed"
    ]
    assert failures == []


def test_estimator_pipeline_works_in_grid_search():
    pipeline = make_pipeline(
        MeanShiftCodebook(60), CountTransform(), PartSelector(n_parts=30), PartClassifier()
    )
    search = GridSearchCV(pipeline, {"counttransform__method": ["raw", "binAuto"]}, cv=2)
    assert search.fit(*generate_vehicle_crops(10, 0)).best_score_ > 0.7
