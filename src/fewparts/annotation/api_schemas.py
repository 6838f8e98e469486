"""The JSON bodies of the HTTP API. `static/types.js` declares the same types for the page.

Field names are the JSON keys. The API is private to the page and is never stored.
"""

from typing import Annotated, Literal

import msgspec

from fewparts.annotation.classes import ClassChange
from fewparts.annotation.schemas import BoxXYXY, ImageAnnotations, ImageSize, SceneDraft, Split
from fewparts.annotation.stopping import StoppingStatus
from fewparts.annotation.suggestions import LabelIssueType
from fewparts.annotation.worker_protocol import CountTotals

type TaskType = Literal["finish", "count"]
type ImageStatus = Literal["new", "started", "finished"]
type _Count = Annotated[int, msgspec.Meta(ge=0)]


class StateCursor(msgspec.Struct, frozen=True, kw_only=True):
    """How much of the server's append-only image list and edit log a page has received.

    Attributes:
        server_id: Changes when the server restarts, which invalidates the counts.
    """

    server_id: str
    image_count: _Count
    edit_count: _Count


class EmptyRequest(msgspec.Struct, frozen=True):
    """A request without parameters."""


class StateRequest(msgspec.Struct, frozen=True):
    """A poll, with the cursor of the previous response, if there was one."""

    cursor: StateCursor | None


class ImageRequest(msgspec.Struct, frozen=True):
    """A request about one image."""

    key: str


class SaveAnnotationsRequest(msgspec.Struct, frozen=True):
    """An edit of one image. `document` has a new revision, and replaces `base_revision`."""

    key: str
    document: ImageAnnotations
    base_revision: str


class SaveSceneDraftRequest(msgspec.Struct, frozen=True):
    """An edit of the scene. `document` has a new revision, and replaces `base_revision`."""

    document: SceneDraft
    base_revision: str


class AddClassRequest(msgspec.Struct, frozen=True):
    """A new class."""

    name: str


class RenameClassRequest(msgspec.Struct, frozen=True):
    """A new name for a class."""

    class_id: int
    name: str


class MergeClassRequest(msgspec.Struct, frozen=True):
    """A merge of `class_id` into `target_class_id`."""

    class_id: int
    target_class_id: int


class ClassChangeRequest(msgspec.Struct, frozen=True):
    """An undo or a redo. `change` is the response to the request that it reverts."""

    change: ClassChange


class PredictBoxRequest(msgspec.Struct, frozen=True):
    """A click at `point`, in image pixels, on an image that already shows `existing_boxes`."""

    key: str
    point: tuple[float, float]
    existing_boxes: list[BoxXYXY]


class NextImageRequest(msgspec.Struct, frozen=True):
    """A request for the next image, other than the open one and those that were skipped."""

    excluded_keys: frozenset[str]


class StartTaskRequest(msgspec.Struct, frozen=True):
    """A press of Finish or Count. With `key`, only that frame's video is counted."""

    task_type: TaskType
    key: str | None = None


class ImageSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A row of the page's image list."""

    key: str
    name: str
    status: ImageStatus
    object_count: int
    revision: str
    split: Split | None


class ClassSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A row of the page's class list."""

    id: int
    name: str


class JobProgress(msgspec.Struct, frozen=True, kw_only=True):
    """The running job's `Job.name`, its stage, and the completed fraction of the whole job."""

    job: str
    stage: str
    fraction: float


class ModelSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The final model.

    Attributes:
        score_ranges: A formatted confidence interval for each class.
        omissions: One sentence for each group of labeled images that it was not trained on.
    """

    path: str
    image_count: int
    validation_image_count: int
    score_ranges: dict[str, str]
    warnings: tuple[str, ...]
    omissions: tuple[str, ...]


class CountSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A finished count.

    Attributes:
        command: The command line that repeats it.
        warnings: Skipped and damaged videos, outages and other reasons to doubt the totals.
    """

    totals: CountTotals
    report_path: str
    command: str
    warnings: tuple[str, ...]


class TaskError(msgspec.Struct, frozen=True, kw_only=True):
    """Why a Finish or a Count failed."""

    task_type: TaskType
    message: str


class TaskResults(msgspec.Struct, frozen=True, kw_only=True):
    """The latest results. Training a new model discards the count."""

    model: ModelSummary | None = None
    count: CountSummary | None = None


class ServerState(msgspec.Struct, frozen=True, kw_only=True):
    """The response to a poll.

    Attributes:
        cursor: The value to send with the next poll.
        changed_images: The images that were added or edited since the request's cursor.
        scene_error: Why the scene cannot be used for counting yet, or "".
        model_version: The number of suggestion models that have been trained.
        is_model_stale: Whether the suggestion model lacks the latest labels.
        is_saved_model_stale: Whether the labels have changed since the final model was saved.
        is_count_stale: Whether the scene or the labels differ from those of `results.count`, or a
            later count failed.
        task_error: Why the last Finish or Count failed. It is kept until the next one starts.
        error_message: Why the last background job failed, or "".
    """

    cursor: StateCursor
    changed_images: list[ImageSummary]
    classes: list[ClassSummary]
    stopping_status: StoppingStatus
    label_path: str
    video_count: int
    warnings: list[str]
    scene_revision: str
    scene_error: str
    model_version: int
    is_model_stale: bool
    progress: JobProgress | None
    requested_task: TaskType | None
    results: TaskResults
    is_saved_model_stale: bool
    is_count_stale: bool
    task_error: TaskError | None
    error_message: str


class Suggestion(msgspec.Struct, frozen=True, kw_only=True):
    """A box that the suggestion model detected."""

    xyxy: BoxXYXY
    class_id: int
    confidence: float


class PredictedBox(msgspec.Struct, frozen=True, kw_only=True):
    """The box at a click."""

    xyxy: BoxXYXY
    class_id: int


class ReviewItem(msgspec.Struct, frozen=True, kw_only=True):
    """A `LabelIssue`, with its image and the project's class IDs.

    Attributes:
        xyxy: Clipped and rounded, so that the page can save it as a label.
        confidence: The confidence of the detection, if the issue has one.
    """

    key: str
    file_name: str
    image_size: ImageSize
    issue_type: LabelIssueType
    xyxy: BoxXYXY
    labeled_class_id: int | None
    predicted_class_id: int | None
    confidence: float | None
    priority: float


class Review(msgspec.Struct, frozen=True, kw_only=True):
    """The likely labeling errors.

    Attributes:
        items: Those with the highest priority, in descending order.
        total_count: The number of all that were found.
        reviewed_image_count: The number of finished images that were compared with the model.
        model_version: The `ServerState.model_version` of that model.
    """

    items: list[ReviewItem]
    total_count: int
    reviewed_image_count: int
    finished_image_count: int
    model_version: int
