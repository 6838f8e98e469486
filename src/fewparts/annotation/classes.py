"""Add, rename, merge and restore classes. Each function returns a new `ProjectState`.

Every `ClassChange` has an exact inverse. The page holds it in its undo history, so the server keeps
no history, and undo works across a server restart.
"""

import secrets
from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

import msgspec

from fewparts.annotation.schemas import (
    IGNORE_CLASS_ID,
    BoxXYXY,
    ImageAnnotations,
    ProjectState,
    check_name_length,
    resolve_class_id,
)
from fewparts.datasets.classes import normalize_class_name
from fewparts.datasets.ignore_flags import is_ignore_class
from fewparts.errors import InputError

MAX_CLASS_COUNT = 200

# The boxes of one image, each as its index among the image's boxes and its coordinates.
type _BoxReferences = tuple[tuple[int, BoxXYXY], ...]


class RenameClass(msgspec.Struct, frozen=True, tag=True):
    """Give a class a name that no other class has."""

    class_id: int
    name: str


class MergeClass(msgspec.Struct, frozen=True, tag=True):
    """Move the boxes of `class_id` to `target_class_id`, and remove the class.

    A class without boxes may be merged into `IGNORE_CLASS_ID`, which only removes it.
    """

    class_id: int
    target_class_id: int


class RestoreClass(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """Revert a `MergeClass`.

    Attributes:
        index: The class's index in the class list.
        alias_ids: The IDs of the classes that had been merged into this one.
        boxes_by_image: The name of each image in which the class had boxes, and those boxes.
    """

    class_id: int
    name: str
    index: int
    alias_ids: tuple[int, ...]
    boxes_by_image: tuple[tuple[str, _BoxReferences], ...]


type ClassChange = RenameClass | MergeClass | RestoreClass


class AppliedChange(NamedTuple):
    """The new state, the change that reverts it, and the images whose boxes changed."""

    state: ProjectState
    inverse: ClassChange
    changed_names: list[str]


def add_class(state: ProjectState, name: str) -> tuple[ProjectState, int]:
    """Return the new state and the class's ID. If the class exists, `state` itself is returned."""
    name = _validate_class_name(name)
    for class_id, existing_name in state.class_names.items():
        if existing_name == name:
            return state, class_id
    _check_class_capacity(state)
    class_id = state.next_class_id
    return replace(state, class_names=state.class_names | {class_id: name}), class_id


def apply_class_change(state: ProjectState, change: ClassChange) -> AppliedChange:
    """Apply `change` to `state`. Raises `InputError` if it is not valid in that state."""
    match change:
        case RenameClass():
            return _rename_class(state, change)
        case MergeClass():
            return _merge_class(state, change)
        case RestoreClass():
            return _restore_class(state, change)


def _rename_class(state: ProjectState, change: RenameClass) -> AppliedChange:
    name = _validate_class_name(change.name)
    _check_class_exists(state, change.class_id)
    old_name = state.class_names[change.class_id]
    if name != old_name and name in state.class_names.values():
        raise InputError(f"class '{name}' already exists; merge the two, or choose another name")
    new_state = replace(state, class_names=state.class_names | {change.class_id: name})
    return AppliedChange(new_state, RenameClass(change.class_id, old_name), [])


def _merge_class(state: ProjectState, change: MergeClass) -> AppliedChange:
    source_id = change.class_id
    _check_class_exists(state, source_id)
    target_id = resolve_class_id(change.target_class_id, state.class_id_map)
    boxes_by_image = {
        name: references
        for name, annotations in state.annotations.items()
        if (references := _list_class_boxes(annotations, source_id))
    }
    if source_id == target_id or (boxes_by_image and target_id == IGNORE_CLASS_ID):
        raise InputError(
            f"class '{state.class_names[source_id]}' is in use; merge it into another class"
        )
    class_names = dict(state.class_names)
    inverse = RestoreClass(
        class_id=source_id,
        name=class_names.pop(source_id),
        index=list(state.class_names).index(source_id),
        alias_ids=tuple(
            old_id for old_id, new_id in state.merged_class_ids.items() if new_id == source_id
        ),
        boxes_by_image=tuple(boxes_by_image.items()),
    )
    changed_annotations = {
        name: _reassign_boxes(state.annotations[name], dict(references).keys(), target_id)
        for name, references in boxes_by_image.items()
    }
    redirected_ids = dict.fromkeys((*inverse.alias_ids, source_id), target_id)
    new_state = replace(
        state,
        class_names=class_names,
        merged_class_ids=state.merged_class_ids | redirected_ids,
        annotations=state.annotations | changed_annotations,
    )
    return AppliedChange(new_state, inverse, list(changed_annotations))


def _restore_class(state: ProjectState, change: RestoreClass) -> AppliedChange:
    """Boxes that another tab has since moved or relabeled stay as they are."""
    name = _validate_class_name(change.name)
    merged_class_ids = dict(state.merged_class_ids)
    target_id = merged_class_ids.pop(change.class_id, None)
    if target_id is None:
        raise InputError(f"class '{name}' was already restored in another tab; reload the page")
    if name in state.class_names.values():
        raise InputError(f"class '{name}' already exists; rename it, and undo again")
    _check_class_capacity(state)
    for alias_id in merged_class_ids.keys() & change.alias_ids:
        merged_class_ids[alias_id] = change.class_id
    class_items = list(state.class_names.items())
    class_items.insert(change.index, (change.class_id, name))

    changed_annotations = {}
    for image_name, references in change.boxes_by_image:
        annotations = state.annotations.get(image_name)
        if annotations and (indices := _find_box_indices(annotations, references, target_id)):
            changed_annotations[image_name] = _reassign_boxes(annotations, indices, change.class_id)
    new_state = replace(
        state,
        class_names=dict(class_items),
        merged_class_ids=merged_class_ids,
        annotations=state.annotations | changed_annotations,
    )
    inverse = MergeClass(change.class_id, target_id)
    return AppliedChange(new_state, inverse, list(changed_annotations))


def _list_class_boxes(annotations: ImageAnnotations, class_id: int) -> _BoxReferences:
    return tuple(
        (index, box.xyxy)
        for index, box in enumerate(annotations.boxes)
        if box.category_id == class_id
    )


def _find_box_indices(
    annotations: ImageAnnotations, references: _BoxReferences, class_id: int
) -> set[int]:
    """Return the current indices of the boxes of `class_id` that `references` describes.

    Edits may have shifted the indices, so they only decide among boxes with equal coordinates.
    """
    candidates_by_xyxy: dict[BoxXYXY, list[int]] = {}
    for index, xyxy in _list_class_boxes(annotations, class_id):
        candidates_by_xyxy.setdefault(xyxy, []).append(index)
    indices = set()
    for index, xyxy in references:
        if candidates := candidates_by_xyxy.get(xyxy):
            indices.add(candidates.pop(candidates.index(index) if index in candidates else 0))
    return indices


def _reassign_boxes(
    annotations: ImageAnnotations, indices: Set[int], class_id: int
) -> ImageAnnotations:
    boxes = tuple(
        box.with_category(class_id) if index in indices else box
        for index, box in enumerate(annotations.boxes)
    )
    return msgspec.structs.replace(annotations, boxes=boxes, revision=secrets.token_hex(8))


def _check_class_exists(state: ProjectState, class_id: int) -> None:
    if class_id not in state.class_names:
        raise InputError("that class was merged or removed in another tab; choose another class")


def _check_class_capacity(state: ProjectState) -> None:
    if len(state.class_names) >= MAX_CLASS_COUNT:
        raise InputError(f"a project is limited to {MAX_CLASS_COUNT} classes; merge some first")


def _validate_class_name(name: str) -> str:
    """Return `name` normalized. Reject a blank name and the names that mark ignore regions."""
    normalized_name = normalize_class_name(name)
    check_name_length("the class name", normalized_name)  # Normalization may lengthen a name.
    if not name.strip() or is_ignore_class(normalized_name):
        raise InputError(f"a class cannot be named '{name}'; choose another name")
    return normalized_name
