"""CVAT 1.1: one XML file, with shapes under each image, or under tracks for a video."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from fewparts.datasets.annotations import (
    Annotation,
    Box,
    GroupedShape,
    ImageRecord,
    ParsedAnnotations,
    compute_bounding_box,
    compute_ellipse_bounds,
    merge_grouped_shapes,
    parse_point,
    rotate_about_center,
    xywh_to_box,
)
from fewparts.datasets.ignore_flags import has_ignore_flag, parse_boolean
from fewparts.datasets.parsing import (
    MalformedDataError,
    get_attribute,
    parse_integer,
    parse_number_attribute,
    parse_number_child,
    wrap_parse_errors,
)
from fewparts.datasets.splits import infer_sibling_splits, parse_split_name, to_split_set

BOXLESS_TAGS = ("points", "cuboid", "skeleton")
NO_GROUP_ID = "0"


class _ShapeElement(NamedTuple):
    geometry: Element
    owner: Element  # Has the label and the group: the shape's track, or else the shape itself.


def parse_cvat(path: Path, root: Element) -> ParsedAnnotations:
    """Parse `root`, the `<annotations>` element of the CVAT file at `path`."""
    records = [_parse_image(path, image) for image in root.findall("image")]
    records += _parse_video_frames(path, root)
    subset_splits = infer_sibling_splits({record.directory_name for record in records})
    for record in records:
        record.splits = to_split_set(subset_splits.get(record.directory_name))
    parsed = ParsedAnnotations(
        records=records,
        classes=[name.text or "" for name in root.findall("meta/*/labels/label/name")],
        file_splits=to_split_set(parse_split_name(root.findtext("meta/*/subset") or "")),
    )
    skipped_count = sum(
        _is_visible(element) for tag in BOXLESS_TAGS for element in root.findall(f"*/{tag}")
    )
    parsed.warn_skipped_shapes(path, skipped_count, "points, cuboids or skeletons")
    if root.find("track") is not None and root.findtext("meta/*/mode") == "annotation":
        parsed.warnings.append(
            f"{path}: a task of images was exported for video, which drops their names; export "
            "it as CVAT for images"
        )
    return parsed


def _is_visible(element: Element) -> bool:
    return not parse_boolean(element.get("outside"))


def _parse_image(path: Path, image: Element) -> ImageRecord:
    image_name = get_attribute(image, "name")
    with wrap_parse_errors(path, f"image {image_name}"):
        return ImageRecord(
            image_name=image_name,
            label_path=path,
            annotations=_parse_shapes([_ShapeElement(element, element) for element in image]),
            declared_size=(
                parse_number_attribute(image, "width", 0),
                parse_number_attribute(image, "height", 0),
            ),
            directory_name=image.get("subset", ""),
        )


def _parse_video_frames(path: Path, root: Element) -> Iterator[ImageRecord]:
    """Yield a record for each video frame that has a visible shape.

    CVAT ends every track with an `outside` shape on the next frame, which may never have been
    labeled and so is not background. Frame numbers include the task's start frame and step, as
    the image file names do.
    """
    shapes_by_frame: dict[tuple[str, int], list[_ShapeElement]] = defaultdict(list)
    for track in root.findall("track"):
        for element in filter(_is_visible, track.findall("*[@frame]")):
            frame_index = parse_integer(element.get("frame"), f"attribute frame of <{element.tag}>")
            shapes_by_frame[track.get("subset", ""), frame_index].append(
                _ShapeElement(element, track)
            )
    # Each task of a project has its own frame size.
    sizes_by_task = {
        task.findtext("id"): (parse_number_child(size, "width"), parse_number_child(size, "height"))
        for task in root.findall("meta//task")
        if (size := task.find("original_size")) is not None
    }
    for (subset, frame_index), shapes in sorted(shapes_by_frame.items()):
        with wrap_parse_errors(path, f"frame {frame_index}"):
            task_id, *other_task_ids = {shape.owner.get("task_id") for shape in shapes}
            if other_task_ids:
                raise MalformedDataError(
                    "its tracks have more than one task_id",
                    "export each task by itself, or the project as CVAT for images",
                )
            annotations = _parse_shapes(shapes)
        yield ImageRecord(
            image_name=f"frame_{frame_index:06}.png",
            label_path=path,
            annotations=annotations,
            declared_size=sizes_by_task.get(task_id or root.findtext("meta/task/id")),
            directory_name=subset,
        )


def _parse_shapes(shapes: list[_ShapeElement]) -> list[Annotation] | None:
    """Return an image's annotations, or None if it has only shapes without a bounding box."""
    grouped_shapes = []
    for geometry, owner in shapes:
        box = _parse_bounding_box(geometry) if _is_visible(geometry) else None
        if box is None:
            continue
        attributes = {
            attribute.get("name", ""): attribute.text
            for parent in (owner, geometry)
            for attribute in parent.findall("attribute")
        }
        group_id = owner.get("group_id", NO_GROUP_ID)
        grouped_shapes.append(
            GroupedShape(
                Annotation(owner.get("label", ""), box, is_ignored=has_ignore_flag(attributes)),
                group_id=None if group_id == NO_GROUP_ID else group_id,
                is_rectangle=geometry.tag == "box",
            )
        )
    if not grouped_shapes and any(shape.geometry.tag in BOXLESS_TAGS for shape in shapes):
        return None
    return merge_grouped_shapes(grouped_shapes)


def _parse_bounding_box(element: Element) -> Box | None:
    """Return the box around a shape, or None if its type has none."""

    def parse_pair(x_name: str, y_name: str) -> tuple[float, float]:
        return parse_number_attribute(element, x_name), parse_number_attribute(element, y_name)

    degrees = parse_number_attribute(element, "rotation", 0)
    match element.tag:
        case "box":
            box = compute_bounding_box((parse_pair("xtl", "ytl"), parse_pair("xbr", "ybr")))
            return rotate_about_center(box, degrees)
        case "ellipse":
            return compute_ellipse_bounds(parse_pair("cx", "cy"), parse_pair("rx", "ry"), degrees)
        case "polygon" | "polyline":
            points = get_attribute(element, "points").split(";")
            field_name = f"a point of <{element.tag}>"
            return compute_bounding_box(
                parse_point(point.split(","), field_name) for point in points
            )
        case "mask":
            return xywh_to_box(*parse_pair("left", "top"), *parse_pair("width", "height"))
        case _:
            return None
