"""End-to-end tests of the labeling page, in real browsers against a real server."""

import json
import re
import time

import numpy as np
import pytest
from helpers.annotation_client import (
    TRAINING_TIMEOUT_MS,
    LabelServer,
    PageDriver,
    read_saved_boxes,
)
from helpers.browsers import parametrize_browsers
from helpers.cli import run_cli
from helpers.files import save_video
from helpers.synthetic_images import generate_noise, generate_shape_images
from PIL import Image, ImageDraw
from playwright.sync_api import expect

HTML_LIKE_NAME = "<img src=x onerror=alert(1)>"  # The page must show it as text.
FRAME_DURATION_MS = 40
IMAGE_DISPLAY_SECONDS = 1.1  # The page refuses Done for 1 s after an unedited image opens.
QUICK_SESSION_SCRIPT = """
from pathlib import Path
from fewparts.annotation.app import run_labeling_session
run_labeling_session([Path("rings.mp4")], effort="quick")
"""


def compute_ring_boxes(frame_index):
    """Return the boxes of five rings that fall through a 240 x 160 frame and cross y = 80."""
    corners = [(20 + 45 * lane, 2 * frame_index + 30 - 40 * lane) for lane in range(5)]
    return [(x, y, x + 26, y + 26) for x, y in corners]


def generate_ring_frames():
    for frame_index in range(140):
        image = Image.fromarray(generate_noise(0, 160, 240) // 8 + 50)
        for box in compute_ring_boxes(frame_index):
            ImageDraw.Draw(image).ellipse(box, outline=230, width=6)
        yield np.array(image.convert("RGB"))


def label_ring_frame(driver):
    """Draw the rings of the open frame. One that is mostly outside becomes an ignore region."""
    frame_index = int(re.search(r"(\d+)ms", driver.image_name)[1]) // FRAME_DURATION_MS
    for x1, y1, x2, y2 in compute_ring_boxes(frame_index):
        if y2 > 4 and y1 < 156:
            driver.press_keys("1" if y1 > -8 and y2 < 168 else "i")
            driver.drag_mouse(x1, max(y1, 0), x2, min(y2, 160))
    driver.finish_image()


@parametrize_browsers
def test_page_labels_video_trains_and_counts(browser, tmp_path):
    video_path = save_video(tmp_path / "rings.mp4", generate_ring_frames())
    with (
        LabelServer.from_script(tmp_path, QUICK_SESSION_SCRIPT) as server,
        PageDriver(browser, server, ["ring"]) as driver,
    ):
        page = driver.page
        expect(page.locator("#finished-count")).to_have_text(re.compile(r"of [2-9]\d"))
        label_ring_frame(driver)
        label_ring_frame(driver)
        expect(page.locator("#done")).to_contain_text("Accept", timeout=TRAINING_TIMEOUT_MS)
        expect(page.locator("#job-stage")).to_have_text("Up to date")
        time.sleep(IMAGE_DISPLAY_SECONDS)
        driver.finish_image()

        page.click("#view-review")
        expect(page.locator("#review-summary")).to_contain_text("The model")

        page.click("#view-count")
        driver.drag_mouse(0, 80, 240, 80)
        page.click("#count")
        results = page.locator("#count-results")
        expect(results).to_contain_text("line 1, down: ring5", timeout=TRAINING_TIMEOUT_MS)
        report = server.send_request(page.get_attribute("#report", "href"))
        assert report.status == 200
        assert b"line 1" in report.content
        assert "sandbox" in report.headers["content-security-policy"]

    label_path = tmp_path / "rings-labels.json"
    origins = {box.origin for box in read_saved_boxes(label_path, finished=True)}
    assert origins == {"drawn", "accepted"}
    assert run_cli("check", label_path, "--json").json["images"] == 3
    model_path = tmp_path / "rings.fewparts"
    scene_path = tmp_path / "rings-scene.yaml"
    count_result = run_cli("count", model_path, video_path, "--scene", scene_path, "--json")
    assert count_result.json["total"] == 5


@pytest.fixture
def label_path(tmp_path):
    """The project file for four images in `images/`, each with one ring and one cross."""
    (tmp_path / "images").mkdir()
    images, _ = generate_shape_images(4, 0)
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(tmp_path / "images" / f"{index}{HTML_LIKE_NAME}.png")
    return tmp_path / "images-labels.json"


@pytest.fixture
def server(label_path):
    with LabelServer.from_arguments(label_path.parent, "images") as server:
        yield server


def test_page_draws_edits_and_undoes_boxes(browser, server, label_path):
    with PageDriver(browser, server, ["a", HTML_LIKE_NAME]) as driver:
        page = driver.page

        def read_boxes():
            driver.wait_until_saved()
            return [(*box.xyxy, box.class_name) for box in read_saved_boxes(label_path)]

        # Draw one box from its bottom-right corner, and one that extends past the image.
        driver.drag_mouse(50, 60, 10, 20)
        driver.press_keys("2")
        driver.drag_mouse(100, 100, 170, 125)
        assert read_boxes() == [(10, 20, 50, 60, "a"), (100, 100, 160, 120, HTML_LIKE_NAME)]

        # Select, move, resize, nudge and reclassify the first box.
        driver.click_point(30, 40)
        driver.drag_mouse(30, 40, 35, 50)
        driver.drag_mouse(55, 70, 65, 75)
        driver.press_keys("ArrowRight", "Control+Shift+ArrowDown", "i")
        assert read_boxes()[0] == (16, 30, 66, 85, "ignore")

        # Undo twice and redo once, then delete the second box and undo that.
        driver.press_keys("Control+z", "Control+z", "Control+Shift+z", "Escape")
        driver.click_point(130, 110, button="right")
        assert read_boxes() == [(16, 30, 66, 85, "a")]
        driver.press_keys("Control+z", "1")

        # Zoom in, and draw a tiny box.
        page.mouse.move(*driver.to_screen(80, 10))
        for _ in range(6):
            page.mouse.wheel(0, -150)
        driver.drag_mouse(79, 9, 82, 11)
        assert read_boxes()[1] == (79, 9, 82, 11, "a")

        # Rename one class, and merge the other into it.
        page.get_by_label("Rename or merge a", exact=True).click()
        page.fill("#class-name", "b")
        driver.press_keys("Enter")
        page.get_by_label(f"Rename or merge {HTML_LIKE_NAME}").click()
        page.get_by_role("button", name="Merge", exact=True).click()
        expect(page.locator("#class-list li")).to_have_count(2)
        assert [class_name for *_, class_name in read_boxes()] == ["b"] * 3

        assert HTML_LIKE_NAME in driver.image_name
        assert page.locator("img").count() == 1
        assert read_saved_boxes(label_path, finished=True) == []


def test_page_draws_with_one_finger_and_zooms_with_two(browser, server, label_path):
    with PageDriver(browser, server, ["a"], has_touch=True) as driver:

        def measure_scale():
            return driver.to_screen(1, 0)[0] - driver.to_screen(0, 0)[0]

        driver.swipe_fingers([(10, 10)], [(40, 50)])
        initial_scale = measure_scale()
        driver.swipe_fingers([(70, 60), (90, 60)], [(60, 60), (100, 60)])
        assert measure_scale() / initial_scale == pytest.approx(2, 0.05)
        driver.wait_until_saved()
        assert read_saved_boxes(label_path) == [((10, 10, 40, 50), "a", "drawn")]


def test_page_keeps_edits_across_server_kill_and_restart(browser, server, label_path):
    with PageDriver(browser, server, ["a"]) as driver:
        driver.drag_mouse(10, 10, 40, 40)
        driver.wait_until_saved()
        server.process.kill()
        assert len(read_saved_boxes(label_path)) == 1
        driver.drag_mouse(60, 60, 90, 90)
        expect(driver.page.locator("#save-alert")).to_contain_text("no connection")
        expect(driver.page.locator("#save-status")).to_have_text("Not saved")
        with LabelServer.from_arguments(label_path.parent, "images") as restarted_server:
            assert restarted_server.url != server.url
            driver.wait_until_saved()
            expect(driver.page.locator("#save-alert")).to_be_hidden()
            driver.finish_image()
            driver.wait_until_saved()
    saved_boxes = read_saved_boxes(label_path, finished=True)
    assert [box.xyxy for box in saved_boxes] == [(10, 10, 40, 40), (60, 60, 90, 90)]


def test_page_merges_concurrent_edits_from_two_tabs(browser, server, label_path):
    with PageDriver(browser, server, ["a"]) as first_tab:
        first_tab.drag_mouse(10, 10, 40, 40)
        first_tab.wait_until_saved()
        with PageDriver(browser, server) as second_tab:
            second_tab.page.context.set_offline(True)
            second_tab.drag_mouse(60, 60, 90, 90)
            first_tab.click_point(20, 20, button="right")
            first_tab.drag_mouse(100, 10, 130, 40)
            first_tab.wait_until_saved()
            second_tab.page.context.set_offline(False)
            second_tab.wait_until_saved()
    saved_boxes = read_saved_boxes(label_path)
    assert [box.xyxy for box in saved_boxes] == [(60, 60, 90, 90), (100, 10, 130, 40)]


def test_page_corrects_rejects_and_requests_suggestions(browser, server, label_path):
    _, labels_by_image = generate_shape_images(4, 0)
    with PageDriver(browser, server, ["ring", "cross"]) as driver:
        page = driver.page

        def get_true_labels():
            return labels_by_image[int(driver.image_name.removeprefix("images/")[0])]

        for *xyxy, class_name in get_true_labels():
            driver.press_keys("1" if class_name == "ring" else "2")
            driver.drag_mouse(*xyxy)
        driver.finish_image()
        expect(page.locator("#done")).to_contain_text("Accept 2 boxes", timeout=TRAINING_TIMEOUT_MS)

        (*left_xyxy, left_class_name), (*right_xyxy, _) = get_true_labels()
        left_center = np.reshape(left_xyxy, (2, 2)).mean(axis=0)
        right_center = np.reshape(right_xyxy, (2, 2)).mean(axis=0)
        driver.click_point(*left_center)
        driver.press_keys("ArrowUp", "Escape")
        driver.click_point(*right_center, button="right")
        driver.wait_until_saved()
        (unfinished_image,) = json.loads(label_path.read_text())["fewparts"]["images"]
        assert len(unfinished_image["fewparts"]["rejected"]) == 1
        assert len(read_saved_boxes(label_path)) == 1

        driver.click_point(*right_center)
        expect(page.locator("#image-rows .started")).to_have_text(re.compile("2$"))
        corrected_box, clicked_box = read_saved_boxes(label_path)
        assert corrected_box.class_name == left_class_name
        assert corrected_box.origin == "corrected"
        assert clicked_box.origin == "clicked"
        assert np.allclose(clicked_box.xyxy, right_xyxy, atol=5)
