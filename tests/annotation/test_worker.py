"""How the worker process reports results and failures."""

import pytest

from fewparts.annotation.worker import Worker, WorkerCrashError
from fewparts.annotation.worker_protocol import FinalTrainingJob, Job
from fewparts.errors import InputError


@pytest.fixture
def worker():
    worker = Worker(thread_count=1)
    yield worker
    worker.stop_process()


def ignore_progress(stage, fraction):
    pass


def test_run_job_reports_bug_with_traceback_and_recovers(worker, tmp_path):
    with pytest.raises(WorkerCrashError, match="TypeError: unknown job type") as crash:
        worker.run_job(Job(), ignore_progress)
    assert "in run_job" in crash.value.__notes__[0]

    job = FinalTrainingJob(label_path=tmp_path / "missing.json", channel=None, effort="quick")
    with pytest.raises(InputError, match=r"missing\.json"):
        worker.run_job(job, ignore_progress)
