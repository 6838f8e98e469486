"""Open and edit labeling projects in the test's own process."""

import secrets
from pathlib import Path

import msgspec

from fewparts.annotation.project_loading import open_project
from fewparts.annotation.schemas import BoxAnnotation, ImageAnnotations


def open_inputs(*inputs, label_path=None, channel=None):
    return open_project([Path(path) for path in inputs], label_path and Path(label_path), channel)


def save_boxes(project, image_index, *boxes, base_revision=None, **overrides):
    """Save an image as finished, with `boxes` given as (x1, y1, x2, y2, class_id)."""
    image = project.image_pool.images[image_index]
    current = project.get_annotations(image)
    edited = ImageAnnotations(
        size=current.size,
        boxes=tuple(BoxAnnotation(tuple(xyxy), class_id, "drawn") for *xyxy, class_id in boxes),
        is_finished=True,
        revision=secrets.token_hex(),
    )
    if base_revision is None:
        base_revision = current.revision
    edited = msgspec.structs.replace(edited, **overrides)
    return project.save_annotations(image, edited, base_revision)


def list_image_names(project):
    return sorted(image.name for image in project.image_pool.images)
