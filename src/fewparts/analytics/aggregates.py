"""The statistics of an interval or a whole recording, by each object's latest class vote.

A track's vote can change until the track ends. Its contribution is therefore kept apart, added to
its current class whenever the statistics are read, and merged into its final class when it ends.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fewparts.analytics.config import CountingConfig
from fewparts.analytics.histograms import LogHistogram
from fewparts.kernels.arrays import Array
from fewparts.video.quality import MIN_WARNING_SECONDS

_NET_COUNT_SIGNS = {"in": 1, "out": -1}


@dataclass(eq=False, slots=True)
class ClassVote:
    """The current class of one active track. Its identity stands for the track."""

    class_id: int


@dataclass(eq=False, kw_only=True, slots=True)
class Tally:
    """The crossings and zone visits of one track, or of all tracks of one class.

    Attributes:
        crossing_counts: By (line index, direction index).
        entry_counts: By zone index.
        occupancy_seconds: The time spent inside, by zone index.
        dwell_times: In seconds, by zone index.
    """

    crossing_counts: Counter[tuple[int, int]] = field(default_factory=Counter)
    entry_counts: Counter[int] = field(default_factory=Counter)
    occupancy_seconds: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    dwell_times: defaultdict[int, LogHistogram] = field(
        default_factory=lambda: defaultdict(LogHistogram)
    )

    def add_tally(self, other: Tally) -> None:
        """Add all values of `other`."""
        self.crossing_counts.update(other.crossing_counts)
        self.entry_counts.update(other.entry_counts)
        for zone_index, seconds in other.occupancy_seconds.items():
            self.occupancy_seconds[zone_index] += seconds
        for zone_index, histogram in other.dwell_times.items():
            self.dwell_times[zone_index].add_histogram(histogram)


class PeakOccupancy:
    """The largest number of objects of each class that were in one zone at the same time.

    A maximum cannot be corrected afterwards, as a sum can. So for each set of active tracks that
    were inside together, this keeps the most ended tracks of each class that were with them.
    """

    def __init__(self, class_count: int) -> None:
        self._class_count = class_count
        self._ended_counts: dict[frozenset[ClassVote], Array] = {}  # Each is int (class_count,).
        self._occupants = frozenset[ClassVote]()

    def add_occupants(self, occupants: frozenset[ClassVote]) -> None:
        """Record the tracks that are inside in one frame."""
        if not occupants <= self._occupants:
            self._ended_counts.setdefault(occupants, np.zeros(self._class_count, int))
            self._occupants = occupants

    def end_track(self, vote: ClassVote) -> None:
        """Count a track under its final class from now on."""
        for occupants in [occupants for occupants in self._ended_counts if vote in occupants]:
            counts = self._ended_counts.pop(occupants)
            counts[vote.class_id] += 1
            others = occupants - {vote}
            self._ended_counts[others] = np.maximum(counts, self._ended_counts.get(others, 0))
        self._occupants -= {vote}

    def compute_peaks(self) -> Array:
        """Return the peak of each class by the current votes, as int (class_count,)."""
        peaks = np.zeros(self._class_count, int)
        for occupants, ended_counts in self._ended_counts.items():
            counts = ended_counts.copy()
            for vote in occupants:
                counts[vote.class_id] += 1
            np.maximum(peaks, counts, out=peaks)
        return peaks


class CountStatistics:
    """The counts of one time interval, or of a whole recording.

    Attributes:
        observed_seconds: The time for which there were frames.
        object_counts: Ended tracks, by class id.
        movement_counts: Ended tracks, by (first line index, last line index, class id).
        speeds: In km/h, by class id.
        warning_seconds: The duration of each type of video quality warning.
        revision: Increases whenever an event, an ended track or a quality warning is added.
    """

    def __init__(self, config: CountingConfig, class_names: Sequence[str]) -> None:
        self._config = config
        self._class_names = class_names
        self.observed_seconds = 0.0
        self.object_counts = Counter[int]()
        self.movement_counts = Counter[tuple[int, int, int]]()
        self.speeds = defaultdict[int, LogHistogram](LogHistogram)
        self.warning_seconds = defaultdict[str, float](float)
        self.revision = 0
        self._active_tallies = defaultdict[ClassVote, Tally](Tally)
        self._ended_tallies = defaultdict[int, Tally](Tally)  # By class id.
        self._zone_peaks = [PeakOccupancy(len(class_names)) for _ in config.zones]

    @property
    def has_active_tracks(self) -> bool:
        """Whether any value depends on the vote of a track that has not ended."""
        return bool(self._active_tallies)

    @property
    def crossing_counts(self) -> Array:
        """The crossings, as int (line_count, 2, class_count), by direction index in the middle."""
        counts = np.zeros((len(self._config.lines), 2, len(self._class_names)), int)
        for class_id, tally in self._list_tallies():
            for (line_index, direction_index), count in tally.crossing_counts.items():
                counts[line_index, direction_index, class_id] += count
        return counts

    def open_tally(self, vote: ClassVote) -> Tally:
        """Return an active track's tally, for the caller to add an event to."""
        self.revision += 1
        return self._active_tallies[vote]

    def add_occupants(
        self, zone_index: int, occupants: frozenset[ClassVote], seconds: float
    ) -> None:
        """Record the tracks that are inside a zone in a frame that lasts `seconds`."""
        self._zone_peaks[zone_index].add_occupants(occupants)
        for vote in occupants:
            self._active_tallies[vote].occupancy_seconds[zone_index] += seconds

    def add_warning(self, warning_type: str, seconds: float) -> None:
        """Add `seconds` to the duration of a type of quality warning."""
        self.revision += 1
        self.warning_seconds[warning_type] += seconds

    def end_track(self, vote: ClassVote) -> None:
        """Merge the tally of an ended track, if it has one here, into that of its final class."""
        if tally := self._active_tallies.pop(vote, None):
            self.revision += 1
            self._ended_tallies[vote.class_id].add_tally(tally)
            for zone_index in tally.occupancy_seconds:
                self._zone_peaks[zone_index].end_track(vote)

    def add_object(
        self, class_id: int, line_indices: tuple[int, int] | None, speed_kmh: float | None
    ) -> None:
        """Count an ended track, with its first and last line if it made a movement."""
        self.revision += 1
        self.object_counts[class_id] += 1
        if line_indices:
            self.movement_counts[*line_indices, class_id] += 1
        if speed_kmh is not None:
            self.speeds[class_id].add_value(speed_kmh)

    def get_warnings(self) -> dict[str, float]:
        """Return the seconds of each type of quality warning that lasted long enough to report."""
        min_seconds = min(MIN_WARNING_SECONDS, self.observed_seconds / 2) - 1e-6
        return {
            warning_type: round(seconds, 3)
            for warning_type, seconds in self.warning_seconds.items()
            if seconds >= min_seconds
        }

    def compute_net_count(self) -> int | None:
        """Return crossings named `in` minus those named `out`, or None if neither name is used."""
        signs = [
            [_NET_COUNT_SIGNS.get(direction.lower(), 0) for direction in line.directions]
            for line in self._config.lines
        ]
        if not np.any(signs):
            return None
        return int((self.crossing_counts.sum(axis=2) * signs).sum())

    def to_dict(self, *, null_if_unobserved: bool) -> dict[str, Any]:
        """Return the statistics as JSON-compatible values, under their documented keys.

        With `null_if_unobserved`, an interval without frames has counts of None in place of zero.
        """
        is_null = null_if_unobserved and not self.observed_seconds

        def mask_count(count: float) -> float | None:
            return None if is_null else count

        lines = self._config.lines
        zones = self._config.zones
        classes = list(enumerate(self._class_names))
        crossing_counts = self.crossing_counts.tolist()
        tallies = self._compute_class_tallies()
        occupancy_seconds = np.array(
            [[tally.occupancy_seconds[index] for tally in tallies] for index in range(len(zones))]
        )
        mean_occupancy = (occupancy_seconds / (self.observed_seconds or 1)).round(3).tolist()
        peak_occupancy = [peak.compute_peaks().tolist() for peak in self._zone_peaks]
        empty_histogram = LogHistogram()

        result: dict[str, Any] = {}
        result["observed"] = round(self.observed_seconds, 3)
        result["total"] = mask_count(int(self.crossing_counts.sum()))
        result["lines"] = {
            line.name: {
                direction: {name: mask_count(counts[class_id]) for class_id, name in classes}
                for direction, counts in zip(line.directions, line_counts, strict=True)
            }
            for line, line_counts in zip(lines, crossing_counts, strict=True)
        }
        result["zones"] = {
            zone.name: {
                name: {
                    "mean": mask_count(mean_occupancy[zone_index][class_id]),
                    "peak": mask_count(peak_occupancy[zone_index][class_id]),
                }
                for class_id, name in classes
            }
            for zone_index, zone in enumerate(zones)
        }
        result["visits"] = {
            zone.name: {
                name: {
                    "entered": mask_count(tallies[class_id].entry_counts[zone_index]),
                    "dwell": tallies[class_id].dwell_times[zone_index].to_dict(),
                }
                for class_id, name in classes
            }
            for zone_index, zone in enumerate(zones)
        }
        result["objects"] = {
            name: mask_count(self.object_counts[class_id]) for class_id, name in classes
        }
        result["movements"] = [
            {
                "from": lines[from_index].name,
                "to": lines[to_index].name,
                "class": self._class_names[class_id],
                "count": count,
            }
            for (from_index, to_index, class_id), count in sorted(self.movement_counts.items())
        ]
        result["doubts"] = self.get_warnings()
        if (net_count := self.compute_net_count()) is not None:
            result["net"] = mask_count(net_count)
        if self._config.homography:
            result["speed"] = LogHistogram.from_histograms(self.speeds.values()).to_dict()
            result["speeds"] = {
                name: self.speeds.get(class_id, empty_histogram).to_dict()
                for class_id, name in classes
            }
        return result

    def _list_tallies(self) -> list[tuple[int, Tally]]:
        """Return the tallies of ended and active tracks, each with its current class id."""
        active_tallies = [(vote.class_id, tally) for vote, tally in self._active_tallies.items()]
        return [*self._ended_tallies.items(), *active_tallies]

    def _compute_class_tallies(self) -> list[Tally]:
        class_tallies = [Tally() for _ in self._class_names]
        for class_id, tally in self._list_tallies():
            class_tallies[class_id].add_tally(tally)
        return class_tallies
