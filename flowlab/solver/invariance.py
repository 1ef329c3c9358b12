"""Invariant subspaces that a start lies on exactly: variables that are constant, equal or opposite for ever.

The trace of the field has to show that. No error may then leave the subspace, however unstable it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.arithmetic.formats import FLOAT64
from flowlab.arithmetic.multiprecision import to_float
from flowlab.codegen.functions import Function, Traced
from flowlab.tracing.identities import known, outputs_of, signed, unknown

# The search gives up after this many operations, unless that leaves it fewer than the least passes.
_MOST_OPERATIONS, _LEAST_PASSES = 100_000, 4
# Speeds count as equal if they differ by far less than this relative change of the state changes them.
_NUDGE = 2.0**-20


class Subspace(NamedTuple):
    """Each variable is its sign times its leader. A constant has the sign 0, the leader −1 and a value."""

    leaders: tuple[int, ...]
    signs: tuple[int, ...]
    values: tuple[mpq | None, ...]


def subspace_at(
    field: Function, point: Sequence[mpfr], speeds: Callable[[np.ndarray], np.ndarray]
) -> Subspace | None:
    """The smallest through a start, which is a time and a state. `speeds` is the field, on floats."""
    if not isinstance(field, Traced):
        return None
    x = to_float(point)
    nudged = x * (1 + _NUDGE * np.sin(np.arange(len(x)) ** 2))
    here, there = speeds(np.column_stack([x, nudged])).T
    noise, sizes = abs(there - here) * _NUDGE, abs(x[1:])
    order = np.lexsort((abs(here), sizes))
    has_twin = (np.diff(sizes[order]) == 0) & (np.diff(abs(here[order])) <= noise[order][1:])
    is_still = abs(here) <= noise
    if not (is_still.any() or has_twin.any()):
        return None
    return _through(field, tuple(point[1:]), tuple(is_still.tolist()))


def subspace_within(known_one: Subspace | None, field: Function, state: Sequence[mpfr]) -> Subspace | None:
    """The part of an earlier mode's subspace that holds for the next, which is entered at `state`."""
    if known_one is None or not isinstance(field, Traced) or len(state) != len(known_one.signs):
        return None
    y = to_float(state).tolist()
    leaders, signs, values = map(list, known_one)
    for i, (leader, sign, value) in enumerate(zip(*known_one, strict=True)):
        if abs(y[i] - (sign * y[leader] if sign else float(value))) > 2.0**-50 * abs(y[i]):  # type: ignore[arg-type]
            leaders[i], signs[i], values[i] = i, 1, None
    return _refined(field, Subspace(tuple(leaders), tuple(signs), tuple(values)))


@functools.lru_cache(maxsize=64)
def _through(field: Traced, state: tuple[mpfr, ...], is_still: tuple[bool, ...]) -> Subspace | None:
    first: dict[mpfr, int] = {}
    rows = []
    for i, y in enumerate(state):
        if is_still[i] or not y:
            # The start was a decimal before it was rounded to the master precision.
            rows.append((-1, 0, y.as_simple_fraction()))
        else:
            leader = first.setdefault(abs(y), i)
            rows.append((leader, 1 if y == state[leader] else -1, None))
    return _refined(field, Subspace(*zip(*rows, strict=True)))


@functools.lru_cache(maxsize=64)
def _refined(field: Traced, guess: Subspace) -> Subspace | None:
    """The smallest invariant one that contains `guess`. Variables part when their speeds differ on it."""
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
    first: dict[object, tuple[int, int]] = {}
    rows = []
    for i, (leader, sign, value) in enumerate(zip(*subspace, strict=True)):
        direction, speed = signed(speeds[i])
        if value is not None and not speed:
            rows.append((-1, 0, value))
            continue
        if value is not None:
            leader, sign = (-1, abs(value)), direction if not value else 1 if value > 0 else -1
        own, its_sign = first.setdefault((leader, sign * direction, speed), (i, sign))
        rows.append((own, sign * its_sign, None))
    return Subspace(*zip(*rows, strict=True))
