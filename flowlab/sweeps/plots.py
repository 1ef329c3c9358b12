"""How each start of a sweep ended: a map for a grid, dots for scattered starts, and curves for a line."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import Colormap, ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from flowlab.numbers.types import FloatArray
from flowlab.results.plots.style import END_COLOURS, GivenAxes, is_wide, literal, panels, shared_legend
from flowlab.sweeps.result import Sweep, given_columns, subject_of

_MOST_EVENTS = 3

# A coordinate's name, and its value at each start in the shape of the grid.
Varied = tuple[str, FloatArray]


def plot_sweep(sweep: Sweep, ax: GivenAxes = None) -> Figure:
    """The ends, their times, the events' times and the last loss, against the coordinates that vary."""
    reasons, quantities = list(sweep.counts), _quantities(sweep)
    colours = [END_COLOURS[reason] for reason in reasons]
    codes = sum(code * (sweep.reason == reason) for code, reason in enumerate(reasons))
    cmap, norm = ListedColormap(colours), Normalize(-0.5, len(reasons) - 0.5)
    varied, title = varied_coordinates(sweep), f"{subject_of(sweep)}, from {len(sweep):,} starts"

    if len(varied) == 1:
        figure, subplots = panels(len(quantities), title, ax, columns=1, sharex=True)
        for axes, (label, values) in zip(subplots, quantities.items(), strict=True):
            axes.scatter(
                varied[0][1].ravel(), values, 14, codes, rasterized=len(sweep) > 5000, cmap=cmap, norm=norm
            )
            axes.set(ylabel=label, yscale=_scale(values), xscale=_scale(varied[0][1]))
        for axes in subplots[-1:] if ax is None else subplots:
            axes.set_xlabel(varied[0][0])
    else:
        count = 1 + len(quantities)
        figure, subplots = panels(count, title, ax, columns=2 if count == 4 else 3, size=(4.2, 3.4))
        _map(subplots[0], varied, np.asarray(codes), cmap, norm)
        subplots[0].set_title("how it ends", fontsize="medium")
        for axes, (label, values) in zip(subplots[1:], quantities.items(), strict=True):
            norm = LogNorm() if _scale(values) == "log" else Normalize()
            axes.figure.colorbar(_map(axes, varied, values, "cividis", norm), ax=axes)
            axes.set_title(label, fontsize="medium")
    labels = [f"{reason} ({n:,})" for reason, n in sweep.counts.items()]
    shared_legend(subplots, ax, [Patch(color=colour) for colour in colours], labels, 4)
    return figure


def _quantities(sweep: Sweep) -> dict[str, FloatArray]:
    """The times that differ between starts and from each other, and the loss."""
    found = {"time of the end": sweep.t} if len(np.unique(sweep.t[np.isfinite(sweep.t)])) > 1 else {}
    for index, times in enumerate(sweep.event_times.T[:_MOST_EVENTS]):
        if (np.isfinite(times) & ~np.isclose(times, sweep.t, atol=0)).any():
            found[f"time of event {index}"] = times
    if hasattr(sweep, "loss"):
        return found | {"loss at the end": sweep.loss}
    return found | {f"y[{k}] at the end": column for k, column in enumerate(sweep.final().T[:2])}


def varied_coordinates(sweep: Sweep) -> list[Varied]:
    """One or two coordinates that tell the starts apart. Two that span a grid come first."""
    varied = [
        (literal(name), np.squeeze(values))
        for name, values in given_columns(sweep).items()
        if np.fmin.reduce(values, None) < np.fmax.reduce(values, None)
    ]
    along = [next((pair for pair in varied if _runs_along(pair[1], axis)), None) for axis in (0, 1)]
    if along[0] and along[1]:
        return [pair for pair in varied if pair is along[0] or pair is along[1]]
    return varied[:2] or [("start", np.arange(len(sweep), dtype=float))]


def _runs_along(values: FloatArray, axis: int) -> bool:
    """Whether the values form a matrix, and vary along this axis only."""
    return values.ndim == 2 and bool((values == values.take([0], 1 - axis)).all())


def _scale(values: FloatArray) -> str:
    known = values[np.isfinite(values)]
    return "log" if (known > 0).all() and is_wide(known) else "linear"


def _map(
    axes: Axes, varied: list[Varied], values: FloatArray, cmap: Colormap | str, norm: Normalize
) -> Collection:
    """Draw the values in colour against two coordinates: as cells if those span a grid, or else as dots."""
    (across, x), (up, y) = varied
    axes.set(xlabel=across, ylabel=up, xscale=_scale(x), yscale=_scale(y))
    values = values.reshape(x.shape)
    if _runs_along(x, 0) and _runs_along(y, 1):
        x, y, values = x.T, y.T, values.T
    if not (_runs_along(x, 1) and _runs_along(y, 0)):
        return axes.scatter(
            x, y, np.clip(8000 / x.size, 1, 30), values, linewidths=0, rasterized=True, cmap=cmap, norm=norm
        )
    (x, columns), (y, rows) = np.unique(x[0], return_index=True), np.unique(y[:, 0], return_index=True)
    edges = _edges(x, axes.get_xscale()), _edges(y, axes.get_yscale())
    return axes.pcolormesh(*edges, values[np.ix_(rows, columns)], rasterized=True, cmap=cmap, norm=norm)


def _edges(centres: FloatArray, scale: str) -> FloatArray:
    """The edges of cells, which lie halfway between their centres on an axis of this scale."""
    if scale == "log":
        return np.exp(_edges(np.log(centres), "linear"))
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2
