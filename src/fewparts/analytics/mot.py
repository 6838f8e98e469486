"""Write tracks in the MOTChallenge text format."""

from typing import TextIO

from fewparts.video.records import TrackedFrame


def write_mot_rows(frame: TrackedFrame, file: TextIO) -> None:
    """Write a row for each track of `frame`, ordered by id.

    The columns are frame, id, left, top, width, height, confidence and three unused ones. Frame
    numbers and pixel coordinates both start at 1.
    """
    detections = frame.found
    rows = zip(
        frame.track_ids.tolist(),
        detections.xyxy.tolist(),
        detections.confidence.tolist(),
        strict=True,
    )
    for track_id, (x1, y1, x2, y2), confidence in sorted(rows):
        box = f"{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"
        file.write(f"{frame.frame},{track_id},{box},{confidence:.4f},-1,-1,-1\n")
