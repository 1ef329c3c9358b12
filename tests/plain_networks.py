"""Networks on samples in plain NumPy, with derivatives by the complex step. Nothing here uses flowlab."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import erf

ACTIVATIONS = {
    "erf": lambda a: erf(a / np.sqrt(2)),
    "tanh": np.tanh,
    "logistic": lambda a: 1 / (1 + np.exp(-a)),
    "softplus": lambda a: np.log(1 + np.exp(a)),
    "gelu": lambda a: a * (1 + erf(a / np.sqrt(2))) / 2,
    "silu": lambda a: a / (1 + np.exp(-a)),
    "relu": lambda a: a * (a.real > 0),
}


class PlainNetwork:
    """`shares` weigh the samples, so that they may be the nodes of a quadrature."""

    def __init__(self, x, y, units, activation, bias=False, output_bias=False, weight_decay=0, shares=None):
        x = np.reshape(x, (len(x), -1))
        self.x = np.c_[x, np.ones(len(x))] if bias else x
        self.y, self.units, self.output_bias, self.decay = y, units, output_bias, weight_decay
        self.phi = ACTIVATIONS.get(activation, activation)
        self.shares = np.full(len(x), 1 / len(x)) if shares is None else shares

    @classmethod
    def of_teacher(cls, teacher, units, activation, bias=False, nodes=161, **options):
        v, w = np.array([v for v, _ in teacher]), np.array([np.atleast_1d(w) for _, w in teacher])
        axes = np.meshgrid(*[np.linspace(-9, 9, nodes)] * (w.shape[1] - bias))
        x = np.stack([axis.ravel() for axis in axes], axis=1)
        density = np.exp(-(x * x).sum(axis=1) / 2)
        network = cls(x, 0, units, activation, bias, shares=density / density.sum(), **options)
        network.y = network.phi(network.x @ w.T) @ v
        return network

    def residuals(self, p):
        count = self.units * self.x.shape[1]
        w, v = p[:count].reshape(self.units, -1), p[count : count + self.units]
        return self.phi(self.x @ w.T) @ v + p[-1] * self.output_bias - self.y

    def jacobian(self, p):
        return np.array([self.residuals(p + 1e-30j * e).imag * 1e30 for e in np.eye(len(p))])

    def loss(self, p):
        return (self.shares @ self.residuals(p) ** 2 + self.decay * p @ p) / 2

    def gradient(self, p):
        return self.jacobian(p) @ (self.shares * self.residuals(p)) + self.decay * p

    def fisher(self, p):
        return (J := self.jacobian(p)) @ (self.shares * J).T

    def hessian(self, p):
        return np.array([self.gradient(p + e) - self.gradient(p - e) for e in 1e-5 * np.eye(len(p))]) / 2e-5


def last_state(f, y0, t_end):
    return solve_ivp(f, (0, t_end), y0, "DOP853", rtol=1e-12, atol=1e-13).y[:, -1]


def wavy(count, inputs=1):
    """Samples whose numbers are short decimals."""
    x = np.random.default_rng(count).normal(size=(count, inputs)).round(3)
    return x.squeeze(), (np.sin(2 * x[:, 0]) + x[:, -1] ** 2 / 3).round(3)
