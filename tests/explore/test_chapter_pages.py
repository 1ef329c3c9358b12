"""The numbers on the chapter's pages, against formulas and SciPy's integrators."""

import re
import runpy

import numpy as np
import pytest
from explore.shown import SAMPLES, Shown
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq
from scipy.special import erf

from flowlab.explore.figures import embedded
from flowlab.explore.pages import PAGES
from flowlab.explore.views.drawing import BLUE, axes, curve


def test_steepest_descent():
    shown = Shown("steepest", ratio="4", tilt="0", stretch="2")
    # G = diag(4, 1), the gradient is −(1, ½), and the stretched chart happens to undo G.
    assert f"by {np.sqrt(1 / 4 + 1 / 4):.4f}" in shown.text
    assert f"{1.25 / np.sqrt(4.25) / np.sqrt(0.5):.1%} of that, and 100.0%" in shown.text
    t, p = shown.curve("natural, in either chart", "coin")
    assert p == pytest.approx(0.9 - 0.88 * np.exp(-t), abs=1e-5)
    in_logit = quad(lambda p: 1 / (p * (1 - p) * (0.9 - p)), 0.02, 0.46)[0]
    assert f"t = {in_logit:.3g} in the logit chart" in shown.text


@pytest.mark.parametrize(("c", "opening"), [(1, "Yes"), (0.25, "Not with c = 0.25")])
def test_the_error_covariance_is_least_at_c_equal_to_1(c, opening):
    shown = Shown("covariance", c=str(c))
    assert shown.text.startswith(opening)
    constants, ratios = shown.curve("natural")[:, :-1]
    assert constants[ratios.argmin()] == pytest.approx(1) and ratios.min() > 1
    large = constants[constants > 0.9]
    assert ratios[constants > 0.9] == pytest.approx(large**2 / (2 * large - 1), 0.02)
    for rule in ("natural", "plain"):
        for direction in ("flat", "steep"):
            label = f"{direction}: sampled, ± 2 standard errors"
            t, sampled, high = shown.curve(label, rule, ("x", "y", "high"))
            exact = np.interp(t, *shown.curve(f"{direction} direction: exact", rule))
            assert (abs(sampled - exact) < 2 * (high - sampled)).all()


def test_the_error_covariance_tells_c_equal_to_1_from_its_neighbours():
    texts = [Shown("covariance", c=c).text for c in ("0.95", "1", "1.05")]
    for pattern in (r"variance is ([\d.]+) times", r"1\) = ([\d.]+)\."):
        below, best, above = (float(re.search(pattern, text)[1]) for text in texts)
        assert best < min(below, above)


def test_stochastic_relaxation():
    shown, costs, start = Shown("relaxation", exponent="-2"), np.array([0, 0.5, 1]), np.array([1, 1, 98.0])
    natural = brentq(lambda t: 98 * np.exp(-t) - 1 - np.exp(-t / 2), 0, 20)

    def plain(t, theta):
        p = np.exp([0, *theta]) / np.exp([0, *theta]).sum()
        return -(p * (costs - costs @ p))[1:]

    def leaves(t, theta):
        return np.exp(theta[1]) - 1 - np.exp(theta[0])

    slow = solve_ivp(plain, (0, 200), np.log(start[1:]), events=leaves, rtol=1e-9, atol=1e-9).t_events[0][0]
    assert f"at t = {natural:.4g}, and the plain flow at t = {slow:.4g}." in shown.text


def test_saturation_draws_both_flows_and_three_sizes():
    shown, w = Shown("saturation", start="8"), 8

    def slope(w):
        return 2 / np.pi * (w / (1 + w * w) / np.sqrt(1 + 2 * w * w) - 1 / (1 + w * w) / np.sqrt(2 + w * w))

    def fisher(w):
        return 2 / np.pi * (1 + 2 * w * w) ** -1.5

    for flow, rate in (("plain", slope), ("natural", lambda w: slope(w) / fisher(w))):
        t, weights = shown.curve(flow, "way back")
        assert t[-1] == pytest.approx(quad(lambda w, rate=rate: 1 / rate(w), 2, w)[0], 1e-5)
        assert weights[[0, -1]] == pytest.approx([w, 2], 0.02)

    def square(x):
        residual = erf(x / np.sqrt(2)) - erf(w * x / np.sqrt(2))
        return (
            (1 + residual**2) * 2 / np.pi * x * x * np.exp(-((w * x) ** 2) - x * x / 2) / np.sqrt(2 * np.pi)
        )

    assert shown.curve("plain: Ḡ")[:, -1] == pytest.approx([w, quad(square, -1, 1)[0]])
    assert shown.curve("natural, measured in G: Ḡ/G")[1].min() >= 1


def test_the_fisher_spectrum_follows_s_and_r():
    shown, (u, z, s, r) = Shown("spectrum", z="0.5", s="2", r="3"), (0.1, 0.5, 2, 3)
    assert "powers 6.00 and 2.00" in shown.text and "same for every teacher" in shown.text
    x = np.linspace(-10, 10, 2001)
    a, v = np.outer(s + np.array([z - 1, z + 1]) * u / 2, x), r * np.array([[1 + z], [1 - z]]) / 2
    rows = np.vstack([v * x * np.sqrt(2 / np.pi) * np.exp(-a * a / 2), erf(a / np.sqrt(2))])
    expected = (
        np.linalg.svd(rows * np.sqrt(0.01 * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)), compute_uv=False) ** 2
    )
    drawn = [shown.curve(name)[1, -1] for name in ("greatest", "third", "second", "least")]
    assert drawn == pytest.approx(expected, rel=1e-6, abs=0)


def test_no_axis_magnifies_rounding_error():
    _, shares = PAGES["spectrum"].view(z=0, s=1, r=1).figures
    assert (shares.y_range.start, shares.y_range.end) == pytest.approx((0, 1), abs=0.06)
    curve(plot := axes("level", "x", "y"), "level", [0, 1], [-2, -2 + 1e-15], BLUE)
    embedded(plot)
    assert (plot.y_range.start, plot.y_range.end) == pytest.approx((-2.2, -1.8))


@pytest.mark.parametrize(
    ("alpha", "noise", "opening", "gain"),
    [("4", "0", "Yes", 0.5e-4), ("0.5", "0.01", "So far", 2e-4), ("4", "0.15", "No:", 0.15**2 / 2)],
)
def test_the_words_on_the_adaptive_gain_fit_its_curve(alpha, noise, opening, gain):
    shown = Shown("gain", alpha=alpha, noise=noise)
    assert shown.text.startswith(opening) and not shown.warnings
    assert shown.curve("mean of 40 learners", "gain")[1, -1] == pytest.approx(gain, 0.15)
    assert any(re.search(r"[\d.]+/t$", curve) for curve in shown.curves)


def test_learners_that_diverge_are_counted_and_left_out():
    shown = Shown("gain", noise="0.3")
    lost = int(re.match(r"(\d+) of 40 learners diverged", shown.warnings)[1])
    assert shown.curve(f"mean of {40 - lost} learners", "gain")[1, -1] == pytest.approx(0.3**2 / 2, 0.15)


@pytest.mark.parametrize("page", ["flows", SAMPLES / "sweep.h5"])
def test_the_python_that_is_shown_reproduces_the_view(page, tmp_path, monkeypatch, capsys):
    shown, figures = Shown(page), []
    (tmp_path / "view.py").write_text(code := shown.answer["code"], encoding="utf-8")
    monkeypatch.setattr("bokeh.io.show", lambda column: figures.extend(column.children))
    runpy.run_path(str(tmp_path / "view.py"))
    assert capsys.readouterr().out.strip() == "\n".join(shown.answer["paragraphs"])
    assert [plot.title.text for plot in figures] == [figure["caption"] for figure in shown.answer["figures"]]
    # The download has every curve that is drawn.
    drawn = {(plot.title.text, marks.name) for plot in figures for marks in plot.renderers}
    assert drawn == {(row["figure"], row["curve"]) for row in shown.rows}
    assert "flowlab." not in code


def test_views_use_only_public_names():
    sources = [
        path.read_text(encoding="utf-8")
        for path in (SAMPLES.parents[1] / "flowlab/explore/views").glob("*.py")
    ]
    assert sources and not re.search(
        r"(from|import) flowlab(_charts|\.(?!explore\.views\.))", "".join(sources)
    )
