"""What all figures share: colours, panels, and the choice between linear and logarithmic axes."""

from __future__ import annotations

import math
import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flowlab.base.errors import InputError
from flowlab.base.text import printable

# Okabe and Ito's palette for colour-blind readers, without its black and its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = COLOURS

# An end has one colour in every figure. The rare ones take the rest of that palette, and two of Paul Tol's.
END_COLOURS = {
    "reached": BLUE,
    "event": ORANGE,
    "step_unit": VERMILION,
    "derivative_unit": GREEN,
    "linear_unit": PURPLE,
    "dead_unit": SKY,
    "blow_up": "#F0E442",
    "left_chart": "#332288",
    "not_unique": "#882255",
    "not_finite": "0.35",
    "work_limit": "0.6",
    "failed": "black",
    "pending": "0.9",
}

# Sizes that differ by more than this are drawn on a logarithmic axis.
_WIDE = 300


class _ShownOnce(Figure):
    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """A notebook shows a cell's value, and then each figure that is still open. So this closes it."""
        if "inline" in plt.get_backend():
            plt.close(self)
        return {}


def literal(text: Any) -> str:
    """A user's text, in a form that matplotlib does not read as mathematics."""
    return printable(text).replace("$", r"\$")


def panels(
    count: int,
    title: str,
    ax: Any = None,
    *,
    columns: int = 2,
    size: tuple[float, float] = (4.4, 2.3),
    **shared: Any,
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes in reading order. `size` is one panel's, in inches.

    The user's axes `ax` take the first panels, and the others are drawn where nobody sees them.
    """
    if ax is not None:
        given = [*np.ravel(ax)]
        if not given or not all(isinstance(axes, Axes) for axes in given):
            raise InputError(f"ax is {ax!r}; expected matplotlib's axes, or a list of them")
        return given[0].figure, [*given, *(Figure().add_subplot() for _ in range(count - len(given)))][:count]
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    width = max(size[0] * columns, 6.4)
    figure = plt.figure(figsize=(width, size[1] * rows + 1), layout="constrained", FigureClass=_ShownOnce)
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in grid[count:]:
        spare.remove()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid[count - columns : count]:
        axes.xaxis.set_tick_params(labelbottom=True)
    lines = textwrap.fill(printable(title), int(11 * width), max_lines=3, placeholder=" ...").splitlines()
    figure.suptitle("\n".join(map(literal, lines)), fontsize="medium")
    return figure, grid[:count]


def shared_legend(grid: list[Axes], ax: Any, handles: Any, labels: Any, columns: int) -> None:
    """Below the figure, or within the user's axes."""
    if ax is None:
        grid[0].figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    else:
        own = grid[0].get_legend()
        handles = [*(own.legend_handles if own else ()), *handles]
        labels = [*(text.get_text() for text in (own.texts if own else ())), *labels]
        grid[0].legend(handles, labels, fontsize="small", ncols=1 + len(labels) // 6)


def label_time(grid: list[Axes], ax: Any, is_log: bool, label: str) -> None:
    """Panels that share the time are in one column if there are at most three."""
    for axes in grid:
        scale_time(axes, is_log)
    for axes in grid[-1 if len(grid) <= 3 else -2 :] if ax is None else grid:
        axes.set_xlabel(label)


def is_wide(values: np.ndarray) -> bool:
    """Whether a good part of the values would be lost at the foot of a linear axis."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    return len(sizes) > 1 and bool(np.quantile(sizes, 0.1) < sizes.max() / _WIDE)


def wants_log_time(steps: np.ndarray, marks: Any = ()) -> bool:
    """Whether most of the steps, or any of the marks, crowd at the start of a linear axis."""
    if len(steps) < 3 or not 0 <= steps[0] < steps[-1]:
        return False
    return bool(np.median(steps) < steps[-1] / 30 or any(0 < t < steps[-1] / _WIDE for t in marks))


def scale_time(axes: Axes, is_log: bool) -> None:
    if is_log:
        axes.set_xscale("log")
    else:
        axes.ticklabel_format(axis="x", scilimits=(-2, 4), useMathText=True)
