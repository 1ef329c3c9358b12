"""The Taylor series of the solution of y′ = f(t, y), by recurrences on the nodes of the trace of f.

Row r of an array holds the series of node r. Column 0 is the node's value, and each further column follows
from those before it (Hairer, Nørsett and Wanner, Solving ODEs I, I.8).
"""

from __future__ import annotations

import functools
import graphlib
from typing import NamedTuple

import numpy as np

from flowlab.codegen.jit import CompiledNumber, dot, jitable, nearest_float
from flowlab.numbers.types import IntArray, StoredArray
from flowlab.tracing.code import Code, Recording
from flowlab.tracing.derivatives import jacobian
from flowlab.tracing.program import Program
from flowlab.tracing.tape import LEAVES, Symbol, Tape

# An instruction is an opcode, the row y that it writes, and up to three rows a, b and c that it reads.
_ADD, _SUB, _NEG, _SCALE, _MUL, _SQUARE, _DIV, _SQRT, _SELECT, _DERIVATIVE, _INTEGRAL = range(11)
_LINEAR = {"add": _ADD, "sub": _SUB, "neg": _NEG}


class Recurrences(NamedTuple):
    """The instructions that give one column of the series from those before it."""

    instructions: IntArray
    # The rows of the time and the state, and those of the field.
    inputs: IntArray
    outputs: IntArray


class Expansion(NamedTuple):
    """What is needed to expand the solution of one field.

    `values` gives column 0, with an output for each node. There are more `rows` than nodes, since some series
    belong to none. `convolutions` counts the instructions whose cost grows with the order.
    """

    values: Code
    recurrences: Recurrences
    rows: int
    convolutions: int


@functools.cache
def _slope(operation: str) -> Recording:
    """The derivative of an elementary function."""
    return Program(lambda x, p: jacobian(lambda a: [a[0].apply(operation)], x), 1, 0).trace(0)[0]


@functools.lru_cache(maxsize=64)
def expansion_of(field: Recording) -> Expansion:
    """Derive the recurrences from a field's trace."""
    tape = Tape(0, 0)
    inputs = tape.leaves("input", field.inputs)
    outputs = [symbol.position for symbol in field.replay(tape, inputs, keeps_markers=False)]
    varies: list[bool] = []

    def is_variable(position: int) -> bool:
        for name, *operands in tape.nodes[len(varies) : position + 1]:
            varies.append(name == "input" if name in LEAVES else any(varies[k] for k in operands))
        return varies[position]

    def recurrence(y: Symbol) -> tuple[int, list[Symbol], list[Symbol]]:
        """The opcode, the operands whose series it reads, and those of which it reads the value alone."""
        name, *positions = tape.nodes[y.position]
        operands = [Symbol(tape, k) for k in positions]
        a, b = operands[0], operands[-1]
        if name in _LINEAR:
            return _LINEAR[name], operands, []
        if name == "mul":
            a, b = (a, b) if is_variable(a.position) else (b, a)
            if not is_variable(b.position):
                return _SCALE, [a], [b]
            return (_SQUARE, [a], []) if a.position == b.position else (_MUL, [a, b], [])
        if name == "div":
            return (_DIV, [a, b], [1 / b]) if is_variable(b.position) else (_SCALE, [a], [1 / b])
        if name == "sqrt":
            return _SQRT, [a], [1 / (y + y)]
        if name == "abs":
            return _SELECT, [-a, a], [a.if_less(0, 1, 0)]
        if name == "if_less":
            return _SELECT, operands[2:], [a.if_less(operands[1], 1, 0)]
        if name == "pow":
            return _INTEGRAL, [b * a.log(), y] if is_variable(b.position) else [a, b * y / a], []
        return _INTEGRAL, [a, *_slope(name).replay(tape, [a], keeps_markers=False)], []

    found: dict[int, list[int]] = {}
    # The rows whose newest coefficient each row reads. An integral reads only older ones of its b.
    reads: dict[int, list[int]] = {}
    pending = list(outputs)
    while pending:
        if (y := pending.pop()) not in found and tape.nodes[y][0] != "input" and is_variable(y):
            opcode, series, values = recurrence(Symbol(tape, y))
            found[y] = [opcode, *(x.position for x in (*series, *values))]
            reads[y] = [x.position for x in (series[:1] if opcode == _INTEGRAL else series)]
            pending += [x.position for x in series]

    instructions, rows = [], len(tape.nodes)
    for y in filter(found.__contains__, graphlib.TopologicalSorter(reads).static_order()):
        opcode, *operands = found[y]
        if opcode == _INTEGRAL:
            instructions.append([_DERIVATIVE, rows, operands[0], 0, 0])
            operands[0], rows = rows, rows + 1
        instructions.append([opcode, y, *operands, 0, 0][:5])
    rows_of = (np.array(x, np.int64) for x in ([x.position for x in inputs], outputs))
    recurrences = Recurrences(np.array(instructions, np.int64).reshape(-1, 5), *rows_of)
    convolutions = sum(opcode in (_MUL, _SQUARE, _DIV, _SQRT, _INTEGRAL) for opcode, *_ in instructions)
    return Expansion(Code(tuple(tape.nodes), tuple(range(len(tape.nodes)))), recurrences, rows, convolutions)


@jitable
def expand(recurrences: Recurrences, series: StoredArray, reciprocals: StoredArray) -> None:
    """Fill the state's rows of `series`, given column 0 and the time's row. `reciprocals[k]` is 1/k."""
    instructions, inputs, outputs = recurrences.instructions, recurrences.inputs, recurrences.outputs
    order = series.shape[1] - 1
    for k in range(1, order + 1):
        for i in range(len(outputs)):
            series[inputs[1 + i], k] = series[outputs[i], k - 1] * reciprocals[k]
        for index in range(len(instructions) if k < order else 0):
            opcode, y = instructions[index, 0], series[instructions[index, 1]]
            a, b, c = (
                series[instructions[index, 2]],
                series[instructions[index, 3]],
                series[instructions[index, 4]],
            )
            if opcode == _ADD:
                y[k] = a[k] + b[k]
            elif opcode == _SUB:
                y[k] = a[k] - b[k]
            elif opcode == _NEG:
                y[k] = -a[k]
            elif opcode == _SCALE:
                y[k] = a[k] * b[0]
            elif opcode == _MUL:
                y[k] = _convolution(a, b, k, 0, k)
            elif opcode == _SQUARE:
                y[k] = _square(a, k, 0)
            elif opcode == _DIV:
                y[k] = (a[k] - _convolution(b, y, k, 1, k)) * c[0]
            elif opcode == _SQRT:
                y[k] = (a[k] - _square(y, k, 1)) * b[0]
            elif opcode == _SELECT:
                y[k] = a[k] if nearest_float(c[0]) else b[k]
            elif opcode == _DERIVATIVE:
                y[k - 1] = a[k] * k
            else:
                y[k] = _convolution(a, b, k - 1, 0, k - 1) * reciprocals[k]


@jitable
def _convolution(a: StoredArray, b: StoredArray, k: int, first: int, last: int) -> CompiledNumber:
    """Σ aⱼ bₖ₋ⱼ, for j from `first` to `last`."""
    return dot(a[first : last + 1], b[k - last : k - first + 1][::-1])


@jitable
def _square(a: StoredArray, k: int, first: int) -> CompiledNumber:
    """Σ aⱼ aₖ₋ⱼ, for j from `first` to k − `first`. Half of the terms repeat the others."""
    half = _convolution(a, a, k, first, (k - 1) // 2)
    return half + half if k % 2 else half + half + a[k // 2] * a[k // 2]
