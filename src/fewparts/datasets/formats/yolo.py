"""YOLO label files: one for each image, with a class index and normalized coordinates per line.

The coordinates are a box (center and size), a box and keypoints, or a polygon's vertices.
Ultralytics may append a confidence, and after that a track ID.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fewparts.datasets.annotations import (
    Annotation,
    Box,
    ImageRecord,
    ParsedAnnotations,
    compute_bounding_box,
    xywh_to_box,
)
from fewparts.datasets.formats.yolo_config import YoloConfig, replace_path_component
from fewparts.datasets.parsing import (
    MalformedDataError,
    parse_number,
    read_lines,
    wrap_parse_errors,
)

LINE_PATTERN = re.compile(r"\d+(\.0*)?([\s;]+[-+.,\deE]+){4,}")
BOX_VALUE_COUNT = 4
MIN_POLYGON_VALUE_COUNT = 6
KEYPOINT_VALUE_COUNT = 3  # x, y and visibility.
KEYPOINT_VISIBILITIES = (0, 1, 2)
MAX_NORMALIZED_COORDINATE = 2  # A box may extend past its image. Larger values are pixels.


class _Row(NamedTuple):
    path: Path
    line_number: int
    class_id: float
    values: list[float]  # Everything after the class index.
    ends_with_positive_integer: bool  # If so, the last value may be a track ID.


class _ColumnLayout(NamedTuple):
    """What follows the coordinates in the rows that are long enough to be polygons."""

    has_keypoints: bool = False
    trailing_value_count: int = 0  # 1 for a confidence; 2 for a confidence and a track ID.


def read_yolo_labels(label_paths: Sequence[Path], config: YoloConfig) -> ParsedAnnotations:
    """Read the label files of one export."""
    rows = [
        _parse_row(path, line_number, line)
        for path in label_paths
        for line_number, line in read_lines(path)
    ]
    layout = _infer_column_layout(rows, config)
    annotations_by_path: dict[Path, list[Annotation]] = {path: [] for path in label_paths}
    for row in rows:
        with wrap_parse_errors(row.path, f"line {row.line_number}"):
            annotation = Annotation(config.get_class_name(row.class_id), _parse_box(row, layout))
        annotations_by_path[row.path].append(annotation)
    records = [
        ImageRecord(
            image_name=_guess_image_path(path),
            label_path=path,
            annotations=annotations,
            is_normalized=True,
        )
        for path, annotations in annotations_by_path.items()
    ]
    if config.class_names:
        classes = list(config.class_names.values())
    else:
        classes = [str(int(class_id)) for class_id in sorted({row.class_id for row in rows})]
    return ParsedAnnotations(records=records, classes=classes)


def _guess_image_path(label_path: Path) -> str:
    """Return the conventional image path. The image resolver also tries other suffixes."""
    directory = replace_path_component(label_path.absolute().parent, "labels", "images")
    return str(directory / f"{label_path.stem}.jpg")


def _parse_row(path: Path, line_number: int, line: str) -> _Row:
    with wrap_parse_errors(path, f"line {line_number}"):
        fields = line.replace(";", " ").split()
        if not fields:
            raise MalformedDataError("expected a class index and coordinates, got only delimiters")
        numbers = [parse_number(field, "each value") for field in fields]
    return _Row(
        path=path,
        line_number=line_number,
        class_id=numbers[0],
        values=numbers[1:],
        ends_with_positive_integer=fields[-1].isdecimal() and numbers[-1] > 0,
    )


def _infer_column_layout(rows: list[_Row], config: YoloConfig) -> _ColumnLayout:
    """Infer the layout from all rows of the export, because a single row is ambiguous."""
    long_rows = [row for row in rows if len(row.values) >= MIN_POLYGON_VALUE_COUNT]
    lengths = {len(row.values) for row in long_rows}
    fits_keypoints = (
        len(lengths) == 1 and (min(lengths) - BOX_VALUE_COUNT) % KEYPOINT_VALUE_COUNT == 0
    )
    has_visibilities = fits_keypoints and all(
        value in KEYPOINT_VISIBILITIES
        for row in long_rows
        for value in row.values[BOX_VALUE_COUNT + 2 :: KEYPOINT_VALUE_COUNT]
    )
    if config.has_keypoints or has_visibilities:
        return _ColumnLayout(has_keypoints=True)
    if all(length % 2 for length in lengths):
        # Predicted keypoints have odd lengths too, and only kpt_shape identifies them. Dropping no
        # value makes `_parse_box` reject such rows instead of reading them as polygons.
        return _ColumnLayout(trailing_value_count=0 if fits_keypoints else 1)
    has_track_ids = all(row.ends_with_positive_integer for row in long_rows)
    return _ColumnLayout(trailing_value_count=2 if has_track_ids else 0)


def _parse_box(row: _Row, layout: _ColumnLayout) -> Box:
    values = row.values
    if len(values) == BOX_VALUE_COUNT + 1 and not (0 <= values[-1] <= 1 or values[-1].is_integer()):
        raise MalformedDataError(
            f"{values[-1]:g} after the box is not a confidence or a track ID",
            "write a rotated box as its four corners",
        )
    if layout.has_keypoints or len(values) < MIN_POLYGON_VALUE_COUNT:
        coordinates = values[:BOX_VALUE_COUNT]
    else:
        has_track_id = row.ends_with_positive_integer and values[-1] > 1 and len(values) % 2 == 0
        coordinates = values[: len(values) - (2 if has_track_id else layout.trailing_value_count)]
    if len(coordinates) < BOX_VALUE_COUNT or len(coordinates) % 2:
        raise MalformedDataError(
            "expected a class index, then a box or the points of a polygon",
            "correct it, or set kpt_shape in data.yaml if these are keypoints",
        )
    if max(map(abs, coordinates)) > MAX_NORMALIZED_COORDINATE:
        raise MalformedDataError("coordinates must be fractions of the image size, not pixels")
    if len(coordinates) > BOX_VALUE_COUNT:
        return compute_bounding_box(zip(coordinates[::2], coordinates[1::2], strict=True))
    center_x, center_y, width, height = coordinates
    return xywh_to_box(center_x - width / 2, center_y - height / 2, width, height)
