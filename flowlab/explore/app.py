"""The pages in a browser, served by Panel on the loopback address."""

from __future__ import annotations

import asyncio
import base64
import io
import webbrowser
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from html import escape
from typing import Any

import panel as pn
import param
from panel.custom import JSComponent

from flowlab.explore.page import Control, Page, Shown, show
from flowlab.explore.pages import PAGES, file_page

# matplotlib and the filters of warnings are not made for several threads.
_WORKER = ThreadPoolExecutor(1)
_STYLE = """
:host { font: 16px/1.45 system-ui, sans-serif; min-width: 0; }
nav { display: flex; flex-wrap: wrap; gap: .2rem 1.1rem; font-size: .9rem; }
a { color: #0060a0; text-decoration: none; }
a[aria-current] { color: inherit; font-weight: 600; }
h1 { font-size: 1.5rem; margin: .9rem 0 .2rem; }
p { margin: 0; max-width: 52rem; overflow-wrap: anywhere; }
pre { font-size: .78rem; background: #f5f5f5; padding: .6rem; overflow-x: auto; }
[role=alert] { color: #a33c00; font-weight: 600; }
[role=status] { min-height: 1.5rem; color: #555; font-size: .9rem; }
"""


class Figures(JSComponent):
    """Images side by side, or one below another. A click on the first gives fractions of its size."""

    images = param.List([])
    point = param.List([])
    _stylesheets = [  # noqa: RUF012
        "div { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(320px, 100%), 1fr)); }"
        "img { width: 100%; max-width: 560px; aspect-ratio: 4 / 3; }"
    ]
    _esm = """
    export function render({ model }) {
      const grid = document.createElement("div");
      const draw = () => grid.replaceChildren(...model.images.map((src, k) => {
        const alt = `Figure ${k + 1}, which the sentence above describes`;
        const image = Object.assign(new Image(), { src, alt });
        if (k == 0) image.onclick = (event) => {
          model.point = [event.offsetX / image.clientWidth, 1 - event.offsetY / image.clientHeight];
        };
        return image;
      }));
      model.on("images", draw);
      draw();
      return grid;
    }
    """


def _html(text: str = "") -> Any:
    return pn.pane.HTML(text, stylesheets=[_STYLE], sizing_mode="stretch_width", disable_math=True)


def _widget(control: Control) -> tuple[Any, str]:
    """With the parameter that changes once the user has made a choice."""
    common = {"label": control.label, "value": control.value}
    if control.span:
        start, end, step = control.span
        return pn.widgets.FloatSlider(
            start=start, end=end, step=step, width=250, format="0[.][000]", **common
        ), "value_throttled"
    if control.options:
        return pn.widgets.Select(options=list(control.options), width=130, **common), "value"
    if isinstance(control.value, bool):
        return pn.widgets.Checkbox(align="end", **common), "value"
    return pn.widgets.TextInput(width=250 if len(control.label) > 20 else 110, **common), "value"


class _Session:
    """One page in one tab."""

    def __init__(self, page: Page, pages: dict[str, Page]) -> None:
        self.page, self.widgets, self._requests = page, {}, 0
        self.shown: Shown | None = None
        self._document: Any = pn.state.curdoc
        for name, control in page.controls.items():
            self.widgets[name], chosen = _widget(control)
            self.widgets[name].param.watch(self.update, chosen)
        self.status, self.sentence, self.code = _html(), _html(), _html()
        self.figures = Figures(sizing_mode="stretch_width")
        self.figures.param.watch(self.click, "point")
        download = pn.widgets.FileDownload(
            callback=lambda: io.BytesIO(self.shown.csv().encode() if self.shown else b""),
            filename=f"{page.view.__name__}.csv",
            label="Download the data",
        )
        links = "".join(
            f'<a href="/{name}"{" aria-current=page" * (other is page)}>{escape(other.title)}</a>'
            for name, other in pages.items()
        )
        heading = _html(f"<nav>{links}</nav><h1>{escape(page.title)}</h1><p>{escape(page.question)}</p>")
        parts = (
            heading,
            pn.FlexBox(*self.widgets.values()),
            self.status,
            self.sentence,
            self.figures,
            download,
            self.code,
        )
        self.layout = pn.Column(*parts, sizing_mode="stretch_width", max_width=1250, margin=(10, 5))
        pn.state.onload(self.update)

    def _set(self, *changes: tuple[Any, str, Any]) -> None:
        """Give each (component, parameter) its value, in one message that Bokeh sends under its lock.

        Panel's own queue can strand a message that closely follows another, and a held document bypasses it.
        """

        def apply() -> None:
            self._document.hold()
            for component, name, value in changes:
                setattr(component, name, value)
            self._document.unhold()

        self._document.add_next_tick_callback(apply)

    async def update(self, *_: Any) -> None:
        await self._answer({})

    async def _answer(self, chosen: dict[str, Any]) -> None:
        request = self._requests = self._requests + 1
        values = {name: widget.value for name, widget in self.widgets.items()} | chosen
        values = {name: round(x, 10) if isinstance(x, float) else x for name, x in values.items()}
        busy = "<p role=status><progress></progress> Computing. The first time, this also compiles.</p>"
        self._set(
            (self.status, "object", busy), *((self.widgets[name], "value", x) for name, x in chosen.items())
        )

        def compute() -> Shown | None:
            return show(self.page, values) if request == self._requests else None

        try:
            shown = await asyncio.get_running_loop().run_in_executor(_WORKER, compute)
        except Exception as error:  # Whatever a value causes, the page has to live on.
            if request == self._requests:
                self._set((self.status, "object", f"<p role=alert>{escape(str(error))}</p>"))
            return
        if shown is not None and request == self._requests:
            self._display(shown)

    def _display(self, shown: Shown) -> None:
        self.shown, (sentence, _, table) = shown, shown.sentence.partition("\n\n")
        images = [f"data:image/png;base64,{base64.b64encode(png).decode()}" for png in shown.images]
        answer = f"<p id=sentence>{escape(sentence)}</p>" + f"<pre>{escape(table)}</pre>" * bool(table)
        code = f"<p>This Python reproduces the view:</p><pre id=code>{escape(shown.code)}</pre>"
        self._set(
            (self.figures, "images", images),
            (self.sentence, "object", answer),
            (self.code, "object", code),
            (self.status, "object", "<p role=status></p>"),
        )

    async def click(self, event: Any) -> None:
        if self.page.click is None or self.shown is None:
            return
        axes: Any = self.shown.first_axes
        if axes.bbox.contains(*(pixel := axes.figure.transFigure.transform(event.new))):
            await self._answer(self.page.click(axes, pixel))


def _route(page: Page, pages: dict[str, Page]) -> Callable[[], Any]:
    return lambda: _Session(page, pages).layout


def serve(path: str | None, port: int, opens_browser: bool) -> None:
    """Until Ctrl-C. Port 0 stands for any that is free."""
    pages = PAGES | ({"file": file_page(path)} if path else {})
    routes = {name: _route(page, pages) for name, page in pages.items()}
    routes["/"] = routes["file" if path else "flows"]
    server: Any = pn.serve(
        routes, port, address="127.0.0.1", show=False, start=False, verbose=False, title="flowlab"
    )
    address = f"http://localhost:{server.port}/"
    print(f"The companion is at {address} until you press Ctrl-C.", flush=True)
    server.start()
    if opens_browser:
        server.io_loop.add_callback(webbrowser.open, address)
    server.io_loop.start()
