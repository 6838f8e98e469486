"""Synthetic images with labels."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset
from fewparts.demo import street


def generate_noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def generate_shape_images(count, seed, size=(160, 120)):
    """Return gray images and their labels: a bright ring and a bright cross on dark noise."""
    rng = np.random.default_rng(seed)
    width, height = size
    images = []
    labels = []
    for _ in range(count):
        image = Image.fromarray(rng.integers(40, 80, (height, width), np.uint8))
        drawing = ImageDraw.Draw(image)
        boxes = []
        for half_index, class_name in enumerate(rng.permutation(["ring", "cross"]).tolist()):
            extent = int(rng.integers(24, 34))
            x = int(half_index * width // 2 + rng.integers(4, width // 2 - extent - 4))
            y = int(rng.integers(4, height - extent - 4))
            if class_name == "ring":
                drawing.ellipse((x, y, x + extent, y + extent), outline=220, width=6)
            else:
                drawing.line((x, y + extent // 2, x + extent, y + extent // 2), 220, 9)
                drawing.line((x + extent // 2, y, x + extent // 2, y + extent), 220, 9)
            boxes.append((x, y, x + extent, y + extent, class_name))
        images.append(np.array(image.filter(ImageFilter.GaussianBlur(0.7))))
        labels.append(boxes)
    return images, labels


def generate_vehicle_crops(count, seed):
    """Return the vehicle crops of `count` street images, and their class names."""
    samples = [
        (image[int(y1) : int(y2), int(x1) : int(x2)], class_name)
        for image, labels in zip(*street.generate_labeled_images(count, seed), strict=True)
        for x1, y1, x2, y2, class_name in labels
        if class_name != "ignore"
    ]
    return [crop for crop, _ in samples], [class_name for _, class_name in samples]


def compute_score(model, images, labels):
    """Return a detector's mAP50, or a classifier's mean recall."""
    metrics = fewparts.evaluate(model, build_in_memory_dataset(images, labels)).as_dict()
    return metrics.get("map50", metrics.get("mean_recall"))
