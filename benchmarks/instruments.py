"""What sensitivities cost beside their run, and `solve_many` beside a compiled loop of numbalsoda.

python benchmarks/instruments.py
"""

import functools

import numba
import numbalsoda
import numpy as np
from calls import PUBLISHED, published_field, slowdown_or_natural
from measuring import Setting, best_times, fastest, measure, tolerances

import flowlab as fl

PROBLEMS, T_END = 10_000, float(PUBLISHED["ROBER"]["t_end"])


@fl.jit
def rober(t, y, k):
    made, recombined, paired = k * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] * y[1]
    return [recombined - made, made - recombined - paired, paired]


@numba.cfunc(numbalsoda.lsoda_sig)
def compiled_rober(t, y, out, k):
    made, recombined, paired = k[0] * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] * y[1]
    out[0], out[1], out[2] = recombined - made, made - recombined - paired, paired


@numba.njit
def loop(address: int, rates: np.ndarray, rtol: float, atol: float) -> np.ndarray:
    ends, start, span = np.empty((len(rates), 3)), np.array([1.0, 0, 0]), np.array([0, T_END])
    for k in range(len(rates)):
        ends[k] = numbalsoda.lsoda(address, start, span, rates[k : k + 1], rtol, atol, 20_000)[0][-1]
    return ends


def sensitivities() -> bool:
    hires, is_met = PUBLISHED["HIRES"], True
    f, y0 = fl.jit(published_field("HIRES")), [*map(float, hires["y0"])]
    calls = {
        "W1": (functools.partial(fl.integrate, *slowdown_or_natural("W1")), "overlap"),
        "HIRES": (functools.partial(fl.solve, f, (0, float(hires["t_end"])), y0), None),
    }
    for name, (call, chart) in calls.items():
        for options in ({}, {"rtol": 1e-10}):
            differentiate = functools.partial(call(**options).sensitivity, chart=chart)
            run, change = best_times(lambda call=call, options=options: call(**options).y, differentiate)
            print(f"{name} {options}: run {run * 1e3:.1f} ms, sensitivities {change * 1e3:.1f} ms:", end=" ")
            print(f"{change / run:.1f}× (target 3)")
            is_met &= change <= 3 * run
    return is_met


def many() -> bool:
    rates = np.geomspace(0.01, 0.16, PROBLEMS)
    truth = [fl.solve(rober, (0, T_END), [1, 0, 0], args=(k,)).y[-1] for k in rates[::100]]

    def ours(rates: np.ndarray, rtol: float, atol: float) -> np.ndarray:
        return fl.solve_many(
            rober, (0, T_END), [1, 0, 0], args=(rates,), rtol=rtol, atol=atol, workers=1
        ).final()

    # Each solver's quickest setting is found on a hundredth of the problems.
    solvers = {"flowlab": ours, "numbalsoda": functools.partial(loop, compiled_rober.address)}
    calls = {
        (name, rtol, scale): functools.partial(solver, rtol=rtol, atol=rtol * scale)
        for name, solver in solvers.items()
        for rtol in (tolerances(3, 6) if solver is ours else tolerances(6, 9))
        for scale in (1e-8, 1e-14)
    }
    settings = {
        key: Setting(
            key[0], key[1], functools.partial(call, rates[::100]), lambda y: abs(y / truth - 1).max()
        )
        for key, call in calls.items()
    }
    results = measure([*settings.values()])
    chosen = [[*calls.values()][results.index(best)] for best in fastest(results, 1e-6).values()]
    found, peer = best_times(*(functools.partial(call, rates) for call in chosen))
    print(
        f"{PROBLEMS:,} ROBER problems to 1e-6: {found:.2f} s, numbalsoda {peer:.2f} s: "
        f"{peer / found:.1f}× (target 5)"
    )
    return peer >= 5 * found


if __name__ == "__main__":
    raise SystemExit(not all([sensitivities(), many()]))
