"""A fixture that launches a real browser for the page tests."""

import pytest
from helpers.programs import require_program
from playwright.sync_api import sync_playwright

_LAUNCH_OPTIONS = {
    "chromium": {
        "args": [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
    },
    "firefox": {"channel": "moz-firefox"},  # Mozilla's own build, through WebDriver BiDi.
}

# Runs a test in Chromium and in Firefox. Without it, the `browser` fixture is Chromium.
parametrize_browsers = pytest.mark.parametrize("browser", list(_LAUNCH_OPTIONS), indirect=True)


@pytest.fixture(scope="module")
def browser(request):
    name = getattr(request, "param", "chromium")
    executable_path = require_program(name)
    with sync_playwright() as playwright:
        yield playwright[name].launch(executable_path=executable_path, **_LAUNCH_OPTIONS[name])
