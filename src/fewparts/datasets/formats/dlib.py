"""dlib's imglab: one XML file of images and their boxes."""

from pathlib import Path
from xml.etree.ElementTree import Element

from fewparts.datasets.annotations import (
    DEFAULT_CLASS,
    Annotation,
    ImageRecord,
    ParsedAnnotations,
    xywh_to_box,
)
from fewparts.datasets.ignore_flags import has_ignore_flag
from fewparts.datasets.parsing import get_attribute, parse_number_attribute, wrap_parse_errors


def parse_dlib(path: Path, root: Element) -> ParsedAnnotations:
    """Parse `root`, the `<dataset>` element of the imglab file at `path`."""
    return ParsedAnnotations(
        records=[_parse_image(path, image) for image in root.findall("images/image")]
    )


def _parse_image(path: Path, image: Element) -> ImageRecord:
    image_name = get_attribute(image, "file")
    with wrap_parse_errors(path, f"image {image_name}"):
        return ImageRecord(
            image_name=image_name,
            label_path=path,
            annotations=[_parse_box(box) for box in image.findall("box")],
            declared_size=(
                parse_number_attribute(image, "width", 0),
                parse_number_attribute(image, "height", 0),
            ),
        )


def _parse_box(element: Element) -> Annotation:
    xywh = (parse_number_attribute(element, name) for name in ("left", "top", "width", "height"))
    return Annotation(
        element.findtext("label") or DEFAULT_CLASS,
        xywh_to_box(*xywh),
        is_ignored=has_ignore_flag(element.attrib),
    )
