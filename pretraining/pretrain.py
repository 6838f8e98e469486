# /// script
# dependencies = ["numpy", "pillow", "safetensors", "torch>=2.11", "transformers>=5"]
# ///
"""Distill DINOv2-small into fewparts' backbones, on procedural images alone.

Each backbone, under a temporary head, learns to predict the teacher's features of a crop from a
copy of that crop with other colors and added noise.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from backbones import BACKBONES, BackboneSpec, build_backbone, export_tensors, normalize_crops
from procedural_images import draw_image
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import Dinov2Model

_CROPS_PER_IMAGE = 750  # Over the whole run, on average.
_TEACHER_INPUT_SIZE = 84  # 6×6 patches.
_IMAGENET_MEAN = (123.7, 116.3, 103.5)
_IMAGENET_STD = (58.4, 57.1, 57.4)
# The principal components that are kept of the class token, and of each of 3×3 pooled regions.
_COMPONENT_COUNTS = (160, 48)
_PCA_BATCH_COUNT = 8
_HEAD_HIDDEN_SIZE = 1024
_MIN_CROP_FRACTION = 0.12  # Of the image's side.
_WARMUP_STEP_COUNT = 50
_LOG_INTERVAL_STEPS = 500


def sample_uniform(limit: float, *shape: int) -> Tensor:
    """Return values that are uniform from −`limit` to `limit`."""
    return torch.empty(shape).uniform_(-limit, limit)


def sample_crops(images: Tensor, count: int) -> Tensor:
    """Return randomly scaled, stretched, rotated and flipped crops of uint8 (n, 3, h, w) images."""
    scales = _MIN_CROP_FRACTION ** (0.5 + sample_uniform(0.5, count, 1))
    sizes = (scales * sample_uniform(0.4, count, 2).exp()).clamp(max=1)
    centers = sample_uniform(1, count, 2) * (1 - sizes)
    sizes[::2, 0] *= -1
    angles = sample_uniform(0.15, count)
    angles[::7] *= math.pi / 0.15
    cos, sin = angles.cos(), angles.sin()
    rotations = torch.stack([cos, -sin, sin, cos], dim=1).view(count, 2, 2)
    transforms = torch.cat([rotations * sizes[:, None], centers[..., None]], dim=2)
    # Sampling at twice the size and averaging keeps the large crops from aliasing.
    size = 2 * _TEACHER_INPUT_SIZE
    grid = functional.affine_grid(transforms, [count, 3, size, size], align_corners=False)
    sources = images[torch.randint(len(images), (count,))].float()
    crops = functional.grid_sample(sources, grid, padding_mode="reflection", align_corners=False)
    return functional.avg_pool2d(crops, 2)


def jitter_colors(crops: Tensor) -> Tensor:
    """Change the gamma, saturation, tint, contrast and brightness of each crop, and add noise."""
    count = len(crops)

    def sample_factors(log_limit: float) -> Tensor:
        return sample_uniform(log_limit, count, 1, 1, 1).exp()

    crops = 255 * (crops.clamp(min=0) / 255) ** sample_factors(0.35)
    gray = crops.mean(dim=1, keepdim=True)
    crops = gray + (crops - gray) * sample_factors(0.3) + sample_uniform(3, count, 3, 1, 1)
    crops[::10] = gray[::10]
    crops = (crops - 128) * sample_factors(0.3) + 128 + sample_uniform(25, count, 1, 1, 1)
    crops += torch.randn_like(gray) * sample_uniform(3, count, 1, 1, 1).relu()
    crops = crops.clamp(0, 255)
    crops[::6] *= 0.45 * sample_factors(0.8)[::6]
    return crops


class Teacher:
    """DINOv2's features, reduced by principal component analysis and partly whitened."""

    def __init__(self, name_or_path: str, images: Tensor, batch_size: int) -> None:
        self._model = (
            Dinov2Model.from_pretrained(name_or_path).to(images.device, torch.bfloat16).eval()
        )
        self._mean = torch.tensor(_IMAGENET_MEAN)[:, None, None]
        self._std = torch.tensor(_IMAGENET_STD)[:, None, None]
        batches = [
            self._extract_tokens(sample_crops(images, batch_size)) for _ in range(_PCA_BATCH_COUNT)
        ]
        self._projections = []
        for tokens, count in zip(zip(*batches, strict=True), _COMPONENT_COUNTS, strict=True):
            rows = torch.cat(tokens).flatten(0, 1)
            variances, axes = torch.linalg.eigh(rows.T.cov())
            stds = variances[-count:].sqrt()
            projection = axes[:, -count:] / (stds * stds.mean()).sqrt()
            self._projections.append((rows.mean(dim=0), projection))

    @torch.no_grad()
    def _extract_tokens(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class token, (n, 1, width), and the pooled patch tokens, (n, 9, width)."""
        tokens = self._model(
            ((crops - self._mean) / self._std).bfloat16()
        ).last_hidden_state.float()
        regions = tokens[:, 1:].unflatten(1, (3, 2, 3, 2)).mean(dim=(2, 4)).flatten(1, 2)
        return tokens[:, :1], regions

    def compute_targets(self, crops: Tensor) -> Tensor:
        """Return one row of features for each crop, with a mean variance of 1."""
        parts = zip(self._extract_tokens(crops), self._projections, strict=True)
        return torch.cat([((tokens - mean) @ axes).flatten(1) for tokens, (mean, axes) in parts], 1)


class Student:
    """One backbone with its temporary head. Muon trains the convolutions, and AdamW the rest."""

    def __init__(self, spec: BackboneSpec, target_count: int) -> None:
        self._grid_size = spec.grid_size
        self.backbone = build_backbone(spec)
        example = normalize_crops(torch.zeros(2, 3, spec.grid_size, spec.grid_size))
        self._head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(self.backbone(example)[0].numel(), _HEAD_HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_HEAD_HIDDEN_SIZE, target_count),
        )
        # Muon takes matrices, so it updates flat views of the convolutions' weights.
        self._kernels = [layer.conv.weight for layer in self.backbone]
        self._matrices = [kernel.detach().flatten(1) for kernel in self._kernels]
        norm_parameters = [value for value in self.backbone.parameters() if value.ndim == 1]
        self._optimizers = (
            torch.optim.Muon(self._matrices, lr=0.04, weight_decay=0.05, momentum=0.9),
            torch.optim.AdamW(
                [{"params": norm_parameters, "lr": 0.01}, {"params": self._head.parameters()}],
                lr=1.5e-3,
                betas=(0.9, 0.99),
                weight_decay=0,
                fused=True,
            ),
        )
        self._groups = [
            (group, group["lr"])
            for optimizer in self._optimizers
            for group in optimizer.param_groups
        ]

    def update_weights(self, crops: Tensor, targets: Tensor, rate_scale: float) -> Tensor:
        """Take one step towards predicting `targets` from `crops`, and return the loss."""
        resized = functional.interpolate(crops, self._grid_size, mode="bilinear")
        inputs = normalize_crops(resized).contiguous(memory_format=torch.channels_last)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            outputs = self._head(self.backbone(inputs))
        loss = functional.mse_loss(outputs.float(), targets)
        self.backbone.zero_grad()
        self._head.zero_grad()
        loss.backward()
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = kernel.grad.flatten(1)
        for group, base_rate in self._groups:
            group["lr"] = base_rate * rate_scale
        for optimizer in self._optimizers:
            optimizer.step()
        return loss.detach()


def run_pretraining(
    teacher_name: str, step_count: int, batch_size: int, output_directory: Path
) -> None:
    """Train every backbone on the same batches, and write one file for each."""
    seeds = range(math.ceil(step_count * batch_size / _CROPS_PER_IMAGE))
    with ProcessPoolExecutor() as pool:
        arrays = list(pool.map(draw_image, seeds, chunksize=32))
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    images = torch.as_tensor(np.stack(arrays)).permute(0, 3, 1, 2).contiguous()
    teacher = Teacher(teacher_name, images, batch_size)
    target_count = teacher.compute_targets(sample_crops(images, 1)).shape[1]
    students = {name: Student(spec, target_count) for name, spec in BACKBONES.items()}
    for step in range(step_count):
        crops = sample_crops(images, batch_size)
        targets = teacher.compute_targets(crops)
        crops = jitter_colors(crops)
        rate_scale = min((step + 1) / _WARMUP_STEP_COUNT, 1 - step / step_count)
        losses = {
            name: student.update_weights(crops, targets, rate_scale)
            for name, student in students.items()
        }
        if step % _LOG_INTERVAL_STEPS == 0 or step == step_count - 1:
            print(step + 1, *(f"{name} {loss:.3f}" for name, loss in losses.items()), flush=True)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, student in students.items():
        save_file(export_tensors(student.backbone), output_directory / f"{name}.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--teacher", default="facebook/dinov2-small", help="a name or a directory")
    parser.add_argument("--steps", type=int, default=9000)
    parser.add_argument("--batch-size", type=int, default=1024, help="32 or more")
    arguments = parser.parse_args()
    run_pretraining(
        arguments.teacher, arguments.steps, arguments.batch_size, arguments.output_directory
    )
