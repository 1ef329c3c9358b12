"""A model's formulas, apart from its numbers, and the same quantities in any chart."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab.codegen.user_functions import UserFunction
from flowlab.models import atlas
from flowlab.numbers.matrices import symmetric
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import jacobian, symbols
from flowlab.tracing.program import Program
from flowlab_charts.chart import AtlasChart


class Objective:
    """Formulas of the weights x and of parameters p. Models that differ only in p share machine code."""

    parameters = 0
    is_user = False

    def functions(self, size: int) -> list[UserFunction]:
        """The user's functions that it is made of."""
        return []

    def loss(self, x: np.ndarray, p: np.ndarray) -> Any:
        raise NotImplementedError

    def fisher(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def gradient(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return jacobian(lambda point: self.loss(point, p), x)

    def hessian(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return symmetric(jacobian(lambda point: self.gradient(point, p), x))

    def loss_in(self, chart: AtlasChart, y: np.ndarray, p: np.ndarray) -> Any:
        return self.loss(atlas.transition(chart, None, y), p)


class UserObjective(Objective):
    is_user = True

    def __init__(self, loss: Callable[[np.ndarray], Any], metric: Callable[[np.ndarray], Any]) -> None:
        self._given = loss, metric
        self._by_size: dict[int, list[UserFunction]] = {}

    def functions(self, size: int) -> list[UserFunction]:
        loss = UserFunction(self._given[0], "the model's loss", size, ())
        metric = UserFunction(self._given[1], "the model's metric", size, (size, size))
        return self._by_size.setdefault(size, [loss, metric])

    def loss(self, x: np.ndarray, p: np.ndarray) -> Any:
        return self.functions(len(x))[0].inline(x)[()]

    def fisher(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return self.functions(len(x))[1].inline(x)


def least_squares(residuals: Callable[[np.ndarray], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A loss and Gauss and Newton's metric, as a user would write them."""

    def loss(x: np.ndarray) -> Any:
        r = np.ravel(residuals(x))
        return r @ r / 2

    def metric(x: np.ndarray) -> np.ndarray:
        J = jacobian(lambda moved: np.ravel(residuals(moved.view(type(x)))), x)
        return J.T @ J

    return loss, metric


@dataclass(frozen=True, eq=False)
class Local:
    """The loss and its derivatives at the point y of a chart, taken in that chart."""

    objective: Objective
    chart: AtlasChart
    y: np.ndarray
    p: np.ndarray
    # Within a flow, the time.
    t: Any = None

    def moved(self, y: np.ndarray) -> Local:
        return Local(self.objective, self.chart, y, self.p, self.t)

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        return atlas.transition(self.chart, None, self.y)

    @functools.cached_property
    def jacobian(self) -> np.ndarray:
        return atlas.weights_by(self.chart, self.y)

    @property
    def loss(self) -> Any:
        return self.objective.loss_in(self.chart, self.y, self.p)

    @property
    def gradient(self) -> np.ndarray:
        gradient = self.objective.gradient(self._weights, self.p)
        return gradient if self.chart.is_weights else gradient @ self.jacobian

    @property
    def fisher(self) -> np.ndarray:
        G = self.objective.fisher(self._weights, self.p)
        return symbols(
            self.y[0].tape, symmetric(G if self.chart.is_weights else self.jacobian.T @ G @ self.jacobian)
        )

    @property
    def hessian(self) -> np.ndarray:
        if self.chart.is_weights:
            return symbols(self.y[0].tape, self.objective.hessian(self.y, self.p))
        return symmetric(jacobian(lambda y: self.moved(y).gradient, self.y))


@cached
def quantity(objective: Objective, name: str, chart: AtlasChart) -> Program:
    """One of `Local`'s quantities as a function of the chart's coordinates."""
    size = len(chart.coordinates)
    return Program(lambda y, p: getattr(Local(objective, chart, y, p), name), size, objective.parameters)
