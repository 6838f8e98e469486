"""Read JPEG, PNG and the other formats that Pillow opens."""

import functools
import os
import re
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image
lazy import imagecodecs

from fewparts.images.errors import DecodeError, wrap_decoder_errors
from fewparts.images.header import (
    EXIF_ORIENTATIONS,
    IDENTITY_ORIENTATION,
    ImageHeader,
    Orientation,
    apply_orientation,
)
from fewparts.images.limits import MAX_IMAGE_PIXELS
from fewparts.kernels.arrays import Array

FORMATS = ("JPEG", "PNG", "BMP", "PPM", "WEBP", "AVIF", "GIF", "JPEG2000", "TIFF")
_PNG_ORIENTATION_PATTERN = re.compile(rb"eXIf|Raw profile type exif|XML:com\.adobe\.xmp")
# Length of the end of a PNG file that is searched for metadata stored after the pixel data.
_PNG_TAIL_BYTES = 1 << 18


def read_pillow_header(file: BinaryIO) -> ImageHeader:
    """Parse an image file's header without decoding its pixels.

    Raises:
        Image.DecompressionBombError: The image has more than `MAX_IMAGE_PIXELS` pixels.
        UnidentifiedImageError: The file is in none of `FORMATS`.
        DecodeError: The file is damaged.
    """
    with wrap_decoder_errors():
        image = Image.open(file, formats=FORMATS)
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
    decode_high_bit_depth = _select_high_bit_depth_decoder(image, file)
    orientation = (
        IDENTITY_ORIENTATION
        if _is_png_without_orientation(image, file)
        else _read_orientation(image)
    )
    with wrap_decoder_errors():
        # A phone's JPEG (MPO) has extra frames too, but they are previews and depth maps.
        is_animated = image.format != "MPO" and getattr(image, "is_animated", False)

    def decode_pixels(frame_index: int, channel_index: int) -> Array:
        file.seek(0)
        pixels = decode_high_bit_depth() if decode_high_bit_depth else _convert_to_array(image)
        return apply_orientation(pixels, orientation)

    def decode_stored() -> Array:
        if image.mode != "P":
            return decode_pixels(0, 0)
        with wrap_decoder_errors():
            indices = np.asarray(image)
        return apply_orientation(indices, orientation)

    unread_data = ("its animation after the first frame",) if is_animated else ()
    return ImageHeader(
        size=image.size,
        orientation=orientation,
        decode=decode_pixels,
        decode_stored=decode_stored,
        unread_data=unread_data,
    )


def decode_pillow_image(image: Image.Image) -> Array:
    """Return the pixels of a PIL image, with its EXIF orientation applied."""
    with wrap_decoder_errors():
        image.load()  # For a TIFF, loading applies the orientation and removes the tag.
    return apply_orientation(_convert_to_array(image), _read_orientation(image))


def _is_png_without_orientation(image: Image.Image, file: BinaryIO) -> bool:
    """Rule out an orientation tag cheaply; Pillow would decode the whole PNG to look for one."""
    if image.format != "PNG" or image.info.keys() & {"exif", "Raw profile type exif", "xmp"}:
        return False
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(file_size - _PNG_TAIL_BYTES, 0))
    return not _PNG_ORIENTATION_PATTERN.search(file.read())


def _read_orientation(image: Image.Image) -> Orientation:
    with wrap_decoder_errors():
        tag_value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return EXIF_ORIENTATIONS.get(tag_value, IDENTITY_ORIENTATION)


def _convert_to_array(image: Image.Image) -> Array:
    """Decode to grayscale, RGB or RGBA, keeping 16-bit, 32-bit and float values."""
    if image.mode in ("L", "RGB", "RGBA", "I", "F") or image.mode.startswith("I;16"):
        target_mode = None
    else:
        target_mode = {"1": "L", "LA": "L", "P": "RGBA"}.get(image.mode, "RGB")
    with wrap_decoder_errors():
        return np.asarray(image.convert(target_mode) if target_mode else image)


def _select_high_bit_depth_decoder(
    image: Image.Image, file: BinaryIO
) -> Callable[[], Array] | None:
    """Return another decoder if Pillow would keep only the high byte of each value."""
    if image.format not in ("PNG", "PPM", "JPEG2000", "AVIF"):
        return None
    codec, _, data_offset, codec_arguments = (image.tile or [(None,) * 4])[0]  # type: ignore[attr-defined]
    if image.format == "PPM":
        if codec == "raw" or image.mode == "1":
            return None
        _, max_value = codec_arguments
        if max_value <= 255:
            return None
        return functools.partial(_decode_netpbm, image, file, data_offset, is_binary=codec == "ppm")
    if (
        image.format == "AVIF"
        or (image.format == "JPEG2000" and image.mode in ("RGB", "RGBA", "LA"))
        or codec_arguments in ("RGB;16B", "RGBA;16B", "LA;16B")
    ):
        return functools.partial(_decode_with_imagecodecs, image.format, file)
    return None


def _decode_with_imagecodecs(file_format: str, file: BinaryIO) -> Array:
    data = file.read()
    with wrap_decoder_errors():
        if file_format == "AVIF":
            return imagecodecs.avif_decode(data, index=0)
        if file_format == "PNG":
            return imagecodecs.png_decode(data)
        return imagecodecs.jpeg2k_decode(data)


def _decode_netpbm(
    image: Image.Image, file: BinaryIO, data_offset: int, *, is_binary: bool
) -> Array:
    """Read the 16-bit values at `data_offset`, stored as big-endian words or as decimal text."""
    file.seek(data_offset)
    value_count = image.width * image.height * len(image.mode)
    data = file.read(2 * value_count if is_binary else -1)
    try:
        values = np.frombuffer(data, ">u2") if is_binary else np.fromstring(data, "u2", sep=" ")
    except ValueError as error:
        raise DecodeError(str(error)) from error
    if len(values) < value_count:
        raise DecodeError(f"it has {len(values)} of {value_count} values")
    return values[:value_count].astype(np.uint16).reshape(image.height, image.width, -1)
