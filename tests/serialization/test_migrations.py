from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fewparts
from fewparts.serialization.migrations import migrate_v2_to_v3
from fewparts.serialization.model_file import compute_model_hash
from fewparts.serialization.validation import ModelFormatError

MODEL_DIRECTORY = Path(__file__).parents[1] / "models"


@pytest.mark.parametrize(
    ("name", "expected_source"),
    [("1-streets", "validation"), ("2-demo", "validation"), ("2-vehicles", None)],
)
def test_load_gives_old_model_no_input_settings(name, expected_source):
    model = fewparts.load(MODEL_DIRECTORY / f"format-{name}.fewparts")
    assert (model.channel, model.channel_number, model.value_range) == (None, None, None)
    assert model.training_image_hashes is None
    assert model.summary.threshold_source == expected_source


def test_migrate_v2_to_v3_marks_threshold_without_curve_as_fixed():
    stored = {"core": {"kind": "pipeline"}, "summary": {"curve": []}, "naming": {"novelty": None}}
    structure, _ = migrate_v2_to_v3(stored, {})
    assert structure["summary"]["threshold_source"] == "fixed"


def test_migrate_v2_to_v3_rejects_damaged_summary():
    with pytest.raises(ModelFormatError, match="summary"):
        migrate_v2_to_v3({"core": {"kind": "pipeline"}, "summary": 3}, {})


@pytest.mark.parametrize(
    "fields",
    [
        {"channel": 2},
        {"channel": "DAPI", "channel_number": 3},
        {"value_range": (-5.0, 40.5)},
        {"training_image_hashes": np.arange(48, dtype=np.uint8).reshape(2, 24)},
    ],
)
def test_save_keeps_format_3_fields(model, tmp_path, fields):
    replace(model, **fields).save(tmp_path / "model")
    loaded = fewparts.load(tmp_path / "model")
    np.testing.assert_equal({name: getattr(loaded, name) for name in fields}, fields)
    assert compute_model_hash(loaded) != compute_model_hash(model)


@pytest.mark.parametrize(
    "fields",
    [
        {"channel": 0},
        {"channel_number": -1},
        {"value_range": (5.0, 5.0)},
        {"training_image_hashes": np.zeros((2, 3), np.uint8)},
    ],
)
def test_model_rejects_invalid_format_3_field(model, fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        replace(model, **fields)
