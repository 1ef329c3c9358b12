"""The plain flow of 8 units on 16 inputs beside SciPy's LSODA, and the same flow turned into 1,000 inputs.

python benchmarks/large_models.py
"""

import functools

import numba
import numpy as np
from measuring import Setting, fastest, measure, tolerances
from scipy.integrate import odeint

import flowlab as fl

UNITS, INPUTS, MANY_INPUTS, T_END = 8, 16, 1000, 1e4


@numba.njit(fastmath=True)
def descent(y: np.ndarray, t: float, teacher: np.ndarray) -> np.ndarray:
    """−∇L, for a teacher whose output weights are 1."""
    m, n = UNITS, INPUTS
    w, v = np.concatenate((y[: m * n].reshape(m, n), teacher)), np.concatenate((y[m * n :], -np.ones(m)))
    products = w @ w.T
    shares, by_v = np.zeros((m, len(w))), np.zeros(m)
    for i in range(m):
        variance = 1 + products[i, i]
        for j in range(len(w)):
            both = variance * (1 + products[j, j])
            slope = v[i] * v[j] / np.sqrt(both - products[i, j] ** 2)
            shares[i, j] += slope
            shares[i, i] -= slope * products[i, j] / variance
            by_v[i] += v[j] * np.arcsin(products[i, j] / np.sqrt(both))
    return -2 / np.pi * np.concatenate(((shares @ w).ravel(), by_v))


def main() -> int:
    rng = np.random.default_rng(0)
    teacher, w = (rng.normal(size=(UNITS, INPUTS)) / 4 for _ in range(2))
    v, embedding = np.ones(UNITS), np.linalg.qr(rng.normal(size=(MANY_INPUTS, INPUTS)))[0].T
    start = np.r_[w.ravel(), v]
    truth = odeint(descent, start, [0, T_END], (teacher,), rtol=3e-14, atol=3e-14, mxstep=10**6)[-1]

    def ours(name: str, basis: np.ndarray) -> list[Setting]:
        model = fl.Perceptron([(1, row) for row in teacher @ basis], units=UNITS)
        y0 = np.r_[(w @ basis).ravel(), v]
        expected = np.r_[(truth[:-UNITS].reshape(w.shape) @ basis).ravel(), truth[-UNITS:]]
        point = model.point("weights", y0)

        def run(rtol: float) -> np.ndarray:
            return fl.integrate(model, "plain", point, T_END, rtol=rtol).y

        return [
            Setting(name, tol, functools.partial(run, tol), lambda y: np.linalg.norm(y[-1] - expected))
            for tol in tolerances(3, 7)
        ]

    settings = [*ours("flowlab", np.eye(INPUTS)), *ours("flowlab, 1,000 inputs", embedding)]
    lsoda = functools.partial(odeint, descent, start, [0, T_END], (teacher,), mxstep=10**6)
    for tol in tolerances(5, 11):
        run = functools.partial(lsoda, rtol=tol, atol=tol)
        settings.append(Setting("SciPy LSODA", tol, run, lambda y: np.linalg.norm(y[-1] - truth)))

    results, is_met = measure(settings), True
    for error in (1e-6, 1e-9):
        few, many, peer = (best.seconds if best else np.inf for best in fastest(results, error).values())
        print(f"to {error:g}: flowlab {few * 1e3:.0f} ms, and {many * 1e3:.0f} ms on 1,000 inputs;", end=" ")
        print(f"LSODA {peer * 1e3:.0f} ms")
        print(f"  {peer / few:.2f}× LSODA (target 1.5); 1,000 inputs cost {many / few:.2f}× (target 2)")
        is_met &= 1.5 * few <= peer and many <= 2 * few
    return int(not is_met)


if __name__ == "__main__":
    raise SystemExit(main())
