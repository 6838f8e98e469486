"""Tables from measuring tools such as ImageJ, in which `x` and `y` are a centroid, not a corner."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fewparts.datasets.annotations import ImageRecord
from fewparts.datasets.parsing import MalformedDataError, parse_number
from fewparts.errors import InputError
from fewparts.images.reading import open_image

IMAGEJ_CORNER_COLUMNS = ("bx", "by")
# Normalized names of measurements. They mark a table whose `x` and `y` may be a centroid.
_MEASUREMENT_COLUMNS = frozenset(
    ("xm", "ym", "perim", "circ", "feret", "intden", "rawintden", "stddev", "major", "solidity")
)
_REMOVE_SCALE_HINT = "remove the scale under Analyze > Set Scale, and measure again"
_CENTROID_RANGE = (0.1, 0.9)  # Where a centroid can lie, as a fraction of its box's size.

type Cells = dict[str, str]


def is_imagej_table(columns: Sequence[str]) -> bool:
    """Return whether the normalized `columns` include ImageJ's bounding rectangle."""
    return set(IMAGEJ_CORNER_COLUMNS) <= set(columns)


def parse_image_title(label: str) -> str:
    """Return the image's title from ImageJ's `Label`, which may add `:ROI name:slice name`."""
    return re.sub(r"(?<=..):.*", "", label)


def check_imagej_rows(rows: Sequence[Cells], image_column: str) -> None:
    """Reject an ImageJ table that is not in pixels, or that covers several slices of one image."""
    slices_by_image: dict[str, tuple[str | None, ...]] = {}
    for cells in rows:
        # ImageJ measures a calibrated image in its unit, and does not write that unit.
        for name in (*IMAGEJ_CORNER_COLUMNS, "width", "height"):
            if cells.get(name) and parse_number(cells[name], name) % 1:
                raise MalformedDataError(
                    f"{name} is {cells[name]}, so the table is not in pixels",
                    _REMOVE_SCALE_HINT,
                )
        position = cells.get("slice"), cells.get("frame")
        image_name = cells.get(image_column, "")
        if slices_by_image.setdefault(image_name, position) != position:
            raise MalformedDataError(
                f"it measures several slices of {image_name}",
                "save each slice or a projection as an image, and measure those",
            )


def check_pixel_units(record: ImageRecord, image_path: Path) -> None:
    """Reject whole-number coordinates that are all multiples of the image's pixel size.

    ImageJ's table of an image with 2 µm or 5 nm per pixel has no fractions to reveal its unit.
    """
    with open_image(image_path) as header:
        pixel_size = header.pixel_size
    boxes = np.array([annotation.box for annotation in record.annotations or ()])
    if pixel_size is None or not len(boxes):
        return
    for unit, units_per_micrometer in (("µm", 1), ("nm", 1000)):
        steps = np.tile([pixel_size.x, pixel_size.y], 2) * units_per_micrometer
        if steps.min() > 1 and np.allclose(boxes / steps, np.round(boxes / steps)):
            raise InputError(
                f"{record.label_path}: its boxes on {image_path.name} seem to be in {unit}, at "
                f"{steps[0]:g} {unit} per pixel; {_REMOVE_SCALE_HINT}"
            )


def select_origin_columns(
    columns: Sequence[str], size_columns: Sequence[str], rows: Sequence[Cells]
) -> tuple[str, str]:
    """Return the columns of the top left corner, in a table that has the columns `x` and `y`.

    They are another pair of columns if (`x`, `y`) lies inside the box that that pair gives, in
    every row. Otherwise they are `x` and `y`.

    Raises:
        MalformedDataError: The table has measurements, so `x` and `y` may be a centroid.
    """
    rows = [cells for cells in rows if cells.get("x")]
    for x_column in columns:
        for y_column in _list_vertical_counterparts(x_column):
            origin_columns = x_column, y_column
            if y_column in columns and all(
                _contains_centroid(cells, origin_columns, size_columns) for cells in rows
            ):
                return origin_columns if rows else ("x", "y")
    if _MEASUREMENT_COLUMNS.intersection(columns) or {"area", "mean"} <= set(columns):
        raise MalformedDataError(
            "beside measurements, x and y may be a centroid or a corner",
            "rename them to left and top or to cx and cy, or add ImageJ's bounding rectangle",
        )
    return "x", "y"


def _list_vertical_counterparts(x_column: str) -> list[str]:
    """Return the names that the y column of `x_column` may have, such as `roiy` for `roix`."""
    return [
        x_column[: match.start()] + {"x": "y", "left": "top"}[match[0]] + x_column[match.end() :]
        for match in re.finditer("x|left", x_column)
    ]


def _contains_centroid(
    cells: Cells, origin_columns: Sequence[str], size_columns: Sequence[str]
) -> bool:
    low, high = _CENTROID_RANGE
    for names in zip("xy", origin_columns, size_columns, strict=True):
        try:
            centroid, origin, size = (parse_number(cells.get(name), name) for name in names)
        except MalformedDataError:
            return False
        if not low * size <= centroid - origin <= high * size:
            return False
    return True
