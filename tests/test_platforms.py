"""What other systems, file systems and front ends do differently."""

import errno
import fcntl
import io
import math
import os
import subprocess
import sys
import threading
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import pytest

import flowlab as fl
from flowlab.base import progress
from flowlab.codegen import cache
from flowlab.solver.radau import stepper
from flowlab.sweeps import local


def decay(**options):
    return fl.solve(lambda t, y: -y, (0, 1), [1], **options)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, 524])
def test_a_file_system_may_have_no_locks(code, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(code, "no locks")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert decay(out=tmp_path / "run.h5").y[-1] == fl.load(tmp_path / "run.h5").y[-1]
    assert os.listdir(tmp_path) == ["run.h5"]


def test_a_rename_waits_for_a_reader(tmp_path, monkeypatch):
    run, replace, refusals = decay(), Path.replace, [PermissionError(), PermissionError()]

    def busy(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(Path, "replace", busy)
    run.save(tmp_path / "run.h5")
    assert fl.load(tmp_path / "run.h5").y[-1] == run.y[-1]


def test_code_that_another_user_could_write_is_not_used(tmp_path, monkeypatch):
    cache.write(path := tmp_path / "kernel", b"code")
    assert cache.read(path) == b"code"
    path.chmod(0o666)
    assert cache.read(path) is None


def test_a_cached_name_belongs_to_one_kind_of_machine(monkeypatch):
    here = cache.key([])
    monkeypatch.setattr("platform.machine", lambda: "another")
    assert cache.key([]) != here


def test_without_numbas_compiler_the_cause_is_named(tmp_path):
    code = "import flowlab as fl; fl.solve(lambda t, y: -y, (0, 1), [1])"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "FLOWLAB_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "InputError: NUMBA_DISABLE_JIT is set" in done.stderr


def test_a_sweep_does_not_depend_on_the_callers_joblib_backend(monkeypatch):
    monkeypatch.setattr(local, "_STARTUP_SECONDS", 0)
    monkeypatch.setattr(local, "_TRIAL_SECONDS", 0)
    with joblib.parallel_config("multiprocessing"):
        many = fl.solve_many(lambda t, y: [-float(y[0])], (0, 1), [[1]] * 4, rtol=1e-6, workers=2)
    assert many.final()[:, 0] == pytest.approx(math.exp(-1), rel=1e-5)


def test_slow_work_says_what_it_is_doing_and_quick_work_does_not(monkeypatch):
    written = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def flush(self):
            if self.getvalue():
                written.set()

    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    monkeypatch.setattr(progress, "DELAY", 1e3)
    monkeypatch.setattr(progress, "_watcher", progress._Watcher())
    with progress.if_slow("quick"):
        pass
    monkeypatch.setattr(progress, "DELAY", 0.01)
    monkeypatch.setattr(progress, "_watcher", progress._Watcher())
    with progress.if_slow("slow"):
        assert written.wait(60)
    assert "slow ..." in stream.getvalue() and "quick" not in stream.getvalue()


def test_a_long_segment_reports_the_time_reached(monkeypatch):
    notes = []
    monkeypatch.setattr(progress.Bar, "__call__", lambda self, done, note="": notes.append((done, note)))
    # Every attempted step now counts as slow, and the run has fewer than one segment holds.
    monkeypatch.setattr(stepper, "_TURN", 1e-9)
    run = fl.solve(lambda t, y: [y[1], -y[0]], (0, 40), [1, 0], rtol=1e-8, max_step=1)
    within = [(done, note) for done, note in notes if note and 0 < done < 1]
    assert len(within) > len(run.t) / 2 and all(note == f"t = {40 * done:.6g}" for done, note in within)


def test_a_notebook_shows_progress_and_each_figure_once(monkeypatch):
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stderr", stream)
    with progress.task("compiling"):
        assert "compiling" in stream.getvalue()
    figure = decay().plot()
    monkeypatch.setattr(plt, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    assert figure.number in plt.get_fignums()
    assert figure._repr_mimebundle_() == {} and figure.number not in plt.get_fignums()
