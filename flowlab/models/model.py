"""What every model offers: its points, and its loss, gradient and matrices there to any number of digits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowlab.arithmetic.checks import checked_digits, choice, exact, long_floats, warn_if_rounded
from flowlab.arithmetic.eigenvalues import eigenvalues
from flowlab.arithmetic.exact import Irrational
from flowlab.arithmetic.multiprecision import MASTER_BITS, precision, to_digits
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_UNKNOWNS
from flowlab.codegen.functions import Traced
from flowlab.geometry import atlas
from flowlab.geometry.objective import Local, Objective, UserObjective, quantity
from flowlab.models.points import Point, Points
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.tape import Symbol
from flowlab_charts import Chart, Weights


def _missing(x: Any) -> Any:
    raise NotImplementedError


class Model:
    """A loss and a metric, as functions of the weights. Give them by keyword, or define them in a subclass.

    Both are written with operators and NumPy's functions. The gradient and the Hessian are derived.
    """

    name = "model"
    # The weights' names. Without them, a model takes any number of weights, and calls them x1, x2, ...
    coordinates: Sequence[str] | None = None

    _own_loss: Callable[..., Any] = staticmethod(_missing)
    metric: Callable[..., Any] = staticmethod(_missing)
    _parameters: Sequence[Any] = ()
    _rounded_floats: tuple[float, ...] = ()
    # Only a perceptron has these.
    _shape: Any = None
    _best_if_any: Any = None

    def __init__(
        self,
        loss: Callable[[np.ndarray], Any] | None = None,
        metric: Callable[[np.ndarray], Any] | None = None,
        *,
        coordinates: Sequence[str] | None = None,
        name: str | None = None,
    ) -> None:
        for what, function in (("loss", loss), ("metric", metric)):
            if not (function is None or callable(function)):
                raise InputError(f"{what} is {function!r}; expected a function of the weights")
        given = {"_own_loss": loss, "metric": metric, "coordinates": coordinates, "name": name}
        vars(self).update({key: value for key, value in given.items() if value is not None})

    def __init_subclass__(cls) -> None:
        # A subclass's `loss` is the formula. The method that evaluates it to some digits keeps the name.
        if "loss" in vars(cls):
            cls._own_loss = vars(cls)["loss"]
            del cls.loss

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def point(self, chart: str | Chart, coordinates: Any) -> Any:
        """The point with these coordinates. An array with more axes gives many, along its last."""
        given = coordinates if isinstance(coordinates, np.ndarray) else np.array(coordinates, dtype=object)
        given = np.atleast_1d(given)
        found = self._chart(chart, Weights(tuple(self.coordinates or _numbered(given.shape[-1]))))
        if given.shape[-1] != len(found.coordinates):
            raise InputError(
                f"the point has {given.shape[-1]} coordinates; expected {len(found.coordinates)} "
                f"in the chart {found.name!r}: {', '.join(found.coordinates[:12])}"
            )
        if given.ndim > 1:
            return Points(self, found, tuple(np.moveaxis(given.copy(), -1, 0)), given.shape[:-1])
        if any(x is None for x in given):
            raise InputError(f"the point is {coordinates!r}; expected numbers")
        return self._point(found, list(given))

    def loss(self, point: Any, digits: int | None = None) -> Any:
        return self._evaluate("loss", point, None, digits, 0)

    def gradient(self, point: Any, chart: str | Chart = "weights", digits: int | None = None) -> np.ndarray:
        return self._evaluate("gradient", point, chart, digits, 1)

    def fisher(self, point: Any, chart: str | Chart = "weights", digits: int | None = None) -> np.ndarray:
        """The metric, as a matrix in `chart`."""
        return self._evaluate("fisher", point, chart, digits, 2)

    def hessian(self, point: Any, chart: str | Chart = "weights", digits: int | None = None) -> np.ndarray:
        return self._evaluate("hessian", point, chart, digits, 2)

    def jacobian(self, point: Any, chart: str | Chart, digits: int | None = None) -> np.ndarray:
        """The derivatives of the weights, by row, with respect to the chart's coordinates, by column."""
        return self._evaluate("jacobian", point, chart, digits, 2)

    def spectrum(
        self, point: Any, of: str = "fisher", chart: str | Chart = "weights", digits: int | None = None
    ) -> np.ndarray:
        """The eigenvalues of "fisher" or "hessian", ascending. However small, each has its own digits."""
        name = choice(of, "of", ("fisher", "hessian"))
        return self._spectrum(name, *self._located(point, chart, digits), digits)

    def _spectrum(self, of: str, point: Point, chart: Chart, digits: int | None) -> np.ndarray:
        matrix = self._computing(of, point, chart, 2)
        return to_digits(lambda: eigenvalues(matrix()), digits)

    def _evaluate(self, name: str, point: Any, chart: Any, digits: int | None, axes: int) -> Any:
        if not holds_symbols(point):
            return to_digits(self._computing(name, *self._located(point, chart, digits), axes), digits)
        symbol = next(x for x in point if isinstance(x, Symbol))
        # Within a user's metric or event the weights are symbols, and so is the result.
        x = symbols(symbol.tape, point)
        weights = Weights(tuple(self.coordinates or _numbered(len(x))))
        target = self._chart(chart or weights, weights)
        p = [1 / (2 * symbol.like(1).arctan()) if isinstance(p, Irrational) else p for p in self._parameters]
        return getattr(
            Local(self._objective, target, atlas.transition(None, target, x), symbols(symbol.tape, p)), name
        )

    def _located(self, point: Any, chart: Any, digits: int | None) -> tuple[Point, Chart]:
        """The point, and the branch of the chart that holds it."""
        given = self._as_point(point)
        if digits is not None:
            warn_if_rounded((*self._rounded_floats, *given._rounded_floats), checked_digits(digits))
        return given, given._branch(self._chart(chart or given._chart, given._chart))

    def _computing(self, name: str, point: Point, chart: Chart, axes: int) -> Callable[[], Any]:
        function, shape = self._function(name, chart), [len(point)] * axes
        return lambda: np.reshape(function(atlas.convert(point._chart, chart, point._values())), shape)

    def _function(self, name: str, chart: Chart) -> Callable[[Any], Any]:
        """A quantity's entries from the coordinates, at the current precision."""
        return Traced(quantity(self._objective, name, chart), self._parameters)

    @property
    def _objective(self) -> Objective:
        return UserObjective(self._own_loss, self.metric)

    def _charts(self, like: Chart) -> dict[str, Chart]:
        """The charts that have names, for a point or a run that was given in `like`."""
        if isinstance(like, Weights):
            return {"weights": like}
        weights = Weights(tuple(self.coordinates or _numbered(len(like.coordinates))))
        return {like.name.lower(): like, "weights": weights}

    def _chart(self, chart: str | Chart, like: Chart) -> Chart:
        if not isinstance(chart, Chart):
            charts = self._charts(like)
            return charts[choice(chart, "chart", charts)]
        if len(chart.coordinates) != len(like.coordinates):
            raise InputError(
                f"the chart {chart.name!r} has the coordinates {tuple(chart.coordinates)}; "
                f"expected {len(like.coordinates)} names"
            )
        return chart

    def _point(self, chart: Chart, given: Sequence[Any]) -> Point:
        pairs = zip(given, chart.coordinates, strict=True)
        point = Point(
            self, chart, [x if x is None else exact(x, name) for x, name in pairs], long_floats(given)
        )
        self._check(point)
        return point

    def _check(self, point: Point) -> None:
        with precision(MASTER_BITS):
            if not atlas.contains(point._chart, point._values()):
                raise InputError(f"{point} lies outside the domain of its chart; expected a point within it")

    def _as_point(self, point: Any) -> Point:
        """A point of this model, from one of any model or from a list of weights."""
        if not isinstance(point, Point | Points):
            point = self.point("weights", point)
        if isinstance(point, Points):
            raise InputError(f"received {len(point)} points; expected one (fl.sweep takes many)")
        if point.model is self or point.model == self:
            return point
        with precision(MASTER_BITS):
            return self.point("weights", atlas.convert(point._chart, None, point._values()))

    def _is_singular(self, point: Point) -> bool:
        """Whether the point is known to lie where the metric is singular."""
        return False

    def _plateau_in(self, chart: Chart) -> Sequence[Any]:
        """The plateau's coordinates, at the current precision, and zeros for those that it leaves open."""
        raise NotImplementedError

    def _plateau_loss(self) -> Any:
        raise InputError(f"{self} has no plateau; only a Perceptron has")


def holds_symbols(point: Any) -> bool:
    is_array = isinstance(point, list | tuple) or (isinstance(point, np.ndarray) and point.ndim == 1)
    return is_array and any(isinstance(x, Symbol) for x in point)


def _numbered(count: int) -> list[str]:
    if not 1 <= count <= MAX_UNKNOWNS:
        raise InputError(f"the point has {count} coordinates; expected 1 to {MAX_UNKNOWNS}")
    return [f"x{k + 1}" for k in range(count)]
