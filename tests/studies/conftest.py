import fcntl
import os
import pickle

import pytest

from studies._kit.runner import Settings, run
from studies._kit.study import discover


def pytest_configure(config):
    config.addinivalue_line("markers", "full_size: computes every study at its full size; select it with -m")


def pytest_collection_modifyitems(config, items):
    if "full_size" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full_size")])
        items[:] = [item for item in items if not item.get_closest_marker("full_size")]


class QuickStudies:
    """The built-in studies at their quick size. Each is run once, by the first xdist worker that needs it."""

    def __init__(self, out):
        self.out, self.studies = out, discover()

    def result(self, name, wait=True):
        """The study's result. If another worker is running it, wait for that or else return None."""
        saved = self.out / f"{name}.pickle"
        with open(self.out / f"{name}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                return None
            if not saved.exists():
                saved.write_bytes(pickle.dumps(run(self.studies[name], Settings(self.out, quick=True))))
            return pickle.loads(saved.read_bytes())

    def folder(self, name):
        result = self.result(name)
        assert not result.failure, result.traceback
        return self.out / name

    def results(self):
        # Start from the far end, so as to share the work with a worker that is going through the studies.
        for name in reversed(self.studies):
            self.result(name, wait=False)
        return [self.result(name) for name in self.studies]


@pytest.fixture(scope="session")
def quick(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    out = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "studies"
    out.mkdir(exist_ok=True)
    return QuickStudies(out)
