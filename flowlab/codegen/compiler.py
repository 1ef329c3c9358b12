"""Straight-line code as a kernel: unrolled into machine code if it is short, and otherwise interpreted."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from gmpy2 import mpq
from llvmlite import ir

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64, LANES, Arithmetic
from flowlab.arithmetic.radix import MOST_BITS
from flowlab.codegen import bytecode, machine
from flowlab.codegen.elementary import ALGEBRA, IN_DOUBLES, IN_LIMBS
from flowlab.codegen.packs import ADDRESS, INDEX, PACK, Packs
from flowlab.tracing.code import Code

# Inlining float64's elementary functions into longer code than this costs time and gains little.
_INLINE_LIMIT = 1200

# LLVM takes about 0.3 s over this many nodes. Longer code goes to the compiled interpreter, which is
# about five times slower in float64, and one and a half times in double-double.
_UNROLL_LIMIT = {FLOAT64.bits: 3000, DOUBLE_DOUBLE.bits: 500}

# Turning an mpfr into digits, or back, takes as long as this many operations of gmpy2.
_CONVERSION_COST = 20


def native_kernel(
    code: Code,
    state: Arithmetic,
    inner: Arithmetic,
    values: Sequence[Any],
    dither: bool,
    unrolls: bool = True,
) -> tuple[Any, np.ndarray] | None:
    """The entry and the parameters of a kernel, or None if gmpy2 has to do the work. state ≤ inner."""
    if unrolls and inner.bits == state.bits and (address := _unrolled(code, state.bits)):
        return address, state.pack(values, dither)
    if inner.bits > MOST_BITS or not _can_compile(code, inner):
        return None
    if not state.is_compiled and len(code.nodes) < _CONVERSION_COST * (code.inputs + len(code.outputs)):
        return None
    return bytecode.interpreted(code, state, inner, values, dither)


def _operations(arithmetic: Arithmetic) -> dict[str, Any]:
    return IN_DOUBLES if arithmetic == FLOAT64 else IN_LIMBS


def _can_compile(code: Code, arithmetic: Arithmetic) -> bool:
    return code.operations <= _operations(arithmetic).keys()


@functools.lru_cache(maxsize=1024)
def _unrolled(code: Code, bits: int) -> int | None:
    """The address of machine code that is written for `code` alone, if it is to have any."""
    arithmetic = Arithmetic(bits)
    if len(code.nodes) > _UNROLL_LIMIT.get(bits, 0) or not _can_compile(code, arithmetic):
        return None
    return machine.address_of(
        lambda name: _Writer(code, arithmetic, name).module, code.nodes, code.outputs, bits
    )


class _Writer:
    """Writes one kernel: a loop over packs of columns, whose body calls one routine an operation."""

    def __init__(self, code: Code, arithmetic: Arithmetic, name: str) -> None:
        self.module = ir.Module()
        self.arithmetic = arithmetic
        self.limbs = 1 if arithmetic == FLOAT64 else 2
        self.is_short = len(code.nodes) <= _INLINE_LIMIT
        kernel = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [ADDRESS] * 3 + [INDEX] * 2), name)
        self.inputs, outputs, self.parameters, count, self.stride = kernel.args
        entry, loop, done = (kernel.append_basic_block() for _ in range(3))

        ir.IRBuilder(entry).branch(loop)
        self.builder = builder = ir.IRBuilder(loop)
        self.packs = packs = Packs(builder, self.limbs)
        self.column = builder.phi(INDEX)
        values: list[Sequence[ir.Value]] = []
        for node in code.nodes:
            values.append(self._evaluate(node, values))
        for row, node_index in enumerate(code.outputs):
            packs.store(packs.address(outputs, self.stride, INDEX(row), self.column), values[node_index])
        following = builder.add(self.column, INDEX(LANES))
        self.column.add_incoming(INDEX(0), entry)
        self.column.add_incoming(following, loop)
        builder.cbranch(builder.icmp_signed("<", following, count), loop, done)
        ir.IRBuilder(done).ret_void()

    def _evaluate(self, node: tuple[Any, ...], values: list[Sequence[ir.Value]]) -> Sequence[ir.Value]:
        packs = self.packs
        match node:
            case "input", row:
                return packs.load(packs.address(self.inputs, self.stride, INDEX(row), self.column))
            case "parameter", index:
                return packs.broadcast(self.builder.gep(self.parameters, [INDEX(index * self.limbs)]))
            case "literal", numerator, denominator:
                number = self.arithmetic.pack([mpq(numerator, denominator)]).view(float)
                return [ir.Constant(PACK, [limb] * LANES) for limb in number.tolist()]
        operation, *operands = node
        arguments = [limb for operand in operands for limb in values[operand]]
        result = self.builder.call(self._routine(operation, len(operands)), arguments)
        return [self.builder.extract_value(result, limb) for limb in range(self.limbs)]

    def _routine(self, operation: str, arity: int) -> ir.Function:
        name, limbs = f"flowlab.{operation}", self.limbs
        if name in self.module.globals:
            return self.module.globals[name]
        returned = ir.LiteralStructType([PACK] * limbs)
        routine = ir.Function(self.module, ir.FunctionType(returned, [PACK] * (limbs * arity)), name)
        routine.linkage, routine.calling_convention = "internal", "fastcc"
        if operation in ALGEBRA or (self.is_short and limbs == 1):
            routine.attributes.add("alwaysinline")
        builder = ir.IRBuilder(routine.append_basic_block())
        operands = [Packs(builder, limbs).number(routine.args[k * limbs :][:limbs]) for k in range(arity)]
        packed = ir.Constant(returned, ir.Undefined)
        for position, limb in enumerate(_operations(self.arithmetic)[operation](*operands).limbs):
            packed = builder.insert_value(packed, limb, position)
        builder.ret(packed)
        return routine
