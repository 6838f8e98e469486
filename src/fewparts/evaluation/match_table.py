"""Relate the detections in one image to its labels.

The confusion matrix, the error analysis, the model comparison and the labeling tool's review are
all views of these tables, so they share one definition of each kind of error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fewparts.datasets.types import AnnotatedImage
from fewparts.detections import Detections
from fewparts.evaluation.matching import FALSE_POSITIVE, IGNORED, MATCH_IOU_THRESHOLD
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import find_max_iou

# A box is unannotated if, with every annotation, both its IoU and the fraction of its area inside
# that annotation are below these limits. Higher limits report more boxes as missing labels.
_UNANNOTATED_MAX_IOU = 0.2
_UNANNOTATED_MAX_IOA = 0.5


def is_unannotated(boxes: Array, annotated_boxes: Array) -> Array:
    """Return a mask of the (n, 4) `boxes` that none of the (m, 4) `annotated_boxes` covers."""
    ious, _ = find_max_iou(boxes, annotated_boxes)
    ioas, _ = find_max_iou(boxes, annotated_boxes, use_ioa=True)
    return (ious < _UNANNOTATED_MAX_IOU) & (ioas < _UNANNOTATED_MAX_IOA)


def select_ignore_regions(image: AnnotatedImage, class_name: str) -> Array:
    """Return the (n, 4) ignore regions of `image` that hide the class `class_name`."""
    hides_class = [name in (None, class_name) for name in image.ignore_region_classes]
    return image.ignore_regions[np.array(hides_class, bool)]


class NearestBoxes(NamedTuple):
    """For each box of one set, the box of another set with the highest IoU, whatever its class.

    Attributes:
        indices: The index in the other set, or 0 where no box overlaps.
        ious: The float32 IoU with that box.
        is_match: Whether that IoU reaches the table's `iou_threshold`.
    """

    indices: Array
    ious: Array
    is_match: Array


@dataclass(frozen=True, eq=False)
class MatchTable:
    """The overlaps between one image's detections and its labels, regardless of class."""

    annotated_image: AnnotatedImage
    detections: Detections
    iou_threshold: float = MATCH_IOU_THRESHOLD

    @cached_property
    def nearest_labels(self) -> NearestBoxes:
        """The nearest label of each detection."""
        return self._find_nearest_boxes(self.detections.xyxy, self.annotated_image.boxes)

    @cached_property
    def nearest_detections(self) -> NearestBoxes:
        """The nearest detection of each label."""
        return self._find_nearest_boxes(self.annotated_image.boxes, self.detections.xyxy)

    def get_unannotated_mask(self, *, exclude_rejected: bool = False) -> Array:
        """Return a mask of the detections that no label, or ignore region of their class, covers.

        Args:
            exclude_rejected: Also leave out detections on a suggestion that the user rejected.
        """
        image = self.annotated_image
        annotated_boxes = [image.boxes, image.rejected_boxes] if exclude_rejected else [image.boxes]
        mask = np.zeros(len(self.detections), bool)
        for class_id in np.unique(self.detections.class_id).tolist():
            rows = self.detections.class_id == class_id
            regions = select_ignore_regions(image, self.detections.classes[class_id])
            mask[rows] = is_unannotated(
                self.detections.xyxy[rows], np.vstack([*annotated_boxes, regions])
            )
        return mask

    def get_ignore_region_mask(self) -> Array:
        """Return a mask of the detections that lie in an ignore region of their class.

        The fraction of a detection's area inside one region must reach `iou_threshold`.
        """
        mask = np.zeros(len(self.detections), bool)
        for class_id in np.unique(self.detections.class_id).tolist():
            rows = self.detections.class_id == class_id
            regions = select_ignore_regions(self.annotated_image, self.detections.classes[class_id])
            ioas, _ = find_max_iou(self.detections.xyxy[rows], regions, use_ioa=True)
            mask[rows] = ioas >= self.iou_threshold
        return mask

    def _find_nearest_boxes(self, boxes: Array, other_boxes: Array) -> NearestBoxes:
        ious, indices = find_max_iou(boxes, other_boxes)
        return NearestBoxes(indices=indices, ious=ious, is_match=ious >= self.iou_threshold)


class UnmatchedDetection(NamedTuple):
    """A detection that is neither a true positive nor inside an ignore region.

    Attributes:
        detection_index: Its index in the image's detections.
        label_index: The label, of any class, that it overlaps by the IoU threshold, if any.
        is_scored: Whether the dataset has its class. If not, nobody labeled such objects, so the
            detection may be correct and is never a false positive.
    """

    detection_index: int
    label_index: int | None
    is_scored: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageMatches(MatchTable):
    """A match table with COCO's one-to-one, per-class assignment at an IoU of 0.5.

    Attributes:
        label_indices: For each detection, the index of its label, `FALSE_POSITIVE` or `IGNORED`.
    """

    label_indices: Array

    def get_true_positive_mask(self, min_confidence: float = -np.inf) -> Array:
        """Return a mask of the detections that reach `min_confidence` and match a label."""
        return (self.detections.confidence >= min_confidence) & (self.label_indices >= 0)

    def get_detected_labels(self, min_confidence: float) -> Array:
        """Return the indices of the labels whose true positive reaches `min_confidence`."""
        return self.label_indices[self.get_true_positive_mask(min_confidence)]

    def get_false_positives(self, min_confidence: float) -> Detections:
        """Return the false positives that reach `min_confidence`."""
        is_confident = self.detections.confidence >= min_confidence
        return self.detections[is_confident & (self.label_indices == FALSE_POSITIVE)]

    def get_scored_mask(self) -> Array:
        """Return a mask of the detections that count as a true or a false positive."""
        return self.label_indices != IGNORED

    def iter_unmatched_detections(
        self, dataset_classes: Sequence[str], min_confidence: float = -np.inf
    ) -> Iterator[UnmatchedDetection]:
        """Yield the false positives and the detections of other classes, in detection order."""
        is_scored = np.array([name in dataset_classes for name in self.detections.class_name], bool)
        is_unmatched = (self.label_indices == FALSE_POSITIVE) | ~is_scored
        is_confident = self.detections.confidence >= min_confidence
        nearest = self.nearest_labels
        for index in np.flatnonzero(is_unmatched & is_confident).tolist():
            yield UnmatchedDetection(
                detection_index=index,
                label_index=int(nearest.indices[index]) if nearest.is_match[index] else None,
                is_scored=bool(is_scored[index]),
            )
