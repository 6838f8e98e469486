"""COCO: one JSON file of images, categories and annotations with [left, top, width, height].

IDs and names may have any JSON type, and are compared as strings: real files mix 1 and "1".
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from fewparts.datasets.annotations import (
    Annotation,
    Box,
    ImagePosition,
    ImageRecord,
    ParsedAnnotations,
    compute_bounding_box,
    parse_coordinates,
    rotate_about_center,
    xywh_to_box,
)
from fewparts.datasets.formats.rle import RleMask, compute_mask_bounds
from fewparts.datasets.ignore_flags import has_ignore_flag
from fewparts.datasets.parsing import (
    Blank,
    EmptyObject,
    MalformedDataError,
    RawNumber,
    convert_field,
    make_input_error,
    parse_number,
    wrap_parse_errors,
)
from fewparts.datasets.splits import parse_split_name, to_split_set
from fewparts.utils.text import format_count

BBOX_MODE_XYXY = 0  # Detectron2's BoxMode.XYXY_ABS.
ROTATED_BBOX_LENGTH = 5
# LVIS 0.5 has the file names of COCO 2014, but its images are distributed under those of 2017.
COCO_2014_NAME_PATTERN = re.compile(r"COCO_[a-z]+201[45]_(\d{12}\.jpg)")

type _Index = Annotated[int, msgspec.Meta(ge=0)]


class CocoCategory(msgspec.Struct):
    """An item of `categories`."""

    id: Any
    name: Any


class LabelingState(msgspec.Struct, frozen=True):
    """What `fewparts label` stores for an image in addition to its annotations."""

    finished: Any = False
    rejected: tuple[list[RawNumber], ...] = ()
    splits: frozenset[Literal["train", "valid", "test"]] = frozenset()
    position: tuple[_Index, _Index] | None = None


class LabelingProject(msgspec.Struct, frozen=True):
    """The part of what `fewparts label` stores for a project that affects how it is read."""

    channel: int | str | None = None


class CocoImage(msgspec.Struct):
    """An item of `images`. LVIS has `coco_url` instead of `file_name`, and the category lists."""

    id: Any
    file_name: Any = UNSET
    coco_url: Any = None
    width: RawNumber = None
    height: RawNumber = None
    split: Any = None
    subset: Any = None
    not_exhaustive_category_ids: list[Any] | Blank = None
    neg_category_ids: Any = UNSET
    fewparts: LabelingState = LabelingState()


class CocoSegment(msgspec.Struct, kw_only=True, gc=False):
    """One object: an item of `annotations`, or of a panoptic annotation's `segments_info`."""

    category_id: Any = UNSET  # A panoptic annotation has none of its own.
    bbox: list[RawNumber] | Blank = None
    bbox_mode: Any = None
    segmentation: Any = None  # Large, so it is validated only if there is no `bbox`.
    attributes: Any = None


class CocoAnnotation(CocoSegment, kw_only=True):
    """An item of `annotations`."""

    image_id: Any
    segments_info: list[CocoSegment] | EmptyObject | UnsetType = UNSET


class CocoFile(msgspec.Struct):
    """A COCO, COCO panoptic or LVIS file."""

    categories: list[CocoCategory]
    images: list[CocoImage]
    annotations: list[CocoAnnotation] | EmptyObject
    info: Any = None
    fewparts: LabelingProject | None = None


def parse_coco(path: Path, document: dict[str, Any]) -> ParsedAnnotations:
    """Parse `document`, the decoded JSON of the COCO file at `path`."""
    coco = msgspec.convert(document, CocoFile)
    class_names = _index_categories(coco.categories)
    records = _parse_images(path, coco, class_names)
    orphan_count = 0
    boxless_records = []  # One item for each segment that has no box.
    # Ignore flags have many spellings, so they are read from the raw objects.
    annotations = coco.annotations if isinstance(coco.annotations, list) else []
    pairs = zip(annotations, document["annotations"], strict=True)
    for index, (coco_annotation, raw_annotation) in enumerate(pairs):
        record = records.get(str(coco_annotation.image_id))
        try:
            for segment, raw_segment in _list_segments(coco_annotation, raw_annotation):
                if segment.category_id is UNSET:
                    raise MalformedDataError("category_id is missing")
                class_name = class_names.get(str(segment.category_id))
                if record is None or record.annotations is None or class_name is None:
                    orphan_count += 1
                elif annotation := _parse_segment(class_name, segment, raw_segment):
                    record.annotations.append(annotation)
                else:
                    boxless_records.append(record)
        except MalformedDataError as error:
            raise make_input_error(path, f"annotations[{index}]", error) from error
    for record in boxless_records:
        # An image whose only objects have no box is unlabeled, not background.
        record.annotations = record.annotations or None

    parsed = ParsedAnnotations(records=list(records.values()), classes=list(class_names.values()))
    if coco.fewparts:
        parsed.is_labeling_project = True
        parsed.channel = coco.fewparts.channel
    parsed.warn_skipped_shapes(path, len(boxless_records), "with no bbox or segmentation")
    if orphan_count:
        parsed.warnings.append(
            f"{path}: skipped {format_count(orphan_count, 'annotation')} whose image or category "
            "is not listed"
        )
    if any(image.neg_category_ids is not UNSET for image in coco.images):
        parsed.warnings.append(
            f"{path}: neg_category_ids is not used, so a class with no box on an image counts as "
            "absent from it"
        )
    return parsed


def _index_categories(categories: list[CocoCategory]) -> dict[str, str]:
    """Return the class names by category ID."""
    class_names: dict[str, str] = {}
    for category in categories:
        if category.name is None:
            raise MalformedDataError(f"the category with the id {category.id} has a null name")
        class_name = str(category.name)
        if class_names.setdefault(str(category.id), class_name) != class_name:
            raise MalformedDataError(f"two categories have the id {category.id}")
    return class_names


def _parse_images(
    path: Path, coco: CocoFile, class_names: dict[str, str]
) -> dict[str, ImageRecord]:
    """Return the image records by image ID."""
    image_directory = coco.info.get("image_folder") if isinstance(coco.info, dict) else None
    base_directories: tuple[Path, ...] = ()
    if isinstance(image_directory, str):
        base_directories = (path.parent / image_directory, path.parent)
    # CVAT and COCO put the images of instances_NAME.json in a directory NAME.
    directory_name = path.stem.removeprefix("instances_")
    # In a labeling project that has an export's splits, the images added since are for training.
    has_project_splits = any(image.fewparts.splits for image in coco.images)
    records = {}
    for index, image in enumerate(coco.images):
        with wrap_parse_errors(path, f"images[{index}]"):
            if str(image.id) in records:
                raise MalformedDataError(f"two images have the id {image.id}")
            image_name = image.file_name or image.coco_url or image.file_name
            if image_name is UNSET:
                raise MalformedDataError("file_name is missing")
            width = parse_number(image.width or 0, "width")
            height = parse_number(image.height or 0, "height")
            splits = to_split_set(parse_split_name(str(image.split or image.subset or "")))
            if has_project_splits:
                splits = image.fewparts.splits or to_split_set("train")
            records[str(image.id)] = ImageRecord(
                image_name=str(image_name),
                label_path=path,
                annotations=_parse_image_regions(image, width, height, class_names),
                aliases=tuple(COCO_2014_NAME_PATTERN.findall(str(image_name))),
                declared_size=(width, height),
                is_negative=bool(image.fewparts.finished),
                splits=splits,
                base_directories=base_directories,
                directory_name=directory_name,
                position=image.fewparts.position and ImagePosition(*image.fewparts.position),
            )
    return records


def _parse_image_regions(
    image: CocoImage, width: float, height: float, class_names: dict[str, str]
) -> list[Annotation]:
    """Return the ignore regions and rejected suggestions that the image item itself defines."""
    annotations = []
    # LVIS lists the classes that are only partly labeled. They are ignored in the whole image.
    for category_id in map(str, image.not_exhaustive_category_ids or ()):
        if category_id not in class_names:
            raise MalformedDataError(f"not_exhaustive_category_ids has unknown id {category_id}")
        box = xywh_to_box(0, 0, width, height)
        annotations.append(Annotation(class_names[category_id], box, is_ignored=True))
    for bbox in image.fewparts.rejected:
        box = xywh_to_box(*parse_coordinates(bbox, 4, "fewparts.rejected"))
        annotations.append(Annotation("", box, is_rejected=True))
    return annotations


def _list_segments(
    annotation: CocoAnnotation, raw_annotation: dict[str, Any]
) -> list[tuple[CocoSegment, dict[str, Any]]]:
    """Return each object of an annotation with its raw JSON. Panoptic annotations nest several."""
    if annotation.segments_info is UNSET:
        return [(annotation, raw_annotation)]
    if not isinstance(annotation.segments_info, list):
        return []
    return list(zip(annotation.segments_info, raw_annotation["segments_info"], strict=True))


def _parse_segment(
    class_name: str, segment: CocoSegment, raw_segment: dict[str, Any]
) -> Annotation | None:
    """Return the annotation of one object, or None if it has no `bbox` and no `segmentation`."""
    fields = raw_segment
    has_attributes = isinstance(segment.attributes, dict)
    if has_attributes:
        # CVAT sets `iscrowd` to mean that the segmentation is a mask. Only CVAT writes `occluded`.
        if isinstance(segment.segmentation, dict) and "occluded" in segment.attributes:
            fields = fields | {"iscrowd": 0}
        fields = fields | segment.attributes

    box: Box | None
    if isinstance(segment.bbox, list) and segment.bbox:
        if len(segment.bbox) == ROTATED_BBOX_LENGTH:
            raise MalformedDataError(
                "bbox has an angle, whose pivot is unknown", "write it as a polygon"
            )
        coordinates = parse_coordinates(segment.bbox, 4, "bbox")
        if segment.bbox_mode == BBOX_MODE_XYXY:
            x1, y1, x2, y2 = coordinates
            box = compute_bounding_box(((x1, y1), (x2, y2)))
        else:
            box = xywh_to_box(*coordinates)
            # CVAT writes a rotated box as the unrotated `bbox` and an angle. The `bbox` of a
            # segmentation already includes the rotation.
            rotation = fields.get("rotation")
            if rotation and not (has_attributes and segment.segmentation):
                box = rotate_about_center(box, parse_number(rotation, "rotation"))
    else:
        box = _compute_segmentation_bounds(segment.segmentation)
    return None if box is None else Annotation(class_name, box, has_ignore_flag(fields))


def _compute_segmentation_bounds(segmentation: object) -> Box | None:
    """Return the box around an RLE mask, a polygon or a list of polygons; None if it is empty."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return compute_mask_bounds(convert_field(segmentation, RleMask, "segmentation"))
    if isinstance(segmentation, list) and not isinstance(segmentation[0], list):
        segmentation = [segmentation]
    polygons = convert_field(segmentation, list[list[Any]], "segmentation")
    coordinates = [parse_number(value, "segmentation") for polygon in polygons for value in polygon]
    if len(coordinates) % 2:
        raise MalformedDataError(
            f"segmentation must have x, y pairs, got {len(coordinates)} values"
        )
    if not coordinates:
        return None
    return compute_bounding_box(zip(coordinates[::2], coordinates[1::2], strict=True))
