"""Which of a sweep's runs go through the SIMD lanes together."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from flowlab.base.errors import InputError
from flowlab.flows.problems.problem import OdeProblem
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.types import IntArray
from flowlab.solver.global_error import COARSE, tolerance_pair
from flowlab.sweeps.batch import mode_graphs, run_batch
from flowlab.sweeps.equations import equation_drivers, run_equations
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.outcomes import Outcomes
from flowlab.sweeps.plan import Plan

# A block has at least so many starts, and at most so many numbers in their Jacobians.
_SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 2**17


class Lanes:
    """Runs blocks of a sweep's starts in the SIMD lanes, if its problem and its accuracy allow that."""

    def __init__(self, plan: Plan) -> None:
        self.plan, accuracy = plan, plan.template.accuracy
        # The finest comes first.
        tolerances = (
            [*tolerance_pair(accuracy.digits + COARSE)[::-1]] if accuracy.digits else [accuracy.tolerance]
        )
        # It stays None if the lanes cannot run the sweep.
        self._run: Callable[[Grid, IntArray], Outcomes] | None = None
        if tolerances[0].arithmetic != FLOAT64:
            return
        if isinstance(plan.template, OdeProblem):
            if drivers := equation_drivers(plan, tolerances):
                self._run = functools.partial(run_equations, plan, drivers)
        elif graphs := mode_graphs(plan, tolerances):
            self._run = functools.partial(run_batch, plan, graphs)

    @property
    def can_run(self) -> bool:
        return self._run is not None

    def blocks(self, grid: Grid, indices: IntArray, workers: int) -> list[IntArray]:
        """Split `indices` into ascending blocks. A teacher that has many starts gets blocks of its own."""
        most = _LARGEST_BLOCK // len(grid.columns) ** 2
        size, groups = max(min(math.ceil(len(indices) / workers), most), _SMALLEST_BLOCK), [indices]
        if "teacher" in dict(self.plan.varied):
            values = Grid(grid.columns[self.plan.template.size :], grid.shape).selected(indices).floats()
            _, labels, counts = np.unique(values, axis=0, return_inverse=True, return_counts=True)
            if len(counts) * _SMALLEST_BLOCK <= len(indices):
                groups = np.split(indices[np.argsort(labels.ravel(), kind="stable")], counts.cumsum()[:-1])
        return [block for group in groups for block in pieces(group, size)]

    def run(self, grid: Grid, indices: IntArray) -> Outcomes:
        """The outcomes of those rows that the lanes could finish. They have these `indices` in the sweep."""
        plan, n = self.plan, self.plan.template.size
        parameters = [x for x in grid.columns[n:] if x is not None]
        if "teacher" in dict(plan.varied) and all(np.all(x == x[0]) for x in parameters):
            # One teacher has its own plateau, and the fields that do not cancel near it.
            try:
                fixed = Lanes(dataclasses.replace(plan, template=plan.at(grid.row(0)[n:]), varied=()))
            except InputError:
                return Outcomes.blank(plan, indices[:0])
            if fixed.can_run and (
                fixed.plan.flow_problem.definition.has_plateau or not plan.needs_plateau(grid)
            ):
                return fixed.run(Grid(grid.columns[:n], grid.shape), indices)
        assert self._run is not None
        return self._run(grid, indices)


def pieces(indices: IntArray, size: int) -> list[IntArray]:
    """Split `indices` into consecutive pieces of at most this size."""
    return [indices[first : first + size] for first in range(0, len(indices), max(size, 1))]
