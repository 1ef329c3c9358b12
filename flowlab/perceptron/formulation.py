"""How a perceptron's flow is computed, according to its size: within a span, traced, or on arrays."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_LAPACK_DIGITS, MAX_WEIGHTS
from flowlab.flows.events import Event
from flowlab.flows.flow import FLOWS
from flowlab.perceptron.model import Perceptron
from flowlab.perceptron.reduction import Reduction, reduce
from flowlab.problems.accuracy import Accuracy
from flowlab_charts import Chart, Overlap, Weights

if TYPE_CHECKING:
    from flowlab.problems.problem import FlowProblem

# Up to this many weights, the whole field is traced.
_SMALL = {"plain": 30, "natural": 30, "pinv": 10, "absh": 10}


def digits(accuracy: Accuracy) -> int:
    """Those that were asked for, or those for which a check would use this tolerance."""
    return accuracy.digits or round(-math.log10(accuracy.rtol or 1)) - 3


def _is_built_in(problem: FlowProblem) -> bool:
    return isinstance(problem.model, Perceptron) and type(problem.flow) is type(FLOWS.get(problem.flow.name))


def reduction_of(problem: FlowProblem) -> Reduction | None:
    """None if there is nothing to gain, or if some part of the problem tells the inputs apart."""
    if not _is_built_in(problem) or problem.model._shape.inputs == 1:
        return None
    named = [problem.flow.defined_in, *(event.chart for event in problem.events if isinstance(event, Event))]
    charts = [problem.chart or Weights(), *map(problem.chart_named, named)]
    is_uniform = all(len(set(sizes or ())) < 2 for sizes in (problem.accuracy.atol, problem.accuracy.floor))
    if not (is_uniform and all(isinstance(chart, Weights | Overlap) for chart in charts)):
        return None
    # The largest eigenvalue sets the cutoff, and may belong to a direction across the span.
    return reduce(problem.start, spare=int(bool(getattr(problem.flow, "rcond", 0))))


def within(problem: FlowProblem, reduction: Reduction) -> FlowProblem:
    def inside(chart: str | Chart) -> Chart:
        return reduction.inside(problem.chart_named(chart))

    events = [
        dataclasses.replace(e, g=reduction.of_small(e.g, inside(e.chart)), chart=inside(e.chart))
        if isinstance(e, Event)
        else e
        for e in problem.events
    ]
    old, size = problem.accuracy, len(reduction.point)
    accuracy = dataclasses.replace(
        old, atol=old.atol and old.atol[:size], floor=old.floor and old.floor[:size]
    )
    return dataclasses.replace(
        problem,
        model=reduction.model,
        flow=dataclasses.replace(problem.flow, defined_in=inside(problem.flow.defined_in)),
        start=reduction.point,
        chart=problem.chart and inside(problem.chart),
        events=tuple(events),
        accuracy=accuracy,
    )


def uses_arrays(problem: FlowProblem) -> bool:
    """Raises an `InputError` if neither that nor tracing can do it."""
    name, size = problem.flow.name, len(problem.start)
    if not _is_built_in(problem) or size <= _SMALL[name]:
        return False
    on_arrays, traced = MAX_WEIGHTS[name]
    if not all(isinstance(chart, Weights) for chart in (problem.chart or Weights(), problem.defined_in)):
        limit, case = traced, " in a chart other than the weights"
    elif name in ("pinv", "absh") and digits(problem.accuracy) > MAX_LAPACK_DIGITS:
        limit, case = traced, f" beyond {MAX_LAPACK_DIGITS} digits, or rtol=1e-{MAX_LAPACK_DIGITS + 3}"
    else:
        limit, case = on_arrays, ""
    if size > limit:
        raise InputError(
            f"the run has {size} unknowns, counted within the span of the weights where it keeps to one; "
            f"expected at most {limit} for the {name} flow{case}"
        )
    # Only the overlap chart keeps the digits of a small u.
    is_near = isinstance(problem.start._chart, Overlap) and problem.chart is None and size <= traced
    if is_near and isinstance(chart := problem.start._chart, Overlap):
        is_near = max(abs(chart.split(problem.start._coordinates)[0])) < 1e-3
    return not (case or is_near)
