"""Decide from a file's content whether it is an image, several images, a time series or a video.

Every command uses `identify_file`, so all of them treat a file alike. A suffix matters only where
the content cannot decide: for a damaged file, and for copies and previews of other files.
"""

import contextlib
import functools
from enum import StrEnum, auto
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fewparts.errors import InputError
from fewparts.images.reading import IMAGE_SUFFIXES, open_image_series
from fewparts.images.signatures import has_image_signature, has_tiff_signature
from fewparts.io.discovery import is_non_image_file
from fewparts.io.files import check_readable, get_file_version
from fewparts.video.decoding import decode_frames, import_av, open_video_stream

_MOTION_JPEG_SUFFIXES = (".mjpeg", ".mjpg")
_VIDEO_SUFFIXES = (
    *(".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc"),
    *(".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv"),
    *(".ts", ".vob", ".webm", ".wmv", ".y4m", *_MOTION_JPEG_SUFFIXES),
)
# These can be decoded, but they duplicate other files: previews, playlists, backups and partial
# copies. They are read only if they are named.
_DUPLICATE_SUFFIXES = (
    *(".bak", ".crdownload", ".ffconcat", ".lrf", ".lrv", ".m3u", ".m3u8", ".mpd", ".msk"),
    *(".old", ".orig", ".ovr", ".part", ".thm", ".tmp"),
)
_BACKUP_NAME_ENDINGS = ("~", "_original")  # From editors and from ExifTool.
# These are TIFF or MP4 containers, in which a decoder finds a thumbnail and not the photograph.
_CAMERA_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".dng", ".erf", ".gpr", ".iiq", ".nef", ".nrw", ".orf"),
    *(".pef", ".raf", ".rw2", ".sr2", ".srw"),
)
_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")  # FFmpeg's decoders that render text as video.
# At or below this probe score, FFmpeg's choice of a file's format is a guess.
_UNRELIABLE_PROBE_SCORE = 25
_PREFIX_BYTES = 4096
_JPEG_SIGNATURE = b"\xff\xd8"
_MAX_CACHED_FILES = 1 << 16


class FileType(StrEnum):
    """What an input file holds."""

    IMAGE = auto()  # One still image, which may have several channels and focal planes.
    IMAGE_SET = auto()  # Several series, each a still image or a time series.
    IMAGE_STACK = auto()  # A time series in a TIFF file.
    VIDEO = auto()
    UNSUPPORTED = auto()


class FileInfo(NamedTuple):
    """The result of `identify_file`.

    Attributes:
        file_type: What the file holds. A damaged image or video has its usual type, and raises
            `InputError` when it is read.
        frame_counts: The number of time points in each series of an image file.
        refusal: For `FileType.UNSUPPORTED`, the message that names the file and the remedy.
    """

    file_type: FileType
    frame_counts: tuple[int, ...] = (1,)
    refusal: str | None = None

    @property
    def series_count(self) -> int:
        """The number of independent images or time series in the file."""
        return len(self.frame_counts)

    @property
    def error(self) -> InputError | None:
        """`refusal` as an exception."""
        return InputError(self.refusal) if self.refusal else None


def identify_file(path: Path, *, prefer_time: bool = False) -> FileInfo:
    """Determine what the file at `path` holds. The result is cached until the file changes.

    Args:
        path: The file, which may be missing or damaged.
        prefer_time: Whether TIFF pages that may be focal planes or time points are time points,
            because the user gave a frame rate.
    """
    try:
        status = path.stat()
    except OSError:
        return _identify_content(path, prefer_time)
    return _identify_version(path, prefer_time, get_file_version(status))


def is_video_file(path: Path) -> bool:
    """Return whether a search of `path`'s directory takes it as a video."""
    return is_media_file(path) and identify_file(path).file_type is FileType.VIDEO


def is_media_file(path: Path) -> bool:
    """Return whether a search of `path`'s directory takes it as an image or a video."""
    is_duplicate = path.suffix.lower() in _DUPLICATE_SUFFIXES
    if is_duplicate or path.name.endswith(_BACKUP_NAME_ENDINGS) or is_non_image_file(path):
        return False
    return identify_file(path).file_type is not FileType.UNSUPPORTED


@functools.lru_cache(maxsize=_MAX_CACHED_FILES)
def _identify_version(path: Path, prefer_time: bool, version: tuple[int, ...]) -> FileInfo:
    """Call `_identify_content`. `version` is only a part of the cache key."""
    return _identify_content(path, prefer_time)


def _identify_content(path: Path, prefer_time: bool) -> FileInfo:
    suffix = path.suffix.lower()
    try:
        check_readable(path)
    except InputError as error:
        return _identify_by_suffix(suffix, str(error))
    if suffix in _CAMERA_RAW_SUFFIXES:
        refusal = f"{path}: camera raw files are not supported; export it as TIFF or JPEG"
        return FileInfo(FileType.UNSUPPORTED, refusal=refusal)
    if suffix not in _MOTION_JPEG_SUFFIXES and has_image_signature(path):
        return _identify_image_content(path, prefer_time)
    if suffix in _VIDEO_SUFFIXES or _has_video_frames(path):
        return FileInfo(FileType.VIDEO)
    refusal = f"{path}: not an image and not a video, or a damaged one; pass an image or a video"
    try:
        import_av()
    except InputError as error:
        refusal = f"{path}: not an image, and {error}"
    return _identify_by_suffix(suffix, refusal)


def _identify_by_suffix(suffix: str, refusal: str) -> FileInfo:
    """Give an unreadable file the type that its suffix claims, so that it keeps its position."""
    if suffix in IMAGE_SUFFIXES:
        return FileInfo(FileType.IMAGE)
    if suffix in _VIDEO_SUFFIXES:
        return FileInfo(FileType.VIDEO)
    return FileInfo(FileType.UNSUPPORTED, refusal=refusal)


def _identify_image_content(path: Path, prefer_time: bool) -> FileInfo:
    """Identify a file that starts with the signature of an image format."""
    if has_tiff_signature(path):
        with (
            contextlib.suppress(InputError),
            open_image_series(path, prefer_time=prefer_time) as headers,
        ):
            frame_counts = tuple(header.frame_count for header in headers)
            if len(frame_counts) > 1:
                return FileInfo(FileType.IMAGE_SET, frame_counts)
            if frame_counts[0] > 1:
                return FileInfo(FileType.IMAGE_STACK, frame_counts)
    elif _may_be_animated(path) and _has_video_frames(path, min_probe_score=0):
        return FileInfo(FileType.VIDEO)
    return FileInfo(FileType.IMAGE)


def _may_be_animated(path: Path) -> bool:
    """Return whether the image file at `path` can be a sequence of frames."""
    with path.open("rb", buffering=0) as file:
        prefix = file.read(_PREFIX_BYTES)
    if prefix.startswith(_JPEG_SIGNATURE):
        # Motion JPEG is concatenated JPEG files. So is a photograph with a preview or a gain map.
        return path.suffix.lower() not in IMAGE_SUFFIXES
    if prefix.startswith(b"\x89PNG"):
        return b"acTL" in prefix.partition(b"IDAT")[0]
    return prefix.startswith(b"GIF8")


def _has_video_frames(path: Path, min_probe_score: int = _UNRELIABLE_PROBE_SCORE + 1) -> bool:
    """Return whether FFmpeg recognizes the format of `path` and decodes two frames of it."""
    with contextlib.suppress(InputError), open_video_stream(path, str(path)) as stream:
        is_text = stream.codec_context.name in _TEXT_CODECS
        if not is_text and stream.container.probe_score >= min_probe_score:
            return len(list(islice(decode_frames(stream), 2))) == 2
    return False
