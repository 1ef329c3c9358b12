"""The Python that reproduces a view without the companion."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Mapping

from flowlab.explore.controls import Value
from flowlab.explore.views.drawing import View

_IMPORT_OF_A_VIEW = re.compile(r"^from (flowlab\.explore\.views\.\w+) import (?:\([^)]*\)|.*)\n", re.M)


def script(view: Callable[..., View], arguments: Mapping[str, Value | None]) -> str:
    keywords = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    call = (
        "from bokeh.io import show\nfrom bokeh.layouts import column\n\n"
        f"view = {view.__name__}({keywords})\n"
        'print(*view.paragraphs, view.table, sep="\\n")\n'
        "show(column(view.figures))\n"
    )
    return "\n\n".join([*_sources(view.__module__).values(), call])


def _sources(module: str) -> dict[str, str]:
    """By name, the source of the modules of views that this one imports, and then its source."""
    source, sources = inspect.getsource(sys.modules[module]), dict[str, str]()
    for imported in _IMPORT_OF_A_VIEW.findall(source):
        sources |= _sources(imported)
    return sources | {module: _IMPORT_OF_A_VIEW.sub("", source)}
