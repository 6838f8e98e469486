"""Wrong timestamps are repaired, and real gaps and variable frame rates are kept."""

import numpy as np
import pytest
from helpers.files import save_video, shift_ts_timestamps
from helpers.video_frames import decode_file, draw_numbered_frames

from fewparts.video.frame_clock import FrameClock

FRAME_COUNT = 200
REGULAR_TIMES = np.arange(FRAME_COUNT) / 25
HOUR_SECONDS = 3600
OUTLIER_INDICES = {
    "one": [100],
    "periodic": range(49, FRAME_COUNT, 50),
    "first": [0],
    "second": [1],
    "last": [FRAME_COUNT - 1],
    "short run": range(100, 105),
    "alternating": range(100, 120, 2),
    "long run": range(80, 140),
}


def read_timestamps(path):
    frames, warnings = decode_file(path)
    assert warnings == []
    return [frame.timestamp for frame in frames]


def run_clock(pts_values):
    return [timestamp for timestamp, _ in FrameClock(((pts, None) for pts in pts_values), 0.04)]


@pytest.fixture(scope="module")
def stream_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("clock") / "a.ts"
    return save_video(path, draw_numbered_frames(FRAME_COUNT)).read_bytes()


@pytest.fixture
def stream_path(stream_content, tmp_path):
    (tmp_path / "a.ts").write_bytes(stream_content)
    return tmp_path / "a.ts"


@pytest.mark.parametrize("shift", [6 * HOUR_SECONDS, -6 * HOUR_SECONDS, 30, -30, 3, -3])
@pytest.mark.parametrize("pattern", OUTLIER_INDICES)
def test_clock_repairs_outliers(stream_path, pattern, shift):
    shift_ts_timestamps(stream_path, dict.fromkeys(OUTLIER_INDICES[pattern], shift))
    np.testing.assert_allclose(read_timestamps(stream_path), REGULAR_TIMES, atol=1e-3)


@pytest.mark.parametrize("shift", [6 * HOUR_SECONDS, -6 * HOUR_SECONDS, 30])
@pytest.mark.parametrize("pattern", ["periodic", "first", "short run", "long run"])
def test_clock_repairs_outliers_among_b_frames(tmp_path, pattern, shift):
    options = {"preset": "ultrafast", "bf": "3", "g": "25"}
    path = save_video(tmp_path / "a.ts", draw_numbered_frames(FRAME_COUNT), encoder_options=options)
    shift_ts_timestamps(path, dict.fromkeys(OUTLIER_INDICES[pattern], shift))
    np.testing.assert_allclose(read_timestamps(path), REGULAR_TIMES, atol=1e-3)


@pytest.mark.parametrize("shift", [1, -1, 0.3, -0.3])
@pytest.mark.parametrize("pattern", ["one", "short run", "alternating"])
def test_clock_repairs_small_outliers(pattern, shift):
    pts_values = REGULAR_TIMES.copy()
    pts_values[list(OUTLIER_INDICES[pattern])] += shift
    np.testing.assert_allclose(run_clock(pts_values), REGULAR_TIMES, atol=1e-3)


@pytest.mark.parametrize("indices", [range(5), range(90, 98), range(195, 200)], ids=repr)
def test_clock_repairs_run_of_unrelated_outliers(indices):
    pts_values = REGULAR_TIMES.copy()
    pts_values[list(indices)] = np.random.default_rng(0).uniform(-1e5, 1e5, len(indices))
    np.testing.assert_allclose(run_clock(pts_values), REGULAR_TIMES, atol=1e-3)


@pytest.mark.parametrize(
    ("shift_before", "shift_after"),
    [(0, -4), (20 * HOUR_SECONDS, -4), (HOUR_SECONDS, 600), (-3, -3), (0, -HOUR_SECONDS)],
    ids=["restart", "late restart", "step back", "wraparound", "step below zero"],
)
def test_clock_continues_across_reset(stream_path, shift_before, shift_after):
    shifts = {index: shift_before if index < 100 else shift_after for index in range(FRAME_COUNT)}
    shift_ts_timestamps(stream_path, shifts)
    np.testing.assert_allclose(read_timestamps(stream_path), REGULAR_TIMES, atol=1e-3)


@pytest.mark.parametrize("gap_seconds", [0.4, 3, 60, 6 * HOUR_SECONDS])
@pytest.mark.parametrize("outlier_shift", [0, 60, -30, -60, 6 * HOUR_SECONDS])
def test_clock_keeps_real_gap_beside_outliers(stream_path, gap_seconds, outlier_shift):
    shifts = dict.fromkeys(range(100, FRAME_COUNT), gap_seconds)
    shifts[103] += outlier_shift
    shifts[150] += outlier_shift
    expected = REGULAR_TIMES + gap_seconds * (np.arange(FRAME_COUNT) >= 100)
    actual = read_timestamps(shift_ts_timestamps(stream_path, shifts))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("intervals", [[0.01, 0.04, 0.1, 0.5, 1.9], [5.0], [3.0, 20.0, 100.0]])
def test_clock_keeps_variable_frame_rate(intervals):
    pts_values = np.cumsum([0, *np.random.default_rng(0).choice(intervals, FRAME_COUNT)])
    np.testing.assert_allclose(run_clock(pts_values), pts_values)


def test_clock_excludes_gap_from_frame_duration(tmp_path):
    times = [index / 25 + 600 * (index >= 20) for index in range(40)]
    frames, _ = decode_file(save_video(tmp_path / "a.mp4", draw_numbered_frames(40), times=times))
    assert [frame.timestamp for frame in frames] == pytest.approx(times)
    assert frames[0].duration == pytest.approx(0.04)
