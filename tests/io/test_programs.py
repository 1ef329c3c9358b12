"""A file holds the programs of a user's functions, as data that is checked when it is loaded."""

import contextlib
import json
import math
import random
import shutil
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest

import flowlab as fl

SAMPLES = Path(__file__).parents[2] / "data" / "samples"
X = np.linspace(0, 1, 11).round(1)


def reloaded(result, folder):
    result.save(folder / "run.h5")
    return fl.load(folder / "run.h5")


def forced(t, y, k):
    if t < 1:
        return [-k * y[0]]
    return [np.interp(t, [1, 3], [0, math.pi]) + math.floor(t) - abs(y[0])]


def fitted():
    model = fl.Model(output=lambda w, x: w[0] * np.tanh(w[1] * x[0]), data=(X, X * X), coordinates="ab")
    return fl.integrate(model, "plain", [1, 1], 1, events=fl.Event(lambda t, w: model.loss(w) - 0.001))


def test_an_equation_is_extended_differentiated_and_proved_with_no_source(tmp_path):
    half = fl.Event(lambda t, y, k: y[0] - 0.5, stop=False)
    loaded = reloaded(
        fl.solve(lambda t, y, k: -k * np.pi * y, (0, 0.1), [1], args=(0.3,), events=half), tmp_path
    )
    longer = reloaded(loaded, tmp_path).extend(1).refine(25)
    assert longer.events[0].t == pytest.approx(math.log(2) / (0.3 * math.pi), rel=1e-15)
    assert longer.sensitivity("args").y[0, 0] == pytest.approx(-math.pi * math.exp(-0.3 * math.pi), rel=1e-15)
    assert loaded.prove().digits >= 15


def test_branches_that_the_first_run_did_not_take(tmp_path):
    loaded = reloaded(fl.solve(forced, (0, 0.5), [1], args=(2,)), tmp_path)
    assert loaded.extend(3.5).y[-1] == pytest.approx(
        fl.solve(forced, (0, 3.5), [1], args=(2,)).y[-1], rel=1e-10
    )


def test_a_model_gives_its_hessian_and_goes_on(tmp_path):
    run = fitted()
    loaded = reloaded(run, tmp_path)
    assert np.array_equal(loaded.model.hessian([1, 2]), run.model.hessian([1, 2]))
    assert loaded.extend(1e3).end.t == pytest.approx(run.extend(1e3).end.t, rel=1e-10)
    assert loaded.prove().digits >= 15


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (
            fl.Network([1, 2, 1], lambda a: a / np.sqrt(1 + a * a), data=(X, X > 0.5), loss="cross_entropy"),
            X[1:8],
        ),
        (fl.Mixture([("1/3", 0), ("2/3", 1)]), [0, 2, 0.5]),
        (fl.Mixture(data=X), [0, 2, 0.5]),
        (fl.Model(log_density=lambda w, x: np.log(w[0]) - w[0] * x, data=X, support=(0, None)), [1]),
        (fl.Model(residuals=lambda w: w[0] * X + w[1] - X * X), [1, 1]),
        (fl.Perceptron("pos", activation=lambda a: np.sin(a)), [1, 2, 3, 4]),
    ],
    ids=["network", "mixture", "mixture on data", "density", "residuals", "activation"],
)
def test_each_model_opens_whole(model, start, tmp_path):
    run = fl.integrate(model, fl.Natural(0.1), start, 0.01)
    loaded = reloaded(run, tmp_path)
    assert repr(loaded) == repr(run) and loaded.extend(0.02).at(0.01) == pytest.approx(run.y[-1], rel=1e-9)
    assert fl.integrate(model, fl.Natural(0.1), start, 0.01, out=tmp_path / "run.h5").work == run.work


def test_a_sweep_and_a_chain_hold_programs_too(tmp_path):
    many = reloaded(
        fl.solve_many(lambda t, y, k: -k * y, (0, 1), [1], args=(np.array([1.5, 2.5]),)), tmp_path
    )
    assert many[1].y[-1, 0] == pytest.approx(math.exp(-2.5), rel=1e-10)
    chain = fl.train(fitted().model, "sgd", [1, 1], gain=0.1, steps=100)
    assert reloaded(chain, tmp_path).model.loss(chain.end.weights) == pytest.approx(chain.end.loss)


def test_another_function_than_the_files_is_refused(tmp_path):
    loaded = reloaded(fl.solve(lambda t, y: -2 * y, (0, 1), [1]), tmp_path)
    assert loaded.extend(2, f=lambda t, y: -2 * y).y[-1, 0] == pytest.approx(math.exp(-4))
    with pytest.raises(fl.InputError, match="not the same"):
        loaded.extend(2, f=lambda t, y: -3 * y)


def test_the_samples_of_format_3():
    run = fl.load(SAMPLES / "program-3.h5")
    assert run.extend(2).y[-1] == pytest.approx(2 * (1 - np.exp(-5)), rel=1e-10)
    network = fl.load(SAMPLES / "network-3.h5")
    assert network.model.classes[0] == "setosa"
    assert network.refine(8).y[-1] == pytest.approx(network.y[-1], abs=1e-5)


@pytest.mark.parametrize("name", ["pair-3.h5", "cluster-3.h5"])
def test_the_charts_of_groups_keep_their_meaning(name):
    with h5py.File(SAMPLES / name) as file:
        assert file.attrs["format_version"] == 3
    run = fl.load(SAMPLES / name)
    assert run.at(run.t[1:-1]) == pytest.approx(run.y[1:-1], rel=1e-9, nan_ok=True)
    assert run.loss_at(run.t[-1]) == pytest.approx(run.loss[-1], rel=1e-5, abs=0)


def test_workers_that_import_another_function_are_not_used(tmp_path, monkeypatch):
    from flowlab.sweeps import local

    (tmp_path / "rates.py").write_text("K = 1\n\ndef f(t, y):\n    return [-K * y[0] if t < 5 else 0]\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    monkeypatch.setattr(local, "_STARTUP_SECONDS", 0)
    monkeypatch.setattr(local, "_TRIAL_SECONDS", 0)
    monkeypatch.setattr(rates := __import__("rates"), "K", 3)
    assert fl.solve_many(rates.f, (0, 1), np.ones((8, 1)), workers=2).final() == pytest.approx(math.exp(-3))


def altered(value, rng):
    """With one entry, at a random depth, removed, repeated or replaced."""
    if isinstance(value, list | dict) and value and rng.random() < 0.93:
        copy = value.copy()
        key = (
            rng.choice([*copy] + ["nodes"] * 5 * ("nodes" in copy))
            if isinstance(copy, dict)
            else rng.randrange(len(copy))
        )
        if rng.random() < 0.05:
            del copy[key]
        else:
            copy[key] = (
                rng.choice(copy) if isinstance(copy, list) and rng.random() < 0.1 else altered(copy[key], rng)
            )
        return copy
    operations = [
        "add",
        "pow",
        "total",
        "sample",
        "column",
        "row",
        "call",
        "ball",
        "coefficient",
        "input",
        "parameter",
        "__import__('os')",
    ]
    numbers = [-1, 0, 1, 10**9, 10**30, *[rng.randrange(30) for _ in range(12)]]
    return rng.choice([*(numbers if type(value) is int else operations), None, 0.5, True, [], "1e300", "nan"])


@pytest.mark.parametrize("name", ["sums", "branches"])
def test_an_altered_program_is_refused_or_harmless(name, tmp_path):
    run = fitted() if name == "sums" else fl.solve(forced, (0, 1.5), [1], args=(2,))
    run.save(tmp_path / "whole.h5")
    rng, loaded = random.Random(0), 0
    for _ in range(150):
        with h5py.File(shutil.copy(tmp_path / "whole.h5", tmp_path / "altered.h5"), "r+") as file:
            programs = json.loads(file["programs/index"][:].tobytes())
            del file["programs/index"]
            file["programs/index"] = np.frombuffer(json.dumps(altered(programs, rng)).encode(), np.uint8)
        with contextlib.suppress(fl.InputError, fl.AccuracyError), warnings.catch_warnings(action="ignore"):
            opened = fl.load(tmp_path / "altered.h5")
            loaded += 1
            assert np.array_equal(opened.y, run.y)
            opened.refine(3, max_steps=30)
    assert 10 < loaded < 100
