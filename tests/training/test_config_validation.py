from typing import get_args

import pytest

import fewparts
from fewparts import estimators
from fewparts.config import SelectorName, StrategyName, TransformName


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detector": "hog"}, "detector .*'hog'"),
        ({"categoriser": "svm"}, "categoriser .*'svm'"),
        ({"effort": "heroic"}, "effort .*'heroic'"),
        ({"rotation": "sideways"}, "rotation .*'sideways'"),
        ({"task": "segment"}, "task .*'segment'"),
        ({"seed": -1}, "seed must be 0 or more, got -1"),
        ({"parts": 0}, "from 1 to 512"),
        ({"parts": 513}, "from 1 to 512"),
        ({"parts": 4001, "categoriser": "tree"}, "from 1 to 4000"),
        ({"selector": "svm"}, "add --categoriser tree"),
        ({"selector": "best", "categoriser": "tree"}, "selector .*'best'"),
    ],
)
def test_trainer_rejects_invalid_option(options, message):
    with pytest.raises(fewparts.InputError, match=message):
        fewparts.Trainer(**options)


@pytest.mark.parametrize(
    ("literal_type", "implemented"),
    [
        (TransformName, estimators.TRANSFORMS),
        (SelectorName, estimators.SELECTORS),
        (StrategyName, estimators.STRATEGIES),
    ],
)
def test_tree_options_match_estimators(literal_type, implemented):
    assert get_args(literal_type) == tuple(implemented)
