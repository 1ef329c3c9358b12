import json
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from flint import arb, ctx
from provable import attempt
from reference import CASES

import flowlab as fl
from flowlab.cli import main

PUBLISHED = json.loads((Path(__file__).parents[2] / "data/reference/published.json").read_text())


def agrees(balls, texts, digits=31):
    """The balls have 15 digits, and reach the reference values, which have these."""
    with ctx.workprec(400):
        values = [arb(text) * (1 + arb(0, 10.0**-digits)) for text in np.ravel(texts).tolist()]
        pairs = zip(np.ravel(np.array(balls, dtype=object)), values, strict=True)
        return all(ball.overlaps(x) and ball.rad() < 1e-15 * abs(x) for ball, x in pairs)


def reference_run(name, **options):
    case = CASES[name]
    model, flow = fl.Perceptron(case["teacher"]), case.get("flow", "natural")
    flow = fl.Natural(case["damping"]) if "damping" in case else flow
    run = fl.integrate(model, flow, model.near_overlap(case["u"], case["z"]), case.get("t_end", 1), **options)
    return run, case["expected"]


@pytest.mark.parametrize("seed", range(32))
def test_seeded_problems_with_known_answers(seed):
    assert attempt(seed)[1] == "contains"


@pytest.mark.parametrize("name", ["slowdown", "damped", "plain_plane", "escape_three"])
def test_reference_trajectories(name):
    run, expected = reference_run(name)
    proof = run.prove()
    assert agrees(proof.at(proof.end.t), expected["weights"])
    assert name != "slowdown" or agrees(proof.at(1e8, "overlap"), expected["overlap"])
    assert name != "escape_three" or proof.excess_loss(0) > 0 > proof.excess_loss(1)
    assert proof.end.reason == "reached" and proof.deviation < 1e-10


@pytest.mark.parametrize("name", ["stable_pos", "stable_pos_mirror", "linear_neg"])
def test_the_times_of_ends(name):
    run, expected = reference_run(name)
    proof = run.prove()
    assert proof.end.reason == run.end.reason and agrees(proof.end.t, expected["t"])
    assert "loss" not in expected or agrees(proof.loss(proof.end.t), expected["loss"])
    with pytest.raises(fl.AccuracyError, match="leaves weight space"):
        proof.at(proof.end.t)


def test_the_lorenz_orbit_closes():
    def lorenz(t, y):
        return [10 * (y[1] - y[0]), 28 * y[0] - y[1] - y[0] * y[2], y[0] * y[1] - 8 * y[2] / 3]

    orbit = PUBLISHED["LORENZ_AB"]
    proof = fl.solve(lorenz, (0, orbit["t_end"]), orbit["y0"]).prove(digits=30)
    assert proof.digits >= 30 and agrees(proof.at(orbit["t_end"]), orbit["y_end"], 97)


def test_a_solution_that_is_zero():
    (ball,) = fl.solve(lambda t, y: -y, (0, 1), [0]).prove().at(1)
    assert ball.contains(0) and ball.rad() < 1e-15


def test_robertson_keeps_its_total():
    def robertson(t, y):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-slow, slow - fast, fast]

    with ctx.workprec(200):
        total = sum(fl.solve(robertson, (0, 40), [1, 0, 0]).prove().at(40))
    assert total.contains(1) and total.rad() < 1e-15


@pytest.mark.parametrize(
    ("flow", "activation", "t_end"), [("plain", "softplus", 5), ("natural", "tanh", 0.02)]
)
def test_networks_on_data_against_more_digits(flow, activation, t_end):
    x = np.linspace(-2, 2, 9)
    model = fl.Perceptron(data=(x, np.sin(2 * x).round(3)), activation=activation)
    run = fl.integrate(model, flow, [0.5, 1.5, 1, -0.5], t_end, rtol=1e-4)
    assert agrees(run.prove().at(t_end), [str(x) for x in run.refine(20).y[-1]], 14)


def test_a_loss_event_and_the_plateau_are_enclosed():
    model = fl.Perceptron("pos")
    events = [fl.Event(lambda t, y: y[0] - 0.1, "overlap", stop=False), fl.loss_below(0.5, of="plateau")]
    proof = fl.integrate(model, "plain", model.near_overlap(0.01, 0.3), 1e3, events=events).prove()
    assert [event.index for event in proof.events] == [0, 1] and proof.end.reason == "event"
    with ctx.workprec(200):
        assert proof.at(proof.events[0].t, "overlap")[0].contains(arb("0.1"))
        plateau = CASES["plateau_pos"]["expected"]
        assert agrees(proof.at(0, "overlap")[2:], [*plateau["s"], plateau["r"]])
        assert agrees(2 * proof.loss(proof.end.t), plateau["loss"])


def test_events_are_counted_and_filtered_as_in_the_run():
    def crossing(t, y):
        return y[0] - 0.1

    crossing.direction, crossing.terminal = 1, 2
    proof = fl.solve(lambda t, y: [y[1], -y[0]], (0, 30), [0.1, 1], events=crossing).prove()
    with ctx.workprec(200):
        assert [(event.t / arb.pi()).unique_fmpz() for event in proof.events] == [2, 4]


@pytest.mark.parametrize("t", [1.5, -0.1, arb(1, 0.5), arb("nan")])
def test_a_time_that_was_not_proved_is_refused(t):
    with pytest.raises(fl.InputError, match="expected a time"):
        fl.solve(lambda t, y: y, (0, 1), [1]).prove().at(t)


def flow(flow="plain", **network):
    return fl.integrate(fl.Perceptron([(1, 2)], **network), flow, [0.5, 1.5, 1, 1], 0.01, rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: fl.solve(lambda t, y: y * y, (0, 2), [1]), "blow_up"),
        (lambda: fl.solve(lambda t, y: [abs(t - 1)], (0, 2), [1]), "branches"),
        (lambda: fl.solve(lambda t, y: [float(y[0])], (0, 1), [1], rtol=1e-4), "traced"),
        (lambda: fl.solve(lambda t, y: -y, (0, 1), [1] * 25), "limit is 24"),
        (
            lambda: fl.solve(lambda t, y: [np.hypot(t - 1, 0)], (0, 1.7), [1], rtol=1e-4),
            "beyond t = (1|0.99)",
        ),
        (lambda: fl.solve(lambda t, y: -y, (0, 2), [1], events=lambda t, y: (t - 1) ** 2), "touch zero"),
        (lambda: flow("pinv"), "pinv"),
        (lambda: flow(activation="tanh"), "quadrature"),
        (lambda: reference_run("stable_pos", through=True, rtol=1e-4)[0], "through an end"),
    ],
)
def test_what_cannot_be_proved_says_why(make, said):
    run = make()
    with pytest.raises(fl.AccuracyError, match=said):
        run.prove()


def change_problem(file, old, new):
    text = file.attrs["problem"]
    assert old in text
    file.attrs["problem"] = text = text.replace(old, new)
    file.attrs["problem_crc32"] = zlib.crc32(text.encode())


def nudge(dataset, index):
    values = dataset[:]
    values[index] += 1e-6
    dataset[:] = values


def first_block(file):
    return next(group for group in file["dense"].values() if isinstance(group, h5py.Group))


TAMPERINGS = {
    "coefficient": lambda file: nudge(first_block(file)["coefficients"], (1, 2, 1)),
    "teacher": lambda file: change_problem(file, '"0.4"', '"0.400001"'),
    "end time": lambda file: change_problem(file, '"t_end": "7"', '"t_end": "7.0001"'),
    "table": lambda file: nudge(file["charts/weights"], (2, 0)),
}


@pytest.mark.parametrize("name", TAMPERINGS)
def test_a_file_that_was_tampered_with_fails(name, tmp_path, capsys):
    path = str(tmp_path / "a.h5")
    fl.integrate(fl.Perceptron("pos"), "plain", [1, 2, 3, 4], 7, out=path)
    assert main(["prove", path, "--json"]) == 0
    assert arb(json.loads(capsys.readouterr().out)["state"]["w1"]).overlaps(
        arb(fl.load(path).y[-1, 0], 1e-10)
    )
    with h5py.File(path, "r+") as file:
        TAMPERINGS[name](file)
    status, said = (2, "do not agree") if name == "end time" else (3, "not the solution")
    assert main(["prove", path]) == status
    assert said in capsys.readouterr().err


def test_a_rough_run_is_told_how_far_off_it_is(tmp_path, capsys):
    run = fl.solve(lambda t, y: y * np.cos(t), (0, 10), [1], rtol=1e-2)
    error = abs(run.y[:, 0] - np.exp(np.sin(run.t))).max() / np.e
    assert run.prove().deviation >= 0.99 * error > 0
    run.save(path := str(tmp_path / "a.h5"))
    assert main(["prove", path]) == 0
    assert f"within {run.prove().deviation:.1e}" in capsys.readouterr().out
