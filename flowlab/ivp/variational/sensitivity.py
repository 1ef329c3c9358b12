"""The derivatives of a run's end, from Ṡ = (∂f/∂y) S + ∂f/∂p."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.flows.problems.problem import Problem
from flowlab.flows.systems.flow import FlowSystem
from flowlab.ivp.variational.problem import VariationalProblem, largest_ratio
from flowlab.ivp.variational.system import VariationalSystem, in_chart, sizes_at
from flowlab.models import atlas
from flowlab.numbers.multiprecision import NAN, to_float, to_mpmath
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray, SymbolArray
from flowlab.results.record import Record
from flowlab.solver.ends import SINGULAR
from flowlab.solver.radau.newton_matrix import MOST_DENSE
from flowlab.solver.system import ErrorScale, Tolerance
from flowlab.tracing.derivatives import linearize
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import Chart

# A variation's error is controlled relative to the state. One that ends below this part of that is run
# again, longer, until it has grown by the second factor. Beyond that, its error counts as absolute.
_SHORT, _MOST_LENGTHENING = 0.1, 1e30
# Variations start this many times as long as what they vary, so that few have to be run again.
_FIRST_LENGTH = 16


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """The derivatives of a run's end by m quantities.

    Attributes
    ----------
    y : ndarray, shape (n, m)
        The derivatives of the last state, with a row for each coordinate. They are NaN at a singular end.
    t : ndarray, shape (m,)
        The derivatives of the time of the end.
    to : str
        What was varied.
    error : float or None
        The estimated error, relative to each column, or None if the run was not checked.
    exact : Sensitivity
        The same, with `y` and `t` as mpmath numbers.
    """

    y: NumberArray
    t: NumberArray
    to: str
    error: float | None
    exact: Sensitivity | None = None

    def __repr__(self) -> str:
        return f"<Sensitivity to the {self.to}: y of shape {self.y.shape}, t = {to_float(self.t)}>"


class _SensitivitySystem(VariationalSystem):
    """The variational system whose further variables are the columns of S, one after another."""

    def extended(self, field: Traced, sizes: ErrorScale) -> tuple[Traced, ErrorScale, Traced | None]:
        places, untagged, count = self.tags.places(field), self.tags.untagged(field), len(self.lengths)
        program, n = _field(field.program, count, places), field.outputs
        extended = Traced(program, [*untagged.parameters, *self.lengths], unrolls=field.unrolls)
        leads, follows = (
            np.append(np.zeros(count * n), np.broadcast_to(x, n)) for x in (sizes.leads, sizes.follows)
        )
        like = count * n + np.tile(np.arange(n) if sizes.like is None else sizes.like, count + 1)
        scale = ErrorScale(np.tile(sizes.floor, count + 1), leads, follows, sizes.memory, like)
        return extended, scale, untagged if n <= MOST_DENSE else None

    def packed(self, variations: ExactArray, before: ExactArray | None) -> ExactArray:
        return variations.T.ravel()

    def unpacked(self, further: ExactArray, rows: int) -> ExactArray:
        return further.reshape(-1, rows).T


@functools.lru_cache(maxsize=64)
def _field(program: Program, count: int, places: tuple[tuple[int, int], ...]) -> Program:
    """The field of `count` variations and the state. `places` are those of `Tags.places`.

    Its further parameters are the lengths by which the variations change the tagged parameters.
    """
    n, varied = program.outputs, [place for _, place in places]

    def formula(x: SymbolArray, p: SymbolArray) -> list[Symbol]:
        *variations, y = x[1:].reshape(count + 1, n)
        values, lengths = np.split(p, [program.parameters])

        def field(moved: SymbolArray) -> SymbolArray:
            parameters = values.copy()
            parameters[varied] = moved[n:]
            return program.inline([x[0], *moved[:n]], parameters)

        velocity, change = linearize(field, np.concatenate([y, values[varied]]))
        pushes = [[lengths[j] if index == j else 0 for index, _ in places] for j in range(count)]
        if not places and count >= n:
            # The Jacobian's columns are shorter code than as many full tangents.
            J = np.column_stack([change(unit) for unit in np.eye(n, dtype=object)])
            return [*(np.array(variations) @ J.T).flat, *velocity]
        rates = (change(np.array([*column, *push])) for column, push in zip(variations, pushes, strict=True))
        return [*np.concatenate([*rates]), *velocity]

    return Program(formula, 1 + (count + 1) * n, program.parameters + count)


class _End(NamedTuple):
    """The derivatives of the end, the time's row first, and the sizes that their errors count against."""

    derivatives: ExactArray
    sizes: FloatArray


def sensitivity(record: Record, problem: Problem, to: str, chart: str | Chart | None) -> Sensitivity:
    """The result of `Trajectory.sensitivity`."""
    with record.solution.precision(), np.errstate(all="ignore"):
        varied = VariationalProblem(record, problem, to, chart)
        lengths = varied.natural_lengths() * _FIRST_LENGTH
        longest = lengths * _MOST_LENGTHENING

        def compute(tolerance: Tolerance) -> _End:
            while True:
                end, reach = _end_of(varied, lengths, tolerance)
                is_short = (reach > 0) & (reach < _SHORT) & (lengths < longest)
                if not is_short.any():
                    return end
                lengths[is_short] = np.minimum(lengths / np.maximum(reach, 1e-30), longest)[is_short]

        def difference(coarse: _End, fine: _End) -> float:
            is_known = np.isfinite(to_float(fine.derivatives))
            return largest_ratio((coarse.derivatives - fine.derivatives)[is_known], fine.sizes[is_known])

        (derivatives, _), error = varied.checked(compute, difference, "sensitivities")
        if varied.tags.values and not varied.found:
            raise InputError(f"to is {to!r}, but the traced field does not hold those numbers as parameters")
        derivatives[:, [k for k in range(len(varied.tags.values)) if k not in varied.found]] = NAN
        found, exact = to_float(derivatives), to_mpmath(derivatives, record.bits)
    result = Sensitivity(exact[1:], exact[0], varied.to, error)
    return dataclasses.replace(result, y=found[1:], t=found[0], exact=result)


def _end_of(varied: VariationalProblem, lengths: FloatArray, tolerance: Tolerance) -> tuple[_End, FloatArray]:
    """The derivatives from variations of these lengths, and the size of each at the end over the state's."""
    system, solution = varied.run(_SensitivitySystem, np.diag(lengths), tolerance)
    (segment, t, last), mode, n = solution.last(), system.current, varied.problem.size
    (further, y), name = system.split(last), system.crossing(solution)
    earlier = y if name is None else system.split(segment.row(max(segment.steps - 1, 0))[1])[1]
    variations = system.on_surface(None if solution.falls_short else name, t, y, further, tolerance)
    peak = solution.peaks()[-n:] if mode.frame is None else None
    # A coordinate that vanishes at an event is measured by its size a step before.
    sizes = sizes_at(mode.sizes, np.maximum(abs(y), abs(earlier)), peak)
    reach = (abs(to_float(variations[1:])) / sizes[:, None]).max(axis=0)
    is_infinite = solution.falls_short
    if solution.falls_short:
        # Near a singularity, a variation is almost wholly a shift in time.
        velocity = system.direction(t, y)[1:]
        fastest = np.argmax(abs(velocity) / sizes)
        variations[0] = -variations[1 + fastest] / velocity[fastest]
    if varied.chart is not None:
        source, chart = mode.frame.chart, varied.chart
        variations = np.vstack([variations[0], in_chart(source, chart, y, variations[1:])[:n]])
        points = np.maximum(*(abs(atlas.convert(source, chart, x)) for x in (y, earlier)))
        assert isinstance(system.inner, FlowSystem)
        sizes = sizes_at(system.inner.sizes(chart), points)
        is_infinite |= solution.reason in SINGULAR and not chart.extends_weights
    if is_infinite:
        variations[1:] = NAN
    spread = np.fmax((abs(to_float(variations[1:])) / sizes[:, None]).max(axis=0), _SHORT)
    of_time = np.maximum(abs(to_float(variations[0])), float(abs(t - varied.ivp.t0)) * _SHORT)
    scales = np.vstack([of_time, np.outer(sizes, spread)])
    return _End(variations / [*map(mpfr, lengths)], scales / lengths), reach
