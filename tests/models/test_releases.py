"""Files that a release saved give the outputs that the release recorded with record.py."""

import functools
import json
import operator
from pathlib import Path

import numpy as np
import pytest
from models.record import compute_outputs

import fewparts
from fewparts.demo import street
from fewparts.serialization.codec import decode_model, encode_model
from fewparts.serialization.model_file import compute_model_hash

MODEL_DIRECTORY = Path(__file__).parent
RELEASED_DIRECTORY = MODEL_DIRECTORY.parent / "released"
# Tolerances of format 1, for a box's four coordinates in pixels, its confidence and its class.
# Release 0.1 summed in another order, so a coordinate can differ in its last bit. Occasionally that
# changes a 7-bit sample, and the box moves further: 5 % of boxes may need the loose tolerance.
FORMAT_1_TOLERANCE = np.array([0.02] * 4 + [2e-4, 0])
FORMAT_1_LOOSE_TOLERANCE = np.array([0.5] * 4 + [4e-3, 0])


def parametrize_models(pattern):
    paths = sorted(MODEL_DIRECTORY.glob(f"{pattern}.fewparts"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def matches_format_1_record(model, path):
    outputs = compute_outputs(model, path.stem)
    for name, expected in np.load(path.with_suffix(".npz")).items():
        if outputs[name].shape != expected.shape:
            return False
        if name == "scores" or name.endswith("scaling"):
            if not np.allclose(outputs[name], expected, rtol=0, atol=1e-3):
                return False
            continue
        # Compare all pairs, since boxes of nearly equal confidence may change order.
        differences = np.abs(outputs[name][:, None] - expected)
        is_close = (differences <= FORMAT_1_TOLERANCE).all(2).any(0)
        is_loosely_close = (differences <= FORMAT_1_LOOSE_TOLERANCE).all(2).any(0)
        if not is_loosely_close.all() or is_close.sum() < 0.95 * len(is_close):
            return False
    return True


@parametrize_models("format-1-*")
def test_format_1_model_gives_recorded_outputs(path):
    assert matches_format_1_record(fewparts.load(path), path)


@parametrize_models("format-2-*")
def test_format_2_model_gives_recorded_outputs(path):
    outputs = compute_outputs(fewparts.load(path), path.stem)
    recorded = np.load(path.with_suffix(".npz"))
    assert outputs.keys() == set(recorded)
    for name, expected in recorded.items():
        # The kernels give the same bits on every processor. NumPy's softmax may not.
        tolerance = 1e-6 if name == "confidences" else 0
        np.testing.assert_allclose(outputs[name], expected, 0, tolerance, err_msg=name)


@parametrize_models("format-*")
def test_released_model_is_unchanged_by_saving(path, tmp_path):
    model = fewparts.load(path)
    model.save(tmp_path / "copy")
    assert compute_model_hash(fewparts.load(tmp_path / "copy")) == compute_model_hash(model)


BAG_MODEL = "format-1-streets"
TREE_MODEL = "format-1-streets-tree"
BAG_MODEL_KEYS = (
    *(f"core.scanner.{key}" for key in ("vote_power", "features.noise_floor")),
    *(f"core.scanner.features.gains.{index}" for index in range(4)),
    *(f"core.categoriser.{key}" for key in ("box_step", "encoder.noise_floor")),
    *(f"core.categoriser.geometry_gains.{index}" for index in range(2)),
    *(f"core.categoriser.encoder.sampling.{key}" for key in ("widest_step", "chroma_gain")),
    "scale_rule.alike",
)


def list_stored_constants():
    """Return (model name, dotted stored key) for each tuned constant of the format 1 models."""
    structure, _ = encode_model(fewparts.load(MODEL_DIRECTORY / f"{BAG_MODEL}.fewparts"))
    scoring_keys = [f"core.scoring.{key}" for key in structure["core"]["scoring"] if key != "kind"]
    tree_keys = [f"core.categoriser.{key}" for key in ("correlation", "margin_log_odds")]
    return [
        *((BAG_MODEL, key) for key in (*scoring_keys, *BAG_MODEL_KEYS)),
        *((TREE_MODEL, key) for key in tree_keys),
    ]


@pytest.mark.parametrize(("model_name", "dotted_key"), list_stored_constants())
def test_format_1_record_detects_changed_constant(model_name, dotted_key):
    path = MODEL_DIRECTORY / f"{model_name}.fewparts"
    structure, arrays = encode_model(fewparts.load(path))
    *parent_keys, key = (int(step) if step.isdigit() else step for step in dotted_key.split("."))
    parent = functools.reduce(operator.getitem, parent_keys, structure)
    # An upper bound changes outputs only once it is tight.
    scaled = parent[key] * {"max_correction": 0.1, "runner_up": 0.2}.get(key, 0.9)
    parent[key] = {"mirrored": True, "first_box": 0.4}.get(key, scaled)
    assert not matches_format_1_record(decode_model(fewparts.Model, structure, arrays), path)


def test_released_scene_file_gives_recorded_totals(model):
    video = fewparts.Video(street.generate_traffic(3, vehicles_per_lane=1)[0], fps=25)
    counting = fewparts.count(model, video, scene=RELEASED_DIRECTORY / "0.2-scene.yaml")
    list(counting)
    expected = json.loads((RELEASED_DIRECTORY / "0.2-scene-totals.json").read_text())
    added = {"start": 0, "end": expected["observed"], "timezone": None, "outages": []}
    assert json.loads(json.dumps(counting.totals())) == expected | added
