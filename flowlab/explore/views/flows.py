"""A flow from a start at which the units nearly overlap."""

import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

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
    View,
    axes,
    bands,
    curve,
    dashed,
    is_wide,
    points,
    warn,
)
from flowlab.explore.views.runs import ENDS, decay_in_words, losses_at, smooth_times

DIGITS, MOST_STEPS, LATEST = 6, 1000, 1e12
# The theory of the curve E holds in the limit of a small u.
SMALL_U = 0.1
BEYOND = "it ends beyond the axes"
PREDICTIONS = {
    "escape": "the loss falls below the plateau's",
    "step_unit": "one unit becomes a step",
    "derivative_unit": "the two units merge",
    "linear_unit": "one unit becomes linear",
    "dead_unit": "one unit dies",
}


class Student(NamedTuple):
    """`chart` is one in which u keeps its digits, and `pair` takes rows in that chart to u and z."""

    model: fl.Perceptron | fl.Mixture
    units: int
    start: fl.Point
    chart: str
    pair: Callable[[np.ndarray], np.ndarray]


def student_of(
    kind: str, teacher: str | list[tuple[float, float]], activation: str, u: float, z: float
) -> Student:
    if u and not 1e-30 <= abs(u) <= 1e9:
        raise fl.InputError(f"Distance u is {u:g}; expected 0, or a size from 1e-30 to 1e9")
    if abs(z) > 1e6:
        raise fl.InputError(f"Asymmetry z is {z:g}; expected a size of at most 1e6")
    offsets = [(z - 1) * u / 2, (z + 1) * u / 2]
    if kind == "mixture":
        if isinstance(teacher, str):
            raise fl.InputError(
                f"Teacher is {teacher!r}; a mixture expects pairs such as (0.3, -1), (0.7, 1)"
            )
        if abs(z) >= 1:
            raise fl.InputError(f"Asymmetry z is {z:g}; a mixture has positive shares, so it expects |z| < 1")
        mixture, share = fl.Mixture(teacher), (1 + Fraction(str(z))) / 2
        start = mixture.near_cluster(offsets, [share, 1 - share])
        return Student(mixture, 2, start, "cluster_0_1", lambda y: np.array([y[:, 1], 2 * y[:, 2] - 1]))
    units = 3 if kind == "three units" else 2
    model, share = fl.Perceptron(teacher, units, activation=activation), (1 + Fraction(str(z))) / 3
    try:
        model.plateau()
    except fl.InputError:
        raise fl.InputError(
            f"No single {activation} unit is best for this teacher, so there is no plateau to start from. "
            "Choose another teacher or activation."
        ) from None
    if units == 2:
        start = model.near_overlap(u, z)
    else:
        start = model.near_cluster([*offsets, 0], [share, Fraction(2, 3) - share, Fraction(1, 3)])
    return Student(model, units, start, "overlap", lambda y: y[:, :2].T)


def follow(student: Student, flow: str, damping: float, t_end: float, level: float) -> fl.Trajectory:
    """The run, with an event where its loss falls below `level`."""
    damped = {"natural": fl.Natural, "absh": fl.AbsHessian}
    if damping and flow not in damped:
        warn(f"The {flow} flow takes no damping, so that value is not used.")
    if t_end > LATEST:
        warn(f"This page follows a flow up to t = {LATEST:g} at most.")
    with warnings.catch_warnings():
        # The answer says how the run ended, without the advice for Python.
        warnings.filterwarnings("ignore", "At t = ", fl.FlowWarning)
        try:
            return fl.integrate(
                student.model,
                damped[flow](damping) if flow in damped else flow,
                student.start,
                min(t_end, LATEST),
                digits=DIGITS,
                max_steps=MOST_STEPS,
                events=[fl.loss_below(level, stop=False)] if level else [],
            )
        except fl.AccuracyError:
            raise fl.InputError(
                f"This run could not be confirmed to {DIGITS} digits, so it is not shown. Try an earlier end "
                "time, another start, or a damping."
            ) from None


def flows_near_overlap(
    model: str,
    teacher: str | list[tuple[float, float]],
    activation: str,
    flow: str,
    damping: float,
    u: float,
    z: float,
    t_end: float,
) -> View:
    if t_end <= 0:
        raise fl.InputError(f"End time is {t_end:g}; expected a positive time")
    is_undamped_natural = flow == "natural" and not damping
    if is_undamped_natural and (u == 0 or abs(z) == 1):
        raise fl.InputError(
            "At u = 0 and at z = ±1 the Fisher matrix is singular, so the natural flow is not defined. Move "
            "the start, or set Damping to a small number such as 0.001."
        )
    if is_undamped_natural and activation == "relu" and model != "mixture":
        raise fl.InputError(
            "The Fisher matrix of ReLU units is singular everywhere, so the natural flow is not defined. "
            "Choose another flow, or set Damping to a small number such as 0.001."
        )
    if model == "mixture" and activation != "erf":
        warn("A mixture has no activation, so that choice is not used.")
    if abs(u) > 1 or abs(z) > 3:
        warn(
            "This start is far from the overlap or the usual range of z, and the axes are widened to hold it."
        )

    student = student_of(model, teacher, activation, u, z)
    plateau = student.model.loss(student.model.near_cluster([0] * student.units), digits=25)
    level = float(plateau) if plateau > 1e-24 else 0.0
    run = follow(student, flow, damping, t_end, level / 2)

    def shape(t: np.ndarray) -> np.ndarray:
        u, z = student.pair(run.at(t, student.chart))
        return np.column_stack(
            [np.log10(abs(u).clip(1e-7 * (abs(u[0]) or 1), 1e9)), np.arcsinh(z.clip(-9, 9))]
        )

    t = smooth_times(run, shape)
    gap = (losses_at(run, t) - plateau).astype(float)
    # Near a critical point, the error of the loss is the square of the state's. A start that is nearer than
    # that has its distance followed to the run's digits.
    resolution = max(min(10.0**-DIGITS * abs(gap[0]), 100.0**-DIGITS * max(level, 1)), 1e-22)
    resolution = 10 ** np.ceil(np.log10(resolution))

    paragraphs = [verdict(run, gap[-1], level, resolution) + " " + ending(run)]
    figures = [plane(student, run, t), losses(run, t, gap, level, resolution), weights(student, run, t)]
    is_erf_pair = model == "two units" and activation == "erf"
    if is_erf_pair and is_undamped_natural and level and abs(u) <= SMALL_U and is_stable(student, z):
        sentence, plot = prediction(fl.Perceptron(teacher), u, z)
        paragraphs.append(sentence)
        figures.append(plot)
    return View(paragraphs, figures)


def verdict(run: fl.Trajectory, gap: float, level: float, resolution: float) -> str:
    """Whether the flow escaped. `gap` is its last loss less the plateau's, which is `level`."""
    if not level:
        left = f"{gap:.3g}" if gap > resolution else f"below {resolution:g}"
        return (
            f"There is no plateau to escape from, since one unit fits this teacher: the last loss is {left}. "
            + decay_in_words(run)
        )
    if run.events:
        loss = level + gap
        left = f"{loss:.3g}" if loss > 1e-9 * level else "below a billionth of the plateau's"
        if not run.events[0].t:
            return f"It starts below half of the plateau's loss, {level:.4g}. The last loss is {left}."
        return (
            f"Yes: it escaped at t = {run.events[0].t:.4g}, when the loss fell to half of the plateau's "
            f"{level:.4g}. The last loss is {left}."
        )
    if abs(gap) <= resolution:
        return f"No: the last loss equals the plateau's {level:.4g}, to within the accuracy of the run."
    if gap > 0:
        return f"No: the last loss is {gap:.3g} above the plateau's {level:.4g}."
    opening = "Not yet" if run.end.reason in ("reached", "work_limit") else "No"
    opening = "In part" if -gap > level / 100 else opening
    return f"{opening}: the last loss is {-gap:.3g} below the plateau's {level:.4g}, but has not halved."


def ending(run: fl.Trajectory) -> str:
    sentence = f"At t = {run.end.t:.{DIGITS}g} {ENDS[run.end.reason]}."
    if run.end.reason == "work_limit":
        warn(f"The run was cut short after {MOST_STEPS:,} steps, which is the limit of this page.")
    elif run.end.reason.endswith("_unit"):
        can_be_damped = isinstance(run.model, fl.Perceptron) and run.flow == fl.Natural()
        sentence += " The flow cannot go on from there" + ", but one with a damping can" * can_be_damped + "."
    return sentence


def is_stable(student: Student, z: float) -> bool:
    """Whether the plateau attracts the plain flow of two units at this z."""
    if not isinstance(student.model, fl.Perceptron) or student.units != 2:
        return False
    return bool((1 - z * z) * student.model.plateau().K.item() < -1e-20)


def plane(student: Student, run: fl.Trajectory, t: np.ndarray) -> figure:
    u, z = student.pair(run.at(t, student.chart))
    u, is_mixture = abs(u), isinstance(student.model, fl.Mixture)
    plot = axes("The path. Click to choose a start", "asymmetry z", "distance |u|", log="y")
    width = 1 if is_mixture else max(3.0, 1.2 * abs(z[0]))
    low, high = min(1e-4, (u[0] or 1) / 10), max(10.0, 10 * u[0])
    plot.x_range, plot.y_range = Range1d(-width, width), Range1d(low, high)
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
        dashed(plot, "escape: half of the plateau's loss", t[[0, -1]], level / 2, GREY)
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
