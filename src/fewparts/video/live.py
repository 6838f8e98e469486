"""Read network streams and webcams with low latency, and reconnect after an outage."""

import functools
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from fewparts.errors import InputError
from fewparts.redaction import get_url_origin
from fewparts.utils.warning_log import WarningLog
from fewparts.video.decoding import (
    TLS_SCHEMES,
    RawFrame,
    assign_timestamps,
    decode_frames,
    get_declared_duration,
    get_frame_duration,
    has_timestamps,
    open_video_stream,
    read_video_frames,
)
from fewparts.video.records import DecodedFrame
lazy from fewparts.video.tls import find_ca_file, open_playlist_resource

# A camera that sends nothing for this long is disconnected. A shorter timeout reconnects sooner,
# but also on a brief network stall.
READ_TIMEOUT_SECONDS = 8.0
_RECONNECT_DELAY_SECONDS = 1.0
_POLL_INTERVAL_SECONDS = 0.1
# A queued frame that is overdue by more than this is dropped in favor of a newer one. Zero would
# minimize latency, but would drop frames that merely arrive in bursts.
_MAX_FRAME_AGE_SECONDS = 0.25
_MAX_QUEUED_FRAMES = 64
# If the camera's timestamps lag or lead this machine's clock by more, they are resynchronized.
_MAX_CLOCK_DRIFT_SECONDS = 5.0
_MAX_SEGMENT_SECONDS = 30.0
# A segment's frames are due at this fraction of their real spacing, so that latency shrinks.
_CATCH_UP_FACTOR = 0.9
# Cameras send a Content-Length of at least this to mean that the stream has no end.
_UNBOUNDED_CONTENT_LENGTH_BYTES = 2**31 - 1
# FFmpeg's default analysis of a stream would delay the first frame by several seconds.
_ANALYZE_DURATION_MICROSECONDS = 1_000_000

_WEBCAM_PATTERN = re.compile(r"(/dev/video)?\d{1,2}|/dev/v4l/.+|video=.+")
_URL_PATTERN = re.compile(r"[a-z][a-z\d+]+://.+", re.IGNORECASE | re.DOTALL)
_PLAYLIST_FORMATS = {"hls", "dash"}
# Formats that deliver several seconds of frames at once.
_SEGMENTED_FORMATS = {*_PLAYLIST_FORMATS, "mp4", "matroska"}


def is_stream_address(text: str) -> bool:
    """Return whether `text` has the form of a URL, or of a webcam's number or device name."""
    return bool(_URL_PATTERN.fullmatch(text) or _WEBCAM_PATTERN.fullmatch(text))


def _build_open_arguments(address: str, timeout_seconds: float) -> tuple[str, dict[str, Any]]:
    """Return the location and the keyword arguments with which `av.open` opens `address`."""
    if _WEBCAM_PATTERN.fullmatch(address):
        driver = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")
        if driver == "v4l2" and address.isdigit():
            address = f"/dev/video{address}"
        return address, {"format": driver}
    container_options = {"analyzeduration": str(_ANALYZE_DURATION_MICROSECONDS)}
    if address.lower().startswith("rtsp"):
        # Lost UDP packets corrupt frames, so UDP is only for a camera that refuses TCP.
        container_options["rtsp_flags"] = "prefer_tcp"
    is_playlist = re.search(r"\.(m3u8|mpd)\b", address)
    if is_playlist:  # A playlist is silent between segments.
        timeout_seconds = _MAX_SEGMENT_SECONDS
    scheme, remainder = address.split(":", 1)
    url = f"{scheme.lower()}:{remainder}"  # FFmpeg recognizes only lowercase schemes.
    open_options = {"container_options": container_options, "timeout": timeout_seconds}
    if url.startswith(TLS_SCHEMES) and (ca_file := find_ca_file()):
        if url.startswith("https:") and is_playlist and is_playlist[1] == "m3u8":
            container_options["http_persistent"] = "0"  # It requires FFmpeg's own HTTP client.
            open_options["io_open"] = functools.partial(
                open_playlist_resource, ca_file=ca_file, timeout_seconds=timeout_seconds
            )
        else:
            container_options["ca_file"] = ca_file
    return url, open_options


def _get_format_names(stream: Any) -> set[str]:
    return set(stream.container.format.name.split(","))


class _StreamType(Enum):
    FINITE = auto()  # The address serves a whole file.
    LIVE = auto()
    UNKNOWN = auto()  # Only decoding past the declared duration can tell.


def _classify_stream_by_header(stream: Any) -> _StreamType:
    """Tell a served file from a live stream, without consuming any frame.

    A declared duration is no proof of a file: a camera's fragmented MP4 declares the duration of
    its first fragment.
    """
    declared_seconds = get_declared_duration(stream)
    format_names = _get_format_names(stream)
    if format_names & {*_PLAYLIST_FORMATS, "rtsp"}:
        return _StreamType.FINITE if declared_seconds else _StreamType.LIVE
    if 0 < (stream.container.size or 0) < _UNBOUNDED_CONTENT_LENGTH_BYTES:
        # A single image is a camera's snapshot, which is fetched repeatedly.
        is_snapshot = stream.container.format.name.endswith(("_pipe", "image2"))
        return _StreamType.LIVE if is_snapshot else _StreamType.FINITE
    if not declared_seconds or ("mp4" in format_names and not stream.frames):
        return _StreamType.LIVE
    return _StreamType.FINITE if declared_seconds > _MAX_SEGMENT_SECONDS else _StreamType.UNKNOWN


def _exceeds_declared_duration(stream: Any) -> bool:
    """Consume the stream until it ends, or until it is 1 second past its declared duration."""
    limit_seconds = (get_declared_duration(stream) or 0) + 1
    frames = assign_timestamps(
        stream, decode_frames(stream), get_frame_duration(stream), is_live=True
    )
    return any(frame.timestamp > limit_seconds for frame, _ in frames)


class StreamSource:
    """A URL or a webcam. A URL that turns out to serve a whole file is read like a file.

    Args:
        address: The URL, or the webcam's number or device name.
        max_seconds: Stop reading a live stream this long after its first frame.
        fps: Replaces the timestamps of a served file. A live stream keeps its own.
        timeout_seconds: The silence after which a connection counts as lost. Playlists have a
            longer, fixed timeout.

    Attributes:
        name: The webcam's name, or the scheme, host and port of the URL.
        is_live: True until the URL is found to serve a whole file.
        dropped_frame_count: The number of frames that the consumer was too slow for.
        start_time: The local clock time of the first live frame, once it has arrived.
    """

    def __init__(
        self,
        address: str,
        max_seconds: float | None = None,
        fps: float | None = None,
        timeout_seconds: float = READ_TIMEOUT_SECONDS,
    ) -> None:
        self._address = address
        self._max_seconds = max_seconds
        self._fps = fps
        self._timeout_seconds = timeout_seconds
        self.name = address if _WEBCAM_PATTERN.fullmatch(address) else get_url_origin(address)
        self.is_live = True
        self.dropped_frame_count = 0
        self.start_time: datetime | None = None

    def __repr__(self) -> str:
        return f"StreamSource({self.name!r})"

    def open_connection(self) -> AbstractContextManager[Any]:
        """Return a context manager that connects and yields the PyAV video stream."""
        location, open_options = _build_open_arguments(self._address, self._timeout_seconds)
        return open_video_stream(location, self.name, **open_options)

    def read_frames(self, warning_log: WarningLog, thread_count: int) -> Iterator[DecodedFrame]:
        """Yield current frames, across reconnections. One thread decodes, whatever `thread_count`.

        Raises:
            InputError: If the first connection fails or delivers no frame.
        """
        reader = _ReaderThread(self, warning_log)
        reader.start()
        try:
            yield from self._iter_live_frames(reader)
        finally:
            reader.stop_event.set()
        if not self.is_live:
            with self.open_connection() as stream:
                yield from read_video_frames(stream, self.name, warning_log, self._fps)

    def _iter_live_frames(self, reader: _ReaderThread) -> Iterator[DecodedFrame]:
        while self._max_seconds is None or reader.get_elapsed_seconds() < self._max_seconds:
            # Checked first, so that a frame queued just before the thread exits is not missed.
            was_alive = reader.is_alive()
            frame = reader.dequeue_frame(_POLL_INTERVAL_SECONDS if was_alive else 0)
            if frame is not None:
                yield frame
            elif reader.error:
                raise reader.error
            elif not was_alive:
                return


class _QueuedFrame(NamedTuple):
    due_time: float  # On the clock of `time.monotonic`.
    frame: DecodedFrame


class _ReaderThread(threading.Thread):
    """Decodes continuously into a bounded queue, so that the camera's own buffer never fills."""

    def __init__(self, source: StreamSource, warning_log: WarningLog) -> None:
        super().__init__(name="fewparts camera", daemon=True)
        self.stop_event = threading.Event()
        self.error: Exception | None = None  # What ended the thread; the consumer raises it.
        self._source = source
        self._warning_log = warning_log
        self._queue = deque[_QueuedFrame](maxlen=_MAX_QUEUED_FRAMES)
        self._queue_changed = threading.Condition()
        self._first_frame_time: float | None = None  # On the clock of `time.monotonic`.
        self._last_timestamp = 0.0  # Seconds since the first frame.
        self._last_pts_seconds: float | None = None  # On the camera's clock.
        self._is_disconnected = False

    def get_elapsed_seconds(self) -> float:
        """Return the seconds since the first frame, or 0 before it."""
        if self._first_frame_time is None:
            return 0
        return time.monotonic() - self._first_frame_time

    def dequeue_frame(self, timeout_seconds: float) -> DecodedFrame | None:
        """Drop overdue frames except the newest, and return the next; None after the timeout."""
        queue = self._queue
        with self._queue_changed:
            if not queue:
                self._queue_changed.wait(timeout_seconds)
            while len(queue) > 1 and time.monotonic() - queue[0].due_time > _MAX_FRAME_AGE_SECONDS:
                queue.popleft()
                self._source.dropped_frame_count += 1
            frame = queue.popleft().frame if queue else None
            self._queue_changed.notify()
        return frame

    def run(self) -> None:
        """Read and reconnect until stopped, or until the address proves to serve a file."""
        name = self._source.name
        is_first_connection = True
        while not self.stop_event.is_set():
            try:
                with self._source.open_connection() as stream:
                    stream_type = _StreamType.LIVE
                    if is_first_connection:
                        stream_type = _classify_stream_by_header(stream)
                        is_first_connection = False
                    if stream_type is _StreamType.UNKNOWN and _exceeds_declared_duration(stream):
                        continue  # It is live, but the test has consumed this connection.
                    if stream_type is not _StreamType.LIVE:
                        self._source.is_live = False
                        return
                    self._read_connection(stream)
                if self._first_frame_time is None:
                    raise InputError(f"{name}: it sends no frames; check the camera")
            except InputError as error:
                if self._first_frame_time is None:  # Only a camera that once worked is retried.
                    self.error = error
                    return
            except Exception as error:  # noqa: BLE001  # The consumer raises it unchanged.
                self.error = error
                return
            if not (self._is_disconnected or self.stop_event.is_set()):
                self._warning_log.log_warning(
                    f"{name}: lost after {self._last_timestamp:.0f} s; reconnecting"
                )
                self._is_disconnected = True
            self.stop_event.wait(_RECONNECT_DELAY_SECONDS)

    def _decode_new_frames(self, stream: Any) -> Iterator[RawFrame]:
        """Yield frames, skipping the segments that a playlist repeats after a reconnection."""
        is_playlist = _get_format_names(stream) & _PLAYLIST_FORMATS
        resume_pts = self._last_pts_seconds if is_playlist else None
        for raw_frame in decode_frames(stream):
            pts = raw_frame.pts_seconds
            is_repeated = (
                resume_pts is not None
                and pts is not None
                and 0 <= resume_pts - pts < 3 * _MAX_SEGMENT_SECONDS
            )
            if not is_repeated:
                resume_pts = None
                self._last_pts_seconds = pts
                yield raw_frame

    def _read_connection(self, stream: Any) -> None:
        """Queue the frames of one connection, timed from the first frame of the first one."""
        is_timestamped = has_timestamps(stream)
        is_segmented = bool(_get_format_names(stream) & _SEGMENTED_FORMATS)
        offset = None  # From this connection's timestamps to the source's.
        due_time = 0.0
        raw_frames = self._decode_new_frames(stream)
        frames = assign_timestamps(stream, raw_frames, get_frame_duration(stream), is_live=True)
        for frame, _ in frames:
            if self.stop_event.is_set():
                return
            now = time.monotonic()
            if self._first_frame_time is None:
                self._first_frame_time = now
                self._source.start_time = datetime.now().astimezone()
            elapsed_seconds = now - self._first_frame_time
            if self._is_disconnected:
                outage_seconds = elapsed_seconds - self._last_timestamp
                self._warning_log.log_warning(
                    f"{self._source.name}: back after {outage_seconds:.0f} s"
                )
                self._is_disconnected = False

            camera_seconds = frame.timestamp + (offset or 0)
            local_seconds = max(elapsed_seconds, self._last_timestamp)
            drift_seconds = max(elapsed_seconds - camera_seconds, camera_seconds - local_seconds)
            if offset is None or not is_timestamped or drift_seconds > _MAX_CLOCK_DRIFT_SECONDS:
                offset = local_seconds - frame.timestamp
            timestamp = frame.timestamp + offset

            if is_segmented:
                due_time += _CATCH_UP_FACTOR * (timestamp - self._last_timestamp)
                due_time = min(max(due_time, now), now + _MAX_SEGMENT_SECONDS)
            else:
                due_time = now
            self._last_timestamp = timestamp
            queued = _QueuedFrame(due_time, replace(frame, timestamp=timestamp))
            self._enqueue_frame(queued, block_when_full=is_segmented)

    def _enqueue_frame(self, queued: _QueuedFrame, *, block_when_full: bool) -> None:
        """Append a frame; a full queue drops its oldest.

        With `block_when_full`, first wait for a free slot, or until the oldest frame is overdue.
        """
        queue = self._queue
        with self._queue_changed:
            while block_when_full and len(queue) == queue.maxlen and not self.stop_event.is_set():
                seconds_left = queue[0].due_time + _MAX_FRAME_AGE_SECONDS - time.monotonic()
                if seconds_left <= 0:
                    break
                self._queue_changed.wait(min(seconds_left, _POLL_INTERVAL_SECONDS))
            if len(queue) == queue.maxlen:
                self._source.dropped_frame_count += 1
            queue.append(queued)
            self._queue_changed.notify()
