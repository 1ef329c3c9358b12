import pickle
from fractions import Fraction

import numpy as np
import pytest

import flowlab as fl
from flowlab.sweeps import local

POS = fl.Perceptron("pos")


def test_the_arrays_are_flat_in_the_order_of_the_shape():
    us, zs = np.array([0.1, 0.2, 0.3]), np.array([0.5, 1.5])
    sweep = fl.sweep(POS, "plain", POS.near_overlap(u=us[:, None], z=zs), 1e-12, rtol=1e-8)
    assert (len(sweep), sweep.shape, sweep.counts) == (6, (3, 2), {"reached": 6})
    np.testing.assert_allclose(sweep.final("overlap")[:, :2], [[u, z] for u in us for z in zs], rtol=1e-10)
    assert sweep.event_times.shape == (6, 0)
    assert sweep[3].start == sweep[1, -1].start == sweep[-3].start == POS.near_overlap(u=0.2, z=1.5)
    with pytest.raises(IndexError):
        sweep[6]


def test_the_ends_of_the_natural_flow_are_those_of_single_runs():
    starts = POS.near_overlap(u=1e-2, z=[1.5, 0.5])
    # The lanes do not serve so many digits, so each start has the very bits of its own run.
    sweep = fl.sweep(POS, "natural", starts, 1, digits=12, workers=1)
    for k, run in enumerate(sweep):
        assert (sweep.reason[k], sweep.t[k], sweep.error[k]) == (run.end.reason, run.end.t, run.error)
        np.testing.assert_array_equal(sweep.final()[k], run.y[-1])
        np.testing.assert_allclose(sweep.loss[k], run.loss[-1], rtol=1e-14)
    assert sweep.reason[0] == "step_unit"


@pytest.mark.parametrize(
    "starts",
    [
        [[1, 2, 3, 4], ["0.5", Fraction(3, 2), 2.0, 1]],
        np.array([[1, 2, 3, 4], [0.5, 1.5, 2, 1]], np.float32),
        (POS.point("weights", row) for row in ([1, 2, 3, 4], [0.5, 1.5, 2, 1])),
        [POS.point("overlap", [1, Fraction(-1, 7), Fraction(11, 7), 7]), [0.5, 1.5, 2, 1]],
    ],
)
def test_starts_come_in_many_forms(starts):
    sweep = fl.sweep(POS, "plain", starts, 1e-14, rtol=1e-8)
    np.testing.assert_allclose(sweep.final(), [[1, 2, 3, 4], [0.5, 1.5, 2, 1]], rtol=1e-11)


def test_a_bad_start_fails_alone():
    good = [1, 2, 3, 4]
    starts = [good, [1, np.nan, 3, 4], [1, "two", 3, 4], [1, 2, 3], [1, True, 3, 4], [1e-310, 2, 3, 4], good]
    with pytest.warns(fl.FlowWarning, match="of 7 starts, 5 failed"):
        sweep = fl.sweep(POS, "plain", starts, 1, rtol=1e-8)
    assert sweep.reason.tolist() == ["reached", *["failed"] * 5, "reached"]
    assert np.isnan(sweep.final()[1:6]).all() and np.isnan(sweep.t[1:6]).all()
    assert "'two'" in sweep.failures[2] and "[1, 2, 3]" in sweep.failures[3]
    with pytest.warns(fl.FlowWarning):
        sweep = fl.sweep(POS, "plain", POS.near_overlap(u=[1e-40, 0.1, 0.1], r=[1, 0, 1]), 1, rtol=1e-8)
    assert "1e-30" in sweep.failures[0] and "r is 0" in sweep.failures[1] and sweep.reason[2] == "reached"


def test_any_error_in_a_start_is_kept_as_its_message():
    def fussy(t, y):
        if float(y[0]) > 5:
            raise KeyError("too far")
        return 1.0

    with pytest.warns(fl.FlowWarning, match="too far"):
        sweep = fl.sweep(POS, "plain", [[6, 1, 1, 1], [1, 2, 3, 4]], 0.1, rtol=1e-4, events=fussy)
    assert sweep.failures == {0: "KeyError: 'too far'"}
    assert sweep.reason[1] == "reached"


def test_a_run_that_is_cut_short_warns():
    with pytest.warns(fl.FlowWarning, match="1 work_limit"):
        assert fl.sweep(POS, "plain", [[1, 2, 3, 4]], 1e4, rtol=1e-8, max_steps=3).t[0] < 1e4


@pytest.mark.parametrize(
    "change",
    [
        {"model": "pos"},
        {"flow": "steep"},
        {"starts": []},
        {"starts": [1, 2, 3, 4]},
        {"starts": [[1, 2, 3]]},
        {"starts": 7},
        {"t_end": 0},
        {"digits": 1000},
        {"chart": "atlas"},
        {"events": fl.Event(min, chart="atlas")},
        {"workers": 0},
        {"client": 3},
        {"out": "no/such/folder.h5"},
    ],
)
def test_a_fault_of_the_whole_sweep_is_raised_at_once(change):
    with pytest.raises(fl.InputError):
        fl.sweep(**{"model": POS, "flow": "plain", "starts": [[1, 2, 3, 4]], "t_end": 1} | change)


def test_other_processes_give_the_same_rows(monkeypatch):
    monkeypatch.setattr(local, "_STARTUP_SECONDS", 0)
    monkeypatch.setattr(local, "_TRIAL_SECONDS", 0)
    starts, event = (
        POS.near_overlap(u=0.3, z=np.linspace(0, 2, 6)),
        fl.Event(lambda t, y: t - 1e-3, stop=False),
    )
    here, there = (fl.sweep(POS, "natural", starts, 0.01, rtol=1e-6, events=event, workers=n) for n in (1, 2))
    np.testing.assert_array_equal(here.final("moments"), there.final("moments"))
    np.testing.assert_array_equal(here.event_times, there.event_times)


def test_a_sweep_can_be_pickled_and_read_in_a_new_chart():
    sweep = fl.sweep(POS, "plain", POS.near_overlap(u=[0.1, 0.2]), 1, rtol=1e-8)
    halves = fl.Chart("halves", "abcd", lambda y: 2 * y, lambda w: w / 2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(sweep)).final(halves), sweep.final() / 2)
