"""Traced functions of (t, y), evaluated on balls and on Taylor models."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

import numpy as np
from flint import arb, ctx, fmpq
from gmpy2 import is_finite, mpfr

from flowlab.numbers.exact import Irrational, rational
from flowlab.numbers.multiprecision import precision
from flowlab.numbers.table import Table
from flowlab.numbers.types import Number, SymbolArray
from flowlab.proofs.enclosures.taylor_models import UNIT, BallArray, Enclosed, Unproved, finite, range_of
from flowlab.tracing.derivatives import linearize
from flowlab.tracing.primitives import ELEMENTARY
from flowlab.tracing.program import Program

# A number as a problem gives it, and as a program's parameter, which may be a column of samples.
Given: TypeAlias = Number | fmpq | arb | Irrational
Parameter: TypeAlias = Given | Table


def fraction(number: Number | fmpq) -> fmpq:
    """A number as FLINT's rational. A float means the decimal that it prints as."""
    value = number if isinstance(number, fmpq) else rational(number)
    return fmpq(int(value.numerator), int(value.denominator))


@overload
def ball(number: Given) -> arb: ...
@overload
def ball(number: Table) -> BallArray: ...
def ball(number: Parameter) -> arb | BallArray:
    """A ball that holds the number, at the working precision. A table gives an array."""
    if isinstance(number, arb):
        return number
    if isinstance(number, Table):
        return np.array([*map(ball, number.exact())], dtype=object)
    if isinstance(number, Irrational):
        # MPFR and mpmath give their constants to within a few of the further bits.
        with precision(ctx.prec + 32):
            return ball(number.compute()) * (1 + UNIT / 2**ctx.prec)
    if isinstance(number, float | mpfr) and not is_finite(number):
        raise Unproved("a constant is not finite")
    if isinstance(number, mpfr):
        mantissa, exponent = map(int, number.as_mantissa_exp())
        return mantissa * arb(2) ** exponent
    return arb(fraction(number))


def _if_less(a: Enclosed, b: Enclosed | int, then: Enclosed, otherwise: Enclosed) -> Enclosed:
    if not ((difference := range_of(a - b)) < 0 or difference >= 0):
        raise Unproved("a function may change from one case to another there")
    return then if difference < 0 else otherwise


def _power(base: Enclosed, exponent: Enclosed) -> Enclosed:
    if not (isinstance(exponent, arb) and exponent.is_integer()):
        return (_checked(base.log()) * exponent).exp()
    result: Enclosed = arb(1)
    n = int(exponent.fmpq().numerator)
    for bit in f"{abs(n):b}":
        result = result * result * base if bit == "1" else result * result
    return result if n >= 0 else 1 / result


def _checked(x: Enclosed) -> Enclosed:
    return finite(x) if type(x) is arb else x


_RATIONAL = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")} | {
    "div": operator.truediv
}
_OPERATIONS: dict[str, Callable[..., Enclosed]] = {
    **_RATIONAL,
    **{name: operator.methodcaller(name) for name in ELEMENTARY},
    "pow": _power,
    "if_less": _if_less,
    "abs": lambda x: _if_less(x, 0, -x, x),
    "ball": lambda bound: range_of(bound).abs_upper() * UNIT,
}
# A sum over data has one row, and a column for each sample.
_SUMS: dict[str, Callable[..., Enclosed | BallArray | int]] = {
    "column": lambda _, count: np.array([*map(arb, range(int(count.unique_fmpz())))], dtype=object),
    "sample": lambda _, count, table: table,
    "total": lambda _, count, terms: sum(np.broadcast_to(terms, int(count.unique_fmpz()))),
}


def _on_arrays(operation: str, *operands: Enclosed | BallArray) -> Enclosed | BallArray | int:
    """Apply an operation of a program with sums, in which an operand may have an entry for each sample."""
    if operation in _SUMS:
        return _SUMS[operation](*operands)
    return np.frompyfunc(lambda *x: _checked(_OPERATIONS[operation](*x)), len(operands), 1)(*operands)


@dataclass(frozen=True, eq=False)
class Formula:
    """A program with values for its parameters. A series in it has terms for `bits`, and its remainder.

    An evaluation succeeds only if each operation is smooth on all of its operands' values.
    """

    program: Program
    parameters: Sequence[Parameter]
    bits: int = 53

    def __call__(
        self,
        t: Enclosed | fmpq,
        y: Sequence[Enclosed | fmpq] | BallArray,
        number: Callable[[Parameter], object] = ball,
    ) -> list[Any]:
        """The outputs, of the same kind as t and y: balls, models or rationals.

        `number` converts constants.
        """
        recorded, constants = self.program.trace(self.bits)
        code = recorded.code_for_proofs
        given = {"input": [t, *y], "parameter": [*self.parameters, *constants]}
        values: list[Any] = []
        has_loops = code.has_loops
        for operation, *operands in code.nodes:
            if operation == "literal":
                value = number(fmpq(*operands))
            elif operation in given:
                value = given[operation][operands[0]]
                value = number(value) if operation == "parameter" else value
            elif has_loops:
                value = _on_arrays(operation, *[values[k] for k in operands])
            else:
                value = _checked(_OPERATIONS[operation](*[values[k] for k in operands]))
            values.append(value)
        return [values[k] for k in code.outputs]

    def derivatives(self, t: Enclosed, y: Sequence[Enclosed] | BallArray) -> BallArray:
        """The Jacobian, with a row for each output, and a column for t and for each of y."""
        # The values are computed too, since a derivative may look smooth where its function jumps.
        found = Formula(_with_derivatives(self.program), self.parameters, self.bits)(t, y)
        return np.array(found, dtype=object).reshape(self.program.outputs, -1)[:, 1:]

    def vanishes(self, t: fmpq, y: Sequence[Given] | BallArray) -> bool:
        """Whether the first output is certainly zero at this point, whose numbers are exact or balls."""
        operations = self.program.trace(self.bits)[0].code_for_proofs.operations
        is_exact = not any(isinstance(x, arb | Irrational | Table) for x in (*y, *self.parameters))
        if is_exact and operations <= _RATIONAL.keys() and not self.program.trace(self.bits)[1]:
            return bool(self(t, [*map(fraction, y)], fraction)[0] == 0)
        return bool(self(ball(t), [*map(ball, y)])[0].is_zero())


@functools.lru_cache(maxsize=64)
def _with_derivatives(program: Program) -> Program:
    def rows(x: SymbolArray, p: SymbolArray) -> SymbolArray:
        values, change = linearize(lambda moved: program.inline(moved, p), x)
        return np.column_stack([values, *map(change, np.eye(len(x), dtype=object))])

    return Program(rows, program.inputs, program.parameters)
