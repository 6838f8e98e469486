"""Procedural images: layers of textured shapes that occlude each other (a dead leaves model)."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

IMAGE_SIZE = 256
_SHAPE_COUNT_RANGE = (12, 80)
_SHAPE_SIZE_RANGE_PIXELS = (8, 260)
_PALETTE_SIZE = 10
_MASK_SIZE = 128  # Shapes are drawn at this size, and resized to their own.
_REPEAT_PROBABILITY = 0.3  # A repeated shape resembles a row of parts, windows or cells.


def draw_image(seed: int) -> np.ndarray:
    """Return a uint8 RGB image of shape (IMAGE_SIZE, IMAGE_SIZE, 3) that depends only on `seed`."""
    rng = np.random.default_rng(seed)
    saturation = rng.uniform(0, 60)
    palette = rng.uniform(0, 255, (_PALETTE_SIZE, 1)) + rng.normal(
        0, saturation, (_PALETTE_SIZE, 3)
    )
    image = _draw_texture((IMAGE_SIZE, IMAGE_SIZE), palette[0], rng)
    min_size, max_size = _SHAPE_SIZE_RANGE_PIXELS
    exponents = np.sort(rng.random(rng.integers(*_SHAPE_COUNT_RANGE)) ** 1.5)[::-1]
    for size in min_size * (max_size / min_size) ** exponents:  # Small shapes lie on top.
        shape_size = (round(size), max(round(size * rng.uniform(0.25, 1)), 2))
        shape = _draw_texture(shape_size, rng.choice(palette), rng)
        shape.putalpha(_draw_mask(rng).resize(shape_size, Image.Resampling.BILINEAR))
        angle = rng.uniform(0, 360) if rng.random() < 0.7 else 90 * rng.integers(4)
        shape = shape.rotate(angle, Image.Resampling.BILINEAR, expand=True)
        corner = rng.uniform(0, IMAGE_SIZE, 2) - np.divide(shape.size, 2)
        step = rng.normal(0, size, 2)
        for index in range(rng.integers(2, 6) if rng.random() < _REPEAT_PROBABILITY else 1):
            image.paste(shape, (corner + index * step).astype(int).tolist(), shape)
    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.1, 1.2)))
    noise = rng.normal(0, rng.uniform(0, 4), (IMAGE_SIZE, IMAGE_SIZE, 1))
    return (np.asarray(image) + noise).clip(0, 255).astype(np.uint8)


def _draw_texture(
    size: tuple[int, int], color: np.ndarray, rng: np.random.Generator
) -> Image.Image:
    """Return `color` with smooth shading, or with noise of a random frequency on each axis."""
    grid_shape = rng.integers(2, 3 + max(size) // 2, 2) if rng.random() < 0.5 else (2, 2)
    noise = rng.normal(0, rng.uniform(0, 35), grid_shape).astype(np.float32)
    shading = np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC))
    return Image.fromarray((color + shading[..., None]).clip(0, 255).astype(np.uint8))


def _draw_mask(rng: np.random.Generator) -> Image.Image:
    """Return the alpha mask of a polygon, a box, an ellipse, a polyline or a character."""
    mask = Image.new("L", (_MASK_SIZE, _MASK_SIZE))
    draw = ImageDraw.Draw(mask)
    bounds = (2, 2, _MASK_SIZE - 3, _MASK_SIZE - 3)
    line_width = int(rng.integers(3, 16))
    fill = 255 if rng.random() < 0.7 else None  # None leaves only the outline.
    match rng.choice(
        ["polygon", "box", "ellipse", "line", "text"], p=[0.28, 0.2, 0.25, 0.15, 0.12]
    ):
        case "polygon":
            angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 10)))
            radii = rng.uniform(0.6, 1, (len(angles), 1))
            points = (
                (1 + radii * np.column_stack([np.cos(angles), np.sin(angles)])) * _MASK_SIZE / 2
            )
            draw.polygon(points.ravel().tolist(), fill=255)
        case "box":
            draw.rounded_rectangle(bounds, rng.choice([0, 0, 12, 30]), fill, 255, line_width)
        case "ellipse":
            draw.ellipse(bounds, fill, 255, line_width)
        case "line":
            points = rng.uniform(0, _MASK_SIZE, 2 * rng.integers(2, 5))
            draw.line(points.tolist(), 255, line_width, "curve")
        case "text":
            character = rng.choice(list(string.ascii_letters + string.digits))
            center = (_MASK_SIZE / 2, _MASK_SIZE / 2)
            draw.text(center, character, 255, ImageFont.load_default(_MASK_SIZE), anchor="mm")
    return mask
