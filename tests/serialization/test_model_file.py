import copy
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from helpers.synthetic_images import generate_shape_images

import fewparts
from fewparts.inference.classifiers.bag_of_words import BagOfWordsClassifier
from fewparts.inference.classifiers.legacy import LegacyBagOfWordsHead
from fewparts.inference.classifiers.mlp import QuantizedMLP
from fewparts.serialization.codec import decode_model, encode_model
from fewparts.serialization.migrations import migrate_v1_to_v2
from fewparts.serialization.model_file import (
    FORMAT_VERSION,
    MAX_FILE_BYTES,
    compute_model_hash,
    serialize_model,
)
from fewparts.serialization.validation import ModelFormatError

STORED_MODELS = Path(__file__).parents[1] / "models"
MODEL_FIXTURES = ("model", "classifier", "tree_model", "histogram_tree_model")
EDGE_CASE_VALUES = [-1, 0, 1, 2, 7, 63, 255, 10**6, 2**63, 0.5, 1e300, True, None, "x", [], {}]


def iter_json_slots(value):
    """Yield (container, key) for every value in a JSON tree."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iter_json_slots(value[key])


def corrupt_random_value(structure, rng):
    slots = [
        *iter_json_slots(structure["core"]),
        (structure, "classes"),
        *iter_json_slots(structure["scale_rule"]),
        *iter_json_slots(structure["naming"]),
    ]
    container, key = slots[rng.integers(len(slots))]
    container[key] = EDGE_CASE_VALUES[rng.integers(len(EDGE_CASE_VALUES))]


def corrupt_random_array(arrays, rng):
    name = rng.choice(list(arrays))
    array = arrays[name]
    extreme_value = np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max
    replacements = (
        array[:-1],
        array[..., :-1],
        np.full_like(array, extreme_value),
        array.astype(float),
        array[None],
    )
    arrays[name] = np.ascontiguousarray(replacements[rng.integers(len(replacements))])


@pytest.mark.parametrize("fixture_name", MODEL_FIXTURES)
def test_save_and_load_preserve_model(request, tmp_path, sample_image, fixture_name):
    model = request.getfixturevalue(fixture_name)
    model.save(tmp_path / "new" / "model")
    loaded = fewparts.load(tmp_path / "new" / "model")
    assert compute_model_hash(loaded) == compute_model_hash(model)
    assert loaded.summary == model.summary
    np.testing.assert_array_equal(loaded.scores([sample_image]), model.scores([sample_image]))


@pytest.mark.parametrize(
    "path",
    sorted(STORED_MODELS.glob(f"format-{FORMAT_VERSION}-*.fewparts")),
    ids=lambda path: path.stem,
)
def test_save_reproduces_released_file_byte_for_byte(path, tmp_path):
    fewparts.load(path).save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("name", "expected_class"),
    [("format-1-streets", LegacyBagOfWordsHead), ("format-1-crops", BagOfWordsClassifier)],
)
def test_load_selects_legacy_head_only_for_old_detectors(name, expected_class):
    assert type(fewparts.load(STORED_MODELS / f"{name}.fewparts").classifier) is expected_class


def test_load_rejects_truncated_or_modified_file(model_file, tmp_path):
    content = model_file.read_bytes()
    rng = np.random.default_rng(0)
    path = tmp_path / "damaged"
    for offset in (*rng.integers(len(content), size=30), *rng.integers(2000, size=30)):
        modified = bytearray(content)
        modified[offset] ^= 21
        for damaged_content in (content[:offset], modified):
            path.write_bytes(damaged_content)
            with pytest.raises(fewparts.InputError, match="damaged: "):
                fewparts.load(path)


@pytest.mark.parametrize("fixture_name", MODEL_FIXTURES)
def test_load_rejects_or_safely_runs_corruption_with_valid_checksum(
    request, tmp_path, fixture_name
):
    original = encode_model(request.getfixturevalue(fixture_name))
    rng = np.random.default_rng(0)
    (image,), _ = generate_shape_images(1, 0)
    rejected_count = 0
    for iteration in range(150):
        structure, arrays = copy.deepcopy(original)
        if iteration % 3:
            corrupt_random_value(structure, rng)
        else:
            corrupt_random_array(arrays, rng)
        (tmp_path / "corrupt").write_bytes(serialize_model(structure, arrays))
        try:
            model = fewparts.load(tmp_path / "corrupt")
        except fewparts.InputError:
            rejected_count += 1
            continue
        assert model.classify([image])[0] in (*model.classes, "")
        if model.is_detector:
            assert np.isfinite(model.detect(image, scale="native").xyxy).all()
    assert rejected_count > 90


def test_migration_reports_any_missing_key_as_format_error():
    with safetensors.safe_open(STORED_MODELS / "format-1-default.fewparts", "numpy") as file:
        structure = json.loads(file.metadata()["fewparts"])["model"]
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    for container, key in list(iter_json_slots(structure)):
        if isinstance(container, dict):
            value = container.pop(key)
            with pytest.raises(ModelFormatError):
                decode_model(fewparts.Model, *migrate_v1_to_v2(structure, arrays))
            container[key] = value


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "'fewparts' is missing"),
        ({"fewparts": "{"}, "header is invalid"),
        ({"fewparts": "[]"}, "header is invalid"),
        ({"fewparts": '{"version": "2"}'}, "header is invalid"),
        ({"fewparts": '{"version": 0, "sha256": "", "model": {}}'}, "header is invalid"),
        ({"fewparts": '{"version": 2, "sha256": "", "model": {}}'}, "checksum"),
        ({"fewparts": json.dumps({"version": FORMAT_VERSION + 1})}, "upgrade fewparts"),
    ],
)
def test_load_explains_invalid_header(metadata, message, tmp_path):
    safetensors.numpy.save_file({"array": np.zeros(1)}, tmp_path / "model", metadata or None)
    with pytest.raises(fewparts.InputError, match=message):
        fewparts.load(tmp_path / "model")


def test_load_error_names_stored_key_and_value(model, tmp_path):
    structure, arrays = encode_model(model)
    structure["core"]["categoriser"]["retina"]["side"] = 4
    (tmp_path / "model").write_bytes(serialize_model(structure, arrays))
    with pytest.raises(
        fewparts.InputError, match=r"core\.categoriser\.retina: .*grid_size.* got 4"
    ):
        fewparts.load(tmp_path / "model")


@pytest.mark.parametrize("error_type", [AttributeError, TypeError, KeyError])
def test_load_does_not_report_programming_error_as_damaged_file(
    model_file, monkeypatch, error_type
):
    def raise_error(_):
        raise error_type

    monkeypatch.setattr(QuantizedMLP, "__post_init__", raise_error)
    with pytest.raises(error_type):
        fewparts.load(model_file)


def test_load_rejects_oversized_file(model_file, tmp_path):
    path = model_file.copy(tmp_path / "model")
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(fewparts.InputError, match="over the limit"):
        fewparts.load(path)


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (OSError(28, "No space left on device"), fewparts.InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_failed_save_keeps_previous_file(model, tmp_path, monkeypatch, error, expected_type):
    path = tmp_path / "model"
    path.write_bytes(b"previous")

    def raise_error(_):
        raise error

    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(expected_type):
        model.save(path)
    assert path.read_bytes() == b"previous"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("fixture_name", ["model", "tree_model", "histogram_tree_model"])
def test_model_file_holds_no_file_names_or_large_image_patches(request, fixture_name):
    structure, arrays = encode_model(request.getfixturevalue(fixture_name))
    assert "image 0" not in json.dumps(structure)
    for name, array in arrays.items():
        if name.endswith("parts") and array.ndim > 1:
            assert array.shape[1] <= 8
