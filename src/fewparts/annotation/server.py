"""Run the HTTP server and the background threads of a labeling session."""

import contextlib
import os
import socket
import threading
import webbrowser
import zlib
from collections.abc import Callable
from pathlib import Path

import uvicorn

from fewparts.annotation.api import AnnotationApi
from fewparts.annotation.auth import AuthMiddleware, TokenStore
from fewparts.annotation.project import Project
from fewparts.annotation.scheduler import TrainingScheduler
from fewparts.annotation.web_app import create_web_app
from fewparts.errors import InputError

_HOST = "127.0.0.1"
_DEFAULT_PORTS = range(20000, 30000)  # Below the operating system's ephemeral ports.
# Background work waits up to this long for the first image to be served, so as not to delay it.
_FIRST_IMAGE_TIMEOUT_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 2


def run_server(
    project: Project,
    scheduler: TrainingScheduler,
    *,
    port: int | None,
    open_browser: bool,
    on_ready: Callable[[str], None],
) -> None:
    """Serve the page until Ctrl-C.

    Args:
        project: The project to edit.
        scheduler: Runs on a background thread, and is stopped on exit.
        port: The TCP port. By default it is derived from the project's path.
        open_browser: Whether to open the page in the default browser.
        on_ready: Called with the page's URL once the port is open.
    """
    stop_event = threading.Event()
    image_served_event = threading.Event()

    def run_scheduler() -> None:
        image_served_event.wait(_FIRST_IMAGE_TIMEOUT_SECONDS)
        if not stop_event.is_set():
            scheduler.run_until_stopped()

    def fill_image_pool() -> None:
        # Videos are sampled without delay, because their first frame may be blank.
        if not project.image_pool.videos:
            image_served_event.wait(_FIRST_IMAGE_TIMEOUT_SECONDS)
        project.image_pool.sample_video_frames(stop_event)
        project.image_pool.load_thumbnails(stop_event)

    with (
        _open_server_socket(port, project.path) as server_socket,
        contextlib.closing(TokenStore(project.path)) as tokens,
    ):
        server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        origin = f"http://{_HOST}:{server_socket.getsockname()[1]}"
        app = create_web_app(project, AnnotationApi(project, scheduler), image_served_event)
        config = uvicorn.Config(
            AuthMiddleware(app, tokens),
            lifespan="off",
            ws="none",
            access_log=False,  # Every logged path would contain the token.
            log_level="error",
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        on_ready(f"{origin}/{tokens.session_token}/")
        _start_daemon_thread(run_scheduler)
        _start_daemon_thread(fill_image_pool)
        if open_browser:
            _start_daemon_thread(lambda: webbrowser.open(f"{origin}/{tokens.one_time_token}"))
        try:
            uvicorn.Server(config).run([server_socket])
        finally:
            stop_event.set()
            scheduler.stop()


def _start_daemon_thread(function: Callable[[], object]) -> None:
    threading.Thread(target=function, daemon=True).start()


def _open_server_socket(port: int | None, label_path: Path) -> socket.socket:
    """Listen on `port`, or by default on a port that is derived from `label_path`.

    A stable port lets an open page reconnect after a restart. If it is busy, any free one is used.
    """
    if port is not None:
        return _listen_on_port(port)
    port_index = zlib.crc32(os.fsencode(label_path)) % len(_DEFAULT_PORTS)
    try:
        return _listen_on_port(_DEFAULT_PORTS[port_index])
    except InputError:
        return _listen_on_port(0)


def _listen_on_port(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise InputError(f"port {port}: {cause}; choose another --port, or omit it") from error
