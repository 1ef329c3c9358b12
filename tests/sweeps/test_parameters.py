"""Sweeps over teachers, dampings and the arguments of an equation; and results as tables."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray

import flowlab as fl
from flowlab.cli import main
from flowlab.sweeps import local

POS, K = fl.Perceptron("pos"), np.linspace(0.2, 2, 9)


def decay(t, y, name, k):
    return [-k * y[0], t * y[0]]


@pytest.fixture
def serial(monkeypatch):
    """The starts that did not run in the lanes."""
    found, original = [], local.run_serially
    monkeypatch.setattr(local, "run_serially", lambda *given: found.append(given[2]) or original(*given))
    return found


def test_starts_and_args_broadcast(serial):
    many = fl.solve_many(decay, (1, -1), np.array([[[1, 0]], [[3, 1]]]), args=("x", K), digits=8)
    assert many.shape == (2, 9) and not serial and (many.t == -1).all()
    assert many.final()[:, 0] == pytest.approx(np.outer([1, 3], np.exp(2 * K)).ravel(), rel=1e-8)
    assert many.final()[-1] == pytest.approx(many[1, 8].y[-1], rel=1e-8)
    assert not hasattr(many, "loss")


def test_events_failures_files_and_the_command_line(tmp_path, capsys):
    half, path = fl.Event(lambda t, y, name, k: y[0] - 0.5), tmp_path / "many.h5"
    with pytest.warns(fl.FlowWarning, match="1 failed"):
        many = fl.solve_many(decay, (0, 1), [1, 0], args=("x", ["no", 0.1, 2]), events=half, out=path)
    assert list(many.reason) == ["failed", "reached", "event"] and many.t[2] == pytest.approx(
        np.log(2) / 2, rel=1e-10
    )
    loaded = fl.load(path)
    assert np.array_equal(loaded.final(), many.final(), equal_nan=True)
    assert (
        main(["show", str(path), "--csv", str(tmp_path / "many.csv"), "--plot", str(tmp_path / "many.png")])
        == 0
    )
    assert "args" in capsys.readouterr().out
    with xarray.open_dataset(path) as stored:
        assert len(stored.to_dataframe()) == 3


def test_a_checked_sweep_misses_no_pulse():
    many = fl.solve_many(lambda t, y, c: [np.exp(-(((t - c) * 1e3) ** 2))], (0, 1), [1], args=([0.3, 0.61],))
    assert many.final().ravel() == pytest.approx(1 + np.sqrt(np.pi) / 1e3, rel=1e-10)


def test_dampings_share_the_lanes(serial):
    dampings = [0, 1e-3, 1e-2, 1]
    swept = fl.sweep(POS, "natural", POS.point("weights", [1, 2, 5, 4]), 0.1, damping=dampings, digits=7)
    single = [fl.integrate(POS, fl.Natural(x), [1, 2, 5, 4], 0.1).y[-1] for x in dampings]
    assert (
        swept.shape == (4,)
        and len(serial) == 1
        and swept.final() == pytest.approx(np.array(single), rel=1e-7)
    )
    assert swept[2].flow == fl.Natural(0.01)


@pytest.mark.parametrize("starts", [2, 130])
def test_each_teacher_has_its_own_plateau(starts, serial, tmp_path):
    teachers = np.array([[[10, 0.4], [b, 4]] for b in (3, 5, 8)])
    half, z = fl.loss_below(0.5, of="plateau"), np.linspace(0, 0.5, starts)[:, None]
    fl.sweep(POS, "plain", POS.near_overlap(0.1, z), 1e3, teacher=teachers, events=half, digits=7).save(
        tmp_path / "s.h5"
    )
    swept = fl.load(tmp_path / "s.h5")
    assert swept.shape == (starts, 3) and not serial
    for k, teacher in enumerate(teachers):
        model = fl.Perceptron(teacher)
        run = fl.integrate(model, "plain", model.near_overlap(0.1, 0.5), 1e3, events=half)
        assert (swept.t[k - 3], swept.excess_loss[k - 3]) == pytest.approx(
            (run.end.t, run.excess_loss[-1]), rel=1e-7
        )
    assert swept[-1].model == model
    table = swept.to_xarray()
    assert table["t"].dims == ("start_z", "teacher_2") and len(table.to_dataframe()) == len(swept)


def test_a_run_is_a_table_with_a_row_for_each_step(tmp_path):
    (run := fl.integrate(POS, "plain", POS.near_overlap(0.1, 0.3), 10)).save(tmp_path / "run.h5")
    frame = run.to_xarray().to_dataframe()
    assert list(frame.index) == list(run.t) and list(frame["u"]) == list(run.in_chart("overlap")[:, 0])
    with xarray.open_dataset(tmp_path / "run.h5") as stored:
        assert len(stored.to_dataframe()) == len(run.t)


def test_every_plot_takes_axes():
    run = fl.integrate(POS, "plain", POS.near_overlap(0.1, 0.3), 1, rtol=1e-6)
    results = [
        run,
        fl.compare(run, ["weights"]),
        fl.sweep(POS, "plain", POS.near_overlap([[0.1], [0.2]], [0, 1]), 1),
        fl.train(POS, "sgd", run.start, gain=0.01, steps=10),
        fl.solve(lambda t, y: -y, (0, 1), [1, 2]),
    ]
    plt.close("all")
    figure, grid = plt.subplots(1, len(results))
    assert all(
        result.plot(ax=ax) is figure and ax.has_data() for result, ax in zip(results, grid, strict=True)
    )
    assert plt.get_fignums() == [figure.number] and len(grid[-1].lines) == 2
    plt.close(figure)
