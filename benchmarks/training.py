"""Steps a second of on-line learning, on one core. Exits with 1 unless SGD makes 100 times those of NumPy."""

import sys
import time

import numpy as np
from scipy.special import erf

import flowlab as fl

GAIN, TARGET, REPEATS = 1e-3, 100, 5


def numpy_loop(model: fl.Perceptron, start: np.ndarray, steps: int) -> None:
    """SGD as one would write it by hand, with the examples drawn beforehand."""
    teacher_v, teacher_w = (np.array(part, dtype=float) for part in zip(*model.teacher, strict=True))
    teacher_w = teacher_w.reshape(len(teacher_v), -1)
    w, v = start[: -model.units].reshape(model.units, -1).copy(), start[-model.units :].copy()
    root_half, height = np.sqrt(0.5), np.sqrt(2 / np.pi)
    for x in np.random.default_rng(0).standard_normal((steps, model.inputs)):
        a = w @ x
        hidden = erf(a * root_half)
        step = GAIN * (v @ hidden - teacher_v @ erf(teacher_w @ x * root_half))
        w -= np.outer(step * height * v * np.exp(-0.5 * a * a), x)
        v -= step * hidden


def compiled_loop(model: fl.Perceptron, start: np.ndarray, steps: int, rule: str = "sgd") -> None:
    run = fl.train(model, rule, start, gain=GAIN, steps=steps, damping=0 if rule == "sgd" else 0.01)
    assert run.end.reason == "reached"


def speed(loop, model: fl.Perceptron, start: np.ndarray, steps: int, *options: str) -> float:
    """The best of some runs, by CPU time."""
    seconds = []
    for _ in range(REPEATS):
        started = time.process_time()
        loop(model, start, steps, *options)
        seconds.append(time.process_time() - started)
    return steps / min(seconds)


def main() -> int:
    rng = np.random.default_rng(0)
    models = [fl.Perceptron("pos")] + [
        fl.Perceptron([(1, w) for w in np.eye(units, inputs)], units=units)
        for units, inputs in [(2, 2), (8, 16)]
    ]
    print("units  inputs      NumPy         sgd  ratio     natural    adaptive")
    ratios = []
    for model in models:
        start = rng.uniform(0.5, 1.5, len(model.coordinates)) / np.sqrt(model.inputs)
        peer, ours = (
            speed(numpy_loop, model, start, 40_000),
            speed(compiled_loop, model, start, 2 * 10**7 // len(start)),
        )
        natural, adaptive = (
            speed(compiled_loop, model, start, 2 * 10**7 // len(start) ** 2, rule)
            for rule in ("natural", "adaptive")
        )
        ratios.append(ours / peer)
        size = f"{model.units:5} {model.inputs:7}"
        print(f"{size} {peer:10,.0f} {ours:11,.0f} {ratios[-1]:6.0f} {natural:11,.0f} {adaptive:11,.0f}")
    return int(ratios[0] < TARGET)


if __name__ == "__main__":
    sys.exit(main())
