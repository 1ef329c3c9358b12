"""pinv and absh, where their fields jump or are infinite."""

import mpmath
import numpy as np
import pytest
from reference import distance

import flowlab as fl
from flowlab.results.readout import record_of

POS = fl.Perceptron("pos")


@pytest.mark.parametrize("digits", [10, 30])
def test_absh_through_a_zero_eigenvalue(digits):
    # ẋ = tan(x)·sign: −cos x falls from x = 2 through π/2, where its curvature vanishes.
    model = fl.Model(lambda x: -np.cos(x[0]))
    run = fl.integrate(model, "absh", [2], 1, digits=digits)
    with mpmath.workdps(60):
        crossing = -mpmath.log(mpmath.sin(2))
        assert distance(run.exact.y[-1], mpmath.asin(mpmath.exp(crossing - 1))) < 10.0**-digits
        assert (
            distance(run.exact.at("0.05"), mpmath.pi - mpmath.asin(mpmath.exp(mpmath.mpf("0.05") - crossing)))
            < 10.0**-digits
        )


def test_damped_absh_has_a_kink():
    run = fl.integrate(fl.Model(lambda x: -np.cos(x[0])), fl.AbsHessian(damping=0.5), [2], 1, digits=20)
    with mpmath.workdps(40):
        nodes = [run.exact.y[-1, 0], mpmath.pi / 2, 2]
        assert abs(mpmath.quad(lambda x: (abs(mpmath.cos(x)) + 0.5) / mpmath.sin(x), nodes) - 1) < 1e-19


def cut_model(loss):
    """The second eigenvalue of the metric is 1 + x + y, and the cutoff of 0.01 lies at x + y = 0."""
    return fl.Model(loss, lambda p: [[100, 0], [0, 1 + p[0] + p[1]]])


def test_pinv_across_its_cutoff():
    run = fl.integrate(
        cut_model(lambda p: 100 * p[0] + 0 * p[1] + (1 + p[1]) ** 2 / 2), fl.Pinv(0.01), [1, 0], 2
    )
    x, y = run.at(np.linspace(0, 2, 201)).T
    assert x == pytest.approx(1 - np.linspace(0, 2, 201), abs=1e-10)
    assert np.ptp(y[x + y < 0]) < 1e-12 and (np.diff(y[x + y > 0]) < 0).all()


def test_pinv_slides_along_its_cutoff_and_leaves_it():
    # Below the cutoff ẋ = 1 and ẏ = 0. Above it ẏ = −(3 + y)/(1 + x + y), which pushes back until y = −2.
    model = cut_model(lambda p: -100 * p[0] + (3 + p[1]) ** 2 / 2)
    run = fl.integrate(model, fl.Pinv(0.01), [-0.5, 0], 4, digits=20)
    assert distance(run.exact.at(["0.25", "1.5", "2.4"]), ["-0.25", "0", "1", "-1", "1.9", "-1.9"], 1) < 1e-20
    after = fl.solve(lambda t, p: [1, -(3 + p[1]) / (1 + p[0] + p[1])], (2.5, 4), [2, -2], digits=22)
    assert distance(run.exact.y[-1], after.exact.y[-1]) < 1e-20
    assert run.work.steps < 400


@pytest.mark.parametrize(("u", "t"), [(1e-2, 4.207), (1e-4, 8.748)])
def test_absh_escapes_from_the_unstable_segment(u, t):
    run = fl.integrate(
        POS, "absh", POS.near_overlap(u, 0.3), 20, digits=6, events=fl.loss_below(0.5, of="plateau")
    )
    assert run.end.t == pytest.approx(t, abs=5e-4)


@pytest.mark.parametrize(("damping", "z"), [(0, 62.5), (1e-3, 1.5)])
def test_absh_stays_on_the_stable_segment(damping, z):
    run = fl.integrate(POS, fl.AbsHessian(damping), POS.near_overlap(0.01, 1.5), 12, digits=6)
    assert run.in_chart("overlap")[-1, 1] == pytest.approx(z, abs=0.05)


@pytest.mark.parametrize("flow", [fl.Pinv(), fl.Pinv(1e-4), fl.AbsHessian(), fl.AbsHessian(1e-3, 1e-2)])
def test_the_jacobians_are_exact(flow):
    from gmpy2 import mpfr

    from flowlab.numbers.multiprecision import precision
    from flowlab.solver.system import Tolerance

    ivp = record_of(fl.integrate(POS, flow, POS.near_overlap(0.3, 0.3), 1e-3, rtol=1e-3)).formulation.ivp()
    with precision(400):
        mode, y = ivp.system.begin(ivp, Tolerance(1e-10))
        point = np.array([mpfr(0), *(y - mode.origin), *[mpfr(0)] * mode.reparametrised])
        direction, h = np.array([mpfr(k) / 7 for k in range(len(point))]), mpfr("1e-40")
        difference = (mode.field(point + h * direction) - mode.field(point - h * direction)) / (2 * h)
        tangent = mode.field.in_mpfr(tangent=True)([*point, *direction[1:]])
        assert max(abs(tangent / difference - 1)) < 1e-50
