"""Run jobs in a child process, so that training never holds the server's GIL.

The messages of `worker_protocol` are pickled over the child's standard input and output. The child
exits when its standard input closes, which also happens if the server is killed.

`multiprocessing` is not used: its spawn and forkserver methods import the main module again, which
would restart a script that calls `fewparts.label()` without an `if __name__ == "__main__"` guard.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import traceback
from typing import IO, Any, NoReturn, cast

from fewparts.annotation.worker_protocol import (
    CancelMessage,
    CrashMessage,
    ErrorMessage,
    Job,
    ProgressMessage,
    ResultMessage,
)
from fewparts.errors import Cancelled, InputError
from fewparts.utils.progress import ProgressCallback
lazy from fewparts.annotation.jobs import JobRunner

_PROGRESS_INTERVAL_SECONDS = 0.1
_NICENESS = 5  # Gives the browser and the server priority over training.
_EXIT_TIMEOUT_SECONDS = 5  # How long a child that closed its output gets to report its exit status.
_SIGKILL_EXIT_STATUS = -9  # Linux kills a process in this way when memory runs out.
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


class WorkerMemoryError(Exception):
    """The worker ran out of memory, or was killed as if it had."""


class WorkerCrashError(Exception):
    """The worker failed because of a bug. A note holds its traceback, if there is one."""


class Worker:
    """A handle on the child process, which starts on demand and runs one job at a time."""

    def __init__(self, thread_count: int | None) -> None:
        self._thread_count = thread_count
        self._process: subprocess.Popen[bytes] | None = None

    def run_job[Result](self, job: Job[Result], report_progress: ProgressCallback) -> Result:
        """Run `job` and wait for its result. `report_progress` cancels it by raising `Cancelled`.

        Raises:
            Cancelled: The job was cancelled.
            InputError: The job's input was invalid.
            WorkerMemoryError: The process ran out of memory. The next job starts a new one.
            WorkerCrashError: The process failed for another reason. The next job starts a new one.
        """
        process = self._process or self._start_process()
        try:
            reply = _exchange_messages(process, job, report_progress)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_TIMEOUT_SECONDS)
            exit_status = process.returncode
            self.stop_process()
            if exit_status == _SIGKILL_EXIT_STATUS:
                raise WorkerMemoryError("the worker process was killed") from error
            raise WorkerCrashError(f"the worker process ended with status {exit_status}") from error
        if isinstance(reply, ResultMessage):
            return cast(Result, reply.result)
        if isinstance(reply, ErrorMessage):
            raise reply.error
        self.stop_process()
        if reply.is_out_of_memory:
            raise WorkerMemoryError(reply.summary)
        crash = WorkerCrashError(reply.summary)
        crash.add_note(f"In the worker process:\n{reply.traceback}")
        raise crash

    def stop_process(self) -> None:
        """Kill the child process, if it is running. Any thread may call this."""
        process = self._process
        self._process = None
        if process:
            process.kill()
            process.wait()

    def _start_process(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(self._thread_count or 0)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C then reaches only the server.
        )
        self._process = process
        return process


def _exchange_messages(
    process: subprocess.Popen[bytes], job: Job[Any], report_progress: ProgressCallback
) -> ResultMessage | ErrorMessage | CrashMessage:
    """Send `job`, forward its progress, and return the final message."""
    request_pipe = cast(IO[bytes], process.stdin)
    reply_pipe = cast(IO[bytes], process.stdout)
    _send_message(request_pipe, job)
    while isinstance(message := pickle.load(reply_pipe), ProgressMessage):
        try:
            report_progress(message.stage, message.fraction)
        except Cancelled:
            _send_message(request_pipe, CancelMessage())
    return message


def _send_message(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


class _WorkerLoop:
    """The child's side of the protocol."""

    def __init__(self, reply_pipe: IO[bytes], thread_count: int | None) -> None:
        self._reply_pipe = reply_pipe
        self._runner = JobRunner(thread_count)
        self._jobs = queue.SimpleQueue[Job[Any]]()
        self._cancel_event = threading.Event()
        self._last_report_time = 0.0

    def serve_jobs(self) -> NoReturn:
        threading.Thread(target=self._read_requests, daemon=True).start()
        with contextlib.suppress(BrokenPipeError):
            while True:
                _send_message(self._reply_pipe, self._run_job(self._jobs.get()))
        os._exit(0)

    def _read_requests(self) -> NoReturn:
        """Queue jobs until standard input closes, then end the process even if a job is running."""
        try:
            while True:
                message = pickle.load(sys.stdin.buffer)
                if isinstance(message, CancelMessage):
                    self._cancel_event.set()
                else:
                    self._cancel_event.clear()
                    self._jobs.put(message)
        except EOFError, pickle.UnpicklingError:
            os._exit(0)
        except Exception:  # noqa: BLE001 - Without this thread, the server would wait forever.
            traceback.print_exc()
            os._exit(1)

    def _run_job(self, job: Job[Any]) -> ResultMessage | ErrorMessage | CrashMessage:
        try:
            return ResultMessage(self._runner.run_job(job, self._report_progress))
        except (Cancelled, InputError) as error:
            return ErrorMessage(error)
        except Exception as error:  # noqa: BLE001 - The server logs it as a bug.
            return CrashMessage(
                summary=f"{type(error).__name__}: {error}",
                traceback=traceback.format_exc(),
                is_out_of_memory=isinstance(error, MemoryError),
            )

    def _report_progress(self, stage: str, fraction: float) -> None:
        if self._cancel_event.is_set():
            raise Cancelled
        now = time.monotonic()
        if now > self._last_report_time + _PROGRESS_INTERVAL_SECONDS:
            self._last_report_time = now
            _send_message(self._reply_pipe, ProgressMessage(stage, float(fraction)))


def _run_worker(thread_count: int | None) -> NoReturn:
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    # Redirect standard output, so that nothing that a library prints can corrupt the messages.
    reply_pipe = os.fdopen(os.dup(_STDOUT_DESCRIPTOR), "wb")
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    _WorkerLoop(reply_pipe, thread_count).serve_jobs()


if __name__ == "__main__":
    _run_worker(int(sys.argv[1]) or None)
