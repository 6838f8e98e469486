"""The frame records that pass between the stages of the video pipeline.

Each stage has its own type, so that no field is optional because a stage has not run yet.

Records of one source, timed from that source's first frame::

    DecodedFrame -> DetectedFrame -> DescribedFrame

Records of a whole recording, which are both subclasses of the public `Moment`::

    RecordingFrame -> TrackedFrame
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple, Protocol

from fewparts.detections import Detections
from fewparts.kernels.arrays import Array
from fewparts.utils.warning_log import WarningLog
from fewparts.video.clock import Clock

# A gap between frames that exceeds the nominal frame duration by more than this is an outage,
# which ends all tracks. A larger value links tracks across longer gaps, with more identity errors.
MAX_FRAME_GAP_SECONDS = 2.0


class FrameChange(IntEnum):
    """How a frame's pixels differ from those of the previous frame of the same source."""

    IDENTICAL = 0
    NOISE_ONLY = 1
    CHANGED = 2
    FIRST_FRAME = 3  # There is no previous frame to compare with.


class FrameQuality(NamedTuple):
    """Indicators of camera faults, computed from a frame's pixels.

    Attributes:
        change: The difference from the previous frame.
        is_blank: Whether the frame has almost no contrast, unlike the training images.
        is_unfamiliar: Whether its brightness and texture differ from all training images.
    """

    change: FrameChange = FrameChange.CHANGED
    is_blank: bool = False
    is_unfamiliar: bool = False


_NORMAL_QUALITY = FrameQuality()


class FrameLocator(NamedTuple):
    """Identifies a frame in its video file, even where timestamps repeat or are wrong.

    Attributes:
        frame_index: The number of decodable frames before it.
        keyframe_distance: The number of frames from the last keyframe to it.
        keyframe_position: The byte offset of that keyframe's packet; -1 if it is not known.
        keyframe_pts: That keyframe's presentation timestamp, in the stream's time base.
    """

    frame_index: int = 0
    keyframe_distance: int = 0
    keyframe_position: int = -1
    keyframe_pts: int = 0


_FIRST_FRAME_LOCATOR = FrameLocator()


@dataclass(frozen=True, eq=False, kw_only=True)
class DecodedFrame:
    """A frame as its source delivers it.

    Attributes:
        timestamp: Seconds since the first frame of the source.
        duration: The source's nominal seconds per frame; 0 for a single image.
        read_pixels: Returns the image. Color conversion is deferred until this call, so that it
            runs on a worker thread, and not at all for dropped frames.
        has_assumed_rate: Whether `timestamp` rests on the default frame rate, because neither the
            source nor the user stated one.
        locator: For a frame of a video file, what is needed to decode it again.
    """

    timestamp: float
    duration: float
    read_pixels: Callable[[], Array]
    has_assumed_rate: bool = False
    locator: FrameLocator = _FIRST_FRAME_LOCATOR


@dataclass(frozen=True, eq=False, kw_only=True)
class DetectedFrame(DecodedFrame):
    """A frame with the detector's output."""

    detections: Detections


@dataclass(frozen=True, eq=False, kw_only=True)
class DescribedFrame(DetectedFrame):
    """A detected frame with all that tracking needs from its pixels.

    Attributes:
        color_descriptors: One appearance descriptor per detection, uint8 (n, 12).
        quality: Indicators of camera faults.
    """

    color_descriptors: Array
    quality: FrameQuality


class Source(Protocol):
    """A file, camera or iterable that delivers frames."""

    @property
    def name(self) -> str:
        """The name for messages and outputs. It never contains credentials."""
        ...

    @property
    def is_live(self) -> bool:
        """Whether frames arrive in real time, and are dropped if the consumer is slow."""
        ...

    def read_frames(self, warning_log: WarningLog, thread_count: int) -> Iterator[DecodedFrame]:
        """Yield the frames in order, and report recoverable faults to `warning_log`."""
        ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Moment:
    """One frame of a recording, with the objects found in it.

    Attributes:
        frame: The frame number, from 1, across all files of the recording.
        seconds: Seconds since the start of the recording.
        time: The clock time, or None if it is not known. If the time zone is known, it has the
            fixed UTC offset of that instant, so the difference of two times is the elapsed time.
        source: The name of the file or camera that delivered the frame.
        found: The detections. From `track`, they are the confirmed tracks, with `tracker_id` set.
        duration: The seconds of observation that the frame represents: the time since the previous
            frame, or the nominal frame duration at the start of a file and after an outage.
        is_contiguous: Whether the frame follows the previous one without an outage.
        read_pixels: The function behind `image`; None if the pixels have been released.
        clock: Converts any position to a clock time, and names the time zone. It is None if `time`
            is None, and is derived from `time` by default.
        outage_seconds: The length of the outage that ends at this frame, or 0 if there is none.
        has_assumed_rate: Whether `seconds` and `duration` rest on the default frame rate, because
            neither the source nor `fps` states one. `time` is then None.
    """

    frame: int
    seconds: float
    time: datetime | None
    source: str
    found: Detections
    duration: float
    is_contiguous: bool
    read_pixels: Callable[[], Array] | None = None
    clock: Clock | None = None
    outage_seconds: float = 0.0
    has_assumed_rate: bool = False

    def __post_init__(self) -> None:
        if self.time is not None and self.clock is None:
            object.__setattr__(self, "clock", Clock.from_time(self.time, self.seconds))

    def to_clock_time(self, seconds: float) -> datetime | None:
        """Convert a position in the recording to a clock time.

        Args:
            seconds: Seconds since the start of the recording. The value should be near this frame,
                because other files may have another time zone or no clock time.

        Returns:
            The clock time, or None if this frame has none.
        """
        return self.clock.to_time(seconds) if self.clock else None

    @property
    def image(self) -> Array:
        """The frame's pixels: uint8, (height, width) if gray and (height, width, 3) if RGB.

        In a recording of several files, each access decodes the frame again, unless `images=True`
        was passed.

        Raises:
            ValueError: If `read_pixels` is None.
        """
        if self.read_pixels is None:
            raise ValueError(f"frame {self.frame} has no pixels: Moment.read_pixels is None")
        return self.read_pixels()


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordingFrame(Moment):
    """A frame on the timeline of a recording, before tracking.

    Attributes:
        color_descriptors: One appearance descriptor per box of `found`, uint8 (n, 12).
        quality: Indicators of camera faults.
    """

    color_descriptors: Array
    quality: FrameQuality = _NORMAL_QUALITY


@dataclass(frozen=True, eq=False, kw_only=True)
class TrackMetadata:
    """The tracker's output besides the boxes. Each array has one row per reported track.

    Attributes:
        is_detected: bool (n,). False if the track has no detection in this frame, so that its box
            is a prediction.
        is_fully_visible: bool (n,). Whether the detection is confident and covers the whole object.
        first_boxes: float32 (n, 4). The xyxy box of each track's first detection.
        ages: float64 (n,). Seconds since that first detection.
        ended_track_ids: The tracks that have ended since the previous frame.
        moving_count: The number of confident detections that are not evidently stationary.
        unexpected_count: The number of confident detections that no track predicted.
    """

    is_detected: Array
    is_fully_visible: Array
    first_boxes: Array
    ages: Array
    ended_track_ids: list[int]
    moving_count: int
    unexpected_count: int


class QualityWarning(NamedTuple):
    """A reason to distrust the counts around a frame.

    Attributes:
        warning_type: A key of `fewparts.video.quality.WARNING_TEXTS`.
        seconds: The length of the affected period that ends with this frame and has not been
            reported before. It exceeds the frame's duration if the fault took time to recognize.
    """

    warning_type: str
    seconds: float


@dataclass(frozen=True, eq=False, kw_only=True)
class TrackedFrame(Moment):
    """A frame whose `found` holds confirmed tracks.

    Attributes:
        track_metadata: The tracker's output besides the boxes.
        quality: Indicators of camera faults.
        is_duplicate: Whether neither the pixels nor the boxes changed since the previous frame.
        quality_warnings: Reasons to distrust the counts around this frame.
    """

    track_metadata: TrackMetadata
    quality: FrameQuality = _NORMAL_QUALITY
    is_duplicate: bool = False
    quality_warnings: tuple[QualityWarning, ...] = ()

    @property
    def track_ids(self) -> Array:
        """The id of each track in `found`, int64 (n,)."""
        if self.found.tracker_id is None:
            raise ValueError(f"frame {self.frame} is a TrackedFrame, but found.tracker_id is None")
        return self.found.tracker_id
