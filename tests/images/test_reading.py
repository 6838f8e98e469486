import io
import struct
import zlib
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers.synthetic_images import generate_noise
from PIL import ExifTags, Image, ImageOps

from fewparts import InputError
from fewparts.images.header import Orientation
from fewparts.images.reading import (
    open_image,
    read_frame,
    read_image,
    read_label_image,
    read_size_and_orientation,
)

PIXELS = generate_noise(0, 12, 20, 3)


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def make_png_chunk(chunk_type, payload):
    checksum = zlib.crc32(chunk_type + payload)
    return struct.pack(">I", len(payload)) + chunk_type + payload + struct.pack(">I", checksum)


@pytest.mark.parametrize(
    ("name", "file_format"),
    [
        ("a.png", "PNG"),
        ("a.BMP", "BMP"),
        ("a.tif", "TIFF"),
        ("a.ppm", "PPM"),
        ("a.webp", "WEBP"),
        ("wrong suffix.jpg", "PNG"),
    ],
)
def test_read_image_round_trips_lossless_formats(tmp_path, name, file_format):
    Image.fromarray(PIXELS).save(tmp_path / name, file_format, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / name), PIXELS)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("P", "png"),
        ("RGBA", "png"),
        ("LA", "png"),
        ("1", "png"),
        ("CMYK", "tif"),
        ("CMYK", "jpg"),
        ("L", "pgm"),
    ],
)
def test_read_image_converts_mode_to_grayscale_or_rgb(tmp_path, mode, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(PIXELS).convert(mode).save(path)
    with Image.open(path) as image:
        expected = np.asarray(image.convert("RGB"))
    assert (np.atleast_3d(read_image(path)) == expected).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_read_image_applies_exif_orientation(tmp_path, orientation, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(PIXELS).save(path, exif=make_exif(orientation))
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(image))
    stored_size, _ = read_size_and_orientation(path)
    assert stored_size == (20, 12)


def test_read_image_finds_png_orientation_after_pixel_data(tmp_path, smooth_pixels):
    data = imagecodecs.png_encode(smooth_pixels)
    exif_chunk = make_png_chunk(b"eXIf", make_exif(6).tobytes().removeprefix(b"Exif\0\0"))
    path = tmp_path / "a.png"
    path.write_bytes(data[:-12] + exif_chunk + data[-12:])  # The last 12 bytes are the end chunk.
    expected_orientation = Orientation(transpose=True, flip_columns=True)
    assert read_size_and_orientation(path) == ((64, 48), expected_orientation)
    np.testing.assert_array_equal(read_image(path), np.rot90(smooth_pixels, -1))


def encode_tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def encode_text_ppm(pixels):
    return b"P3 64 48 65535\n" + " ".join(map(str, pixels.ravel())).encode()


HIGH_BIT_DEPTH_ENCODERS = {
    "png": imagecodecs.png_encode,
    "rgba.png": lambda pixels: imagecodecs.png_encode(np.dstack([pixels, pixels[..., 0]])),
    "ppm": lambda pixels: b"P6 64 48 65535\n" + pixels.astype(">u2").tobytes(),
    "4095.ppm": lambda pixels: b"P6\n# camera\n64 48\n4095\n" + pixels.astype(">u2").tobytes(),
    "text.ppm": encode_text_ppm,
    "jp2": lambda pixels: imagecodecs.jpeg2k_encode(pixels, reversible=True),
    "avif": lambda pixels: imagecodecs.avif_encode(pixels, 100, bitspersample=12),
    "lzw.tif": lambda pixels: encode_tiff(pixels, compression="lzw", predictor=True),
    "big-endian.tif": lambda pixels: encode_tiff(pixels, byteorder=">"),
    "planar.tif": lambda pixels: encode_tiff(
        pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "float.tif": lambda pixels: encode_tiff(
        pixels.astype(np.float32), compression="zlib", predictor=True, photometric="rgb"
    ),
    "double.tif": lambda pixels: encode_tiff(
        pixels.astype(np.float64), compression="lzw", photometric="rgb"
    ),
    "untagged-rgb.tif": lambda pixels: encode_tiff(
        pixels, photometric="minisblack", planarconfig="contig"
    ),
}


@pytest.fixture
def twelve_bit_pixels(smooth_pixels):
    return smooth_pixels.astype(np.uint16) * 16


@pytest.mark.parametrize("suffix", HIGH_BIT_DEPTH_ENCODERS)
def test_read_image_preserves_low_bits_of_color_file(tmp_path, suffix, twelve_bit_pixels):
    data = HIGH_BIT_DEPTH_ENCODERS[suffix](twelve_bit_pixels)
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(data)
    expected = read_image(twelve_bit_pixels)
    np.testing.assert_array_equal(read_image(path), expected)
    np.testing.assert_array_equal(read_image(data), expected)


def test_read_image_preserves_low_bits_of_undecoded_pil_image(tmp_path, twelve_bit_pixels):
    path = tmp_path / "a.png"
    path.write_bytes(imagecodecs.png_encode(twelve_bit_pixels))
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(image), read_image(twelve_bit_pixels))


def test_detect_accepts_read_only_strided_array(model, sample_image):
    stretched_image = np.repeat(sample_image, 2, axis=1)
    stretched_image.flags.writeable = False
    np.testing.assert_array_equal(
        model.detect(stretched_image[:, ::2]).xyxy, model.detect(sample_image).xyxy
    )


def test_detect_leaves_input_array_unchanged(model, sample_image):
    pixels = sample_image.copy()
    model.detect(pixels)
    assert pixels.flags.writeable
    np.testing.assert_array_equal(pixels, sample_image)


@pytest.mark.filterwarnings("ignore")
def test_read_image_rejects_decompression_bomb_from_header(tmp_path):
    path = tmp_path / "bomb.png"
    Image.new("L", (1, 1)).save(path)
    data = path.read_bytes()
    header_chunk = make_png_chunk(b"IHDR", struct.pack(">II", 13_000, 13_000) + data[24:29])
    path.write_bytes(data[:8] + header_chunk + data[33:])
    with pytest.raises(InputError, match=r"bomb.png: over the limit"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp"])
@pytest.mark.filterwarnings("ignore")
def test_read_image_returns_pixels_or_input_error_for_corrupted_file(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(PIXELS).save(path)
    original_bytes = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    error_messages = []
    for trial_index in range(40):
        length = len(original_bytes) if trial_index % 2 else rng.integers(len(original_bytes))
        corrupted_bytes = original_bytes[:length].copy()
        offsets = rng.integers(0, 160, 3) if length else []
        np.put(corrupted_bytes, offsets, rng.integers(0, 256, 3), mode="wrap")
        path.write_bytes(corrupted_bytes.tobytes())
        try:
            assert read_image(path).dtype == np.uint8
        except InputError as error:
            error_messages.append(str(error))
    assert len(error_messages) > 5
    assert [message for message in error_messages if not message.startswith(str(path))] == []


def test_read_image_rejects_truncated_16_bit_ppm(twelve_bit_pixels):
    data = b"P6 64 48 65535\n" + twelve_bit_pixels[..., :2].astype(">u2").tobytes()
    with pytest.raises(InputError, match="it has 6144 of 9216 values"):
        read_image(data)


def test_read_image_chains_decoder_exception(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(PIXELS).save(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="the image is damaged") as raised:
        read_image(path)
    assert isinstance(raised.value.__cause__.__cause__, OSError)


def test_read_frame_does_not_report_programming_error_as_damage(tmp_path):
    def decode_with_bug(frame_index, channel_index):
        raise AttributeError("renamed")

    path = tmp_path / "a.png"
    Image.fromarray(PIXELS).save(path)
    with open_image(path) as header, pytest.raises(AttributeError, match="renamed"):
        read_frame(path, replace(header, decode=decode_with_bug), 0)


@pytest.mark.parametrize("brands", [b"heic\0\0\0\0mif1heic", b"mif1\0\0\0\0mif1heix"])
def test_read_image_rejects_heif_by_name(tmp_path, brands):
    path = tmp_path / "a.jpg"
    path.write_bytes(b"\0\0\0\x18ftyp" + brands + bytes(100))
    with pytest.raises(InputError, match=r"a.jpg: HEIF .* export it as JPEG"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("has_palette", [False, True])
def test_read_label_image_returns_stored_integers(tmp_path, suffix, has_palette):
    labels = PIXELS[..., 0] if has_palette else PIXELS[..., 0] * np.uint16(100)
    image = Image.fromarray(labels)
    if has_palette:
        image.putpalette(bytes(range(256))[::-1] * 3)
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_label_image(tmp_path / f"a.{suffix}"), labels)
