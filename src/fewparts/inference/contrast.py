"""Restore the contrast of an image that has less of it than any training image.

The stages normalize contrast locally, but only above their noise floors, so haze or another camera
gain would otherwise hide the fainter objects.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel, jitable
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import (
    allocate_array,
    fill_range,
    get_workspace_offset,
    reset_workspace,
    run_with_workspace,
)
from fewparts.ops.pyramid import CHROMA_OFFSET, Pyramid, allocate_pyramid_in_workspace
from fewparts.ops.sampling import MAX_SAMPLE_SPACING, allocate_box_roi, warp_roi_into
from fewparts.ops.validation import check_range

_GRID_SIZE = 48  # Samples along each side of the image.
_TAIL_FRACTION = 0.05  # The luma range omits this fraction of the samples at each end.
_MIN_GAIN = 1.5  # A lower gain is not worth a copy of the image.
_MAX_GAIN = 5
# Where the training images' contrast varies widely it may tell the classes apart, so the target
# range is at most this multiple of their lowest.
_MAX_RANGE_RATIO = 1.6


@dataclass(frozen=True, kw_only=True)
class ContrastRestorer(PackedStruct):
    """Stretches a faint image to the training images' luma range. The defaults never do.

    The gain is limited so that neighboring pixels differ no more than in the training images. An
    image that lacks contrast only because it is empty has their noise, and so stays as it is.

    Attributes:
        min_luma_range: An image is restored if its luma range is below this, in gray levels.
        luma_range: The luma range to restore it to.
        mean_luma: The mean luma to restore it to.
        mean_gradient: The limit on the mean absolute difference between neighboring pixels.
    """

    PACKED_FIELDS = ("min_luma_range", "luma_range", "mean_luma", "mean_gradient")

    min_luma_range: float = 0.0
    luma_range: float = 0.0
    mean_luma: float = 0.0
    mean_gradient: float = 0.0

    def __post_init__(self) -> None:
        for name in self.PACKED_FIELDS:
            check_range(f"ContrastRestorer.{name}", getattr(self, name), 0, 255)

    @classmethod
    def from_pyramids(cls, pyramids: Iterable[Pyramid]) -> Self:
        """Take the lowest luma range and the median statistics of the training images."""
        statistics = np.array([run_with_workspace(measure_contrast, item) for item in pyramids])
        luma_range, mean_luma, mean_gradient = np.median(statistics, axis=0).round(2).tolist()
        min_luma_range = float(statistics[:, 0].min())
        return cls(
            min_luma_range=min_luma_range,
            luma_range=min(luma_range, _MAX_RANGE_RATIO * min_luma_range),
            mean_luma=mean_luma,
            mean_gradient=mean_gradient,
        )

    @jitable
    def restore_contrast(self, pyramid: Pyramid, workspace: Array) -> Pyramid:
        """Return `pyramid` itself, or a restored copy in `workspace`."""
        tone_curve = allocate_array(workspace, np.float32, (3, 3))
        if not self._fill_tone_curve(pyramid, tone_curve, workspace):
            return pyramid
        height, width = pyramid.height, pyramid.width
        restored = allocate_pyramid_in_workspace(height, width, pyramid.plane_count, workspace)
        roi = allocate_box_roi((0, 0, width, height), 1.0, workspace)[0]
        warp_roi_into(pyramid, roi, tone_curve, MAX_SAMPLE_SPACING, restored)
        return restored

    @jit_kernel
    def _fill_tone_curve(self, pyramid: Pyramid, tone_curve: Array, workspace: Array) -> bool:
        """Write the tone curve for `warp_roi_into`, and return whether the image needs it."""
        luma_range, mean_luma, mean_gradient = measure_contrast(pyramid, workspace)
        range_gain = self.luma_range / max(luma_range, 1.0)
        gain = min(range_gain, self.mean_gradient / max(mean_gradient, 1e-3), _MAX_GAIN)
        for plane in range(3):
            tone_curve[plane, 0] = CHROMA_OFFSET * (1 - gain)
            tone_curve[plane, 1] = gain
            tone_curve[plane, 2] = 0
        tone_curve[0, 0] = self.mean_luma - gain * mean_luma
        return luma_range < self.min_luma_range and gain >= _MIN_GAIN


@jit_kernel
def measure_contrast(pyramid: Pyramid, workspace: Array) -> tuple[float, float, float]:
    """Return the luma range, mean luma and mean horizontal gradient, on a grid of samples."""
    saved_offset = get_workspace_offset(workspace)
    histogram = allocate_array(workspace, np.int32, 256)
    fill_range(histogram, 0, 256, 0)
    octave = pyramid.octaves[0]
    luma_sum = 0.0
    gradient_sum = 0.0
    for row in range(_GRID_SIZE):
        y = (2 * row + 1) * octave.height // (2 * _GRID_SIZE)
        for column in range(_GRID_SIZE):
            x = (2 * column + 1) * octave.width // (2 * _GRID_SIZE)
            offset = octave.start + y * octave.pitch + x
            luma = pyramid.data[offset]
            histogram[luma] += 1
            luma_sum += luma
            gradient_sum += abs(float(pyramid.data[offset + 1]) - luma)  # Rows have a border.
    sample_count = _GRID_SIZE * _GRID_SIZE
    tail_count = _TAIL_FRACTION * sample_count
    cumulative_count = 0
    luma_range = 0.0
    for gray_level in range(256):
        cumulative_count += histogram[gray_level]
        luma_range += tail_count < cumulative_count < sample_count - tail_count
    reset_workspace(workspace, saved_offset)
    return luma_range, luma_sum / sample_count, gradient_sum / sample_count
