"""The digits at the edges of their range, and on random problems."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from reference import distance

import flowlab as fl

POS = fl.Perceptron("pos")
FLOWS = ["plain", "natural", "pinv", "absh"]


@pytest.mark.parametrize("index", [*range(12), 37])
def test_random_problems(index):
    spec = importlib.util.spec_from_file_location(
        "sample", Path(__file__).parents[2] / "benchmarks/random_problems.py"
    )
    benchmark = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(benchmark)
    assert benchmark.trial(0, index).verdict == "kept"


@pytest.mark.parametrize("flow", FLOWS)
def test_three_digits_and_a_hundred_at_the_nearest_start(flow):
    # The natural flow changes z by its own size in a time of u³.
    start, t_end = POS.near_overlap("1e-30", 0.3), 1e-88 if flow == "natural" else 0.01
    few, some, many = (
        fl.integrate(POS, flow, start, t_end, digits=d).exact.in_chart("overlap")[-1] for d in (3, 60, 100)
    )
    assert distance(few, many) < 1e-3 and distance(some, many) < 1e-60


@pytest.mark.parametrize("flow", FLOWS)
def test_one_curve_in_every_chart(flow):
    start = POS.near_overlap(0.5, 0.3)
    ends = [
        fl.integrate(POS, flow, start, 0.05, digits=20, chart=chart).exact.y[-1]
        for chart in ("auto", "weights", "overlap", "blowdown", "moments")
    ]
    assert max(distance(end, ends[0]) for end in ends) < 1e-18


def test_only_the_natural_flow_ignores_where_it_is_defined():
    start = POS.near_overlap(0.5, 0.3)

    def moved(flow, **options):
        return [
            fl.integrate(POS, flow(defined_in=c, **options), start, 0.05).y[-1]
            for c in ("weights", "overlap")
        ]

    assert np.allclose(*moved(fl.Natural), rtol=1e-9) and np.allclose(*moved(fl.Pinv, rcond=1e-14), rtol=1e-9)
    assert not np.allclose(*moved(fl.Plain), rtol=1e-4) and not np.allclose(*moved(fl.AbsHessian), rtol=1e-4)
    velocity = fl.velocity(POS, fl.Plain(defined_in="blowdown"), start, chart="blowdown")
    assert velocity == pytest.approx(-POS.gradient(start, chart="blowdown"), rel=1e-14)


@pytest.mark.parametrize("flow", ["plain", "pinv", "absh", fl.Natural(1e-3)])
def test_an_unstable_equilibrium_is_not_left(flow):
    run = fl.integrate(POS, flow, POS.near_overlap(0, 0.3), 1e4)
    assert (run.in_chart("overlap")[:, :2] == [0, 0.3]).all() and abs(run.excess_loss).max() < 1e-200


def test_u_keeps_its_digits_down_to_the_floor():
    start = POS.near_overlap(0.01, 1.5)
    runs = [fl.integrate(POS, "plain", start, 1400, digits=d) for d in (10, 20)]
    u, exact = (run.exact.in_chart("overlap")[-1, 0] for run in runs)
    assert 1e-50 < u < 1e-45 and distance(u, exact) < 1e-10
    assert fl.integrate(POS, "plain", start, 1e9).work.steps < 3000
    assert fl.integrate(POS, "plain", start, 1400, floor=1e-3).work.steps < runs[0].work.steps / 2


def test_the_overlap_chart_is_left_where_r_changes_sign():
    start = [0.5, 2.0, 0.3, -0.8]
    free, named = (fl.integrate(POS, "plain", start, 2, chart=chart) for chart in ("auto", "overlap"))
    assert free.y[-1] == pytest.approx(fl.integrate(POS, "plain", start, 2, chart="weights").y[-1], rel=1e-9)
    assert named.end.reason == "left_chart"
    assert abs(free.at(named.end.t)[2:].sum()) < 1e-8


def test_the_blowdown_chart_is_left_where_z_crosses_one():
    start = POS.near_overlap(0.3, 1.01)
    crossing = fl.integrate(POS, "plain", start, 50, events=fl.Event(lambda t, y: y[1] - 1, chart="overlap"))
    named = fl.integrate(POS, "plain", start, 50, chart="blowdown")
    assert (named.end.reason, named.end.t) == ("left_chart", pytest.approx(crossing.end.t, rel=1e-9))


def test_a_start_below_the_loss_stops_at_once():
    run = fl.integrate(POS, "plain", POS.near_overlap(0.3, 0), 5, events=fl.loss_below(1))
    assert (run.end.reason, run.t.tolist()) == ("event", [0])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"flow": "newton"}, "expected one of 'plain'"),
        ({"digits": 2}, "from 3 to 100"),
        ({"digits": 101}, "from 3 to 100"),
        ({"digits": 10, "rtol": 1e-8}, "one or the other"),
        ({"t_end": np.nan}, "finite"),
        ({"t_end": 0}, "positive"),
        ({"start": [1, 2, 3]}, "expected 4"),
        ({"start": [1, 1, 2, 3]}, "singular set"),
        ({"start": [1, 2, 0, 3]}, "singular set"),
        ({"start": [1, "1." + "0" * 40 + "1", 2, 3]}, "at least 1e-30"),
        ({"start": [1, 2, 3, -3], "chart": "overlap"}, "outside the chart"),
        ({"chart": "polar"}, "expected one of"),
        ({"events": [3]}, "expected a function"),
        ({"atol": [1, 2]}, "one for each"),
    ],
)
def test_bad_input(change, complaint):
    with pytest.raises(fl.InputError, match=complaint):
        fl.integrate(**{"model": POS, "flow": "Natural", "start": [1, 2, 3, 4], "t_end": "1E-2"} | change)
