"""The records that `Counting` yields."""

from datetime import datetime
from typing import NamedTuple

from fewparts.video.records import TrackedFrame


class Crossing(NamedTuple):
    """One object's crossing of one line.

    Attributes:
        time: The clock time of the crossing, or None if the recording's start time is unknown.
        seconds: When the anchor was on the line, from the start of the recording. It is
            interpolated between frames.
        line: The line's name.
        direction: `up`, `down`, `left` or `right`, unless the direction was renamed.
        class_name: The track's class, by its votes so far. The totals use its final class.
        track: The track's id.
        frame: The number of the first frame after the crossing, from 1.
        source: The name of the file or camera.
    """

    time: datetime | None
    seconds: float
    line: str
    direction: str
    class_name: str
    track: int
    frame: int
    source: str


class Event(NamedTuple):
    """A line crossing, a zone entry or a zone exit.

    Attributes:
        event: `cross`, `enter` or `exit`.
        time: The clock time of the event, or None if the recording's start time is unknown.
        seconds: The time of the event from the start of the recording.
        name: The name of the line or zone.
        direction: The direction of a crossing. It is None for an entry or exit.
        class_name: The track's class, by its votes so far. An exit has the class of its entry.
        track: The track's id.
        frame: The number of the first frame after the event, from 1.
        source: The name of the file or camera.
        dwell: For an exit, the seconds since the entry. It is None for other events, for an
            exit that an outage caused, and if the frame rate is not known.
    """

    event: str
    time: datetime | None
    seconds: float
    name: str
    direction: str | None
    class_name: str
    track: int
    frame: int
    source: str
    dwell: float | None


class TrackSummary(NamedTuple):
    """One object, summarized after its track has ended.

    Attributes:
        track: The track's id.
        class_name: The track's class, by all of its votes.
        from_line: The name of the first line that it crossed, or None if it crossed none.
        to_line: The name of the last line that it crossed, or None if it crossed none.
        speed: Its typical speed in km/h, or None if that was not measured.
        time: The clock time of its first detection, or None if the start time is unknown.
        seconds: The time of its first detection from the start of the recording.
        duration: The seconds from its first detection to its last.
        crossings: The number of its line crossings.
        source: The name of the file or camera in which its track was confirmed.
    """

    track: int
    class_name: str
    from_line: str | None
    to_line: str | None
    speed: float | None
    time: datetime | None
    seconds: float
    duration: float
    crossings: int
    source: str


class Update(NamedTuple):
    """The results that became final in one frame.

    Attributes:
        moment: The frame. It is None in the last update, which holds the remaining objects.
        events: The crossings, entries and exits that were confirmed.
        objects: The objects whose tracks ended.
    """

    moment: TrackedFrame | None
    events: list[Event]
    objects: list[TrackSummary]

    @property
    def crossings(self) -> list[Crossing]:
        """The line crossings among `events`."""
        return [
            Crossing(
                time=event.time,
                seconds=event.seconds,
                line=event.name,
                direction=event.direction,
                class_name=event.class_name,
                track=event.track,
                frame=event.frame,
                source=event.source,
            )
            for event in self.events
            if event.direction is not None
        ]
