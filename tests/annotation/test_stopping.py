"""The rule that tells the user to stop labeling."""

import pytest

from fewparts.annotation.schemas import BoxAnnotation, ImageAnnotations
from fewparts.annotation.stopping import RecentEditCounts, compute_stopping_status

IMPROVING_EDIT_COUNTS = [10, 6, 4, 3, 2, 1, 1, 0, 1, 0]


def make_finished_images(edit_counts):
    """Return one image per count, with ten boxes of which that many were drawn by hand."""
    images = []
    for edit_count in edit_counts:
        origins = ["drawn"] * edit_count + ["accepted"] * (10 - edit_count)
        boxes = tuple(BoxAnnotation((0, 0, 1, 1), 1, origin) for origin in origins)
        images.append(ImageAnnotations(size=(9, 9), boxes=boxes, is_finished=True))
    return images


@pytest.mark.parametrize(
    ("edit_counts", "expected_can_stop"),
    [
        pytest.param([10, 0, 0, 0, 0, 0], False, id="too few images"),
        pytest.param([8] * 10 + [4] * 10, False, id="still improving"),
        pytest.param([4] * 20, True, id="plateau"),
        pytest.param(IMPROVING_EDIT_COUNTS, True, id="low edit rate"),
    ],
)
def test_stopping_status_follows_edit_rate(edit_counts, expected_can_stop):
    status = compute_stopping_status(make_finished_images(edit_counts), {1: "car"})
    assert status.can_stop is expected_can_stop


def test_stopping_status_sums_recent_images():
    status = compute_stopping_status(make_finished_images(IMPROVING_EDIT_COUNTS), {1: "car"})
    assert status.recent == RecentEditCounts(image_count=5, edit_count=3, object_count=50)


def test_stopping_status_names_class_with_too_few_boxes():
    images = make_finished_images(IMPROVING_EDIT_COUNTS)
    status = compute_stopping_status(images, {1: "car", 2: "bus"})
    assert not status.can_stop
    assert "bus" in status.message
