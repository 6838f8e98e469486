"""Turn images and arrays into data URIs that a report can embed."""

import base64
import io

import numpy as np
from PIL import Image

from fewparts.kernels.arrays import Array

# From dark violet through red to pale yellow, with monotonically increasing brightness.
_COLORMAP = np.array([[20, 12, 50], [100, 25, 110], [200, 60, 80], [250, 150, 30], [255, 250, 180]])


def to_data_uri(image: Image.Image, file_format: str = "JPEG") -> str:
    """Encode `image` as a base64 data URI, in the format "JPEG" or "PNG"."""
    buffer = io.BytesIO()
    image.save(buffer, file_format, quality=82)
    return f"data:image/{file_format.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def encode_photo(image: Image.Image, max_size: int = 1100) -> str:
    """Return a JPEG data URI of `image`, downscaled to at most `max_size` pixels per side."""
    thumbnail = image.copy()
    thumbnail.thumbnail((max_size, max_size))
    return to_data_uri(thumbnail)


def encode_patch(values: Array) -> str:
    """Return a PNG data URI of a small filter or patch, with its contrast maximized."""
    centered = values - values.mean()
    levels = 128 + 127 * centered / (np.abs(centered).max() or 1)
    return to_data_uri(Image.fromarray(levels.astype(np.uint8)), "PNG")


def apply_colormap(values: Array) -> Array:
    """Map values from 0 to 1 to uint8 RGB colors, along a new last axis."""
    stops = np.linspace(0, 1, len(_COLORMAP))
    colors = np.stack([np.interp(values, stops, channel) for channel in _COLORMAP.T], axis=-1)
    return colors.astype(np.uint8)


def encode_heatmap(values: Array) -> str:
    """Return a PNG data URI of (height, width) values from 0 to 1, in false color."""
    return to_data_uri(Image.fromarray(apply_colormap(values)), "PNG")


def crop_and_resize(image: Image.Image, box: Array, size: int) -> Image.Image:
    """Crop an xyxy `box`, which may extend past the edges, and scale its longer side to `size`."""
    x1, y1, x2, y2 = np.rint(box).astype(int).tolist()
    crop = image.crop((x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)))
    scale = size / max(crop.size)
    output_size = (max(round(crop.width * scale), 1), max(round(crop.height * scale), 1))
    return crop.resize(output_size, Image.Resampling.BICUBIC)


def overlay_saliency(image: Image.Image, saliency: Array) -> Image.Image:
    """Darken `image` except where the 2D map `saliency`, stretched over it, is positive."""
    positive_saliency = saliency.clip(0)
    visibility = (positive_saliency / (np.quantile(positive_saliency, 0.95) or 1)).clip(0, 1)
    mask = Image.fromarray((35 + 220 * visibility).astype(np.uint8))
    background = Image.new("RGB", image.size, tuple(_COLORMAP[0].tolist()))
    return Image.composite(image, background, mask.resize(image.size, Image.Resampling.BICUBIC))
