"""Clock times of frames, and the options that set them."""

import csv
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from helpers.cli import run_cli
from helpers.files import save_video
from helpers.video_frames import CENTER_LINE
from PIL import Image

import fewparts
from fewparts.video.clock import Clock


@pytest.mark.parametrize(
    "options",
    [
        {"start": datetime(2027, 3, 28, 1, 30, tzinfo=ZoneInfo("Europe/Berlin"))},
        {"start": "2027-03-28T01:30", "timezone": "europe/berlin"},
        {"start": "2027-03-28T00:30Z", "timezone": "Europe/Berlin"},
    ],
)
def test_moment_time_takes_new_utc_offset(model, video_frames, options):
    video = fewparts.Video([(0, video_frames[0]), (7200, video_frames[0])], **options)
    first, last = fewparts.watch(model, video)
    assert first.time.isoformat() == "2027-03-28T01:30:00+01:00"
    assert last.time.isoformat() == "2027-03-28T04:30:00+02:00"
    assert (last.time - first.time).total_seconds() == 7200
    assert last.to_clock_time(0).isoformat() == first.time.isoformat()
    assert last.clock.get_zone_name(0) == "Europe/Berlin"


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be changed")
def test_clock_follows_system_zone_across_change():
    clock = Clock(datetime(2027, 10, 31, 0, 30, tzinfo=UTC), uses_system_zone=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        times = [f"{clock.to_time(seconds):%H:%M %Z}" for seconds in (0, 3600)]
    time.tzset()
    assert times == ["02:30 CEST", "02:30 CET"]


def test_count_joins_files_across_change_in_timezone(model_file, video_frames, tmp_path):
    save_video(tmp_path / "in/cam_2027-10-31_02-59-58.mp4", video_frames[:50])
    save_video(tmp_path / "in/cam_2027-10-31_02-00-00.mp4", video_frames[50:])
    output_path = tmp_path / "crossings.csv"
    options = ["--line", CENTER_LINE, "--timezone", "Europe/Berlin", "-o", output_path]
    assert run_cli("count", model_file, tmp_path / "in", *options).status == 0
    rows = list(csv.DictReader(output_path.read_text("utf-8-sig").splitlines()))
    assert len(rows) == 4
    for row in rows:
        assert row["time"].endswith("+02:00" if float(row["seconds"]) < 2 else "+01:00")


def test_video_start_takes_nearest_date_from_file_name(video_frames, tmp_path):
    path = save_video(tmp_path / "cam_2027-02-01_00-03-00.mp4", video_frames[:2])
    assert fewparts.Video(path, start="23:57:00").start.isoformat() == "2027-01-31T23:57:00"


@pytest.mark.parametrize(
    "options",
    [
        ("--start", "22:07:00"),
        ("--start", "2027-10-31T02:30", "--timezone", "Europe/Berlin"),
        ("--start", "2027-03-28T02:30", "--timezone", "Europe/Berlin"),
        ("--timezone", "Berlin"),
        ("--interval", "0"),
        ("--interval", "soon"),
        ("--duration", "0"),
    ],
    ids=" ".join,
)
def test_count_error_names_invalid_time_option(model_file, video_file, options):
    assert run_cli("count", model_file, video_file, *options).has_error_line(options[0])


def test_images_have_no_clock_times_or_intervals_without_fps(model, video_frames, tmp_path):
    for index in range(2):
        Image.fromarray(video_frames[index]).save(tmp_path / f"{index}.jpg")

    def list_times(fps):
        video = fewparts.Video(tmp_path, start="2027-01-31T08:00:00", fps=fps)
        return [frame.time and frame.time.second for frame in fewparts.track(model, video)]

    assert list_times(None) == [None, None]
    assert list_times(0.5) == [0, 2]
    with pytest.raises(fewparts.InputError, match="--fps"):
        list(fewparts.count(model, tmp_path, interval=60))


def test_detect_duration_limits_file(model_file, video_file, tmp_path):
    output_path = tmp_path / "boxes.csv"
    run_cli("detect", model_file, video_file, "--duration", "2s", "-o", output_path)
    rows = csv.DictReader(output_path.read_text("utf-8-sig").splitlines())
    assert max(int(row["frame"]) for row in rows) == 50
