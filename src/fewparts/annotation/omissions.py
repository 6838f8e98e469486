"""Describe the labels of a project that Finish does not train on."""

from collections import defaultdict
from pathlib import PurePosixPath

from fewparts.annotation.project import Project
from fewparts.annotation.schemas import ImageAnnotations
from fewparts.utils.text import format_count, format_truncated_list


def describe_omissions(project: Project) -> tuple[str, ...]:
    """Return one sentence for each reason for which labeled images are left out of training."""
    names_by_reason = defaultdict[str, list[str]](list)
    for name, annotations in project.state.annotations.items():
        if reason := _find_omission_reason(project, name, annotations):
            names_by_reason[reason].append(PurePosixPath(name).name)
    return tuple(
        f"Left out {format_count(len(names), 'image')} {reason}: {format_truncated_list(names)}."
        for reason, names in names_by_reason.items()
    )


def _find_omission_reason(project: Project, name: str, annotations: ImageAnnotations) -> str | None:
    if not annotations.has_labels:
        return None
    if annotations.is_held_out:
        return f"in the {annotations.splits[0]} split"
    if not annotations.is_finished:
        return "not marked as done"
    image = project.image_pool.find_by_name(name)
    if image is None or not image.path.exists():
        return "with a missing file"
    return None
