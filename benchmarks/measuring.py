"""Timing solvers in turn, and comparing them at equal achieved error."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

ROUNDS = 5
# Each setting is repeated for about this long in each round.
SECONDS_A_ROUND = 0.01


@dataclass
class Setting:
    solver: str
    rtol: float
    run: Callable[[], Any]
    # From what `run` returns. None means that the solver gave up.
    error: Callable[[Any], float]
    # The whole workload takes this many times as long as `run`. Other than 1, it is an extrapolation.
    factor: float = 1


@dataclass
class Result:
    solver: str
    rtol: float
    error: float
    seconds: float
    is_extrapolated: bool


def tolerances(first: float, last: float, step: float = 0.5) -> list[float]:
    return [float(f"{10**-k:.0e}") for k in np.arange(first, last + step / 2, step)]


def timed(setting: Setting) -> float:
    began = time.perf_counter()
    setting.run()
    return time.perf_counter() - began


def best_times(*calls: Callable[[], Any]) -> list[float]:
    return [result.seconds for result in measure([Setting("", 0, call, lambda _: 0) for call in calls])]


def measure(settings: list[Setting]) -> list[Result]:
    """An untimed run gives the error and compiles. Then the settings take turns, and the best time counts."""
    results = []
    for setting in settings:
        try:
            error = float(setting.error(setting.run()))
        except (TypeError, ValueError, RuntimeError):
            error = math.nan
        results.append(Result(setting.solver, setting.rtol, error, math.inf, setting.factor != 1))
    for turn in range(ROUNDS):
        for setting, result in zip(settings, results, strict=True):
            if result.error < 0.1 and (turn == 0 or result.seconds < 0.3 * setting.factor):
                first = timed(setting)
                best = min([first, *(timed(setting) for _ in range(int(SECONDS_A_ROUND / first)))])
                result.seconds = min(result.seconds, best * setting.factor)
    return results


def by_solver(results: list[Result]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.solver].append(result)
    return groups


def fastest(results: list[Result], error: float) -> dict[str, Result | None]:
    """Each solver's quickest setting that reaches the error."""
    return {
        solver: min((r for r in trials if r.error <= error), key=lambda r: r.seconds, default=None)
        for solver, trials in by_solver(results).items()
    }
