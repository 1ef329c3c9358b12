"""How the natural flow ends, and how it goes on."""

from decimal import Decimal

import numpy as np
import pytest
from reference import distance

import flowlab as fl

HALF = fl.loss_below(0.5, of="plateau", stop=False)
POS = fl.Perceptron("pos")


def continued(teacher, z, t_end=1, u=0.01):
    model = fl.Perceptron(teacher)
    return fl.integrate(model, "natural", model.near_overlap(u, z), t_end, through=True, events=HALF)


def test_through_the_cusp_and_then_a_step_unit():
    run = continued("pos", -1.5)
    assert [p.reason for p in run.passages] == ["derivative_unit", "derivative_unit", "step_unit"]
    entered, left, _ = times = [p.t for p in run.passages]
    assert times[:2] == pytest.approx([1.8529e-7, 1.1711e-6], rel=5e-5)
    # A second route to the step unit: the plain formula in the weights, where 1/√w₂ falls linearly to 0.
    t = times[2] * np.array([0.997, 0.998])
    root = fl.integrate(POS, "natural", run.at(5e-6), t[1] - 5e-6, chart="weights").at(t - 5e-6)[:, 1] ** -0.5
    assert t[1] + root[1] * np.diff(t) / -np.diff(root) == pytest.approx(times[2], rel=3e-4)
    assert (run.is_network == ((run.t < entered) | (run.t > left))).all()
    assert np.isnan(run.at((entered + left) / 2)).all()
    assert np.isfinite(run.at((entered + left) / 2, "moments")).all()


def test_through_a_linear_unit_to_the_teacher():
    run = continued("neg", 1.5, t_end=30)
    assert [p.reason for p in run.passages if p.reason != "step_unit"] == ["derivative_unit"] * 2 + [
        "linear_unit"
    ] * 2
    assert [p.t for p in run.passages if p.reason == "linear_unit"] == pytest.approx(
        [2.467e-4, 1.0551], rel=3e-4
    )
    assert run.events[0].t == pytest.approx(0.34848, abs=5e-6)
    assert sorted(run.y[-1]) == pytest.approx([-10, 0.3, 1, 10], rel=1e-9)


def test_the_mirror_image_of_a_step_unit_is_not_stepped_over():
    run = continued([(1.8, 1.28), (4.5, 0.76)], -2.6, t_end=5)
    reasons = [p.reason for p in run.passages if p.reason != "derivative_unit"]
    assert reasons == ["linear_unit", "step_unit", "linear_unit"]
    # From data/reference/complex_detour.py.
    assert run.events[0].t == pytest.approx(0.3499541, abs=5e-8)


def test_a_step_unit_returns_with_the_other_sign():
    run = continued("pos", 1.5)
    (passage,) = run.passages
    before, after = run.at(passage.t * np.array([0.999, 1.001]))
    assert passage.point.chart == "step" and abs(passage.point[0]) < 1e-25
    assert min(before[1], after[1]) > 1e4 and before[3] < 0 < after[3]


@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1)])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_the_order_and_signs_of_the_units_are_kept(order, signs):
    w, v = np.array([0.5, 3.0]), np.array([6.0, 5.0])

    def moved(w, v):
        return np.r_[w[order] * signs, v[order] * signs]

    plain, other = (fl.integrate(POS, "natural", x, 1).y[-1] for x in (np.r_[w, v], moved(w, v)))
    assert other == pytest.approx(moved(plain[:2], plain[2:]), rel=1e-9)


def test_the_last_row_of_an_end_has_no_weights():
    run = fl.integrate(POS, "natural", POS.near_overlap(0.01, 1.5), 1)
    assert run.t[-1] == run.end.t and "through=True" in run.end.message
    assert np.isnan(run.y[-1]).all() and run.is_network[:-1].all() and run.passages == []
    assert run.in_chart("step")[-1] == pytest.approx(np.array(run.end.point))


@pytest.mark.parametrize("chart", ["weights", "overlap", "blowdown", "moments", "step"])
@pytest.mark.parametrize("z", [1.5, -1.5])
def test_a_named_chart_follows_the_same_curve_to_the_same_end(chart, z):
    start = POS.near_overlap(0.01, z)
    free, named = (fl.integrate(POS, "natural", start, 1, chart=c, digits=8) for c in ("auto", chart))
    assert (named.end.reason, named.end.t) == (free.end.reason, pytest.approx(free.end.t, rel=1e-8))
    assert named.t[-1] > 0.98 * free.end.t
    assert named.at(free.end.t / 2, "overlap") == pytest.approx(free.at(free.end.t / 2, "overlap"), rel=1e-6)


@pytest.mark.parametrize("u", ["1e-6", "1e-12", "1e-30"])
@pytest.mark.parametrize(("teacher", "z"), [("pos", 1.5), ("pos", -1.5), ("neg", -1.5)])
def test_the_time_of_an_end_scales_with_the_start(teacher, z, u):
    model = fl.Perceptron(teacher)
    near, far = (fl.integrate(model, "natural", model.near_overlap(x, z), 1).end for x in (u, "1e-5"))
    power = 3 if far.reason == "derivative_unit" else 2
    assert near.reason == far.reason
    assert near.t / float(u) ** power == pytest.approx(far.t / 1e-5**power, rel=1e-3)


def test_a_cusp_that_is_crossed_in_an_instant_is_seen():
    run = continued("pos", -1.5, u=1e-12)
    assert [p.reason for p in run.passages] == ["derivative_unit", "derivative_unit", "step_unit"]


@pytest.mark.parametrize(("damping", "halving"), [(1e-12, None), (1e-15, 0.366984), (1e-18, 0.366987)])
def test_damping_decides(damping, halving):
    run = fl.integrate(POS, fl.Natural(damping), POS.near_overlap(0.01, 1.5), 1, events=HALF, digits=7)
    assert [event.t for event in run.events] == ([pytest.approx(halving, abs=1e-6)] if halving else [])


@pytest.mark.parametrize("u", ["1e-2", "1e-12", "1e-30"])
@pytest.mark.parametrize("flow", ["natural", "plain"])
@pytest.mark.parametrize("teacher", ["in", "pos"])
def test_the_series_agree_with_guard_digits(teacher, flow, u):
    model = fl.Perceptron(teacher)
    start, t_end = model.near_overlap(u, 0.3), Decimal(u) ** 2 if (teacher, flow) == ("pos", "natural") else 2
    # The plain flow's series is in the overlap chart and the natural flow's in the moments.
    general = fl.Plain() if flow == "plain" else fl.Natural()
    chart = "blowdown" if flow == "plain" else "overlap"
    fast = fl.integrate(model, flow, start, t_end, digits=20)
    slow = fl.integrate(model, general, start, t_end, digits=22, chart=chart)
    ours, theirs = (run.exact.in_chart("overlap")[-1] for run in (fast, slow))
    assert distance(ours, theirs) < 1e-20


def test_a_teacher_of_one_unit_is_reached_for_good():
    model = fl.Perceptron("in")
    run = fl.integrate(model, "natural", model.near_overlap(0.01, 0.3), 1e6, digits=6)
    assert run.end.reason == "reached"
    assert run.in_chart("overlap")[-1] == pytest.approx([0.003, 1, 1, 1], rel=0.02)


def test_a_teacher_of_three_units_lets_the_flow_below_the_plateau():
    model = fl.Perceptron([(1, 0.3), (-8, 3), (-8, 4)])
    run = fl.integrate(model, "natural", model.near_overlap(u=0.01, z=0.3), 5, digits=6)
    assert model.plateau().K[0, 0] < 0 and run.end.reason == "reached"
    assert run.excess_loss[0] > 0 > run.excess_loss[-1] and run.is_network.all()
