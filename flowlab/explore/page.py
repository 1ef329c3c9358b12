"""What a page is, and what it shows for some values of its controls."""

from __future__ import annotations

import ast
import inspect
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flowlab.base.errors import FlowWarning
from flowlab.base.text import text_cell

_INCHES, _DPI = (4.8, 3.6), 125
_HEADER = (
    "from typing import Any\n\nimport matplotlib.pyplot as plt\nimport numpy as np\n\nimport flowlab as fl\n"
)


@dataclass(frozen=True)
class Control:
    """A slider with a `span` (least, most, step), a menu with `options`, and else a box or a field."""

    label: str
    value: Any
    span: tuple[float, float, float] | None = None
    options: Sequence[str] = ()
    # From what was typed to the view's argument.
    read: Callable[[Any], Any] = lambda value: value


@dataclass(frozen=True)
class Page:
    """`view` takes an axes for each figure, then the `fixed` arguments and the controls by keyword."""

    title: str
    question: str
    view: Callable[..., tuple[str, Any]]
    controls: dict[str, Control]
    fixed: dict[str, Any] = field(default_factory=dict)
    # From the first axes and a pixel of its figure to new values for controls.
    click: Callable[[Axes, Any], dict[str, Any]] | None = None

    @property
    def figures(self) -> int:
        return len(inspect.signature(self.view).parameters) - len(self.controls) - len(self.fixed)


@dataclass(frozen=True, eq=False)
class Shown:
    sentence: str
    table: Any
    code: str
    images: list[bytes]
    first_axes: Axes

    def csv(self) -> str:
        table = pd.DataFrame({name: pd.Series(column) for name, column in self.table.items()})
        return table.rename(columns=text_cell).to_csv(index=False)


def show(page: Page, values: dict[str, Any]) -> Shown:
    arguments = page.fixed | {name: control.read(values[name]) for name, control in page.controls.items()}
    figures = [Figure(_INCHES, _DPI) for _ in range(page.figures)]
    for figure in figures:
        # Fixed margins are several times as quick, but a file's labels may be of any length.
        figure.subplots_adjust(0.18, 0.15, 0.96, 0.91)
        figure.set_layout_engine("constrained" if page.fixed else None)
    panels = [figure.add_subplot() for figure in figures]
    # What a warning would say is in the sentence.
    with warnings.catch_warnings(action="ignore", category=FlowWarning):
        sentence, table = page.view(*panels, **arguments)
    images = []
    for figure, axes in zip(figures, panels, strict=True):
        if axes.get_legend() is None and axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small", framealpha=0.6)
        axes.minorticks_off()
        figure.canvas.print_figure(image := io.BytesIO(), format="png", pil_kwargs={"compress_level": 1})
        images.append(image.getvalue())
    return Shown(sentence, table, _script(page, arguments), images, panels[0])


def _script(page: Page, arguments: dict[str, Any]) -> str:
    keywords = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    return (
        f"{_HEADER}\n\n{inspect.getsource(page.view)}\n\n"
        f"figure, _ = plt.subplots(1, {page.figures}, figsize=({5 * page.figures}, 4), "
        'layout="constrained")\n'
        f"sentence, table = {page.view.__name__}(*figure.axes, {keywords})\n"
        "for panel in figure.axes:\n"
        "    if not panel.get_legend() and panel.get_legend_handles_labels()[0]:\n"
        "        panel.legend()\n"
        "print(sentence)\nplt.show()\n"
    )


def literal_or_name(text: str) -> Any:
    """A Python literal, such as a list of units, or else the text itself."""
    try:
        return ast.literal_eval(text.strip().replace("−", "-"))
    except (ValueError, SyntaxError):
        return text
