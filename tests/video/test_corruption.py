"""A damaged file yields its decodable frames and a warning; an intact file yields no warning."""

import av
import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import encode_frames, save_video
from helpers.video_frames import CENTER_LINE, decode_file


@pytest.mark.parametrize("suffix", ["ts", "mkv", "mp4", "flv", "avi"])
@pytest.mark.parametrize(
    "generate_bytes", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "noise"]
)
def test_decoding_continues_after_corrupt_region(video_frames, tmp_path, suffix, generate_bytes):
    container_format = "mpegts" if suffix == "ts" else None
    path = save_video(tmp_path / f"a.{suffix}", video_frames * 2, container_format=container_format)
    _, warnings = decode_file(path)
    assert warnings == []

    content = bytearray(path.read_bytes())
    offset = len(content) // 4
    length = len(content) // 8
    content[offset : offset + length] = generate_bytes(length)
    path.write_bytes(content)
    frames, warnings = decode_file(path)
    assert len(frames) > 130, warnings
    assert frames[-1].timestamp == pytest.approx(7.96, abs=0.1), warnings
    [warning] = warnings
    assert "damaged" in warning


def test_count_uses_truncated_file_and_warns(model_file, video_frames, tmp_path):
    path = save_video(tmp_path / "a.mkv", video_frames)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    result = run_cli("count", model_file, path, "--line", CENTER_LINE, "--json")
    assert 1 < result.json["observed"] < 3
    assert "a.mkv: cut short" in result.stderr


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "ts"])
def test_monitor_accepts_late_start_and_pause(video_frames, tmp_path, suffix):
    times = [(65 if index > 20 else 60) + index / 25 for index in range(50)]
    _, warnings = decode_file(save_video(tmp_path / f"a.{suffix}", video_frames[:50], times=times))
    assert warnings == []


def test_monitor_accepts_audio_longer_than_video(video_frames, tmp_path):
    path = tmp_path / "a.mkv"
    with av.open(path, "w") as container:
        audio_stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        encode_frames(container, video_frames[:50])
        for index in range(60):
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
            frame.sample_rate = 8000
            frame.pts = 800 * index
            container.mux(audio_stream.encode(frame))
    _, warnings = decode_file(path)
    assert warnings == []


def test_monitor_accepts_mp4_trimmed_by_edit_list(video_frames, tmp_path):
    times = [index / 25 - 2 for index in range(100)]
    frames, warnings = decode_file(save_video(tmp_path / "a.mp4", video_frames, times=times))
    assert len(frames) == 50
    assert warnings == []
