"""Label Studio's JSON export: a list of tasks, with coordinates in percent of the image size.

`image_rotation` only rotates the editor's view: coordinates refer to the unrotated image.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
from msgspec import UNSET, UnsetType

from fewparts.datasets.annotations import (
    DEFAULT_CLASS,
    Annotation,
    Box,
    ImageRecord,
    ImageSize,
    ParsedAnnotations,
    Point,
    compute_bounding_box,
    compute_ellipse_bounds,
    compute_rotated_bounds,
    parse_point,
)
from fewparts.datasets.ignore_flags import is_ignore_flag
from fewparts.datasets.parsing import (
    Blank,
    EmptyObject,
    MalformedDataError,
    RawNumber,
    Scalar,
    convert_field,
    parse_integer,
    parse_number,
    wrap_parse_errors,
)
from fewparts.datasets.splits import parse_split_name, to_split_set
from fewparts.images.reading import is_image_file
from fewparts.utils.text import format_count, format_truncated_list

# A value with one of these keys is drawn on the image. Any other describes the whole image.
GEOMETRY_KEYS = frozenset(("x", "points", "rle", "vertices", "imageDataURL"))


class Submission(msgspec.Struct):
    """One user's annotation of a task."""

    result: Any = None  # A list of `Result`, validated only for the submission that is used.
    was_cancelled: Any = False
    skipped: Any = False
    ground_truth: Any = False
    updated_at: Any = None


class Task(msgspec.Struct):
    """An item of the export. Old versions write `completions` instead of `annotations`."""

    data: dict[str, Any]
    annotations: list[Submission] | Blank = None
    completions: list[Submission] | Blank = None
    predictions: Any = None


class Result(msgspec.Struct):
    """A region's geometry, its label or its choices. The results of one region share an `id`."""

    id: Scalar | UnsetType = UNSET
    from_name: Any = None
    to_name: Scalar = None
    source: Any = None
    item_index: Scalar = None
    original_width: RawNumber = None
    original_height: RawNumber = None
    value: dict[str, Any] = {}


class ChoicesValue(msgspec.Struct):
    """The `value` of a Choices or Taxonomy control. A taxonomy item is a path from the root."""

    choices: list[Any] | str | EmptyObject | None = None
    taxonomy: tuple[Annotated[list[Any], msgspec.Meta(min_length=1)], ...] | Blank = None


class GeometryValue(msgspec.Struct):
    """The `value` of a polygon, an ellipse or a rectangle."""

    x: RawNumber = None
    y: RawNumber = None
    width: RawNumber = None
    height: RawNumber = UNSET
    radius_x: RawNumber = msgspec.field(name="radiusX", default=UNSET)
    radius_y: RawNumber = msgspec.field(name="radiusY", default=None)
    rotation: RawNumber = None
    points: Annotated[list[list[RawNumber]], msgspec.Meta(min_length=1)] | UnsetType = UNSET


class _ImageSlot(NamedTuple):
    """Identifies one image of a task."""

    data_key: str
    item_index: int  # In the list under `data_key`; 0 if that is a single image.


@dataclass
class _Region:
    """The merged results that share an ID."""

    value: dict[str, Any] = field(default_factory=dict)
    image_size: ImageSize | None = None
    choices_by_control: dict[str, list[str]] = field(default_factory=dict)

    @property
    def choices(self) -> list[str]:
        return [choice for choices in self.choices_by_control.values() for choice in choices]


def parse_label_studio(path: Path, document: list[Any]) -> ParsedAnnotations:
    """Parse `document`, the decoded list of tasks in the Label Studio export at `path`."""
    tasks = msgspec.convert(document, list[Task])
    regions_by_task = []
    for task_number, task in enumerate(tasks, 1):
        with wrap_parse_errors(path, f"task {task_number}"):
            regions_by_task.append(_collect_regions(task))
    # An image under a key that no task draws on, such as a thumbnail, is not background.
    annotated_keys = {slot.data_key for regions in regions_by_task for slot in regions or ()}

    parsed = ParsedAnnotations()
    skipped_count = 0
    unused_keys: set[str] = set()
    for task_number, (task, regions) in enumerate(zip(tasks, regions_by_task, strict=True), 1):
        with wrap_parse_errors(path, f"task {task_number}"):
            image_keys = _find_image_keys(task.data)
            used_keys = [key for key in task.data if key in annotated_keys] or image_keys[:1]
            unused_keys.update(
                key for key in image_keys if key not in used_keys and _names_image(task.data[key])
            )
            split = parse_split_name(str(task.data.get("split") or task.data.get("subset") or ""))
            for key in used_keys:
                for item_index, image_name in enumerate(_parse_file_names(task.data[key])):
                    record = ImageRecord(
                        image_name=image_name,
                        label_path=path,
                        annotations=None,
                        is_normalized=True,
                        splits=to_split_set(split),
                    )
                    if regions is not None:
                        image_regions = regions.get(_ImageSlot(key, item_index), [])
                        _set_annotations(record, image_regions)
                        skipped_count += len(image_regions) - len(record.annotations or ())
                    parsed.records.append(record)
    parsed.warn_skipped_shapes(path, skipped_count, "points or brush strokes")
    parsed.warnings += _describe_unused_content(path, tasks, unused_keys)
    return parsed


def _describe_unused_content(path: Path, tasks: list[Task], unused_keys: set[str]) -> list[str]:
    warnings = []
    if multiple_count := sum(len(_list_submissions(task)) > 1 for task in tasks):
        warnings.append(
            f"{path}: several annotations on {format_count(multiple_count, 'image')}; using the "
            "one marked as ground truth, else the newest"
        )
    if predicted_tasks := [
        task for task in tasks if task.predictions and not _list_submissions(task)
    ]:
        warnings.append(
            f"{path}: only predictions on {format_count(len(predicted_tasks), 'task')}; submit "
            "them to use them"
        )
    if unused_keys:
        warnings.append(
            f"{path}: nothing is drawn on the images under "
            f"{format_truncated_list(sorted(unused_keys))}, left out"
        )
    return warnings


def _list_submissions(task: Task) -> list[Submission]:
    """Return the submissions of `task` that were not canceled or skipped."""
    submissions = task.annotations or task.completions
    if not isinstance(submissions, list):
        return []
    return [
        submission
        for submission in submissions
        if not (submission.was_cancelled or submission.skipped)
    ]


def _select_submission(submissions: list[Submission]) -> Submission:
    """Return the ground truth if there is one, else the newest; the last one on a tie."""

    def get_priority(submission: Submission) -> tuple[bool, str, float]:
        is_ground_truth = bool(submission.ground_truth)
        updated_at = submission.updated_at or 0
        if isinstance(updated_at, str):  # ISO 8601, which sorts as text.
            return is_ground_truth, updated_at, 0
        return is_ground_truth, "", parse_number(updated_at, "updated_at")

    return max(reversed(submissions), key=get_priority)


def _parse_file_names(value: object) -> list[str]:
    """Return the file paths in a value of `data`, which is a URL or a list of URLs.

    Local storage serves a file as /data/local-files/?d=PATH.
    """
    values = value if isinstance(value, list) else [value]
    try:
        urls = [urlsplit(url) for url in values if isinstance(url, str)]
    except ValueError as error:
        raise MalformedDataError(f"data has an invalid URL ({error})") from error
    return [parse_qs(url.query).get("d", [unquote(url.path)])[0] for url in urls]


def _names_image(value: object) -> bool:
    return is_image_file(Path(_parse_file_names(value)[0]))


def _find_image_keys(data: dict[str, Any]) -> list[str]:
    """Return the keys whose value has an image suffix, else the first key with any string.

    The fallback exists because an image's URL does not need a suffix.
    """
    string_keys = [key for key, value in data.items() if _parse_file_names(value)]
    if not string_keys:
        raise MalformedDataError("data names no image")
    return [key for key in string_keys if _names_image(data[key])] or string_keys[:1]


def _collect_regions(task: Task) -> dict[_ImageSlot, list[_Region]] | None:
    """Return the regions on each image of `task`, or None if it has no submission."""
    submissions = _list_submissions(task)
    if not submissions:
        return None
    image_keys = _find_image_keys(task.data)
    results = convert_field(
        _select_submission(submissions).result, list[Result] | EmptyObject, "result"
    )
    results_by_region: dict[object, list[Result]] = defaultdict(list)
    for index, result in enumerate(results):
        region_id = index if result.id is UNSET else result.id
        results_by_region[region_id, result.to_name, result.item_index].append(result)
    regions = defaultdict(list)
    for region_results in results_by_region.values():
        region = _merge_results(region_results)
        if "sequence" in region.value:
            raise MalformedDataError("it has a video's sequence", "label its frames as images")
        if region.value.keys() & GEOMETRY_KEYS:
            regions[_find_image_slot(task.data, image_keys, region_results[0])].append(region)
    return regions


def _merge_results(results: list[Result]) -> _Region:
    region = _Region()
    for result in results:
        region.value |= result.value
        if result.original_width:
            region.image_size = (
                parse_number(result.original_width, "original_width"),
                parse_number(result.original_height, "original_height"),
            )
        value = convert_field(result.value, ChoicesValue, "value")
        if choices := value.choices or [
            taxonomy_path[-1] for taxonomy_path in value.taxonomy or ()
        ]:
            region.choices_by_control[str(result.from_name)] = list(map(str, choices))
    return region


def _find_image_slot(data: dict[str, Any], image_keys: list[str], result: Result) -> _ImageSlot:
    """Return the image that `result` is drawn on.

    `to_name` is the name of an <Image> tag, which may differ from the image's key in `data`.
    """
    to_name = "" if result.to_name is None else str(result.to_name)
    named_keys = [key for key in image_keys if key in (to_name, str(result.source).lstrip("$"))]
    data_key, *other_keys = named_keys[:1] or image_keys
    if other_keys:
        raise MalformedDataError(
            f"to_name is {to_name!r}, which is none of the images "
            f"{format_truncated_list(image_keys)}",
            "rename it to the key of its image",
        )
    item_index = parse_integer(result.item_index or 0, "item_index")
    if not 0 <= item_index < len(_parse_file_names(data[data_key])):
        raise MalformedDataError(f"item_index {item_index} is out of range for data.{data_key}")
    return _ImageSlot(data_key, item_index)


def _set_annotations(record: ImageRecord, regions: list[_Region]) -> None:
    """Set the size and the normalized annotations of `record` from the regions on its image."""
    record.declared_size = next(
        (region.image_size for region in regions if region.image_size), None
    )
    width, height = record.declared_size or (1, 1)
    annotations = []
    for region in regions:
        geometry = convert_field(region.value, GeometryValue, "value")
        if geometry.rotation and not record.declared_size:
            raise MalformedDataError("original_width is missing, and a rotated region needs it")
        box = _compute_pixel_bounds(geometry, width, height)
        if box is None:
            continue
        if width == 0 or height == 0:
            raise MalformedDataError("original_width and original_height must not be 0")
        x1, y1, x2, y2 = box
        annotations.append(
            Annotation(
                _get_class_name(region),
                compute_bounding_box(((x1 / width, y1 / height), (x2 / width, y2 / height))),
                is_ignored=any(map(is_ignore_flag, region.choices)),
            )
        )
    # An image whose only regions have no box is unlabeled, not background.
    record.annotations = None if regions and not annotations else annotations


def _get_class_name(region: _Region) -> str:
    """Return the region's label, else its one choice that is not an ignore flag."""
    for key, value in region.value.items():
        if key.endswith("labels") and value:
            labels = convert_field(value, list[Any] | str, key)
            if len(labels) > 1:
                raise MalformedDataError(
                    f"a region has the labels {format_truncated_list(labels)}", "keep one"
                )
            return str(labels[0])
    choices = [choice for choice in region.choices if not is_ignore_flag(choice)]
    if len(choices) > 1:
        raise MalformedDataError(
            f"a region has no label and the choices {format_truncated_list(choices)}, so its "
            "class is ambiguous",
            f"keep one choice under {format_truncated_list(list(region.choices_by_control))}, or "
            "use RectangleLabels",
        )
    return choices[0] if choices else DEFAULT_CLASS


def _compute_pixel_bounds(geometry: GeometryValue, width: float, height: float) -> Box | None:
    """Return a region's bounding box in pixels, or None for a point or a brush stroke.

    Rotation preserves lengths only in pixels, not in percent of a non-square image.
    """

    def to_pixels(percentages: list[Any], field_name: str) -> Point:
        x, y = parse_point(percentages, field_name)
        return x * width / 100, y * height / 100

    if geometry.points is not UNSET:
        return compute_bounding_box(to_pixels(point, "points") for point in geometry.points)
    if geometry.radius_x is UNSET and geometry.height is UNSET:
        return None
    degrees = parse_number(geometry.rotation or 0, "rotation")
    x, y = to_pixels([geometry.x, geometry.y], "x or y")
    if geometry.radius_x is not UNSET:  # (x, y) is the ellipse's center.
        radii = to_pixels([geometry.radius_x, geometry.radius_y], "radiusX or radiusY")
        return compute_ellipse_bounds((x, y), radii, degrees)
    # A rectangle rotates about its top left corner, (x, y).
    box_width, box_height = to_pixels([geometry.width, geometry.height], "width or height")
    return compute_rotated_bounds((x, y, x + box_width, y + box_height), (x, y), degrees)
