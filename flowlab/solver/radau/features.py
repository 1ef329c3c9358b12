"""The search between the samples of a step, for a pulse in the field or zeros of an event function.

The step is bisected along its polynomial until, on each piece, the bounds of `codegen/intervals.py` leave
nothing unresolved that could matter. Bounds overestimate, so they reject no step. The defect on each piece
does.
"""

from __future__ import annotations

import math

from flowlab.codegen.intervals import enclose
from flowlab.codegen.jit import combine, deferred, evaluate, inlined, jitable, nearest_float, numbers
from flowlab.numbers.types import FloatArray, StoredArray
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.layout import Control, Equation, Search, Stages, Step
from flowlab.solver.radau.linear import ErrorFilter
from flowlab.solver.radau.perturbation import has_other_jacobian
from flowlab.solver.radau.steps import time_at

# In units of the tolerance: what a piece may leave unresolved, and the defect that rejects the step.
NEGLIGIBLE, _LARGEST_DEFECT = 0.25, 4.0
# Where the speed may fall to zero, however narrow the place, the delay is unbounded. So such a barrier is
# looked for down to this fraction of the tolerance.
_BARRIER = 1e-6
# Bisection towards one point takes up to 200 bounds. After this many, the step is cut where the search is.
_MOST_BOUNDS = 1000
# A checked run widens the state by its tolerance, which blurs it. Below this width, or after this many
# bounds, the state is taken as exact, since no bisection resolves a kink that is blurred.
_BLURRED_WIDTH, _BLURRED_BOUNDS = 2.0**-20, 200
# If the bounds have not cleared this fraction of the step, they are useless, and only the samples count.
_LEAST_PROGRESS = 2.0**-10
# NaN on a piece this narrow is taken for a removable singularity, as that of sin(t)/t is.
_POINT = 2.0**-30
# Resolved event functions are bounded on pieces down to this width, before they are searched for zeros.
_EVENT_PIECE = 2.0**-5


@deferred
def resolved_part(
    step: Step, equation: Equation, control: Control, stages: Stages, linear: ErrorFilter
) -> float:
    """1 if the step in `search.series` can stand, and otherwise the part of it to take instead."""
    search, s = equation.search, step.s
    t = nearest_float(step.clock[at.T0] + step.clock[at.DIRECTION] * step.sigma)
    h, nodes, outputs = nearest_float(step.h), search.field.nodes, search.field.outputs
    left, width, bounds, cleared = 0.0, 1.0, 0, 0.0
    control.neglected = 0.0
    while left < 1 and len(nodes) > 0:
        if bounds == _MOST_BOUNDS:
            if cleared >= max(left / 2, _LEAST_PROGRESS):
                return left
            break
        # A checked run also looks for features that only a disturbance of the state would feel.
        is_blurred = control.is_checked and width > _BLURRED_WIDTH and bounds < _BLURRED_BOUNDS
        blur = stages.scale[: len(stages.scale) if is_blurred else 0]
        enclose(search.field, t, h, step.y, numbers(search.series), s, left, left + width, blur)
        bounds, hidden = bounds + 1, hidden_in_field(search, h, stages.scale, control.rtol)
        if hidden * width > NEGLIGIBLE and _can_halve(left, width):
            width /= 2
            continue
        control.neglected = max(control.neglected, hidden * width)
        for i in range(0 if search.has_ingredients else len(outputs)):
            # What is neglected is an error, though the samples may all be zero.
            if nodes[outputs[i]]["unresolved"] > 0:
                stages.inexact[i] = 1.0
        cleared += width if hidden <= NEGLIGIBLE else 0.0
        if width < 1:
            control.calls += 1
            # Off the middle, where a symmetric feature may vanish.
            if has_defect(step, equation, stages, linear, left + 0.46875 * width, width) or (
                is_blurred and has_other_jacobian(equation, control, stages, linear, abs(h) * width)
            ):
                return max(left, width)
        left, width = next_piece(left, width)
    return _isolate_zeros(search, control, t, h, step.y, s) if len(search.events.nodes) > 0 else 1.0


@jitable
def hidden_in_field(search: Search, h: float, scale: FloatArray, rtol: float) -> float:
    """The most tolerances by which what the last bounds left unresolved could move the state in a step."""
    hidden = 0.0
    for i in range(len(search.field.outputs)):
        node = search.field.nodes[search.field.outputs[i]]
        if node["unresolved"] > 0:
            size = max(-node["low"], node["high"])
            if search.has_ingredients:
                effect = 1 / (_BARRIER * rtol * size)
            else:
                effect = abs(h) / scale[i] / (_BARRIER if node["unresolved"] > size / 2 else 1.0)
            hidden = max(hidden, node["unresolved"] * effect)
    return hidden


@jitable
def zeros_of_events(search: Search) -> tuple[bool, bool]:
    """Whether the last bounds let some event function vanish, and whether all that may are resolved."""
    nodes, may_vanish, is_resolved = search.events.nodes, False, True
    for k in search.events.outputs:
        if nodes[k]["low"] <= 0 <= nodes[k]["high"] and nodes[k]["low"] < nodes[k]["high"]:
            may_vanish, is_resolved = True, is_resolved and nodes[k]["unresolved"] == 0
    return may_vanish, is_resolved


@jitable
def _can_halve(left: float, width: float) -> bool:
    """Whether floats can still tell the halves of this piece apart."""
    return width > max(2.0**-48 * left, 2.0**-100)


@jitable
def next_piece(left: float, width: float) -> tuple[float, float]:
    """The widest piece of the bisection that starts where this one ends."""
    left += width
    while width < 1 and left % (2 * width) == 0:
        width *= 2
    return left, width


@deferred
def has_defect(
    step: Step, equation: Equation, stages: Stages, linear: ErrorFilter, part: float, width: float
) -> bool:
    """Whether the defect at θ = `part` is too large, if it acts for `width` and stiffness damps it.

    On a piece narrower than the step, it is also too large if it takes most of a variable's speed away.
    """
    X, F, S, R = numbers(stages.X), numbers(stages.F), numbers(stages.S), numbers(stages.R)
    weights, clock, zero = numbers(stages.extrapolation), step.clock, step.h * 0.0
    theta = zero + part
    x = theta + theta - 1.0
    T, T_next, U, U_next = zero + 1.0, x, zero, zero + 1.0
    for k in range(step.s):
        weights[k, 0], weights[k, 1] = theta * T, T + theta * U * (2.0 * k)
        T, T_next, U, U_next = T_next, (x + x) * T_next - T, U_next, (x + x) * U_next - U
    combine(weights, numbers(equation.search.series), S, step.s, 2)
    X[0, 0] = time_at(clock, clock[at.DIRECTION] * step.sigma + step.h * theta)
    for i in range(len(S)):
        X[1 + i, 0] = step.y[i] + S[i, 0]
    evaluate(equation.field, X, F, 1)
    for i in range(len(S)):
        S[i, 0] = F[i, 0] - S[i, 1] / step.h
        if not abs(nearest_float(S[i, 0])) < math.inf:
            return width > _POINT
    linear.solve_error(stages, 1)
    for i in range(len(S)):
        error = min(abs(nearest_float(S[i, 0] * step.h)) * width, abs(nearest_float(R[i, 0])))
        if error > _LARGEST_DEFECT * stages.scale[i] or (
            width < 1 and _is_held_back(step, equation.search, stages, i)
        ):
            return True
    return False


@inlined
def _is_held_back(step: Step, search: Search, stages: Stages, i: int) -> bool:
    """Whether the field moves variable i far more slowly than the polynomial does, as at a barrier.

    It reads the field, the defect and the damped defect that `has_defect` has left in F, S and R.
    """
    h, speed = nearest_float(step.h), nearest_float(numbers(stages.F)[i, 0])
    slope = speed - nearest_float(numbers(stages.S)[i, 0])
    total, damped = 0.0, nearest_float(numbers(stages.R)[i, 0])
    for k in range(step.s):
        total += nearest_float(numbers(search.series)[i, k])
    change = abs(total)
    if not change > max(_BARRIER * stages.scale[i], 1e-13 * abs(nearest_float(step.y[i]))):
        return False
    return abs(slope * h) > change / 2 and speed / slope < 0.25 and abs(damped) > change / 64


@deferred
def _isolate_zeros(search: Search, control: Control, t: float, h: float, y: StoredArray, s: int) -> float:
    """Bisect the step for zeros of the event functions. Returns 1, or the part of it to take instead.

    It sets `control.may_vanish`, and lists in `search.cuts` the pieces on which samples may miss zeros.
    """
    cuts, left, width, bounds, is_plain = search.cuts, 0.0, 1.0, 0, True
    control.may_vanish = control.cuts = 0
    while left < 1:
        if bounds == _MOST_BOUNDS or control.cuts == len(cuts):
            control.may_vanish = 1
            # Pieces that touch, and are as narrow as can be, mean that nothing will separate the zeros.
            return left if left >= _LEAST_PROGRESS or _can_halve(left, 2.0**-20 * width) else 1.0
        enclose(search.events, t, h, y, numbers(search.series), s, left, left + width, cuts[:0])
        bounds, (may_vanish, is_resolved) = bounds + 1, zeros_of_events(search)
        is_plain = is_plain and is_resolved
        if may_vanish and (width > _EVENT_PIECE if is_plain else not is_resolved and _can_halve(left, width)):
            width /= 2
            continue
        if may_vanish:
            control.may_vanish = 1
            if is_plain:
                break
            cuts[control.cuts], cuts[control.cuts + 1] = left, left + width
            control.cuts += 2
        left, width = next_piece(left, width)
    return 1.0
