"""The pretrained convolutions from which every CNN starts.

The scripts in the repository's `pretraining` directory produce the weight files. Batch
normalization is folded into each layer, and so is a residual layer's skip connection, as an
identity matrix in the center tap. Each layer is therefore a plain convolution with ReLU.
"""

import functools
from importlib import resources
from typing import Literal, NamedTuple

import numpy as np
import safetensors.numpy

from fewparts.inference.classifiers.cnn import KERNEL_SIZE
from fewparts.kernels.arrays import Array

type BackboneName = Literal["shallow", "deep"]


class LayerParameters(NamedTuple):
    """The float32 parameters of one layer."""

    weights: Array  # (tap_count, channel_count), in the order of `ConvIndexTable.tap_offsets`
    bias: Array  # (channel_count,)


@functools.cache
def load_backbone(name: BackboneName) -> tuple[LayerParameters, ...]:
    """Return the convolutions of a pretrained backbone. The first one reads luma and chroma."""
    path = resources.files(__package__) / "weights" / f"{name}.safetensors"
    tensors = safetensors.numpy.load(path.read_bytes())
    return tuple(
        LayerParameters(
            tensors[f"{index}.weights"].astype(np.float32),
            tensors[f"{index}.bias"].astype(np.float32),
        )
        for index in range(len(tensors) // 2)
    )


def copy_pretrained_parameters(
    pretrained: LayerParameters, target: LayerParameters, *, is_first: bool
) -> None:
    """Overwrite the output channels of `target` that `pretrained` also has.

    The layers may differ in width. Additional output channels keep their values. The copied
    channels give no weight to additional input channels, so that they compute what they were
    trained to. A first layer without color takes the luma weights, which precede the others.
    """
    channel_count = min(len(pretrained.bias), len(target.bias))
    position_count = 1 if is_first else KERNEL_SIZE**2
    source_weights = pretrained.weights.reshape(position_count, -1, len(pretrained.bias))
    target_weights = target.weights.reshape(position_count, -1, len(target.bias))
    input_count = min(source_weights.shape[1], target_weights.shape[1])
    target_weights[..., :channel_count] = 0
    shared = np.s_[:, :input_count, :channel_count]
    target_weights[shared] = source_weights[shared]
    target.bias[:channel_count] = pretrained.bias[:channel_count]
