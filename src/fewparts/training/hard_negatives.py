"""Separation of hard negatives from objects whose label is missing.

The validation model fires on both. The difference is that hard negatives can be distinguished from
the labeled objects: a ridge classifier on the CNN's last convolution separates the two sets in
images that it was not fitted on. If it also separates the images' plain backgrounds, it may only
have learned a different location or lighting, and the result is discarded.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fewparts.inference.classifiers import extract_roi_samples
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.codebook_encoder import AUXILIARY_FEATURE_COUNT
from fewparts.inference.pipeline import Pipeline
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import cxcywh_to_xyxy, find_max_iou, get_box_sizes
from fewparts.ops.columns import ROI_WIDTH_X
from fewparts.ops.sampling import boxes_to_rois
from fewparts.training.augmentation import TrainingImage

_MAX_BOX_COUNT = 400  # Of each of the two sets, which bounds the size of the Gram matrix.
_FOLD_COUNT = 4
_RIDGE_PENALTY = 0.3  # Relative to the mean squared norm of a row.
# The mean score that shows a difference. The targets are −1 for the reference set and 1 otherwise.
_MIN_SEPARATION_SCORE = 0.3
_BACKGROUND_BOXES_PER_IMAGE = 6


class _Embeddings(NamedTuple):
    features: Array  # (n, feature_count) float32
    image_indices: Array  # (n,)


def identify_hard_negatives(
    pipeline: Pipeline,
    images: Sequence[TrainingImage],
    matched_boxes: Sequence[Array],
    unmatched_boxes: Sequence[Array],
    rng: np.random.Generator,
) -> Array:
    """Return whether each image's unmatched detections are hard negatives, bool (image_count,).

    Args:
        pipeline: The validation model. If its classifier is not a CNN, the result is all False.
        images: The images that it ran on.
        matched_boxes: Each image's detections that lie on a label, in the image's pixels.
        unmatched_boxes: Each image's detections that lie on no label.
        rng: The source of the subsampling and of the background boxes.
    """
    cnn = pipeline.classifier
    if (
        not isinstance(cnn, QuantizedCNN)
        or sum(len(boxes) > 0 for boxes in unmatched_boxes) < 2
        or sum(map(len, matched_boxes)) < _FOLD_COUNT
    ):
        return np.zeros(len(images), bool)

    def score_separation(reference_boxes: Sequence[Array], query_boxes: Sequence[Array]) -> Array:
        reference = _embed_boxes(cnn, pipeline.context_scale, images, reference_boxes, rng)
        query = _embed_boxes(cnn, pipeline.context_scale, images, query_boxes, rng)
        return _cross_validate_query_scores(reference, query, len(images))

    is_hard_negative = score_separation(matched_boxes, unmatched_boxes) > _MIN_SEPARATION_SCORE

    # In an image with labels, whoever labeled it saw these objects and left them out. Only the
    # images without labels need the check against a mere change of background.
    unlabeled_indices = [
        index for index in np.flatnonzero(is_hard_negative).tolist() if not len(images[index].boxes)
    ]
    if unlabeled_indices:
        reference_backgrounds = [
            _sample_background_boxes(image, boxes, image.boxes, rng)
            for image, boxes in zip(images, matched_boxes, strict=True)
        ]
        query_backgrounds = [np.empty((0, 4))] * len(images)
        for index in unlabeled_indices:
            boxes = unmatched_boxes[index]
            query_backgrounds[index] = _sample_background_boxes(images[index], boxes, boxes, rng)
        if sum(map(len, reference_backgrounds)) and sum(map(len, query_backgrounds)):
            scores = score_separation(reference_backgrounds, query_backgrounds)
            is_same_background = scores[unlabeled_indices].mean() <= _MIN_SEPARATION_SCORE
            is_hard_negative[unlabeled_indices] = is_same_background
    return is_hard_negative


def _embed_boxes(
    cnn: QuantizedCNN,
    context_scale: float,
    images: Sequence[TrainingImage],
    boxes_by_image: Sequence[Array],
    rng: np.random.Generator,
) -> _Embeddings:
    """Return the last convolution's features for a random subset of the boxes, and their flips."""
    activations = []
    image_indices = []
    kept_fraction = _MAX_BOX_COUNT / sum(map(len, boxes_by_image))
    for index, (image, boxes) in enumerate(zip(images, boxes_by_image, strict=True)):
        kept_count = min(int(len(boxes) * kept_fraction + rng.random()), len(boxes))
        if kept_count:
            rois = boxes_to_rois(rng.permutation(boxes)[:kept_count], context_scale)
            flipped_rois = rois.copy()
            flipped_rois[:, ROI_WIDTH_X] *= -1
            rois = np.vstack([rois, flipped_rois])
            samples = extract_roi_samples(cnn.sampler, image.load_pyramid(), rois)
            activations.append(cnn.compute_activations(samples)[-1][:, :-AUXILIARY_FEATURE_COUNT])
            image_indices += [index] * len(rois)
    return _Embeddings(np.sqrt(np.vstack(activations), dtype=np.float32), np.array(image_indices))


def _sample_background_boxes(
    image: TrainingImage, size_examples: Array, object_boxes: Array, rng: np.random.Generator
) -> Array:
    """Return random boxes with the sizes of `size_examples` that overlap no `object_boxes`."""
    if not len(size_examples):
        return np.empty((0, 4))
    pyramid = image.load_pyramid()
    shape = (_BACKGROUND_BOXES_PER_IMAGE, 2)
    centers = rng.random(shape) * [pyramid.width, pyramid.height]
    boxes = cxcywh_to_xyxy(centers, np.resize(get_box_sizes(size_examples), shape))
    ious, _ = find_max_iou(boxes, object_boxes)
    return boxes[ious == 0]


def _cross_validate_query_scores(
    reference: _Embeddings, query: _Embeddings, image_count: int
) -> Array:
    """Return the mean score of each image's `query` rows, or 0 for an image with none.

    The scores come from a ridge classifier of `query` against `reference`, which is fitted on other
    images. It is solved in the dual form, because there are fewer rows than features.
    """
    features = np.concatenate([reference.features, query.features])
    image_indices = np.concatenate([reference.image_indices, query.image_indices])
    is_query = np.arange(len(features)) >= len(reference.features)
    targets = np.where(is_query, 1.0, -1.0)
    features = features - features.mean(axis=0)
    gram = (features @ features.T).astype(float)
    mean_squared_norm = float(gram.diagonal().mean()) + 1e-6
    gram += mean_squared_norm  # A constant feature, which acts as the intercept.

    # The query images may be few, so they are distributed evenly over the folds.
    image_folds = np.arange(image_count) % _FOLD_COUNT
    query_images = np.unique(query.image_indices)
    image_folds[query_images] = np.arange(len(query_images)) % _FOLD_COUNT
    scores = np.zeros(len(features))
    for fold in range(_FOLD_COUNT):
        train_mask = image_folds[image_indices] != fold
        train_labels = is_query[train_mask].astype(int)
        label_fractions = np.bincount(train_labels, minlength=2) / max(len(train_labels), 1)
        if label_fractions.all():
            # A penalty in proportion to a set's size gives both sets the same total weight.
            penalties = _RIDGE_PENALTY * mean_squared_norm * 2 * label_fractions[train_labels]
            train_gram = gram[train_mask][:, train_mask] + np.diag(penalties)
            dual_weights = scipy.linalg.solve(train_gram, targets[train_mask], assume_a="pos")
            scores[~train_mask] = gram[~train_mask][:, train_mask] @ dual_weights
    score_sums = np.bincount(query.image_indices, scores[is_query], image_count)
    return score_sums / np.maximum(np.bincount(query.image_indices, minlength=image_count), 1)
