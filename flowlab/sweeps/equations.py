"""Runs of a user's equation in the SIMD lanes. The lanes' time rises from zero."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from flowlab.base.limits import MAX_EXPONENT
from flowlab.codegen.functions import Function, Traced
from flowlab.flows.problems.formulation import formulate
from flowlab.flows.systems.ode import OdeSystem
from flowlab.numbers.types import IntArray, SymbolArray
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.driver import LaneDriver
from flowlab.solver.batch.rows import dithered, largest
from flowlab.solver.system import Tolerance
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.lifting import Lifting
from flowlab.sweeps.mode_graph import MOST_STEPS, MOST_UNKNOWNS
from flowlab.sweeps.outcomes import EVENT, REACHED, Deferred, Outcomes
from flowlab.sweeps.plan import Plan
from flowlab.tracing.program import Program


def equation_drivers(plan: Plan, tolerances: list[Tolerance]) -> list[LaneDriver]:
    """A driver for each tolerance, or none if the lanes cannot run this equation."""
    problem, lifting = plan.template, Lifting(plan)
    ivp, accuracy = formulate(lifting.problem).ivp(), problem.accuracy
    is_plain = type(ivp.system) is OdeSystem and ivp.system.structure.programs and ivp.t0 != ivp.t_end
    has_options = accuracy.max_step or accuracy.breaks or any(event.count for event in problem.user_events)
    if not is_plain or has_options or problem.size + lifting.count > MOST_UNKNOWNS:
        return []
    mode = ivp.system.begin(ivp, tolerances[0])[0]
    if not lifting.reaches(mode.field):
        return []
    direction, mode = 1 if ivp.t_end > ivp.t0 else -1, lifting.mode(mode)

    def shifted(function: Function | None, factor: int) -> Traced:
        assert isinstance(function, Traced)
        return Traced(_shifted(function.program, direction, factor), [*function.parameters, ivp.t0])

    mode = dataclasses.replace(
        mode,
        field=shifted(mode.field, direction),
        event_function=mode.event_function and shifted(mode.event_function, 1),
        is_well_conditioned=not accuracy.digits,
    )
    return [LaneDriver(mode, lifting.tolerance(tolerance)) for tolerance in tolerances]


@functools.lru_cache(maxsize=64)
def _shifted(program: Program, direction: int, factor: int) -> Program:
    """`factor` times the program, as a function of the time elapsed since t0, its new last parameter."""

    def formula(x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return program.inline([p[-1] + x[0] * direction, *x[1:]], p[:-1]) * factor

    return Program(formula, program.inputs, program.parameters + 1)


@np.errstate(all="ignore")
def run_equations(plan: Plan, drivers: list[LaneDriver], grid: Grid, indices: IntArray) -> Outcomes:
    """Run the rows of `grid` in the lanes, and return the outcomes of those that they could finish.

    `drivers` has the fine pass first, and then the coarse one if the digits are to be checked.
    """
    problem, given, n = plan.template, grid.floats(), plan.template.size
    (first, last), accuracy, count = problem.t_span, problem.accuracy, len(indices)
    is_kept = ~largest((given != 0) & ~(abs(np.log10(abs(given))) < MAX_EXPONENT - 1))
    passes = []
    for driver, y in zip(drivers, (given, dithered(given)), strict=False):
        runs = lane.Runs.starting_at(y, len(problem.events))
        passes.append(runs)
        driver.integrate(
            runs,
            np.flatnonzero(is_kept),
            float(abs(last - first)),
            min(accuracy.max_steps or MOST_STEPS, MOST_STEPS),
        )
        is_kept &= (runs.outcome >= lane.REACHED) & (runs.outcome == passes[0].outcome)
    runs, error = passes[0], np.full(count, np.nan)
    if accuracy.digits:
        ours, theirs = (np.column_stack([each.y[:, :n], each.t, each.fired]) for each in passes)
        # A component that vanishes at an event is measured by its size a step before.
        sizes, before = abs(ours), abs(runs.y_old[:, :n]) * (runs.outcome >= 0)[:, None]
        sizes[:, :n] = np.maximum(
            np.where(sizes[:, :n] < 1e-6 * before, before, sizes[:, :n]), accuracy.floor or 0
        )
        is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        error = largest(np.where(is_same, 0, abs(ours - theirs) / sizes))
        is_kept &= error <= 10.0**-accuracy.digits
    direction, is_reached = np.sign(float(last - first)), runs.outcome == lane.REACHED
    columns = {
        "reason": lambda: np.where(is_reached, REACHED, EVENT).astype(np.uint8),
        "t": lambda: np.where(is_reached, float(last), float(first) + direction * runs.t),
        "steps": lambda: sum(each.steps for each in passes),
        "error": lambda: error,
        "event_times": lambda: float(first) + direction * runs.fired,
        "charts/y": lambda: runs.y[:, :n],
    }
    return Outcomes(indices[is_kept], Deferred(columns, is_kept))
