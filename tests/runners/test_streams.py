"""`track`, `count` and `preview` from end to end, on video files and arrays."""

import csv
import io
import json
from unittest import mock

import av
import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import save_video
from helpers.video_frames import CENTER_LINE, decode_file, double_resolution
from PIL import Image

import fewparts
from fewparts.analytics.mot import write_mot_rows
from fewparts.video.records import TrackedFrame


def test_count_writes_crossings_totals_and_overlay_video(model_file, video_file, tmp_path):
    crossings_path = tmp_path / "crossings.jsonl"
    totals_path = tmp_path / "totals.csv"
    overlay_path = tmp_path / "overlay.mp4"
    options = ["--line", f"=gate={CENTER_LINE}", "--interval", "2s", "--json"]
    options += ["--start", "2027-01-31T08:00:00"]
    options += ["-o", crossings_path, "--totals", totals_path, "--draw", overlay_path]
    result = run_cli("count", model_file, video_file, *options)
    assert result.status == 0
    assert result.json["total"] == 4
    assert result.json["observed"] == 4

    crossings = [json.loads(line) for line in crossings_path.read_text().splitlines()]
    assert sorted(crossing["direction"] for crossing in crossings) == ["left"] * 2 + ["right"] * 2
    assert all(crossing["time"].startswith("2027-01-31T08:00:0") for crossing in crossings)

    rows = list(csv.DictReader(totals_path.read_text().splitlines()))
    assert sum(int(row["count"]) for row in rows) == 4
    assert {row["name"] for row in rows} == {"'=gate"}  # Escaped, so that it is not a formula.

    with av.open(overlay_path) as container:
        frames = list(container.decode(video=0))
        assert container.streams.video[0].codec_context.name == "h264"
    assert frames[0].format.name == "yuv420p"
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(100) / 25, atol=2e-3)


def test_count_keeps_track_ids_when_resolution_alternates(model, video_frames):
    large_images = double_resolution(video_frames)
    mixed_images = [
        large_images[index] if index // 3 % 2 else image for index, image in enumerate(video_frames)
    ]
    crossings = fewparts.count(model, mixed_images, [CENTER_LINE])
    assert sorted(crossing.track for crossing in crossings) == [1, 2, 3, 4]


def test_count_rescales_line_when_resolution_changes(model, video_frames):
    def list_crossing_frames(images):
        return [crossing.frame for crossing in fewparts.count(model, images, [CENTER_LINE])]

    mixed_images = [video_frames[0], *double_resolution(video_frames[1:])]
    expected_frames = list_crossing_frames(video_frames)
    np.testing.assert_allclose(list_crossing_frames(mixed_images), expected_frames, atol=1)


def test_count_overlay_rescales_line_when_resolution_changes(model_file, video_frames, tmp_path):
    save_video(tmp_path / "in/1.mp4", video_frames[:5])
    save_video(tmp_path / "in/2.mp4", double_resolution(video_frames[50:60]))
    overlay_path = tmp_path / "overlay.mp4"
    run_cli("count", model_file, tmp_path / "in", "--line", CENTER_LINE, "--draw", overlay_path)
    frames, _ = decode_file(overlay_path)
    last_image = frames[-1].read_pixels()
    assert last_image[130:200, 240].mean() > 200
    assert last_image[130:200, 120].mean() < 200


def test_count_rejects_line_outside_roi(model_file, video_file):
    result = run_cli("count", model_file, video_file, "--line", CENTER_LINE, "--roi", "0,0,99,99")
    assert result.has_error_line("region")


def test_track_writes_motchallenge_rows(model_file, video_file, tmp_path):
    output_path = tmp_path / "tracks.txt"
    assert run_cli("track", model_file, video_file, "-o", output_path).status == 0
    rows = np.loadtxt(output_path, delimiter=",")
    assert rows.shape[1] == 10
    assert rows[:, 0].max() == 100
    assert set(rows[:, 1]) == {1, 2, 3, 4}


def test_write_mot_rows_counts_pixels_from_one():
    tracks = fewparts.Detections(
        xyxy=np.float32([[0, 0, 10, 20]]),
        confidence=np.ones(1),
        class_id=np.zeros(1),
        classes=("a",),
        shape=(9, 9),
        tracker_id=np.array([7]),
    )
    frame = TrackedFrame(
        frame=1,
        seconds=0,
        time=None,
        source="",
        found=tracks,
        duration=1,
        is_contiguous=True,
        track_metadata=mock.sentinel.unused,
    )
    file = io.StringIO()
    write_mot_rows(frame, file)
    assert file.getvalue() == "1,7,1.00,1.00,10.00,20.00,1.0000,-1,-1,-1\n"


def test_track_keeps_existing_output_if_no_input_is_readable(model_file, tmp_path):
    output_path = tmp_path / "tracks.txt"
    output_path.write_text("earlier")
    result = run_cli("track", model_file, tmp_path / "a.mp4", tmp_path / "b.mp4", "-o", output_path)
    assert result.status != 0
    assert output_path.read_text() == "earlier"


@pytest.mark.parametrize("command", ["track", "preview", "explain"])
def test_output_does_not_replace_unrelated_file(model_file, video_file, tmp_path, command):
    inputs = {"track": [model_file, video_file], "preview": [video_file], "explain": [model_file]}
    other_path = tmp_path / "other.mp4"
    other_path.write_text("footage")
    assert run_cli(command, *inputs[command], "-o", other_path).has_error_line("--overwrite")
    assert other_path.read_text() == "footage"


def test_preview_draws_line_at_frame_size(video_file, tmp_path):
    output_path = tmp_path / "preview.png"
    assert run_cli("preview", video_file, "-o", output_path, "--line", CENTER_LINE).status == 0
    with Image.open(output_path) as image:
        assert image.size == (480, 320)
        assert image.getpixel((240, 175)) == (255, 255, 255)
