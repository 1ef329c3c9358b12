"""Running a view, and turning its result into what the browser shows."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import TypedDict

from flowlab.base.errors import FlowWarning
from flowlab.explore.controls import Value
from flowlab.explore.figures import Embedded, as_csv, embedded
from flowlab.explore.script import script
from flowlab.explore.views.drawing import View


class Answer(TypedDict):
    paragraphs: list[str]
    warnings: list[str]
    table: str
    figures: list[Embedded]
    csv: str
    code: str


def answer(view: Callable[..., View], arguments: Mapping[str, Value | None]) -> Answer:
    with warnings.catch_warnings(record=True) as caught:
        for category in (FlowWarning, RuntimeWarning):
            warnings.simplefilter("always", category)
        shown = view(**arguments)
    return Answer(
        paragraphs=shown.paragraphs,
        warnings=list(dict.fromkeys(str(warning.message) for warning in caught)),
        table=shown.table,
        csv=as_csv(shown.figures),
        figures=[embedded(plot) for plot in shown.figures],
        code=script(view, arguments),
    )
