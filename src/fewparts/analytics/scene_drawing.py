"""Draw a counting configuration on a frame, and render the preview that helps to define one."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from fewparts.analytics.config import CountingConfig
from fewparts.images.drawing import Canvas
from fewparts.utils.coordinates import parse_roi
from fewparts.video.recording import Video

LINE_COLOR = "#ffffff"
_ZONE_COLOR = "#9be7ff"
_GROUND_COLOR = "#b6ff9b"
_GRID_COLOR = "#ffe14d"
_ROI_COLOR = "#ff6e1e"
# A polyline in the shape of a plus sign, as pixel offsets from its center.
_CROSSHAIR_OFFSETS = ((0, 0), (-6, 0), (6, 0), (0, 0), (0, -6), (0, 6))
# The grid has the smallest of these spacings that gives at most _MAX_GRID_CELLS along each side.
_GRID_SPACINGS_PIXELS = (10, 20, 50, 100, 200, 500, 1000)
_MAX_GRID_CELLS = 14


def draw_scene(canvas: Canvas, config: CountingConfig, scene_shape: tuple[int, int]) -> None:
    """Draw the lines, zones and ground points of `config`.

    Their coordinates refer to a frame of `scene_shape` (height, width), and are scaled to `canvas`.
    """
    scale = np.divide(canvas.image.size, scene_shape[::-1])
    for line in config.lines:
        _draw_labeled_polyline(canvas, line.endpoints * scale, line.name, LINE_COLOR)
    for zone in config.zones:
        outline = np.vstack([zone.corners, zone.corners[0]])
        _draw_labeled_polyline(canvas, outline * scale, zone.name, _ZONE_COLOR)
    if homography := config.homography:
        for pixel, (east, north) in zip(
            homography.pixel_points, homography.world_points, strict=True
        ):
            crosshair = np.add(pixel * scale, _CROSSHAIR_OFFSETS)
            _draw_labeled_polyline(canvas, crosshair, f"{east:g}, {north:g} m", _GROUND_COLOR)


def render_preview(video: Video, config: CountingConfig, roi: ArrayLike | None = None) -> Canvas:
    """Return the first frame of `video` with a pixel grid, `roi` and the shapes of `config`."""
    frame = next(video.sources[0].read_frames(video.problems, 1))
    canvas = Canvas(frame.read_pixels())
    _draw_pixel_grid(canvas)
    if roi:
        canvas.draw_boxes(np.array([parse_roi(roi)]), [_ROI_COLOR], ["region"])
    draw_scene(canvas, config, (canvas.image.height, canvas.image.width))
    return canvas


def _draw_labeled_polyline(canvas: Canvas, points: ArrayLike, label: str, color: str) -> None:
    """Draw a polyline with a black outline, and `label` at its first point."""
    vertices = [(x, y) for x, y in np.clip(points, -1e4, 1e5).tolist()]
    canvas.draw_context.line(vertices, "black", canvas.line_width + 3)
    canvas.draw_context.line(vertices, color, canvas.line_width + 1)
    label_x, label_y = vertices[0]
    canvas.draw_label(label_x, label_y, label, color)


def _draw_pixel_grid(canvas: Canvas) -> None:
    """Draw a semi-transparent grid whose lines are labeled with their pixel coordinates."""
    width, height = canvas.image.size
    for spacing in _GRID_SPACINGS_PIXELS:
        if max(width, height) <= _MAX_GRID_CELLS * spacing:
            break
    grid_xs = range(spacing, width, spacing)
    grid_ys = range(spacing, height, spacing)
    mask = Image.new("1", (width, height))
    for x in grid_xs:
        mask.paste(1, (x, 0, x + canvas.line_width, height))
    for y in grid_ys:
        mask.paste(1, (0, y, width, y + canvas.line_width))
    canvas.image.paste(_GRID_COLOR, mask=mask.convert("L").point(lambda alpha: alpha // 2))
    for x in grid_xs:
        canvas.draw_label(x, 0, str(x), _GRID_COLOR)
    for y in grid_ys:
        canvas.draw_label(0, y, str(y), _GRID_COLOR)
