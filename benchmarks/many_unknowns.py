"""A heat equation beside SciPy's Radau, ten times its unknowns, and a million rows of output.

python benchmarks/many_unknowns.py
"""

import functools
import resource
from typing import Any

import numpy as np
from measuring import best_times
from scipy import sparse
from scipy.integrate import solve_ivp

import flowlab as fl

TOLERANCES = {"rtol": 1e-6, "atol": 1e-9}


def heat(t: Any, y: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([[0], y, [0]]), 2) * (len(y) + 1) ** 2


def start(n: int) -> np.ndarray:
    x = np.arange(1, n + 1) / (n + 1)
    return x * (1 - x) * np.exp(3 * x)


def ours(f: Any, n: int) -> np.ndarray:
    return fl.solve(f, (0, 0.1), start(n), **TOLERANCES).y[-1]


def scipy_radau(n: int) -> np.ndarray:
    pattern = sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(n, n))
    return solve_ivp(heat, (0, 0.1), start(n), "Radau", jac_sparsity=pattern, **TOLERANCES).y[:, -1]


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    jitted, call = fl.jit(heat), functools.partial
    plain, kept, peer = best_times(call(ours, heat, 2000), call(ours, jitted, 2000), call(scipy_radau, 2000))
    print(f"2,000 unknowns: SciPy {peer * 1e3:.0f} ms; flowlab {plain * 1e3:.0f} ms, {peer / plain:.2f}×;")
    print(f"  under fl.jit {kept * 1e3:.0f} ms, {peer / kept:.2f}× (target 1); peak {peak_mib():.0f} MiB")
    print(f"  the two differ by {abs(ours(jitted, 2000) - scipy_radau(2000)).max():.0e}")
    for name, f in (("traced each time", heat), ("under fl.jit", jitted)):
        few, many = best_times(call(ours, f, 2000), call(ours, f, 20_000))
        print(f"20,000 unknowns, {name}: {many / few:.1f} times as long (at most 20)")

    times = np.linspace(0, 100, 10**6)
    (seconds,) = best_times(lambda: fl.solve(lambda t, y: [y[1], -y[0]], (0, 100), [0, 1], t_eval=times).y)
    print(f"a million rows of t_eval: {seconds:.2f} s; peak {peak_mib():.0f} MiB")


if __name__ == "__main__":
    main()
