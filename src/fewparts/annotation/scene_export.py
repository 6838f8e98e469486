"""Convert the scene that is drawn on the page to a scene file for `fewparts count`."""

from pathlib import Path
from typing import Any

import yaml

from fewparts.analytics.config import validate_scene_document
from fewparts.analytics.geometry import parse_named_shapes
from fewparts.annotation.outputs import OutputSuffix, ProjectOutputs
from fewparts.annotation.schemas import ImageSize, SceneDraft
from fewparts.errors import InputError
from fewparts.io.files import write_file

_SCENE_FILE_KEYS = {"line": "lines", "zone": "zones"}


def find_scene_error(draft: SceneDraft) -> str:
    """Return why `draft` cannot be used for counting yet, or "" if it can."""
    try:
        _build_scene_document(draft)
    except InputError as error:
        return str(error)
    return ""


def write_scene_file(
    draft: SceneDraft, outputs: ProjectOutputs, frame_size: ImageSize | None = None
) -> Path:
    """Write `draft` as the project's scene file, and return the path.

    Args:
        draft: The scene, in the pixels of the image on which it was drawn.
        outputs: The project's output files.
        frame_size: The size of the recording's first frame, to which a scene file refers. If None,
            the points are not scaled.

    Raises:
        InputError: The scene is incomplete or invalid.
    """
    document = _build_scene_document(draft, frame_size)
    path = outputs.find_path(OutputSuffix.SCENE)
    text = yaml.safe_dump(document, allow_unicode=True, default_flow_style=None, sort_keys=False)
    write_file(path, text.encode())
    outputs.register_file(path)
    return path


def _build_scene_document(draft: SceneDraft, frame_size: ImageSize | None = None) -> dict[str, Any]:
    """Return the content of the scene file, validated as `fewparts count` validates it."""
    document: dict[str, Any] = {} if draft.anchor == "auto" else {"anchor": draft.anchor}
    scale_x, scale_y = 1.0, 1.0
    if draft.size and frame_size:
        scale_x, scale_y = frame_size[0] / draft.size[0], frame_size[1] / draft.size[1]
    for shape in draft.shapes:
        points = [[round(x * scale_x, 2), round(y * scale_y, 2)] for x, y in shape.points]
        if shape.shape_type != "ground":
            key = _SCENE_FILE_KEYS[shape.shape_type]
            new_shape = {shape.name.strip(): points}
            document[key] = parse_named_shapes(document.get(key, {}), shape.shape_type, new_shape)
        elif None in shape.world_meters:
            raise InputError("a ground point has no position; enter its east and north in meters")
        else:
            document.setdefault("ground", []).append([*points[0], *shape.world_meters])
    document = document or {"lines": {}}  # A scene file needs a key, but may have no shape.
    validate_scene_document(document)
    return document
