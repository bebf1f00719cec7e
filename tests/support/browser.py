"""Fixtures for pages in Chromium, which is found on PATH or named by $VTASIM_CHROMIUM."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

AWKWARD_NAME = "</script><img src=x onerror=alert(1)> $data"


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("VTASIM_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    found = next(filter(None, map(shutil.which, filter(None, names))), None)
    with sync_playwright() as playwright:
        if not found and not os.path.exists(playwright.chromium.executable_path):
            pytest.skip("there is no Chromium; .ci/run installs one, or set VTASIM_CHROMIUM")
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test on any script error, dialog or outside request."""
    page, trouble, opened = browser.new_page(viewport={"width": 1200, "height": 1000}), [], []
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url in opened or trouble.append(request.url))

    def open_page(path):
        opened.append(path.resolve().as_uri())
        page.goto(opened[-1])
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    page.close()
    assert not trouble
