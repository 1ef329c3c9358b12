"""The Radau IIA method itself: its tableaus, its order and its control of the error."""

import gmpy2
import numpy as np
import pytest
from gmpy2 import mpfr, mpq

import flowlab as fl
from flowlab.codegen.functions import Traced
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.numbers.matrices import inverse
from flowlab.numbers.multiprecision import precision
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.control import check_convergence
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.radau.tableau import tableau
from flowlab.solver.system import ErrorScale, Mode, Tolerance
from flowlab.tracing.program import Program


def test_three_stages_have_their_closed_form():
    with precision(300):
        root, method = gmpy2.sqrt(6), tableau(3, 256)
        assert max(abs(method.nodes - [(4 - root) / 10, (4 + root) / 10, 1])) < 1e-75
        weights = [(16 - root) / 36, (16 + root) / 36, mpq(1, 9)]
        assert max(abs(inverse(method.A_inv)[-1] - weights)) < 1e-75


@pytest.mark.parametrize("stages", [1, 5, 13, 31])
def test_the_quadrature_has_order_2s_minus_1_and_no_more(stages):
    with precision(400):
        method = tableau(stages, 256)
        weights = inverse(method.A_inv)[-1]
        errors = [abs(weights @ method.nodes**k - mpq(1, k + 1)) for k in range(2 * stages)]
    assert max(errors[:-1]) < 1e-70 and errors[-1] > 1e-45


def fixed_steps(stages, steps):
    """The errors at the end, and inside the first step, for y′ = 1 + y² from y(0) = 0."""
    wide, field = Arithmetic(320), Traced(Program(lambda x, p: [1 + x[1] ** 2], 2, 0))
    stepper = Stepper(Mode(field, ErrorScale([1.0])), Tolerance(0.1), wide, wide, stage_counts=(stages,))
    stepper.control.h_abs = stepper.control.max_step = 0.25 / steps
    stepper.control.newton_tol = 10.0 ** (-8 * stages)
    with precision(320):
        stepper.begin_segment(wide.pack([1]), mpfr(0), mpfr(0.25), capacity=steps)
        assert stepper.advance() == at.FINISHED and stepper.control.rejected == 0
        curve = stepper.segment().curve
        points = curve(steps - 1)(1), curve(0)(mpfr(0.37))
        return [float(abs(y - gmpy2.tan(t + gmpy2.const_pi() / 4))) for t, y in points]


@pytest.mark.parametrize("stages", [3, 5, 7])
def test_fitted_orders(stages):
    steps = np.array([64, 128, 256])
    at_end, between = -np.polyfit(np.log(steps), np.log([fixed_steps(stages, k) for k in steps]), 1)[0]
    assert at_end == pytest.approx(2 * stages - 1, abs=0.1)
    assert between == pytest.approx(stages + 1, abs=0.1)


@pytest.mark.parametrize("end", [6, -6])
@pytest.mark.parametrize(("rtol", "most_steps"), [(1e-4, 30), (1e-9, 60), (1e-20, 80), (1e-40, 100)])
def test_errors_in_units_of_the_tolerance(end, rtol, most_steps):
    run = fl.solve(lambda t, y: y * np.cos(t), (0, end), [1], rtol=rtol, dense=True)
    times = np.linspace(0, end, 49)
    with precision(256):
        errors = [
            abs(mpfr(str(y.man)) * gmpy2.exp2(y.exp) / gmpy2.exp(gmpy2.sin(mpfr(t))) - 1)
            for t, (y,) in zip(times.tolist(), run.exact.at(times), strict=True)
        ]
    assert max(errors) < 2 * rtol
    assert run.error is None and run.work.steps <= most_steps


@pytest.mark.parametrize("arithmetic", [FLOAT64, Arithmetic.holding(128)])
def test_a_loaded_stepper_takes_the_steps_of_a_new_one(arithmetic):
    program = Program(lambda x, p: [-p[0] * x[1] ** 2], 2, 1)
    first, second = (Mode(Traced(program, [k]), ErrorScale([1 / k], memory=0.1)) for k in (2, 50))

    def run(stepper, y):
        with precision(128):
            stepper.begin_segment(arithmetic.pack([y]), mpfr(0), mpfr(3), capacity=200)
            assert stepper.advance() == at.FINISHED
        return stepper.segment().y.tobytes(), stepper.take_work(stepper.control.steps)

    used, new = (Stepper(mode, Tolerance(1e-9), arithmetic, arithmetic) for mode in (first, second))
    run(used, 100)
    expected = run(new, 1)
    for _ in range(2):
        used.load(second)
        assert run(used, 1) == expected
    with pytest.raises(ValueError, match="size"):
        used.load(Mode(Traced(Program(lambda x, p: x[1:], 3, 0)), ErrorScale([1.0, 1.0])))


def test_the_safeguards_of_newtons_iteration():
    def status(iteration, is_first_step):
        return check_convergence(iteration, 0.1, 100.0, 1e-3, 0.01, 3, is_first_step)[0]

    assert (status(1, False), status(1, True)) == (at.CONVERGED, at.ITERATING)
    assert (status(11, True), status(12, True)) == (at.ITERATING, at.DIVERGED)
