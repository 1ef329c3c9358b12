"""A view's figures in the two forms that the browser gets: for Bokeh to draw, and as a table."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable
from typing import TypedDict

from bokeh.embed import json_item
from bokeh.embed.standalone import StandaloneEmbedJson
from bokeh.models import CustomJSTicker, CustomJSTickFormatter, HoverTool, LogTicker, Plot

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
_LOG_LABEL = """
const rounded = Number(tick.toPrecision(12));
return rounded >= 1e-3 && rounded < 1e5 ? String(rounded) : rounded.toExponential().replace("+", "");
"""


class Embedded(TypedDict):
    caption: str
    item: StandaloneEmbedJson


def embedded(plot: Plot) -> Embedded:
    """Fit the figure to any width, and give it tooltips. Its title becomes a caption, which can wrap."""
    caption = plot.title.text
    plot.update(title=None, sizing_mode="stretch_width", frame_height=260, toolbar_location="above")
    # With no tool on the drag, a finger scrolls the page.
    plot.toolbar.update(logo=None, active_drag=None)
    for axis in plot.axis:
        axis.update(axis_label_text_font_style="normal", major_label_text_font_size="12px")
        if isinstance(axis.ticker, LogTicker):
            axis.ticker = CustomJSTicker(major_code=_LOG_TICKS)
            axis.formatter = CustomJSTickFormatter(code=_LOG_LABEL)
    for legend in plot.legend:
        legend.update(location="top_left", border_line_color=None, margin=0, padding=2, spacing=0)
        plot.center.remove(legend)
        plot.add_layout(legend, "below")

    labels = {"x": plot.xaxis.axis_label, "y": plot.yaxis.axis_label}
    for marks in plot.renderers:
        if "y" in (data := marks.data_source.data):
            rows = [(labels.get(name, name), f"@{name}{{%.6g}}") for name in data]
            formatters = {f"@{name}": "printf" for name in data}
            hover = HoverTool(renderers=[marks], tooltips=[("", "$name"), *rows], formatters=formatters)
            hover.update(visible=False, limit=1)
            plot.add_tools(hover)
    return Embedded(caption=caption, item=json_item(plot))


def as_csv(plots: Iterable[Plot]) -> str:
    """A row for each point that is drawn, with its figure, its curve and the names of its axes."""
    rows: list[dict[str, str | float]] = []
    for plot in plots:
        for marks in plot.renderers:
            names = {
                "figure": plot.title.text,
                "curve": marks.name,
                "x_axis": plot.xaxis.axis_label,
                "y_axis": plot.yaxis.axis_label,
            }
            names, data = {key: text_cell(name) for key, name in names.items()}, marks.data_source.data
            for values in zip(*(column.tolist() for column in data.values()), strict=True):
                if not any(map(math.isnan, values)):
                    rows.append(names | dict(zip(data, values, strict=True)))
    header = dict.fromkeys(
        ["figure", "curve", "x_axis", "y_axis", "x", "y", *(key for r in rows for key in r)]
    )
    writer = csv.DictWriter(text := io.StringIO(), list(header))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
