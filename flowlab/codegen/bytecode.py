"""Straight-line code as instructions for the compiled interpreter. Nothing is compiled for a new field."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64, LANES, Arithmetic
from flowlab.arithmetic.multiprecision import precision, round_up, rounded
from flowlab.arithmetic.radix import SLOTS, Radix
from flowlab.codegen import interpreter
from flowlab.codegen.elementary import ERF
from flowlab.codegen.interpreter import FIELDS, HEADER, OPCODES, Kind, interpreter_address, limbs_of
from flowlab.tracing.code import Code
from flowlab.tracing.tape import LEAVES

# Registers start on a line of the processor's cache, which is this many doubles long.
_LINE = 8


class _Bytecode:
    """The instructions of some code. Its first registers hold its literals, and then its parameters."""

    def __init__(self, code: Code, kind: Kind, state_limbs: int) -> None:
        nodes = code.nodes
        literals = [k for k, node in enumerate(nodes) if node[0] == "literal"]
        parameters = [k for k, node in enumerate(nodes) if node[0] == "parameter"]
        self.literals = _limbs(code.literals, kind, kind.bits + 64, False)
        self.parameters = [nodes[k][1] for k in parameters]

        last_use = {k: at for at, node in enumerate(nodes) if node[0] not in LEAVES for k in node[1:]}
        last_use |= dict.fromkeys([*literals, *parameters, *code.outputs], len(nodes))
        size = limbs_of(kind) * LANES
        place = {k: size * register for register, k in enumerate([*literals, *parameters])}
        self.size = size * len(place)
        free: list[int] = []
        rows = []
        for at, (operation, *operands) in enumerate(nodes):
            if at in place:
                continue
            if operation == "input":
                operation += str(state_limbs)
            else:
                # A register is used again as soon as it can be, so that all of them stay in the cache.
                free += {place[k] for k in operands if last_use[k] == at}
                operands = [place[k] for k in operands]
            if not free:
                free.append(self.size)
                self.size += size
            place[at] = free.pop()
            rows.append([OPCODES[operation], place[at], *operands])
        rows += [[OPCODES[f"output{state_limbs}"], row, place[k]] for row, k in enumerate(code.outputs)]
        rows.append([OPCODES["stop"]])
        self.words = (
            np.array([row + [0] * (FIELDS - len(row)) for row in rows], np.int32).view(np.int64).ravel()
        )


_bytecode = functools.lru_cache(maxsize=256)(_Bytecode)


def _limbs(values: Sequence[Any], kind: Kind, bits: int, dither: bool) -> np.ndarray:
    """A row of limbs for each value. In a radix, `dither` moves them by a rounding at `bits`."""
    if isinstance(kind, Radix):
        rows = np.array([kind.split(x) for x in Arithmetic(bits).widened(values, dither)], dtype=float)
    else:
        rows = kind.pack(values, dither).view(float)
    return rows.reshape(-1, limbs_of(kind))


def _block(
    code: Code, kind: Kind, state: Arithmetic, values: Sequence[Any], bits: int, dither: bool, spare: int = 0
) -> np.ndarray:
    """The interpreter's memory, with `spare` doubles left at its end."""
    bytecode = _bytecode(code, kind, 0 if state.is_wide else limbs_of(state))
    start = HEADER + len(bytecode.words)
    block = np.zeros(round_up(start + _LINE + bytecode.size, SLOTS) + spare)
    words = block.view(np.int64)
    words[HEADER:start] = bytecode.words
    start += -(block.ctypes.data // 8 + start) % _LINE
    words[interpreter.REGISTERS] = start
    words[interpreter.OUTPUT_DIGITS] = Radix.holding(state.bits).digits
    parameters = _limbs([values[index] for index in bytecode.parameters], kind, bits, dither)
    constants = np.repeat(np.vstack([bytecode.literals, parameters]), LANES)
    block[start : start + len(constants)] = constants
    return block


def _in_range(code: Code, values: Sequence[Any]) -> bool:
    """Whether all constants keep their bits as double-doubles."""
    with precision(64):
        sizes = [abs(rounded(x)) for x in (*values, *code.literals)]
    return all(not x or 1 / interpreter.SAFE_SIZE < x < interpreter.SAFE_SIZE for x in sizes)


def interpreted(
    code: Code, state: Arithmetic, working: Arithmetic, values: Sequence[Any], dither: bool
) -> tuple[Any, np.ndarray]:
    """The entry and the parameters of a kernel on arrays of `state`, with the bits of `working`."""
    address_of = functools.partial(interpreter_address, has_erf=not code.operations.isdisjoint(ERF))
    if working == state and state <= DOUBLE_DOUBLE:
        return address_of(state), _block(code, state, state, values, 0, dither).view(state.dtype)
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
