"""The model's and the charts' formulas on many float64 points at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flowlab.codegen.functions import Traced
from flowlab.models import atlas
from flowlab.models.model import Model, definition_of
from flowlab.models.objective import quantity
from flowlab.networks.perceptron.model import Perceptron, network_of
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import precision, to_float
from flowlab.numbers.types import FloatArray
from flowlab_charts.chart import AtlasChart

# A function of an array that has one row a point.
OnRows = Callable[[FloatArray], FloatArray]

# Past this many products of weights, NumPy has the loss of a run sooner than it could be traced.
_TRACED_PRODUCTS = 5000


def traced(model: Model, name: str, size: int) -> Traced:
    """The quantity `name` of a model, such as "loss" or "fisher", as a function of its `size` weights."""
    definition = definition_of(model)
    return Traced(quantity(definition.objective, name, definition.weights(size)), definition.parameters)


def networks(model: Model, weights: FloatArray) -> FloatArray:
    """Each row of weights, followed by the outputs that are fixed."""
    fixed = np.array((isinstance(model, Perceptron) and model.fixed_outputs) or (), dtype=float)
    return np.hstack([weights, np.broadcast_to(fixed, (len(weights), len(fixed)))])


def loss_of(model: Model, size: int, working: Arithmetic = FLOAT64) -> OnRows:
    """A function that gives the loss of each row of weights. A small model's is computed in `working`."""
    network = network_of(model) if isinstance(model, Perceptron) else None
    if (
        network
        and network.is_erf
        and (network.shape.units + len(network.teacher)) ** 2 * network.shape.inputs > _TRACED_PRODUCTS
    ):
        p = FLOAT64.pack(network.parameters)
        return lambda weights: np.array([network.objective.loss(row, p) for row in weights]).clip(0)
    loss = traced(model, "loss", size)
    evaluate = loss.kernel(FLOAT64, FLOAT64 if loss.has_loops else working).at_rows
    # A closed form may round to less than zero.
    return lambda weights: evaluate(weights)[:, 0].clip(-np.inf if loss.has_loops else 0)


def plateau_loss(model: Model) -> float:
    with precision(128):
        return float(definition_of(model).plateau_loss())


def in_chart(model: Model, chart: AtlasChart, weights: FloatArray) -> FloatArray:
    """Each row of weights in a chart, or NaN if that does not reach it."""
    source = definition_of(model).weights(weights.shape[1])
    if chart.is_weights:
        return weights
    if chart.is_user:
        with precision(128):
            rows = [to_float(atlas.convert(source, chart, row)) for row in FLOAT64.unpack(weights)]
        return np.reshape(rows, weights.shape)
    coordinates = atlas.transition_map(source, chart).kernel(FLOAT64, DOUBLE_DOUBLE).at_rows(weights)
    return np.where(np.isfinite(coordinates).all(axis=1, keepdims=True), coordinates, np.nan)
