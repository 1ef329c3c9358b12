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
_EQUATION = {
    "t": "The time.",
    "y0, y1, …": "The unknowns of the equation.",
}
_ARGUMENTS = {
    "args[0], args[1], …": "The numbers among its parameters, in the order in which they were given."
}
_RUN = {
    "plateau": "A stretch of time over which the loss stands nearly still.",
    "law of decay": "How the loss approaches its limit at the end of the run.",
    "merge": "Units merge if their input weights come to agree. They are counted from 1 here.",
    "chart": "A choice of coordinates. Those of blowdown, moments and step stay finite at singular points.",
    "comparison": "The run is made again in each chart. The table has how far it got, its largest difference "
    "from the file, its cost, and G's condition number, which is its greatest eigenvalue over its least.",
    "arithmetic": "The widest numbers that a run needed: float64 has about 16 digits, double-double 32, and "
    "136-bit 41. Each 10 bits give 3 digits.",
}
_PERCEPTRON = {
    "w1, v1, w1_2, c": "The weights of unit 1. With several inputs, w1_2 is that of input 2, and a bias "
    "counts as the last input. c is a bias of the output.",
}
_NETWORK = {
    "w1_2_3": "The weight in layer 1 to its unit 2, from unit 3 of the layer before, or from input 3.",
    "b1_2": "The bias of unit 2 in layer 1.",
}
_MIXTURE = {
    "mean1, share1": "The mean and the share of the first normal density, whose variance is 1. The last "
    "share is what the others leave.",
}
_OWN = {"x1, x2, …": "The model's weights, unless it has other names for them."}
_CHARTS = {
    "blowdown": {"delta, gamma": "In the chart blowdown, (1 − z²)u² and z(1 − z²)u³."},
    "moments": {
        "mass, centre, spread, skew": "In the chart moments, each unit is a mass vw/√(1 + w²) at the node "
        "w²/(1 + w²). These are the total mass, the mean node, the variance, and the third central moment "
        "over the variance.",
    },
    "step": {"sharpness": "In the chart step, ln((1 − P²)/spread⁴), where P is the node of larger size."},
}
_SWEEP = {
    "teacher's v1, w1, …": "In a sweep over teachers, the output weight and the input weight of each unit.",
    "damping": "A number that is added to the diagonal of G or of absh's matrix.",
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


def _weights_of(model: fl.Model | None) -> dict[str, str]:
    """Explanations of the names of a model's weights."""
    if isinstance(model, fl.Perceptron):
        return OVERLAP | _PERCEPTRON | TEACHERS
    return _NETWORK if isinstance(model, fl.Network) else _MIXTURE if isinstance(model, fl.Mixture) else _OWN


def file_page(path: str) -> Page:
    """Raises an `InputError` if the file cannot be read."""
    loaded, fixed = fl.load(path), {"path": str(Path(path).expanduser().resolve())}
    page = functools.partial(Page, "Your file", f"What does {Path(path).name} hold?", seconds=_SECONDS)
    model = getattr(loaded, "model", None)
    terms = LOSS | FISHER | _weights_of(model)
    if isinstance(loaded, fl.Training):
        return page("", stored_training, {}, _TRAINING | terms, fixed)
    terms |= FLOWS | OTHER_FLOWS
    if isinstance(loaded, fl.Sweep):
        start = Slider("Number of the start", "0", 0, len(loaded) - 1, 1)
        setting = "The chosen start is run again, to show its whole path."
        terms = _SWEEP | terms if model else _EQUATION | _ARGUMENTS
        return page(setting, stored_sweep, {"start": start}, terms, fixed)
    if not isinstance(problem := record_of(loaded).problem, FlowProblem):
        return page("", stored_run, {}, _EQUATION, {**fixed, "chart": None, "compare": False})
    chart, compare = Menu("Chart", "weights", list(problem.named_charts)), Checkbox("Compare the charts")
    for name in chart.entries:
        terms |= _CHARTS.get(name, {})
    return page("", stored_run, {"chart": chart, "compare": compare}, _RUN | terms, fixed)
