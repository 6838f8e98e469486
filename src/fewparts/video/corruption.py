"""Detect truncation and corruption while a video file is decoded."""

from collections.abc import Iterator
from typing import Any

from fewparts.utils.text import format_truncated_list
from fewparts.video.records import DecodedFrame

# A gap between packets that is larger than any container's own headers means skipped data.
_MAX_PACKET_GAP_BYTES = 4096
# The largest ratio of file bytes to payload bytes among containers, which is that of MPEG-TS.
_MAX_CONTAINER_OVERHEAD = 1.25
# A decoder can buffer this many frames, so a time gap can appear that long after the damage.
_MAX_DECODER_DELAY_FRAMES = 32
# An intact file can be shorter than its header declares by the larger of these two.
_DURATION_TOLERANCE_FRACTION = 0.02
_DURATION_TOLERANCE_SECONDS = 1
# A time gap shorter than this fraction of a frame is timestamp jitter.
_MIN_GAP_FRAMES = 0.75
# A smaller unread fraction at the end of a file can be the container's index.
_MIN_UNREAD_FRACTION = 0.05


class CorruptionMonitor:
    """Collects evidence of lost data from the packets and frames of one stream.

    A gap between timestamps is not a loss by itself, because cameras pause. It counts as one only
    if it closely follows damaged data. Demuxers skip most damage silently, so besides decode errors
    the monitor looks for file bytes that belong to no packet.

    Args:
        stream: The PyAV video stream.
        frame_duration: Its nominal seconds per frame.
    """

    def __init__(self, stream: Any, frame_duration: float) -> None:
        self._stream = stream
        self._frame_duration = frame_duration
        self._first_error: str | None = None
        self._suspect_frame_count = 0  # Upcoming frames in which a time gap counts as a loss.
        self._lost_ranges: list[tuple[float, float]] = []
        self._frame_count = 0
        self._start_seconds = 0.0  # The timestamp of the first decodable frame.
        self._video_end_seconds = 0.0
        self._max_packet_seconds = 0.0  # On the container's clock, like the next.
        self._other_streams_end_seconds = 0.0
        self._byte_offset = 0  # An upper bound on the end of the last packet of any stream.

    def record_error(self, cause: str) -> None:
        """Record damaged data. Only the first `cause` is reported."""
        self._first_error = self._first_error or cause
        self._suspect_frame_count = _MAX_DECODER_DELAY_FRAMES

    def clear_errors(self) -> None:
        """Forget the errors so far, because they came from packets before the first keyframe."""
        self._first_error = None
        self._suspect_frame_count = 0

    def record_packet(self, packet: Any) -> None:
        """Check a packet, which may belong to any stream of the container."""
        if packet.is_corrupt:
            self.record_error("corrupt data")
        # Raw MJPEG has no container, so a zero-filled region becomes part of one packet.
        is_raw_mjpeg = self._stream.container.format.name == "mjpeg"
        if is_raw_mjpeg and bytes(_MAX_PACKET_GAP_BYTES) in bytes(packet):
            self.record_error("a hole in the data, after which times are early")
        if packet.pos is not None:
            if self._byte_offset and packet.pos > self._byte_offset + _MAX_PACKET_GAP_BYTES:
                self._suspect_frame_count = _MAX_DECODER_DELAY_FRAMES
            packet_end = packet.pos + int(packet.size * _MAX_CONTAINER_OVERHEAD)
            self._byte_offset = max(self._byte_offset, packet_end)
        if packet.pts is not None:
            seconds = float(packet.pts * packet.time_base)
            if packet.stream is self._stream:
                self._max_packet_seconds = max(self._max_packet_seconds, seconds)
            else:
                self._other_streams_end_seconds = max(self._other_streams_end_seconds, seconds)

    def record_decoded_frame(self) -> bool:
        """Record a frame as it leaves the decoder. Return whether it closely follows damage."""
        follows_damage = self._suspect_frame_count > 0
        self._suspect_frame_count -= follows_damage
        return follows_damage

    def record_timed_frame(self, frame: DecodedFrame, *, follows_damage: bool) -> float:
        """Record a frame once it has its timestamp. Return the seconds lost just before it."""
        lost_seconds = frame.timestamp - self._video_end_seconds
        if not self._frame_count:
            self._start_seconds = frame.timestamp
        elif follows_damage and lost_seconds > _MIN_GAP_FRAMES * frame.duration:
            self._lost_ranges.append((self._video_end_seconds, frame.timestamp))
        else:
            lost_seconds = 0.0
        self._frame_count += 1
        self._video_end_seconds = frame.timestamp + frame.duration
        return lost_seconds

    def describe_losses(self) -> Iterator[str]:
        """Yield a warning each for a missing start, truncation and corruption, where they apply."""
        if self._start_seconds > _DURATION_TOLERANCE_SECONDS:
            yield f"it starts between keyframes; used the frames from {self._start_seconds:.1f} s"
        declared_seconds, read_seconds = self._get_declared_and_read_seconds()
        tolerance = max(
            _DURATION_TOLERANCE_SECONDS, _DURATION_TOLERANCE_FRACTION * declared_seconds
        )
        is_truncated = (
            read_seconds < declared_seconds - tolerance and self._frame_count != self._stream.frames
        )
        if is_truncated:
            yield (
                f"cut short; used the first {self._video_end_seconds:.1f} s of "
                f"{declared_seconds:.1f} s"
            )
        if self._lost_ranges:
            lost_seconds = sum(stop - start for start, stop in self._lost_ranges)
            ranges = format_truncated_list(
                [f"{start:.1f} to {stop:.1f} s" for start, stop in self._lost_ranges]
            )
            yield f"damaged; lost {lost_seconds:.1f} s ({ranges}), and used the rest"
        elif self._first_error and not is_truncated:
            message = (
                f"damaged ({self._first_error}); used the {self._frame_count} frames that decode"
            )
            unread_fraction = 1 - self._byte_offset / (self._stream.container.size or 1)
            if self._byte_offset and unread_fraction > _MIN_UNREAD_FRACTION:
                message += f"; its last {unread_fraction:.0%} cannot be read"
            yield message

    def _get_declared_and_read_seconds(self) -> tuple[float, float]:
        """Return the duration that the header declares, and how much of it has been read."""
        stream = self._stream
        container = stream.container
        if container.format.name == "avi":  # FFmpeg shortens `duration` to fit a truncated file.
            return float(stream.frames * stream.time_base), self._video_end_seconds
        if container.format.name in ("mpegts", "mpeg"):  # They have no header that declares one.
            return 0.0, self._video_end_seconds
        start_seconds = float((stream.start_time or 0) * stream.time_base)
        read_seconds = self._video_end_seconds
        if container.format.name != "asf" and stream.duration:
            declared_seconds = float(stream.duration * stream.time_base)
        else:  # Matroska and ASF declare only the end of the longest stream, which may be audio.
            declared_seconds = (container.duration or 0) / 1e6 - start_seconds
            read_seconds = max(read_seconds, self._other_streams_end_seconds - start_seconds)
        if not self._first_error:
            # The declared duration includes any jump of the clock, which the timeline omits.
            packet_seconds = self._max_packet_seconds + self._frame_duration - start_seconds
            read_seconds = max(read_seconds, packet_seconds)
        return declared_seconds, read_seconds
