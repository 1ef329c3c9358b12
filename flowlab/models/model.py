"""A model as users see it: its points, and its loss, gradient and matrices there to any number of digits."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_DIGITS
from flowlab.codegen.functions import Traced
from flowlab.models import atlas
from flowlab.models.critical import CriticalPoint, critical_point
from flowlab.models.critical_search import search
from flowlab.models.data.samples import Choice
from flowlab.models.definition import Definition
from flowlab.models.objective import Local
from flowlab.models.points import Location, Point, PointLike, Points
from flowlab.models.user_definition import UserDefinition
from flowlab.models.user_objective import Formulas, missing
from flowlab.numbers.checks import checked_digits, choice, warn_if_rounded
from flowlab.numbers.eigenvalues import eigenvalues
from flowlab.numbers.exact import Reals
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_digits
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart, Chart


class Model:
    """A model of your own. Its functions are written with operators and NumPy's, and are differentiated.

    loss, metric: functions of the weights. A subclass may define them as methods. Either one takes the place
        of the one that the following would give.
    residuals: a function r of the weights. The loss is ½|r|², and the metric is JᵀJ, where J = ∂r/∂weights.
    output: a function of the weights and of one sample's inputs. The metric is Fisher's for the `likelihood`,
        which is "squared" or "cross_entropy", as `Network`'s loss is.
    log_density: such a function. The loss is the mean of its negative over the data. The metric is Fisher's,
        integrated over the `support`, which is a pair (low, high) and by default the whole line.
    data, target, inputs: the samples of an output or a density, as for `Network`.
    coordinates: the names of the weights.
    name: what files and messages call the model.
    """

    name = "model"
    # The weights' names. Without them, a model takes any number of weights, and calls them x1, x2, ...
    coordinates: Sequence[str] | None = None

    _own_loss: Callable[..., Any] = staticmethod(missing)
    metric: Callable[..., Any] = staticmethod(missing)
    _formulas = Formulas()

    def __init__(
        self,
        loss: Callable[[np.ndarray], Any] | None = None,
        metric: Callable[[np.ndarray], Any] | None = None,
        *,
        coordinates: Sequence[str] | None = None,
        name: str | None = None,
        residuals: Callable[[np.ndarray], Any] | None = None,
        output: Callable[[np.ndarray, Any], Any] | None = None,
        log_density: Callable[[np.ndarray, Any], Any] | None = None,
        data: Any = None,
        target: Choice = None,
        inputs: Choice = None,
        likelihood: str | None = None,
        support: Reals | None = None,
    ) -> None:
        functions = {
            "loss": loss,
            "metric": metric,
            "residuals": residuals,
            "output": output,
            "log_density": log_density,
        }
        self._formulas = Formulas.read(functions, data, target, inputs, likelihood, support)
        given = {"_own_loss": loss, "metric": metric, "coordinates": coordinates, "name": name}
        vars(self).update({key: value for key, value in given.items() if value is not None})

    def __init_subclass__(cls) -> None:
        # A subclass's `loss` is the formula. The method that evaluates it to some digits keeps the name.
        if "loss" in vars(cls):
            cls._own_loss = vars(cls)["loss"]
            del cls.loss

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _define(self) -> Definition:
        """A new one for each call, since what the functions refer to may have changed."""
        loss, metric = (None if own is missing else own for own in (self._own_loss, self.metric))
        return UserDefinition(self, dataclasses.replace(self._formulas, loss=loss, metric=metric))

    def point(self, chart: str | Chart, coordinates: Reals) -> Any:
        """The `Point` with these coordinates. An array with more axes gives many, along its last."""
        given = coordinates if isinstance(coordinates, np.ndarray) else np.array(coordinates, dtype=object)
        given, definition = np.atleast_1d(given), self._define()
        found = definition.chart(chart, definition.weights(given.shape[-1]))
        if given.shape[-1] != len(found.coordinates):
            raise InputError(
                f"the point has {given.shape[-1]} coordinates; expected {len(found.coordinates)} "
                f"in the chart {found.name!r}: {', '.join(found.coordinates[:12])}"
            )
        if given.ndim > 1:
            return Points(definition, found, tuple(np.moveaxis(given.copy(), -1, 0)), given.shape[:-1])
        if any(x is None for x in given):
            raise InputError(f"the point is {coordinates!r}; expected numbers")
        return Point(definition.location(found, list(given)))

    def loss(self, point: PointLike, digits: int | None = None) -> Any:
        return self._evaluate("loss", point, None, digits, 0)

    def gradient(
        self, point: PointLike, chart: str | Chart = "weights", digits: int | None = None
    ) -> np.ndarray:
        return self._evaluate("gradient", point, chart, digits, 1)

    def fisher(
        self, point: PointLike, chart: str | Chart = "weights", digits: int | None = None
    ) -> np.ndarray:
        """The metric, as a matrix in `chart`."""
        return self._evaluate("fisher", point, chart, digits, 2)

    def hessian(
        self, point: PointLike, chart: str | Chart = "weights", digits: int | None = None
    ) -> np.ndarray:
        return self._evaluate("hessian", point, chart, digits, 2)

    def jacobian(self, point: PointLike, chart: str | Chart, digits: int | None = None) -> np.ndarray:
        """The derivatives of the weights, by row, with respect to the chart's coordinates, by column."""
        return self._evaluate("jacobian", point, chart, digits, 2)

    def spectrum(
        self, point: PointLike, of: str = "fisher", chart: str | Chart = "weights", digits: int | None = None
    ) -> np.ndarray:
        """The eigenvalues of "fisher" or "hessian", ascending. However small, each has its own digits."""
        name = choice(of, "of", ("fisher", "hessian"))
        return self._spectrum(name, *self._located(point, chart, digits), digits)

    def critical_point(self, guess: Any, digits: int | None = None) -> CriticalPoint:
        """The zero of the gradient that Newton's method reaches from a point, or from the end of a run."""
        guess = guess.end.point if hasattr(guess, "end") else guess
        return critical_point(self._located(guess, None, digits)[0], digits)

    def critical_points(self, starts: int | Any = 200, *, seed: int = 0) -> list[CriticalPoint]:
        """Those that are reached from so many random weights, or from rows of weights, by rising loss.

        Images under a symmetry are listed once, and so is each family of degenerate points.
        """
        return search(self._define(), starts, seed)

    def cluster_chart(self, group: Sequence[int]) -> Chart:
        """The chart in which the differences of some units' input weights keep their relative digits.

        group: two or more units of one layer. Hidden units are counted from 0, on through the layers.

        The input weights of each unit but the first are replaced by their difference from the first's. In the
        first's places stand the group's mean input weights, weighted by the output weights, and the sum of
        those. For two units of a perceptron it is their overlap chart.
        """
        return self._define().cluster_chart(group)

    def blowdown_chart(self, group: Sequence[int]) -> Chart:
        """The chart in which the Fisher matrix stays regular as some units with scalar w meet.

        group: two to six units, counted from 0.

        Its coordinates are the central moments m2, m3, … of the units' w, weighted by their v, then the mean
        s and the sum r of the v, and then the other weights. A perceptron of two units has the chart
        "blowdown".
        """
        return self._define().blowdown_chart(group)

    def _spectrum(self, of: str, location: Location, chart: AtlasChart, digits: int | None) -> np.ndarray:
        matrix = location.definition.quantity_at(of, location, chart, 2)
        return to_digits(lambda: eigenvalues(matrix()), digits, location.most_bits)

    def _quantity(
        self, name: str, location: Location, chart: AtlasChart, digits: int | None, axes: int
    ) -> Any:
        return to_digits(
            location.definition.quantity_at(name, location, chart, axes), digits, location.most_bits
        )

    def _evaluate(
        self, name: str, point: Any, chart: str | Chart | None, digits: int | None, axes: int
    ) -> Any:
        if (many := self._many(point)) is not None:
            function = None if digits else self._function_of(many, name, chart)
            return many.evaluated(function, lambda one: self._evaluate(name, one, chart, digits, axes))
        is_list = isinstance(point, list | tuple) or (isinstance(point, np.ndarray) and point.ndim == 1)
        tapes = [x.tape for x in point if isinstance(x, Symbol)] if is_list else []
        if not tapes:
            return self._quantity(name, *self._located(point, chart, digits), digits, axes)
        # Within a user's metric or event the weights are symbols, and so is the result.
        x, definition = symbols(tapes[0], point), self._define()
        target, p = (
            definition.chart(chart or "weights", definition.weights(len(x))),
            definition.parameters_on(tapes[0]),
        )
        return getattr(Local(definition.objective, target, atlas.transition(None, target, x), p), name)

    def _function_of(self, points: Points, name: str, chart: str | Chart | None) -> Traced | None:
        """A quantity as a function of the coordinates that the points were given in, if that is traced."""
        definition, source = self._define(), points.given_in
        self._located(next(iter(points)), None, None)
        target = definition.chart(chart or source, source)
        if not (target.is_rational and isinstance(function := definition.function(name, target), Traced)):
            return None
        return Traced(_composed(function.program, source, target), function.parameters)

    def _many(self, given: Any) -> Points | None:
        """The points of this model, if several are given."""
        if isinstance(given, Points):
            return given if given.model == self else self.point("weights", given.in_chart(digits=MAX_DIGITS))
        if isinstance(given, list | tuple) and any(isinstance(x, Point) for x in given):
            given = [self._define().locate(x) for x in given]
            given = [to_digits(functools.partial(x.in_chart, None), MAX_DIGITS) for x in given]
        is_table = isinstance(given, list | tuple | np.ndarray) and np.asarray(given, dtype=object).ndim > 1
        return self.point("weights", given) if is_table else None

    def _located(
        self, point: PointLike, chart: str | Chart | None, digits: int | None
    ) -> tuple[Location, AtlasChart]:
        """The point, and the branch of the chart that holds it."""
        definition = self._define()
        given = definition.locate(point)
        if definition.objective.functions(len(given)):
            with precision(MASTER_BITS):
                definition.verify(given.in_chart(None))
        if digits is not None:
            warn_if_rounded((*definition.rounded_floats, *given.rounded_floats), checked_digits(digits))
        return given, given.branch(definition.chart(chart or given.chart, given.chart))


@cached
def _composed(program: Program, source: AtlasChart, target: AtlasChart) -> Program:
    return Program(
        lambda y, p: program.inline(atlas.transition(source, target, y), p),
        program.inputs,
        program.parameters,
    )


def definition_of(model: Model) -> Definition:
    if not isinstance(model, Model):
        raise InputError(f"model is {model!r}; expected a model, such as fl.Perceptron('pos')")
    return model._define()
