"""The rank of a model's Fisher matrix, with no cutoff.

A pivot of G is a true zero if it is all rounding error: if it changes altogether when the point and the scale
of G are changed in their last bits. Only the widest arithmetic is believed when it says so.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_BITS
from flowlab.codegen.functions import Traced
from flowlab.models.definition import Definition
from flowlab.models.objective import Local, Objective
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.matrices import solve
from flowlab.numbers.multiprecision import precision, vector
from flowlab.numbers.radix import MOST_STORED_BITS
from flowlab.numbers.types import SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.solves import Gram, Rows
from flowlab.tracing.sums import SumRange
from flowlab_charts.chart import AtlasChart

Weights = tuple[mpfr, ...]

# A pivot that keeps this many bits is no zero. Beside zeros, the others have to keep a quarter of theirs.
_KEPT_BITS = 20
_MOST_IN_MPFR = 30
_DAMP = "expected a damping for the natural flow"


def generic_rank(definition: Definition, start: Weights) -> int:
    """The rank at almost all points near the start. Raises an `InputError` if it defines no natural flow."""
    if next(_ranks(definition, start))[0] == len(start):
        return len(start)
    return _highest_rank(definition, definition.generic_points(start))


def check_start(definition: Definition, start: Weights, rank: int) -> None:
    """Refuse a start at which G has less than its generic rank."""
    # Guard digits may reach beyond what can be told here.
    if rank == len(start) and definition.bits_with(rank) > MOST_STORED_BITS:
        return
    for found, _ in _ranks(definition, start):
        if found >= rank:
            return
    with precision(128):
        gradient = definition.function("gradient", definition.weights(len(start)))(start)
        if not all(map(gmpy2.is_finite, gradient)):
            return  # The run will say so.
    raise InputError(
        f"the Fisher matrix has rank {found} at the start and {rank} near it, so the start lies on a "
        "singular set, where the undamped natural flow is not defined; expected a start off it, or a damping"
    )


def check_regular(definition: Definition, start: Weights, matrix: str) -> None:
    """Refuse a "fisher" or a "hessian" that is singular everywhere."""
    for found in zip(
        *(_ranks(definition, x, matrix) for x in (start, *definition.generic_points(start))), strict=True
    ):
        if (rank := max(found)[0]) == len(start):
            return
    if rank:
        name, advice = ("G", "the natural flow") if matrix == "fisher" else ("H", "a damping")
        raise InputError(
            f"{name} has rank {rank} of {len(start)} everywhere, by a symmetry of the model; expected an "
            f"rcond that drops its zero eigenvalues, such as 1e-12, or {advice}"
        )


@functools.lru_cache(maxsize=64)
def _highest_rank(definition: Definition, points: tuple[Weights, ...]) -> int:
    """The highest rank of G at these points. Raises an `InputError` if that gives no natural flow."""
    size = len(points[0])
    for found in zip(*(_ranks(definition, point) for point in points), strict=True):
        if max(found)[0] == size:
            return size
    rank, is_clear = max(found)
    if rank == 0:
        # G is zero or not finite, and the run will say so.
        return size
    if _is_regular_in_mpfr(definition, points[0]):
        return size
    if not is_clear:
        raise InputError(f"the Fisher matrix is too ill-conditioned for its rank to be told; {_DAMP}")
    if not _is_in_range(definition, points[found.index(max(found))], rank):
        raise InputError(
            f"the Fisher matrix has rank {rank} of {size}, and the loss changes along a direction that it "
            f"annuls, as it does with weight decay. So the velocity is infinite; {_DAMP}"
        )
    return rank


def _ranks(definition: Definition, point: Weights, matrix: str = "fisher") -> Iterator[tuple[int, bool]]:
    """The rank that each of ever wider arithmetics finds, and whether its pivots are far above the errors."""
    pivots = Traced(
        _pivots(definition.objective, definition.weights(len(point)), matrix), definition.parameters
    )
    for arithmetic in (
        FLOAT64,
        DOUBLE_DOUBLE,
        Arithmetic.holding(min(pivots.most_bits, definition.most_bits)),
    ):
        with precision(arithmetic.bits + 64), np.errstate(all="ignore"):
            moved = vector(point) * (
                1 + gmpy2.exp2(3 - arithmetic.bits) * np.sin(np.arange(1, len(point) + 1) ** 2)
            )
            inputs = arithmetic.narrow([mpfr(1), *point, mpfr(0.75), *moved]).reshape(2, -1).T
            first, second = arithmetic.unpack(pivots.kernel(arithmetic, arithmetic)(inputs)).T
            changes = abs(second / 0.75 / first - 1)
            rank = int(np.argmin([*(change < 2.0**-_KEPT_BITS for change in changes), False]))
            is_clear = all(changes[:rank] < gmpy2.exp2(-arithmetic.bits // 4))
        yield rank, is_clear


def _is_regular_in_mpfr(definition: Definition, point: Weights) -> bool:
    """Whether G is regular with all the guard digits that a run may use. Only a G without sums has those."""
    fisher = definition.function("fisher", definition.weights(len(point)))
    if not isinstance(fisher, Traced) or fisher.has_loops or len(point) > _MOST_IN_MPFR:
        return False
    found = []
    for bits in (MAX_BITS // 2, MAX_BITS // 2 + 64):
        with precision(bits):
            G = fisher(vector(point) + mpfr(0)).reshape(len(point), -1)
            # A singular G leaves a solution that is all rounding error.
            found.append(solve(G, vector(gmpy2.sin(mpfr(k + 1)) for k in range(len(point)))))
    return all(abs(a - b) < abs(b) * 2.0**-_KEPT_BITS for a, b in zip(*found, strict=True))


def _is_in_range(definition: Definition, point: Weights, rank: int) -> bool:
    """Whether the gradient lies in the range of G."""
    size = len(point)
    both = Traced(_with_residual(definition.objective, definition.weights(size), rank), definition.parameters)
    with precision(bits := min(both.most_bits, definition.most_bits)):
        gradient, residual = np.split(abs(both(point)), 2)
        return max(residual) <= max(gradient) * gmpy2.exp2(-bits // 8)


@cached
def _pivots(objective: Objective, weights: AtlasChart, matrix: str) -> Program:
    """The pivots of G, or of H², times the first input. The other inputs are the weights."""

    def pivots(x: SymbolArray, p: SymbolArray) -> SymbolArray:
        local, ones = Local(objective, weights, x[1:], p), np.ones(len(x) - 1, dtype=object)
        if matrix == "fisher":
            return local.least_squares(0)[0].pivots(x[0])
        rows = Rows(SumRange.line(x[0].like(1)), ones, local.regular_hessian, 0 * ones)
        return Gram(x[0].tape, [rows]).pivots(x[0])

    return Program(pivots, 1 + len(weights.coordinates), objective.parameters)


@cached
def _with_residual(objective: Objective, weights: AtlasChart, rank: int) -> Program:
    """The gradient, and the residual that the velocity of least norm leaves of it."""

    def both(x: SymbolArray, p: SymbolArray) -> list[SymbolArray]:
        local = Local(objective, weights, x, p)
        gram, extra = local.least_squares(0)
        return [local.gradient, gram.residual(gram.solve(extra, rank), 1) + extra]

    return Program(both, len(weights.coordinates), objective.parameters)
