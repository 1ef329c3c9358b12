"""The figures of a comparison of charts, and of a branch of critical points."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from flowlab.analysis.chart_run import deviations, outcome
from flowlab.numbers.types import FloatArray
from flowlab.results.plots.style import COLOURS, literal, panels, scale_time, shared_legend, wants_log_time

if TYPE_CHECKING:
    from flowlab.analysis.comparison import Comparison
    from flowlab.analysis.continuation import Branch

# Curves of two charts often coincide, and colour alone would hide one.
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))


def plot_comparison(comparison: Comparison, ax: Axes | Sequence[Axes] | None = None) -> Figure:
    """Plot how far each chart follows the run, its cost, its deviation and its Fisher condition."""
    run, entries = comparison.run, list(comparison.values())
    title = f"{run.flow} on {run.model}, in each chart"
    figure, (reach, cost, deviation, condition) = panels(4, title, ax, size=(4.8, 2.8))
    is_log = wants_log_time(run.t, [passage.t for passage in run.passages])
    for axes in (reach, deviation, condition):
        scale_time(axes, is_log)
        axes.set_xlabel("$t$")
    deviation.sharex(condition)
    first = run.t[1] / 2 if is_log else 0

    lines = []
    for row, (entry, colour, dashes) in enumerate(
        zip(entries, itertools.cycle(COLOURS), itertools.cycle(_DASHES))
    ):
        style: dict[str, Any] = {"color": colour, "linestyle": dashes}
        lines += _curve(condition, comparison.t, entry.condition, style)
        _curve(deviation, *deviations(entry), style)
        if entry.run:
            reach.barh(row, max(entry.t - first, 0), 0.35, first, color=colour)
            cost.barh(row, entry.work.calls, 0.35, color=colour)
            _caption(cost, row, f"{entry.work.steps:,} steps, {entry.arithmetic}")
        _caption(reach, row, outcome(entry) + (f", t = {entry.t:.6g}" if entry.run else ""))

    names = [literal(entry.name) for entry in entries]
    for axes in (reach, cost):
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.6, -0.8)
    reach.axvline(run.t[-1], color="black", linewidth=0.8)
    reach.set_title("How far it follows the run", fontsize="medium")
    cost.set_title("What it costs", fontsize="medium")
    cost.set_xlabel("calls of the field")
    deviation.set_ylabel("deviation from the given run")
    if run.digits:
        deviation.axhline(10.0**-run.digits, color="black", linewidth=0.8)
        deviation.set_title(f"The black line is {run.digits} digits", fontsize="small", loc="right")
    condition.set_ylabel("condition of the Fisher matrix")
    for axes in (deviation, condition):
        if any(np.isfinite(line.get_ydata()).any() for line in axes.lines):
            axes.set_yscale("log")
    if ax is None or np.array(ax, dtype=object).size > 2:
        shared_legend([deviation], ax, lines, names, min(len(names), 6))
    return figure


def plot_branch(branch: Branch, ax: Axes | Sequence[Axes] | None = None) -> Figure:
    """Plot the weights, dashed where the point is unstable, and the eigenvalues."""
    figure, (weights, spectrum) = panels(2, "A branch of critical points", ax, size=(4.2, 2.8))
    rows = np.arange(len(branch.index))
    for part in np.split(rows, np.flatnonzero(np.diff(branch.index > 0)) + 1):
        shown = rows[max(part[0] - 1, 0) : part[-1] + 1]
        weights.set_prop_cycle(color=COLOURS)
        weights.plot(
            branch.parameter[shown], branch.y[shown], linestyle="--" if branch.index[part[0]] else "-"
        )
    spectrum.plot(branch.parameter, branch.eigenvalues, color=COLOURS[0])
    weights.set(xlabel="parameter", ylabel="weights, dashed if unstable")
    spectrum.set(xlabel="parameter", ylabel="eigenvalues of the Hessian")
    sizes = abs(branch.eigenvalues[branch.eigenvalues != 0])
    spectrum.set_yscale(
        "symlog", linthresh=10 ** np.floor(np.log10(np.quantile(sizes, 0.1))) if len(sizes) else 1
    )
    for axes, change in itertools.product((weights, spectrum), branch.changes):
        axes.axvline(float(change.parameter), color="black", linestyle=":", linewidth=1)
    return figure


def _curve(axes: Axes, t: FloatArray, values: FloatArray, style: dict[str, Any]) -> list[Line2D]:
    """Plot the values that a logarithmic axis can hold. Its margins need some room in float64 too."""
    shown = np.where((values > 1e-200) & (values < 1e200), values, np.nan)
    if axes.get_xscale() == "log":
        t, shown = t[t > 0], shown[t > 0]
    return axes.plot(t, shown, **style)


def _caption(axes: Axes, row: int, text: str) -> None:
    axes.text(0.01, row - 0.2, text, va="bottom", fontsize="small", transform=axes.get_yaxis_transform())
