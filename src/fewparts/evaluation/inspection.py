"""Error rates by image, for an inspection that rejects each image with a detection of any class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fewparts.evaluation.match_table import ImageMatches
from fewparts.kernels.arrays import Array


class ImageErrors(NamedTuple):
    """The frequency of one type of inspection error.

    Attributes:
        error_count: The number of images with the error.
        image_count: The number of images that can have it.
    """

    error_count: int
    image_count: int

    @property
    def rate(self) -> float | None:
        """`error_count / image_count`, or None if no image can have the error."""
        return self.error_count / self.image_count if self.image_count else None

    def as_dict(self) -> dict[str, float | None]:
        """Return the `rate`, its numerator `count` and its denominator `images`."""
        return {"rate": self.rate, "count": self.error_count, "images": self.image_count}


@dataclass(frozen=True, eq=False, kw_only=True)
class InspectionScores:
    """Each image's highest confidence, which is -inf if it has no detection.

    Attributes:
        negative_confidences: For the images without labels.
        positive_confidences: For the images with labels.
    """

    negative_confidences: Array
    positive_confidences: Array

    @classmethod
    def from_matches(cls, image_matches: Sequence[ImageMatches]) -> InspectionScores:
        """Collect the confidences, so that a detection in an ignore region is never an error.

        Such a detection is no false reject, and it prevents an escape like any other detection.
        """
        negative_confidences = []
        positive_confidences = []
        for matches in image_matches:
            confidence = matches.detections.confidence
            if len(matches.annotated_image.boxes):
                positive_confidences.append(confidence.max(initial=-np.inf))
            else:
                is_ignored = matches.get_ignore_region_mask()
                negative_confidences.append(confidence[~is_ignored].max(initial=-np.inf))
        return cls(
            negative_confidences=np.array(negative_confidences),
            positive_confidences=np.array(positive_confidences),
        )

    def count_false_rejects(self, threshold: float) -> ImageErrors:
        """Count the images without labels that have a detection at `threshold`."""
        is_rejected = self.negative_confidences >= threshold
        return ImageErrors(error_count=int(is_rejected.sum()), image_count=len(is_rejected))

    def count_escapes(self, threshold: float) -> ImageErrors:
        """Count the images with labels that have no detection at `threshold`."""
        is_accepted = self.positive_confidences < threshold
        return ImageErrors(error_count=int(is_accepted.sum()), image_count=len(is_accepted))
