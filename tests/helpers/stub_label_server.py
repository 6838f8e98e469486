"""A labeling server in a thread of the test process, with stubs for everything that trains."""

import contextlib
import socket
import threading
import urllib.parse

import uvicorn

from fewparts.annotation.api import AnnotationApi
from fewparts.annotation.api_schemas import Suggestion
from fewparts.annotation.auth import AuthMiddleware, TokenStore
from fewparts.annotation.project_loading import open_project
from fewparts.annotation.scheduler import TrainingScheduler
from fewparts.annotation.web_app import create_web_app

_SHUTDOWN_TIMEOUT_SECONDS = 30


class StubWorker:
    """Responds to each job with `results[job.name]`, or raises it if it is an exception."""

    def __init__(self):
        self.results = {}

    def run_job(self, job, _report_progress):
        result = self.results.get(job.name)
        if isinstance(result, Exception):
            raise result
        return result

    def stop_process(self):
        pass


class StubModelApi(AnnotationApi):
    """The real API, except that the test provides the model's suggestions and review."""

    suggestions = ()
    review = None

    def get_suggestions(self, _request):
        return list(self.suggestions)

    def review_labels(self, _request):
        return self.review


class StubLabelServer:
    """Serves `input_paths` on a free port until its `with` block ends. It starts in milliseconds.

    Attributes:
        url: The page's URL, including the access token.
        url_parts: The same, split by `urlsplit`.
    """

    def __init__(self, input_paths, label_path):
        with contextlib.ExitStack() as stack:
            self.project = stack.enter_context(open_project(input_paths, label_path, None))
            self.project.image_pool.sample_video_frames(threading.Event())
            self.worker = StubWorker()
            self._scheduler = TrainingScheduler(self.project, self.worker, effort="quick")
            self._api = StubModelApi(self.project, self._scheduler)
            tokens = stack.enter_context(contextlib.closing(TokenStore(label_path)))
            server_socket = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            app = AuthMiddleware(create_web_app(self.project, self._api, threading.Event()), tokens)
            config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None)
            server = uvicorn.Server(config)
            _start_thread(stack, self._scheduler.run_until_stopped, self._scheduler.stop)
            _start_thread(
                stack,
                lambda: server.run([server_socket]),
                lambda: setattr(server, "should_exit", True),
            )
            self.url = f"http://127.0.0.1:{server_socket.getsockname()[1]}/{tokens.session_token}/"
            self.url_parts = urllib.parse.urlsplit(self.url)
            self._exit_stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def publish_model(self, suggestions=(), review=None):
        """Announce a new model. It suggests these (xyxy, class ID) pairs in every image."""
        self._api.suggestions = [
            Suggestion(xyxy=xyxy, class_id=class_id, confidence=0.9)
            for xyxy, class_id in suggestions
        ]
        self._api.review = review
        self._scheduler.model_version += 1


def _start_thread(stack, run_function, stop_function):
    """Run a function in a thread, which is stopped and joined when `stack` closes."""
    thread = threading.Thread(target=run_function, daemon=True)
    thread.start()
    stack.callback(thread.join, _SHUTDOWN_TIMEOUT_SECONDS)
    stack.callback(stop_function)
