"""The CNNs' convolutions in PyTorch, with their input normalization and their export."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class BackboneSpec(NamedTuple):
    """The fields of the same names in `fewparts.training.nn.architecture.Architecture`."""

    grid_size: int
    channel_counts: tuple[int, ...]
    strides: tuple[int, ...]


BACKBONES = {
    "shallow": BackboneSpec(36, (16, 32, 64), (1, 2, 2)),
    "deep": BackboneSpec(52, (16, 32, 32, 64, 64), (1, 2, 1, 2, 1)),
}
_LUMA_CHANNEL_COUNT = 4  # One block of 2×2 samples.
_CHROMA_CHANNEL_COUNT = 2


def normalize_crops(rgb: Tensor) -> Tensor:
    """Do what `NormalizedRoiSampler` does, in floats.

    Args:
        rgb: Values from 0 to 255, (n, 3, size, size).

    Returns:
        Four luma channels and two chroma channels, (n, 6, size / 2, size / 2).
    """
    red, green, blue = rgb.split(1, dim=1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    chroma = torch.cat([0.564 * (blue - luma), 0.713 * (red - luma)], dim=1)
    std, mean = torch.std_mean(luma, dim=(2, 3), keepdim=True)
    luma_blocks = functional.pixel_unshuffle((luma - mean) / (std + 4), 2)
    chroma_blocks = functional.avg_pool2d(chroma, 2) * 12 / (mean + 16)
    return torch.cat([luma_blocks, chroma_blocks], dim=1).clamp(-3.2, 3.15)


class ConvLayer(nn.Module):
    """A 3×3 convolution, batch normalization and ReLU. It is residual if it keeps the shape."""

    def __init__(self, input_count: int, output_count: int, stride: int, is_first: bool) -> None:
        super().__init__()
        padding = 0 if is_first else 1
        self.conv = nn.Conv2d(input_count, output_count, 3, stride, padding, bias=False)
        self.norm = nn.BatchNorm2d(output_count)
        self.is_first = is_first
        self.is_residual = input_count == output_count and stride == 1

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the layer's activations."""
        outputs = self.norm(self.conv(inputs))
        return (outputs + inputs if self.is_residual else outputs).relu()

    @torch.no_grad()
    def fold_parameters(self) -> tuple[Tensor, Tensor]:
        """Return the weights and bias of an equivalent plain convolution, in fewparts' layout."""
        norm = self.norm
        weights, bias = nn.utils.fuse_conv_bn_weights(
            self.conv.weight,
            None,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        weights = weights.permute(2, 3, 1, 0).clone()  # (y, x, input, output)
        if self.is_residual:
            weights[1, 1] += torch.eye(len(bias), device=bias.device)
        if self.is_first:  # Luma and chroma are separate planes of four bytes per position.
            luma, chroma = weights.split([_LUMA_CHANNEL_COUNT, _CHROMA_CHANNEL_COUNT], dim=2)
            weights = torch.stack([luma, torch.cat([chroma, torch.zeros_like(chroma)], dim=2)])
        return weights.reshape(-1, len(bias)), bias


def build_backbone(spec: BackboneSpec) -> nn.Sequential:
    """Return a sequence of `ConvLayer` with random weights."""
    input_counts = (_LUMA_CHANNEL_COUNT + _CHROMA_CHANNEL_COUNT, *spec.channel_counts[:-1])
    shapes = zip(input_counts, spec.channel_counts, spec.strides, strict=True)
    return nn.Sequential(*(ConvLayer(*shape, index == 0) for index, shape in enumerate(shapes)))


def export_tensors(backbone: nn.Sequential) -> dict[str, Tensor]:
    """Return the float16 tensors that `fewparts.training.nn.pretrained.load_backbone` reads."""
    return {
        f"{index}.{name}": tensor.detach().half().cpu().contiguous()
        for index, layer in enumerate(backbone)
        for name, tensor in zip(("weights", "bias"), layer.fold_parameters(), strict=True)
    }
