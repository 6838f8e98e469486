"""Undoing and redoing class changes."""

from dataclasses import replace

import msgspec
import pytest

from fewparts.annotation.api_schemas import ClassChangeRequest
from fewparts.annotation.classes import MergeClass, RenameClass, add_class, apply_class_change
from fewparts.annotation.json_codec import decode_json, encode_json
from fewparts.annotation.schemas import (
    IGNORE_CLASS_ID,
    BoxAnnotation,
    ImageAnnotations,
    ProjectState,
)
from fewparts.errors import InputError

IMAGE_NAME = "\udcff.png"  # Not valid UTF-8.
BOXES = (
    BoxAnnotation((1, 1, 9, 9), 3, "drawn"),
    BoxAnnotation((1, 1, 9, 9), 2, "clicked"),
    BoxAnnotation((20.25, 1, 30, 9), 2, "drawn"),
    BoxAnnotation((0, 0, 50, 50), IGNORE_CLASS_ID, "imported", ignored_class_id=2),
)
STATE = ProjectState(
    class_names={1: "bus", 2: "van", 3: "car"},
    merged_class_ids={4: 2, 5: 3},
    annotations={IMAGE_NAME: ImageAnnotations(size=(50, 50), boxes=BOXES, revision="r")},
)


def apply_from_json(state, change):
    """Apply `change` after the round trip that it makes through the page."""
    request = decode_json(encode_json({"change": change}), ClassChangeRequest)
    return apply_class_change(state, request.change)


def get_content(state):
    boxes = state.annotations[IMAGE_NAME].boxes
    return list(state.class_names.items()), state.merged_class_ids, boxes


@pytest.mark.parametrize(
    "change", [RenameClass(2, "truck"), MergeClass(2, 3), MergeClass(1, IGNORE_CLASS_ID)]
)
def test_apply_class_change_returns_exact_inverse(change):
    changed = apply_class_change(STATE, change)
    assert get_content(changed.state) != get_content(STATE)
    undone = apply_from_json(changed.state, changed.inverse)
    assert get_content(undone.state) == get_content(STATE)
    redone = apply_from_json(undone.state, undone.inverse)
    assert get_content(redone.state) == get_content(changed.state)


def test_merge_class_keeps_ignore_region_of_one_class():
    merged = apply_class_change(STATE, MergeClass(2, 3)).state
    region = merged.annotations[IMAGE_NAME].boxes[-1]
    assert (region.class_id, region.ignored_class_id) == (IGNORE_CLASS_ID, 3)


def test_restore_class_keeps_edits_made_after_merge():
    merged, inverse, _ = apply_class_change(STATE, MergeClass(2, 3))
    annotations = merged.annotations[IMAGE_NAME]
    new_box = BoxAnnotation((5, 5, 8, 8), 3, "drawn")
    edited = msgspec.structs.replace(annotations, boxes=(new_box, *annotations.boxes[2:]))
    restored = apply_class_change(replace(merged, annotations={IMAGE_NAME: edited}), inverse).state
    assert restored.annotations[IMAGE_NAME].boxes == (new_box, *BOXES[2:])


def test_restore_class_rejects_duplicate_name_and_repetition():
    merged, inverse, _ = apply_class_change(STATE, MergeClass(2, 3))
    with pytest.raises(InputError, match="already exists"):
        apply_class_change(add_class(merged, "van")[0], inverse)
    with pytest.raises(InputError, match="already restored"):
        apply_class_change(STATE, inverse)
