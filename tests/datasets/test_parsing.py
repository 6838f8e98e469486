"""Invalid files give a one-line `InputError`, and programming errors are not disguised as one."""

import copy
import json
import os
import random
import re

import numpy as np
import pytest
from helpers.label_files import EXPORT_FACTORIES, RICH_EXPORT_FACTORIES, write_export

from fewparts import InputError, read_labels
from fewparts.datasets import parsing
from fewparts.datasets.formats import coco
from fewparts.datasets.parsing import MAX_FILE_BYTES, read_config_file

ALL_EXPORT_FACTORIES = EXPORT_FACTORIES | RICH_EXPORT_FACTORIES
MUTATION_COUNT = 150
JSON_VALUES = (
    *(None, True, False, 0, -1, 7, 1.5, 10**400, float("nan"), float("inf"), "", "x", "1,5", "\0"),
    *("http://[", [], {}, [[]], [None], [1], [1, 2, 3], [[1, 2]], ["x"], {"x": 1}, [{}]),
)
TEXT_TOKENS = (
    *("", "null", "[]", "{}", "[[a]]", "{a: b}", "-1", "0", "1.5", "1e999", "NaN", '"x"', '""'),
    *('"inf"', "<", ";", ",", "\n", "9" * 30, "9" * 5000, "\0", "true"),
)


def mutate_json(text, rng):
    """Replace, delete or duplicate one value anywhere in the document."""
    root = [json.loads(text)]
    slots = [(root, 0)]
    for container, key in slots:
        value = container[key]
        if isinstance(value, dict | list):
            keys = value if isinstance(value, dict) else range(len(value))
            slots += [(value, child_key) for child_key in keys]
    container, key = rng.choice(slots[1:])
    operation = rng.random()
    if operation < 0.2:
        del container[key]
    elif operation < 0.3 and isinstance(container, list):
        container.append(copy.deepcopy(container[key]))
    else:
        container[key] = rng.choice(JSON_VALUES)
    return json.dumps(root[0])


def mutate_text(text, rng):
    """Replace one word, number or quoted string, or truncate the text."""
    if rng.random() < 0.05:
        return text[: rng.randrange(len(text))]
    pieces = re.split(r'("[^"]*"|[\w.]+)', text)
    pieces[rng.randrange(1, len(pieces), 2)] = rng.choice(TEXT_TOKENS)
    return "".join(pieces)


def mutate_file(name, text, rng):
    if name.endswith(".json") and rng.random() < 0.85:
        return mutate_json(text, rng)
    return mutate_text(text, rng)


@pytest.mark.parametrize("export_name", ALL_EXPORT_FACTORIES)
def test_read_labels_returns_dataset_or_input_error_for_mutated_file(tmp_path, export_name):
    files = ALL_EXPORT_FACTORIES[export_name]()
    write_export(tmp_path, files)
    assert any(len(image.boxes) for image in read_labels(tmp_path).frames)
    rng = random.Random(0)
    reported_count = 0
    for _ in range(MUTATION_COUNT):
        name = rng.choice(list(files))
        (tmp_path / name).write_text(mutate_file(name, files[name], rng), "utf-8")
        try:
            dataset = read_labels(tmp_path)
        except InputError as error:
            reported_count += 1
            assert str(tmp_path) in str(error)
            assert "\n" not in str(error)
        else:
            reported_count += bool(dataset.problems)
            assert all(np.isfinite(image.boxes).all() for image in dataset.frames)
        (tmp_path / name).write_text(files[name], "utf-8")
    assert reported_count > MUTATION_COUNT / 8


@pytest.mark.parametrize("error_type", [AttributeError, TypeError, KeyError, ValueError])
def test_read_labels_propagates_programming_errors(tmp_path, monkeypatch, error_type):
    def raise_error(*_):
        raise error_type("a bug in the reader")

    monkeypatch.setattr(coco, "has_ignore_flag", raise_error)
    with pytest.raises(error_type) as caught:
        read_labels(write_export(tmp_path, EXPORT_FACTORIES["coco"]()))
    assert not isinstance(caught.value, InputError)


@pytest.mark.parametrize(
    ("export_name", "old", "new", "expected"),
    [
        ("coco", '"image_id": 1,', "", r"image_id.*annotations\[2\]"),
        ("coco", '"width": 200', '"width": "wide"', r"images\[0\]: width .* got 'wide'"),
        ("label-studio", '"x": 10.0', '"x": []', r"task 1: x or y must be a number"),
        ("cvat", 'width="200"', 'width="wide"', r"image straße 1.JPG: attribute width of <image>"),
        ("dlib", "top='0'", "", r"b.png: attribute top of <box> .* missing"),
        ("yolo", "1: vélo", "one: vélo", r"key of names must be an integer, got 'one'"),
        ("csv", "20,0", "left", r"line 2: xmin must be a number, got 'left'"),
    ],
)
def test_read_labels_error_names_file_field_and_remedy(tmp_path, export_name, old, new, expected):
    files = EXPORT_FACTORIES[export_name]()
    path = tmp_path / next(iter(files))
    write_export(tmp_path, files, lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}.*{expected}.*; correct it"):
        read_labels(path)


def test_read_labels_rejects_xml_entities(tmp_path):
    entities = "".join(f'<!ENTITY e{index + 1} "{f"&e{index};" * 10}">' for index in range(9))
    path = tmp_path / "a.xml"
    path.write_text(f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><annotation>&e9;</annotation>')
    with pytest.raises(InputError, match="entities"):
        read_labels(path)


def test_read_labels_rejects_oversized_file(tmp_path):
    path = tmp_path / "a.xml"
    path.touch()
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        read_labels(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b"[" * 1_000_000, "damaged JSON"),
        ("a.json", b'{"images": "\xe9"}', "UTF-8"),
        ("a.xml", b'<?xml version="1.0" encoding="unknown"?><annotation/>', "damaged XML"),
        ("a.yaml", b'names: ["\\UFFFFFFFF"]', "damaged YAML"),
        ("a.csv", b"image,x,y,w,h\n\xe9.jpg,1,1,9,9", "UTF-8"),
    ],
    ids=["deep-json", "latin-1-json", "xml-encoding", "yaml-escape", "latin-1-csv"],
)
def test_read_labels_reports_parser_failure(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_labels(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{"gate": 1, "gate": 2}', "gate twice"),
        ("a.yaml", "gate: 1\ngate: 2", "gate twice"),
        ("a.yaml", "[a, b]: 1", "key is a list"),
    ],
)
def test_read_config_file_rejects_invalid_keys(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_config_file(tmp_path / name)


@pytest.mark.parametrize("read_file", [parsing.read_yaml, parsing.read_config_file])
@pytest.mark.parametrize("leaf", ["[1, 1, 1]", "[]", "{a: b}", "[*a0]"])
def test_yaml_aliases_cannot_exceed_size_limit(tmp_path, read_file, leaf):
    text = leaf
    for index in range(9):
        text = f"[&a{index} {text}" + f", *a{index}" * 9 + "]"
    (tmp_path / "a.yaml").write_text(f"lines: {text}")
    with pytest.raises(InputError, match=r"a\.yaml: its aliases expand to over the limit"):
        read_file(tmp_path / "a.yaml")


def test_yaml_aliases_within_limit_are_expanded(tmp_path):
    (tmp_path / "a.yaml").write_text("west: &line [1, 2]\neast: *line\n")
    assert parsing.read_config_file(tmp_path / "a.yaml") == {"west": ["1", "2"], "east": ["1", "2"]}
