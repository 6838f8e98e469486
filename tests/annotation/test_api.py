"""The API's handlers, with jobs that run in the test's process and a stored model."""

import io
import secrets
import threading
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import yaml
from helpers.files import save_video
from helpers.labeling_projects import open_inputs, save_boxes
from helpers.synthetic_images import generate_noise
from helpers.waiting import wait_until
from PIL import Image

from fewparts.annotation import api_schemas
from fewparts.annotation.api import AnnotationApi
from fewparts.annotation.image_pool import encode_for_browser
from fewparts.annotation.jobs import JobRunner
from fewparts.annotation.review import LabelReviewer
from fewparts.annotation.scheduler import TrainingScheduler
from fewparts.annotation.schemas import SceneShape
from fewparts.annotation.worker_protocol import CountingJob, FinalTrainingJob, TrainingResult
from fewparts.errors import InputError


class StoredModelWorker:
    """Counts for real, and returns `model` instead of training."""

    def __init__(self, model):
        self._model = model

    def run_job(self, job, report_progress):
        if isinstance(job, CountingJob):
            return JobRunner(1).run_job(job, report_progress)
        return TrainingResult(self._model, ()) if isinstance(job, FinalTrainingJob) else None

    def stop_process(self):
        pass


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for index in range(3):
        Image.fromarray(generate_noise(index, 30, 40)).save(f"photos/{index}.png")


@pytest.fixture
def start_api(model):
    """Return a function that starts a scheduler for a project, and returns the API."""
    running = []

    def start(project):
        scheduler = TrainingScheduler(project, StoredModelWorker(model), effort="quick")
        thread = threading.Thread(target=scheduler.run_until_stopped, daemon=True)
        thread.start()
        running.append((scheduler, thread))
        return AnnotationApi(project, scheduler)

    yield start
    for scheduler, thread in running:
        scheduler.stop()
        thread.join(timeout=30)


def get_state(api):
    return api.get_state(api_schemas.StateRequest(None))


def run_task(api, task_type):
    api.start_task(api_schemas.StartTaskRequest(task_type))
    wait_until(lambda: not get_state(api).requested_task, timeout=300)
    return get_state(api)


def save_line(project, points, size):
    line = SceneShape(shape_type="line", name="gate", points=points, world_meters=(None, None))
    draft = project.state.scene_draft
    edited = msgspec.structs.replace(draft, shapes=(line,), size=size, revision=secrets.token_hex())
    project.save_scene_draft(edited, draft.revision)


def test_finish_reports_omissions_and_later_edits(start_api):
    with open_inputs("photos") as project:
        box = (1, 1, 9, 9, project.add_class("car"))
        save_boxes(project, 0, box)
        save_boxes(project, 1, box, is_finished=False)
        api = start_api(project)
        state = run_task(api, "finish")
        assert state.results.model.omissions == ("Left out 1 image not marked as done: 1.png.",)
        assert not state.is_saved_model_stale
        undo = project.rename_class(1, "van")
        assert get_state(api).is_saved_model_stale
        project.apply_class_change(undo)
        assert not get_state(api).is_saved_model_stale
        save_boxes(project, 1, box)
        assert get_state(api).is_saved_model_stale
    with open_inputs("photos") as resumed:
        assert resumed.is_saved_model_stale


def test_count_scales_scene_and_reports_staleness_and_losses(start_api, video_file, video_frames):
    height, width = video_frames[0].shape[:2]
    video_file.copy("a.mp4")
    save_video(Path("b.mp4"), video_frames[:2])
    with open_inputs("photos", "a.mp4", "b.mp4") as project:
        save_boxes(project, 0, (1, 1, 9, 9, project.add_class("car")))
        points = ((20, 0), (20, 30))
        save_line(project, points, (40, 30))
        scene = yaml.safe_load(Path("photos-scene.yaml").read_text())
        assert scene == {"lines": {"gate": [[width / 2, 0], [width / 2, height]]}}

        Path("b.mp4").unlink()
        api = start_api(project)
        state = run_task(api, "count")
        counts = state.results.count.totals.crossing_counts["gate"]
        assert [sum(by_class.values()) for by_class in counts.values()] == [2, 2]
        assert any("b.mp4" in warning for warning in state.results.count.warnings)
        assert not state.is_count_stale
        save_line(project, ((9, 0), (9, 30)), (40, 30))
        assert get_state(api).is_count_stale
        save_line(project, points, (40, 30))
        assert not get_state(api).is_count_stale

        Path("a.mp4").write_bytes(b"damaged")
        state = run_task(api, "count")
        assert "a.mp4" in state.task_error.message
        assert state.is_count_stale


def test_select_next_image_offers_restored_image_and_passes_damaged_one(start_api):
    with open_inputs("photos") as project:
        api = start_api(project)
        missing, damaged, other = project.image_pool.images
        missing.path.rename("moved.bak")
        damaged.path.write_bytes(b"damaged")
        for image in (missing, damaged):
            with pytest.raises(InputError, match=image.path.name):
                api.get_annotations(api_schemas.ImageRequest(image.key))
        request = api_schemas.NextImageRequest(frozenset())
        assert api.select_next_image(request) == other.key
        Path("moved.bak").rename(missing.path)
        assert api.select_next_image(request) == missing.key


def test_select_next_image_offers_image_that_was_missing_at_start(start_api):
    with open_inputs("photos") as project:
        save_boxes(project, 0, is_finished=False)
    Path("photos/0.png").rename("moved.bak")
    with open_inputs("photos") as resumed:
        other_keys = frozenset(image.key for image in resumed.image_pool.images)
        Path("moved.bak").rename("photos/0.png")
        key = start_api(resumed).select_next_image(api_schemas.NextImageRequest(other_keys))
    assert key == project.image_pool.images[0].key


def test_encode_for_browser_shrinks_side_over_jpeg_limit():
    content, _ = encode_for_browser(np.zeros((20, 70_000), np.uint8))
    assert Image.open(io.BytesIO(content)).size == (32_767, 20)


def test_review_labels_gives_total_and_acceptable_boxes(model, sample_image):
    id_model = replace(model, classes=tuple(str(index + 1) for index in range(len(model.classes))))
    Image.fromarray(sample_image).save("street.png")
    with open_inputs("street.png") as project:
        for name in model.classes:
            project.add_class(name)
        false_boxes = [(index, 0, index + 2, 2, 1) for index in range(70)]
        save_boxes(project, 0, *false_boxes)
        reviewer = LabelReviewer(project)
        review = reviewer.review_labels(id_model, 1)
        missing = [item for item in review.items if item.issue_type == "missing_label"]
        assert missing
        assert (len(review.items), review.total_count) == (60, 70 + len(missing))
        save_boxes(project, 0, *[(*item.xyxy, item.predicted_class_id) for item in missing])
        assert reviewer.review_labels(id_model, 1).total_count == 0
