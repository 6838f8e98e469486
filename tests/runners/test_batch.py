"""`detect` on video files."""

import csv

from helpers.cli import run_cli
from helpers.video_frames import decode_file


def test_detect_writes_frame_columns_and_overlay_for_video(model_file, video_file, tmp_path):
    result = run_cli("detect", model_file, video_file, "--draw", tmp_path)
    *_, last_row = csv.DictReader(result.stdout.splitlines())
    assert last_row["frame"] == "100"
    assert last_row["seconds"] == "3.96"
    overlay_frames, _ = decode_file(tmp_path / video_file.name)
    assert len(overlay_frames) == 100


def test_detect_keeps_other_results_if_one_video_is_missing(model_file, video_file, tmp_path):
    missing_path = tmp_path / "a.mp4"
    result = run_cli("detect", model_file, missing_path, video_file, "--draw", tmp_path / "drawn")
    assert result.has_error_line("a.mp4")
    assert result.stdout.count(video_file.name) > 100
