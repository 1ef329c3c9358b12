"""What a user waits for apart from steps: compiling, starting a process, and comparing charts.

python benchmarks/waiting.py [--demo]

The unit is a process that only imports numba and `scipy.integrate`. To time another checkout of flowlab,
put it and its `charts/` on PYTHONPATH.
"""

import os
import subprocess
import sys
import tempfile
import time

ESCAPE = "-m flowlab run --teacher pos --flow natural --u 1e-2 --z 1.5 --t-end 1"
MANY_ROWS = """
import time, numpy as np, flowlab as fl
began = time.perf_counter()
fl.solve(lambda t, y: [y[1], -y[0]], (0, 10), [1, 0], t_eval=np.linspace(0, 10, 100_000)).y
print(time.perf_counter() - began)
"""


def start(arguments: list[str], folder: str) -> subprocess.Popen:
    """Python in a new process, with its caches of compiled code in `folder`."""
    caches = {"FLOWLAB_CACHE": folder, "NUMBA_CACHE_DIR": folder}
    # An installed package has its bytecode.
    environment = os.environ | caches | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, *arguments]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def timed(arguments: list[str], folder: str) -> tuple[float, str]:
    """The seconds that a process takes, and what it prints."""
    began, process = time.perf_counter(), start(arguments, folder)
    printed = process.communicate()[0]
    assert process.returncode == 0, arguments
    return time.perf_counter() - began, printed


def time_the_commands(folder: str) -> None:
    unit = min(timed(["-c", "import numba, scipy.integrate"], folder)[0] for _ in range(5))
    print(f"{'the unit':36}{unit:7.2f} s")
    for name, command, repeats in [
        ("the first run", ESCAPE, 1),
        ("that run again", ESCAPE, 5),
        ("the first at 30 digits", f"{ESCAPE} --digits 30", 1),
        ("that run again", f"{ESCAPE} --digits 30", 5),
        ("the same, saved", f"{ESCAPE} --digits 30 --out escape.h5", 1),
        ("the first comparison of its charts", "-m flowlab compare escape.h5", 1),
        ("that comparison again", "-m flowlab compare escape.h5", 2),
        ("--help", "-m flowlab --help", 5),
    ]:
        seconds = min(timed(command.split(), folder)[0] for _ in range(repeats))
        print(f"{name:36}{seconds:7.2f} s{seconds / unit:7.1f} units", flush=True)
    seconds = min(float(timed(["-c", MANY_ROWS], folder)[1]) for _ in range(5))
    print(f"{'a first solve with 100,000 rows':36}{seconds:7.2f} s{seconds / unit:7.1f} units")


def time_the_demo(folder: str) -> None:
    began = time.perf_counter()
    with start(["-m", "studies", "slowdown", "escape", "--quick"], folder) as process:
        times = [time.perf_counter() - began for line in process.stdout if line.strip()]
    print(f"the demo prints its first result after {times[0]:.0f} s, and ends after {times[-1]:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        (time_the_demo if "--demo" in sys.argv else time_the_commands)(empty)
