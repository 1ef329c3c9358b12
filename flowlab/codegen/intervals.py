"""Bounds on a traced function along a curve, by interval arithmetic in float64.

Each node has an interval, and a line with a remainder, which keeps what cancels in sums and products.
It also has `unresolved`: the most that its value can do between a few samples without their showing it.
That is zero for a polynomial, and for any other function on a range over which it is nearly one. Elsewhere
it is the width of the function's range, and is passed on to the outputs.

Nothing is rounded outwards. The bounds only say where to look, and what is found there decides.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq
from numpy.typing import NDArray

from flowlab.codegen.functions import Function, Traced
from flowlab.codegen.jit import jitable, nearest_float
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.table import Table
from flowlab.numbers.types import FloatArray, IntArray, StoredArray
from flowlab.tracing.code import Code
from flowlab.tracing.sums import Loop, schedule
from flowlab.tracing.tape import LEAVES

_NAMES = (
    "constant input add sub neg mul power abs if_less pow reciprocal "
    "sqrt log log1p exp expm1 sin cos atan erf erfc column sample store repeat"
)
_OPCODES = {name: opcode for opcode, name in enumerate(_NAMES.split())}
_BOUNDED = {*_OPCODES, *LEAVES, "div", "total"}
_CONSTANT, _INPUT, _ADD, _SUB, _NEG, _MUL, _POWER, _ABS, _IF_LESS, _POW, _RECIPROCAL = range(11)
_SQRT, _LOG, _LOG1P, _EXP, _EXPM1, _SIN, _COS, _ATAN, _ERF, _ERFC = range(11, 21)
# The instructions of a sum, whose loop takes the samples in turn.
_COLUMN, _SAMPLE, _STORE, _REPEAT = range(21, 25)

# For −1 ≤ x ≤ 1 along the curve, a node lies in [low, high], and within `rest` of centre + slope · x.
_NODE = np.dtype(
    [(name, np.int64) for name in ("opcode", "a", "b", "c", "d")]
    + [(name, float) for name in ("value", "low", "high", "centre", "slope", "rest", "unresolved")]
)

# This stands for infinity, so that no sum or product of bounds is NaN.
_HUGE = 1e300
# A function is nearly a polynomial while its argument keeps within this factor of its distance from a
# singularity, or within this width if the function has a scale of 1.
_RATIO, _WIDTH = 4.0, 2.0
# A product of a higher degree can be a pulse, as cos(t)⁶⁴ is.
HIGH_DEGREE = 12


class Enclosure(NamedTuple):
    """The nodes of a function, and those that are its outputs. It is empty if there is nothing to bound."""

    nodes: NDArray[np.void]
    outputs: IntArray
    # The tables that its sums read, end to end.
    samples: FloatArray


EMPTY = Enclosure(np.zeros(0, _NODE), np.zeros(0, np.int64), np.zeros(0))


def enclosure_of(
    function: Function | None, outputs: Sequence[int], degree: int, avoids_cases: bool = False
) -> Enclosure:
    """A new enclosure of these `outputs` of a function, or `EMPTY` if they need or allow none.

    They need none if all are polynomials of at most `degree`.

    A change between the cases of a smooth function, as of tanh, is never resolved. So with `avoids_cases`, or
    for a function with a sum, it takes the formulas for proofs.
    """
    if not isinstance(function, Traced) or not outputs or function.has_quadrature:
        return EMPTY
    trace, constants = function.program.trace(FLOAT64.bits)
    is_smooth = (avoids_cases or function.has_loops) and "ball" not in trace.code_for_proofs.operations
    code = trace.code_for_proofs if is_smooth else trace.code
    template, parameters = _translate(code, tuple(outputs), degree)
    if template is EMPTY:
        return EMPTY
    values, tables = [*function.parameters, *constants], [np.zeros(0)]
    for place, value in enumerate(values):
        if isinstance(value, Table):
            values[place] = sum(map(len, tables))
            tables.append(value.floats)
    nodes = template.nodes.copy()
    nodes["value"][parameters] = FLOAT64.pack(values)[nodes["a"][parameters]]
    return Enclosure(nodes, template.outputs, np.concatenate(tables))


@functools.lru_cache(maxsize=256)
def _translate(code: Code, outputs: tuple[int, ...], most: int) -> tuple[Enclosure, list[int]]:
    """The enclosure, and the nodes that still need the value of a parameter."""
    degrees = _degrees(code)
    outputs = tuple(code.outputs[k] for k in outputs)
    needed = set(outputs)
    for k in reversed(range(len(code.nodes))):
        if k in needed and code.nodes[k][0] not in LEAVES:
            needed.update(code.nodes[k][1:])
    if all(degrees[k] <= most for k in outputs) or not {code.nodes[k][0] for k in needed} <= _BOUNDED:
        return EMPTY, []

    rows: list[tuple[float, ...]] = []
    place, parameters = {}, []

    def append(name: str, operands: Sequence[int], value: float = 0.0) -> int:
        rows.append((_OPCODES[name], *[*operands, 0, 0, 0, 0][:4], value, 0, 0, 0, 0, 0, 0))
        return len(rows) - 1

    def add_node(k: int) -> None:
        name, *operands = code.nodes[k]
        if name == "literal":
            place[k] = append("constant", (), FLOAT64.pack([mpq(*operands)])[0])
        elif name == "parameter":
            place[k] = append("constant", operands)
            parameters.append(place[k])
        elif name == "input":
            place[k] = append(name, operands)
        elif name == "div":
            place[k] = append("mul", [place[operands[0]], append("reciprocal", [place[operands[1]]])])
        else:
            is_power = name == "mul" and operands[0] == operands[1] and _is_high_power(code, k)
            place[k] = append("power" if is_power else name, [place[operand] for operand in operands])

    def add_loop(loop: Loop) -> None:
        totals = {k: append("constant", ()) for k in loop.totals if k in needed}
        first = len(rows)
        for k in filter(needed.__contains__, loop.inner):
            add_node(k)
        for k, total in totals.items():
            append("store", [total, append("add", [total, place[code.nodes[k][3]]])])
        append("repeat", [first, place[loop.columns]])
        place.update(totals)

    for item in schedule(code):
        if isinstance(item, Loop) and not needed.isdisjoint(item.totals):
            add_loop(item)
        elif isinstance(item, int) and item in needed:
            add_node(item)
    enclosure = EMPTY._replace(nodes=np.array(rows, _NODE), outputs=np.array([place[k] for k in outputs]))
    return enclosure, parameters


def _degrees(code: Code) -> list[float]:
    """The degree of each node as a polynomial in the inputs, or infinity if it is none."""
    degrees: list[float] = []
    for name, *operands in code.nodes:
        if name in ("input", "parameter", "literal"):
            degrees.append(name == "input")
            continue
        given = [degrees[k] for k in operands]
        if name in ("add", "sub", "neg", "total") or not any(given) or (name == "div" and not given[1]):
            degrees.append(max(given))
        else:
            degrees.append(sum(given) if name == "mul" else math.inf)
    return degrees


def _is_high_power(code: Code, position: int) -> bool:
    """Whether the node ends a chain of squarings that is long enough to make a pulse."""
    exponent = 1
    while (node := code.nodes[position])[0] == "mul":
        exponent, position = exponent * (2 if node[1] == node[2] else 1), node[2]
    return exponent > HIGH_DEGREE


@jitable
def enclose(
    enclosure: Enclosure,
    t: float,
    h: float,
    y: StoredArray,
    series: StoredArray,
    terms: int,
    a: float,
    b: float,
    blur: FloatArray,
) -> None:
    """Bound the nodes for a ≤ θ ≤ b, at the time t + θh and the state y + θ Σ series[:, k] Tₖ(2θ − 1).

    Unless `blur` is empty, each variable may be off by its entry, but it keeps its sign.
    """
    middle, radius = (a + b) / 2, (b - a) / 2
    nodes, k, sample = enclosure.nodes, 0, 0
    while k < len(nodes):
        node, k = nodes[k], k + 1
        opcode, i = node["opcode"], node["a"]
        if opcode == _CONSTANT:
            _set_line(node, node["value"], 0.0, 0.0)
        elif opcode == _INPUT and i == 0:
            _set_line(node, t + h * middle, h * radius, 0.0)
        elif opcode == _INPUT:
            value, slope, curvature = _taylor(series, i - 1, terms, middle)
            value += nearest_float(y[i - 1])
            outwards = blur[i - 1] + 1e-15 * abs(value) if len(blur) and value != 0 else 0.0
            inwards = min(outwards, abs(value) / 4)
            value += math.copysign(outwards - inwards, value) / 2
            _set_line(node, value, slope * radius, (outwards + inwards + curvature * radius * radius) / 2)
        elif opcode <= _NEG:
            _sum(node, nodes[i], nodes[node["b"]])
        elif opcode <= _POWER:
            _product(node, nodes[i], nodes[node["b"]])
        elif opcode == _IF_LESS:
            _choice(node, nodes[i], nodes[node["b"]], nodes[node["c"]], nodes[node["d"]])
        elif opcode == _POW:
            _pow(node, nodes[i], nodes[node["b"]])
        elif opcode < _COLUMN:
            _function(node, nodes[i])
        elif opcode == _COLUMN:
            _set_line(node, float(sample), 0.0, 0.0)
        elif opcode == _SAMPLE:
            _set_line(node, enclosure.samples[int(nodes[node["c"]]["value"]) + sample], 0.0, 0.0)
        elif opcode == _STORE:
            _copy(nodes[i], nodes[node["b"]])
        else:
            k, sample = (i, sample + 1) if sample + 1 < nodes[node["b"]]["value"] else (k, 0)


@jitable
def _taylor(series: StoredArray, row: int, terms: int, theta: float) -> tuple[float, float, float]:
    """The value and the slope of θ Σ aₖ Tₖ(2θ − 1), and Markov's bound on its second derivative."""
    x, total, change, bound = 2 * theta - 1, 0.0, 0.0, 0.0
    T, T_next, U, U_next = 1.0, x, 0.0, 1.0
    for k in range(terms):
        a = nearest_float(series[row, k])
        total, change = total + a * T, change + a * 2 * k * U
        bound += abs(a) * (4 * k * k * (k * k + 2) / 3)
        T, T_next, U, U_next = T_next, 2 * x * T_next - T, U_next, 2 * x * U_next - U
    return theta * total, total + theta * change, bound


@jitable
def _finite(x: float, otherwise: float) -> float:
    """x within ±`_HUGE`, or `otherwise` if it is NaN."""
    return min(max(x, -_HUGE), _HUGE) if x == x else otherwise


@jitable
def _least(x: np.void) -> float:
    """A lower bound on |x|."""
    return max(x["low"], -x["high"], 0.0)


@jitable
def _most(x: np.void) -> float:
    """An upper bound on |x|."""
    return max(-x["low"], x["high"])


@jitable
def _set_range(node: np.void, low: float, high: float, unresolved: float) -> None:
    """Give a node an interval, and the level line through its middle."""
    node["low"], node["high"] = low, high = _finite(low, -_HUGE), _finite(high, _HUGE)
    node["centre"], node["slope"], node["rest"] = (low + high) / 2, 0.0, (high - low) / 2
    node["unresolved"] = min(_finite(unresolved, _HUGE), high - low)


@jitable
def _set_line(node: np.void, centre: float, slope: float, rest: float) -> None:
    _set_range(node, -_HUGE, _HUGE, 0.0)
    _intersect(node, centre, slope, rest)


@jitable
def _intersect(node: np.void, centre: float, slope: float, rest: float) -> None:
    """Narrow a node's interval to the range of a line, and keep the line if its remainder is no larger."""
    reach = abs(slope) + rest
    if abs(centre) + reach < _HUGE:
        # The ends of a wide line carry the rounding errors of its centre.
        reach += 1e-15 * reach
        low, high = max(node["low"], centre - reach), min(node["high"], centre + reach)
        _set_range(node, min(low, high), max(low, high), node["unresolved"])
        if rest <= node["rest"]:
            node["centre"], node["slope"], node["rest"] = centre, slope, rest


@jitable
def _sum(node: np.void, x: np.void, y: np.void) -> None:
    if node["opcode"] == _NEG:
        _set_range(node, -x["high"], -x["low"], x["unresolved"])
        _intersect(node, -x["centre"], -x["slope"], x["rest"])
        return
    sign = 1.0 if node["opcode"] == _ADD else -1.0
    p, q = sign * y["low"], sign * y["high"]
    _set_range(node, x["low"] + min(p, q), x["high"] + max(p, q), x["unresolved"] + y["unresolved"])
    _intersect(node, x["centre"] + sign * y["centre"], x["slope"] + sign * y["slope"], x["rest"] + y["rest"])


@jitable
def _product(node: np.void, x: np.void, y: np.void) -> None:
    p, q, r, s = x["low"] * y["low"], x["low"] * y["high"], x["high"] * y["low"], x["high"] * y["high"]
    low, high = _least(x) * _least(x) if node["a"] == node["b"] else min(p, q, r, s), max(p, q, r, s)
    unresolved = x["unresolved"] * _most(y) + y["unresolved"] * _most(x)
    _set_range(node, low, high, _HUGE if node["opcode"] == _POWER and high > _RATIO**3 * low else unresolved)
    square = x["slope"] * y["slope"] / 2
    rest = abs(square) + x["rest"] * _most(y) + y["rest"] * (abs(x["centre"]) + abs(x["slope"]))
    slope = x["centre"] * y["slope"] + y["centre"] * x["slope"]
    _intersect(node, x["centre"] * y["centre"] + square, slope, rest)


@jitable
def _copy(node: np.void, x: np.void) -> None:
    _set_range(node, x["low"], x["high"], x["unresolved"])
    _intersect(node, x["centre"], x["slope"], x["rest"])


@jitable
def _choice(node: np.void, x: np.void, bound: np.void, then: np.void, otherwise: np.void) -> None:
    """Bound `then if x < bound else otherwise`."""
    if x["high"] < bound["low"] or x["low"] >= bound["high"]:
        _copy(node, then if x["high"] < bound["low"] else otherwise)
    else:
        _set_range(node, min(then["low"], otherwise["low"]), max(then["high"], otherwise["high"]), _HUGE)


@jitable
def _exp(x: float) -> float:
    return math.exp(min(x, 700.0))


@jitable
def _log(x: float) -> float:
    return math.log(x) if x > 0 else -_HUGE


@jitable
def _pow(node: np.void, x: np.void, y: np.void) -> None:
    near, far = _log(_least(x)), _log(_most(x))
    p, q, r, s = near * y["low"], near * y["high"], far * y["low"], far * y["high"]
    low, high = _exp(min(p, q, r, s)), _exp(max(p, q, r, s))
    is_resolved = _most(x) <= _RATIO * _least(x) and high <= _RATIO**3 * low
    if x["low"] < 0 and y["low"] == y["high"] and y["low"] % 2 == 1:
        low, high = -high, -low if x["high"] < 0 else high
    share = _share(x) + _share(y) if is_resolved else 1.0
    unresolved, exponent = (high - low) * share, y["low"]
    if exponent == y["high"] and 0 <= exponent <= HIGH_DEGREE and exponent % 1 == 0:
        # A polynomial, as `y ** 3` of an array is.
        unresolved = exponent * _exp(far * max(exponent - 1, 0.0)) * x["unresolved"]
    _set_range(node, low, high, unresolved)


@jitable
def _share(x: np.void) -> float:
    """About how much of the range of a resolved function of x is due to what is unresolved in x."""
    return _RATIO * x["unresolved"] / (x["high"] - x["low"]) if x["unresolved"] > 0 else 0.0


@jitable
def _function(node: np.void, x: np.void) -> None:
    """Bound an elementary function of x."""
    opcode, a, b = node["opcode"], x["low"], x["high"]
    is_resolved = _most(x) <= _RATIO * _least(x) if opcode <= _LOG else b - a <= _WIDTH
    if opcode == _ABS:
        p, q, is_resolved = _least(x), _most(x), a >= 0 or b <= 0
    elif opcode == _RECIPROCAL:
        p, q = 1 / a if a != 0 else _HUGE, 1 / b if b != 0 else -_HUGE
        p, q = (-_HUGE, _HUGE) if a < 0 < b else (p, q)
    elif opcode == _SQRT:
        p, q = math.sqrt(max(a, 0.0)), math.sqrt(max(b, 0.0))
    elif opcode == _LOG:
        p, q = _log(a), _log(b)
    elif opcode == _LOG1P:
        p, q = math.log1p(a) if a > -1 else -_HUGE, math.log1p(b) if b > -1 else -_HUGE
        is_resolved = 1 + b <= _RATIO * (1 + a)
    elif opcode == _EXP:
        p, q, is_resolved = _exp(a), _exp(b), b - a <= 2 * _WIDTH
    elif opcode == _EXPM1:
        p, q, is_resolved = math.expm1(min(a, 700.0)), math.expm1(min(b, 700.0)), b - a <= 2 * _WIDTH
    elif opcode <= _COS:
        p, q = (math.sin(a), math.sin(b)) if opcode == _SIN else (math.cos(a), math.cos(b))
        # In turns from a maximum.
        first = a / math.tau - (0.25 if opcode == _SIN else 0.0)
        last = first + (b - a) / math.tau
        has_top, has_bottom = np.floor(last) > np.floor(first), np.floor(last + 0.5) > np.floor(first + 0.5)
        p, q = -1.0 if has_bottom else min(p, q), 1.0 if has_top else max(p, q)
    elif opcode == _ATAN:
        p, q, is_resolved = math.atan(a), math.atan(b), is_resolved or _most(x) <= _RATIO * _least(x)
    else:
        p, q = (math.erf(a), math.erf(b)) if opcode == _ERF else (math.erfc(a), math.erfc(b))
        # Its tails are those of exp(−x²).
        is_resolved = (b - a) * max(_most(x), 1.0) <= _WIDTH
    _set_range(node, min(p, q), max(p, q), abs(q - p) * (_share(x) if is_resolved else 1.0))
