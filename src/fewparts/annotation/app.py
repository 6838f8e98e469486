"""The entry point for labeling images in the browser while a model trains on them."""

import contextlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from fewparts.config import EffortName
from fewparts.errors import InputError
from fewparts.io.files import PathLike
from fewparts.utils.parallel import resolve_thread_count
lazy from fewparts.annotation.project_loading import open_project
lazy from fewparts.annotation.scheduler import TrainingScheduler
lazy from fewparts.annotation.server import run_server
lazy from fewparts.annotation.worker import Worker


def label(
    inputs: PathLike | Sequence[PathLike],
    labels: PathLike | None = None,
    *,
    port: int | None = None,
    browser: bool = True,
    channel: int | str | None = None,
    threads: int | None = None,
    ready: Callable[[str], None] = print,
) -> Path:
    """Serve the labeling page on 127.0.0.1 until Ctrl-C.

    A model trains on the finished images in the background and suggests boxes for the others.
    Every edit is saved immediately, and a later call with the same inputs resumes the project.

    Args:
        inputs: Images, videos, directories of them, and label files to start from.
        labels: The COCO file to write. By default it is the project in the working directory that
            has any of the inputs, or else `NAME-labels.json`, named after the first input. A file
            that another tool wrote is only read.
        port: The TCP port. By default it is derived from the label file's path, so that an open
            page reconnects after a restart; if that port is busy, a free one is used.
        browser: Whether to open the page in the default browser.
        channel: The channel of each image file to label: its name, or its number from 1. The
            project stores it. By default, the stored channel, or else all.
        threads: The number of threads for training and counting. By default, one per CPU.
        ready: Called with the page's URL, which contains a secret token, once the port is open.

    Returns:
        The path of the label file. It does not exist if nothing was edited or imported.

    Raises:
        InputError: The `label` extra is not installed, an input cannot be read, the port is
            unavailable, or another process has the label file open.
    """
    if not all(importlib.util.find_spec(package) for package in ("starlette", "uvicorn")):
        raise InputError(
            "label needs starlette and uvicorn; in the fewparts source directory, run: "
            'pip install ".[label]"'
        )
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    input_paths = [Path(path) for path in inputs]
    if not input_paths:
        raise InputError("inputs is empty; give images or a video to label")
    return run_labeling_session(
        input_paths,
        Path(labels) if labels else None,
        port=port,
        open_browser=browser,
        channel=channel,
        threads=threads,
        on_ready=ready,
    )


def run_labeling_session(
    input_paths: Sequence[Path],
    label_path: Path | None = None,
    *,
    port: int | None = None,
    open_browser: bool = False,
    channel: int | str | None = None,
    threads: int | None = None,
    on_ready: Callable[[str], None] = print,
    effort: EffortName = "default",
) -> Path:
    """Open the project and serve it, as `label` does. `effort` is the final model's preset."""
    worker = Worker(resolve_thread_count(threads))
    with open_project(input_paths, label_path, channel) as project:
        scheduler = TrainingScheduler(project, worker, effort=effort)
        with contextlib.suppress(KeyboardInterrupt):
            run_server(project, scheduler, port=port, open_browser=open_browser, on_ready=on_ready)
        return project.path
