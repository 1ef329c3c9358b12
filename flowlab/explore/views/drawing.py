"""What a view returns, and the kinds of marks in its figures."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from bokeh.models import ColumnDataSource
from bokeh.models.renderers import GlyphRenderer
from bokeh.plotting import figure
from numpy.typing import ArrayLike

import flowlab as fl

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, YELLOW = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00"
COLOURS = BLUE, ORANGE, GREEN, PINK, SKY, YELLOW
GREY, BLACK = "#999999", "#000000"


class View(NamedTuple):
    """The first sentence of `paragraphs` answers the page's question. `table` is text in aligned columns."""

    paragraphs: list[str]
    figures: list[figure]
    table: str = ""


def warn(message: str) -> None:
    """A warning, which the page shows under the answer."""
    warnings.warn(message, fl.FlowWarning, stacklevel=2)


def axes(title: str, x_label: str, y_label: str, log: str = "") -> figure:
    """An empty figure. `log` names its logarithmic axes: "x", "y" or "xy"."""
    x_type, y_type = ("log" if axis in log else "linear" for axis in "xy")
    options = {"x_axis_type": x_type, "y_axis_type": y_type, "x_axis_label": x_label, "y_axis_label": y_label}
    return figure(title=title, tools="pan,box_zoom,zoom_in,zoom_out,reset", **options)  # type: ignore[arg-type]


def is_wide(values: ArrayLike) -> bool:
    """Whether the values are positive and span enough for a logarithmic axis."""
    known = np.asarray(values)[np.isfinite(values)]
    return bool(known.size and known.min() > 0 and known.max() / 30 > known.min())


def columns(**values: ArrayLike) -> ColumnDataSource:
    """Columns of one length. A number is repeated, and an infinite entry becomes a gap."""
    arrays = np.broadcast_arrays(*(np.array(x, dtype=float, ndmin=1) for x in values.values()))
    gapped = (np.where(np.isfinite(x), x, np.nan) for x in arrays)
    return ColumnDataSource(dict(zip(values, gapped, strict=True)))


def curve(
    plot: figure, label: str, x: ArrayLike, y: ArrayLike, colour: str, dash: str = "solid", **more: ArrayLike
) -> None:
    """A thick line. `more` are further columns, for the tooltip and the download."""
    source = columns(x=x, y=y, **more)
    line = plot.line("x", "y", source=source, name=label, legend_label=label, color=colour)
    line.glyph.update(line_width=2.5, line_dash=dash)


def curves(plot: figure, x: ArrayLike, ys: Mapping[str, ArrayLike]) -> None:
    """A line for each label. When the colours have run out, they are used again for broken lines."""
    for k, (label, y) in enumerate(ys.items()):
        turn, place = divmod(k, len(COLOURS))
        curve(plot, label, x, y, COLOURS[place], ("solid", "6 3", "2 3")[turn % 3])


def dashed(plot: figure, label: str, x: ArrayLike, y: ArrayLike, colour: str = BLACK) -> None:
    """A thin broken line, for a theory or a level to compare with."""
    plot.line("x", "y", source=columns(x=x, y=y), name=label, legend_label=label, color=colour, line_dash=[5])


def bundle(plot: figure, label: str, x: ArrayLike, ys: np.ndarray, colour: str) -> None:
    """A thin line for each column of `ys`, numbered from 0, with one entry in the legend."""
    x, ys, number = np.broadcast_arrays(np.reshape(x, (len(ys), -1)), ys, np.arange(ys.shape[1]))
    # A row of NaN keeps each line apart from the next.
    x, ys, number = (np.vstack([table, np.full(len(table.T), np.nan)]).T.ravel() for table in (x, ys, number))
    source = columns(x=x, y=ys, number=number)
    plot.line("x", "y", source=source, name=label, legend_label=label, color=colour, alpha=0.6)


def points(
    plot: figure,
    label: str,
    x: ArrayLike,
    y: ArrayLike,
    colour: str,
    shape: str = "circle",
    **more: ArrayLike,
) -> GlyphRenderer:
    """Markers. `more` are further columns, for the tooltip and the download."""
    source, size = columns(x=x, y=y, **more), 7 if np.size(x) > 1 else 11
    return plot.scatter(
        "x", "y", source=source, name=label, legend_label=label, color=colour, marker=shape, size=size
    )


def bands(plot: figure, label: str, left: ArrayLike, right: ArrayLike) -> None:
    """Shade the stretches of the horizontal axis from each `left` to its `right`."""
    source = columns(left=left, right=right)
    plot.vstrip("left", "right", source=source, name=label, legend_label=label, color=GREY, alpha=0.2)
