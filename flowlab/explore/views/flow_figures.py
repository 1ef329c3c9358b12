"""The figures of a flow near the overlap."""

import numpy as np
from bokeh.models import CustomJS, Range1d
from bokeh.plotting import figure

import flowlab as fl
from flowlab.explore.views.drawing import (
    BLACK,
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    ORANGE,
    axes,
    bands,
    curve,
    dashed,
    is_wide,
    points,
    warn,
)
from flowlab.explore.views.flow_runs import Student, is_stable

BEYOND = "it ends beyond the axes"
PREDICTIONS = {
    "escape": "the loss falls below the plateau's",
    "step_unit": "one unit becomes a step",
    "derivative_unit": "the two units merge",
    "linear_unit": "one unit becomes linear",
    "dead_unit": "one unit dies",
}


def plane(student: Student, run: fl.Trajectory, t: np.ndarray) -> figure:
    u, z = student.pair(run.at(t, student.chart))
    u, is_mixture = abs(u), isinstance(student.model, fl.Mixture)
    plot = axes("The path. Click to choose a start", "asymmetry z", "distance |u|", log="y")
    width = 1 if is_mixture else max(3.0, 1.2 * abs(z[0]))
    low, high = min(1e-4, (u[0] or 1) / 10), max(10.0, 10 * u[0])
    plot.x_range, plot.y_range = Range1d(start=-width, end=width), Range1d(start=low, end=high)
    if stable := [
        edges for edges in ((-width, -1), (-1, 1), (1, width)) if is_stable(student, sum(edges) / 2)
    ]:
        bands(plot, "the plateau attracts the plain flow", *np.transpose(stable))
    curve(plot, "path", z, np.where(u > 0, u, np.nan), BLUE, t=t)
    if not u[0]:
        warn("The start has u = 0, which lies below the logarithmic axis of the path.")
    if len(inside := np.flatnonzero((abs(z) <= width) & (low <= u) & (u <= high))):
        if u[0]:
            points(plot, "start", z[0], u[0], GREEN)
        if (k := inside[-1]) == len(t) - 1:
            points(plot, "end", z[k], u[k], BLACK, "square", t=t[k])
        else:
            points(plot, BEYOND, z[k], u[k], BLACK, "diamond", t=t[k])
    # The page listens for this event.
    choose = """const detail = {z: cb_obj.x.toFixed(2), u: cb_obj.y.toPrecision(2)};
    document.dispatchEvent(new CustomEvent("choose", {detail}));"""
    plot.js_on_event("tap", CustomJS(code=choose))
    return plot


def time_scale(run: fl.Trajectory) -> str:
    """Logarithmic, unless the run has a singular end, which that would squeeze."""
    return "" if run.end.reason.endswith("_unit") else "x"


def losses(run: fl.Trajectory, t: np.ndarray, gap: np.ndarray, level: float, resolution: float) -> figure:
    title = "How far the loss is from the plateau's" if level else "The loss"
    plot = axes(title, "time t", "|L − L₁|" if level else "loss L", log=time_scale(run) + "y")
    t, gap = t[1:], gap[1:]
    above = "above the plateau" if level else "loss"
    for label, size, colour in ((above, gap, ORANGE), ("below the plateau", -gap, BLUE)):
        if (size > resolution).any():
            curve(plot, label, t, np.where(size > resolution, size, np.nan), colour)
    if level and (gap < -resolution).any():
        dashed(plot, "half of the plateau's loss", t[[0, -1]], level / 2, GREY)
    if len(t) and abs(gap[-1]) > resolution:
        points(plot, "end", t[-1], abs(gap[-1]), BLACK, "square")
    elif len(t):
        dashed(plot, "accuracy of the run", t[[0, -1]], resolution)
        points(plot, "end, within that accuracy", t[-1], resolution, BLACK, "inverted_triangle")
    return plot


def weights(student: Student, run: fl.Trajectory, t: np.ndarray) -> figure:
    w, is_mixture = run.at(t)[:, : student.units], isinstance(student.model, fl.Mixture)
    # A weight that runs to infinity would flatten the others.
    is_drawn = (abs(w) < 100 * (1 + abs(w[0]).max())).all(axis=1) & (t > 0)
    t, w, name = t[is_drawn], w[is_drawn], "mean" if is_mixture else "input weight"
    plot = axes(f"The {name}s", "time t", name, log=time_scale(run) + "y" * is_wide(w))
    for k, column in enumerate(w.T):
        curve(plot, f"unit {k + 1}", t, column, COLOURS[k])
    label, shape = ("end", "square") if is_drawn[-1] else (BEYOND, "diamond")
    points(plot, label, t[-1:].repeat(student.units), w[-1:].ravel(), BLACK, shape)
    return plot


def prediction(model: fl.Perceptron, u: float, z: float) -> tuple[str, figure]:
    """What the theory for a small u says of the natural flow of two erf units."""
    E, p = model.escape_curve(), np.sin(np.linspace(0, np.pi / 2, 80)) ** 2
    outcome = E.outcome(u, z)
    plot = axes("The curve that predicts the end", "steepness p of the faint unit", "E(p)")
    curve(plot, "E", p, E(p), GREY)
    points(plot, "the faint unit starts", E.node, E(E.node), GREEN)
    points(plot, "predicted end", outcome.node, E(outcome.node), BLACK, "x").glyph.update(line_width=2)
    sentence = (
        f"The theory for a small u, which the last figure shows, predicts that {PREDICTIONS[outcome.reason]} "
        f"at about t = {outcome.t:.3g}."
    )
    return sentence, plot
