"""The labeling server's access control, request validation and process lifetime."""

import contextlib
import json
import socket
from pathlib import Path

import pytest
from helpers.annotation_client import LabelServer
from helpers.cli import run_cli
from helpers.synthetic_images import generate_noise
from helpers.waiting import wait_until
from PIL import Image

STATE_REQUEST = '{"cursor": null}'
# It has no `__main__` guard, and makes one handler raise as a bug would.
FAULTY_HANDLER_SCRIPT = """
import fewparts
from fewparts.annotation.api import AnnotationApi
AnnotationApi.cancel_task = lambda api, request: {}["missing"]
fewparts.label("input.png", "faulty.json", browser=False)
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    for name in ("input.png", "private.png"):
        Image.fromarray(generate_noise(0, 40, 60)).save(directory / name)
    return directory


@pytest.fixture(scope="module")
def server(directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_STATE_HOME", str(directory / ".state"))
        with LabelServer.from_arguments(directory, "input.png", "--labels", "out.json") as server:
            yield server


def test_server_serves_page_on_loopback_with_security_policy(server):
    assert server.url_parts.hostname == "127.0.0.1"
    assert len(server.url_parts.path) > 30
    response = server.send_request("", headers={"Origin": f"http://{server.url_parts.netloc}"})
    assert response.status == 200
    assert "default-src 'self'" in response.headers["content-security-policy"]


def test_server_rejects_missing_or_wrong_token(server):
    truncated_token_path = server.url_parts.path[:-2] + "/"
    for path in ("/", "/main.js", "/api/get_state", "/wrong/", truncated_token_path, "/%ff/"):
        assert server.send_request(path).status == 403


@pytest.mark.parametrize(
    "headers", [{"Host": "example.org"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}]
)
def test_server_rejects_foreign_host_or_origin_header(server, headers):
    assert server.send_request("api/get_state", STATE_REQUEST, headers).status == 403


def test_server_serves_only_input_images(server):
    (image,) = server.call_api("get_state", cursor=None)["changed_images"]
    assert server.send_request(f"images/{image['key']}").content.startswith(b"\x89PNG")
    for path in ("images/private.png", "private.png", "../out.json", "..%2Fserver.py", "report"):
        assert server.send_request(path).status == 404


@pytest.mark.parametrize("endpoint", ["__init__", "build_route_table"])
def test_server_exposes_only_route_table(server, endpoint):
    assert server.send_request(f"api/{endpoint}", "{}").status == 404


def test_get_state_lists_each_image_once_per_server(server):
    cursor = server.call_api("get_state", cursor=None)["cursor"]
    assert server.call_api("get_state", cursor=cursor)["changed_images"] == []
    stale_cursor = cursor | {"server_id": "previous"}
    assert len(server.call_api("get_state", cursor=stale_cursor)["changed_images"]) == 1


@pytest.mark.parametrize(
    "body", ["{", "[]", "{}", '{"task_type": "other"}', r'{"task_type": "\udcff"}']
)
def test_server_rejects_body_that_does_not_match_schema(server, body):
    response = server.send_request("api/start_task", body)
    assert response.status == 400
    assert "invalid request" in json.loads(response.content)


@pytest.mark.parametrize(
    ("changes", "expected_status"),
    [
        ({"boxes": [{"xyxy": [0, 0, float("nan"), 9], "class_id": 0, "origin": "drawn"}]}, 422),
        ({"boxes": [{"xyxy": [0, 0, 9, 9], "class_id": 7, "origin": "drawn"}]}, 422),
        ({"boxes": None}, 400),
        ({"rejected_boxes": [[1, 2, 3]]}, 400),
        ({"revision": 5}, 400),
    ],
)
def test_save_annotations_rejects_invalid_edit(server, directory, changes, expected_status):
    key = server.call_api("select_next_image", excluded_keys=[])
    document = server.call_api("get_annotations", key=key) | {"revision": "new"} | changes
    body = json.dumps({"key": key, "document": document, "base_revision": ""})
    assert server.send_request("api/save_annotations", body).status == expected_status
    assert not (directory / "out.json").exists()


def test_server_reports_handler_bug_as_internal_error(directory, capfd):
    with LabelServer.from_script(directory, FAULTY_HANDLER_SCRIPT) as server:
        response = server.send_request("api/cancel_task", "{}")
    assert response.status == 500
    assert "internal error" in json.loads(response.content)
    assert "KeyError: 'missing'" in capfd.readouterr().err


def test_label_command_rejects_open_project_and_busy_port(server, directory):
    arguments = ["label", directory / "input.png", "--no-browser", "--labels"]
    result = run_cli(*arguments, directory / "out.json")
    assert result.has_error_line("out.json", "another fewparts label")
    result = run_cli(*arguments, directory / "other.json", "--port", server.url_parts.port)
    assert result.has_error_line("--port")


def list_child_pids(pid):
    children_paths = Path(f"/proc/{pid}/task").glob("*/children")
    child_pids = []
    for path in children_paths:
        with contextlib.suppress(FileNotFoundError):  # The thread has just ended.
            child_pids += map(int, path.read_text().split())
    return child_pids


def has_process_exited(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()  # A zombie awaits its parent.
    except FileNotFoundError, ProcessLookupError:
        return True


def test_worker_exits_when_server_is_killed(directory):
    with LabelServer.from_arguments(directory, "input.png", "--labels", "killed.json") as server:
        server.call_api("get_state", cursor=None)
        (worker_pid,) = wait_until(lambda: list_child_pids(server.process.pid))
        server.process.kill()
    wait_until(lambda: has_process_exited(worker_pid), timeout=120)
    socket.create_server(("127.0.0.1", server.url_parts.port)).close()  # The port is free again.
