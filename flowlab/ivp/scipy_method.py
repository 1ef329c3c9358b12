"""flowlab's stepper as a method for SciPy's `solve_ivp`."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable

import numpy as np
from gmpy2 import mpfr, mpq
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike
from scipy.integrate import DenseOutput, OdeSolver
from scipy.sparse import csc_array, issparse

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.codegen.jacobians import Jacobian, grouped_differences
from flowlab.codegen.user_functions import Demoted, UserFunction
from flowlab.codegen.verification import values_at
from flowlab.flows.problems.accuracy import Accuracy
from flowlab.flows.systems.piecewise import system_of
from flowlab.numbers.exact import Reals
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import MASTER_BITS, precision, rounded
from flowlab.numbers.types import FloatArray
from flowlab.solver.branches.modes import transition
from flowlab.solver.ends import Ending
from flowlab.solver.events import locate_events
from flowlab.solver.precision_control import WIDE_RANGE, overflows
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.step_limits import longest_step
from flowlab.solver.system import InitialValueProblem, Mode, Tolerance
from flowlab.tracing.jitted import plain

# How often one step may fail repeatedly before the method gives up.
_PATIENCE = 200
_TOO_SMALL = "The steps shrank to nothing: the step size is less than the spacing of floats"


class Radau(OdeSolver):
    """Radau IIA of variable order, as a method for SciPy: `solve_ivp(..., method=fl.Radau)`.

    The function is traced and compiled if it can be, so its Jacobian is exact and `jac` is not needed. The
    tolerances bound the interpolant too.

    Parameters
    ----------
    fun : callable
        The right-hand side fun(t, y).
    t0 : float
        The first time.
    y0 : array_like, shape (n,)
        The real state at `t0`.
    t_bound : float
        The last time, which also sets the direction.
    max_step : float, default inf
        The longest step.
    rtol : float, default 1e-3
        The relative tolerance of each step.
    atol : float or array_like of shape (n,), default 1e-6
        The absolute tolerance.
    first_step : float, optional
        The length of the first step. By default the method chooses it.
    vectorized : bool, default False
        Whether `fun` takes y as columns, of shape (n, k).
    **others
        `jac` is a matrix or a function jac(t, y), and is used if it is given. Otherwise `jac_sparsity` saves
        calls of a function that cannot be traced. Any other option draws a warning.

    Examples
    --------
    >>> from scipy.integrate import solve_ivp
    >>> found = solve_ivp(lambda t, y: -y, (0, 1), [1], method=fl.Radau, rtol=1e-10, atol=1e-12)
    >>> round(float(found.y[0, -1]), 8)  # exp(−1)
    0.36787944
    """

    def __init__(
        self,
        fun: Callable[..., object],
        t0: float,
        y0: ArrayLike,
        t_bound: float,
        max_step: float = np.inf,
        rtol: float = 1e-3,
        atol: Reals = 1e-6,
        first_step: float | None = None,
        vectorized: bool = False,
        **others: object,
    ) -> None:
        self.t: float
        self.y: FloatArray
        super().__init__(fun, t0, y0, t_bound, vectorized)
        if unknown := others.keys() - {"jac", "jac_sparsity"}:
            warnings.warn(f"fl.Radau has no use for {', '.join(sorted(unknown))}", stacklevel=3)
        for name, step in (("max_step", max_step), ("first_step", first_step)):
            if step is not None and not step > 0:
                raise InputError(f"{name} is {step!r}; expected a positive number")
        self._span = min(abs(float(t_bound) - float(t0)), 1e300)
        if first_step is not None and first_step > self._span:
            raise InputError(f"first_step is {first_step!r}; expected at most the span, {self._span!r}")
        if self.n == 0:
            return
        if 0 < np.min(rtol) < np.finfo(float).eps:
            warnings.warn(
                "At least one element of rtol is below the rounding of float64 results", stacklevel=3
            )
        accuracy = Accuracy.read(self.n, rtol=np.min(rtol), atol=atol, floor=0)
        tolerance = Tolerance(max(accuracy.tolerance.rtol, 1e-17), accuracy.atol, dense=True)
        self._jac, self._pattern = others.get("jac"), others.get("jac_sparsity")
        if self._jac is not None:
            self._given_jacobian(np.append(t0, self.y))
        elif self._pattern is not None:
            self._pattern = self._matrix(self._pattern, "jac_sparsity") != 0
        self._function = (lambda t, y: fun(t, y[:, None])) if vectorized else fun
        self._tolerance, self._floor, self._max_step = tolerance, accuracy.floor, float(max_step)
        self._arithmetic = min(Arithmetic.holding(tolerance.bits), DOUBLE_DOUBLE)
        self._state = self.y.astype(self._arithmetic.dtype)
        with precision(MASTER_BITS):
            # After a guard, the time is not a float.
            self._time, self._bound = mpfr(float(t0)), mpfr(min(max(float(t_bound), -1e300), 1e300))
            self._trace()
        # The function has been called at the start. As in SciPy, the first step is never too short to take.
        self.nfev, control = 1, self._stepper.control
        control.h_abs = max(first_step, self._shortest_step) if first_step else 0
        control.max_step = max(control.max_step, self._shortest_step)

    @property
    def _shortest_step(self) -> float:
        """SciPy's times are floats, which limits how short a step can be."""
        return max(10 * abs(np.nextafter(self.t, self.direction * np.inf) - self.t), 1e-300)

    def _matrix(self, given: object, name: str) -> FloatArray | csc_array:
        """A user's dense or sparse matrix in float64, after a check of its shape."""
        matrix = csc_array(given, dtype=float) if issparse(given) else np.asarray(given, dtype=float)
        if matrix.shape != (self.n, self.n):
            raise InputError(f"{name} has shape {matrix.shape}; expected {(self.n, self.n)}")
        return matrix

    def _given_jacobian(self, point: FloatArray) -> FloatArray | csc_array:
        return self._matrix(self._jac(point[0], point[1:]) if callable(self._jac) else self._jac, "jac")

    def _jacobian_for(self, mode: Mode) -> Jacobian | None:
        """The Jacobian that `jac` or `jac_sparsity` gives, or None to use that of the field."""
        if self._jac is not None:
            return self._given_jacobian
        if self._pattern is None or isinstance(mode.field, Traced):
            return None
        return grouped_differences(mode.field.kernel(FLOAT64, FLOAT64), self._pattern)

    def _trace(self, f: UserFunction | None = None) -> None:
        """Begin at the present point, with `f` or else with the function as it is now."""
        y = self._arithmetic.unpack(self._state)
        self._f = f or UserFunction(self._function, "fun", self.n, (self.n,), (), (self._time, *y))
        self._system, self._traced_at = system_of(self._f, self._bound, (), (), self._floor), self.t
        ivp = InitialValueProblem(self._system, mpq(self._time), mpq(self._bound), y)
        self._enter(self._system.begin(ivp, self._tolerance)[0])
        # SciPy's floats stand for decimals, like the numbers in the function.
        self._stepper.start_at([self._time, *map(rounded, self.y.tolist())])

    def _enter(self, mode: Mode) -> None:
        mode = dataclasses.replace(mode, jacobian=self._jacobian_for(mode))
        self._stepper = Stepper(mode, self._tolerance, self._arithmetic, self._arithmetic)
        given = None if self._max_step == np.inf else self._max_step
        self._longest_step = longest_step(mode, given, self._span, self._tolerance)
        self._stepper.set_limits(self._span, self._longest_step)
        self._is_first_step = True

    def _step_impl(self) -> tuple[bool, str | None]:
        with precision(MASTER_BITS), np.errstate(all="ignore"):
            began = self.t
            # Guards that are crossed within one float of the time make one step.
            while self.t == began:
                try:
                    if failure := self._advance():
                        return False, failure
                except Demoted:
                    # Either the function has changed since it was traced, or its trace is unlike it.
                    self._function = plain(self._function)
                    self._trace(self._f if self._traced_at == self.t else None)
        return True, None

    def _advance(self) -> str | None:
        """Take a step, which ends early at a guard. Returns why it failed, if it did."""
        stepper, start = self._stepper, self._time
        stepper.begin_segment(self._state, start, self._bound, capacity=1, min_step=self._shortest_step)
        status = next(
            (s for s in (stepper.advance() for _ in range(_PATIENCE)) if s != at.REPEATED_FAILURE),
            at.STEP_TOO_SMALL,
        )
        stepper.control.max_step = self._longest_step
        work = stepper.take_work(0)
        self.nfev += work.calls
        self.njev += work.jacobians
        self.nlu += work.factorisations
        if status == at.STEP_TOO_SMALL:
            if overflows(stepper, [start, *self._arithmetic.unpack(self._state)], float(self.direction)):
                self._stepper = Stepper(stepper.mode, self._tolerance, self._arithmetic, WIDE_RANGE)
                self._stepper.continue_from(stepper)
                self._stepper.restart()
                return None
            if stepper.met_nan:
                self._system.raise_users_error()
            cause = "The function gave NaN or overflowed" if stepper.met_nan else _TOO_SMALL
            return f"{cause} at t = {self.t:.10g}. fl.solve can tell more."

        stop, event = 1.0, None
        if status == at.POSSIBLE_EVENT:
            for theta, _, located in locate_events(stepper, is_first_step=self._is_first_step)[0]:
                if float(located.t) * self.direction < self.t_bound * self.direction:
                    stop, event = float(theta), located
        segment, self._is_first_step = stepper.segment(), False
        h = self.direction * segment.sigma[1].real
        coefficients = segment.coefficients[0].real.copy()  # the next step writes over the buffer
        interpolant = functools.partial(_Interpolant, h=h, y=self.y, coefficients=coefficients)
        if stepper.mode.event_specs:
            # A threshold that has moved shows near one end of the step.
            times = self.t + h * stop * np.array([1e-3, 0.618, 1 - 1e-3])
            self._check(np.vstack([times, interpolant(self.t, self.t + h)(times)]))
        elif not isinstance(self._f.trace, Exception):
            end = self.t_bound if stepper.is_finished else self.t + h
            self._check(np.array([[end, *segment.y[1].real]]).T)

        if event is None:
            self.t = self.t_bound if stepper.is_finished else float(start + h)
            self._time = mpfr(self.t)
            # The rounding of the time is made up for along the polynomial, whose slope at its end is known.
            slope = coefficients @ (1 + 2 * np.arange(coefficients.shape[1]) ** 2)
            overshoot = 0 if stepper.is_finished else float((self._time - start - h) / h)
            self._state = segment.y[1] + slope * overshoot
        else:
            entry = transition(self._system, stepper.mode, event, self._tolerance)
            if isinstance(entry, Ending):
                return entry.message(float(event.t), {})
            self._enter(entry[0])
            self._stepper.enter_after(stepper.subspace, [*entry[1]])
            self.t, self._time, self._state = float(event.t), event.t, self._arithmetic.pack([*entry[1]])
        self.y, self._interpolant = self._state.real.copy(), interpolant
        return None

    def _check(self, points: FloatArray) -> None:
        """Raises `Demoted` if the function differs from its trace at a column of `points`."""
        traced = self._stepper.field_at(points)
        rounding = 1e-14 * (abs(traced) + abs(self._stepper.matrix.jacobian()) @ abs(points[1:]))
        for point, found, allowed in zip(points.T, traced.T, rounding.T, strict=True):
            expected = values_at(self._f.on_floats, point)
            if expected is not None and (abs(found - expected) > allowed).any():
                self._f.check([point])

    def _dense_output_impl(self) -> DenseOutput:
        return self._interpolant(self.t_old, self.t)


class _Interpolant(DenseOutput):
    """The collocation polynomial of one step: y + θ · Σ cₖTₖ(2θ − 1), where θ is the part of the step."""

    def __init__(self, t_old: float, t: float, h: float, y: FloatArray, coefficients: FloatArray) -> None:
        super().__init__(t_old, t)
        self.h, self.y, self.coefficients = h, y, coefficients

    def _call_impl(self, t: FloatArray) -> FloatArray:
        theta = (t - self.t_old) / self.h
        return (self.y + (theta * chebyshev.chebval(2 * theta - 1, self.coefficients.T)).T).T
