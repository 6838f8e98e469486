"""The report that explains a model, and its predictions on one image."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewparts.datasets.loading import read_labels
from fewparts.datasets.types import ClassificationDataset, DetectionDataset
from fewparts.errors import InputError
from fewparts.explanations.rejection import explain_rejection
from fewparts.images.drawing import Canvas
from fewparts.images.reading import ImageLike
from fewparts.io.files import PathLike
from fewparts.model import Model, ScaleLike
from fewparts.reports.image_encoding import encode_photo
from fewparts.reports.model_summary import build_latency_section, build_training_section
from fewparts.reports.part_gallery import build_part_gallery
from fewparts.reports.predictions import build_crop_card, build_detection_section
from fewparts.reports.proposal_features import build_proposal_section
from fewparts.reports.rendering import render_template
from fewparts.utils.coordinates import parse_box


def explain(
    model: Model,
    image: ImageLike | None = None,
    *,
    boxes: Sequence[Any] = (),
    data: PathLike | DetectionDataset | ClassificationDataset | None = None,
    scale: ScaleLike = "auto",
) -> str:
    """Build a report of what a model has learned and, optionally, of its predictions on an image.

    Args:
        model: The model to explain.
        image: An image whose detections or classification the report explains.
        boxes: (x1, y1, x2, y2) pixel coordinates of objects in `image`. For each, the report says
            whether it was detected, or else which stage rejected it. Only for a detector.
        data: A path to labels, or a dataset from `fewparts.read_labels`. The report shows the
            patches in it that match each of the classifier's parts best.
        scale: How to resize `image` for detection: "auto", "fit", "native" or a factor.

    Returns:
        One self-contained HTML page. It includes `image` and the patches from `data`.

    Raises:
        InputError: `image` or `data` cannot be read; a box is empty, reversed or outside the image;
            or there
            are `boxes` without an image or without a detector.
    """
    if len(boxes) and (image is None or not model.is_detector):
        raise InputError("--box needs an image and a detection model; pass both, or omit --box")
    if data is None or isinstance(data, DetectionDataset | ClassificationDataset):
        dataset = data
    else:
        dataset = read_labels(data, split="train")
    pixels = None if image is None else model.read_image(image)
    detection_section = None
    prediction_cards = []
    rejection = None
    if pixels is not None and model.is_detector:
        query_boxes = np.array([parse_box(box) for box in boxes], np.float32).reshape(-1, 4)
        detection_section = build_detection_section(model, pixels, query_boxes, scale)
        prediction_cards = detection_section.prediction_cards
    elif pixels is not None:
        rejection = explain_rejection(model, pixels)
        prediction_cards = [] if rejection else [build_crop_card(model, pixels)]
    proposal_section = None
    if model.is_detector:
        proposal_section = build_proposal_section(model.pipeline.proposal_generator)
    return render_template(
        "explanation.html",
        model=model,
        has_image=pixels is not None,
        image_name=Path(image).name if isinstance(image, str | os.PathLike) else None,
        detection_section=detection_section,
        prediction_cards=prediction_cards,
        rejection=rejection,
        crop_uri=encode_photo(Canvas(pixels).image) if rejection and pixels is not None else None,
        part_gallery=build_part_gallery(model, dataset),
        proposal_section=proposal_section,
        training=build_training_section(model),
        latency=build_latency_section(model, pixels, dataset),
    )
