"""A traced function at many points in compiled code, with a running bound on its rounding errors.

The bound is Wilkinson's, to first order (Higham, Accuracy and Stability of Numerical Algorithms, 3.3).
It tells at which points too much has cancelled, so that only those need the master precision.
"""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Sequence

import numpy as np
from gmpy2 import mpq

from flowlab.codegen.functions import Traced
from flowlab.codegen.kernel import Kernel
from flowlab.numbers.formats import DOUBLE_DOUBLE, Arithmetic
from flowlab.numbers.types import BoolArray, ExactArray, FloatArray, StoredArray, SymbolArray
from flowlab.tracing.derivatives import linearize
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol

# The function is computed with at least this many bits more than are wanted of it.
_GUARD_BITS = 20
# If this many points have lost too much, they are done again with more bits.
_MANY, _MORE_BITS = 32, 128
# One operation may be wrong by this many bits more than a correctly rounded one.
_SLACK_BITS = 4
# Double-doubles below this have lost bits to underflow.
_UNDERFLOW = 1e-290
# Two numbers that differ by less than this times their bounds may compare the wrong way.
_TIE = 2.0**-90


def evaluate_bounded(
    function: Traced,
    rows: StoredArray,
    arithmetic: Arithmetic,
    origin: ExactArray | None,
    bits: float,
    floor: float | Sequence[float] | FloatArray = 0.0,
) -> tuple[StoredArray, BoolArray]:
    """The function at origin + each row, and which results have `bits` relative to max(|value|, floor).

    `arithmetic` is that of the rows and the results.
    """
    held = max(arithmetic, DOUBLE_DOUBLE)
    if not held.is_compiled or not len(rows) or function.has_loops:
        return arithmetic.zeros(len(rows), function.outputs), np.zeros(len(rows), dtype=bool)
    parameters = *function.parameters, *([0] * function.inputs if origin is None else origin)
    bounded, outputs = Traced(_with_bounds(function.program), parameters, unrolls=False), function.outputs

    def evaluate(points: StoredArray, working: Arithmetic) -> tuple[StoredArray, BoolArray, FloatArray]:
        found = _kernel(bounded, held, working, threading.get_ident())(held.converted(points.T, arithmetic)).T
        sizes = np.abs(held.floats(found))
        allowed = np.maximum(sizes[:, :outputs], floor) * 2.0 ** min(working.bits - _SLACK_BITS - bits, 1000)
        values = arithmetic.converted(found[:, :outputs], held)
        return values, (sizes[:, outputs:] < allowed).all(axis=1), sizes[:, 0]

    values, are_right, sizes = evaluate(rows, max(held, Arithmetic.holding(bits + _GUARD_BITS)))
    if not are_right.all():
        again = ~are_right & np.isfinite(sizes)
        if np.count_nonzero(again) >= _MANY:
            wider = Arithmetic.holding(held.bits + _MORE_BITS)
            values[again], are_right[again], _ = evaluate(rows[again], wider)
    return values, are_right


@functools.lru_cache(maxsize=64)
def _kernel(function: Traced, state: Arithmetic, working: Arithmetic, thread: int) -> Kernel:
    """The function's kernel, cached for each thread, since a kernel holds its working memory."""
    return function.kernel(state, working)


@functools.lru_cache(maxsize=64)
def _with_bounds(program: Program) -> Program:
    """A program that gives the outputs of `program`, and then bounds on their errors per unit roundoff.

    It takes further parameters, which are an origin that is added to the inputs.
    """

    def traced(x: SymbolArray, p: SymbolArray) -> list[Symbol]:
        tape, origin = x[0].tape, p[program.parameters :]
        recording, constants = program.trace(tape.bits)
        parameters = [*p[: program.parameters], *map(tape.symbol, constants)]
        values: list[Symbol] = []
        bounds: list[Symbol] = []
        for operation, *operands in recording.code.nodes:
            if operation == "input":
                (k,) = operands
                value, bound = x[k] + origin[k], 2 * (abs(x[k]) + abs(origin[k])) + _UNDERFLOW
            elif operation == "parameter":
                value = parameters[operands[0]]
                bound = abs(value) + _UNDERFLOW
            elif operation == "literal":
                value = tape.symbol(mpq(*operands))
                bound = tape.symbol(0) if operands[1] == 1 and abs(operands[0]) < 2**53 else abs(value)
            else:
                value, bound = _apply(operation, [values[k] for k in operands], [bounds[k] for k in operands])
            values.append(value)
            bounds.append(bound)
        return [listed[k] for listed in (values, bounds) for k in recording.code.outputs]

    return Program(traced, program.inputs, program.parameters + program.inputs)


def _apply(operation: str, operands: Sequence[Symbol], bounds: Sequence[Symbol]) -> tuple[Symbol, Symbol]:
    """The result of one operation, and its bound."""
    value = operands[0].apply(operation, *operands[1:])
    if operation in ("neg", "abs"):
        return value, bounds[0]
    if operation in ("add", "sub"):
        return value, bounds[0] + bounds[1] + abs(value)
    if operation == "if_less":
        a, b = operands[:2]
        unbounded = a.like(1).apply("div", a.like(0))
        return value, abs(a - b).if_less(_TIE * (bounds[0] + bounds[1]), unbounded, a.if_less(b, *bounds[2:]))
    _, change = linearize(lambda x: x[0].apply(operation, *x[1:]), np.array(operands, dtype=object))
    carried = (abs(change(row)[()]) for row in np.diag(np.array(bounds, dtype=object)))
    return value, functools.reduce(operator.add, carried, abs(value) + _UNDERFLOW)
