"""Selection of a setting that trades detection time for recall, on the validation images."""

from collections.abc import Callable, Sequence

import numpy as np

from fewparts.inference.box_head import compute_objectness_logits, predict_boxes
from fewparts.inference.pipeline import Pipeline
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import find_max_iou
from fewparts.ops.pyramid import Pyramid
from fewparts.training.augmentation import AugmentationSampler, AugmentedImage
from fewparts.training.proposals.thresholds import MIN_CALIBRATION_IMAGE_COUNT
from fewparts.utils.progress import ProgressStage

_MIN_RECALLED_IOU = 0.5
_MIN_OBJECT_COUNT = 20  # With fewer labels, recall is too noisy to select by.
# Validation images resemble the training images, so they understate what a stricter setting loses
# on new ones. A saving of time therefore counts only with this weight.
_SAVING_WEIGHT = 0.1
_MIN_RECALL_GAIN_PER_LOGIT = 0.014  # Lowering the prefilter's threshold by 1 adds about 14 % time.


def select_by_recall(
    find_boxes: Callable[[Pyramid], Sequence[Array]],
    penalties: Array,
    sampler: AugmentationSampler,
    image_count: int,
    stage: ProgressStage,
) -> int | None:
    """Return the index of the setting with the highest class-weighted recall minus its penalty.

    Args:
        find_boxes: Returns an image's boxes under each setting.
        penalties: The recall that each setting's additional detection time is worth. It is 0 for
            the default setting, and negative for a faster one.
        sampler: The source of augmented validation images.
        image_count: The number of images to sample.
        stage: The stage to advance by one step for each image.

    Returns:
        The index, or None if the validation images have too few objects.
    """
    if sum(len(image.boxes) for image in sampler.images) < _MIN_OBJECT_COUNT:
        return None
    penalties = np.maximum(penalties, _SAVING_WEIGHT * penalties)

    def compute_scores(image: AugmentedImage) -> Array:
        weights = sampler.class_weights[image.class_ids]
        ious = np.array(
            [find_max_iou(image.boxes, boxes)[0] for boxes in find_boxes(image.pyramid)]
        )
        return (ious > _MIN_RECALLED_IOU) @ weights - penalties * weights.sum()

    results = sampler.map_samples(compute_scores, image_count)
    scores = list(stage.iter_until_deadline(results, image_count, MIN_CALIBRATION_IMAGE_COUNT))
    return int(np.sum(scores, axis=0).argmax())


def select_prefilter_offset(
    pipeline: Pipeline,
    offsets: Sequence[float],
    sampler: AugmentationSampler,
    image_count: int,
    stage: ProgressStage,
) -> float | None:
    """Return which of `offsets` to add to the prefilter's threshold, as `select_by_recall` does."""
    prefilter = pipeline.prefilter
    assert prefilter is not None

    def find_boxes(pyramid: Pyramid) -> list[Array]:
        proposals = pipeline.proposal_generator.generate_proposals(pyramid)["xyxy"]
        outputs, boxes = predict_boxes(
            prefilter.classifier, pyramid, proposals, pipeline.context_scale
        )
        logits, _ = compute_objectness_logits(outputs)
        return [boxes[logits > prefilter.min_objectness_logit + offset] for offset in offsets]

    penalties = -_MIN_RECALL_GAIN_PER_LOGIT * np.array(offsets)
    index = select_by_recall(find_boxes, penalties, sampler, image_count, stage)
    return None if index is None else offsets[index]
