"""Other solvers, each with its best set-up: a compiled field, and an exact Jacobian where it takes one.

The fields are written out from flowlab's traces, so every solver gets the same straight-line code.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import heyoka
import mpmath
import numba
import numbalsoda
import numpy as np
from gmpy2 import mpq
from scipy.integrate import odeint, solve_ivp
from sksundae.cvode import CVODE

from flowlab.codegen.functions import Traced
from flowlab.numbers.multiprecision import precision, rounded
from flowlab.tracing.primitives import PRIMITIVES
from flowlab.tracing.program import Program

# A peer that needs more steps than this has stalled.
MOST_STEPS = 20_000

# (y0 as rationals, t_end, rtol, atol) -> the final state.
Solver = Callable[[Any, float, float, float], Any]


@dataclass(frozen=True, eq=False)
class Field:
    traced: Traced

    def source(self, program: Program, result: str) -> tuple[str, list[Fraction]]:
        """Python statements that read t, y and the constants c, and assign to `result`."""
        recording, extra = program.trace(53)
        constants, lines = [], []
        for k, (operation, *operands) in enumerate(recording.code.nodes):
            if operation == "input":
                expression = f"y[{operands[0] - 1}]" if operands[0] else "t"
            elif operation in ("literal", "parameter"):
                given = (
                    mpq(*operands)
                    if operation == "literal"
                    else [*self.traced.parameters, *extra][operands[0]]
                )
                with precision(600):
                    constants.append(Fraction(*map(int, rounded(given).as_integer_ratio())))
                expression = f"c{len(constants) - 1}"
            else:
                expression = (
                    PRIMITIVES[operation]
                    .expression.format(*(f"x{j}" for j in operands))
                    .replace("gmpy2", "lib")
                )
            lines.append(f" x{k} = {expression}")
        lines += [f" {result.format(row)} = x{k}" for row, k in enumerate(recording.code.outputs)]
        return "\n".join(lines), constants

    def function(self, header: str, lib: Any, number: Callable, program: Program | None = None) -> Callable:
        n = self.traced.outputs
        body, constants = self.source(
            program or self.traced.program, "out[{}]" if program is None else "flat[{}]"
        )
        scope = {"lib": lib, "np": np, "n": n} | {f"c{k}": number(c) for k, c in enumerate(constants)}
        exec(header.replace("BODY", body), scope)
        return scope["f"]

    @functools.cached_property
    def derivative(self) -> Program:
        return self.traced.program.jacobian("state")

    def compiled(self, header: str, program: Program | None = None) -> Callable:
        return numba.njit(error_model="numpy")(self.function(header, math, float, program))

    @functools.cached_property
    def returning(self) -> tuple[Callable, Callable]:
        f = self.compiled("def f(t, y):\n out = np.empty(n)\nBODY\n return out")
        return f, self.compiled(
            "def f(t, y):\n flat = np.empty(n * n)\nBODY\n return flat.reshape(n, n)", self.derivative
        )


def _floats(y0: Any) -> np.ndarray:
    return np.array(y0, dtype=float)


def scipy_radau(field: Field) -> Solver:
    f, J = field.returning

    def solve(y0: Any, t_end: float, rtol: float, atol: float) -> Any:
        steps = iter(range(MOST_STEPS // 10))
        stalled = lambda t, y: next(steps, None) is not None  # noqa: E731
        stalled.terminal = True
        # The guard against a stall costs time, so it is only there when a setting is first tried.
        guard = None if (t_end, rtol, atol) in finished else stalled
        result = solve_ivp(
            f, (0, t_end), _floats(y0), "Radau", jac=J, rtol=max(rtol, 3e-14), atol=atol, events=guard
        )
        finished.update([(t_end, rtol, atol)] * (result.status == 0))
        return result.y[:, -1] if result.status == 0 else None

    finished: set = set()
    return solve


def scipy_lsoda(field: Field) -> Solver:
    """Through `odeint`, which has no Python between its steps."""
    f, J = field.returning
    return lambda y0, t_end, rtol, atol: odeint(
        f, _floats(y0), [0, t_end], Dfun=J, rtol=rtol, atol=atol, tfirst=True, mxstep=MOST_STEPS
    )[-1]


def numba_lsoda(field: Field) -> Solver:
    """numbalsoda, which takes no Jacobian. Many starts, as rows, are looped over in compiled code."""
    f = numba.cfunc(numbalsoda.lsoda_sig, error_model="numpy")(
        field.function("def f(t, y, out, p):\nBODY", math, float)
    )

    @numba.njit
    def each(address: int, starts: np.ndarray, t_end: float, rtol: float, atol: float) -> np.ndarray:
        ends, span, data = np.empty_like(starts), np.array([0.0, t_end]), np.zeros(1)
        for k in range(len(starts)):
            rows, succeeded = numbalsoda.lsoda(address, starts[k], span, data, rtol, atol, MOST_STEPS)
            ends[k] = rows[-1] * (1.0 if succeeded else np.nan)
        return ends

    return lambda y0, t_end, rtol, atol: each(
        f.address, np.atleast_2d(_floats(y0)), t_end, rtol, atol
    ).reshape(np.shape(y0))


def cvode(field: Field) -> Solver:
    f = field.compiled("def f(t, y, out):\nBODY")
    fill = "def f(t, y, yp, J):\n flat = np.empty(n * n)\nBODY\n J[:] = flat.reshape(n, n)"
    J = field.compiled(fill, field.derivative)

    @functools.cache
    def solver(rtol: float, atol: float) -> CVODE:
        return CVODE(f, jacfn=J, rtol=rtol, atol=atol, max_num_steps=MOST_STEPS)

    def solve(y0: Any, t_end: float, rtol: float, atol: float) -> Any:
        # With only two times it would return to Python, and record, at every step.
        result = solver(rtol, atol).solve(np.array([0, t_end / 2, t_end]), _floats(y0))
        return result.y[-1] if result.success else None

    return solve


def taylor(field: Field, bits: int = 53) -> Solver:
    """heyoka's explicit Taylor method. Its compilation, once for each tolerance, is not timed."""
    kind = {53: float, 113: heyoka.real128}.get(bits, heyoka.real)

    def number(x: Any) -> Any:
        digits = mpmath.nstr(mpmath.mp.clone().fdiv(int(x.numerator), int(x.denominator), prec=600), 150)
        return heyoka.real(digits, bits) if kind is heyoka.real else kind(digits)

    y = [heyoka.make_vars(f"y{k}") for k in range(field.traced.outputs)]
    header = "def f(t, y):\n out = [0] * n\nBODY\n return out"
    system = list(
        zip(
            y,
            field.function(header, heyoka, lambda c: heyoka.expression(number(c)))(heyoka.time, y),
            strict=True,
        )
    )

    @functools.cache
    def integrator(rtol: float) -> Any:
        options = {"prec": bits} if kind is heyoka.real else {}
        state = np.array([number(Fraction(1))] * len(y))
        return heyoka.taylor_adaptive(
            system, state, tol=number(Fraction(rtol)), fp_type=kind, compact_mode=True, **options
        )

    exact = functools.cache(
        lambda *values: [number(Fraction(*map(int, x.as_integer_ratio()))) for x in values]
    )

    def solve(y0: Any, t_end: float, rtol: float, atol: float) -> Any:
        solver = integrator(rtol)
        solver.time, end, *solver.state[:] = exact(0.0, t_end, *y0)
        outcome = solver.propagate_until(end, max_steps=MOST_STEPS if bits > 53 else 100 * MOST_STEPS)[0]
        return (
            [mpq(Fraction(str(x))) for x in solver.state]
            if outcome == heyoka.taylor_outcome.time_limit
            else None
        )

    return solve


def odefun(field: Field, digits: int) -> Solver:
    context = mpmath.mp.clone()
    context.dps = digits

    def number(x: Any) -> Any:
        return context.fdiv(*map(int, x.as_integer_ratio()), prec=1000)

    f = field.function("def f(t, y):\n out = [0] * n\nBODY\n return out", context, number)

    def solve(y0: Any, t_end: float, rtol: float, atol: float) -> Any:
        return [mpq(Fraction(str(x))) for x in context.odefun(f, 0, [number(x) for x in y0], tol=rtol)(t_end)]

    return solve
