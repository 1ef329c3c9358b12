"""A mixture of unit normals on a line."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_COMPONENTS, MAX_MIXTURE_SPREAD, most_bits_of_sum
from flowlab.codegen.user_functions import UserFunction
from flowlab.models.averages import DataAverage, Sample, error_exponent, limited, rough
from flowlab.models.clusters import ROUNDED_SUM, Reflection, read_offsets
from flowlab.models.data.samples import Choice, Data, as_data
from flowlab.models.definition import Definition
from flowlab.models.examples import Examples
from flowlab.models.likelihoods import Divergence, LogDensity
from flowlab.models.model import Model
from flowlab.models.points import Location, Point
from flowlab.models.sampled import DensityObjective, SampledObjective
from flowlab.models.unit_sums import Tangents, Unit, UnitSum
from flowlab.numbers import checks
from flowlab.numbers.exact import PlainNumber, Real, Reals, plainest
from flowlab.numbers.multiprecision import MASTER_BITS, precision
from flowlab.numbers.types import Exact, ExactArray, FloatArray, Number, NumberArray, SymbolArray
from flowlab.solver.ends import Ending, Reason
from flowlab.tracing.derivatives import stop_gradient
from flowlab.tracing.solves import Rows
from flowlab.tracing.sums import SumRange
from flowlab.tracing.tape import Symbol
from flowlab_charts.units import HiddenUnits

_MOST_NODES = 2**20
_DIED = "one component died: its share went to zero, where the Fisher matrix is singular and the model ends."
_MERGED = "two components became one, where the Fisher matrix is singular. Damp the flow to go on."

# Each component as (share, mean).
Truth = tuple[tuple[mpq, mpq], ...]


def _split(x: Sequence[Number] | NumberArray) -> tuple[NumberArray, NumberArray]:
    """Split the weights into the shares, with the last one added, and the means."""
    means, shares = np.split(np.array(x, dtype=object), [(len(x) + 1) // 2])
    return np.append(shares, 1 - sum(shares)), means


def _log_density(shares: SymbolArray, means: SymbolArray, point: Symbol) -> Symbol:
    exponents = np.array([(point - mean) ** 2 * mpq(-1, 2) for mean in means])
    # Any shift gives the same value, and with this one the nearest component cannot underflow.
    shift = (
        functools.reduce(Symbol.maximum, exponents).apply("stop_gradient").in_proofs(lambda: point.like(0))
    )
    return shift + (shares @ np.exp(exponents - shift)).log() - (8 * point.like(1).arctan()).log() / 2


@dataclass(frozen=True)
class _Normals:
    """The mixture's `Output`, which is its log-density."""

    def __call__(self, x: SymbolArray, inputs: SymbolArray) -> SymbolArray:
        shares, means = _split(x)
        # The step in which a share reaches zero has to see a finite field beyond.
        held = [_at_least_zero(x[0].like(share)) for share in shares]
        return np.array([_log_density(np.array(held), means, inputs[0])])

    def functions(self, size: int) -> list[UserFunction]:
        return []


def _at_least_zero(share: Symbol) -> Symbol:
    """max(share, 0), with the derivative of the share itself."""
    return (share + (-share).maximum(0).apply("stop_gradient")).in_proofs(lambda unclipped: unclipped, share)


@dataclass(frozen=True)
class _Line:
    """An `Average` that is the integral over the line. The parameters are the truth's shares and means.

    The trapezoidal rule errs by about exp(a²/2 − 2πa/h) within a strip of half-width a (Trefethen and
    Weideman, SIAM Review 56, 2014). The density has no zero within π over the spread of its means.
    """

    true_components: int

    @property
    def parameters(self) -> int:
        return 2 * self.true_components

    def sample(self, x: SymbolArray, p: SymbolArray) -> Sample:
        true_shares, true_means = p[: self.parameters].reshape(-1, 2).T
        means, exponent = stop_gradient(np.append(_split(x)[1], true_means)), error_exponent(x[0])
        low, high = (functools.reduce(pick, means) for pick in (Symbol.minimum, Symbol.maximum))
        reach = rough(math.sqrt(2 * exponent))
        strip = rough(0.8 * math.pi) / (high - low + rough(0.8 * math.pi) / reach)
        step = rough(2 * math.pi) * strip / (exponent + strip * strip / 2)
        # The score of a small share weighs most beyond its mean.
        margin = reach + (high - low).minimum(reach)
        count, step = limited((high - low + 2 * margin) / step + 1, step, _MOST_NODES)
        nodes = SumRange.line(count)
        point = low - margin + nodes.column * step
        targets = [_log_density(true_shares, true_means, point)] if self.true_components else []
        return Sample(nodes, nodes.within(step), np.array([point]), np.array(targets, dtype=object))


class _ModelDensity(_Line):
    """The `Average` over the model's distribution, which defines the Fisher matrix."""

    def sample(self, x: SymbolArray, p: SymbolArray) -> Sample:
        sample = super().sample(x, p)
        return sample._replace(weight=sample.weight * _Normals()(x, sample.inputs)[0].exp())


class _Normal(NamedTuple):
    """The `Unit` exp(shift − (point − w)²/2)."""

    point: Symbol
    shift: Symbol

    def series(self, w: Symbol, terms: int) -> SymbolArray:
        """The Taylor coefficients about w, by the recurrence of the Hermite polynomials."""
        offset = self.point - w
        found = [0, (self.shift - offset * offset / 2).exp()]
        for n in range(1, terms):
            found.append((offset * found[-1] - found[-2]) * mpq(1, n))
        return np.array(found[1:])


@dataclass(frozen=True)
class _Components(UnitSum):
    """The mixture as a `UnitSum`. `true_components` counts those of the truth, and is 0 for data.

    The metric is Fisher's, which weighs a product of functions by 1/p. The flow of a measure of any mass
    keeps a mass of 1, since p itself is tangent.
    """

    true_components: int

    def teacher(self, p: Sequence[Number] | NumberArray) -> list[tuple[Number, Number]]:
        return [(p[2 * k + 1], p[2 * k]) for k in range(self.true_components)]

    def length(self, w: Number, largest_input: Number) -> Number:
        return 1 + 0 * w

    def normal_equations(
        self,
        w: SymbolArray,
        p: SymbolArray,
        tangents: Callable[[Unit], Tangents],
        others: list[tuple[Symbol, Symbol]],
    ) -> tuple[SymbolArray, SymbolArray]:
        def scores(sample: Sample) -> tuple[SymbolArray, Symbol | Number, Symbol]:
            """The basis over p, the teacher's part over p, and the density p."""
            (point,) = sample.inputs
            # With this shift the nearest component cannot underflow.
            shift = functools.reduce(Symbol.minimum, (point - w) ** 2 / 2).apply("stop_gradient")
            basis, density, near = tangents(_Normal(point, shift))
            return basis * (1 / density), near / density, density * _normal(shift)

        line = _Line(self.true_components).sample(np.concatenate([w, w[1:]]), p)
        rows, near, density = scores(line)
        matrix = Rows(line.points, np.array([line.weight * density]), rows[None], rows[:1]).normal_matrix()
        if not self.true_components:
            data = DataAverage(1, 0).sample(w, p)
            return matrix, data.points.total(scores(data)[0] * data.weight)
        truth = near * density + sum(v * _normal((line.inputs[0] - mean) ** 2 / 2) for mean, v in others)
        return matrix, line.points.total(rows * (line.weight * truth))


def _normal(exponent: Symbol) -> Symbol:
    return (-exponent).exp() / (8 * exponent.like(1).arctan()).sqrt()


class MixtureDefinition(Definition):
    """The model interface of a `Mixture`."""

    end_messages = {Reason.DEAD_UNIT: _DIED}  # noqa: RUF012
    follows_small_weights = False

    def __init__(self, model: Mixture, components: int, truth: Truth, data: Data | None) -> None:
        self.key = self.components, self.truth, self.data = components, truth, data
        self.most_bits = most_bits_of_sum(len(data) if data else 0)
        if data is None:
            objective = SampledObjective(_Normals(), Divergence(), _Line(len(truth)))
        else:
            objective = DensityObjective(_Normals(), LogDensity(), DataAverage(1, 0), _ModelDensity(0))
        super().__init__(model, objective, data.parameters if data else [x for pair in truth for x in pair])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MixtureDefinition) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def check(self, location: Location) -> None:
        super().check(location)
        with precision(MASTER_BITS):
            shares, means = _split(
                location.coordinates if location.chart.is_weights else location.in_chart(None)
            )
        if not min(shares) > 0:
            raise InputError(
                f"the shares are {[float(f'{float(x):.6g}') for x in shares]}; expected positive ones. "
                "The weights are the means, and then every share but the last"
            )
        if self.truth:
            _check_spread([*means, *(mean for _, mean in self.truth)])

    @functools.cached_property
    def hidden_units(self) -> HiddenUnits:
        k = self.components
        means, shares = tuple((j,) for j in range(k)), (*((j,) for j in range(k, 2 * k - 1)), ())
        return HiddenUnits(self.weights(2 * k - 1).coordinates, means, shares, (0,) * k, has_shares=True)

    @functools.cached_property
    def unit_sum(self) -> UnitSum:
        return _Components(self.hidden_units, len(self.truth))

    def reflection_of(self, point: Location) -> Reflection | None:
        if not point.chart.is_weights or self.components == 1:
            return None
        shares, means = _split(point.coordinates)
        twice = min(means) + max(means)

        def is_even(measure: Iterable[tuple[Exact, Exact]]) -> bool:
            pairs = sorted(measure)
            return pairs == sorted((share, twice - x) for share, x in pairs)

        if not is_even(zip(shares, means, strict=True)) or len(set(means)) < len(means):
            return None
        if not is_even([(1, x) for x in self.data.inputs[0].exact()] if self.data else self.truth):
            return None
        return Reflection(tuple([*means].index(twice - mean) for mean in means))

    def check_fisher(self, weights: ExactArray) -> None:
        _check_spread(_split(weights)[1])

    def generic_points(self, start: tuple[mpfr, ...]) -> tuple[tuple[mpfr, ...], ...]:
        k = self.components
        return (tuple(map(mpfr, [*range(k), *[1 / k] * (k - 1)])),)

    def boundaries(self) -> Mapping[Reason, Callable[[SymbolArray], Symbol]]:
        return {Reason.DEAD_UNIT: _least_share} if self.components > 1 else {}

    def name_end(self, near: ExactArray, far: ExactArray, power: Callable[..., NumberArray]) -> Ending | None:
        shares, gaps = zip(*((abs(v), np.diff(np.sort(w))) for v, w in map(_split, (near, far))), strict=True)
        if any(power(*shares) > 0.15):
            return Ending(Reason.DEAD_UNIT)
        return Ending(Reason.DEAD_UNIT, _MERGED) if any(power(*gaps) > 0.15) else None

    def examples(self) -> Examples:
        if self.data is not None:
            return Examples(_Normals(), LogDensity(), 1, 0, self.data, domain=_least_share)
        return Examples(_Normals(), LogDensity(), 1, 0, draw=self._draw, domain=_least_share)

    def _draw(self, rng: np.random.Generator, count: int) -> FloatArray:
        from scipy.special import ndtr

        # One call draws all, so that the examples do not depend on the lengths of the blocks.
        choices, noise = rng.standard_normal((count, 2)).T
        shares, means = np.array(self.truth, float).T
        return (means[np.searchsorted(shares.cumsum()[:-1], ndtr(choices))] + noise)[:, None]


def _least_share(x: SymbolArray) -> Symbol:
    return functools.reduce(np.minimum, _split(x)[0]) + 0 * x[0]


def _check_spread(means: Sequence[Exact] | ExactArray) -> None:
    if (spread := max(means) - min(means)) > MAX_MIXTURE_SPREAD:
        raise InputError(f"the means are {float(spread):.4g} apart; expected at most {MAX_MIXTURE_SPREAD}")


class Mixture(Model):
    """The mixture p(x) = Σ shareᵢ N(x; meanᵢ, 1), which learns another such mixture, or data.

    The weights are the means, and then every share but the last. A run ends where a share reaches 0.

    Parameters
    ----------
    truth : sequence of (share, mean), optional
        The mixture to learn, whose shares add up to 1. The loss is then the divergence KL(truth, p).
    components : int, optional
        The number of the model's components, at most 16. Default is 2.
    data : array_like, data frame or path, optional
        Samples in place of `truth`, as a list, a column or a text file. The loss is then the mean of −ln p.
    inputs : str or int, optional
        The name or the index of the column to use, if the data has several.

    Attributes
    ----------
    components : int
        As given.
    coordinates : tuple of str
        The weights' names.

    Raises
    ------
    InputError
        Unless exactly one of `truth` and `data` is given.

    Examples
    --------
    >>> fl.Mixture([(0.5, -1), (0.5, 1)]).coordinates
    ('mean1', 'mean2', 'share1')
    """

    name = "mixture"

    def __init__(
        self,
        truth: Sequence[Sequence[Real]] | NumberArray | None = None,
        components: int = 2,
        *,
        data: object = None,
        inputs: Choice = None,
    ) -> None:
        if (truth is None) == (data is None):
            given = "neither a truth nor data is" if data is None else "both a truth and data are"
            raise InputError(f"{given} given; expected one of them")
        if data is None and inputs is not None:
            raise InputError(f"inputs is {inputs!r}; expected data with it")
        self.components = k = checks.whole(components, "components", 1, MAX_COMPONENTS)
        samples = None if data is None else as_data(data, None, inputs, "none")
        if samples and len(samples.inputs) > 1:
            raise InputError(
                f"the data has {len(samples.inputs)} columns; expected one, or inputs= to choose one"
            )
        self.coordinates = *(f"mean{j + 1}" for j in range(k)), *(f"share{j + 1}" for j in range(k - 1))
        self._definition = MixtureDefinition(self, k, () if truth is None else _read_truth(truth), samples)
        self._definition.rounded_floats = checks.long_floats(truth)

    def _define(self) -> MixtureDefinition:
        return self._definition

    @property
    def truth(self) -> list[tuple[PlainNumber, PlainNumber]]:
        """The true components, as (share, mean). The list is empty if the model learns from data."""
        return [(plainest(share), plainest(mean)) for share, mean in self._definition.truth]

    @property
    def data(self) -> FloatArray | None:
        """The samples in float64, or None if the model has a truth."""
        data = self._definition.data
        return None if data is None else data.inputs[0].floats.copy()

    def near_cluster(self, offsets: Reals, shares: Reals | None = None) -> Point:
        """Make a point at which all the components lie near the best single normal.

        Parameters
        ----------
        offsets : array_like, shape (components,)
            Each component's mean, less the mean of the truth or of the data.
        shares : array_like, shape (components,), optional
            The components' shares. They add up to 1, and are equal by default.

        Returns
        -------
        Point
            The point, in the weights.

        Examples
        --------
        The mean of this truth is 2.

        >>> mixture = fl.Mixture([(0.5, 1), (0.5, 3)])
        >>> mixture.near_cluster([-0.1, 0.1]).in_chart("weights").tolist()
        [1.9, 2.1, 0.5]
        """
        definition = self._definition
        means, parts = read_offsets(offsets, shares, self.components, 1)
        if definition.data:
            centre = sum(definition.data.inputs[0].exact()) / len(definition.data)
        else:
            centre = sum(share * mean for share, mean in definition.truth)
        location = definition.location(
            definition.weights(len(parts) * 2 - 1), [*centre + means[:, 0], *parts[:-1]]
        )
        location.rounded_floats = checks.long_floats([offsets, shares])
        return Point(location)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mixture) and self._definition == other._definition

    def __hash__(self) -> int:
        return hash(self._definition)

    def __repr__(self) -> str:
        data = self._definition.data
        return (
            f"Mixture({f'data=<{len(data)} samples>' if data else self.truth}, components={self.components})"
        )


def _read_truth(truth: object) -> Truth:
    given = np.array(truth, dtype=object)
    if given.ndim != 2 or given.shape[1] != 2 or len(given) > MAX_COMPONENTS:
        raise InputError(
            f"truth is {truth!r:.200}; expected a list of 1 to {MAX_COMPONENTS} pairs (share, mean)"
        )
    shares = [checks.exact(share, "a share of the truth") for share in given[:, 0]]
    means = [checks.exact(mean, "a mean of the truth") for mean in given[:, 1]]
    if min(shares) <= 0 or abs(sum(shares) - 1) > ROUNDED_SUM:
        raise InputError(
            f"the truth's shares are {[float(share) for share in shares]}; expected positive ones that add "
            "up to 1. Each pair is (share, mean)"
        )
    _check_spread(means)
    return tuple((share / sum(shares), mean) for share, mean in zip(shares, means, strict=True))
