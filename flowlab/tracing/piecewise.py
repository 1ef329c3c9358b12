"""A function with branches, traced along each path through it when a point first takes that path."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from gmpy2 import mpfr

from flowlab.numbers.multiprecision import MASTER_BITS, precision, rounded
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.constants import decimal_of
from flowlab.tracing.evaluation import Evaluation
from flowlab.tracing.partitions import Cell
from flowlab.tracing.primitives import Apply
from flowlab.tracing.switches import Switch, SwitchingTape
from flowlab.tracing.tape import Node, Symbol, Untraceable

# Calls the function on a tape's symbols, and returns the positions of its results.
Recorder = Callable[[SwitchingTape], tuple[int, ...]]

# What one call of the function gave: the integer at each position that it branched on, and the positions of
# its results.
Outcome = tuple[dict[int, int], tuple[int, ...]]

# After each new path, this many of the latest are traced again.
_RETRACED = 2
# `explore` stops at this many paths, or at this many operations on all of them together.
_MOST_PATHS, _MOST_EXPLORED = 500, 300_000


class Unrepeatable(Untraceable):
    """A function does not depend on its arguments alone."""


@dataclass(frozen=True, eq=False)
class Path:
    """One way through the function's `if`s, by positions on the tape."""

    conditions: tuple[int, ...]
    outputs: tuple[int, ...]
    # The nodes that the conditions and outputs depend on, and the indices of the switches among those.
    positions: list[int]
    switches: list[int]


@dataclass
class _Fork:
    """A node of the tree of paths. What follows it depends on the integer at the position `condition`."""

    condition: int | None = None
    following: dict[int, _Fork] = field(default_factory=dict)
    path: Path | None = None


class PiecewiseTrace:
    """The paths through a function with branches. They share one tape, so a switch is the same on each."""

    def __init__(self, record: Recorder, arguments: Sequence[Number]) -> None:
        """`arguments` are the values of the tape's first parameters."""
        self._record, self.arguments = record, list(arguments)
        self.tape = SwitchingTape(len(arguments))
        self._exact: list[Number] = []
        self._root = _Fork()
        self._traced: list[Outcome] = []

    @staticmethod
    def of_paths(
        nodes: list[Node],
        switches: list[Switch],
        equalities: set[int],
        paths: Sequence[Outcome],
        parameters: Sequence[Number],
    ) -> PiecewiseTrace:
        """A trace of these paths alone, as from a file. It has no function with which to find others."""
        trace = PiecewiseTrace(_no_further_path, parameters)
        trace.tape.nodes, trace.tape.switches, trace.tape.equalities = [*nodes], [*switches], equalities
        for path in paths:
            trace._add(*path)
        return trace

    @property
    def parameters(self) -> list[Number]:
        """The arguments, and the constants that have been met so far."""
        return [*self.arguments, *(value for _, value in self.tape.constants)]

    def parameter(self, index: int) -> Number:
        """The exact value of a parameter. Each float is converted to its decimal only once."""
        if index >= len(self._exact):
            self._exact += map(decimal_of, self.parameters[len(self._exact) :])
        return self._exact[index]

    def evaluation(
        self, point: Sequence[mpfr] | SymbolArray, tie: Number = 0, cells: dict[int, Cell] | None = None
    ) -> Evaluation:
        """An `Evaluation` of the tape at `point`, which is the time followed by the state."""
        return Evaluation(self.tape.nodes, point, self.parameter, self.tape.switches, tie, cells)

    def begin(self, start: Sequence[Number]) -> tuple[int, ...] | None:
        """Trace at `start`. Returns the positions of the outputs if the function has no switches."""
        evaluation: Evaluation | None = None

        def at_start(position: int) -> int:
            nonlocal evaluation
            with precision(MASTER_BITS):
                if evaluation is None:
                    evaluation = self.evaluation([*map(rounded, start)])
                return _integer(evaluation.value(position))

        decisions, outputs = self._follow(at_start)
        return outputs if not self.tape.switches or not self._add(decisions, outputs).switches else None

    def path(self, evaluation: Evaluation) -> Path:
        """The path that the function takes at the point of `evaluation`. A new one is traced."""
        fork: _Fork | None = self._root
        while fork is not None and fork.condition is not None:
            fork = fork.following.get(_integer(evaluation.value(fork.condition)))
        if fork is not None and fork.path is not None:
            return fork.path
        try:
            traced = self._follow(lambda position: _integer(evaluation.value(position)))
        except Exception as error:  # A function can fail on symbols in any way at all.
            raise Untraceable(str(error)) from error
        path = self._add(*traced)
        self._require_repeatable()
        return path

    def field(
        self, path: Path, values: dict[int, Symbol], x: SymbolArray, arguments: Sequence[Symbol], apply: Apply
    ) -> SymbolArray:
        """The function on another tape, where `apply` has given the path's positions these `values`."""
        return np.array([values[k] for k in path.outputs], dtype=object)

    def _add(self, decisions: dict[int, int], outputs: tuple[int, ...]) -> Path:
        """Enter a path in the tree of paths."""
        self._traced.append((decisions, outputs))
        fork = self._root
        for condition, value in decisions.items():
            if fork.path is not None or fork.condition not in (None, condition):
                raise Unrepeatable("it took another path at the same point")
            fork.condition = condition
            fork = fork.following.setdefault(value, _Fork())
        if fork.condition is not None:
            raise Unrepeatable("it took another path at the same point")
        nodes, positions = self.tape.nodes, sorted(self.tape.reachable([*decisions, *outputs]))
        switches = dict.fromkeys(nodes[k][1] for k in positions if nodes[k][0] == "coefficient")
        fork.path = Path(tuple(decisions), outputs, positions, list(switches))
        return fork.path

    def explore(self, point: Sequence[mpfr]) -> tuple[list[Outcome | str], PiecewiseTrace]:
        """Trace many paths, and return the outcome or the error's name for each, with their trace.

        The paths that differ least from the point's come first. The trace is new, so that it does not depend
        on the paths that a run has taken.
        """
        fresh = PiecewiseTrace(self._record, self.arguments)
        evaluation, tape = fresh.evaluation(point), fresh.tape
        pending: collections.deque[tuple[int, ...]] = collections.deque([()])
        found: list[Outcome | str] = []
        seen, work = set(pending), 0
        while pending and len(found) < _MOST_PATHS and work < _MOST_EXPLORED:
            forced = pending.popleft()
            # Each decision's value, and the others that it could have had.
            taken: list[tuple[int, list[int]]] = []

            def decide(
                position: int, forced: tuple[int, ...] = forced, taken: list[tuple[int, list[int]]] = taken
            ) -> int:
                count = len(tape.decisions)
                value = forced[count] if count < len(forced) else _integer(evaluation.value(position))
                is_truth = tape.nodes[position][0] == "if_less" and value in (0, 1)
                taken[count:] = [(value, [1 - value] if is_truth else [value + 1, value - 1])]
                return value

            try:
                decisions, outputs = fresh._follow(decide)
                work += sum(1 for _ in tape.reachable([*decisions, *outputs]))
                found.append((decisions, outputs))
            except Exception as error:  # No point need take this path.
                found.append(type(error).__name__)
                taken = []
            values = tuple(value for value, _ in taken)
            for count in range(max(len(forced) - 1, 0), len(taken)):
                seen.add(values[: count + 1])
                others = [key for x in taken[count][1] if (key := (*values[:count], x)) not in seen]
                seen.update(others)
                pending += others
        return found, fresh

    def _follow(self, decide: Callable[[int], int]) -> Outcome:
        """Call the function. Returns the decisions, which `decide` makes, and the outputs."""
        self.tape.decide = decide
        outputs = self._record(self.tape)
        return self.tape.decisions, outputs

    def _require_repeatable(self) -> None:
        """Trace the latest paths again. They differ if the function remembers its way, as a relay does."""
        for decisions, outputs in self._traced[-2 : -2 - _RETRACED : -1]:
            try:
                is_same = self._follow(decisions.__getitem__)[1] == outputs
            except Exception:
                is_same = False
            if not is_same:
                raise Unrepeatable("it gave another result on a branch that it had taken before")


def _no_further_path(tape: SwitchingTape) -> tuple[int, ...]:
    raise Untraceable("it takes a branch that is not known")


def _integer(value: mpfr) -> int:
    if not value.is_integer():
        raise Untraceable("it counts or indexes with a number that is not an integer")
    return int(value)
