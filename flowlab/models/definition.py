"""The model interface: all that the rest of flowlab may ask of a model."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_BITS, MAX_EXACT_ORDER, MAX_UNKNOWNS
from flowlab.codegen.functions import Traced
from flowlab.codegen.kernel import Kernel
from flowlab.models import atlas
from flowlab.models.clusters import Reflection, cluster_chart, moments_chart, parse_name, read_group
from flowlab.models.objective import Local, Objective, quantity
from flowlab.models.points import Location, Point, PointLike, Points, location_of
from flowlab.models.state import SpecialField, StateLayout
from flowlab.models.unit_sums import UnitSum
from flowlab.models.user_chart import in_atlas
from flowlab.numbers.checks import choice, exact, long_floats
from flowlab.numbers.exact import Real
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.numbers.matrices import symmetric
from flowlab.numbers.multiprecision import MASTER_BITS, precision
from flowlab.numbers.table import Table
from flowlab.numbers.types import ExactArray, FloatArray, Number, NumberArray, StoredArray, SymbolArray
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.system import Tolerance
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol, Tape
from flowlab_charts.central_moments import CentralMoments
from flowlab_charts.chart import AtlasChart, Chart, Weights
from flowlab_charts.cluster import InPlaceChart
from flowlab_charts.units import HiddenUnits

if TYPE_CHECKING:
    from flowlab.models.examples import Examples
    from flowlab.models.model import Model

# With more weights, the Hessian of a sum is computed by columns.
_MOST_TRACED_HESSIAN = 12


class Definition:
    """An objective with values for its parameters. A subclass offers its charts, special fields and ends.

    The defaults offer nothing special, and suit any model. Numbers come at the current precision.
    """

    # The floats in its input that may have been rounded before, as 8/3 is.
    rounded_floats: tuple[float, ...] = ()
    # What `end.message` says of the ends that are special to the model.
    end_messages: Mapping[Reason, str] = {}
    # For ends that `through` cannot pass, in place of `end_messages` that suggest it.
    final_messages: Mapping[Reason, str] = {}
    # The widest arithmetic in which its functions can be computed.
    most_bits = MAX_BITS
    # Whether G is known to be regular at almost all points.
    has_regular_fisher = False
    # Whether the loss has kinks at some samples, at which the rank of G changes.
    has_kinks = False
    # Whether a weight may vanish where G is singular, and so needs its digits however small it gets.
    follows_small_weights = True

    def __init__(self, model: Model, objective: Objective, parameters: Sequence[Number | Table] = ()) -> None:
        self.model, self.objective, self.parameters = model, objective, parameters

    def bits_with(self, size: int) -> int:
        """`most_bits`, for a model whose formulas depend on the number of its weights."""
        return self.most_bits

    # Charts. `like` is the chart that a point or a run was given in.

    def weights(self, size: int) -> Weights:
        """The chart of the weights. `size` counts only for a model that does not name them."""
        if not (self.model.coordinates or 1 <= size <= MAX_UNKNOWNS):
            raise InputError(f"the point has {size} coordinates; expected 1 to {MAX_UNKNOWNS}")
        return Weights(tuple(self.model.coordinates or (f"x{k + 1}" for k in range(size))))

    def charts(self, like: AtlasChart) -> dict[str, AtlasChart]:
        """The charts that a user can name, by their names in lower case."""
        return {
            like.name.lower(): like,
            "weights": like if like.is_weights else self.weights(len(like.coordinates)),
        }

    def chart(self, chart: str | Chart, like: AtlasChart) -> AtlasChart:
        """The chart of the atlas for a user's name or `Chart`."""
        if not isinstance(chart, Chart):
            charts = self.charts(like)
            if isinstance(chart, str) and chart.lower() not in charts and (named := parse_name(chart)):
                kind, group = named
                return self.cluster_chart(group) if kind == "cluster" else self.blowdown_chart(group)
            return charts[choice(chart, "chart", charts)]
        if len(chart.coordinates) != len(like.coordinates):
            raise InputError(
                f"the chart {chart.name!r} has the coordinates {tuple(chart.coordinates)}; "
                f"expected {len(like.coordinates)} names"
            )
        if isinstance(chart, InPlaceChart | CentralMoments) and chart.units != self.hidden_units:
            raise InputError(f"the chart {chart.name!r} is another model's; expected one of {self.model}")
        return chart if isinstance(chart, AtlasChart) else in_atlas(chart)

    def preferred_chart(self, like: AtlasChart) -> AtlasChart | None:
        """The default chart for measuring errors, and for integrating wherever it is well conditioned."""
        return like if like.is_optional else None

    def image_for(self, preferred: AtlasChart, start: Location) -> AtlasChart:
        """The preferred chart, or its image under a symmetry of the model if that suits `start` better."""
        return preferred

    def kept_at_zero(self, chart: AtlasChart) -> tuple[int, ...]:
        """The places of coordinates that the plain and natural flows keep at zero, if all start there."""
        return ()

    # Exchangeable units.

    @property
    def hidden_units(self) -> HiddenUnits | None:
        """Where the weights of each exchangeable unit lie, if the model has such units."""
        return None

    @property
    def has_isolated_units(self) -> bool:
        """Whether units that coincide make a singular set of a smooth loss. Linear ones do not."""
        return not self.has_kinks

    @functools.cached_property
    def unit_sum(self) -> UnitSum | None:
        """The model as a sum of smooth units with scalar w, if it is one and has no weight decay."""
        units = self.hidden_units
        return (
            self.objective.as_unit_sum(units)
            if units and all(map(units.is_scalar, range(len(units))))
            else None
        )

    @property
    def largest_input(self) -> float:
        """The largest |x| that counts in the average of a `unit_sum`."""
        return 1.0

    def reflection_of(self, point: Location) -> Reflection | None:
        """A reflection that leaves both the point and the loss exactly as they are, if there is one."""
        return None

    def units_and_group(self, group: object) -> tuple[HiddenUnits, tuple[int, ...]]:
        """The hidden units, and the checked group from a user's list of their numbers."""
        if not (units := self.hidden_units):
            raise InputError(
                f"{self.model} has no hidden units; expected a Perceptron, a Network or a Mixture"
            )
        return units, read_group(units, group)

    def cluster_chart(self, group: Sequence[int]) -> AtlasChart:
        return cluster_chart(*self.units_and_group(group))

    def blowdown_chart(self, group: Sequence[int]) -> AtlasChart:
        return moments_chart(*self.units_and_group(group))

    def as_moments(self, chart: AtlasChart) -> CentralMoments | None:
        """The chart of central moments that `chart` equals up to scale, if it is a blow-down chart."""
        return chart if isinstance(chart, CentralMoments) else None

    def held_units(self, chart: AtlasChart) -> frozenset[tuple[int, int, int]]:
        """The pairs (unit, unit, sign) whose difference `chart` already holds, so that they need no link."""
        return frozenset()

    # Points.

    def location(self, chart: AtlasChart, given: Sequence[Real | None]) -> Location:
        """The checked point with a user's coordinates. None stands for the plateau's coordinate."""
        values = [
            x if x is None else exact(x, name) for x, name in zip(given, chart.coordinates, strict=True)
        ]
        self.check(location := Location(self, chart, values, long_floats(given)))
        return location

    def check(self, location: Location) -> None:
        """Refuse a point outside the domain of its chart."""
        with precision(MASTER_BITS):
            if not atlas.contains(location.chart, location.values()):
                raise InputError(
                    f"{location} lies outside the domain of its chart; expected a point within it"
                )

    def locate(self, point: PointLike) -> Location:
        """The location in this model of a `Point` of any model, or of a list of weights."""
        if (
            type(point) is Point
            and (given := location_of(point)).definition is self
            and not given.chart.is_user
        ):
            return given
        if not isinstance(point, Point | Points):
            point = self.model.point("weights", point)
        if isinstance(point, Points):
            raise InputError(f"received {len(point)} points; expected one (fl.sweep takes many)")
        given = location_of(point)
        if not (point.model is self.model or point.model == self.model):
            with precision(MASTER_BITS):
                return self.locate(given.in_chart(None))
        if given.definition == self and not given.chart.is_user:
            return given
        return Location(self, in_atlas(given.chart), given.coordinates, given.rounded_floats)

    # The loss and its derivatives.

    def function(self, name: str, chart: AtlasChart) -> Callable[..., ExactArray]:
        """The quantity `name` of `Local`, flattened, as a function of the coordinates in `chart`."""
        size = len(chart.coordinates)
        if name in ("fisher", "hessian") and size > MAX_EXACT_ORDER:
            raise InputError(f"the {name} has order {size}; expected at most {MAX_EXACT_ORDER}")
        if name == "hessian" and self._has_large_hessian(size):
            return functools.partial(_hessian_by_columns, _gradient(self, chart))
        return _function(self, name, chart)

    def _has_large_hessian(self, size: int) -> bool:
        """Whether the Hessian is computed column by column, without tracing its entries."""
        return size > _MOST_TRACED_HESSIAN and self.bits_with(size) < MAX_BITS

    def check_fisher(self, weights: ExactArray) -> None:
        """Refuse a point at which G cannot be computed."""

    def verify(self, weights: ExactArray) -> None:
        """Raises an `InputError` if one of the user's functions is not, or is no longer, what was traced."""
        for function in self.objective.functions(len(weights)):
            function.require_unchanged()

    def generic_points(self, start: tuple[mpfr, ...]) -> tuple[tuple[mpfr, ...], ...]:
        """Points at one of which G has the rank that it has almost everywhere."""
        nudges = np.sin(np.arange(1, len(start) + 1) ** 2) / 1024
        near = [tuple(x + (x + least) * by for x, by in zip(start, nudges, strict=True)) for least in (0, 1)]
        # Nearer to zero, exponentials are less likely to make G too ill-conditioned for its rank to show.
        return *near, tuple(x / 1024 for x in near[1])

    def quantity_at(
        self, name: str, location: Location, chart: AtlasChart, axes: int
    ) -> Callable[[], ExactArray]:
        """A function that computes a quantity at the current precision, as an array with so many `axes`."""
        if name == "fisher":
            with precision(MASTER_BITS):
                self.check_fisher(location.in_chart(None))
        function, shape = self.function(name, chart), [len(location)] * axes
        return lambda: np.reshape(function(location.in_chart(chart)), shape)

    def parameters_on(self, tape: Tape) -> SymbolArray:
        """The parameters as constants of a user's function that calls the model."""
        return symbols(tape, self.parameters)

    def cancellation_in_loss(self, points: ExactArray) -> ExactArray:
        """A bound on the terms of the loss at each point. Needed only if `function` is not traced."""
        raise NotImplementedError

    # The numbers that a result may be differentiated by, or that a sweep may vary.

    @property
    def variables(self) -> Mapping[str, Sequence[mpq]]:
        """The values of the model's variable parameters, by name."""
        return {}

    def with_variable(self, name: str, values: Sequence[mpq]) -> Definition:
        """A copy with new values for one of the `variables`."""
        raise NotImplementedError

    # The plateau, which is the best smaller model.

    @property
    def has_plateau(self) -> bool:
        return False

    def plateau_loss(self) -> mpfr:
        raise InputError(f"{self.model} has no plateau; only a Perceptron has")

    def plateau_in(self, chart: AtlasChart) -> ExactArray:
        """The plateau's coordinates in `chart`, with zeros for those that it leaves open."""
        raise NotImplementedError

    # Flows.

    def origin(self, chart: AtlasChart) -> ExactArray | None:
        """A point that runs come so near that the state should be the offset from it."""
        return None

    def float_hessian(self, size: int) -> Callable[[FloatArray], FloatArray] | None:
        """H as a float64 function of the weights, if it is so large that LAPACK should factor it."""
        if not self._has_large_hessian(size):
            return None
        gradient = _gradient(self, self.weights(size))
        return lambda x: _hessian_columns(gradient, FLOAT64, x)

    def boundaries(self) -> Mapping[Reason, Callable[[SymbolArray], Symbol]]:
        """Functions of the weights that are positive within the model, by the end at their zero."""
        return {}

    def examples(self) -> Examples:
        """Where training takes its examples from."""
        raise InputError(
            f"model is {self.model!r}; expected one with data or a teacher, since training needs examples"
        )

    def special_field(self, layout: StateLayout, tolerance: Tolerance) -> SpecialField | None:
        """A form of the plain flow's field that does not cancel, if the model has one in this layout."""
        return None

    def name_end(self, near: ExactArray, far: ExactArray, power: Callable[..., NumberArray]) -> Ending | None:
        """The end that the weights are approaching, from their values near a singularity and further off.

        power(a, b) is the exponent of t* − t of a quantity that is a at the one and b at the other.
        """
        return None


@cached
def _function(definition: Definition, name: str, chart: AtlasChart) -> Traced:
    return Traced(quantity(definition.objective, name, chart), definition.parameters)


@cached
def _gradient(definition: Definition, chart: AtlasChart) -> Traced:
    """The gradient as a function of the time and the coordinates, which is the form that has a tangent."""
    return Traced(_gradient_program(definition.objective, chart), definition.parameters)


@cached
def _gradient_program(objective: Objective, chart: AtlasChart) -> Program:
    size = len(chart.coordinates)
    return Program(lambda x, p: Local(objective, chart, x[1:], p).gradient, 1 + size, objective.parameters)


@functools.lru_cache(maxsize=16)
def _tangent(gradient: Traced, arithmetic: Arithmetic, thread: int) -> Kernel:
    """The kernel of the gradient's directional derivative. Each thread has a separate one."""
    return gradient.kernel(arithmetic, arithmetic, tangent=True)


def _hessian_columns(gradient: Traced, arithmetic: Arithmetic, y: StoredArray) -> StoredArray:
    points = np.repeat(np.concatenate([y[:1], y])[:, None], len(y), axis=1)
    kernel = _tangent(gradient, arithmetic, threading.get_ident())
    return kernel(np.vstack([points, arithmetic.converted(np.eye(len(y)))]))


def _hessian_by_columns(gradient: Traced, y: ExactArray) -> ExactArray:
    arithmetic = Arithmetic.holding(min(max(gmpy2.get_context().precision, 128), gradient.most_bits))
    return symmetric(
        arithmetic.unpack(_hessian_columns(gradient, arithmetic, arithmetic.narrow([*y])))
    ).ravel()
