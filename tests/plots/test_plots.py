import matplotlib.pyplot as plt
import numpy as np
import pytest

import flowlab as fl
from flowlab.sweeps.plots import plot_sweep

POS = fl.Perceptron("pos")
# Not valid mathtext, so drawing fails if it is read as such.
AWKWARD = r"$\nonsense{$"


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(figure):
    figure.draw_without_rendering()
    assert plt.fignum_exists(figure.number)
    return figure


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def panel(figure, label):
    return next(axes for axes in figure.axes if label in (axes.get_ylabel(), axes.get_title()))


def test_an_equation_is_drawn_between_its_steps_with_its_events():
    crossing = fl.Event(lambda t, y: y[0], stop=False)
    figure = drawn(fl.solve(lambda t, y: [y[1], -y[0]], (0, -10), [1, 0], events=crossing).plot())
    axes = panel(figure, "y[0]")
    t, y = axes.lines[0].get_data()
    assert len(t) > 1000 and (t.max(), t.min()) == (0, -10)
    np.testing.assert_allclose(y, np.cos(t), atol=1e-9)
    assert (axes.get_xscale(), axes.get_yscale()) == ("linear", "linear")
    marked = [segment[0, 0] for segment in axes.collections[0].get_segments()]
    np.testing.assert_allclose(marked, -np.pi * np.array([0.5, 1.5, 2.5]))


def test_a_power_law_gets_logarithmic_axes():
    model = fl.Perceptron("in")
    figure = drawn(fl.integrate(model, "plain", model.near_overlap(u=0.5, z=0.3), 1e8, rtol=1e-6).plot())
    loss = panel(figure, "loss $L$")
    assert (loss.get_xscale(), loss.get_yscale(), panel(figure, "z").get_yscale()) == ("log", "log", "linear")
    t, values = loss.lines[0].get_data()
    assert np.polyfit(np.log(t[t > 1e7]), np.log(values[t > 1e7]), 1)[0] == pytest.approx(-2, abs=0.01)


def test_an_end_is_marked():
    run = fl.integrate(POS, "natural", POS.near_overlap(u=1e-2, z=1.5), 1, rtol=1e-8)
    assert legend(drawn(run.plot("weights"))) == ["ends at t = 1.59291e-05: step_unit", "plateau"]


def test_passages_and_the_stretch_between_them_are_marked():
    run = fl.integrate(POS, "natural", POS.near_overlap(u=1e-2, z=-1.5), 1, rtol=1e-8, through=True)
    figure = drawn(run.plot())
    assert legend(figure) == ["passes derivative_unit", "passes step_unit", "no real network"]
    (stretch,) = figure.axes[0].patches
    assert stretch.get_x() == pytest.approx(1.8529e-7, rel=1e-4)
    assert stretch.get_x() + stretch.get_width() == pytest.approx(1.1711e-6, rel=1e-4)


def test_a_run_without_a_step_is_drawn():
    run = fl.integrate(POS, "plain", POS.near_overlap(u=0.1), 1, rtol=1e-6, events=fl.loss_below(1))
    assert panel(drawn(run.plot()), "u").lines[0].get_ydata() == pytest.approx([0.1])


def test_many_coordinates_share_panels():
    figure = drawn(fl.solve(lambda t, y: -y, (0, 1), np.arange(1, 10), rtol=1e-6).plot())
    assert [len(axes.lines) for axes in figure.axes] == [9]


def test_a_users_names_stay_text_and_need_no_functions_after_loading(tmp_path):
    model = fl.Model(lambda x: x @ x, lambda x: np.eye(2), coordinates=[AWKWARD, "b"], name=AWKWARD)
    run = fl.integrate(model, "plain", [1, 2], 1, rtol=1e-6)
    run.save(tmp_path / "own.h5")
    doubled = fl.Chart(AWKWARD, ["p", "q"], lambda y: y / 2, lambda x: 2 * x)
    for figure in (run.plot(), fl.load(tmp_path / "own.h5").plot(), fl.compare(run, doubled).plot()):
        assert "nonsense" in drawn(figure).get_suptitle()


def test_a_comparison_shows_a_chart_that_cannot_start():
    run = fl.integrate(POS, "plain", POS.near_overlap(u=0.1, z=1), 3, rtol=1e-6)
    compared = fl.compare(run, ["overlap", "blowdown"])
    figure = drawn(compared.plot())
    assert legend(figure) == ["overlap", "blowdown"]
    assert [text.get_text() for text in figure.axes[0].texts] == ["reached, t = 3", "cannot start"]
    assert [bar.get_width() for bar in figure.axes[1].patches] == [compared["overlap"].work.calls]


def sweep(u, z):
    starts, halved = POS.near_overlap(u=u, z=z), fl.loss_below(0.5, of="plateau")
    return fl.sweep(POS, "plain", starts, 1e3, rtol=1e-6, events=halved, workers=1)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_grid_is_a_map_with_each_start_in_its_place(transposed):
    u, z = np.array([1e-1, 1e-5, 1e-3]), np.array([0.3, 1.5])
    figure = drawn(plot_sweep(sweep(u, z[:, None]) if transposed else sweep(u[:, None], z)))
    axes = panel(figure, "time of the end")
    assert (axes.get_xlabel(), axes.get_xscale(), axes.get_ylabel()) == ("u", "log", "z")
    escaping, trapped = axes.collections[0].get_array()
    # The escape takes longer from nearer the overlap.
    assert (np.diff(escaping) < 0).all() and (trapped == 1e3).all()
    assert legend(figure) == ["reached (3)", "event (3)"]


@pytest.mark.parametrize(
    ("u", "z", "across"), [(0.1, [0.3, 1.5], "z"), ([0.1, 0.2], [0.3, 1.5], "u"), ([0.1], 0.3, "start")]
)
def test_other_starts_are_dots(u, z, across):
    figure = drawn(sweep(u, z).plot())
    assert across in [axes.get_xlabel() for axes in figure.axes]
    assert len(figure.axes[0].collections[0].get_offsets()) == np.broadcast(u, z).size
