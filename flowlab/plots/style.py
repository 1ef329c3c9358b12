"""What all figures share: colours, panels, and the choice between linear and logarithmic axes."""

from __future__ import annotations

import math
import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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


def literal(text: Any) -> str:
    """A user's text, in a form that matplotlib does not read as mathematics."""
    return printable(text).replace("$", r"\$")


def panels(
    count: int, title: str, *, columns: int = 2, size: tuple[float, float] = (4.4, 2.3), **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes in reading order. `size` is one panel's, in inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    width = max(size[0] * columns, 6.4)
    figure = plt.figure(figsize=(width, size[1] * rows + 1), layout="constrained")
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
