"""Read and write the project file.

The file is plain COCO whose `images` and `annotations` hold the finished images. All other state is
under keys named `fewparts`, which other tools ignore. Every stored key is declared explicitly
below, so renaming a Python field does not change the format. A key with a default is omitted when
it has that value, and is absent from the files of earlier releases.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

import msgspec

from fewparts.annotation.json_codec import convert_json, encode_json
from fewparts.annotation.schemas import (
    EMPTY_SCENE_DRAFT,
    IGNORE_CLASS_ID,
    BoxAnnotation,
    BoxOrigin,
    BoxXYXY,
    ImageAnnotations,
    ProjectState,
    SceneDraft,
    Split,
    check_name_length,
    normalize_annotations,
    validate_scene_draft,
)
from fewparts.datasets.annotations import ImagePosition
from fewparts.datasets.parsing import MAX_FILE_BYTES, read_json
from fewparts.errors import InputError
from fewparts.io.files import write_file
from fewparts.io.locking import lock_file
from fewparts.io.outputs import read_file_header
from fewparts.io.writability import check_writable

# Identifies the project files that users already have. Do not reword it.
_FILE_MARKER = "Labelled with fewparts label"

type _BoxXYWH = tuple[float, float, float, float]


class _StoredInfo(msgspec.Struct, kw_only=True):
    description: str = msgspec.field(name="description", default="")


class _StoredCategory(msgspec.Struct, kw_only=True):
    class_id: int = msgspec.field(name="id")
    name: str = msgspec.field(name="name")


class _StoredImageExtension(msgspec.Struct, kw_only=True, omit_defaults=True):
    is_finished: bool = msgspec.field(name="finished")
    revision: str = msgspec.field(name="revision")
    rejected_boxes: list[_BoxXYWH] = msgspec.field(name="rejected")
    splits: tuple[Split, ...] = msgspec.field(name="splits", default=())
    position: ImagePosition | None = msgspec.field(name="position", default=None)


class _StoredImage(msgspec.Struct, kw_only=True):
    image_id: int = msgspec.field(name="id")
    name: str = msgspec.field(name="file_name")
    width: int = msgspec.field(name="width")
    height: int = msgspec.field(name="height")
    extension: _StoredImageExtension = msgspec.field(name="fewparts")


class _StoredBox(msgspec.Struct, kw_only=True):
    box_id: int = msgspec.field(name="id")
    image_id: int = msgspec.field(name="image_id")
    class_id: int = msgspec.field(name="category_id")
    xywh: _BoxXYWH = msgspec.field(name="bbox")
    area: float = msgspec.field(name="area")
    is_crowd: int | bool = msgspec.field(name="iscrowd")
    origin: BoxOrigin = msgspec.field(name="origin")


class _StoredSceneDraft(SceneDraft, frozen=True, kw_only=True, omit_defaults=True):
    pass


class _StoredProjectExtension(msgspec.Struct, kw_only=True, omit_defaults=True):
    input_names: tuple[str, ...] = msgspec.field(name="inputs")
    imported_names: tuple[str, ...] = msgspec.field(name="imported", default=())
    mask_names: tuple[str, ...] = msgspec.field(name="masks", default=())
    channel: int | str | None = msgspec.field(name="channel", default=None)
    merged_class_ids: dict[int, int] = msgspec.field(name="retired")
    trained_digest: str = msgspec.field(name="trained")
    scene_draft: SceneDraft = msgspec.field(name="scene")
    unfinished_images: list[_StoredImage] = msgspec.field(name="images")
    unfinished_boxes: list[_StoredBox] = msgspec.field(name="annotations")


class _StoredProject(msgspec.Struct, kw_only=True):
    # This field comes first because only the start of a file is searched for the marker.
    info: _StoredInfo = msgspec.field(name="info")
    categories: list[_StoredCategory] = msgspec.field(name="categories")
    images: list[_StoredImage] = msgspec.field(name="images")
    boxes: list[_StoredBox] = msgspec.field(name="annotations")
    extension: _StoredProjectExtension = msgspec.field(name="fewparts")


def load_project_file(path: Path) -> ProjectState | None:
    """Load a project file.

    Returns:
        None if the file is missing, was not written by `fewparts label`, or has gained fields from
        another tool that saving it again would lose.

    Raises:
        InputError: The file is a project file, but is invalid.
    """
    if not (path.is_file() and _FILE_MARKER.encode() in read_file_header(path)):
        return None
    document = read_json(path)
    if not _has_only_project_keys(document):
        return None
    try:
        return _to_project_state(convert_json(document, _StoredProject, strict=False))
    except msgspec.ValidationError as error:
        raise InputError(
            f"{path}: invalid project file ({error}); correct it or restore a backup"
        ) from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _has_only_project_keys(document: object) -> bool:
    """Return whether the document and its COCO records have exactly the keys that we write."""
    if not (isinstance(document, dict) and _has_exact_keys(document, _StoredProject)):
        return False
    schemas: dict[str, type[msgspec.Struct]] = {
        "images": _StoredImage,
        "annotations": _StoredBox,
        "categories": _StoredCategory,
    }
    return all(
        isinstance(document[key], list)
        and all(_has_exact_keys(record, schema) for record in document[key])
        for key, schema in schemas.items()
    )


def _has_exact_keys(record: object, schema: type[msgspec.Struct]) -> bool:
    return isinstance(record, dict) and record.keys() == _get_stored_keys(schema)


@functools.cache
def _get_stored_keys(schema: type[msgspec.Struct]) -> frozenset[str]:
    return frozenset(field.encode_name for field in msgspec.structs.fields(schema))


def _to_project_state(stored: _StoredProject) -> ProjectState:
    extension = stored.extension
    validate_scene_draft(extension.scene_draft)
    class_names = {category.class_id: category.name for category in stored.categories}
    class_names.pop(IGNORE_CLASS_ID, None)
    for name in class_names.values():
        check_name_length("a class name", name)
    state = ProjectState(
        class_names=class_names,
        merged_class_ids=extension.merged_class_ids,
        # A draft that was never edited has the current default anchor, whichever is stored.
        scene_draft=extension.scene_draft if extension.scene_draft.revision else EMPTY_SCENE_DRAFT,
        input_names=extension.input_names,
        imported_names=extension.imported_names,
        mask_names=extension.mask_names,
        channel=extension.channel,
        trained_digest=extension.trained_digest,
    )

    images = [*stored.images, *extension.unfinished_images]
    boxes_by_image_id: dict[int, list[BoxAnnotation]] = {image.image_id: [] for image in images}
    for box in (*stored.boxes, *extension.unfinished_boxes):
        if box.image_id not in boxes_by_image_id:
            raise InputError(
                f"annotation {box.box_id} refers to image {box.image_id}, which is not listed; "
                "add the image or remove the annotation"
            )
        boxes_by_image_id[box.image_id].append(_to_box_annotation(box))

    class_id_map = state.class_id_map
    annotations_by_name = {}
    for image in images:
        annotations = ImageAnnotations(
            size=(image.width, image.height),
            boxes=tuple(boxes_by_image_id[image.image_id]),
            rejected_boxes=tuple(map(_xywh_to_xyxy, image.extension.rejected_boxes)),
            is_finished=image.extension.is_finished,
            revision=image.extension.revision,
            splits=image.extension.splits,
            position=image.extension.position,
        )
        name = image.name + (annotations.position.name_suffix if annotations.position else "")
        annotations_by_name[name] = normalize_annotations(annotations, class_id_map)
    return replace(state, annotations=annotations_by_name)


def _to_box_annotation(box: _StoredBox) -> BoxAnnotation:
    xyxy = _xywh_to_xyxy(box.xywh)
    if box.is_crowd:
        return BoxAnnotation(xyxy, IGNORE_CLASS_ID, box.origin, box.class_id or None)
    return BoxAnnotation(xyxy, box.class_id, box.origin)


def _xywh_to_xyxy(xywh: _BoxXYWH) -> BoxXYXY:
    x, y, width, height = xywh
    return x, y, x + width, y + height


def _xyxy_to_xywh(xyxy: BoxXYXY) -> _BoxXYWH:
    x1, y1, x2, y2 = xyxy
    return x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)


@dataclass(frozen=True, kw_only=True, slots=True)
class _EncodedImage:
    """The pre-encoded COCO records of one image, and the annotations that they were made from."""

    annotations: ImageAnnotations
    image: _StoredImage
    boxes: list[_StoredBox]
    has_ignore_category: bool


class _FileSignature(NamedTuple):
    modified_ns: int
    size_bytes: int


class ProjectFileWriter:
    """Rewrites the whole project file at each edit, re-encoding only the images that changed.

    Args:
        path: The project file.
        max_bytes: The largest file to write. By default, the largest that can be read again.
    """

    def __init__(self, path: Path, max_bytes: int = MAX_FILE_BYTES) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._signature = _read_file_signature(path)
        self._encoded_images: dict[str, _EncodedImage] = {}
        self._image_ids = itertools.count(1)
        self._box_ids = itertools.count(1)

    def update_cache(self, state: ProjectState) -> None:
        """Encode the images of `state` that changed since the last call."""
        for name, annotations in state.annotations.items():
            encoded = self._encoded_images.get(name)
            if encoded is None or encoded.annotations is not annotations:
                self._encoded_images[name] = self._encode_image(name, annotations)

    def write_state(self, state: ProjectState) -> None:
        """Replace the file atomically.

        Raises:
            InputError: Another program has modified the file, it would exceed `max_bytes`, or it
                cannot be written.
        """
        if _read_file_signature(self._path) not in (self._signature, None):
            raise InputError(
                f"{self._path}: another program has modified the file, so it was not "
                "overwritten; restart fewparts label"
            )
        self.update_cache(state)
        content = msgspec.json.encode(self._to_stored_project(state))
        if len(content) > self._max_bytes:
            raise InputError(
                f"{self._path}: the labels would exceed the limit of {self._max_bytes >> 20} MB, "
                "so they were not saved; divide the images among several projects"
            )
        write_file(self._path, content)
        self._signature = _read_file_signature(self._path)

    def _to_stored_project(self, state: ProjectState) -> _StoredProject:
        images = [self._encoded_images[name] for name in state.annotations]
        finished = [encoded for encoded in images if encoded.annotations.is_finished]
        unfinished = [encoded for encoded in images if not encoded.annotations.is_finished]
        class_names = dict(state.class_names)
        if any(encoded.has_ignore_category for encoded in images):
            class_names[IGNORE_CLASS_ID] = "ignore"
        categories = [
            _StoredCategory(class_id=class_id, name=name) for class_id, name in class_names.items()
        ]
        scene_draft = _StoredSceneDraft(**msgspec.structs.asdict(state.scene_draft))
        return _StoredProject(
            info=_StoredInfo(description=_FILE_MARKER),
            categories=_pre_encode(categories),
            images=[encoded.image for encoded in finished],
            boxes=_collect_boxes(finished),
            extension=_StoredProjectExtension(
                input_names=_pre_encode(state.input_names),
                imported_names=state.imported_names and _pre_encode(state.imported_names),
                mask_names=state.mask_names and _pre_encode(state.mask_names),
                channel=state.channel and _pre_encode(state.channel),
                merged_class_ids=state.merged_class_ids,
                trained_digest=_pre_encode(state.trained_digest),
                scene_draft=_pre_encode(scene_draft),
                unfinished_images=[encoded.image for encoded in unfinished],
                unfinished_boxes=_collect_boxes(unfinished),
            ),
        )

    def _encode_image(self, name: str, annotations: ImageAnnotations) -> _EncodedImage:
        image_id = next(self._image_ids)
        width, height = annotations.size
        extension = _StoredImageExtension(
            is_finished=annotations.is_finished,
            revision=annotations.revision,
            rejected_boxes=[_xyxy_to_xywh(xyxy) for xyxy in annotations.rejected_boxes],
            splits=annotations.splits,
            position=annotations.position,
        )
        image = _StoredImage(
            image_id=image_id,
            name=annotations.get_file_name(name),
            width=width,
            height=height,
            extension=extension,
        )
        return _EncodedImage(
            annotations=annotations,
            image=_pre_encode(image),
            boxes=[self._encode_box(box, image_id) for box in annotations.boxes],
            has_ignore_category=any(
                box.category_id == IGNORE_CLASS_ID for box in annotations.boxes
            ),
        )

    def _encode_box(self, box: BoxAnnotation, image_id: int) -> _StoredBox:
        x, y, width, height = _xyxy_to_xywh(box.xyxy)
        stored = _StoredBox(
            box_id=next(self._box_ids),
            image_id=image_id,
            class_id=box.category_id,
            xywh=(x, y, width, height),
            area=round(width * height, 2),
            is_crowd=int(box.class_id == IGNORE_CLASS_ID),
            origin=box.origin,
        )
        # A box holds no free text, so msgspec's faster encoder is safe.
        return _pre_encode(stored, msgspec.json.encode)


def _pre_encode[Value](value: Value, encode: Callable[[object], bytes] = encode_json) -> Value:
    """Return a `msgspec.Raw` that stands in for `value` in a struct that is about to be encoded.

    Each such value starts a new line, which keeps diffs of the file readable.
    """
    return cast(Value, msgspec.Raw(b"\n" + encode(value)))


def _collect_boxes(images: Sequence[_EncodedImage]) -> list[_StoredBox]:
    boxes = []
    for encoded in images:
        boxes += encoded.boxes
    return boxes


def _read_file_signature(path: Path) -> _FileSignature | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return _FileSignature(status.st_mtime_ns, status.st_size)


@contextlib.contextmanager
def lock_project_file(path: Path) -> Iterator[None]:
    """Keep other servers from opening `path`. The lock is released even if this one is killed."""
    check_writable([path])
    with lock_file(path, "another fewparts label process has it open; use its page, or stop it"):
        yield
