"""Decide when the user can stop labeling, from how many edits the recent images needed."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from fewparts.annotation.schemas import IMPORTED_REVISION, ImageAnnotations
from fewparts.utils.text import format_truncated_list

# The model is accurate enough when the last few images needed at most this many edits per object.
_RECENT_IMAGE_COUNT = 5
_TARGET_EDITS_PER_OBJECT = 0.1
# Below these counts a low edit rate is too weak as evidence.
_MIN_FINISHED_IMAGES = 10
_MIN_BOXES_PER_CLASS = 20
# Progress has plateaued when the edit rate of the last window of images is at least this fraction
# of the rate of the window before it.
_PLATEAU_WINDOW_IMAGES = 10
_PLATEAU_RATE_RATIO = 0.85
_HISTORY_IMAGE_COUNT = 40  # Bars in the page's chart.


class EditCounts(msgspec.Struct, frozen=True, kw_only=True):
    """How many boxes the user added, changed or rejected, and how many objects resulted."""

    edit_count: int
    object_count: int


class RecentEditCounts(msgspec.Struct, frozen=True, kw_only=True):
    """The sum of `EditCounts` over the last `image_count` images."""

    image_count: int
    edit_count: int
    object_count: int


class StoppingStatus(msgspec.Struct, frozen=True, kw_only=True):
    """Whether more labeling is worthwhile.

    Attributes:
        message: The advice that the page shows.
        can_stop: Whether more labels are unlikely to help much.
        recent: The totals of the most recent images.
        history: The counts of each recent image, oldest first.
        box_counts: The number of objects in finished images, for each class that has any.
    """

    message: str
    can_stop: bool
    recent: RecentEditCounts
    history: list[EditCounts]
    box_counts: dict[int, int]


def compute_stopping_status(
    finished_images: Sequence[ImageAnnotations], class_names: Mapping[int, str]
) -> StoppingStatus:
    """Apply the stopping rule to `finished_images`, which are in the order of finishing."""
    box_counts = Counter(box.class_id for image in finished_images for box in image.objects)
    history = [_count_edits(image) for image in finished_images if not _is_imported(image)]
    recent = history[-_RECENT_IMAGE_COUNT:]
    rare_class_names = [
        name
        for class_id, name in class_names.items()
        if box_counts[class_id] < _MIN_BOXES_PER_CLASS
    ]
    is_accurate = (
        len(finished_images) >= _MIN_FINISHED_IMAGES
        and len(recent) == _RECENT_IMAGE_COUNT
        and _compute_edit_rate(recent) <= _TARGET_EDITS_PER_OBJECT
    )

    can_stop = False
    if not box_counts:
        message = "Box every object in an image, then press Done. The model trains on it at once."
    elif not (is_accurate or _has_plateaued(history)):
        message = "Keep going: the model is still learning."
    elif rare_class_names:
        message = (
            f"Nearly there. The model needs {_MIN_BOXES_PER_CLASS} or more boxes of "
            f"{format_truncated_list(rare_class_names)}."
        )
    elif is_accurate:
        message = "You can stop: the model needs few corrections. Press Finish."
        can_stop = True
    else:
        message = "You can stop: more images have stopped helping much. Review, then press Finish."
        can_stop = True
    return StoppingStatus(
        message=message,
        can_stop=can_stop,
        recent=RecentEditCounts(
            image_count=len(recent),
            edit_count=sum(counts.edit_count for counts in recent),
            object_count=sum(counts.object_count for counts in recent),
        ),
        history=history[-_HISTORY_IMAGE_COUNT:],
        box_counts=dict(box_counts),
    )


def _is_imported(annotations: ImageAnnotations) -> bool:
    """Return whether the labels came from a file, and so say nothing about the suggestions."""
    return annotations.revision == IMPORTED_REVISION or any(
        box.origin == "imported" for box in annotations.boxes
    )


def _count_edits(annotations: ImageAnnotations) -> EditCounts:
    objects = annotations.objects
    edited_box_count = sum(box.origin != "accepted" for box in objects)
    return EditCounts(
        edit_count=edited_box_count + len(annotations.rejected_boxes), object_count=len(objects)
    )


def _compute_edit_rate(history: Sequence[EditCounts]) -> float:
    """Return edits per object."""
    object_count = sum(counts.object_count for counts in history)
    return sum(counts.edit_count for counts in history) / max(object_count, 1)


def _has_plateaued(history: Sequence[EditCounts]) -> bool:
    last_window = history[-_PLATEAU_WINDOW_IMAGES:]
    previous_window = history[-2 * _PLATEAU_WINDOW_IMAGES : -_PLATEAU_WINDOW_IMAGES]
    if len(previous_window) < _PLATEAU_WINDOW_IMAGES:
        return False
    previous_rate = _compute_edit_rate(previous_window)
    return _compute_edit_rate(last_window) >= _PLATEAU_RATE_RATIO * previous_rate
