"""What a page consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from flowlab.base.errors import InputError
from flowlab.explore.controls import Control, Field, Menu, Slider, Value
from flowlab.explore.views.drawing import View


@dataclass(frozen=True)
class Page:
    """`view` takes the `fixed` arguments and the controls by keyword, and may compute for `seconds`.

    `setting` describes the experiment, and `terms` explains each symbol and name that the page shows.
    """

    title: str
    question: str
    setting: str
    view: Callable[..., View]
    controls: Mapping[str, Control]
    terms: Mapping[str, str]
    fixed: Mapping[str, Value | None] = field(default_factory=dict)
    seconds: float = 60

    def texts(self, given: Mapping[str, str]) -> dict[str, str]:
        """The text of each control: the given one, else that of a chosen preset, else its default."""
        texts = {name: control.default for name, control in self.controls.items()}
        for name, control in self.controls.items():
            if isinstance(control, Menu):
                texts |= control.presets.get(given.get(name, ""), {})
        return {name: given.get(name, text) for name, text in texts.items()}

    def held(self, given: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        """The texts in a form that a browser's controls can hold, and the given ones that they cannot."""
        texts, refused = self.texts(given), dict[str, str]()
        for name, control in self.controls.items():
            if isinstance(control, Field):
                continue
            try:
                control.read(texts[name])
            except InputError:
                refused[name] = texts[name]
            if isinstance(control, Slider):
                texts[name] = control.nearest(texts[name])
            elif name in refused:
                texts[name] = control.default
        return texts, refused

    def arguments(self, given: Mapping[str, str]) -> dict[str, Value | None]:
        """The view's arguments. Raises an `InputError` for a text that its control cannot read."""
        read = {name: self.controls[name].read(text) for name, text in self.texts(given).items()}
        return {**self.fixed, **read}
