"""Runs of the perceptron that lie on a symmetry, converge for ever, lose a unit, or have no total mass."""

import mpmath
import numpy as np
import pytest

import flowlab as fl

POS, IN = fl.Perceptron("pos"), fl.Perceptron("in")
FOUR = [(-5, 0.3), (-9, 1.5), (7, 3), (-3, 10)]


@pytest.mark.parametrize("signs", [(-1, 1), (1, -1), (-1, -1)])
@pytest.mark.parametrize("start", [[1, 1, 4, 4], [1.8, 1.80000000001, 6, 3.5], [2, 3, 7, 2]])
def test_a_mirrored_network_runs_as_its_image_does(start, signs):
    image = fl.integrate(POS, "plain", start, 1e4)
    run = fl.integrate(POS, "plain", np.multiply(start, signs * 2), 1e4)
    times = np.geomspace(1, 1e4, 30)
    np.testing.assert_allclose(run.at(times) * (signs * 2), image.at(times), 1e-9)
    np.testing.assert_allclose(np.array(run.end.point) * (signs * 2), image.y[-1], 1e-9)
    assert run.work.calls < 1.5 * image.work.calls


@pytest.mark.parametrize("flow", ["plain", fl.Natural(damping=0.1)])
def test_twin_units_stay_twins_and_reach_the_best_single_unit(flow):
    model = fl.Perceptron([(10, [0.4, 0]), (5, [4, 0.1])])
    start, signs = np.array([1, 0.1, 1, 0.1, 4, 4]), np.array([1, 1, -1, -1, 1, -1])
    image, run = (fl.integrate(model, flow, start * own, 1e4, max_steps=500) for own in (1, signs))
    np.testing.assert_allclose(run.at([0.1, 1e4]) * signs, image.at([0.1, 1e4]), 1e-9)
    assert not image.in_chart("overlap")[:, :3].any()
    assert run.loss[-1] == pytest.approx(model.plateau().loss, rel=1e-12)


def test_a_unit_that_turns_round_leaves_the_mirrored_chart():
    run, plain = (
        fl.integrate(POS, "plain", [-1, 2, 3, 8], 100, chart=chart) for chart in ("auto", "weights")
    )
    assert run.y[-1, 0] > 0
    np.testing.assert_allclose(run.y[-1], plain.y[-1], 1e-9)


def test_a_mirrored_run_is_saved_and_extended(tmp_path):
    fl.integrate(POS, "plain", [-1.8, 1.8001, -6, 3.5], 10).save(tmp_path / "a.h5")
    image = fl.integrate(POS, "plain", [1.8, 1.8001, 6, 3.5], 30)
    loaded = fl.load(tmp_path / "a.h5")
    np.testing.assert_allclose(loaded.at(7) * [-1, 1, -1, 1], image.at(7), 1e-9)
    np.testing.assert_allclose(loaded.extend(30).y[-1] * [-1, 1, -1, 1], image.y[-1], 1e-9)


def test_a_sweep_keeps_the_distance_from_the_mirrored_set():
    starts = [[1.8, 1.80001, 6, 3.5], [-1.8, 1.80001, -6, 3.5]]
    sweep = fl.sweep(POS, "plain", starts, 1e3, rtol=1e-7, events=fl.loss_below(0.5, of="plateau"))
    assert sweep.t[1] == pytest.approx(sweep.t[0], rel=1e-6)


@pytest.mark.parametrize("start", [IN.near_overlap(u=0.1, z=0.5), [1.01, 30, 1, -0.001]])
def test_a_converged_run_goes_on_without_more_guard_digits(start):
    short, long = (fl.integrate(IN, "natural", start, t_end) for t_end in (100, 1000))
    assert long.end.reason == "reached" and long.work.calls < 5 * short.work.calls
    # The formula in the weights knows nothing of the measure.
    direct = fl.integrate(IN, "natural", start, 50, chart="overlap", digits=12)
    np.testing.assert_allclose(long.at(50)[:3], direct.y[-1, :3], 1e-10)
    np.testing.assert_allclose(long.y[-1, :3], direct.y[-1, :3], 1e-10)
    assert long.at(250)[3] / long.at(50)[3] == pytest.approx(np.exp(-200), rel=1e-8, abs=0)


def residual_slope(teacher, w_dead, w_live):
    """The correlation of the dead unit's derivative with what the rest of the tangent space cannot fit."""

    def k(a, b):
        return mpmath.asin(a * b / mpmath.sqrt((1 + a * a) * (1 + b * b)))

    def taught(i, at):
        return sum(v * mpmath.diff(k, (at, mpmath.mpf(str(w))), (i, 0)) for v, w in teacher)

    basis = [(0, w_live), (1, w_live), (0, w_dead)]
    gram = mpmath.matrix([[mpmath.diff(k, (a, b), (i, j)) for j, b in basis] for i, a in basis])
    fit = mpmath.lu_solve(gram, mpmath.matrix([taught(i, a) for i, a in basis]))
    return taught(1, w_dead) - sum(
        c * mpmath.diff(k, (w_dead, b), (1, j)) for c, (j, b) in zip(fit, basis, strict=True)
    )


def test_a_unit_dies_where_nothing_pulls_at_its_weight():
    model = fl.Perceptron(FOUR)
    run, finer = (
        fl.integrate(model, "natural", model.near_overlap(1e-3, -1.5), 1, digits=d) for d in (10, 16)
    )
    assert run.end.reason == "dead_unit" and run.work.calls < 10_000
    assert run.end.t == pytest.approx(finer.end.t, rel=1e-10, abs=0) and run.t[-1] > 0.99 * run.end.t
    w_dead, w_live, v_dead, _ = run.end.point.in_chart("weights")
    with mpmath.workdps(30):
        rest = mpmath.findroot(lambda w: residual_slope(FOUR, w, mpmath.mpf(w_live)), (0.66, 0.67), tol=1e-24)
    assert w_dead == pytest.approx(float(rest), rel=1e-10) and abs(v_dead) < 1e-15


def test_a_steep_unit_dies_too():
    teacher = [(-6, 0.3), (7.5, 1.2), (-6.2, 3), (4.6, 12), (-3.4, 60)]
    run = fl.integrate(fl.Perceptron(teacher), "natural", [1.35, 8.3, -2.2, 0.001], 1)
    assert run.end.reason == "dead_unit"
    w_live, w_dead, _, _ = run.end.point.in_chart("weights")
    with mpmath.workdps(30):
        rest = mpmath.findroot(lambda w: residual_slope(teacher, w, mpmath.mpf(w_live)), 8.5, tol=1e-24)
    assert w_dead == pytest.approx(float(rest), rel=1e-8)


@pytest.mark.parametrize(
    "start", [["3/4", "4/3", 4, -3], ["-4/3", "3/4", 3, 4], ["3/4", "40/9", "200/41", -3]]
)
def test_a_start_of_no_total_mass_is_regular(start):
    run = fl.integrate(POS, "natural", start, 0.005)
    # A damping far below the tolerance is integrated by the formula in the weights.
    direct = fl.integrate(POS, fl.Natural(damping=1e-30), start, 0.005)
    np.testing.assert_allclose(run.y[[0, -1]], direct.y[[0, -1]], 1e-9)
    stopped = fl.integrate(POS, "natural", start, 1, events=fl.loss_below(1000))
    np.testing.assert_allclose(stopped.end.point.in_chart("weights"), direct.y[0], 1e-14)
