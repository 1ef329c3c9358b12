"""`TaylorStepper`, with the memory of its series."""

from __future__ import annotations

import functools
import math

import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.compiler import native_kernel
from flowlab.codegen.functions import Traced
from flowlab.codegen.jacobians import Pattern
from flowlab.codegen.taylor import Expansion, expansion_of
from flowlab.numbers.formats import LANES, Arithmetic
from flowlab.numbers.multiprecision import precision, round_up
from flowlab.numbers.types import StoredArray
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.layout import FloatMatrix
from flowlab.solver.radau.methods import method
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.rounding import SMALL
from flowlab.solver.system import Mode, Tolerance
from flowlab.solver.taylor.advance import MARGIN, Series, advance

# Event functions are sampled at the nodes of Radau's method with this many stages.
_NODES = 15
# The most Taylor coefficients that are stored, at 128 bytes each.
_MOST_COEFFICIENTS = 10**6
# A single sum or product costs as much as this many terms of a dot product, or nodes of a kernel.
_OPERATION = 4
# For each digit, Radau's method takes about this many stages, and this many of Newton's iterations.
_STAGES, _ITERATIONS = 0.65, 0.25


def order_for(tolerance: Tolerance) -> int:
    """The order of the series, for steps of 1/e² of the radius of convergence.

    Those cost least (Jorba and Zou, 2005).
    """
    return round_up(-math.log(tolerance.rtol * MARGIN) / 2 + 1, LANES) - 1


def expansion_for(mode: Mode, working: Arithmetic) -> Expansion:
    """The recurrences for the Taylor coefficients of a mode's field."""
    assert isinstance(mode.field, Traced)
    return expansion_of(mode.field.program.trace(working.bits)[0])


def cost_ratio(mode: Mode, tolerance: Tolerance, working: Arithmetic) -> float:
    """The estimated cost of one Radau step, in Taylor steps."""
    expansion, n, digits = expansion_for(mode, working), mode.field.outputs, -math.log10(tolerance.rtol)
    p, s, instructions = order_for(tolerance), _STAGES * digits, len(expansion.recurrences.instructions)
    taylor = (expansion.convolutions + n) * p * p / 2 + instructions * p * _OPERATION
    iteration = 3 * n * s * s + s * (4 * n * min(n, 48) * _OPERATION + expansion.rows)
    return _ITERATIONS * digits * iteration / taylor


class TaylorStepper(Stepper):
    """A `Stepper` that takes explicit Taylor steps of one high order, in wide numbers."""

    loop = staticmethod(advance)

    @staticmethod
    def suits(mode: Mode, tolerance: Tolerance, working: Arithmetic) -> bool:
        """Whether the numbers are wide, and the field has a series that is cheap enough.

        A step samples the field only at its ends, so a user's field must be one that is searched.
        """
        field = mode.field
        return (
            tolerance.arithmetic.is_wide
            and working.is_wide
            and isinstance(field, Traced)
            and not field.has_loops
            and (mode.is_searched or not mode.may_cancel)
            and len(field.program.trace(working.bits)[0].code.nodes) * order_for(tolerance)
            <= _MOST_COEFFICIENTS
            and cost_ratio(mode, tolerance, working) > 0.75
        )

    def _method(self, mode: Mode, stage_counts: tuple[int, ...] | None) -> tuple[at.Method, int]:
        return method((_NODES,), self.state), order_for(self.tolerance)

    def _matrix(self, mode: Mode) -> _Memory:
        return _Memory(self.tolerance, self.state, mode.field.outputs)


class _Memory:
    """The memory of a `Series`, which takes the place of a `NewtonMatrix`."""

    calls_python = is_interpreted = False
    solver: Series

    def __init__(self, tolerance: Tolerance, state: Arithmetic, n: int) -> None:
        self.order, self.dither, self.state = order_for(tolerance), tolerance.dither, state
        self.point, self.cost = state.zeros(1 + n, LANES), self.order
        self.failures: list[BaseException] = []
        self.expansion: Expansion | None = None

    def bind(self, mode: Mode, working: Arithmetic) -> None:
        assert isinstance(mode.field, Traced)
        if (expansion := expansion_for(mode, working)) is not self.expansion:
            self.expansion, self.expansions = expansion, working.zeros(expansion.rows, self.order + 1)
            self.values = working.zeros(len(expansion.values.nodes), LANES)
            self.expansions[expansion.recurrences.inputs[0], 1:2] = working.pack([1])
        parameters = [*mode.field.parameters, *mode.field.program.trace(working.bits)[1]]
        kernel = native_kernel(expansion.values, working, working, parameters, self.dither)
        assert kernel is not None
        memory = self.point, self.values, self.expansions, _reciprocals(self.order, working)
        self.solver = Series(expansion.recurrences, kernel, *memory, *_conversions(self.order, self.state))

    def reset(self) -> None:
        """Do nothing, since a step keeps nothing of the last."""

    def jacobian(self) -> FloatMatrix:
        """A Jacobian of zeros, since an explicit method uses none."""
        n, none = len(self.point) - 1, np.zeros(0, int)
        return np.zeros((n, n)) if n <= SMALL else Pattern(n, none, none).matrix(np.zeros(0))


@functools.lru_cache(maxsize=16)
def _reciprocals(order: int, arithmetic: Arithmetic) -> StoredArray:
    """1/k for each k up to the order."""
    with precision(arithmetic.bits + 64):
        return arithmetic.narrow([1 / mpfr(k) for k in range(order + 1)])


@functools.lru_cache(maxsize=16)
def _conversions(order: int, arithmetic: Arithmetic) -> tuple[StoredArray, StoredArray]:
    """The maps from a step's Taylor terms to its Chebyshev coefficients, and to its values at the nodes.

    θᵏ = Σ chebyshev[j, k] Tⱼ(2θ − 1), and powers[j, k] is θᵏ⁺¹ at node j.
    """
    chebyshev, (rows, columns) = arithmetic.zeros(order, order), np.triu_indices(order)
    with precision(arithmetic.bits + 64):
        pairs = zip(rows.tolist(), columns.tolist(), strict=True)
        shares = [mpfr(math.comb(2 * k, k - j) * (2 if j else 1)) / 4**k for j, k in pairs]
        chebyshev[rows, columns] = arithmetic.narrow(shares)
        nodes = arithmetic.unpack(method((_NODES,), arithmetic).tableaux[0, at.VECTORS, at.NODES, :_NODES])
        powers = arithmetic.narrow([node ** (k + 1) for node in nodes for k in range(order)])
    return chebyshev, powers.reshape(_NODES, order)
