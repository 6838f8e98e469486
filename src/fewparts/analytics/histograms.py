"""Histograms of values and of times, in memory that does not grow with the number of objects."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from fewparts.kernels.arrays import Array

# A histogram bin's width relative to its value. It trades the percentile's accuracy for memory.
_RELATIVE_BIN_WIDTH = 0.005
_MIN_BINNED_VALUE = 0.01
# Traffic engineers set speed limits by the 85th percentile.
_REPORTED_QUANTILE = 0.85
_MINUTES_PER_HOUR = 60


class LogHistogram:
    """A histogram of positive values with logarithmic bins.

    Its mean is exact, and its percentile is accurate to one bin.
    """

    def __init__(self) -> None:
        self._bin_counts = Counter[int]()
        self._sum = 0.0

    @classmethod
    def from_histograms(cls, histograms: Iterable[LogHistogram]) -> LogHistogram:
        """Merge `histograms` into a new one."""
        merged = cls()
        for histogram in histograms:
            merged.add_histogram(histogram)
        return merged

    def add_histogram(self, other: LogHistogram) -> None:
        """Count all values of `other`."""
        self._bin_counts.update(other._bin_counts)
        self._sum += other._sum

    def add_value(self, value: float) -> None:
        """Count `value` in its bin."""
        self._bin_counts[round(math.log(max(value, _MIN_BINNED_VALUE)) / _RELATIVE_BIN_WIDTH)] += 1
        self._sum += value

    def get_bins(self) -> tuple[list[float], list[int]]:
        """Return the centers of the non-empty bins in ascending order, and their counts."""
        indices = sorted(self._bin_counts)
        centers = [math.exp(index * _RELATIVE_BIN_WIDTH) for index in indices]
        return centers, [self._bin_counts[index] for index in indices]

    def to_dict(self) -> dict[str, Any]:
        """Return `count`, `mean` and `p85`, which is interpolated as in `numpy.percentile`."""
        centers, counts = self.get_bins()
        if not centers:
            return {"count": 0, "mean": None, "p85": None}
        count = sum(counts)
        rank = _REPORTED_QUANTILE * (count - 1)
        low, high = np.searchsorted(np.cumsum(counts), [int(rank), math.ceil(rank)], "right")
        percentile = centers[low] + (centers[high] - centers[low]) * (rank % 1)
        return {"count": count, "mean": round(self._sum / count, 2), "p85": round(percentile, 2)}


class MinuteHistogram:
    """The number of crossings in each minute. They may be added in any order."""

    def __init__(self) -> None:
        self._counts_by_hour: dict[int, Array] = {}  # Each is int32 (60,).

    def add_crossing(self, minute: int) -> None:
        """Count a crossing in the minute with this index."""
        hour, minute_in_hour = divmod(minute, _MINUTES_PER_HOUR)
        if hour not in self._counts_by_hour:
            self._counts_by_hour[hour] = np.zeros(_MINUTES_PER_HOUR, np.int32)
        self._counts_by_hour[hour][minute_in_hour] += 1

    def find_peak_hour(self) -> tuple[int, int]:
        """Return the first minute and the count of the 60 consecutive minutes with most crossings.

        Of several such windows, it is the earliest.
        """
        first_minute = 0
        peak_count = 0
        empty_hour = np.zeros(_MINUTES_PER_HOUR, np.int32)
        for hour, counts in sorted(self._counts_by_hour.items()):
            previous_counts = self._counts_by_hour.get(hour - 1, empty_hour)
            # The counts of the windows that end with each minute of this hour.
            window_counts = previous_counts.sum() + np.cumsum(counts - previous_counts)
            if window_counts.max() > peak_count:
                peak_count = int(window_counts.max())
                first_minute = (hour - 1) * _MINUTES_PER_HOUR + int(window_counts.argmax()) + 1
        return first_minute, peak_count
