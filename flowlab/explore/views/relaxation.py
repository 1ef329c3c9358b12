"""Stochastic relaxation of a cost on three outcomes."""

import numpy as np

import flowlab as fl
from flowlab.explore.views.drawing import BLUE, GREY, ORANGE, View, axes, curve, dashed, points


def chances(theta: np.ndarray) -> np.ndarray:
    """Of the three outcomes, from the log-odds of the last two against the first."""
    odds = np.array([1 + 0 * theta[0], *np.exp(theta)])
    return odds / odds.sum(axis=0)


def stochastic_relaxation(middle_cost: float, exponent: float) -> View:
    costs, start = np.array([0, middle_cost, 1]), [0, np.log(10.0**-exponent - 2)]
    model = fl.Model(
        loss=lambda theta: costs @ chances(theta),
        metric=lambda theta: np.diag(p := chances(theta)[1:]) - np.outer(p, p),
    )
    leaves = fl.Event(lambda t, theta: chances(theta)[2] - 0.5, stop=False)
    simplex = axes("The path of the distribution", "chance of the best outcome", "chance of the middle one")
    falls = axes("The expected cost", "time t", "expected cost", log="x")
    dashed(simplex, "edge of all distributions", [0, 1, 0, 0], [0, 0, 1, 0], GREY)
    times = {}
    for flow, t_end, colour in (("natural", 25, BLUE), ("plain", 100 * 10.0**-exponent, ORANGE)):
        run = fl.integrate(model, flow, start, t_end, rtol=1e-7, dense=True, events=leaves)
        # The steps crowd where the flow turns, so each is divided alike.
        within_steps = np.linspace(run.t[:-1], run.t[1:], 8).ravel()
        t = np.union1d(np.geomspace(0.1, t_end, 100), within_steps).clip(0.1, t_end)
        p, times[flow] = chances(run.at(t).T), run.events[0].t
        for plot, x, y in ((simplex, p[0], p[1]), (falls, t, costs @ p)):
            curve(plot, flow, x, y, colour, t=t)
            points(plot, f"{flow}: end of the run", x[-1], y[-1], colour, "square")
    t = np.geomspace(0.1, 25, 300)
    theory = chances((start - np.outer(t, costs[1:])).T)
    dashed(simplex, "theory: p ∝ p(0) exp(−t · cost)", theory[0], theory[1])
    dashed(falls, "theory: p ∝ p(0) exp(−t · cost)", t, costs @ theory)
    a, b = fl.velocity(model, "natural", start)
    sentence = (
        f"The natural flow leaves the worst outcome at t = {times['natural']:.4g}, and the plain flow at t = "
        f"{times['plain']:.4g}. The natural flow moves the log-odds at the constant velocity ({a:.2f}, "
        f"{b:.2f}), which is minus the costs. The plain one is slowed by the small chances."
    )
    return View([sentence], [simplex, falls])
