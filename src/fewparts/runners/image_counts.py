"""Count and measure the objects in independent images, without tracking."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, groupby
from typing import Any, NamedTuple

import numpy as np

from fewparts.detections import Detections, drop_secondary_classes
from fewparts.errors import InputError
from fewparts.io.files import PathLike
from fewparts.kernels.arrays import Array
from fewparts.model import Model, ScaleLike
from fewparts.ops.boxes import get_box_sizes
from fewparts.runners.image_quality import StillImageJob
from fewparts.runners.scheduling import ExecutionOptions, detect_sources, skip_on_error
from fewparts.utils.coordinates import parse_roi
from fewparts.utils.text import format_count
from fewparts.utils.warning_log import NO_INPUT_READ_MESSAGE, WarningLog
from fewparts.video.borders import find_truncated_boxes
from fewparts.video.file_types import FileType
from fewparts.video.records import DescribedFrame, Source
from fewparts.video.source_discovery import find_sources
from fewparts.video.sources import FileSource, IterableSource, SourceOptions, is_single_image

_PIXEL_UNIT = "px"
_BLANK = "blank"
_UNREADABLE = "unreadable"
# An iterator of paths may be endless, so it is processed in batches of this size.
_PATHS_PER_BATCH = 256
# A run warns if at least this fraction of its counted images is unfamiliar. Of test images from the
# same source as the training images, up to 3 % are.
_MIN_UNFAMILIAR_FRACTION = 0.05
_MAX_EXAMPLE_NAMES = 3


class ImageCount(NamedTuple):
    """The objects in one image.

    Attributes:
        image: The file's path, followed by `#` and the series number if the file has several. For
            an array, or a frame of a time series or video, it is the source's name followed by the
            frame number.
        counts: The number of objects of each class, including classes with none. Every value is
            None if the image is blank or unreadable.
        found: The detections, one per object.
        sizes: Each object's width and height, (n, 2), in `unit`.
        cut: Whether each object touches the border of the image or of `roi`, bool (n,). Its size
            may then be too small.
        unit: `µm` if the file states its pixel size, and otherwise `px`. It is None if
            `pixel_size` was passed, whose unit then applies.
        problem: Why the image has no counts, `blank` or `unreadable`; otherwise None.
        is_unfamiliar: Whether the image is unlike the training images, so that its counts may be
            wrong. It is False for an image without counts.
    """

    image: str
    counts: dict[str, int | None]
    found: Detections
    sizes: Array
    cut: Array
    unit: str | None = None
    problem: str | None = None
    is_unfamiliar: bool = False


class _Calibration(NamedTuple):
    """The width and height of a pixel, and their unit as in `ImageCount.unit`."""

    pixel_size: tuple[float, float]
    unit: str | None


@dataclass
class _UnfamiliarImageTally:
    """Counts the unfamiliar images of a run, in constant memory."""

    image_count: int = 0
    unfamiliar_count: int = 0
    example_names: list[str] = field(default_factory=list)

    def add_result(self, result: ImageCount) -> None:
        if result.problem is None:
            self.image_count += 1
        if result.is_unfamiliar:
            self.unfamiliar_count += 1
            if len(self.example_names) < _MAX_EXAMPLE_NAMES:
                self.example_names.append(result.image)

    def log_warning(self, warning_log: WarningLog) -> None:
        """Log one line, unless too few of the images are unfamiliar."""
        if self.unfamiliar_count < max(_MIN_UNFAMILIAR_FRACTION * self.image_count, 1):
            return
        verb = "is" if self.unfamiliar_count == 1 else "are"
        prefix = "such as " if self.unfamiliar_count > len(self.example_names) else ""
        warning_log.log_warning(
            f"{self.unfamiliar_count:,} of {format_count(self.image_count, 'image')} {verb} unlike "
            f"the training images ({prefix}{', '.join(self.example_names)}), so the counts may be "
            "wrong; label some images like these, and train again"
        )


def count_images(
    model: Model,
    images: PathLike | Iterable[Any],
    min_confidence: float | None = None,
    *,
    pixel_size: float | None = None,
    roi: Any = None,
    scale: ScaleLike = "auto",
    channel: int | str | None = None,
    threads: int | None = None,
    cluster: str | None = None,
    fresh: bool = False,
    problems: WarningLog | None = None,
) -> Iterator[ImageCount]:
    """Count and measure the objects in each image, without tracking.

    Args:
        model: A detector.
        images: A file or directory, a sequence of those, or an iterable of images.
        min_confidence: The lowest confidence to count. The default is `model.threshold`.
        pixel_size: The side of a pixel, in the unit that `ImageCount.sizes` should have. The
            default is each file's own pixel size, if it states one.
        roi: The only region to scan, as (x1, y1, x2, y2) in pixels.
        scale: As in `Model.detect`.
        channel: Of image files, read only this channel: its name, or its number from 1. The default
            is `model.channel`.
        threads: The number of threads. The default is all cores.
        cluster: The address of a Dask scheduler whose workers see the files at the same paths.
        fresh: Whether to ignore the cached detections of earlier runs.
        problems: Receives a warning for each image that is blank or unreadable. After the last
            image, it receives one if at least 5% of the images are unlike the training images.

    Yields:
        One `ImageCount` per image, in order.

    Raises:
        InputError: If `model` is a classifier, an option is invalid, or no image can be read.
    """
    if pixel_size is not None and not 0 < pixel_size < np.inf:
        raise InputError(f"pixel_size must be a finite number above zero, got {pixel_size}")
    job = StillImageJob(
        model=model,
        min_confidence=model.resolve_confidence_threshold(min_confidence),
        scale=scale,
        roi=parse_roi(roi),
    )
    warning_log = problems or WarningLog()
    options = ExecutionOptions(thread_count=threads, cluster_address=cluster, use_cache=not fresh)
    # Results are held back until one image has been read, since the run is an error otherwise.
    pending_results: list[ImageCount] = []
    has_readable_image = False
    unfamiliar_tally = _UnfamiliarImageTally()
    batches = _iter_source_batches(images, SourceOptions(channel=channel), warning_log)
    for batch_index, sources in enumerate(batches):
        for source, frames in detect_sources(job, sources, warning_log, options):
            # `detect_sources` raises for a single source, which suits only the sole input.
            readable_frames = skip_on_error(frames, warning_log) if batch_index else frames
            for result in _count_source(job, source, readable_frames, pixel_size, warning_log):
                unfamiliar_tally.add_result(result)
                pending_results.append(result)
                has_readable_image |= result.problem != _UNREADABLE
                if has_readable_image:
                    yield from pending_results
                    pending_results.clear()
    if pending_results:
        raise InputError(NO_INPUT_READ_MESSAGE)
    unfamiliar_tally.log_warning(warning_log)


class _TimedImages:
    """Images in memory, each with its index as its timestamp, so that a gap shows a skipped one."""

    def __init__(self, images: Iterable[Any]) -> None:
        self._images = images
        self.image_count = 0

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        for index, item in enumerate(self._images):
            self.image_count = index + 1
            yield index, item[1] if isinstance(item, tuple) else item


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _iter_source_batches(
    images: PathLike | Iterable[Any], options: SourceOptions, warning_log: WarningLog
) -> Iterator[list[Source]]:
    """Yield the sources of `images` in order, in batches that are processed in parallel."""
    if isinstance(images, str | os.PathLike):
        images = [images]
    if isinstance(images, Sequence):
        if all(map(_is_path, images)):
            yield find_sources(images, options, warning_log)
        else:
            yield [IterableSource(_TimedImages(images), options)]
        return
    for are_paths, items in groupby(images, _is_path):
        if are_paths:
            for paths in batched(items, _PATHS_PER_BATCH, strict=False):
                yield find_sources(paths, options, warning_log)
        else:
            yield [IterableSource(_TimedImages(items), options)]


def _count_source(
    job: StillImageJob,
    source: Source,
    frames: Iterator[DescribedFrame],
    pixel_size: float | None,
    warning_log: WarningLog,
) -> Iterator[ImageCount]:
    """Yield one result for each image of `source`, including the blank and unreadable ones."""
    timed_images = source.images if isinstance(source, IterableSource) else None
    calibration = None
    result_count = 0

    def get_name(frame_number: int) -> str:
        is_numbered = timed_images or not is_single_image(source)
        return f"{source.name} {frame_number}" if is_numbered else source.name

    def iter_unreadable_results(last_number: int) -> Iterator[ImageCount]:
        for number in range(result_count + 1, last_number + 1):
            yield _make_uncounted_result(get_name(number), job.model.classes, (0, 0), _UNREADABLE)

    for frame in frames:
        frame_number = round(frame.timestamp) + 1 if timed_images else result_count + 1
        yield from iter_unreadable_results(frame_number - 1)
        result_count = frame_number
        name = get_name(frame_number)
        detections = frame.detections
        if frame.quality.is_blank:
            warning_log.log_warning(
                f"{name}: the image is black, saturated or uniform, so it has no counts"
            )
            yield _make_uncounted_result(name, detections.classes, detections.shape, _BLANK)
        else:
            calibration = calibration or _read_calibration(source, pixel_size)
            yield _measure_objects(name, frame, calibration, job.roi)
    if isinstance(timed_images, _TimedImages):
        yield from iter_unreadable_results(timed_images.image_count)
    elif not result_count:
        yield _make_uncounted_result(source.name, job.model.classes, (0, 0), _UNREADABLE)


def _read_calibration(source: Source, pixel_size: float | None) -> _Calibration:
    """Return `pixel_size` if it is given, else the size that the file states, else one pixel."""
    if pixel_size is not None:
        return _Calibration((pixel_size, pixel_size), None)
    if isinstance(source, FileSource) and source.file_type is not FileType.VIDEO:
        with source.open_image() as header:
            if size := header.pixel_size:
                return _Calibration((size.x, size.y), size.unit)
    return _Calibration((1.0, 1.0), _PIXEL_UNIT)


def _measure_objects(
    image_name: str,
    frame: DescribedFrame,
    calibration: _Calibration,
    roi: tuple[float, float, float, float] | None,
) -> ImageCount:
    objects = drop_secondary_classes(frame.detections)
    counts = np.bincount(objects.class_id, minlength=len(objects.classes)).tolist()
    return ImageCount(
        image=image_name,
        counts=dict(zip(objects.classes, counts, strict=True)),
        found=objects,
        sizes=get_box_sizes(objects.xyxy) * np.array(calibration.pixel_size, np.float32),
        cut=find_truncated_boxes(objects.xyxy, objects.shape, roi),
        unit=calibration.unit,
        is_unfamiliar=frame.quality.is_unfamiliar,
    )


def _make_uncounted_result(
    image_name: str, classes: tuple[str, ...], shape: tuple[int, int], problem: str
) -> ImageCount:
    detections = Detections(
        xyxy=np.empty((0, 4), np.float32),
        confidence=np.empty(0, np.float32),
        class_id=np.empty(0, np.int64),
        classes=classes,
        shape=shape,
    )
    return ImageCount(
        image=image_name,
        counts=dict.fromkeys(classes),
        found=detections,
        sizes=np.empty((0, 2), np.float32),
        cut=np.empty(0, bool),
        problem=problem,
    )
