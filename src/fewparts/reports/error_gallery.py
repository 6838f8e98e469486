"""Sample the errors that the error report shows, and build a thumbnail card for each."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import PurePath

import numpy as np
from PIL import Image

from fewparts.evaluation.error_analysis import OutcomeType, PredictionOutcome
from fewparts.images.drawing import Canvas
from fewparts.reports.image_encoding import crop_and_resize, to_data_uri
from fewparts.reports.paths import format_command_path

SLIDER_THRESHOLDS = np.arange(101) / 100  # The confidence at each position of the report's slider.
MAX_VISIBLE_CARDS = 48  # Per gallery, at any one threshold. More cards make the file larger.
_THUMBNAIL_SIZE_PIXELS = 128
_MAX_DISPLAY_NAME_CHARACTERS = 30  # Two lines of a card.
_CONTEXT_SCALE = 1.8  # The side of a thumbnail's region, relative to the extent of its boxes.
_ROBOFLOW_HASH_PATTERN = re.compile(r"(?<=\.rf\.)[0-9a-f]{32}")
# These outcomes occur at thresholds above a prediction's confidence; the others at or below it.
_BELOW_THRESHOLD_TYPES = (OutcomeType.FALSE_NEGATIVE, OutcomeType.LOW_CONFIDENCE)


@dataclass(frozen=True, kw_only=True)
class ErrorCard:
    """One entry of a gallery.

    Attributes:
        error: The error that it shows.
        image_uri: A data URI of the region around the error.
        relative_boxes: xyxy boxes in fractions of the thumbnail, under "label" and "detection".
        display_name: The end of the image's name, without the prefix that all names share.
    """

    error: PredictionOutcome
    image_uri: str
    relative_boxes: dict[str, list[float]]
    display_name: str

    @property
    def confidence(self) -> float:
        """The confidence to show in the caption, or 0 if there is none."""
        if self.error.outcome_type in (OutcomeType.FIXED, OutcomeType.BROKE):
            return 0
        if self.error.outcome_type in _BELOW_THRESHOLD_TYPES:
            return self.error.min_threshold
        return self.error.max_threshold


def format_explain_command(model_path: str, error: PredictionOutcome) -> str | None:
    """Return the command that explains `error`, or None if its image is not a file."""
    if not isinstance(error.image, str | os.PathLike):
        return None
    arguments = [
        "fewparts",
        "explain",
        *map(format_command_path, (model_path, os.fspath(error.image))),
    ]
    box = error.detected_box if error.label_box is None else error.label_box
    if box is not None:
        arguments += ["--box", ",".join(f"{round(value, 1):g}" for value in box.tolist())]
    return shlex.join([*arguments, "-o", "why.html"])


def shorten_image_names(names: Collection[str]) -> dict[str, str]:
    """Map each name to its shortest form that keeps all names distinct.

    Leading directories are dropped, and the hashes in Roboflow's file names are elided.
    """
    components = {name: PurePath(name).parts for name in names}
    for depth in range(1, max(map(len, components.values()), default=0) + 1):
        suffixes = {name: "/".join(parts[-depth:]) for name, parts in components.items()}
        without_hashes = {
            name: _ROBOFLOW_HASH_PATTERN.sub("…", suffix) for name, suffix in suffixes.items()
        }
        for short_names in (without_hashes, suffixes):
            if len(set(short_names.values())) == len(short_names):
                return short_names
    return {name: name for name in components}


def sample_errors(errors: Sequence[PredictionOutcome]) -> list[PredictionOutcome]:
    """Select and order enough `errors` to fill a gallery at every position of the slider.

    The order is random but stratified by image: no image has a second error in the list before
    every other image has its first.
    """
    shuffled = [errors[index] for index in np.random.default_rng(0).permutation(len(errors))]
    error_counts = Counter[str]()
    ranks_within_image = []
    for error in shuffled:
        ranks_within_image.append(error_counts[error.image_name])
        error_counts[error.image_name] += 1
    ordered = [shuffled[index] for index in np.argsort(ranks_within_image, kind="stable")]
    min_thresholds = np.array([error.min_threshold for error in ordered])
    max_thresholds = np.array([error.max_threshold for error in ordered])
    selected_indices = set[int]()
    for threshold in SLIDER_THRESHOLDS:
        is_visible = (min_thresholds < threshold) & (threshold <= max_thresholds)
        selected_indices.update(np.flatnonzero(is_visible)[:MAX_VISIBLE_CARDS].tolist())
    return [ordered[index] for index in sorted(selected_indices)]


def build_error_cards(
    errors: Sequence[PredictionOutcome], all_image_names: Collection[str]
) -> dict[PredictionOutcome, ErrorCard]:
    """Build a card for each of `errors`, reading each image only once.

    Args:
        errors: The errors to show.
        all_image_names: The distinct names of all images, whose common prefix is elided.
    """
    prefix_length = _measure_common_prefix(all_image_names)
    cards = {}
    sorted_errors = sorted(errors, key=lambda error: error.image_name)
    for image_name, group in groupby(sorted_errors, key=lambda error: error.image_name):
        image_errors = list(group)
        image = Canvas(image_errors[0].image).image
        start = max(prefix_length, len(image_name) - _MAX_DISPLAY_NAME_CHARACTERS)
        display_name = f"…{image_name[start:]}" if start else image_name
        for error in image_errors:
            cards[error] = _build_error_card(error, image, display_name)
    return cards


def _measure_common_prefix(names: Collection[str]) -> int:
    """Return the length in characters of the whole words that all `names` start with."""
    if len(names) < 2:
        return 0
    # The first and last names in sorted order share the shortest prefix.
    word_pattern = re.compile(r".*?(?:[\W_]|$)")
    word_pairs = zip(
        word_pattern.findall(min(names)), word_pattern.findall(max(names)), strict=False
    )
    return sum(len(word) for word, _ in takewhile(lambda pair: pair[0] == pair[1], word_pairs))


def _build_error_card(error: PredictionOutcome, image: Image.Image, display_name: str) -> ErrorCard:
    """Crop a square around the error's boxes, or around the whole image if it has none."""
    optional_boxes = {"label": error.label_box, "detection": error.detected_box}
    boxes = {role: box for role, box in optional_boxes.items() if box is not None}
    corners = np.reshape(list(boxes.values()) or [np.array([0, 0, *image.size])], (-1, 2))
    top_left = corners.min(axis=0)
    bottom_right = corners.max(axis=0)
    center = (top_left + bottom_right) / 2
    size = max(bottom_right - top_left) * (_CONTEXT_SCALE if boxes else 1.0)
    region = np.concatenate([center - size / 2, center + size / 2])
    origin = np.tile(region[:2], 2)
    return ErrorCard(
        error=error,
        image_uri=to_data_uri(crop_and_resize(image, region, _THUMBNAIL_SIZE_PIXELS)),
        relative_boxes={role: ((box - origin) / size).tolist() for role, box in boxes.items()},
        display_name=display_name,
    )
