"""Sampling of the box head's training ROIs from one augmented image.

The boxes are hard and random proposals, jittered ground truth, a few random boxes, and one object
cut out as a crop, which lets the same network serve `Model.classify`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fewparts.inference.box_head import compute_objectness_logits, predict_boxes
from fewparts.inference.classifiers import extract_roi_samples, make_full_image_roi
from fewparts.inference.classifiers.cnn import QuantizedCNN
from fewparts.inference.classifiers.codebook_encoder import AUXILIARY_FEATURE_COUNT
from fewparts.inference.classifiers.mlp import BOX_DELTA_SCALE
from fewparts.inference.classifiers.roi_align import (
    FLAG_VALUE,
    FLIPPED_FEATURE,
    ZERO_POINT,
    NormalizedRoiSampler,
    mask_geometry_features,
)
from fewparts.inference.proposals.generator import ProposalGenerator
from fewparts.kernels.arrays import Array
from fewparts.ops.boxes import (
    apply_box_deltas,
    clip_boxes,
    encode_box_deltas,
    find_max_iou,
    get_box_sizes,
)
from fewparts.ops.columns import (
    BOX_DELTA_COUNT,
    DELTA_X,
    ROI_HEIGHT_X,
    ROI_HEIGHT_Y,
    ROI_WIDTH_VECTOR,
    ROI_WIDTH_X,
    ROI_WIDTH_Y,
)
from fewparts.ops.pyramid import Pyramid
from fewparts.ops.sampling import boxes_to_rois, warp_roi
from fewparts.training.augmentation import AugmentedImage, overlaps_ignore_region
from fewparts.training.classifiers.conditional_augmentation import sample_conditional_augmentations
from fewparts.training.samples import SampleBatch

# The counts are for one image.
_HARD_PROPOSAL_COUNT = 18
_RANDOM_PROPOSAL_COUNT = 18
_RANDOM_BOX_COUNT = 3
_JITTERED_BOXES_PER_OBJECT = 4
_JITTERED_BOX_COUNT_RANGE = (20, 50)
# The standard deviations of a jittered box's deltas, and the range of a random factor on them.
_JITTER_STD = (0.1, 0.1, 0.15, 0.15)
_JITTER_SCALE_RANGE = (0.3, 1.7)
_MIN_REGRESSION_IOU = 0.3  # A box with a higher IoU is trained to regress to its object.
_MIN_UNIGNORABLE_IOU = 0.5  # A box with a higher IoU is kept even inside an ignore region.
# Over this range of IoU, the target probability of the object's class rises from 0 to 1.
_SOFT_LABEL_IOU_RANGE = (0.42, 0.7)
_MIN_BACKGROUND_PROBABILITY = 0.9  # A sample with a lower target gets its class's weight.
_OBJECTNESS_MINING_WEIGHT = 0.2  # Favors likely objects in mining, even if they are correct.
_MAX_TILT_RADIANS = 0.08  # Each ROI's rotation, in addition to the image's.
# Proposals vary more than a classifier's crops do, so fewer of them need conditional augmentation.
_AUGMENTATION_PROBABILITY_SCALE = 0.65
_CROP_SIDE_RANGE_PIXELS = (2, 64)


class _Targets(NamedTuple):
    """The fields of the same names in `SampleBatch`."""

    class_targets: Array
    box_targets: Array
    weights: Array


def sample_training_rois(
    image: AugmentedImage,
    *,
    generator: ProposalGenerator,
    mining_model: QuantizedCNN | None,
    roi_samplers: Sequence[NormalizedRoiSampler],
    context_scale: float,
    class_weights: Array,
    use_strong_augmentation: bool,
) -> SampleBatch:
    """Return the training samples of one image.

    Args:
        image: The image, its labels and its random generator.
        generator: The source of the proposals.
        mining_model: The CNN whose errors select the hard proposals. With None, the first
            proposals are used.
        roi_samplers: The sampler of each network. A feature row holds their samples side by side.
        context_scale: The size of an ROI as a multiple of its box.
        class_weights: The sampling weight of an object of each class.
        use_strong_augmentation: Whether ROIs may be rotated, inverted and hue-shifted.
    """
    rng = image.rng
    proposals = _sample_proposals(image, generator, mining_model, context_scale)
    jittered_boxes = _jitter_ground_truth(image, class_weights)
    crop_boxes = rng.permutation(image.boxes)[:1]  # Empty if the image has no object.
    random_boxes = image.sample_random_boxes(_RANDOM_BOX_COUNT)
    boxes = np.vstack([proposals, jittered_boxes, random_boxes, crop_boxes])
    ious, object_indices = find_max_iou(boxes, image.boxes)
    is_kept = (ious > _MIN_UNIGNORABLE_IOU) | ~overlaps_ignore_region(boxes, image.ignore_regions)
    boxes = boxes[is_kept]
    targets = _assign_targets(image, boxes, ious[is_kept], object_indices[is_kept], class_weights)

    # Every row but the crop's is augmented. The slices are views, which are changed in place.
    augmented_count = len(boxes) - len(crop_boxes)
    rois = boxes_to_rois(boxes, context_scale)
    augmented_rois = rois[:augmented_count]
    augmented_deltas = targets.box_targets[:augmented_count]
    is_flipped = _tilt_and_flip_rois(augmented_rois, augmented_deltas, rng) ^ image.is_flipped
    augmentations = sample_conditional_augmentations(
        augmented_count,
        rng,
        is_strong=use_strong_augmentation,
        probability_scale=_AUGMENTATION_PROBABILITY_SCALE,
    )
    augmentations.transform_rois(augmented_rois)
    augmentations.transform_box_deltas(augmented_deltas)

    crop = _extract_crop(image, crop_boxes) if len(crop_boxes) else None
    features = []
    for roi_sampler in roi_samplers:
        samples = extract_roi_samples(roi_sampler, image.pyramid, rois)
        if crop is not None:
            samples[-1:] = _sample_whole_crop(roi_sampler, crop, context_scale, image.is_flipped)
        augmentations.augment_colors_and_set_flags(
            roi_sampler, samples[:augmented_count], is_flipped
        )
        features.append(samples)
    source_keys, source_boxes = image.to_source_boxes(boxes)
    return SampleBatch(
        features=np.hstack(features),
        class_targets=targets.class_targets,
        box_targets=targets.box_targets,
        weights=targets.weights,
        source_keys=source_keys,
        source_boxes=source_boxes,
    )


def _sample_proposals(
    image: AugmentedImage,
    generator: ProposalGenerator,
    mining_model: QuantizedCNN | None,
    context_scale: float,
) -> Array:
    """Return the boxes of the hard proposals, followed by those of random ones."""
    boxes = generator.generate_proposals(image.pyramid)["xyxy"]
    if mining_model is not None and len(boxes) > _HARD_PROPOSAL_COUNT:
        boxes = np.vstack([_mine_hard_boxes(image, boxes, mining_model, context_scale), boxes])
    random_boxes = image.rng.permutation(boxes[_HARD_PROPOSAL_COUNT:])[:_RANDOM_PROPOSAL_COUNT]
    return np.vstack([boxes[:_HARD_PROPOSAL_COUNT], random_boxes])


def _mine_hard_boxes(
    image: AugmentedImage, proposals: Array, mining_model: QuantizedCNN, context_scale: float
) -> Array:
    """Return proposals as `mining_model` refines them, sampled in proportion to its error."""
    logits, boxes = predict_boxes(mining_model, image.pyramid, proposals, context_scale)
    is_visible = get_box_sizes(boxes).min(axis=1) >= 1
    boxes = boxes[is_visible]
    objectness_logits, _ = compute_objectness_logits(logits[is_visible])
    objectness = expit(objectness_logits)
    ious, _ = find_max_iou(boxes, image.boxes)
    target_objectness = np.interp(ious, _SOFT_LABEL_IOU_RANGE, (0, 1))
    weights = np.abs(objectness - target_objectness) + _OBJECTNESS_MINING_WEIGHT * objectness
    # Sorting by exponential noise divided by weight is weighted sampling without replacement.
    order = np.argsort(image.rng.exponential(size=len(boxes)) / weights)
    return boxes[order[:_HARD_PROPOSAL_COUNT]]


def _jitter_ground_truth(image: AugmentedImage, class_weights: Array) -> Array:
    """Return noisy copies of the labeled boxes.

    The proposal generator was trained on these objects, so its own boxes on them are more accurate
    than they will be on new images.
    """
    rng = image.rng
    weights = class_weights[image.class_ids]
    expected_count = np.clip(_JITTERED_BOXES_PER_OBJECT * weights.sum(), *_JITTERED_BOX_COUNT_RANGE)
    copies_per_weight = expected_count / max(weights.sum(), 1e-9)
    boxes = np.repeat(image.boxes, rng.poisson(weights * copies_per_weight), axis=0)
    noise = rng.normal(0, 1, boxes.shape) * rng.uniform(*_JITTER_SCALE_RANGE, (len(boxes), 1))
    boxes = apply_box_deltas(boxes, noise * _JITTER_STD)
    boxes = clip_boxes(boxes, image.pyramid.height, image.pyramid.width)
    return boxes[get_box_sizes(boxes).min(axis=1) >= 1]


def _assign_targets(
    image: AugmentedImage, boxes: Array, ious: Array, object_indices: Array, class_weights: Array
) -> _Targets:
    """Return the targets of `boxes`, given each one's best-matching object and IoU with it."""
    rows = np.flatnonzero(ious > _MIN_REGRESSION_IOU)
    matched_objects = object_indices[rows]
    class_targets = np.zeros((len(boxes), len(class_weights) + 1), np.float32)
    objectness = np.interp(ious[rows], _SOFT_LABEL_IOU_RANGE, (0, 1))
    class_targets[rows, image.class_ids[matched_objects]] = objectness
    class_targets[:, -1] = 1 - class_targets.sum(axis=1)

    box_targets = np.full((len(boxes), BOX_DELTA_COUNT), np.nan, np.float32)
    deltas = encode_box_deltas(boxes[rows], image.boxes[matched_objects])
    box_targets[rows] = deltas / BOX_DELTA_SCALE

    is_foreground = class_targets[:, -1] < _MIN_BACKGROUND_PROBABILITY
    weights = np.where(is_foreground, class_weights[class_targets[:, :-1].argmax(axis=1)], 1)

    # In the ignore region of one class, a box is still a negative example of the other classes.
    is_hidden = image.class_ignore_regions.compute_hidden_mask(boxes, class_targets.shape[1])
    is_ignorable = (ious <= _MIN_UNIGNORABLE_IOU)[:, None] & (class_targets == 0)
    class_targets[is_hidden & is_ignorable] = np.nan
    return _Targets(class_targets, box_targets, weights.astype(np.float32))


def _tilt_and_flip_rois(rois: Array, box_deltas: Array, rng: np.random.Generator) -> Array:
    """Tilt and horizontally flip axis-aligned `rois` in place, and return which were flipped.

    The `box_deltas` of the flipped ROIs are mirrored in place.
    """
    tilts = rng.uniform(-_MAX_TILT_RADIANS, _MAX_TILT_RADIANS, len(rois))
    is_flipped = rng.random(len(rois)) < 0.5
    rois[:, ROI_WIDTH_Y] = rois[:, ROI_WIDTH_X] * tilts
    rois[:, ROI_HEIGHT_X] = -rois[:, ROI_HEIGHT_Y] * tilts
    rois[is_flipped, ROI_WIDTH_VECTOR] *= -1
    box_deltas[is_flipped, DELTA_X] *= -1
    return is_flipped


def _extract_crop(image: AugmentedImage, boxes: Array) -> Pyramid:
    """Return the first of `boxes` as an image of its own, in a scratch buffer."""
    width, height = np.clip(get_box_sizes(boxes)[0], *_CROP_SIDE_RANGE_PIXELS).astype(int).tolist()
    return warp_roi(image.pyramid, boxes_to_rois(boxes)[0], (height, width), scratch_name="crop")


def _sample_whole_crop(
    roi_sampler: NormalizedRoiSampler, crop: Pyramid, context_scale: float, is_flipped: bool
) -> Array:
    """Return one row of samples, as `Model.classify` would take them from `crop`."""
    samples = extract_roi_samples(roi_sampler, crop, make_full_image_roi(crop, context_scale))
    auxiliary_features = samples[:, -AUXILIARY_FEATURE_COUNT:]
    auxiliary_features[:, FLIPPED_FEATURE] = FLAG_VALUE if is_flipped else ZERO_POINT
    mask_geometry_features(samples[0])
    return samples
