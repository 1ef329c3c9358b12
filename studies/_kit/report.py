"""The report: one HTML page that carries its figures inside it."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

import flowlab as fl
from studies._kit import formulas, wording
from studies._kit.findings import Misprint
from studies._kit.runner import Result
from studies._kit.study import HEADLINE


def write_report(results: Sequence[Result], out: Path) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(typeset=formulas.typeset, plain=formulas.plain)
    environment.filters["embedded"] = lambda png: base64.b64encode(png.read_bytes()).decode()
    environment.filters["relative"] = lambda path: path.relative_to(out).as_posix()
    page = environment.get_template("report.html.jinja").render(
        results=results,
        claims=[claim for result in results for claim in result.claims],
        misprints=sorted(((row, result) for result in results for row in result.misprints), key=_book_order),
        headline=HEADLINE,
        version=fl.__version__,
        wording=wording,
    )
    path = out / "report.html"
    path.write_text(page, encoding="utf-8")
    return path


def _book_order(entry: tuple[Misprint, Result]) -> tuple[bool, list[int], str]:
    """Numbered equations in order, and then whatever is cited in another way."""
    equation = entry[0].equation
    numbered = equation.startswith("(")
    return not numbered, [int(part) for part in re.findall(r"\d+", equation) if numbered], equation
