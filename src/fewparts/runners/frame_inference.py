"""Run the detector over the frames of one source."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from fewparts.detections import Detections
from fewparts.errors import InputError
from fewparts.inference.drift import compute_frame_statistics, has_flat_histogram
from fewparts.inference.scale_selection import NATIVE_SCALING
from fewparts.kernels.arrays import Array
from fewparts.model import Model, ScaleLike, check_scale
from fewparts.ops.boxes import get_box_centers
from fewparts.utils.parallel import parallel_map
from fewparts.utils.warning_log import WarningLog
from fewparts.video.records import (
    DecodedFrame,
    DescribedFrame,
    DetectedFrame,
    FrameChange,
    FrameQuality,
    Source,
)
lazy from fewparts.tracking.appearance import extract_color_descriptors

# Compression changes a static image by at most this many gray levels, except at a few samples.
_MAX_NOISE_GRAY_LEVELS = 8
_MAX_OUTLIER_SAMPLE_COUNT = 12
# An encoder may never settle on a repeated image, but keep changing those few samples by this much.
_MAX_ROUNDING_GRAY_LEVELS = 3
# With `scale="auto"`, the scaling that first collects this many confident boxes is kept for the
# rest of the source. More votes make a safer choice, but each undecided frame is scanned twice.
_SCALE_VOTES_NEEDED = 12
_MIN_SCALE_VOTE_CONFIDENCE = 0.5
_TIMESTAMP_EPSILON_SECONDS = 1e-6  # Absorbs the rounding error of summed frame durations.


@dataclass(frozen=True)
class DetectionJob:
    """A model, and every setting on which its detections depend.

    The `repr` is part of the result cache's key, so it must show all fields.

    Attributes:
        model: The detector.
        min_confidence: The lowest confidence to report.
        scale: As in `Model.detect`.
        roi: The xyxy region to scan, in pixels; None for the whole frame.
        roi_reference_shape: The (height, width) to which `roi` refers. By default it is that of
            each source's first frame. For frames of another size, `roi` is rescaled.
        max_seconds: Process only this many seconds of each source; None for all of it.
    """

    model: Model
    min_confidence: float
    scale: ScaleLike = "auto"
    roi: tuple[float, float, float, float] | None = None
    roi_reference_shape: tuple[int, int] | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        check_scale(self.scale)  # Otherwise, it would be reported as a fault of every file.

    def process_source(
        self, source: Source, warning_log: WarningLog, thread_count: int
    ) -> Iterator[DetectedFrame]:
        """Yield the source's frames with their detections. Unreadable frames are skipped.

        Raises:
            InputError: If no frame of a finite source can be read, or `roi` misses the frame.
        """
        detector = _SourceDetector(self, source, postprocess=lambda frame: frame)
        return detector.iter_results(warning_log, thread_count)


@dataclass(frozen=True)
class DescriptionJob(DetectionJob):
    """A `DetectionJob` that also computes the color descriptors and frame quality for tracking."""

    def process_source(
        self, source: Source, warning_log: WarningLog, thread_count: int
    ) -> Iterator[DescribedFrame]:
        """Yield the source's frames with their detections, descriptors and quality."""
        detector = _SourceDetector(self, source, postprocess=_extract_frame_features)
        previous_samples = None
        for features in detector.iter_results(warning_log, thread_count):
            frame = features.frame
            yield DescribedFrame(
                timestamp=frame.timestamp,
                duration=frame.duration,
                read_pixels=frame.read_pixels,
                has_assumed_rate=frame.has_assumed_rate,
                locator=frame.locator,
                detections=frame.detections,
                color_descriptors=features.color_descriptors,
                quality=_assess_frame_quality(self.model, features, previous_samples),
            )
            previous_samples = features.luma_samples


class _FrameFeatures(NamedTuple):
    """What a worker thread can compute without the previous frame."""

    frame: DetectedFrame
    color_descriptors: Array
    luma_samples: Array
    statistics: Array


def _extract_frame_features(frame: DetectedFrame) -> _FrameFeatures:
    pixels = frame.read_pixels()
    color_descriptors = extract_color_descriptors(pixels, frame.detections.xyxy)
    luma_samples, statistics = compute_frame_statistics(pixels)
    return _FrameFeatures(frame, color_descriptors, luma_samples, statistics)


def _classify_change(samples: Array, previous_samples: Array | None) -> FrameChange:
    """Compare two frames by their grids of luma samples."""
    if previous_samples is None:
        return FrameChange.FIRST_FRAME
    differences = np.abs(samples - previous_samples)
    if np.count_nonzero(differences > _MAX_NOISE_GRAY_LEVELS) > _MAX_OUTLIER_SAMPLE_COUNT:
        return FrameChange.CHANGED
    is_identical = (
        np.count_nonzero(differences) <= _MAX_OUTLIER_SAMPLE_COUNT
        and differences.max() <= _MAX_ROUNDING_GRAY_LEVELS
    )
    return FrameChange.IDENTICAL if is_identical else FrameChange.NOISE_ONLY


def _assess_frame_quality(
    model: Model, features: _FrameFeatures, previous_samples: Array | None
) -> FrameQuality:
    """Compare a frame with the previous one, and with the model's training images."""
    change = _classify_change(features.luma_samples, previous_samples)
    drift_detector = model.drift_detector
    if drift_detector is not None and drift_detector.is_in_distribution(features.statistics):
        # Even a flat image is normal for a model of small objects on a plain background.
        return FrameQuality(change)
    return FrameQuality(
        change,
        is_blank=has_flat_histogram(features.statistics),
        is_unfamiliar=drift_detector is not None,
    )


class _SourceDetector[Result]:
    """One run of a job over one source, with the state that its first frames determine.

    `postprocess` turns each detected frame into a result, on the thread that detected it.
    """

    def __init__(
        self, job: DetectionJob, source: Source, postprocess: Callable[[DetectedFrame], Result]
    ) -> None:
        self._job = job
        self._source = source
        self._postprocess = postprocess
        self._scale = job.scale
        self._scale_votes = Counter[ScaleLike]()
        self._first_shape: tuple[int, int] | None = None

    def iter_results(self, warning_log: WarningLog, thread_count: int) -> Iterator[Result]:
        """Yield the result of each readable frame in order, and log the other frames."""
        frames = self._source.read_frames(warning_log, thread_count)
        if (max_seconds := self._job.max_seconds) is not None:
            frames = _limit_duration(frames, max_seconds)
        has_results = False
        for result in self._process_frames(frames, thread_count):
            if isinstance(result, InputError):
                warning_log.log_skipped_input(result)
            else:
                has_results = True
                yield result
        if not has_results and not self._source.is_live:
            raise InputError(
                f"{self._source.name}: no frame can be read; give a video or its frames"
            )

    def _process_frames(
        self, frames: Iterator[DecodedFrame], thread_count: int
    ) -> Iterator[Result | InputError]:
        # Frames are processed one at a time, each on all threads, until the first shape and the
        # scale are known. A live source stays in this mode, since a queue would only add latency.
        for frame in frames:
            detected = self._detect_frame(frame, thread_count)
            if isinstance(detected, InputError):
                yield detected
                continue
            yield self._postprocess(detected)
            if self._scale == "auto":
                self._vote_on_scale(detected.detections)
            if self._scale != "auto" and not self._source.is_live:
                break
        yield from parallel_map(self._process_frame_on_one_thread, frames, thread_count)

    def _process_frame_on_one_thread(self, frame: DecodedFrame) -> Result | InputError:
        detected = self._detect_frame(frame, thread_count=1)
        return detected if isinstance(detected, InputError) else self._postprocess(detected)

    def _detect_frame(self, frame: DecodedFrame, thread_count: int) -> DetectedFrame | InputError:
        """Run the detector. An unreadable image is returned as an error; a bad setting raises."""
        try:
            pixels = self._job.model.read_image(frame.read_pixels())
        except InputError as error:
            return error
        shape = pixels.shape[0], pixels.shape[1]
        if self._first_shape is None:
            self._first_shape = shape
        job = self._job
        scale = self._scale
        if scale == "native" and job.scale == "auto":
            # The vote applies to the first frame's size, so other sizes are resized to that one.
            selector = replace(job.model.scale_selector, training_image_shape=self._first_shape)
            scale = selector.compute_fit_scaling(shape)
        try:
            if job.roi is None:
                detections = job.model.detect(
                    pixels, job.min_confidence, scale=scale, threads=thread_count
                )
            else:
                roi = _rescale_roi(job.roi, job.roi_reference_shape or self._first_shape, shape)
                detections = _detect_in_roi(job, pixels, roi, scale, thread_count)
        except InputError as error:
            raise InputError(f"{self._source.name}: {error}") from error
        return DetectedFrame(
            timestamp=frame.timestamp,
            duration=frame.duration,
            read_pixels=lambda: pixels,
            has_assumed_rate=frame.has_assumed_rate,
            locator=frame.locator,
            detections=detections,
        )

    def _vote_on_scale(self, detections: Detections) -> None:
        """Credit the scaling that `auto` chose for a frame, and fix it once it has enough votes."""
        model = self._job.model
        if model.scale_selector.compute_fit_scaling(detections.shape) == NATIVE_SCALING:
            self._scale = "fit"  # Both candidates are the same.
            return
        choice: ScaleLike = "native" if detections.scaling == NATIVE_SCALING else "fit"
        min_confidence = max(model.threshold, _MIN_SCALE_VOTE_CONFIDENCE)
        self._scale_votes[choice] += int((detections.confidence > min_confidence).sum())
        if self._scale_votes[choice] >= _SCALE_VOTES_NEEDED:
            self._scale = choice


def _limit_duration(frames: Iterator[DecodedFrame], max_seconds: float) -> Iterator[DecodedFrame]:
    """Yield the first frame, and those that follow it by less than `max_seconds`."""
    for first_frame in islice(frames, 1):
        yield first_frame
        end_seconds = first_frame.timestamp + max_seconds - _TIMESTAMP_EPSILON_SECONDS
        for frame in frames:
            if frame.timestamp >= end_seconds:
                return
            yield frame


def _rescale_roi(
    roi: tuple[float, float, float, float], reference_shape: tuple[int, int], shape: tuple[int, int]
) -> tuple[int, int, int, int]:
    """Map `roi` from an image of `reference_shape` to whole pixels inside one of `shape`."""
    height, width = shape
    scaled_roi = np.multiply(roi, np.tile(np.divide(shape, reference_shape)[::-1], 2))
    x1, y1, x2, y2 = np.clip(np.rint(scaled_roi), 0, (width, height) * 2).astype(int).tolist()
    if x2 <= x1 or y2 <= y1:
        raise InputError(
            f"the region {roi} has no pixel of the {width}×{height} frame; "
            "give its left, top, right and bottom"
        )
    return x1, y1, x2, y2


def _detect_in_roi(
    job: DetectionJob,
    pixels: Array,
    roi: tuple[int, int, int, int],
    scale: ScaleLike,
    thread_count: int,
) -> Detections:
    """Detect the objects in `roi`, and return them in the coordinates of the whole image."""
    x1, y1, x2, y2 = roi
    shape = pixels.shape[0], pixels.shape[1]
    fit_scaling = job.model.scale_selector.compute_fit_scaling(shape)
    if scale == "auto" and fit_scaling != NATIVE_SCALING:
        # Choosing a scaling needs the whole image, so it is scanned and the result is filtered.
        detections = job.model.detect(pixels, job.min_confidence, threads=thread_count)
        centers = get_box_centers(detections.xyxy)
        return detections[((centers >= (x1, y1)) & (centers < (x2, y2))).all(axis=1)]
    if scale in ("auto", "fit"):
        scale = fit_scaling
    crop = pixels[y1:y2, x1:x2]
    detections = job.model.detect(crop, job.min_confidence, scale=scale, threads=thread_count)
    offset = np.array([x1, y1, x1, y1], np.float32)
    return replace(detections, xyxy=detections.xyxy + offset, shape=shape)
