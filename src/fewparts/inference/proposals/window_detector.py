"""A sliding-window detector: a cascade, and a linear box regressor on the window's features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fewparts.inference.proposals.cascade import Cascade
from fewparts.inference.proposals.levels import WindowShape
from fewparts.kernels.arrays import Array, round_up
from fewparts.kernels.decorators import jit_inline, jit_kernel
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.simd import cast, full, load, reduce_add
from fewparts.kernels.workspace import allocate_array, get_workspace_offset, reset_workspace
from fewparts.ops.boxes import decode_box_axis
from fewparts.ops.columns import (
    BOX_DELTA_COUNT,
    DELTA_LOG_HEIGHT,
    DELTA_LOG_WIDTH,
    DELTA_X,
    DELTA_Y,
    WINDOW_COLUMN_COUNT,
    WINDOW_SCORE,
    WINDOW_X,
    WINDOW_Y,
)
from fewparts.ops.validation import check_array, check_range


@dataclass(frozen=True, eq=False)
class WindowDetector(PackedStruct):
    """One detector of a `ProposalGenerator`, which uses a subset of its scales and of its window.

    Attributes:
        cascade: The window classifier.
        score_scale: The factor from the cascade's integer score to log odds.
        regression_weights: float32 (4, channel_count, height, width): the weights of each box
            delta on the features.
        regression_bias: float32 (4,).
        scale_indices: The indices of the feature extractor's scales that the detector scans.
        window_offset: The row and column in the window at which `regression_weights` starts.
        box_scale: The width and height of the detector's anchor box, relative to a scale's.
        class_id: The only class that the detector's boxes can have, or `None` for any class.
    """

    PACKED_FIELDS = (
        "cascade",
        "score_scale",
        "packed_weights",
        "regression_bias",
        "unique_scale_indices",
        "window_offset",
        "box_scale",
    )

    cascade: Cascade
    score_scale: float
    regression_weights: Array
    regression_bias: Array
    scale_indices: tuple[int, ...]
    window_offset: tuple[int, int] = (0, 0)
    box_scale: tuple[float, float] = (1.0, 1.0)
    class_id: int | None = None

    def __post_init__(self) -> None:
        """Validate the fields that do not depend on the feature extractor."""
        name = "WindowDetector"
        check_range(f"{name}.score_scale", self.score_scale, 0, 1, "(]")
        for axis, factor in enumerate(self.box_scale):
            check_range(f"{name}.box_scale[{axis}]", factor, 0.01, 100, "()")
        weight_shape = (BOX_DELTA_COUNT, None, None, None)
        check_array(f"{name}.regression_weights", self.regression_weights, np.float32, weight_shape)
        check_array(f"{name}.regression_bias", self.regression_bias, np.float32, (BOX_DELTA_COUNT,))

    def check_compatible(self, window: WindowShape, scale_count: int) -> None:
        """Raise `ValueError` if the detector reads outside `window`, or uses a missing scale."""
        name = "WindowDetector"
        starts = (0, *self.window_offset)
        for axis, length in enumerate(window):
            max_index = self.cascade.split_features[..., axis].max()
            check_range(f"Cascade.split_features[..., {axis}]", max_index, 0, length, "[)")
            weight_count = self.regression_weights.shape[axis + 1]
            check_range(f"{name}.regression_weights.shape[{axis + 1}]", weight_count, 1, length)
            check_range(f"{name}.window_offset", starts[axis], 0, length - weight_count)
        check_range(f"len({name}.scale_indices)", len(self.scale_indices), 1)
        for scale_index in self.scale_indices:
            check_range(f"{name}.scale_indices", scale_index, 0, scale_count, "[)")

    @property
    def packed_weights(self) -> Array:
        """`regression_weights` in SIMD order: (channel, row, vector, delta, 16), zero-padded."""
        _, channel_count, height, width = self.regression_weights.shape
        padded = np.zeros((BOX_DELTA_COUNT, channel_count, height, round_up(width, 16)), np.float32)
        padded[..., :width] = self.regression_weights
        vectors = padded.reshape(BOX_DELTA_COUNT, channel_count, height, -1, 16)
        return np.ascontiguousarray(np.moveaxis(vectors, 0, 3))

    @property
    def unique_scale_indices(self) -> Array:
        """`scale_indices` as a sorted array without duplicates."""
        return np.array(sorted(set(self.scale_indices)))

    @jit_kernel
    def scan_levels(
        self,
        feature_maps: Array,
        levels: Array,
        max_box_delta: float,
        proposals: Array,
        workspace: Array,
    ) -> int:
        """Run the cascade on the levels of the detector's scales, and regress a box per positive.

        Args:
            feature_maps: The features of `levels`.
            levels: `LEVEL_DTYPE` records.
            max_box_delta: The limit on the absolute value of each box delta.
            proposals: Output, `PROPOSAL_DTYPE` records. Only `xyxy` and `score` are written.
            workspace: Memory for temporary arrays.

        Returns:
            The number of records written.
        """
        saved_offset = get_workspace_offset(workspace)
        windows = allocate_array(workspace, np.int32, (len(proposals), WINDOW_COLUMN_COUNT))
        count = 0
        for level_index, level in enumerate(levels):
            for scale_index in self.unique_scale_indices:
                if scale_index != level.scale_index:
                    continue
                positive_count = self.cascade.fill_positive_windows(
                    feature_maps, levels[level_index : level_index + 1], windows[count:], workspace
                )
                for i in range(count, count + positive_count):
                    y = windows[i, WINDOW_Y]
                    x = windows[i, WINDOW_X]
                    self._regress_box(feature_maps, level, y, x, max_box_delta, proposals[i].xyxy)
                    score = np.float32(windows[i, WINDOW_SCORE])
                    proposals[i].score = score * np.float32(self.score_scale)
                count += positive_count
        reset_workspace(workspace, saved_offset)
        return count

    @jit_inline
    def _regress_box(
        self, feature_maps: Array, level: Any, y: int, x: int, max_box_delta: float, box: Array
    ) -> None:
        """Write the anchor box of window (y, x), moved by the regressed deltas, to `box`."""
        weights = self.packed_weights
        bias = self.regression_bias
        top, left = self.window_offset
        x_sums = y_sums = width_sums = height_sums = full(0, np.float32, 16)
        offset = 0
        for channel in range(weights.shape[0]):
            channel_start = level.start + channel * level.plane_stride
            for row in range(weights.shape[1]):
                row_start = channel_start + (y + top + row) * level.pitch + x + left
                for vector in range(weights.shape[2]):
                    values = cast(load(feature_maps, row_start + 16 * vector, 16), np.float32)
                    x_sums += values * load(weights, offset + 16 * DELTA_X, 16)
                    y_sums += values * load(weights, offset + 16 * DELTA_Y, 16)
                    width_sums += values * load(weights, offset + 16 * DELTA_LOG_WIDTH, 16)
                    height_sums += values * load(weights, offset + 16 * DELTA_LOG_HEIGHT, 16)
                    offset += 16 * BOX_DELTA_COUNT
        center_x = level.center_x + x * level.stride
        width = level.box_width * self.box_scale[0]
        shift_x = reduce_add(x_sums) + bias[DELTA_X]
        log_width = reduce_add(width_sums) + bias[DELTA_LOG_WIDTH]
        decode_box_axis(box, 0, center_x, width, shift_x, log_width, max_box_delta)
        center_y = level.center_y + y * level.stride
        height = level.box_height * self.box_scale[1]
        shift_y = reduce_add(y_sums) + bias[DELTA_Y]
        log_height = reduce_add(height_sums) + bias[DELTA_LOG_HEIGHT]
        decode_box_axis(box, 1, center_y, height, shift_y, log_height, max_box_delta)
