"""Timestamps, orientation and bit depth of decoded frames."""

import sys
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.files import list_ts_frame_offsets, save_video
from helpers.video_frames import CENTER_LINE, decode_file, draw_numbered_frames, read_frame_number

import fewparts

MAX_MEAN_CODEC_ERROR = 8  # In gray levels.


def save_h264(path, images, fps, encoder_options):
    """Encode `images` without explicit timestamps."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, encoder_options)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(stream.encode())
    return path


def read_timestamps(path, **options):
    frames, _ = decode_file(path, **options)
    return [frame.timestamp for frame in frames]


def measure_first_frame_error(path, expected_image):
    frames, _ = decode_file(path)
    return np.abs(frames[0].read_pixels().astype(int) - expected_image).mean()


def test_decoding_keeps_variable_timestamps(video_frames, tmp_path):
    times = [0, 0.04, 0.5, 0.52, 1.7, 1.74]
    path = save_video(tmp_path / "a.mkv", video_frames[:6], times=times)
    np.testing.assert_allclose(read_timestamps(path), times)


def test_decoding_orders_timestamps_of_avi_with_b_frames(video_frames, tmp_path):
    path = save_h264(tmp_path / "a.avi", video_frames, 25, {"preset": "veryfast", "bf": "3"})
    np.testing.assert_allclose(read_timestamps(path), np.arange(100) / 25, atol=0.13)


def test_decoding_uses_codec_frame_rate_of_elementary_stream(video_frames, tmp_path):
    path = save_h264(tmp_path / "a.h264", video_frames[:11], 10, {"preset": "ultrafast"})
    assert read_timestamps(path)[-1] == pytest.approx(1)


@pytest.fixture(params=[("a.mjpeg", "mjpeg"), ("a.mjpg", "mpjpeg")], ids=["mjpeg", "mpjpeg"])
def file_without_frame_rate(request, video_frames, tmp_path):
    name, container_format = request.param
    return save_video(
        tmp_path / name,
        video_frames[:11],
        container_format=container_format,
        codec="mjpeg",
        pixel_format="yuvj420p",
    )


def test_decoding_uses_fps_option_if_file_states_no_rate(file_without_frame_rate):
    frames, warnings = decode_file(file_without_frame_rate, fps=10)
    assert frames[-1].timestamp == pytest.approx(1)
    assert warnings == []


def test_watch_gives_no_clock_time_for_assumed_rate(model, file_without_frame_rate):
    video = fewparts.Video(file_without_frame_rate, start="2027-01-31T08:00:00")
    assert {moment.time for moment in fewparts.watch(model, video)} == {None}
    assert "--fps" in video.problems.lines[0]


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_decoding_applies_display_rotation(video_frames, tmp_path, quarter_turns):
    stored_image = np.rot90(video_frames[50], -quarter_turns)
    path = save_video(tmp_path / "a.mp4", [stored_image], rotation=90 * quarter_turns)
    assert measure_first_frame_error(path, video_frames[50]) < MAX_MEAN_CODEC_ERROR


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize(("flip", "axis"), [("hflip", 1), ("vflip", 0)])
def test_decoding_applies_display_flip(video_frames, tmp_path, quarter_turns, flip, axis):
    # PyAV's display matrix rotates counterclockwise, and then flips.
    stored_image = np.rot90(np.flip(video_frames[50], axis), -quarter_turns)
    path = save_video(
        tmp_path / "a.mp4", [stored_image], rotation=90 * quarter_turns, flip={flip: True}
    )
    assert measure_first_frame_error(path, video_frames[50]) < MAX_MEAN_CODEC_ERROR


def test_decoding_keeps_16_bit_depth(tmp_path):
    images = np.random.default_rng(0).integers(0, 2**16, (5, 48, 64), np.uint16)
    path = save_video(tmp_path / "a.mkv", images, codec="ffv1", pixel_format="gray16le")
    frames, _ = decode_file(path)
    np.testing.assert_array_equal([frame.read_pixels() for frame in frames], images)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "h264"])
def test_fps_option_overrides_container(tmp_path, suffix):
    path = save_video(tmp_path / f"a.{suffix}", draw_numbered_frames(30))
    frames, warnings = decode_file(path, fps=0.2)
    assert [frame.timestamp for frame in frames] == pytest.approx(range(0, 150, 5))
    assert {frame.duration for frame in frames} == {5}
    assert warnings == []


@pytest.mark.parametrize("fps", [None, 5])
@pytest.mark.parametrize("b_frame_count", ["0", "3"])
def test_decoding_keeps_times_of_stream_that_starts_inside_gop(tmp_path, fps, b_frame_count):
    options = {"preset": "ultrafast", "g": "100", "sc_threshold": "0", "bf": b_frame_count}
    path = save_video(tmp_path / "a.ts", draw_numbered_frames(150), encoder_options=options)
    content = path.read_bytes()
    path.write_bytes(content[list_ts_frame_offsets(content)[29] :])
    frames, warnings = decode_file(path, fps=fps)
    assert read_frame_number(frames[0].read_pixels()) == 100
    assert frames[0].timestamp == pytest.approx(71 / (fps or 25))
    assert warnings == [f"{path}: it starts between keyframes; used the frames from 2.8 s"]


@pytest.mark.parametrize("pixel_format", ["yuv420p10le", "yuv444p12le", "gray10le"])
def test_decoding_scales_display_video_to_8_bits(tmp_path, pixel_format):
    image = np.tile(np.linspace(90, 130, 64).astype(np.uint8)[None, :, None], (48, 1, 3))
    path = save_video(tmp_path / "a.mkv", [image], codec="ffv1", pixel_format=pixel_format)
    [frame], _ = decode_file(path)
    pixels = frame.read_pixels()
    assert pixels.dtype == np.uint8
    assert np.abs(np.atleast_3d(pixels).astype(int) - image).max() <= 2


def test_watch_applies_value_range_of_model_to_16_bit_video(model, tmp_path):
    image = np.tile(np.arange(1000, 1640, 10, dtype=np.uint16), (48, 1))
    paths = [
        save_video(tmp_path / name, [image] * 2, codec="ffv1", pixel_format="gray16le")
        for name in ("a.mkv", "b.mkv")
    ]
    model = replace(model, value_range=(1000.0, 3550.0))
    for source in (paths[0], paths):
        moment = next(fewparts.watch(model, source))
        np.testing.assert_array_equal(moment.image[0], np.arange(64))


@pytest.mark.parametrize(("rotation", "expected_shape"), [(0, (32, 160, 3)), (90, (160, 32, 3))])
def test_decoding_applies_sample_aspect_ratio(tmp_path, rotation, expected_shape):
    attributes = {"sample_aspect_ratio": Fraction(2)}
    path = save_video(
        tmp_path / "a.mp4",
        draw_numbered_frames(1),
        rotation=rotation,
        encoder_attributes=attributes,
    )
    [frame], _ = decode_file(path)
    assert frame.read_pixels().shape == expected_shape


@pytest.mark.parametrize("color_matrix", [8, 10, 14])
def test_watch_skips_file_with_unsupported_color_matrix(model, tmp_path, color_matrix):
    images = draw_numbered_frames(3)
    attributes = {"colorspace": color_matrix}
    paths = [
        save_video(tmp_path / "a.mp4", images, encoder_attributes=attributes),
        save_video(tmp_path / "b.mp4", images),
    ]
    video = fewparts.Video(paths)
    assert [moment.source for moment in fewparts.watch(model, video)] == [str(paths[1])] * 3
    [warning] = video.problems.lines
    assert warning.startswith(f"{paths[0]}: ")
    assert f"color matrix {color_matrix}" in warning


def test_missing_pyav_error_gives_install_command(model_file, video_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    result = run_cli("count", model_file, video_file, "--line", CENTER_LINE)
    assert result.has_error_line('pip install ".[video]"')
