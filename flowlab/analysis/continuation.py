"""Pseudo-arclength continuation of a critical point in a parameter (Keller, 1977)."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import gmpy2
import mpmath
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import AccuracyError, FlowWarning, InputError
from flowlab.models.critical import converge, critical_point, stationarity
from flowlab.models.definition import Definition
from flowlab.models.model import Model, definition_of
from flowlab.models.points import Location, Point, location_of
from flowlab.numbers.checks import checked_digits, exact_vector, whole
from flowlab.numbers.eigenvalues import eigenvalues
from flowlab.numbers.exact import Reals
from flowlab.numbers.multiprecision import bits_for, for_user, precision, round_up, to_float, to_mpmath

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The longest step and the shortest, where the span has length 1 and so have the weights.
_LONGEST, _SHORTEST = 1 / 25, 1e-9
_FAR = 1e4


@dataclass(frozen=True, eq=False)
class Change:
    """Where an eigenvalue passes through zero. `index` is that beyond. At a fold the parameter turns back."""

    parameter: Any
    point: Point
    index: int
    is_fold: bool


@dataclass(frozen=True, eq=False, repr=False)
class Branch:
    """The arrays have a row for each step, in float64. `message` says why it ends where it does."""

    parameter: np.ndarray
    y: np.ndarray
    loss: np.ndarray
    eigenvalues: np.ndarray
    index: np.ndarray
    changes: list[Change]
    message: str

    def plot(self, ax: Any = None) -> Figure:
        from flowlab.analysis.plots import plot_branch

        return plot_branch(self, ax)

    def __repr__(self) -> str:
        changes = ", ".join(f"{float(change.parameter):.10g}" for change in self.changes) or "no value"
        return f"<Branch of {len(self.y)} points, which changes stability at {changes}. {self.message}>"


class _Node(NamedTuple):
    """The weights and then the parameter; and the eigenvalues, less those that are zero along the branch."""

    z: np.ndarray
    sizes: np.ndarray

    @property
    def index(self) -> int:  # type: ignore[override]
        return sum(size < 0 for size in self.sizes)


def continuation(
    family: Callable[[Any], Model],
    guess: Any,
    span: Reals,
    *,
    digits: int | None = None,
    max_steps: int = 500,
) -> Branch:
    """Follow the critical point of `family(span[0])` that is near `guess`, until the parameter leaves `span`.

    `family` makes a model from an mpmath number. Each change of stability is located to `digits`.
    """
    if not callable(family):
        raise InputError(f"family is {family!r}; expected a function from a number to a model")
    first, last = exact_vector(span, "span", 2)
    if first == last:
        raise InputError(f"span is {span!r}; expected two different numbers")
    wanted = bits_for(17 if digits is None else checked_digits(digits))
    with precision(bits := round_up(4 * wanted, 64)), mpmath.workprec(bits):
        curve = _Curve(family, guess, mpfr(first), mpfr(last), wanted)
        nodes, message = curve.follow(whole(max_steps, "max_steps", 1, 10**6))
        changes = [change for k in range(1, len(nodes)) for change in curve.changes(nodes, k, digits)]
        rows = to_float([[*node.z, curve.loss(node.z)] for node in nodes])
    spectra = np.sort(np.pad(to_float([node.sizes for node in nodes]), ((0, 0), (0, curve.nullity))), axis=1)
    return Branch(
        rows[:, -2], rows[:, :-2], rows[:, -1], spectra, (spectra < 0).sum(axis=1), changes, message
    )


class _Curve:
    def __init__(
        self, family: Callable[[Any], Model], guess: Any, first: mpfr, last: mpfr, wanted: int
    ) -> None:
        self.family, self.first, self.last, self.wanted = family, first, last, wanted
        guess = guess.end.point if hasattr(guess, "end") else getattr(guess, "point", guess)
        found = critical_point(self.definition(first).locate(guess), None)
        self.nullity, x = found.nullity, location_of(found.point).values()
        self.start, self.size = np.append(x, first), len(x)

    def definition(self, parameter: mpfr) -> Definition:
        return definition_of(self.family(to_mpmath(parameter, gmpy2.get_context().precision)))

    def loss(self, z: np.ndarray) -> mpfr:
        definition = self.definition(z[-1])
        return definition.function("loss", definition.weights(self.size))(z[:-1])[0]

    def scales(self, z: np.ndarray) -> np.ndarray:
        return np.array([1 + max(abs(z[:-1]))] * self.size + [abs(self.last - self.first)])

    def corrected(self, predicted: np.ndarray, normal: np.ndarray) -> _Node | None:
        """The point of the curve in the plane through `predicted`."""
        step = abs(self.last - self.first) * gmpy2.exp2(-gmpy2.get_context().precision // 2)

        def equations(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (gradient, H), beyond = (
                stationarity(self.definition(z[-1]), self.size)(z[:-1]),
                self.definition(z[-1] + step),
            )
            slope = (beyond.function("gradient", beyond.weights(self.size))(z[:-1]) - gradient) / step
            row = normal * (max(abs(H).max(), abs(slope).max()) / max(abs(normal)))
            return np.append(gradient, row @ (z - predicted)), np.vstack([np.column_stack([H, slope]), row])

        if (z := converge(equations, predicted, 30)) is None:
            return None
        sizes = eigenvalues(stationarity(self.definition(z[-1]), self.size)(z[:-1])[1])
        order = np.argsort(abs(sizes))
        if any(abs(sizes[order[: self.nullity]]) > max(abs(sizes)) * gmpy2.exp2(-self.wanted)):
            return None
        return _Node(z, sizes[np.sort(order[self.nullity :])])

    def at_parameter(self, near: np.ndarray, parameter: mpfr) -> _Node | None:
        return self.corrected(np.append(near[:-1], parameter), np.append(0 * near[:-1], 1))

    def follow(self, max_steps: int) -> tuple[list[_Node], str]:
        nudged = self.first + (self.last - self.first) * 1e-7
        start, second = (self.at_parameter(self.start, parameter) for parameter in (self.first, nudged))
        if start is None or second is None or max(abs(second.z - start.z) / self.scales(start.z)) > 1e-2:
            raise AccuracyError(
                f"the continuation is singular at its start, {float(self.first):g}: the critical point does "
                "not persist as it is when the parameter changes. Start a little way from a fold or a "
                "bifurcation"
            )
        nodes, secant, length = [start], second.z - start.z, _LONGEST / 4
        low, high = sorted([self.first, self.last])
        while len(nodes) <= max_steps:
            z, scales = nodes[-1].z, self.scales(nodes[-1].z)
            tangent = secant / gmpy2.sqrt(sum((secant / scales) ** 2))
            predicted = z + tangent * length
            if is_last := not low < predicted[-1] < high:
                edge = min(max(predicted[-1], low), high)
                predicted = z + tangent * ((edge - z[-1]) / tangent[-1])
            node = (
                self.at_parameter(predicted, edge)
                if is_last
                else self.corrected(predicted, tangent / scales**2)
            )
            # A long correction may have reached another branch.
            bend = np.inf if node is None else max(abs(node.z - predicted) / scales) / length
            if node is None or bend > 0.1 or not (is_last or low < node.z[-1] < high):
                if (length := length / 2) < _SHORTEST:
                    return nodes, _warned(
                        f"The continuation is singular at {float(z[-1]):.10g}: no step beyond it converges."
                    )
                # The last secant may be too long to show the tangent.
                if near := self.corrected(z + tangent * length / 64, tangent / scales**2):
                    secant = near.z - z
                continue
            nodes.append(node)
            secant, length = node.z - z, min(length * (2 if bend < 0.03 else 1), _LONGEST)
            if is_last:
                return nodes, f"It leaves the span at {float(edge):g}."
            if max(abs(node.z[:-1])) > _FAR * self.scales(self.start)[0]:
                return nodes, _warned(f"The weights run to infinity near {float(node.z[-1]):.6g}.")
        return nodes, _warned(f"It stops at max_steps, at {float(nodes[-1].z[-1]):.6g}.")

    def changes(self, nodes: list[_Node], k: int, digits: int | None) -> list[Change]:
        """Those on the step to node k."""
        a, b = nodes[k - 1 : k + 1]
        crossing = range(a.index, b.index) if a.index < b.index else range(a.index - 1, b.index - 1, -1)
        changes = []
        for place in crossing:
            z = self._zero(a, b, place)
            definition = self.definition(z[-1])
            point = Point(Location(definition, definition.weights(self.size), [*map(mpq, z[:-1])]))
            is_fold = (z[-1] - a.z[-1]) * (b.z[-1] - z[-1]) < 0
            changes.append(Change(for_user(z[-1], digits), point, place + (a.index < b.index), is_fold))
        return changes

    def _zero(self, a: _Node, b: _Node, place: int) -> np.ndarray:
        """By the Illinois rule, with each prediction between the two nearest points of the curve."""
        scales = self.scales(a.z)
        normal, (at_a, at_b) = (b.z - a.z) / scales**2, (a.sizes[place], b.sizes[place])
        for _ in range(200):
            if (node := self.corrected(b.z - (b.z - a.z) * (at_b / (at_b - at_a)), normal)) is None:
                break
            if not node.sizes[place] or max(abs(node.z - b.z) / scales) < gmpy2.exp2(-self.wanted - 16):
                return node.z
            a, at_a = (b, at_b) if node.sizes[place] * at_b < 0 else (a, at_a / 2)
            b, at_b = node, node.sizes[place]
        raise AccuracyError(f"the change of stability near {float(b.z[-1]):.10g} is too singular to locate")


def _warned(message: str) -> str:
    warnings.warn(message, FlowWarning, stacklevel=4)
    return message
