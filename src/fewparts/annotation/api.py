"""The handlers and the route table of the HTTP API. Nothing here depends on the web framework."""

import functools
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fewparts.annotation import api_schemas as schemas
from fewparts.annotation.classes import ClassChange
from fewparts.annotation.image_pool import PoolImage
from fewparts.annotation.next_image import NextImageSelector
from fewparts.annotation.project import Project
from fewparts.annotation.review import LabelReviewer
from fewparts.annotation.scene_export import find_scene_error
from fewparts.annotation.scheduler import Task, TrainingScheduler
from fewparts.annotation.schemas import (
    IGNORE_CLASS_ID,
    ImageAnnotations,
    SceneDraft,
    clip_and_round_box,
    to_box_array,
)
from fewparts.annotation.stopping import StoppingStatus, compute_stopping_status
from fewparts.annotation.suggestions import predict_box_at_point, suggest_boxes
from fewparts.errors import InputError

# The latest finished images whose box sizes are tried at a click.
_MAX_REFERENCE_IMAGES = 100


@dataclass(frozen=True)
class Endpoint[Request]:
    """A handler, and the schema to which its request body is decoded."""

    request_type: type[Request]
    handler: Callable[[Request], object]


class AnnotationApi:
    """The API's handlers. They run concurrently on the server's thread pool."""

    def __init__(self, project: Project, scheduler: TrainingScheduler) -> None:
        self._project = project
        self._image_pool = project.image_pool
        self._scheduler = scheduler
        self._next_image_selector = NextImageSelector(project)
        self._reviewer = LabelReviewer(project)
        self._server_id = secrets.token_hex(4)
        self._get_stopping_status = functools.lru_cache(maxsize=1)(self._compute_stopping_status)

    def build_route_table(self) -> dict[str, Endpoint[Any]]:
        """Return the endpoint for each NAME in `POST api/NAME`."""
        return {
            "get_state": Endpoint(schemas.StateRequest, self.get_state),
            "get_annotations": Endpoint(schemas.ImageRequest, self.get_annotations),
            "save_annotations": Endpoint(schemas.SaveAnnotationsRequest, self.save_annotations),
            "get_scene_draft": Endpoint(schemas.EmptyRequest, self.get_scene_draft),
            "save_scene_draft": Endpoint(schemas.SaveSceneDraftRequest, self.save_scene_draft),
            "add_class": Endpoint(schemas.AddClassRequest, self.add_class),
            "rename_class": Endpoint(schemas.RenameClassRequest, self.rename_class),
            "merge_class": Endpoint(schemas.MergeClassRequest, self.merge_class),
            "apply_class_change": Endpoint(schemas.ClassChangeRequest, self.apply_class_change),
            "get_suggestions": Endpoint(schemas.ImageRequest, self.get_suggestions),
            "predict_box": Endpoint(schemas.PredictBoxRequest, self.predict_box),
            "select_next_image": Endpoint(schemas.NextImageRequest, self.select_next_image),
            "review_labels": Endpoint(schemas.EmptyRequest, self.review_labels),
            "start_task": Endpoint(schemas.StartTaskRequest, self.start_task),
            "cancel_task": Endpoint(schemas.EmptyRequest, self.cancel_task),
        }

    def get_state(self, request: schemas.StateRequest) -> schemas.ServerState:
        """Return the server's state, listing only the images that changed since the cursor."""
        project = self._project
        scheduler = self._scheduler
        cursor, changed_images = self._find_changed_images(request.cursor)
        state = project.state
        classes = tuple(state.class_names.items())
        task = scheduler.requested_task
        return schemas.ServerState(
            cursor=cursor,
            changed_images=[self._summarize_image(image) for image in changed_images],
            classes=[schemas.ClassSummary(id=class_id, name=name) for class_id, name in classes],
            stopping_status=self._get_stopping_status(project.label_version, classes),
            label_path=str(project.path),
            video_count=len(self._image_pool.videos),
            warnings=project.warnings.lines,
            scene_revision=state.scene_draft.revision,
            scene_error=find_scene_error(state.scene_draft),
            model_version=scheduler.model_version,
            is_model_stale=scheduler.is_model_stale,
            progress=scheduler.progress,
            requested_task=task.task_type if task else None,
            results=scheduler.results,
            is_saved_model_stale=project.is_saved_model_stale,
            is_count_stale=scheduler.is_count_stale,
            task_error=scheduler.task_error,
            error_message=scheduler.error_message,
        )

    def get_annotations(self, request: schemas.ImageRequest) -> ImageAnnotations:
        """Return the annotations of one image."""
        return self._project.get_annotations(self._image_pool.get_by_key(request.key))

    def save_annotations(self, request: schemas.SaveAnnotationsRequest) -> ImageAnnotations:
        """Replace the annotations of one image, and return them as saved."""
        image = self._image_pool.get_by_key(request.key)
        return self._project.save_annotations(image, request.document, request.base_revision)

    def get_scene_draft(self, _request: schemas.EmptyRequest) -> SceneDraft:
        """Return the scene draft."""
        return self._project.state.scene_draft

    def save_scene_draft(self, request: schemas.SaveSceneDraftRequest) -> SceneDraft:
        """Replace the scene draft, and return it as saved."""
        return self._project.save_scene_draft(request.document, request.base_revision)

    def add_class(self, request: schemas.AddClassRequest) -> int:
        """Add a class unless it exists, and return its ID."""
        return self._project.add_class(request.name)

    def rename_class(self, request: schemas.RenameClassRequest) -> ClassChange:
        """Rename a class, and return the change that reverts it."""
        return self._project.rename_class(request.class_id, request.name)

    def merge_class(self, request: schemas.MergeClassRequest) -> ClassChange:
        """Merge one class into another, and return the change that reverts it."""
        return self._project.merge_class(request.class_id, request.target_class_id)

    def apply_class_change(self, request: schemas.ClassChangeRequest) -> ClassChange:
        """Undo or redo a class change, and return the change that reverts this one."""
        return self._project.apply_class_change(request.change)

    def get_suggestions(self, request: schemas.ImageRequest) -> list[schemas.Suggestion]:
        """Return the suggestion model's boxes for one image. Without a model there are none."""
        image = self._image_pool.get_by_key(request.key)
        model = self._scheduler.suggestion_model
        if model is None:
            return []
        image_size = self._project.get_annotations(image).size
        detections = suggest_boxes(model, self._project.load_pixels(image))
        suggestions = []
        for xyxy, model_class, confidence in zip(
            detections.xyxy.tolist(),
            detections.class_name,
            detections.confidence.tolist(),
            strict=True,
        ):
            class_id = self._to_class_id(model_class)
            if class_id == IGNORE_CLASS_ID:  # The class was removed after training.
                continue
            box = clip_and_round_box(xyxy, image_size)
            suggestions.append(
                schemas.Suggestion(xyxy=box, class_id=class_id, confidence=confidence)
            )
        return suggestions

    def predict_box(self, request: schemas.PredictBoxRequest) -> schemas.PredictedBox | None:
        """Return the box of the object at a click, or None until there is a model."""
        image = self._image_pool.get_by_key(request.key)
        model = self._scheduler.suggestion_model
        finished = self._project.list_finished_images()[-_MAX_REFERENCE_IMAGES:]
        reference_boxes = [box.xyxy for _, annotations in finished for box in annotations.objects]
        if model is None or not reference_boxes:
            return None
        image_size = self._project.get_annotations(image).size
        xyxy, class_index = predict_box_at_point(
            model,
            self._project.load_pixels(image),
            np.clip(np.nan_to_num(request.point), 0, image_size).tolist(),
            to_box_array(reference_boxes),
            to_box_array(request.existing_boxes),
        )
        return schemas.PredictedBox(
            xyxy=clip_and_round_box(xyxy.tolist(), image_size),
            class_id=self._to_class_id(model.classes[class_index]),
        )

    def select_next_image(self, request: schemas.NextImageRequest) -> str | None:
        """Return the key of the image to label next, or None if none is left."""
        model = self._scheduler.suggestion_model
        self._project.restore_missing_images()
        image = self._next_image_selector.select_image(model, request.excluded_keys)
        return image.key if image else None

    def review_labels(self, _request: schemas.EmptyRequest) -> schemas.Review | None:
        """Return likely labeling errors, or None without a model."""
        model_version = self._scheduler.model_version  # Read first, so that it is never too new.
        model = self._scheduler.suggestion_model
        return self._reviewer.review_labels(model, model_version) if model else None

    def start_task(self, request: schemas.StartTaskRequest) -> None:
        """Start Finish or Count. Count uses the video of the given frame, or else all videos."""
        video = None
        if request.key:
            video = self._image_pool.find_source_video(self._image_pool.get_by_key(request.key))
        if request.task_type == "count" and not self._image_pool.videos:
            raise InputError("there is no video to count in; restart fewparts label with one")
        videos = [video] if video else self._image_pool.videos
        self._scheduler.submit_task(Task(request.task_type, videos))

    def cancel_task(self, _request: schemas.EmptyRequest) -> None:
        """Cancel Finish or Count."""
        self._scheduler.cancel_task()

    def _find_changed_images(
        self, cursor: schemas.StateCursor | None
    ) -> tuple[schemas.StateCursor, list[PoolImage]]:
        """Return the next cursor, and the images that were added or edited since `cursor`."""
        if cursor is None or cursor.server_id != self._server_id:
            cursor = schemas.StateCursor(server_id=self._server_id, image_count=0, edit_count=0)
        new_images = self._image_pool.images[cursor.image_count :]
        edited_names = self._project.edit_log[cursor.edit_count :]
        edited_images = filter(None, map(self._image_pool.find_by_name, edited_names))
        next_cursor = schemas.StateCursor(
            server_id=self._server_id,
            image_count=cursor.image_count + len(new_images),
            edit_count=cursor.edit_count + len(edited_names),
        )
        return next_cursor, list(dict.fromkeys([*new_images, *edited_images]))

    def _summarize_image(self, image: PoolImage) -> schemas.ImageSummary:
        annotations = self._project.state.annotations.get(image.name)
        status: schemas.ImageStatus = "new"
        if annotations and annotations.is_finished:
            status = "finished"
        elif annotations and annotations.has_labels:
            status = "started"
        return schemas.ImageSummary(
            key=image.key,
            name=image.name,
            status=status,
            object_count=len(annotations.objects) if annotations else 0,
            revision=annotations.revision if annotations else "",
            split=next(iter(self._project.get_splits(image)), None),
        )

    def _compute_stopping_status(
        self, _label_version: int, classes: tuple[tuple[int, str], ...]
    ) -> StoppingStatus:
        """Apply the stopping rule. `_label_version` is only part of the cache key."""
        finished = [annotations for _, annotations in self._project.list_finished_images()]
        return compute_stopping_status(finished, dict(classes))

    def _to_class_id(self, model_class: str) -> int:
        """Convert a class name of the suggestion model to the project's current class ID."""
        return self._project.state.class_id_map[int(model_class)]
