"""Groups of exchangeable units: their charts, and which of them lie close together."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_BLOWDOWN_UNITS
from flowlab.numbers.checks import exact, exact_vector
from flowlab.numbers.exact import Reals
from flowlab.numbers.multiprecision import to_float
from flowlab.numbers.types import ExactArray, NumberArray
from flowlab.tracing.derivatives import stop_gradient, symbols
from flowlab.tracing.solves import Eigensystem
from flowlab.tracing.tape import Symbol
from flowlab_charts.central_moments import CentralMoments
from flowlab_charts.cluster import Cluster, Link
from flowlab_charts.units import HiddenUnits

# Shares that add up to 1 within this, as three thirds in floats do, are scaled so that they do exactly.
ROUNDED_SUM = 1e-12


def read_group(units: HiddenUnits, given: object) -> tuple[int, ...]:
    """Two or more different units of one layer, from a user's list of their numbers."""
    listed = sorted(given) if isinstance(given, set | frozenset) else np.array(given, dtype=object).tolist()
    if np.ndim(np.array(listed, dtype=object)) != 1 or len(listed) < 2:
        raise InputError(
            f"the group is {given!r:.200}; expected the numbers of two or more units, such as (0, 1)"
        )
    numbers = [exact(unit, "a unit of the group") for unit in listed]
    if strangers := [unit for unit, k in zip(listed, numbers, strict=True) if k not in range(len(units))]:
        raise InputError(
            f"the group names the unit {strangers[0]!r}; expected numbers from 0 to {len(units) - 1}, "
            "which count the hidden units"
        )
    group = tuple(map(int, numbers))
    if repeated := [unit for unit in group if group.count(unit) > 1]:
        raise InputError(f"the group repeats the unit {repeated[0]}; expected different units")
    if len({units.layers[unit] for unit in group}) > 1:
        layers = [[*layer] for _, layer in itertools.groupby(range(len(units)), units.layers.__getitem__)]
        raise InputError(
            f"the group {group} mixes layers; expected units of one hidden layer. The layers hold the units "
            + ", ".join(f"{layer[0]} to {layer[-1]}" for layer in layers)
        )
    return group


def read_offsets(
    offsets: Reals, shares: Reals | None, units: int, inputs: int
) -> tuple[ExactArray, ExactArray]:
    """A row of offsets for each unit, and shares that add up to 1, from a user's numbers."""
    given = offsets if isinstance(offsets, np.ndarray) else np.array(offsets, dtype=object)
    if given.shape != (units, inputs) and (given.shape, inputs) != ((units,), 1):
        each = "number" if inputs == 1 else f"row of {inputs}"
        raise InputError(f"offsets has shape {given.shape}; expected a {each} for each of the {units} units")
    parts = np.array(exact_vector([1] * units if shares is None else shares, "shares", units), dtype=object)
    if shares is not None and abs(sum(parts) - 1) > ROUNDED_SUM:
        raise InputError(f"the shares add up to {float(sum(parts)):.15g}; expected 1")
    rows = np.array(exact_vector(given.ravel(), "offsets"), dtype=object).reshape(units, -1)
    return rows, parts / sum(parts)


def cluster_chart(units: HiddenUnits, group: Sequence[int]) -> Cluster:
    """The chart that links each unit of the group to the first."""
    has_centre = not units.fixed_outputs or sum(units.fixed_outputs[unit] for unit in group) != 0
    centred = (group[0],) if has_centre else ()
    return Cluster(units, tuple(Link(unit, group[0]) for unit in group[1:]), centred=centred)


def moments_chart(units: HiddenUnits, group: Sequence[int]) -> CentralMoments:
    """The blow-down chart of the group."""
    if not all(map(units.is_scalar, group)):
        raise InputError(
            "the blow-down chart needs units with one input weight, no bias, and one output weight that "
            "learns; expected such units, or cluster_chart"
        )
    if len(group) > MAX_BLOWDOWN_UNITS:
        raise InputError(f"the group has {len(group)} units; expected at most {MAX_BLOWDOWN_UNITS}")
    return CentralMoments(units, tuple(group), _eigenvalues)


def _eigenvalues(matrix: NumberArray) -> NumberArray:
    if not isinstance(first := matrix[0, 0], Symbol):
        return np.linalg.eigvalsh(matrix.astype(float))
    # The entries may be so small that their squares underflow.
    scale = functools.reduce(lambda a, b: a + b.apply("abs"), matrix.diagonal(1), first.apply("abs"))
    return stop_gradient(Eigensystem(symbols(first.tape, matrix) / scale).values * scale)


def parse_name(name: str) -> tuple[str, list[int]] | None:
    """The kind of chart and its group, from a name such as cluster_0_1_2."""
    found = re.fullmatch(r"(cluster|blowdown)((?:_\d{1,6})+)", name.strip().lower())
    return (found[1], [*map(int, found[2][1:].split("_"))]) if found else None


class Reflection(NamedTuple):
    """The reflection of a mixture about the middle of its means. Component k goes to `images[k]`."""

    images: tuple[int, ...]

    def projected(self, x: NumberArray, total: int = 1) -> NumberArray:
        """The symmetric part of the weights, or of a change of them if `total` is 0."""
        k, images = len(self.images), [*self.images]
        means, shares = x[:k], np.append(x[k:], total - sum(x[k:]))
        return np.append(
            (means - means[images]) / 2 + total * sum(means) / k, (shares + shares[images])[:-1] / 2
        )


class Gap(NamedTuple):
    """How far a unit lies from `sign` times another, in some measure."""

    size: float | mpfr
    unit: int
    other: int
    sign: int


def neighbours(units: HiddenUnits, among: Iterable[int] | None = None) -> Iterator[tuple[int, int, int]]:
    """Each pair of units of one layer, once with each sign by which the two could merge."""
    for i, j in itertools.combinations(range(len(units)) if among is None else among, 2):
        if units.layers[i] == units.layers[j]:
            yield from ((i, j, sign) for sign in units.signs)


def distance_and_size(
    units: HiddenUnits, weights: NumberArray, i: int, j: int, sign: int
) -> tuple[Symbol | mpfr, Symbol | mpfr]:
    """The squares of the distance between two units' input weights, and of the size that it is judged by."""
    a, b = (weights[[*units.inputs[k]]] for k in (i, j))
    # Moving all the means of a mixture changes nothing, and its components have a width of 1.
    return (b - a * sign) @ (b - a * sign), 1 if units.has_shares else (a @ a + b @ b) / 2


def close_units(units: HiddenUnits, weights: ExactArray, distance: float) -> list[Gap]:
    """The gaps between units that lie within a relative `distance`. Their sizes are squared distances."""
    floats, found = to_float(weights), []
    for pair in neighbours(units):
        square, size = distance_and_size(units, floats, *pair)
        if square <= distance**2 * size:
            found.append(Gap(distance_and_size(units, weights, *pair)[0], *pair))
    return found


def spanning_forest(
    gaps: Iterable[Gap],
    may_join: Callable[[set[int]], bool] = lambda group: True,
    root_of: Callable[[set[int]], int] = min,
) -> tuple[Link, ...]:
    """The shortest links that join the units into groups, by Kruskal's algorithm."""
    groups: dict[int, set[int]] = {}
    edges = []
    for _, i, j, sign in sorted(gaps):
        first, second = groups.get(i, {i}), groups.get(j, {j})
        if first != second and may_join(joined := first | second):
            groups |= dict.fromkeys(joined, joined)
            edges += [Link(i, j, sign), Link(j, i, sign)]
    reached, links = sorted({root_of(group) for group in groups.values()}), []
    for reference in reached:
        outward = [link for link in sorted(edges) if link.reference == reference and link.unit not in reached]
        links += outward
        reached += [link.unit for link in outward]
    return tuple(links)


def groups_of(units: HiddenUnits, gaps: Iterable[Gap]) -> list[tuple[int, ...]]:
    """The groups of units that the gaps connect, each in ascending order."""
    return sorted(tuple(sorted(tree)) for tree in Cluster(units, spanning_forest(gaps)).trees.values())
