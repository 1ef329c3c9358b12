"""One erf unit that starts with a large weight."""

import warnings

import numpy as np
from bokeh.models import Range1d
from bokeh.plotting import figure
from scipy.special import erf

import flowlab as fl
from flowlab.explore.views.drawing import BLUE, GREEN, ORANGE, SKY, View, axes, bundle, curve, dashed, points

LEARNERS = 40


def gradient_sizes(start: float) -> figure:
    """The mean squares of one example's gradient, for labels with unit noise."""
    w = np.union1d(np.geomspace(1, 100, 40), [start])
    G = 2 / np.pi * (1 + 2 * w**2) ** -1.5
    # Ḡ = G + ⟨(f₀ − f)² (∂f/∂w)²⟩, and the weight (∂f/∂w)² is x² times a narrow Gaussian.
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    x = np.outer((1 + 2 * w**2) ** -0.5, nodes)
    residuals = erf(x / np.sqrt(2)) - erf(w[:, None] * x / np.sqrt(2))
    G_bar = G * (1 + residuals**2 @ (weights * nodes**2) / np.sqrt(2 * np.pi))
    plot = axes("Three sizes of one example's gradient", "weight w", "mean square", log="xy")
    for label, size, colour in (
        ("plain: Ḡ", G_bar, ORANGE),
        ("natural, measured in G: Ḡ/G", G_bar / G, BLUE),
        ("natural, measured in w: Ḡ/G²", G_bar / G**2, GREEN),
    ):
        curve(plot, label, w, size, colour)
        points(plot, label, start, size[w == start], colour)
    return plot


def saturation(start: float, gain: float) -> View:
    unit = fl.Perceptron("in", fixed_outputs=[1])
    is_back = fl.loss_below(unit.loss([2]))
    flows, times = axes("The way back of the two flows", "time t", "weight w", log="xy"), {}
    for flow, colour in (("plain", ORANGE), ("natural", BLUE)):
        run = fl.integrate(unit, flow, [start], 1e9, digits=6, events=is_back)
        times[flow] = run.end.t
        t = np.union1d(np.geomspace(0.01, run.end.t, 100), np.linspace(run.t[:-1], run.t[1:], 8))
        t = t[(t >= 0.01) & (t <= run.end.t)]
        curve(flows, flow, t, run.at(t)[:, 0], colour)
        points(flows, f"{flow}: back at w = 2", run.end.t, 2, colour, "square")

    steps = int(4 * times["natural"] / gain) + 1
    with warnings.catch_warnings():
        # The answer counts the learners that fail.
        warnings.filterwarnings("ignore", r"Of \d+ chains", fl.FlowWarning)
        online = fl.train(
            unit,
            "natural",
            [start],
            gain=gain,
            steps=steps,
            chains=LEARNERS,
            noise=1,
            events=[is_back],
            check_every=1,
            rows=200,
        )
    learners = axes("The natural gradient, from one example a step", "time t", "size of the weight", log="y")
    learners.y_range = Range1d(start=1, end=100 * start)
    bundle(learners, "learners", online.t, abs(online.in_chart("weights")[..., 0]), SKY)
    t, back = np.linspace(0, run.end.t, 50), np.asarray(online.end.reason) == "event"
    dashed(learners, "natural flow", t, run.at(t)[:, 0])
    points(learners, "back", np.asarray(online.end.t)[back], abs(online.end.weights[back, 0]), BLUE, "square")

    lost = np.sum(~back & ~(abs(online.end.weights[:, 0]) <= start))
    paragraphs = [
        f"No: from w = {start:g} the natural flow is back at w = 2 at t = {times['natural']:.4g}, and the "
        f"plain flow only at t = {times['plain']:.4g}.",
        f"But its steps in w are large. With the gain {gain:g}, {back.sum()} of {LEARNERS} on-line learners "
        f"came back within four times the natural flow's time, and {lost} ended further out."
        + " Try a smaller gain."
        * bool(lost),
    ]
    return View(paragraphs, [flows, gradient_sizes(start), learners])
