"""Activations, with their derivatives of any order and the properties that a quadrature depends on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.codegen.placeholders import Placeholder, name_of
from flowlab.codegen.user_functions import UserFunction, of_one_number
from flowlab.numbers.checks import choice
from flowlab.numbers.exact import rational
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.json_values import Json, describe_numbers, restore_numbers, typed
from flowlab.numbers.multiprecision import precision
from flowlab.numbers.types import FloatArray, SymbolArray
from flowlab.tracing.derivatives import jacobian
from flowlab.tracing.kinks import without_marks
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol

# A user's activation is examined on this range, at this many points.
_REACH, _POINTS = 40, 2**14

# What users may give: a name, or a function that traces.
ActivationLike: TypeAlias = str | Callable[[Any], Any]


@dataclass(frozen=True)
class Activation:
    """An activation function φ. Two are equal if they have the same name and the same trace."""

    name: str
    formula: Callable[[Symbol], Symbol] = field(compare=False)
    # φ is analytic, and of moderate size, within this distance of the real axis. Zero means a kink.
    strip: float = 0.0
    is_odd: bool = False
    # The slopes below zero and above, if φ is linear on each side.
    slopes: tuple[mpq, mpq] | None = None
    # For a user's activation: the function, its trace, and the rate at which it grows exponentially.
    user_function: UserFunction | None = field(default=None, compare=False)
    trace: Traced | None = None
    growth: float = 0.0

    def __reduce__(self) -> tuple[object, ...]:
        if self.user_function is not None:
            function = self.user_function.function
            return as_activation, (getattr(function, "__wrapped__", function),)
        return (piecewise_linear, self.slopes) if self.slopes else (_named, (self.name,))

    def program(self, order: int) -> Program:
        """The program of φ's derivative of this order. Order 0 is φ itself."""
        return _derivative(self, order)

    def derivative(self, order: int, a: SymbolArray) -> SymbolArray:
        """φ's derivative of this order, at each entry of `a`."""
        program = self.program(order)
        return np.frompyfunc(lambda x: program.inline([x], ())[0], 1, 1)(a)

    def in_floats(self, order: int, a: FloatArray) -> FloatArray:
        """φ and its derivatives up to `order`, along a new first axis."""
        return (
            Traced(_derivatives(self, order)).kernel(FLOAT64, FLOAT64)(a.reshape(1, -1)).reshape(-1, *a.shape)
        )


@functools.lru_cache(maxsize=256)
def _derivative(activation: Activation, order: int) -> Program:
    if order == 0:
        return Program(lambda a, _: activation.formula(a[0]), 1, 0)
    return Program(lambda a, _: jacobian(lambda x: activation.derivative(order - 1, x), a), 1, 0)


@functools.lru_cache(maxsize=64)
def _derivatives(activation: Activation, order: int) -> Program:
    return Program(lambda a, _: [activation.derivative(k, a) for k in range(order + 1)], 1, 0)


def piecewise_linear(below: int | mpq, above: int | mpq) -> Activation:
    """The activation with these slopes below and above zero. At zero it has the slope `below`."""
    below, above = mpq(below), mpq(above)
    name = "relu" if (below, above) == (0, 1) else f"slopes {float(below):g} and {float(above):g}"
    return Activation(
        name, lambda a: (-a).apply("kink").if_less(0, a * above, a * below), slopes=(below, above)
    )


ERF = Activation("erf", lambda a: (a * a.like(mpq(1, 2)).sqrt()).erf(), 3, is_odd=True)
BUILT_IN = {
    activation.name: activation
    for activation in (
        ERF,
        Activation("tanh", lambda a: a.tanh(), math.pi / 2, is_odd=True),
        Activation("logistic", lambda a: a.expit(), math.pi),
        Activation("softplus", lambda a: a.logaddexp(0), math.pi),
        Activation("gelu", lambda a: a * a.ndtr(), 3),
        Activation("silu", lambda a: a * a.expit(), math.pi),
        piecewise_linear(0, 1),
    )
}
LINEAR = Activation("linear", lambda a: a, math.inf, is_odd=True)
_OTHER_NAMES = {"sigmoid": "logistic", "swish": "silu"}


def as_activation(given: object, also: tuple[Activation, ...] = ()) -> Activation:
    """Read an activation from a name or a function. The names of those in `also` are accepted too."""
    named = BUILT_IN | {activation.name: activation for activation in also}
    if isinstance(given, Activation):
        return given
    if isinstance(given, str):
        return named[choice(_OTHER_NAMES.get(given.strip().lower(), given), "activation", named)]
    if not callable(given):
        raise InputError(f"activation is {given!r}; expected a function, or one of {', '.join(named)}")
    return _examined(given)


def describe_activation(activation: Activation) -> str | Json:
    """The activation as JSON. A user's function is described only by its name."""
    if activation.user_function:
        return {"user": activation.name}
    return (
        {"slopes": describe_numbers(activation.slopes)}
        if activation.slopes and activation.name != "relu"
        else activation.name
    )


def restore_activation(described: str | Json, user_activation: Callable[[str], ActivationLike]) -> Any:
    """Read JSON into an argument for `as_activation`.

    `user_activation` gives the stand-in for a user's function, from its name.
    """
    if not isinstance(described, dict):
        return typed(described, str)
    return (
        user_activation(described["user"])
        if "user" in described
        else piecewise_linear(*restore_numbers(described["slopes"], 2))
    )


def _named(name: str) -> Activation:
    return as_activation(name, (LINEAR,))


def _examined(function: Callable[[Any], Any]) -> Activation:
    """Trace a user's function, and sample it to estimate its strip, its symmetry and its growth."""
    user_function = of_one_number(function, "the activation")

    def formula(a: Symbol) -> Symbol:
        return user_function.inline(np.array([a], dtype=object)).item()

    if isinstance(function, Placeholder) and not function.program:
        return Activation(function.name, formula, user_function=user_function)
    traced = Traced(Program(lambda a, _: formula(a[0]), 1, 0), unrolls=False)
    a = np.linspace(-_REACH, _REACH, _POINTS + 1)
    values = traced.kernel(FLOAT64, FLOAT64)(a[None])[0]
    if not np.isfinite(values).all():
        k = np.argmin(np.isfinite(values))
        raise InputError(
            f"the activation is {values[k]} at {a[k]:g}; expected a function that is finite on the whole line"
        )
    with precision(256):
        below, above = (rational(float(traced([mpfr(side)])[0])) * side for side in (-1, 1))
    if below != above and np.allclose(values, a * np.where(a > 0, float(above), float(below)), 1e-14, 0):
        return piecewise_linear(below, above)

    is_smooth_enough = traced.program.trace(FLOAT64.bits)[0].has_kinks and not _jumps(traced.program)

    # By Paley and Wiener, the spectrum of a function that is analytic in a strip d falls as exp(−dω).
    spectrum = abs(np.fft.rfft((values * np.exp(-a * a / 32))[1:]))
    highest = np.flatnonzero(spectrum >= 1e-13 * spectrum.max())[-1] * math.pi / _REACH
    far, near = (abs(values[abs(a) <= reach]).max() + 1e-300 for reach in (_REACH, _REACH / 2))
    return Activation(
        name_of(function),
        (lambda a: traced.program.inline([a], (), without_marks)[0]) if is_smooth_enough else formula,
        strip=30 / max(highest, 1) if highest < 400 else 0.0,
        is_odd=np.allclose(values, -values[::-1], 1e-14, 1e-15),
        user_function=user_function,
        trace=user_function.trace if isinstance(user_function.trace, Traced) else None,
        growth=2 * math.log(far / near) / _REACH,
    )


def _jumps(phi: Program) -> bool:
    """Whether φ or φ′ has a jump. If neither has, the fields are continuous, and kinks need no guards."""
    both = Program(lambda a, _: [*phi.inline(a, ()), *jacobian(lambda x: phi.inline(x, ()), a)[0]], 1, 0)
    kernel = Traced(both, unrolls=False).kernel(FLOAT64, FLOAT64)
    knots = np.sinh(np.linspace(-15, 15.001, _POINTS))
    for row in range(2):
        left, right = knots[:-1], knots[1:]
        with np.errstate(all="ignore"):
            # Each interval is halved towards its larger change.
            for _ in range(40):
                middle = (left + right) / 2
                a, m, b = (kernel(x[None])[row] for x in (left, middle, right))
                is_left = abs(m - a) > abs(b - m)
                left, right = np.where(is_left, left, middle), np.where(is_left, middle, right)
            if np.any(abs(b - a) > 1e-11 * (1 + abs(m))):
                return True
    return False
