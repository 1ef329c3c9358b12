"""How many bits a field needs, measured by evaluating it at several precisions.

Rounding error above the tolerance does not show as a wrong answer, but as ever shorter steps.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.limits import MAX_BITS
from flowlab.codegen.functions import Function, Traced
from flowlab.codegen.jit import jitable
from flowlab.codegen.kernel import Kernel
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.matrices import identity, solve
from flowlab.numbers.multiprecision import (
    MASTER_BITS,
    ZERO,
    precision,
    round_up,
    smallness,
    to_float,
    vector,
    widths_of_sums,
)
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray
from flowlab.solver.radau.layout import FloatMatrix
from flowlab.solver.radau.newton_matrix import MOST_DENSE, solve_shifted

# Rounding errors are kept this many bits below what is allowed.
_SPARE_BITS = 3
# Rounding Newton's matrix may change a correction by at most the reciprocal of this, less the spare bits.
_NEWTON_MARGIN = 64
# Up to this size, the Jacobian is computed here and at full precision. Its cost grows as n³.
SMALL = 12
# Rounding errors are proportional to the unit roundoff only while they are below this part of the field.
LINEAR = 1e-6


def bits_needed(
    field: Function,
    point: Sequence[mpfr],
    scale: FloatArray,
    h: float,
    least: Arithmetic,
    J: FloatMatrix,
    may_cancel: bool = False,
) -> tuple[float, float]:
    """The bits that the state needs, and those that the field's arithmetic needs, on steps of length h.

    The field is evaluated at two precisions and at a reference, and the precision doubles until the errors
    are small enough to be proportional to the unit roundoff. They are then carried through one implicit step,
    and compared with `scale`, the error allowed in each variable.

    `least` is the arithmetic to start from, and `J` is the stepper's last Jacobian, or zero. Both results are
    0 if no precision gives a measurement.
    """
    if field.has_loops:
        return _bits_for_sums(field, point, scale, h, J)
    bits = round_up(least.bits + 32, 64)
    # Simple numbers may leave no noise at all in one arithmetic, though a pivot is zero in a narrower one.
    at_least = 0 if all(map(gmpy2.is_finite, _evaluate(field, point, least.bits))) else bits
    while True:
        reference = reference_bits(point, bits, may_cancel)
        values = [_evaluate(field, point, width) for width in (reference, bits, bits + 5)]
        with precision(bits + 128):
            noise = np.column_stack([(values[1] - values[0]), (values[2] - values[0]) * 32])
            is_linear = np.max(abs(noise).T / scale) <= LINEAR * max(
                np.max(abs(values[0]) / scale), 1 / abs(h)
            )
        if is_linear and all(map(gmpy2.is_finite, noise.flat)):
            break
        if bits >= MAX_BITS or (bits >= 1024 and not all(map(gmpy2.is_finite, values[0]))):
            return 0, 0
        at_least = at_least if all(map(gmpy2.is_finite, values[1])) else 2 * bits
        bits *= 2

    with precision(bits + 128):
        later = point[0] + gmpy2.copy_sign(point[0], mpfr(h)) * gmpy2.exp2(-bits)
        by_time = field([later, *point[1:]]) - values[0]
        needed = _bits_for(field, point, np.column_stack([noise, by_time]) * gmpy2.exp2(bits), scale, h, J)
    return needed[0], max(needed[1], at_least)


@jitable
def rounding_pattern(index: int) -> tuple[float, float]:
    """Two pseudo-random rounding errors for a variable, irregular so that no symmetry hides them."""
    angle = (index + 1.0) ** 2
    return 1.4 * math.sin(angle), 1.4 * math.cos(angle)


def _bits_for(
    field: Function, point: Sequence[mpfr], errors: ExactArray, scale: FloatArray, h: float, J: FloatMatrix
) -> tuple[float, float]:
    """The bits for the state and for the field, from the field's `errors` per unit roundoff.

    Each column is one sample of the errors. The last is the one that rounding the time causes.
    """
    # Rounding changes each variable by its own size times the unit roundoff.
    signs = np.array([rounding_pattern(k) for k in range(len(scale))])
    sources = np.column_stack([errors, signs * vector(point[1:])[:, None] * (4 / mpfr(h))])
    # Rounding also changes a small Newton matrix, which on a set of equilibria is singular but for 1/h.
    if len(scale) <= MOST_DENSE and isinstance(J, np.ndarray) and field.jacobian is None:
        sources = np.column_stack([sources, signs * (abs(J) @ scale * _NEWTON_MARGIN)[:, None]])
    effects, last = abs(_after_one_step(field, point, sources, scale, h, J)), errors.shape[1] - 1
    return bits_for_growth(np.max(effects[:, last:])), bits_for_growth(np.max(effects[:, :last]))


def _bits_for_sums(
    field: Function, point: Sequence[mpfr], scale: FloatArray, h: float, J: FloatMatrix
) -> tuple[float, float]:
    """`bits_needed` for a field with sums, which compares each compiled arithmetic with the next.

    That shows a quadrature's error too.
    """
    at_least, ladder = 0.0, [FLOAT64, DOUBLE_DOUBLE, *map(Arithmetic, widths_of_sums(field.most_bits))]
    # A tiny variable that has digits may be lost altogether in two arithmetics, which then agree.
    tiny = smallness([x for x, allowed in zip(point[1:], scale, strict=False) if abs(x) > allowed]) + 24
    seeing = next((each for each in ladder if each.bits >= tiny), ladder[-1])
    for coarser, following in itertools.pairwise(ladder):
        finer = max(following, seeing)
        with precision(finer.bits + 64):
            x = coarser.unpack(coarser.narrow(point))
            found, exact = (values_in(field, each, [*x]) for each in (coarser, finer))
            if not all(map(gmpy2.is_finite, exact)) and following is ladder[-1]:
                return 0, 0
            # One error may be small by chance, and a radix is often far more exact than it promises.
            errors = (found - exact) * gmpy2.exp2(coarser.bits + (16 if coarser.is_wide else 1))
            is_finite = all(map(gmpy2.is_finite, errors))
            needed = _bits_for(field, point, np.column_stack([errors, 0 * errors]), scale, h, J)
            speed = max(np.max(abs(exact) / scale), 1 / abs(h))
            # A quadrature's error need not fall as fast as the rounding errors, so it is not extrapolated.
            is_measured = needed[1] <= coarser.bits or not field.has_quadrature
            if is_finite and is_measured and np.max(abs(found - exact) / scale) <= LINEAR * speed:
                return needed[0], max(needed[1], at_least)
            at_least = max(at_least, min(needed[1] if is_finite else math.inf, coarser.bits + 1))
    return 0, math.inf


def values_in(field: Function, arithmetic: Arithmetic, point: Sequence[mpfr]) -> ExactArray:
    """A traced field at one point, by compiled code of this arithmetic."""
    kernel = _kernel(field, arithmetic, threading.get_ident())
    return arithmetic.unpack(kernel(arithmetic.narrow(point)[:, None]))[:, 0]


@functools.lru_cache(maxsize=32)
def _kernel(field: Function, arithmetic: Arithmetic, thread: int) -> Kernel:
    """A kernel for measuring. Beyond float64 it is interpreted, since machine code would not pay."""
    assert isinstance(field, Traced)
    measured = Traced(field.program, field.parameters, unrolls=field.unrolls and arithmetic == FLOAT64)
    return measured.kernel(arithmetic, arithmetic)


def reference_bits(point: Sequence[mpfr], bits: int, may_cancel: bool) -> int:
    """The precision at which the field counts as exact, compared with an evaluation at `bits`."""
    # A term that is lost altogether, as y is in exp(y) − 1, leaves no noise at any nearby precision.
    widest = min(MASTER_BITS + round_up(4 * smallness(point), 128), MAX_BITS) if may_cancel else 0
    return max(bits + 128, widest)


def _evaluate(field: Function, point: Sequence[mpfr], bits: int) -> ExactArray:
    with precision(bits):
        return field(point)


def _after_one_step(
    field: Function, point: Sequence[mpfr], sources: ExactArray, scale: FloatArray, h: float, J: FloatMatrix
) -> NumberArray:
    """The errors that errors of the field leave in the state after a step, in units of `scale`.

    They are (4/h − J)⁻¹ times the `sources`, so stiff components damp them.
    """
    n, scaled = len(scale), sources / scale[:, None]
    if n > SMALL or field.jacobian is not None or field.has_loops:
        return solve_shifted(J, 4 / h, np.nan_to_num(to_float(scaled)), scale)
    tangent = field.in_mpfr(tangent=True)
    exact = np.array([tangent([*point, *map(mpfr, row)]) for row in identity(n)], dtype=object).T
    exact[~np.isfinite(to_float(exact))] = mpfr(0)
    return solve(identity(n) * (4 / mpfr(h)) - exact * scale / scale[:, None], scaled)


def bits_for_growth(amplification: mpfr | float) -> float:
    """The bits at which a rounding error, magnified this much, stays well below 1."""
    if not 0 < amplification < math.inf:
        return 0
    exponent, mantissa = gmpy2.frexp(ZERO + amplification)
    return min(exponent + math.log2(mantissa) + _SPARE_BITS, MAX_BITS)
