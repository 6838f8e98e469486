"""State machines that detect one track's crossings of a line and its visits to a zone."""

import math

import numpy as np

from fewparts.analytics.geometry import HYSTERESIS_BOX_FRACTION, Line, LinePosition, Zone
from fewparts.analytics.observation import (
    EventType,
    FrameTime,
    Observation,
    TrajectoryEvent,
    interpolate_observation,
    interpolate_time,
)

# A track that starts within this fraction of the hysteresis margin from a line is on neither side.
_UNDECIDED_MARGIN_FRACTION = 0.3
# The points at which a track's displacement between two observations is sampled. More of them
# detect thinner zones, and cost more distance computations.
_SUBSTEP_FRACTIONS = np.linspace(0, 1, 17)[1:].tolist()


class LineCrossingState:
    """Detects the crossings of one line by one track.

    A crossing is confirmed once the anchor is a hysteresis margin past the line. Its time is when
    the anchor was on the line.

    Attributes:
        pending_time: The time of a crossing that is not yet confirmed, if there is one.
    """

    def __init__(
        self, line_index: int, line: Line, anchor_fraction: float, first_observation: Observation
    ) -> None:
        self._line_index = line_index
        self._line = line
        self._anchor_fraction = anchor_fraction
        self._last_time = first_observation.time
        self._last_position = self._project_anchor(first_observation)
        self._has_crossed = False
        self.pending_time: FrameTime | None = None
        # The sign of the last confirmed side, or 0 if there is none yet.
        self._side = 0
        distance = self._last_position.signed_distance
        if abs(distance / self._compute_margin(first_observation)) >= _UNDECIDED_MARGIN_FRACTION:
            self._side = _get_side(distance)

    def set_origin(self, origin: Observation, first_observation: Observation) -> None:
        """Treat the track as having come from `origin`, its extrapolated position out of view.

        This lets a line at the edge of the frame count objects that were first detected past it.
        """
        start = self._project_anchor(origin)
        end = self._project_anchor(first_observation)
        margin = self._compute_margin(first_observation)
        if self._has_crossed or abs(start.signed_distance) <= margin:
            return
        self._side = _get_side(start.signed_distance)
        if (
            self._side != _get_side(end.signed_distance)
            and _find_intersection_fraction(start, end) is not None
        ):
            self.pending_time = self.pending_time or first_observation.time

    def update(self, observation: Observation) -> TrajectoryEvent | None:
        """Advance to `observation`, and return the crossing that it confirms, if any."""
        position = self._project_anchor(observation)
        side = _get_side(position.signed_distance)
        if side != _get_side(self._last_position.signed_distance):
            fraction = _find_intersection_fraction(self._last_position, position)
            self.pending_time = None
            if fraction is not None:
                self.pending_time = interpolate_time(self._last_time, observation.time, fraction)
        self._last_time = observation.time
        self._last_position = position
        if abs(position.signed_distance) < self._compute_margin(observation):
            return None
        crossing_time = self.pending_time
        previous_side = self._side
        self.pending_time = None
        self._side = side
        if crossing_time is None or previous_side != -side:
            return None
        self._has_crossed = True
        return TrajectoryEvent(
            event_type=EventType.CROSS,
            shape_index=self._line_index,
            time=crossing_time,
            direction_index=int(side > 0),
        )

    def _project_anchor(self, observation: Observation) -> LinePosition:
        return self._line.project_point(*observation.get_anchor_point(self._anchor_fraction))

    def _compute_margin(self, observation: Observation) -> float:
        return self._line.compute_margin(observation.width, observation.height)


def _get_side(signed_distance: float) -> int:
    return 1 if signed_distance > 0 else -1


def _find_intersection_fraction(start: LinePosition, end: LinePosition) -> float | None:
    """Return where a move between opposite sides meets the line, or None if beyond its ends."""
    fraction = start.signed_distance / (start.signed_distance - end.signed_distance)
    along_fraction = start.along_fraction + (end.along_fraction - start.along_fraction) * fraction
    return fraction if 0 <= along_fraction <= 1 else None


class ZoneState:
    """Detects the visits of one track to one zone.

    An entry counts as soon as the anchor is inside. An exit is confirmed once the anchor is a
    hysteresis margin outside, and its time is when the anchor was on the edge.

    Attributes:
        pending_time: The time of an exit that is not yet confirmed, if there is one.
    """

    def __init__(
        self,
        zone_index: int,
        zone: Zone,
        anchor_fraction: float,
        first_observation: Observation,
        max_anchor_y: float,
    ) -> None:
        """Start outside the zone. The anchor's y is clamped to at most `max_anchor_y` pixels."""
        self._zone_index = zone_index
        self._zone = zone
        self._anchor_fraction = anchor_fraction
        self._max_anchor_y = max_anchor_y
        self._last_observation = first_observation
        self._last_distance = 0.0
        self._entry_seconds: float | None = None
        self.pending_time: FrameTime | None = None

    @property
    def is_inside(self) -> bool:
        """Whether the anchor was inside the zone at the last observation."""
        return self._last_distance > 0

    def update(self, observation: Observation) -> list[TrajectoryEvent]:
        """Advance to `observation`, and return the entries and exits that it confirms."""
        previous = self._last_observation
        distance = self._compute_signed_distance(observation)
        # A move between two outside points can pass through the zone only if it is longer than the
        # sum of their distances from it.
        may_pass_through = max(distance, self._last_distance) < 0 and (
            math.hypot(observation.x - previous.x, observation.y - previous.y)
            > -distance - self._last_distance
        )
        if not may_pass_through:
            return self._apply_step(observation, distance)
        events = []
        for fraction in _SUBSTEP_FRACTIONS:
            substep = interpolate_observation(previous, observation, fraction)
            events += self._apply_step(substep, self._compute_signed_distance(substep))
        return events

    def end_visit(self, last_time: FrameTime) -> list[TrajectoryEvent]:
        """Return the exit of the current visit, if any: at the pending time, or at `last_time`."""
        if self._entry_seconds is None:
            return []
        exit_time = self.pending_time or last_time
        dwell_seconds = exit_time.seconds - self._entry_seconds
        self._entry_seconds = None
        self.pending_time = None
        return [
            TrajectoryEvent(
                event_type=EventType.EXIT,
                shape_index=self._zone_index,
                time=exit_time,
                dwell_seconds=dwell_seconds,
            )
        ]

    def _compute_signed_distance(self, observation: Observation) -> float:
        x, y = observation.get_anchor_point(self._anchor_fraction)
        return self._zone.compute_signed_distance(x, min(y, self._max_anchor_y))

    def _apply_step(self, observation: Observation, distance: float) -> list[TrajectoryEvent]:
        """Advance to `observation`, assuming that the edge is crossed at most once on the way."""
        previous_time = self._last_observation.time
        previous_distance = self._last_distance
        self._last_observation = observation
        self._last_distance = distance
        if (distance > 0) != (previous_distance > 0):
            fraction = previous_distance / (previous_distance - distance)
            edge_time = interpolate_time(previous_time, observation.time, fraction)
            self.pending_time = None if distance > 0 else edge_time
            if self._entry_seconds is None:
                self._entry_seconds = edge_time.seconds
                return [
                    TrajectoryEvent(
                        event_type=EventType.ENTER, shape_index=self._zone_index, time=edge_time
                    )
                ]
        if distance < -HYSTERESIS_BOX_FRACTION * min(observation.width, observation.height):
            return self.end_visit(observation.time)
        return []
