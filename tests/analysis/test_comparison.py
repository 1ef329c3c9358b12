import math

import numpy as np
import pytest

import flowlab as fl
from flowlab.analysis import chart_run

POS = fl.Perceptron("pos")
# From data/reference/perceptron.json.
T_STEP_UNIT = 1.592910e-5


@pytest.fixture(scope="module")
def escape():
    return fl.compare(fl.integrate(POS, "natural", POS.near_overlap(u=1e-2, z=1.5), 1, digits=8))


def plain(z=0.3, **options):
    return fl.integrate(POS, "plain", POS.near_overlap(u=0.1, z=z), 3, **({"digits": 8} | options))


def test_only_the_step_chart_follows_a_flow_to_its_step_unit(escape):
    assert list(escape) == ["weights", "overlap", "blowdown", "moments", "step"]
    assert [name for name, entry in escape.items() if entry.is_complete] == ["step"]
    assert escape["step"].t == pytest.approx(T_STEP_UNIT, rel=1e-6)
    for entry in escape.values():
        assert entry.reason == "step_unit" and entry.failure is None
        assert 0.99 * T_STEP_UNIT < entry.t <= entry.run.end.t
        assert entry.deviation < 1e-7
        assert entry.work == entry.run.work and entry.arithmetic in str(escape)
    assert escape["weights"].arithmetic != "float64"


@pytest.mark.parametrize("chart", ["weights", "overlap", "blowdown", "moments"])
def test_the_condition_is_the_ratio_of_the_extreme_eigenvalues(escape, chart):
    spectrum = POS.spectrum(escape.run.start, chart=chart)
    condition = escape[chart].condition
    assert condition.shape == escape.t.shape == escape.run.t.shape
    assert condition[0] == pytest.approx(spectrum[-1] / spectrum[0], rel=1e-3)
    assert np.isfinite(condition[:-1]).all() and np.isnan(condition[-1])


def test_the_condition_in_the_weights_grows_as_the_sixth_power_and_in_blowdown_not_at_all():
    near, nearer = (
        fl.compare(fl.integrate(POS, "plain", POS.near_overlap(u=u, z=0.3), 1e-3, rtol=1e-6), charts)
        for u, charts in [(1e-10, ["weights", "blowdown"]), (1e-25, ["weights", "blowdown"])]
    )
    assert nearer["weights"].condition[0] / near["weights"].condition[0] == pytest.approx(1e90, rel=1e-2)
    assert nearer["blowdown"].condition[0] == pytest.approx(near["blowdown"].condition[0], rel=1e-2)


def test_the_deviation_is_the_error_of_a_rough_run():
    rough, fine = plain(digits=None, rtol=1e-4), plain(digits=12)
    # The given run is rough, so compare's own are too; a fine one stands in for them here.
    entry = chart_run.ChartRun(rough, rough.model.overlap_chart(), fine, None)
    ours, truth = rough.in_chart("overlap"), fine.at(rough.t, "overlap")
    expected = np.max(abs(ours - truth) / np.maximum(abs(truth), [0, 1, 1, 1]))
    assert expected > 1e-11
    assert entry.deviation == pytest.approx(expected, rel=0.2)


def test_a_chart_that_cannot_hold_the_start_is_a_row():
    compared = fl.compare(plain(z=1), ["Blowdown", "overlap"])
    entry = compared["BLOWDOWN"]
    assert entry.run is None and not entry.is_complete and math.isnan(entry.deviation)
    assert "outside the chart" in entry.failure and "cannot start" in str(compared)
    assert compared["overlap"].is_complete


def test_a_chart_that_cannot_keep_the_digits_is_a_row(monkeypatch):
    run = plain()

    def fails(problem):
        raise fl.AccuracyError("too few", run, 4.25)

    monkeypatch.setattr(chart_run, "attempt", fails)
    compared = fl.compare(run, "weights")
    assert not compared["weights"].is_complete and compared["weights"].run is run
    assert "only 4.2 of the 8 digits" in str(compared)


def test_the_work_is_bounded():
    entry = fl.compare(plain(), "weights", max_steps=3)["weights"]
    assert entry.reason == "work_limit" and not entry.is_complete
    assert entry.t < 3 and entry.deviation < 1e-6


def test_a_users_chart_takes_part():
    doubled = fl.Chart("Doubled", list("abcd"), lambda y: y / 2, lambda x: 2 * x)
    compared = fl.compare(plain(), ["weights", doubled])
    assert compared[doubled].deviation < 1e-7
    np.testing.assert_allclose(compared["doubled"].condition, compared["weights"].condition, rtol=1e-3)


def test_a_loaded_run_gives_the_same_table(tmp_path):
    run = plain()
    run.save(tmp_path / "run.h5")
    charts = ["weights", "overlap"]
    assert str(fl.compare(fl.load(tmp_path / "run.h5"), charts)) == str(fl.compare(run, charts))


def test_a_vector_input_has_two_charts():
    model = fl.Perceptron([(2, [1, 0]), (-1, [0, 0.5])])
    compared = fl.compare(fl.integrate(model, "plain", model.near_overlap(u=[0.1, 0.2], z=0.3), 1, digits=6))
    assert list(compared) == ["weights", "overlap"]
    assert all(entry.is_complete and entry.deviation < 1e-5 for entry in compared.values())


def test_a_users_chart_leaves_the_span_that_the_given_run_kept_to():
    model = fl.Perceptron([(2, [1, 0, 0]), (-1, [0, 0.5, 0])])
    run = fl.integrate(model, "plain", model.near_overlap(u=[0.1, 0.2, 0], z=0.3), 1, rtol=1e-8)
    doubled = fl.Chart("doubled", list("abcdefgh"), lambda y: y / 2, lambda x: 2 * x)
    assert 0 < fl.compare(run, doubled)["doubled"].deviation < 1e-6


@pytest.mark.parametrize("charts", ["polar", [], ["weights", "Weights"], 3])
def test_bad_charts_are_refused(charts):
    with pytest.raises(fl.InputError):
        fl.compare(plain(), charts)


@pytest.mark.parametrize(
    "make", [lambda: "run.h5", lambda: fl.solve(lambda t, y: -y, (0, 1), [1], rtol=1e-6)]
)
def test_only_a_flow_can_be_compared(make):
    with pytest.raises(fl.InputError, match=r"fl\.integrate"):
        fl.compare(make())
