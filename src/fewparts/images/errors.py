"""Separate a decoder's complaints about a file from bugs in this package."""

import contextlib
from collections.abc import Iterator

from PIL import Image, UnidentifiedImageError


class DecodeError(Exception):
    """An image file is damaged. The message gives the cause."""


class UnsupportedImageError(Exception):
    """An intact image is over a limit, or cannot be read. The message gives the remedy."""


@contextlib.contextmanager
def wrap_decoder_errors() -> Iterator[None]:
    """Convert any exception from a third-party decoder to `DecodeError`.

    Decoders report damage with exceptions of every type, including `TypeError` and `IndexError`.
    Enclose only the decoder's own calls, so that a bug in this package keeps its traceback. The
    two Pillow exceptions that have their own user-facing messages pass through.
    """
    try:
        yield
    except Image.DecompressionBombError, UnidentifiedImageError:
        raise
    except Exception as error:
        raise DecodeError(str(error)) from error
