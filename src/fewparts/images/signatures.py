"""Recognize image files by their first bytes."""

import re
from pathlib import Path

SIGNATURE_BYTES = 64  # Enough for the compatible brands of an ISO base media file.

_TIFF_PATTERN = re.compile(rb"II[*+]\0|MM\0[*+]")
_OTHER_IMAGE_PATTERN = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|P[1-6]\s+[#\d]"
    rb"|\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    re.DOTALL,
)
_AVIF_BRANDS = frozenset((b"avif", b"avis"))
_HEIF_BRANDS = frozenset((b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"))


def _parse_brands(signature: bytes) -> set[bytes]:
    """Return the major and compatible brands of an ISO base media file's `ftyp` box."""
    if signature[4:8] != b"ftyp":
        return set()
    box = signature[: int.from_bytes(signature[:4])]
    return {box[offset : offset + 4] for offset in (8, *range(16, len(box), 4))}


def is_heif_signature(signature: bytes) -> bool:
    """Return whether a file that starts with `signature` is a HEIF image other than AVIF."""
    brands = _parse_brands(signature)
    return bool(brands & _HEIF_BRANDS) and not brands & _AVIF_BRANDS


def _read_signature(path: Path) -> bytes:
    """Return the first bytes of a regular file, or none if it cannot be read."""
    if not path.is_file():  # Reading a pipe would consume its data.
        return b""
    try:
        with path.open("rb") as file:
            return file.read(SIGNATURE_BYTES)
    except OSError:
        return b""


def has_tiff_signature(path: Path) -> bool:
    """Return whether `path` starts like a TIFF or BigTIFF file, whatever its suffix."""
    return bool(_TIFF_PATTERN.match(_read_signature(path)))


def has_image_signature(path: Path) -> bool:
    """Return whether `path` starts like a supported image or a HEIF image, whatever its suffix."""
    signature = _read_signature(path)
    return bool(
        _TIFF_PATTERN.match(signature)
        or _OTHER_IMAGE_PATTERN.match(signature)
        or _parse_brands(signature) & (_AVIF_BRANDS | _HEIF_BRANDS)
    )
