"""What a study is written with. `docs/studies.md` shows how."""

from studies._kit import expect
from studies._kit.claims import Claim, at_least, at_most, between, close, equal, within_errors
from studies._kit.cli import run_script
from studies._kit.estimates import Estimate, Line, fit_line, fit_power_law, last_slope, sample_mean
from studies._kit.files import Output, Stored
from studies._kit.findings import Findings, Misprint, OpenQuestion, Plate
from studies._kit.style import COLOURS, MARKERS, PRINTED, THEORY, panels

__all__ = [
    "COLOURS",
    "MARKERS",
    "PRINTED",
    "THEORY",
    "Claim",
    "Estimate",
    "Findings",
    "Line",
    "Misprint",
    "OpenQuestion",
    "Output",
    "Plate",
    "Stored",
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
    "run_script",
    "sample_mean",
    "within_errors",
]
