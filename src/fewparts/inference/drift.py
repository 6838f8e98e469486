"""Detect frames whose lighting or sharpness differs from that of the training images.

A frame's statistics are the logarithms of five luma quantiles and of the mean absolute difference
between neighboring samples. They ignore the scene's layout, so another camera under the same
lighting counts as in distribution.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.ops.validation import check_array, check_range

_GRID_ROWS = 48
_GRID_COLUMNS = 64
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_STATISTIC_COUNT = len(_QUANTILES) + 1
_LUMA_LOG_OFFSET = 16  # Added before the logarithm, because the darkest levels are mostly noise.
_MAX_REFERENCE_COUNT = 256  # Bounds the model's size and the cost per frame.
_MAX_FLAT_LUMA_RANGE = 4  # Gray levels between the outer quantiles of a blank frame.


def compute_frame_statistics(pixels: Array) -> tuple[Array, Array]:
    """Sample a gray or RGB uint8 image on a grid.

    Returns:
        The int16 (48, 64) luma samples, and the float32 (6,) statistics.
    """
    luma_grid = np.empty((_GRID_ROWS, _GRID_COLUMNS), np.int16)
    statistics = np.empty(_STATISTIC_COUNT, np.float32)
    histogram = np.zeros(256, np.int64)
    _fill_statistics(np.ascontiguousarray(np.atleast_3d(pixels)), luma_grid, histogram, statistics)
    return luma_grid, statistics


def has_flat_histogram(statistics: Array) -> bool:
    """Return whether 90 % of a frame's luma samples lie within a few gray levels."""
    luma_range = np.exp(statistics[len(_QUANTILES) - 1]) - np.exp(statistics[0])
    return bool(luma_range < _MAX_FLAT_LUMA_RANGE + 0.5)  # The 0.5 absorbs rounding errors.


@dataclass(frozen=True, eq=False)
class DriftDetector:
    """A nearest-neighbor test on frame statistics.

    Attributes:
        statistics: float32 (n, 6): the statistics of the training images.
        max_distance: The root mean square distance from the nearest row at which a frame is out of
            distribution. Frames from a later day are within 0.25, and night is 0.55 from day.
    """

    statistics: Array
    max_distance: float = 0.4

    def __post_init__(self) -> None:
        shape = (None, _STATISTIC_COUNT)
        check_array("DriftDetector.statistics", self.statistics, np.float32, shape)
        check_range("len(DriftDetector.statistics)", len(self.statistics), 1)
        check_range("DriftDetector.max_distance", self.max_distance, 0, bounds="(]")

    @classmethod
    def from_images(cls, images: Iterable[Array]) -> DriftDetector:
        """Build a detector from the rounded, deduplicated statistics of uint8 training images."""
        statistics = [compute_frame_statistics(image)[1] for image in images]
        distinct = np.unique(np.round(statistics, 1), axis=0)
        return cls(distinct[:: len(distinct) // _MAX_REFERENCE_COUNT + 1].copy())

    def is_in_distribution(self, statistics: Array) -> bool:
        """Return whether a frame's statistics are within `max_distance` of a training image's."""
        squared_distances = ((self.statistics - statistics) ** 2).sum(axis=1)
        return bool(squared_distances.min() < _STATISTIC_COUNT * self.max_distance**2)


@jit_kernel
def _fill_statistics(pixels: Array, luma_grid: Array, histogram: Array, statistics: Array) -> None:
    height, width, channel_count = pixels.shape
    difference_sum = 0
    for row in range(_GRID_ROWS):
        y = (2 * row + 1) * height // (2 * _GRID_ROWS)
        for column in range(_GRID_COLUMNS):
            x = (2 * column + 1) * width // (2 * _GRID_COLUMNS)
            red = pixels[y, x, 0]
            green = pixels[y, x, 1 % channel_count]
            blue = pixels[y, x, 2 % channel_count]
            luma = (77 * red + 150 * green + 29 * blue + 128) >> 8
            luma_grid[row, column] = luma
            histogram[luma] += 1
            difference_sum += abs(luma - luma_grid[max(row - 1, 0), column])
            difference_sum += abs(luma - luma_grid[row, max(column - 1, 0)])
    gray_level = -1
    cumulative_count = 0
    for index in range(len(_QUANTILES)):
        while cumulative_count < _QUANTILES[index] * luma_grid.size:
            gray_level += 1
            cumulative_count += histogram[gray_level]
        statistics[index] = np.log(gray_level + _LUMA_LOG_OFFSET)
    statistics[-1] = np.log(difference_sum / (2 * luma_grid.size) + 1)
