"""A perceptron's quantities at a point, from arrays of mpfr numbers. Nothing is traced."""

from __future__ import annotations

import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_EXACT_ORDER, MAX_FLOAT_ORDER
from flowlab.networks.perceptron.erf.objective import ErfObjective
from flowlab.numbers.matrices import symmetric
from flowlab.numbers.types import ExactArray
from flowlab_charts import Overlap
from flowlab_charts.chart import AtlasChart


def check_order(order: int, digits: int | None, what: str) -> None:
    """Refuse a matrix that is too large to compute to these digits."""
    if order > (MAX_FLOAT_ORDER if digits is None else MAX_EXACT_ORDER):
        raise InputError(
            f"{what} has order {order}; expected at most {MAX_FLOAT_ORDER}, or {MAX_EXACT_ORDER} with digits"
        )


def evaluate(
    objective: ErfObjective, name: str, chart: AtlasChart, y: ExactArray, p: ExactArray
) -> ExactArray:
    """The "loss", "gradient", "fisher", "hessian" or "jacobian" at y, as a flat array.

    The chart is the weights or an overlap chart. Except for the Hessian, it may also be a cluster's.
    """
    if name == "jacobian":
        return (_jacobian(chart, y) + 0 * y[0]).ravel()
    x = chart.to_weights(y)
    found = getattr(objective, name)(x, p)
    if name == "loss" or chart.is_weights:
        return np.ravel(found)
    J = _jacobian(chart, y)
    if name == "gradient":
        return _times(found, J)
    found = _times(_times(found, J).T, J)
    if name == "hessian" and isinstance(chart, Overlap) and chart.shape.fixed_outputs is None:
        # The weights are linear in z, and in all the other coordinates together.
        z = chart.shape.inputs
        bend = _times(
            objective.gradient(x, p), _jacobian(chart, y + (np.arange(len(y)) == z).astype(object)) - J
        )
        found[z] += bend
        found[:, z] += bend
    return symmetric(found).ravel()


def _jacobian(chart: AtlasChart, y: ExactArray) -> ExactArray:
    J = chart.jacobian(y)
    assert J is not None
    return J


def _times(rows: ExactArray, sparse: ExactArray) -> ExactArray:
    """`rows @ sparse`, without the products by zero."""
    product = rows * 0
    for i, j in zip(*np.nonzero(sparse), strict=True):
        product[..., j] += rows[..., i] * sparse[i, j]
    return product
