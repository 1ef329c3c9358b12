"""The plain flow of 5 softplus units with biases on points in the plane, beside LSODA on a compiled field.

python benchmarks/networks.py
"""

import functools

import numba
import numpy as np
from measuring import Setting, best_times, fastest, measure, tolerances
from scipy.integrate import odeint

import flowlab as fl

UNITS, SAMPLES, T_END = 5, 1000, 1e4


@numba.njit(fastmath=True)
def descent(p: np.ndarray, t: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """−∇L, with one exponential and one logarithm for each unit and sample."""
    found, values, slopes = np.zeros(4 * UNITS), np.empty(UNITS), np.empty(UNITS)
    for k in range(len(y)):
        residual = -y[k]
        for i in range(UNITS):
            a = p[3 * i] * x[k, 0] + p[3 * i + 1] * x[k, 1] + p[3 * i + 2]
            decay = np.exp(-abs(a))
            values[i], slopes[i] = max(a, 0) + np.log1p(decay), (1 if a > 0 else decay) / (1 + decay)
            residual += p[3 * UNITS + i] * values[i]
        for i in range(UNITS):
            share = residual * p[3 * UNITS + i] * slopes[i]
            found[3 * i] -= share * x[k, 0]
            found[3 * i + 1] -= share * x[k, 1]
            found[3 * i + 2] -= share
            found[3 * UNITS + i] -= residual * values[i]
    return found / len(y)


def data(repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """Repeating the samples leaves the flow as it is, so only their number changes."""
    x = np.tile(np.random.default_rng(0).normal(size=(SAMPLES, 2)), (repeats, 1))
    return x, np.sin(2 * x[:, 0]) + x[:, 0] * x[:, 1]


def main() -> int:
    start = np.random.default_rng(1).normal(size=4 * UNITS)
    lsoda = functools.partial(odeint, descent, start, [0, T_END], data(1), mxstep=10**6)
    truth = lsoda(rtol=3e-14, atol=3e-14)[-1]
    models = [
        fl.Perceptron(data=data(repeats), units=UNITS, activation="softplus", bias=True)
        for repeats in (1, 10)
    ]

    def run(model: fl.Perceptron, **options: float) -> np.ndarray:
        return fl.integrate(model, "plain", start, T_END, **options).y

    def error(y: np.ndarray) -> float:
        return np.linalg.norm(y[-1] - truth) / np.linalg.norm(truth)

    settings = [
        Setting("flowlab", x, functools.partial(run, models[0], rtol=x), error) for x in tolerances(3, 8)
    ]
    settings += [
        Setting("LSODA", x, functools.partial(lsoda, rtol=x, atol=x), error) for x in tolerances(6, 13)
    ]
    results, is_met = measure(settings), True
    for goal, target in ((1e-6, 1), (1e-10, 3)):
        ours, peer = (best.seconds if best else np.inf for best in fastest(results, goal).values())
        print(f"to {goal:g}: flowlab {ours * 1e3:.0f} ms, LSODA {peer * 1e3:.0f} ms:", end=" ")
        print(f"{peer / ours:.2f}× (target {target})")
        is_met &= peer >= target * ours
    few, many = best_times(*(functools.partial(run, model, rtol=1e-6) for model in models))
    print(f"ten times the samples cost {many / few:.1f}× (target 12)")
    print(f"the default call, with its check, takes {best_times(lambda: run(models[0]))[0]:.2f} s")
    return int(not (is_met and many <= 12 * few))


if __name__ == "__main__":
    raise SystemExit(main())
