"""Two calls with one `out=`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flowlab as fl
from flowlab.results.io.checkpoints import Checkpoints
from flowlab.results.io.lock import sole_writer
from flowlab.sweeps.rows import RowWriter

POS = fl.Perceptron("pos")

HOLDER = """
import pathlib, sys
from flowlab.results.io.lock import sole_writer
with sole_writer(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


def run(out):
    return fl.integrate(POS, "plain", [1, 2, 3, 4], 1, rtol=1e-6, out=out)


def sweep(out):
    return fl.sweep(POS, "plain", [[1, 2, 3, 4], [1, 3, 3, 4]], 1, rtol=1e-6, workers=1, out=out)


def train(out):
    return fl.train(POS, "sgd", [1, 2, 3, 4], gain=0.01, steps=10, out=out)


@pytest.mark.parametrize(
    ("call", "owner", "method"), [(run, Checkpoints, "finish"), (sweep, RowWriter, "put")]
)
def test_a_second_thread_is_refused(call, owner, method, tmp_path, monkeypatch):
    out, write, errors = tmp_path / "a.h5", getattr(owner, method), []

    def raced(*arguments):
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as pool:
            errors.append(pool.submit(call, out).exception())
        write(*arguments)

    monkeypatch.setattr(owner, method, raced)
    assert np.array_equal(call(out).loss, fl.load(out).loss)
    assert isinstance(errors[0], fl.InputError) and "being written" in str(errors[0])
    assert list(tmp_path.iterdir()) == [out]


def test_another_process_is_respected_until_it_is_killed(tmp_path):
    out, link = tmp_path / "a.h5", tmp_path / "link.h5"
    link.symlink_to(out)
    with subprocess.Popen([sys.executable, "-c", HOLDER, out], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        for call, path in ((run, out), (run, link), (sweep, out), (train, out)):
            with pytest.raises(fl.InputError, match="being written"):
                call(path)
        holder.kill()
    assert run(out).end.reason == "reached"
    assert sorted(tmp_path.iterdir()) == [out, link]


@pytest.mark.parametrize("call", [run, sweep])
def test_a_finished_file_is_read_whoever_holds_the_lock(call, tmp_path):
    first = call(out := tmp_path / "a.h5")
    with sole_writer(out):
        assert np.array_equal(call(out).loss, first.loss) and np.array_equal(fl.load(out).loss, first.loss)
