import csv
import io

import numpy as np
import pytest
import tifffile
from helpers.cli import run_cli
from helpers.files import save_coco
from helpers.synthetic_images import generate_noise
from PIL import Image

import fewparts
from fewparts.images.reading import read_image


@pytest.mark.parametrize("pixel_type", ["uint8", "uint16", "float", "bool"])
def test_read_image_inverts_min_is_white_tiff(tmp_path, smooth_pixels, pixel_type):
    gray = smooth_pixels[..., 0]
    stored_pixels, expected = {
        "uint8": (~gray, gray),
        "uint16": (~(gray * np.uint16(257)), gray),
        "float": (1 - gray / 255, gray),
        "bool": (gray > 99, 255 * (gray <= 99)),
    }[pixel_type]
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, stored_pixels, photometric="miniswhite")
    np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("P", "tiff_lzw"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("1", "group4"), ("LA", None)],
)
def test_read_image_matches_pillow_on_tiff(tmp_path, smooth_pixels, mode, compression):
    path = tmp_path / "a.tif"
    Image.fromarray(smooth_pixels).convert(mode).save(path, compression=compression)
    with Image.open(path) as image:
        expected = np.asarray(image.convert("RGB"), int)
    assert np.abs(np.atleast_3d(read_image(path)) - expected).max() <= 2


def save_stack(path, stack, writer):
    """Write a multi-page TIFF, and return the seconds between frames that a reader should use."""
    if writer in ("imagej", "ome"):
        interval_key = "finterval" if writer == "imagej" else "TimeIncrement"
        tifffile.imwrite(path, stack, metadata={"axes": "TYX", interval_key: 2}, **{writer: True})
        return 2
    if writer == "pillow":
        first_image, *other_images = map(Image.fromarray, stack)
        first_image.save(path, save_all=True, append_images=other_images)
    elif writer == "appended":
        for index, page in enumerate(stack):
            tifffile.imwrite(path, page, append=True, compression="zlib" if index % 2 else None)
    else:
        tifffile.imwrite(path, stack)
    return 1 / 25  # The default frame rate.


@pytest.mark.parametrize("writer", ["pillow", "appended", "plain", "imagej", "ome"])
def test_multi_page_tiff_is_read_as_video(model, tmp_path, writer, caplog):
    stack = generate_noise(1, 5, 48, 64)
    path = tmp_path / "a.tif"
    interval_seconds = save_stack(path, stack, writer)
    moments = list(fewparts.watch(model, path))
    np.testing.assert_array_equal([moment.image for moment in moments], stack)
    assert moments[-1].seconds == pytest.approx(4 * interval_seconds)
    model.detect(path)
    assert "all but the first of 5 pages" in caplog.text


@pytest.mark.parametrize(("writer", "name"), [("imagej", "a.tif"), ("ome", "a.ome.tif")])
def test_hyperstack_reads_sharp_plane_of_selected_channel(model, tmp_path, writer, name):
    stack = generate_noise(2, 2, 4, 3, 48, 64)
    stack[:, [0, 1, 3]] //= 4
    path = tmp_path / name
    tifffile.imwrite(
        path, stack, metadata={"axes": "TZCYX"}, photometric="minisblack", **{writer: True}
    )
    video = fewparts.Video(path, channel=2)
    frames = [moment.image for moment in fewparts.watch(model, video)]
    np.testing.assert_array_equal(frames, stack[:, 2, 1])
    assert video.problems.lines == []
    with pytest.raises(fewparts.InputError, match="choose 1 to 3"):
        read_image(fewparts.Channel(path, 4))


@pytest.fixture
def gray_street_image(street_dataset):
    images, _ = street_dataset
    return np.asarray(Image.fromarray(images[0]).convert("L"))


@pytest.fixture
def two_channel_path(tmp_path, gray_street_image):
    """A TIFF whose first channel is black, and whose second shows vehicles."""
    path = tmp_path / "a.ome.tif"
    channels = np.stack([np.zeros_like(gray_street_image), gray_street_image])
    tifffile.imwrite(path, channels, metadata={"axes": "CYX"})
    return path


def count_csv_rows(text):
    return len(list(csv.DictReader(io.StringIO(text))))


def test_detect_command_warns_about_unread_channel(model_file, two_channel_path):
    result = run_cli("detect", model_file, two_channel_path)
    assert "--channel" in result.stderr
    assert count_csv_rows(result.stdout) == 0


def test_detect_command_reads_selected_channel(model_file, two_channel_path):
    result = run_cli("detect", model_file, two_channel_path, "--channel", 2)
    assert result.stderr == ""
    assert count_csv_rows(result.stdout) > 0


def test_read_labels_reads_selected_channel(street_dataset, two_channel_path, gray_street_image):
    images, labels = street_dataset
    label_path = save_coco(two_channel_path.parent, images[:1], labels[:1])
    label_path.write_text(label_path.read_text().replace("0.png", two_channel_path.name))
    assert "--channel" in fewparts.read_labels(label_path).problems[0]
    (annotated_image,) = fewparts.read_labels(label_path, channel=2).frames
    np.testing.assert_array_equal(read_image(annotated_image.image), gray_street_image)
