"""Detection of missing labels, so that unlabeled objects are not trained as background."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fewparts.detections import Detections
from fewparts.evaluation.error_analysis import MISSING_LABEL_MIN_CONFIDENCE
from fewparts.evaluation.match_table import MatchTable, is_unannotated
from fewparts.inference.pipeline import Pipeline
from fewparts.summary import MissingLabel
from fewparts.training.augmentation import TrainingImage
from fewparts.training.hard_negatives import identify_hard_negatives
from fewparts.training.prepared_images import PreparedImage
from fewparts.utils.text import format_truncated_list

# An unmatched detection counts as a missing label if its confidence reaches this quantile of the
# matched detections', or the maximum below. The others stay background, as valuable hard negatives.
_MATCHED_CONFIDENCE_QUANTILE = 0.33
_MAX_CONFIDENCE_THRESHOLD = 0.85
# An unverified image is excluded if it has this many times fewer detections than the median image
# has labels, or more.
_EXCLUSION_COUNT_DIVISOR = 3
_MAX_LISTED_IMAGE_COUNT = 20
# A class counts as omitted from some images if at least this many of the labeled images without it
# have detections of it, and these amount to this fraction of its labels. A trained model has far
# fewer confident false positives on its own training images.
_MIN_OMISSION_IMAGE_COUNT = 3
_MIN_OMISSION_FRACTION = 0.25
# Their median confidence must also reach this fraction of that of the class's matched detections.
_MIN_OMISSION_CONFIDENCE_RATIO = 0.8
# In those images, a detection of that class is a missing label from this confidence on. It is low,
# because the validation model was trained on these objects as background.
MIN_OMISSION_CONFIDENCE = MISSING_LABEL_MIN_CONFIDENCE / 2


@dataclass(frozen=True, kw_only=True)
class LabelAudit:
    """The result of comparing the validation model's detections with the labels.

    Attributes:
        training_images: The images for the final round. Missing labels are ignore regions in them.
        missing_labels: The probable missing labels, in descending order of confidence.
        warnings: One line on the images that were excluded, if there are any.
    """

    training_images: list[TrainingImage]
    missing_labels: tuple[MissingLabel, ...]
    warnings: tuple[str, ...]


class _CheckedImage(NamedTuple):
    image: PreparedImage
    matched: Detections  # Those on a label or an ignore region.
    unmatched: Detections  # The rest, except those on a box that the user has rejected.
    all_unmatched: Detections  # Also those under `MISSING_LABEL_MIN_CONFIDENCE`.


def audit_labels(
    pipeline: Pipeline,
    images: Sequence[PreparedImage],
    detections: Sequence[Detections],
    rng: np.random.Generator,
    *,
    is_from_crops: bool,
) -> LabelAudit:
    """Decide what each detection on no label is: a missing label, or background.

    Args:
        pipeline: The validation model.
        images: All images of the dataset.
        detections: Each image's detections from `MIN_OMISSION_CONFIDENCE` on, in the original
            pixels. It may be shorter than `images`; the unverified images beyond it are excluded.
        rng: The source of the random draws of `identify_hard_negatives`.
        is_from_crops: Whether the images were synthesized, and so have no missing labels.
    """
    checked_images = list(map(_partition_detections, images, detections, strict=False))
    downscale_factor = 2**pipeline.skipped_octaves
    label_counts = [len(image.annotated_image.boxes) for image in images]
    median_label_count = np.median([count for count in label_counts if count])
    min_exclusion_count = max(median_label_count / _EXCLUSION_COUNT_DIVISOR, 1)
    min_confidence = max(_select_confidence_threshold(checked_images), MISSING_LABEL_MIN_CONFIDENCE)
    omitted_class_ids = _find_omitted_classes(checked_images)
    hard_negative_flags = identify_hard_negatives(
        pipeline,
        [checked.image.training_image for checked in checked_images],
        [checked.matched.xyxy / downscale_factor for checked in checked_images],
        [checked.unmatched.xyxy / downscale_factor for checked in checked_images],
        rng,
    )

    training_images = []
    missing_labels = []
    excluded_names = []
    for checked, has_hard_negatives in zip(checked_images, hard_negative_flags, strict=True):
        image = checked.image.training_image
        name = checked.image.annotated_image.name
        unmatched = checked.unmatched
        candidates = checked.all_unmatched
        is_omitted = np.isin(candidates.class_id, np.setdiff1d(omitted_class_ids, image.class_ids))
        if has_hard_negatives and not (is_omitted.any() and len(image.boxes)):
            hard_negative_count = image.hard_negative_count + len(unmatched)
            training_images.append(image._replace(hard_negative_count=hard_negative_count))
        elif checked.image.is_unverified and len(unmatched) >= min_exclusion_count:
            excluded_names.append(name)
        elif is_from_crops or not len(image.boxes):
            training_images.append(image)
        else:
            missing = candidates[is_omitted | (candidates.confidence >= min_confidence)]
            ignore_regions = np.vstack([image.ignore_regions, missing.xyxy / downscale_factor])
            training_images.append(image._replace(ignore_regions=ignore_regions))
            missing_labels += _to_missing_labels(name, missing)
    unchecked_images = images[len(detections) :]
    training_images += [
        image.training_image for image in unchecked_images if not image.is_unverified
    ]
    missing_labels.sort(key=lambda label: -label.confidence)
    return LabelAudit(
        training_images=training_images,
        missing_labels=tuple(missing_labels),
        warnings=_describe_excluded_images(excluded_names),
    )


def _partition_detections(image: PreparedImage, detections: Detections) -> _CheckedImage:
    labels = image.annotated_image
    is_unmatched = MatchTable(labels, detections).get_unannotated_mask()
    is_not_rejected = is_unannotated(detections.xyxy, labels.rejected_boxes)
    is_confident = detections.confidence >= MISSING_LABEL_MIN_CONFIDENCE
    return _CheckedImage(
        image=image,
        matched=detections[is_confident & ~is_unmatched],
        unmatched=detections[is_confident & is_unmatched & is_not_rejected],
        all_unmatched=detections[is_unmatched & is_not_rejected],
    )


def _find_omitted_classes(checked_images: Sequence[_CheckedImage]) -> list[int]:
    """Return the classes that were left unlabeled in several images that have other labels.

    The validation model was trained on those objects as background. That lowers its confidence in
    the whole class, and teaches it to tell them from the labeled ones, so neither the confidence
    threshold nor `identify_hard_negatives` recognizes them.
    """
    labeled = [checked for checked in checked_images if len(checked.image.training_image.boxes)]
    label_counts = Counter(
        class_id
        for checked in labeled
        for class_id in checked.image.training_image.class_ids.tolist()
    )
    omitted_class_ids = []
    for class_id, label_count in label_counts.items():
        matched: list[float] = []
        unmatched: list[float] = []
        image_count = 0
        for image, matched_detections, unmatched_detections, _ in labeled:
            if class_id in image.training_image.class_ids:
                matched += _list_confidences(matched_detections, class_id)
            elif confidences := _list_confidences(unmatched_detections, class_id):
                unmatched += confidences
                image_count += 1
        if (
            matched
            and image_count >= _MIN_OMISSION_IMAGE_COUNT
            and len(unmatched) >= _MIN_OMISSION_FRACTION * label_count
            and np.median(unmatched) >= _MIN_OMISSION_CONFIDENCE_RATIO * np.median(matched)
        ):
            omitted_class_ids.append(class_id)
    return omitted_class_ids


def _list_confidences(detections: Detections, class_id: int) -> list[float]:
    return list(detections.confidence[detections.class_id == class_id])


def _select_confidence_threshold(checked_images: Sequence[_CheckedImage]) -> float:
    """Return the confidence from which an unmatched detection counts as a missing label."""
    confidence = np.concatenate([checked.matched.confidence for checked in checked_images])
    if not len(confidence):
        return MISSING_LABEL_MIN_CONFIDENCE
    return min(np.quantile(confidence, _MATCHED_CONFIDENCE_QUANTILE), _MAX_CONFIDENCE_THRESHOLD)


def _to_missing_labels(image_name: str, detections: Detections) -> list[MissingLabel]:
    boxes = detections.xyxy.astype(float).round(1).tolist()
    rows = zip(boxes, detections.class_name, detections.confidence.tolist(), strict=True)
    return [
        MissingLabel(image_name, tuple(box), class_name, confidence)
        for box, class_name, confidence in rows
    ]


def _describe_excluded_images(names: Sequence[str]) -> tuple[str, ...]:
    if not names:
        return ()
    warning = (
        "images without boxes that appear to contain objects, excluded (label them, or pass "
        f"--trust-empty): {len(names)} ({format_truncated_list(names, _MAX_LISTED_IMAGE_COUNT)})"
    )
    return (warning,)
