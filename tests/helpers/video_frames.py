"""Shared inputs and readers for the tests of video, tracking and runners."""

import numpy as np

import fewparts
from fewparts.tracking.appearance import DESCRIPTOR_LENGTH

# A vertical counting line, which the four vehicles of the `video_frames` fixture cross.
CENTER_LINE = "240,0,240,320"


def decode_file(path, **options):
    """Return the decoded frames of a video, and the warnings that reading them logged."""
    video = fewparts.Video(path, **options)
    frames = [frame for source in video.sources for frame in source.read_frames(video.problems, 1)]
    return frames, video.problems.lines


def double_resolution(images):
    """Return `images` at twice their width and height."""
    return [np.repeat(np.repeat(image, 2, axis=0), 2, axis=1) for image in images]


def run_counting(*arguments, **options):
    """Call `fewparts.count`, process the whole video, and return the `Counting`."""
    counting = fewparts.count(*arguments, **options)
    list(counting)
    return counting


def update_tracker(tracker, boxes, seconds, confidences=0.9, class_ids=0, **options):
    """Give `tracker` a 1000 × 1000 frame with xyxy `boxes`, all of the same color."""
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    detections = fewparts.Detections(
        xyxy=boxes,
        confidence=np.resize(confidences, len(boxes)),
        class_id=np.resize(class_ids, len(boxes)),
        classes=("a", "b"),
        shape=(1000, 1000),
    )
    descriptors = np.zeros((len(boxes), DESCRIPTOR_LENGTH), np.uint8)
    return tracker.update(detections, seconds, descriptors, **options)


def draw_numbered_frames(frame_count):
    """Return small RGB images in which ten stripes encode the frame index."""
    bits = np.arange(frame_count)[:, None] >> np.arange(10) & 1
    rows = np.repeat(bits * 200 + 20, 8, axis=1).astype(np.uint8)
    return [np.tile(row[None, :, None], (32, 1, 3)) for row in rows]


def read_frame_number(pixels):
    """Return the index that `draw_numbered_frames` encoded in `pixels`."""
    return int(((pixels[16, 4::8, 0] > 120) << np.arange(10)).sum())
