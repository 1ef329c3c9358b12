"""flowlab's stepper as a method for SciPy's `solve_ivp`."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gmpy2 import mpfr, mpq
from numpy.polynomial import chebyshev
from scipy.integrate import DenseOutput, OdeSolver

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, Arithmetic
from flowlab.arithmetic.multiprecision import precision
from flowlab.base.errors import InputError
from flowlab.codegen.user_functions import UserFunction
from flowlab.problems.accuracy import Accuracy
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.system import InitialValueProblem, Tolerance
from flowlab.systems.ode import OdeSystem

# How often one step may report trouble before the method gives up.
_PATIENCE = 200


class Radau(OdeSolver):
    """Radau IIA of variable order, for `solve_ivp(..., method=fl.Radau)`. Tolerances bound the interpolant.

    The function is traced and compiled if it can be, so its Jacobian is exact and `jac` is not needed.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        t0: float,
        y0: Any,
        t_bound: float,
        max_step: float = np.inf,
        rtol: float = 1e-3,
        atol: Any = 1e-6,
        first_step: float | None = None,
        vectorized: bool = False,
        **others: Any,
    ) -> None:
        self.t: float
        self.y: np.ndarray
        super().__init__(fun, t0, y0, t_bound, vectorized)
        if unknown := others.keys() - {"jac", "jac_sparsity"}:
            warnings.warn(f"fl.Radau has no use for {', '.join(sorted(unknown))}", stacklevel=3)
        for name, step in (("max_step", max_step), ("first_step", first_step)):
            if step is not None and not step > 0:
                raise InputError(f"{name} is {step!r}; expected a positive number")
        if self.n == 0:
            return
        accuracy = Accuracy.read(self.n, rtol=np.min(rtol), atol=atol, floor=0)
        tolerance = Tolerance(max(accuracy.goal, 1e-17), accuracy.atol, dense=True)
        single = (lambda t, y: fun(t, y[:, None])) if vectorized else fun
        start = [mpfr(float(x)) for x in (t0, *self.y)]
        field = UserFunction(single, "fun", self.n, (self.n,), ()).for_solver(start)
        system = OdeSystem.of((field,), (), accuracy.floor)
        ivp = InitialValueProblem(system, mpq(start[0]), mpq(start[0]), start[1:])
        mode = dataclasses.replace(
            system.begin(ivp, tolerance)[0], first_step=min(abs(t_bound - t0) / 16, 1e100)
        )
        self._arithmetic = min(Arithmetic.holding(tolerance.bits), DOUBLE_DOUBLE)
        self._stepper = Stepper(mode, tolerance, self._arithmetic, self._arithmetic)
        self._stepper.control.max_step, self._stepper.control.h_abs = max_step, first_step or 0
        self._state = self.y.astype(self._arithmetic.dtype)

    def _step_impl(self) -> tuple[bool, str | None]:
        stepper, control = self._stepper, self._stepper.control
        # SciPy's times are floats, which limits how short a step can be.
        shortest = 10 * abs(np.nextafter(self.t, self.direction * np.inf) - self.t)
        with precision(128):
            t, bound = mpfr(self.t), mpfr(min(max(self.t_bound, -1e300), 1e300))
            stepper.begin_segment(self._state, t, bound, capacity=1, min_step=max(shortest, 1e-300))
        status = next(
            (s for s in (stepper.advance() for _ in range(_PATIENCE)) if s != at.REPEATED_FAILURE),
            at.STEP_TOO_SMALL,
        )
        self.nfev, self.njev, self.nlu = control.calls, control.jacobians, control.factorisations
        if status == at.STEP_TOO_SMALL:
            cause = (
                "The function gave NaN or overflowed" if stepper.met_nan else "The steps shrank to nothing"
            )
            return False, f"{cause} at t = {self.t:.10g}. fl.solve can tell more."

        segment = stepper.segment()
        h = self.direction * segment.sigma[1].real
        coefficients = segment.coefficients[0].real.copy()  # the next step writes over the buffer
        self._interpolant = functools.partial(_Interpolant, h=h, y=self.y, coefficients=coefficients)
        start, self.t = self.t, self.t_bound if status == at.FINISHED else self.t + h
        # The rounding of the time is made up for along the polynomial, whose slope at its end is known.
        slope = coefficients @ (1 + 2 * np.arange(coefficients.shape[1]) ** 2)
        self._state = segment.y[1] + slope * (((self.t - start) - h) / h)
        self.y = self._state.real.copy()
        return True, None

    def _dense_output_impl(self) -> DenseOutput:
        return self._interpolant(self.t_old, self.t)


class _Interpolant(DenseOutput):
    def __init__(self, t_old: float, t: float, h: float, y: np.ndarray, coefficients: np.ndarray) -> None:
        super().__init__(t_old, t)
        self.h, self.y, self.coefficients = h, y, coefficients

    def _call_impl(self, t: np.ndarray) -> np.ndarray:
        theta = (t - self.t_old) / self.h
        return (self.y + (theta * chebyshev.chebval(2 * theta - 1, self.coefficients.T)).T).T
