"""Which inputs become sources, and in which order."""

from operator import attrgetter

import pytest
from helpers.cli import run_cli
from helpers.files import save_coco, save_video
from helpers.video_frames import CENTER_LINE, run_counting
from PIL import Image

import fewparts


def test_directory_scan_probes_unknown_suffixes_and_skips_previews(
    model_file, video_frames, tmp_path
):
    container_formats = {"a.264": "h264", "b.rec": "mpegts", "c": "mp4", "c.LRV": "mp4"}
    for name, container_format in container_formats.items():
        save_video(tmp_path / name, video_frames, container_format=container_format)
    totals = run_cli("count", model_file, tmp_path, "--line", CENTER_LINE, "--json").json
    assert totals["frames"] == 300
    assert "c.LRV" in totals["problems"][0]


@pytest.mark.parametrize("drawing_name", ["drawn.mp4", "drawn.webm"])
def test_directory_scan_skips_rendered_outputs(model_file, video_frames, tmp_path, drawing_name):
    save_video(tmp_path / "a.mp4", video_frames[:9])
    for suffix in ("png", "jpg"):
        Image.fromarray(video_frames[50]).save(tmp_path / f"{suffix}.{suffix}")
    expected = run_cli("detect", model_file, tmp_path, "--draw", tmp_path / "out").stdout
    assert run_cli("track", model_file, tmp_path, "--draw", tmp_path / drawing_name).status == 0
    assert run_cli("detect", model_file, tmp_path).stdout == expected


@pytest.mark.parametrize("collect", [iter, sorted])
def test_video_plays_glob_in_natural_order(video_frames, tmp_path, collect):
    for name in ("p10.h264", "p9.h264"):
        save_video(tmp_path / name, video_frames[:11])
    video = fewparts.Video(collect(tmp_path.glob("*")))
    assert [source.path.stem for source in video.sources] == ["p9", "p10"]


def test_image_directory_and_reused_buffer_give_same_crossings(model, video_frames, tmp_path):
    def iter_reused_buffer():
        buffer = video_frames[0].copy()
        for image in video_frames:
            buffer[:] = image
            yield buffer

    def list_crossings(source):
        get_fields = attrgetter("seconds", "frame", "line", "direction", "class_name", "track")
        return [get_fields(crossing) for crossing in fewparts.count(model, source, [CENTER_LINE])]

    for index, image in enumerate(video_frames):
        Image.fromarray(image).save(tmp_path / f"frame{index}.bmp")
    directory_crossings = list_crossings(tmp_path)
    assert len(directory_crossings) == 4
    assert list_crossings(iter_reused_buffer()) == directory_crossings


def test_count_reports_that_images_are_read_as_video(model_file, sample_image, tmp_path):
    save_coco(tmp_path, [sample_image] * 2, [[], []]).unlink()
    result = run_cli("count", model_file, tmp_path, "--line", "9,0,9,99")
    assert "frames of one video" in result.stderr


def test_iterable_source_treats_regular_long_intervals_as_observed(model, sample_image):
    frames = [(10.0 * index, sample_image) for index in range(4)]
    totals = run_counting(model, frames, zones=[(0, 0, 480, 0, 480, 320, 0, 320)]).totals()
    mean_occupancy = sum(row["mean"] for row in totals["zones"]["zone 1"].values())
    assert totals["observed"] == 40
    assert mean_occupancy == len(model.detect(sample_image))


def test_iterable_source_rejects_decreasing_timestamps(model, sample_image):
    with pytest.raises(fewparts.InputError, match="frame 2 is at 1 s"):
        list(fewparts.watch(model, [(2, sample_image), (1, sample_image)]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": 0}, "fps must be above zero"),
        ({"seconds": -1}, "seconds must be above zero"),
        ({"channel": 0}, "channel must be above zero"),
        ({"start": "noon"}, "start must be an ISO 8601 time"),
    ],
)
def test_video_rejects_invalid_option(sample_image, options, message):
    with pytest.raises(fewparts.InputError, match=message):
        fewparts.Video([sample_image], **options)
