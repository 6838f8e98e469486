import shlex
from dataclasses import replace

from helpers.browsers import parametrize_browsers
from helpers.cli import run_cli
from helpers.files import save_coco
from helpers.synthetic_images import generate_noise, generate_vehicle_crops
from playwright.sync_api import expect

import fewparts
from fewparts.datasets.in_memory import build_in_memory_dataset


def read_outcome_count(page, outcome_type):
    return int(page.inner_text(f'b[data-count="{outcome_type}"]'))


def rename_labels(all_labels, old_name, new_name):
    return [
        [(*box, new_name if name == old_name else name) for *box, name in labels]
        for labels in all_labels
    ]


def test_error_report_counts_follow_slider(
    open_report, rename_first_class, markup_name, model, street_dataset, tmp_path
):
    images, all_labels = street_dataset
    all_labels = rename_labels(all_labels, model.classes[0], markup_name)
    # Remove one real label, and add one on the background.
    all_labels[0] = [*all_labels[0][1:], (5, 5, 50, 30, "bus")]
    model_path = tmp_path / "model"
    report_path = tmp_path / "report.html"
    rename_first_class(model).save(model_path)
    label_path = save_coco(tmp_path, images, all_labels)
    assert run_cli("evaluate", model_path, label_path, "--report", report_path).status == 0
    page = open_report(report_path.read_text("utf-8"))
    assert str(tmp_path) not in page.content()

    correct_count = read_outcome_count(page, "correct")
    false_negative_count = read_outcome_count(page, "false_negative")
    false_positive_count = read_outcome_count(page, "false_positive")
    label_count = sum(name != "ignore" for labels in all_labels for *_, name in labels)
    assert correct_count + false_negative_count == label_count
    assert false_negative_count >= 1
    assert read_outcome_count(page, "missing_label") == 1
    visible_cards = page.locator("[data-min-threshold]:visible")
    assert visible_cards.count() == false_negative_count + false_positive_count + 1
    assert page.inner_text("#recall") == f"{int(100 * correct_count / label_count + 0.5)}%"

    page.fill("#threshold", "99")
    assert read_outcome_count(page, "correct") < correct_count
    assert read_outcome_count(page, "false_negative") > false_negative_count
    assert page.inner_text("#threshold-value") == "0.99"


@parametrize_browsers
def test_error_report_galleries_follow_slider_without_layout_shift(
    open_report, rename_first_class, markup_name, model, street_dataset
):
    images, all_labels = street_dataset
    dark_images = [image // 3 + generate_noise(0, *image.shape) // 6 for image in images]
    object_labels = [
        [(*box, name) for *box, name in labels if name != "ignore"]
        for labels in rename_labels(all_labels, model.classes[0], markup_name)
    ]
    dataset = build_in_memory_dataset(dark_images * 8, object_labels * 8)
    renamed_model = rename_first_class(model)
    metrics = fewparts.evaluate(renamed_model, dataset)
    comparison = fewparts.compare(metrics, fewparts.evaluate(model, dataset))
    page = open_report(fewparts.show_errors(renamed_model, metrics, comparison, name="new"))
    assert page.inner_text(".lead").startswith("new was evaluated on 64 images")
    assert page.locator('[data-gallery="fixed"] figure').count() > 0

    offsets_script = "[...document.querySelectorAll('h2')].map(heading => heading.offsetTop)"
    initial_offsets = page.evaluate(offsets_script)
    cards = page.locator('[data-gallery="false_negative"] figure:visible')
    for slider_value in ("1", "50", "99"):
        page.fill("#threshold", slider_value)
        false_negative_count = read_outcome_count(page, "false_negative")
        assert cards.count() == min(false_negative_count, 48)
        assert page.evaluate(offsets_script) == initial_offsets
    assert false_negative_count > 48
    count_text = page.inner_text('[data-visible-count="false_negative"]')
    assert f"48 of {false_negative_count}" in count_text
    assert len({card.get_attribute("title") for card in cards.all()}) > 24
    assert page.inner_text("#threshold-option") == "--min-confidence 0.99"

    # A link's target is not hidden under the sticky controls.
    page.click('a[href="#false_negative"]')
    controls_box = page.locator(".controls").bounding_box()
    heading_box = page.locator("#false_negative").bounding_box()
    assert heading_box["y"] >= controls_box["y"] + controls_box["height"]

    # A table shows a hint exactly if it overflows, and then scrolls by keyboard.
    tables = page.locator(".scroll:has(table)").all()
    for table in tables:
        overflows = table.evaluate("element => element.scrollWidth > element.clientWidth + 1")
        assert overflows == (table.locator(".scroll-hint").bounding_box()["height"] > 5)
    tables[-1].press("ArrowRight")
    expect(tables[-1]).not_to_have_js_property("scrollLeft", 0)


def test_error_report_shows_classifier_errors(open_report, rename_first_class, classifier):
    crops, class_names = generate_vehicle_crops(2, 1)
    model = rename_first_class(classifier)
    metrics = fewparts.evaluate(model, build_in_memory_dataset(crops, class_names))
    page = open_report(fewparts.show_errors(model, metrics))
    assert read_outcome_count(page, "misclassification") == class_names.count("bus")
    page.fill("#threshold", "99")
    assert read_outcome_count(page, "low_confidence") > 0


def test_error_report_shows_classifier_comparison(classifier):
    dataset = build_in_memory_dataset(*generate_vehicle_crops(2, 1))
    permuted_classifier = replace(classifier, classes=classifier.classes[::-1])
    metrics = fewparts.evaluate(classifier, dataset)
    comparison = fewparts.compare(metrics, fewparts.evaluate(permuted_classifier, dataset))
    assert 'data-gallery="fixed"' in fewparts.show_errors(classifier, metrics, comparison)


@parametrize_browsers
def test_error_report_leads_to_explain_and_stays_still_under_tab(
    open_report, rename_first_class, model, street_dataset, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    images, all_labels = street_dataset
    all_labels = [[*labels, (5, 5, 50, 30.5, "bus")] for labels in all_labels[:2]]
    directory = tmp_path / ("a long directory name " * 4 + "end")
    save_coco(directory, images[:2], all_labels)
    (directory / "1.png").unlink()
    rename_first_class(model).save("new.fewparts")
    model.save("old.fewparts")
    arguments = ["--against", "old.fewparts", "--report", "report.html"]
    assert run_cli("evaluate", "new.fewparts", directory, *arguments).status == 0
    page = open_report((tmp_path / "report.html").read_text("utf-8"))
    assert str(tmp_path) not in page.content()

    conclusion = page.locator(".conclusion")
    assert conclusion.bounding_box()["y"] < 300
    assert f"{model.threshold:.2f} for old.fewparts" in conclusion.inner_text()
    assert page.locator("h2", has_text="Errors of old.fewparts only").count() == 1

    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    scroll_position = page.evaluate("scrollY")
    page.evaluate("document.querySelector('#threshold').focus({preventScroll: true})")
    for _ in range(3):
        page.keyboard.press("Tab")
        assert page.evaluate("scrollY") == scroll_position

    card = page.locator('[data-gallery="false_negative"] figure:visible', has_text="5,5,50,30.5")
    assert card.evaluate("element => element.scrollHeight <= element.clientHeight")
    card.locator("button").click()
    expect(card.locator(".command")).to_be_visible()
    assert run_cli(*shlex.split(card.locator(".command").inner_text())[1:]).status == 0
    assert (tmp_path / "why.html").exists()
