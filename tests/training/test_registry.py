from typing import get_args

import pytest
from helpers.cli import run_python

from fewparts.config import ClassifierName, DetectorName
from fewparts.training.registry import get_classifier_method, get_proposal_trainer_factory


@pytest.mark.parametrize("name", get_args(DetectorName))
def test_registry_has_every_detector(name):
    assert callable(get_proposal_trainer_factory(name))


@pytest.mark.parametrize("name", get_args(ClassifierName))
def test_registry_has_every_classifier(name):
    assert get_classifier_method(name).max_parts > 0


def test_default_methods_import_neither_papers_nor_sklearn():
    code = """
import sys
import fewparts
from fewparts.training.registry import get_proposal_trainer_factory

fewparts.Trainer()
get_proposal_trainer_factory("default")
print(sorted({"fewparts.papers", "sklearn"} & set(sys.modules)))
"""
    assert run_python(code).strip() == "[]"
