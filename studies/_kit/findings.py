"""What an analysis hands to the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase

from matplotlib.figure import Figure

from flowlab import InputError
from studies._kit.claims import Claim
from studies._kit.terms import Term


@dataclass(frozen=True)
class ClaimGroup:
    """Claims that stand under a figure. `panels` has their panels' letters, and is empty for the whole."""

    claims: Sequence[Claim]
    panels: str = ""
    is_drawn: bool = True


@dataclass(frozen=True)
class Plate:
    """A figure, which is saved as NAME.png and NAME.pdf, with its caption and the claims under it."""

    name: str
    figure: Figure
    caption: str
    groups: Sequence[ClaimGroup] = ()

    def with_claims(
        self, whole: Iterable[Claim] = (), *, not_drawn: Iterable[Claim] = (), **by_panel: Iterable[Claim]
    ) -> Plate:
        """A copy with more claims under it.

        `whole` are about the whole figure. A keyword such as `a` or `bc` names the panels that its claims
        are about. `not_drawn` are on the figure's subject, but about quantities that it does not draw.
        """
        letters = ascii_lowercase[: len(self.figure.axes)]
        for panels in by_panel:
            if not set(panels) <= set(letters):
                raise InputError(
                    f"the figure {self.name!r} got claims for {panels!r}; expected letters from {letters!r}"
                )
        groups = [
            *self.groups,
            ClaimGroup(tuple(whole)),
            *(ClaimGroup(tuple(claims), panels) for panels, claims in by_panel.items()),
            ClaimGroup(tuple(not_drawn), is_drawn=False),
        ]
        return replace(self, groups=[group for group in groups if group.claims])


@dataclass(frozen=True)
class Misprint:
    """An equation of the book as printed and as corrected, each with the claim that tests it."""

    equation: str
    printed_form: str
    corrected_form: str
    printed: Claim
    corrected: Claim

    @property
    def claims(self) -> tuple[Claim, Claim]:
        return self.printed, self.corrected


@dataclass(frozen=True)
class OpenQuestion:
    """A question that the book leaves open, the study's answer, and what the study does not settle."""

    question: str
    answer: str
    still_unknown: str = ""


@dataclass(frozen=True)
class Findings:
    """The result of an analysis.

    `answer` opens with a plain sentence or two, and gives the measured numbers after a blank line. The claims
    of the figures and of the misprints are added to `claims`. Of two terms with one name, the later counts.
    """

    answer: str
    claims: Sequence[Claim] = ()
    figures: Sequence[Plate] = ()
    misprints: Sequence[Misprint] = ()
    open_questions: Sequence[OpenQuestion] = ()
    terms: Sequence[Term] = ()

    def __post_init__(self) -> None:
        of_figures = [claim for plate in self.figures for group in plate.groups for claim in group.claims]
        of_misprints = [claim for row in self.misprints for claim in row.claims]
        object.__setattr__(self, "claims", list(dict.fromkeys([*self.claims, *of_figures, *of_misprints])))
        object.__setattr__(self, "terms", list({term.name: term for term in self.terms}.values()))
        for kind, named in (("claims", self.claims), ("figures", self.figures)):
            for name, count in Counter(item.name for item in named).items():
                if count > 1:
                    raise InputError(f"{count} {kind} are named {name!r}; expected distinct names")
