from fractions import Fraction

import h5py
import numpy as np
import pytest
from stored_runs import RUNS, assert_same, made

import flowlab as fl
from flowlab.networks.perceptron import formulation
from flowlab.results import losses
from flowlab.results.io import runs
from flowlab.results.readout import flow_record_of


@pytest.mark.parametrize("name", RUNS)
def test_a_reload_is_equal_to_the_last_bit(name, tmp_path):
    run = made(name)
    run.save(tmp_path / "run.h5")
    assert_same(fl.load(tmp_path / "run.h5"), run)


@pytest.mark.parametrize(("teacher", "u"), [("pos", 1e-2), ("pos", 1e-25), ("in", 1e-20)])
def test_a_long_runs_quick_loss_has_the_same_digits(teacher, u, monkeypatch):
    model = fl.Perceptron(teacher)
    slow, quick = (fl.integrate(model, "plain", model.near_overlap(u, 0.5), 1, rtol=1e-6) for _ in "ab")
    expected = np.concatenate([slow.exact.loss, slow.exact.excess_loss])
    monkeypatch.setattr(losses, "_LONG", 1)
    found = np.concatenate([quick.exact.loss, quick.exact.excess_loss])
    assert all(abs(found - expected) <= 1e-20 * abs(expected))


def test_the_file_says_whether_its_steps_lie_in_a_span(tmp_path, monkeypatch):
    made("span").save(tmp_path / "run.h5")
    monkeypatch.setattr(formulation, "reduction_of", lambda _: None)
    assert_same(fl.load(tmp_path / "run.h5"), made("span"))


@pytest.mark.parametrize(("name", "has_decimals"), [("span", False), ("t_eval", False), ("wide", True)])
def test_a_large_table_is_exact_without_its_decimals(name, has_decimals, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "_LARGE_TABLE", 1)
    made(name).save(tmp_path / "run.h5")
    assert_same(fl.load(tmp_path / "run.h5"), made(name))
    with h5py.File(tmp_path / "run.h5") as file:
        assert bool({"y", "charts"} & set(file["exact"])) == has_decimals


@pytest.mark.parametrize("offset", ["0.3", "1e-40"])
def test_a_large_models_loss_has_its_digits_however_small(offset):
    w = np.random.default_rng(1).integers(-9, 9, (7, 7))
    model = fl.Perceptron([(1, row) for row in w], units=7)
    start = [*w.ravel(), *[1] * 6, 1 + Fraction(offset)]
    run = fl.integrate(model, "plain", start, 1e-3, rtol=1e-6)
    record = flow_record_of(run)
    with record.solution.precision():
        frame, _, y = record.rows[0]
        assert abs(record.values("loss")[0] - (full := record.loss(frame, y))) <= 1e-20 * abs(full)
