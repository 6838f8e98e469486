from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from helpers.synthetic_tracks import (
    BAY_ZONE,
    CLASS_NAMES,
    HORIZONTAL_LINE,
    count_objects,
    track_objects,
)

import fewparts
from fewparts.analytics.config import CountingConfig

GATE = {"gate": (240, 0, 240, 320)}
MIDDLE_ZONE = (200, 0, 280, 0, 280, 320, 200, 320)


def test_survey_report_shows_all_sections(
    open_report, rename_first_class, markup_name, model, video_frames
):
    # Four seconds of traffic, a nine-second outage, and four seconds of black frames.
    frames = video_frames + [np.zeros_like(frame) for frame in video_frames]
    timestamps = [index / 25 + (9 if index >= 100 else 0) for index in range(200)]
    counting = fewparts.count(
        rename_first_class(model),
        fewparts.Video(zip(timestamps, frames, strict=True), start="2027-01-31T08:00:00"),
        {markup_name: (140, 0, 140, 320), "east": (340, 0, 340, 320)},
        {markup_name: MIDDLE_ZONE},
        interval=2,
        ground=[(0, 0, 0, 0), (480, 0, 48, 0), (480, 320, 48, 32), (0, 320, 0, 32)],
    )
    page = open_report(fewparts.show_survey(counting))
    headings = page.locator("h2").all_inner_texts()
    assert {"Scene", "Movements", "Speeds", "Zones", "Sample crossings"} <= set(headings)
    assert page.locator(".track-path").count() == 4
    assert page.locator(".box").count() == 8
    assert "black or blank" in page.inner_text("body")
    assert "no frames for" in page.inner_text("body")


def test_survey_report_shows_zones_without_lines(model, video_frames):
    video = fewparts.Video(video_frames[:20])
    html = fewparts.show_survey(fewparts.count(model, video, zones={"middle": MIDDLE_ZONE}))
    assert "Objects over time" in html


def test_survey_report_shows_net_count_without_clock_times(model, video_frames):
    counting = fewparts.count(model, fewparts.Video(video_frames), GATE, directions={"right": "in"})
    html = fewparts.show_survey(counting)
    assert "net (in minus out)" in html
    assert "There is no peak hour" in html


def test_survey_report_shows_peak_hour(model, video_frames):
    timed_frames = [(index / 25, frame) for index, frame in enumerate(video_frames)]
    timed_frames += [(4 + 10 * index, video_frames[-1]) for index in range(400)]
    video = fewparts.Video(timed_frames, start="2027-01-31T08:00:00")
    assert "The peak hour" in fewparts.show_survey(fewparts.count(model, video, GATE, interval=900))


def test_survey_report_draws_outage_once_and_to_scale(open_report, markup_name):
    counting = count_objects(
        lambda time: [(300, time % 10 * 40, 0.9, 0)],
        6600,
        {markup_name: HORIZONTAL_LINE, "long" * 30: HORIZONTAL_LINE},
        fps=1,
        start_time=datetime(2027, 1, 31, 23, 25, tzinfo=ZoneInfo("America/Los_Angeles")),
        is_outage=lambda time: 120 <= time < 6420,
    )
    counting.problems.log_warning("/home/user/footage/a.mp4: damaged")
    page = open_report(fewparts.show_survey(counting))
    assert "from 2027-01-31 23:25:00 to 2027-02-01 01:15:00" in page.inner_text(".lead")
    assert "America/Los_Angeles (UTC-08:00)" in page.inner_text(".lead")
    assert page.locator(".periods td").all_inner_texts() == [
        "2027-01-31 23:27:00",
        "2027-02-01 01:12:00",
        "no frames for 1 h 45 min",
    ]
    assert "a.mp4: damaged" in page.inner_text("body")
    assert "/home/user" not in page.content()

    chart = page.locator(".bar-chart").bounding_box()
    band = page.locator(".outage .stack").bounding_box()
    tick = page.locator(".axis span", has_text="00:30").bounding_box()
    positions = [band["x"], band["x"] + band["width"], tick["x"] + tick["width"] / 2]
    expected = [chart["x"] + chart["width"] * seconds / 6600 for seconds in (120, 6420, 3900)]
    assert positions == pytest.approx(expected, abs=1)

    page.locator(".column .stack").first.click()
    page.mouse.move(0, 0)
    assert "23:27:00\n24: 24 car" in page.locator(".readout:visible").inner_text()


def test_survey_report_states_offsets_across_daylight_saving():
    start_time = datetime(2027, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    counting = count_objects(lambda time: [], 3600, fps=1 / 60, start_time=start_time)
    html = fewparts.show_survey(counting)
    assert "from 2027-10-31 02:30:00 UTC+02:00 to 2027-10-31 02:30:00 UTC+01:00" in html


def test_survey_report_lists_every_outage():
    counting = count_objects(lambda time: [], 401, fps=1, is_outage=lambda time: time % 10 > 5)
    assert fewparts.show_survey(counting).count("<td>no frames for 4 s</td>") == 40


def test_survey_report_says_that_frame_rate_is_unknown():
    frames = (replace(frame, has_assumed_rate=True) for frame in track_objects(lambda time: [], 1))
    counting = fewparts.Counting(frames, CLASS_NAMES, CountingConfig.from_options(zones=BAY_ZONE))
    assert "Dwell times need a frame rate" in fewparts.show_survey(counting)
