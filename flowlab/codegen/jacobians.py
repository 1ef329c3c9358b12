"""Jacobians in float64, from far fewer derivatives than they have columns.

By Curtis, Powell and Reid's method, columns that share no row get one colour, and are found together.
A full row would give each column a colour of its own, so it is found apart, as a gradient.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from flowlab.codegen.functions import Function, Traced
from flowlab.codegen.kernel import Kernel, OnColumns
from flowlab.numbers.formats import Arithmetic
from flowlab.numbers.types import FloatArray, IntArray, StoredArray
from flowlab.tracing.sparsity import Sparsity

if TYPE_CHECKING:
    from scipy.sparse import sparray

Matrix: TypeAlias = "FloatArray | sparray"
# From the time and the state, in float64, to the matrix.
Jacobian = Callable[[FloatArray], Matrix]


@dataclass(frozen=True, eq=False)
class Pattern:
    """The entries of a matrix of order n that may be nonzero. Those of the `full_rows` come last."""

    n: int
    rows: IntArray
    columns: IntArray
    full_rows: tuple[int, ...] = ()

    @staticmethod
    def full(n: int) -> Pattern:
        """The pattern of a dense matrix."""
        return Pattern(n, *np.divmod(np.arange(n * n), n))

    @staticmethod
    def of(sparsity: Sparsity) -> Pattern:
        """The pattern that a trace's sparsity gives."""
        n, full = len(sparsity.rows), tuple(i for i, row in enumerate(sparsity.rows) if row is None)
        entries = {i: row for i, row in enumerate(sparsity.rows) if row is not None}
        listed = entries | dict.fromkeys(full, range(n))
        rows = np.repeat(list(listed), [*map(len, listed.values())])
        return Pattern(n, rows, np.fromiter(itertools.chain(*listed.values()), int), full)

    @property
    def coloured(self) -> slice:
        """The entries outside the full rows."""
        return slice(len(self.rows) - self.n * len(self.full_rows))

    @functools.cached_property
    def colours(self) -> IntArray:
        """The colour of each column: the first that none of its rows has yet."""
        rows, columns = self.rows[self.coloured], self.columns[self.coloured]
        if len(rows) == self.n**2:
            return np.arange(self.n)
        rows_of = np.split(rows[np.argsort(columns)], np.bincount(columns, minlength=self.n).cumsum()[:-1])
        # The colours in each row, as bits.
        taken, colours = [0] * self.n, []
        for column_rows in map(np.ndarray.tolist, rows_of):
            forbidden = functools.reduce(int.__or__, [taken[i] for i in column_rows], 0)
            first_free = ~forbidden & (forbidden + 1)
            for i in column_rows:
                taken[i] |= first_free
            colours.append(first_free.bit_length() - 1)
        return np.array(colours)

    def matrix(self, entries: FloatArray) -> Matrix:
        """The matrix with these entries: an array if the pattern is dense, and otherwise a sparse one."""
        if len(entries) == self.n**2 and not self.full_rows:
            dense = np.empty((self.n, self.n))
            dense[self.rows, self.columns] = entries
            return dense
        # Imported late, because SciPy is slow to load.
        from scipy.sparse import csc_array

        return csc_array((entries, (self.rows, self.columns)), shape=(self.n, self.n))


def entries_by_tangents(
    field: Function, pattern: Pattern, state: Arithmetic, working: Arithmetic
) -> Callable[[StoredArray], FloatArray]:
    """A function from a point in the arithmetic `state` to the entries of the field's Jacobian there."""
    n, colours, tangent = pattern.n, pattern.colours, field.kernel(state, working, tangent=True)
    places = pattern.rows[pattern.coloured], colours[pattern.columns[pattern.coloured]]
    inputs = state.zeros(1 + 2 * n, colours.max() + 1)
    inputs[1 + n + np.arange(n), colours] = state.converted(np.ones(1))
    gradients = None
    if pattern.full_rows:
        assert isinstance(field, Traced)
        program = field.program.gradients(pattern.full_rows)
        gradients = Traced(program, field.parameters).kernel(state, working)

    def entries(point: StoredArray) -> FloatArray:
        inputs[: 1 + n] = point[:, None]
        found = state.floats(tangent(inputs))[places]
        return found if gradients is None else np.append(found, state.floats(gradients(point[:, None])))

    return entries


def tangent_kernel(field: Function, jacobian: Jacobian, state: Arithmetic) -> Kernel:
    """A kernel of the field's tangent that multiplies by `jacobian`.

    It reads only the first column's point, since the stepper gives the same one in all.
    """

    def products(inputs: StoredArray) -> StoredArray:
        floats = state.floats(inputs)
        return state.converted(jacobian(floats[: field.inputs, 0].copy()) @ floats[field.inputs :])

    return field.python_kernel(products, state, tangent=True)


def grouped_differences(field: OnColumns, nonzeros: Matrix) -> Jacobian:
    """The Jacobian by forward differences, for a field with no tangent. `nonzeros` gives its pattern."""
    pattern = Pattern(nonzeros.shape[0], *nonzeros.nonzero())
    rows, columns, colours = pattern.rows, pattern.columns, pattern.colours

    def jacobian(point: FloatArray) -> Matrix:
        y = point[1:]
        steps = 2.0**-26 * np.where(y != 0, abs(y), 1e-8 * (abs(y).max() or 1))
        points = np.repeat(point[:, None], colours.max() + 2, axis=1)
        points[1 + np.arange(len(y)), colours] += steps
        values = field(points)
        return pattern.matrix((values[rows, colours[columns]] - values[rows, -1]) / steps[columns])

    return jacobian
