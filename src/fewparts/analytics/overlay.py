"""Write a video that browsers can play, with detections, tracks and counts drawn on it."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from fewparts.analytics.counter import Counting
from fewparts.analytics.scene_drawing import LINE_COLOR, draw_scene
from fewparts.errors import InputError
from fewparts.images.drawing import Canvas, get_palette_color
from fewparts.io.discovery import RENDERED_MARKER
from fewparts.io.files import write_atomically
from fewparts.ops.boxes import get_box_centers
from fewparts.video.decoding import import_av
from fewparts.video.records import Moment

# How much of each track's past is drawn behind it.
_TRAIL_SECONDS = 1.5
_TIME_BASE = Fraction(1, 1000)


@dataclass(frozen=True, kw_only=True)
class _VideoFormat:
    codec: str
    codec_options: dict[str, str]
    container_options: dict[str, str]


_VIDEO_FORMATS = {
    ".mp4": _VideoFormat(
        codec="libx264",
        codec_options={"preset": "veryfast", "crf": "23"},
        container_options={"movflags": "+faststart"},
    ),
    ".webm": _VideoFormat(
        codec="libvpx-vp9",
        codec_options={"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0"},
        container_options={},
    ),
}


@contextlib.contextmanager
def open_overlay_writer(
    path: Path | None, counting: Counting | None = None
) -> Iterator[Callable[[Moment], None]]:
    """Yield a function that draws a frame's detections and appends it to the video at `path`.

    After a `KeyboardInterrupt`, the frames so far are saved before it is raised again.

    Args:
        path: An .mp4 or .webm file. If it is None, the function does nothing.
        counting: A count whose lines, zones and running totals are drawn too.

    Raises:
        InputError: `path` has another suffix, or no frame was written.
    """
    if path is None:
        yield lambda frame: None
        return
    video_format = _VIDEO_FORMATS.get(path.suffix.lower())
    if video_format is None:
        raise InputError(f"{path}: unsupported video suffix; use .mp4 or .webm")
    av = import_av()
    interrupt = None
    recent_frames: deque[Moment] = deque()
    with (
        write_atomically(path) as temporary_path,
        av.open(temporary_path, "w", options=video_format.container_options) as container,
    ):
        stream = container.add_stream(
            video_format.codec, options=video_format.codec_options, time_base=_TIME_BASE
        )
        stream.metadata["handler_name"] = RENDERED_MARKER
        pts = 0.0

        def configure_encoder(first_frame: Moment) -> None:
            encoder = stream.codec_context
            height, width = first_frame.found.shape
            # 4:2:0 chroma subsampling needs even dimensions.
            encoder.height = height + height % 2
            encoder.width = width + width % 2
            encoder.pix_fmt = "yuv420p"
            encoder.time_base = _TIME_BASE
            frame_rate = 1 / max(first_frame.duration, 1e-3)
            encoder.framerate = Fraction(frame_rate).limit_denominator(1001)

        def write_frame(frame: Moment) -> None:
            nonlocal pts
            if recent_frames:
                pts += max(frame.duration / _TIME_BASE, 1)
            else:
                configure_encoder(frame)
            _update_recent_frames(recent_frames, frame)
            image = _render_overlay(frame, recent_frames, counting)
            video_frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
            video_frame.pts = int(pts)
            video_frame.time_base = _TIME_BASE
            container.mux(stream.encode(video_frame))

        try:
            yield write_frame
        except KeyboardInterrupt as error:
            interrupt = error
        if not recent_frames:
            raise interrupt or InputError(f"{path}: there was no frame to draw; check the video")
        container.mux(stream.encode())
    if interrupt:
        raise interrupt


def _update_recent_frames(recent_frames: deque[Moment], frame: Moment) -> None:
    """Append `frame`, and drop the frames that are too old or precede an outage or a resize."""
    if recent_frames and not (
        frame.is_contiguous and frame.found.shape == recent_frames[-1].found.shape
    ):
        recent_frames.clear()
    recent_frames.append(replace(frame, read_pixels=None))
    while abs(frame.seconds - recent_frames[0].seconds) > _TRAIL_SECONDS:
        recent_frames.popleft()


def _render_overlay(
    frame: Moment, recent_frames: Iterable[Moment], counting: Counting | None
) -> Image.Image:
    canvas = Canvas(frame.image)
    detections = frame.found
    if detections.tracker_id is not None:
        trails = _collect_trails(recent_frames)
        for track_id, class_id in zip(detections.tracker_id, detections.class_id, strict=True):
            color = get_palette_color(class_id)
            canvas.draw_context.line(trails[track_id], color, canvas.line_width)
    canvas.draw_detections(detections)
    if counting:
        draw_scene(canvas, counting.scene, counting.frame_shape)
        for line_number, caption in enumerate(_iter_count_captions(counting), 1):
            canvas.draw_label(0, line_number * (canvas.font.size + 4), caption, LINE_COLOR)
    return canvas.image


def _collect_trails(frames: Iterable[Moment]) -> dict[int, list[tuple[float, float]]]:
    """Return the box centers of each track id over `frames`."""
    trails: dict[int, list[tuple[float, float]]] = {}
    for frame in frames:
        if frame.found.tracker_id is not None:
            centers = get_box_centers(frame.found.xyxy).tolist()
            for track_id, (x, y) in zip(frame.found.tracker_id, centers, strict=True):
                trails.setdefault(track_id, []).append((x, y))
    return trails


def _iter_count_captions(counting: Counting) -> Iterator[str]:
    """Yield the running total of each line and direction, then the occupancy of each zone."""
    scene = counting.scene
    for line, line_counts in zip(scene.lines, counting.overall.crossing_counts, strict=True):
        for direction, counts in zip(line.directions, line_counts, strict=True):
            yield f"{line.name} {direction}: {_format_class_counts(counting.classes, counts)}"
    for zone, counts in zip(scene.zones, counting.occupancy, strict=True):
        yield f"{zone.name}: {_format_class_counts(counting.classes, counts)}"


def _format_class_counts(class_names: Sequence[str], counts: Iterable[int]) -> str:
    """Format the non-zero counts as in `2 car, 1 bus`, or as `0` if there are none."""
    pairs = zip(class_names, counts, strict=True)
    return ", ".join(f"{count} {name}" for name, count in pairs if count) or "0"
