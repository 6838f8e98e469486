"""What the format readers return: annotations as written, before any image is opened."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fewparts.datasets.parsing import MalformedDataError, parse_number
from fewparts.kernels.arrays import Array
from fewparts.utils.text import format_count

DEFAULT_CLASS = "object"  # The class of a box for which the label file names none.

type Point = tuple[float, float]
type Box = tuple[float, float, float, float]  # x1, y1, x2, y2
type ImageSize = tuple[float, float]  # width, height

EMPTY_BOX: Box = (0, 0, 0, 0)  # The dataset builder skips and counts boxes with no area.


def compute_bounding_box(points: Iterable[Point]) -> Box:
    """Return the box around one or more points, or `EMPTY_BOX` if a coordinate is not finite."""
    xs, ys = zip(*points, strict=True)
    if not math.isfinite(sum(xs + ys)):
        return EMPTY_BOX
    return min(xs), min(ys), max(xs), max(ys)


def xywh_to_box(x: float, y: float, width: float, height: float) -> Box:
    """Return the box with a corner at (`x`, `y`). `width` and `height` may be negative."""
    # Equal to `compute_bounding_box` of the two corners. This runs once for each COCO annotation.
    x2 = x + width
    y2 = y + height
    if not math.isfinite(x + x2 + y + y2):
        return EMPTY_BOX
    return min(x, x2), min(y, y2), max(x, x2), max(y, y2)


def compute_rotated_bounds(
    box: Box, pivot: Point, degrees: float, *, is_ellipse: bool = False
) -> Box:
    """Return the axis-aligned bounds of `box` after a clockwise rotation about `pivot`.

    If `is_ellipse` is true, the shape that is rotated is the ellipse inscribed in `box`.
    """
    if math.isinf(degrees):
        raise MalformedDataError(f"rotation must be finite, got {degrees}")
    x1, y1, x2, y2 = box
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    offset_x = (x1 + x2) / 2 - pivot[0]
    offset_y = (y1 + y2) / 2 - pivot[1]
    center_x = pivot[0] + offset_x * cos - offset_y * sin
    center_y = pivot[1] + offset_x * sin + offset_y * cos
    half_width = (x2 - x1) / 2
    half_height = (y2 - y1) / 2
    if is_ellipse:
        radius_x = math.hypot(half_width * cos, half_height * sin)
        radius_y = math.hypot(half_width * sin, half_height * cos)
    else:
        radius_x = abs(half_width * cos) + abs(half_height * sin)
        radius_y = abs(half_width * sin) + abs(half_height * cos)
    return compute_bounding_box(
        ((center_x - radius_x, center_y - radius_y), (center_x + radius_x, center_y + radius_y))
    )


def compute_ellipse_bounds(center: Point, radii: Point, degrees: float) -> Box:
    """Return the axis-aligned bounds of an ellipse that is rotated clockwise about its center."""
    x, y = center
    radius_x, radius_y = radii
    box = (x - radius_x, y - radius_y, x + radius_x, y + radius_y)
    return compute_rotated_bounds(box, center, degrees, is_ellipse=True)


def rotate_about_center(box: Box, degrees: float) -> Box:
    """Return the bounds of `box` after a clockwise rotation about its center, as CVAT defines."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    return compute_rotated_bounds(box, ((x1 + x2) / 2, (y1 + y2) / 2), degrees)


def parse_coordinates(values: Sequence[object], count: int, field_name: str) -> list[float]:
    """Return `values` as floats, after checking that there are exactly `count` of them."""
    if len(values) != count:
        raise MalformedDataError(f"{field_name} must have {count} values, got {len(values)}")
    return [parse_number(value, field_name) for value in values]


def parse_point(values: Sequence[object], field_name: str) -> Point:
    """Return an (x, y) pair as floats."""
    x, y = parse_coordinates(values, 2, field_name)
    return x, y


class ImagePosition(NamedTuple):
    """Which image of a file is meant: its series and its time point, both counted from 0."""

    series_index: int = 0
    frame_index: int = 0

    @property
    def name_suffix(self) -> str:
        """What follows the path in the image's name, such as `#2@15`. The first image has none."""
        series_suffix = f"#{self.series_index + 1}" if self.series_index else ""
        return series_suffix + (f"@{self.frame_index + 1}" if self.frame_index else "")


FIRST_IMAGE = ImagePosition()


class Annotation(NamedTuple):
    """One labeled shape, reduced to its axis-aligned bounding box.

    Attributes:
        class_name: The class as the label file spells it.
        box: In pixels, or in fractions of the image size if the record `is_normalized`.
        is_ignored: Whether the box is an ignore region, which is neither object nor background.
        is_rejected: Whether the box is a suggestion that a user rejected, and so is background.
    """

    class_name: str
    box: Box
    is_ignored: bool = False
    is_rejected: bool = False


class GroupedShape(NamedTuple):
    """An annotation that may be one of several pieces of an object."""

    annotation: Annotation
    group_id: str | None
    is_rectangle: bool


def merge_grouped_shapes(shapes: Sequence[GroupedShape]) -> list[Annotation]:
    """Merge the outlines that share a class and a group into one annotation.

    Rectangles are never merged. A rectangle replaces the outlines of its class and group.
    """
    groups_with_rectangle = {
        (shape.annotation.class_name, shape.group_id) for shape in shapes if shape.is_rectangle
    }
    merged: dict[Hashable, Annotation] = {}
    for index, shape in enumerate(shapes):
        annotation = shape.annotation
        group_key = (annotation.class_name, shape.group_id)
        if shape.is_rectangle or shape.group_id is None:
            merged[index] = annotation
        elif group_key not in groups_with_rectangle:
            previous = merged.get(group_key, annotation)
            corners = annotation.box[:2], annotation.box[2:], previous.box[:2], previous.box[2:]
            merged[group_key] = Annotation(
                annotation.class_name,
                compute_bounding_box(corners),
                is_ignored=annotation.is_ignored or previous.is_ignored,
            )
    return list(merged.values())


@dataclass(kw_only=True)
class ImageRecord:
    """One image as a label file describes it.

    Attributes:
        image_name: The image's path as written, which may be a path on another machine.
        label_path: The label file.
        annotations: None if the image is unlabeled; empty if it is labeled and has no objects.
        declared_size: The (width, height) that the coordinates assume. Zero means unknown.
        is_normalized: Whether coordinates are fractions of the image size instead of pixels.
        splits: A subset of `train`, `valid` and `test`; an image may be in several.
        aliases: Other names to search for if `image_name` is not found.
        is_negative: Whether the image is explicitly listed as background.
        may_be_calibrated: Whether the coordinates may be in the unit of the image's calibration.
        base_directories: What `image_name` may be relative to. By default, the label file's
            directory.
        directory_name: The name of the image's directory, to choose among files of one name.
        position: The image, in a file that has several series or time points.
        load_embedded_image: Decodes the copy of the image that the label file contains, if any.
    """

    image_name: str
    label_path: Path
    annotations: list[Annotation] | None
    declared_size: ImageSize | None = None
    is_normalized: bool = False
    splits: frozenset[str] = frozenset()
    aliases: tuple[str, ...] = ()
    is_negative: bool = False
    may_be_calibrated: bool = False
    base_directories: tuple[Path, ...] = ()
    directory_name: str = ""
    position: ImagePosition | None = None
    load_embedded_image: Callable[[], Array] | None = None


@dataclass(kw_only=True)
class ParsedAnnotations:
    """The contents of one label file, or of all label files in an export.

    Attributes:
        records: One for each image that the files list.
        classes: The class names in the order in which the files declare them.
        warnings: One-line messages about content that was skipped or is ambiguous.
        file_splits: The split that the file declares for all of its images. It applies only if
            another file of the export declares a different one.
        root_directory: The export's directory, if a configuration file defines it.
        excluded_paths: Label files that the configuration assigns to no split.
        auxiliary_paths: The configuration files and image lists that were read.
        is_labeling_project: Whether `fewparts label` wrote the file.
        channel: The channel on which the labels were drawn, if the file states it.
    """

    records: list[ImageRecord] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    file_splits: frozenset[str] = frozenset()
    root_directory: Path | None = None
    excluded_paths: list[Path] = field(default_factory=list)
    auxiliary_paths: list[Path] = field(default_factory=list)
    is_labeling_project: bool = False
    channel: int | str | None = None

    def extend(self, other: ParsedAnnotations) -> None:
        """Append the records, classes, warnings and paths of `other`."""
        self.records += other.records
        self.classes += other.classes
        self.warnings += other.warnings
        self.excluded_paths += other.excluded_paths
        self.auxiliary_paths += other.auxiliary_paths
        self.is_labeling_project |= other.is_labeling_project
        self.channel = self.channel or other.channel

    def warn_skipped_shapes(self, path: Path, shape_count: int, description: str) -> None:
        """Add a warning that `shape_count` shapes have no bounding box, unless it is zero."""
        if shape_count:
            self.warnings.append(
                f"{path}: skipped {format_count(shape_count, 'shape')} ({description}); an image "
                "with no other shape is excluded"
            )
