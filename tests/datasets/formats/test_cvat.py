import pytest
from helpers.label_files import (
    CAR,
    get_labels_by_path,
    write_and_read_labels,
)

from fewparts import InputError

CORNERS = 'xtl="30" ytl="30" xbr="70" ybr="70"'


def format_track(frame_index, attributes=""):
    return (
        f'<track label="car" {attributes}><box frame="{frame_index}" outside="0" {CORNERS}/>'
        f'<box frame="{frame_index + 1}" outside="1" {CORNERS}/></track>'
    )


def read_shapes(directory, shapes):
    text = f'<annotations><image name="a.jpg">{shapes}</image></annotations>'
    return get_labels_by_path(write_and_read_labels(directory, "a.xml", text), directory)["a.jpg"]


def test_read_labels_omits_frames_with_only_outside_shapes(tmp_path):
    text = f"<annotations>{format_track(0)}{format_track(50)}</annotations>"
    image_names = [f"frame_{index:06}.PNG" for index in (0, 1, 50, 51)]
    dataset = write_and_read_labels(tmp_path, "a.xml", text, image_names)
    assert list(get_labels_by_path(dataset, tmp_path)) == image_names[::2]


def test_read_labels_separates_tracks_by_subset(tmp_path):
    tracks = format_track(0, 'task_id="0" subset="Train"') + format_track(
        0, 'task_id="1" subset="Test"'
    )
    image_names = ["images/Train/frame_000000.PNG", "images/Test/frame_000000.PNG"]
    text = f"<annotations>{tracks}</annotations>"
    dataset = write_and_read_labels(tmp_path, "a.xml", text, image_names, "test")
    assert get_labels_by_path(dataset, tmp_path) == {image_names[1]: [CAR]}


def test_read_labels_rejects_two_tasks_on_one_frame(tmp_path):
    tracks = format_track(0, 'task_id="0"') + format_track(0, 'task_id="1"')
    with pytest.raises(InputError, match="task_id"):
        write_and_read_labels(tmp_path, "a.xml", f"<annotations>{tracks}</annotations>")


def test_read_labels_merges_grouped_polygons(tmp_path):
    shapes = "".join(
        f'<polygon label="car" group_id="1" points="{points}"/>'
        for points in ("30,30;40,30;40,40", "60,60;70,70;60,70")
    )
    assert read_shapes(tmp_path, shapes) == [CAR]


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="a" xtl="80" ytl="40" xbr="120" ybr="60" rotation="90"/>',
        '<ellipse label="a" cx="100" cy="50" rx="20" ry="10" rotation="90"/>',
        '<mask label="a" left="90" top="30" width="20" height="40"/>',
    ],
)
def test_read_labels_returns_bounding_box_of_shape(tmp_path, shape):
    assert read_shapes(tmp_path, shape) == [("a", 90, 30, 110, 70)]
