"""The model's and the charts' formulas on many float64 points at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flowlab.codegen.functions import Traced
from flowlab.models import atlas
from flowlab.models.objective import quantity
from flowlab.networks.perceptron.model import Perceptron, network_of
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import precision, to_float
from flowlab_charts.chart import AtlasChart, Weights

OnRows = Callable[[np.ndarray], np.ndarray]

# Past this many products of weights, NumPy has the loss of a run sooner than it could be traced.
_TRACED_PRODUCTS = 5000


def weights_chart(model: Perceptron) -> Weights:
    return network_of(model).weights(0)


def traced(model: Perceptron, name: str) -> Traced:
    return Traced(
        quantity(network_of(model).objective, name, weights_chart(model)), network_of(model).parameters
    )


def networks(model: Perceptron, weights: np.ndarray) -> np.ndarray:
    """Each row of weights, followed by the outputs that are fixed."""
    fixed = np.array(model.fixed_outputs or (), dtype=float)
    return np.hstack([weights, np.broadcast_to(fixed, (len(weights), len(fixed)))])


def teacher(model: Perceptron) -> np.ndarray:
    """Its w and then its v. It is empty for a model with data."""
    units = network_of(model).teacher
    return np.array([*(x for _, w in units for x in w), *(v for v, _ in units)], dtype=float)


def loss_of(model: Perceptron, working: Arithmetic = FLOAT64) -> OnRows:
    """The loss of each row of weights. A small model's is computed in the arithmetic `working`."""
    network = network_of(model)
    if network.is_erf and (model.units + len(network.teacher)) ** 2 * model.inputs > _TRACED_PRODUCTS:
        p = FLOAT64.pack(network.parameters)
        return lambda weights: np.array([network.objective.loss(row, p) for row in weights]).clip(0)
    loss = traced(model, "loss")
    evaluate = loss.kernel(FLOAT64, FLOAT64 if loss.has_sums else working).at_rows
    return lambda weights: evaluate(weights)[:, 0].clip(0)


def in_chart(model: Perceptron, chart: AtlasChart, weights: np.ndarray) -> np.ndarray:
    """Each row of weights in a chart, or NaN if that does not reach it."""
    source = weights_chart(model)
    if chart.is_weights:
        return weights
    if chart.is_user:
        with precision(128):
            rows = [to_float(atlas.convert(source, chart, row)) for row in FLOAT64.unpack(weights)]
        return np.reshape(rows, weights.shape)
    table = atlas.transition_map(source, chart).kernel(FLOAT64, DOUBLE_DOUBLE).at_rows(weights)
    return np.where(np.isfinite(table).all(axis=1, keepdims=True), table, np.nan)
