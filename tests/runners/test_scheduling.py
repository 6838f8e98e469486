"""Recordings of several files: in parallel, from the cache, and on a cluster."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster
from helpers.cli import run_cli
from helpers.files import save_video
from helpers.video_frames import CENTER_LINE
from helpers.waiting import wait_until

import fewparts
from fewparts.runners.frame_inference import DescriptionJob


@pytest.fixture
def archive(video_frames, tmp_path):
    """Four one-second files whose names sort against their times, and a fifth after an outage."""
    directory = tmp_path / "archive"
    for second, prefix in enumerate("dcba"):
        images = video_frames[25 * second : 25 * (second + 1)]
        save_video(directory / f"{prefix}_20270131_08000{second}.mp4", images)
    save_video(directory / "e_20270131_084000.mp4", video_frames)
    return directory


def test_parallel_files_keep_tracks_across_joins_and_show_outage(model, archive):
    counting = fewparts.count(model, archive, [CENTER_LINE])
    crossings = list(counting)
    assert [crossing.time.minute for crossing in crossings] == [0] * 4 + [40] * 4
    assert {crossing.track for crossing in crossings[:4]} == {1, 2, 3, 4}
    intervals = counting.totals()["intervals"]
    assert [interval["observed"] for interval in intervals] == [4, 0, 4]
    assert [interval["total"] for interval in intervals] == [4, None, 4]

    sequential_crossings = list(fewparts.count(model, archive, [CENTER_LINE], images=True))
    assert sequential_crossings == crossings


def test_rerun_processes_only_uncached_files(model_file, archive, video_frames, monkeypatch):
    processed_sources = []
    process_source = DescriptionJob.process_source

    def record_call(job, source, *arguments):
        processed_sources.append(source)
        return process_source(job, source, *arguments)

    def run_count(*options):
        """Return the total, and the number of files that the detector processed."""
        processed_sources.clear()
        result = run_cli("count", model_file, archive, "--json", *options)
        return result.json["total"], len(processed_sources)

    monkeypatch.setattr(DescriptionJob, "process_source", record_call)
    assert run_count("--line", CENTER_LINE) == (8, 5)
    assert run_count("--line", "250,0,250,320") == (8, 0)
    save_video(archive / "e_20270131_084000.mp4", video_frames[:9])
    assert run_count("--line", CENTER_LINE) == (4, 1)
    assert run_count("--line", CENTER_LINE, "--min-confidence", 0.61) == (4, 5)
    assert run_count("--line", CENTER_LINE, "--fresh") == (4, 5)


def test_count_skips_unreadable_file(model_file, archive):
    (archive / "f_20270131_090000.mp4").write_text("broken")
    result = run_cli("count", model_file, archive, "--line", CENTER_LINE, "--json")
    assert result.has_error_line("f_20270131_090000.mp4")
    assert result.json["total"] == 8


def start_dask_worker(scheduler_address, name):
    options = ["--nthreads=1", "--no-nanny", "--no-dashboard", f"--name={name}"]
    options += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler_address, *options]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def test_cluster_matches_local_run_despite_killed_worker(model, archive):
    with (
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as executor,
    ):
        address = cluster.scheduler_address
        processes = [start_dask_worker(address, name=index) for index in range(2)]

        def list_busy_workers():
            return [worker for worker in cluster.scheduler.workers.values() if worker.processing]

        def kill_busy_worker():
            worker, *_ = wait_until(list_busy_workers, timeout=60, interval=0.01)
            processes[int(worker.name)].kill()

        try:
            client.wait_for_workers(2, timeout=60)
            kill_future = executor.submit(kill_busy_worker)
            cluster_crossings = list(fewparts.count(model, archive, [CENTER_LINE], cluster=address))
            kill_future.result(timeout=60)
        finally:
            for process in processes:
                process.kill()
                process.wait(timeout=30)
    assert len(cluster_crossings) == 8
    assert cluster_crossings == list(fewparts.count(model, archive, [CENTER_LINE], fresh=True))
