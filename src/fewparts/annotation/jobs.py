"""The implementations of the jobs that run in the worker process."""

import contextlib
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

import fewparts
from fewparts.analytics.report_samples import ReportSampler
from fewparts.annotation.suggestions import predict_box_at_point
from fewparts.annotation.worker_protocol import (
    CountingJob,
    CountingResult,
    CountTotals,
    FinalTrainingJob,
    Job,
    SuggestionTrainingJob,
    TrainingResult,
    WarmUpJob,
)
from fewparts.datasets.types import DetectionDataset
from fewparts.errors import InputError
from fewparts.model import Model
from fewparts.reports.survey import render_survey_report
from fewparts.training.trainer import Trainer
from fewparts.utils.progress import ProgressCallback
from fewparts.utils.text import format_truncated_list
from fewparts.utils.warning_log import NO_INPUT_READ_MESSAGE
from fewparts.video.sampling import measure_video_duration

# With the page's polling and inference, new suggestions then appear within five seconds.
_SUGGESTION_TRAINING_SECONDS = 3.3


class JobRunner:
    """Runs jobs, and keeps the suggestion model's trainer between them."""

    def __init__(self, thread_count: int | None) -> None:
        self._thread_count = thread_count
        self._suggestion_trainer = Trainer(effort="quick", threads=thread_count)
        self._revisions_by_name: dict[str, str] = {}

    def run_job(self, job: Job[Any], report_progress: ProgressCallback) -> object:
        """Run `job` and return its result. `report_progress` may raise `Cancelled`."""
        match job:
            case WarmUpJob():
                _warm_up_kernels()
                return None
            case SuggestionTrainingJob():
                return self._train_suggestion_model(job, report_progress)
            case FinalTrainingJob():
                return self._train_final_model(job, report_progress)
            case CountingJob():
                return self._count_objects(job, report_progress)
        raise TypeError(f"unknown job type {type(job).__name__}")

    def _train_suggestion_model(
        self, job: SuggestionTrainingJob, report_progress: ProgressCallback
    ) -> Model:
        """Synchronize the trainer's images with those of `job`, and continue training."""
        revisions_by_name = {record.name: revision for revision, record in job.images}
        for name in self._revisions_by_name.keys() - revisions_by_name.keys():
            self._suggestion_trainer.drop(name)
        changed_records = tuple(
            record
            for revision, record in job.images
            if self._revisions_by_name.get(record.name) != revision
        )
        if changed_records:
            dataset = DetectionDataset("memory", "the labels", job.class_names, changed_records)
            self._suggestion_trainer.add_all(dataset)
        self._revisions_by_name = revisions_by_name
        return self._suggestion_trainer.draft(_SUGGESTION_TRAINING_SECONDS, report_progress)

    def _train_final_model(
        self, job: FinalTrainingJob, report_progress: ProgressCallback
    ) -> TrainingResult:
        trainer = Trainer(effort=job.effort, threads=self._thread_count)
        trainer.add_all(fewparts.read_labels(job.label_path, split="train", channel=job.channel))
        model = trainer.train(progress=report_progress)
        warnings = model.findings.problems if model.findings else ()
        return TrainingResult(replace(model, findings=None), warnings)

    def _count_objects(self, job: CountingJob, report_progress: ProgressCallback) -> CountingResult:
        """Count as the command does: an unreadable video is skipped, unless all of them are."""
        total_seconds = 0.0
        for video in job.videos:
            with contextlib.suppress(InputError):  # The count reports it.
                total_seconds += measure_video_duration(video)
        processed_seconds = 0.0
        model = fewparts.load(job.model_path)
        counting = fewparts.count(
            model, job.videos, scene=job.scene_path, threads=self._thread_count
        )
        report_sampler = ReportSampler(counting)
        try:
            for update in counting.updates():
                report_sampler.add_update(update)
                if update.moment:
                    processed_seconds += update.moment.duration
                report_progress("Counting", min(processed_seconds / (total_seconds or 1), 1))
        except InputError as error:
            if str(error) == NO_INPUT_READ_MESSAGE and counting.problems.lines:
                # The causes were logged to the terminal, which the page does not show.
                raise InputError(format_truncated_list(counting.problems.lines)) from error
            raise
        totals = msgspec.convert(counting.totals(), CountTotals)
        report_html = render_survey_report(counting, report_sampler)
        return CountingResult(totals, report_html, tuple(counting.problems.lines))


def _warm_up_kernels() -> None:
    """Train and run a tiny model, so that numba loads or compiles every kernel that is needed."""
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    boxes = np.array([[16, 16, 40, 40]], np.float32)
    trainer = Trainer(effort="quick", threads=1)
    trainer.add(pixels, boxes.tolist())
    model = trainer.draft(0.01)
    model.detect(pixels, 0)
    predict_box_at_point(model, pixels, (30, 30), boxes, boxes)
