"""Driving the companion in Chromium. As a script: browser.py FILE_WITH_THE_ADDRESS WORDS_OF_THE_SENTENCE."""

import contextlib
import re
import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

# A view may have to compile.
PATIENCE = 180_000


def address_in(path):
    for _ in range(1200):
        if found := re.search(r"http://\S+", Path(path).read_text()):
            return found[0]
        time.sleep(0.1)
    raise TimeoutError(Path(path).read_text())


@contextlib.contextmanager
def tab():
    """Requests that would leave this machine are stopped, and listed in the tab's `strays`."""
    assert shutil.which("chromium"), "these tests need Chromium: apt-get install chromium"
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(PATIENCE)
        page.strays = []
        page.route(
            re.compile(r"^https?://(?!localhost:)"),
            lambda route: (page.strays.append(route.request.url), route.abort()),
        )
        yield page


if __name__ == "__main__":
    with tab() as page:
        page.goto(address_in(sys.argv[1]))
        expect(page.locator("#sentence")).to_contain_text(sys.argv[2])
        assert not page.strays
