"""The report: one HTML page that carries its figures inside it."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2

import flowlab as fl
from studies._kit import formulas, wording
from studies._kit.claims import Claim
from studies._kit.findings import Misprint
from studies._kit.runner import Result, SavedFigure
from studies._kit.study import HEADLINE
from studies._kit.terms import Term, terms_used_in


@dataclass(frozen=True)
class Section:
    """A study's part of the report. Its figures are keyed by their numbers, which run through the page."""

    result: Result
    figures: dict[int, SavedFigure]

    @property
    def claims_without_figure(self) -> list[Claim]:
        return [claim for claim in self.result.claims if self.figure_of(claim) is None]

    def figure_of(self, claim: Claim) -> int | None:
        """The number of the figure that the claim stands under."""
        return next((number for number, figure in self.figures.items() if claim in figure.claims), None)


class Definitions(NamedTuple):
    """The terms to print under a passage: those new to the page, and those new only to this section."""

    new: list[Term]
    repeated: list[Term]


@dataclass
class Glossary:
    """Keeps track of the terms that have been defined, while the page is written from top to bottom."""

    on_page: set[Term] = field(default_factory=set)
    in_section: set[tuple[str, Term]] = field(default_factory=set)

    def define(self, section: str, terms: Sequence[Term], texts: Iterable[str]) -> Definitions:
        """The terms that these texts are the first in the section to use."""
        first = [term for term in terms_used_in(texts, terms) if (section, term) not in self.in_section]
        definitions = Definitions(
            new=[term for term in first if term not in self.on_page],
            repeated=[term for term in first if term in self.on_page],
        )
        self.on_page.update(first)
        self.in_section.update((section, term) for term in first)
        return definitions


def write_report(results: Sequence[Result], out: Path) -> Path:
    """Write report.html into `out`, which holds the studies' folders, and return its path."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(typeset=formulas.typeset, numbers=formulas.typeset_numbers, texts=_texts)
    environment.filters["embedded"] = lambda png: base64.b64encode(png.read_bytes()).decode()
    environment.filters["relative"] = lambda path: path.relative_to(out).as_posix()
    sections = _sections(results)
    misprints = [(row, section) for section in sections for row in section.result.misprints]
    page = environment.get_template("report.html.jinja").render(
        sections=sections,
        claims=[claim for result in results for claim in result.claims],
        misprints=sorted(misprints, key=lambda entry: _book_order(entry[0])),
        glossary=Glossary(),
        headline=HEADLINE,
        version=fl.__version__,
        wording=wording,
    )
    path = out / "report.html"
    path.write_text(page, encoding="utf-8")
    return path


def _sections(results: Sequence[Result]) -> list[Section]:
    sections, first = [], 1
    for result in results:
        sections.append(Section(result, dict(enumerate(result.figures, first))))
        first += len(result.figures)
    return sections


def _texts(claims: Iterable[Claim]) -> list[str]:
    """The cells of a table of claims in which a term may be used."""
    return [
        text for claim in claims for text in (claim.name, wording.predicted(claim), wording.measured(claim))
    ]


def _book_order(row: Misprint) -> tuple[bool, list[int], str]:
    """A sort key that puts numbered equations first, in order, and then whatever is cited in another way."""
    numbered = row.equation.startswith("(")
    return not numbered, [int(part) for part in re.findall(r"\d+", row.equation) if numbered], row.equation
