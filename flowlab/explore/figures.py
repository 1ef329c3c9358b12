"""A view's figures in the two forms that the browser gets: for Bokeh to draw, and as a table."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable
from typing import TypedDict, cast

import numpy as np
from bokeh.embed import json_item
from bokeh.embed.standalone import StandaloneEmbedJson
from bokeh.models import (
    ColumnDataSource,
    CustomJSTicker,
    CustomJSTickFormatter,
    DataRange1d,
    HoverTool,
    LogTicker,
    Plot,
    Range1d,
)
from bokeh.models.annotations import Title
from bokeh.models.renderers import GlyphRenderer

from flowlab.base.text import text_cell

# Over less than two decades, Bokeh's ticks on a logarithmic axis are evenly spaced numbers, which overlap.
_LOG_TICKS = """
const {start, end} = cb_data, [low, high] = [Math.log10(start), Math.log10(end)];
if (!Number.isFinite(high - low) || high <= low) return [];
function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({length: Math.floor(to / step) - first + 1}, (_, k) => (first + k) * step);
}
if (high - low > 2.5) return multiples(Math.ceil((high - low) / 6), low, high).map((power) => 10 ** power);
if (high - low > 0.8) {
  const ticks = multiples(1, low - 1, high).flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
  return ticks.filter((tick) => start <= tick && tick <= end);
}
const unit = 10 ** Math.floor(Math.log10((end - start) / 2));
return multiples(unit * [5, 2, 1].find((digit) => digit * unit * 1.99 <= end - start), start, end);
"""
_TICK_LABEL = """
const rounded = Number(tick.toPrecision(14)), size = Math.abs(rounded);
return !size || (size >= 1e-3 && size < 1e5) ? String(rounded) : rounded.toExponential().replace("+", "");
"""


class Embedded(TypedDict):
    caption: str
    item: StandaloneEmbedJson


def embedded(plot: Plot) -> Embedded:
    """Fit the figure to any width, and give it tooltips. Its title becomes a caption, which can wrap."""
    labels = _labels(plot)
    plot.update(title=None, sizing_mode="stretch_width", frame_height=260, toolbar_location="above")
    # With no tool on the drag, a finger scrolls the page.
    plot.toolbar.update(logo=None, active_drag=None)
    for axis in plot.axis:
        axis.update(axis_label_text_font_style="normal", major_label_text_font_size="12px")
        if isinstance(axis.ticker, LogTicker):
            axis.ticker = CustomJSTicker(major_code=_LOG_TICKS)
        axis.formatter = CustomJSTickFormatter(code=_TICK_LABEL)
    _widen_if_level(plot)
    for legend in plot.legend:
        legend.update(location="top_left", border_line_color=None, margin=0, padding=2, spacing=0)
        plot.center.remove(legend)
        plot.add_layout(legend, "below")

    for marks in _marks(plot):
        if "y" in (data := _columns(marks)):
            rows = [(labels.get(name, name), f"@{name}{{%.6g}}") for name in data]
            hover = HoverTool(
                tooltips=[("", "$name"), *rows], formatters={f"@{name}": "printf" for name in data}
            )
            hover.update(renderers=[marks], visible=False, limit=1)
            plot.add_tools(hover)
    return Embedded(caption=labels["figure"], item=json_item(plot))


def _widen_if_level(plot: Plot) -> None:
    """Bokeh fits an axis to the data, and so would magnify heights that differ only by rounding."""
    heights = [y for marks in _marks(plot) for y in _columns(marks).get("y", []) if not math.isnan(y)]
    if heights and isinstance(plot.y_range, DataRange1d):
        low, high = min(heights), max(heights)
        if high - low < 1e-12 * abs(high):
            plot.y_range = Range1d(start=low - abs(low) / 10, end=high + abs(high) / 10)


def as_csv(plots: Iterable[Plot]) -> str:
    """A row for each point that is drawn, with its figure, its curve and the names of its axes."""
    header, rows = ["figure", "curve", "x_axis", "y_axis", "x", "y"], list[dict[str, str | float]]()
    for plot in plots:
        labels = _labels(plot)
        for marks in _marks(plot):
            names = [
                text_cell(name) for name in (labels["figure"], str(marks.name), labels["x"], labels["y"])
            ]
            data = _columns(marks)
            header += [name for name in data if name not in header]
            for values in zip(*data.values(), strict=True):
                if not any(map(math.isnan, values)):
                    rows.append(dict(zip([*header[:4], *data], [*names, *values], strict=True)))
    writer = csv.DictWriter(text := io.StringIO(), header)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _labels(plot: Plot) -> dict[str, str]:
    title = cast(Title, plot.title)
    return {"figure": str(title.text), "x": str(plot.xaxis.axis_label), "y": str(plot.yaxis.axis_label)}


def _marks(plot: Plot) -> list[GlyphRenderer]:
    return [marks for marks in plot.renderers if isinstance(marks, GlyphRenderer)]


def _columns(marks: GlyphRenderer) -> dict[str, list[float]]:
    data = cast(ColumnDataSource, marks.data_source).data
    return {name: np.asarray(column).tolist() for name, column in data.items()}
