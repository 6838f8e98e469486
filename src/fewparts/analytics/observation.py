"""A tracked box at one instant, and the events that a sequence of them produces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class FrameTime(NamedTuple):
    """An instant of a recording, with the number of the first frame at or after it."""

    seconds: float
    frame_number: int


class Observation(NamedTuple):
    """A track's box at one instant. `x` and `y` are its center, and all lengths are in pixels."""

    time: FrameTime
    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_box(cls, time: FrameTime, box: Sequence[float]) -> Observation:
        """Convert an xyxy box. Its width and height are raised to at least one pixel."""
        x1, y1, x2, y2 = box
        return cls(
            time=time,
            x=(x1 + x2) / 2,
            y=(y1 + y2) / 2,
            width=max(x2 - x1, 1),
            height=max(y2 - y1, 1),
        )

    def get_anchor_point(self, anchor_fraction: float) -> tuple[float, float]:
        """Return the horizontally centered point `anchor_fraction` of the way down the box."""
        return self.x, self.y + (anchor_fraction - 0.5) * self.height


class EventType(StrEnum):
    """The type of an event. The values appear in logs."""

    CROSS = "cross"
    ENTER = "enter"
    EXIT = "exit"


@dataclass(frozen=True, kw_only=True, slots=True)
class TrajectoryEvent:
    """A line crossing, zone entry or zone exit of one track.

    Attributes:
        event_type: Which of the three it is.
        shape_index: The index of the line or zone in the `CountingConfig`.
        time: When the anchor was on the line or on the zone's edge.
        direction_index: For a crossing, 1 along the line's normal and 0 against it.
        dwell_seconds: For an exit, the time since the entry.
    """

    event_type: EventType
    shape_index: int
    time: FrameTime
    direction_index: int = 0
    dwell_seconds: float | None = None


def interpolate_time(start: FrameTime, end: FrameTime, fraction: float) -> FrameTime:
    """Return the instant at `fraction` of the way from `start` to `end`."""
    frame_offset = math.ceil((end.frame_number - start.frame_number) * fraction - 1e-9)
    return FrameTime(
        seconds=start.seconds + (end.seconds - start.seconds) * fraction,
        frame_number=start.frame_number + frame_offset,
    )


def interpolate_observation(start: Observation, end: Observation, fraction: float) -> Observation:
    """Interpolate time, position and size linearly from `start` to `end`."""
    return Observation(
        time=interpolate_time(start.time, end.time, fraction),
        x=start.x + (end.x - start.x) * fraction,
        y=start.y + (end.y - start.y) * fraction,
        width=start.width + (end.width - start.width) * fraction,
        height=start.height + (end.height - start.height) * fraction,
    )
