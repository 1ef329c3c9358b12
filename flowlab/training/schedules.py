"""Gains and rates that change from step to step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab.base.errors import InputError
from flowlab.numbers import checks

Schedule = float | Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class AdaptiveGain:
    """The gain η ← η exp(α(βl − η)), from η = `start`, where l is half the last example's squared error."""

    start: float
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        vars(self).update({key: checks.number(key, x, positive=True) for key, x in vars(self).items()})


def as_schedule(value: Any, name: str, below: float = np.inf) -> Schedule:
    if isinstance(value, list | tuple) or np.ndim(value):
        raise InputError(f"{name} is {value!r:.60}; expected one number, or a function of the step")
    return value if callable(value) else checks.number(name, value, positive=True, below=below)


def values(schedule: Schedule, name: str, done: int, count: int, below: float = np.inf) -> np.ndarray:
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
