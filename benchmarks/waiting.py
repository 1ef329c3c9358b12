"""What a user waits for apart from steps: starting, compiling, comparing charts, and nearness to R.

python benchmarks/waiting.py
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import flowlab as fl

RUN = "run --flow plain --u 1e-2 --z 0.5 --t-end 1e6 --teacher"
ESCAPE = "run --teacher pos --flow natural --u 1e-2 --z 1.5 --t-end 1 --digits 30"


def command(arguments: str, cache: str) -> tuple[float, int]:
    """Its seconds in a new process, and how many files it adds to the cache of compiled code."""
    before, began = set(Path(cache).rglob("*")), time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "flowlab", *arguments.split()],
        env=os.environ | {"FLOWLAB_CACHE": cache, "NUMBA_CACHE_DIR": cache},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - began, len(set(Path(cache).rglob("*")) - before)


def quickest(flow: str, u: str, t_end: float, digits: int) -> float:
    model = fl.Perceptron("in")
    start = model.near_overlap(u, 0.3)
    return min(timeit.repeat(lambda: fl.integrate(model, flow, start, t_end, digits=digits), number=1))


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for name, arguments in {
            "the first run": f"{RUN} pos",
            "the same again": f"{RUN} pos",
            "a new teacher": f"{RUN} neg",
            "--help": "--help",
            "first, 30 digits": f"{ESCAPE} --out {cache}/escape.h5",
            "first compare": f"compare {cache}/escape.h5",
            "compare again": f"compare {cache}/escape.h5",
        }.items():
            seconds, files = command(arguments, cache)
            print(f"{name:18}{seconds:6.2f} s, and {files} new files in the cache", flush=True)
    for digits in (10, 25):
        far, near = (quickest("natural", u, 5, digits) for u in ("1e-2", "1e-12"))
        print(f"{digits} digits: the natural flow takes {far * 1e3:.1f} ms from u = 1e-2,", end=" ")
        print(f"and {near / far:.2f} times that from 1e-12")


if __name__ == "__main__":
    main()
