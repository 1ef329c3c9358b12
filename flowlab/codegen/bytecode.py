"""Straight-line code as instructions for the compiled interpreter. Nothing is compiled for a new field."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64, LANES, Arithmetic
from flowlab.arithmetic.multiprecision import precision, round_up, vector
from flowlab.arithmetic.radix import Radix
from flowlab.codegen import interpreter
from flowlab.codegen.interpreter import FIELDS, HEADER, OPCODES, Kind, interpreter_address, limbs_of
from flowlab.codegen.kernel import KERNEL_TYPE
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
    """A row of limbs for each value. Those of a radix are rounded to `bits` first."""
    if isinstance(kind, Radix):
        rows = np.array([kind.split(x) for x in Arithmetic(bits).pack(values, dither)], dtype=float)
    else:
        rows = kind.pack(values, dither).view(float)
    return rows.reshape(-1, limbs_of(kind))


def _block(
    code: Code, kind: Kind, state: Arithmetic, values: Sequence[Any], bits: int, dither: bool, spare: int = 0
) -> np.ndarray:
    """The interpreter's memory, with `spare` doubles left at its end."""
    bytecode = _bytecode(code, kind, limbs_of(state) if state.is_compiled else 0)
    start = HEADER + len(bytecode.words)
    block = np.zeros(round_up(start + _LINE + bytecode.size, _LINE) + spare)
    words = block.view(np.int64)
    words[HEADER:start] = bytecode.words
    start += -(block.ctypes.data // 8 + start) % _LINE
    words[interpreter.REGISTERS] = start
    parameters = _limbs([values[index] for index in bytecode.parameters], kind, bits, dither)
    constants = np.repeat(np.vstack([bytecode.literals, parameters]), LANES)
    block[start : start + len(constants)] = constants
    return block


def _in_range(code: Code, values: Sequence[Any]) -> bool:
    """Whether all constants keep their bits as double-doubles."""
    with precision(128):
        sizes = abs(Arithmetic(128).pack([*values, *code.literals]))
    return all(not x or 1 / interpreter.SAFE_SIZE < x < interpreter.SAFE_SIZE for x in sizes)


def interpreted(
    code: Code, state: Arithmetic, working: Arithmetic, values: Sequence[Any], dither: bool
) -> tuple[Any, np.ndarray]:
    """The entry and the parameters of a kernel on arrays of `state`, with the bits of `working`."""
    if working == state and state.is_compiled:
        return interpreter_address(state), _block(code, state, state, values, 0, dither).view(state.dtype)
    bits = max(working.bits, 128)
    radix = Radix.holding(bits)
    block = _block(code, radix, state, values, bits, dither)
    if not state.is_compiled:
        return _on_objects(radix, block, state), state.zeros(1)
    if (state, working) != (FLOAT64, DOUBLE_DOUBLE) or not _in_range(code, values):
        return interpreter_address(radix), block.view(state.dtype)
    # Double-doubles are quicker. Columns that leave their range are done again in the radix.
    both = _block(code, working, state, values, 0, dither, spare=len(block) + _LINE)
    start = len(both) - len(block)
    start -= (both.ctypes.data - block.ctypes.data) // 8 % _LINE
    both[start : start + len(block)] = block
    both.view(np.int64)[[interpreter.FALLBACK, interpreter.FALLBACK_BLOCK]] = (
        interpreter_address(radix),
        start,
    )
    return interpreter_address(working), both


def _on_objects(radix: Radix, block: np.ndarray, state: Arithmetic) -> Callable[..., None]:
    run, limbs = KERNEL_TYPE(interpreter_address(radix)), limbs_of(radix)

    def on_arrays(inputs: np.ndarray, outputs: np.ndarray, count: int) -> None:
        stride = round_up(count, LANES)
        given, found = np.zeros((len(inputs), limbs, stride)), np.empty((len(outputs), limbs, stride))
        with precision(state.bits):
            parts = [[radix.split(x) for x in row] for row in inputs[:, :count].tolist()]
            given[..., :count] = np.array(parts, dtype=float).transpose(0, 2, 1)
            run(given.ctypes.data, found.ctypes.data, block.ctypes.data, count, stride)
            results = found[..., :count].transpose(0, 2, 1).reshape(-1, limbs).tolist()
            outputs[:, :count] = vector(map(radix.join, results)).reshape(-1, count)

    return on_arrays
