"""Browser tests of the page's history, layout and panels, against a server that never trains."""

import time

import msgspec
import numpy as np
import pytest
import yaml
from helpers.annotation_client import PHONE_VIEWPORT, PageDriver, read_saved_boxes
from helpers.browsers import parametrize_browsers
from helpers.files import save_video
from helpers.stub_label_server import StubLabelServer
from helpers.synthetic_images import generate_noise
from PIL import Image
from playwright.sync_api import expect

from fewparts.annotation.api_schemas import Review, ReviewItem
from fewparts.annotation.schemas import IGNORE_CLASS_ID, BoxAnnotation
from fewparts.annotation.worker_protocol import CountingResult, CountTotals, TrainingResult
from fewparts.errors import InputError

IMAGE_SIZE = (160, 120)
SUGGESTED_BOX = (100, 70, 140, 110)
KEYBOARD_STEP_SCREEN_PIXELS = 20
# Press Enter, and again 0.55 s after the next image appears. The page's timer is not delayed by
# the test process.
DOUBLE_ENTER_SCRIPT = """async () => {
    const canvas = document.getElementById("canvas");
    const pressEnter = () =>
        canvas.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
    pressEnter();
    await new Promise((resolve) => new MutationObserver(resolve)
        .observe(document.getElementById("image-name"), { childList: true }));
    await new Promise((resolve) => setTimeout(resolve, 550));
    pressEnter();
}"""


@pytest.fixture
def image_directory(tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    for index in range(4):
        Image.new("L", IMAGE_SIZE, 60 + 40 * index).save(directory / f"{index}.png")
    return directory


@pytest.fixture
def server(image_directory, tmp_path):
    with StubLabelServer([image_directory], tmp_path / "labels.json") as server:
        yield server


@pytest.fixture
def video_server(tmp_path, model):
    """A server for a 160 x 120 video and a 320 x 240 image, whose count is 3 with one warning."""
    frames = [np.dstack([generate_noise(seed, 120, 160)] * 3) for seed in range(10)]
    video_path = save_video(tmp_path / "clip.mp4", frames)
    Image.new("L", (320, 240), 90).save(tmp_path / "large.png")
    totals = CountTotals(
        crossing_counts={"line 1": {"down": {"car": 3}}, "line 2": {"down": {"car": 0}}},
        zone_visits={},
        object_counts={"car": 3},
    )
    with StubLabelServer([video_path, tmp_path / "large.png"], tmp_path / "labels.json") as server:
        server.worker.results["final_training"] = TrainingResult(model, ())
        server.worker.results["counting"] = CountingResult(totals, "", ("b.mp4 is damaged",))
        yield server


def read_boxes(driver, server):
    """Return (*xyxy, class name) for the saved boxes of all images."""
    driver.wait_until_saved()
    path = server.project.path
    boxes = read_saved_boxes(path) + read_saved_boxes(path, finished=True)
    return sorted((*box.xyxy, box.class_name) for box in boxes)


def read_shapes(driver, server):
    driver.wait_until_saved()
    return server.project.state.scene_draft.shapes


def open_image(driver, name_part):
    driver.page.locator("#image-rows button", has_text=name_part).first.dispatch_event("click")
    expect(driver.page.locator("#image-name")).to_contain_text(name_part)


def expect_view(driver, view):
    expect(driver.page.locator("body")).to_have_attribute("data-view", view)


def expect_in_view(driver, selector, text):
    """Assert that an element has `text`, and that its center is on the screen and uncovered."""
    locator = driver.page.locator(selector)
    expect(locator).to_be_visible()
    expect(locator).to_contain_text(text)
    assert locator.evaluate(
        """(element) => {
            const { x, y, width, height } = element.getClientRects()[0];
            return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }"""
    )


@parametrize_browsers
def test_history_undoes_classes_boxes_and_done_in_order(browser, server):
    with PageDriver(browser, server, ["a", "b"]) as driver:
        page = driver.page
        first_name = driver.image_name
        driver.drag_mouse(10, 10, 40, 40)
        driver.press_keys("2")
        driver.drag_mouse(60, 60, 90, 90)
        driver.finish_image()
        page.get_by_label("Rename or merge a").click()
        page.fill("#class-name", "c")
        driver.press_keys("Enter")
        page.get_by_label("Rename or merge b").click()
        page.get_by_role("button", name="Merge", exact=True).click()
        expect(page.locator("#class-dialog")).to_be_hidden()
        merged_boxes = [(10, 10, 40, 40, "c"), (60, 60, 90, 90, "c")]
        assert read_boxes(driver, server) == merged_boxes

        driver.press_keys("Control+z")
        assert read_boxes(driver, server) == [(10, 10, 40, 40, "c"), (60, 60, 90, 90, "b")]
        driver.press_keys("Control+z")
        assert read_boxes(driver, server) == [(10, 10, 40, 40, "a"), (60, 60, 90, 90, "b")]
        assert len(server.project.list_finished_images()) == 1

        page.click("#view-review")
        driver.press_keys("Control+z", "Control+z")
        assert read_boxes(driver, server) == [(10, 10, 40, 40, "a")]
        assert server.project.list_finished_images() == []
        expect_view(driver, "label")
        assert driver.image_name == first_name

        driver.press_keys(*["Control+z"] * 2)
        expect(page.locator("#class-list li")).to_have_count(2)
        driver.press_keys(*["Control+y"] * 6)
        assert read_boxes(driver, server) == merged_boxes
        assert len(server.project.list_finished_images()) == 1


def test_class_list_relabels_no_box_out_of_sight(browser, server):
    with PageDriver(browser, server, ["a"]) as driver:
        page = driver.page
        driver.drag_mouse(10, 10, 40, 40)
        driver.click_point(25, 25)
        page.fill("#new-class-name", "b")
        driver.press_keys("Enter")
        expect(page.locator("#class-list [aria-pressed=true]")).to_have_text("2b")
        page.click("#view-review")
        page.get_by_role("button", name="Ignore a region").click()
        driver.press_keys("Delete")
        assert read_boxes(driver, server) == [(10, 10, 40, 40, "a")]


@parametrize_browsers
def test_viewport_stays_still_when_model_arrives_during_drag(browser, server):
    with PageDriver(browser, server, ["a"]) as driver:
        page = driver.page
        canvas_box = page.locator("#canvas").bounding_box()
        end = driver.to_screen(50, 50)
        page.mouse.move(*driver.to_screen(10, 10))
        page.mouse.down()
        page.mouse.move(*driver.to_screen(30, 30))
        server.publish_model([(SUGGESTED_BOX, 1)])
        expect(page.locator("#refresh-suggestions")).to_be_visible()
        page.mouse.move(*end)
        page.mouse.up()
        assert read_boxes(driver, server) == [(10, 10, 50, 50, "a")]
        expect(page.locator("#done")).to_contain_text("Accept 1 box")
        assert page.locator("#canvas").bounding_box() == canvas_box


def test_done_finishes_one_image_on_double_press(browser, server):
    server.publish_model([(SUGGESTED_BOX, 1)])
    server.project.add_class("a")
    with PageDriver(browser, server) as driver:
        driver.drag_mouse(10, 10, 40, 40)
        time.sleep(0.7)  # The page refuses Done for 0.6 s after new suggestions appear.
        driver.page.evaluate(DOUBLE_ENTER_SCRIPT)
        assert read_boxes(driver, server) == [(10, 10, 40, 40, "a"), (*SUGGESTED_BOX, "a")]
        assert len(server.project.list_finished_images()) == 1


def test_ignore_region_of_one_class_hides_only_that_class(browser, server):
    project = server.project
    project.add_class("a")
    project.add_class("b")
    image = project.image_pool.images[0]
    region = BoxAnnotation((90, 60, 150, 118), IGNORE_CLASS_ID, "imported", ignored_class_id=1)
    edited = msgspec.structs.replace(project.get_annotations(image), boxes=(region,), revision="1")
    project.save_annotations(image, edited, "")
    server.publish_model([(SUGGESTED_BOX, 1), ((92, 62, 148, 116), 2)])
    with PageDriver(browser, server) as driver:
        expect(driver.page.locator("#done")).to_contain_text("Accept 1 box")
        driver.press_keys("w", "ArrowLeft", "a")
        driver.wait_until_saved()
        moved_region, accepted_box = project.get_annotations(image).boxes
        assert moved_region == msgspec.structs.replace(region, xyxy=(89, 60, 149, 118))
        assert accepted_box.class_id == 2


def test_review_refreshes_shows_total_and_offers_missing_box(browser, server):
    with PageDriver(browser, server, ["a"]) as driver:
        page = driver.page
        driver.drag_mouse(10, 10, 40, 40)
        driver.finish_image()
        page.click("#view-review")
        expect(page.locator("#review-summary")).to_contain_text("no model yet")
        ((image, _),) = server.project.list_finished_images()
        item = ReviewItem(
            key=image.key,
            file_name=image.name,
            image_size=IMAGE_SIZE,
            issue_type="missing_label",
            xyxy=SUGGESTED_BOX,
            labeled_class_id=None,
            predicted_class_id=1,
            confidence=0.4,
            priority=1,
        )
        counts = {"total_count": 75, "reviewed_image_count": 1, "finished_image_count": 1}
        server.publish_model(review=Review(items=[item], model_version=1, **counts))
        expect(page.locator("#review-summary")).to_contain_text("75 cases")
        page.get_by_text("No label. Is it a?").click()
        page.click("#accept")
        assert read_boxes(driver, server) == [(10, 10, 40, 40, "a"), (*SUGGESTED_BOX, "a")]
        assert len(server.project.list_finished_images()) == 1


def test_finish_names_reopened_image_and_marks_outdated_model(browser, server, model):
    server.worker.results["final_training"] = TrainingResult(model, ())
    with PageDriver(browser, server, ["a"]) as driver:
        for _ in range(2):
            reopened_name = driver.image_name
            driver.drag_mouse(10, 10, 40, 40)
            driver.finish_image()
        driver.press_keys("Control+z")
        driver.wait_until_saved()
        driver.page.click("#finish")
        expect_in_view(driver, "#model-notice", reopened_name.removeprefix("images/"))
        driver.press_keys("Control+y")
        expect_in_view(driver, "#model-notice", "out of date")


def test_image_list_passes_unreadable_image_and_opens_it_later(browser, server, image_directory):
    path = image_directory / "1.png"
    content = path.read_bytes()
    path.write_bytes(content[:20])
    with PageDriver(browser, server) as driver:
        open_image(driver, "0.png")
        driver.press_keys("PageDown")
        expect(driver.page.locator("#image-name")).to_contain_text("2.png")
        expect(driver.page.locator("#toast")).to_contain_text("1.png")
        path.write_bytes(content)
        driver.press_keys("PageUp")
        expect(driver.page.locator("#image-name")).to_contain_text("1.png")


@parametrize_browsers
def test_viewport_shows_image_wider_than_browser_limit(browser, tmp_path):
    Image.new("L", (70_000, 64), 128).save(tmp_path / "strip.png")
    with (
        StubLabelServer([tmp_path / "strip.png"], tmp_path / "labels.json") as server,
        PageDriver(browser, server, ["a"]) as driver,
    ):
        driver.press_keys("b")
        expect(driver.page.locator("#delete")).to_be_enabled()
        ((x1, _, x2, *_),) = read_boxes(driver, server)
        assert x1 + x2 == pytest.approx(70_000, abs=1)
        image_box = driver.page.locator("#image").bounding_box()
        canvas_box = driver.page.locator("#canvas").bounding_box()
        assert image_box["width"] == pytest.approx(canvas_box["width"], rel=0.05)


@parametrize_browsers
def test_count_panel_keeps_typed_text_and_draws_by_keyboard(browser, video_server):
    with PageDriver(browser, video_server) as driver:
        page = driver.page
        open_image(driver, "clip")
        page.focus("#view-count")
        driver.press_keys("Enter", "Shift+ArrowLeft", "Enter", *["ArrowDown"] * 5, "Enter")
        driver.press_keys("z", "Enter", *["ArrowLeft"] * 3, "Enter", *["ArrowUp"] * 3, "Enter")
        driver.press_keys("Enter", "g", "Enter", "w", "Shift+ArrowUp", "Escape")
        line, zone, ground_point = read_shapes(driver, video_server)
        assert ground_point.shape_type == "ground"
        scale = driver.to_screen(1, 0)[0] - driver.to_screen(0, 0)[0]
        step = round(KEYBOARD_STEP_SCREEN_PIXELS / scale)
        assert line.points == ((79, 59), (79, 60 + 5 * step))
        assert len(zone.points) == 3

        east = page.get_by_label("Meters east of point 1")
        north = page.get_by_label("Meters north of point 1")
        east.focus()
        driver.press_keys(*"7,3", "Tab", *"30")
        driver.wait_until_saved()
        driver.press_keys("5", "Backspace")
        assert read_shapes(driver, video_server)[2].world_meters == (7.3, 30)
        expect(east).to_have_value("7,3")
        expect(north).to_be_focused()

        east.focus()
        north.fill("35")
        driver.press_keys("Control+z")
        expect(north).to_have_value("30")
        assert read_shapes(driver, video_server)[2].world_meters == (7.3, 30)

        east.fill("1,250")
        driver.press_keys("Tab")
        expect_in_view(driver, "#scene-error", "write 1.250 or 1250")
        expect(east).to_have_value("1,250")
        assert read_shapes(driver, video_server)[2].world_meters == (None, 30)

        page.click("#view-label")
        driver.press_keys("Control+z")
        expect_view(driver, "count")
        expect(east).to_have_value("7.3")


def test_count_panel_scales_shapes_and_marks_outdated_results(browser, video_server, tmp_path):
    with PageDriver(browser, video_server, ["car"]) as driver:
        page = driver.page
        driver.drag_mouse(10, 10, 40, 40)
        driver.finish_image()
        open_image(driver, "large")
        page.click("#view-count")
        driver.drag_mouse(20, 120, 300, 120)
        open_image(driver, "clip")
        driver.drag_mouse(10, 30, 150, 30)
        page.click("#count")
        expect_in_view(driver, "#count-totals", "line 1, down: car3line 20")
        expect_in_view(driver, "#count-notice", "b.mp4 is damaged")
        scene = yaml.safe_load(next(tmp_path.glob("*scene.yaml")).read_text())
        assert "anchor" not in scene
        assert scene["lines"] == {"line 1": [[10, 60], [150, 60]], "line 2": [[10, 30], [150, 30]]}

        driver.drag_mouse(10, 60, 10, 80)
        expect_in_view(driver, "#count-stale", "out of date")
        driver.press_keys("Control+z")
        expect(page.locator("#count-stale")).to_be_hidden()

        driver.press_keys(*["Control+z"] * 3)
        expect_view(driver, "label")
        expect_in_view(driver, "#model-notice", "out of date")


def test_phone_layout_shows_class_hint_errors_and_count(browser, video_server):
    video_server.worker.results["counting"] = InputError("clip.mp4 is missing; " + "restore " * 30)
    options = {"viewport": PHONE_VIEWPORT, "has_touch": True, "is_mobile": True}
    with PageDriver(browser, video_server, ["car", "bus"], **options) as driver:
        page = driver.page
        expect_in_view(driver, "#current-class", "car")
        expect_in_view(driver, "#stopping-advice", "Box every object")
        page.select_option("#current-class", label="bus")
        canvas_box = page.locator("#canvas").bounding_box()
        driver.send_touch("touchStart", (10, 10))
        driver.send_touch("touchMove", (30, 30))
        video_server.publish_model([(SUGGESTED_BOX, 1)])
        expect(page.locator("#refresh-suggestions")).to_be_visible()
        driver.send_touch("touchMove", (50, 50))
        driver.send_touch("touchEnd")
        assert read_boxes(driver, video_server) == [(10, 10, 50, 50, "bus")]
        expect(page.locator("#done")).to_contain_text("Accept 1 box")
        assert page.locator("#canvas").bounding_box() == canvas_box
        time.sleep(0.7)  # The page refuses Done for 0.6 s after new suggestions appear.
        driver.finish_image()

        page.tap("#view-count")
        canvas_box = page.locator("#canvas").bounding_box()
        driver.swipe_fingers([(10, 60)], [(150, 60)])
        expect_in_view(driver, "#scene-hint", "Drag a line")
        expect_in_view(driver, "#count", "Count")
        page.tap("#count")
        expect_in_view(driver, "#job-error", "clip.mp4 is missing")
        assert page.locator("#canvas").bounding_box() == canvas_box
        page.tap("#undo")
        assert read_shapes(driver, video_server) == ()


def test_page_shows_loading_before_first_image(browser, server):
    with browser.new_page() as page:
        page.route("**/images/*", lambda _route: None)  # The request never completes.
        page.goto(server.url, wait_until="domcontentloaded")
        expect(page.locator("#image-rows button")).to_have_count(4)
        expect(page.get_by_text("Loading…")).to_be_visible()
