from typing import get_args

import pytest

import fewparts
from fewparts.config import EffortName
from fewparts.inference.proposals.cascade import TREES_PER_STAGE
from fewparts.training.presets import TrainingPreset, resolve_preset


@pytest.mark.parametrize("name", get_args(EffortName))
def test_resolve_preset_returns_preset_with_that_name(name):
    assert resolve_preset(name).name == name


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("cnn_step_count", 0),
        ("cnn_width_multiplier", float("nan")),
        ("max_mixup_fraction", 1.5),
        ("cascade_trees_per_round", ()),
        ("cascade_trees_per_round", (TREES_PER_STAGE // 2,)),
    ],
)
def test_preset_rejects_out_of_range_value(field, value):
    with pytest.raises(fewparts.InputError, match=f"TrainingPreset.{field} must"):
        TrainingPreset(**{field: value})


def test_preset_accepts_round_of_one_cascade_stage():
    preset = TrainingPreset(cascade_trees_per_round=(TREES_PER_STAGE,))
    assert resolve_preset(preset) is preset
