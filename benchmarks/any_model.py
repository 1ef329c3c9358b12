"""Deep networks, cross-entropy and the natural flow of least norm, beside SciPy.

python benchmarks/any_model.py [deep residuals softmax natural large new]
"""

import functools
import itertools
import resource
import sys
import time

import numba
import numpy as np
from measuring import Setting, best_times, fastest, measure, tolerances
from scipy.integrate import odeint, solve_ivp

import flowlab as fl


def report(work: str, ratio: float, target: float, *seconds: float) -> bool:
    print(
        f"{work}: flowlab {seconds[0] * 1e3:.0f} ms, peer {seconds[1] * 1e3:.0f} ms: {ratio:.2f}× (target "
        f"{target})"
    )
    return ratio >= target


def split(w: np.ndarray, sizes: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    found, first = [], 0
    for a, b in itertools.pairwise(sizes):
        found.append((w[first : first + a * b].reshape(b, a), w[first + a * b : first + a * b + b]))
        first += a * b + b
    return found


def deep(as_residuals: bool = False) -> bool:
    """tanh 1-4-4-1 on 50 samples, to t = 100."""
    sizes, x = [1, 4, 4, 1], np.linspace(-2, 2, 50)[:, None]
    y = np.sin(2 * x)
    net = fl.Network(sizes, data=(x, y))
    start = net.random_start(0.5)

    def descent(_: float, w: np.ndarray) -> np.ndarray:
        (W1, b1), (W2, b2), (W3, b3) = split(w, sizes)
        h1 = np.tanh(x @ W1.T + b1)
        h2 = np.tanh(h1 @ W2.T + b2)
        d3 = (h2 @ W3.T + b3 - y) / len(x)
        d2 = d3 @ W3 * (1 - h2**2)
        d1 = d2 @ W2 * (1 - h1**2)
        return -np.concatenate(
            [part for d, h in ((d1, x), (d2, h1), (d3, h2)) for part in ((d.T @ h).ravel(), d.sum(0))]
        )

    def residuals(w: np.ndarray) -> np.ndarray:
        (W1, b1), (W2, b2), (W3, b3) = split(w, sizes)
        return (np.tanh(np.tanh(x @ W1.T + b1) @ W2.T + b2) @ W3.T + b3 - y) / np.sqrt(len(x))

    def ours() -> np.ndarray:
        return fl.integrate(fl.Model(residuals=residuals) if as_residuals else net, "plain", start, 100).y[-1]

    def peer() -> np.ndarray:
        return solve_ivp(descent, (0, 100), start, "LSODA", rtol=1e-12, atol=1e-12).y[:, -1]

    np.testing.assert_allclose(ours(), peer(), atol=1e-8)
    times = best_times(ours, peer)
    return report(
        f"1-4-4-1 as {'residuals' if as_residuals else 'Network'}",
        times[1] / times[0],
        0.1 if as_residuals else 2,
        *times,
    )


@numba.njit(fastmath=True)
def softmax_descent(w: np.ndarray, t: float, x: np.ndarray, hot: np.ndarray) -> np.ndarray:
    W1, W2, W3 = w[:32].reshape(8, 4), w[40:104].reshape(8, 8), w[112:136].reshape(3, 8)
    h1 = np.tanh(x @ W1.T + w[32:40])
    h2 = np.tanh(h1 @ W2.T + w[104:112])
    p = np.exp(h2 @ W3.T + w[136:])
    d3 = (p / p.sum(1).reshape(-1, 1) - hot) / len(x)
    d2 = d3 @ W3 * (1 - h2**2)
    d1 = d2 @ W2 * (1 - h1**2)
    return -np.concatenate(
        ((d1.T @ x).ravel(), d1.sum(0), (d2.T @ h1).ravel(), d2.sum(0), (d3.T @ h2).ravel(), d3.sum(0))
    )


def softmax() -> bool:
    """4-8-8-3 on three overlapping clouds of 50 points, to t = 1e4."""
    rng, labels = np.random.default_rng(0), np.repeat(range(3), 50)
    x = rng.normal(size=(3, 4))[labels] + 0.5 * rng.normal(size=(150, 4))
    net = fl.Network([4, 8, 8, 3], data=(x, labels), loss="cross_entropy")
    start = net.random_start()
    lsoda = functools.partial(odeint, softmax_descent, start, [0, 1e4], (x, np.eye(3)[labels]), mxstep=10**6)
    truth = fl.integrate(net, "plain", start, 1e4, digits=13).y[-1]

    def error(y: np.ndarray) -> float:
        return np.linalg.norm(y[-1] - truth) / np.linalg.norm(truth)

    def run(rtol: float) -> np.ndarray:
        return fl.integrate(net, "plain", start, 1e4, rtol=rtol).y

    settings = [Setting("flowlab", tol, functools.partial(run, tol), error) for tol in tolerances(4, 10)]
    settings += [
        Setting("LSODA", tol, functools.partial(lsoda, rtol=tol, atol=tol), error)
        for tol in tolerances(10, 13.5)
    ]
    ours, peer = (best.seconds if best else np.inf for best in fastest(measure(settings), 1e-10).values())
    return report("4-8-8-3 with cross-entropy, to 1e-10", peer / ours, 3, ours, peer)


def natural() -> bool:
    """Three linear layers of width 3 on 20 samples, to t = 5."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 3))
    y = x @ np.diag([3, 1.5, 0.5]) + 0.1 * rng.normal(size=(20, 3))
    net, start = fl.Network([3] * 4, "linear", bias=False, data=(x, y)), np.tile(np.eye(3).ravel(), 3)
    start = start / 2 + net.random_start(0.1)
    metric, pull = np.kron(np.eye(3), x.T @ x / len(x)), y.T @ x / len(x)

    def velocity(_: float, w: np.ndarray) -> np.ndarray:
        A, B, C = w.reshape(3, 3, 3)
        J = np.hstack([np.kron(C @ B, np.eye(3)), np.kron(C, A.T), np.kron(np.eye(3), (B @ A).T)])
        gradient = J.T @ (metric @ (C @ B @ A).ravel() - pull.ravel())
        return -np.linalg.pinv(J.T @ metric @ J, 1e-12) @ gradient

    def ours() -> np.ndarray:
        return fl.integrate(net, "natural", start, 5).y[-1]

    def peer() -> np.ndarray:
        return solve_ivp(velocity, (0, 5), start, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]

    np.testing.assert_allclose(ours(), peer(), atol=1e-9)
    times = best_times(ours, peer)
    return report("the natural flow of 27 weights", times[1] / times[0], 1, *times)


def large() -> bool:
    """10-26-26-1, which has 1,015 weights. Repeating the samples leaves the flow as it is."""
    x = np.random.default_rng(0).normal(size=(100, 10))
    seconds = []
    for repeats in (1, 1, 10):
        inputs = np.tile(x, (repeats, 1))
        net, began = (
            fl.Network([10, 26, 26, 1], data=(inputs, np.sin(inputs[:, 0]) * inputs[:, 1])),
            time.perf_counter(),
        )
        fl.integrate(net, "plain", net.random_start(), 100)
        seconds.append(time.perf_counter() - began)
    gibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"1,015 weights on 1,000 samples: {seconds[2]:.1f} s in {gibibytes:.2f} GiB (target 2)")
    print(f"that is {seconds[2] / seconds[1]:.1f} times as long as on 100 samples (target 12)")
    return gibibytes < 2 and seconds[2] <= 12 * seconds[1]


def new() -> bool:
    """Until a network of sizes that nothing has been compiled for has taken its first steps."""
    rng, seconds = np.random.default_rng(), []
    for _ in range(3):
        sizes, x = [5, *rng.integers(6, 12, 2), 3], rng.normal(size=(150, 5))
        began = time.perf_counter()
        net = fl.Network(sizes, data=(x, np.arange(150) % 3), loss="cross_entropy")
        fl.integrate(net, "plain", net.random_start(), 1)
        seconds.append(time.perf_counter() - began)
    print(f"a new network of about 150 weights: {sorted(seconds)[1]:.1f} s (target 3)")
    return sorted(seconds)[1] <= 3


WORKS = {
    "deep": deep,
    "residuals": lambda: deep(True),
    "softmax": softmax,
    "natural": natural,
    "new": new,
    "large": large,
}

if __name__ == "__main__":
    raise SystemExit(int(not all([WORKS[name]() for name in sys.argv[1:] or WORKS])))  # noqa: C419
