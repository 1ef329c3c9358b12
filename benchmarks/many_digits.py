"""Checked runs from 25 to 100 digits, beside one run of heyoka's.

python benchmarks/many_digits.py
"""

import functools
from fractions import Fraction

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


def main() -> None:
    for name in ("Lorenz", "W2", "W1", "ROBER"):
        for digits in DIGITS:
            calls = [functools.partial(call_of(name), digits=digits)]
            if name in ("Lorenz", "W2") and digits >= 50:
                calls.append(heyoka_run(name, digits))
            ours, *peer = best_times(*calls)
            print(f"{name:7}{digits:4} digits {ours * 1e3:9.1f} ms", end="")
            if peer:
                print(f"   heyoka {peer[0] * 1e3:.1f} ms, {peer[0] / ours:.2f}× (target 0.25)", end="")
            print(flush=True)


if __name__ == "__main__":
    main()
