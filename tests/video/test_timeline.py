"""Joins between the files of a recording: overlaps and gaps."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers.files import save_video
from helpers.video_frames import CENTER_LINE, double_resolution, run_counting

import fewparts
from fewparts.video.records import DescribedFrame, FrameQuality
from fewparts.video.sources import FileSource, FileType

FPS = 5


def generate_frames(start_seconds, stop_seconds, traffic_start):
    """Yield part of a recording in which a vehicle passes every 2 s from `traffic_start`."""
    for index in range(start_seconds * FPS, stop_seconds * FPS):
        vehicle_index, phase = divmod(index, 2 * FPS)
        rng = np.random.default_rng(vehicle_index)
        x, y = 90 * phase, rng.integers(900)
        box_count = int(index >= traffic_start * FPS)
        yield DescribedFrame(
            timestamp=index / FPS - start_seconds,
            duration=1 / FPS,
            read_pixels=mock.sentinel.unused,
            detections=fewparts.Detections(
                xyxy=np.float32([[x, y, x + 100, y + 100]])[:box_count],
                confidence=np.ones(box_count),
                class_id=np.zeros(box_count, int),
                classes=("car",),
                shape=(1000, 1000),
            ),
            color_descriptors=rng.integers(256, size=(box_count, 12), dtype=np.uint8),
            quality=FrameQuality(),
        )


def join_files(ranges_by_name, traffic_start=0):
    """Join mock files, each of which holds a range of seconds of one recording."""
    sources = [FileSource(Path(name), FileType.VIDEO) for name in ranges_by_name]
    with mock.patch("fewparts.video.recording.find_recording_sources", return_value=sources):
        video = fewparts.Video(list(ranges_by_name))
    source_frames = (
        (source, generate_frames(*ranges_by_name[source.path.as_posix()], traffic_start))
        for source in video.sources
    )
    return list(video.join_frames(source_frames))


@pytest.mark.parametrize(
    "frame_ranges",
    [
        pytest.param({"20270131_080000": (0, 75), "20270131_080002": (50, 100)}, id="one second"),
        pytest.param({"20270131_080000": (0, 70), "20270131_080001": (42, 100)}, id="rounded"),
        pytest.param({"20270131_080000": (0, 62), "20270131_080002": (62, 100)}, id="seamless"),
        pytest.param({"20270131_080000": (0, 100), "20270131_080001": (35, 70)}, id="contained"),
        pytest.param({"FILE1": (0, 72), "FILE2": (40, 100)}, id="untimed"),
        pytest.param({"FILE1": (0, 55), "FILE2": (55, 100)}, id="untimed seamless"),
    ],
)
def test_timeline_counts_overlapping_frames_once(model, video_frames, tmp_path, frame_ranges):
    for name, (start, stop) in frame_ranges.items():
        save_video(tmp_path / f"{name}.mp4", video_frames[start:stop])
    counting = run_counting(model, tmp_path, [CENTER_LINE])
    assert counting.totals()["total"] == 4
    assert counting.frame_count == 100


@pytest.mark.parametrize(
    "copy_name",
    [
        "backup/a_20270131_080000.mp4",
        "b_20270131_080000.mp4",
        "a_20270131_080000 (1).mp4",
        "a_20270131_080000_sub.mkv",
        "a_20270131_080000_export.mp4",
        "a_20270131_080000_2.mp4",
    ],
)
def test_timeline_counts_copy_of_file_once(copy_name):
    frames = join_files({"a_20270131_080000.mp4": (0, 20), copy_name: (0, 20)})
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(100) / FPS)


@pytest.mark.parametrize("prefix", ["a", "export"])
@pytest.mark.parametrize("traffic_start", [0, 30], ids=["busy start", "empty start"])
def test_timeline_counts_long_overlap_once(prefix, traffic_start):
    ranges = {"a_20270131_080000.mp4": (0, 90), f"{prefix}_20270131_080010.mp4": (10, 100)}
    frames = join_files(ranges, traffic_start=traffic_start)
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(500) / FPS)
    assert all(frame.is_contiguous for frame in frames[1:])


@pytest.mark.parametrize(
    "name", ["a_20270131_080010.mp4", "b_20270131_080000.mp4", "a_20270131_080000_cam2.mp4"]
)
def test_timeline_rejects_other_objects_at_same_time(name):
    with pytest.raises(fewparts.InputError, match="each camera's files separately"):
        join_files({"a_20270131_080000.mp4": (0, 40), name: (101, 141)})


def test_timeline_keeps_chapters_and_drifting_files():
    ranges = {
        "a_20270131_080000_001.mp4": (0, 20),
        "a_20270131_080000_002.mp4": (20, 40),
        "a_20270131_080037.mp4": (40, 60),
    }
    assert len(join_files(ranges)) == 60 * FPS


def test_timeline_keeps_gopro_chapters_with_equal_frames(model, video_frames, tmp_path):
    for stem in ("GH010101", "GH020101"):
        metadata = {"creation_time": "2027-01-31T08:00:00Z"}
        save_video(tmp_path / f"{stem}.mp4", video_frames[40:60], metadata)
    assert len(list(fewparts.watch(model, tmp_path))) == 40


def test_timeline_measures_outage_between_files():
    frames = join_files({"a_20270131_080000.mp4": (0, 4), "a_20270131_080019.mp4": (19, 22)})
    outages = [(frame.seconds, frame.outage_seconds) for frame in frames if frame.outage_seconds]
    assert outages == [(19, pytest.approx(15))]


def test_timeline_counts_copy_at_other_resolution_once(model, video_frames, tmp_path):
    save_video(tmp_path / "a_20270131_080000.mp4", video_frames)
    save_video(tmp_path / "b_20270131_080001.mp4", double_resolution(video_frames[35:60]))
    counting = run_counting(model, tmp_path, [CENTER_LINE])
    assert counting.totals()["total"] == 4
    assert counting.frame_count == 100


def test_timeline_keeps_gap_after_untimed_file_and_small_overlap(model, video_frames, tmp_path):
    for name in ("a", "b_20270131_080000", "b_20270131_080001", "b_20270131_080101"):
        save_video(tmp_path / f"{name}.mp4", video_frames[:50])
    totals = run_counting(model, tmp_path, [CENTER_LINE], interval=3.5).totals()
    times = ("07:59:58", "08:00:01.500000", "08:00:05", "08:01:01")
    expected_starts = [0, *(f"2027-01-31T{time}" for time in times)]
    assert [interval["start"] for interval in totals["intervals"]] == expected_starts
