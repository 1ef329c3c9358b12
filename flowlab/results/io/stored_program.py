"""The trace of a user's function as JSON, and the checks that make any such JSON safe to run.

It can only name arithmetic on earlier nodes, and sums over tables of the stated length. No code is in it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import mpmath
from gmpy2 import mpq

from flowlab.base.limits import MAX_SAMPLES, MAX_STORED_NODES
from flowlab.codegen.functions import Traced
from flowlab.numbers.exact import Irrational
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.json_values import Json, describe_numbers, restore_numbers, typed
from flowlab.numbers.table import Table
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


def describe_number(x: Any) -> Any:
    """A parameter of a trace. A table stays as it is, for the file to hold as a dataset."""
    if isinstance(x, Table):
        return x
    if isinstance(x, Irrational):
        return next(name for name in _CONSTANTS if exact_constant(getattr(mpmath, name)) == x)
    return describe_numbers([x])[0] if x == x and abs(x) != math.inf else str(float(x))


def _restore_number(described: Any) -> Any:
    if isinstance(described, Table):
        return described
    if described in _CONSTANTS:
        return exact_constant(getattr(mpmath, described))
    return float(described) if described in ("inf", "-inf", "nan") else restore_numbers([described])[0]


def describe_smooth(trace: Traced) -> Json:
    whole, constants = trace.program.trace(FLOAT64.bits)
    recorded = whole.pruned
    return _described(recorded.inputs, recorded.nodes, [*trace.parameters, *constants]) | {
        "outputs": [*recorded.outputs]
    }


def describe_piecewise(trace: PiecewiseTrace, start: Sequence[Any]) -> Json:
    """With the paths that `explore` finds, which do not depend on any run."""
    outcomes, explored = trace.explore(start)
    tape, paths = explored.tape, [outcome for outcome in outcomes if not isinstance(outcome, str)]
    return _described(len(start), tape.nodes, explored.parameters) | {
        "switches": [[argument, _describe_partition(partition)] for argument, partition in tape.switches],
        "equalities": sorted(tape.equalities),
        "paths": [
            {"decisions": [*map(list, taken.items())], "outputs": [*outputs]} for taken, outputs in paths
        ],
    }


def _described(inputs: int, nodes: Sequence[Node], parameters: Sequence[Any]) -> Json:
    return {"inputs": inputs, "nodes": [*map(list, nodes)], "parameters": [*map(describe_number, parameters)]}


def _describe_partition(partition: partitions.Partition) -> Any:
    if isinstance(partition, partitions.Pieces):
        rows = [*map(describe_numbers, partition.values)]
        return {"knots": describe_numbers(partition.knots), "rows": rows, "right": partition.is_right_closed}
    if isinstance(partition, partitions.LinearInterpolant):
        return [describe_numbers(partition.knots), describe_numbers(partition.values)]
    return partition.rounding if isinstance(partition, partitions.Integers) else "sign"


def _restore_partition(described: Any) -> partitions.Partition:
    if described == "sign" or described in _ROUNDINGS:
        return partitions.Sign() if described == "sign" else partitions.Integers(described)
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


def _index(value: Any, count: int) -> int:
    if not 0 <= typed(value, int) < count:
        raise ValueError(f"a program has the index {value}; expected less than {count}")
    return value


class StoredProgram:
    """One that has passed the checks. Anything else raises a `ValueError` or its like."""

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
        # For each node, the count of the sum of which it is a term, or "table", or None for a plain number.
        self._kinds: list[Any] = []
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

    def _number(self, position: Any) -> int:
        """The position of an earlier node, which has to be a plain number."""
        if self._kinds[_index(position, len(self._kinds))] is not None:
            raise ValueError("a program uses a table, or a term of a sum, as a number")
        return position

    def _kind(self, operation: Any, *operands: Any) -> Any:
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
                self._number(argument), _index(j, partition.coefficient_count)
            case (("column" | "sample" | "total"), rows, columns, *last) if (
                len(operands) == _ARITIES[operation]
            ):
                return self._in_sum(operation, rows, columns, *[_index(k, count) for k in last])
            case _ if _ARITIES.get(typed(operation, str)) == len(operands):
                if len(found := {kinds[_index(k, count)] for k in operands} - {None}) > 1 or "table" in found:
                    raise ValueError("a program mixes the terms of different sums")
                return next(iter(found), None)
            case _:
                raise ValueError(f"a program has the unknown operation {[operation, *operands]!r:.60}")
        return None

    def _in_sum(self, operation: str, rows: int, columns: int, last: int = 0) -> Any:
        """A sum reads memory, so its count has to be a constant that is the length of its tables."""
        name, *leaf = self.nodes[self._number(columns)]
        is_constant = name == "literal" or (name == "parameter" and leaf[0] >= self.arguments)
        length: Any = (
            None if not is_constant else mpq(*leaf) if name == "literal" else self.parameters[leaf[0]]
        )
        is_sound = (
            self.is_smooth and self.nodes[self._number(rows)] == ("literal", 1, 1) and type(length) is mpq
        )
        if operation == "sample":
            is_sound &= self._kinds[last] == "table" and len(self.parameters[self.nodes[last][1]]) == length
        elif operation == "total":
            is_sound &= self._kinds[last] in (None, columns)
        if not (is_sound and length.denominator == 1 and 1 <= length <= MAX_SAMPLES):
            raise ValueError("a program has a sum that is not over a data set")
        return None if operation == "total" else columns

    @functools.cached_property
    def recording(self) -> Recording:
        return recording(tuple(self.nodes), self.paths[0][1], self.inputs)

    def trace(self, arguments: Sequence[Any]) -> Traced | PiecewiseTrace:
        """With these numbers of `args`, if it has as many, in place of its own."""
        given = arguments if len(arguments) == self.arguments else self.parameters[: self.arguments]
        parameters = [*given, *self.parameters[self.arguments :]]
        if not self.is_smooth:
            return PiecewiseTrace.of_paths(self.nodes, self.switches, self.equalities, self.paths, parameters)
        if "ball" in self.recording.code.operations:
            raise ValueError("a program has a ball outside its formulas for proofs")
        return Traced(program_of(self.recording, len(parameters)), parameters)


def _is_table(x: Any) -> bool:
    return isinstance(x, Table)
