"""What a close cluster costs, how long the natural flow's ends take, and whether their digits hold.

python benchmarks/clusters.py [times | random COUNT]
"""

import sys
import warnings

import mpmath
import numpy as np
from measuring import best_times

import flowlab as fl

OFFSETS, SHARES = np.array([-1, 0.2, 1]), [0.3, 0.45, 0.25]


def times() -> None:
    for teacher in ("in", "pos"):
        model = fl.Perceptron(teacher, units=3, activation="tanh")
        starts = [model.near_cluster(u * OFFSETS, SHARES) for u in (1e-2, 1e-12)]
        wide, close = best_times(*(lambda m=model, s=s: fl.integrate(m, "natural", s, 2) for s in starts))
        print(f"three tanh units on {teacher}: {wide:.3g} s from 1e-2, {close / wide:.1f}× from 1e-12")
    for teacher, z in (("neg", 1.5), ("pos", 1.5), ("neg", 0.3)):
        model = fl.Perceptron(teacher, activation="tanh")

        def run(model: fl.Perceptron = model, z: float = z) -> fl.Trajectory:
            return fl.integrate(model, "natural", model.near_overlap(1e-2, z), 10)

        print(f"the tanh pair on {teacher} from z = {z}: {run().end.reason} in {best_times(run)[0]:.3g} s")


def problem(seed: int) -> tuple[fl.Model, str, np.ndarray, float]:
    """Three units on data, of which two or three start close together."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=12).round(2)
    gaps = 10.0 ** rng.uniform(-8, 0.5, 2) * rng.choice([-1, 1], 2)
    w = rng.uniform(0.5, 1.5) + np.append(0, gaps)
    flow, t_end = ("natural", 3) if seed % 3 else ("plain", 1e4)
    if seed % 2:
        return fl.Mixture(data=1.5 * x, components=3), flow, np.append(w, rng.uniform(0.1, 0.45, 2)), t_end
    model = fl.Perceptron(data=(x, np.sin(2 * x) + x * x / 5), units=3, activation="tanh")
    return model, flow, np.append(w * rng.choice([-1, 1], 3), rng.normal(size=3)), t_end


def error_of(seed: int) -> float:
    """Of a default run, against one with 18 digits: in the time of the end, and in the state halfway."""
    run = fl.integrate(*problem(seed), through=True)
    finer = run.refine(18)
    if run.end.reason != finer.end.reason:
        return np.inf
    with mpmath.workdps(60):
        found, expected = (each.exact.at(run.t[-1] / 2) for each in (run, finer))
        state = np.array(abs(found - expected) / np.maximum(abs(expected), 1), float)
        return float(np.nanmax([float(abs(run.exact.end.t / finer.exact.end.t - 1)), *state]))


def random(count: int) -> bool:
    errors, refused = [], 0
    for seed in range(count):
        try:
            errors.append(error_of(seed) * 1e10)
        except fl.AccuracyError:
            refused += 1
    wrong = sum(error > 1 for error in errors)
    print(f"{count} problems: {wrong} wrong, {refused} refused, worst error {max(errors):.2g} of the promise")
    return not wrong


if __name__ == "__main__":
    warnings.simplefilter("ignore", fl.FlowWarning)
    if sys.argv[1:2] == ["random"]:
        sys.exit(not random(int(sys.argv[2])))
    times()
