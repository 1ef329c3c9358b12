"""`out=`."""

import math
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from stored_runs import assert_same, bowl, descent, escape, made, pendulum, polar

import flowlab as fl
from flowlab.ivp import trajectory
from flowlab.results.io import checkpoints

KILLER = Path(__file__).parents[2] / "benchmarks" / "killed_writer.py"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.h5"


def interrupt_at(patch, count):
    """Ctrl-C comes just after the solver has reported its path `count` times."""
    keep, calls = checkpoints.Checkpoints.keep, iter(range(1, 10**6))

    def interrupted(*arguments):
        keep(*arguments)
        if next(calls) == count:
            raise KeyboardInterrupt

    patch.setattr(checkpoints.Checkpoints, "keep", interrupted)


def test_a_finished_file_is_just_loaded(out, monkeypatch):
    run = escape(out=out)
    assert_same(fl.load(out), run)
    monkeypatch.delattr(trajectory, "_compute")
    assert_same(escape(out=out), run)


@pytest.mark.parametrize(
    "call",
    [
        lambda **out: fl.solve(pendulum, (0, -150), [1, 0], events=lambda t, y: y[0], **out),
        lambda **out: fl.solve(pendulum, (0, 2000), [1, 0], rtol=1e-11, **out),
        lambda **out: escape(1e-3, through=True, **out),
        lambda **out: escape(chart="moments", **out),
        lambda **out: fl.integrate(bowl(), "plain", [1, 1], 1, chart=polar(), **out),
    ],
)
def test_ctrl_c_keeps_what_was_computed(call, out, monkeypatch):
    whole, reached = call(), []
    while True:
        with monkeypatch.context() as patch:
            interrupt_at(patch, 2 ** len(reached))
            try:
                run = call(out=out)
                break
            except KeyboardInterrupt:
                pass
        with pytest.warns(fl.FlowWarning, match="unfinished"):
            partial = fl.load(out)
        assert not partial.is_finished and partial.error is None and "unfinished" in repr(partial)
        reached.append(abs(partial.t[-1]))
    assert reached and reached == sorted(reached)
    assert run.end.reason == whole.end.reason and run.end.t == pytest.approx(whole.end.t, rel=1e-10)
    if run.digits is None:
        assert np.array_equal(run.y[: len(partial.t)], partial.y)
    assert np.all(np.diff(abs(run.t)) >= 0)
    assert run.at(whole.end.t / 2) == pytest.approx(whole.at(whole.end.t / 2), rel=1e-6, nan_ok=True)
    for ours, theirs in ((run.events, whole.events), (run.passages, whole.passages)):
        assert [x.t for x in ours] == pytest.approx([x.t for x in theirs], rel=1e-10)
    assert np.array_equal(fl.load(out).y, run.y, equal_nan=True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the writer is forked")
def test_a_killed_writer_loses_and_repeats_nothing(tmp_path):
    done = subprocess.run(
        [sys.executable, KILLER, "--kills", "3"], capture_output=True, text=True, timeout=600
    )
    assert "After 3 kills" in done.stdout, done.stderr


@pytest.mark.parametrize("exp", [np.exp, math.exp])
def test_another_function_of_the_same_name_is_never_resumed(exp, out):
    def decay(k, late=0, **options):
        return fl.solve(
            lambda t, y: [-k * y[0] + late * (t > 0.9) * exp(-t)], (0, 1), [1], out=out, **options
        )

    first = decay(1.5)
    before = out.read_bytes()
    for k, late in ((1.5000001, 0), (1.5, 1)):
        with pytest.raises(fl.InputError, match="f, or a number that it uses, is not the same"):
            decay(k, late)
    with pytest.raises(fl.InputError, match=r"accuracy\.digits is 10 there and 11 here"):
        decay(1.5, digits=11)
    with pytest.raises(fl.InputError, match="a different problem"):
        descent(out=out)
    assert_same(decay(1.5), first)
    assert out.read_bytes() == before


def test_the_path_is_checked_before_the_work(tmp_path, out, monkeypatch):
    monkeypatch.delattr(trajectory, "_compute")
    out.write_text("my thesis")
    for path, words in (
        (tmp_path / "no" / "a.h5", "no folder"),
        (tmp_path, "not a file"),
        (out, "not an HDF5"),
    ):
        with pytest.raises(fl.InputError, match=words):
            descent(out=path)
    for path in (3, "", "a" * 300):
        with pytest.raises(fl.InputError):
            descent(out=path)
    assert out.read_text() == "my thesis"


def test_a_full_disk_leaves_the_old_data_and_the_new_run(tmp_path, out, monkeypatch):
    resource = pytest.importorskip("resource")
    made("wide").save(out)
    run, before, limits = made("step unit"), out.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    write_bytes = Path.write_bytes

    def on_a_small_disk(path, data):
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        try:
            return write_bytes(path, data)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(Path, "write_bytes", on_a_small_disk)
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    with pytest.raises(OSError, match="too large"):
        run.save(out)
    with (
        pytest.warns(fl.FlowWarning, match="checkpoint"),
        pytest.raises(OSError, match="too large") as caught,
    ):
        escape(out=tmp_path / "other.h5")
    assert caught.value.run.end.t == run.end.t
    assert out.read_bytes() == before and list(tmp_path.iterdir()) == [out]


def test_a_reader_keeps_the_old_data_while_the_file_is_replaced(out):
    made("wide").save(out)
    with h5py.File(out) as held:
        made("step unit").save(out)
        assert np.array_equal(held["y"], made("wide").y)
        assert_same(fl.load(out), made("step unit"))
