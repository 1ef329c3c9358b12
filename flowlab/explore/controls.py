"""The kinds of controls, and how the text of each in an address becomes an argument of a view."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from flowlab.base.errors import InputError

Teacher = str | list[tuple[float, float]]
Value = bool | float | Teacher

_PAIR = re.compile(r"\(([^(),]+),([^(),]+)\)")


def read_number(text: str, label: str) -> float:
    """A decimal or a fraction, which may have a typographic minus sign."""
    numerator, slash, denominator = text.replace("−", "-").partition("/")
    try:
        exact = Decimal(numerator) / Decimal(denominator) if slash else Decimal(numerator)
        if exact.is_finite() and (not exact or 1e-300 <= abs(float(exact)) <= 1e300):
            return float(exact)
    except ArithmeticError:
        pass
    raise InputError(
        f"{label} is {text!r}; expected a number such as 0.01, 1e-3 or 1/100, that is 0 or has a size "
        "from 1e-300 to 1e300"
    )


def read_teacher(text: str, label: str) -> Teacher:
    """The name of one of the chapter's teachers, or one or more pairs of numbers."""
    if (name := text.strip().lower()) in ("in", "pos", "neg"):
        return name
    bracketed = text.replace("[", "(").replace("]", ")")
    bracketed = bracketed if "(" in bracketed else f"({bracketed})"
    if (pairs := _PAIR.findall(bracketed)) and not _PAIR.sub("", bracketed).strip("(),; "):
        entry = f"An entry of the {label.lower()}"
        return [(read_number(a.strip(), entry), read_number(b.strip(), entry)) for a, b in pairs]
    raise InputError(f"{label} is {text!r}; expected in, pos, neg, or pairs such as (10, 0.4), (5, 4)")


@dataclass(frozen=True)
class Slider:
    label: str
    default: str
    least: float
    most: float
    step: float

    def read(self, text: str) -> float:
        steps = ((number := read_number(text, self.label)) - self.least) / self.step
        # A browser moves a slider to the nearest step, and would then show another value than was used.
        if not (self.least <= number <= self.most and math.isclose(steps, round(steps), abs_tol=1e-9)):
            raise InputError(
                f"{self.label} is {text!r}; expected a number from {self.least} to {self.most}, "
                f"in steps of {self.step}"
            )
        return round(number) if isinstance(self.step, int) else number

    def nearest(self, text: str) -> str:
        """The position nearest to a number, as a decimal that a browser reads. For no number, the default."""
        try:
            number = min(max(read_number(text, self.label), self.least), self.most)
        except InputError:
            return self.default
        steps = round((number - self.least) / self.step)
        return f"{(Decimal(str(self.least)) + steps * Decimal(str(self.step))).normalize():f}"


@dataclass(frozen=True)
class Menu:
    """`presets` gives, for an entry, the texts that choosing it puts into other controls."""

    label: str
    default: str
    entries: Sequence[str]
    presets: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def read(self, text: str) -> str:
        if text not in self.entries:
            raise InputError(f"{self.label} is {text!r}; expected one of {', '.join(self.entries)}")
        return text


@dataclass(frozen=True)
class Field:
    """A line of text, which `reader` gets together with the label."""

    label: str
    default: str
    reader: Callable[[str, str], Value] = read_number
    width: int = 8

    def read(self, text: str) -> Value:
        return self.reader(text, self.label)


@dataclass(frozen=True)
class Checkbox:
    label: str
    default: str = "no"

    def read(self, text: str) -> bool:
        return Menu(self.label, self.default, ["no", "yes"]).read(text) == "yes"


Control = Slider | Menu | Field | Checkbox
