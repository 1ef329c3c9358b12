"""The primitive operations on numbers, each with its value and its derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from flowlab.numbers.types import Number

# Applies the primitive of a name to its operands, which are all symbols or all mpfr.
Apply = Callable[..., Any]


class Primitive(NamedTuple):
    """An operation on real numbers: how to compute its value, and its first-order change."""

    # A Python expression of gmpy2 numbers, with a place for each operand.
    expression: str
    # The change of the result y, from an `Apply`, y, the operands and the operands' changes.
    change: Callable[..., Any]


def _erf_slope(f: Apply, x: Number) -> Number:
    """The derivative of erf, 2 exp(−x²)/√π. x**0 is a 1 of the same kind as x, and atan 1 = π/4."""
    return f("exp", -x * x) / f("sqrt", f("atan", x**0))


# These have one operand, and gmpy2 and FLINT know them by the same names.
_ELEMENTARY: dict[str, Callable[..., Number]] = {
    "sqrt": lambda f, y, a, da: da * (1 / (y + y)),
    "exp": lambda f, y, a, da: da * y,
    "expm1": lambda f, y, a, da: da * f("exp", a),
    "log": lambda f, y, a, da: da / a,
    "log1p": lambda f, y, a, da: da / (1 + a),
    "sin": lambda f, y, a, da: da * f("cos", a),
    "cos": lambda f, y, a, da: -da * f("sin", a),
    "atan": lambda f, y, a, da: da / (1 + a * a),
    "erf": lambda f, y, a, da: da * _erf_slope(f, a),
    "erfc": lambda f, y, a, da: -da * _erf_slope(f, a),
}
ELEMENTARY = tuple(_ELEMENTARY)


def _power_change(f: Apply, y: Number, a: Number, b: Number, da: Number, db: Number) -> Number:
    # 0ᵇ is 0 for all b > 0, though ln 0 is infinite.
    return da * b * a ** (b - 1) + db * y * f("log", f("if_less", -f("abs", a), 0 * a, f("abs", a), a**0))


PRIMITIVES = {
    "add": Primitive("{} + {}", lambda f, y, a, b, da, db: da + db),
    "sub": Primitive("{} - {}", lambda f, y, a, b, da, db: da - db),
    "mul": Primitive("{} * {}", lambda f, y, a, b, da, db: da * b + a * db),
    "div": Primitive("{} / {}", lambda f, y, a, b, da, db: (da - y * db) * (1 / b)),
    "pow": Primitive("{} ** {}", _power_change),
    "neg": Primitive("-{}", lambda f, y, a, da: -da),
    "abs": Primitive("abs({})", lambda f, y, a, da: f("if_less", a, 0 * a, -da, da)),
    "if_less": Primitive(
        "{2} if {0} < {1} else {3}", lambda f, y, a, b, c, d, da, db, dc, dd: f("if_less", a, b, dc, dd)
    ),
} | {name: Primitive(f"gmpy2.{name}({{}})", change) for name, change in _ELEMENTARY.items()}
