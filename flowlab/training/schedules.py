"""Gains and rates that change from step to step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab.base.errors import InputError
from flowlab.numbers import checks
from flowlab.numbers.types import FloatArray

# A constant, or a function of the steps. One that fails on an array is called step by step.
Schedule = float | Callable[[FloatArray], Any]


@dataclass(frozen=True)
class AdaptiveGain:
    """A gain for `train` that is large while the loss is, and falls with it.

    After each step, η ← η exp(α(βl − η)), where l is the loss of that step's examples. For a perceptron that
    is half the squared error.

    Parameters
    ----------
    start : float
        The first gain, which is positive.
    alpha : float
        α > 0, how fast the gain adapts.
    beta : float
        β > 0, the ratio of the gain to the loss that it tends to.

    Examples
    --------
    >>> gain = fl.AdaptiveGain(0.02, alpha=1, beta=0.01)
    >>> run = fl.train(fl.Perceptron("pos"), "sgd", [0.5, 1, 0.5, 0.5], gain=gain, steps=1000)
    >>> float(run.gain[0]), bool(run.gain[-1] < 0.02)
    (0.02, True)
    """

    start: float
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        vars(self).update({key: checks.number(key, x, positive=True) for key, x in vars(self).items()})


def as_schedule(value: Schedule, name: str, below: float = np.inf) -> Schedule:
    """Check the argument `name`: a function, or a positive number less than `below`."""
    if isinstance(value, list | tuple) or (not callable(value) and np.ndim(value)):
        raise InputError(f"{name} is {value!r:.60}; expected one number, or a function of the step")
    return value if callable(value) else checks.number(name, value, positive=True, below=below)


def values(schedule: Schedule, name: str, done: int, count: int, below: float = np.inf) -> FloatArray:
    """The schedule at the `count` steps that follow the first `done`."""
    if not callable(schedule):
        return np.full(count, schedule)
    if not count:
        return np.zeros(0)
    steps = np.arange(done + 1.0, done + count + 1)
    try:
        found = schedule(steps.copy())
    except (TypeError, ValueError):
        # It branches, or uses `math`.
        found = [schedule(step) for step in steps.tolist()]
    try:
        found = np.array(np.broadcast_to(found, count), dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} returned {found!r:.60}; expected one number for each step") from None
    if len(wrong := np.flatnonzero(~((found >= 0) & (found < below)))):
        raise InputError(
            f"{name} is {found[wrong[0]]} at step {done + wrong[0] + 1}; expected a number in [0, {below:g})"
        )
    return found
