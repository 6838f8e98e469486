"""Position consecutive sources on the timeline of one recording."""

from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain, islice

from fewparts.errors import InputError
from fewparts.video.overlap_verification import MotionSampler, OverlapVerifier
from fewparts.video.records import MAX_FRAME_GAP_SECONDS, DescribedFrame
from fewparts.video.segment_overlap import (
    START_TIME_TOLERANCE_SECONDS,
    FrameSignature,
    NoOverlap,
    are_heads_equal,
    find_overlap_start,
)
from fewparts.video.segments import Segment

# The first frames of a file are searched for among the last frames before it. The tail covers about
# five minutes; a longer one locates longer overlaps exactly, and takes more memory.
_HEAD_FRAME_COUNT = 16
_TAIL_FRAME_COUNT = 8000
# Of two files with one start time, this many frames are compared to tell a copy from a chapter.
_COPY_HEAD_FRAME_COUNT = 48
# How far back an overlap is searched for if the file has no start time of its own.
_MAX_UNTIMED_OVERLAP_SECONDS = 30.0
# Start times are rounded to a second, so they cannot prove a shorter overlap.
_MIN_STATED_OVERLAP_SECONDS = 1 - 1e-3
# Clock drift explains a stated overlap up to the minimum. For one camera, whose real frame rate may
# exceed the stated one, it explains this fraction of the previous file, up to the maximum.
_MIN_DRIFT_SECONDS = 5.0
_MAX_DRIFT_SECONDS = 60.0
_MAX_DRIFT_FRACTION = 0.1


class Timeline:
    """Tracks where the current source lies in a recording, and removes repeated frames.

    Call `begin_source` for each source, and then `record_frame` for each frame that it returns.

    Args:
        detect_overlaps: Whether to remember recent frames; needless if there is only one source.

    Attributes:
        source_offset: The position of the current source's timestamp 0, in seconds.
        clock_origin: The clock time at position 0, with the current file's UTC offset, if known.
        is_contiguous: Whether the current source follows the previous one without an outage.
        overlap_seconds: The total length of the frames that were removed as repetitions.
    """

    def __init__(self, *, detect_overlaps: bool) -> None:
        self.source_offset = 0.0
        self.clock_origin: datetime | None = None
        self.is_contiguous = False
        self.overlap_seconds = 0.0
        self._detect_overlaps = detect_overlaps
        self._tail = deque[FrameSignature](maxlen=_TAIL_FRAME_COUNT)
        self._motion_sampler = MotionSampler()
        self._first_clock_origin: datetime | None = None  # From the first file with a start time.
        self._segment: Segment | None = None
        self._head: list[FrameSignature] = []  # The first frames of the current source.
        self._source_end_seconds = 0.0  # Where it ends so far, including its repeated frames.
        self._end_seconds = 0.0  # The position at which the last recorded frame ends.
        self._end_segment: Segment | None = None  # The file of that frame.
        self._has_assumed_rate = False  # Whether `_end_seconds` rests on the default frame rate.
        self._source_has_frames = False

    def record_frame(self, frame: DescribedFrame) -> None:
        """Extend the timeline by a frame of the current source."""
        self._advance_source(frame)
        self._end_seconds = self._source_end_seconds
        self._end_segment = self._segment
        self._has_assumed_rate = frame.has_assumed_rate
        if self._detect_overlaps:
            signature = FrameSignature.from_frame(frame, self.source_offset)
            self._tail.append(signature)
            self._motion_sampler.add_frame(signature)

    def measure_outage(self, frame: DescribedFrame) -> float:
        """Return the seconds from the last recorded frame to `frame` if they are an outage, or 0.

        The intervals of a time-lapse vary, so a gap of up to half a frame is never an outage.
        """
        gap_seconds = self.source_offset + frame.timestamp - self._end_seconds
        is_outage = gap_seconds > max(MAX_FRAME_GAP_SECONDS, frame.duration / 2)
        return gap_seconds if is_outage and self._end_seconds else 0.0

    def begin_source(
        self, segment: Segment | None, frames: Iterator[DescribedFrame]
    ) -> Iterator[DescribedFrame]:
        """Position the next source, and return those of its `frames` that are not repetitions.

        Args:
            segment: The file, or None if the source is not a file.
            frames: The source's frames.

        Raises:
            InputError: During iteration, if the file shows other objects at the same time as an
                earlier one.
        """
        previous_segment = self._segment
        previous_offset = self.source_offset
        previous_head = self._head
        self._position_by_start_time(segment)
        self._segment = segment
        self._head = []
        self._source_has_frames = False
        self.is_contiguous = False
        if segment is None or previous_segment is None:
            return frames

        head_length = _COPY_HEAD_FRAME_COUNT if segment.is_continuation else _HEAD_FRAME_COUNT
        head = list(islice(frames, head_length))
        frames = chain(head, frames)
        if not head or self._end_segment is None:
            return frames
        signatures = [FrameSignature.from_frame(frame) for frame in head]
        if self._has_assumed_rate:  # The previous file's end is a guess, which proves no overlap.
            self.source_offset = max(self.source_offset, self._end_seconds)
        elif segment.is_continuation and _is_copy(segment, previous_head, signatures):
            self.source_offset = previous_offset

        search_range = self._get_search_range(segment, previous_segment, previous_offset, head[0])
        match = find_overlap_start(list(self._tail), signatures[:_HEAD_FRAME_COUNT], *search_range)
        if not isinstance(match, NoOverlap):
            self.source_offset = match - head[0].timestamp
            return self._drop_repeated_frames(frames, verifier=None)

        stated_overlap = self._end_seconds - self.source_offset - head[0].timestamp
        is_same_camera = segment.camera_id == self._end_segment.camera_id
        max_drift = _MIN_DRIFT_SECONDS
        if is_same_camera:
            rate_drift = _MAX_DRIFT_FRACTION * (self._end_seconds - previous_offset)
            max_drift = min(max(max_drift, rate_drift), _MAX_DRIFT_SECONDS)
        if stated_overlap > max_drift or (segment.is_continuation and stated_overlap > 0):
            verifier = OverlapVerifier(self._motion_sampler.samples, self.source_offset)
            return self._drop_repeated_frames(frames, verifier)
        min_overlap = _MIN_STATED_OVERLAP_SECONDS if is_same_camera else MAX_FRAME_GAP_SECONDS
        if match is NoOverlap.INCONCLUSIVE and stated_overlap >= min_overlap:
            return self._drop_repeated_frames(frames, verifier=None)

        # Start times are rounded to a second, so a small gap or overlap counts as none.
        has_outage = bool(self.measure_outage(head[0]))
        self.is_contiguous = (
            bool(previous_head) and not has_outage and stated_overlap <= MAX_FRAME_GAP_SECONDS
        )
        if not self.is_contiguous:
            self._tail.clear()
        return frames

    def _advance_source(self, frame: DescribedFrame) -> None:
        """Extend the current source by a frame, whether or not that frame is a repetition."""
        self._source_end_seconds = self.source_offset + frame.timestamp + frame.duration
        self._source_has_frames = True
        if self._detect_overlaps and len(self._head) < _COPY_HEAD_FRAME_COUNT:
            self._head.append(FrameSignature.from_frame(frame))

    def _position_by_start_time(self, segment: Segment | None) -> None:
        """Set `source_offset` and `clock_origin`. Without a start time, the source is appended."""
        self.source_offset = self._end_seconds
        if segment is None or segment.start_time is None:
            self.clock_origin = None
        elif not segment.is_continuation:
            if self._first_clock_origin is None:
                self._first_clock_origin = segment.start_time - timedelta(seconds=self._end_seconds)
            self.source_offset = (segment.start_time - self._first_clock_origin).total_seconds()
            self.clock_origin = segment.start_time - timedelta(seconds=self.source_offset)
        elif self._source_has_frames:
            self.source_offset = self._source_end_seconds
        else:
            self.clock_origin = None  # The previous chapter is unreadable, so its end is unknown.

    def _get_search_range(
        self,
        segment: Segment,
        previous_segment: Segment,
        previous_offset: float,
        first_frame: DescribedFrame,
    ) -> tuple[float, float]:
        """Return the range of positions whose frames `first_frame` may repeat."""
        position = self.source_offset + first_frame.timestamp
        has_own_start = segment.start_time and not (
            segment.is_continuation or self._has_assumed_rate
        )
        if not has_own_start and position >= self._end_seconds:
            # Only the second half is searched: a copy of a whole untimed clip is not an overlap.
            half_duration = (self._end_seconds - previous_offset) / 2
            earliest = self._end_seconds - min(_MAX_UNTIMED_OVERLAP_SECONDS, half_duration)
            if segment.tentative_time and previous_segment.tentative_time:
                distance = segment.tentative_time - previous_segment.tentative_time
                stated_position = previous_offset + distance.total_seconds()
                earliest = min(earliest, stated_position - START_TIME_TOLERANCE_SECONDS)
            return earliest, self._end_seconds
        return position - START_TIME_TOLERANCE_SECONDS, position + START_TIME_TOLERANCE_SECONDS

    def _drop_repeated_frames(
        self, frames: Iterator[DescribedFrame], verifier: OverlapVerifier | None
    ) -> Iterator[DescribedFrame]:
        """Yield the frames after the recorded ones, once `verifier` has accepted the others."""
        self.is_contiguous = True
        first_new_frames = []
        for frame in frames:
            if self.source_offset + frame.timestamp + frame.duration / 2 >= self._end_seconds:
                first_new_frames.append(frame)
                break
            self._advance_source(frame)
            self.overlap_seconds += frame.duration
            if verifier:
                verifier.add_frame(FrameSignature.from_frame(frame, self.source_offset))
        if verifier and verifier.has_conflict() and self._segment and self._end_segment:
            raise InputError(
                f"{self._segment.path}: it starts {self._end_seconds - self.source_offset:.0f} s "
                f"before {self._end_segment.path} ends, but shows other objects; count each "
                "camera's files separately, or pass --timezone if the clocks went back, or --fps "
                "if the files state a wrong rate"
            )
        yield from chain(first_new_frames, frames)


def _is_copy(
    segment: Segment, previous_head: list[FrameSignature], head: list[FrameSignature]
) -> bool:
    """Return whether a file with the previous file's start time is its copy, not a chapter."""
    if not previous_head:
        return False
    return are_heads_equal(previous_head, head) if segment.is_copy is None else segment.is_copy
