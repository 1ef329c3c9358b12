"""A field whose Jacobian the user gives, or describes by its pattern of nonzeros."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flowlab.arithmetic.formats import Arithmetic
from flowlab.codegen.functions import Function
from flowlab.codegen.kernel import Kernel, OnColumns

# From the time and the state, in float64, to the matrix.
Jacobian = Callable[[np.ndarray], np.ndarray]


def tangent_kernel(field: Function, jacobian: Jacobian, state: Arithmetic) -> Kernel:
    """For the stepper, which gives the same point in all columns."""

    def products(inputs: np.ndarray) -> np.ndarray:
        columns = state.floats(inputs)
        return state.converted(jacobian(columns[: field.inputs, 0].copy()) @ columns[field.inputs :])

    return field.python_kernel(products, state, tangent=True)


def grouped_differences(field: OnColumns, pattern: np.ndarray) -> Jacobian:
    """By Curtis, Powell and Reid's method: columns that share no row are differenced in one call."""
    groups, rows_taken = np.zeros(len(pattern), int), np.zeros_like(pattern)
    for j, column in enumerate(pattern.T):
        groups[j] = np.argmin(rows_taken[:, column].any(axis=1))
        rows_taken[groups[j]] |= column

    def jacobian(point: np.ndarray) -> np.ndarray:
        y = point[1:]
        steps = 2.0**-26 * np.where(y != 0, abs(y), 1e-8 * (max(abs(y)) or 1))
        points = np.repeat(point[:, None], groups.max() + 2, axis=1)
        points[1 + np.arange(len(y)), groups] += steps
        values = field(points)
        return np.where(pattern, (values[:, groups] - values[:, -1:]) / steps, 0)

    return jacobian
