"""Detect footage whose counts cannot be trusted, flag its frames, and log the reason."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import find_max_iou, get_box_centers, get_box_sizes
from fewparts.utils.warning_log import WarningLog
from fewparts.video.records import FrameChange, Moment, QualityWarning, RecordingFrame, TrackedFrame


class WarningText(NamedTuple):
    """The user-facing text of one type of quality warning."""

    description: str
    advice: str


# The keys appear in the JSON and CSV output of `count`.
WARNING_TEXTS = {
    "blank": WarningText(
        description="the image is black or blank",
        advice="nothing can be counted then; check the camera",
    ),
    "frozen": WarningText(
        description="the image is frozen",
        advice="what passed then is not counted; check the camera",
    ),
    "unfamiliar": WarningText(
        description="the image is unlike the training frames",
        advice="objects may be missed; label some frames like these, and train again",
    ),
    "sparse": WarningText(
        description="frames are too far apart to follow what moves in them",
        advice=(
            "crossings and objects are unreliable; record more frames a second, or count unrelated "
            "stills with no line or zone"
        ),
    ),
}
# A fault is reported once it has lasted this long, or for half of a shorter recording.
MIN_WARNING_SECONDS = 2.0
_MAX_MESSAGES_PER_TYPE = 3  # Later episodes are flagged in the frames, but not logged.

_MIN_DUPLICATE_IOU = 0.9  # Between the boxes of one object in two encodings of a frame.


class _FreezeCriterion(NamedTuple):
    """When a run of duplicate frames counts as a frozen stream.

    The fraction is neither 1 nor 0, because an encoder keeps refining a frozen image, and also
    emits identical frames for a static scene.
    """

    min_seconds: float
    min_identical_fraction: float


_FREEZE_AFTER_MOTION = _FreezeCriterion(min_seconds=1.0, min_identical_fraction=0.15)
_FREEZE_WITHOUT_MOTION = _FreezeCriterion(min_seconds=20.0, min_identical_fraction=0.6)
_FREEZE_BEFORE_JUMP = _FreezeCriterion(min_seconds=2.0, min_identical_fraction=0.4)
_MIN_FROZEN_FRAME_COUNT = 4
_MIN_JUMP_BOX_COUNT = 2  # A frame with this many unpredicted boxes shows that time was skipped.
# An encoder's refinements and keyframes change some frames of a freeze enough to be no duplicates.
# A run survives this many of them, and one more per second, if no track has moved by more than
# this fraction of its size.
_MAX_REFINED_FRAME_COUNT = 4
_MAX_FROZEN_DISPLACEMENT_BOXES = 0.2
# An object was in motion if it exceeded this speed over these frames before the duplicates.
_MIN_SPEED_BOXES_PER_SECOND = 0.5
_MOTION_WINDOW_FRAMES = 4

# The frame rate is too low if the fraction of unpredicted moving boxes exceeds this value.
_MAX_UNEXPECTED_FRACTION = 0.3
_COUNT_DECAY_PER_BOX = 0.98  # Closer to 1 gives a steadier fraction that reacts later.
# The number of moving boxes needed before the frame rate is evaluated. It is also added to the
# fraction's denominator, as a prior.
_MIN_MOVING_BOX_COUNT = 8
# A few unrelated images may hold fewer boxes than that, so the first frames have a second test.
_SHORT_SEQUENCE_FRAMES = 20
_SHORT_SEQUENCE_UNEXPECTED_FRACTION = 0.8
_SHORT_SEQUENCE_UNEXPECTED_COUNT = 2.5


class DuplicateFrameDetector:
    """Recognizes frames that repeat the previous one, as from a stalled encoder.

    `FrameQuality.change` compares a sparse grid of pixels, between which small objects can move. So
    each box of at least `confidence_threshold` must also match a box of the original frame.
    """

    def __init__(self, confidence_threshold: float) -> None:
        self._confidence_threshold = confidence_threshold
        self._original_boxes = np.zeros((0, 4))  # Of the last frame that was not a duplicate.
        self._was_duplicate = False

    def detect_duplicate(self, frame: RecordingFrame) -> bool:
        """Return whether `frame` is a duplicate. Pass every frame, in order."""
        change = frame.quality.change
        if not frame.is_contiguous:
            is_duplicate = False
        elif change is FrameChange.FIRST_FRAME:  # Pixels are not compared across files.
            is_duplicate = self._was_duplicate
        else:
            is_duplicate = change is not FrameChange.CHANGED
        if is_duplicate:
            boxes = frame.found.xyxy[frame.found.confidence >= self._confidence_threshold]
            ious, _ = find_max_iou(boxes, self._original_boxes)
            is_duplicate = bool((ious > _MIN_DUPLICATE_IOU).all())
        if not is_duplicate:
            self._original_boxes = frame.found.xyxy
        self._was_duplicate = is_duplicate
        return is_duplicate


def flag_quality_warnings(
    frames: Iterable[TrackedFrame], warning_log: WarningLog
) -> Iterator[TrackedFrame]:
    """Yield `frames` with their `quality_warnings` set, and log each fault that persists."""
    freeze_detector = _FreezeDetector()
    low_rate_detector = _LowFrameRateDetector()
    logger = _EpisodeLogger(warning_log)
    for frame in frames:
        frozen_seconds = freeze_detector.measure_new_frozen_seconds(frame)
        sparse_seconds = low_rate_detector.measure_new_low_fps_seconds(frame)
        warnings = []
        if sparse_seconds:
            warnings.append(QualityWarning("sparse", sparse_seconds))
        if frame.quality.is_blank and not len(frame.found):
            warnings.append(QualityWarning("blank", frame.duration))
        elif frozen_seconds:
            warnings.append(QualityWarning("frozen", frozen_seconds))
        elif frame.quality.is_unfamiliar:
            warnings.append(QualityWarning("unfamiliar", frame.duration))
        logger.add_frame(frame, warnings)
        yield replace(frame, quality_warnings=tuple(warnings)) if warnings else frame
    logger.flush_unlogged_episodes()


@dataclass(kw_only=True)
class _DuplicateRun:
    """A run of duplicate frames, which the encoder's refinements may interrupt."""

    first_frame: TrackedFrame
    criterion: _FreezeCriterion
    duplicate_count: int = 0
    identical_count: int = 0
    refined_count: int = 0
    seconds: float = 0.0
    reported_seconds: float = 0.0
    ends_in_jump: bool = False  # Whether the frame after the last duplicate skipped time.

    def meets_criterion(self, criterion: _FreezeCriterion) -> bool:
        """Return whether the run is long enough, and has enough identical frames."""
        return (
            self.duplicate_count >= _MIN_FROZEN_FRAME_COUNT
            and self.seconds >= criterion.min_seconds
            and self.identical_count >= criterion.min_identical_fraction * self.duplicate_count
        )


class _FreezeDetector:
    """Tells a frozen stream from a static scene: in a freeze, objects stop or jump abruptly."""

    def __init__(self) -> None:
        # The consecutive frames, up to the current one, that are not duplicates.
        self._distinct_frames = deque[TrackedFrame](maxlen=_MOTION_WINDOW_FRAMES)
        self._run: _DuplicateRun | None = None

    def measure_new_frozen_seconds(self, frame: TrackedFrame) -> float:
        """Return the seconds, up to this frame, that are newly known to be frozen."""
        if not frame.is_duplicate:
            self._distinct_frames.append(frame)
            return self._interrupt_run(self._run, frame) if self._run else 0
        if self._run is None:
            criterion = _FREEZE_AFTER_MOTION if self._has_moving_track() else _FREEZE_WITHOUT_MOTION
            self._run = _DuplicateRun(first_frame=frame, criterion=criterion)
        self._distinct_frames.clear()
        run = self._run
        run.duplicate_count += 1
        run.identical_count += frame.quality.change is FrameChange.IDENTICAL
        run.seconds += frame.duration
        if not (run.reported_seconds or run.meets_criterion(run.criterion)):
            return 0
        new_seconds = run.seconds - run.reported_seconds
        run.reported_seconds = run.seconds
        return new_seconds

    def _interrupt_run(self, run: _DuplicateRun, frame: TrackedFrame) -> float:
        """End `run`, unless `frame` only refines it. Return the seconds newly known as frozen."""
        displacements = _measure_displacements(run.first_frame, frame)
        if len(self._distinct_frames) == 1:
            unexpected_count = frame.track_metadata.unexpected_count
            run.ends_in_jump = frame.is_contiguous and unexpected_count >= _MIN_JUMP_BOX_COUNT
        is_refinement = (
            frame.is_contiguous
            and len(self._distinct_frames) < _MOTION_WINDOW_FRAMES
            and run.refined_count < _MAX_REFINED_FRAME_COUNT + run.seconds
            and len(displacements)
            and displacements.max() < _MAX_FROZEN_DISPLACEMENT_BOXES
        )
        if is_refinement:
            run.refined_count += 1
            run.seconds += frame.duration
            return 0
        self._run = None
        if run.ends_in_jump and run.meets_criterion(_FREEZE_BEFORE_JUMP):
            return run.seconds - run.reported_seconds
        return 0

    def _has_moving_track(self) -> bool:
        """Return whether a track that is still detected moved during the last distinct frames."""
        if len(self._distinct_frames) < _MOTION_WINDOW_FRAMES:
            return False
        first = self._distinct_frames[0]
        last = self._distinct_frames[-1]
        min_displacement = _MIN_SPEED_BOXES_PER_SECOND * (last.seconds - first.seconds)
        return bool((_measure_displacements(first, last) > min_displacement).any())


def _measure_displacements(first: TrackedFrame, last: TrackedFrame) -> Array:
    """Return how far each track of `first` that `last` detects has moved: (n, 2), in box sizes."""
    is_detected = last.track_metadata.is_detected
    _, first_indices, last_indices = np.intersect1d(
        first.track_ids, last.track_ids[is_detected], return_indices=True
    )
    first_boxes = first.found.xyxy[first_indices]
    last_boxes = last.found.xyxy[is_detected][last_indices]
    displacements = np.abs(get_box_centers(last_boxes) - get_box_centers(first_boxes))
    return displacements / np.maximum(get_box_sizes(last_boxes), 1)


class _LowFrameRateDetector:
    """Detects that frames are too far apart to track, from the rate of unpredicted boxes."""

    def __init__(self) -> None:
        self._moving_count = 0.0  # This sum and the next decay exponentially.
        self._unexpected_count = 0.0
        self._pending_seconds = 0.0  # Since the last frame that allowed a verdict.
        self._frame_count = 0

    def measure_new_low_fps_seconds(self, frame: TrackedFrame) -> float:
        """Return the seconds, up to this frame, that are newly known to have too few frames."""
        metadata = frame.track_metadata
        self._pending_seconds += frame.duration
        if self._frame_count and frame.is_contiguous:  # No track can predict a first frame.
            decay = _COUNT_DECAY_PER_BOX**metadata.moving_count
            self._moving_count = self._moving_count * decay + metadata.moving_count
            self._unexpected_count = self._unexpected_count * decay + metadata.unexpected_count
        self._frame_count += 1

        are_unrelated = (
            self._frame_count <= _SHORT_SEQUENCE_FRAMES
            and self._unexpected_count
            > max(
                _SHORT_SEQUENCE_UNEXPECTED_FRACTION * self._moving_count,
                _SHORT_SEQUENCE_UNEXPECTED_COUNT,
            )
        )
        has_evidence = are_unrelated or self._moving_count >= _MIN_MOVING_BOX_COUNT
        if not (metadata.moving_count and has_evidence):
            return 0
        pending_seconds = self._pending_seconds
        self._pending_seconds = 0
        max_unexpected = _MAX_UNEXPECTED_FRACTION * (self._moving_count + _MIN_MOVING_BOX_COUNT)
        if are_unrelated or self._unexpected_count > max_unexpected:
            # Cap the result, to exclude earlier time in which nothing moved.
            return min(pending_seconds, _MIN_MOVING_BOX_COUNT * frame.duration)
        return 0


@dataclass(kw_only=True)
class _Episode:
    """A run of warnings of one type."""

    source_name: str
    start_text: str
    flagged_seconds: float = 0.0
    end_seconds: float = 0.0  # In observed seconds, which exclude outages.


class _EpisodeLogger:
    """Logs an episode as soon as it is long enough, because a live run may never end."""

    def __init__(self, warning_log: WarningLog) -> None:
        self._warning_log = warning_log
        self._observed_seconds = 0.0
        self._message_counts = Counter[str]()
        self._latest_episodes: dict[str, _Episode] = {}

    def add_frame(self, frame: Moment, warnings: list[QualityWarning]) -> None:
        """Extend or start an episode for each of the frame's `warnings`."""
        self._observed_seconds += frame.duration
        max_gap = max(MIN_WARNING_SECONDS, frame.duration)
        for warning_type, seconds in warnings:
            episode = self._latest_episodes.get(warning_type)
            if episode is None or self._observed_seconds - seconds - episode.end_seconds > max_gap:
                start_text = _format_position(frame, frame.seconds - (seconds - frame.duration))
                episode = _Episode(source_name=frame.source, start_text=start_text)
                self._latest_episodes[warning_type] = episode
            previous_seconds = episode.flagged_seconds
            episode.flagged_seconds += seconds
            episode.end_seconds = self._observed_seconds
            if previous_seconds < MIN_WARNING_SECONDS <= episode.flagged_seconds:
                self._log_episode(warning_type, episode)

    def flush_unlogged_episodes(self) -> None:
        """Log the episodes that were too short to be logged, but cover half of the recording."""
        for warning_type, episode in self._latest_episodes.items():
            if self._observed_seconds / 2 <= episode.flagged_seconds < MIN_WARNING_SECONDS:
                self._log_episode(warning_type, episode)

    def _log_episode(self, warning_type: str, episode: _Episode) -> None:
        self._message_counts[warning_type] += 1
        if self._message_counts[warning_type] <= _MAX_MESSAGES_PER_TYPE:
            text = WARNING_TEXTS[warning_type]
            self._warning_log.log_warning(
                f"{episode.source_name}: from {episode.start_text}, {text.description}, "
                f"so {text.advice}"
            )


def _format_position(frame: Moment, seconds: float) -> str:
    """Format a position near `frame` as a clock time if that is known, and else in seconds."""
    time = frame.to_clock_time(seconds)
    return time.isoformat(" ", "seconds") if time else f"{max(seconds, 0):.0f} s"
