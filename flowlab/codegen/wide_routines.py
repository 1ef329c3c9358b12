"""The arithmetic on single wide numbers that compiled code calls by name.

Each routine reads from its operands how many digits to work with, so its callers are compiled only once.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator

import llvmlite.binding as llvm
from llvmlite import ir

from flowlab.codegen import cgutils, machine
from flowlab.codegen.digits import Digits
from flowlab.codegen.packs import ADDRESS, INDEX, PACK, broadcast, shuffle
from flowlab.codegen.reals import Double
from flowlab.codegen.wide import Wide, read, write
from flowlab.codegen.wide_arrays import COUNT, DIGITS, EXPONENT, gather, scatter
from flowlab.numbers.formats import LANES
from flowlab.numbers.radix import SLOTS, STORED_RADICES, Radix

_DOUBLE, _LANE = ir.DoubleType(), ir.IntType(32)
_SLOTS = ir.VectorType(_DOUBLE, SLOTS)
# The type of a stored wide number. As a packed structure it may lie at any address.
NUMBER = ir.LiteralStructType([_SLOTS], packed=True)

_SHORTEST = STORED_RADICES[0]


def call(name: str, builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    """Write a call of a routine. Numbers go by address, and so does the result."""
    result = cgutils.alloca_once(builder, _DOUBLE if name in ("high", "log2") else NUMBER)
    given = [result, *(cgutils.alloca_once_value(builder, x) if x.type == NUMBER else x for x in operands)]
    arguments = [builder.bitcast(x, ADDRESS) if x.type.is_pointer else x for x in given]
    prototype = ir.FunctionType(ir.VoidType(), [x.type for x in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, prototype, _symbol(name)), arguments)
    return builder.load(result)


@functools.cache
def link() -> None:
    """Make the routines known by name. It has to come before any caller is compiled or loaded."""
    for name in _ROUTINES:
        llvm.add_symbol(_symbol(name), machine.address_of(functools.partial(_module, name), "wide", name))


def _symbol(name: str) -> str:
    return f"flowlab_wide_{name}"


def negated(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    signs = _SLOTS([1.0] * DIGITS + [-1.0] * (SLOTS - DIGITS))
    return builder.insert_value(x, builder.fmul(builder.extract_value(x, 0), signs), 0)


def absolute(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    leading = builder.extract_element(builder.extract_value(x, 0), _LANE(DIGITS))
    return builder.select(Double(builder, leading) < 0, negated(builder, x), x)


def rounded_like(builder: ir.IRBuilder, x: ir.Value, other: ir.Value) -> ir.Value:
    """x, cut to as many digits as `other` has."""
    count = builder.extract_element(builder.extract_value(other, 0), _LANE(COUNT))
    places = Double(builder, _SLOTS([float(slot - DIGITS) for slot in range(SLOTS)]))
    is_kept = places < Double(builder, broadcast(builder, count, _SLOTS))
    slots = Double(builder, builder.extract_value(x, 0)).where(is_kept, 0).value
    return builder.insert_value(x, builder.insert_element(slots, count, _LANE(COUNT)), 0)


def _slot(builder: ir.IRBuilder, number: ir.Value, slot: int) -> Double:
    return Double(builder, builder.load(builder.gep(number, [INDEX(slot)])))


def _spread(x: Double) -> Double:
    return Double(x.builder, broadcast(x.builder, x.value, PACK))


def _load(builder: ir.IRBuilder, number: ir.Value, radix: Radix) -> Digits:
    """A stored number in every lane. Selections on lanes cost no branches, as those on one double would."""
    return Digits.of([_spread(_slot(builder, number, EXPONENT + k)) for k in range(1 + radix.digits)])


def _in_memory(builder: ir.IRBuilder, number: ir.Value, radix: Radix) -> Wide:
    slot = cgutils.alloca_once(builder, PACK, radix.digits + 1)
    write(builder, slot, _load(builder, number, radix).limbs)
    return Wide(builder, slot, radix)


def _store(out: ir.Value, x: Digits) -> None:
    scatter([out], x.exponent.like(len(x.digits)), x)


def _larger(a: Double, b: Double) -> Double:
    return b.where(a < b, a)


def _each_radix(count: Double) -> Iterator[Radix]:
    """Write what follows once for each radix, to be run for the first that has `count` digits."""
    for radix in STORED_RADICES[:-1]:
        with count.builder.if_then(count.compare("<=", radix.digits)):
            yield radix
            count.builder.ret_void()
    yield STORED_RADICES[-1]


def _binary(operation: Callable[..., Digits | Wide], builder: ir.IRBuilder, *numbers: ir.Value) -> None:
    """Write a routine that applies `operation`. The numbers are the result, and then the operands."""
    out, *operands = numbers
    for radix in _each_radix(_larger(*(_slot(builder, x, COUNT) for x in operands))):
        # A quotient is an iteration of many products, so it works on numbers in memory.
        fetch = _in_memory if operation is operator.truediv else _load
        result = operation(*(fetch(builder, x, radix) for x in operands))
        _store(out, result.loaded() if isinstance(result, Wide) else result)


def _from_double(builder: ir.IRBuilder, out: ir.Value, x: ir.Value) -> None:
    _store(out, Digits.from_double(_spread(Double(builder, x)), _SHORTEST))


def _to_double(convert: Callable[[Wide], Double], builder: ir.IRBuilder, out: ir.Value, x: ir.Value) -> None:
    builder.store(builder.extract_element(convert(_in_memory(builder, x, _SHORTEST)).value, _LANE(0)), out)


def _dot(builder: ir.IRBuilder, out: ir.Value, *arguments: ir.Value) -> None:
    """Write the inner product of two vectors, each given as an address and a stride in bytes.

    A first pass finds the most digits and the largest exponent. The second adds a term in each lane, in fixed
    point, so that the sum is rounded once.
    """
    a, a_stride, b, b_stride, terms = arguments

    def factors(k: ir.Value) -> list[ir.Value]:
        rows = (a, a_stride), (b, b_stride)
        return [cgutils.pointer_add(builder, first, builder.mul(k, stride)) for first, stride in rows]

    found = [cgutils.alloca_once_value(builder, _DOUBLE(x)) for x in (0, -math.inf, 0)]
    with cgutils.for_range(builder, terms) as term:
        x, y = ([_slot(builder, number, k) for k in range(DIGITS + 1)] for number in factors(term.index))
        count, top, estimate = (Double(builder, builder.load(place)) for place in found)
        count, top = _larger(count, _larger(x[COUNT], y[COUNT])), _larger(top, x[EXPONENT] + y[EXPONENT])
        for place, value in zip(found, (count, top, estimate + x[DIGITS] * y[DIGITS]), strict=True):
            builder.store(value.value, place)
    count, top, estimate = (Double(builder, builder.load(place)) for place in found)
    exponent = _spread(top + 2)

    zero = ir.GlobalVariable(builder.module, _SLOTS, "zero")
    zero.linkage, zero.global_constant = "private", True
    zero.initializer = _SLOTS([-math.inf if slot == EXPONENT else 0.0 for slot in range(SLOTS)])
    for radix in _each_radix(count):
        width = radix.digits + 3
        sums = cgutils.alloca_once(builder, PACK, width)
        write(builder, sums, [PACK(None)] * width)
        with cgutils.for_range_slice(builder, INDEX(0), terms, INDEX(LANES)) as (first, _):
            lanes = []
            for k in (builder.add(first, INDEX(lane)) for lane in range(LANES)):
                is_term = builder.icmp_signed("<", k, terms)
                lanes.append([builder.select(is_term, x, zero.bitcast(ADDRESS)) for x in factors(k)])
            operands = (gather(builder, places, radix.digits) for places in zip(*lanes, strict=True))
            total = Digits(exponent, read(builder, sums, width)).accumulated(*operands)
            write(builder, sums, total.limbs[1:])
        columns = read(builder, sums, width)
        for order in ([2, 3, 0, 1], [1, 0, 3, 2]):
            columns = [x + Double(builder, shuffle(builder, x.value, x.value, order)) for x in columns]
        _store(out, Digits(exponent, columns).floating(_spread(estimate)))


# For each routine, the function that writes its body, and the types of its operands.
_ROUTINES: dict[str, tuple[Callable[..., None], list[ir.Type]]] = {
    "add": (functools.partial(_binary, operator.add), [ADDRESS] * 2),
    "mul": (functools.partial(_binary, operator.mul), [ADDRESS] * 2),
    "truediv": (functools.partial(_binary, operator.truediv), [ADDRESS] * 2),
    "dot": (_dot, [ADDRESS, INDEX, ADDRESS, INDEX, INDEX]),
    "from_double": (_from_double, [_DOUBLE]),
    "high": (functools.partial(_to_double, lambda x: x.high), [ADDRESS]),
    "log2": (functools.partial(_to_double, lambda x: abs(x).log2()), [ADDRESS]),
}


def _module(routine: str, name: str) -> ir.Module:
    write_body, operands = _ROUTINES[routine]
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ADDRESS, *operands]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    write_body(builder, *function.args)
    builder.ret_void()
    return module
