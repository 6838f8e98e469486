"""Mock cameras on the loopback interface, which a test can start and stop."""

import contextlib
import itertools
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
from helpers.files import encode_frames
from helpers.programs import require_program
from helpers.waiting import wait_until

PASSWORD = "s3cret"
_FRAME_SECONDS = 0.04
_RTSP_LEAD_IN_FRAMES = 70  # Static frames, during which a client can connect.


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _stream_in_real_time(container, frames, stop_event):
    """Encode `frames` at 25 per second, then repeat the last one until `stop_event` is set."""
    due_times = itertools.count(time.monotonic(), _FRAME_SECONDS)

    def wait_for_next_frame():
        time.sleep(max(next(due_times) - time.monotonic(), 0))

    endless_frames = itertools.chain(frames, itertools.repeat(frames[-1]))
    running_frames = itertools.takewhile(lambda _: not stop_event.is_set(), endless_frames)
    with contextlib.suppress(OSError, av.FFmpegError), container:  # The client may disconnect.
        encode_frames(container, running_frames, after_frame=wait_for_next_frame)


@contextlib.contextmanager
def _run_http_server(port, handle_get, tls_context=None):
    """Answer each GET request with `handle_get(handler)`, and yield the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            handle_get(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def run_http_camera(port, frames, directory=None):
    """Stream MPEG-TS over HTTP, and yield the URL. `directory` is unused."""
    stop_event = threading.Event()

    def handle_get(handler):
        handler.send_response(200)
        handler.end_headers()
        container = av.open(handler.wfile, "w", "mpegts", buffer_size=4096)
        _stream_in_real_time(container, frames, stop_event)

    with _run_http_server(port, handle_get):
        try:
            yield f"http://admin:{PASSWORD}@127.0.0.1:{port}/live?token={PASSWORD}"
        finally:
            stop_event.set()


@contextlib.contextmanager
def run_rtsp_camera(port, frames, directory, transport="tcp"):
    """Stream RTSP through MediaMTX, whose files go in `directory`, and yield the URL."""
    program = require_program("mediamtx")
    config_lines = [
        *(f"{protocol}: no" for protocol in ("rtmp", "hls", "webrtc", "srt")),
        f"rtspTransports: [{transport}]",
        f"rtpAddress: 127.0.0.1:{port // 2 * 2}",  # RTP needs an even port, and RTCP the next.
        f"rtcpAddress: 127.0.0.1:{port // 2 * 2 + 1}",
        f"rtspAddress: 127.0.0.1:{port}",
        "paths:",
        "  live:",
    ]
    (directory / "mediamtx.yml").write_text("\n".join(config_lines) + "\n")
    log_path = directory / "mediamtx.log"
    url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/live"
    stop_event = threading.Event()
    with (
        log_path.open("w") as log_file,
        subprocess.Popen([program], cwd=directory, stdout=log_file) as server,
    ):
        try:
            wait_until(lambda: "[RTSP]" in log_path.read_text())
            container = av.open(url, "w", "rtsp", options={"rtsp_transport": transport})
            padded_frames = frames[:1] * _RTSP_LEAD_IN_FRAMES + frames
            threading.Thread(
                target=_stream_in_real_time,
                args=(container, padded_frames, stop_event),
                daemon=True,
            ).start()
            wait_until(lambda: "[path live]" in log_path.read_text())
            yield url
        finally:
            stop_event.set()
            server.kill()


@contextlib.contextmanager
def serve_http(get_body, tls_context=None):
    """Answer each request with `get_body(path)`, and yield the server's base URL.

    A `bytes` body is sent with its Content-Length, and an iterator of chunks without one. With
    `tls_context`, the server speaks HTTPS.
    """

    def handle_get(handler):
        body = get_body(handler.path)
        handler.send_response(200)
        if isinstance(body, bytes):
            handler.send_header("Content-Length", str(len(body)))
            body = [body]
        handler.end_headers()
        with contextlib.suppress(OSError):  # The client may disconnect.
            handler.wfile.writelines(body)

    with _run_http_server(0, handle_get, tls_context) as port:
        yield f"{'https' if tls_context else 'http'}://127.0.0.1:{port}"
