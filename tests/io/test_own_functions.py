"""Runs of a user's functions, in files, pickles and copies."""

import copy
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from stored_runs import assert_same, bowl, made, pendulum, polar, same

import flowlab as fl


def reloaded(run, folder):
    run.save(folder / "run.h5")
    return fl.load(folder / "run.h5")


@pytest.mark.parametrize("given", [{}, {"f": pendulum, "args": (2,), "events": lambda t, y, g: y[0]}])
def test_an_equation_goes_on_with_or_without_its_functions(given, tmp_path):
    loaded = reloaded(made("t_eval"), tmp_path)
    with pytest.raises(fl.InputError, match="takes no model="):
        loaded.refine(12, model=bowl())
    longer = loaded.extend(6, **given)
    assert list(longer.t) == [0, 0.1, 5, 6]
    assert longer.y[:3] == pytest.approx(loaded.y, rel=1e-9)
    assert longer.events[0].t == pytest.approx(loaded.events[0].t, rel=1e-9)


def test_a_built_in_problem_needs_nothing(tmp_path):
    loaded = reloaded(made("loss event"), tmp_path)
    assert loaded.extend(3).at(loaded.end.t * 0.9) == pytest.approx(loaded.at(loaded.end.t * 0.9), rel=1e-6)
    assert_same(loaded.refine(6), made("loss event").refine(6))


@pytest.mark.parametrize("use", ["chart", "event", "start"])
def test_a_users_model_flow_and_chart_open_whole(use, tmp_path):
    model, chart, flow = bowl(), polar(), fl.MetricFlow(lambda x: 2 * np.eye(2), "half")
    options = {
        "chart": {"chart": chart},
        "event": {"events": fl.Event(lambda t, y: y[1] - 0.5, chart, stop=False)},
    }
    start = model.point(chart, [math.sqrt(2), math.pi / 4]) if use == "start" else [1, 1]
    run = fl.integrate(model, flow, start, 1, **options.get(use, {}))
    # A second save has only the first file to go by.
    loaded = reloaded(reloaded(run, tmp_path), tmp_path)

    times = np.linspace(0, 1, 9)
    assert loaded.at(times) == pytest.approx(np.exp(np.outer(times, [-0.5, -1.5])), rel=1e-10)
    for name in ("weights", "polar/2", chart):
        same(loaded.in_chart(name), run.in_chart(name))
        same(loaded.exact.in_chart(name), run.exact.in_chart(name))
        assert loaded.at(times, name) == pytest.approx(run.at(times, name), rel=1e-13)
        assert loaded.end.point.in_chart(name) == pytest.approx(run.in_chart(name)[-1], rel=1e-13)
        assert loaded.start.in_chart(name) == pytest.approx(run.in_chart(name)[0], rel=1e-13)
    same(loaded.exact.loss, run.exact.loss)
    assert repr(loaded) == repr(run) and loaded.plot("polar/2").axes

    assert loaded.extend(2).y[-1] == pytest.approx(np.exp([-1, -3]), rel=1e-10)
    given = {"model": model, "flow": flow, "chart": chart, **options.get(use, {})}
    assert loaded.extend(2, **given).y[-1] == pytest.approx(np.exp([-1, -3]), rel=1e-10)


def test_a_chart_that_jumps_within_a_step_is_not_interpolated(tmp_path):
    chart = fl.Chart("cut", ["p", "q"], lambda y: y, lambda x: [x[0] + np.where(x[0] < 0.5, 1, 0), x[1]])
    run = fl.integrate(bowl(), "plain", [1, 1], 2, events=fl.Event(lambda t, y: 1 + y[1], chart))
    times = math.log(2) + np.array([-1e-6, 1e-6])
    assert reloaded(run, tmp_path).at(times, "cut")[:, 0] == pytest.approx(
        run.at(times, "cut")[:, 0], rel=1e-9
    )


@pytest.mark.parametrize("name", ["step unit", "wide", "t_eval"])
def test_a_pickle_is_equal(name, tmp_path):
    for run in (made(name), reloaded(made(name), tmp_path)):
        assert_same(pickle.loads(pickle.dumps(run)), made(name))


def test_a_pickle_or_a_copy_keeps_the_functions_that_it_can():
    assert pickle.loads(pickle.dumps(made("double-double"))).refine(5).end.t == 3
    assert copy.deepcopy(made("t_eval")).refine(5).events


def test_an_accuracy_error_can_be_pickled_and_is_not_forgotten_by_its_file(tmp_path):
    for _ in range(2):
        with pytest.raises(fl.AccuracyError, match="18 digits") as caught:
            fl.solve(lambda t, y: [-float(y[0])], (0, 0.1), [1], digits=18, out=tmp_path / "run.h5")
        error = pickle.loads(pickle.dumps(caught.value))
        assert (str(error), error.digits) == (str(caught.value), caught.value.digits)
        assert error.run.y[-1, 0] == pytest.approx(math.exp(-0.1))


def test_a_caller_cannot_change_a_run():
    run = made("t_eval")
    for array in (run.t, run.y, run.exact.y, run.end.point, made("step unit").loss):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 7
    run.in_chart()[:] = 7
    run.events.clear()
    assert run.y[0, 0] == run.in_chart()[0, 0] == 1 and run.events


def test_a_rounded_float_in_f_warns_beyond_15_digits():
    run = fl.solve(lambda t, y: -8 / 3 * y, (0, 1), [1], digits=15)
    with pytest.warns(fl.FlowWarning, match="2.6666666666666665"):
        run.refine(16)
    with pytest.warns(fl.FlowWarning, match="0.3333333333333333") as caught:
        fl.solve(pendulum, (0, 1), [1, 0], args=(1 / 3,), digits=16)
    assert caught[0].filename == __file__
    fl.solve(lambda t, y: -0.3 * y * Fraction(8, 3), (0, 1), [1], digits=16)


def test_t_eval_may_end_at_the_float_of_an_exact_end():
    run = fl.solve(pendulum, (0, Fraction(5, 7)), [1, 0], t_eval=np.linspace(0, 5 / 7, 3))
    assert run.t[-1] == 5 / 7
