"""Zone entries, exits and occupancy, from scripted detections."""

import numpy as np
import pytest
from helpers.synthetic_tracks import BAY_ZONE, count_objects


def get_event_types(counting):
    return [event.event for event in counting.events()]


def test_visit_is_timed_at_edges_and_ignores_jitter():
    def get_objects(time):
        x = min(100 * time, 200) + 100 * max(time - 5, 0)
        if 2 < time < 5:
            x += 4 * np.sin(9 * time)
        return [(x, 100, 0.9, 0)]

    counting = count_objects(get_objects, 9, (), BAY_ZONE)
    entry, departure = counting.events()
    assert (entry.event, departure.event, departure.name) == ("enter", "exit", "bay")
    assert (entry.seconds, departure.seconds, departure.dwell) == pytest.approx((2, 7, 5), abs=0.06)
    visits = counting.totals()["visits"]["bay"]["car"]
    assert visits["entered"] == 1
    assert visits["dwell"]["mean"] == pytest.approx(5, abs=0.06)


def test_visit_ends_for_vanished_object_but_not_for_visible_one():
    def get_objects(time):
        car = (300, 100, 0.9, 0)
        bus = (300, 300, 0.9, 1)
        return [car, bus] if time < 3 else [car]

    events = count_objects(get_objects, 6, (), BAY_ZONE).events()
    exits = [event for event in events if event.event == "exit"]
    assert [(event.class_name, round(event.seconds, 1)) for event in exits] == [("bus", 3)]


def test_visit_continues_if_occluded_just_before_end():
    counting = count_objects(lambda time: [(300, 200, 0.9, 0)] if time < 4 else [], 5, (), BAY_ZONE)
    assert get_event_types(counting) == ["enter"]


def test_visit_keeps_class_of_entry():
    counting = count_objects(lambda time: [(180 + 50 * time, 100, 0.9, time > 1)], 6, (), BAY_ZONE)
    assert [event.class_name for event in counting.events()] == ["car", "car"]


def test_outage_yields_no_crossing_and_no_dwell_time():
    counting = count_objects(
        lambda time: [(300, min(200 + 100 * time, 378), 0.9, 0)],
        14,
        [(0, 396, 600, 396)],
        BAY_ZONE,
        is_outage=lambda time: 5 < time < 10,
    )
    events = [(event.event, event.dwell) for event in counting.events()]
    assert events == [("enter", None), ("exit", None), ("enter", None)]


def test_zone_at_bottom_edge_contains_truncated_box():
    counting = count_objects(lambda time: [(300, 390, 0.9, 0)], 2, (), BAY_ZONE, anchor="feet")
    assert get_event_types(counting) == ["enter"]
    assert counting.occupancy[0, 0] == 1


def test_zone_thinner_than_one_step_is_visited():
    zones = [(0, 190, 600, 190, 600, 200, 0, 200)]
    counting = count_objects(lambda time: [(300, 20 + 160 * time, 0.9, 0)], 3, (), zones, fps=5)
    entry, departure = counting.events()
    assert (entry.seconds, departure.seconds) == pytest.approx((170 / 160, 180 / 160), abs=0.01)


def test_zone_measures_occupancy_and_dwell_in_time_lapse():
    def get_objects(time):
        car = (100, 100, 0.6, 0)
        bus = (300, 300, 0.9, 1)
        return [car, bus] if 15 < time < 65 else [car]

    counting = count_objects(get_objects, 120, (), [(0, 0, 600, 0, 600, 400, 0, 400)], fps=0.1)
    assert [(event.event, event.class_name, event.dwell) for event in counting.events()] == [
        ("enter", "car", None),
        ("enter", "bus", None),
        ("exit", "bus", 40),
    ]
    assert counting.totals()["zones"]["zone 1"]["car"] == {"mean": 1, "peak": 1}
