"""Each kind of result as plain data. A number with more digits than float64 is a string, and NaN is None."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeAlias

import mpmath
import numpy as np

from flowlab.flows.events import LossBelow
from flowlab.flows.problems.problem import FlowProblem, Problem
from flowlab.models.points import location_of
from flowlab.numbers.checks import FLOAT_DIGITS
from flowlab.numbers.exact import plainest
from flowlab.numbers.json_values import Json
from flowlab.numbers.types import FloatArray, NumberArray
from flowlab.results.labelled import state_names
from flowlab.results.readout import record_of
from flowlab.solver.ends import SINGULAR
from flowlab.sweeps.result import plan_of, shown_chart
from flowlab.training.result import chart_of

if TYPE_CHECKING:
    from mpmath import mpf

    from flowlab import Sweep, Training, Trajectory
    from flowlab.analysis.comparison import Comparison
    from flowlab.proofs.proof import Proof
    from flowlab.results.record import Record

Result: TypeAlias = "Trajectory | Comparison | Sweep | Training"
# What --json prints of a result. The text and the CSV file are made from it too.
Facts: TypeAlias = Json

# Digits beyond those asked for, so that rounding the last costs none of them.
SPARE_DIGITS = 2
# With more weights than this, finding the saddle beside a plateau takes too long to be done unasked.
_MOST_SADDLE_WEIGHTS = 16


def kind_of(result: Result) -> str:
    """The name of the function that serves this result, here and in `text_output` and `csv_output`."""
    return type(result).__name__.lower()


def digits_of(problem: Problem) -> int:
    """The digits that were asked for, or that the tolerance amounts to."""
    accuracy = problem.accuracy
    return accuracy.digits or math.ceil(-math.log10(accuracy.goal))


def number(x: float | mpf | None, digits: int = FLOAT_DIGITS) -> float | str | None:
    """A float, or a string if float64 has too few digits. None stands for what is missing or not finite."""
    if x is None or not mpmath.isfinite(x):
        return None
    return float(x) if digits + SPARE_DIGITS <= 17 else mpmath.nstr(x, digits + SPARE_DIGITS, min_fixed=-5)


def _problem(problem: Problem) -> Facts:
    accuracy = {name: getattr(problem.accuracy, name) for name in ("digits", "rtol", "atol")}
    if not isinstance(problem, FlowProblem):
        return {"t_span": [str(plainest(t)) for t in problem.t_span], **accuracy}
    return {
        "model": repr(problem.definition.model),
        "flow": repr(problem.flow),
        "t_end": float(t) if isinstance(t := plainest(problem.t_end), int | float) else str(t),
        "through": problem.through,
        "integrated_in": problem.chart.name if problem.chart else "auto",
        **accuracy,
    }


def event_name(problem: Problem, index: int) -> str:
    event = problem.events[index]
    if not isinstance(event, LossBelow):
        return f"event {index}"
    return f"loss below {event.value} of the {event.of}'s" if event.of else f"loss below {event.value}"


def trajectory(run: Trajectory, chart: str | None) -> Facts:
    record, end = record_of(run), run.exact.end
    problem, digits = record.problem, digits_of(record.problem)
    is_flow = isinstance(problem, FlowProblem)
    shown = record.chart(record.error_chart if chart is None else chart)
    names = [*map(str, shown.coordinates)] if shown else state_names(problem.size)
    rows = run.exact.in_chart(shown)

    def point(names: Iterable[object], values: NumberArray) -> Facts:
        return {str(name): number(x, digits) for name, x in zip(names, values, strict=True)}

    last: Facts = {"reason": str(end.reason), "t": number(end.t, digits), "message": end.message}
    if is_flow:
        values = end.point.in_chart(location_of(end.point).chart, min(max(digits + SPARE_DIGITS, 17), 100))
        last |= {"chart": end.point.chart, "point": point(location_of(end.point).chart.coordinates, values)}
    ends = {"first": 0, "last": -1} if len(rows) else {}
    losses = ("loss", "excess_loss") if is_flow else ()
    return {
        "kind": "trajectory",
        **_problem(problem),
        "finished": run.is_finished,
        "end": last | {"exponent": number(end.exponent, 3)},
        "chart": shown and shown.name,
        "coordinates": names,
        "rows": len(rows),
        **{
            name: {key: number(getattr(run.exact, key)[index], digits) for key in ("t", *losses)}
            | {"point": point(names, rows[index])}
            for name, index in ends.items()
        },
        "passages": [{"reason": str(p.reason), "t": number(p.t, digits)} for p in run.exact.passages],
        "events": [{"index": event.index, "t": number(event.t, digits)} for event in run.exact.events],
        "error": number(run.error),
        "work": vars(run.work),
    }


def reading(run: Trajectory) -> Facts:
    """What a flow's run shows: its plateaus, its law of decay, and its units that merge."""
    law, plateaus = run.decay(), []
    for found in run.plateaus():
        plateaus.append({name: getattr(found, name) for name in ("t_start", "t", "t_end", "loss")})
        if len(run.start) <= _MOST_SADDLE_WEIGHTS:
            plateaus[-1] |= {"index": found.index, "clusters": found.clusters}
    numbers = "exponent", "rate", "prefactor", "limit", "error", "t_start", "t_end", "lojasiewicz"
    decay = {"kind": law.kind, "law": str(law)} | {name: number(getattr(law, name)) for name in numbers}
    return {"plateaus": plateaus, "decay": decay, "clusters": run.clusters()}


def proof(record: Record, proved: Proof, given: str | None) -> Facts:
    """The balls of a proof, at its end and its events. Each is a string that `flint.arb` reads.

    An example is "[1.5 +/- 2e-20]". `given` names the chart of the last point.
    """
    end, digits = proved.end, max(proved.digits, 3) + SPARE_DIGITS
    chart = record.chart(given or (record.end()[0].chart.shown_as.name if end.reason in SINGULAR else None))
    names = chart.coordinates if chart else state_names(record.problem.size)
    loss = {"loss": proved.loss(end.t).str(digits)} if chart else {}
    state = zip(names, proved.at(end.t, chart), strict=True)
    return {
        **_problem(record.problem),
        "proved_digits": proved.digits,
        "deviation": number(proved.deviation),
        "events": [
            {"name": event_name(record.problem, event.index), "t": event.t.str(digits)}
            for event in proved.events
        ],
        "end": {"reason": str(end.reason), "t": end.t.str(digits), **loss},
        "chart": chart and chart.name,
        "state": {name: x.str(digits) for name, x in state},
    }


def comparison(compared: Comparison, _: None) -> Facts:
    run, charts = compared.run, {}
    for name, entry in compared.items():
        known, digits = entry.condition[~np.isnan(entry.condition)], digits_of(record_of(run).problem)
        least, most = (known.min(), known.max()) if len(known) else (None, None)
        charts[name] = {
            "complete": entry.is_complete,
            "reason": entry.reason and str(entry.reason),
            "failure": entry.failure,
            "t": entry.run and number(entry.run.exact.t[-1], digits),
            "deviation": number(entry.deviation),
            "steps": entry.work.steps,
            "calls": entry.work.calls,
            "arithmetic": entry.arithmetic,
            "condition_min": "inf" if least == math.inf else number(least),
            "condition_max": "inf" if most == math.inf else number(most),
        }
    return {"kind": "comparison", "run": trajectory(run, None), "charts": charts}


def sweep(swept: Sweep, chart: str | None) -> Facts:
    problem, ends = plan_of(swept).template, {}
    shown = shown_chart(swept, chart)
    for reason, count in swept.counts.items():
        has_reason = swept.reason == reason
        ends[reason] = {
            "count": count,
            "t": _spread(swept.t[has_reason]),
            "loss": _spread(getattr(swept, "loss", swept.t * np.nan)[has_reason]),
        }
    return {
        "kind": "sweep",
        **_problem(problem),
        **({"varied": [*dict(varied)]} if (varied := plan_of(swept).varied) else {}),
        "starts": len(swept),
        "shape": list(swept.shape),
        "chart": shown.name,
        "coordinates": [*map(str, shown.coordinates)],
        "counts": swept.counts,
        "ends": ends,
        "events": [{"count": int(np.isfinite(t).sum()), "t": _spread(t)} for t in swept.event_times.T],
        "error": _spread(swept.error)["max"],
        "failures": {str(index): message for index, message in swept.failures.items()},
    }


def training(run: Training, chart: str | None) -> Facts:
    shown = {"chart": chart_of(run, chart).name, "coordinates": list(run.coordinates(chart))}
    return run.summary() | shown | {"rows": len(run.step), "loss": _spread(np.ravel(run.end.loss))}


def _spread(values: FloatArray) -> Facts:
    """The least, the median and the greatest of the finite values."""
    known = values[np.isfinite(values)]
    measures: dict[str, Callable[[FloatArray], float]] = {"min": np.min, "median": np.median, "max": np.max}
    return {name: float(measure(known)) if len(known) else None for name, measure in measures.items()}
