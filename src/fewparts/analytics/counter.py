"""Count the line crossings, zone visits and movements of tracked objects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np

from fewparts.analytics.aggregates import ClassVote, CountStatistics
from fewparts.analytics.config import CountingConfig
from fewparts.analytics.coverage import Coverage, Instant
from fewparts.analytics.histograms import MinuteHistogram
from fewparts.analytics.intervals import Interval, IntervalSeries
from fewparts.analytics.observation import EventType, FrameTime, Observation, TrajectoryEvent
from fewparts.analytics.records import Crossing, Event, TrackSummary, Update
from fewparts.analytics.trajectory import Trajectory
from fewparts.errors import InputError
from fewparts.kernels.arrays import Array
from fewparts.utils.warning_log import WarningLog
from fewparts.video.records import MAX_FRAME_GAP_SECONDS, Moment, TrackedFrame

# How long an interval stays open for tracks that the tracker has not confirmed yet: the longer of
# these two.
_CONFIRMATION_DELAY_SECONDS = 1.0
_CONFIRMATION_DELAY_FRAMES = 3
_SECONDS_PER_HOUR = 3600


@dataclass(eq=False, kw_only=True)
class _ActiveTrack:
    """The counter's state for a track that has not ended."""

    track_id: int
    trajectory: Trajectory
    first_clock_time: datetime | None
    first_source: str
    last_frame: TrackedFrame  # The latest frame that reported the track, without its pixels.
    vote: ClassVote  # The voted class in that frame.
    # By zone index. A streamed exit has the class of its entry, even if the vote has changed since.
    entry_class_ids: dict[int, int] = field(default_factory=dict)
    # The intervals in which it has an event or was inside a zone.
    intervals: set[Interval] = field(default_factory=set)


class Counting:
    """A count in progress, as returned by `fewparts.count`.

    Iterating over it processes the video and yields each `Crossing` as it is confirmed. `steps`,
    `events`, `objects` and `updates` are alternatives that yield other records. They all consume
    the same frames, so a `Counting` runs only once. `totals` may be called at any time.

    Attributes:
        classes: The class names, indexed by class id.
        scene: The lines, zones and ground plane.
        problems: The warnings of the run.
        overall: The statistics of all frames so far.
        intervals: The bounds and statistics of each interval. The last ones may still change.
        coverage: The start, end and outages of the recording so far.
        occupancy: int (zone_count, class_count), the objects in each zone in the latest frame.
        frame_count: The number of frames processed.
        frame_shape: The height and width of the first frame, to which `scene` refers.
    """

    def __init__(
        self,
        moments: Iterable[TrackedFrame],
        classes: Sequence[str],
        scene: CountingConfig,
        interval: float = 900,
        problems: WarningLog | None = None,
        region: Sequence[float] | None = None,
    ) -> None:
        """Set up a count. No frame is read until it is iterated.

        Args:
            moments: The frames, as `fewparts.track` yields them.
            classes: The class names, indexed by class id.
            scene: The lines, zones and ground plane.
            interval: The length of a reporting interval, in seconds.
            problems: The warning log of the video.
            region: The xyxy box to which detection was restricted, or None for the whole frame.

        Raises:
            InputError: `interval` is out of range.
        """
        self._frames = iter(moments)
        self.classes = tuple(classes)
        self.scene = scene
        self.problems = problems or WarningLog()
        self.overall = CountStatistics(scene, classes)
        self.intervals = IntervalSeries(interval, lambda: CountStatistics(scene, classes))
        self.coverage = Coverage()
        self.occupancy = np.zeros((len(scene.zones), len(classes)), int)
        self.frame_count = 0
        self.frame_shape = (0, 0)
        self._crossings_by_minute = MinuteHistogram()
        self._active_tracks: dict[int, _ActiveTrack] = {}
        self._current_seconds = 0.0
        self._visible_region = region or (0, 0, np.inf, np.inf)

    def __iter__(self) -> Iterator[Crossing]:
        """Yield each line crossing as it is confirmed."""
        for update in self.updates():
            yield from update.crossings

    def steps(self) -> Iterator[tuple[Moment, list[Crossing]]]:
        """Yield every frame, with the crossings that it confirms."""
        return ((update.moment, update.crossings) for update in self.updates() if update.moment)

    def events(self) -> Iterator[Event]:
        """Yield each line crossing, zone entry and zone exit as it is confirmed."""
        return (event for update in self.updates() for event in update.events)

    def objects(self) -> Iterator[TrackSummary]:
        """Yield a summary of each object when its track ends."""
        return (summary for update in self.updates() for summary in update.objects)

    def updates(self) -> Iterator[Update]:
        """Yield an `Update` for every frame, and then the one from `finish`.

        Raises:
            InputError: The video cannot be read, or a line or zone lies outside its first frame;
                or the scene has ground points, and the frame rate is not known.
        """
        for frame in self._frames:
            yield self._process_frame(frame)
        yield self.finish()

    def finish(self) -> Update:
        """End all remaining tracks. Call it after stopping early, to add them to the totals.

        An object that is still in view, or was only just occluded, does not exit its zone.

        Returns:
            The remaining events and objects, with a `moment` of None.
        """
        update = Update(moment=None, events=[], objects=[])
        for track in self._active_tracks.values():
            unseen_seconds = self._current_seconds - track.last_frame.seconds
            has_left = unseen_seconds > MAX_FRAME_GAP_SECONDS or (
                unseen_seconds > 0 and track.trajectory.is_leaving_view
            )
            exits = track.trajectory.end_zone_visits(include_inside=has_left)
            update.events.extend(self._record_events(track, exits))
            update.objects.append(self._record_ended_track(track))
        self._active_tracks = {}
        return update

    def totals(self) -> dict[str, Any]:
        """Return the statistics so far, as JSON-compatible values.

        An object is included in `objects`, `movements` and the speeds once its track has ended.
        Until then, its crossings and visits are under the class that it has been voted so far.

        Returns:
            A dict with `observed`, `total`, `lines`, `zones`, `visits`, `objects`, `movements` and
            `doubts`, and with `net`, `speed` and `speeds` where they apply. `intervals` lists the
            same for each interval, with its `start`, its `end` and, if there is a `net`, the
            cumulative net `occupancy`. The other keys are `peak_hour`, `frames`, the footage's
            `start`, `end` and `timezone`, and `outages`, each with `start`, `end` and `seconds`.
        """
        intervals = [self.summarize_interval(interval) for interval in self.intervals]
        if self.overall.compute_net_count() is not None:
            net_occupancy = 0
            for interval in intervals:
                net_occupancy += interval["net"] or 0
                interval["occupancy"] = net_occupancy
        return {
            **self.overall.to_dict(null_if_unobserved=False),
            "peak_hour": self._summarize_peak_hour(),
            "frames": self.frame_count,
            **self.coverage.to_dict(),
            "intervals": intervals,
        }

    def summarize_interval(self, interval: Interval) -> dict[str, Any]:
        """Return one of `intervals` as JSON-compatible values, with its `start` and `end`."""
        bounds = {"start": interval.start.to_json(), "end": interval.end.to_json()}
        return bounds | interval.statistics.to_dict(null_if_unobserved=True)

    def to_scene_coordinates(self, boxes: Array, frame: Moment) -> Array:
        """Rescale xyxy `boxes` from `frame` to the first frame, in case the resolution changed."""
        if frame.found.shape == self.frame_shape:
            return boxes
        scale_y, scale_x = np.divide(self.frame_shape, frame.found.shape)
        return boxes * np.array([scale_x, scale_y, scale_x, scale_y])

    def _process_frame(self, frame: TrackedFrame) -> Update:
        if not self.frame_count:
            self._set_frame_shape(frame.found.shape)
        if frame.has_assumed_rate and self.scene.homography:
            raise InputError(
                f"{frame.source}: speeds need a frame rate, and this input states none; pass --fps"
            )
        update = Update(moment=frame, events=[], objects=[])
        for track_id in frame.track_metadata.ended_track_ids:
            track = self._active_tracks.pop(track_id)
            if frame.is_contiguous:
                final_events = track.trajectory.end_track()
            else:
                final_events = _end_visits_at_outage(track.trajectory)
            update.events.extend(self._record_events(track, final_events))
            update.objects.append(self._record_ended_track(track))

        self.frame_count += 1
        self._current_seconds = frame.seconds
        frame_metadata = replace(frame, read_pixels=None)
        self.coverage.add_frame(frame_metadata)
        interval = self.intervals.advance_to_frame(frame)
        for statistics in (self.overall, interval.statistics):
            statistics.observed_seconds += frame.duration
        update.events.extend(self._update_tracks(frame_metadata))
        if self.scene.zones:
            self._record_occupancy(frame, interval)
        for warning in frame.quality_warnings:
            self._record_quality_warning(warning.warning_type, warning.seconds)
        self.intervals.finalize_intervals(lambda: self._get_earliest_pending_seconds(frame))
        return update

    def _set_frame_shape(self, frame_shape: tuple[int, int]) -> None:
        self.frame_shape = frame_shape
        height, width = frame_shape
        self._visible_region = np.clip(self._visible_region, 0, (width, height) * 2).tolist()
        self.scene.check_within((0, 0, width, height), f"{width}×{height} frame")

    def _update_tracks(self, frame: TrackedFrame) -> list[Event]:
        """Advance the tracks that `frame` reports, and return their new events."""
        time = FrameTime(seconds=frame.seconds, frame_number=frame.frame)
        rows = zip(
            frame.track_ids.tolist(),
            frame.found.class_id.tolist(),
            self.to_scene_coordinates(frame.found.xyxy, frame).tolist(),
            frame.track_metadata.is_detected.tolist(),
            frame.track_metadata.is_fully_visible.tolist(),
            strict=True,
        )
        events = []
        for row_index, (track_id, class_id, box, is_detected, is_fully_visible) in enumerate(rows):
            is_new = track_id not in self._active_tracks
            if is_new:
                self._active_tracks[track_id] = self._create_track(frame, row_index)
            track = self._active_tracks[track_id]
            track.last_frame = frame
            track.vote.class_id = class_id
            trajectory = track.trajectory
            trajectory_events = []
            if is_new:  # It may have crossed a line before the tracker confirmed it.
                trajectory_events += trajectory.add_observation(
                    trajectory.first_observation, is_fully_visible=False
                )
            if is_new or (is_detected and not frame.is_duplicate):
                trajectory_events += trajectory.add_observation(
                    Observation.from_box(time, box), is_fully_visible=is_fully_visible
                )
            elif is_detected:
                trajectory.extend_lifetime(time)
            if trajectory_events:
                events += self._record_events(track, trajectory_events)
        return events

    def _record_occupancy(self, frame: TrackedFrame, interval: Interval) -> None:
        """Recount `occupancy`, and add the objects inside each zone to the statistics."""
        self.occupancy[:] = 0
        tracks = [self._active_tracks[track_id] for track_id in frame.track_ids.tolist()]
        for zone_index in range(len(self.scene.zones)):
            inside = [
                track for track in tracks if track.trajectory.zone_states[zone_index].is_inside
            ]
            for track in inside:
                self.occupancy[zone_index, track.vote.class_id] += 1
                track.intervals.add(interval)
            occupants = frozenset(track.vote for track in inside)
            for statistics in (self.overall, interval.statistics):
                statistics.add_occupants(zone_index, occupants, frame.duration)

    def _create_track(self, frame: TrackedFrame, row_index: int) -> _ActiveTrack:
        """Create the state of a newly confirmed track, starting at its first detection."""
        age_seconds = float(frame.track_metadata.ages[row_index])
        first_box = self.to_scene_coordinates(frame.track_metadata.first_boxes[row_index], frame)
        first_time = FrameTime(
            seconds=max(frame.seconds - age_seconds, 0),
            frame_number=max(frame.frame - round(age_seconds / (frame.duration or 1)), 1),
        )
        first_observation = Observation.from_box(first_time, first_box.tolist())
        return _ActiveTrack(
            track_id=int(frame.track_ids[row_index]),
            trajectory=Trajectory(self.scene, self._visible_region, first_observation),
            first_clock_time=frame.to_clock_time(first_time.seconds),
            first_source=frame.source,
            last_frame=frame,
            vote=ClassVote(int(frame.found.class_id[row_index])),
        )

    def _record_events(self, track: _ActiveTrack, events: list[TrajectoryEvent]) -> list[Event]:
        """Add `events` to the statistics, and return their public records in time order."""
        ordered_events = sorted(events, key=lambda event: event.time.seconds)
        return [self._record_event(track, event) for event in ordered_events]

    def _record_event(self, track: _ActiveTrack, event: TrajectoryEvent) -> Event:
        seconds = event.time.seconds
        shape_index = event.shape_index
        interval = self.intervals.find_interval(seconds)
        track.intervals.add(interval)
        tallies = (self.overall.open_tally(track.vote), interval.statistics.open_tally(track.vote))
        class_id = track.vote.class_id
        direction = None
        dwell_seconds = None if self.coverage.has_assumed_rate else event.dwell_seconds
        match event.event_type:
            case EventType.CROSS:
                shape_name = self.scene.lines[shape_index].name
                direction = self.scene.lines[shape_index].directions[event.direction_index]
                for tally in tallies:
                    tally.crossing_counts[shape_index, event.direction_index] += 1
                minute = int((seconds + self._get_minute_phase_seconds()) // 60)
                self._crossings_by_minute.add_crossing(minute)
            case EventType.ENTER:
                shape_name = self.scene.zones[shape_index].name
                track.entry_class_ids[shape_index] = class_id
                for tally in tallies:
                    tally.entry_counts[shape_index] += 1
            case EventType.EXIT:
                shape_name = self.scene.zones[shape_index].name
                class_id = track.entry_class_ids.pop(shape_index)
                if dwell_seconds is not None:
                    for tally in tallies:
                        tally.dwell_times[shape_index].add_value(dwell_seconds)
        return Event(
            event=event.event_type.value,
            time=track.last_frame.to_clock_time(seconds),
            seconds=seconds,
            name=shape_name,
            direction=direction,
            class_name=self.classes[class_id],
            track=track.track_id,
            frame=event.time.frame_number,
            source=track.last_frame.source,
            dwell=dwell_seconds,
        )

    def _record_ended_track(self, track: _ActiveTrack) -> TrackSummary:
        """Count `track` in the interval of its first crossing, or else of its last observation."""
        trajectory = track.trajectory
        first_crossing = trajectory.first_crossing
        last_crossing = trajectory.last_crossing
        speed_kmh = trajectory.compute_speed_kmh()
        assigned_seconds = (first_crossing or trajectory.last_observation).time.seconds
        class_id = track.vote.class_id
        line_indices = None
        if first_crossing and last_crossing and trajectory.crossing_count > 1:
            line_indices = (first_crossing.shape_index, last_crossing.shape_index)
        for statistics in (self.overall, self.intervals.find_interval(assigned_seconds).statistics):
            statistics.add_object(class_id, line_indices, speed_kmh)
        for statistics in (self.overall, *(interval.statistics for interval in track.intervals)):
            statistics.end_track(track.vote)
        lines = self.scene.lines
        start_seconds = trajectory.first_observation.time.seconds
        return TrackSummary(
            track=track.track_id,
            class_name=self.classes[class_id],
            from_line=lines[first_crossing.shape_index].name if first_crossing else None,
            to_line=lines[last_crossing.shape_index].name if last_crossing else None,
            speed=speed_kmh,
            time=track.first_clock_time,
            seconds=start_seconds,
            duration=trajectory.last_observation.time.seconds - start_seconds,
            crossings=trajectory.crossing_count,
            source=track.first_source,
        )

    def _record_quality_warning(self, warning_type: str, seconds: float) -> None:
        """Distribute the `seconds` that end now over the intervals, newest first."""
        self.overall.add_warning(warning_type, seconds)
        remaining_seconds = seconds
        for interval in self.intervals.iter_observed_intervals():
            assigned_seconds = min(remaining_seconds, interval.statistics.observed_seconds)
            interval.statistics.add_warning(warning_type, assigned_seconds)
            remaining_seconds -= assigned_seconds
            if remaining_seconds < 1e-6:
                break

    def _get_earliest_pending_seconds(self, frame: TrackedFrame) -> float:
        """Return the earliest position at which an active or unconfirmed track may get an event."""
        delay_seconds = max(
            _CONFIRMATION_DELAY_SECONDS, _CONFIRMATION_DELAY_FRAMES * frame.duration
        )
        pending_seconds = [frame.seconds - delay_seconds]
        for track in self._active_tracks.values():
            pending_seconds.append(track.trajectory.get_earliest_pending_seconds())
        return min(pending_seconds)

    def _get_minute_phase_seconds(self) -> float:
        """Return the seconds from the last whole minute of the clock to position 0."""
        return self.intervals.grid.origin_seconds % 60

    def _summarize_peak_hour(self) -> dict[str, Any] | None:
        """Return the peak hour, or None without crossings, a frame rate or an hour of video."""
        first_minute, crossing_count = self._crossings_by_minute.find_peak_hour()
        has_hour = self.overall.observed_seconds >= _SECONDS_PER_HOUR - 1
        if self.coverage.has_assumed_rate or not (has_hour and crossing_count):
            return None
        start_seconds = max(first_minute, 0) * 60 - self._get_minute_phase_seconds()
        start, end = (
            Instant.from_clock(self.intervals.find_interval(seconds).clock, seconds).to_json()
            for seconds in (start_seconds, start_seconds + _SECONDS_PER_HOUR)
        )
        return {"start": start, "end": end, "total": crossing_count}


def _end_visits_at_outage(trajectory: Trajectory) -> list[TrajectoryEvent]:
    """Return the zone exits of a track that an outage ended.

    An object that is inside a zone gets a new track after the outage and enters again, so it must
    exit now. Its dwell time is unknown.
    """
    pending_exits = trajectory.end_zone_visits(include_inside=False)
    forced_exits = trajectory.end_zone_visits(include_inside=True)
    return pending_exits + [replace(event, dwell_seconds=None) for event in forced_exits]
