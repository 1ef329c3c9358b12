"""A run against time: its loss and its coordinates, with its end, passages and events marked."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import defaultdict
from typing import Literal

import numpy as np
from gmpy2 import mpfr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from flowlab.flows.problems.problem import FlowProblem
from flowlab.flows.problems.user_code import missing_functions
from flowlab.numbers.multiprecision import to_float
from flowlab.numbers.types import BoolArray, FloatArray
from flowlab.results.flow_record import FlowRecord, record_for
from flowlab.results.plots.style import (
    COLOURS,
    END_COLOURS,
    SKY,
    GivenAxes,
    is_wide,
    label_time,
    literal,
    panels,
    shared_legend,
    wants_log_time,
)
from flowlab.results.reading.decay import decay_of_loss
from flowlab.results.reading.plateaus import plateaus_of
from flowlab.results.reading.samples import survey_of_loss
from flowlab.results.readout import Readout, record_of
from flowlab.results.record import Record
from flowlab.solver.ends import Reason
from flowlab_charts.chart import DISTANCE_FLOOR, Chart

# Steps of high order are long, so they are subdivided to about this many points, or fewer for a large model.
_POINTS, _OPERATIONS = 1200, 400_000
_MOST_PANELS = 6

# An axis's label, the names of its lines, and their values by column.
Panel = tuple[str, list[str], FloatArray]


def plot_trajectory(run: Readout, chart: str | Chart | None = None, ax: GivenAxes = None) -> Figure:
    """The figure of a run. By default the coordinates are those in which its errors are measured."""
    record = record_of(run)
    shown = record.chart(chart or record.error_chart)
    with record.solution.precision():
        steps = to_float([t for _, t, _ in record.solution.rows()])
    passages = [passage.t for passage in run.passages]
    is_log = wants_log_time(steps, passages)
    view = _at(record, _subdivided(np.union1d(steps, passages), record.problem.size, is_log))
    t, y = to_float(view.values("t")), to_float(view.values(shown))

    is_one_panel = isinstance(ax, Axes) and (shown is None or chart is not None)
    if shown is None or not isinstance(problem := record.problem, FlowProblem):
        title, listed = "y′ = f(t, y)", grouped([f"y[{k}]" for k in range(y.shape[1])], y)
    else:
        # Below its floor, a distance from the singular set has no digits.
        floors = np.array(shown.floors())
        is_unresolved = (abs(y) < floors) & (floors < 1) & (y != 0)
        y[is_unresolved] = np.nan
        title = f"{problem.flow} on {problem.definition.model}, in the chart {shown.name}"
        listed = [] if is_one_panel else _losses(view, is_unresolved[:, 0])
        listed += grouped([*map(str, shown.coordinates)], y)

    if is_one_panel:
        names = shown.coordinates if shown else [f"y[{k}]" for k in range(y.shape[1])]
        listed = [("coordinates" if shown else "$y$", [*map(literal, names)], y)]
    figure, subplots = panels(len(listed), title, ax, columns=1 if len(listed) <= 3 else 2, sharex=True)
    label_time(subplots, ax, is_log, "$t$")
    gaps = _gaps(run) if passages else []
    for axes, panel in zip(subplots, listed, strict=True):
        _draw(axes, t, *panel)
        marks = _mark(axes, run, gaps)
    if isinstance(record, FlowRecord) and not (is_one_panel or missing_functions(record.problem)):
        marks = marks | _mark_loss(subplots[0], record)
    if marks:
        shared_legend(subplots, ax, marks.values(), marks, 3)
    return figure


def _subdivided(edges: FloatArray, size: int, is_log: bool) -> FloatArray:
    """Times between the edges. An edge itself may be a passage, where the weights are infinite."""
    if len(edges) < 2:
        return edges
    parts = math.ceil(min(_POINTS, _OPERATIONS / size**2) / len(edges))
    if is_log and edges[0] == 0:
        edges = np.append(edges[1] / 3, edges[1:])
    forward, back = (np.log, np.exp) if is_log else (np.positive, np.positive)
    places = (np.arange(parts * (len(edges) - 1)) + 0.5) / parts
    inner = back(np.interp(places, np.arange(len(edges)), forward(edges)))
    return np.concatenate([edges[:1], inner, edges[-1:]])


def _at(record: Record, times: FloatArray) -> Record:
    """A view of the run with its rows at these times. A time that rounds to the run's last is the last."""
    # Without the user's own functions, a loaded flow has no loss between its steps.
    if isinstance(record, FlowRecord) and missing_functions(record.problem):
        return record
    view = record_for(record.formulation, record.solution)
    with record.solution.precision():
        first, last = view.span()
        view.rows = view.at([last if t >= float(last) else max(mpfr(t), first) for t in times.tolist()])
    return view


def _losses(view: Record, is_unresolved: BoolArray) -> list[Panel]:
    """The panel of the loss, and that of the excess over the plateau's if it says more."""
    loss, excess = (to_float(view.values(name))[:, None] for name in ("loss", "excess_loss"))
    if np.isnan(excess).all() or np.array_equal(loss, excess):
        return [("loss $L$", [""], loss)]
    excess[is_unresolved & (abs(excess[:, 0]) < DISTANCE_FLOOR)] = np.nan
    return [("loss $L$", [""], loss), ("$L - L_1$", [""], excess)]


def grouped(names: list[str], y: FloatArray) -> list[Panel]:
    """A panel for each coordinate if they are few, and otherwise for each family, such as the w or the v."""
    families = defaultdict(list)
    for index, name in enumerate(names):
        families[name if len(names) <= _MOST_PANELS else re.split(r"[\d\[_]", name)[0]].append(index)
    groups = families if len(families) <= _MOST_PANELS else {"coordinates": list(range(len(names)))}
    return [
        (literal(family), [literal(names[k]) for k in columns], y[:, columns])
        for family, columns in groups.items()
    ]


def _draw(axes: Axes, t: FloatArray, label: str, names: list[str], values: FloatArray) -> None:
    """Draw one panel. On a logarithmic axis, a negative value is drawn by its size, and dashed."""
    # What starts at zero passes through every decade, and that says nothing on a linear axis of time.
    leaves_zero = not values[0].any() and axes.get_xscale() == "linear"
    is_log = is_wide(np.fmax.reduce(abs(values), axis=1)) and not leaves_zero
    is_crowded, lines = len(names) > len(COLOURS), []
    width, marker = 0.8 if is_crowded else 1.6, "o" if len(t) == 1 else ""
    for column, colour in zip(values.T, itertools.cycle(COLOURS)):
        plot = functools.partial(axes.plot, color=colour, linewidth=width, marker=marker)
        lines += plot(t, np.where(column > 0, column, np.nan) if is_log else column)
        if is_log and (column < 0).any():
            plot(t, np.where(column < 0, -column, np.nan), linestyle="--")
    if is_log:
        axes.set_yscale("log")
    else:
        # Ticks that are written out are easier to read than an offset, until they grow very long.
        axes.yaxis.set_major_formatter(ScalarFormatter(_is_nearly_constant(values), useMathText=True))
    axes.set_ylabel(f"|{label}|, dashed if < 0" if is_log and (values < 0).any() else label)
    if is_crowded:
        axes.set_title(f"{len(names)} lines: {names[0]} to {names[-1]}", loc="right", fontsize="small")
    elif len(names) > 1:
        axes.legend(lines, names, fontsize="small", frameon=False, ncols=2)
    if np.isnan(values).all():
        axes.text(0.5, 0.5, "outside the chart", ha="center", transform=axes.transAxes)


def _is_nearly_constant(values: FloatArray) -> bool:
    known = values[np.isfinite(values)]
    return len(known) > 0 and bool(np.ptp(known) < 1e-7 * abs(known).max())


def _mark_loss(axes: Axes, record: FlowRecord) -> dict[str, Artist]:
    """Shade the plateaus and draw the law of decay. Returns an artist for each entry of the legend."""
    with record.solution.precision():
        plateaus, law = plateaus_of(record), decay_of_loss(record)
        losses, noise = survey_of_loss(record)[1]
    limits = axes.get_xlim(), axes.get_ylim()
    marks: dict[str, Artist] = {}
    for start, end, *_ in plateaus:
        marks["plateau"] = axes.axvspan(start, end, color=SKY, alpha=0.2, linewidth=0, zorder=0)
    if law.kind != "unclear":
        spaced = np.geomspace if law.kind == "power" else np.linspace
        times = spaced(law.t_start or 0, law.t_end or 0)
        form = f"t^{{{law.exponent:.4g}}}" if law.exponent else f"e^{{{-(law.rate or 0):.4g}\\,t}}"
        label = f"$L{' - L_∞' if law.limit else ''} ∝ {form}$"
        (marks[label],) = axes.plot(times, law.at(times), color="black", linestyle="--", linewidth=1.1)
    axes.set(xlim=limits[0], ylim=limits[1])
    if axes.get_yscale() == "log" and (is_clear := losses > noise).any() and not is_clear[-1]:
        # Further down, the curve shows only the errors of the state.
        axes.set_ylim(bottom=float(min(losses[is_clear])))
    return marks


def _gaps(run: Readout) -> list[tuple[float, float]]:
    """The stretches that are no real network. Each begins at a passage."""
    edges = np.array([*(passage.t for passage in run.passages), run.t[-1]])
    is_network = np.isfinite(run.at(np.minimum((edges[:-1] + edges[1:]) / 2, edges[-1]))[:, 0])
    return [span for span, is_real in zip(itertools.pairwise(edges), is_network, strict=True) if not is_real]


def _mark(axes: Axes, run: Readout, gaps: list[tuple[float, float]]) -> dict[str, Artist]:
    """Mark the passages, the events, the end and the gaps. Returns an artist for each entry of the legend."""
    times: dict[tuple[str, str, Literal["dashed", "dotted", "solid"]], list[float]] = defaultdict(list)
    for passage in run.passages:
        times[f"passes {passage.reason}", END_COLOURS[passage.reason], "dashed"].append(passage.t)
    for event in run.events:
        # Colours would run out before the events do.
        name = f"event {event.index}" if event.index < 2 else "other events"
        times[name, ("black", "0.55", COLOURS[-1])[min(event.index, 2)], "dotted"].append(event.t)
    if (end := run.end).reason is not Reason.REACHED:
        times[f"ends at t = {end.t:.6g}: {end.reason}", END_COLOURS[end.reason], "solid"].append(end.t)
    marks: dict[str, Artist] = {}
    for (name, colour, dashes), marked in times.items():
        # Many lines would hide the curve, and become ticks.
        top, where = 1 if len(marked) <= 20 else 0.06, axes.get_xaxis_transform()
        marks[name] = axes.vlines(marked, 0, top, colour, dashes, linewidth=1.1, transform=where, zorder=1)
    for span in gaps:
        marks["no real network"] = axes.axvspan(*span, color="0.9", linewidth=0, zorder=0)
    return marks
