"""Reading and writing the project file."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewparts.annotation.project_file import ProjectFileWriter, load_project_file
from fewparts.annotation.schemas import (
    BoxAnnotation,
    ImageAnnotations,
    ProjectState,
    clip_and_round_box,
)
from fewparts.errors import InputError

POSITIONS = st.floats(0, 4000)
SIZES = st.floats(1, 90)


@given(st.lists(st.tuples(POSITIONS, POSITIONS, SIZES, SIZES), max_size=9), st.booleans())
def test_project_file_round_trips_boxes_and_names(tmp_path_factory, xywh_boxes, is_finished):
    size = (5000, 5000)
    boxes = tuple(
        clip_and_round_box((x, y, x + width, y + height), size)
        for x, y, width, height in xywh_boxes
    )
    annotations = ImageAnnotations(
        size=size,
        boxes=tuple(BoxAnnotation(xyxy, 3, "clicked") for xyxy in boxes),
        rejected_boxes=boxes,
        is_finished=is_finished,
        revision="r",
    )
    state = ProjectState(
        class_names={3: '"é\n'},
        merged_class_ids={1: 3},
        annotations={"\udcff.png": annotations},  # A file name that is not valid UTF-8.
        input_names=("\udcff",),
    )
    path = tmp_path_factory.mktemp("project") / "labels.json"
    ProjectFileWriter(path).write_state(state)
    assert path.read_bytes().isascii()
    assert vars(load_project_file(path)) == vars(state)


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("bbox", [1, 2, 3], r"annotations\[0\]\.bbox"),
        ("bbox", [20, 20, 5, 5], "no area"),
        ("origin", "guessed", r"annotations\[0\]\.origin"),
        ("category_id", 7, "class ID 7"),
        ("image_id", 7, "image 7"),
    ],
)
def test_load_project_file_names_invalid_value(tmp_path, key, value, expected_message):
    boxes = (BoxAnnotation((1, 1, 5, 5), 1, "drawn"),)
    annotations = ImageAnnotations(size=(9, 9), boxes=boxes, is_finished=True)
    path = tmp_path / "labels.json"
    state = ProjectState(class_names={1: "car"}, annotations={"0.png": annotations})
    ProjectFileWriter(path).write_state(state)
    document = json.loads(path.read_text())
    document["annotations"][0][key] = value
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match=rf"labels\.json: .*{expected_message}"):
        load_project_file(path)


def test_write_state_rejects_file_over_size_limit(tmp_path):
    path = tmp_path / "labels.json"
    writer = ProjectFileWriter(path, max_bytes=1000)
    writer.write_state(ProjectState(class_names={1: "car"}))
    boxes = (BoxAnnotation((1, 1, 5, 5), 1, "drawn"),) * 20
    annotations = {"0.png": ImageAnnotations(size=(9, 9), boxes=boxes)}
    with pytest.raises(InputError, match=r"labels\.json: .*limit"):
        writer.write_state(ProjectState(class_names={1: "car"}, annotations=annotations))
    assert load_project_file(path).annotations == {}
