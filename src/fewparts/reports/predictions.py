"""The sections of the explanation report about a model's predictions on one image."""

from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np
from PIL import Image

from fewparts.detections import Detections
from fewparts.errors import InputError
from fewparts.explanations.decisions import PredictionExplanation, explain_prediction
from fewparts.explanations.miss_diagnosis import MissDiagnosis, diagnose_miss
from fewparts.explanations.proposals import compute_score_map
from fewparts.explanations.registry import create_explainer
from fewparts.explanations.runner_up import RunnerUp, find_runner_up
from fewparts.images.drawing import Canvas, get_palette_color
from fewparts.inference.classifiers import make_full_image_roi
from fewparts.inference.trace import Trace
from fewparts.kernels.arrays import Array
from fewparts.kernels.workspace import run_with_workspace
from fewparts.model import Model, ScaleLike
from fewparts.ops.boxes import cxcywh_to_xyxy, get_box_centers, get_box_sizes
from fewparts.ops.pyramid import build_pyramid
from fewparts.ops.sampling import boxes_to_rois
from fewparts.reports.image_encoding import (
    crop_and_resize,
    encode_heatmap,
    encode_patch,
    encode_photo,
    overlay_saliency,
    to_data_uri,
)
from fewparts.reports.model_summary import list_classifier_classes

_MAX_EXPLAINED_DETECTIONS = 24  # Each adds two images to the file.
_ROI_IMAGE_SIZE_PIXELS = 220


@dataclass(frozen=True, kw_only=True)
class _ContributionCard:
    part_uri: str
    fraction: float  # Of the evidence for the predicted class.
    match_boxes: list[list[float]]  # xyxy, in fractions of the ROI.
    color: str


@dataclass(frozen=True, kw_only=True)
class PredictionCard:
    """The explanation of one detection, or of the classification of a crop.

    Attributes:
        title: The predicted class.
        number: The detection's number in the drawn image, or `None` for a crop.
        confidence: The prediction's confidence.
        runner_up: The second most probable class, if there is one.
        image_uri: A data URI of the region of interest (ROI).
        saliency_uri: The same, darkened except where it supports the prediction.
        contributions: The parts that support the prediction most.
        tree_path: For a class tree, the classes that remain after each node.
    """

    title: str
    number: int | None
    confidence: float
    runner_up: RunnerUp | None
    image_uri: str
    saliency_uri: str
    contributions: list[_ContributionCard]
    tree_path: list[str]


@dataclass(frozen=True, kw_only=True)
class _QueryCard:
    """What the pipeline did with a box that the user asked about."""

    letter: str
    xyxy: list[int]
    image_uri: str
    diagnosis: MissDiagnosis


@dataclass(frozen=True, kw_only=True)
class DetectionSection:
    """A detector's results on one image.

    Attributes:
        detections: The detections at the model's threshold.
        image_uri: A data URI of the image with its detections and the queried boxes.
        score_map_uri: A heat map of the proposal stage's scores.
        proposal_count: The number of proposals that reached the classifier stage.
        prediction_cards: The explanations of the most confident detections.
        query_cards: The diagnoses of the queried boxes.
    """

    detections: Detections
    image_uri: str
    score_map_uri: str
    proposal_count: int
    prediction_cards: list[PredictionCard]
    query_cards: list[_QueryCard]


def build_crop_card(model: Model, pixels: Array) -> PredictionCard:
    """Explain how a classifier classifies the uint8 image `pixels`."""
    pyramid = build_pyramid(pixels, model.classifier.plane_count)
    explanation = explain_prediction(
        model.classifier, pyramid, make_full_image_roi(pyramid), use_geometry=False
    )
    prediction = model.answers([pixels])
    confidence = prediction.confidence[0]
    runner_up_id = explanation.runner_up_class_id
    logit_margin = explanation.logits[explanation.class_id] - explanation.logits[runner_up_id]
    probability_ratio = np.exp(-logit_margin * model.confidence_estimator.inverse_temperature)
    image = Canvas(pixels).image
    return _build_prediction_card(
        model,
        explanation,
        crop_and_resize(image, np.array([0, 0, *image.size]), _ROI_IMAGE_SIZE_PIXELS),
        confidence=confidence,
        runner_up=RunnerUp(runner_up_id, confidence * probability_ratio),
    )


def build_detection_section(
    model: Model, pixels: Array, query_boxes: Array, scale: ScaleLike
) -> DetectionSection:
    """Explain a detector's results on the uint8 image `pixels`.

    Args:
        model: The detector.
        pixels: The image.
        query_boxes: (n, 4) float32 xyxy boxes of objects whose detection is to be diagnosed.
        scale: How to resize the image for detection.

    Raises:
        InputError: A query box is empty or outside the image.
    """
    _check_query_boxes(query_boxes, pixels)
    pipeline = model.pipeline
    detections = model.detect(pixels, scale=scale)
    trace, pyramid_scale = _trace_detection(model, pixels, detections)
    canvas = Canvas(pixels)

    def crop_with_context(box: Array) -> Image.Image:
        """Crop the ROI that the classifier sees for a (1, 4) box."""
        roi = cxcywh_to_xyxy(get_box_centers(box), get_box_sizes(box) * pipeline.context_scale)
        return crop_and_resize(canvas.image, roi[0], _ROI_IMAGE_SIZE_PIXELS)

    prediction_cards = []
    for index in range(min(len(detections), _MAX_EXPLAINED_DETECTIONS)):
        box = detections.xyxy[index : index + 1]
        class_id = int(detections.class_id[index])
        roi = boxes_to_rois(box * pyramid_scale, pipeline.context_scale)
        explanation = explain_prediction(
            model.classifier, trace.pyramid, roi, use_geometry=True, class_id=class_id
        )
        prediction_cards.append(
            _build_prediction_card(
                model,
                explanation,
                crop_with_context(box),
                confidence=detections.confidence[index],
                runner_up=find_runner_up(
                    pipeline, trace, box * pyramid_scale, class_id, detections.confidence[index]
                ),
                number=index + 1,
            )
        )
    query_cards = [
        _QueryCard(
            letter=_format_index_as_letters(index),
            xyxy=box.round().astype(int).tolist(),
            image_uri=to_data_uri(crop_with_context(box[None])),
            diagnosis=diagnose_miss(pipeline, trace, box[None] * pyramid_scale, model.classes),
        )
        for index, box in enumerate(query_boxes)
    ]

    # Draw only now, so that the crops above are free of boxes.
    labels = [
        f"{number} {name}" if number <= _MAX_EXPLAINED_DETECTIONS else ""
        for number, name in enumerate(detections.class_name, 1)
    ]
    canvas.draw_boxes(detections.xyxy, [*map(get_palette_color, detections.class_id)], labels)
    canvas.draw_boxes(
        query_boxes, ["#ffffff"] * len(query_cards), [card.letter for card in query_cards]
    )
    return DetectionSection(
        detections=detections,
        image_uri=encode_photo(canvas.image),
        score_map_uri=_encode_score_map(compute_score_map(trace)),
        proposal_count=len(trace.proposal_boxes),
        prediction_cards=prediction_cards,
        query_cards=query_cards,
    )


def _check_query_boxes(boxes: Array, pixels: Array) -> None:
    height, width = pixels.shape[:2]
    centers = get_box_centers(boxes)
    is_invalid = (get_box_sizes(boxes) < 1) | (centers < 0) | (centers > (width, height))
    invalid_boxes = boxes[is_invalid.any(axis=1)]
    if len(invalid_boxes):
        coordinates = ",".join(f"{value:g}" for value in invalid_boxes[0])
        raise InputError(
            f"the box {coordinates} is empty, or outside the {width}×{height} image; specify it "
            "in pixels"
        )


def _trace_detection(model: Model, pixels: Array, detections: Detections) -> tuple[Trace, Array]:
    """Repeat the pass that produced `detections`, and record its intermediate results.

    Returns:
        The trace, and the four factors that map an xyxy box in `pixels` to the traced pyramid.
    """
    pipeline = model.pipeline
    pyramid = run_with_workspace(
        model.scale_selector.resize_pyramid,
        build_pyramid(pixels, pipeline.plane_count),
        detections.scaling,
    )
    trace = Trace(window_maps=[])
    pipeline.detect(pyramid, pipeline.threshold, trace=trace)
    height, width = detections.shape
    pyramid_scale = np.array([pyramid.width / width, pyramid.height / height] * 2, np.float32)
    pyramid_scale /= 2**pipeline.skipped_octaves
    return trace, pyramid_scale


def _format_index_as_letters(index: int) -> str:
    """Return A to Z for 0 to 25, then AA, BB and so on."""
    repeat_count, letter_index = divmod(index, len(ascii_uppercase))
    return ascii_uppercase[letter_index] * (repeat_count + 1)


def _encode_score_map(scores: Array) -> str:
    """Return a heat map that spans from the median of the finite `scores` to their maximum."""
    finite_scores = scores[np.isfinite(scores)]
    median, maximum = np.quantile(finite_scores, [0.5, 1]) if len(finite_scores) else (0, 1)
    return encode_heatmap(((scores - median) / (maximum - median + 1e-9)).clip(0, 1) ** 1.5)


def _build_prediction_card(
    model: Model,
    explanation: PredictionExplanation,
    roi_image: Image.Image,
    *,
    confidence: float,
    runner_up: RunnerUp | None,
    number: int | None = None,
) -> PredictionCard:
    class_names = list_classifier_classes(model)
    part_images = create_explainer(model.classifier).part_images
    # The tree's path leads to its own best class, which the detection's class may differ from.
    tree_path = explanation.tree_path if explanation.logits.argmax() == explanation.class_id else []
    return PredictionCard(
        title=class_names[explanation.class_id],
        number=number,
        confidence=confidence,
        runner_up=runner_up,
        image_uri=to_data_uri(roi_image),
        saliency_uri=to_data_uri(overlay_saliency(roi_image, explanation.saliency)),
        contributions=[
            _ContributionCard(
                part_uri=encode_patch(part_images[contribution.part_index]),
                fraction=contribution.fraction,
                match_boxes=contribution.boxes.tolist(),
                color=get_palette_color(rank),
            )
            for rank, contribution in enumerate(explanation.contributions)
        ],
        tree_path=[
            " + ".join(class_names[class_id] for class_id in class_ids) for class_ids in tree_path
        ],
    )
