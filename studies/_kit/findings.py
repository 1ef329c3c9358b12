"""What an analysis hands to the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from flowlab import InputError
from studies._kit.claims import Claim


@dataclass(frozen=True)
class Plate:
    """A figure, which is saved as NAME.png and NAME.pdf."""

    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Misprint:
    """An equation of the book in its two forms, each with the claim that tests it."""

    equation: str
    printed_form: str
    corrected_form: str
    printed: Claim
    corrected: Claim


@dataclass(frozen=True)
class OpenQuestion:
    question: str
    answer: str
    still_unknown: str = ""


@dataclass(frozen=True)
class Findings:
    """`answer` opens with a plain sentence or two. After a blank line come its measured figures."""

    answer: str
    claims: Sequence[Claim]
    figures: Sequence[Plate]
    misprints: Sequence[Misprint] = ()
    open_questions: Sequence[OpenQuestion] = ()

    def __post_init__(self) -> None:
        # A misprint's two claims count towards the verdict whether or not they were listed.
        of_misprints = [claim for row in self.misprints for claim in (row.printed, row.corrected)]
        object.__setattr__(self, "claims", list(dict.fromkeys([*self.claims, *of_misprints])))
        for kind, named in (("claims", self.claims), ("figures", self.figures)):
            for name, count in Counter(item.name for item in named).items():
                if count > 1:
                    raise InputError(f"{count} {kind} are named {name!r}; expected distinct names")
