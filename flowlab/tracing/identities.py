"""Which results of a trace are equal for all values of its unknowns, by Schwartz and Zippel's test.

An unknown is a random residue modulo a large prime, and a known number stays a rational. A function that is
not rational gives a hash of its argument, with the function's symmetry. Nothing is rounded, so no term is too
small to count. Two results that differ are taken to be equal with a chance of about 2⁻⁵⁰.
"""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import gmpy2
from gmpy2 import mpfr, mpq

from flowlab.numbers.exact import Irrational, rational
from flowlab.numbers.multiprecision import precision
from flowlab.numbers.table import Table
from flowlab.tracing.code import Code
from flowlab.tracing.primitives import PRIMITIVES

_PRIME = 2**61 - 1
_HALF = pow(2, -1, _PRIME)
# A rational with more bits than this becomes a residue.
_MOST_BITS = 8192
_RING = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}

# A rational, or a residue, which is an int.
Value: TypeAlias = mpq | int


def unknown(*name: object) -> int:
    """The residue that stands for whatever has this name."""
    return int.from_bytes(hashlib.blake2b(repr(name).encode(), digest_size=8).digest()) % _PRIME


def signed(value: Value) -> tuple[int, int]:
    """A sign and a residue. A value and its negative have the same residue, and only 0 has the sign 0."""
    x = _residue(value)
    return (int(x > 0), x) if 2 * x < _PRIME else (-1, _PRIME - x)


def known(number: object) -> Value:
    """The `Value` of a program's parameter: a rational if it is one, and otherwise an unknown."""
    if isinstance(number, Table):
        return unknown(number.digest)
    if isinstance(number, Irrational):
        with precision(256):
            return unknown(str(number.compute()))
    try:
        return rational(number)
    except (ValueError, OverflowError):
        return unknown(str(number))


def outputs_of(code: Code, inputs: Sequence[Value], parameters: Sequence[Value]) -> list[Value]:
    """Run the code on `Value`s."""
    values: list[Value] = []
    for operation, *operands in code.nodes:
        if operation == "literal":
            value = mpq(*operands)
        elif operation in ("input", "parameter"):
            value = (inputs if operation == "input" else parameters)[operands[0]]
        elif operation in _RING:
            value = _in_ring(_RING[operation], values[operands[0]], values[operands[1]])
        else:
            value = _apply(operation, *(values[k] for k in operands))
        values.append(value or mpq(0))
    return [values[k] for k in code.outputs]


def _residue(x: Value) -> int:
    if type(x) is int:
        return x % _PRIME
    return int(x.numerator * _inverse(int(x.denominator % _PRIME)) % _PRIME)


def _inverse(x: int) -> int:
    return int(gmpy2.powmod(x, _PRIME - 2, _PRIME)) if x else unknown("infinity")


def _in_ring(operation: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Add, subtract or multiply: exactly for rationals of moderate length, and otherwise modulo the prime."""
    if type(a) is int or type(b) is int:
        return operation(_residue(a), _residue(b)) % _PRIME
    result = operation(a, b)
    return result if max(map(gmpy2.bit_length, result.as_integer_ratio())) < _MOST_BITS else _residue(result)


def _apply(operation: str, a: Value, *others: Value) -> Value:
    if operation == "neg":
        return _in_ring(operator.sub, mpq(0), a)
    if operation == "div":
        (b,) = others
        if not b:
            return unknown("over zero", _residue(a))
        return _in_ring(operator.mul, a, _inverse(b) if type(b) is int else 1 / b)
    if operation == "abs":
        return _apply("if_less", a, mpq(0), _apply("neg", a), a)
    if operation == "if_less":
        return _choice(_in_ring(operator.sub, a, others[0]), *others[1:])
    if operation == "total":
        sign, term = signed(others[1])
        return sign * unknown(operation, _residue(a), _residue(others[0]), term) % _PRIME
    if operation in PRIMITIVES and (value := _exactly(operation, a, *others)) is not None:
        return value
    return _function(operation, *map(_residue, (a, *others)))


def _choice(difference: Value, then: Value, otherwise: Value) -> Value:
    """The value of a selection: `then` if the difference is negative, else `otherwise`.

    An unknown difference mixes the two, with weights that are exchanged when it changes its sign.
    """
    if type(difference) is not int or not difference:
        return then if difference < 0 else otherwise
    sign, size = signed(difference)
    weight = _HALF + sign * unknown("sign", size)
    return (weight * _residue(then) + (1 - weight) * _residue(otherwise)) % _PRIME


def _exactly(operation: str, *arguments: Value) -> mpq | None:
    """The value of a function of rationals, if it is one too, as √4 and exp(0) are."""
    if any(type(x) is int for x in arguments):
        return None
    with precision(256) as context:
        result = (operator.pow if operation == "pow" else getattr(gmpy2, operation))(*map(mpfr, arguments))
        is_exact = not context.inexact and gmpy2.is_finite(result) and abs(gmpy2.get_exp(result)) < _MOST_BITS
        return mpq(result) if is_exact else None


def _function(operation: str, x: int, *others: int) -> int:
    """An unknown for the value of a function, with that function's symmetry."""
    sign, size = signed(x)
    match operation:
        case "sin" | "atan" | "erf":
            return sign * unknown(operation, size) % _PRIME
        case "cos":
            return unknown(operation, size)
        case "erfc":
            return (1 - _function("erf", x)) % _PRIME
        case "exp":
            return unknown(operation, size) if sign > 0 else _inverse(unknown(operation, size))
        case "expm1":
            return (_function("exp", x) - 1) % _PRIME
    return unknown(operation, x, *others)
