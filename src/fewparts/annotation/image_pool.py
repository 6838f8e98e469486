"""The images that can be labeled: the input image files, and frames sampled from input videos."""

import contextlib
import functools
import hashlib
import io
import math
import random
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from fewparts.annotation.schemas import ImageAnnotations, ImageSize
from fewparts.datasets.annotations import FIRST_IMAGE, ImagePosition
from fewparts.errors import InputError
from fewparts.evaluation.active_learning import compute_thumbnail, has_low_variance
from fewparts.images.reading import read_image
from fewparts.images.references import ChannelKey, ImageReference, ReadOptions
from fewparts.io.files import get_relative_path, write_file
from fewparts.kernels.arrays import Array
from fewparts.utils.warning_log import WarningLog
from fewparts.video.recording import Video
from fewparts.video.sampling import (
    compute_sample_times,
    encode_frame,
    measure_video_duration,
    sample_frames,
)

# Frames sampled from all videos together, by pass. The small first pass soon offers a choice.
_FRAME_COUNTS_BY_PASS = (20, 300)
_MIN_FRAME_INTERVAL_SECONDS = 0.2
# Time points that are offered from all TIFF time series together. Each offers at least one.
_MAX_STACK_FRAME_COUNT = 300
# Sampling stops when the encoded frames in memory reach this size.
_MAX_BUFFERED_BYTES = 400 << 20
# Image files among which the next image is selected. More give a better choice but load longer.
_MAX_THUMBNAIL_COUNT = 400
# Larger images are sent to the browser as JPEG, which is faster to encode than PNG.
_MAX_PNG_PIXELS = 500_000
# JPEG is limited to sides of 65,500 pixels, and a browser's drawing surfaces to this.
_MAX_BROWSER_SIDE_PIXELS = 32_767


class UnknownImageError(LookupError):
    """No image in the pool has the requested key."""


class _FileStatus(NamedTuple):
    """Changes whenever a file's content or permissions do. A missing file has all zeros."""

    changed_ns: int = 0
    modified_ns: int = 0
    size_bytes: int = 0


def _read_file_status(path: Path) -> _FileStatus:
    try:
        status = path.stat()
    except OSError:
        return _FileStatus()
    return _FileStatus(status.st_ctime_ns, status.st_mtime_ns, status.st_size)


@dataclass(eq=False)
class PoolImage:
    """An image that can be labeled.

    Attributes:
        name: The path relative to the label file's directory, and the suffix of `position`.
        file: The absolute path, and the image and channel to read.
        position: The series and time point, if the file has several.
        encoded_bytes: The content of a video frame or embedded image that may have no file yet.
        thumbnail: A small copy for selecting the next image, once it has been computed.
    """

    name: str
    file: ImageReference
    position: ImagePosition | None = None
    encoded_bytes: bytes | None = None
    thumbnail: Array | None = None
    _failed_status: _FileStatus | None = None

    @property
    def path(self) -> Path:
        """The absolute path of the file."""
        return Path(self.file)

    @property
    def is_unreadable(self) -> bool:
        """Whether the last attempt to decode the image failed, and its file is unchanged since."""
        return bool(self._failed_status) and self._failed_status == _read_file_status(self.path)

    @functools.cached_property
    def key(self) -> str:
        """The identifier that the page uses, so that the server never accepts a path from it."""
        return _hash_name(self.name)

    def load_pixels(self) -> Array:
        """Decode the image. The last few results are cached."""
        status = _read_file_status(self.path)  # Read first, because a copy may be in progress.
        try:
            pixels = _decode_image(self)
        except InputError:
            self._failed_status = status
            raise
        self._failed_status = None
        return pixels

    def load_thumbnail(self) -> Array:
        """Return the thumbnail, computing it on first use."""
        if self.thumbnail is None:
            self.thumbnail = compute_thumbnail(self.load_pixels())
        return self.thumbnail

    def write_file_if_missing(self) -> None:
        """Write an image that exists only in memory. A video frame needs this at its first edit."""
        if self.encoded_bytes and not self.path.exists():
            write_file(self.path, self.encoded_bytes)


@functools.lru_cache(maxsize=4)
def _decode_image(image: PoolImage) -> Array:
    if image.encoded_bytes:
        return read_image(Image.open(io.BytesIO(image.encoded_bytes)))
    return read_image(image.file)


def _hash_name(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]


class BrowserImage(NamedTuple):
    """An encoded image. `file_format` is "png" or "jpeg"."""

    content: bytes
    file_format: str


def encode_for_browser(pixels: Array) -> BrowserImage:
    """Encode the pixels that the model sees.

    The original file is not served, because a browser applies its own bit depth conversion and
    EXIF orientation. A side that is too long for a browser is shrunk, and the page stretches it.
    """
    image = Image.fromarray(pixels)
    if max(image.size) > _MAX_BROWSER_SIDE_PIXELS:
        width, height = (min(length, _MAX_BROWSER_SIDE_PIXELS) for length in image.size)
        image = image.resize((width, height), Image.Resampling.BOX)
    return _encode_image(image)


def _encode_image(image: Image.Image) -> BrowserImage:
    is_small = image.width * image.height <= _MAX_PNG_PIXELS
    file_format = "png" if is_small or max(image.size) > _MAX_BROWSER_SIDE_PIXELS else "jpeg"
    buffer = io.BytesIO()
    image.save(buffer, file_format, compress_level=1, quality=95, subsampling=0)
    return BrowserImage(buffer.getvalue(), file_format)


def measure_recording_size(videos: Sequence[Path]) -> ImageSize | None:
    """Return the size of the first frame that `fewparts count` reads, or None if there is none."""
    with contextlib.suppress(InputError):
        for source in Video(videos).sources if videos else ():
            with contextlib.suppress(InputError):
                for _, pixels in sample_frames(Path(source.name), [0], exact=False):
                    return pixels.shape[1], pixels.shape[0]
    return None


class ImagePool:
    """An append-only collection of images, which a background thread extends with video frames.

    Args:
        root_directory: The directory to which image names are relative.
        frame_directory: Where video frames and embedded images are saved.
        channel: The channel to read from each image file, or None for all.
        warnings: Receives the errors of unreadable files.
    """

    def __init__(
        self,
        root_directory: Path,
        frame_directory: Path,
        channel: ChannelKey | None,
        warnings: WarningLog,
    ) -> None:
        self.images: list[PoolImage] = []
        self.videos: list[Path] = []
        self._root_directory = root_directory
        self._frame_directory = frame_directory
        self._read_options = ReadOptions(channel)
        self._warnings = warnings
        self._images_by_key: dict[str, PoolImage] = {}
        self._get_directory_name = functools.cache(
            lambda directory: get_relative_path(directory.resolve(), root_directory)
        )
        self._buffered_bytes = 0
        self._missing_annotations: dict[str, ImageAnnotations] = {}
        self._recording_size: ImageSize | None = None

    def get_by_key(self, key: str) -> PoolImage:
        """Return the image with this `PoolImage.key`, or raise `UnknownImageError`."""
        if key not in self._images_by_key:
            raise UnknownImageError(key)
        return self._images_by_key[key]

    def find_by_name(self, name: str) -> PoolImage | None:
        """Return the image with this `PoolImage.name`, if there is one."""
        return self._images_by_key.get(_hash_name(name))

    def find_source_video(self, image: PoolImage) -> Path | None:
        """Return the input video from which `image` was sampled, if there is one."""
        prefix = Path(image.name).name.rpartition("-")[0]
        return next((path for path in self.videos if self._get_frame_prefix(path) == prefix), None)

    def add_image(
        self, path: Path, encoded_bytes: bytes | None = None, position: ImagePosition | None = None
    ) -> PoolImage:
        """Add an image unless it is in the pool, and return the pool's entry."""
        name = self._get_relative_name(path) + (position or FIRST_IMAGE).name_suffix
        reference = ImageReference(path.absolute(), self._read_options, *(position or ()))
        image = PoolImage(name, reference, position, encoded_bytes)
        if image.key not in self._images_by_key:
            self._images_by_key[image.key] = image
            self.images.append(image)
            self._buffered_bytes += len(encoded_bytes or b"")
        return self._images_by_key[image.key]

    def add_image_files(self, frame_counts_by_path: Mapping[Path, Sequence[int]]) -> None:
        """Add each series of each file. Of a time series, add evenly spaced time points.

        Args:
            frame_counts_by_path: The number of time points in each series of each file.
        """
        stack_frame_total = sum(
            count for counts in frame_counts_by_path.values() for count in counts if count > 1
        )
        frame_step = max(math.ceil(stack_frame_total / _MAX_STACK_FRAME_COUNT), 1)
        for path, frame_counts in frame_counts_by_path.items():
            if sum(frame_counts) == 1:
                self.add_image(path)
                continue
            for series_index, frame_count in enumerate(frame_counts):
                for frame_index in range(0, frame_count, frame_step):
                    self.add_image(path, position=ImagePosition(series_index, frame_index))

    def add_saved_images(self, annotations_by_name: Mapping[str, ImageAnnotations]) -> list[str]:
        """Add the images that have annotations, and return the names of those that are missing."""
        self._missing_annotations = {
            name: annotations
            for name, annotations in annotations_by_name.items()
            if not self.find_by_name(name)
        }
        self.restore_missing_images()
        return list(self._missing_annotations)

    def restore_missing_images(self) -> bool:
        """Add the images that `add_saved_images` did not find, and return whether any now exist."""
        missing_count = len(self._missing_annotations)
        for name, annotations in list(self._missing_annotations.items()):
            path = self._root_directory / annotations.get_file_name(name)
            if path.is_file():
                self.add_image(path, position=annotations.position)
                del self._missing_annotations[name]
        return len(self._missing_annotations) < missing_count

    def get_recording_size(self) -> ImageSize | None:
        """Return `measure_recording_size` of all videos, which is cached once it succeeds."""
        self._recording_size = self._recording_size or measure_recording_size(self.videos)
        return self._recording_size

    def add_embedded_image(self, stem: str, pixels: Array) -> PoolImage:
        """Add an image that was stored inside a label file."""
        content, file_format = _encode_image(Image.fromarray(pixels))
        digest = hashlib.sha256(content).hexdigest()[:8]
        return self.add_image(self._frame_directory / f"{stem}-{digest}.{file_format}", content)

    def add_videos(self, videos: Sequence[Path]) -> None:
        """Register videos for `sample_video_frames`. An empty pool gets one frame immediately.

        Raises:
            InputError: The pool is empty and no video can be read.
        """
        self.videos += videos
        for video in videos:
            if self.images:
                break
            if video == videos[-1]:
                self._add_video_frames(video, [0])
            else:
                with self._warn_on_input_error():
                    self._add_video_frames(video, [0])

    def sample_video_frames(self, stop_event: threading.Event) -> None:
        """Add frames at even intervals throughout the videos, until `stop_event` is set."""
        durations: dict[Path, float] = {}
        for video in self.videos:
            durations[video] = 0
            with self._warn_on_input_error():
                durations[video] = measure_video_duration(video) or 0
        sampled_times = {video: list[float]() for video in durations}
        for frame_count in _FRAME_COUNTS_BY_PASS:
            interval = max(sum(durations.values()) / frame_count, _MIN_FRAME_INTERVAL_SECONDS)
            for video, duration in durations.items():
                all_timestamps = [
                    timestamp
                    for timestamp in (compute_sample_times(duration, interval) if duration else ())
                    if _is_separate_time(timestamp, sampled_times[video])
                ]
                sampled_times[video] += all_timestamps
                timestamps = (
                    timestamp
                    for timestamp in all_timestamps
                    if not stop_event.is_set() and self._buffered_bytes < _MAX_BUFFERED_BYTES
                )
                with self._warn_on_input_error():
                    self._add_video_frames(video, timestamps)

    def load_thumbnails(self, stop_event: threading.Event) -> None:
        """Compute thumbnails for a random sample of the images, until `stop_event` is set."""
        pending = [image for image in self.images if image.thumbnail is None]
        for image in random.Random(0).sample(pending, min(len(pending), _MAX_THUMBNAIL_COUNT)):
            if stop_event.is_set():
                return
            with self._warn_on_input_error():
                image.load_thumbnail()

    def _get_relative_name(self, path: Path) -> str:
        """Resolve only the directory, so that a symbolic link keeps its own file name."""
        return f"{self._get_directory_name(path.parent)}/{path.name}".removeprefix("./")

    def _get_frame_prefix(self, video: Path) -> str:
        """Include a hash of the path, since videos in different directories may share a name."""
        return f"{video.stem}-{_hash_name(self._get_relative_name(video))[:4]}"

    def _add_video_frames(self, video: Path, timestamps: Iterable[float]) -> None:
        """Add the frames near `timestamps` (seconds). Skip blank ones unless the pool is empty."""
        for timestamp, pixels in sample_frames(video, timestamps, exact=False):
            thumbnail = compute_thumbnail(read_image(pixels))
            if self.images and has_low_variance(thumbnail):
                continue
            file_name, content = encode_frame(self._get_frame_prefix(video), timestamp, pixels)
            path = self._frame_directory / file_name
            image = self.add_image(path, None if path.exists() else content)
            image.thumbnail = thumbnail

    @contextlib.contextmanager
    def _warn_on_input_error(self) -> Iterator[None]:
        """Log an unreadable file once and continue, so that the other files can be labeled."""
        try:
            yield
        except InputError as error:
            if str(error) not in self._warnings.lines:
                self._warnings.log_skipped_input(error)


def _is_separate_time(timestamp: float, earlier_timestamps: Sequence[float]) -> bool:
    """Return whether `timestamp` is at least the minimum interval from those of earlier passes."""
    return all(
        round(abs(timestamp - earlier), 3) >= _MIN_FRAME_INTERVAL_SECONDS
        for earlier in earlier_timestamps
    )
