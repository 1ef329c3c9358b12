"""The trace of a user's function as JSON, and the checks that make any such JSON safe to run.

It can only name arithmetic on earlier nodes, and sums over tables of the stated length. No code is in it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import mpmath
from gmpy2 import mpfr, mpq

from flowlab.base.limits import MAX_SAMPLES, MAX_STORED_NODES
from flowlab.codegen.functions import Traced
from flowlab.numbers.exact import Irrational
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.json_values import Json, describe_numbers, restore_numbers, typed
from flowlab.numbers.table import Table
from flowlab.numbers.types import Number
from flowlab.tracing import partitions
from flowlab.tracing.code import Recording, recording
from flowlab.tracing.constants import exact_constant
from flowlab.tracing.piecewise import PiecewiseTrace
from flowlab.tracing.primitives import PRIMITIVES
from flowlab.tracing.program import program_of
from flowlab.tracing.switches import Switch
from flowlab.tracing.tape import Node, Tape

_ARITIES = dict.fromkeys([*PRIMITIVES, "stop_gradient", "variation", "kink", "ball"], 1)
_ARITIES |= dict.fromkeys(["add", "sub", "mul", "div", "pow", "alternative", "column"], 2)
_ARITIES |= {"sample": 3, "total": 3, "if_less": 4}
_CONSTANTS = "pi e phi euler catalan apery khinchin glaisher mertens twinprime ln2 ln10 degree".split()  # noqa: SIM905
_ROUNDINGS = "floor", "ceil", "trunc", "rint"
_FIRST_NODES = Tape(0, 0).nodes

# A parameter of a trace: a number, a constant such as π, or a column of samples.
Parameter: TypeAlias = Number | Irrational | Table
# What a node is: a plain number (None), a "table", or a term of a sum. A sum is known by the position of the
# node that holds its number of terms.
_Kind: TypeAlias = int | Literal["table"] | None


def describe_number(x: Parameter) -> str | Table:
    """A parameter of a trace as text. A table stays as it is, for the file to hold as a dataset."""
    if isinstance(x, Table):
        return x
    if isinstance(x, Irrational):
        return next(name for name in _CONSTANTS if exact_constant(getattr(mpmath, name)) == x)
    return describe_numbers([x])[0] if x == x and abs(x) != math.inf else str(float(x))


def _restore_number(described: object) -> Parameter:
    if isinstance(described, Table):
        return described
    text = typed(described, str)
    if text in _CONSTANTS:
        return exact_constant(getattr(mpmath, text))
    return float(text) if text in ("inf", "-inf", "nan") else restore_numbers([text])[0]


def describe_smooth(trace: Traced) -> Json:
    """The JSON of a trace without branches."""
    whole, constants = trace.program.trace(FLOAT64.bits)
    recorded = whole.pruned
    described = _described(recorded.inputs, recorded.nodes, [*trace.parameters, *constants])
    return described | {"outputs": [*recorded.outputs]}


def describe_piecewise(trace: PiecewiseTrace, start: Sequence[mpfr]) -> Json:
    """The JSON of a trace with branches. It has the paths that `explore` finds, which depend on no run."""
    outcomes, explored = trace.explore(start)
    tape, paths = explored.tape, [outcome for outcome in outcomes if not isinstance(outcome, str)]
    return _described(len(start), tape.nodes, explored.parameters) | {
        "switches": [[argument, _describe_partition(partition)] for argument, partition in tape.switches],
        "equalities": sorted(tape.equalities),
        "paths": [
            {"decisions": [*map(list, taken.items())], "outputs": [*outputs]} for taken, outputs in paths
        ],
    }


def _described(inputs: int, nodes: Sequence[Node], parameters: Sequence[Parameter]) -> Json:
    return {"inputs": inputs, "nodes": [*map(list, nodes)], "parameters": [*map(describe_number, parameters)]}


def _describe_partition(partition: partitions.Partition) -> str | Json | list[object]:
    if isinstance(partition, partitions.Pieces):
        rows = [*map(describe_numbers, partition.values)]
        return {"knots": describe_numbers(partition.knots), "rows": rows, "right": partition.is_right_closed}
    if isinstance(partition, partitions.LinearInterpolant):
        return [describe_numbers(partition.knots), describe_numbers(partition.values)]
    return partition.rounding if isinstance(partition, partitions.Integers) else "sign"


def _restore_partition(described: object) -> partitions.Partition:
    if described == "sign":
        return partitions.Sign()
    if isinstance(described, str) and described in _ROUNDINGS:
        return partitions.Integers(described)
    if isinstance(described, dict):
        rows = tuple(restore_numbers(row, len(described["rows"][0])) for row in described["rows"])
        if len(rows) < 2:
            raise ValueError("a program's table has no knots")
        knots = restore_numbers(described["knots"], len(rows) - 1)
        return partitions.Pieces(knots, rows, typed(described["right"], bool))
    knots, values = typed(described, list)
    if not knots:
        raise ValueError("a program's table has no knots")
    return partitions.LinearInterpolant(restore_numbers(knots), restore_numbers(values, len(knots)))


def _index(value: object, count: int) -> int:
    """`value`, which has to be an integer in range(count)."""
    index = typed(value, int)
    if not 0 <= index < count:
        raise ValueError(f"a program has the index {index}; expected less than {count}")
    return index


class StoredProgram:
    """A program from a file, checked to be safe to run. Bad JSON raises a `ValueError` or its like."""

    def __init__(self, described: Json) -> None:
        self.inputs = _index(described["inputs"], MAX_STORED_NODES)
        self.parameters = [*map(_restore_number, typed(described["parameters"], list))]
        # How many of the parameters come first and are the numbers in `args`.
        self.arguments = _index(described.get("arguments", 0), len(self.parameters) + 1)
        if len(listed := typed(described["nodes"], list)) > MAX_STORED_NODES:
            raise ValueError(f"a program has {len(listed)} operations; expected at most {MAX_STORED_NODES}")
        self.nodes: list[Node] = [tuple(typed(node, list)) for node in listed]
        self.is_smooth = "paths" not in described
        self.switches = [
            Switch(_index(argument, len(listed)), _restore_partition(partition))
            for argument, partition in typed([] if self.is_smooth else described["switches"], list)
        ]
        self._kinds: list[_Kind] = []
        for node in self.nodes:
            self._kinds.append(self._kind(*node))
        paths = [{"decisions": [], "outputs": described["outputs"]}] if self.is_smooth else described["paths"]
        self.paths = [
            (
                {self._number(k): typed(value, int) for k, value in path["decisions"]},
                (*map(self._number, path["outputs"]),),
            )
            for path in typed(paths, list)
        ]
        self.equalities = {_index(k, len(self.switches)) for k in described.get("equalities", ())}
        (self.outputs,) = {len(outputs) for _, outputs in self.paths}
        if (
            self.nodes[:3] != _FIRST_NODES
            or not self.outputs
            or any(map(_is_table, self.parameters[: self.arguments]))
        ):
            raise ValueError("a program lacks its first nodes or its outputs")
        if not self.is_smooth:
            if any(node[0] == "ball" for node in self.nodes):
                raise ValueError("a program with branches has a ball")
            self.trace(())

    def _number(self, position: object) -> int:
        """Check that `position` is that of an earlier node which is a plain number, and return it."""
        index = _index(position, len(self._kinds))
        if self._kinds[index] is not None:
            raise ValueError("a program uses a table, or a term of a sum, as a number")
        return index

    def _kind(self, operation: object, *operands: Any) -> _Kind:
        """Check the next node, and return its kind."""
        kinds, count = self._kinds, len(self._kinds)
        match operation, *operands:
            case "input", k:
                _index(k, self.inputs)
            case "parameter", k:
                return "table" if _is_table(self.parameters[_index(k, len(self.parameters))]) else None
            case "literal", p, q if type(p) is type(q) is int and q > 0:
                pass
            case "coefficient", k, j:
                argument, partition = self.switches[_index(k, len(self.switches))]
                self._number(argument)
                _index(j, partition.coefficient_count)
            case (("column" | "sample" | "total") as name, rows, columns, *last) if (
                len(operands) == _ARITIES[name]
            ):
                return self._in_sum(name, rows, columns, *[_index(k, count) for k in last])
            case _ if _ARITIES.get(typed(operation, str)) == len(operands):
                found = {kinds[_index(k, count)] for k in operands} - {None}
                if len(found) > 1 or "table" in found:
                    raise ValueError("a program mixes the terms of different sums")
                return next(iter(found), None)
            case _:
                raise ValueError(f"a program has the unknown operation {[operation, *operands]!r:.60}")
        return None

    def _in_sum(self, operation: str, rows: object, columns: object, last: int = 0) -> _Kind:
        """Check a node that belongs to a sum, and return its kind.

        A sum reads memory, so its number of terms has to be a constant that is the length of its tables.
        """
        count = self._number(columns)
        name, *leaf = self.nodes[count]
        length: Parameter | None = None
        if name == "literal":
            length = mpq(*leaf)
        elif name == "parameter" and leaf[0] >= self.arguments:
            length = self.parameters[leaf[0]]
        is_sound = self.is_smooth and self.nodes[self._number(rows)] == ("literal", 1, 1)
        if operation == "sample":
            table = self.parameters[self.nodes[last][1]] if self._kinds[last] == "table" else None
            is_sound &= isinstance(table, Table) and len(table) == length
        elif operation == "total":
            is_sound &= self._kinds[last] in (None, count)
        if not (
            is_sound and isinstance(length, mpq) and length.denominator == 1 and 1 <= length <= MAX_SAMPLES
        ):
            raise ValueError("a program has a sum that is not over a data set")
        return None if operation == "total" else count

    @functools.cached_property
    def recording(self) -> Recording:
        return recording(tuple(self.nodes), self.paths[0][1], self.inputs)

    def trace(self, arguments: Sequence[Number]) -> Traced | PiecewiseTrace:
        """The program as a trace. `arguments` replace its stored numbers of `args`, if they are as many."""
        given = arguments if len(arguments) == self.arguments else self.parameters[: self.arguments]
        parameters = [*given, *self.parameters[self.arguments :]]
        if not self.is_smooth:
            return PiecewiseTrace.of_paths(self.nodes, self.switches, self.equalities, self.paths, parameters)
        if "ball" in self.recording.code.operations:
            raise ValueError("a program has a ball outside its formulas for proofs")
        return Traced(program_of(self.recording, len(parameters)), parameters)


def _is_table(x: object) -> bool:
    return isinstance(x, Table)
