"""Quality warnings appear when counts cannot be trusted, and only then."""

import csv
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import save_video
from helpers.synthetic_images import generate_noise
from helpers.video_frames import CENTER_LINE, run_counting

import fewparts
from fewparts.demo import street


class CountSummary(NamedTuple):
    total: int
    warning_types: list[list[str]]  # Per two-second interval.
    messages: list[str]


def count_frames(model, frames, **options):
    video = fewparts.Video(frames, **options)
    totals = run_counting(model, video, [CENTER_LINE], interval=2).totals()
    warning_types = [list(interval["doubts"]) for interval in totals["intervals"]]
    return CountSummary(totals["total"], warning_types, video.problems.lines)


@pytest.mark.parametrize("stride", [1, 4])
def test_quality_accepts_normal_video(model, video_frames, stride):
    summary = count_frames(model, video_frames[::stride], fps=25 / stride)
    assert summary == CountSummary(total=4, warning_types=[[], []], messages=[])


def test_quality_accepts_static_scene(model):
    images, _ = street.generate_traffic(3, vehicles_per_lane=1)
    images = list(images)
    assert count_frames(model, images + images[-1:] * 100).messages == []


@pytest.mark.parametrize(
    ("warning_type", "message_fragment", "make_faulty_frame"),
    [
        ("blank", "black", lambda frames, index: generate_noise(index, *frames[0].shape) // 100),
        ("frozen", "frozen", lambda frames, index: frames[49]),
        ("unfamiliar", "unlike the training", lambda frames, index: frames[index] // 4),
    ],
)
def test_quality_flags_intervals_of_camera_fault(
    model, video_frames, warning_type, message_fragment, make_faulty_frame
):
    faulty_frames = [make_faulty_frame(video_frames, 50 + index // 2) for index in range(100)]
    summary = count_frames(model, video_frames[:50] + faulty_frames + video_frames[:50])
    assert summary.warning_types == [[], [warning_type], [warning_type], []]
    [message] = summary.messages
    assert "from 2 s" in message
    assert message_fragment in message


def test_quality_without_drift_detector_flags_only_blank_frames(model, video_frames):
    model = replace(model, drift_detector=None)
    black_frames = [np.zeros_like(video_frames[0])] * 5
    dark_frames = [image // 4 for image in video_frames[:50]]
    assert count_frames(model, black_frames).warning_types == [["blank"]]
    assert count_frames(model, dark_frames).warning_types == [[]]


@pytest.mark.parametrize(("image_count", "fps"), [(8, None), (8, 1), (3, None)])
def test_quality_flags_unrelated_images_as_sparse(model, street_dataset, image_count, fps):
    images, _ = street_dataset
    summary = count_frames(model, images[:image_count], fps=fps)
    assert ["sparse"] in summary.warning_types
    assert "too far apart" in summary.messages[0]
    assert "stills" in summary.messages[0]


def test_quality_flags_freeze_that_spans_two_files(model_file, video_frames, tmp_path):
    images = video_frames[:50] + video_frames[49:50] * 100
    save_video(tmp_path / "in/0.mp4", images[:75])
    save_video(tmp_path / "in/1.mp4", images[75:])
    options = ["--line", CENTER_LINE, "--totals", "-", "--interval", "2"]
    result = run_cli("count", model_file, tmp_path / "in", *options)
    rows = csv.DictReader(result.stdout.splitlines())
    assert [row["start"] for row in rows if row["name"] == "doubt: frozen"] == ["2.0", "4.0"]
    assert "frozen" in result.stderr


def test_quality_flags_freeze_that_encoder_refines(model, video_frames):
    # Like a keyframe, a change of level makes single frames differ from their predecessors.
    refined_frame = video_frames[49].clip(0, 245) + 10
    frozen_frames = video_frames[49:50] * 3 + [refined_frame] * 30 + video_frames[49:50] * 42
    [message] = count_frames(model, video_frames[30:50] + frozen_frames, fps=25).messages
    assert "from 1 s, the image is frozen" in message


def test_quality_flags_freeze_whose_encoding_never_settles(model, video_frames):
    flickering_frame = video_frames[49].copy()
    flickering_frame[:12, :12] ^= 1
    images = video_frames[30:50] + [flickering_frame, video_frames[49]] * 35
    [message] = count_frames(model, images, fps=25).messages
    assert "from 1 s, the image is frozen" in message


def test_quality_flags_freeze_of_empty_scene_that_ends_in_jump(model, video_frames):
    images = video_frames[:1] * 75 + video_frames[50:60]
    [message] = count_frames(model, images, fps=25).messages
    assert "from 0 s, the image is frozen" in message


@pytest.mark.parametrize(("period", "duplicate_count"), [(3, 2), (30, 12)])
def test_duplicate_frames_do_not_shift_crossing_times(model, video_frames, period, duplicate_count):
    def list_crossing_times(images):
        return sorted(crossing.seconds for crossing in fewparts.count(model, images, [CENTER_LINE]))

    # The last `duplicate_count` frames of each period repeat the frame before them.
    stuttering_frames = [
        video_frames[min(index, index - index % period + period - duplicate_count - 1)]
        for index in range(len(video_frames))
    ]
    expected_times = list_crossing_times(video_frames)
    assert list_crossing_times(stuttering_frames) == pytest.approx(expected_times, abs=0.06)
