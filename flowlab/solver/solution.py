"""What one run of the solver leaves: its steps, with their polynomials, and the marks that it passed."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.formats import Arithmetic
from flowlab.arithmetic.multiprecision import LEDGER_BITS, precision, vector
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.roots import refine


@dataclass(frozen=True)
class Work:
    """What a run cost. If it was checked, this counts all the runs that the check took."""

    steps: int = 0
    rejected: int = 0
    calls: int = 0
    jacobians: int = 0
    factorisations: int = 0

    def __add__(self, other: Work) -> Work:
        return Work(*map(operator.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Mark:
    """A zero of a watch, with the coordinates there. `direction` is the sign that the watch goes on with."""

    name: int | str
    t: mpfr
    frame: Any
    y: np.ndarray
    direction: int


@dataclass(eq=False)
class Piece:
    """Consecutive steps in one frame and one arithmetic. Its methods work at the current precision.

    On step k the state is y[k] + θ Σ coefficients[k, :, j] Tⱼ(2θ − 1), for θ from 0 to 1, and the time
    runs from t0 + direction · sigma[k] to the next. If the piece is clocked, the time is its last variable.
    """

    frame: Any
    origin: Sequence[Any] | None
    clocked: bool
    arithmetic: Arithmetic
    t0: mpfr
    direction: int
    sigma: np.ndarray
    y: np.ndarray
    coefficients: np.ndarray
    # The part of its last step that counts.
    stop: Any = 1

    @property
    def steps(self) -> int:
        return len(self.coefficients)

    def curve(self, step: int) -> Callable[[Any], list[mpfr]]:
        """θ -> the time and the state, as a regime's functions take them."""
        unpack = self.arithmetic.unpack
        first, last = unpack(self.y[step : step + 2]).tolist()
        start, end = unpack(self.sigma[step : step + 2])
        t, h = self.t0 + self.direction * start, self.direction * (end - start)
        unpacked: list[np.ndarray] = []

        def point(theta: Any) -> list[mpfr]:
            if theta == 0 or theta == 1:
                return [t + h * theta, *(last if theta else first)]
            if not unpacked:
                stored = self.coefficients[step]
                unpacked.append(unpack(stored[:, : max(stored.astype(bool).nonzero()[1], default=0) + 1]))
            coefficients, degree, twice = unpacked[0], unpacked[0].shape[1], 4 * theta - 2
            basis = [theta, theta * twice / 2]
            while len(basis) < degree:
                basis.append(twice * basis[-1] - basis[-2])
            return [t + h * theta, *(coefficients @ basis[:degree] + first)]

        return point

    def split(self, point: Sequence[mpfr]) -> tuple[mpfr, np.ndarray]:
        """The time and the coordinates at a point of a curve."""
        t, state = (point[-1], point[1:-1]) if self.clocked else (point[0], point[1:])
        return t, vector(state) if self.origin is None else vector(state) + self.origin

    def row(self, index: int) -> tuple[mpfr, np.ndarray]:
        """The time and the coordinates where a step starts. The row after the last step ends the piece."""
        if index == self.steps and self.stop != 1:
            return self.split(self.curve(index - 1)(self.stop))
        (sigma,) = self.arithmetic.unpack(self.sigma[index : index + 1])
        return self.split([self.t0 + self.direction * sigma, *self.arithmetic.unpack(self.y[index])])

    @functools.cached_property
    def starts(self) -> list[mpfr]:
        """When each step starts, multiplied by the direction so that the list ascends."""
        if self.clocked:
            return list(self.direction * self.arithmetic.unpack(self.y[:-1, -1]))
        return list(self.direction * self.t0 + self.arithmetic.unpack(self.sigma[:-1]))

    def locate(self, t: mpfr) -> int:
        return max(bisect.bisect_right(self.starts, self.direction * t) - 1, 0)

    def fraction(self, step: int, curve: Callable[[Any], list[mpfr]], t: mpfr) -> Any:
        """The θ at which a step reaches the time t."""
        if not self.clocked:
            return (t - curve(0)[0]) / (curve(1)[0] - curve(0)[0])
        top = mpfr(self.stop if step == self.steps - 1 else 1)
        if (t - curve(top)[-1]) * self.direction >= 0:
            return top
        return refine(lambda theta: curve(theta)[-1] - t, mpfr(0), top, self.arithmetic.bits + 16)

    def detached(self) -> Piece:
        """With arrays of its own, in place of views of a log that has room to spare."""
        self.sigma, self.y, self.coefficients = self.sigma.copy(), self.y.copy(), self.coefficients.copy()
        return self

    def first(self, steps: int) -> Piece:
        rows = slice(steps + 1)
        return dataclasses.replace(
            self, sigma=self.sigma[rows], y=self.y[rows], coefficients=self.coefficients[:steps], stop=1
        )


@dataclass(eq=False)
class Path:
    pieces: list[Piece] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    work: Work = field(default_factory=Work)
    # The widest arithmetic in which the field was computed.
    guard: Arithmetic | None = None
    # Until the run is over, the ending is None and `t` is how far it has come.
    ending: Ending | None = None
    t: Any = None
    # The point of an end that lies beyond the last row, if it is known.
    terminus: Mark | None = None

    def precision(self) -> Any:
        """A context in which nothing that is stored loses a digit."""
        return precision(max([LEDGER_BITS, *(piece.arithmetic.bits + 64 for piece in self.pieces)]))

    @property
    def reason(self) -> Reason:
        return Reason.WORK_LIMIT if self.ending is None else self.ending.reason

    @property
    def falls_short(self) -> bool:
        """Whether the last row is no point that another run would share."""
        return self.reason in (Reason.WORK_LIMIT, Reason.NOT_FINITE) or bool(
            self.ending and self.ending.is_beyond
        )

    def spans(self) -> list[range]:
        """The rows that each piece gives. All but the last leave their end to the next.

        Where a clock stands still, the state goes as the root of the time, so a row there would have half
        its digits. It is left out.
        """
        are_cut = [False, *(piece.stop != 1 for piece in self.pieces)]
        return [
            range(piece.clocked and is_cut and piece.steps > 0, piece.steps + (piece is self.pieces[-1]))
            for piece, is_cut in zip(self.pieces, are_cut, strict=False)
        ]

    def counts(self) -> list[int]:
        return [len(span) for span in self.spans()]

    def rows(self) -> list[tuple[Piece, mpfr, np.ndarray]]:
        pairs = zip(self.pieces, self.spans(), strict=True)
        return [(piece, *piece.row(index)) for piece, span in pairs for index in span]

    def last(self) -> tuple[Piece, mpfr, np.ndarray]:
        piece = self.pieces[-1]
        return piece, *piece.row(piece.steps)

    def at(self, times: Sequence[mpfr]) -> list[tuple[Piece, np.ndarray]]:
        """The piece and the coordinates at each time."""
        direction = self.pieces[0].direction
        starts = [direction * piece.row(0)[0] for piece in self.pieces]
        curve_of = functools.lru_cache(maxsize=4)(Piece.curve)
        found = []
        for t in times:
            piece = self.pieces[max(bisect.bisect_right(starts, direction * t) - 1, 0)]
            if piece.steps == 0:
                found.append((piece, piece.row(0)[1]))
                continue
            step = piece.locate(t)
            curve = curve_of(piece, step)
            found.append((piece, piece.split(curve(piece.fraction(step, curve, t)))[1]))
        return found

    def append(self, piece: Piece) -> None:
        """A piece without steps is only kept while there is no other."""
        if self.pieces and not self.pieces[0].steps:
            self.pieces.clear()
        if piece.steps or not self.pieces:
            self.pieces.append(piece)

    def without_last_step(self) -> Path:
        shorter = self.pieces[-1].first(self.pieces[-1].steps - 1)
        t = shorter.row(shorter.steps)[0]
        marks = [mark for mark in self.marks if (mark.t - t) * shorter.direction <= 0]
        return Path([*self.pieces[:-1], shorter], marks, self.work, self.guard, t=t)

    def trim(self, t: mpfr) -> None:
        """Drop the rows after the time t."""
        direction = self.pieces[0].direction
        while len(self.pieces) > 1 and (self.pieces[-1].row(0)[0] - t) * direction >= 0:
            self.pieces.pop()
        piece, end, _ = self.last()
        if (end - t) * direction > 0:
            self.pieces[-1] = piece.first(piece.locate(t))
