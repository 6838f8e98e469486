"""What each file is taken to be, and that every command agrees."""

import csv

import numpy as np
import pytest
import tifffile
from helpers.cli import run_cli
from helpers.files import save_video
from PIL import Image

import fewparts
from fewparts.video.file_types import FileType, identify_file, is_media_file

TEXT = "1,2,10,10,20,20,0.9,-1,-1,-1\n" * 200
HEIF_HEADER = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64)


def save_stack(path, images, axes):
    tifffile.imwrite(path, np.stack(images), photometric="rgb", metadata={"axes": axes})
    return path


def save_series(path, series, axes="YXS"):
    with tifffile.TiffWriter(path) as writer:
        for pixels in series:
            writer.write(np.asarray(pixels), photometric="rgb", metadata={"axes": axes})
    return path


def read_rows(result):
    return list(csv.DictReader(result.stdout.splitlines()))


def count_by_class(model, image):
    class_names = model.detect(image).class_name
    return {name: class_names.count(name) for name in model.classes}


@pytest.fixture
def images(street_dataset):
    return list(street_dataset[0][:3])


@pytest.mark.parametrize("name", ["a.svs", "a.xyz", "a.mp4", "a"])
def test_identify_file_takes_tiled_tiff_as_image_with_any_suffix(sample_image, tmp_path, name):
    tifffile.imwrite(tmp_path / name, sample_image, tile=(128, 128), metadata=None)
    assert identify_file(tmp_path / name).file_type is FileType.IMAGE
    assert is_media_file(tmp_path / name)


@pytest.mark.parametrize(
    ("axes", "expected"), [("ZYXS", FileType.IMAGE), ("TYXS", FileType.IMAGE_STACK)]
)
def test_identify_file_distinguishes_focal_planes_from_time(images, tmp_path, axes, expected):
    assert identify_file(save_stack(tmp_path / "a.ome.tif", images, axes)).file_type is expected


def test_identify_file_takes_video_with_image_suffix_as_video(images, tmp_path):
    path = save_video(tmp_path / "a.jpg", images, container_format="mp4")
    assert identify_file(path).file_type is FileType.VIDEO


@pytest.mark.parametrize("suffix", [".gif", ".png"])
def test_identify_file_takes_only_animation_as_video(images, tmp_path, suffix):
    first, *others = (Image.fromarray(image[::8, ::8]) for image in images)
    path = tmp_path / f"a{suffix}"
    first.save(path)
    assert identify_file(path).file_type is FileType.IMAGE
    first.save(path, save_all=True, append_images=others, duration=40)
    assert identify_file(path).file_type is FileType.VIDEO


def test_identify_file_takes_concatenated_jpeg_without_suffix_as_video(images, tmp_path):
    Image.fromarray(images[0]).save(tmp_path / "one", "JPEG")
    (tmp_path / "many").write_bytes((tmp_path / "one").read_bytes() * 4)
    assert identify_file(tmp_path / "one").file_type is FileType.IMAGE
    assert identify_file(tmp_path / "many").file_type is FileType.VIDEO


@pytest.mark.parametrize(
    ("name", "content", "fragment"),
    [
        ("notes.txt", TEXT.encode(), "not a video"),
        ("notes.nfo", TEXT.encode(), "not a video"),
        ("photo.HEIC", HEIF_HEADER, "HEIF"),
        ("photo.mov", HEIF_HEADER, "HEIF"),
        ("photo.nef", b"II*\0" + bytes(64), "raw"),
    ],
    ids=["txt", "nfo", "heic", "heic-as-mov", "raw"],
)
def test_commands_refuse_unsupported_file_alike(model_file, tmp_path, name, content, fragment):
    path = tmp_path / name
    path.write_bytes(content)
    for arguments in (
        ("detect", model_file, path),
        ("classify", model_file, path),
        ("count", model_file, path),
        ("count", model_file, path, "--line", "0,9,99,9"),
        ("track", model_file, path),
        ("preview", path, "-o", tmp_path / "out.png"),
        ("frames", path, "-o", tmp_path / "out"),
        ("explain", model_file, path, "-o", tmp_path / "out.html"),
    ):
        result = run_cli(*arguments)
        assert result.status == 1, arguments
        assert any(name in line and fragment in line for line in result.stderr.splitlines())


def test_count_gives_each_z_stack_one_row(model, model_file, images, tmp_path):
    for index, image in enumerate(images[:2]):
        save_stack(tmp_path / f"well{index}.ome.tif", [image] * 2, "ZYXS")
    totals = run_cli("count", model_file, tmp_path, "--json").json
    assert totals["images"] == 2
    assert totals["total"] == sum(len(model.detect(image)) for image in images[:2])


def test_commands_give_each_series_its_own_result(model, model_file, images, tmp_path):
    path = save_series(tmp_path / "plate.ome.tif", images)
    names = [f"{path}#{number}" for number in (1, 2, 3)]
    expected = [count_by_class(model, image) for image in images]
    for _ in ("computed", "cached"):
        results = fewparts.count_images(model, path)
        assert [result[:2] for result in results] == list(zip(names, expected, strict=True))
    assert [row["image"] for row in read_rows(run_cli("classify", model_file, path))] == names
    assert len(read_rows(run_cli("detect", model_file, names[1]))) == sum(expected[1].values())
    assert run_cli("detect", model_file, f"{path}#4").has_error_line("choose 1 to 3")
    explanation = run_cli("explain", model_file, path, "-o", tmp_path / "a.html")
    assert explanation.has_error_line(names[0])
    saved_paths = fewparts.pick_frames(path, tmp_path / "out", 3)
    np.testing.assert_array_equal([Image.open(saved) for saved in saved_paths], images)


def test_video_needs_one_of_several_time_series(model, images, tmp_path):
    path = save_series(tmp_path / "a.ome.tif", [images[:2], images[1:]], "TYXS")
    with pytest.raises(fewparts.InputError, match="tif#1"):
        fewparts.Video(path)
    frames = [moment.image for moment in fewparts.watch(model, f"{path}#2")]
    np.testing.assert_array_equal(frames, images[1:])


@pytest.mark.parametrize("extra_name", ["clip.mp4", "series.ome.tif"])
def test_count_treats_stills_and_video_as_if_apart(model_file, images, tmp_path, extra_name):
    directory = tmp_path / "in"
    directory.mkdir()
    Image.fromarray(images[0]).save(directory / "a.png")
    expected_stills = run_cli("count", model_file, directory).stdout
    if extra_name == "clip.mp4":
        save_video(directory / extra_name, [images[1]] * 4)
    else:
        save_stack(directory / extra_name, [images[1]] * 4, "TYXS")
    expected_video = run_cli("count", model_file, directory / extra_name, "--json").json
    counts_path = tmp_path / "counts.csv"
    result = run_cli("count", model_file, directory, "-o", counts_path, "--json")
    assert result.status == 0
    assert counts_path.read_text("utf-8-sig") == expected_stills
    assert result.json["video"] == expected_video


def test_detect_keeps_columns_and_rows_beside_unsupported_file(model_file, images, tmp_path):
    Image.fromarray(images[0]).save(tmp_path / "a.png")
    (tmp_path / "b.txt").write_text(TEXT)
    result = run_cli("detect", model_file, tmp_path / "a.png", tmp_path / "b.txt")
    assert result.status == 1
    assert result.stdout == run_cli("detect", model_file, tmp_path / "a.png").stdout


def test_video_refuses_image_sequence_beside_clip(model_file, images, tmp_path):
    save_video(tmp_path / "clip.mp4", images)
    Image.fromarray(images[0]).save(tmp_path / "clip.jpg")
    fewparts.pick_frames(tmp_path, tmp_path / "frames", 3)
    assert [source.path.name for source in fewparts.Video(tmp_path).sources] == ["clip.mp4"]
    assert run_cli("count", model_file, tmp_path, "--json").json["frames"] == len(images)
    for index in range(5):
        Image.fromarray(images[0]).save(tmp_path / f"frame{index}.bmp")
    with pytest.raises(fewparts.InputError, match="either the videos or the images"):
        fewparts.Video(tmp_path)


def test_pick_frames_uses_stills_and_time_points_beside_clip(images, tmp_path):
    save_video(tmp_path / "in/clip.mp4", images[:1] * 2)
    Image.fromarray(images[0]).save(tmp_path / "in/clip.jpg")
    Image.fromarray(images[1]).save(tmp_path / "in/still.png")
    save_stack(tmp_path / "in/series.ome.tif", [images[2], 255 - images[2]], "TYXS")
    names = {path.name for path in fewparts.pick_frames(tmp_path / "in", tmp_path / "out", 9)}
    assert {"still.png", "series.ome-frame000001.png", "series.ome-frame000002.png"} < names
    assert "clip.jpg" not in names
