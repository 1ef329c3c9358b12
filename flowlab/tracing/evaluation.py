"""The values on a tape at one point, with their rounding errors and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from gmpy2 import mpfr, mpq

from flowlab.numbers.multiprecision import NAN, rounded
from flowlab.numbers.types import ExactArray, Number
from flowlab.tracing.eager import apply_in_mpfr
from flowlab.tracing.partitions import Cell
from flowlab.tracing.primitives import PRIMITIVES
from flowlab.tracing.switches import Switch
from flowlab.tracing.tape import LEAVES, Node

# Each of these has the value of its first operand.
_COPIES = frozenset({"alternative", "kink"})
EVALUATED = frozenset({*PRIMITIVES, *LEAVES, *_COPIES, "stop_gradient", "variation", "coefficient"})


def _partial(operation: str, place: int, y: mpfr, operands: Sequence[mpfr]) -> mpfr:
    """The derivative of the result y by one operand."""
    changes = (mpfr(k == place) for k in range(len(operands)))
    return PRIMITIVES[operation].change(apply_in_mpfr, y, *operands, *changes)


class Evaluation:
    """The values of a tape's nodes at one point, each computed on demand at the current precision.

    Of a selection, only the chosen side is computed. So `cells` holds just the switches that matter at this
    point. A switch that is given in `cells` keeps its cell. A quantity lies on a knot if it is within `tie`
    times its error bound of it.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        point: Sequence[mpfr] | ExactArray,
        parameter: Callable[[int], Number],
        switches: Sequence[Switch] = (),
        tie: Number = 0,
        cells: dict[int, Cell] | None = None,
    ) -> None:
        self.nodes, self.point, self.parameter = nodes, point, parameter
        self.switches, self.tie = switches, tie
        self.cells = dict(cells or {})
        self._values: dict[int, mpfr] = {}
        # A bound to first order on each rounding error, in units of the roundoff.
        self._bounds: dict[int, float] = {}

    def value(self, position: int) -> mpfr:
        values, nodes, pending = self._values, self.nodes, [position]
        while pending:
            if pending[-1] in values:
                pending.pop()
            elif missing := self._compute(pending[-1], nodes[pending[-1]]):
                pending += missing
        return values[position]

    def values(self, positions: Iterable[int]) -> list[mpfr]:
        return [self.value(position) for position in positions]

    def error_bound(self, position: int) -> float:
        """A first-order bound on the rounding error of a node, in units of the roundoff."""
        self.value(position)
        return self._bounds[position]

    def cell_here(self, index: int) -> Cell:
        """The cell in which a switch's quantity lies at this point, even if `cells` holds it in another."""
        argument, partition = self.switches[index]
        bound = self.error_bound(argument)
        return partition.cell(self._values[argument], self.tie * bound if bound < math.inf else mpfr(0))

    def is_inexact(self, index: int) -> bool:
        """Whether a switch's quantity may have a rounding error."""
        return self.error_bound(self.switches[index].argument) != 0

    def gradient(self, position: int) -> list[mpfr]:
        """The gradient of a node by the time and the state, with every switch held in its cell."""
        self.value(position)
        values, gradient = self._values, [mpfr(0)] * len(self.point)
        adjoints = {position: mpfr(1)}
        for k in reversed(range(position + 1)):
            if not adjoints.get(k):
                continue
            operation, *operands = self.nodes[k]
            partials: Sequence[Number] = ()
            if operation == "input":
                gradient[operands[0]] = adjoints[k]
            elif operation == "if_less":
                operands, partials = [self._chosen(*operands)], (1,)
            elif operation in _COPIES:
                partials = (1,)
            elif operation in PRIMITIVES:
                given = [values[j] for j in operands]
                partials = [_partial(operation, j, values[k], given) for j in range(len(given))]
            for j, partial in zip(operands, partials, strict=False):
                adjoints[j] = adjoints.get(j, 0) + adjoints[k] * partial
        return gradient

    def _chosen(self, a: int, b: int, then: int, otherwise: int) -> int:
        return then if self._values[a] < self._values[b] else otherwise

    def _compute(self, position: int, node: Node) -> list[int] | None:
        """Find the value at a position, or return the positions that have to come first."""
        values, bounds, (operation, *operands) = self._values, self._bounds, node
        bound = 0.0
        if operation == "add" or operation == "mul":
            # Most operations are these, so they skip the general code below.
            a, b = operands
            if a not in values or b not in values:
                return [k for k in operands if k not in values]
            x, y = values[a], values[b]
            if operation == "add":
                value, bound = x + y, bounds[a] + bounds[b]
            else:
                value, bound = x * y, abs(float(y)) * bounds[a] + abs(float(x)) * bounds[b]
        elif operation == "if_less":
            if missing := [k for k in operands[:2] if k not in values]:
                return missing
            if (chosen := self._chosen(*operands)) not in values:
                return [chosen]
            value, bound = values[chosen], bounds[chosen]
        elif operation in PRIMITIVES:
            if missing := [k for k in operands if k not in values]:
                return missing
            given = [values[k] for k in operands]
            value = apply_in_mpfr(operation, *given)
            for place, k in enumerate(operands):
                bound += abs(float(_partial(operation, place, value, given))) * bounds[k] if bounds[k] else 0
        elif operation in _COPIES or operation == "stop_gradient":
            if operands[0] not in values:
                return operands[:1]
            value, bound = values[operands[0]], bounds[operands[0]]
        elif operation == "variation":
            value = mpfr(0)
        elif operation == "coefficient":
            index, (argument, partition) = operands[0], self.switches[operands[0]]
            if argument not in values:
                return [argument]
            if index not in self.cells:
                self.cells[index] = self.cell_here(index)
            cell = self.cells[index]
            value = NAN if cell is None else mpfr(partition.coefficients(cell)[operands[1]])
        elif operation == "input":
            value = self.point[operands[0]]
        else:
            exact = mpq(*operands) if operation == "literal" else self.parameter(operands[0])
            value = mpfr(exact) if type(exact) is mpq else rounded(exact)
        values[position], bounds[position] = value, bound + abs(float(value))
        return None
