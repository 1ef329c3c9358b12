"""Many starts as float64 states. One that is bad, special, or blurred by rounding runs serially."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_EXPONENT
from flowlab.codegen.functions import Traced
from flowlab.models.definition import Definition
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_float
from flowlab.numbers.types import BoolArray, ExactArray, FloatArray, IntArray
from flowlab.solver.batch.driver import LaneDriver
from flowlab.solver.batch.rows import WIDENING, at_rows, guarded, interpreted, largest, settled
from flowlab.solver.ends import Reason
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.mode_graph import NO_MODE, ModeGraph, groups
from flowlab.sweeps.plan import Plan

_ROUNDING = 2.0**-53
# Rounding errors count as harmless below this share of the error allowed.
_QUIET = 2.0**-4
# The most modes that a start may pass on its way to one that suits it.
_MOST_MODES = 3


class Starts:
    """The rows of a grid in floats, as `given`.

    If all starts share a plateau, a coordinate that is left to it is an offset of zero from `origin`.
    """

    def __init__(self, plan: Plan, grid: Grid) -> None:
        self.plan, self.grid, self.given = plan, grid, grid.floats()
        self.origin: ExactArray | None = None
        n, chart = plan.template.size, plan.start_chart
        is_open = np.array([column is None for column in grid.columns[:n]])
        with precision(MASTER_BITS):
            if is_open.any() and not self._has_models:
                self.origin = np.where(is_open, plan.flow_problem.definition.plateau_in(chart), 0)
            elif is_open.any():
                for definition, rows in self.models:
                    places = np.ix_(rows, np.flatnonzero(is_open))
                    if definition and definition.has_plateau:
                        self.given[places] = to_float(definition.plateau_in(chart)[is_open])
                    else:
                        self.given[places] = np.nan
        for column, (name, _) in zip(self.given.T[n:], plan.varied, strict=True):
            # Where an option is zero, the flow is of another kind.
            column[(column <= 0) & (name != "teacher")] = np.nan

    @property
    def _has_models(self) -> bool:
        """Whether the model itself varies between the starts, as with many teachers."""
        return any(name in self.plan.flow_problem.definition.variables for name, _ in self.plan.varied)

    @functools.cached_property
    def models(self) -> list[tuple[Definition | None, IntArray]]:
        """Each distinct model's definition, with its rows. It is None if one of its numbers is bad."""
        if not self._has_models:
            return [(self.plan.flow_problem.definition, np.arange(len(self.grid)))]
        rows = collections.defaultdict(list)
        for k in range(len(self.grid)):
            rows[tuple(self.grid.row(k)[self.plan.template.size :])].append(k)
        return [(self._definition(values), np.array(listed)) for values, listed in rows.items()]

    def _definition(self, values: Sequence[object]) -> Definition | None:
        try:
            return self.plan.at(values).definition
        except InputError:
            return None

    def plateau_losses(self) -> Iterator[tuple[mpfr, IntArray]]:
        """The plateau's loss and the rows of each model that has a plateau."""
        for definition, rows in self.models:
            if definition and definition.has_plateau:
                with precision(MASTER_BITS):
                    loss = definition.plateau_loss()
                yield loss, rows


def first_states(graph: ModeGraph, starts: Starts) -> tuple[IntArray, FloatArray]:
    """The first mode of each start, or NO_MODE if the lanes may not take it, and its state there."""
    chart, given, origin = graph.problem.start.chart, starts.given, starts.origin
    t = np.zeros(len(given))
    is_regular = ~largest((given != 0) & ~(abs(np.log10(abs(given))) < MAX_EXPONENT - 1))
    for other in {chart, graph.system.structure.error_chart}:
        if not other.is_weights:
            coordinates = guarded(graph.coordinates(chart, origin, other), t, given)
            is_regular &= other.are_regular(coordinates, _QUIET * graph.tolerance.rtol / _ROUNDING)

    # A start enters each mode from the coordinates that it was given in, so it is rounded only once.
    y, modes, tried = np.zeros(given.shape), np.full(len(t), NO_MODE), np.full(len(t), NO_MODE)
    tried[is_regular] = graph.first(origin, given[is_regular])
    for _ in range(_MOST_MODES):
        waiting, tried = tried, np.full(len(t), NO_MODE)
        for mode_index, rows in groups(waiting):
            driver = graph.drivers[mode_index]
            entering = graph.transition_map(chart, origin, driver.mode)
            is_direct = driver.mode.frame.chart.is_rational
            y[rows] = (guarded if is_direct else settled)(entering, t[rows], given[rows])
            outcome = driver.leaving(t[rows], y[rows])
            for index, places in groups(np.maximum(outcome, NO_MODE)):
                tried[rows[places]] = graph.following(mode_index, index, y[rows[places]])
            rows = rows[outcome < 0]
            is_sharp = ~_is_blurred(entering, given[rows], driver.stepper.allowed_errors(y[rows]))
            is_clear = _is_clear_of_ends(driver, y[rows], graph.problem.accuracy.goal)
            modes[rows[is_sharp & is_clear]] = mode_index
    return modes, y


def _is_blurred(entering: Traced, given: FloatArray, allowed: FloatArray) -> BoolArray:
    """Whether rounding each start to float64 moves its state by a notable part of the `allowed` errors.

    A float stands for its decimal, and a difference of weights may tell the two apart.
    """
    jacobian, n = interpreted(entering.jacobian_by("state")), given.shape[1]
    is_blurred = np.ones(len(given), bool)
    # Slopes that cancel come out too large, so those are taken again with guard digits.
    for working in WIDENING[:3]:
        x = given[is_blurred]
        slopes = abs(at_rows(jacobian, np.zeros(len(x)), x, working))
        blur = sum(slopes[:, k::n] * abs(x[:, k, None]) for k in range(n)) * _ROUNDING
        is_blurred[is_blurred] = ~(largest(blur / allowed[is_blurred]) < _QUIET)
    return is_blurred


def _is_clear_of_ends(driver: LaneDriver, y: FloatArray, goal: float) -> BoolArray:
    """Whether rounding the state leaves its distance from each end to the relative accuracy `goal`."""
    ends = [k for k, spec in enumerate(driver.mode.event_specs) if isinstance(spec.name, Reason)]
    if not ends:
        return np.ones(len(y), bool)
    function, t, nudge = driver.stepper.event_function, np.zeros(len(y)), 2.0**-30
    values = guarded(function, t, y)[:, ends]
    changes = (guarded(function, t, y * (1 + nudge * axis))[:, ends] - values for axis in np.eye(y.shape[1]))
    return ~largest(~(sum(map(abs, changes)) * (_ROUNDING / nudge) < goal * abs(values)))
