"""The steepest step in a metric, and what a change of chart does to the plain and the natural gradient."""

import numpy as np
from bokeh.plotting import figure

import flowlab as fl
from flowlab.explore.views.drawing import BLUE, GREEN, GREY, ORANGE, View, axes, curve, dashed, points


def steepest_descent(ratio: float, tilt: float, stretch: float, chance: float) -> View:
    c, s = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    rotation = np.array([[c, -s], [s, c]])
    G, origin = rotation @ np.diag([ratio, 1]) @ rotation.T, [0, 0]
    model = fl.Model(loss=lambda x: -x[0] - x[1] / 2, metric=lambda x: G)
    stretched = fl.Chart(
        "stretched", ["a", "b"], lambda y: [y[0] / stretch, y[1]], lambda x: [x[0] * stretch, x[1]]
    )

    angle, slope = np.linspace(-180, 180, 361), model.gradient(origin)
    steps = np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
    steps /= np.sqrt(np.sum(steps * (G @ steps), axis=0))
    best = np.sqrt(slope @ np.linalg.solve(G, slope))
    plane = axes("The steps of length 1 in the metric G", "first weight", "second weight")
    plane.match_aspect = True
    falls = axes("How much each of those steps lowers the loss", "direction, in degrees", "fall of the loss")
    curve(plane, "all steps of length 1", steps[0], steps[1], GREY)
    curve(falls, "all steps of length 1", angle, -slope @ steps, GREY)
    dashed(falls, "theory of the most: √(∇L·G⁻¹∇L)", [-180, 180], best)

    found = []
    for name, flow, colour in (
        ("natural, in either chart", fl.Natural(defined_in=stretched), BLUE),
        ("plain", fl.Plain(), ORANGE),
        ("plain, in the stretched chart", fl.Plain(defined_in=stretched), GREEN),
    ):
        v = fl.velocity(model, flow, origin)
        v /= np.sqrt(v @ G @ v)
        found.append(-slope @ v)
        curve(plane, name, [0, v[0]], [0, v[1]], colour)
        points(plane, name, v[0], v[1], colour)
        points(falls, name, np.degrees(np.arctan2(v[1], v[0])), found[-1], colour)
    coin, (natural, in_logit, in_p) = coin_flows(chance)
    paragraphs = [
        f"The natural gradient's step does: it lowers the loss by {found[0]:.4f}, in either chart. The plain "
        f"gradient's step achieves {found[1] / best:.1%} of that, and {found[2] / best:.1%} if it is taken "
        "in the stretched chart.",
        f"The coin's natural flow is halfway to p = 0.9 at t = {natural:.3g}, in either chart. The plain "
        f"flow is there at t = {in_logit:.3g} in the logit chart, and at t = {in_p:.3g} in the chart p.",
    ]
    return View(paragraphs, [plane, falls, coin])


def coin_flows(chance: float) -> tuple[figure, list[float]]:
    """The flows of a Bernoulli model from p = `chance`, and the times at which they are halfway to 0.9."""
    model = fl.Model(
        loss=lambda p: -0.9 * np.log(p[0]) - 0.1 * np.log(1 - p[0]),
        metric=lambda p: [[1 / (p[0] - p[0] ** 2)]],
    )
    logit = fl.Chart("logit", ["θ"], lambda y: 1 / (1 + np.exp(-y)), lambda p: np.log(p / (1 - p)))
    plot = axes("A coin learns the chance 0.9", "time t", "chance p", log="x")
    t, times = np.geomspace(1e-3, 50, 200), []
    for name, flow, colour in (
        ("natural, in either chart", fl.Natural(defined_in=logit), BLUE),
        ("plain, in the logit chart", fl.Plain(defined_in=logit), ORANGE),
        ("plain, in the chart p", fl.Plain(), GREEN),
    ):
        p = fl.integrate(model, flow, [chance], 50, rtol=1e-7, dense=True).at(t)[:, 0]
        curve(plot, name, t, p, colour)
        times.append(float(np.exp(np.interp((chance + 0.9) / 2, p, np.log(t)))))
    dashed(plot, "theory: 0.9 − (0.9 − p(0)) exp(−t)", t, 0.9 - (0.9 - chance) * np.exp(-t))
    return plot, times
