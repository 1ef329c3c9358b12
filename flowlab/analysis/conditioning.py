"""The condition number of the Fisher matrix along a run. It may be 1e200, so float64 alone cannot find it."""

from __future__ import annotations

import functools
import math

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError
from flowlab.codegen.functions import Traced
from flowlab.ivp.trajectory import Trajectory
from flowlab.models import atlas
from flowlab.models.objective import quantity
from flowlab.models.points import Location
from flowlab.numbers.matrices import inverse
from flowlab.numbers.multiprecision import NAN, to_digits, to_float
from flowlab.numbers.types import ExactArray, FloatArray, IntArray
from flowlab.results.readout import flow_record_of
from flowlab_charts.chart import AtlasChart

_MOST_ROWS, _OPERATIONS = 1000, 3 * 10**6
_DIGITS = 3
# Up to here, float64 gives six digits of the smallest eigenvalue.
_MILD = 1e9


def sampled_rows(run: Trajectory) -> IntArray:
    """The indices of all rows, or of as many as can be afforded (none above 144 weights), evenly spread."""
    count = min(len(run.t), _MOST_ROWS, _OPERATIONS // len(run.start) ** 3)
    return np.linspace(0, len(run.t) - 1, count).round().astype(int)


def conditions(run: Trajectory, chart: AtlasChart) -> FloatArray:
    """G's largest eigenvalue over its smallest, at each sampled row. It is NaN where that is no network."""
    rows, record = sampled_rows(run), flow_record_of(run)
    found, most_bits = np.full(len(rows), math.nan), record.problem.start.most_bits
    for place in np.flatnonzero(run.is_network[rows]):
        with record.solution.precision():
            frame, _, y = record.rows[rows[place]]
            point = record.location(frame, y)
        try:
            found[place] = to_digits(functools.partial(_condition, point, chart), _DIGITS, most_bits)[0]
        except AccuracyError:
            # The smallest eigenvalue was a rounding error at every precision.
            found[place] = math.inf
    return found


def _condition(given: Location, chart: AtlasChart) -> list[mpfr]:
    model = given.definition
    branch, point = atlas.enter(given.chart, chart, given.values())
    fisher = Traced(quantity(model.objective, "fisher", branch), model.parameters)
    matrix = fisher([*point]).reshape(len(point), -1)
    if not all(map(gmpy2.is_finite, matrix.flat)):
        return [NAN]
    if matrix.any() and (estimate := np.linalg.cond(to_float(matrix / abs(matrix).max()))) < _MILD:
        return [mpfr(estimate)]
    with np.errstate(all="ignore"):
        inverted = inverse(matrix)
    if not all(map(gmpy2.is_finite, inverted.flat)):
        return [gmpy2.inf()]
    # Rounding a matrix spares its largest eigenvalue, and the inverse's largest gives the smallest.
    condition = _norm(matrix) * _norm(inverted)
    return [condition if condition < 1e300 else gmpy2.inf()]


def _norm(matrix: ExactArray) -> mpfr:
    largest = abs(matrix).max()
    return largest * float(np.linalg.norm(to_float(matrix / largest), 2))
