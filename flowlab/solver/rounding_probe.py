"""The measurement of `rounding.py`, made in compiled code.

It is many times quicker, but it holds only while little cancels and Newton's matrix is well conditioned.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.compiled import compiled
from flowlab.codegen.functions import Traced
from flowlab.codegen.jit import Handle, evaluate, jitable, nearest_float, numbers
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, LANES, Arithmetic
from flowlab.numbers.multiprecision import precision, round_up
from flowlab.numbers.types import FloatArray, StoredArray
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.rounding import LINEAR, SMALL, bits_for_growth, reference_bits, rounding_pattern
from flowlab.solver.system import Mode

# Beyond this condition number of Newton's matrix, floats cannot tell what it damps.
_WORST_CONDITION = 2.0**42
# The second point lies about this many rounding errors from the first.
_APART = 1000.0
# The rows of `RoundingProbe.known`: the allowed errors, what rounding the exact field leaves over, and the
# change of the field when the time is rounded.
_SCALE, _REMAINDER, _BY_TIME = range(3)
# Errors are propagated from two roundings of the field, one of the time and two of the state.
_SOURCES = 5

_probes: weakref.WeakKeyDictionary[Stepper, RoundingProbe] = weakref.WeakKeyDictionary()


def probe_for(stepper: Stepper) -> RoundingProbe | None:
    """The stepper's probe, or None if its field is large, has sums, or cannot be compiled."""
    field = stepper.mode.varied or stepper.mode.field
    if not isinstance(field, Traced) or field.outputs > SMALL or field.has_loops or stepper.needs_range:
        return None
    if (probe := _probes.get(stepper)) is None or probe.field is not field:
        probe = _probes[stepper] = RoundingProbe(stepper.mode, field, stepper.state, stepper.working)
    return None if probe.kernels[0].is_interpreted else probe


class RoundingProbe:
    """Measures the rounding errors of a small field. Call `move_to`, and then `bits_needed`.

    How much a rounding error grows does not depend on its size, so double-doubles stand in for wider numbers.
    """

    def __init__(self, mode: Mode, field: Traced, state: Arithmetic, working: Arithmetic) -> None:
        self.field, self.may_cancel, self.working, n = field, mode.may_cancel, working, field.outputs
        self.arithmetic = arithmetic = min(working, DOUBLE_DOUBLE)
        # No machine code is written for the probe alone.
        interpreted = Traced(field.program, field.parameters, unrolls=False)
        measured = field if state == working == arithmetic else interpreted
        self.kernels = (
            measured.kernel(arithmetic, arithmetic),
            measured.kernel(arithmetic, arithmetic, tangent=True),
        )
        # Where nothing is lost altogether, double-doubles are exact enough, and far quicker than gmpy2.
        is_tame = (
            arithmetic == FLOAT64 and mode.is_well_conditioned and field.is_autonomous and not mode.may_cancel
        )
        self.in_pairs = interpreted.kernel(DOUBLE_DOUBLE, DOUBLE_DOUBLE) if is_tame else None
        width = round_up(n + 1, LANES)
        self.inputs, self.outputs = arithmetic.zeros(1 + 2 * n, width), arithmetic.zeros(2, n, width)
        self.inputs[1 + n :, :n] = arithmetic.converted(np.eye(n))
        self.known, self.system = np.zeros((3, n)), np.zeros((n, 2 * n + _SOURCES + 1))

    def move_to(self, point: Sequence[mpfr]) -> FloatArray:
        """Find the exact field at the point. Returns it in floats."""
        arithmetic, known = self.arithmetic, self.known
        self.point = arithmetic.narrow(point)
        if self.in_pairs:
            exact = self.in_pairs(DOUBLE_DOUBLE.converted(self.point[:, None])).copy().view(float)
            self.nearest, known[_REMAINDER] = exact[:, 0].copy(), exact[:, 1]
            return self.nearest
        with precision(reference_bits(point, round_up(self.working.bits + 32, 64), self.may_cancel)):
            # A wider point is not rounded, so that a feature too narrow for the probe shows as noise.
            t, *y = arithmetic.unpack(self.point) if arithmetic == self.working else point
            exact = self.field([t, *y])
            self.nearest = arithmetic.narrow([*exact])
            known[_REMAINDER] = exact - arithmetic.unpack(self.nearest)
            if not self.field.is_autonomous:
                known[_BY_TIME] = self.field([t + gmpy2.div_2exp(t, arithmetic.bits), *y]) - exact
        return arithmetic.floats(self.nearest)

    def bits_needed(self, scale: FloatArray, h: float) -> tuple[float, float] | None:
        """The bits that the state and the field need on steps of length h, or None if floats cannot tell."""
        self.known[_SCALE], (field, tangent) = scale, self.kernels
        arrays = self.point, self.nearest, self.known, self.inputs, self.outputs, self.system
        for_state, for_field = compiled(_measure, self.arithmetic)(
            field.handle, tangent.handle, *arrays, h, 2.0**-self.arithmetic.bits
        )
        return (bits_for_growth(for_state), bits_for_growth(for_field)) if for_state < math.inf else None


def _measure(
    field: Handle,
    tangent: Handle,
    point: StoredArray,
    nearest: StoredArray,
    known: FloatArray,
    inputs: StoredArray,
    outputs: StoredArray,
    system: FloatArray,
    h: float,
    roundoff: float,
) -> tuple[float, float]:
    """The errors that rounding the state, and the field, leave after one step, per unit roundoff.

    The field is evaluated at the point and beside it, and compared with the exact value and its
    linearisation. The differences are multiplied by (4/h − J)⁻¹, in units of the allowed errors. Both results
    are infinite if floats cannot tell.
    """
    x, exact, X, scale = numbers(point), numbers(nearest), numbers(inputs), known[_SCALE]
    F, J, n = numbers(outputs[0]), numbers(outputs[1]), len(exact)
    for i in range(n + 1):
        for j in range(n + 1):
            X[i, j] = x[i]
    evaluate(tangent, X, J, n)
    for i in range(1, n + 1):
        X[i, 1] = x[i] + x[i] * (_APART * roundoff * math.sin(i * i))
    evaluate(field, X, F, 2)

    largest_noise, largest_speed = 0.0, 1 / abs(h)
    for i in range(n):
        first = nearest_float(F[i, 0] - exact[i]) - known[_REMAINDER, i]
        second = nearest_float(F[i, 1] - exact[i]) - known[_REMAINDER, i]
        for j in range(n):
            second -= nearest_float(J[i, j]) * nearest_float(X[1 + j, 1] - x[1 + j])
            system[i, j] = (i == j) - h / 4 * nearest_float(J[i, j]) * (scale[j] / scale[i])
        weight, size = h / 4 / scale[i] / roundoff, nearest_float(x[1 + i]) / scale[i]
        system[i, n], system[i, n + 1] = first * weight, second * weight
        system[i, n + 2] = known[_BY_TIME, i] * weight
        one, other = rounding_pattern(i)
        system[i, n + 3], system[i, n + 4] = size * one, size * other
        largest_noise = max(largest_noise, max(abs(first), abs(second)) / scale[i])
        largest_speed = max(largest_speed, abs(nearest_float(exact[i])) / scale[i])
    if not (largest_noise <= LINEAR * largest_speed and _solve(system) <= _WORST_CONDITION):
        return math.inf, math.inf

    for_state = for_field = 0.0
    for i in range(n):
        for_field = max(for_field, max(abs(system[i, n]), abs(system[i, n + 1])))
        for j in range(n + 2, n + _SOURCES):
            for_state = max(for_state, abs(system[i, j]))
    return for_state, for_field


@jitable
def _solve(system: FloatArray) -> float:
    """Solve in place by Gauss–Jordan elimination. The columns are [M, sources, room for M⁻¹, one spare].

    Returns a bound on Skeel's condition number of M, or NaN if any result is not finite.
    """
    n, last = len(system), system.shape[1] - 1
    for i in range(n):
        system[i, last] = 0.0
        for j in range(n):
            system[i, last] += abs(system[i, j])
            system[i, last - n + j] = i == j
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            best = i if abs(system[i, k]) > abs(system[best, k]) else best
        pivot = system[best, k]
        for j in range(k, last):
            system[best, j], system[k, j] = system[k, j], system[best, j] / pivot
        for i in range(n):
            factor = system[i, k] if i != k else 0.0
            for j in range(k, last):
                system[i, j] -= factor * system[k, j]
    condition = 0.0
    for i in range(n):
        for j in range(n):
            condition += abs(system[i, last - n + j]) * system[j, last]
        for j in range(n, n + _SOURCES):
            condition += 0.0 * system[i, j]
    return condition
