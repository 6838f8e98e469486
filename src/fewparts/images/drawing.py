"""Draw boxes and labels on images."""

import functools
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from fewparts.detections import Detections
from fewparts.images.reading import ImageLike, read_image
from fewparts.io.discovery import RENDERED_MARKER
from fewparts.io.files import write_file
from fewparts.kernels.arrays import Array
from fewparts.utils.text import escape_control_characters

# Based on Okabe and Ito's palette, which color-blind people can distinguish, plus a light gray.
_PALETTE = ("#e69f00", "#56b4e9", "#00c08b", "#f0e442", "#cc79a7", "#ff6e1e", "#5a9bff", "#dddddd")
_MAX_LABEL_CHARACTERS = 80


def get_palette_color(index: int) -> str:
    """Return the `#rrggbb` color for a class or another index. The palette repeats."""
    return _PALETTE[index % len(_PALETTE)]


@functools.cache
def _load_font(size: int) -> Any:
    return ImageFont.load_default(size)


class Canvas:
    """An RGB copy of an image to draw on, with a line width and a font scaled to its size."""

    def __init__(self, image: ImageLike) -> None:
        self.image = Image.fromarray(read_image(image)).convert("RGB")
        self.draw_context = ImageDraw.Draw(self.image)
        self.line_width = max(round(min(self.image.size) / 320), 1)
        self.font = _load_font(8 + 3 * self.line_width)

    def draw_label(self, x: float, y: float, text: str, color: str) -> None:
        """Draw `text` on a background of `color` above (x, y), shifted to stay in the image."""
        text = escape_control_characters(text)[:_MAX_LABEL_CHARACTERS]
        _, _, text_width, text_height = self.font.getbbox(text)
        left = max(min(x, self.image.width - text_width - 3), 0)
        top = max(y - text_height - 2, 0)
        self.draw_context.rectangle(
            (left, top, left + text_width + 3, top + text_height + 1), color
        )
        self.draw_context.text((left + 2, top), text, "black", self.font)

    def draw_boxes(self, boxes: Array, colors: Sequence[str], labels: Sequence[str]) -> Self:
        """Draw (n, 4) xyxy `boxes` with the first on top. An empty label is not drawn."""
        for box, color, label in reversed(list(zip(boxes.tolist(), colors, labels, strict=True))):
            self.draw_context.rectangle(box, outline=color, width=self.line_width)
            if label:
                self.draw_label(box[0], box[1], label, color)
        return self

    def draw_detections(self, detections: Detections) -> Self:
        """Draw each box with its class name and its track ID, or else its confidence."""
        if detections.tracker_id is None:
            suffixes = [f"{confidence:.2f}" for confidence in detections.confidence]
        else:
            suffixes = [f"#{track_id}" for track_id in detections.tracker_id]
        labels = [
            f"{name} {suffix}" for name, suffix in zip(detections.class_name, suffixes, strict=True)
        ]
        colors = [get_palette_color(class_id) for class_id in detections.class_id]
        return self.draw_boxes(detections.xyxy, colors, labels)

    def save(self, path: Path) -> None:
        """Write a JPEG or else a PNG, marked so that input discovery skips it."""
        png_metadata = PngInfo()
        png_metadata.add_text("Comment", RENDERED_MARKER)
        file_format = "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG"
        buffer = io.BytesIO()
        self.image.save(
            buffer, file_format, quality=92, comment=RENDERED_MARKER, pnginfo=png_metadata
        )
        write_file(path, buffer.getvalue())


def draw(image: ImageLike, found: Detections) -> Image.Image:
    """Draw detections on a copy of an image.

    Args:
        image: A path, a file's bytes, a PIL image or an array.
        found: The detections in that image.

    Returns:
        An RGB image. Each box is labeled with its class and its track ID, or else its confidence.

    Raises:
        InputError: The image cannot be read.
    """
    return Canvas(image).draw_detections(found).image
