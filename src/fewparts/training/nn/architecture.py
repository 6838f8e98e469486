"""The shape of a CNN: 3×3 convolutions, one hidden dense layer and a linear output layer."""

from dataclasses import dataclass

import numpy as np

from fewparts.inference.classifiers.cnn import ConvIndexTable, build_index_tables
from fewparts.inference.classifiers.roi_align import NormalizedRoiSampler
from fewparts.kernels.arrays import round_up
from fewparts.ops.columns import BOX_DELTA_COUNT
from fewparts.training.nn.gemm import BLOCK_SIZE
from fewparts.training.nn.pretrained import BackboneName

# The main CNN at its default size.
MAIN_CNN_GRID_SIZE = 36  # Samples along each side of an ROI.
_MAIN_CHANNEL_COUNTS = (16, 32, 64)
_MAIN_STRIDES = (1, 2, 2)
_MAIN_HIDDEN_SIZE = 128

# The deep CNN. Its third and fifth layers are residual.
DEEP_CNN_GRID_SIZE = 52
_DEEP_CHANNEL_COUNTS = (16, 32, 32, 64, 64)
_DEEP_STRIDES = (1, 2, 1, 2, 1)
_DEEP_HIDDEN_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The layer sizes of a CNN, and the location of its input.

    Attributes:
        roi_sampler: The sampler that produces the network's input.
        channel_counts: The output channels of each convolution.
        strides: The stride of each convolution.
        hidden_size: The units of the hidden dense layer.
        class_count: The number of logits, including any background class.
        first_feature_column: The column of `SampleBatch.features` at which the input starts.
        backbone: The pretrained convolutions to start from, or None for random weights.
    """

    roi_sampler: NormalizedRoiSampler
    channel_counts: tuple[int, ...]
    strides: tuple[int, ...]
    hidden_size: int
    class_count: int
    first_feature_column: int = 0
    backbone: BackboneName | None = None

    @property
    def output_count(self) -> int:
        """The number of outputs before padding: the logits, then the box deltas."""
        return self.class_count + BOX_DELTA_COUNT

    def build_layer_tables(self) -> list[ConvIndexTable]:
        """Return each layer's index table. A dense layer is a convolution with one position."""
        tables = build_index_tables(self.roi_sampler, self.channel_counts, self.strides)
        single_position = np.zeros(1, np.int32)
        for unit_count in (self.hidden_size, round_up(self.output_count, BLOCK_SIZE)):
            dense_table = ConvIndexTable(
                input_offsets=single_position,
                tap_offsets=np.arange(tables[-1].output_size, dtype=np.int32),
                output_offsets=single_position,
                channel_count=unit_count,
                output_size=unit_count,
            )
            tables.append(dense_table)
        return tables


def make_main_architecture(
    roi_sampler: NormalizedRoiSampler,
    *,
    parts_ratio: float,
    width_multiplier: float,
    class_count: int,
    first_feature_column: int,
) -> Architecture:
    """Return the architecture of the main CNN, which is a detector's box head or a classifier's.

    Args:
        roi_sampler: The sampler that produces the network's input.
        parts_ratio: The `parts` option divided by its default.
        width_multiplier: The preset's factor on the width of every layer.
        class_count: The number of logits, including any background class.
        first_feature_column: The column of `SampleBatch.features` at which the input starts.
    """
    # The cost is quadratic in the width, so above the default the width grows as the square root.
    scale = min(parts_ratio, parts_ratio**0.5) * width_multiplier

    def scale_width(width: int) -> int:
        return round_up(round(width * scale), BLOCK_SIZE)

    return Architecture(
        roi_sampler=roi_sampler,
        channel_counts=tuple(map(scale_width, _MAIN_CHANNEL_COUNTS)),
        strides=_MAIN_STRIDES,
        hidden_size=scale_width(_MAIN_HIDDEN_SIZE),
        class_count=class_count,
        first_feature_column=first_feature_column,
        backbone="shallow",
    )


def make_deep_architecture(
    roi_sampler: NormalizedRoiSampler, *, class_count: int, first_feature_column: int
) -> Architecture:
    """Return the architecture of a rescorer or a crop CNN. The arguments are `Architecture`'s."""
    return Architecture(
        roi_sampler=roi_sampler,
        channel_counts=_DEEP_CHANNEL_COUNTS,
        strides=_DEEP_STRIDES,
        hidden_size=_DEEP_HIDDEN_SIZE,
        class_count=class_count,
        first_feature_column=first_feature_column,
        backbone="deep",
    )
