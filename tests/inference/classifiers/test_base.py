from typing import get_protocol_members

import pytest

from fewparts.inference.classifiers import Classifier, RoiSampler
from fewparts.inference.classifiers.ensemble import ConcatSampler
from fewparts.inference.classifiers.roi_align import NormalizedRoiSampler
from fewparts.ops.sampling import SamplingPattern
from fewparts.serialization.schema import CLASSIFIER_TYPES


def list_missing_members(cls, protocol):
    return get_protocol_members(protocol) - {*dir(cls), *cls.__dataclass_fields__}


@pytest.mark.parametrize("cls", CLASSIFIER_TYPES)
def test_stored_classifier_implements_protocol(cls):
    assert not list_missing_members(cls, Classifier)


@pytest.mark.parametrize("cls", [SamplingPattern, NormalizedRoiSampler, ConcatSampler])
def test_sampler_implements_protocol(cls):
    assert not list_missing_members(cls, RoiSampler)
