"""Pseudo-arclength continuation of a critical point in a parameter (Keller, 1977)."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq
from mpmath import mpf

from flowlab.base import progress
from flowlab.base.errors import AccuracyError, FlowWarning, InputError
from flowlab.models.critical import converge, critical_point, stationarity
from flowlab.models.definition import Definition
from flowlab.models.model import Model, definition_of
from flowlab.models.points import Location, Point, location_of
from flowlab.numbers.checks import checked_digits, exact_vector, whole
from flowlab.numbers.eigenvalues import eigenvalues
from flowlab.numbers.exact import Reals
from flowlab.numbers.matrices import identity, solve
from flowlab.numbers.multiprecision import (
    bits_for,
    for_user,
    mpmath_precision,
    precision,
    round_up,
    to_float,
    to_mpmath,
)
from flowlab.numbers.types import ExactArray, FloatArray, IntArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The longest step and the shortest, where the span has length 1 and so have the weights.
_LONGEST, _SHORTEST = 1 / 25, 1e-9
_TOUCHING, _FAR = 1e-8, 1e4
# Within this fraction of an eigenvalue's change in a step, another branch may cross and spoil the tangent.
_SINGULAR = 2.0**-40


@dataclass(frozen=True, eq=False)
class Change:
    """A point at which an eigenvalue of the Hessian passes through zero, or the parameter turns back.

    Attributes
    ----------
    parameter : float or mpmath.mpf
        The parameter there. It is an mpmath number if `digits` was given.
    point : Point
        The critical point there.
    index : int
        The number of negative eigenvalues just beyond it.
    is_fold : bool
        Whether the parameter turns back.
    """

    parameter: float | mpf
    point: Point
    index: int
    is_fold: bool


@dataclass(frozen=True, eq=False, repr=False)
class Branch:
    """A branch of critical points, from `continuation`. The arrays have a row for each point, in float64.

    Attributes
    ----------
    parameter : ndarray, shape (points,)
        The parameter.
    y : ndarray, shape (points, n)
        The weights.
    loss : ndarray, shape (points,)
        The loss.
    eigenvalues : ndarray, shape (points, n)
        The Hessian's eigenvalues, ascending.
    index : ndarray of int, shape (points,)
        The number of negative eigenvalues.
    changes : list of Change
        The changes of stability and the folds, in order along the branch.
    message : str
        Why the branch ends where it does.
    """

    parameter: FloatArray
    y: FloatArray
    loss: FloatArray
    eigenvalues: FloatArray
    index: IntArray
    changes: list[Change]
    message: str

    def plot(self, ax: Axes | Sequence[Axes] | None = None) -> Figure:
        """Plot the weights and the eigenvalues against the parameter. Axes in `ax` take the first panels."""
        from flowlab.analysis.plots import plot_branch

        return plot_branch(self, ax)

    def __repr__(self) -> str:
        changes = ", ".join(f"{float(change.parameter):.10g}" for change in self.changes) or "no value"
        return f"<Branch of {len(self.y)} points, which changes stability at {changes}. {self.message}>"


class _Node(NamedTuple):
    """A point of the curve: the weights and then the parameter, and the unit tangent there.

    `sizes` are the eigenvalues, less those that are zero along the branch, and `slopes` their derivatives.
    """

    z: ExactArray
    tangent: ExactArray
    sizes: ExactArray
    slopes: ExactArray

    @property
    def index(self) -> int:  # type: ignore[override]
        return sum(size < 0 for size in self.sizes)

    def in_units(self, scales: ExactArray) -> _Node:
        """The same node, with a tangent of unit length when each coordinate is divided by its scale."""
        length = gmpy2.sqrt(sum((self.tangent / scales) ** 2))
        return self._replace(tangent=self.tangent / length, slopes=self.slopes / length)

    def determinant(self) -> tuple[mpfr, mpfr]:
        """The product of `sizes`, which is smooth where two of them cross, and its slope."""
        others = [np.prod(np.delete(self.sizes, k)) for k in range(len(self.sizes))]
        return np.prod(self.sizes), self.slopes @ others


@progress.if_slow("following the branch")
def continuation(
    family: Callable[[mpf], Model],
    guess: Any,
    span: Reals,
    *,
    digits: int | None = None,
    max_steps: int = 500,
) -> Branch:
    """Follow a critical point of the loss as a parameter of the model changes.

    The branch is followed by pseudo-arclength continuation, round folds, until the parameter leaves `span`.
    Other branches that cross it are not followed.

    Parameters
    ----------
    family : callable
        ``family(p)`` makes the model at the parameter p. It gets an mpmath number, and must not round that
        to a float.
    guess : Point, array_like, critical point or Trajectory
        A point near a critical point of ``family(span[0])``. A run stands for its end.
    span : (number, number)
        The first value of the parameter, and the last.
    digits : int, optional
        The digits to which each change of stability is located. By default, those of a float.
    max_steps : int, optional
        The most steps along the branch. Default is 500.

    Returns
    -------
    Branch
        The `parameter`, `y`, `loss`, `eigenvalues` and `index` at each step, and the `changes` of stability.

    Raises
    ------
    AccuracyError
        If the guess does not converge, or the branch starts at a fold or a bifurcation.

    Warns
    -----
    FlowWarning
        If the branch ends before it leaves the span.

    Examples
    --------
    The minimum of x⁴ + (p − 1)x² at x = 0 becomes a maximum at p = 1.

    >>> def family(p):
    ...     return fl.Model(lambda x: x[0] ** 4 + (p - 1) * x[0] ** 2)
    >>> branch = fl.continuation(family, [0], span=(2, 0.3))
    >>> [(round(float(change.parameter), 10), change.index) for change in branch.changes]
    [(1.0, 1)]
    """
    if not callable(family):
        raise InputError(f"family is {family!r}; expected a function from a number to a model")
    first, last = exact_vector(span, "span", 2)
    if first == last:
        raise InputError(f"span is {span!r}; expected two different numbers")
    wanted = bits_for(17 if digits is None else checked_digits(digits))
    with precision(bits := round_up(4 * wanted, 64)), mpmath_precision(bits):
        curve = _Curve(family, guess, mpfr(first), mpfr(last), wanted)
        nodes, changes, message = curve.follow(whole(max_steps, "max_steps", 1, 10**6), digits)
        rows = to_float([[*node.z, curve.loss(node.z)] for node in nodes])
    spectra = np.sort(np.pad(to_float([node.sizes for node in nodes]), ((0, 0), (0, curve.nullity))), axis=1)
    return Branch(
        rows[:, -2], rows[:, :-2], rows[:, -1], spectra, (spectra < 0).sum(axis=1), changes, message
    )


class _Curve:
    """The curve ∇L = 0 in z = (weights, parameter). Changes are located to `wanted` bits."""

    def __init__(
        self, family: Callable[[mpf], Model], guess: Any, first: mpfr, last: mpfr, wanted: int
    ) -> None:
        self.family, self.first, self.last, self.wanted = family, first, last, wanted
        guess = guess.end.point if hasattr(guess, "end") else getattr(guess, "point", guess)
        found = critical_point(self.definition(first).locate(guess), None)
        self.nullity, x = found.nullity, location_of(found.point).values()
        self.start, self.size = np.append(x, first), len(x)
        self.step = gmpy2.exp2(-gmpy2.get_context().precision // 2)
        # How far the weights would move over the span at their first rate, or 0 if they start at rest.
        self.reach = mpfr(0)
        self._require_digits()

    def _require_digits(self) -> None:
        """Refuse a family that rounds its parameter, since difference quotients need its digits."""
        x, span = self.start[:-1] * 1.01 + np.sin(np.arange(1, self.size + 1)) / 100, self.last - self.first
        here, near, far = (
            self.gradient(np.append(x, self.first + span * (by + 0.001))) for by in (mpfr(0), self.step, 1e-6)
        )
        if (here == near).all() and (here != far).any():
            raise InputError(
                "family rounds its parameter to a float, as float(p) and the functions of math do; "
                "expected one that computes with the mpmath number, as mpmath.exp(p) does"
            )

    def definition(self, parameter: mpfr) -> Definition:
        return definition_of(self.family(to_mpmath(parameter, gmpy2.get_context().precision)))

    def loss(self, z: ExactArray) -> mpfr:
        definition = self.definition(z[-1])
        return definition.function("loss", definition.weights(self.size))(z[:-1])[0]

    def scales(self, z: ExactArray) -> ExactArray:
        """Each coordinate's scale. That of the weights is their size, or less if they move far less."""
        size = 1 + max(*abs(z[:-1]), *abs(self.start[:-1]))
        moved = 10 * max(self.reach, *abs(z - self.start)[:-1]) if self.reach else size
        return np.array([min(size, moved)] * self.size + [abs(self.last - self.first)])

    def gradient(self, z: ExactArray) -> ExactArray:
        definition = self.definition(z[-1])
        return definition.function("gradient", definition.weights(self.size))(z[:-1])

    def _sizes(self, z: ExactArray) -> ExactArray | None:
        """The Hessian's eigenvalues without the `nullity` zeros, or None if those are no longer zero."""
        sizes = eigenvalues(stationarity(self.definition(z[-1]), self.size)(z[:-1])[1])
        order = np.argsort(abs(sizes))
        if any(abs(sizes[order[: self.nullity]]) > max(abs(sizes)) * gmpy2.exp2(-self.wanted)):
            return None
        return sizes[np.sort(order[self.nullity :])]

    def corrected(self, predicted: ExactArray, normal: ExactArray) -> _Node | None:
        """The point of the curve in the plane through `predicted`. Its tangent leads along the normal."""
        step, scales = abs(self.last - self.first) * self.step, self.scales(predicted)

        def equations(z: ExactArray) -> tuple[ExactArray, ExactArray]:
            gradient, H = stationarity(self.definition(z[-1]), self.size)(z[:-1])
            slope = (self.gradient(np.append(z[:-1], z[-1] + step)) - gradient) / step
            row = normal * ((max(abs(H).max(), abs(slope).max()) or 1) / max(abs(normal)))
            return np.append(gradient, row @ (z - predicted)), np.vstack([np.column_stack([H, slope]), row])

        if (z := converge(equations, predicted, 30)) is None or (sizes := self._sizes(z)) is None:
            return None
        # The least solution, since a family of critical points leaves the tangent free along it.
        J = equations(z)[1] * scales
        with precision(2 * gmpy2.get_context().precision):
            tangent = solve(J.T @ J + identity(len(J)) * abs(J).max() ** 2 * self.step**1.5, J[-1])
        tangent = tangent * scales / gmpy2.sqrt(tangent @ tangent)
        apart = gmpy2.sqrt(self.step) / 2**32
        ahead = self._sizes(z + tangent * apart)
        return None if ahead is None else _Node(z, tangent, sizes, (ahead - sizes) / apart)

    def at_parameter(self, near: ExactArray, parameter: mpfr, direction: mpfr) -> _Node | None:
        """The point of the curve at this parameter. Its tangent changes the parameter in this direction."""
        return self.corrected(np.append(near[:-1], parameter), np.append(0 * near[:-1], direction))

    def _first_node(self) -> _Node:
        span = self.last - self.first
        start, second = (self.at_parameter(self.start, self.first + span * by, span) for by in (0, 1e-7))
        if start is None or second is None or max(abs(second.z - start.z) / self.scales(start.z)) > 1e-2:
            raise AccuracyError(
                f"the continuation is singular at its start, {float(self.first):g}: the critical point does "
                "not persist as it is when the parameter changes. Start a little way from a fold or a "
                "bifurcation"
            )
        reach = max(abs(start.tangent[:-1])) * abs(span / start.tangent[-1])
        self.reach = reach if reach > self.scales(start.z)[0] * gmpy2.sqrt(self.step) else mpfr(0)
        return start

    def follow(self, max_steps: int, digits: int | None) -> tuple[list[_Node], list[Change], str]:
        """Step along the curve. Returns its nodes, its changes, and a sentence on why it ends."""
        nodes, length = [self._first_node()], _LONGEST / 4
        changes: list[Change] = []
        low, high = sorted([self.first, self.last])
        while len(nodes) <= max_steps:
            scales = self.scales(nodes[-1].z)
            last = nodes[-1].in_units(scales)
            predicted = last.z + last.tangent * length
            if is_last := not low < predicted[-1] < high:
                edge = min(max(predicted[-1], low), high)
                predicted = last.z + last.tangent * ((edge - last.z[-1]) / last.tangent[-1])
                node = self.at_parameter(predicted, edge, last.tangent[-1])
            else:
                node = self.corrected(predicted, last.tangent / scales**2)
            # A long correction may have reached another branch.
            bend = np.inf if node is None else max(abs(node.z - predicted) / scales) / length
            is_near = node is not None and bend <= 0.1 and (is_last or low < node.z[-1] < high)
            if (
                node is None
                or not is_near
                or (found := self._changes(last, node.in_units(scales), digits)) is None
            ):
                if (length := length / 2) < _SHORTEST:
                    where = f"singular at {float(last.z[-1]):.10g}"
                    message = f"The continuation is {where}: no step beyond it converges."
                    return nodes, changes, _warned(message)
                continue
            nodes.append(node)
            changes += found
            length = min(length * (2 if bend < 0.03 else 1), _LONGEST)
            if is_last:
                return nodes, changes, f"It leaves the span at {float(edge):g}."
            if max(abs(node.z[:-1])) > _FAR * (1 + max(abs(self.start[:-1]))):
                return nodes, changes, _warned(f"The weights run to infinity near {float(node.z[-1]):.6g}.")
        return nodes, changes, _warned(f"It stops at max_steps, at {float(nodes[-1].z[-1]):.6g}.")

    def _changes(self, a: _Node, b: _Node, digits: int | None) -> list[Change] | None:
        """The changes on the step from a to b.

        None if the step may hide some, or may have left the branch.
        """
        scales = self.scales(a.z)
        length, is_fold = gmpy2.sqrt(sum(((b.z - a.z) / scales) ** 2)), a.tangent[-1] * b.tangent[-1] < 0
        # An eigenvalue that only touches zero is approached no nearer than this.
        if length > _TOUCHING and not _is_resolved(a, b, length):
            return None
        if length > _TOUCHING and a.determinant()[1] * b.determinant()[1] < 0:
            # From its two sides, a narrow dip looks like a parabola.
            middle = self.corrected(a.z + (b.z - a.z) * 0.5, (b.z - a.z) / scales**2)
            if middle is None or not _is_resolved(a, middle.in_units(scales), length / 2):
                return None
        # Each change is a zero of one of these, and has this index beyond it.
        zeros: list[tuple[Callable[[_Node], mpfr], int]] = []
        for place in range(a.index, b.index) if a.index < b.index else reversed(range(b.index, a.index)):
            zeros.append((functools.partial(_eigenvalue, place), place + (a.index < b.index)))
        if is_fold and not zeros:
            zeros.append((lambda node: node.tangent[-1], a.index))
        changes = []
        for function, index in zeros:
            if (z := self._zero(a, b, function)) is None:
                return None
            definition = self.definition(z[-1])
            point = Point(Location(definition, definition.weights(self.size), [*map(mpq, z[:-1])]))
            changes.append(Change(for_user(z[-1], digits), point, index, bool(is_fold)))
        return changes

    def _zero(self, a: _Node, b: _Node, function: Callable[[_Node], mpfr]) -> ExactArray | None:
        """Locate a function's zero on the curve between a and b, by the Illinois method.

        None if the curve turns away from the chord, as it does between two branches.
        """
        scales, at_a, at_b = self.scales(a.z), function(a), function(b)
        chord, singular = (b.z - a.z) / scales, max(abs(at_a), abs(at_b)) * _SINGULAR
        for _ in range(200):
            if (node := self.corrected(b.z - (b.z - a.z) * (at_b / (at_b - at_a)), chord / scales)) is None:
                return None
            value = function(node)
            is_along_chord = (node.tangent / scales) @ chord > 0.8 * gmpy2.sqrt(chord @ chord)
            if abs(value) > singular and not is_along_chord:
                return None
            if not value or max(abs(node.z - b.z) / scales) < gmpy2.exp2(-self.wanted - 16):
                return node.z if abs(value) <= singular else None
            a, at_a = (b, at_b) if value * at_b < 0 else (a, at_a / 2)
            b, at_b = node, value
        raise AccuracyError(f"the change of stability near {float(b.z[-1]):.10g} is too singular to locate")


def _eigenvalue(place: int, node: _Node) -> mpfr:
    return node.sizes[place]


def _is_resolved(a: _Node, b: _Node, length: mpfr) -> bool:
    """Whether the determinant is nearly a parabola on the step, and each eigenvalue shows all its zeros."""
    (first, first_slope), (last, last_slope) = a.determinant(), b.determinant()
    change, slopes = last - first, np.array([first_slope, last_slope]) * length
    if abs(change - slopes.mean()) > 0.2 * max(abs(change), *abs(slopes), abs(first) * _SINGULAR):
        return False
    return all(map(_shows_zeros, a.sizes, b.sizes, a.slopes * length, b.slopes * length))


def _shows_zeros(first: mpfr, last: mpfr, first_slope: mpfr, last_slope: mpfr) -> bool:
    """Whether an eigenvalue's values and slopes at the ends of a step suggest no zero that its signs hide.

    The bounds allow for a fold, at which it goes as a square root.
    """
    if (first < 0) == (last < 0):
        return (first + 2 * first_slope) * first >= 0 and (last - 2 * last_slope) * last >= 0
    return all(0 <= slope / (last - first) <= 6 for slope in (first_slope, last_slope))


def _warned(message: str) -> str:
    warnings.warn(message, FlowWarning, stacklevel=4)
    return message
