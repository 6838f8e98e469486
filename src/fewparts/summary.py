"""Validation scores and diagnostics that training attaches to a model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fewparts.config import TrainingConfig
from fewparts.ops.validation import check_equal, check_one_of

_Z_SCORE_95 = 1.96  # The standard normal quantile of a two-sided 95% interval.

ThresholdSource = Literal["validation", "training", "fixed"]
_THRESHOLD_DESCRIPTIONS = {
    "validation": "chosen on the held-out images",
    "training": (
        "chosen on the training images, because too few labeled images could be held out; "
        "label more, and check it on new images"
    ),
    "fixed": "a fixed default, because no labeled image gave evidence for another value",
}


class ObjectCounts(NamedTuple):
    """A detector's count of objects at its threshold, and the true count.

    Attributes:
        detected: The number of detections, correct or not, except for those in ignore regions.
        labeled: The number of labeled boxes.
    """

    detected: int
    labeled: int

    @property
    def bias(self) -> float | None:
        """The signed relative error: -0.2 is a count 20% too low. It is None without labels."""
        return (self.detected - self.labeled) / self.labeled if self.labeled else None


def sum_object_counts(class_counts: Iterable[ObjectCounts]) -> ObjectCounts:
    """Return the total of `class_counts`, including the detections of classes without labels."""
    total = ObjectCounts(detected=0, labeled=0)
    for counts in class_counts:
        total = ObjectCounts(total.detected + counts.detected, total.labeled + counts.labeled)
    return total


@dataclass(frozen=True)
class Summary:
    """How a model was trained and how well it scored. It is saved in the model file.

    The scores come from a validation model, which was trained without the validation images. The
    final model was then trained on all images. Per-class tuples follow the order of
    `Model.classes`.

    Attributes:
        config: The training options.
        image_count: The number of images that the final model was trained on.
        validation_image_count: The number of images that were held out for validation.
        example_counts: The number of labeled boxes or crops of each class.
        scores: Each class's AP50 (detector) or recall (classifier) on the validation images, or
            None for a class with no validation example.
        confusion_matrix: Validation counts, indexed by true class and then by predicted class. A
            detector has an additional last row and column for the background.
        precision_recall_curve: A detector's (confidence threshold, precision, recall) points.
        threshold_source: What a detector's threshold was chosen on: the `"validation"` images, the
            `"training"` images, or neither (`"fixed"`). A classifier has None.
    """

    config: TrainingConfig
    image_count: int
    validation_image_count: int
    example_counts: tuple[int, ...]
    scores: tuple[float | None, ...]
    confusion_matrix: tuple[tuple[int, ...], ...]
    precision_recall_curve: tuple[tuple[float, float, float], ...]
    threshold_source: ThresholdSource | None = None

    def __post_init__(self) -> None:
        sources = (None, *_THRESHOLD_DESCRIPTIONS)
        check_one_of("Summary.threshold_source", self.threshold_source, sources)
        check_equal("len(Summary.scores)", len(self.scores), len(self.example_counts))
        for index, row in enumerate(self.confusion_matrix):
            name = f"len(Summary.confusion_matrix[{index}])"
            check_equal(name, len(row), len(self.confusion_matrix))

    @property
    def threshold_description(self) -> str:
        """`threshold_source` as a phrase for users, or `""` for a classifier."""
        return _THRESHOLD_DESCRIPTIONS[self.threshold_source] if self.threshold_source else ""

    @property
    def validation_counts(self) -> tuple[int, ...]:
        """The number of validation examples of each class."""
        class_count = len(self.scores)
        if not self.confusion_matrix:
            return (0,) * class_count
        return tuple(sum(row) for row in self.confusion_matrix[:class_count])

    @property
    def class_counts(self) -> tuple[ObjectCounts, ...]:
        """Each class's `detected` and `labeled` objects in the validation images, and their `bias`.

        It is empty for a classifier, and for a detector that had no labeled validation image.
        """
        has_background = len(self.confusion_matrix) > len(self.scores)
        if not has_background or not any(self.validation_counts):
            return ()
        return tuple(
            ObjectCounts(sum(row[class_id] for row in self.confusion_matrix), labeled_count)
            for class_id, labeled_count in enumerate(self.validation_counts)
        )

    @property
    def total_counts(self) -> ObjectCounts | None:
        """The sum of `class_counts`, or None if that is empty."""
        return sum_object_counts(self.class_counts) if self.class_counts else None

    @property
    def count_description(self) -> str:
        """What `class_counts` was measured on, as a phrase for users."""
        if self.threshold_source in ("training", "fixed"):
            return "in the held-out images, at a threshold that the final model does not use"
        return "in the held-out images"

    @property
    def ranges(self) -> tuple[tuple[float, float] | None, ...]:
        """The 95% Wilson interval (low, high) of each score, or None where there is no score.

        Objects in the same image are correlated, so the effective sample size is the geometric
        mean of the class's example count and the number of images that can contain them.
        """
        intervals: list[tuple[float, float] | None] = []
        for score, example_count in zip(self.scores, self.validation_counts, strict=False):
            image_count = min(example_count, self.validation_image_count)
            if score is None or image_count <= 0:
                intervals.append(None)
            else:
                sample_size = (example_count * image_count) ** 0.5
                intervals.append(_compute_wilson_interval(score, sample_size))
        return tuple(intervals)

    @property
    def formatted_ranges(self) -> list[str]:
        """Each of `ranges` as text, such as `"0.81 to 0.93"`, or `"-"` where there is none."""
        return [
            "{:.2f} to {:.2f}".format(*interval) if interval else "-" for interval in self.ranges
        ]


def _compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    correction = _Z_SCORE_95**2 / sample_size
    center = proportion + correction / 2
    half_width = max(correction * proportion * (1 - proportion) + correction**2 / 4, 0) ** 0.5
    low = max(center - half_width, 0) / (1 + correction)
    high = min((center + half_width) / (1 + correction), 1)
    return low, high


@dataclass(frozen=True)
class MissingLabel:
    """A confident detection in a training image that no label covers.

    Attributes:
        image: The image's name.
        xyxy: The box as (x1, y1, x2, y2), in pixels.
        class_name: The predicted class.
        confidence: The detection's confidence, in [0, 1].
    """

    image: str
    xyxy: tuple[float, ...]
    class_name: str
    confidence: float


@dataclass(frozen=True)
class TrainingDiagnostics:
    """What training observed about the data. It names the user's files, so it is not saved.

    Attributes:
        latency_ms: The median single-threaded inference time for one image or crop.
        problems: One-line warnings about skipped, duplicated or suspicious images and labels.
        unlabelled: The probable missing labels, in descending order of confidence.
    """

    latency_ms: float
    problems: tuple[str, ...]
    unlabelled: tuple[MissingLabel, ...] = ()
