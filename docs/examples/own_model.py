"""Fit a Gaussian's mean and deviation by the natural gradient, with a loss and a metric of your own."""

import numpy as np

import flowlab as fl

MEAN, DEVIATION = 2, 0.5


def loss(weights: np.ndarray) -> float:
    """The mean negative log likelihood. flowlab differentiates it."""
    mu, sigma = weights
    return np.log(sigma) + (DEVIATION**2 + (mu - MEAN) ** 2) / (2 * sigma**2)


def fisher(weights: np.ndarray) -> np.ndarray:
    return np.diag([1, 2]) / weights[1] ** 2


model = fl.Model(loss, fisher, coordinates=["mu", "sigma"], name="Gaussian")
run = fl.integrate(model, "natural", [0, 1], t_end=5, digits=12)
run.save("gaussian.h5")

# In an exponential family the natural flow takes the moments straight to their targets, as exp(−t).
t = np.linspace(0, 5, 11)
mu, sigma = run.at(t).T
first, target = np.array([0, 1]), np.array([MEAN, MEAN**2 + DEVIATION**2])
predicted = target + np.outer(np.exp(-t), first - target)
error = abs(np.column_stack([mu, mu**2 + sigma**2]) - predicted).max()
print(f"mu = {mu[-1]:.6f} and sigma = {sigma[-1]:.6f}; the moments are within {error:.0e} of the closed form")
