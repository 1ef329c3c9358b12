"""One look for every figure: data in colour, theory in black over it."""

from __future__ import annotations

from string import ascii_lowercase
from typing import TYPE_CHECKING, Literal, TypedDict

from cycler import Cycler, cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from matplotlib.typing import RcKeyType


class LineStyle(TypedDict, total=False):
    """Keyword arguments for a line of Matplotlib's."""

    alpha: float
    color: str
    linestyle: Literal["-", "--", ":"]
    linewidth: float
    zorder: float


# Okabe and Ito's palette for colour-blind readers, without its black and its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = ("o", "s", "^", "D", "v", "P")
THEORY: LineStyle = {"color": "black", "linestyle": "--", "linewidth": 0.9, "zorder": 3}
PRINTED: LineStyle = {"color": "0.4", "linestyle": ":", "linewidth": 1.3, "zorder": 3}

RC_PARAMS: dict[RcKeyType, str | float | Cycler[str, str]] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.linewidth": 0.7,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.family": "STIXGeneral",
    "font.size": 10,
    "image.cmap": "cividis",
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "mathtext.fontset": "stix",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.dpi": 180,
}


def panels(rows: int = 1, columns: int = 1, *, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    """A figure and its axes, lettered and listed in reading order. `height` is a row's, in inches."""
    figure = Figure(figsize=(max(4.5, 3.3 * columns), height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    if len(axes) > 1:
        for letter, panel in zip(ascii_lowercase, axes, strict=False):
            panel.set_title(letter, loc="left", fontweight="bold")
    return figure, axes
