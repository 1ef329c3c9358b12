"""The command, over HTTP and in Chromium."""

import asyncio
import contextlib
import csv
import html
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import numpy as np
import pytest
from explore.browser import NO_CHROMIUM, address_in, chromium, tab
from explore.shown import SAMPLES, Shown
from playwright.sync_api import expect
from tornado.httpserver import HTTPServer

import flowlab as fl
from flowlab.cli import main
from flowlab.explore.pages import PAGES
from flowlab.explore.server import application

MARKUP = "=<img src=x onerror=alert(1)>$$^$$"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
TICKS = """Bokeh.index.roots.flatMap((view) => view.axis_views ?? [])
  .map((axis) => axis.tick_coords.major[0].length)"""
# Where a point of the first figure lies in the window, after scrolling to it.
PIXEL = """([x, y]) => {
  const view = Bokeh.index.roots.find((view) => document.querySelector("figure").contains(view.el));
  view.el.scrollIntoView();
  const {left, top} = view.canvas_view.el.getBoundingClientRect();
  return [left + view.frame.x_scale.compute(x), top + view.frame.y_scale.compute(y)];
}"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Of a server for a run whose names are markup."""
    folder, chart = tmp_path_factory.mktemp("server"), fl.Chart(MARKUP, [MARKUP, "q"], np.exp, np.log)
    run = fl.integrate(
        fl.Model(lambda x: x @ x / 2, name=MARKUP), "plain", [1, 2], 1.25, chart=chart, digits=5
    )
    run.save(path := folder / "<i>a.h5")
    with (folder / "out.txt").open("w") as out:
        server = subprocess.Popen(
            [sys.executable, "-m", "flowlab", "explore", "--no-browser", path], stdout=out
        )
    try:
        yield address_in(folder / "out.txt")
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") and "CI" not in os.environ:
        pytest.skip(NO_CHROMIUM)
    with chromium() as browser:
        yield browser


def fetch(address, method, path, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", urlsplit(address).port)) as connection:
        connection.request(method, path, headers={name.replace("_", "-"): x for name, x in headers.items()})
        response = connection.getresponse()
        return response.status, response.read().decode()


def says(page, text):
    expect(page.locator("#sentence")).to_contain_text(text)
    expect(page.locator("#result")).to_have_attribute("aria-busy", "false")


def type_in(page, label, text):
    page.get_by_label(label).fill(text)
    page.get_by_label(label).press("Enter")


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the data").press("Enter")
    return list(csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines()))


def test_only_the_loopback_address_is_served(address):
    with pytest.raises(OSError), socket.socket() as taken:
        taken.bind(("127.0.0.1", urlsplit(address).port))
    with socket.socket() as other:
        other.bind(("127.0.0.2", urlsplit(address).port))


def test_a_tunnel_from_another_port_works_and_another_name_is_told_how(address):
    status, lines = fetch(address, "POST", "/spectrum", Host="localhost:1234", X_Tab="a")
    assert status == 200 and "powers 6.00 and 2.00" in lines
    status, text = fetch(address, "GET", "/spectrum", Host="elsewhere.invalid")
    assert status == 404 and "ssh -L" in text
    assert fetch(address, "POST", "/spectrum")[0] == 403


def test_without_a_file_its_page_says_how_to_give_one():
    async def ask():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            (server := HTTPServer(application(PAGES, "flows"))).add_socket(listener)
            address = f"http://localhost:{listener.getsockname()[1]}/"
            try:
                return await asyncio.to_thread(fetch, address, "GET", "/file")
            finally:
                server.stop()

    # In a thread, since the browser's driver may hold this one's event loop.
    with ThreadPoolExecutor() as threads:
        status, text = threads.submit(asyncio.run, ask()).result()
    assert status == 404 and "flowlab explore FILE" in text


def test_bad_arguments_are_refused_before_serving(address, capsys):
    for arguments in (["missing.h5"], ["--port", "70000"], ["--port", str(urlsplit(address).port)]):
        assert main(["explore", *arguments]) == 2
        assert arguments[-1] in capsys.readouterr().err


def test_every_page_has_its_title_and_names_its_controls(address):
    for name, page in PAGES.items():
        text = html.unescape(fetch(address, "GET", f"/{name}")[1])
        assert f"<title>{page.title} · flowlab</title>" in text
        for key, control in page.controls.items():
            assert f'<label for="{key}">{control.label}</label>' in text and f'id="{key}"' in text


def test_the_keyboard_the_address_the_download_and_the_figures(browser, address):
    with tab(browser) as page:
        page.goto(address + "gain?noise=0.14")
        says(page, f"σ²/2 = {0.14**2 / 2:.3g}")
        page.get_by_role("slider", name="Noise σ").press("End")
        says(page, "σ²/2 = 0.045")
        expect(page.get_by_role("list", name="Warnings")).to_contain_text("of 40 learners diverged")
        assert parse_qs(urlsplit(page.url).query) == {"alpha": ["4"], "noise": ["0.3"]}
        rows = downloaded(page)
        assert {row["figure"] for row in rows} == set(page.locator("figcaption").all_inner_texts())
        assert {row["y"] for row in rows if "σ²/2" in row["curve"]} == {str(0.3**2 / 2)}

        # The error's axis is logarithmic, and spans about one decade.
        assert min(page.evaluate(TICKS)) >= 3
        before = page.evaluate(PIXEL, [5000, 1e-4])
        page.mouse.move(*before)
        expect(page.locator(".bk-tooltip-content").filter(visible=True).first).to_contain_text("0.5/t")
        page.locator("figure").first.get_by_title("Zoom In").click()
        assert page.evaluate(PIXEL, [5000, 1e-4])[0] > before[0]

        page.go_back()
        expect(page.get_by_role("slider", name="Noise σ")).to_have_value("0.14")


def test_the_address_alone_decides_the_state(browser, address):
    with tab(browser) as page:
        page.goto(address + "covariance")
        slider = page.get_by_role("slider", name="Gain constant c")
        says(page, "Yes")
        slider.press("ArrowRight")
        page.reload()
        says(page, "Not with c = 1.05")
        page.go_back()
        says(page, "Yes")
        assert slider.input_value() == "1" and not urlsplit(page.url).query
        page.go_forward()
        says(page, "Not with c = 1.05")


def test_a_slider_shows_what_was_typed_into_the_address(browser, address):
    with tab(browser) as page:
        page.goto(address + "covariance?c=1/2")
        says(page, "Not with c = 0.5")
        expect(page.get_by_role("slider", name="Gain constant c")).to_have_value("0.5")
        page.goto(address + "covariance?c=9")
        expect(page.get_by_role("alert")).to_contain_text("is '9'")
        expect(page.locator("output[for=c]")).to_have_text("9")
        page.get_by_role("slider", name="Ratio").press("Home")
        says(page, "Not with c = 3")
        expect(page.locator("output[for=c]")).to_have_text("3")


def test_a_preset_goes_with_its_entry_unless_it_was_edited(browser, address):
    with tab(browser) as page:
        # The refused u spares the runs.
        page.goto(address + "flows?u=tiny")
        flow, t_end = page.get_by_label("Flow", exact=True), page.get_by_label("End time")
        for entry, time in (("absh", "10"), ("plain", "1000"), ("absh", "10")):
            flow.select_option(entry)
            expect(t_end).to_have_value(time)
        type_in(page, "End time", "7")
        flow.select_option("plain")
        assert parse_qs(urlsplit(page.url).query)["t_end"] == ["7"]


def test_on_a_phone_the_page_fits_and_a_tap_chooses_a_start(browser, address):
    with tab(browser, **PHONE) as page:
        page.goto(address + "flows?flow=plain&u=<b>tiny</b>")
        expect(page.get_by_role("alert")).to_contain_text("'<b>tiny</b>'")
        type_in(page, "Distance u", "1/100")
        says(page, "No: the last loss equals the plateau's")
        assert page.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [360, 360]
        page.touchscreen.tap(*page.evaluate(PIXEL, [0.5, 0.1]))
        expect(page.locator("#sentence")).to_contain_text("It was down to half of the plateau's")
        chosen = [float(page.get_by_label(label).input_value()) for label in ("Asymmetry z", "Distance u")]
        assert chosen == pytest.approx([0.5, 0.1], 0.1)


def test_a_click_on_a_sweep_chooses_the_nearest_start(browser, address):
    # The server has another file, so the sweep's answer is put in the place of a page's.
    listen = "addEventListener('choose', (e) => { window.chosen = e.detail; e.stopPropagation() }, true)"
    with tab(browser) as page:
        line = json.dumps(Shown(SAMPLES / "sweep.h5").answer) + "\n"
        page.route(lambda url: "?" in url, lambda route: route.fulfill(body=line))
        page.goto(address + "gain")
        says(page, "Start 0")
        page.evaluate(listen)
        page.mouse.click(*page.evaluate(PIXEL, [1e-5, 1.4]))
        # In the grid of 4 by 3 starts, this one has u = 0.1 and z = 1.5.
        assert page.wait_for_function("window.chosen").json_value() == {"start": "4"}


def test_names_stay_text_and_a_lost_server_is_shown(browser, address):
    with tab(browser) as page:
        page.goto(address + "file?" + urlencode({"chart": MARKUP}))
        expect(page.get_by_role("heading", level=1)).to_have_text("What does <i>a.h5 hold?")
        expect(page.get_by_label("Chart", exact=True)).to_have_value(MARKUP)
        says(page, MARKUP)
        expect(page.locator("figcaption").first).to_contain_text(MARKUP)
        page.mouse.move(*page.evaluate(PIXEL, [0.6, -0.6]))
        expect(page.locator(".bk-tooltip-content").filter(visible=True).first).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0
        *_, last = (row for row in downloaded(page) if row["curve"] == f"'{MARKUP}")
        assert float(last["y"]) == pytest.approx(-1.25, 1e-4)

        page.context.set_offline(True)
        page.get_by_role("checkbox", name="Compare the charts").press("Space")
        expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
        expect(page.locator("#result")).to_be_hidden()


def test_a_newer_request_replaces_an_older_one(browser, address):
    with tab(browser) as page:
        with page.expect_response(lambda response: response.request.method == "POST") as slow:
            page.goto(address + "flows?flow=absh&t_end=1e6")
        expect(page.get_by_role("status")).to_contain_text("Comp")
        with page.expect_event("requestfailed", lambda request: request == slow.value.request):
            page.get_by_label("Model").select_option("mixture")
        expect(page.get_by_label("Teacher")).to_have_value("(0.3, -1), (0.7, 1)")
        type_in(page, "End time", "-1")
        expect(page.get_by_role("alert")).to_contain_text("End time is -1")
