"""What the page on a user's file says and draws."""

import re

import numpy as np
import pytest
from explore.shown import SAMPLES, Shown

import flowlab as fl
from flowlab.explore.file_page import file_page
from flowlab.explore.views.stored_run import coordinates

POS = fl.Perceptron("pos")


def test_a_run_is_described_and_its_loss_is_readable(tmp_path):
    run = fl.integrate(POS, "natural", POS.near_overlap(0.01, 1.5), 1, digits=6, out=tmp_path / "a.h5")
    charts = file_page(str(tmp_path / "a.h5")).controls["chart"].entries
    assert len(charts) == 5
    for chart in charts:
        first, *_ = coordinates(run, np.linspace(0, run.end.t / 2, 5), chart).renderers
        assert first.data_source.data["y"][0] == pytest.approx(run.start.in_chart(chart)[0])
    shown = Shown(tmp_path / "a.h5", chart="overlap")
    assert len(shown.curve("u")[0]) > 50 and not shown.warnings
    for words in ("natural flow", "(10, 0.4), (5, 4)", "u=0.01, z=1.5", "to 6 digits", "became a step"):
        assert words in shown.text
    # The loss starts ½(z² − 1)Ku² above the plateau, and ends almost on it.
    assert shown.curve("loss")[1, -1] == pytest.approx(-1.25 * 0.1161125e-4 / 2, 0.02)


def test_a_plateau_is_shaded(tmp_path):
    run = fl.integrate(POS, "plain", POS.near_overlap(1e-4, 0.3), 300, digits=6, out=tmp_path / "a.h5")
    shown = Shown(tmp_path / "a.h5")
    assert "a plateau at 0.2657" in shown.text
    (right,) = shown.curve("plateau", columns=["right"])[0]
    assert 0.9 * 0.2657 < run.loss_at(right) < 0.99 * 0.2657


def test_the_law_of_decay_and_the_merging_units_are_shown(tmp_path):
    model = fl.Perceptron("in")
    fl.integrate(model, "plain", model.near_overlap(0.5, 0.3), 1e10, out=tmp_path / "a.h5")
    shown = Shown(tmp_path / "a.h5")
    assert "approaches 0 as the power law t^-2." in shown.text and "Units 1 and 2 merge" in shown.text
    t, law = np.log(shown.curve("fitted law"))
    assert np.interp(t[-5], *np.log(shown.curve("loss", "decay")[:, 1:])) == pytest.approx(law[-5], abs=0.01)


def test_the_charts_of_a_run_are_compared(tmp_path):
    fl.integrate(POS, "plain", [1, 2, 3, 4], 0.01, rtol=1e-5, out=tmp_path / "a.h5")
    shown = Shown(tmp_path / "a.h5", compare="yes")
    assert "overlap" in shown.answer["table"] and "unchecked" in shown.text
    assert shown.curve("weights", "condition")[1, 0] == pytest.approx(
        np.linalg.cond(POS.fisher([1, 2, 3, 4])), 0.01
    )


def test_trapped_and_escaped_starts_differ_and_the_chosen_one_is_marked(tmp_path):
    starts = POS.near_overlap(u=np.array([[0.01], [0.02]]), z=[0.3, 1.5])
    fl.sweep(POS, "plain", starts, 300, digits=5, workers=1, out=tmp_path / "a.h5")
    shown = Shown(tmp_path / "a.h5", start="3")
    assert shown.curve("still on the plateau").T.tolist() == [[0.01, 1.5], [0.02, 1.5]]
    assert shown.curve("escaped below the plateau").T.tolist() == [[0.01, 0.3], [0.02, 0.3]]
    assert shown.curve("start 3").T.tolist() == [[0.02, 1.5]]


def test_a_start_just_below_the_plateau_has_escaped(tmp_path):
    starts = POS.near_overlap(u=0.01, z=[0.3, 1.5])
    fl.sweep(POS, "plain", starts, 0.1, digits=5, workers=1, out=tmp_path / "a.h5")
    shown = Shown(tmp_path / "a.h5")
    assert shown.curve("escaped, by less than 1 %")[0].tolist() == [0.3]
    assert shown.curve("still on the plateau")[0].tolist() == [1.5]


def test_a_sweep_over_teachers_names_the_chosen_one(tmp_path):
    teachers = [[(2, 0.5), (1, w)] for w in (1, 2, 3)]
    fl.sweep(
        POS, "plain", [[0.9, 1.1, 1, 2]], 1, teacher=teachers, rtol=1e-5, workers=1, out=tmp_path / "a.h5"
    )
    shown = Shown(tmp_path / "a.h5", start="1")
    assert "What varies: teacher's w2, from 1 to 3." in shown.text and "(2, 0.5), (1, 2), from" in shown.text
    assert "pos" not in shown.text and "0.4" not in shown.text
    assert shown.rows[0]["x_axis"] == "teacher's w2"


def test_a_sweep_over_dampings_names_the_chosen_one(tmp_path):
    options = {"damping": [0.25, 0.5], "rtol": 1e-5, "workers": 1, "out": tmp_path / "a.h5"}
    fl.sweep(POS, "natural", [[0.9, 1.1, 1, 2]], 0.1, **options)
    text = Shown(tmp_path / "a.h5", start="1").text
    assert "the natural flow on Perceptron('pos')" in text and "damping, from 0.25 to 0.5" in text
    assert "Start 1, with damping = 0.5," in text


def test_a_sweep_over_arguments_names_the_chosen_one(tmp_path):
    fl.solve_many(lambda t, y, k: -k * y, (0, 1), [1], args=([2.0, 3.0],), workers=1).save(tmp_path / "a.h5")
    shown = Shown(tmp_path / "a.h5", start="1")
    assert "Start 1, with args[0] = 3, from y = (1)" in shown.text and shown.rows[0]["x_axis"] == "args[0]"


@pytest.mark.parametrize(
    ("model", "start", "t_end"),
    [(POS, POS.near_overlap(0.01, 1.5), 1e3), (fl.Model(lambda x: 1e3 / 3 + x @ x / 2), [1], 19)],
)
def test_a_law_is_drawn_where_floats_cannot_tell_the_loss_from_its_limit(model, start, t_end, tmp_path):
    fl.integrate(model, "plain", start, t_end, out=tmp_path / "a.h5")
    shown = Shown(tmp_path / "a.h5")
    (t, law), (times, loss) = shown.curve("fitted law"), shown.curve("loss", "decay")
    assert 0 < law[-1] < 1e-16 * model.loss(start) and times[-1] == t[-1]
    assert np.interp(t, times, np.log(loss)) == pytest.approx(np.log(law), abs=0.01)


def test_a_model_without_units_is_not_said_to_have_any(tmp_path):
    fl.integrate(fl.Model(lambda x: 1 / 3 + x @ x / 2), "plain", [1], 1, out=tmp_path / "a.h5")
    text = Shown(tmp_path / "a.h5").text
    assert "on a model of your own, from" in text and "units" not in text


@pytest.mark.parametrize(
    ("field", "t_end", "scale"),
    [
        (lambda t, y: [y[1], -y[0]], 20, "LinearScale"),
        (lambda t, y: [y[1], -y[0]], 600, "LinearScale"),
        (lambda t, y: [-(y[0] ** 3), y[0] ** 3], 1e6, "LogScale"),
    ],
)
def test_time_is_logarithmic_only_if_the_motion_is_early(field, t_end, scale):
    run = fl.solve(field, (0, t_end), [1, 0])
    assert type(coordinates(run, run.t, None).x_scale).__name__ == scale


def test_no_two_curves_look_alike():
    run = fl.solve(lambda t, y: -y, (0, 1), np.arange(12))
    lines = [marks.glyph for marks in coordinates(run, run.t, None).renderers[:12]]
    assert len({(line.line_color, str(line.line_dash)) for line in lines}) == 12


def test_the_coordinates_of_every_chart_are_explained(tmp_path):
    run = fl.integrate(POS, "plain", [1, 2, 3, 4], 0.01, rtol=1e-5, out=tmp_path / "a.h5")
    page = file_page(str(tmp_path / "a.h5"))
    explained = {re.sub(r"\d", "", name) for term in page.terms for name in term.split(", ")}
    for chart in page.controls["chart"].entries:
        names = list(run.to_xarray(chart).data_vars)[-4:]
        assert {re.sub(r"\d", "", name) for name in names} <= explained


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("equation", "At t = 1.5708 event 0 fired"),
        ("own", "lacks the model's functions"),
        ("sweep-2", "lacks the equation"),
        ("training", "Of 4 chains, 4 stopped"),
    ],
)
def test_other_kinds_of_files(name, words):
    shown = Shown(SAMPLES / f"{name}.h5")
    assert words in shown.text and shown.rows


def test_a_warning_of_the_library_reaches_the_page():
    with pytest.warns(fl.FlowWarning):
        assert "unfinished when this checkpoint was written" in Shown(SAMPLES / "checkpoint.h5").warnings
