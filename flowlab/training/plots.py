"""Chains against time: their loss and their coordinates, with their ends marked."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from flowlab.models.model import definition_of
from flowlab.results.plots.style import (
    COLOURS,
    END_COLOURS,
    is_wide,
    label_time,
    panels,
    shared_legend,
    wants_log_time,
)
from flowlab.results.plots.trajectory import grouped
from flowlab.training.result import FAILURES, Training, chart_of
from flowlab_charts.chart import Chart

_MOST_CHAINS, _MOST_LINES = 24, 200


def plot_training(run: Training, chart: str | Chart | None = None, ax: Any = None) -> Figure:
    """By default the coordinates are the model's preferred ones if they are few, or else the weights."""
    is_small = getattr(run.model, "units", 0) <= 2
    preferred = definition_of(run.model).preferred_chart(chart_of(run, None)) if is_small else None
    shown = chart_of(run, chart or (preferred and preferred.name))
    names = list(shown.coordinates)
    count = min(len(run), _MOST_CHAINS, max(1, _MOST_LINES // len(names)))
    # Failures come first, so that the figure cannot hide them.
    order = np.argsort(~np.isin(np.ravel(run.end.reason), FAILURES), kind="stable")
    chains = [run[k] for k in order[:count]]
    tables = [[("loss $L$", [""], own.loss[:, None]), *grouped(names, own.in_chart(shown))] for own in chains]

    title = f"{run.rule} on {run.model}, in the chart {shown.name}"
    title += f": {count} of {len(run):,} chains" * (len(run) > 1)
    figure, grid = panels(len(tables[0]), title, ax, columns=1 if len(tables[0]) <= 3 else 2, sharex=True)
    is_log = wants_log_time(max((own.t for own in chains), key=len))
    label_time(grid, ax, is_log, "$t$, the sum of the gains")
    style = {"linewidth": 1.2} if count == 1 else {"linewidth": 0.6, "alpha": 0.6}
    marks = {}
    for own, table in zip(chains, tables, strict=True):
        for axes, (label, _, values) in zip(grid, table, strict=True):
            # The step that diverged is far off the scale.
            rows = slice(int(is_log), -1 if own.end.reason == "diverged" else None)
            t, values = own.t[rows], values[rows]
            for column, colour in zip(values.T, itertools.cycle(COLOURS)):
                axes.plot(t, column, color=colour, **style)  # type: ignore[arg-type]
            axes.set_ylabel(label)
            if own.end.reason != "reached" and axes is grid[0] and len(t):
                colour = END_COLOURS["event"] if own.end.reason == "event" else "black"
                marker = "x" if own.end.reason in FAILURES else "o"
                (marks[own.end.reason],) = axes.plot(t[-1], values[-1], marker, color=colour, ms=4, zorder=3)
    if is_wide(np.concatenate([own.loss for own in chains])):
        grid[0].set_yscale("log", nonpositive="mask")
    if marks:
        shared_legend(grid, ax, marks.values(), marks, 3)
    return figure
