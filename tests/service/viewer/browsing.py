"""Headless Chromium, in which any console error or request to another place fails the test."""

import csv
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE = 120_000  # milliseconds: enough for a busy machine, and reached only by a failing test


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def visit(browser):
    """`visit(address)` gives the page, once every panel is drawn."""
    problems, pages = [], []

    def open_page(address, ready=".card:visible", refusals=False, **options):
        """With `refusals`, the test expects requests that fail."""
        address = address.as_uri() if isinstance(address, Path) else address
        own = (
            address.partition("#")[0] if address.startswith("file:") else "/".join(address.split("/")[:3]) + "/",
            "blob:",
            "data:",
        )
        pages.append(page := browser.new_page(reduced_motion="reduce", **options))
        page.set_default_timeout(PATIENCE)

        def note(message):
            if message.type == "error" and not (refusals and message.text.startswith("Failed to load resource")):
                problems.append(message.text)

        page.on("console", note)
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
        page.goto(address)
        return settled(page, ready)

    yield open_page
    for page in pages:
        page.close()
    assert not problems, problems


def settled(page, ready=".card:visible"):
    page.locator(ready).first.wait_for()
    expect(page.locator("[aria-busy], [data-waiting]")).to_have_count(0)
    return page


def download(page, control):
    page.wait_for_timeout(150)  # Chromium drops a page's downloads past ten a second
    with page.expect_download() as saving:
        control.click()
    page.saved_name = saving.value.suggested_filename
    return Path(saving.value.path())


def saved_table(page, panel):
    path = download(page, page.locator(f"#{panel} .downloads").get_by_text("CSV", exact=True))
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
