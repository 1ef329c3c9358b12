"""Invariant subspaces that a start lies on exactly: variables that are constant, equal or opposite for ever.

No error may then leave the subspace, however unstable it is. A trace shows that beforehand. Without one,
equal variables are kept equal for as long as their speeds are.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.codegen.functions import Function, Traced
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.multiprecision import precision, to_float, vector
from flowlab.numbers.types import ExactArray, FloatArray
from flowlab.solver.system import Mode, kept
from flowlab.tracing.identities import known, outputs_of, signed, unknown

# The search gives up after `_MOST_OPERATIONS`, but makes at least `_LEAST_PASSES` passes over the trace.
_MOST_OPERATIONS, _LEAST_PASSES = 100_000, 4
# Speeds count as equal if they differ by far less than this relative change of the state changes them.
_NUDGE = 2.0**-20
# `is_out_of_reach` evaluates the field at a distance of 2 to minus this power from the zero set.
_NEAR_BITS = 256

# The field in floats, at each column of times and states.
Speeds = Callable[[FloatArray], FloatArray]
_found: dict[Hashable, tuple[Subspace | None]] = {}


class Subspace(NamedTuple):
    """A subspace on which y[i] = signs[i] · y[leaders[i]], or y[i] is the constant values[i].

    A free variable is its own leader. A constant has the sign 0 and the leader −1.
    """

    leaders: tuple[int, ...]
    signs: tuple[int, ...]
    values: tuple[mpq | None, ...]


def subspace_at(field: Function, point: Sequence[mpfr], speeds: Speeds) -> Subspace | None:
    """The smallest invariant subspace through a point (t, y), or None if none is found."""
    if not isinstance(field, Traced):
        return _by_sizes(point[1:], [False] * field.outputs)
    return kept(_found, (field, *point), lambda: (_search(field, point, speeds),))[0]


def subspace_within(earlier: Subspace | None, field: Function, state: Sequence[mpfr]) -> Subspace | None:
    """The part of an earlier mode's subspace that holds for the next, which is entered at `state`."""
    if earlier is None or not isinstance(field, Traced) or len(state) != len(earlier.signs):
        return None
    y = to_float(state).tolist()
    leaders, signs, values = [*earlier.leaders], [*earlier.signs], [*earlier.values]
    for i, (leader, sign, value) in enumerate(zip(*earlier, strict=True)):
        expected = sign * y[leader] if value is None else float(value)
        if abs(y[i] - expected) > 2.0**-50 * abs(y[i]):
            leaders[i], signs[i], values[i] = i, 1, None
    return _refined(field, Subspace(tuple(leaders), tuple(signs), tuple(values)))


def _search(field: Traced, point: Sequence[mpfr], speeds: Speeds) -> Subspace | None:
    """Guess the subspace from the speeds in floats, which rule out most starts, and then prove it."""
    x, state = to_float(point), point[1:]
    nudged = x * (1 + _NUDGE * np.sin(np.arange(len(x)) ** 2))
    here, there = abs(speeds(np.column_stack([x, nudged]))).T
    noise, order = abs(there - here) * _NUDGE, np.lexsort((here, abs(x[1:])))
    is_still, first, second = here <= noise, order[:-1], order[1:]
    are_twins = (abs(x[1 + first]) == abs(x[1 + second])) & (here[second] - here[first] <= noise[second])
    if not (is_still.any() or are_twins.any()):
        return None
    guess = _by_sizes(state, [still or not y for still, y in zip(is_still, state, strict=True)])
    return guess and _refined(field, guess)


def _by_sizes(state: Sequence[mpfr], is_constant: Sequence[bool]) -> Subspace | None:
    """The subspace on which these variables are constant, and others of equal magnitude stay so."""
    leaders: dict[mpfr, int] = {}
    rows = []
    for i, y in enumerate(state):
        if is_constant[i]:
            # The start was a decimal before it was rounded to the master precision.
            rows.append((-1, 0, y.as_simple_fraction()))
        else:
            leader = leaders.setdefault(abs(y), i)
            rows.append((leader, 1 if y == state[leader] else -1, None))
    return Subspace(*zip(*rows, strict=True)) if len(leaders) < len(state) else None


@functools.lru_cache(maxsize=64)
def _refined(field: Traced, guess: Subspace) -> Subspace | None:
    """The smallest invariant subspace that contains `guess`, or None.

    This is partition refinement. Each pass evaluates the trace symbolically on the subspace, and separates
    the variables whose speeds differ there.
    """
    trace, constants = field.program.trace(FLOAT64.bits)
    parameters = [*map(known, (*field.parameters, *constants))]
    for _ in range(max(_LEAST_PASSES, _MOST_OPERATIONS // len(trace.code.nodes))):
        if guess.leaders == tuple(range(len(guess.leaders))):
            break
        state = [
            sign * unknown(leader) if sign else value for leader, sign, value in zip(*guess, strict=True)
        ]
        parted = _parted(guess, outputs_of(trace.code, [unknown("time"), *state], parameters))
        if parted == guess:
            return guess
        guess = parted
    return None


def _parted(subspace: Subspace, speeds: list[int | mpq]) -> Subspace:
    """One pass of `_refined`: split each group by its members' speeds, and free the constants that move."""
    first: dict[object, tuple[int, int]] = {}
    rows = []
    for i, (leader, sign, value) in enumerate(zip(*subspace, strict=True)):
        direction, speed = signed(speeds[i])
        if value is not None and not speed:
            rows.append((-1, 0, value))
            continue
        # Constants that begin to move may do so together, if they have the same size.
        group = leader if value is None else ("constant", abs(value))
        relative = sign or (direction if not value else 1 if value > 0 else -1)
        new_leader, leader_sign = first.setdefault((group, relative * direction, speed), (i, relative))
        rows.append((new_leader, relative * leader_sign, None))
    return Subspace(*zip(*rows, strict=True))


def is_out_of_reach(mode: Mode, index: int, point: Sequence[mpfr]) -> bool:
    """Whether the zero set of an event function g is invariant near the point, so that only errors cross it.

    That holds if |ġ| ≤ C|g| there, since a solution then needs an infinite time to reach it.

    The test is numerical, in high precision, at three points very near to the set.
    """
    field, events = mode.field, mode.event_function
    if mode.reparametrised or not (isinstance(field, Traced) and isinstance(events, Traced)):
        return False
    if field.has_loops or events.has_loops:
        return False
    with precision(4 * _NEAR_BITS):
        step, x, order = gmpy2.exp2(-2 * _NEAR_BITS), vector(point), np.arange(len(point) - 1)
        across, aside = (
            np.append(0, (abs(x[1:]) + abs(x).max() / 1024) * np.sin(k + order**2)) for k in (1, 2)
        )

        def g(at: ExactArray) -> mpfr:
            return events(at)[index]

        def change(at: ExactArray, direction: ExactArray) -> mpfr:
            return (g(at + step * direction) - g(at)) / step

        # On each side of the set, at a point that Newton's method takes very near to it.
        for side, near in ((1, x), (-1, x), (1, x + _NUDGE * aside)):
            level = side * change(x, across) * gmpy2.exp2(-_NEAR_BITS)
            for _ in range(8):
                if not abs(miss := g(near) - level) >= abs(level) / 2:
                    break
                near = near - across * (miss / change(near, across))
            speed = change(near, np.append(1, field(near))) * (abs(x[0]) or 1)
            if not (abs(miss) < abs(level) / 2 and abs(speed) <= 2.0**60 * abs(level)):
                return False
    return True
