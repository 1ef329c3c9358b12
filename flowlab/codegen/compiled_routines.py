"""The linear algebra of `tracing.routines` as machine code, on the interpreter's registers.

void routine(register *result, register *first, register *second, int64 n, int64 r)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from llvmlite import ir

from flowlab.codegen import cgutils, machine
from flowlab.codegen.packs import INDEX, PACK, Packs
from flowlab.codegen.wide import SLOT, IrNumber, Wide, read, write
from flowlab.numbers.formats import FLOAT64, LANES, Arithmetic
from flowlab.numbers.radix import Radix
from flowlab.tracing.routines import ROUTINES

# The format of the numbers in registers: float64, double-double, or so many digits.
Kind = Arithmetic | Radix
ROUTINE = ir.FunctionType(ir.VoidType(), [SLOT] * 3 + [INDEX] * 2)

# Far more than Jacobi's method has been seen to need at any precision.
_MOST_SWEEPS = 60


def limbs_of(kind: Kind) -> int:
    """How many doubles hold one number."""
    if isinstance(kind, Radix):
        return kind.digits + 1
    return 1 if kind == FLOAT64 else 2


def number_at(builder: ir.IRBuilder, slot: ir.Value, kind: Kind) -> IrNumber:
    """The number in a register. A wide one stays there, and changes with it."""
    if isinstance(kind, Radix):
        return Wide(builder, slot, kind)
    return Packs(builder, limbs_of(kind)).number([x.value for x in read(builder, slot, limbs_of(kind))])


@functools.cache
def routine_address(index: int, kind: Kind) -> int:
    """The address of `ROUTINES[index]`, compiled for numbers of this kind."""

    def module(name: str) -> ir.Module:
        function = ir.Function(ir.Module(), ROUTINE, name)
        builder = ir.IRBuilder(function.append_basic_block())
        result, *operands = (_Registers(builder, first, kind) for first in function.args[:3])
        sizes = (_Index(builder, size) for size in function.args[3:])
        ROUTINES[index].run(_Loops(builder, kind, result[0]), result, operands, *sizes)
        builder.ret_void()
        return function.module

    return machine.address_of(module, "routine", index, kind)


def _value(index: _Index | int) -> ir.Value:
    return index.value if isinstance(index, _Index) else INDEX(index)


@dataclass(frozen=True)
class _Index:
    """An integer whose operators write instructions."""

    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: _Index | int) -> _Index:
        return _Index(self.builder, self.builder.add(self.value, _value(other)))

    def __sub__(self, other: _Index | int) -> _Index:
        return _Index(self.builder, self.builder.sub(self.value, _value(other)))

    def __mul__(self, other: _Index | int) -> _Index:
        return _Index(self.builder, self.builder.mul(self.value, _value(other)))

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class _Registers:
    """An array of numbers in neighbouring registers."""

    builder: ir.IRBuilder
    first: ir.Value
    kind: Kind

    def _slot(self, index: _Index | int) -> ir.Value:
        return self.builder.gep(self.first, [_value(index * limbs_of(self.kind))])

    def __getitem__(self, index: _Index | int) -> IrNumber:
        number = number_at(self.builder, self._slot(index), self.kind)
        if not isinstance(number, Wide):
            return number
        # A copy, since the register may be written while the number is still in use.
        copy = cgutils.alloca_once(self.builder, PACK, limbs_of(self.kind))
        write(self.builder, copy, number.limbs)
        return number_at(self.builder, copy, self.kind)

    def __setitem__(self, index: _Index | int, number: IrNumber) -> None:
        write(self.builder, self._slot(index), number.limbs)


class _Loops:
    """The `Loops` of machine code. Python runs each loop's body once, which writes its instructions."""

    def __init__(self, builder: ir.IRBuilder, kind: Kind, any_number: IrNumber) -> None:
        self.builder, self.bits, self.number = builder, kind.bits, any_number.like

    def range(self, start: _Index | int, stop: _Index | int) -> Iterator[_Index]:
        with cgutils.for_range_slice(self.builder, _value(start), _value(stop), INDEX(1)) as (index, _):
            yield _Index(self.builder, index)

    def sweeps(self, n: _Index, excess: Callable[[], IrNumber]) -> Iterator[None]:
        builder = self.builder
        with cgutils.for_range(builder, INDEX(_MOST_SWEEPS)) as loop:
            lanes = builder.bitcast(self.number(0) < excess(), ir.IntType(LANES))
            with builder.if_then(builder.icmp_unsigned("==", lanes, lanes.type(0))):
                loop.do_break()
            yield

    def if_less(self, a: IrNumber, b: IrNumber, then: IrNumber, otherwise: IrNumber) -> IrNumber:
        return then.where(a < b, otherwise)
