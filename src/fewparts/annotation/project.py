"""The label store of one session. Every edit is on disk before it becomes visible."""

import functools
import hashlib
import threading
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from PIL import Image

from fewparts.annotation import classes
from fewparts.annotation.image_pool import ImagePool, PoolImage
from fewparts.annotation.outputs import ProjectOutputs
from fewparts.annotation.project_file import ProjectFileWriter
from fewparts.annotation.scene_export import find_scene_error, write_scene_file
from fewparts.annotation.schemas import (
    BoxAnnotation,
    ImageAnnotations,
    ProjectState,
    SceneDraft,
    Split,
    normalize_annotations,
    validate_scene_draft,
)
from fewparts.annotation.splits import DirectorySplits
from fewparts.kernels.arrays import Array
from fewparts.utils.warning_log import WarningLog


class RevisionConflictError(Exception):
    """An edit was based on an outdated revision.

    Attributes:
        current: The saved document, into which the page merges its edit before it retries.
    """

    def __init__(self, current: ImageAnnotations | SceneDraft) -> None:
        super().__init__(f"the current revision is {current.revision!r}")
        self.current = current


class FinishedImage(NamedTuple):
    """An image in which every object is labeled."""

    image: PoolImage
    annotations: ImageAnnotations


class Project:
    """Applies edits under a lock and saves them to the project file.

    Attributes:
        path: The project file.
        state: The saved state. It is replaced and never mutated, so any thread may read it.
        image_pool: The images that can be labeled.
        warnings: Non-fatal problems, which the page lists.
        outputs: The model, scene and report files.
        edit_log: The image name of every edit so far. A page requests the entries it has not seen.
        label_version: A counter that increases whenever the finished labels change.
    """

    def __init__(
        self, path: Path, state: ProjectState, image_pool: ImagePool, warnings: WarningLog
    ) -> None:
        self.path = path
        self.state = state
        self.image_pool = image_pool
        self.warnings = warnings
        self.outputs = ProjectOutputs(path)
        self.edit_log: list[str] = []
        self.label_version = 0
        self._lock = threading.Lock()
        self._directory_splits = DirectorySplits(
            (image.name for image in image_pool.images), state.annotations
        )
        # The arguments are only the cache key.
        self._get_label_digest = functools.lru_cache(maxsize=1)(
            lambda *_: _compute_label_digest(self.state)
        )
        self._writer = ProjectFileWriter(path)
        self._writer.update_cache(state)  # Otherwise the first edit of a large project is slow.

    def list_finished_images(self) -> list[FinishedImage]:
        """Return the finished images whose files exist, in the order of finishing."""
        return [
            FinishedImage(image, annotations)
            for name, annotations in self.state.annotations.items()
            if annotations.is_finished and (image := self.image_pool.find_by_name(name))
        ]

    def compute_label_digest(self) -> str:
        """Return a digest of everything that Finish trains on. The project file stores it."""
        label_version = self.label_version  # Read first: an edit publishes its state before it.
        return self._get_label_digest(label_version, tuple(self.state.class_names.items()))

    @property
    def is_saved_model_stale(self) -> bool:
        """Whether a model was saved, and the labels have changed since."""
        trained_digest = self.state.trained_digest
        return bool(trained_digest) and trained_digest != self.compute_label_digest()

    def get_annotations(self, image: PoolImage) -> ImageAnnotations:
        """Return the saved annotations of `image`, or empty ones if it has none."""
        if image.name in self.state.annotations:
            return self.state.annotations[image.name]
        height, width = image.load_pixels().shape[:2]
        return ImageAnnotations(
            size=(width, height), splits=self.get_splits(image), position=image.position
        )

    def get_splits(self, image: PoolImage) -> tuple[Split, ...]:
        """Return the splits of `image`, without reading it."""
        annotations = self.state.annotations.get(image.name)
        return annotations.splits if annotations else self._directory_splits.get_splits(image.name)

    def load_pixels(self, image: PoolImage) -> Array:
        """Return the image at the size that its annotations assume, even if it was resized."""
        pixels = image.load_pixels()
        width, height = self.get_annotations(image).size
        if pixels.shape[:2] == (height, width):
            return pixels
        return np.array(Image.fromarray(pixels).resize((width, height)))

    def save_annotations(
        self, image: PoolImage, edited: ImageAnnotations, base_revision: str
    ) -> ImageAnnotations:
        """Replace the annotations of `image`, and return them as saved.

        Args:
            image: The image that was edited.
            edited: The new annotations, with a new revision. Their `size`, `splits` and
                `position` are ignored.
            base_revision: The revision on which the edit is based.

        Raises:
            RevisionConflictError: `base_revision` is not the current revision.
            InputError: The annotations are invalid, or the file cannot be written.
        """
        initial = self.get_annotations(image)
        with self._lock:
            annotations_by_name = dict(self.state.annotations)
            current = annotations_by_name.get(image.name, initial)
            if _is_already_saved(current, edited.revision):
                return current
            _check_revisions(current, base_revision, edited.revision)
            edited = msgspec.structs.replace(
                edited, size=current.size, splits=current.splits, position=image.position
            )
            saved = normalize_annotations(edited, self.state.class_id_map)
            if saved.is_finished and not current.is_finished:
                annotations_by_name.pop(image.name, None)  # Moves it to the end of the order.
            annotations_by_name[image.name] = saved
            image.write_file_if_missing()
            self._commit_state(replace(self.state, annotations=annotations_by_name))
            self.edit_log.append(image.name)
            if saved.is_finished or current.is_finished:
                self.label_version += 1
            return saved

    def save_scene_draft(self, edited: SceneDraft, base_revision: str) -> SceneDraft:
        """Replace the scene draft, and export the scene file if the draft is complete.

        Revisions work as in `save_annotations`.
        """
        frame_size = self.image_pool.get_recording_size() if edited.size else None
        with self._lock:
            if not _is_already_saved(self.state.scene_draft, edited.revision):
                _check_revisions(self.state.scene_draft, base_revision, edited.revision)
                validate_scene_draft(edited)
                self._commit_state(replace(self.state, scene_draft=edited))
            draft = self.state.scene_draft
            if not find_scene_error(draft):
                write_scene_file(draft, self.outputs, frame_size)
            return draft

    def add_class(self, name: str) -> int:
        """Add a class unless it exists, and return its ID."""
        with self._lock:
            state, class_id = classes.add_class(self.state, name)
            if state is not self.state:
                self._commit_state(state)
            return class_id

    def rename_class(self, class_id: int, name: str) -> classes.ClassChange:
        """Rename a class, and return the change that reverts it."""
        return self.apply_class_change(classes.RenameClass(class_id, name))

    def merge_class(self, source_id: int, target_id: int) -> classes.ClassChange:
        """Merge class `source_id` into class `target_id`, and return the change that reverts it."""
        return self.apply_class_change(classes.MergeClass(source_id, target_id))

    def apply_class_change(self, change: classes.ClassChange) -> classes.ClassChange:
        """Rename, merge or restore a class, and return the change that reverts it."""
        with self._lock:
            state, inverse, changed_names = classes.apply_class_change(self.state, change)
            self._commit_state(state)
            self.edit_log += changed_names
            if changed_names:
                self.label_version += 1
            return inverse

    def restore_missing_images(self) -> None:
        """Add the images to the pool that were missing when the project opened, and now exist."""
        with self._lock:
            if self.image_pool.restore_missing_images():
                self.label_version += 1

    def save_trained_digest(self, digest: str) -> None:
        """Record the label digest on which the saved model was trained."""
        with self._lock:
            self._commit_state(replace(self.state, trained_digest=digest))

    def save_state(self) -> None:
        """Write the current state to the project file."""
        with self._lock:
            self._commit_state(self.state)

    def _commit_state(self, state: ProjectState) -> None:
        """Write `state`, and publish it only if that succeeds. The caller holds the lock."""
        self._writer.write_state(state)
        self.state = state


def _compute_label_digest(state: ProjectState) -> str:
    """Optional values are hashed only if they are set, which keeps stored digests valid."""
    # Unlike the hash of a string, the hash of a tuple of numbers is the same in every process.
    fingerprints = sorted(
        (name, hash(tuple(map(_to_hashed_fields, annotations.boxes))), annotations.rejected_boxes)
        for name, annotations in state.annotations.items()
        if annotations.is_finished and not annotations.is_held_out
    )
    content: list[object] = [fingerprints, state.class_names]
    if state.channel:
        content.append(state.channel)
    return hashlib.sha256(ascii(tuple(content)).encode()).hexdigest()[:16]


def _to_hashed_fields(box: BoxAnnotation) -> tuple[object, ...]:
    if box.ignored_class_id:
        return box.xyxy, box.class_id, box.ignored_class_id
    return box.xyxy, box.class_id


def _is_already_saved(current: ImageAnnotations | SceneDraft, revision: str) -> bool:
    """Return whether an edit is the retry of one that was saved but whose response was lost."""
    return bool(revision) and revision == current.revision


def _check_revisions(
    current: ImageAnnotations | SceneDraft, base_revision: str, new_revision: str
) -> None:
    if base_revision != current.revision or not new_revision:
        raise RevisionConflictError(current)
