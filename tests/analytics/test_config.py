import re

import pytest

from fewparts import InputError
from fewparts.analytics.config import CountingConfig


@pytest.mark.parametrize(
    "directions", [["left=in"], ["gate:down=in"], ["down"], ["down=a", "up=a"]]
)
def test_config_rejects_invalid_direction_names(directions):
    with pytest.raises(InputError, match="direction"):
        CountingConfig.from_options([(0, 200, 600, 200)], directions=directions)


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("scene.yaml", "lines: {a: [0, 5, 9, 5]}\ndirections: {down: in}"),
        ("scene.yaml", "lines: {a: [[0, 5], [9, 5]]}\ndirections: {a: {down: in}}"),
        ("scene.yaml", "lines: {a: '0,5,9,5'}\ndirections: down=in\nzones:\nground: []\nanchor:"),
        ("scene.yaml", "lines: ['a=0,5,9,5']\ndirections: ['a:down=in']"),
        (
            "scene.json",
            '{"lines": {"a": [0, 5.0, "9", 5]}, "directions": ["up=out"], "zones": null}',
        ),
    ],
)
def test_scene_file_accepts_equivalent_notations(tmp_path, file_name, content):
    scene_path = tmp_path / file_name
    scene_path.write_text(content)
    (line,) = CountingConfig.from_options(scene_path=scene_path).lines
    assert line.name == "a"
    assert line.endpoints.tolist() == [[0, 5], [9, 5]]
    assert line.directions == ("out", "in")


def test_config_options_extend_scene_file(tmp_path):
    scene_path = tmp_path / "scene.yaml"
    scene_path.write_text("lines: [[0, 5, 9, 5]]\nanchor: feet")
    config = CountingConfig.from_options([(0, 7, 9, 7)], anchor="center", scene_path=scene_path)
    assert [line.name for line in config.lines] == ["line 1", "line 2"]
    assert config.anchor_fraction == 0.5


@pytest.mark.parametrize(("anchor", "fraction"), [("center", 0.5), ("Centre", 0.5), ("FEET", 1)])
def test_scene_file_accepts_anchor_in_any_case(tmp_path, anchor, fraction):
    scene_path = tmp_path / "scene.yaml"
    scene_path.write_text(f"anchor: {anchor}")
    assert CountingConfig.from_options(scene_path=scene_path).anchor_fraction == fraction


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lines: {a: [1, 2, 3]}", "lines.a has 3 values; expected 4"),
        ("lines: {a: {x: 1}}", "lines.a has 1 value; expected 4"),
        ("lines:\n  a:", "lines.a has 0 values; expected 4"),
        ("lines: {a: [1, 2, 3, x]}", "lines.a is "),
        ("lines: ['1,2,3,4', '1,2']", "lines[1] has 2 values; expected 4"),
        ("zones: {z: [[0, 0], [9, 0], [9]]}", "zones.z has 5 values; expected an even number"),
        ("ground: [[0, 0, 0, 0], [1, 2, 3], [], []]", "ground[1] has 3 values; expected 4"),
    ],
)
def test_scene_error_names_key_and_expected_count(tmp_path, content, message):
    scene_path = tmp_path / "scene.yaml"
    scene_path.write_text(content)
    with pytest.raises(InputError, match=re.escape(f"scene.yaml: {message}")):
        CountingConfig.from_options(scene_path=scene_path)


def test_line_option_error_names_option():
    with pytest.raises(InputError, match="--line gate=1,2,3 has 3 values; expected 4"):
        CountingConfig.from_options(["gate=1,2,3"])
