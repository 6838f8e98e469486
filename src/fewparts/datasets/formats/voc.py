"""Pascal VOC, and MIT LabelMe's XML with the same structure: one file for each image."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from fewparts.datasets.annotations import (
    Annotation,
    Box,
    ImageRecord,
    ParsedAnnotations,
    compute_bounding_box,
    rotate_about_center,
    xywh_to_box,
)
from fewparts.datasets.ignore_flags import has_ignore_flag, parse_boolean
from fewparts.datasets.parsing import parse_number, parse_number_child, wrap_parse_errors
from fewparts.images.reading import is_image_file


def parse_voc(path: Path, root: Element) -> ParsedAnnotations:
    """Parse `root`, the `<annotation>` element of the VOC file at `path`."""
    width = root.findtext("size/width") or root.findtext("imagesize/ncols") or ""
    height = root.findtext("size/height") or root.findtext("imagesize/nrows") or ""
    annotations = []
    skipped_count = 0
    for object_number, element in enumerate(root.findall("object"), 1):
        if parse_boolean(element.findtext("deleted")):
            continue
        with wrap_parse_errors(path, f"object {object_number}"):
            attributes = _collect_attributes(element)
            box = _parse_bounding_box(element, attributes)
        if box is None:
            skipped_count += 1
        else:
            class_name = element.findtext("name") or ""
            annotations.append(Annotation(class_name, box, is_ignored=has_ignore_flag(attributes)))
    # Users rename an image together with its label file, which leaves <filename> stale. So the
    # label file's own stem has priority, and <filename> is an alias.
    filename = (root.findtext("filename") or "").strip()
    record = ImageRecord(
        image_name=path.stem + (Path(filename).suffix if is_image_file(Path(filename)) else ".jpg"),
        label_path=path,
        annotations=None if skipped_count and not annotations else annotations,
        declared_size=(
            parse_number(width.strip() or 0, "<width>"),
            parse_number(height.strip() or 0, "<height>"),
        ),
        aliases=(filename,) if filename else (),
        directory_name=root.findtext("folder") or "",
    )
    parsed = ParsedAnnotations(records=[record])
    parsed.warn_skipped_shapes(path, skipped_count, "points")
    return parsed


def _collect_attributes(element: Element) -> dict[str, str | None]:
    """Return the text of an object's children, and its attributes, by name.

    CVAT writes attributes as elements in its VOC export, and as `name=value, ...` in its LabelMe
    export.
    """
    attributes = {child.tag: child.text for child in element}
    attributes |= re.findall(r"(?:^|,)\s*(\w+)=([^,]*)", element.findtext("attributes") or "")
    for attribute in element.findall("attributes/attribute"):
        attributes[attribute.findtext("name") or ""] = attribute.findtext("value")
    return attributes


def _parse_bounding_box(element: Element, attributes: dict[str, str | None]) -> Box | None:
    """Return the box around an `<object>`, or None if it is a single point."""
    degrees = parse_number((attributes.get("rotation") or "").strip() or 0, "rotation")
    if (rotated_box := element.find("robndbox")) is not None:  # Written by roLabelImg.
        x, y, width, height, radians = (
            parse_number_child(rotated_box, tag) for tag in ("cx", "cy", "w", "h", "angle")
        )
        box = xywh_to_box(x - width / 2, y - height / 2, width, height)
        return rotate_about_center(box, math.degrees(radians))

    edge_elements = element.findall("bndbox/*") or element.findall("segm/box/*")
    if not edge_elements and (
        vertices := element.findall("polygon/pt") or element.findall("point")
    ):
        if len(vertices) == 1:
            return None
        points = [
            (parse_number_child(vertex, "x"), parse_number_child(vertex, "y"))
            for vertex in vertices
        ]
    else:
        # The VOC challenge counts pixels from 1 but labeling tools do not, so no offset is applied.
        edges = {edge.tag: edge.text for edge in edge_elements}
        x1, y1, x2, y2 = (
            parse_number(edges.get(tag), f"<{tag}> in <bndbox>")
            for tag in ("xmin", "ymin", "xmax", "ymax")
        )
        points = [(x1, y1), (x2, y2)]
    return rotate_about_center(compute_bounding_box(points), degrees)
