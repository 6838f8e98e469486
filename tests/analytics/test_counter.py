"""The totals, intervals, movements and speeds of `Counting`."""

import gc
import sys
import tracemalloc
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from helpers import synthetic_intersection as intersection
from helpers.synthetic_tracks import (
    BAY_ZONE,
    CLASS_NAMES,
    SQUARE_GROUND_POINTS,
    count_objects,
    make_frame,
    track_objects,
)

from fewparts import Counting, Detections, InputError
from fewparts.analytics.config import CountingConfig
from fewparts.runners.streams import track_frames

MAX_MEMORY_GROWTH_BYTES = 20_000


def measure_memory_growth(counting, first_frame, second_frame):
    """Run `counting`, and return the growth of allocated bytes between two frame numbers."""
    allocated_bytes = {}
    tracemalloc.start()
    try:
        for frame, _ in counting.steps():
            if frame.frame in (first_frame, second_frame):
                # CPython's bounded attribute cache fills slowly, with strings from kernel calls.
                sys._clear_internal_caches()
                gc.collect()
                allocated_bytes[frame.frame], _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return allocated_bytes[second_frame] - allocated_bytes[first_frame]


def test_totals_are_separate_for_named_lines_and_zones():
    lines = ["in=200,0,200,400", "out=400,0,400,400"]
    counting = count_objects(lambda time: [(50 + 100 * time, 100, 0.9, 0)], 5, lines, BAY_ZONE)
    crossings = [(crossing.line, crossing.direction) for crossing in counting]
    assert crossings == [("in", "right"), ("out", "right")]
    occupancy = counting.totals()["zones"]["bay"]["car"]
    assert occupancy == pytest.approx({"mean": 0.4, "peak": 1}, abs=0.02)


@pytest.mark.parametrize(
    "directions", [["down=in"], ["line 1:up=out"], {"down": "in"}, {"line 1": {"down": "in"}}]
)
def test_totals_have_net_occupancy_for_in_and_out(directions):
    def get_objects(time):
        return [
            (100, 100 * time, 0.9, 0),
            (200, 100 * time, 0.9, 0),
            (400, 800 - 100 * time, 0.9, 0),
        ]

    counting = count_objects(get_objects, 8, interval=4, directions=directions)
    assert [crossing.direction for crossing in counting] == ["in", "in", "out"]
    totals = counting.totals()
    assert totals["net"] == 1
    assert [interval["occupancy"] for interval in totals["intervals"]] == [2, 1]


def test_net_count_ignores_case_and_whitespace():
    counting = count_objects(lambda time: [(100, 100 * time, 0.9, 0)], 4, directions=["up=Out "])
    assert [crossing.direction for crossing in counting] == ["in"]
    assert counting.totals()["net"] == 1


def test_intervals_align_to_clock_and_report_outage_as_null():
    start_time = datetime(2027, 1, 31, 7, 59, 30)
    counting = count_objects(
        lambda time: [(300, time % 10 * 40, 0.9, 0)],
        300,
        interval=60,
        fps=5,
        start_time=start_time,
        is_outage=lambda time: 60 <= time < 210,
    )
    first_crossing, *_ = counting
    assert first_crossing.time - start_time < timedelta(seconds=6)
    rows = [
        (interval["start"], interval["observed"], interval["total"])
        for interval in counting.totals()["intervals"]
    ]
    assert rows == [
        ("2027-01-31T07:59:00", 30, 3),
        ("2027-01-31T08:00:00", 30, 3),
        ("2027-01-31T08:01:00", 0, None),
        ("2027-01-31T08:03:00", 60, 6),
        ("2027-01-31T08:04:00", 30, 3),
    ]


def test_interval_stays_open_for_unconfirmed_crossing():
    def get_objects(time):
        return [(300, min(100 * time, 203) + 100 * max(time - 7, 0), 0.9, 0)]

    counting = count_objects(get_objects, 9, interval=3)
    finalized_counts = {
        frame.frame: counting.intervals.finalized_count for frame, _ in counting.steps()
    }
    assert [interval["total"] for interval in counting.totals()["intervals"]] == [1, 0, 0]
    assert finalized_counts[150] == 0


def test_counting_memory_is_bounded():
    counting = count_objects(lambda time: [(300, time % 2 * 200, 0.9, 0)], 700, fps=5)
    assert measure_memory_growth(counting, 1026, 3330) < MAX_MEMORY_GROWTH_BYTES


def test_peak_hour_starts_at_any_minute_in_bounded_memory():
    def get_objects(time):
        headway_seconds = 20 if 1800 <= time < 5400 else 60
        return [(300, time % headway_seconds * 30, 0.9, 0)]

    counting = count_objects(
        get_objects,
        6600,
        zones=BAY_ZONE,
        interval=3600,
        ground=SQUARE_GROUND_POINTS,
        fps=1,
        start_time=datetime(2027, 1, 31, 7, 7),
    )
    assert measure_memory_growth(counting, 4200, 6600) < MAX_MEMORY_GROWTH_BYTES
    totals = counting.totals()
    assert totals["peak_hour"] == {
        "start": "2027-01-31T07:37:00",
        "end": "2027-01-31T08:37:00",
        "total": 180,
    }
    assert totals["speed"]["mean"] == pytest.approx(10.8, rel=0.01)


def test_movements_and_speeds_match_simulated_intersection():
    vehicles = {}  # An ordered set.
    class_names = tuple(intersection.VEHICLE_SIZES)
    frame_shape = (intersection.HEIGHT, intersection.WIDTH)
    post_left, _, post_right, _ = intersection.POST_BOX

    def generate_frames():
        rng = np.random.default_rng(0)
        for frame_index, frame in enumerate(intersection.simulate_traffic(100, 1)):
            vehicles.update(dict.fromkeys(frame.vehicles))
            boxes = frame.boxes + rng.normal(0, 0.7, frame.boxes.shape).astype(np.float32)
            is_clear_of_post = np.abs(boxes[:, 0] + boxes[:, 2] - post_left - post_right) > 60
            class_ids = [class_names.index(vehicle.class_name) for vehicle in frame.vehicles]
            detections = Detections(
                boxes, np.full(len(boxes), 0.9), np.array(class_ids, int), class_names, frame_shape
            )
            yield make_frame(frame_index, intersection.FPS, detections[is_clear_of_post], True)

    config = CountingConfig.from_options(
        intersection.COUNTING_LINES, ground=intersection.GROUND_POINTS
    )
    counting = Counting(track_frames(generate_frames(), 2, 0.5), class_names, config, 30)
    correct_fraction, speed_errors = intersection.evaluate_movements(vehicles, counting.updates())
    assert correct_fraction == 1
    assert np.abs(speed_errors).mean() < 0.03
    intervals = counting.totals()["intervals"]
    movements = [movement for interval in intervals for movement in interval["movements"]]
    assert sum(movement["count"] for movement in movements) == len(vehicles)


def create_count_with_assumed_rate(**scene_options):
    frames = track_objects(lambda time: [(150 + 100 * time, 100, 0.9, 0)], 4, fps=10)
    frames = (replace(frame, has_assumed_rate=True) for frame in frames)
    return Counting(frames, CLASS_NAMES, CountingConfig.from_options(**scene_options))


def test_counting_refuses_speeds_without_frame_rate():
    with pytest.raises(InputError, match=r"synthetic: .* pass --fps"):
        list(create_count_with_assumed_rate(ground=SQUARE_GROUND_POINTS))


def test_counting_omits_dwell_times_without_frame_rate():
    counting = create_count_with_assumed_rate(zones=BAY_ZONE)
    events = [(event.event, event.dwell) for event in counting.events()]
    assert events == [("enter", None), ("exit", None)]
    visits = counting.totals()["visits"]["bay"]["car"]
    assert visits == {"entered": 1, "dwell": {"count": 0, "mean": None, "p85": None}}
