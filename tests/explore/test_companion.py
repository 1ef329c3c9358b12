"""Each page in Chromium: a control is moved, and a number on the page is held against the library's."""

import contextlib
import csv
import re
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from explore.browser import address_in, tab
from playwright.sync_api import expect

import flowlab as fl
from flowlab.cli import main
from flowlab.explore.page import show
from flowlab.explore.pages import PAGES, file_page

SAMPLES = Path(__file__).parents[2] / "data/samples"


@contextlib.contextmanager
def served(folder, *arguments):
    with (folder / "out.txt").open("w") as out:
        server = subprocess.Popen(
            [sys.executable, "-m", "flowlab", "explore", "--no-browser", *arguments], stdout=out
        )
    try:
        yield address_in(folder / "out.txt")
    finally:
        server.send_signal(signal.SIGINT)
        try:
            assert server.wait(60) == 0
        finally:
            server.kill()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with served(tmp_path_factory.mktemp("server")) as address:
        yield address


@pytest.fixture(scope="module")
def page():
    with tab() as page:
        yield page
    assert page.strays == []


def visit(page, address):
    page.goto(address)
    expect(page.locator("#sentence")).to_be_visible()


def says(page, text):
    expect(page.locator("#sentence")).to_contain_text(text)


def type_in(page, label, text):
    page.get_by_label(label).fill(text)
    page.get_by_label(label).press("Enter")


def steepest():
    c, s = np.cos(np.pi / 3), np.sin(np.pi / 3)
    return f"by {np.sqrt((c + s / 2) ** 2 / 6.5 + (c / 2 - s) ** 2):.4f}"


def covariance():
    least, most = fl.Perceptron([(1, 2.1)], units=1).spectrum([2.1, 1])
    return f"condition number {most / least:.1f}"


def saturation():
    unit = fl.Perceptron("in", fixed_outputs=[1])
    return f"t = {fl.integrate(unit, 'plain', [17], 1e9, events=fl.loss_below(unit.loss([2]))).end.t:.4g}."


def spectrum():
    model = fl.Perceptron("in")
    least, *_, most = model.spectrum(model.near_overlap(0.01, 0.4))
    return f"is {most / least:.2e}"


def gain():
    unit, rule = fl.Perceptron("in", fixed_outputs=[1]), fl.AdaptiveGain(0.02, alpha=4, beta=1)
    run = fl.train(unit, "natural", [1.3], gain=rule, steps=10_000, noise=0.06, chains=40)
    return f"the gain is {run.gain[-1].mean():.3g}"


@pytest.mark.parametrize(
    ("name", "slider", "expected"),
    [
        ("steepest", 0, steepest),
        ("covariance", 1, covariance),
        ("relaxation", 0, lambda: "(-0.55, -1.00)"),
        ("saturation", 0, saturation),
        ("spectrum", 0, spectrum),
        ("gain", 1, gain),
    ],
)
def test_a_slider_changes_the_numbers(page, address, name, slider, expected):
    visit(page, address + name)
    text = expected()
    assert text not in page.locator("#sentence").inner_text()
    page.get_by_role("slider").nth(slider).press("ArrowRight")
    says(page, text)
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_function("document.documentElement.scrollWidth <= 380", timeout=10_000)
    page.set_viewport_size({"width": 1280, "height": 800})


def test_the_flows_page(page, address):
    visit(page, address)
    type_in(page, "Teacher", "(1, 0.3), (−8, 3), (-8, 4)")
    type_in(page, "Asymmetry z", "3E-1")
    says(page, "predicts escape")

    type_in(page, "Distance u", "<b>tiny</b>")
    expect(page.get_by_role("alert")).to_contain_text("<b>tiny</b>")
    type_in(page, "Teacher", "Neg")
    type_in(page, "Distance u", "0.01")
    says(page, "t = 7.32806")

    image = page.get_by_role("img", name="Figure 1")
    image.click(
        position={"x": 0.8 * image.bounding_box()["width"], "y": 0.33 * image.bounding_box()["height"]}
    )
    expect(page.get_by_label("Asymmetry z")).to_have_value(re.compile(r"^1\.7"))
    model, (u, z) = (
        fl.Perceptron("neg"),
        (page.get_by_label(x).input_value() for x in ("Distance u", "Asymmetry z")),
    )
    run = fl.integrate(model, "natural", model.near_overlap(u, z), 10)
    says(page, f"{run.end.reason}, and the loss there is {abs(run.excess_loss[-1]):.3g}")

    with page.expect_download() as download:
        page.get_by_text("Download the data").click()
    *_, last = csv.DictReader(Path(download.value.path()).read_text().splitlines())
    assert float(last["t"]) == pytest.approx(run.end.t, rel=1e-5)


def test_only_the_loopback_address_is_served(address):
    port = int(address.rsplit(":", 1)[1].strip("/"))
    with pytest.raises(OSError), socket.socket() as taken:
        taken.bind(("127.0.0.1", port))
    with socket.socket() as other:
        other.bind(("127.0.0.2", port))


def test_a_stored_run_whose_names_stay_text(page, tmp_path):
    name = "=<img src=x onerror=alert(1)>$^"
    chart = fl.Chart(name, [name, "q"], np.exp, np.log)
    run = fl.integrate(fl.Model(lambda x: x @ x / 2, name=name), "plain", [1, 2], 1.25, chart=chart)
    run.save(path := tmp_path / "<i>a.h5")
    with served(tmp_path, str(path)) as address:
        visit(page, address)
        says(page, "t = 1.25")
        expect(page.get_by_text("What does <i>a.h5 hold?")).to_be_visible()
        page.get_by_label("Chart", exact=True).select_option(name)
        expect(page.locator("#code")).to_contain_text(f"chart={name!r}")
        with page.expect_download() as download:
            page.get_by_text("Download the data").click()
    *_, last = csv.DictReader(Path(download.value.path()).read_text().splitlines())
    assert float(last[f"'{name}"]) == pytest.approx(-1.25)


def test_the_charts_of_a_stored_run_are_compared(page, tmp_path):
    run = fl.integrate(fl.Perceptron("pos"), "plain", [1, 2, 3, 4], 1, rtol=1e-5, out=tmp_path / "a.h5")
    with served(tmp_path, str(tmp_path / "a.h5")) as address:
        visit(page, address)
        page.get_by_role("checkbox").check()
        expect(page.locator("pre").first).to_contain_text(re.compile(".*".join(fl.compare(run)), re.S))


def test_a_click_on_a_sweep_shows_that_start(page, tmp_path):
    model = fl.Perceptron("pos")
    starts = model.near_overlap(u=np.array([[0.1], [0.2], [0.3]]), z=[0, 0.3, 0.6])
    sweep = fl.sweep(
        model, "plain", starts, 100, events=fl.loss_below(0.5, of="plateau"), out=tmp_path / "a.h5"
    )
    with served(tmp_path, str(tmp_path / "a.h5")) as address:
        visit(page, address)
        image = page.get_by_role("img", name="Figure 1")
        image.click(
            position={"x": 0.9 * image.bounding_box()["width"], "y": 0.5 * image.bounding_box()["height"]}
        )
        says(page, f"Start 7 ends as event at t = {sweep.t[7]:.6g}")


@pytest.mark.parametrize("name", [*PAGES, "sweep", "training", "equation"])
def test_the_lines_that_are_shown_reproduce_the_view(name, tmp_path, monkeypatch, capsys):
    own = PAGES.get(name) or file_page(str(SAMPLES / f"{name}.h5"))
    shown = show(own, {key: control.value for key, control in own.controls.items()})
    (tmp_path / "view.py").write_text(shown.code, encoding="utf-8")
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    runpy.run_path(str(tmp_path / "view.py"))
    assert capsys.readouterr().out.strip() == shown.sentence


@pytest.mark.parametrize("arguments", [["missing.h5"], ["--port", "70000"]])
def test_bad_arguments_are_refused_before_serving(arguments, capsys):
    assert main(["explore", *arguments]) == 2
    assert arguments[-1] in capsys.readouterr().err
