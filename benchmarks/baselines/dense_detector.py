"""A CenterNet-like head on DINOv2-small, or on the ResNet-50 of a DETR that was trained on COCO."""

import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from transformers import Dinov2Model

OUTPUT_STRIDE = 8
_NECK_CHANNEL_COUNT = 192
_HEAD_CHANNEL_COUNT = 128
_INITIAL_OBJECTNESS_LOGIT = -4
_MAX_LOG_SIZE = 4
_CENTER_OFFSET_SCALE = 0.25  # In box sizes.
_PIXEL_MEAN = 115
_PIXEL_STD = 58


def _make_conv_layer(input_count, output_count, kernel_size=3, stride=1):
    padding = (kernel_size - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(input_count, output_count, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(output_count),
        nn.ReLU(),
    )


class Dinov2Backbone(nn.Module):
    """Three blocks' patch tokens at stride 16, and a small CNN for the detail at stride 8."""

    CHANNEL_COUNTS = (64, 3 * 384)
    LEARNING_RATE = 3e-5
    _BLOCK_NUMBERS = (4, 8, 12)

    def __init__(self):
        super().__init__()
        self.pretrained = Dinov2Model.from_pretrained("facebook/dinov2-small", dtype=torch.float32)
        self.stem = nn.Sequential(
            *(_make_conv_layer(*counts, 4, 2) for counts in ((3, 24), (24, 48), (48, 64)))
        )

    def forward(self, images):
        grid_shape = [side // 16 for side in images.shape[2:]]
        patch_size = self.pretrained.config.patch_size
        resized = functional.interpolate(
            images, [side * patch_size for side in grid_shape], mode="bilinear"
        )
        states = self.pretrained(resized, output_hidden_states=True).hidden_states
        tokens = [self.pretrained.layernorm(states[number]) for number in self._BLOCK_NUMBERS]
        return [self.stem(images), torch.cat(tokens, 2)[:, 1:].mT.unflatten(2, grid_shape)]


class ResNetBackbone(nn.Module):
    """The last three stages, at strides 8, 16 and 32."""

    CHANNEL_COUNTS = (512, 1024, 2048)
    LEARNING_RATE = 5e-5
    _KEY_PREFIX = "model.backbone.conv_encoder.model."

    def __init__(self):
        super().__init__()
        resnet = torchvision.models.resnet50(norm_layer=torchvision.ops.FrozenBatchNorm2d)
        self.pretrained = torchvision.models._utils.IntermediateLayerGetter(
            resnet, {name: name for name in ("layer2", "layer3", "layer4")}
        )
        tensors = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
        self.pretrained.load_state_dict(
            {key: tensors[self._KEY_PREFIX + key] for key in self.pretrained.state_dict()}
        )

    def forward(self, images):
        return list(self.pretrained(images).values())


BACKBONES = {"DINOv2-small": Dinov2Backbone, "ResNet-50": ResNetBackbone}


class DenseDetector(nn.Module):
    """Predicts an objectness logit, a box and class logits in each cell of the output grid."""

    def __init__(self, backbone_name, class_count, typical_size):
        super().__init__()
        self.backbone = BACKBONES[backbone_name]()
        self._typical_size = typical_size
        self._lateral_layers = nn.ModuleList(
            _make_conv_layer(count, _NECK_CHANNEL_COUNT, 1)
            for count in self.backbone.CHANNEL_COUNTS
        )
        self._head = nn.Sequential(
            _make_conv_layer(_NECK_CHANNEL_COUNT, _NECK_CHANNEL_COUNT),
            _make_conv_layer(_NECK_CHANNEL_COUNT, _HEAD_CHANNEL_COUNT),
            nn.Conv2d(_HEAD_CHANNEL_COUNT, 5 + class_count, 1),
        )
        self._head[-1].bias.data = torch.tensor(
            [_INITIAL_OBJECTNESS_LOGIT] + [0.0] * (4 + class_count)
        )

    def forward(self, images):
        """Map uint8 (n, height, width, 3) images to three tensors of shape (n, rows, columns, ...).

        Returns:
            The objectness logits, the (center x, center y, width, height) boxes in pixels, and the
            class logits.
        """
        inputs = (images.permute(0, 3, 1, 2).float() - _PIXEL_MEAN) / _PIXEL_STD
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=inputs.is_cuda):
            pairs = zip(self._lateral_layers, self.backbone(inputs), strict=True)
            *finer_levels, merged = (layer(feature_map) for layer, feature_map in pairs)
            for level in reversed(finer_levels):
                merged = level + functional.interpolate(merged, level.shape[2:], mode="bilinear")
            outputs = self._head(merged).float().permute(0, 2, 3, 1)
        y, x = ((torch.arange(side) + 0.5) * OUTPUT_STRIDE for side in outputs.shape[1:3])
        cell_centers = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).to(outputs.device)
        sizes = outputs[..., 3:5].clamp(-_MAX_LOG_SIZE, _MAX_LOG_SIZE).exp() * self._typical_size
        centers = cell_centers + outputs[..., 1:3] * sizes.detach() * _CENTER_OFFSET_SCALE
        return outputs[..., 0], torch.cat([centers, sizes], dim=3), outputs[..., 5:]
