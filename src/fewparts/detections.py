"""The result of object detection on one image."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fewparts.kernels.arrays import Array
lazy from fewparts.reports.notebook import render_detections_card


@dataclass(frozen=True, eq=False)
class Detections:
    """The boxes detected in one image, most confident first.

    The attribute names follow `supervision.Detections`. `len(detections)` is the number of boxes,
    and indexing selects some of them, as in `detections[detections.confidence > 0.9]`.

    Attributes:
        xyxy: float32 (n, 4): the left, top, right and bottom edges, in pixels of the input image.
        confidence: float32 (n,): the calibrated probability that each box is correct.
        class_id: int64 (n,): each box's index into `classes`.
        classes: The model's class names.
        shape: The input image's height and width, in pixels.
        scaling: The factors in x and y by which the image was resized for detection.
        tracker_id: int64 (n,): each box's track number, counted from 1, or `None` outside tracking.
    """

    xyxy: Array
    confidence: Array
    class_id: Array
    classes: tuple[str, ...]
    shape: tuple[int, int]
    scaling: tuple[float, float] = (1.0, 1.0)
    tracker_id: Array | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: Any) -> Detections:
        """Select boxes by a boolean mask, a slice, an index or a sequence of indices."""
        is_scalar = not (isinstance(index, slice) or hasattr(index, "__len__"))
        rows = [index] if is_scalar else index
        return replace(
            self,
            xyxy=self.xyxy[rows],
            confidence=self.confidence[rows],
            class_id=self.class_id[rows],
            tracker_id=None if self.tracker_id is None else self.tracker_id[rows],
        )

    def _repr_html_(self) -> str:
        return render_detections_card(self)

    @property
    def class_name(self) -> list[str]:
        """The name of each box's class."""
        return [self.classes[class_id] for class_id in self.class_id]

    def as_dict(self) -> dict[str, Any]:
        """Convert the detections to plain Python values, rounded as on the command line.

        Returns:
            A dict with the image's `width` and `height`, and `boxes`: a list of dicts with the keys
            `class`, `confidence`, `xyxy` and, when tracking, `track`.
        """
        columns = {
            "class": self.class_name,
            "confidence": self.confidence.astype(float).round(4).tolist(),
            "xyxy": self.xyxy.astype(float).round(2).tolist(),
        }
        if self.tracker_id is not None:
            columns["track"] = self.tracker_id.tolist()
        boxes = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        height, width = self.shape
        return {"width": int(width), "height": int(height), "boxes": boxes}

    def to_json(self) -> str:
        """Serialize the detections.

        Returns:
            The result of `as_dict`, as one line of JSON.
        """
        return json.dumps(self.as_dict())


def drop_secondary_classes(detections: Detections) -> Detections:
    """Keep one row per box: the row of its most confident class.

    Below the model's threshold, a box is reported once for each class that reaches
    `min_confidence`, with identical coordinates.
    """
    _, first_indices = np.unique(detections.xyxy, axis=0, return_index=True)
    return detections[np.sort(first_indices)]
