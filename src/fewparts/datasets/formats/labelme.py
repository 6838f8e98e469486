"""LabelMe: one JSON file for each image, which may contain a base64 copy of the image."""

import base64
import functools
import io
import math
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET
from PIL import Image

from fewparts.datasets.annotations import (
    Annotation,
    GroupedShape,
    ImageRecord,
    ParsedAnnotations,
    compute_bounding_box,
    merge_grouped_shapes,
    parse_point,
)
from fewparts.datasets.ignore_flags import has_ignore_flag
from fewparts.datasets.parsing import (
    EmptyObject,
    MalformedDataError,
    RawNumber,
    convert_field,
    parse_number,
    read_json,
    wrap_parse_errors,
)
from fewparts.errors import InputError
from fewparts.images.reading import read_image
from fewparts.kernels.arrays import Array

EMBEDDED_IMAGE_FORMATS = ("JPEG", "PNG", "TIFF")


class LabelMeShape(msgspec.Struct):
    """An item of `shapes`."""

    points: list[list[RawNumber]] | EmptyObject
    label: Any = UNSET  # Required unless the shape is a point.
    shape_type: Any = None
    group_id: Any = None
    flags: Any = None  # A mapping, or any empty value.


class LabelMeFile(msgspec.Struct):
    """A LabelMe file."""

    shapes: list[LabelMeShape] | EmptyObject
    image_path: Any = msgspec.field(name="imagePath")
    image_width: RawNumber = msgspec.field(name="imageWidth", default=None)
    image_height: RawNumber = msgspec.field(name="imageHeight", default=None)
    image_data: Any = msgspec.field(name="imageData", default=None)


class EmbeddedImage(msgspec.Struct):
    """The part of a LabelMe file that is validated only if the image file is not found."""

    image_data: str = msgspec.field(name="imageData")


def parse_labelme(path: Path, document: dict[str, Any]) -> ParsedAnnotations:
    """Parse `document`, the decoded JSON of the LabelMe file at `path`."""
    labelme = msgspec.convert(document, LabelMeFile)
    labelme_shapes = labelme.shapes if isinstance(labelme.shapes, list) else []
    shapes = []
    for index, (shape, raw_shape) in enumerate(
        zip(labelme_shapes, document["shapes"], strict=True)
    ):
        with wrap_parse_errors(path, f"shapes[{index}]"):
            if grouped_shape := _parse_shape(shape, raw_shape):
                shapes.append(grouped_shape)
    skipped_count = len(labelme_shapes) - len(shapes)
    image_name = str(labelme.image_path)
    record = ImageRecord(
        image_name=image_name,
        label_path=path,
        annotations=None if skipped_count and not shapes else merge_grouped_shapes(shapes),
        declared_size=(
            parse_number(labelme.image_width or 0, "imageWidth"),
            parse_number(labelme.image_height or 0, "imageHeight"),
        ),
        aliases=(path.stem + Path(image_name).suffix,),
    )
    if labelme.image_data:
        # The file is read again on demand, so that an export's images are not all in memory.
        record.load_embedded_image = functools.partial(_load_embedded_image, path)
    parsed = ParsedAnnotations(records=[record])
    parsed.warn_skipped_shapes(path, skipped_count, "points")
    return parsed


def _parse_shape(shape: LabelMeShape, raw_shape: dict[str, Any]) -> GroupedShape | None:
    """Return a shape's annotation and group, or None for points, which have no bounding box."""
    if shape.shape_type in ("point", "points") or len(shape.points) < 2:
        return None
    if shape.label is UNSET:
        raise MalformedDataError("label is missing")
    points = [parse_point(point, "an item of points") for point in shape.points]
    if shape.shape_type == "circle":  # The center, then a point on the circumference.
        if len(points) != 2:
            raise MalformedDataError(f"a circle must have 2 points, got {len(points)}")
        x, y = points[0]
        radius = math.dist(*points)
        points = [(x - radius, y - radius), (x + radius, y + radius)]
    is_ignored = has_ignore_flag(raw_shape) or has_ignore_flag(
        convert_field(shape.flags or {}, dict, "flags")
    )
    return GroupedShape(
        Annotation(str(shape.label), compute_bounding_box(points), is_ignored=is_ignored),
        group_id=None if shape.group_id is None else str(shape.group_id),
        is_rectangle=shape.shape_type == "rectangle",
    )


def _load_embedded_image(path: Path) -> Array:
    with wrap_parse_errors(path):
        image_data = msgspec.convert(read_json(path), EmbeddedImage).image_data
    try:
        content = io.BytesIO(base64.b64decode(image_data))
        with Image.open(content, formats=EMBEDDED_IMAGE_FORMATS) as image:
            return read_image(image)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{path}: its imageData is damaged or too large; put the image beside it"
        ) from error
