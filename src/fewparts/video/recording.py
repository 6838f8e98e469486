"""`Video`, which joins one or more sources into a recording."""

from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo
from typing import Any

from fewparts.errors import InputError
from fewparts.utils.text import format_truncated_list
from fewparts.utils.warning_log import NO_INPUT_READ_MESSAGE, WarningLog
from fewparts.video.clock import Clock, parse_start_time, parse_time_zone
from fewparts.video.live import StreamSource
from fewparts.video.records import DescribedFrame, RecordingFrame, Source
from fewparts.video.segments import order_segments
from fewparts.video.source_discovery import find_recording_sources
from fewparts.video.sources import FileSource, SourceOptions
from fewparts.video.timeline import Timeline


class Video:
    """A recording, to pass to `watch`, `track` or `count`.

    Those functions also accept `source` directly. Create a `Video` to set the options below, or to
    read `problems` and `dropped` afterwards.

    Args:
        source: A video file; consecutive files of one camera; a directory of videos or images; a
            URL; a webcam's number; or an iterable of images or of (seconds, image) pairs.
        fps: The frame rate, which overrides the timing of any file. Without it, frames that have
            no timing are taken at 25 a second, and have no clock times or speeds.
        start: The clock time of the first frame, as a datetime or in ISO 8601. A time of day gets
            the files' date. By default it comes from the files' paths or metadata, or for a live
            source from this machine's clock.
        timezone: An IANA name such as Europe/Berlin, a UTC offset such as +02:00, or a `tzinfo`.
            Clock times are converted to this zone, and those that state no zone are read in it.
        seconds: Stop after this many seconds of the recording.
        channel: Of image files, read only this channel: its name, or its number from 1. The default
            is the model's.

    Attributes:
        problems: The warnings so far, such as damaged files; `problems.lines` lists them.
        sources: The files, stream or iterable, in playback order.
        start: The clock time of the first frame, or None while it is not known.

    Raises:
        InputError: If an option is invalid, a directory has no videos or images, a stream is
            combined with other sources, or daylight saving makes a start time ambiguous.
    """

    def __init__(
        self,
        source: Any,
        *,
        fps: float | None = None,
        start: datetime | str | None = None,
        timezone: tzinfo | str | None = None,
        seconds: float | None = None,
        channel: int | str | None = None,
    ) -> None:
        self.problems = WarningLog()
        self._max_seconds = seconds
        options = SourceOptions(fps=fps, seconds=seconds, channel=channel)
        self.sources = find_recording_sources(source, options, self.problems)
        if len(self.sources) > 1 and self._list_streams():
            raise InputError("a stream is a recording by itself; pass it without other inputs")

        files = {file.path: file for file in self.sources if isinstance(file, FileSource)}
        self._zone = parse_time_zone(timezone)
        if self._zone is None and isinstance(start, datetime):
            self._zone = start.tzinfo
        # `start` replaces the time of a single file, which then need not be valid in the zone.
        file_zone = None if start and len(files) == 1 else self._zone
        segments = order_segments(list(files), file_zone, fps)
        if segments:
            self.sources = [files[segment.path] for segment in segments]
        self._segments_by_name = {files[segment.path].name: segment for segment in segments}
        self.start = self._convert_to_zone(segments[0].start_time if segments else None)
        self._start_override = None
        if start is not None:
            self._start_override = parse_start_time(start, self._zone, self.start)
            self.start = self._convert_to_zone(self._start_override)
        untimed_paths = [segment.path for segment in segments if not segment.start_time]
        if 0 < len(untimed_paths) < len(segments) and not start:
            self.problems.log_warning(
                f"{format_truncated_list(untimed_paths)}: no time like the other files', so it "
                "has no clock times; put one in its name"
            )

    @property
    def is_live(self) -> bool:
        """Whether the source is a camera. It turns false if a URL proves to serve a whole file."""
        return self.sources[0].is_live

    @property
    def dropped(self) -> int:
        """The number of live frames that were dropped because processing was too slow."""
        return sum(stream.dropped_frame_count for stream in self._list_streams())

    def _list_streams(self) -> list[StreamSource]:
        return [source for source in self.sources if isinstance(source, StreamSource)]

    def _convert_to_zone(self, time: datetime | None) -> datetime | None:
        return Clock.from_time(time, zone=self._zone).to_time(0) if time else None

    def _build_clock(self, source: Source, timeline: Timeline) -> Clock | None:
        """Return the clock of the current source, once its first frame has been read."""
        origin = self._start_override or timeline.clock_origin
        if origin:
            return Clock.from_time(origin, zone=self._zone)
        if isinstance(source, StreamSource) and source.start_time:
            self.start = self._convert_to_zone(source.start_time)
            return Clock(source.start_time, self._zone, uses_system_zone=True)
        return None

    def join_frames(
        self, source_frames: Iterable[tuple[Source, Iterator[DescribedFrame]]]
    ) -> Iterator[RecordingFrame]:
        """Number and time the frames of all sources, omitting those that two files share.

        Args:
            source_frames: Each of `sources`, in order, with its frames after detection.

        Yields:
            The frames of the recording.

        Raises:
            InputError: If every source was skipped as unreadable, or two files show different
                objects at the same time.
        """
        timeline = Timeline(detect_overlaps=len(self.sources) > 1)
        frame_count = 0
        for source, frames in source_frames:
            previous_seconds = None
            clock = None
            for frame in timeline.begin_source(self._segments_by_name.get(source.name), frames):
                seconds = timeline.source_offset + frame.timestamp
                if self._max_seconds is not None and seconds >= self._max_seconds:
                    return
                duration = frame.duration
                outage_seconds = timeline.measure_outage(frame)
                is_contiguous = not outage_seconds
                if previous_seconds is None:
                    is_contiguous = is_contiguous and timeline.is_contiguous
                    if not frame.has_assumed_rate:
                        clock = self._build_clock(source, timeline)
                    elif self._start_override and not frame_count:
                        self.problems.log_warning(
                            f"{source.name}: it states no frame rate, so --start gives no clock "
                            "times; pass --fps"
                        )
                elif is_contiguous:
                    duration = seconds - previous_seconds
                previous_seconds = seconds
                frame_count += 1
                timeline.record_frame(frame)
                yield RecordingFrame(
                    frame=frame_count,
                    seconds=seconds,
                    time=clock.to_time(seconds) if clock else None,
                    clock=clock,
                    outage_seconds=outage_seconds,
                    has_assumed_rate=frame.has_assumed_rate,
                    source=source.name,
                    found=frame.detections,
                    duration=duration,
                    is_contiguous=is_contiguous,
                    read_pixels=frame.read_pixels,
                    color_descriptors=frame.color_descriptors,
                    quality=frame.quality,
                )
        if timeline.overlap_seconds:
            self.problems.log_warning(
                f"Files repeat {timeline.overlap_seconds:.1f} s of one another, counted once."
            )
        if self.problems.skipped_count and not frame_count:
            raise InputError(NO_INPUT_READ_MESSAGE)
