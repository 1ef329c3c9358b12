"""What a user sees of a training run: chains, ends, files, figures and errors."""

import _thread
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import matplotlib.pyplot as plt
import numpy as np
import pytest

import flowlab as fl

MODEL = fl.Perceptron("pos")
START = MODEL.near_overlap(u=0.01, z=1.05)
HALVED = fl.loss_below(0.5, of="plateau")
SAMPLE = Path(__file__).parents[2] / "data/samples/training.h5"


def train(rule="sgd", start=START, **options):
    return fl.train(MODEL, rule, start, **{"gain": 0.04, "steps": 2000} | options)


def assert_same(a, b):
    for name in ("step", "t", "gain", "loss", "excess_loss"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), strict=True)
    np.testing.assert_array_equal(a.in_chart("overlap"), b.in_chart("overlap"), strict=True)
    np.testing.assert_equal(vars(a.end), vars(b.end))


@pytest.mark.parametrize("rule", ["sgd", "natural", "adaptive"])
def test_a_seed_gives_one_result_whatever_the_threads(rule):
    options = {"chains": 7, "noise": 0.1, "gain": 0.01, "damping": 0.01 * (rule != "sgd"), "events": HALVED}
    one = train(rule, workers=1, **options)
    assert_same(one, train(rule, workers=3, **options))
    assert_same(one[0], train(rule, **options | {"chains": None}))
    assert len({*one.end.loss, *train(rule, seed=1, **options).end.loss}) == 14


def test_the_rows_kept_do_not_change_the_chain():
    full, few = train(rows=2000), train(rows=[3, 1e2])
    assert few.step.tolist() == [0, 3, 100, 2000]
    np.testing.assert_array_equal(few.in_chart(), full.in_chart()[few.step])
    assert len(train(steps=1e6).t) == 1001


def test_many_starts_give_one_chain_each():
    starts = MODEL.near_overlap(u=0.01, z=[0.3, 1.5, 2])
    run = train(start=starts, rows=4)
    assert (run.chains, run.loss.shape, run.in_chart("blowdown").shape) == (3, (5, 3), (5, 3, 4))
    np.testing.assert_allclose(run.in_chart("overlap")[0, :, 1], [0.3, 1.5, 2])
    np.testing.assert_allclose(run[-1].excess_loss, run.loss[:, 2] - MODEL.plateau().loss)


def test_charts_agree_with_those_of_a_point():
    doubled = fl.Chart("doubled", list("abcd"), lambda y: y / 2, lambda x: 2 * x)
    run = train(rows=2)
    for chart in ("overlap", "blowdown", "moments", doubled):
        expected = MODEL.point("weights", run.end.weights).in_chart(chart)
        np.testing.assert_allclose(run.in_chart(chart)[-1], expected, rtol=1e-11)
    assert np.isnan(train(start=[1, 2, 1, -1]).in_chart("overlap")[0]).all()


def test_a_chain_stops_at_the_first_loss_below_the_level():
    options = {"gain": 0.002, "steps": 6000, "damping": 0.1, "start": MODEL.near_overlap(u=0.3, z=0.3)}
    first = np.argmax(train("adaptive", rows=6000, **options).loss < MODEL.plateau().loss / 2)
    run = train("adaptive", events=[HALVED], check_every=1, **options)
    assert (run.end.reason, run.end.step, run.step[-1]) == ("event", first, first)
    assert run.end.t == pytest.approx(0.002 * first, rel=1e-15)
    np.testing.assert_array_equal(
        run.end.inverse, train("adaptive", **options | {"steps": first}).end.inverse
    )
    assert train(events=fl.loss_below(2, of="start")).step.tolist() == [0]


def test_chains_that_have_not_stopped_are_told_apart():
    run = train(
        steps=int(np.median(train(steps=10**5, chains=20, events=HALVED).end.step)), chains=20, events=HALVED
    )
    assert set(run.end.reason) == {"event", "reached"}
    np.testing.assert_array_equal(np.isnan(run.loss), run.step[:, None] > run.end.step)
    np.testing.assert_array_equal(run.end.loss < MODEL.plateau().loss / 2, run.end.reason == "event")


@pytest.mark.parametrize(
    ("reason", "rule", "options", "advice"),
    [
        ("diverged", "sgd", {"gain": 5}, "Lower the gain"),
        ("singular", "natural", {"start": MODEL.near_overlap(u=0, z=0.3)}, "damping"),
        ("indefinite", "adaptive", {"rate": 0.5, "first_order": True}, "Lower the rate"),
    ],
)
def test_a_chain_that_fails_says_so(reason, rule, options, advice):
    with pytest.warns(fl.FlowWarning, match=advice):
        run = train(rule, chains=3, **options)
    assert list(run.end.reason) == [reason] * 3
    assert np.isnan(run.loss[-1]).all()
    plt.close(run.plot())


def test_an_interrupted_run_leaves_what_it_had(tmp_path):
    def gain(steps):
        if steps.size and steps[0] > 1 and not pressed:
            pressed.append(_thread.interrupt_main())
        return 0.01

    pressed = []
    with pytest.raises(KeyboardInterrupt):
        train(gain=gain, steps=10**10, chains=2, rows=[1000], workers=1, out=tmp_path / "run.h5")
    with pytest.warns(fl.FlowWarning, match="interrupted"):
        run = fl.load(tmp_path / "run.h5")
    assert list(run.end.reason) == ["interrupted"] * 2
    assert run.loss[1, 0] == train(gain=0.01, steps=1000).loss[-1]


@pytest.mark.parametrize(
    "options",
    [
        {"gain": lambda step: 0.04 if step < 100 else 0.01},
        {"chains": 3, "steps": 14_000, "events": HALVED},
        {"rule": "adaptive", "chains": 1, "damping": 0.1, "gain": fl.AdaptiveGain(0.01, 1, 0.1)},
    ],
)
def test_a_file_gives_the_run_back(options, tmp_path):
    run = train(out=tmp_path / "run.h5", **options)
    loaded = fl.load(tmp_path / "run.h5")
    assert_same(run, loaded)
    assert json.dumps(loaded.summary()) == json.dumps(run.summary())
    loaded[-1].save(tmp_path / "one.h5")
    assert_same(fl.load(tmp_path / "one.h5"), run[-1])
    with h5py.File(tmp_path / "run.h5", "r+") as file:
        del file["end/t"]
    with pytest.raises(fl.InputError, match="damaged"):
        fl.load(tmp_path / "run.h5")


def test_the_sample_file_still_loads():
    run = fl.load(SAMPLE)
    assert (run.model, run.rule, run.chains, run.seed) == (MODEL, "sgd", 4, 1)
    assert run.end.loss[0] == pytest.approx(MODEL.loss(run.end.weights[0]), rel=1e-12)
    assert set(run.end.reason) == {"event"}


def test_the_figure_shows_the_loss_and_each_coordinate():
    figure = train(chains=30, rows=20).plot()
    assert [axes.get_ylabel() for axes in figure.axes] == ["loss $L$", "u", "z", "s", "r"]
    plt.close(figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "adam"}, "expected one of 'sgd'"),
        ({"gain": -1}, "gain is -1"),
        ({"gain": lambda step: 0.01 - step * 1e-5}, "at step 1001"),
        ({"gain": lambda step: [1, 2]}, "one number for each step"),
        ({"gain": [0.1, 0.2]}, "or a function of the step"),
        ({"steps": 2.5}, "steps is 2.5"),
        ({"noise": float("nan")}, "noise is nan"),
        ({"damping": 0.1}, "has no matrix"),
        ({"rate": 0.1}, "expected 'adaptive'"),
        ({"rule": "adaptive", "rate": 1}, "rate is 1"),
        ({"rule": "adaptive", "inverse": -np.eye(4)}, "positive definite"),
        ({"rows": [5000]}, "expected 0 to 2000"),
        ({"rows": 10**12, "steps": 10**12}, "the rows would take"),
        ({"start": [1, 2, 3]}, "3 coordinates"),
        ({"start": np.ones((3, 4)), "chains": 2}, "one for each start"),
        ({"events": fl.Event(lambda t, y: y[0])}, "expected fl.loss_below"),
        ({"out": "no such folder/run.h5"}, "no folder"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(fl.InputError, match=message):
        train(**options)


def test_compiled_code_goes_to_the_users_cache_folder(tmp_path):
    defined_in = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home")) | {"FLOWLAB_CACHE": ""}
    script = "import flowlab as fl; print(fl.train(fl.Perceptron('in'), 'sgd', [1] * 4, gain=0.1, steps=9))"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | defined_in,
        capture_output=True,
        timeout=300,
    )
    assert b"took all 9 steps" in done.stdout, done.stderr
    assert list((tmp_path / "home").rglob("kernel_*.o"))
