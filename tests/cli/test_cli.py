import csv
import json
import shlex
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pytest

import flowlab as fl
from flowlab.cli import main
from flowlab.cli.parser import parser
from flowlab.networks.perceptron.ends import DETAILS, MESSAGES
from flowlab.results.readout import flow_record_of
from flowlab.solver.ends import Ending, Reason

PLAIN = "--teacher pos --flow plain --t-end 1"
RUN = f"run {PLAIN} --u 0.1 --z 0.3"
POS = fl.Perceptron("pos")
SAMPLES = Path(__file__).parents[2] / "data" / "samples"


@pytest.fixture
def flowlab(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        out, err = capsys.readouterr()
        if status:
            assert not out and err.startswith("flowlab: ") and err.count("\n") == 1
            return err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return call


@pytest.fixture
def asked(monkeypatch):
    """The arguments that reach the library, which is then interrupted."""
    calls = []

    def record(*arguments, **options):
        calls.append((arguments, options))
        raise KeyboardInterrupt

    for name in ("integrate", "sweep"):
        monkeypatch.setattr(fl, name, record)
    return calls


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("command", ["", "run", "show", "compare", "sweep"])
def test_help_imports_nothing_heavy(command):
    line = [sys.executable, "-X", "importtime", "-m", "flowlab", *command.split(), "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True, timeout=60)
    imported = {row.split("|")[-1].strip() for row in done.stderr.splitlines()}
    assert "example:" in done.stdout and "argparse" in imported
    assert not imported & {"numpy", "numba", "h5py", "matplotlib", "gmpy2", "mpmath"}


def test_a_newcomer_can_follow_the_advice(flowlab, tmp_path):
    told = flowlab(
        "run --teacher pos --flow Natural --u 1E-2 --z 1.5 --t-end 1 --digits 6 --out 'an escape.h5'"
    )
    assert "step_unit at t = 1.59291e-5" in told and "became a step" in told
    through, show, compare = (
        line.split(None, 1)[1] for line in told.splitlines() if line.startswith("  flowlab")
    )
    assert "passes step_unit at t = 1.59291e-5" in flowlab(through)
    assert "step_unit at t = 1.59291e-5" in flowlab(show)
    assert (tmp_path / "an escape.png").read_bytes().startswith(b"\x89PNG")
    assert "Followed to the end: step." in flowlab(f"{compare} --charts weights step")
    charts = flowlab(f"{compare} --charts weights,step --json --csv charts.csv")["charts"]
    assert charts["weights"]["t"] < charts["step"]["t"] == pytest.approx(1.59291e-5)
    assert [row[:2] for row in rows("charts.csv")[1:]] == [["weights", "False"], ["step", "True"]]


@pytest.mark.parametrize(
    ("ending", "is_passable"),
    [
        (Ending(Reason.STEP_UNIT), True),
        (Ending(Reason.LINEAR_UNIT, MESSAGES[Reason.LINEAR_UNIT] + " A note on the rank."), True),
        (Ending(Reason.STEP_UNIT, DETAILS[Reason.STEP_UNIT]), False),
        (Ending(Reason.DEAD_UNIT), False),
        (Ending(Reason.REACHED), False),
    ],
)
def test_through_is_offered_where_the_message_offers_it(ending, is_passable):
    record = flow_record_of(fl.load(SAMPLES / "flow.h5"))
    record.solution.ending = ending
    assert record.is_passable == ("--through" in record.message) == is_passable


def test_a_chart_that_loses_u_is_not_recommended(flowlab):
    flowlab("run --teacher pos --flow plain --u 0.01 --z 1.5 --t-end 1e3 --digits 6 --out trapped.h5")
    told = flowlab("compare trapped.h5 --charts weights overlap")
    assert "Followed to the end: overlap. Far from the given run: weights." in told


def test_long_numbers_go_in_and_come_out_whole(flowlab):
    u = "-0.1000000000000000001"
    facts = flowlab(f"run {PLAIN} --u {u} --z -1.5 --digits 20 --out a.h5 --json --csv a.csv")
    run = fl.integrate(POS, "plain", POS.near_overlap(u=u, z=-1.5), 1, digits=20)
    assert facts["first"]["point"]["u"] == u == rows("a.csv")[1][3]
    with mpmath.workdps(40):
        assert abs(mpmath.mpf(facts["last"]["loss"]) / run.exact.loss[-1] - 1) < 1e-21
    assert flowlab("show a.h5 --json").items() >= (facts | {"files": {}}).items()
    assert flowlab("show a.h5 --chart blowdown --json")["coordinates"] == ["delta", "gamma", "s", "r"]


def test_the_options_reach_integrate(flowlab, asked):
    flowlab(
        "run --teacher '(2, [1, 0]), (-1, [0, 1/3])' --units 3 --flow absh --damping 1e-3 --rcond 1e-9"
        " --defined-in overlap --u -1e-2 0.2 --z -.5 --s [1,2] --r 3 --others '(1, [4, 5])' --t-end 1e3"
        " --chart weights --rtol 1e-6 --atol 1e-9 --dense --loss-below 0.5 --of start --max-steps 1e3",
        130,
    )
    (((model, flow, start, t_end), options),) = asked
    assert model == fl.Perceptron([(2, [1, 0]), (-1, [0, Fraction(1, 3)])], units=3)
    assert flow == fl.AbsHessian(1e-3, 1e-9, defined_in="overlap")
    assert start == model.near_overlap([-0.01, 0.2], -0.5, [1, 2], 3, others=[(1, [4, 5])])
    assert (t_end, options["rtol"], options["chart"], options["max_steps"]) == (
        "1e3",
        "1e-6",
        "weights",
        "1e3",
    )
    assert options["events"] == [fl.loss_below(0.5, of="start")] and options["dense"]


@pytest.mark.parametrize("word", ["-1e-2", "-.5E3", "-1/3", "-1,2", "-1:1:64", "-inf"])
def test_argparse_takes_a_negative_number_for_a_value(word):
    """The parser sets a private pattern of argparse for this, which a new Python may rename."""
    assert parser().parse_args(["sweep", *PLAIN.split(), "--u", word, word]).u == [word, word]


def test_fixed_outputs_and_weights(flowlab, asked):
    flowlab("run --teacher 1,1 --fixed-outputs 1 -2 --weights -1,0.5 --flow plain --t-end 1", 130)
    model, _, start, _ = asked[0][0]
    assert model == fl.Perceptron("in", fixed_outputs=[1, -2]) and list(start) == [-1, 0.5]


def test_ranges_are_exact_axes(flowlab, asked):
    flowlab(f"sweep {PLAIN} --u 1e-4:1:5:log --z -1:1:4 --r 1,2 --scheduler a-name", 130)
    (_, _, starts, _), options = asked[0]
    assert starts.shape == (5, 4, 2) and options["client"] == "a-name"
    assert starts[1 * 8 + 1 * 2 + 1] == POS.near_overlap(u="1e-3", z="-1/3", r=2)
    flowlab("sweep --teacher '(1, [1, 0])' --flow plain --t-end 1 --u=-1:1:3,0.5 --z 0:1:2", 130)
    starts = asked[1][0][2]
    assert starts.shape == (3, 2) and list(starts[5])[:3] == [1, 0.5, 1]


def test_a_sweep_is_saved_and_shown(flowlab, tmp_path):
    grid = "--u=0.1:0.2:2 --z=-1.5,0.3 --t-end 1e3 --loss-below 0.5 --of plateau --rtol 1e-6 --workers 1"
    facts = flowlab(f"sweep --teacher pos --flow plain {grid} --out basin.h5 --json")
    assert facts["counts"] == {"reached": 2, "event": 2} and facts["shape"] == [2, 2]
    assert "loss below 0.5 of the plateau's" in flowlab("show basin.h5 --csv basin.csv --plot basin.svg")
    assert [row[:3] for row in rows("basin.csv")[:3]] == [
        ["start_u", "start_z", "reason"],
        ["0.1", "-1.5", "reached"],
        ["0.1", "0.3", "event"],
    ]
    assert "<svg" in (tmp_path / "basin.svg").read_text(encoding="utf-8")
    assert "holds a sweep" in flowlab("compare basin.h5", 2)


def test_a_training_run_is_shown(flowlab):
    run = fl.train(POS, "sgd", POS.near_overlap(u=0.1), gain=0.01, steps=50, chains=2)
    run.save("sgd.h5")
    assert "took every step" in flowlab("show sgd.h5")
    assert flowlab("show sgd.h5 --chart overlap --csv sgd.csv --plot sgd.png --json")["chains"] == 2
    assert [*map(float, rows("sgd.csv")[-1][-4:])] == list(run.in_chart("overlap")[-1, 1])


def test_an_equation_is_shown(flowlab):
    fl.solve(lambda t, y: -y, (0, 1), [1], t_eval=[0.5, 1]).save("decay.h5")
    assert "reached at t = 1" in flowlab("show decay.h5 --csv decay.csv")
    np.testing.assert_allclose(np.array(rows("decay.csv")[1:], float), [[0.5, np.exp(-0.5)], [1, np.exp(-1)]])
    assert "no charts" in flowlab("compare decay.h5", 2)


def test_text_from_a_file_stays_text(flowlab):
    model = fl.Model(lambda x: x @ x, lambda x: np.eye(2), coordinates=["=1+1", "a,\x1b[2J"])
    fl.integrate(model, "plain", [-1, 2], 1, rtol=1e-6).save("own.h5")
    assert "\x1b" not in flowlab("show own.h5 --csv own.csv")
    header, first = rows("own.csv")[:2]
    assert header[3:] == ["'=1+1", "a,\x1b[2J"] and first[3:] == ["-1.0", "2.0"]
    assert "\x1b" not in flowlab("compare own.h5")


def test_iris_goes_from_its_file_to_a_figure(flowlab):
    iris = Path(__file__).parents[2] / "data/samples/iris.csv"
    line = f"run --data {shlex.quote(str(iris))} --flow plain --t-end 20 --loss cross_entropy"
    said = flowlab(f"{line} --layers 2,3 --inputs petal_length petal_width --out iris.h5 --plot iris.png")
    assert "petal_width" in said and "species" in said and "sepal" not in said
    assert Path("iris.png").read_bytes().startswith(b"\x89PNG")

    run, x = fl.load("iris.h5"), np.loadtxt(iris, delimiter=",", skiprows=1, usecols=(2, 3))
    logits = x @ run.y[-1, :6].reshape(3, 2).T + run.y[-1, 6:]
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(150), np.arange(150) // 50]
    assert run.loss[-1] == pytest.approx(losses.mean(), rel=1e-12)

    assert "4 inputs" in flowlab(f"{line} --layers 2,3", 2)
    assert "3 classes" in flowlab(f"{line} --layers 4,2", 2)
    assert "'species'" in flowlab(f"{line} --layers 4,1 --loss squared", 2)


def test_a_mixture_learns_its_truth(flowlab):
    flowlab("run --truth '(0.3, -1), (0.7, 1)' --flow natural --weights -0.5 0.5 0.5 --t-end 30 --out m.h5")
    assert fl.load("m.h5").y[-1] == pytest.approx([-1, 1, 0.3], abs=1e-9)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("", "command"),
        ("fly", "fly"),
        ("run --teacher pos", "--flow"),
        (f"{RUN} --speed 3", "--speed"),
        (f"{RUN} --digits many", "many"),
        (f"{RUN} --digits 10 --rtol 1e-6", "one or the other"),
        (f"{RUN} --damping 1", "no damping"),
        (f"{RUN} --of plateau", "--loss-below"),
        (f"{RUN} --weights 1 2 3 4", "--weights"),
        (f"{RUN} --units 3", "--others"),
        (f"{RUN} --teacher nobody", "nobody"),
        (f"{RUN} --teacher '(1, [2'", "brackets"),
        (f"{RUN} --teacher '(1, 2, 3)'", "units (v, w)"),
        (f"{RUN} --u -inf", "-inf"),
        (f"{RUN} --u ''", "flat list"),
        (f"{RUN} --u 0:1:3", "sweep"),
        (f"{RUN} --flow pinv --t-end -1e3", "positive"),
        (f"run {PLAIN}", "nothing"),
        (f"sweep {PLAIN} --u 0:1", "FIRST:LAST:COUNT"),
        (f"sweep {PLAIN} --u 0:1:3:log", "one sign"),
        (f"sweep {PLAIN} --u 0:1:1e12", "count"),
        (f"sweep {PLAIN} --u 0:1:1e6 --z 0:1:1e6", "shape"),
        ("show missing.h5", "missing.h5"),
    ],
)
def test_bad_input_gets_one_line(flowlab, line, complaint):
    assert complaint in flowlab(f"{line} --json" if line else line, 2)


@pytest.mark.parametrize(
    "outputs",
    ["--out no/a.h5", "--csv .", "--plot no/a.png", "--plot a.xyz", "--out a --csv ./a", "--csv ''"],
)
def test_a_bad_path_is_refused_before_the_work(flowlab, asked, tmp_path, outputs):
    flowlab(f"{RUN} {outputs}", 2)
    assert not asked and not list(tmp_path.iterdir())


def test_no_file_is_lost(flowlab, tmp_path):
    flowlab(f"{RUN} --out a.h5")
    before = (tmp_path / "a.h5").read_bytes()
    flowlab("show a.h5 --csv a.h5", 2)
    flowlab(f"{RUN} --t-end 2 --out a.h5", 2)
    assert (tmp_path / "a.h5").read_bytes() == before


def test_digits_that_cannot_be_confirmed_have_their_own_status(flowlab, monkeypatch):
    def fails(*arguments, **options):
        raise fl.AccuracyError("only 4 could be confirmed. The best run is this error's .run")

    monkeypatch.setattr(fl, "integrate", fails)
    assert flowlab(RUN, 3) == "flowlab: only 4 could be confirmed.\n"


def test_a_warning_keeps_out_of_the_json(capsys):
    assert main(shlex.split(f"{RUN} --max-steps 2 --json")) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["end"]["reason"] == "work_limit"
    assert err.startswith("flowlab: warning: ") and err.count("\n") == 1


def test_a_network_on_a_data_file(flowlab, tmp_path):
    (tmp_path / "points.csv").write_text("y;x\n1;0,5\n2;1,5\n0;-1\n")
    network = "--data points.csv --target y --activation Tanh --bias --weight-decay 1E-2"
    flowlab(f"run {network} --flow momentum --friction 2 --weights 1 0 -1 1 1 1 --t-end 1 --out run.h5")
    model = fl.Perceptron(data=([0.5, 1.5, -1], [1, 2, 0]), activation="tanh", bias=True, weight_decay=0.01)
    run = fl.load("run.h5")
    assert (run.model, run.flow) == (model, fl.Momentum(2)) and "tanh" in flowlab("show run.h5")
