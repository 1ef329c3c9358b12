"""The page on a user's file, whose controls depend on what the file holds."""

from __future__ import annotations

import functools
from pathlib import Path

import flowlab as fl
from flowlab.explore.controls import Checkbox, Menu, Slider
from flowlab.explore.page import Page
from flowlab.explore.terms import FISHER, FLOWS, LOSS, OTHER_FLOWS, OVERLAP, TEACHERS
from flowlab.explore.views.stored_run import stored_run
from flowlab.explore.views.stored_sweep import stored_sweep
from flowlab.explore.views.stored_training import stored_training
from flowlab.flows.problems.problem import FlowProblem
from flowlab.results.readout import record_of

_SECONDS = 120
_EQUATION = {"t": "The time.", "y0, y1, …": "The unknowns of the equation.", "args": "Its parameters."}
_RUN = {
    "plateau": "A stretch of time over which the loss stands nearly still.",
    "law of decay": "How the loss approaches its limit at the end of the run.",
    "merge": "Units merge if their input weights come to agree. They are counted from 1 here.",
    "chart": "A choice of coordinates. Those of blowdown, moments and step stay finite at singular points.",
    "comparison": "The run is made again in each chart. The table has how far it got, its largest difference "
    "from the file, its cost, and G's condition number, which is its greatest eigenvalue over its least.",
}
_SWEEP = {
    "plateau": "The loss of the best single unit.",
    "escaped": "With a last loss below the plateau's, by more than 1e-12 of it.",
    "still on the plateau": "Not escaped, and at most 1 % above it. The run may be trapped, or escape later.",
}
_TRAINING = {
    "chain": "One learner, with its stream of random examples.",
    "sgd, natural, adaptive": "Steps against an example's gradient, against G⁻¹ times it, or with an "
    "estimate of G⁻¹.",
    "gain, noise": "The factor of each step, and the standard deviation of the noise on the labels.",
}


def file_page(path: str) -> Page:
    """Raises an `InputError` if the file cannot be read."""
    loaded, fixed = fl.load(path), {"path": str(Path(path).expanduser().resolve())}
    page = functools.partial(Page, "Your file", f"What does {Path(path).name} hold?", seconds=_SECONDS)
    model = getattr(loaded, "model", None)
    terms = LOSS | FISHER | (OVERLAP | TEACHERS if isinstance(model, fl.Perceptron) else {})
    if isinstance(loaded, fl.Training):
        return page("", stored_training, {}, _TRAINING | terms, fixed)
    terms |= FLOWS | OTHER_FLOWS
    if isinstance(loaded, fl.Sweep):
        start = Slider("Number of the start", "0", 0, len(loaded) - 1, 1)
        setting = "The chosen start is run again, to show its whole path."
        return page(setting, stored_sweep, {"start": start}, _SWEEP | terms if model else _EQUATION, fixed)
    if not isinstance(problem := record_of(loaded).problem, FlowProblem):
        return page("", stored_run, {}, _EQUATION, {**fixed, "chart": None, "compare": False})
    chart, compare = Menu("Chart", "weights", list(problem.named_charts)), Checkbox("Compare the charts")
    return page("", stored_run, {"chart": chart, "compare": compare}, _RUN | terms, fixed)
