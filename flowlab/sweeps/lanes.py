"""Which of a sweep's runs go through the SIMD lanes together."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from flowlab.base.errors import InputError
from flowlab.flows.problems.problem import OdeProblem
from flowlab.numbers.formats import FLOAT64
from flowlab.solver.global_error import COARSE, tolerance_pair
from flowlab.sweeps.batch import mode_graphs, run_batch
from flowlab.sweeps.equations import equation_drivers, run_equations
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.outcomes import Outcomes
from flowlab.sweeps.plan import Plan

# A block has at least so many starts, and at most so many numbers in their Jacobians.
_SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 2**17


class Lanes:
    def __init__(self, plan: Plan) -> None:
        self.plan, accuracy = plan, plan.template.accuracy
        # The finest comes first.
        tolerances = (
            [*tolerance_pair(accuracy.digits + COARSE)[::-1]] if accuracy.digits else [accuracy.tolerance]
        )
        is_equation = isinstance(plan.template, OdeProblem)
        prepare: Any = equation_drivers if is_equation else mode_graphs
        self._run: Any = run_equations if is_equation else run_batch
        self._passes: Any = prepare(plan, tolerances) if tolerances[0].arithmetic == FLOAT64 else []

    @property
    def serve(self) -> bool:
        return bool(self._passes)

    def blocks(self, grid: Grid, indices: np.ndarray, workers: int) -> list[np.ndarray]:
        """Each ascends. A teacher that has many starts gets blocks of its own."""
        most = _LARGEST_BLOCK // len(grid.columns) ** 2
        size, groups = max(min(math.ceil(len(indices) / workers), most), _SMALLEST_BLOCK), [indices]
        if "teacher" in dict(self.plan.varied):
            values = Grid(grid.columns[self.plan.template.size :], grid.shape).selected(indices).floats()
            _, labels, counts = np.unique(values, axis=0, return_inverse=True, return_counts=True)
            if len(counts) * _SMALLEST_BLOCK <= len(indices):
                groups = np.split(indices[np.argsort(labels.ravel(), kind="stable")], counts.cumsum()[:-1])
        return [block for group in groups for block in pieces(group, size)]

    def run(self, grid: Grid, indices: np.ndarray) -> Outcomes:
        """The outcomes of those rows that the lanes could finish. They have these `indices` in the sweep."""
        plan, n = self.plan, self.plan.template.size
        if "teacher" in dict(plan.varied) and all(np.all(x == x[0]) for x in grid.columns[n:]):  # type: ignore[index]
            # One teacher has its own plateau, and the fields that do not cancel near it.
            try:
                fixed = Lanes(dataclasses.replace(plan, template=plan.at(grid.row(0)[n:]), varied=()))
            except InputError:
                return Outcomes.blank(plan, indices[:0])
            if fixed.serve and (
                fixed.plan.flow_problem.definition.has_plateau or not plan.needs_plateau(grid)
            ):
                return fixed.run(Grid(grid.columns[:n], grid.shape), indices)
        return self._run(plan, self._passes, grid, indices)


def pieces(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return [indices[first : first + size] for first in range(0, len(indices), max(size, 1))]
