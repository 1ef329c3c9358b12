"""What a study is written with. `docs/studies.md` shows how."""

from studies._kit import expect, terms
from studies._kit.claims import Claim, at_least, at_most, between, close, equal, within_errors
from studies._kit.cli import run_script
from studies._kit.estimates import (
    Estimate,
    Line,
    Numbers,
    fit_line,
    fit_power_law,
    last_slope,
    rounded_up,
    sample_mean,
)
from studies._kit.files import Output, Stored, Table
from studies._kit.findings import Findings, Misprint, OpenQuestion, Plate
from studies._kit.style import COLOURS, MARKERS, PRINTED, THEORY, LineStyle, panels
from studies._kit.terms import Term

__all__ = [
    "COLOURS",
    "MARKERS",
    "PRINTED",
    "THEORY",
    "Claim",
    "Estimate",
    "Findings",
    "Line",
    "LineStyle",
    "Misprint",
    "Numbers",
    "OpenQuestion",
    "Output",
    "Plate",
    "Stored",
    "Table",
    "Term",
    "at_least",
    "at_most",
    "between",
    "close",
    "equal",
    "expect",
    "fit_line",
    "fit_power_law",
    "last_slope",
    "panels",
    "rounded_up",
    "run_script",
    "sample_mean",
    "terms",
    "within_errors",
]
