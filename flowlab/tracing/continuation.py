"""A traced function of one variable, continued from a real point: as a Taylor series, or to complex values.

Where its formula has cases, the constant term or the real part chooses one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TypeVar

import numpy as np
from gmpy2 import mpq

from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.primitives import PRIMITIVES
from flowlab.tracing.program import Program
from flowlab.tracing.scalar import Scalar
from flowlab.tracing.tape import Symbol, apply_operation

_Kind = TypeVar("_Kind", bound=Scalar)


def taylor_coefficients(function: Program, value: Symbol, slope: Number, terms: int) -> SymbolArray:
    """The first `terms` coefficients of function(value + slope · y), in powers of y."""
    known = [value, value.like(slope)]
    series = _replayed(function, _Series(lambda n: known[n] if n < 2 else value.like(0), {}), value)
    return np.array([series[n] for n in range(terms)])


def complex_value(function: Program, real: Symbol, imaginary: Symbol) -> tuple[Symbol, Symbol]:
    """The real and the imaginary part of function(real + i · imaginary)."""
    found = _replayed(function, _Complex(real, imaginary), real)
    return found.a, found.b


def _replayed(function: Program, x: _Kind, symbol: Symbol) -> _Kind:
    """function(x), by running its code on another kind of `Scalar`. `symbol` gives the precision."""
    recorded, constants = function.trace(symbol.tape.bits if function.depends_on_bits else 53)
    values: list[_Kind] = []
    for operation, *operands in recorded.code.nodes:
        if operation == "input":
            values.append(x)
        elif operation in ("literal", "parameter"):
            values.append(x.like(mpq(*operands) if operation == "literal" else constants[operands[0]]))
        else:
            values.append(values[operands[0]].apply(operation, *(values[k] for k in operands[1:])))
    return values[recorded.code.outputs[0]]


class _Series(Scalar):
    """A power series whose coefficients are computed when they are first needed.

    `known` holds the constants and the results of operations, and is shared by all series of one expansion.
    """

    def __init__(self, coefficient: Callable[[int], Symbol], known: dict[Hashable, _Series]) -> None:
        self.coefficient, self.known = coefficient, known
        self.found: list[Symbol] = []

    def __getitem__(self, n: int) -> Symbol:
        while len(self.found) <= n:
            self.found.append(self.coefficient(len(self.found)))
        return self.found[n]

    def like(self, number: Number) -> _Series:
        if isinstance(number, _Series):
            return number
        constant = self[0].like(number)
        series = _Series(lambda n: constant.like(0) if n else constant, self.known)
        return self.known.setdefault(constant.position, series)

    def apply(self, operation: str, *others: _Series) -> _Series:
        # The derivative of a sine needs a cosine, whose derivative needs that same sine.
        if (key := (operation, self, *others)) not in self.known:
            self.known[key] = _result(operation, self, *others)
        return self.known[key]

    def derivative(self) -> _Series:
        return _Series(lambda n: self[n + 1] * (n + 1), self.known)


def _result(operation: str, a: _Series, *others: _Series) -> _Series:
    """The series of a primitive of series. An elementary function's follows from that of its derivative."""
    b = others[0] if others else a
    change: list[_Series] = []

    def coefficient(n: int) -> Symbol:
        if n == 0 or operation in ("add", "sub", "neg"):
            return a[n].apply(operation, *(x[n] for x in others))
        if operation == "mul":
            return sum((a[j] * b[n - j] for j in range(n + 1)), a[0].like(0))
        if operation == "div":
            return (a[n] - sum(y[j] * b[n - j] for j in range(n))) * (1 / b[0])
        if operation == "if_less":
            return a[0].if_less(b[0], others[1][n], others[2][n])
        if not change:
            operands = a, *others
            differentiate = PRIMITIVES[operation].change
            change.append(differentiate(apply_operation, y, *operands, *(x.derivative() for x in operands)))
        return change[0][n - 1] * mpq(1, n)

    y = _Series(coefficient, a.known)
    return y


class _Complex(Scalar):
    """The complex number a + ib. Functions with a cut have their principal values."""

    def __init__(self, a: Symbol, b: Symbol) -> None:
        self.a, self.b = a, b

    def like(self, number: Number) -> _Complex:
        return number if isinstance(number, _Complex) else _Complex(self.a.like(number), self.a.like(0))

    def apply(self, operation: str, *others: _Complex) -> _Complex:
        zero = self.a.like(0)
        if all(x.b.position == zero.position for x in (self, *others)):
            return _Complex(self.a.apply(operation, *(x.a for x in others)), zero)
        if operation in ("add", "sub", "neg"):
            real = self.a.apply(operation, *(x.a for x in others))
            return _Complex(real, self.b.apply(operation, *(x.b for x in others)))
        if operation == "if_less":
            bound, then, otherwise = others
            real = self.a.if_less(bound.a, then.a, otherwise.a)
            return _Complex(real, self.a.if_less(bound.a, then.b, otherwise.b))
        return _COMPLEX[operation](self, *others)

    def times_i(self) -> _Complex:
        return _Complex(-self.b, self.a)


def _angle(y: Symbol, x: Symbol) -> Symbol:
    """The argument of x + iy, off the negative real axis."""
    return 2 * (y / (y.hypot(x) + x)).arctan()


def _erf_excess(z: _Complex) -> _Complex:
    """erf(a + ib) − erf(a), by the trapezoidal rule with a step h (Abramowitz and Stegun, 7.1.29).

    Its terms peak at nh = |b|. Those that are left out matter only where |b| exceeds the reach.
    """
    a, b, pi = z.a, z.b, 4 * z.a.like(1).arctan()
    reach = math.sqrt(a.tape.bits * math.log(2) + 8)
    h, cos, sin = mpq(3, math.ceil(reach)), (2 * a * b).cos(), (2 * a * b).sin()
    # The first term has a limit at a = 0.
    shifted = a.if_less(0, a - 1e-140, a + 1e-140)
    real, imaginary = (shifted * b).sin() ** 2 / shifted, (2 * shifted * b).sin() / (2 * shifted)
    growth, rising, falling = (2 * h * b).exp(), 1, 1
    for n in range(1, math.ceil(2 * reach / h)):
        t, rising, falling = h * n, rising * growth, falling * (1 / growth)
        cosh, sinh = (rising + falling) / 2, (rising - falling) / 2
        size = a.like(-t * t).exp() / (a * a + t * t)
        real += (a * (1 - cosh * cos) + t * sinh * sin) * size
        imaginary += (a * cosh * sin + t * sinh * cos) * size
    return _Complex(real, imaginary) * z.like((-a * a).exp() * (2 * h) / pi)


_COMPLEX: dict[str, Callable[..., _Complex]] = {
    "mul": lambda z, w: _Complex(z.a * w.a - z.b * w.b, z.a * w.b + z.b * w.a),
    "div": lambda z, w: z * _Complex(w.a, -w.b) * z.like(1 / (w.a * w.a + w.b * w.b)),
    "abs": lambda z: z.if_less(0, -z, z),
    "exp": lambda z: _Complex(z.b.cos(), z.b.sin()) * z.like(z.a.exp()),
    "expm1": lambda z: _Complex(z.a.expm1() * z.b.cos() - 2 * (z.b / 2).sin() ** 2, z.a.exp() * z.b.sin()),
    "log": lambda z: _Complex(z.a.hypot(z.b).log(), _angle(z.b, z.a)),
    "log1p": lambda z: _Complex((z.a * (2 + z.a) + z.b * z.b).log1p() / 2, _angle(z.b, 1 + z.a)),
    "sqrt": lambda z: (z.log() / 2).exp(),
    "pow": lambda z, w: (z.log() * w).exp(),
    "sin": lambda z: _Complex(z.a.sin() * z.b.cosh(), z.a.cos() * z.b.sinh()),
    "cos": lambda z: _Complex(z.a.cos() * z.b.cosh(), -z.a.sin() * z.b.sinh()),
    "atan": lambda z: ((-z.times_i()).log1p() - z.times_i().log1p()).times_i() / 2,
    "erf": lambda z: _erf_excess(z) + z.like(z.a.erf()),
    "erfc": lambda z: -_erf_excess(z) + z.like(z.a.erfc()),
}
