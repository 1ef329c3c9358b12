"""Write the sample trajectories.

The samples stand for files that users already have. Once a format is released, leave them as they are.
"""

import contextlib
from pathlib import Path

import numpy as np

import flowlab as fl
from flowlab.results.io import checkpoints

HERE = Path(__file__).parent


def oscillator(t, y):
    return [y[1], -y[0]]


class _Stop(checkpoints.Checkpoints):
    def keep(self, tolerance, path):
        super().keep(tolerance, path)
        if not tolerance.dither:
            raise KeyboardInterrupt


def networks() -> None:
    model = fl.Perceptron(data=HERE / "points.csv", activation="tanh", bias=True, output_bias=True)
    fl.integrate(model, fl.Momentum(0.5), [1, 0, -1, 0.5, 1, 1, 0], 1, rtol=1e-6).save(HERE / "data.h5")

    model = fl.Perceptron([(5, 0.5), (-12, 1), (9, 2)])
    fl.integrate(model, "plain", [1, 1.6, 3, -3], 1e7, rtol=1e-5).save(HERE / "channel.h5")


def sweeps() -> None:
    rates = np.array([0.5, 1, 2])
    half = fl.Event(lambda t, y, k: y[0] - 0.5, stop=False)
    many = fl.solve_many(lambda t, y, k: [-k * y[0]], (0, 1), [[[1]], [[2]]], args=(rates,), events=half)
    many.save(HERE / "sweep-2.h5")


def programs() -> None:
    model = fl.Model(output=lambda w, x: w[0] * x[0], data=([1, 2], [2, 4]), coordinates=["slope"])
    fl.integrate(model, "plain", [0], 1).save(HERE / "program-3.h5")

    network = fl.Network([4, 2, 3], data=HERE / "iris.csv", loss="cross_entropy")
    fl.integrate(network, "plain", network.random_start(), 1, rtol=1e-6).save(HERE / "network-3.h5")


def clusters() -> None:
    model = fl.Perceptron("neg", units=3, activation="tanh")
    start = model.near_cluster([-1e-2, 1e-3, 1e-2], [1.5, -0.8, 0.3])
    fl.integrate(model, "natural", start, 2e-10, digits=6, through=True).save(HERE / "pair-3.h5")
    mixture = fl.Mixture([(1, 0)])
    fl.integrate(mixture, "plain", [-1e-4, 2e-4, 0.4], 10, digits=6).save(HERE / "cluster-3.h5")


def main() -> None:
    networks()
    sweeps()
    programs()
    clusters()
    model = fl.Perceptron("pos")
    start, lower = model.near_overlap(u=1e-2, z=1.5), fl.loss_below(0.999972, of="start")
    run = fl.integrate(model, "natural", start, 1.7e-5, digits=16, through=True, events=lower)
    run.save(HERE / "flow.h5")

    wide = fl.Perceptron([(2, [1, 0, 0.5, 1]), (-1, [0, 0.5, 1, 0])])
    fl.integrate(wide, "plain", wide.near_overlap(u=[0.1, 0, 0, 0.2]), 1, rtol=1e-6).save(HERE / "span.h5")

    zero = fl.Event(lambda t, y: y[0], stop=False)
    fl.solve(oscillator, (0, 2), [1, 0], digits=35, events=zero).save(HERE / "equation.h5")

    bowl = fl.Model(lambda x: (x[0] ** 2 + 3 * x[1] ** 2) / 2, name="bowl")
    chart = fl.Chart("log", ["p", "q"], np.exp, np.log)
    fl.integrate(bowl, "plain", [1, 1], 1, chart=chart, rtol=1e-9).save(HERE / "own.h5")

    # A checked run that is interrupted in the finer of its two passes.
    (HERE / "checkpoint.h5").unlink(missing_ok=True)
    checkpoints.Checkpoints = _Stop
    with contextlib.suppress(KeyboardInterrupt):
        fl.solve(oscillator, (0, 200), [1, 0], digits=4, out=HERE / "checkpoint.h5")


if __name__ == "__main__":
    main()
