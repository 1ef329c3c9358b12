"""What all figures share: colours, panels, and the choice between linear and logarithmic axes."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from flowlab.base.errors import InputError
from flowlab.base.text import printable
from flowlab.numbers.types import FloatArray

# What users may give as `ax`: matplotlib's axes, or a list or an array of them.
GivenAxes: TypeAlias = Axes | Sequence[Axes] | NDArray[np.object_] | None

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
    """A figure that appears only once in a notebook."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        """Close the figure, since a notebook shows a cell's value and then each figure that is still open."""
        if "inline" in plt.get_backend():
            plt.close(self)
        return {}


def literal(text: object) -> str:
    """A user's text, in a form that matplotlib does not read as mathematics."""
    return printable(text).replace("$", r"\$")


def panels(
    count: int,
    title: str,
    ax: GivenAxes = None,
    *,
    columns: int = 2,
    size: tuple[float, float] = (4.4, 2.3),
    sharex: bool = False,
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes in reading order. `size` is one panel's, in inches.

    The user's axes `ax` take the first panels, and the others are drawn where nobody sees them.
    """
    if ax is not None:
        given = [*np.ravel(np.asarray(ax))]
        if not given or not all(isinstance(axes, Axes) for axes in given):
            raise InputError(f"ax is {ax!r}; expected matplotlib's axes, or a list of them")
        hidden = [Figure().add_subplot() for _ in range(count - len(given))]
        return given[0].figure, [*given, *hidden][:count]
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    width = max(size[0] * columns, 6.4)
    figure = plt.figure(figsize=(width, size[1] * rows + 1), layout="constrained", FigureClass=_ShownOnce)
    subplots = list(figure.subplots(rows, columns, squeeze=False, sharex=sharex).flat)
    for spare in subplots[count:]:
        spare.remove()
    for axes in subplots[:count]:
        axes.spines[["top", "right"]].set_visible(False)
    for axes in subplots[count - columns : count]:
        axes.xaxis.set_tick_params(labelbottom=True)
    lines = textwrap.fill(printable(title), int(11 * width), max_lines=3, placeholder=" ...").splitlines()
    figure.suptitle("\n".join(map(literal, lines)), fontsize="medium")
    return figure, subplots[:count]


def shared_legend(
    subplots: list[Axes], ax: GivenAxes, handles: Iterable[Artist], labels: Iterable[str], columns: int
) -> None:
    """Draw one legend for all panels: below the figure, or in the first of the user's axes `ax`."""
    if ax is None:
        subplots[0].figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    else:
        earlier = subplots[0].get_legend()
        handles = [*filter(None, earlier.legend_handles if earlier else ()), *handles]
        labels = [*(text.get_text() for text in (earlier.texts if earlier else ())), *labels]
        subplots[0].legend(handles, labels, fontsize="small", ncols=1 + len(labels) // 6)


def label_time(subplots: list[Axes], ax: GivenAxes, is_log: bool, label: str) -> None:
    """Scale the time axis of each panel, and label it in the bottom row, or on all the user's axes."""
    for axes in subplots:
        scale_time(axes, is_log)
    # Up to three panels stand in one column, and more in two.
    bottom_row = subplots[-1:] if len(subplots) <= 3 else subplots[-2:]
    for axes in bottom_row if ax is None else subplots:
        axes.set_xlabel(label)


def is_wide(values: FloatArray) -> bool:
    """Whether a good part of the values would be lost at the foot of a linear axis."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    return len(sizes) > 1 and bool(np.quantile(sizes, 0.1) < sizes.max() / _WIDE)


def wants_log_time(steps: FloatArray, marks: Iterable[float] = ()) -> bool:
    """Whether most of the steps, or any of the marks, crowd at the start of a linear axis."""
    if len(steps) < 3 or not 0 <= steps[0] < steps[-1]:
        return False
    return bool(np.median(steps) < steps[-1] / 30 or any(0 < t < steps[-1] / _WIDE for t in marks))


def scale_time(axes: Axes, is_log: bool) -> None:
    if is_log:
        axes.set_xscale("log")
    else:
        axes.ticklabel_format(axis="x", scilimits=(-2, 4), useMathText=True)
