"""What the page is told when a background job fails."""

import threading

import pytest
from helpers.synthetic_images import generate_noise
from helpers.waiting import wait_until
from PIL import Image

from fewparts.annotation.project_loading import open_project
from fewparts.annotation.scheduler import Task, TrainingScheduler
from fewparts.annotation.worker import WorkerCrashError, WorkerMemoryError
from fewparts.errors import InputError


class FailingWorker:
    def __init__(self, error):
        self._error = error

    def run_job(self, job, report_progress):
        raise self._error

    def stop_process(self):
        pass


@pytest.mark.parametrize(
    ("error", "expected_text", "expects_traceback"),
    [
        (InputError("0.png: unreadable"), "0.png: unreadable", False),
        (WorkerMemoryError(), "lack of memory", False),
        (WorkerCrashError("KeyError: 'x'"), "internal error in fewparts (KeyError: 'x')", True),
    ],
)
def test_scheduler_reports_failure_and_keeps_running(
    tmp_path, capsys, error, expected_text, expects_traceback
):
    Image.fromarray(generate_noise(0, 40, 60)).save(tmp_path / "0.png")
    with open_project([tmp_path / "0.png"], tmp_path / "labels.json", None) as project:
        scheduler = TrainingScheduler(project, FailingWorker(error), effort="quick")
        thread = threading.Thread(target=scheduler.run_until_stopped, daemon=True)
        thread.start()
        try:
            assert expected_text in wait_until(lambda: scheduler.error_message)
            scheduler.submit_task(Task("finish", []))
            assert "no finished image" in wait_until(lambda: scheduler.error_message)
        finally:
            scheduler.stop()
            thread.join(timeout=30)
    assert ("Traceback" in capsys.readouterr().err) is expects_traceback
