"""Estimate one track's typical speed on the ground plane."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewparts.analytics.geometry import HYSTERESIS_BOX_FRACTION
from fewparts.analytics.homography import GroundPlaneHomography
from fewparts.analytics.observation import Observation

# The minimum length of a path segment, in box sizes. Shorter segments would measure box jitter.
_MIN_SEGMENT_BOX_SIZES = 0.5
# An object that needs longer than this for one segment is stationary, and the segment is dropped.
_MAX_SEGMENT_SECONDS = 2.0
# Bounds the memory of a long track: above this count, every second segment is dropped.
_MAX_SEGMENT_COUNT = 512
_KMH_PER_METER_PER_SECOND = 3.6


class _Segment(NamedTuple):
    seconds_per_meter: float
    meters: float


class SpeedEstimator:
    """Divides a track's path into segments, and takes a trimmed mean of their speeds."""

    def __init__(
        self,
        homography: GroundPlaneHomography,
        anchor_fraction: float,
        visible_region: Sequence[float],
    ) -> None:
        """Measure the anchor point of boxes that lie fully inside the xyxy `visible_region`."""
        self._homography = homography
        self._anchor_fraction = anchor_fraction
        self._visible_region = visible_region
        self._segment_start: Observation | None = None
        self._segments: list[_Segment] = []

    def add_observation(self, observation: Observation) -> None:
        """Extend the path to `observation`, unless its box may be truncated by the region."""
        if self._is_near_edge(observation):
            return
        start = self._segment_start
        if start is None:
            self._segment_start = observation
            return
        seconds = observation.time.seconds - start.time.seconds
        box_sizes_moved = math.hypot(
            (observation.x - start.x) / observation.width,
            (observation.y - start.y) / observation.height,
        )
        if box_sizes_moved < _MIN_SEGMENT_BOX_SIZES:
            if seconds >= _MAX_SEGMENT_SECONDS:
                self._segment_start = observation
            return
        self._segment_start = observation
        start_point = self._homography.to_world(*start.get_anchor_point(self._anchor_fraction))
        end_point = self._homography.to_world(*observation.get_anchor_point(self._anchor_fraction))
        if not (start_point and end_point and seconds > 0):
            return
        if meters := math.dist(start_point, end_point):
            self._segments.append(_Segment(seconds_per_meter=seconds / meters, meters=meters))
            if len(self._segments) > _MAX_SEGMENT_COUNT:
                self._segments = self._segments[::2]

    def compute_speed_kmh(self) -> float | None:
        """Return the mean speed without the slowest and the fastest quarter of the distance.

        Those quarters hold the object's stops, and the segments that end on an inaccurate box. The
        result is None if the object never completed a segment.
        """
        if not self._segments:
            return None
        seconds_per_meter, meters = np.array([(0, 0), *sorted(self._segments)]).T
        cumulative_meters = meters.cumsum()
        cumulative_seconds = (seconds_per_meter * meters).cumsum()
        total_meters = cumulative_meters[-1]
        start_seconds, end_seconds = np.interp(
            [total_meters / 4, total_meters * 3 / 4], cumulative_meters, cumulative_seconds
        )
        return float(_KMH_PER_METER_PER_SECOND * total_meters / 2 / (end_seconds - start_seconds))

    def _is_near_edge(self, observation: Observation) -> bool:
        left, top, right, bottom = self._visible_region
        gap = min(
            min(observation.x - left, right - observation.x) - observation.width / 2,
            min(observation.y - top, bottom - observation.y) - observation.height / 2,
        )
        return gap < HYSTERESIS_BOX_FRACTION * min(observation.width, observation.height)
