"""The order of a recording's files, and their clock times."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
from helpers.files import save_video

import fewparts


@pytest.fixture
def read_start_times(model, video_frames, tmp_path):
    """A function from {file name: creation_time tag} to (stem, first clock time) in play order.

    Each file lasts four seconds.
    """

    def read_times(creation_times):
        for name, creation_time in creation_times.items():
            metadata = {"creation_time": creation_time} if creation_time else {}
            save_video(tmp_path / name, video_frames[:1] * 100, metadata)
        start_times = {}
        for moment in fewparts.watch(model, tmp_path):
            time_of_day = moment.time.timetz().isoformat() if moment.time else None
            start_times.setdefault(Path(moment.source).stem, time_of_day)
        return list(start_times.items())

    return read_times


def test_segments_are_ordered_across_end_of_daylight_saving_time(read_start_times):
    summer = "2027-10-31 02.30.00+0200"
    winter = "2027-10-31 02.10.00+0100"
    assert read_start_times({f"{summer}.mp4": None, f"{winter}.mp4": None}) == [
        (summer, "02:30:00+02:00"),
        (winter, "02:10:00+01:00"),
    ]


def test_gopro_chapters_follow_their_own_recording(read_start_times):
    creation_times = {
        f"GH{chapter}{recording}.mp4": f"2027-01-31T{hour}:00:00Z"
        for recording, hour in (("0101", "08"), ("0102", "16"))
        for chapter in ("01", "02")
    }
    assert read_start_times(creation_times) == [
        ("GH010101", "08:00:00"),
        ("GH020101", "08:00:04"),
        ("GH010102", "16:00:00"),
        ("GH020102", "16:00:04"),
    ]


def test_gopro_chapter_after_missing_chapter_has_no_time(read_start_times):
    creation_times = dict.fromkeys(["GH010101.mp4", "GH030101.mp4"], "2027-01-31T08:00:00Z")
    assert read_start_times(creation_times) == [("GH010101", "08:00:00"), ("GH030101", None)]


def test_untimed_segment_comes_last_without_clock_time(read_start_times):
    names = ["a_20270131_080000.mp4", "b.mp4", "c_20270131_090000.mp4"]
    assert read_start_times(dict.fromkeys(names)) == [
        ("a_20270131_080000", "08:00:00"),
        ("c_20270131_090000", "09:00:00"),
        ("b", None),
    ]


def test_metadata_times_of_an_export_are_ignored(read_start_times):
    creation_times = {f"{index}.mp4": f"2027-01-31T08:05:0{index}Z" for index in range(2)}
    assert read_start_times(creation_times) == [("0", None), ("1", None)]


def test_video_start_falls_back_to_metadata(video_frames, tmp_path):
    metadata = {"creation_time": "2027-01-31T08:05:00Z"}
    path = save_video(tmp_path / "a.mp4", video_frames[:2], metadata)
    assert fewparts.Video(path).start == datetime(2027, 1, 31, 8, 5, tzinfo=UTC)
