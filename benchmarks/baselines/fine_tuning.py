"""Fine-tune a `DenseDetector` on a GPU, and detect with it. On a CPU, a dataset takes hours."""

import numpy as np
import torch
from dense_detector import OUTPUT_STRIDE, DenseDetector
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision.ops import box_convert, box_iou, clip_boxes_to_image, nms
from training_patches import (
    IGNORED_CLASS_ID,
    PADDING_COLOR,
    PATCH_SIZE,
    LabeledImage,
    PatchSampler,
    Targets,
)

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_BATCH_SIZE = 16
_HEAD_LEARNING_RATE = 1.5e-3
_WARMUP_STEP_COUNT = 40
_MAX_GRADIENT_NORM = 5
_MAX_CANDIDATE_COUNT = 4000
_MIN_OBJECTNESS = 0.02
_MIN_SCORE = 1e-4
_NMS_IOU_THRESHOLD = 0.5


def _compute_loss(outputs, targets):
    """Return a quality focal loss on the heatmap, plus the losses of the boxes and the classes."""
    objectness_logits, boxes, class_logits = outputs
    heat_losses = functional.binary_cross_entropy_with_logits(
        objectness_logits, targets.heatmap, reduction="none"
    )
    heat_losses = heat_losses * (objectness_logits.sigmoid() - targets.heatmap) ** 2
    centers, sizes = boxes.split(2, dim=3)
    true_centers, true_sizes = targets.boxes.split(2, dim=3)
    true_sizes = true_sizes.clamp(min=1)
    distances = (centers - true_centers).abs()
    overlaps = ((sizes + true_sizes) / 2 - distances).clamp(min=0)
    intersections = overlaps.minimum(sizes.minimum(true_sizes)).prod(3)
    ious = intersections / (sizes.prod(3) + true_sizes.prod(3) - intersections)
    errors = distances / true_sizes + (sizes / true_sizes).log().abs()
    box_losses = 1 - ious + 0.3 * errors.sum(3)
    class_losses = functional.cross_entropy(
        class_logits.permute(0, 3, 1, 2), targets.class_ids, reduction="none"
    )
    heat_loss = (heat_losses * targets.is_valid).sum() / targets.heatmap.sum().clamp(min=4)
    object_loss = ((2 * box_losses + class_losses) * targets.weights).sum()
    return 3 * heat_loss + object_loss / targets.weights.sum().clamp(min=1)


def _train_network(network, sampler, step_count):
    pretrained_parameters = list(network.backbone.pretrained.parameters())
    pretrained_ids = set(map(id, pretrained_parameters))
    head_parameters = [value for value in network.parameters() if id(value) not in pretrained_ids]
    optimizer = torch.optim.AdamW(
        [
            {"params": pretrained_parameters, "lr": network.backbone.LEARNING_RATE},
            {"params": head_parameters, "lr": _HEAD_LEARNING_RATE},
        ],
        betas=(0.9, 0.99),
        weight_decay=0.05,
        fused=True,
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / _WARMUP_STEP_COUNT, 1, 1.5 * (1 - step / step_count)),
    )
    network.train()
    for _ in range(step_count):
        patches = [sampler.sample_patch() for _ in range(_BATCH_SIZE)]
        images, *targets = (
            torch.as_tensor(np.stack(field), device=_DEVICE) for field in zip(*patches, strict=True)
        )
        optimizer.zero_grad()
        _compute_loss(network(images), Targets(*targets)).backward()
        nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
        optimizer.step()
        scheduler.step()
    network.eval()


def _predict_cells(network, image):
    """Return each cell's objectness, xyxy box and class probabilities.

    The network has only seen patches, so it runs on overlapping ones and keeps their middle halves.
    """
    margin = PATCH_SIZE // 4
    corners = [
        (x, y)
        for y in range(-margin, image.height - margin, 2 * margin)
        for x in range(-margin, image.width - margin, 2 * margin)
    ]
    patches = [
        image.transform(
            (PATCH_SIZE, PATCH_SIZE),
            Image.Transform.AFFINE,
            (1, 0, x, 0, 1, y),
            fillcolor=PADDING_COLOR,
        )
        for x, y in corners
    ]
    middle = slice(margin // OUTPUT_STRIDE, -margin // OUTPUT_STRIDE)
    outputs = network(torch.as_tensor(np.stack(patches), device=_DEVICE))
    logits, boxes, class_logits = (output[:, middle, middle].flatten(1, 2) for output in outputs)
    offsets = torch.tensor(corners, device=_DEVICE).repeat(1, 2)[:, None]
    boxes = (box_convert(boxes, "cxcywh", "xyxy") + offsets).flatten(0, 1)
    boxes = clip_boxes_to_image(boxes, (image.height, image.width))
    return logits.flatten().sigmoid(), boxes, class_logits.flatten(0, 1).softmax(1)


@torch.inference_mode()
def _detect_objects(network, image):
    """Return (x1, y1, x2, y2, score, class_id) rows, after NMS with box voting."""
    objectness, boxes, probabilities = _predict_cells(network, image)
    indices = objectness.argsort(descending=True)[:_MAX_CANDIDATE_COUNT]
    indices = indices[objectness[indices] > _MIN_OBJECTNESS]
    objectness, boxes, probabilities = objectness[indices], boxes[indices], probabilities[indices]
    kept = nms(boxes, objectness, _NMS_IOU_THRESHOLD)
    votes = (box_iou(boxes[kept], boxes) > _NMS_IOU_THRESHOLD) * objectness**2
    voted_boxes = votes @ boxes / votes.sum(1, keepdim=True).clamp(min=1e-9)
    scores = objectness[kept, None] * probabilities[kept]
    rows, class_ids = (scores > _MIN_SCORE).nonzero().T
    return torch.column_stack([voted_boxes[rows], scores[rows, class_ids], class_ids]).cpu().numpy()


def _choose_scale_factor(object_sizes):
    """Enlarge the images until small objects span several cells, if large ones still fit."""
    small_size, median_size, large_size = np.quantile(object_sizes, (0.1, 0.5, 0.9))
    return float(np.clip(min(max(56 / median_size, 24 / small_size), 200 / large_size), 0.3, 2.5))


def _load_image(record, scale_factor):
    height, width = record["shape"]
    size = (round(width * scale_factor), round(height * scale_factor))
    return Image.open(record["path"]).convert("RGB").resize(size, Image.Resampling.BICUBIC)


def _load_labeled_image(record, scale_factor):
    corners = np.reshape(record["boxes"] + record["ignore_regions"], (-1, 2, 2)) * scale_factor
    class_ids = record["class_ids"] + [IGNORED_CLASS_ID] * len(record["ignore_regions"])
    return LabeledImage(
        image=_load_image(record, scale_factor),
        boxes=np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]]),
        class_ids=np.array(class_ids, int),
    )


def train_and_detect(
    train_records, test_records, class_count, *, backbone_name, step_count, use_quarter_turns
):
    """Train on `train_records`, and detect on `test_records`.

    A record is a dict with the keys path, shape, boxes, class_ids and ignore_regions.

    Returns:
        A dict with "detections", each test image's (x1, y1, x2, y2, score, class_id) rows.
    """
    torch.manual_seed(0)
    boxes = np.array([box for record in train_records for box in record["boxes"]])
    object_sizes = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    scale_factor = _choose_scale_factor(object_sizes)
    images = [_load_labeled_image(record, scale_factor) for record in train_records]
    typical_size = float(np.median(object_sizes)) * scale_factor
    network = DenseDetector(backbone_name, class_count, typical_size)
    network.to(_DEVICE, memory_format=torch.channels_last)
    sampler = PatchSampler(images, use_quarter_turns, np.random.default_rng(0))
    _train_network(network, sampler, step_count)
    column_scales = [scale_factor] * 4 + [1, 1]
    detections = [
        _detect_objects(network, _load_image(record, scale_factor)) / column_scales
        for record in test_records
    ]
    return {"detections": [rows.tolist() for rows in detections]}
