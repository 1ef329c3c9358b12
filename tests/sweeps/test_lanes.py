"""A start gives the same result alone and in the lanes, which hand back what they cannot vouch for."""

import numpy as np
import pytest

import flowlab as fl
from flowlab.sweeps import local

POS = fl.Perceptron("pos")
GRID = POS.near_overlap(u=np.linspace(-1, 1, 6)[:, None], z=np.linspace(-3, 3, 5))
BOWL = fl.Model(loss=lambda x: (x[0] ** 2 + 1000 * x[1] ** 2) / 2, metric=lambda x: np.diag([2, 500]))


@pytest.fixture
def singly(monkeypatch):
    """The indices of the starts that did not end in the lanes."""
    seen, run = [], local.run_serially

    def noting(plan, starts, indices):
        seen.extend(indices.tolist())
        return run(plan, starts, indices)

    monkeypatch.setattr(local, "run_serially", noting)
    return seen


def first_firings(run, events):
    return [next((e.t for e in run.events if e.index == k), np.nan) for k in range(events)]


def assert_same_alone(model, flow, starts, t_end, within, stride=1, chart="auto", events=(), **accuracy):
    sweep = fl.sweep(model, flow, starts, t_end, chart=chart, events=events, workers=1, **accuracy)
    for k in range(0, len(sweep), stride):
        run = fl.integrate(
            model, flow, sweep.starts[k], t_end, chart=chart, events=events, rtol=1e-12, dense=True
        )
        assert sweep.reason[k] == run.end.reason
        np.testing.assert_allclose(sweep.t[k], run.end.t, rtol=within)
        np.testing.assert_allclose(sweep.final()[k], run.y[-1], rtol=within, atol=within)
        np.testing.assert_allclose(sweep.event_times[k], first_firings(run, len(events)), rtol=within)
    return sweep


@pytest.mark.parametrize("rtol", [1e-4, 1e-7, 1e-11])
@pytest.mark.parametrize(("flow", "rates"), [("plain", [1, 1000]), ("natural", [0.5, 2])])
def test_a_stiff_bowl_matches_its_closed_form(singly, flow, rates, rtol):
    starts = np.random.default_rng(0).normal(size=(50, 2))
    sweep = fl.sweep(BOWL, flow, starts, 3, rtol=rtol)
    assert abs(sweep.final() - starts * np.exp(-3 * np.array(rates))).max() < rtol
    assert singly == []


@pytest.mark.parametrize("chart", ["auto", "weights", "overlap"])
def test_the_plain_flow_is_the_same_alone(singly, chart):
    assert_same_alone(POS, "plain", GRID, 1e4, 1e-8, stride=4, chart=chart, rtol=1e-8)
    assert singly == []


def test_other_models_and_flows_are_the_same_alone(singly):
    weights = np.random.default_rng(1).normal(size=(4, 4))
    assert_same_alone(POS, fl.Natural(damping=0.01), weights, 2, 1e-7, rtol=1e-8)
    fixed = fl.Perceptron([(2, [1, 0]), (-1, [0, 0.5])], fixed_outputs=[1, 1])
    assert_same_alone(fixed, "plain", weights, 20, 1e-7, rtol=1e-8)
    assert singly == []


def test_the_natural_flow_ends_in_the_lanes_as_it_does_alone(singly):
    starts = POS.near_overlap(u=np.array([[0.05], [0.3]]), z=[-2.5, -1.5, -0.5, 0.4, 1.5, 2.5])
    sweep = fl.sweep(POS, "natural", starts, 1, digits=8, workers=1)
    for k, start in enumerate(starts):
        run = fl.integrate(POS, "natural", start, 1, digits=12)
        assert sweep.reason[k] == run.end.reason
        np.testing.assert_allclose(sweep.t[k], run.end.t, rtol=1e-8)
    assert {"step_unit", "derivative_unit"} <= set(sweep.reason) and len(singly) <= 2


def test_a_change_of_chart_stays_in_the_lanes(singly):
    # v1 + v2 passes through zero, where the overlap chart ends.
    starts = [[1, 2, v, -3] for v in (0.5, 1, 2, 2.9)]
    sweep = assert_same_alone(POS, "plain", starts, 50, 1e-7, rtol=1e-9)
    assert (sweep.final("overlap")[:, 3] > 0).all()
    assert singly == []


def test_digits_hold_for_a_tiny_distance_and_its_excess_loss(singly):
    starts = POS.near_overlap(u=[[1e-25], [1e-8], [0.3]], z=[0.5, 2])
    sweep = fl.sweep(POS, "plain", starts, 40, digits=8)
    assert singly == []
    assert (sweep.error <= 1e-8).all()
    for k, start in enumerate(starts):
        run = fl.integrate(POS, "plain", start, 40, digits=12)
        for chart in ("overlap", "blowdown", "moments", "step"):
            np.testing.assert_allclose(sweep.final(chart)[k], run.in_chart(chart)[-1], rtol=1e-7)
        np.testing.assert_allclose(sweep.loss[k], run.loss[-1], rtol=1e-8)
        np.testing.assert_allclose(sweep.excess_loss[k], run.excess_loss[-1], rtol=1e-7)


def test_digits_that_the_two_passes_miss_are_not_claimed(singly):
    # Rounding x leaves few digits of its distance from the hilltop, and that decides when it falls.
    hill = fl.Model(loss=lambda x: ((x[0] - 1) ** 2 - 1) ** 2 / 4)
    sweep = fl.sweep(hill, "plain", [[1.000000001], [1.5]], 20, digits=9)
    d = np.array([1e-9, 0.5])
    np.testing.assert_allclose(sweep.final()[:, 0], 1 + (1 + (d**-2 - 1) * np.exp(-40)) ** -0.5, rtol=1e-9)
    assert singly == [0]


def test_events_are_timed_in_the_lanes(singly):
    events = [
        fl.loss_below(0.5, of="plateau"),
        fl.loss_below(0.9, of="start", stop=False),
        fl.Event(lambda t, y: y[0] ** 2 - 0.01, chart="overlap", direction=-1, stop=False),
        fl.Event(lambda t, y: np.cos(t / 50), direction=1, stop=False),
        fl.loss_below(1e3, stop=False),
    ]
    sweep = assert_same_alone(POS, "plain", GRID, 300, 1e-7, stride=3, events=events, digits=7)
    assert set(sweep.reason) == {"reached", "event"}
    np.testing.assert_allclose(np.nanmax(sweep.event_times[:, 3]), 75 * np.pi)
    assert (sweep.event_times[:, 4] == 0).all()
    assert singly == []


def test_two_close_zeros_within_a_long_step_are_seen(singly):
    dip = fl.Event(lambda t, y: (t - 50) ** 2 - 0.01)
    sweep = fl.sweep(BOWL, "plain", [[1, 1], [2, 1]], 100, rtol=1e-6, events=dip)
    np.testing.assert_allclose(sweep.t, 49.9, rtol=1e-6)


def test_a_level_that_float64_cannot_resolve_is_timed_singly(singly):
    raised = fl.Model(loss=lambda x: 1 + x[0] ** 2)
    sweep = fl.sweep(raised, "plain", [[1]], 100, rtol=1e-10, floor=1e-10, events=fl.loss_below(1 + 1e-14))
    np.testing.assert_allclose(sweep.t, np.log(1e14) / 4, rtol=1e-8)
    assert singly == [0]


def test_special_starts_run_singly(singly):
    # At rest on the plateau, ordinary, and with a u that rounding the weights would blur.
    fl.sweep(POS, "plain", POS.near_overlap(u=[0, 0.1], z=0.5), 1, rtol=1e-8)
    sweep = fl.sweep(POS, "plain", [[1, 2, 3, 4], [1.8, 1.800000000001, 4, 5]], 1e-20, rtol=1e-8)
    assert singly == [0, 1]
    np.testing.assert_allclose(sweep.final("overlap")[1, 0], 1e-12, rtol=1e-7)


def test_an_end_and_a_branching_event_run_singly(singly):
    cliff = fl.Model(loss=lambda x: -(x[0] ** 3) / 3)
    sweep = fl.sweep(cliff, "plain", [[2], [-1]], 1, rtol=1e-8)
    assert sweep.reason.tolist() == ["blow_up", "reached"]
    np.testing.assert_allclose(sweep.t, [0.5, 1], rtol=1e-7)
    assert singly == [0]
    branching = fl.Event(lambda t, y: max(y[0], y[1]) - 1)
    np.testing.assert_allclose(
        fl.sweep(BOWL, "plain", [[np.e, 0]], 5, rtol=1e-8, events=branching).t, 1, 1e-7
    )


def test_a_start_has_the_same_bits_in_any_company():
    starts = POS.near_overlap(u=np.linspace(-1, 1, 20)[:, None], z=np.linspace(-3, 3, 20))
    options = {"rtol": 1e-6, "events": fl.loss_below(0.5, of="plateau")}
    whole = fl.sweep(POS, "plain", starts, 1e4, workers=3, **options)
    part = fl.sweep(POS, "plain", starts[::-7], 1e4, workers=1, **options)
    np.testing.assert_array_equal(whole.final()[::-7], part.final())
    np.testing.assert_array_equal(whole.t[::-7], part.t)
