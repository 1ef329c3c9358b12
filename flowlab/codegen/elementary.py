"""The primitive operations without branches, so that all lanes compute together.

Each function is written once, for double-doubles and for wider numbers. float64 takes most from the C
library. Those that activations spend their time in are written here for it too.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import gmpy2
from gmpy2 import mpfr, mpq

from flowlab.codegen.reals import Double, Pair
from flowlab.codegen.wide import IrNumber, Wide
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.numbers.multiprecision import precision
from flowlab.numbers.radix import MOST_BITS

# For the name of each operation of a trace, the function that writes its instructions.
Implementations = dict[str, Callable[..., IrNumber]]

Long = TypeVar("Long", Pair, Wide)
ShortOrLong = TypeVar("ShortOrLong", Double, Pair, Wide)

# Past this size, the multiple of ln 2 or π/2 to take from an argument cannot be found in doubles.
_REDUCIBLE = 2.0**46

_CONSTANT_BITS = MOST_BITS + 256
with precision(_CONSTANT_BITS):
    _HALF_PI, _LN2 = gmpy2.const_pi() / 2, gmpy2.const_log2()
    _TWO_OVER_ROOT_PI = 2 / gmpy2.sqrt(gmpy2.const_pi())
    _ANGLES = [gmpy2.atan(mpq(k, 8)) for k in range(9)]


def _polynomial(x: ShortOrLong, coefficients: Sequence[mpq]) -> ShortOrLong:
    """Σ coefficients[n] · xⁿ, by Horner's scheme."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _taylor_terms(radius: float, bits: int) -> int:
    """The first n at which radiusⁿ/n! is negligible."""
    return next(n for n in itertools.count(1) if n * math.log(radius) - math.lgamma(n + 1) < -0.7 * bits)


def _reduced(x: Long, period: mpfr) -> tuple[Double, Long]:
    """k and r in x = k · period + r. The period is taken away in pieces, whose multiples are exact."""
    k = (x.high / period).intrinsic("rint")
    multiple = x.like(-k)
    with precision(_CONSTANT_BITS):
        for _ in range(math.ceil(x.BITS / 53) + 2):
            piece = mpfr(period, 53)
            x, period = x + multiple * piece, period - piece
    return k, x


def _atan(x: ShortOrLong) -> ShortOrLong:
    """arctan x. The point (1, |x|) is rotated by a tabulated angle until its slope is at most 1/16."""
    size = abs(x)
    is_steep = x.like(1) < size
    rise, run = x.like(1).where(is_steep, size), size.where(is_steep, 1)
    high_rise, high_run = rise.high, run.high
    slope, angle = high_run.like(0), x.like(0)
    for k in range(1, 9):
        is_past = high_run * ((k - 0.5) / 8) < high_rise
        slope, angle = slope.like(k / 8).where(is_past, slope), x.like(_ANGLES[k]).where(is_past, angle)
    tangent = x.like(slope)
    rest = (rise - tangent * run) / (run + tangent * rise)
    terms = math.ceil(x.BITS / 8)
    angle = angle + rest * _polynomial(rest * rest, [mpq((-1) ** k, 2 * k + 1) for k in range(terms)])
    angle = x.like(0).where(high_run.compare("==", math.inf), angle)
    angle = (-angle + _HALF_PI).where(is_steep, angle)
    return (-angle).where(x < 0, angle)


def _small_expm1(x: Long) -> Long:
    """e^x − 1 for |x| < 0.36: by its series at a fraction of x, and then by doubling."""
    halvings = math.isqrt(x.BITS) // 2
    x = x * mpq(1, 2**halvings)
    terms = _taylor_terms(0.36 / 2**halvings, x.BITS + halvings)
    excess = x * _polynomial(x, [mpq(1, math.factorial(n)) for n in range(1, terms + 1)])
    for _ in range(halvings):
        excess = excess * (excess + 2)
    return excess


def _saturated(value: Long, x: Double, floor: int) -> Long:
    """`value`, or the limit of an exponential if x is out of all range."""
    return value.where(abs(x) < _REDUCIBLE, x.like(floor).where(x < 0, x * math.inf))


def _exp(x: Long) -> Long:
    k, rest = _reduced(x, _LN2)
    return _saturated((_small_expm1(rest) + 1).scaled(k), x.high, 0)


def _expm1(x: Long) -> Long:
    k, rest = _reduced(x, _LN2)
    excess = _small_expm1(rest)
    return _saturated(excess.where(k.compare("==", 0), (excess + 1).scaled(k) - 1), x.high, -1)


def _logarithm(x: Long, less_one: Long) -> Long:
    """log x, given also x − 1. A series corrects the guess of the C library."""
    k = x.log2().intrinsic("rint")
    near_one = x.scaled(-k)
    excess = less_one.where(k.compare("==", 0), near_one - 1)
    guess = x.like(excess.high.libm("log1p"))
    miss = excess + near_one * _small_expm1(-guess)
    series = [mpq((-1) ** n, n + 1) for n in range(math.ceil(x.BITS / 48))]
    value = x.like(k) * _LN2 + (guess + miss * _polynomial(miss, series))
    return value.where(k.is_finite(), k)


def _log(x: Long) -> Long:
    return _logarithm(x, x - 1)


def _pow(x: Long, y: Long) -> Long:
    base, power = x.leading, y.high
    sign = base.like(1).intrinsic("copysign", base).libm("pow", power)
    value = _exp(y * _log(abs(x))) * sign
    # The C library knows the special cases.
    return value.where(base.is_ordinary(), base.libm("pow", power))


def _sine(x: Long, quarter_turns: int) -> Long:
    """sin(x + quarter_turns · π/2), or NaN if x is too large to reduce."""
    k, r = _reduced(x, _HALF_PI)
    series = [mpq((-1) ** (n // 2), math.factorial(n)) for n in range(_taylor_terms(0.8, x.BITS) + 1)]
    square = r * r
    cosine, sine = _polynomial(square, series[0::2]), r * _polynomial(square, series[1::2])
    k = k + quarter_turns
    quadrant = k - (k * 0.25).intrinsic("floor") * 4
    value = cosine.where(abs(quadrant - 2).compare("==", 1), sine)
    return value.where(quadrant < 2, -value).where(abs(k) < _REDUCIBLE, k.like(math.nan))


def _small_erf(x: Long) -> Long:
    """erf x for |x| ≤ 1/2, by its series."""
    terms = range(_taylor_terms(0.25, x.BITS) + 1)
    series = [mpq((-1) ** n, math.factorial(n) * (2 * n + 1)) for n in terms]
    return x * _polynomial(x * x, series) * _TWO_OVER_ROOT_PI


def _large_erfc(x: Long) -> Long:
    """erfc x for x ≥ 1/2, by the trapezoidal rule, corrected for the pole (Chiarella and Reichel, 1968):

    erfc x = (h x/π) exp(−x²) (1/x² + 2 Σ exp(−k²h²)/(k²h² + x²)) − 2/(exp(2πx/h) − 1),

    to a relative error of about exp(−π²/h²). The last term is left out beyond x = π/h.
    """
    terms = math.ceil((x.BITS + 4) * math.log(2) / math.pi)
    # Far out the result is zero, and the products below must not overflow first.
    farthest = x.like(2**23 if DOUBLE_DOUBLE.bits < x.BITS else 28)
    x = farthest.where(farthest < x, x)
    with precision(_CONSTANT_BITS):
        pi = 2 * _HALF_PI
        h = gmpy2.sqrt(pi / terms)
        nodes = [(k * h) ** 2 for k in range(terms, 0, -1)]
        weights, factor, frequency = [2 * gmpy2.exp(-node) for node in nodes], h / pi, 2 * pi / h
    square = x * x
    above, below = x.like(1), square
    for node, weight in zip(nodes, weights, strict=True):
        shifted = square + node
        above, below = above * shifted + below * weight, below * shifted
    pole = (2 / (_exp(x * frequency) - 1)).where(x.high < float(frequency / 2), 0)
    return above / below * x * factor * _exp(-square) - pole


def _erf(x: Long) -> Long:
    large = 1 - _large_erfc(abs(x))
    return _small_erf(x).where(abs(x.high) < 0.5, (-large).where(x < 0, large))


def _erfc(x: Long) -> Long:
    large = _large_erfc(abs(x))
    return (1 - _small_erf(x)).where(abs(x.high) < 0.5, (2 - large).where(x < 0, large))


def _exp_parts(x: Double) -> tuple[Double, Double, Double]:
    """In float64: two powers of 2 and a small e, such that eˣ is their product times 1 + e."""
    x = x.like(-750).where(x < -750, x.like(750).where(x.compare(">", 750), x))
    k = (x * (1 / math.log(2))).intrinsic("rint")
    with precision(_CONSTANT_BITS):
        # Cody and Waite's reduction: the multiples of the first piece are exact.
        piece = mpfr(_LN2, 40)
        r = (x + k * -piece) + k * (piece - _LN2)
    half = (k * 0.5).intrinsic("floor")
    excess = r + r * r * _estrin(r, [mpq(1, math.factorial(n)) for n in range(2, 14)])
    return half.power_of_two(), (k - half).power_of_two(), excess


def _estrin(x: Double, coefficients: Sequence[mpq]) -> Double:
    """A polynomial in two chains of products, which the processor can overlap."""
    square = x * x
    return _polynomial(square, coefficients[0::2]) + x * _polynomial(square, coefficients[1::2])


def _float_exp(x: Double) -> Double:
    first, second, excess = _exp_parts(x)
    return (excess + 1) * first * second


def _float_expm1(x: Double) -> Double:
    first, second, excess = _exp_parts(x)
    scale = first * second
    return (scale * excess + (scale - 1)).where(x < 700, (excess + 1) * first * second)


def _float_log1p(x: Double) -> Double:
    """log(1 + x) in float64, from 1 + x = 2ᵏ(1 + f) and log(1 + f) = 2 artanh(f/(2 + f))."""
    total = x + 1
    k = (total * math.sqrt(0.5)).binade() + 1
    shrink = (2 - k).power_of_two() * 0.25
    # The second term restores what the sum has rounded away.
    f = x.where(k.compare("==", 0), (total * shrink - 1) + (x - (total - 1)) * shrink)
    s = f / (f + 2)
    square = s * s
    series = square * _estrin(square, [mpq(2, 2 * n + 1) for n in range(1, 11)])
    value = k * _LN2 + (f - s * (f - series))
    special = x.like(math.nan).where(total < 0, x.like(-math.inf).where(total < 1, x))
    return value.where(total.builder.and_(total.is_finite(), total.compare(">", 0)), special)


def _from_libm(name: str) -> Callable[..., Double]:
    return lambda x, *others: x.libm(name, *others)


# The operations that need no iteration, and cannot leave the range of doubles except by a product.
SIMPLE: Implementations = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "if_less": lambda a, b, then, otherwise: then.where(a < b, otherwise),
}
ALGEBRA: Implementations = SIMPLE | {"div": operator.truediv, "sqrt": lambda x: x.sqrt()}
ERF: Implementations = {"erf": _erf, "erfc": _erfc}
# All the operations, for double-doubles and wide numbers, and then for float64.
IN_LIMBS: Implementations = (
    ALGEBRA
    | ERF
    | {
        "atan": _atan,
        "exp": _exp,
        "expm1": _expm1,
        "log": _log,
        "log1p": lambda x: _logarithm(x + 1, x),
        "pow": _pow,
        "sin": lambda x: _sine(x, 0),
        "cos": lambda x: _sine(x, 1),
    }
)
IN_DOUBLES: Implementations = (
    ALGEBRA
    | {"atan": _atan, "exp": _float_exp, "expm1": _float_expm1, "log1p": _float_log1p}
    | {name: _from_libm(name) for name in ("log", "pow", "sin", "cos", "erf", "erfc")}
)
