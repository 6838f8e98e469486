"""The public video functions: iterators of detections, tracks and counts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fewparts.analytics.config import CountingConfig, DirectionNames
from fewparts.analytics.counter import Counting
from fewparts.analytics.geometry import NamedShapes
from fewparts.errors import InputError
from fewparts.io.files import PathLike
from fewparts.model import Model, ScaleLike
from fewparts.runners.frame_inference import DescriptionJob
from fewparts.runners.scheduling import ExecutionOptions, detect_sources
from fewparts.tracking.tracker import LOW_CONFIDENCE_RATIO, Tracker
from fewparts.utils.coordinates import parse_roi
from fewparts.video.quality import DuplicateFrameDetector, flag_quality_warnings
from fewparts.video.recording import Video
from fewparts.video.records import RecordingFrame, TrackedFrame
from fewparts.video.source_discovery import list_source_files

_DEFAULT_INTERVAL_SECONDS = 900


def _to_video(video: Any) -> Video:
    return video if isinstance(video, Video) else Video(video)


def watch(
    model: Model,
    video: Any,
    min_confidence: float | None = None,
    *,
    roi: Any = None,
    scale: ScaleLike = "auto",
    threads: int | None = None,
    cluster: str | None = None,
    fresh: bool = False,
    images: bool = False,
) -> Iterator[RecordingFrame]:
    """Detect the objects in each frame of a recording.

    Several files are processed in parallel, and their detections are cached for later runs.

    Args:
        model: A detector.
        video: A `Video`, or any source that `Video` accepts.
        min_confidence: The lowest confidence to report, from 0 to 1. The default is
            `model.threshold`.
        roi: The only region to scan, as (x1, y1, x2, y2) in pixels of the first frame.
        scale: As in `Model.detect`. With `auto`, the first frames of each file decide for the rest.
        threads: The number of threads. The default is all cores.
        cluster: The address of a Dask scheduler whose workers see the files at the same paths.
        fresh: Whether to ignore the cached detections of earlier runs.
        images: Whether to keep each frame's pixels in memory for `Moment.image`, even if there are
            several files. The files are then processed in sequence, without the cache.

    Returns:
        An iterator of one `Moment` per frame.

    Raises:
        InputError: If `model` is a classifier or an option is invalid; and during iteration, if no
            input can be read.
    """
    video = _to_video(video)
    job = DescriptionJob(
        model=model,
        min_confidence=model.resolve_confidence_threshold(min_confidence),
        scale=scale,
        roi=parse_roi(roi),
    )
    options = ExecutionOptions(
        thread_count=threads, cluster_address=cluster, use_cache=not fresh, keep_pixels=images
    )
    return video.join_frames(detect_sources(job, video.sources, video.problems, options))


def track_frames(
    frames: Iterable[RecordingFrame], class_count: int, confidence_threshold: float
) -> Iterator[TrackedFrame]:
    """Replace each frame's detections with confirmed tracks. An outage ends all tracks.

    Args:
        frames: Frames with all detections from `LOW_CONFIDENCE_RATIO * confidence_threshold`.
        class_count: The number of classes that the detector knows.
        confidence_threshold: The confidence from which a detection may start a track.
    """
    tracker = Tracker(class_count, confidence_threshold)
    duplicate_detector = DuplicateFrameDetector(confidence_threshold)
    for frame in frames:
        is_duplicate = duplicate_detector.detect_duplicate(frame)
        if not frame.is_contiguous:
            tracker.end_all_tracks()
        tracks, metadata = tracker.update(
            frame.found, frame.duration, frame.color_descriptors, is_duplicate=is_duplicate
        )
        yield TrackedFrame(
            frame=frame.frame,
            seconds=frame.seconds,
            time=frame.time,
            source=frame.source,
            found=tracks,
            duration=frame.duration,
            is_contiguous=frame.is_contiguous,
            read_pixels=frame.read_pixels,
            clock=frame.clock,
            outage_seconds=frame.outage_seconds,
            has_assumed_rate=frame.has_assumed_rate,
            track_metadata=metadata,
            quality=frame.quality,
            is_duplicate=is_duplicate,
        )


def track(
    model: Model, video: Any, min_confidence: float | None = None, **options: Any
) -> Iterator[TrackedFrame]:
    """Track the objects in a recording.

    Args:
        model: A detector.
        video: A `Video`, or any source that `Video` accepts.
        min_confidence: The confidence from which a detection may start a track. Weaker detections
            may continue one. The default is `model.threshold`.
        **options: `roi`, `scale`, `threads`, `cluster`, `fresh` and `images`, as in `watch`.

    Returns:
        An iterator of one `Moment` per frame. Its `found` holds the confirmed tracks, each with a
        `tracker_id` and with the class that its frames so far have voted for.

    Raises:
        InputError: As in `watch`.
    """
    threshold = model.resolve_confidence_threshold(min_confidence)
    video = _to_video(video)
    frames = watch(model, video, LOW_CONFIDENCE_RATIO * threshold, **options)
    tracked_frames = track_frames(frames, len(model.classes), threshold)
    return flag_quality_warnings(tracked_frames, video.problems)


def _require_frame_rate(frames: Iterable[TrackedFrame]) -> Iterator[TrackedFrame]:
    """Yield `frames`, and raise `InputError` at one whose time rests on the default frame rate."""
    for frame in frames:
        if frame.has_assumed_rate:
            raise InputError(
                f"{frame.source}: it states no frame rate, which --interval needs; pass --fps"
            )
        yield frame


def count(
    model: Model,
    video: Any,
    lines: NamedShapes = (),
    zones: NamedShapes = (),
    interval: float = _DEFAULT_INTERVAL_SECONDS,
    *,
    directions: DirectionNames = (),
    ground: Sequence[Any] = (),
    anchor: str | None = None,
    scene: PathLike | None = None,
    **options: Any,
) -> Counting:
    """Count the objects that cross lines and visit zones in a recording.

    Args:
        model: A detector.
        video: A `Video`, or any source that `Video` accepts.
        lines: Counting lines, each (x1, y1, x2, y2) in pixels, in a list or in a dict by name.
        zones: Polygons, each a list of (x, y) in pixels, in a list or in a dict by name.
        interval: The length of the intervals of the totals, in seconds.
        directions: New names for directions, such as `{"down": "in"}`, or by line, such as
            `{"gate": {"down": "in"}}`.
        ground: Four or more (x, y, east, north) points, in pixels and meters, which give speeds.
        anchor: The point of a box that is counted: `centre` or `feet`.
        scene: A YAML or JSON file with any of `lines`, `zones`, `directions`, `ground` and
            `anchor`.
        **options: `min_confidence`, `roi`, `scale`, `threads`, `cluster`, `fresh` and `images`, as
            in `track`.

    Returns:
        A `Counting`, which processes the video as it is iterated.

    Raises:
        InputError: If a line, zone or option is invalid, or a line or zone lies outside `roi`;
            and during iteration, if speeds or intervals need a frame rate that is not known.
    """
    config = CountingConfig.from_options(lines, zones, directions, ground, anchor, scene)
    video = _to_video(video)
    roi = parse_roi(options.get("roi"))
    if roi:
        config.check_within(roi, "region")
    frames = track(model, video, **options)
    if interval != _DEFAULT_INTERVAL_SECONDS and list_source_files(video.sources):
        frames = _require_frame_rate(frames)
    return Counting(frames, model.classes, config, interval, video.problems, roi)
