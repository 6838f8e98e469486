from dataclasses import replace

import pytest

PHONE_VIEWPORT = {"width": 375, "height": 700}


@pytest.fixture
def markup_name():
    """A class name that would open a dialog if a template failed to escape it."""
    return "<script>alert(1)</script>"


@pytest.fixture
def rename_first_class(markup_name):
    """Return a function that copies a model, with `markup_name` as its first class."""
    return lambda model: replace(model, classes=(markup_name, *model.classes[1:]))


@pytest.fixture
def open_report(browser, tmp_path, markup_name):
    """Return a function that opens HTML in a phone-sized browser page, and returns the page.

    It checks that the report shows `markup_name` as text, fits the width, decodes all its images,
    and causes no network request, console message, script error or dialog.
    """
    page = browser.new_page(viewport=PHONE_VIEWPORT)
    events = []

    def record_request(request):
        if not request.url.startswith("data:"):
            events.append(request.url)

    page.on("request", record_request)
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: events.append(event))

    def open_html(html):
        path = tmp_path / "page.html"
        path.write_text(html, "utf-8")
        page.goto(path.as_uri())
        # Firefox does not report requests for local files.
        assert events == ([] if browser.browser_type.name == "firefox" else [path.as_uri()])
        assert markup_name in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        events.clear()
        return page

    yield open_html
    assert not events
    page.close()
