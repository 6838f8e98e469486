"""Scripted detections, passed through the real tracker and counter."""

from dataclasses import replace

import numpy as np

from fewparts import Counting, Detections
from fewparts.analytics.config import CountingConfig
from fewparts.runners.streams import track_frames
from fewparts.video.clock import Clock
from fewparts.video.records import MAX_FRAME_GAP_SECONDS, RecordingFrame

CLASS_NAMES = ("car", "bus")
FRAME_WIDTH = 600
FRAME_HEIGHT = 400
HORIZONTAL_LINE = (0, 200, 600, 200)
BAY_ZONE = {"bay": [(200, 0), (400, 0), (400, 400), (200, 400)]}
# Ground points at a scale of 10 pixels per meter.
SQUARE_GROUND_POINTS = ["0,0=0,0", "100,0=10,0", "100,100=10,10", "0,100=0,10"]

_BOX_SIZE = 40
_CONFIDENCE_THRESHOLD = 0.5
_COLOR_DESCRIPTOR_LENGTH = 12


def generate_frames(get_objects, seconds, fps=25, start_time=None, is_outage=lambda time: False):
    """Yield frames of square detections.

    Args:
        get_objects: Maps a time in seconds to rows of (center x, center y, confidence, class id).
        seconds: The length of the recording.
        fps: Its frame rate.
        start_time: The clock time of the first frame, if known.
        is_outage: Tells whether the frame at a time is missing.
    """
    clock = start_time and Clock.from_time(start_time)
    is_contiguous = False
    previous_end = None
    for frame_index in range(round(seconds * fps)):
        time = frame_index / fps
        if is_outage(time):
            is_contiguous = False
            continue
        rows = np.array(get_objects(time), np.float32).reshape(-1, 4)
        centers = rows[:, :2]
        boxes = _clip_to_frame(np.hstack([centers - _BOX_SIZE // 2, centers + _BOX_SIZE // 2]))
        is_visible = _get_min_sides(boxes) >= _BOX_SIZE // 2
        detections = _make_detections(boxes, rows[:, 2], rows[:, 3].astype(int))[is_visible]
        frame = make_frame(frame_index, fps, detections, is_contiguous)
        gap_seconds = time - previous_end if previous_end else 0
        outage_seconds = gap_seconds if gap_seconds > MAX_FRAME_GAP_SECONDS else 0
        yield replace(
            frame, time=clock and clock.to_time(time), clock=clock, outage_seconds=outage_seconds
        )
        previous_end = time + frame.duration
        is_contiguous = True


def make_frame(frame_index, fps, detections, is_contiguous, gray_levels=0):
    """Return a frame without pixels. `gray_levels` gives each box a uniform appearance."""
    color_descriptors = np.zeros((len(detections), _COLOR_DESCRIPTOR_LENGTH), np.uint8)
    color_descriptors[:] = np.reshape(gray_levels, (-1, 1))
    return RecordingFrame(
        frame=frame_index + 1,
        seconds=frame_index / fps,
        time=None,
        source="synthetic",
        found=detections,
        duration=1 / fps,
        is_contiguous=is_contiguous,
        color_descriptors=color_descriptors,
    )


def track_objects(get_objects, seconds, **frame_options):
    """Return the tracked frames of `generate_frames(get_objects, seconds, **frame_options)`."""
    frames = generate_frames(get_objects, seconds, **frame_options)
    return track_frames(frames, len(CLASS_NAMES), _CONFIDENCE_THRESHOLD)


def collect_track_ids(get_objects, seconds):
    """Return the ids of all tracks that the tracker confirms."""
    frames = track_objects(get_objects, seconds)
    return {track_id for frame in frames for track_id in frame.track_ids.tolist()}


def count_objects(
    get_objects,
    seconds,
    lines=(HORIZONTAL_LINE,),
    zones=(),
    *,
    interval=900,
    directions=(),
    ground=(),
    anchor=None,
    **frame_options,
):
    """Return a `Counting` over `track_objects(get_objects, seconds, **frame_options)`."""
    config = CountingConfig.from_options(lines, zones, directions, ground, anchor)
    frames = track_objects(get_objects, seconds, **frame_options)
    return Counting(frames, CLASS_NAMES, config, interval)


def count_boxes(get_boxes, seconds, lines=(HORIZONTAL_LINE,), fps=25):
    """Return a `Counting` of cars. `get_boxes(time)` gives rows of xyxy[, gray level]."""

    def make_box_frame(frame_index):
        rows = [(*row, 0)[:5] for row in get_boxes(frame_index / fps)]
        rows = np.array(rows, np.float32).reshape(-1, 5)
        boxes = _clip_to_frame(rows[:, :4])
        is_visible = _get_min_sides(boxes) >= 15
        box_count = is_visible.sum()
        detections = _make_detections(
            boxes[is_visible], np.full(box_count, 0.9), np.zeros(box_count, int)
        )
        gray_levels = rows[is_visible, 4]
        return make_frame(frame_index, fps, detections, frame_index > 0, gray_levels=gray_levels)

    frames = map(make_box_frame, range(round(seconds * fps)))
    tracked_frames = track_frames(frames, len(CLASS_NAMES), _CONFIDENCE_THRESHOLD)
    return Counting(tracked_frames, CLASS_NAMES, CountingConfig.from_options(lines))


def _make_detections(boxes, confidences, class_ids):
    return Detections(boxes, confidences, class_ids, CLASS_NAMES, (FRAME_HEIGHT, FRAME_WIDTH))


def _clip_to_frame(boxes):
    return boxes.clip(0, (FRAME_WIDTH, FRAME_HEIGHT) * 2).astype(np.float32)


def _get_min_sides(boxes):
    return (boxes[:, 2:] - boxes[:, :2]).min(axis=1)
