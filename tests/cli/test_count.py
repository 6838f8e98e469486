"""`fewparts count` on video, with a scene file."""

import csv
import json
from pathlib import Path

import pytest
from distributed import LocalCluster
from helpers.cli import run_cli
from helpers.files import save_video

import fewparts

# YAML 1.1 would read the name `no` as a Boolean.
SCENE_TEXT = """
lines:
  west: [140, 0, 140, 320]
  no: [[340, 0], [340, 320]]
zones:
  middle: [[200, 0], [280, 0], [280, 320], [200, 320]]
directions:
  west: {right: in}
ground: ["0,0=0,0", "480,0=48,0", [480, 320, 48, 32], [0, 320, 0, 32]]
"""
LINE_SPACING_METERS = 20


@pytest.fixture
def scene_path(tmp_path):
    path = tmp_path / "scene.yaml"
    path.write_text(SCENE_TEXT, "utf-8-sig")
    return path


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_count_writes_every_log_for_scene_file(model_file, video_file, scene_path, tmp_path):
    arguments = ["count", model_file, video_file, "--scene", scene_path, "--events", "-"]
    for name in ("output", "objects", "movements"):
        arguments += [f"--{name}", tmp_path / f"{name}.csv"]
    run_cli(*arguments)
    result = run_cli(*arguments)  # The second run replaces the logs of the first.
    events = [json.loads(line) for line in result.stdout.splitlines()]
    crossings = read_csv_rows(tmp_path / "output.csv")
    objects = read_csv_rows(tmp_path / "objects.csv")
    movements = read_csv_rows(tmp_path / "movements.csv")

    event_types = sorted(event["event"] for event in events)
    assert event_types == ["cross"] * 8 + ["enter"] * 4 + ["exit"] * 4
    assert len(crossings) == 8
    assert {row["direction"] for row in crossings} == {"in", "out", "left", "right"}
    routes = sorted((row["from"], row["to"]) for row in objects)
    assert routes == [("no", "west")] * 2 + [("west", "no")] * 2
    assert sum(int(row["count"]) for row in movements) == 4
    for row in objects:
        first_seconds, second_seconds = (
            event["seconds"]
            for event in events
            if event["event"] == "cross" and event["track"] == int(row["track"])
        )
        expected_kmh = 3.6 * LINE_SPACING_METERS / (second_seconds - first_seconds)
        assert float(row["speed"]) == pytest.approx(expected_kmh, rel=0.03)
    assert "Objects:" in result.stderr
    assert "85th" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("line: {a: [0, 0, 9, 9]}", "unknown key line"),
        ("lines: {a: [0, 0, 9, 9], a: [0, 5, 9, 5]}", "twice"),
        ("lines: {a: [0, 0, 9]}", "X1,Y1,X2,Y2"),
        ("lines: {a: [0, 0", "damaged"),
        ("lines: [[0, 0, 9, 9]]\ndirections: [[1]]", "$.directions[0]"),
        ("zones: [[0, 5, 9, 5, 4, 5]]", "no area"),
        ("lines: [[0, 0, 9, 0]]\ndirections: {down: [a, b]}", "$.directions"),
        ("lines: [[0, 0, 9, 0]]\ndirections: {left: in}", "cannot name"),
        ("anchor: head", "feet"),
        ("", "not a scene"),
    ],
)
def test_count_rejects_invalid_scene_file(model_file, video_file, scene_path, content, message):
    scene_path.write_text(content)
    result = run_cli("count", model_file, video_file, "--scene", scene_path)
    assert result.has_error_line(scene_path, message), result


def test_count_never_overwrites_scene_file(model_file, video_file, scene_path):
    options = ("--scene", scene_path, "--events", scene_path, "--overwrite")
    assert run_cli("count", model_file, video_file, *options).has_error_line("also an input")
    assert scene_path.read_text("utf-8-sig") == SCENE_TEXT


def test_count_is_identical_for_split_video_and_on_dask(model, video_frames, scene_path, tmp_path):
    lossless = {"codec": "ffv1", "pixel_format": "bgr0"}
    save_video(tmp_path / "whole.mkv", video_frames, **lossless)
    for index in range(4):
        save_video(tmp_path / f"segments/{index}.mkv", video_frames[25 * index :][:25], **lossless)

    def compute_totals_and_report(name, **options):
        counting = fewparts.count(model, tmp_path / name, interval=1, scene=scene_path, **options)
        report = fewparts.show_survey(counting)
        return counting.totals(), report[report.index("<main>") :]

    expected = compute_totals_and_report("whole.mkv")
    assert expected[0]["total"] == 8
    assert compute_totals_and_report("segments") == expected
    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        assert compute_totals_and_report("segments", cluster=address, fresh=True) == expected


def test_count_prints_outage_with_real_bounds(model_file, video_frames, tmp_path):
    for time in ("08-07-00", "08-07-16"):
        save_video(tmp_path / f"camera_2027-01-31_{time}.mp4", video_frames[:25])
    result = run_cli("count", model_file, tmp_path, "--line", "140,0,140,320", "--anchor", "FEET")
    assert "Footage from 2027-01-31T08:07:00 to 2027-01-31T08:07:17" in result.stdout
    assert "Outage from 2027-01-31T08:07:01 to 2027-01-31T08:07:16" in result.stdout


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("option", ["-o", "--report"])
def test_count_prints_totals_when_disk_is_full(model_file, video_frames, tmp_path, option):
    save_video(tmp_path / "a.mp4", video_frames[:5])
    arguments = ["--line", "140,0,140,320", option, "/dev/full"]
    result = run_cli("count", model_file, tmp_path / "a.mp4", *arguments)
    assert result.status == 1
    assert "/dev/full: cannot write (No space left on device)" in result.stderr
    assert "Total 0" in result.stdout
