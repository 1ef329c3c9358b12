"""Driving the companion in Chromium. As a script: browser.py FILE_WITH_THE_ADDRESS WORDS_OF_THE_ANSWER."""

import contextlib
import re
import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

# A view may have to compile.
PATIENCE = 400_000
NO_CHROMIUM = "the browser tests need Chromium: apt-get install chromium"


def address_in(path):
    for _ in range(1200):
        if found := re.search(r"http://\S+", Path(path).read_text()):
            return found[0]
        time.sleep(0.1)
    raise TimeoutError(Path(path).read_text())


@contextlib.contextmanager
def chromium():
    assert shutil.which("chromium"), NO_CHROMIUM
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@contextlib.contextmanager
def tab(browser, **device):
    """Fails on an error in the page's scripts, and on a request that would leave this machine."""
    with browser.new_context(**device) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.route(
            re.compile(r"^https?://(?!localhost:)"),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        yield page
    assert not faults, faults


if __name__ == "__main__":
    with chromium() as browser, tab(browser) as page:
        page.goto(address_in(sys.argv[1]))
        expect(page.locator("#sentence")).to_contain_text(sys.argv[2])
        expect(page.locator("figure canvas").first).to_be_visible()
