import contextlib
import functools
import io
import json

import pytest

from studies._kit.cli import main


@pytest.fixture(scope="session")
def run_study(tmp_path_factory):
    """Runs a study once with each option, and gives its folder, its exit status and its claims."""
    root = tmp_path_factory.mktemp("studies")

    @functools.cache
    def run(name, option="--quick"):
        out = root / name
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            status = main([name, option, "--json", "--out", str(out)])
        return out / name, status, json.loads(printed.getvalue())

    return run
