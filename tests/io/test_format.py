"""The samples of format 1, read by flowlab, by h5py alone as docs/file-format.md says, and by xarray."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import mpmath
import numpy as np
import pytest
import xarray
from stored_runs import made

import flowlab as fl

ROOT = Path(__file__).parents[2]
SAMPLES, PAGE = ROOT / "data" / "samples", (ROOT / "docs" / "file-format.md").read_text()


def test_the_sample_flow_is_what_its_problem_gives():
    run = fl.load(SAMPLES / "flow.h5")
    model = fl.Perceptron("pos")
    assert (run.model, run.flow, run.start) == (model, fl.Natural(), model.near_overlap(u=1e-2, z=1.5))
    again = run.refine(9)
    assert run.error < 1e-16 and run.work.steps >= len(run.t) - 1 and run.end.reason == "event"
    for ours, theirs in ((run.passages, again.passages), (run.events, again.events)):
        assert ours and [x.t for x in ours] == pytest.approx([x.t for x in theirs], rel=1e-9)
    times = np.linspace(0, 1.5e-5, 7)
    for chart in ("weights", "overlap", "blowdown", "moments", "step"):
        assert run.at(times, chart) == pytest.approx(again.at(times, chart), rel=1e-7)
        assert run.in_chart(chart)[:5] == pytest.approx(run.at(run.t[:5], chart), rel=1e-12)
        assert np.array_equal(run.exact.in_chart(chart).astype(float), run.in_chart(chart), equal_nan=True)
    assert run.loss[3] == pytest.approx(model.loss(run.y[3]), rel=1e-12)
    assert run.loss - run.excess_loss == pytest.approx(model.plateau().loss, rel=1e-12)


def test_the_sample_in_a_span():
    run = fl.load(SAMPLES / "span.h5")
    assert run.at(run.t) == pytest.approx(run.y, abs=1e-12) and run.y[0] == pytest.approx(
        run.start.in_chart()
    )
    with h5py.File(SAMPLES / "span.h5") as file:
        basis, w = file["dense/basis"][:], run.y[:, :4]
    assert basis.shape == (3, 4) and w @ basis.T @ basis == pytest.approx(w, abs=1e-12)


@pytest.mark.parametrize("name", ["data", "channel"])
def test_the_samples_of_other_networks(name):
    run = fl.load(SAMPLES / f"{name}.h5")
    assert run.at(run.t[1:] * 0.9) == pytest.approx(run.refine(8).at(run.t[1:] * 0.9), rel=1e-3, abs=1e-4)
    assert run.loss[-1] == pytest.approx(run.model.loss(run.y[-1]), rel=1e-9)


def test_the_sample_equation_has_its_digits():
    exact = fl.load(SAMPLES / "equation.h5").exact
    with mpmath.workdps(50):
        assert all(abs(y[0] - mpmath.cos(t)) < 1e-35 for t, y in zip(exact.t, exact.y, strict=True))
        assert abs(exact.at(1)[1] + mpmath.sin(1)) < 1e-35 and abs(exact.events[0].t - mpmath.pi / 2) < 1e-35


def test_the_sample_of_a_users_model_and_chart():
    run = fl.load(SAMPLES / "own.h5")
    assert run.at(0.3, "log") == pytest.approx([-0.3, -0.9])
    assert run.at(0.3) == pytest.approx(np.exp([-0.3, -0.9]))
    assert run.loss == pytest.approx((np.exp(-2 * run.t) + 3 * np.exp(-6 * run.t)) / 2)


def test_the_sample_checkpoint_opens_and_resumes(tmp_path):
    def oscillator(t, y):
        return [y[1], -y[0]]

    out = shutil.copy(SAMPLES / "checkpoint.h5", tmp_path)
    with pytest.warns(fl.FlowWarning, match="unfinished"):
        partial = fl.load(out)
    for run in (partial, fl.solve(oscillator, (0, 200), [1, 0], digits=4, out=out)):
        assert run.y[:, 0] == pytest.approx(np.cos(run.t), abs=1e-3)
    assert run.is_finished and run.end.t == 200


def test_the_page_reads_a_file_without_flowlab():
    code = "\n".join(re.findall(r"```python\n(import (?:h5py|json).*?)```", PAGE, re.DOTALL)[:2])
    report = "print(json.dumps([list(t), list(u), str(exact_u), reason, teacher, time, list(state), chart]))"
    script = f"import sys; sys.modules['flowlab'] = None\n{code}\n{report}"
    output = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert not output.stderr
    t, u, exact_u, reason, teacher, time, state, chart = json.loads(output.stdout)
    run = fl.load(SAMPLES / "flow.h5")
    assert (t, reason, teacher[0]) == (list(run.t), run.end.reason, {"v": "10", "w": ["0.4"]})
    assert np.array_equal(u, run.in_chart("overlap")[:, 0], equal_nan=True)
    with mpmath.workdps(50):
        assert abs(mpmath.mpf(exact_u) / run.exact.in_chart("overlap")[1, 0] - 1) < 1e-30
    assert state == pytest.approx(run.at(time, chart), rel=1e-12)


@pytest.mark.parametrize("name", ["flow", "equation", "own", "checkpoint"])
def test_the_page_names_every_attribute(name):
    with h5py.File(SAMPLES / f"{name}.h5") as file:
        index = json.loads(file["dense/index"][()].tobytes())
        keys = [*file.attrs, *json.loads(file.attrs["problem"]), *index, *index["pieces"][0]]
    assert [key for key in keys if f"`{key}`" not in PAGE] == []


def test_xarray_sees_named_dimensions(tmp_path):
    path, run = tmp_path / "run.h5", made("step unit")
    run.save(path)
    with xarray.open_dataset(path) as data:
        assert data.loss.dims == ("t",) and np.array_equal(data.t, run.t)
    with xarray.open_dataset(path, group="charts") as charts:
        assert charts.overlap.dims == ("t", "overlap_coordinate")
    with xarray.open_datatree(path) as tree:
        z = tree["charts/overlap"].sel(overlap_coordinate="z")
        assert np.array_equal(z, run.in_chart("overlap")[:, 1], equal_nan=True)
    made("t_eval").save(path)
    with xarray.open_dataset(path) as data:
        assert data.y.sel(t=0.1, component=1) == made("t_eval").y[1, 1]
