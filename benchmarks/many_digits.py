"""Checked runs from 25 to 100 digits, beside one run of heyoka's and beside an earlier flowlab.

python benchmarks/many_digits.py [--earlier CHECKOUT]
"""

import argparse
import functools
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import peers
from calls import LORENZ_START, call_of, lorenz, slowdown_or_natural
from measuring import best_times
from workloads import in_weights

from flowlab.codegen.functions import Traced
from flowlab.tracing.program import Program

DIGITS = 25, 32, 50, 100


def heyoka_run(name: str, digits: int) -> functools.partial:
    """In the weights, W2 loses 12 digits to the conditioning of G."""
    if name == "Lorenz":
        field = peers.Field(Traced(Program(lambda x, p: lorenz(x[0], x[1:]), 4, 0)))
        y0, t_end, guard = [*map(Fraction, LORENZ_START)], 2.0, 2
    else:
        model, flow, start, t_end = slowdown_or_natural(name)
        (field, y0), guard = in_weights(model, flow, start), 14
    solver = peers.taylor(field, round((digits + guard) * 3.33))
    return functools.partial(solver, y0, t_end, 10.0**-digits, 0)


def earlier_seconds(checkout: Path, name: str, digits: int) -> float:
    code = f"""
import calls, timeit
call = calls.call_of({name!r})
call(digits={digits}, t_end=1e-3)
print(timeit.timeit(lambda: call(digits={digits}), number=1))
"""
    paths = os.pathsep.join(map(str, [checkout, checkout / "charts", Path(__file__).parent.resolve()]))
    options = {"env": os.environ | {"PYTHONPATH": paths}, "cwd": checkout}
    return float(subprocess.check_output([sys.executable, "-c", code], **options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--earlier", type=Path, help="a checkout to compare W1 and ROBER with")
    earlier = parser.parse_args().earlier
    for name in ("Lorenz", "W2", "W1", "ROBER"):
        for digits in DIGITS:
            calls = [functools.partial(call_of(name), digits=digits)]
            if name in ("Lorenz", "W2") and digits >= 50:
                calls.append(heyoka_run(name, digits))
            ours, *peer = best_times(*calls)
            print(f"{name:7}{digits:4} digits {ours * 1e3:9.1f} ms", end="")
            if peer:
                print(f"   heyoka {peer[0] * 1e3:.1f} ms, {peer[0] / ours:.2f}× (target 0.25)", end="")
            if earlier and name in ("W1", "ROBER") and digits in (32, 50):
                seconds = earlier_seconds(earlier.resolve(), name, digits)
                print(f"   earlier {seconds * 1e3:.0f} ms, {seconds / ours:.1f}× (target 15)", end="")
            print(flush=True)


if __name__ == "__main__":
    main()
