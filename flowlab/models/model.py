"""A model as users see it: its points, and its loss, gradient and matrices there to any number of digits."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from flowlab.base import progress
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
from flowlab.models.user_objective import Formulas
from flowlab.numbers.checks import checked_digits, choice, warn_if_rounded
from flowlab.numbers.eigenvalues import eigenvalues
from flowlab.numbers.exact import Reals
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_digits
from flowlab.numbers.types import NumberArray
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart, Chart


class Model:
    """A model of your own: a loss, and a metric for the natural flow.

    The functions are written with operators and NumPy's functions, and are differentiated and compiled. Give
    `loss` and `metric`, or one of `residuals`, `output` and `log_density`, from which both follow. A subclass
    may define `loss`, `metric`, `coordinates` and `name` in its body.

    Parameters
    ----------
    loss : callable, optional
        loss(weights) gives a number. It takes the place of a derived loss.
    metric : callable, optional
        metric(weights) gives a symmetric matrix of shape (n, n). It takes the place of a derived metric.
    coordinates : sequence of str, optional
        The names of the weights. By default the model takes any number of them, and calls them x1, x2, ...
    name : str, default "model"
        What files and messages call the model.
    residuals : callable, optional
        r(weights) gives a vector. The loss is ½|r|², and the metric is JᵀJ, where J = ∂r/∂weights.
    output : callable, optional
        output(weights, x) gives the outputs for one sample's inputs. The loss and Fisher's metric follow from
        the `likelihood`.
    log_density : callable, optional
        log_density(weights, x) gives ln p at one sample. The loss is the mean of −ln p over the data. The
        metric is Fisher's, integrated over the `support`.
    data : (x, y), array of rows, data frame, mapping of columns or path, optional
        The samples of an `output` or a `log_density`.
    target, inputs : str, int or a list of them, optional
        Columns of the data, by name or by index from 0. By default the last is an output's target, and all
        the others are inputs.
    likelihood : {"squared", "cross_entropy"}, default "squared"
        How an `output` is compared with its target, as for the `loss` of a `Network`.
    support : (low, high), optional
        The interval of a `log_density`. By default it is the whole line.

    Examples
    --------
    The natural flow of linear residuals takes them to zero as exp(−t):

    >>> model = fl.Model(residuals=lambda w: [w[0] - 1, 2 * w[1]])
    >>> fl.integrate(model, "natural", [0, 1], t_end=1).y[-1].round(6).tolist()
    [0.632121, 0.367879]
    """

    name = "model"
    # The weights' names. Without them, a model takes any number of weights, and calls them x1, x2, ...
    coordinates: Sequence[str] | None = None

    _formulas = Formulas()

    def __init__(
        self,
        loss: Callable[[NumberArray], object] | None = None,
        metric: Callable[[NumberArray], object] | None = None,
        *,
        coordinates: Sequence[str] | None = None,
        name: str | None = None,
        residuals: Callable[[NumberArray], object] | None = None,
        output: Callable[[NumberArray, object], object] | None = None,
        log_density: Callable[[NumberArray, object], object] | None = None,
        data: object = None,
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
        given = {"loss": loss, "metric": metric, "coordinates": coordinates, "name": name}
        vars(self).update({key: value for key, value in given.items() if value is not None})

    def __getattribute__(self, name: str) -> object:
        # `loss` has two documented meanings. Users give the formula loss(weights) under that name, and call
        # loss(point, digits) on every model. So the attribute is always the second, and `_formula` finds the
        # first. A subclass stays as it was written, so super().loss(weights) is its parent's formula.
        return MethodType(Model.loss, self) if name == "loss" else super().__getattribute__(name)

    def _formula(self, name: str) -> Callable[..., object] | None:
        """The "loss" or the "metric" that was given by keyword or defined in a subclass, if one was."""
        found = super().__getattribute__(name)
        return None if found == MethodType(getattr(Model, name), self) else found

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _define(self) -> Definition:
        """The model's `Definition`. It is new for each call, since what the functions refer to may change."""
        loss, metric = self._formula("loss"), self._formula("metric")
        return UserDefinition(self, dataclasses.replace(self._formulas, loss=loss, metric=metric))

    def metric(self, x: NumberArray) -> object:
        """The formula of the metric, as it was given by keyword or defined in a subclass.

        To evaluate the metric of any model, use `fisher`.

        Parameters
        ----------
        x : ndarray, shape (n,)
            The weights. flowlab passes symbols, to trace the formula.

        Returns
        -------
        array_like, shape (n, n)
            A symmetric matrix.

        Raises
        ------
        NotImplementedError
            If the model was given no such formula.

        Examples
        --------
        >>> class Coin(fl.Model):
        ...     def loss(self, p):
        ...         return -0.7 * np.log(p[0]) - 0.3 * np.log(1 - p[0])
        ...
        ...     def metric(self, p):
        ...         return [[1 / (p[0] * (1 - p[0]))]]
        >>> Coin().fisher([0.5]).tolist()
        [[4.0]]
        """
        raise NotImplementedError

    def point(self, chart: str | Chart, coordinates: Reals) -> Any:
        """The point with these coordinates in a chart.

        Parameters
        ----------
        chart : str or Chart
            The chart, or its name.
        coordinates : array_like, shape (n,) or (..., n)
            They are held exactly. A float means the decimal that it prints as.

        Returns
        -------
        Point, or a sequence of them
            An array with more than one axis gives a point for each vector along its last.

        Raises
        ------
        InputError
            If the point has the wrong size, or lies outside the chart's domain.

        Examples
        --------
        >>> fl.Perceptron("pos").point("weights", [1, 2, 3, 4])
        Point(weights: w1=1, w2=2, v1=3, v2=4)
        """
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
        """The loss L at a point.

        Parameters
        ----------
        point : Point or array_like, shape (n,) or (..., n)
            A point or its weights, or many of them.
        digits : int, optional
            Give mpmath numbers with so many correct digits, from 3 to 100. By default the result is float64.

        Returns
        -------
        float, mpf or ndarray
            The loss, or an array with that of each point.

        Examples
        --------
        >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 + 3 * w[1] ** 2)
        >>> float(bowl.loss([1, 2]))
        13.0
        """
        return self._evaluate("loss", point, None, digits, 0)

    def gradient(
        self, point: PointLike, chart: str | Chart = "weights", digits: int | None = None
    ) -> NumberArray:
        """The gradient ∇L at a point.

        Parameters
        ----------
        point : Point or array_like, shape (n,) or (..., n)
            A point or its weights, or many of them.
        chart : str or Chart, default "weights"
            The chart in whose coordinates the derivatives are taken.
        digits : int, optional
            Give mpmath numbers with so many correct digits, from 3 to 100. By default the result is float64.

        Returns
        -------
        ndarray, shape (n,) or (..., n)

        Examples
        --------
        >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 + 3 * w[1] ** 2)
        >>> bowl.gradient([1, 2]).tolist()
        [2.0, 12.0]
        """
        return self._evaluate("gradient", point, chart, digits, 1)

    def fisher(
        self, point: PointLike, chart: str | Chart = "weights", digits: int | None = None
    ) -> NumberArray:
        """The Fisher matrix G, which is the model's metric, at a point.

        Parameters
        ----------
        point : Point or array_like, shape (n,)
            A point, or its weights.
        chart : str or Chart, default "weights"
            The chart in whose coordinates the matrix is taken.
        digits : int, optional
            Give mpmath numbers with so many correct digits, from 3 to 100. By default the result is float64.

        Returns
        -------
        ndarray, shape (n, n)

        Examples
        --------
        >>> model = fl.Model(residuals=lambda w: [w[0] - 1, 2 * w[1]])
        >>> model.fisher([0, 1]).tolist()
        [[1.0, 0.0], [0.0, 4.0]]
        """
        return self._evaluate("fisher", point, chart, digits, 2)

    def hessian(
        self, point: PointLike, chart: str | Chart = "weights", digits: int | None = None
    ) -> NumberArray:
        """The Hessian H of the loss at a point.

        Parameters
        ----------
        point : Point or array_like, shape (n,)
            A point, or its weights.
        chart : str or Chart, default "weights"
            The chart in whose coordinates the derivatives are taken.
        digits : int, optional
            Give mpmath numbers with so many correct digits, from 3 to 100. By default the result is float64.

        Returns
        -------
        ndarray, shape (n, n)

        Examples
        --------
        >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 + 3 * w[1] ** 2)
        >>> bowl.hessian([1, 2]).tolist()
        [[2.0, 0.0], [0.0, 6.0]]
        """
        return self._evaluate("hessian", point, chart, digits, 2)

    def jacobian(self, point: PointLike, chart: str | Chart, digits: int | None = None) -> NumberArray:
        """The derivatives of the weights by a chart's coordinates, at a point.

        Parameters
        ----------
        point : Point or array_like, shape (n,)
            A point, or its weights.
        chart : str or Chart
            The chart, or its name.
        digits : int, optional
            Give mpmath numbers with so many correct digits, from 3 to 100. By default the result is float64.

        Returns
        -------
        ndarray, shape (n, n)
            A row for each weight, and a column for each coordinate.

        Examples
        --------
        >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 + 3 * w[1] ** 2)
        >>> logs = fl.Chart("logs", ["a", "b"], to_weights=np.exp, from_weights=np.log)
        >>> bowl.jacobian([1, 2], logs).tolist()
        [[1.0, 0.0], [0.0, 2.0]]
        """
        return self._evaluate("jacobian", point, chart, digits, 2)

    @progress.if_slow("finding the eigenvalues")
    def spectrum(
        self, point: PointLike, of: str = "fisher", chart: str | Chart = "weights", digits: int | None = None
    ) -> NumberArray:
        """The eigenvalues of the Fisher matrix or of the Hessian at a point.

        Parameters
        ----------
        point : Point or array_like, shape (n,)
            A point, or its weights.
        of : {"fisher", "hessian"}, default "fisher"
            The matrix.
        chart : str or Chart, default "weights"
            The chart in whose coordinates the matrix is taken.
        digits : int, optional
            Give mpmath numbers with so many correct digits, from 3 to 100. By default the result is float64.

        Returns
        -------
        ndarray, shape (n,)
            The eigenvalues, ascending. Each has its full relative accuracy, however small it is.

        Examples
        --------
        >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 + 3 * w[1] ** 2)
        >>> bowl.spectrum([1, 2], of="hessian").tolist()
        [2.0, 6.0]
        """
        name = choice(of, "of", ("fisher", "hessian"))
        return self._spectrum(name, *self._located(point, chart, digits), digits)

    def critical_point(self, guess: Any, digits: int | None = None) -> CriticalPoint:
        """The zero of the gradient that Newton's method reaches from a guess.

        Parameters
        ----------
        guess : Point, array_like of shape (n,) or Trajectory
            A point, its weights, or a run whose end is taken.
        digits : int, optional
            Give mpmath numbers with so many correct digits, from 3 to 100. By default the result is float64.

        Returns
        -------
        CriticalPoint
            It has the `point`, its `loss`, and the Hessian's `eigenvalues`, `index` and `nullity`.

        Raises
        ------
        AccuracyError
            If the iteration does not converge, or the point is too degenerate for these digits.

        Examples
        --------
        >>> well = fl.Model(loss=lambda w: (w[0] ** 2 - 1) ** 2, coordinates=["x"])
        >>> found = well.critical_point([0.9])
        >>> found.point, found.eigenvalues.tolist()
        (Point(weights: x=1), [8.0])
        """
        guess = guess.end.point if hasattr(guess, "end") else guess
        return critical_point(self._located(guess, None, digits)[0], digits)

    @progress.if_slow("searching for critical points")
    def critical_points(self, starts: int | Reals = 200, *, seed: int = 0) -> list[CriticalPoint]:
        """Search for critical points from many starts. It may miss some.

        Images under a symmetry are listed once, and so is each family of degenerate points.

        Parameters
        ----------
        starts : int or array_like of shape (k, n), default 200
            The number of random starts, or rows of weights. The model may have up to 30 weights.
        seed : int, default 0
            The seed of the random starts.

        Returns
        -------
        list of CriticalPoint
            In the order of rising loss. See `critical_point`.

        Examples
        --------
        The two minima at ±1 are images of each other:

        >>> well = fl.Model(loss=lambda w: (w[0] ** 2 - 1) ** 2, coordinates=["x"])
        >>> [(float(found.loss), found.index) for found in well.critical_points(starts=10)]
        [(0.0, 0), (1.0, 1)]
        """
        return search(self._define(), starts, seed)

    def cluster_chart(self, group: Sequence[int]) -> Chart:
        """The chart in which the differences of some units' input weights keep their relative digits.

        The input weights of each unit but the first are replaced by their difference from the first's. In the
        first's places stand the group's mean input weights, weighted by the output weights, and the sum of
        those. For two units of a perceptron it is their overlap chart.

        Parameters
        ----------
        group : sequence of int
            Two or more units of one layer. Hidden units are counted from 0, on through the layers.

        Returns
        -------
        Chart

        Raises
        ------
        InputError
            If the model has no such units.

        Examples
        --------
        >>> model = fl.Perceptron("pos", units=3)
        >>> chart = model.cluster_chart([0, 1, 2])
        >>> model.point("weights", [1, 2, 6, 1, 1, 1]).in_chart(chart)[:3].tolist()
        [3.0, 1.0, 5.0]
        """
        return self._define().cluster_chart(group)

    def blowdown_chart(self, group: Sequence[int]) -> Chart:
        """The chart in which the Fisher matrix stays regular as some units with scalar w meet.

        Its coordinates are the central moments m2, m3, … of the units' w, weighted by their v, then the mean
        s and the sum r of the v, and then the other weights. A perceptron of two units has the chart
        "blowdown".

        Parameters
        ----------
        group : sequence of int
            Two to six units, counted from 0.

        Returns
        -------
        Chart

        Raises
        ------
        InputError
            Unless each unit has one input weight, no bias, and one output weight that learns.

        Examples
        --------
        >>> fl.Perceptron("pos", units=3).blowdown_chart([0, 1, 2]).coordinates
        ('m2', 'm3', 'm4', 'm5', 's', 'r')
        """
        return self._define().blowdown_chart(group)

    def _spectrum(self, of: str, location: Location, chart: AtlasChart, digits: int | None) -> NumberArray:
        matrix = location.definition.quantity_at(of, location, chart, 2)
        return to_digits(lambda: eigenvalues(matrix()), digits, location.most_bits)

    @progress.if_slow("evaluating the model")
    def _quantity(
        self, name: str, location: Location, chart: AtlasChart, digits: int | None, axes: int
    ) -> NumberArray:
        """A quantity of `Local` at one point, as an array with so many `axes`."""
        return to_digits(
            location.definition.quantity_at(name, location, chart, axes), digits, location.most_bits
        )

    def _evaluate(
        self, name: str, point: PointLike | Points, chart: str | Chart | None, digits: int | None, axes: int
    ) -> NumberArray:
        """A quantity of `Local` at one point, at many, or at the symbols of a trace."""
        if (many := self._many(point)) is not None:
            function = None if digits else self._function_of(many, name, chart)
            return many.evaluated(function, lambda one: self._evaluate(name, one, chart, digits, axes))
        assert not isinstance(point, Points)
        tapes = []
        if isinstance(point, list | tuple) or (isinstance(point, np.ndarray) and point.ndim == 1):
            tapes = [x.tape for x in point if isinstance(x, Symbol)]
        if not tapes:
            return self._quantity(name, *self._located(point, chart, digits), digits, axes)
        # Within a user's metric or event the weights are symbols, and so is the result.
        x, definition = symbols(tapes[0], point), self._define()
        target = definition.chart(chart or "weights", definition.weights(len(x)))
        p = definition.parameters_on(tapes[0])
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
        is_many = isinstance(given, list | tuple | np.ndarray) and np.asarray(given, dtype=object).ndim > 1
        return self.point("weights", given) if is_many else None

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
    """The `Definition` behind a model. Raises an `InputError` for anything else."""
    if not isinstance(model, Model):
        raise InputError(f"model is {model!r}; expected a model, such as fl.Perceptron('pos')")
    return model._define()
