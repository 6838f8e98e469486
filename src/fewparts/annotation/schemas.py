"""The records of a labeling project, and the validation of their values.

msgspec checks types when a request or a project file is decoded. The functions here check what
depends on context, such as the image size, and raise `InputError` with a message for the user.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec
import numpy as np

from fewparts.datasets.annotations import ImagePosition
from fewparts.datasets.types import AnnotatedImage
from fewparts.errors import InputError
from fewparts.images.reading import ImageLike
from fewparts.kernels.arrays import Array

# The class ID of an ignore region, which is neither an object nor background.
IGNORE_CLASS_ID = 0
# The revision of annotations that were read from another label file and not edited since.
IMPORTED_REVISION = "imported"
MAX_BOXES_PER_IMAGE = 50_000
MAX_NAME_LENGTH = 100
_MAX_SCENE_COORDINATE = 1e9

type BoxXYXY = tuple[float, float, float, float]
type ImageSize = tuple[int, int]  # (width, height) in pixels.
# How a box was created: drawn by the user, suggested and accepted unchanged, suggested and then
# edited, predicted at the user's click, or read from another label file.
type BoxOrigin = Literal["drawn", "accepted", "corrected", "clicked", "imported"]
type ShapeType = Literal["line", "zone", "ground"]
# With "auto", the scene file names no anchor, so the defaults of `fewparts count` apply.
type Anchor = Literal["auto", "centre", "feet"]
type Split = Literal["train", "valid", "test"]

_POINT_COUNT_RANGES: dict[ShapeType, tuple[int, int]] = {
    "line": (2, 2),
    "zone": (3, 200),
    "ground": (1, 1),
}


class BoxAnnotation(msgspec.Struct, frozen=True, omit_defaults=True):
    """An object or an ignore region, in image pixels.

    Attributes:
        ignored_class_id: The only class that an ignore region applies to, or None for all.
    """

    xyxy: BoxXYXY
    class_id: int
    origin: BoxOrigin
    ignored_class_id: int | None = None

    @property
    def category_id(self) -> int:
        """The class of an object or of a single-class ignore region, else `IGNORE_CLASS_ID`."""
        return self.ignored_class_id or self.class_id

    def with_category(self, class_id: int) -> BoxAnnotation:
        """Return a copy whose `category_id` is `class_id`. An ignore region remains one."""
        if self.class_id == IGNORE_CLASS_ID:
            return BoxAnnotation(self.xyxy, IGNORE_CLASS_ID, self.origin, class_id or None)
        return BoxAnnotation(self.xyxy, class_id, self.origin)


class ImageAnnotations(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that the user has marked on one image.

    Attributes:
        size: The image size that the coordinates refer to.
        boxes: Objects and ignore regions.
        rejected_boxes: Suggestions that the user deleted. Training treats them as background.
        is_finished: Whether every object is labeled. Only finished images are trained on.
        revision: A token that changes with every edit, or "" before the first edit.
        splits: The image's splits in the export that it came from. An edit cannot change them.
        position: The image's series and time point, if its file has several.
    """

    size: ImageSize
    boxes: tuple[BoxAnnotation, ...] = ()
    rejected_boxes: tuple[BoxXYXY, ...] = ()
    is_finished: bool = False
    revision: str = ""
    splits: tuple[Split, ...] = ()
    position: ImagePosition | None = None

    def get_file_name(self, image_name: str) -> str:
        """Return the relative path of the file, given the name of the annotated image."""
        return image_name.removesuffix(self.position.name_suffix) if self.position else image_name

    @property
    def is_held_out(self) -> bool:
        """Whether the image is only in a validation or test split, which Finish does not use."""
        return bool(self.splits) and "train" not in self.splits

    @property
    def has_labels(self) -> bool:
        """Whether the image is finished, or has a box or a rejected suggestion."""
        return self.is_finished or bool(self.boxes or self.rejected_boxes)

    @property
    def objects(self) -> list[BoxAnnotation]:
        """The boxes that are not ignore regions."""
        return [box for box in self.boxes if box.class_id != IGNORE_CLASS_ID]

    def to_annotated_image(
        self, name: str, image: ImageLike, class_ids: list[int]
    ) -> AnnotatedImage:
        """Convert to a dataset record, whose class indices are positions in `class_ids`.

        Its class names are the class IDs as strings, as in the suggestion model.
        """
        objects = self.objects
        ignore_regions = [box for box in self.boxes if box.class_id == IGNORE_CLASS_ID]
        width, height = self.size
        return AnnotatedImage(
            name=name,
            image=image,
            shape=(height, width),
            boxes=to_box_array([box.xyxy for box in objects]),
            class_ids=np.array([class_ids.index(box.class_id) for box in objects], np.int64),
            ignore_regions=to_box_array([box.xyxy for box in ignore_regions]),
            ignore_region_classes=tuple(
                str(box.ignored_class_id) if box.ignored_class_id else None
                for box in ignore_regions
            ),
            is_negative=True,
            rejected_boxes=to_box_array(self.rejected_boxes),
        )


class SceneShape(msgspec.Struct, frozen=True, kw_only=True):
    """A counting line, a zone or a ground point. The JSON keys are part of the project file.

    Attributes:
        points: Vertices in image pixels.
        world_meters: A ground point's (east, north) position. None until the user enters it.
    """

    shape_type: ShapeType = msgspec.field(name="kind")
    name: str = msgspec.field(name="name")
    points: tuple[tuple[float, float], ...] = msgspec.field(name="points")
    world_meters: tuple[float | None, float | None] = msgspec.field(name="metres")


class SceneDraft(msgspec.Struct, frozen=True, kw_only=True):
    """A scene that may still be incomplete. The JSON keys are part of the project file.

    Attributes:
        size: The image size that the points refer to. If None, they are never scaled.
    """

    shapes: tuple[SceneShape, ...] = msgspec.field(name="shapes")
    anchor: Anchor = msgspec.field(name="anchor")
    revision: str = msgspec.field(name="revision")
    size: ImageSize | None = msgspec.field(name="size", default=None)


EMPTY_SCENE_DRAFT = SceneDraft(shapes=(), anchor="auto", revision="")


@dataclass(frozen=True, eq=False, kw_only=True)
class ProjectState:
    """An immutable snapshot of everything that the project file stores.

    Attributes:
        class_names: Names by class ID. An ID is never reused.
        merged_class_ids: For each class that was merged or removed, the ID that replaced it.
        annotations: By `PoolImage.name`. Finished images are in the order of finishing.
        scene_draft: The scene for counting.
        input_names: The inputs of all sessions so far, relative to the label file.
        imported_names: The inputs that have no labels or images left to import.
        mask_names: The image files among the inputs that are labels, and so are not offered.
        channel: The channel to read from each image file, or None for all.
        trained_digest: The digest of the labels on which the saved model was trained.
    """

    class_names: dict[int, str] = field(default_factory=dict)
    merged_class_ids: dict[int, int] = field(default_factory=dict)
    annotations: dict[str, ImageAnnotations] = field(default_factory=dict)
    scene_draft: SceneDraft = EMPTY_SCENE_DRAFT
    input_names: tuple[str, ...] = ()
    imported_names: tuple[str, ...] = ()
    mask_names: tuple[str, ...] = ()
    channel: int | str | None = None
    trained_digest: str = ""

    @property
    def class_id_map(self) -> dict[int, int]:
        """The current ID for every class ID that has ever existed."""
        current_ids = (IGNORE_CLASS_ID, *self.class_names)
        return {class_id: class_id for class_id in current_ids} | self.merged_class_ids

    @property
    def next_class_id(self) -> int:
        """The ID for a new class."""
        return max(self.class_id_map) + 1


def to_box_array(boxes: Sequence[BoxXYXY]) -> Array:
    """Return `boxes` as a float32 array of shape (box_count, 4)."""
    return np.array(boxes, np.float32).reshape(-1, 4)


def clip_and_round_box(xyxy: Sequence[float], image_size: ImageSize) -> BoxXYXY:
    """Clip a box to the image and round it to 0.01 pixels.

    Raises:
        InputError: The clipped box has no area.
    """
    width, height = image_size
    # Always a float, and never -0.0, because the label digest depends on a coordinate's text.
    x1, y1, x2, y2 = (
        round(float(min(max(coordinate, 0), limit)), 2) + 0.0
        for coordinate, limit in zip(xyxy, (width, height, width, height), strict=True)
    )
    if not (x1 < x2 and y1 < y2):
        raise InputError(
            f"box {list(xyxy)} has no area inside the {width} x {height} image; draw it again"
        )
    return x1, y1, x2, y2


def resolve_class_id(class_id: int, class_id_map: Mapping[int, int]) -> int:
    """Return the current ID of a class that may have been merged."""
    if class_id not in class_id_map:
        raise InputError(f"class ID {class_id} does not exist; use one of the project's classes")
    return class_id_map[class_id]


def normalize_annotations(
    annotations: ImageAnnotations, class_id_map: Mapping[int, int]
) -> ImageAnnotations:
    """Validate `annotations`, clip and round its boxes, and replace the IDs of merged classes."""
    check_box_count("an image", len(annotations.boxes) + len(annotations.rejected_boxes))
    check_name_length("revision", annotations.revision)
    size = annotations.size
    boxes = tuple(_normalize_box(box, size, class_id_map) for box in annotations.boxes)
    rejected_boxes = tuple(clip_and_round_box(xyxy, size) for xyxy in annotations.rejected_boxes)
    return msgspec.structs.replace(annotations, boxes=boxes, rejected_boxes=rejected_boxes)


def _normalize_box(
    box: BoxAnnotation, image_size: ImageSize, class_id_map: Mapping[int, int]
) -> BoxAnnotation:
    ignored_class_id = None
    if box.class_id == IGNORE_CLASS_ID and box.ignored_class_id:
        ignored_class_id = resolve_class_id(box.ignored_class_id, class_id_map) or None
    return BoxAnnotation(
        clip_and_round_box(box.xyxy, image_size),
        resolve_class_id(box.class_id, class_id_map),
        box.origin,
        ignored_class_id,
    )


def check_box_count(description: str, box_count: int) -> None:
    """Raise `InputError` if an image has too many boxes. `description` names it in the message."""
    if box_count > MAX_BOXES_PER_IMAGE:
        raise InputError(
            f"{description} has {box_count:,} boxes, over the limit of {MAX_BOXES_PER_IMAGE:,}; "
            "split it into tiles"
        )


def check_name_length(description: str, name: str) -> None:
    """Raise `InputError` if `name` is too long. `description` names it in the message."""
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(
            f"{description} has {len(name)} characters, over the limit of {MAX_NAME_LENGTH}; "
            "shorten it"
        )


def validate_scene_draft(draft: SceneDraft) -> None:
    """Check point counts, coordinate ranges and name lengths. The scene may be incomplete."""
    check_name_length("revision", draft.revision)
    if draft.size and not all(0 < length < _MAX_SCENE_COORDINATE for length in draft.size):
        raise InputError(
            f"the scene's size must be > 0 and < {_MAX_SCENE_COORDINATE:g}, got {list(draft.size)}"
        )
    for index, shape in enumerate(draft.shapes):
        location = f"shapes[{index}]"
        check_name_length(f"{location}.name", shape.name)
        min_count, max_count = _POINT_COUNT_RANGES[shape.shape_type]
        if not min_count <= len(shape.points) <= max_count:
            raise InputError(
                f"{location} is a {shape.shape_type} with {len(shape.points)} points; "
                f"give {min_count} to {max_count}"
            )
        for point_index, point in enumerate(shape.points):
            _check_coordinates(f"{location}.points[{point_index}]", point)
        _check_coordinates(f"{location}.metres", shape.world_meters)


def _check_coordinates(location: str, coordinates: Sequence[float | None]) -> None:
    for coordinate in coordinates:
        if coordinate is not None and not abs(coordinate) < _MAX_SCENE_COORDINATE:
            raise InputError(
                f"{location} must be finite with absolute value < {_MAX_SCENE_COORDINATE:g}, "
                f"got {coordinate:g}"
            )
