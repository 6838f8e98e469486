"""Read paths, bytes, PIL images and arrays as 8-bit grayscale or RGB pixels."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from fewparts.errors import InputError
from fewparts.images.bit_depth import convert_to_uint8
from fewparts.images.channel_selection import (
    find_channel_index,
    format_channel_names,
    select_component,
)
from fewparts.images.errors import DecodeError, UnsupportedImageError
from fewparts.images.header import ImageHeader, Orientation
from fewparts.images.header_cache import borrow_headers
from fewparts.images.limits import MAX_IMAGE_PIXELS, PIXEL_LIMIT_MESSAGE, check_image_size
from fewparts.images.pillow import FORMATS, decode_pillow_image, read_pillow_header
from fewparts.images.references import (
    DEFAULT_READ_OPTIONS,
    ChannelKey,
    ImageReference,
    ReadOptions,
    ValueRange,
    make_reference,
)
from fewparts.images.signatures import SIGNATURE_BYTES, is_heif_signature
from fewparts.io.discovery import is_non_image_file
from fewparts.io.files import PathLike, check_readable
from fewparts.kernels.arrays import Array
from fewparts.utils.warning_log import logger
lazy from fewparts.images.tiff import read_tiff_headers

type ImageLike = PathLike | Image.Image | Array | bytes | bytearray

_TIFF_SUFFIXES = (
    *(".bif", ".btf", ".lsm", ".ndpi", ".ptif", ".qptiff", ".scn", ".stk", ".svs", ".tf2", ".tf8"),
    *(".tif", ".tiff"),
)
_HEIF_SUFFIXES = (".heic", ".heif", ".hif")  # Listed so that they are refused, and not overlooked.
IMAGE_SUFFIXES = frozenset(
    (
        *(".avif", ".bmp", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo"),
        *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".webp", *_TIFF_SUFFIXES, *_HEIF_SUFFIXES),
    )
)
_TIFF_BYTE_ORDER_MARKS = (b"II", b"MM")
CHANNEL_HINT = "choose with --channel"  # Part of the warning that no channel was selected.
_UNNAMED_IMAGE = "the image"  # Stands in for a file name in messages about in-memory images.


def is_image_file(path: Path) -> bool:
    """Return whether `path` is a supported image, judging by its suffix where it has one.

    A file without a suffix, or with one that does not start with a letter (`frame.001`), is
    identified by its header. Files with other suffixes are never opened: a camera's raw file or
    thumbnail may be readable, but would duplicate the image next to it.
    """
    if path.suffix[1:2].isalpha() or is_non_image_file(path):
        return path.suffix.lower() in IMAGE_SUFFIXES
    with contextlib.suppress(InputError), open_image(path, prefer_time=True):
        return True
    return False


def read_image(image: ImageLike, defaults: ReadOptions = DEFAULT_READ_OPTIONS) -> Array:
    """Read an image, apply its EXIF orientation and convert it to 8 bits.

    A Z stack is fused into one image. Of a file with several series, frames or channels, the first
    is read and a warning is logged, unless `image` or `defaults` selects one.

    Args:
        image: A path, a reference, a file's bytes, a PIL image or an array.
        defaults: The options that apply where `image` has none of its own, such as a model's.

    Returns:
        Contiguous uint8 pixels with shape (height, width) or (height, width, 3).

    Raises:
        InputError: The image is missing, damaged, too large or of an unsupported type, or it lacks
            the channel.
    """
    options = defaults
    if isinstance(image, os.PathLike):
        options = make_reference(image).options.with_defaults(defaults)
    return _convert_bit_depth(read_raw_image(image, defaults), options.value_range)


def read_raw_image(image: ImageLike, defaults: ReadOptions = DEFAULT_READ_OPTIONS) -> Array:
    """Return the pixels of `read_image` before their conversion to 8 bits."""
    if isinstance(image, np.ndarray):
        return _select_default_channel(_UNNAMED_IMAGE, image, defaults)
    if isinstance(image, Image.Image):
        return _read_pillow_image(image, defaults)
    if isinstance(image, bytes | bytearray):
        header = _read_headers(io.BytesIO(image), _UNNAMED_IMAGE, prefer_time=False)[0]
        return _read_referenced_frame(make_reference(_UNNAMED_IMAGE), header, defaults)
    if not isinstance(image, str | os.PathLike):
        raise InputError(
            f"the image is a {type(image).__name__}; pass a path, bytes, a PIL image or an array"
        )
    reference = make_reference(image)
    with open_image(reference, prefer_time=reference.frame_index is not None) as header:
        return _read_referenced_frame(reference, header, defaults)


def bind_read_options(image: ImageLike, options: ReadOptions) -> ImageLike:
    """Return an image that `read_image` reads with `options`, where it has none of its own.

    A path becomes a reference. An image in memory is converted at once.
    """
    if options == DEFAULT_READ_OPTIONS:
        return image
    if not isinstance(image, str | os.PathLike):
        return read_image(image, options)
    reference = make_reference(image)
    return replace(reference, options=reference.options.with_defaults(options))


def _read_pillow_image(image: Image.Image, defaults: ReadOptions) -> Array:
    filename = getattr(image, "filename", "")  # Only an image from `Image.open` has one.
    # Pillow would reduce 16-bit color to its high bytes, so reread the file if the image is still
    # undecoded (it has tiles) and at its first frame.
    if (
        image.format in ("PNG", "PPM", "TIFF")
        and getattr(image, "tile", None)
        and image.tell() == 0
        and os.path.isfile(filename)  # noqa: PTH113
    ):
        return read_raw_image(filename, defaults)
    name = filename or _UNNAMED_IMAGE
    with _report_decode_errors(name):
        pixels = decode_pillow_image(image)
    return _select_default_channel(name, pixels, defaults)


def _select_default_channel(name: object, pixels: Array, defaults: ReadOptions) -> Array:
    """Validate an image that is already decoded, and extract the channel of `defaults`."""
    color_pixels = _validate_pixels(name, pixels)
    channel = defaults.get_channel()
    if channel is None:
        return color_pixels
    return _validate_pixels(name, select_component(name, pixels, channel, is_default=True))


def _read_referenced_frame(
    reference: ImageReference, header: ImageHeader, defaults: ReadOptions
) -> Array:
    channel = reference.options.with_defaults(defaults).get_channel(header.channel_names)
    description = describe_unread_data(
        header,
        channel,
        first_frame_only=reference.frame_index is None,
        first_series_only=reference.series_index is None,
    )
    if description:
        _log_warning_once(f"{reference}: {description}")
    is_default = reference.options.channel is None
    return _read_raw_frame(reference, header, reference.frame_index or 0, channel, is_default)


def read_frame(
    name: object,
    header: ImageHeader,
    frame_index: int,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    defaults: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Array:
    """Read one frame of an open image file, in the format that `read_image` returns.

    Args:
        name: The file's name, for error messages.
        header: The result of `open_image`.
        frame_index: The frame, counted from 0.
        options: The user's options. If the file has no separate channels, their channel is one of
            the frame's color components.
        defaults: As in `read_image`.
    """
    merged = options.with_defaults(defaults)
    channel = merged.get_channel(header.channel_names)
    pixels = _read_raw_frame(name, header, frame_index, channel, options.channel is None)
    return _convert_bit_depth(pixels, merged.value_range)


def _read_raw_frame(
    name: object,
    header: ImageHeader,
    frame_index: int,
    channel: ChannelKey | None,
    is_default_channel: bool,
) -> Array:
    _check_index(name, "frame", frame_index, header.frame_count)
    channel_index = 0
    if channel is not None and header.channel_count > 1:
        channel_index = find_channel_index(
            name, channel, header.channel_count, header.channel_names
        )
    with _report_decode_errors(name):
        check_image_size(header.size, header.decoded_byte_count)
        pixels = header.decode(frame_index, channel_index)
    if channel is not None and header.channel_count == 1:
        pixels = select_component(
            name, pixels, channel, header.channel_names, is_default=is_default_channel
        )
    return _validate_pixels(name, pixels)


def _check_index(name: object, noun: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise InputError(f"{name}: it has no {noun} {index + 1}; choose 1 to {count}")


def read_label_image(path: Path) -> Array:
    """Read the stored values of a mask or label image, and apply its EXIF orientation.

    Returns:
        (height, width) integers, which are the indices of a palette image, or (height, width, 3)
        colors.

    Raises:
        InputError: The file is unreadable, is a stack, or has fractional values.
    """
    with open_image(path, prefer_time=True) as header:
        page_count = header.frame_count * header.plane_count * header.channel_count
        if page_count * header.series_count > 1:
            raise InputError(f"{path}: the label image is a stack; save one plane for each image")
        with _report_decode_errors(path):
            values = _validate_pixels(path, header.decode_stored())
    if values.dtype.kind in "iu":
        return values
    if not np.isfinite(values).all() or (values % 1).any():
        raise InputError(f"{path}: the label image has fractional values; save it with integers")
    return values.astype(np.int64)


def describe_unread_data(
    header: ImageHeader,
    channel: ChannelKey | None,
    first_frame_only: bool,
    first_series_only: bool = False,
) -> str | None:
    """Describe the parts of an image file that a reader skips, or return `None` if it reads all.

    Args:
        header: The result of `open_image`.
        channel: The channel that the user or the model chose, if any.
        first_frame_only: Whether the reader uses only the first frame.
        first_series_only: Whether the reader uses only the first series.
    """
    descriptions = list(header.unread_data)
    if header.channel_count > 1 and channel is None:
        names = f"{format_channel_names(header.channel_names)}: " if header.channel_names else ""
        descriptions.append(
            f"all but the first of {header.channel_count} channels ({names}{CHANNEL_HINT})"
        )
    if header.frame_count > 1 and first_frame_only:
        descriptions.append(f"all but the first of {header.frame_count} pages")
    if header.series_count > 1 and first_series_only:
        descriptions.append(f"all but the first of {header.series_count} series")
    return f"skipped {', and '.join(descriptions)}" if descriptions else None


@functools.lru_cache(maxsize=4096)
def _log_warning_once(message: str) -> None:
    """Log `message` unless it was logged before; training reads each image many times."""
    logger.warning("%s", message)


def read_size_and_orientation(path: PathLike) -> tuple[tuple[int, int], Orientation]:
    """Return an image file's stored (width, height) and the orientation `read_image` applies."""
    with open_image(path, prefer_time=True) as header:
        return header.size, header.orientation


@contextlib.contextmanager
def open_image(image: PathLike, *, prefer_time: bool = False) -> Iterator[ImageHeader]:
    """Open an image file, and yield the header of the series that `image` selects, or the first.

    See `open_image_series` for `prefer_time`.

    Raises:
        InputError: The file is missing, damaged, too large or not an image.
    """
    reference = make_reference(image)
    series_index = reference.series_index or 0
    with open_image_series(reference, prefer_time=prefer_time) as headers:
        _check_index(Path(reference), "series", series_index, len(headers))
        header = headers[series_index]
        with _report_decode_errors(reference):
            check_image_size(header.size, header.decoded_byte_count)
        yield header


@contextlib.contextmanager
def open_image_series(
    path: PathLike, *, prefer_time: bool = False
) -> Iterator[Sequence[ImageHeader]]:
    """Open an image file, and yield one header for each series, to be passed to `read_frame`.

    Args:
        path: The image file.
        prefer_time: Take the pages of a plain multi-page TIFF, and ImageJ's slices, as time points.
            Otherwise a few are decoded, to tell whether they are time points or Z planes.

    Raises:
        InputError: The file is missing, damaged or not an image.
    """
    path = Path(path)
    check_readable(path)
    with path.open("rb") as file:
        parse = functools.partial(_read_headers, name=path, prefer_time=prefer_time)
        if not file.peek(2).startswith(_TIFF_BYTE_ORDER_MARKS):
            yield parse(file)
            return
        with borrow_headers(file, parse, prefer_time) as headers:
            yield headers


def _read_headers(file: BinaryIO, name: object, *, prefer_time: bool) -> list[ImageHeader]:
    with _report_decode_errors(name):
        signature = file.read(SIGNATURE_BYTES)
        file.seek(0)
        if is_heif_signature(signature):
            raise UnsupportedImageError("HEIF (HEIC) is not supported; export it as JPEG or PNG")
        if signature.startswith(_TIFF_BYTE_ORDER_MARKS):
            return read_tiff_headers(file, prefer_time=prefer_time)
        return [read_pillow_header(file)]


@contextlib.contextmanager
def _report_decode_errors(name: object) -> Iterator[None]:
    """Convert the readers' exceptions to an `InputError` that names the file."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: {PIXEL_LIMIT_MESSAGE}") from error
    except UnsupportedImageError as error:
        raise InputError(f"{name}: {error}") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{name}: not an image, or a damaged one; save it as one of {', '.join(FORMATS)}"
        ) from error
    except (DecodeError, OSError) as error:
        raise InputError(
            f"{name}: the image is damaged ({error}); save or copy it again"
        ) from error


def _validate_pixels(name: object, pixels: Array) -> Array:
    """Check the shape and dtype of `pixels`, and drop any alpha channel."""
    shape = pixels.shape
    if pixels.ndim == 3 and 1 <= shape[2] <= 4:
        pixels = pixels[..., 0] if shape[2] < 3 else pixels[..., :3]
    elif pixels.ndim != 2:
        raise InputError(
            f"{name}: its shape is {shape}; pass (height, width) or (height, width, 3)"
        )
    if pixels.size == 0 or pixels.dtype.kind not in "buif":
        raise InputError(
            f"{name}: no pixels in an array of {shape} {pixels.dtype}; pass a non-empty array of "
            "real numbers"
        )
    if shape[0] * shape[1] > MAX_IMAGE_PIXELS:
        raise InputError(f"{name}: {PIXEL_LIMIT_MESSAGE}")
    return pixels


def _convert_bit_depth(pixels: Array, value_range: ValueRange | None) -> Array:
    if pixels.dtype != np.uint8:
        pixels = convert_to_uint8(pixels, value_range)
    return np.ascontiguousarray(pixels)
