"""Intervals start at round local times, and outages keep their real bounds."""

from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from helpers.synthetic_tracks import CLASS_NAMES, count_objects, track_objects

from fewparts import Counting
from fewparts.analytics.config import CountingConfig
from fewparts.video.clock import Clock

BERLIN = ZoneInfo("Europe/Berlin")


def compute_totals(seconds, **options):
    counting = count_objects(lambda time: [], seconds, **options)
    list(counting)
    return counting.totals()


@pytest.mark.parametrize(
    ("start_time", "interval_hours", "expected_starts"),
    [
        ("2027-03-28T01:10", 1, ["28T01:00+01", "28T03:00+02", "28T04:00+02"]),
        ("2027-03-28T01:10", 2, ["28T00:00+01", "28T03:00+02", "28T04:00+02"]),
        ("2027-03-28T04:10", 6, ["28T00:00+01", "28T06:00+02", "28T12:00+02"]),
        ("2027-03-28T03:10", 2, ["28T03:00+02", "28T04:00+02", "28T06:00+02"]),
        ("2027-10-31T02:10", 1, ["31T02:00+02", "31T02:00+01", "31T03:00+01"]),
        ("2027-10-30T09:00", 24, ["30T00:00+02", "31T00:00+02", "01T00:00+01"]),
        ("2027-10-31T09:00", 24, ["31T00:00+02", "01T00:00+01", "02T00:00+01"]),
    ],
)
def test_intervals_start_at_round_local_times(start_time, interval_hours, expected_starts):
    interval_seconds = interval_hours * 3600
    totals = compute_totals(
        3 * interval_seconds,
        interval=interval_seconds,
        fps=4 / interval_seconds,
        start_time=datetime.fromisoformat(start_time).replace(tzinfo=BERLIN),
    )
    intervals = totals["intervals"]
    starts = [interval["start"][8:16] + interval["start"][19:22] for interval in intervals]
    assert starts[:3] == expected_starts
    assert all(first["end"] == second["start"] for first, second in pairwise(intervals))
    assert totals["timezone"] == "Europe/Berlin"
    assert totals["outages"] == []


def test_intervals_follow_files_with_their_own_utc_offsets():
    clocks = [
        Clock.from_time(datetime.fromisoformat(text))
        for text in ("2027-03-28T00:30+00:00", "2027-03-28T01:30+01:00")
    ]

    def generate_frames():
        for frame in track_objects(lambda time: [], 3 * 3600, fps=1 / 600):
            file_index = int(frame.seconds > 1500)
            clock = clocks[file_index]
            time = clock.to_time(frame.seconds)
            yield replace(frame, source=f"{file_index}.mp4", time=time, clock=clock)

    counting = Counting(generate_frames(), CLASS_NAMES, CountingConfig.from_options(), 4 * 3600)
    list(counting)
    assert [(row["start"][11:], row["end"][11:]) for row in counting.totals()["intervals"]] == [
        ("00:00:00+00:00", "04:00:00+01:00"),
        ("04:00:00+01:00", "08:00:00+01:00"),
    ]


def test_totals_list_each_outage_once_with_real_bounds():
    outages = [(10, 25), (100, 102), (200, 6500), (6510, 6513)]
    totals = compute_totals(
        6520,
        fps=1,
        start_time=datetime(2027, 1, 31, 23, 23, 40),
        is_outage=lambda time: any(start <= time < end for start, end in outages),
    )
    assert (totals["start"], totals["end"]) == ("2027-01-31T23:23:40", "2027-02-01T01:12:20")
    assert totals["timezone"] is None
    assert totals["outages"] == [
        {"start": "2027-01-31T23:23:50", "end": "2027-01-31T23:24:05", "seconds": 15},
        {"start": "2027-01-31T23:27:00", "end": "2027-02-01T01:12:00", "seconds": 6300},
        {"start": "2027-02-01T01:12:10", "end": "2027-02-01T01:12:13", "seconds": 3},
    ]
