"""Line crossings, from scripted detections through the tracker and the counter."""

import numpy as np
import pytest
from helpers.synthetic_tracks import collect_track_ids, count_boxes, count_objects, track_objects

import fewparts


def get_directions(counting):
    return [crossing.direction for crossing in counting]


@pytest.mark.parametrize("fps", [5, 12, 25, 60])
@pytest.mark.parametrize("speed", [60, 300])
def test_counting_counts_each_object_once_by_class_and_direction(fps, speed):
    rng = np.random.default_rng(0)

    def get_objects(time):
        rows = [
            (200, speed * time, 0.9, 0),
            (400, 400 - speed * time, 0.9, 1),
            (200, speed * (time - 1), 0.9, 0),
        ]
        return rows + rng.normal(0, 1.5, (3, 4)) * [1, 1, 0, 0]

    counting = count_objects(get_objects, 8, fps=fps)
    crossings = sorted((crossing.class_name, crossing.direction) for crossing in counting)
    assert crossings == [("bus", "up"), ("car", "down"), ("car", "down")]
    assert counting.totals()["lines"] == {
        "line 1": {"up": {"car": 0, "bus": 1}, "down": {"car": 2, "bus": 0}}
    }


def test_crossing_counts_once_when_box_jitters_on_line():
    def get_objects(time):
        jittering_y = 200 + 4 * np.sin(40 * time)
        y = min(100 + 100 * time, jittering_y) if time < 6 else 200 + 100 * (time - 6)
        return [(300, y, 0.9, 0)]

    assert len(list(count_objects(get_objects, 8))) == 1


@pytest.mark.parametrize(
    ("x", "line", "expected"),
    [
        (15, (0, 200, 300, 200), ["down"]),
        (320, (0, 200, 300, 200), []),
        (300, (0, 396, 600, 396), ["down"]),
        (300, (600, 4, 0, 4), ["down"]),
    ],
)
def test_line_is_finite_and_counts_at_frame_edge(x, line, expected):
    counting = count_objects(lambda time: [(x, 100 * time - 40, 0.9, 0)], 5, [line])
    assert get_directions(counting) == expected


@pytest.mark.parametrize("roi", [(230, 0, 480, 320), (0, 0, 245, 320)])
def test_line_counts_at_roi_edge(model, video_frames, roi):
    frames = video_frames + [np.full_like(video_frames[0], 90)] * 60
    assert len(list(fewparts.count(model, frames, [(240, 0, 240, 320)], roi=roi))) == 4


def test_line_near_edge_ignores_large_object_that_stops_short():
    def get_boxes(time):
        top = min(100 * time, 240)
        return [(250, top, 350, top + 160)]

    assert list(count_boxes(get_boxes, 6, [(0, 350, 600, 350)])) == []


@pytest.mark.parametrize("length", [40, 260])
@pytest.mark.parametrize("fps", [6, 25])
def test_crossing_time_is_interpolated_for_any_box_size(length, fps):
    def get_boxes(time):
        return [(250, 130 * time - length, 350, 130 * time)]

    line_ys = (170, 230)
    counting = count_boxes(get_boxes, 6, [(0, y, 600, y) for y in line_ys], fps)
    expected = [(y + length / 2) / 130 for y in line_ys]
    assert [crossing.seconds for crossing in counting] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(("anchor", "expected"), [("feet", 1.8), ("centre", 2), ("center", 2)])
def test_crossing_time_follows_anchor(anchor, expected):
    (crossing,) = count_objects(lambda time: [(300, 100 * time, 0.9, 0)], 4, anchor=anchor)
    assert crossing.seconds == pytest.approx(expected, abs=0.01)


def test_crossing_class_is_voted_over_track():
    (crossing,) = count_objects(lambda time: [(300, 100 * time, 0.9, time < 1.7)], 4)
    assert crossing.class_name == "bus"


@pytest.mark.parametrize(("later_confidence", "expected_count"), [(0.6, 0), (0.8, 1)])
def test_crossing_of_low_confidence_object_counts_once_confirmed(later_confidence, expected_count):
    def get_objects(time):
        return [(300, 100 * time, 0.55 if time < 3 else later_confidence, 0)]

    assert len(list(count_objects(get_objects, 4))) == expected_count


@pytest.mark.parametrize("occluded_confidences", [[], [0.3]], ids=["undetected", "low confidence"])
def test_track_survives_occlusion_on_line(occluded_confidences):
    def get_objects(time):
        confidences = occluded_confidences if 1.6 < time < 2.5 else [0.9]
        return [(300, 100 * time, confidence, 0) for confidence in confidences]

    assert collect_track_ids(get_objects, 4) == {1}
    assert len(list(count_objects(get_objects, 4))) == 1


@pytest.mark.parametrize("reappearance_time", [9, 12.5], ids=["stationary", "moving"])
def test_track_survives_occlusion_while_waiting_on_line(reappearance_time):
    def get_objects(time):
        if 4 < time < reappearance_time:
            return []
        return [(300, min(100 * time, 198) + 50 * max(time - 12, 0), 0.9, 0)]

    assert collect_track_ids(get_objects, 15) == {1}
    assert len(list(count_objects(get_objects, 15))) == 1


@pytest.mark.parametrize("fps", [10, 25])
@pytest.mark.parametrize("occluder_height", [30, 70])
def test_track_survives_split_by_occluder_on_line(occluder_height, fps):
    def get_boxes(time):
        tops = [70 * (time - delay) - 50 for delay in (0, 1.6, 3.2)]
        above = [(280, top, 330, min(top + 50, 200 - occluder_height / 2)) for top in tops]
        below = [(280, max(top, 200 + occluder_height / 2), 330, top + 50) for top in tops]
        return above + below

    counting = count_boxes(get_boxes, 11, fps=fps)
    assert get_directions(counting) == ["down"] * 3
    assert counting.totals()["objects"]["car"] == 3


def test_lost_track_does_not_match_object_of_another_color():
    def get_boxes(time):
        if time < 3:
            return [(280, 150, 320, 190, 30)]
        return [(280, 205, 320, 245, 220)] if time > 6 else []

    assert list(count_boxes(get_boxes, 8)) == []


def test_tracker_ignores_transient_and_low_confidence_detections():
    def get_objects(time):
        objects = [(100, 100 * time, 0.3, 0)]
        if round(time * 25) % 25 == 0:
            objects.append((300, 230 if time % 2 > 0.9 else 170, 0.9, 0))
        return objects

    assert collect_track_ids(get_objects, 4) == set()


def test_tracker_keeps_ids_when_paths_cross():
    def get_objects(time):
        return [(100 + 100 * time, 100, 0.9, 0), (500 - 100 * time, 110, 0.9, 1)]

    *_, last_frame = track_objects(get_objects, 4)
    left_to_right = last_frame.found.xyxy[:, 0].argsort()
    assert last_frame.track_ids[left_to_right].tolist() == [2, 1]
