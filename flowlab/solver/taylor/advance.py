"""The loop over Taylor steps. It fills the buffer as Radau's loop does, and returns for the same reasons.

A step expands the solution in its Taylor series, by the recurrences of `codegen/taylor.py`. The last terms
set the step size, and the defect at the end of the step checks it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from flowlab.codegen.jit import (
    CompiledNumber,
    Handle,
    dot,
    evaluate,
    jitable,
    jitable_methods,
    log2,
    nearest_float,
    numbers,
    rounded_like,
)
from flowlab.codegen.taylor import Recurrences, expand
from flowlab.numbers.types import StoredArray
from flowlab.solver.radau import layout as at
from flowlab.solver.radau import perturbation
from flowlab.solver.radau.collocation import keep_to_subspace, note_changes
from flowlab.solver.radau.control import FAILURE_DECAY, MAX_FAILURES, SAFETY, set_scale
from flowlab.solver.radau.features import has_defect, resolved_part
from flowlab.solver.radau.layout import Buffer, Control, Equation, Method, Stages, Step
from flowlab.solver.radau.steps import choose_end, may_have_event, store_step, time_at

# The last terms are held to this part of the tolerance. Unlike a collocation method's, the error is largest
# at the end of the step and so accumulates, while each further digit costs only a few per cent.
MARGIN = 1e-4
# The step follows from the series itself, so it may grow far faster than an implicit method's.
_MAX_FACTOR = 1e3
# This many last terms set the step, since every other one, or two in three, may vanish by symmetry.
_LAST_TERMS = 3
# The last terms are also held to `_CONVERGED` times their variable, down to 2 to the power `_LEAST_EXPONENT`.
# Otherwise the series would not follow the growth of a variable that is below its floor.
_CONVERGED, _LEAST_EXPONENT = 1e-6, -1010
# A series damps no mode, so what both runs of a check can lose is only what rounding loses. The coarse run's
# random errors are this part of its tolerance, which is a few times the last digit of the state.
_ROUNDING = 1e-8


@jitable_methods
class Series(NamedTuple):
    """The memory of the Taylor expansion. The loop takes it in the place of a `LinearSolver`."""

    recurrences: Recurrences
    # The kernel that gives the value of each node, its inputs and its outputs.
    kernel: Handle
    point: StoredArray
    values: StoredArray
    # The Taylor coefficients, with a row for each series of the recurrences, and 1/k for each order k.
    expansions: StoredArray
    reciprocals: StoredArray
    # From the terms of the series to the Chebyshev coefficients, and to the increments at the nodes.
    chebyshev: StoredArray
    powers: StoredArray

    def solve_error(self, stages: Stages, columns: int) -> None:
        """Set the damped defect to infinity, so that only the undamped one counts in `has_defect`."""
        R = numbers(stages.R)
        for i in range(len(R)):
            R[i, 0] = math.inf


def advance(
    equation: Equation, method: Method, control: Control, stages: Stages, series: Series, buffer: Buffer
) -> int:
    """Append Taylor steps to the buffer until the caller has something to decide, and return the reason.

    `method` has one tableau, at whose nodes the event functions are sampled.
    """
    clock, sigmas, states = numbers(buffer.clock), numbers(buffer.sigma), numbers(buffer.y)
    nodes, tableau, Z = int(method.stage_counts[0]), numbers(method.tableaux)[0], numbers(stages.Z)
    order, has_events = len(series.chebyshev), len(equation.event_kinds) > 0
    coefficients = numbers(equation.search.series)
    is_searched = len(equation.search.field.nodes) + len(equation.search.events.nodes) > 0
    if control.is_perturbed and control.degree == 0:
        # Nothing else would keep the first steps short where the state is at rest.
        start = states[control.steps]
        set_scale(start, Z, nodes, control.rtol, equation.tolerances, stages)
        _choose_error(equation, control, stages)
        for i in range(len(start)):
            start[i] += stages.error[i] * min(_ROUNDING, abs(nearest_float(start[i])) / stages.scale[i] / 2)
    while control.steps < control.capacity:
        if control.attempts == 0:
            return at.PAUSED
        control.attempts -= 1
        y, sigma = states[control.steps], sigmas[control.steps]
        _expand_at(time_at(clock, clock[at.DIRECTION] * sigma), y, series)
        control.calls += order
        # No step writes this column of Z, so the scale is that at the start.
        set_scale(y, Z, nodes, control.rtol, equation.tolerances, stages)
        longest = control.h_abs * (control.max_factor if control.degree else 1.0) or control.max_first_step
        h_abs = _step_size(series, y, stages.scale)
        if not min(h_abs, longest) >= control.min_step or control.failures > MAX_FAILURES:
            # The series may be singular where the solution is not. Radau's method has the last word.
            return at.REPEATED_FAILURE
        control.h_abs, control.max_factor = min(h_abs, longest), 1.0
        is_possible, is_last = choose_end(control, clock, sigmas)
        if not is_possible:
            return at.STEP_TOO_SMALL

        step = Step(
            y, sigma, (sigmas[control.steps + 1] - sigma) * clock[at.DIRECTION], order, tableau, clock
        )
        _sum_series(step, series, 0 if has_events else nodes - 1, stages, coefficients)
        keep_to_subspace(Z, nodes, equation.tolerances)
        keep_to_subspace(coefficients, order, equation.tolerances)
        note_changes(coefficients, order, stages.inexact)
        set_scale(y, Z, nodes - 1, control.rtol, equation.tolerances, stages)
        control.calls += 1
        # The last terms know nothing of a branch within the step, or of a solution that starts as t¹⁰⁰.
        is_wrong = has_defect(step, equation, stages, series, 1.0, 1.0)
        part = 0.5 if is_wrong else 1.0
        if is_searched and not is_wrong:
            part = resolved_part(step, equation, control, stages, series)
        if part < 1:
            control.h_abs = abs(nearest_float(step.h)) * min(part, SAFETY)
            control.rejected, control.failures = control.rejected + 1, control.failures + is_wrong
            continue

        if control.is_perturbed and control.degree:
            _choose_error(equation, control, stages)
            size = min(max(control.neglected, _ROUNDING), perturbation.LARGE)
            perturbation.add_error(y, tableau[at.VECTORS, at.NODES], nodes, size, stages)
            for i in range(len(y)):
                coefficients[i, 0] += stages.error[i]
        store_step(y, Z[:, nodes - 1], coefficients, order, equation, control, buffer)
        control.degree, control.max_factor, control.failures = (
            nodes,
            _MAX_FACTOR,
            control.failures * FAILURE_DECAY,
        )
        sampled = Step(y, sigma, step.h, nodes, tableau, clock)
        if has_events and (may_have_event(sampled, equation, stages) or control.may_vanish):
            return at.POSSIBLE_EVENT
        if is_last:
            return at.FINISHED
    return at.BUFFER_FULL


@jitable
def _choose_error(equation: Equation, control: Control, stages: Stages) -> None:
    """Draw a random error of up to the tolerance into `stages.error`."""
    control.seed = perturbation.draw(control.seed, stages.scale, equation.tolerances, stages)
    for i in range(len(stages.error)):
        stages.error[i] = stages.random[i]


@jitable
def _expand_at(t: CompiledNumber, y: StoredArray, series: Series) -> None:
    """Fill `series.expansions` with the Taylor coefficients of the solution through (t, y)."""
    point, values, expansions = numbers(series.point), numbers(series.values), numbers(series.expansions)
    point[0, 0] = t
    for i in range(len(y)):
        point[1 + i, 0] = y[i]
    evaluate(series.kernel, point, values, 1)
    for row in range(len(values)):
        expansions[row, 0] = values[row, 0]
    expand(series.recurrences, expansions, numbers(series.reciprocals))


@jitable
def _step_size(series: Series, y: StoredArray, scale: StoredArray) -> float:
    """The longest step at which each of the last terms is small enough, or 0 if one is not finite."""
    expansions, shortest = numbers(series.expansions), 1000.0
    for i in range(len(scale)):
        allowed, relative = math.log2(scale[i]) + math.log2(MARGIN), log2(y[i]) + math.log2(_CONVERGED)
        allowed = min(allowed, max(relative, _LEAST_EXPONENT)) if relative > -math.inf else allowed
        for k in range(expansions.shape[1] - _LAST_TERMS, expansions.shape[1]):
            size = log2(expansions[series.recurrences.inputs[1 + i], k])
            if not size < math.inf:
                return 0.0
            shortest = min(shortest, (allowed - size) / k)
    return 2.0**shortest


@jitable
def _sum_series(step: Step, series: Series, first: int, stages: Stages, coefficients: StoredArray) -> None:
    """Set the Chebyshev coefficients of the step, and Z at the nodes from `first` on."""
    expansions, chebyshev, powers = (
        numbers(series.expansions),
        numbers(series.chebyshev),
        numbers(series.powers),
    )
    terms, Z, order, power = numbers(stages.R), numbers(stages.Z), step.s, step.h
    for k in range(order):
        for i in range(len(Z)):
            terms[i, k] = rounded_like(expansions[series.recurrences.inputs[1 + i], k + 1] * power, step.h)
        power *= step.h
    for i in range(len(Z)):
        for j in range(order):
            coefficients[i, j] = dot(chebyshev[j, j:], terms[i, j:order])
        for j in range(first, len(powers)):
            Z[i, j] = dot(powers[j], terms[i, :order])
