"""A frame that is read again, or sampled, is the one that a sequential read gives."""

from fractions import Fraction

import pytest
from helpers.files import list_ts_frame_offsets, save_video, shift_ts_timestamps
from helpers.video_frames import decode_file, draw_numbered_frames, read_frame_number

import fewparts
from fewparts.video.sampling import measure_video_duration, sample_frames
from fewparts.video.seeking import read_located_frame

FRAME_COUNT = 400
X264_OPTIONS = {"preset": "ultrafast", "sc_threshold": "0", "g": "50"}
OPEN_GOP_OPTIONS = X264_OPTIONS | {"bf": "3", "x264-params": "open-gop=1"}
MPEG2_ATTRIBUTES = {"time_base": Fraction(1, 25), "max_b_frames": 2}
# The file name, and the options of `save_video`.
ENCODINGS = {
    "ts": ("a.ts", {"encoder_options": X264_OPTIONS}),
    "ts, one gop": ("a.ts", {"encoder_options": X264_OPTIONS | {"g": "1000"}}),
    "ts, open gop": ("a.ts", {"encoder_options": OPEN_GOP_OPTIONS}),
    "ts, intra refresh": ("a.ts", {"encoder_options": X264_OPTIONS | {"intra-refresh": "1"}}),
    "mp4": ("a.mp4", {"encoder_options": OPEN_GOP_OPTIONS}),
    "mkv": ("a.mkv", {"encoder_options": OPEN_GOP_OPTIONS}),
    "flv": ("a.flv", {}),
    "avi": ("a.avi", {"encoder_options": X264_OPTIONS | {"bf": "3"}}),
    "mpg": ("a.mpg", {"codec": "mpeg2video", "encoder_attributes": MPEG2_ATTRIBUTES}),
    "h264": ("a.h264", {}),
}


def assert_seeks_match_sequential_read(path):
    frames, _ = decode_file(path)
    chosen = [frames[0], frames[160], frames[-51], frames[-1]]
    expected = [read_frame_number(frame.read_pixels()) for frame in chosen]
    located = [read_located_frame(path, path.name, frame.locator) for frame in chosen]
    assert list(map(read_frame_number, located)) == expected

    timestamps = [frame.timestamp for frame in chosen]
    samples = list(sample_frames(path, timestamps, exact=True))
    assert [read_frame_number(pixels) for _, pixels in samples] == expected
    assert [timestamp for timestamp, _ in samples] == pytest.approx(timestamps)

    for timestamp, pixels in sample_frames(path, timestamps, exact=False):
        [frame] = (frame for frame in frames if abs(frame.timestamp - timestamp) < 1e-4)
        assert read_frame_number(pixels) == read_frame_number(frame.read_pixels())


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_seek_returns_frame_of_sequential_read(tmp_path, encoding):
    name, options = ENCODINGS[encoding]
    path = save_video(tmp_path / name, draw_numbered_frames(FRAME_COUNT), **options)
    assert_seeks_match_sequential_read(path)


@pytest.mark.parametrize(
    "shifts",
    [
        dict.fromkeys([0, 160, 340, FRAME_COUNT - 1], 21600),
        dict.fromkeys(range(200, FRAME_COUNT), -8),
    ],
    ids=["outliers", "reset"],
)
def test_seek_is_exact_despite_wrong_timestamps(tmp_path, shifts):
    path = save_video(tmp_path / "a.ts", draw_numbered_frames(FRAME_COUNT))
    shift_ts_timestamps(path, shifts)
    assert measure_video_duration(path) == pytest.approx(FRAME_COUNT / 25)
    assert_seeks_match_sequential_read(path)


def test_seek_is_exact_in_stream_that_starts_inside_gop(tmp_path):
    images = draw_numbered_frames(FRAME_COUNT)
    path = save_video(tmp_path / "a.ts", images, encoder_options=X264_OPTIONS)
    content = path.read_bytes()
    path.write_bytes(content[list_ts_frame_offsets(content)[20] :])
    assert_seeks_match_sequential_read(path)


def test_moment_image_is_detected_frame_with_fps_option(model, tmp_path):
    images = draw_numbered_frames(30)
    paths = [save_video(tmp_path / name, images) for name in ("a.ts", "b.ts")]
    moments = list(fewparts.watch(model, fewparts.Video(paths, fps=2)))
    assert [read_frame_number(moments[index].image) for index in (9, 25, 40)] == [9, 25, 10]
