"""Chains against time: their loss and their coordinates, with their ends marked."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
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


def plot_training(
    run: Training, chart: str | Chart | None = None, ax: Axes | Sequence[Axes] | None = None
) -> Figure:
    """The figure of `Training.plot`."""
    is_small = getattr(run.model, "units", 0) <= 2
    preferred = definition_of(run.model).preferred_chart(chart_of(run, None)) if is_small else None
    shown = chart_of(run, chart or (preferred and preferred.name))
    names = list(shown.coordinates)
    count = min(len(run), _MOST_CHAINS, max(1, _MOST_LINES // len(names)))
    # Failures come first, so that the figure cannot hide them.
    order = np.argsort(~np.isin(np.ravel(run.end.reason), FAILURES), kind="stable")
    chains = [run[k] for k in order[:count]]
    curves = [
        [("loss $L$", [""], chain.loss[:, None]), *grouped(names, chain.in_chart(shown))] for chain in chains
    ]

    title = f"{run.rule} on {run.model}, in the chart {shown.name}"
    if len(run) > 1:
        title += f": {count} of {len(run):,} chains"
    figure, all_axes = panels(len(curves[0]), title, ax, columns=1 if len(curves[0]) <= 3 else 2, sharex=True)
    is_log = wants_log_time(max((chain.t for chain in chains), key=len))
    label_time(all_axes, ax, is_log, "$t$, the sum of the gains")
    style = {"linewidth": 1.2} if count == 1 else {"linewidth": 0.6, "alpha": 0.6}
    marks = {}
    for chain, groups in zip(chains, curves, strict=True):
        for axes, (label, _, values) in zip(all_axes, groups, strict=True):
            # The step that diverged is far off the scale.
            rows = slice(int(is_log), -1 if chain.end.reason == "diverged" else None)
            t, values = chain.t[rows], values[rows]
            for column, colour in zip(values.T, itertools.cycle(COLOURS)):
                axes.plot(t, column, color=colour, **style)  # type: ignore[arg-type]
            axes.set_ylabel(label)
            if chain.end.reason != "reached" and axes is all_axes[0] and len(t):
                colour = END_COLOURS["event"] if chain.end.reason == "event" else "black"
                marker = "x" if chain.end.reason in FAILURES else "o"
                (marks[chain.end.reason],) = axes.plot(
                    t[-1], values[-1], marker, color=colour, ms=4, zorder=3
                )
    if is_wide(np.concatenate([chain.loss for chain in chains])):
        all_axes[0].set_yscale("log", nonpositive="mask")
    if marks:
        shared_legend(all_axes, ax, marks.values(), map(str, marks), 3)
    return figure
