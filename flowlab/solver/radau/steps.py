"""The parts of a step that both methods share: choosing its end, storing it, and sampling its events."""

from __future__ import annotations

import math

from flowlab.codegen.jit import CompiledNumber, combine, deferred, inlined, jitable, nearest_float, numbers
from flowlab.numbers.types import StoredArray
from flowlab.solver.radau import collocation
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.control import RESOLUTION, STRETCH
from flowlab.solver.radau.layout import Buffer, Control, Equation, Stages, Step


@jitable
def choose_end(control: Control, clock: StoredArray, sigmas: StoredArray) -> tuple[bool, bool]:
    """Put the end of the next step in `sigmas`. Returns whether it is long enough, and is the last."""
    sigma, h_abs = sigmas[control.steps], min(control.h_abs, control.max_step)
    is_last = nearest_float(clock[at.SPAN] - sigma) <= min(STRETCH * h_abs, control.max_step * (1 + 1e-9))
    sigmas[control.steps + 1] = clock[at.SPAN] if is_last else sigma + h_abs
    return is_last or not h_abs < max(control.min_step, RESOLUTION * nearest_float(sigma)), is_last


@inlined
def time_at(clock: StoredArray, offset: CompiledNumber) -> CompiledNumber:
    """The time at a signed distance from the segment's start. Rounding must not carry it out of the span."""
    t = clock[at.T0] + offset
    t = clock[at.T_FIRST] if nearest_float((t - clock[at.T_FIRST]) * clock[at.DIRECTION]) < 0 else t
    return clock[at.T_BOUND] if nearest_float((t - clock[at.T_BOUND]) * clock[at.DIRECTION]) > 0 else t


@inlined
def set_times(X: StoredArray, step: Step, thetas: StoredArray, count: int) -> None:
    """Set row 0 of X to the times at the first `count` fractions of the step."""
    start = step.clock[at.DIRECTION] * step.sigma
    for j in range(count):
        X[0, j] = time_at(step.clock, start + step.h * thetas[j])


@inlined
def store_step(
    y: StoredArray,
    change: StoredArray,
    series: StoredArray,
    terms: int,
    equation: Equation,
    control: Control,
    buffer: Buffer,
) -> None:
    """Append the step from y to y + change, with `terms` Chebyshev coefficients, and update the peaks."""
    y_new, coefficients = numbers(buffer.y)[control.steps + 1], numbers(buffer.coefficients)[control.steps]
    peak = equation.tolerances["peak"]
    for i in range(len(y)):
        y_new[i] = y[i] + change[i]
        peak[i] = max(peak[i], abs(nearest_float(y_new[i])))
        zero = series[i, 0] * 0.0
        for k in range(coefficients.shape[1]):
            coefficients[i, k] = series[i, k] if k < terms else zero
    control.steps += 1


@deferred
def may_have_event(step: Step, equation: Equation, stages: Stages) -> bool:
    """Whether an event function may vanish anywhere in the step, or a hint is negative at its end.

    The test is on the Bernstein coefficients of the polynomial through the samples, whose range encloses it.
    """
    s, tableau, values, hull = step.s, step.tableau, numbers(stages.events), numbers(stages.hull)
    set_times(numbers(stages.X), step, tableau[at.VECTORS, at.NODES], s + 1)
    collocation.evaluate_events(equation.events, s, step.y, stages)
    combine(tableau[at.BERNSTEIN], values, hull, s + 1, s + 1)
    for i in range(len(values)):
        start, end = nearest_float(values[i, s]), nearest_float(values[i, s - 1])
        if equation.event_kinds[i] == at.HINT:
            if end < 0:
                return True
            continue
        clearance = collocation.EVENT_CLEARANCE * max(abs(start), abs(end))
        side = 1.0 if equation.event_kinds[i] == at.GUARD else math.copysign(1.0, end)
        for j in range(s + 1):
            if not nearest_float(hull[i, j]) * side > clearance:
                return True
    return False
