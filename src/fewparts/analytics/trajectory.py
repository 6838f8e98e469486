"""Follow one track against all lines and zones of a counting configuration."""

import math
from collections.abc import Sequence

from fewparts.analytics.config import CountingConfig
from fewparts.analytics.observation import FrameTime, Observation, TrajectoryEvent
from fewparts.analytics.shape_states import LineCrossingState, ZoneState
from fewparts.analytics.speed import SpeedEstimator

# The displacement, in box sizes, over which a heading is measured. Less would follow box jitter.
_MIN_HEADING_BOX_SIZES = 0.3
# The center of a truncated box never reaches the edge of the frame, so it would never cross a line
# there. A track that starts or ends at an edge is therefore extrapolated by this many box sizes,
_EXTRAPOLATION_BOX_SIZES = 1.2
# provided that its unit heading has a larger component than this across that edge.
_MIN_HEADING_COMPONENT = 0.3
# Anchors are kept this far above the bottom edge, so that the bottom of a truncated box is inside a
# zone that was drawn to that edge.
_BOTTOM_INSET_PIXELS = 2


class Trajectory:
    """The crossings, zone visits and speed of one track.

    Call `add_observation` with each observation, starting with the first.

    Attributes:
        first_observation: Where the track started.
        last_observation: Its latest observation.
        zone_states: Its state in each zone of the configuration.
        first_crossing: Its earliest crossing, if any.
        last_crossing: Its latest crossing, if any. After one crossing, it is `first_crossing`.
        crossing_count: The number of its crossings.
    """

    def __init__(
        self,
        config: CountingConfig,
        visible_region: Sequence[float],
        first_observation: Observation,
    ) -> None:
        """Start a trajectory. `visible_region` is the xyxy box in which objects are detected."""
        self._visible_region = visible_region
        self.first_observation = first_observation
        self.last_observation = first_observation
        self._line_states = [
            LineCrossingState(index, line, config.anchor_fraction, first_observation)
            for index, line in enumerate(config.lines)
        ]
        *_, bottom = visible_region
        max_anchor_y = bottom - _BOTTOM_INSET_PIXELS
        self.zone_states = [
            ZoneState(index, zone, config.anchor_fraction, first_observation, max_anchor_y)
            for index, zone in enumerate(config.zones)
        ]
        self._speed_estimator = None
        if config.homography:
            self._speed_estimator = SpeedEstimator(
                config.homography, config.speed_anchor_fraction, visible_region
            )
        self.first_crossing: TrajectoryEvent | None = None
        self.last_crossing: TrajectoryEvent | None = None
        self.crossing_count = 0
        self._heading_reference = first_observation
        self._heading: tuple[float, float] | None = None

    @property
    def is_leaving_view(self) -> bool:
        """Whether the last observation is at an edge of the visible region, heading out."""
        return self._extrapolate_last_observation() != self.last_observation

    def add_observation(
        self, observation: Observation, *, is_fully_visible: bool
    ) -> list[TrajectoryEvent]:
        """Advance to `observation`, and return the events that it confirms.

        Only observations with `is_fully_visible` contribute to the speed.
        """
        self.last_observation = observation
        self._update_heading(observation)
        if self._speed_estimator and is_fully_visible:
            self._speed_estimator.add_observation(observation)
        events = self._update_line_states(observation)
        for zone_state in self.zone_states:
            events += zone_state.update(observation)
        return events

    def extend_lifetime(self, time: FrameTime) -> None:
        """Record that the track is present in a duplicate frame, which shows nothing of motion."""
        self.last_observation = self.last_observation._replace(time=time)

    def end_track(self) -> list[TrajectoryEvent]:
        """Return the events that the track's end implies: crossings at the edge, and zone exits."""
        crossings = self._update_line_states(self._extrapolate_last_observation())
        return crossings + self.end_zone_visits(include_inside=True)

    def end_zone_visits(self, *, include_inside: bool) -> list[TrajectoryEvent]:
        """Confirm pending zone exits. With `include_inside`, also end visits in progress."""
        events = []
        for zone_state in self.zone_states:
            if include_inside or not zone_state.is_inside:
                events += zone_state.end_visit(self.last_observation.time)
        return events

    def compute_speed_kmh(self) -> float | None:
        """Return the track's typical speed, or None if it was not measured."""
        return self._speed_estimator.compute_speed_kmh() if self._speed_estimator else None

    def get_earliest_pending_seconds(self) -> float:
        """Return the earliest time to which an event or the track's summary may yet be assigned."""
        times = [self.last_observation.time]
        if self.first_crossing:
            times.append(self.first_crossing.time)
        times += [state.pending_time for state in self._line_states if state.pending_time]
        times += [state.pending_time for state in self.zone_states if state.pending_time]
        return min(time.seconds for time in times)

    def _update_heading(self, observation: Observation) -> None:
        """Update the unit heading. The first one also tells where the track came from."""
        reference = self._heading_reference
        dx = (observation.x - reference.x) / reference.width
        dy = (observation.y - reference.y) / reference.height
        distance = math.hypot(dx, dy)
        if distance <= _MIN_HEADING_BOX_SIZES:
            return
        heading_x = dx / distance
        heading_y = dy / distance
        if self._heading is None:
            origin = self._extrapolate_past_edge(self.first_observation, -heading_x, -heading_y)
            for line_state in self._line_states:
                line_state.set_origin(origin, self.first_observation)
        self._heading_reference = observation
        self._heading = (heading_x, heading_y)

    def _update_line_states(self, observation: Observation) -> list[TrajectoryEvent]:
        crossings = [event for state in self._line_states if (event := state.update(observation))]
        for crossing in crossings:
            self.crossing_count += 1
            seconds = crossing.time.seconds
            if self.first_crossing is None or seconds < self.first_crossing.time.seconds:
                self.first_crossing = crossing
            if self.last_crossing is None or seconds >= self.last_crossing.time.seconds:
                self.last_crossing = crossing
        return crossings

    def _extrapolate_last_observation(self) -> Observation:
        heading_x, heading_y = self._heading or (0, 0)
        return self._extrapolate_past_edge(self.last_observation, heading_x, heading_y)

    def _extrapolate_past_edge(
        self, observation: Observation, heading_x: float, heading_y: float
    ) -> Observation:
        """Move `observation` out of view if it is at an edge that the heading points to."""
        left, top, right, bottom = self._visible_region
        return observation._replace(
            x=_extrapolate_coordinate(observation.x, observation.width, left, right, heading_x),
            y=_extrapolate_coordinate(observation.y, observation.height, top, bottom, heading_y),
        )


def _extrapolate_coordinate(
    center: float, size: float, low_edge: float, high_edge: float, heading: float
) -> float:
    """Shift a box center along one axis: fully at the edge, and not at all half a box from it."""
    if abs(heading) <= _MIN_HEADING_COMPONENT:
        return center
    gap = (high_edge - center if heading > 0 else center - low_edge) - size / 2
    return center + math.copysign(_EXTRAPOLATION_BOX_SIZES * max(size - 2 * gap, 0), heading)
