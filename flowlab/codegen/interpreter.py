"""A compiled loop that runs any straight-line code. It is compiled once for each kind of number.

It is called as a kernel is. Its `parameters` are a block of memory that `bytecode` lays out: a header, the
instructions, and the registers, each of which holds one number for every lane.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from llvmlite import ir

from flowlab.codegen import cgutils, machine, wide_arrays
from flowlab.codegen.compiled_routines import ROUTINE, Kind, limbs_of, number_at
from flowlab.codegen.digits import Digits
from flowlab.codegen.elementary import ERF, IN_DOUBLES, IN_LIMBS, SIMPLE, Implementations
from flowlab.codegen.packs import INDEX, KERNEL, PACK, Packs, broadcast, indices, shuffle
from flowlab.codegen.reals import Double, Pair
from flowlab.codegen.wide import SLOT, IrNumber, Wide, read, write
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, LANES
from flowlab.numbers.radix import SLOTS, STORED_RADICES, Radix
from flowlab.tracing.routines import ROUTINES

# The header, in words of 8 bytes: where the registers start, the kernel and the block of a fallback, the
# digits of wide outputs, and the address of each routine.
REGISTERS, FALLBACK, FALLBACK_BLOCK, OUTPUT_DIGITS, FIRST_ROUTINE = range(5)
HEADER = FIRST_ROUTINE + len(ROUTINES)

# An instruction is this many int32: its opcode, its target, and up to four operands.
FIELDS = 6

# Inputs and outputs are doubles, double-doubles, or (at 0) wide numbers.
_TRANSFERS = [f"{direction}{limbs}" for direction in ("input", "output") for limbs in range(3)]
# The instructions of a sum. In its loop the lanes hold neighbouring terms, for one column of the inputs.
_LOOPS = "spread", "row", "column", "sample", "next_column", "next_row", "rotate", "keep", "next_lane"
# Those of linear algebra. In the loop of a QR factor, the lanes keep their columns and take a point a round.
_BLOCKS = "move", "next_point", *(f"call{index}" for index in range(len(ROUTINES)))
OPCODES = {name: opcode for opcode, name in enumerate(["stop", *_TRANSFERS, *IN_DOUBLES, *_LOOPS, *_BLOCKS])}

_ARITY = {"add": 2, "sub": 2, "mul": 2, "div": 2, "pow": 2, "if_less": 4}
_FIELD = ir.IntType(32)
_MASK = ir.VectorType(ir.IntType(1), LANES)

# A double-double between this and its inverse has the range for its low part, and for the errors of that.
SAFE_SIZE = 2.0**900


@functools.cache
def interpreter_address(kind: Kind, has_erf: bool = False) -> int:
    """The address of the interpreter for numbers of this kind.

    Beyond float64 the error functions are long code, so they are compiled only with `has_erf`.
    """
    operations = IN_DOUBLES if kind == FLOAT64 else IN_LIMBS
    wanted = {name: f for name, f in operations.items() if has_erf or kind == FLOAT64 or name not in ERF}
    return machine.address_of(lambda name: _Writer(kind, wanted, name).module, kind, [*wanted])


def _is_safe(x: Double) -> ir.Value:
    return x.builder.and_(abs(x) < SAFE_SIZE, abs(x).compare(">", 1 / SAFE_SIZE))


def _is_extreme(x: Double) -> ir.Value:
    """The lanes that are neither zero nor of a safe size."""
    return x.builder.not_(x.builder.or_(_is_safe(x), x.compare("==", 0)))


def _is_inexact(name: str, result: Pair, operands: Sequence[IrNumber]) -> ir.Value:
    """Whether the range of doubles may have cost a result some bits. It cannot harm a sum."""
    if name in SIMPLE and name != "mul":
        return _MASK(None)
    builder = result.high.builder
    has_zero = functools.reduce(builder.or_, [x.high.compare("==", 0) for x in operands])
    inexact = builder.select(has_zero, _is_extreme(result.high), builder.not_(_is_safe(result.high)))
    # The remainder of a quotient or a root can underflow though the result does not.
    return functools.reduce(builder.or_, [_is_extreme(x.high) for x in operands if name != "mul"], inexact)


class _Writer:
    """Writes the interpreter: a loop over packs of columns, around a loop over the instructions."""

    def __init__(self, kind: Kind, operations: Implementations, name: str) -> None:
        self.module, self.kind, self.operations, self.limbs = ir.Module(), kind, operations, limbs_of(kind)
        kernel = ir.Function(self.module, KERNEL, name)
        self.inputs, self.outputs, self.block, count, self.stride = kernel.args
        self.builder = builder = ir.IRBuilder(kernel.append_basic_block())
        self.counters = {x: cgutils.alloca_once_value(builder, INDEX(0)) for x in ("lane", "row", "column")}
        self.registers = builder.gep(self.block, [self._header(REGISTERS)])
        with cgutils.for_range_slice(builder, INDEX(0), count, INDEX(LANES)) as (self.column, _):
            inexact = self._run(builder.sub(count, self.column))
            if kind == DOUBLE_DOUBLE:
                self._fall_back(inexact, count)
        builder.ret_void()

    def _header(self, word: int) -> ir.Value:
        builder = self.builder
        return builder.load(builder.bitcast(builder.gep(self.block, [INDEX(word)]), INDEX.as_pointer()))

    def _run(self, columns_left: ir.Value) -> ir.Value:
        """Go through the instructions once. Returns the lanes whose results are not to be trusted."""
        builder = self.builder
        first = builder.bitcast(builder.gep(self.block, [INDEX(HEADER)]), _FIELD.as_pointer())
        before, fetch, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(fetch)
        builder.position_at_end(fetch)
        self.instruction, inexact = builder.phi(first.type), builder.phi(_MASK)
        self.instruction.add_incoming(first, before)
        inexact.add_incoming(_MASK(None), before)
        following = builder.gep(self.instruction, [INDEX(FIELDS)])
        switch = builder.switch(builder.load(self.instruction), done)
        operations = self.operations
        for name in (*_TRANSFERS, *operations):
            if name in ("input0", "output0") and not isinstance(self.kind, Radix):
                continue
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(_FIELD(OPCODES[name]), builder.block)
            if name in operations:
                slots = [self._register(k) for k in range(1, 2 + _ARITY.get(name, 1))]
                flags = builder.call(self._routine(name, operations[name], len(slots)), slots)
            elif name.startswith("input"):
                flags = _is_extreme(self._input(int(name[-1]), self.inputs, self._field(2), self.column))
            else:
                flags = _MASK(None)
                self._output(int(name[-1]))
            inexact.add_incoming(builder.or_(inexact, flags), builder.block)
            self.instruction.add_incoming(following, builder.block)
            builder.branch(fetch)
        for name in (*_LOOPS, *_BLOCKS):
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(_FIELD(OPCODES[name]), builder.block)
            repeats = (self._loop_step if name in _LOOPS else self._block_step)(name, columns_left)
            back = builder.gep(self.instruction, [builder.mul(self._field(1), INDEX(-FIELDS))])
            after = following if repeats is None else builder.select(repeats, back, following)
            inexact.add_incoming(inexact, builder.block)
            self.instruction.add_incoming(after, builder.block)
            builder.branch(fetch)
        builder.position_at_end(done)
        return inexact

    def _loop_step(self, name: str, columns_left: ir.Value) -> ir.Value | None:
        """Write an instruction of a sum. For one that ends a loop, return whether to go round again."""
        builder = self.builder
        if name.startswith("next_"):
            counter = self.counters[name.removeprefix("next_")]
            following = builder.add(builder.load(counter), INDEX(LANES if name == "next_column" else 1))
            if name == "next_lane":
                below = [builder.icmp_signed("<", following, bound) for bound in (columns_left, INDEX(LANES))]
                repeats = builder.and_(*below)
            else:
                repeats = builder.fcmp_ordered("<", builder.sitofp(following, PACK.element), self._float(2))
            builder.store(builder.select(repeats, following, INDEX(0)), counter)
            return repeats
        lane, column = (builder.load(self.counters[x]) for x in ("lane", "column"))
        if name == "sample":
            samples = builder.inttoptr(builder.fptosi(self._float(2), INDEX), PACK.element.as_pointer())
            self._input(0 if isinstance(self.kind, Radix) else self.limbs, samples, INDEX(0), column)
            return None
        if name in ("row", "column"):
            index = indices(builder, builder.load(self.counters[name]), PACK, is_run=name == "column")
            limbs = self._number(builder, self._register(1)).like(Double(builder, index)).limbs
        else:
            source, target = ([x.value for x in read(builder, self._register(k), self.limbs)] for k in (2, 1))
            if name == "spread":
                limbs = [broadcast(builder, builder.extract_element(x, lane), PACK) for x in source]
            elif name == "rotate":
                limbs = [shuffle(builder, x, x, [*range(1, LANES), 0]) for x in source]
            else:
                firsts = [builder.extract_element(x, INDEX(0)) for x in source]
                limbs = [builder.insert_element(x, y, lane) for x, y in zip(target, firsts, strict=True)]
        write(builder, self._register(1), limbs)
        return None

    def _block_step(self, name: str, columns_left: ir.Value) -> ir.Value | None:
        """Write an instruction of linear algebra. For `next_point`, return whether to go round again."""
        builder = self.builder
        if name == "move":
            write(builder, self._register(1), [x.value for x in read(builder, self._register(2), self.limbs)])
            return None
        if name != "next_point":
            address = self._header(FIRST_ROUTINE + int(name.removeprefix("call")))
            arguments = [*map(self._register, (1, 2, 3)), *map(self._field, (4, 5))]
            builder.call(builder.inttoptr(address, ROUTINE.as_pointer()), arguments)
            return None
        following = builder.add(builder.load(self.counters["column"]), INDEX(1))
        index, lanes, used = (
            Double(builder, indices(builder, x, PACK, is_run=is_run))
            for x, is_run in ((following, False), (INDEX(0), True), (columns_left, False))
        )
        goes_on = builder.and_(index < self._number(builder, self._register(2)).high, lanes < used)
        repeats = builder.icmp_unsigned(
            "!=", builder.bitcast(goes_on, ir.IntType(LANES)), ir.IntType(LANES)(0)
        )
        builder.store(builder.select(repeats, following, INDEX(0)), self.counters["column"])
        return repeats

    def _float(self, k: int) -> ir.Value:
        """The whole number, as a float, that the register of field k holds in all its lanes."""
        high = self._number(self.builder, self._register(k)).high
        return self.builder.extract_element(high.value, INDEX(0))

    def _fall_back(self, inexact: ir.Value, count: ir.Value) -> None:
        """Have another kernel, if one is named, do these columns again. The padding does not count."""
        builder, needed = self.builder, cgutils.false_bit
        for lane in range(LANES):
            is_used = builder.icmp_signed("<", builder.add(self.column, INDEX(lane)), count)
            needed = builder.or_(
                needed, builder.and_(is_used, builder.extract_element(inexact, _FIELD(lane)))
            )
        fallback = self._header(FALLBACK)
        with builder.if_then(builder.and_(needed, builder.icmp_signed("!=", fallback, INDEX(0)))):
            # Only kernels on float64 arrays have a fallback.
            arrays = [builder.gep(array, [self.column]) for array in (self.inputs, self.outputs)]
            block = builder.gep(self.block, [self._header(FALLBACK_BLOCK)])
            builder.call(
                builder.inttoptr(fallback, KERNEL.as_pointer()), [*arrays, block, INDEX(1), self.stride]
            )

    def _field(self, k: int) -> ir.Value:
        """Field k of the current instruction."""
        return self.builder.sext(self.builder.load(self.builder.gep(self.instruction, [INDEX(k)])), INDEX)

    def _register(self, k: int) -> ir.Value:
        """The address of the register that field k names."""
        return self.builder.bitcast(self.builder.gep(self.registers, [self._field(k)]), SLOT)

    def _number(self, builder: ir.IRBuilder, slot: ir.Value) -> IrNumber:
        return number_at(builder, slot, self.kind)

    def _routine(self, name: str, meaning: Callable[..., IrNumber], slots: int) -> ir.Function:
        """The function that applies an operation to registers, and returns the lanes that may be inexact."""
        routine = ir.Function(self.module, ir.FunctionType(_MASK, [SLOT] * slots), f"flowlab.{name}")
        routine.linkage = "internal"
        builder = ir.IRBuilder(routine.append_basic_block())
        operands = [self._number(builder, slot) for slot in routine.args[1:]]
        if name in SIMPLE:
            routine.attributes.add("alwaysinline")
            result = meaning(*(x.loaded() if isinstance(x, Wide) else x for x in operands))
        else:
            result = meaning(*operands)
        write(builder, routine.args[0], result.limbs)
        builder.ret(_is_inexact(name, result, operands) if isinstance(result, Pair) else _MASK(None))
        return routine

    def _wide_places(self, array: ir.Value, row: ir.Value, column: ir.Value) -> list[ir.Value]:
        """The addresses of a pack of neighbouring numbers in an array of wide ones."""
        first = Packs(self.builder, SLOTS).address(array, self.stride, row, column)
        return [self.builder.gep(first, [INDEX(SLOTS * lane)]) for lane in range(LANES)]

    def _input(self, limbs: int, array: ir.Value, row: ir.Value, column: ir.Value) -> Double:
        """Load a register from an array of numbers of so many limbs (0 if wide). Return its first limb."""
        packs, target = Packs(self.builder, limbs), self._register(1)
        if limbs:
            values = packs.load(packs.address(array, self.stride, row, column))
        else:
            digits = min(self.limbs - 1, STORED_RADICES[-1].digits)
            values = wide_arrays.gather(self.builder, self._wide_places(array, row, column), digits).limbs
        if limbs and isinstance(self.kind, Radix):
            high, *low = (self._number(self.builder, target).like(Double(self.builder, x)) for x in values)
            values = [*sum(low, high).limbs]
        write(self.builder, target, [*values, *[PACK(None)] * self.limbs][: self.limbs])
        return Double(self.builder, values[0])

    def _output(self, limbs: int) -> None:
        """Store a register in the outputs, as numbers of so many limbs (0 if wide)."""
        builder, row, number = self.builder, self._field(1), self._number(self.builder, self._register(2))
        if limbs:
            packs = Packs(builder, limbs)
            values = [*(number.to_pair() if isinstance(number, Wide) else number).limbs, PACK(None)]
            packs.store(packs.address(self.outputs, self.stride, row, self.column), values[:limbs])
            return
        assert isinstance(number, Wide)
        count = builder.sitofp(self._header(OUTPUT_DIGITS), PACK.element)
        count, found = Double(builder, broadcast(builder, count, PACK)), number.loaded()
        digits = [x.where(count.compare(">", k), 0) for k, x in enumerate(found.digits[: SLOTS - 2])]
        wide_arrays.scatter(
            self._wide_places(self.outputs, row, self.column), count, Digits(found.exponent, digits)
        )
