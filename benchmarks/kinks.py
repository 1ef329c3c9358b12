"""A checked crossing of a kink, by two ReLU units on 200 points, beside a checked run that crosses none.

python benchmarks/kinks.py
"""

import numpy as np
from measuring import best_times

import flowlab as fl

START = [0.5, -0.4, 0.3, 0.6, 0.5, -0.5]


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    y = np.maximum(x @ [1, 0.5], 0) - np.maximum(x @ [-0.3, 1], 0) + 0.1 * rng.normal(size=200)
    relu, smooth = (fl.Perceptron(data=(x, y), activation=name) for name in ("relu", "softplus"))
    weights = fl.integrate(relu, "plain", START, 1).at(np.linspace(0, 1, 10_000))[:, :4]
    crossings = np.count_nonzero(np.diff(weights.reshape(-1, 2, 2) @ x.T > 0, axis=0))
    kinked, plain = best_times(*(lambda m=m: fl.integrate(m, "plain", START, 1).y for m in (relu, smooth)))
    print(f"{crossings} crossings take {kinked / crossings * 1e3:.1f} ms each.", end=" ")
    print(f"The run takes {kinked / plain:.0f} times as long as with softplus units")


if __name__ == "__main__":
    main()
