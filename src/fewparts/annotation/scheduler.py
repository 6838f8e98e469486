"""Schedule the worker's jobs: keep the suggestion model current, and run Finish and Count."""

import contextlib
import shlex
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fewparts.annotation.api_schemas import (
    CountSummary,
    JobProgress,
    ModelSummary,
    TaskError,
    TaskResults,
    TaskType,
)
from fewparts.annotation.image_pool import measure_recording_size
from fewparts.annotation.omissions import describe_omissions
from fewparts.annotation.outputs import OutputSuffix
from fewparts.annotation.project import Project
from fewparts.annotation.scene_export import write_scene_file
from fewparts.annotation.schemas import SceneDraft
from fewparts.annotation.worker import Worker, WorkerMemoryError
from fewparts.annotation.worker_protocol import (
    CountingJob,
    FinalTrainingJob,
    Job,
    SuggestionTrainingJob,
    VersionedImage,
    WarmUpJob,
)
from fewparts.config import EffortName
from fewparts.errors import Cancelled, InputError
from fewparts.io.files import get_relative_path, write_file
from fewparts.model import Model

# The suggestion model trains on this many of the latest images. Finish trains on all.
_MAX_SUGGESTION_IMAGES = 300
# Further training rounds on unchanged labels, which improve the model while the user is busy.
_MAX_EXTRA_ROUNDS = 8
_POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True, eq=False)
class Task:
    """A press of Finish or Count. `videos` are those to count in."""

    task_type: TaskType
    videos: list[Path]


@dataclass(frozen=True)
class _CountInputs:
    """What a count depends on. The scene has no revision, so an undone edit compares equal."""

    label_digest: str
    scene: SceneDraft

    @classmethod
    def from_project(cls, project: Project) -> _CountInputs:
        scene = msgspec.structs.replace(project.state.scene_draft, revision="")
        return cls(project.compute_label_digest(), scene)


class TrainingScheduler:
    """Runs the worker's jobs from one background thread. Other threads read its attributes.

    Args:
        project: The labels to train on.
        worker: The process that runs the jobs.
        effort: The training preset of the final model.

    Attributes:
        suggestion_model: The latest model for suggestions. Its class names are the project's class
            IDs as strings, so renaming a class needs no retraining.
        model_version: The number of suggestion models that have been trained.
        requested_task: The task that is waiting or running.
        progress: The progress of the running job.
        results: The results of the last Finish and the last Count.
        task_error: Why the last task failed. Unlike `error_message`, no other job clears it.
        error_message: Why the last job failed, or "".
    """

    def __init__(self, project: Project, worker: Worker, *, effort: EffortName) -> None:
        self.suggestion_model: Model | None = None
        self.model_version = 0
        self.requested_task: Task | None = None
        self.progress: JobProgress | None = None
        self.results = TaskResults()
        self.task_error: TaskError | None = None
        self.error_message = ""
        self._project = project
        self._worker = worker
        self._effort = effort
        self._trained_label_version = -1
        self._count_inputs: _CountInputs | None = None
        self._remaining_extra_rounds = 0
        self._stop_event = threading.Event()

    @property
    def is_model_stale(self) -> bool:
        """Whether the finished labels have changed since the suggestion model was trained."""
        return self._trained_label_version != self._project.label_version

    @property
    def is_count_stale(self) -> bool:
        """Whether `results.count` is for another scene or other labels, or a later count failed."""
        if self.results.count is None:
            return False
        return self._count_inputs != _CountInputs.from_project(self._project)

    def submit_task(self, task: Task) -> None:
        """Run `task` next, cancelling any other task or suggestion training."""
        self.task_error = None
        self.error_message = ""
        self.requested_task = task

    def cancel_task(self) -> None:
        """Cancel the requested task."""
        self.requested_task = None

    def stop(self) -> None:
        """End `run_until_stopped` and the worker process."""
        self._stop_event.set()
        self._worker.stop_process()

    def run_until_stopped(self) -> None:
        """Run jobs as they become necessary. Requested tasks have priority."""
        with self._handle_job_errors():
            self._run_job(WarmUpJob(), should_cancel=lambda: False)
        while not self._stop_event.is_set():
            if task := self.requested_task:
                with self._handle_job_errors(task):
                    self._run_task(task)
                if self.requested_task is task:
                    self.requested_task = None
            elif self.is_model_stale or self._remaining_extra_rounds:
                with self._handle_job_errors():
                    self._train_suggestion_model()
            else:
                self._stop_event.wait(_POLL_INTERVAL_SECONDS)

    @contextlib.contextmanager
    def _handle_job_errors(self, task: Task | None = None) -> Iterator[None]:
        """Show a failure on the page and keep the scheduler running. `task` is the job's task."""
        try:
            yield
        except Cancelled:
            pass
        except InputError as error:
            self._record_failure(task, str(error))
        except WorkerMemoryError:
            self._record_failure(
                task,
                "training stopped, probably for lack of memory; your labels are saved, so free "
                "some memory and try again",
            )
        except Exception as error:  # noqa: BLE001 - Reported as a bug, with its traceback.
            traceback.print_exc()
            self._record_failure(
                task,
                f"internal error in fewparts ({error}); your labels are saved, and the terminal "
                "shows a traceback for a bug report",
            )
        finally:
            self.progress = None

    def _record_failure(self, task: Task | None, message: str) -> None:
        """Publish `message`. If suggestion training failed, suspend it until the labels change."""
        self.error_message = message
        if task:
            self.task_error = TaskError(task_type=task.task_type, message=message)
            if task.task_type == "count":
                self._count_inputs = None
            return
        self._remaining_extra_rounds = 0
        self._trained_label_version = self._project.label_version

    def _run_job[Result](self, job: Job[Result], should_cancel: Callable[[], bool]) -> Result:
        def report_progress(stage: str, fraction: float) -> None:
            self.progress = JobProgress(job=job.name, stage=stage, fraction=fraction)
            if should_cancel():
                raise Cancelled

        report_progress("Starting", 0)
        return self._worker.run_job(job, report_progress)

    def _train_suggestion_model(self) -> None:
        """Run one training round. An extra round is cancelled as soon as the labels change."""
        project = self._project
        label_version = project.label_version
        is_extra_round = label_version == self._trained_label_version
        finished = project.list_finished_images()[-_MAX_SUGGESTION_IMAGES:]
        class_ids = sorted(
            {box.class_id for _, annotations in finished for box in annotations.objects}
        )

        def should_cancel() -> bool:
            has_new_labels = project.label_version != label_version
            return self.requested_task is not None or (is_extra_round and has_new_labels)

        model = None
        if class_ids:
            images = [
                VersionedImage(
                    annotations.revision,
                    annotations.to_annotated_image(image.name, image.file, class_ids),
                )
                for image, annotations in finished
            ]
            job = SuggestionTrainingJob(images=images, class_names=tuple(map(str, class_ids)))
            model = self._run_job(job, should_cancel)
            if not is_extra_round and self.task_error is None:
                self.error_message = ""

        if is_extra_round:
            self._remaining_extra_rounds -= 1
        elif class_ids:
            self._remaining_extra_rounds = min(len(finished) // 2, _MAX_EXTRA_ROUNDS)
        else:
            self._remaining_extra_rounds = 0
        self.suggestion_model = model
        if model is not None:
            self.model_version += 1
        self._trained_label_version = label_version

    def _run_task(self, task: Task) -> None:
        """Run Finish or Count. Count first retrains unless the saved model is up to date."""
        project = self._project
        inputs = _CountInputs.from_project(project)
        scene_path = None
        if task.task_type == "count":
            frame_size = measure_recording_size(task.videos)
            scene_path = write_scene_file(inputs.scene, project.outputs, frame_size)
        project.restore_missing_images()
        _check_training_labels(project)
        model_path = project.outputs.find_path(OutputSuffix.MODEL)
        is_model_current = (
            inputs.label_digest == project.state.trained_digest and model_path.exists()
        )
        if task.task_type == "finish" or not is_model_current:
            model_path = self._train_final_model(task, inputs.label_digest)
        if scene_path:
            self._count_objects(task, model_path, scene_path, inputs)

    def _train_final_model(self, task: Task, label_digest: str) -> Path:
        """Train on the project file, save the model, and return its path."""
        project = self._project
        omissions = describe_omissions(project)
        job = FinalTrainingJob(
            label_path=project.path, channel=project.state.channel, effort=self._effort
        )
        model, warnings = self._run_job(job, lambda: self.requested_task is not task)
        model_path = project.outputs.find_path(OutputSuffix.MODEL)
        model.save(model_path)
        project.outputs.register_file(model_path)
        project.save_trained_digest(label_digest)
        summary = ModelSummary(
            path=str(model_path),
            image_count=model.summary.image_count,
            validation_image_count=model.summary.validation_image_count,
            score_ranges=dict(zip(model.classes, model.summary.formatted_ranges, strict=True)),
            warnings=warnings,
            omissions=omissions,
        )
        self.results = TaskResults(model=summary)
        return model_path

    def _count_objects(
        self, task: Task, model_path: Path, scene_path: Path, inputs: _CountInputs
    ) -> None:
        """Count in the task's videos, and save the report."""
        job = CountingJob(model_path=model_path, videos=task.videos, scene_path=scene_path)
        totals, report_html, warnings = self._run_job(job, lambda: self.requested_task is not task)
        report_path = self._project.outputs.find_path(OutputSuffix.REPORT)
        write_file(report_path, report_html)
        self._project.outputs.register_file(report_path)
        command = _format_command(
            ["fewparts", "count", model_path, *task.videos, "--scene", scene_path]
        )
        summary = CountSummary(
            totals=totals, report_path=str(report_path), command=command, warnings=warnings
        )
        self._count_inputs = inputs
        self.results = msgspec.structs.replace(self.results, count=summary)


def _check_training_labels(project: Project) -> None:
    """Raise `InputError` unless the final model has at least one box to train on."""
    labeled = [labels for _, labels in project.list_finished_images() if labels.objects]
    if not labeled:
        raise InputError("no finished image has a box; label one, and press Done")
    if all(labels.is_held_out for labels in labeled):
        raise InputError(
            "every finished image with a box is in the valid or test split; label an image of the "
            "train split, and press Done"
        )


def _format_command(arguments: Sequence[str | Path]) -> str:
    """Return a shell command line, with paths relative to the working directory."""
    return shlex.join(
        get_relative_path(argument, Path()) if isinstance(argument, Path) else argument
        for argument in arguments
    )
