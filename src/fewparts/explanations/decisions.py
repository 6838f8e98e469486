"""Explain why a classifier assigned a class to one ROI."""

from typing import NamedTuple

import numpy as np

from fewparts.explanations.base import TreePath
from fewparts.explanations.registry import create_explainer
from fewparts.inference.classifiers import Classifier, sample_rois_to_scratch
from fewparts.kernels.arrays import Array
from fewparts.ops.pyramid import Pyramid

SALIENCY_MAP_SIZE = 32  # Cells per side.
_MAX_REPORTED_PARTS = 5
_MAX_BOXES_PER_PART = 3
_MAX_BOX_CANDIDATES = 200
_MIN_RELATIVE_CONTRIBUTION = 0.25  # Of a reported match, relative to the part's best match.


class PartContribution(NamedTuple):
    """One part's support for a prediction.

    Attributes:
        part_index: An index into `Explainer.part_images`.
        fraction: The part's fraction of all positive contributions.
        boxes: (n, 4): its strongest matches, as xyxy fractions of the ROI.
    """

    part_index: int
    fraction: float
    boxes: Array


class PredictionExplanation(NamedTuple):
    """The evidence for one class in one ROI.

    Attributes:
        logits: (class_count,): the classifier's logits.
        class_id: The explained class.
        runner_up_class_id: The other class with the highest logit.
        tree_path: The path to the class in a class tree. It is empty for other classifiers.
        contributions: The parts that support the class most, strongest first.
        saliency: (SALIENCY_MAP_SIZE, SALIENCY_MAP_SIZE): each cell's contribution to the class,
            which is negative where the cell is evidence against it.
    """

    logits: Array
    class_id: int
    runner_up_class_id: int
    tree_path: TreePath
    contributions: list[PartContribution]
    saliency: Array


def explain_prediction(
    classifier: Classifier,
    pyramid: Pyramid,
    roi: Array,
    use_geometry: bool,
    class_id: int | None = None,
) -> PredictionExplanation:
    """Attribute a class's logit margin over the other classes to the matches of parts.

    The margin is the class's logit minus the softmax-weighted mean of the other logits.

    Args:
        classifier: The classifier to explain.
        pyramid: The image.
        roi: float32 (1, ROI_COLUMN_COUNT).
        use_geometry: Whether the classifier sees the ROI's size and aspect ratio. Pass `False` for
            a crop.
        class_id: The class to explain. The default is the predicted class.
    """
    samples = sample_rois_to_scratch(classifier.sampler, pyramid, roi)
    outputs = classifier.classify_samples(samples, 1, roi if use_geometry else roi[:0])
    logits = outputs[0, : classifier.class_count]
    if class_id is None:
        class_id = int(logits.argmax())
    other_logits = np.where(np.arange(len(logits)) == class_id, -np.inf, logits)
    other_odds = np.exp(other_logits - other_logits.max())
    logit_weights = np.eye(len(logits))[class_id] - other_odds / other_odds.sum()
    explainer = create_explainer(classifier)
    attribution = explainer.attribute_logits(pyramid, roi, use_geometry, logit_weights)
    part_totals = attribution.contributions.sum(axis=0)
    contributions = [
        PartContribution(
            part_index=int(attribution.part_indices[column]),
            fraction=float(part_totals[column] / part_totals.clip(0).sum()),
            boxes=_select_top_boxes(attribution.boxes, attribution.contributions[:, column]),
        )
        for column in np.argsort(-part_totals)[:_MAX_REPORTED_PARTS]
        if part_totals[column] > 0
    ]
    return PredictionExplanation(
        logits=logits,
        class_id=class_id,
        runner_up_class_id=int(other_logits.argmax()),
        tree_path=attribution.tree_path,
        contributions=contributions,
        saliency=_rasterize_saliency(attribution.boxes, attribution.contributions.sum(axis=1)),
    )


def _select_top_boxes(boxes: Array, contributions: Array) -> Array:
    """Greedily select a few disjoint boxes with the highest contributions."""
    min_contribution = _MIN_RELATIVE_CONTRIBUTION * contributions.max()
    selected: list[Array] = []
    for index in np.argsort(-contributions)[:_MAX_BOX_CANDIDATES]:
        box = boxes[index]
        is_disjoint = all(
            (box[:2] >= other[2:]).any() or (box[2:] <= other[:2]).any() for other in selected
        )
        if is_disjoint and contributions[index] > min_contribution:
            selected.append(box)
            if len(selected) == _MAX_BOXES_PER_PART:
                break
    return np.array(selected).reshape(-1, 4)


def _rasterize_saliency(boxes: Array, contributions: Array) -> Array:
    """Distribute each box's contribution uniformly over the cells that it covers."""
    cell_edges = np.linspace(0, 1, SALIENCY_MAP_SIZE + 1)
    x_overlaps = np.diff(np.clip(cell_edges, boxes[:, [0]], boxes[:, [2]]), axis=1)
    y_overlaps = np.diff(np.clip(cell_edges, boxes[:, [1]], boxes[:, [3]]), axis=1)
    densities = contributions / x_overlaps.sum(axis=1) / y_overlaps.sum(axis=1)
    return (y_overlaps.T * densities) @ x_overlaps
