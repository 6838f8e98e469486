"""Run `fewparts label` in a subprocess, and drive it over HTTP or through a browser."""

import contextlib
import functools
import http.client
import json
import subprocess
import sys
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from helpers.cli import COMMAND
from playwright.sync_api import expect

TRAINING_TIMEOUT_MS = 400_000  # The first training may have to compile the kernels.
SERVER_TIMEOUT_SECONDS = 60
DESKTOP_VIEWPORT = {"width": 1280, "height": 800}
PHONE_VIEWPORT = {"width": 390, "height": 844}

expect.set_options(timeout=30_000)


class HttpResponse(NamedTuple):
    status: int
    content: bytes
    headers: http.client.HTTPMessage


class LabelServer:
    """A labeling server, which is terminated when its `with` block ends.

    Attributes:
        url: The URL that the server printed, including the access token.
        url_parts: The same, split by `urlsplit`.
    """

    def __init__(self, command, working_directory):
        self.process = subprocess.Popen(
            command, cwd=working_directory, stdout=subprocess.PIPE, text=True
        )
        with ThreadPoolExecutor(1) as executor:
            try:
                first_line = executor.submit(self.process.stdout.readline)
                self.url = first_line.result(SERVER_TIMEOUT_SECONDS).strip()
            except TimeoutError:
                self.process.kill()
                raise
        assert self.url, "the server exited without printing its URL"
        self.url_parts = urllib.parse.urlsplit(self.url)

    @classmethod
    def from_arguments(cls, working_directory, *arguments):
        """Start `fewparts label` with these command-line arguments."""
        return cls([*COMMAND, "label", *map(str, arguments), "--no-browser"], working_directory)

    @classmethod
    def from_script(cls, working_directory, source_code):
        """Run a Python script that starts a server and prints its URL."""
        script_path = working_directory / "serve.py"
        script_path.write_text(source_code)
        return cls([sys.executable, "-u", script_path], working_directory)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.communicate(timeout=SERVER_TIMEOUT_SECONDS)
        finally:
            self.process.kill()

    def send_request(self, path, body=None, headers=None):
        """Send a GET, or with `body` a POST. A relative `path` is appended to the access token."""
        full_path = path if path.startswith("/") else self.url_parts.path + path
        connection = http.client.HTTPConnection(
            self.url_parts.netloc, timeout=SERVER_TIMEOUT_SECONDS
        )
        with contextlib.closing(connection):
            connection.request("GET" if body is None else "POST", full_path, body, headers or {})
            response = connection.getresponse()
            return HttpResponse(response.status, response.read(), response.headers)

    def call_api(self, endpoint, **parameters):
        """Return the decoded response of an API request, which must succeed."""
        response = self.send_request(f"api/{endpoint}", json.dumps(parameters))
        assert response.status == 200, response.content
        return json.loads(response.content)


class PageDriver:
    """The labeling page in a new browser context. All coordinates are image pixels.

    On exit it asserts that the page raised no error and requested nothing from another origin.
    """

    def __init__(self, browser, server, class_names=(), viewport=DESKTOP_VIEWPORT, **options):
        self.page = browser.new_page(viewport=viewport, **options)
        self._allowed_url_prefixes = (f"http://{server.url_parts.netloc}/", "data:")
        self._violations = []
        self.page.on("request", lambda request: self._check_url(request.url))
        self.page.on("pageerror", lambda error: self._violations.append(error))
        self.page.goto(server.url)
        expect(self.page.locator("#help-dialog")).to_be_visible()
        if class_names:
            self.page.fill("#initial-class-names", ", ".join(class_names))
        self.page.click("#start")
        expect(self.page.locator("#image-name")).not_to_be_empty()
        if class_names:
            row_count = len(class_names) + 1  # The last row is for ignore regions.
            expect(self.page.locator("#class-list li")).to_have_count(row_count)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.context.close()
        assert self._violations == []

    @property
    def image_name(self):
        return self.page.text_content("#image-name")

    def to_screen(self, x, y):
        left, top, scale = self.page.evaluate(
            """async () => {
                await new Promise(requestAnimationFrame);
                const image = document.getElementById("image");
                const { x, y, width } = image.getBoundingClientRect();
                return [x, y, width / image.naturalWidth];
            }"""
        )
        return left + x * scale, top + y * scale

    def click_point(self, x, y, **options):
        self.page.mouse.click(*self.to_screen(x, y), **options)

    def drag_mouse(self, x1, y1, x2, y2):
        start = self.to_screen(x1, y1)
        end = self.to_screen(x2, y2)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()

    def send_touch(self, event_type, *points):
        """Send "touchStart", "touchMove" or "touchEnd" with one point per finger, in Chromium."""
        touches = [
            dict(zip("xy", self.to_screen(*point), strict=True), id=index)
            for index, point in enumerate(points)
        ]
        self._devtools.send(
            "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touches}
        )

    def swipe_fingers(self, start_points, end_points):
        self.send_touch("touchStart", *start_points)
        self.send_touch("touchMove", *end_points)
        self.send_touch("touchEnd")

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def finish_image(self):
        """Press Enter, and wait for the next image to open."""
        previous_name = self.image_name
        self.press_keys("Enter")
        expect(self.page.locator("#image-name")).not_to_have_text(previous_name)

    def wait_until_saved(self):
        expect(self.page.locator("#save-status")).to_have_text("Saved")

    @functools.cached_property
    def _devtools(self):
        return self.page.context.new_cdp_session(self.page)

    def _check_url(self, url):
        if not url.startswith(self._allowed_url_prefixes):
            self._violations.append(url)


class SavedBox(NamedTuple):
    xyxy: tuple[int, int, int, int]
    class_name: str
    origin: str


def read_saved_boxes(label_path, *, finished=False):
    """Return the boxes of the finished or the unfinished images, rounded and sorted."""
    document = json.loads(label_path.read_text())
    class_names = {category["id"]: category["name"] for category in document["categories"]}
    section = document if finished else document["fewparts"]
    boxes = []
    for annotation in section["annotations"]:
        x, y, width, height = annotation["bbox"]
        xyxy = (round(x), round(y), round(x + width), round(y + height))
        boxes.append(SavedBox(xyxy, class_names[annotation["category_id"]], annotation["origin"]))
    return sorted(boxes)
