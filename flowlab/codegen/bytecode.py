"""Straight-line code as instructions for the compiled interpreter. Nothing is compiled for a new field."""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab.codegen import interpreter
from flowlab.codegen.compiled_routines import Kind, limbs_of, routine_address
from flowlab.codegen.elementary import ERF
from flowlab.codegen.interpreter import FIELDS, HEADER, OPCODES, interpreter_address
from flowlab.codegen.jit import Handle
from flowlab.codegen.kernel import with_addresses
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, LANES, Arithmetic
from flowlab.numbers.multiprecision import precision, round_up, rounded
from flowlab.numbers.radix import SLOTS, Radix
from flowlab.numbers.table import Table
from flowlab.numbers.types import FloatArray, Number
from flowlab.tracing.code import Code
from flowlab.tracing.routines import ADD_ROW, ROUTINES
from flowlab.tracing.sums import PER_POINT, Loop, schedule
from flowlab.tracing.tape import LEAVES

# Registers start on a line of the processor's cache, which is this many doubles long.
_LINE = 8


class _Bytecode:
    """The instructions of some code, with a register allocated to each value.

    The first registers hold zero, the literals, and then the parameters. `size` counts the doubles in all of
    them.
    """

    def __init__(self, code: Code, kind: Kind, state_limbs: int) -> None:
        nodes = code.nodes
        literals = [k for k, node in enumerate(nodes) if node[0] == "literal"]
        parameters = [k for k, node in enumerate(nodes) if node[0] == "parameter"]
        self.literals = _limbs([0, *code.literals], kind, kind.bits + 64, False)
        self.parameters = [nodes[k][1] for k in parameters]

        instructions = _Instructions(code, state_limbs)
        listed, loops, self.routines = instructions.listed, instructions.loops, instructions.routines
        first_use = {x: at for at, (_, *named) in reversed([*enumerate(listed)]) for x in named}
        last_use = {x: at for at, (_, *named) in enumerate(listed) for x in named}
        for first, last in loops:
            # What was made before a loop is read again in each of its rounds.
            for _, *named in listed[first:last]:
                last_use |= {x: max(last_use[x], last) for x in named if first_use[x] < first}
        size, constants = limbs_of(kind) * LANES, [_ZERO, *literals, *parameters]
        place: dict[Hashable, int] = {k: size * register for register, k in enumerate(constants)}
        self.size = size * len(place)
        starts = {}
        for block, length in instructions.blocks.items():
            starts[block], self.size = self.size, self.size + size * length
        place |= {x: starts[x.block] + size * x.index for x in last_use if isinstance(x, _Entry)}
        ending: dict[int, list[Hashable]] = collections.defaultdict(list)
        for value, at in last_use.items():
            if value not in place and not isinstance(value, _Immediate):
                ending[at].append(value)

        free: list[int] = []
        rows = []
        for at, (operation, target, *operands) in enumerate(listed):
            # A register is used again as soon as it can be, so that all of them stay in the cache.
            free += [place[x] for x in ending[at] if x in place]
            if target not in place and not isinstance(target, _Immediate):
                if not free:
                    free.append(self.size)
                    self.size += size
                place[target] = free.pop()
            fields = (x.value if isinstance(x, _Immediate) else place[x] for x in (target, *operands))
            rows.append([OPCODES[operation], *fields])
        rows.append([OPCODES["stop"]])
        padded = [row + [0] * (FIELDS - len(row)) for row in rows]
        self.words = np.array(padded, np.int32).view(np.int64).ravel()


@dataclass(frozen=True)
class _Immediate:
    """An operand that names no register."""

    value: int


@dataclass(frozen=True)
class _Entry:
    """A register of a block. Blocks keep their registers throughout."""

    block: int
    index: int = 0


_ZERO = "zero"


class _Instructions:
    """The instructions of some code, before registers are allocated.

    Each one in `listed` is an operation, its target and its operands. A value is named by its node, or by any
    other key.
    """

    def __init__(self, code: Code, state_limbs: int) -> None:
        self.nodes = nodes = code.nodes
        self.listed: list[tuple[Any, ...]] = []
        # The first and last instruction of each loop, the length of each block, and the routines called.
        self.loops: list[tuple[int, int]] = []
        self.blocks: dict[int, int] = {}
        self.routines: set[int] = set()
        for number, item in enumerate(schedule(code)):
            if isinstance(item, Loop):
                add_loop = self._add_sums if nodes[item.totals[0]][0] == "total" else self._add_triangle
                add_loop(item, number)
            elif nodes[item][0] == "input":
                self.listed.append((f"input{state_limbs}", item, _Immediate(nodes[item][1])))
            elif nodes[item][0] not in LEAVES:
                self._add_node(item, {})
        self.listed += [(f"output{state_limbs}", _Immediate(row), k) for row, k in enumerate(code.outputs)]

    def _add_node(self, k: int, in_loop: dict[int, Hashable]) -> None:
        """Add the instructions of node k. `in_loop` has the names that some nodes go by within a loop."""
        nodes, (operation, *operands) = self.nodes, self.nodes[k]
        if operation == "array":
            self.blocks[k] = len(operands)
            self.listed += [("move", _Entry(k, index), in_loop.get(j, j)) for index, j in enumerate(operands)]
        elif operation == "entry":
            self.listed.append(("move", k, _Entry(operands[0], nodes[operands[1]][1])))
        elif operation == "call":
            routine, n, r = (nodes[j][1] for j in operands[:3])
            self.blocks[k] = ROUTINES[routine].size(n, r)
            self._add_call(routine, [k, operands[3], operands[-1]], n, r)
        else:
            read = operands[2:] if operation in PER_POINT else operands
            self.listed.append((operation, *[in_loop.get(j, j) for j in (k, *read)]))

    def _add_call(self, routine: int, blocks: list[int], n: int, r: int) -> None:
        self.routines.add(routine)
        self.listed.append((f"call{routine}", *map(_Entry, blocks), _Immediate(n), _Immediate(r)))

    def _end_loop(self, operation: str, first: int, *bound: Hashable) -> None:
        """Add the jump back to the instruction `first`."""
        self.loops.append((first, len(self.listed)))
        self.listed.append((operation, _Immediate(len(self.listed) - first), *bound))

    def _add_sums(self, loop: Loop, number: int) -> None:
        """Add a loop of sums. For each column of the inputs in turn, the lanes take neighbouring terms."""
        nodes, listed = self.nodes, self.listed
        in_loop: dict[int, Hashable] = {
            k: (number, k) for k in (*loop.constants, *loop.outer, *loop.inner, *loop.totals)
        }
        listed.extend(("move", k, _ZERO) for k in loop.totals)
        each_lane = len(listed)
        listed.extend(("spread", in_loop[k], k) for k in loop.constants)
        listed.extend(("move", in_loop[k], _ZERO) for k in loop.totals)
        each_row = len(listed)
        for k in loop.outer:
            self._add_node(k, in_loop)
        each_column = len(listed)
        # A term is added as soon as it is known, which frees its register.
        totals = {nodes[k][3]: in_loop[k] for k in loop.totals}
        for k in loop.inner:
            self._add_node(k, in_loop)
            if total := totals.pop(k, None):
                listed.append(("add", total, total, in_loop[k]))
        listed.extend(("add", total, total, in_loop[k]) for k, total in totals.items())
        self._end_loop("next_column", each_column, in_loop[loop.columns])
        self._end_loop("next_row", each_row, in_loop[loop.rows])
        for k in loop.totals:
            turned = in_loop[k], "turned"
            for source in (in_loop[k], *[turned] * (LANES - 2)):
                listed.extend([("rotate", turned, source), ("add", in_loop[k], in_loop[k], turned)])
            listed.append(("keep", k, in_loop[k]))
        self._end_loop("next_lane", each_lane)

    def _add_triangle(self, loop: Loop, number: int) -> None:
        """Add the loop that rotates the rows of each point into a QR factor. It has no outer loop."""
        in_loop: dict[int, Hashable] = {k: (number, k) for k in loop.inner}
        (position,) = loop.totals
        start, *rows = self.nodes[position][3:]
        self.blocks[position] = self.blocks[start]
        self.listed += [("move", _Entry(position, k), _Entry(start, k)) for k in range(self.blocks[start])]
        each_point = len(self.listed)
        for k in loop.inner:
            self._add_node(k, in_loop)
            if self.nodes[k][0] in PER_POINT:
                self.listed.append(("spread", in_loop[k], in_loop[k]))
        for row in rows:
            n = self.blocks[row] - 2
            self._add_call(ROUTINES.index(ADD_ROW), [position, row, row], n, n)
        self._end_loop("next_point", each_point, loop.columns)


_bytecode = functools.lru_cache(maxsize=256)(_Bytecode)


def _limbs(values: Sequence[Number], kind: Kind, bits: int, dither: bool) -> FloatArray:
    """A row of limbs for each value. In a radix, `dither` moves them by a rounding at `bits`."""
    if isinstance(kind, Radix):
        rows = np.array([kind.split(x) for x in Arithmetic(bits).widened(values, dither)], dtype=float)
    else:
        rows = kind.pack(values, dither).view(float)
    return rows.reshape(-1, limbs_of(kind))


def _block(
    code: Code,
    kind: Kind,
    state: Arithmetic,
    values: Sequence[Number | Table],
    bits: int,
    dither: bool,
    spare: int = 0,
) -> FloatArray:
    """The interpreter's memory, with `spare` doubles left at its end."""
    bytecode = _bytecode(code, kind, 0 if state.is_wide else limbs_of(state))
    start = HEADER + len(bytecode.words)
    block = np.zeros(round_up(start + _LINE + bytecode.size, SLOTS) + spare)
    words = block.view(np.int64)
    words[HEADER:start] = bytecode.words
    start += -(block.ctypes.data // 8 + start) % _LINE
    words[interpreter.REGISTERS] = start
    for routine in bytecode.routines:
        words[interpreter.FIRST_ROUTINE + routine] = routine_address(routine, kind)
    words[interpreter.OUTPUT_DIGITS] = Radix.holding(state.bits).digits
    used = with_addresses([values[index] for index in bytecode.parameters], Arithmetic(kind.bits), dither)
    parameters = _limbs(used, kind, bits, dither)
    constants = np.repeat(np.vstack([bytecode.literals, parameters]), LANES)
    block[start : start + len(constants)] = constants
    return block


def _in_range(code: Code, values: Sequence[Number | Table]) -> bool:
    """Whether all constants keep their bits as double-doubles."""
    with precision(64):
        sizes = [abs(rounded(x)) for x in (*values, *code.literals) if not isinstance(x, Table)]
    return all(not x or 1 / interpreter.SAFE_SIZE < x < interpreter.SAFE_SIZE for x in sizes)


def interpreted(
    code: Code, state: Arithmetic, working: Arithmetic, values: Sequence[Number | Table], dither: bool
) -> Handle:
    """The entry and the parameters of a kernel on arrays of `state`, with the bits of `working`."""
    address_of = functools.partial(interpreter_address, has_erf=not code.operations.isdisjoint(ERF))
    if working == state and state <= DOUBLE_DOUBLE:
        return address_of(state), _block(code, state, state, values, 0, dither).view(state.dtype)
    if code.has_loops and working == DOUBLE_DOUBLE:
        # Terms that underflow cannot harm a sum.
        return address_of(working), _block(code, working, state, values, 0, dither)
    bits = max(working.bits, 128)
    radix = Radix.holding(bits)
    block = _block(code, radix, state, values, bits, dither)
    if (state, working) != (FLOAT64, DOUBLE_DOUBLE) or not _in_range(code, values):
        return address_of(radix), block.view(state.dtype)
    # Double-doubles are quicker. Columns that leave their range are done again in the radix.
    both = _block(code, working, state, values, 0, dither, spare=len(block) + _LINE)
    start = len(both) - len(block)
    start -= (both.ctypes.data - block.ctypes.data) // 8 % _LINE
    both[start : start + len(block)] = block
    both.view(np.int64)[[interpreter.FALLBACK, interpreter.FALLBACK_BLOCK]] = address_of(radix), start
    return address_of(working), both
