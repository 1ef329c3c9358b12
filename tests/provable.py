"""Seeded smooth problems whose answers are known in closed form, for proofs to be held against.

The answers are computed in balls of 600 bits, by formulas that share nothing with flowlab.
"""

import mpmath
import numpy as np
from flint import arb, ctx
from scipy import special

import flowlab as fl


def short(x):
    return float(f"{x:.3g}")


def exact(*numbers):
    return [arb(repr(x)) for x in numbers]


# Each gives f, y0, the end time, the solution, and an event with its first zero or None.


def logistic(rng):
    r, y0, T = short(rng.uniform(0.3, 4)), short(10 ** rng.uniform(-6, -0.5)), short(rng.uniform(1, 30))
    R, Y = exact(r, y0)
    event = lambda t, y: y[0] - 0.5, (1 / Y - 1).log() / R
    return lambda t, y: r * y * (1 - y), [y0], T, lambda t: [1 / (1 + (1 / Y - 1) * (-R * t).exp())], event


def spiral(rng):
    a, w, T = short(rng.uniform(-1, 0.5)), short(rng.uniform(0.5, 8)), short(rng.uniform(-4, 6))
    A, W = exact(a, w)
    solution = lambda t: [(A * t).exp() * (W * t).cos(), (A * t).exp() * (W * t).sin()]  # noqa: E731
    event = lambda t, y: y[1], arb.pi() / W * (1 if T > 0 else -1)
    return lambda t, y: [a * y[0] - w * y[1], w * y[0] + a * y[1]], [1, 0], T, solution, event


def prothero_robinson(rng):
    k, y0, T = short(10 ** rng.uniform(0, 7)), short(rng.uniform(-2, 2)), short(rng.uniform(0.5, 4))
    K, Y = exact(k, y0)
    return (
        lambda t, y: -k * (y - np.sin(t)) + np.cos(t),
        [y0],
        T,
        lambda t: [t.sin() + Y * (-K * t).exp()],
        None,
    )


def stiff_and_skewed(rng):
    k, c, T = short(10 ** rng.uniform(1, 6)), short(10 ** rng.uniform(-1, 4)), short(rng.uniform(0.5, 10))
    K, C = exact(k, c)

    def solution(t):
        return [(-t).exp() + C * ((-t).exp() - (-K * t).exp()) / (K - 1), (-K * t).exp()]

    return lambda t, y: [-y[0] + c * y[1], -k * y[1]], [1, 1], T, solution, None


def near_blow_up(rng):
    T = 1 - short(10 ** rng.uniform(-6, -0.5))
    return lambda t, y: y * y, [1], T, lambda t: [1 / (1 - t)], (lambda t, y: y[0] - 1000, arb("0.999"))


def pulse(rng):
    c, w = short(rng.uniform(0.2, 0.8)), short(10 ** rng.uniform(-3, -1))
    C, W = exact(c, w)
    solution = lambda t: [1 + W * arb.pi().sqrt() / 2 * (((t - C) / W).erf() + (C / W).erf())]  # noqa: E731
    return lambda t, y: [np.exp(-(((t - c) / w) ** 2))], [1], 1, solution, None


def functions(rng):
    """The solution is an elementary g(t), and the field holds both g and g′."""
    g, slope, truth = [
        (np.tanh, lambda t: 1 / np.cosh(t) ** 2, arb.tanh),
        (np.arctan, lambda t: 1 / (1 + t * t), arb.atan),
        (np.log1p, lambda t: 1 / (1 + t), arb.log1p),
        (np.arcsinh, lambda t: 1 / np.hypot(1, t), arb.asinh),
        (np.expm1, np.exp, arb.expm1),
        (special.erf, lambda t: 2 * np.exp(-t * t) / np.sqrt(0 * t + mpmath.pi), arb.erf),
        (
            lambda t: np.logaddexp(t, 0) - np.log(2 + 0 * t),
            special.expit,
            lambda t: ((1 + t.exp()) / 2).log(),
        ),
        (lambda t: (1 + t) ** 1.3 - 1, lambda t: 1.3 * (1 + t) ** 0.3, lambda t: (1 + t) ** arb("1.3") - 1),
    ][rng.integers(8)]
    k, T = short(rng.uniform(-3, 1)), short(rng.choice([rng.uniform(0.5, 5), rng.uniform(-0.9, -0.2)]))
    return lambda t, y: slope(t) + k * np.sin(y - g(t)), [0], T, lambda t: [truth(t)], None


FAMILIES = [logistic, spiral, prothero_robinson, stiff_and_skewed, near_blow_up, pulse, functions, functions]


def attempt(seed):
    """The family's name, and "contains", "MISSES" or why it was not proved. Half of the runs are rough."""
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    with ctx.workprec(600):
        f, y0, T, solution, event = family(rng)
    options = {"rtol": 10.0 ** -rng.integers(1, 6)} if rng.random() < 0.5 else {}
    run = fl.solve(f, (0, T), y0, events=[fl.Event(event[0], stop=False)] if event else [], **options)
    try:
        proof = run.prove()
    except fl.AccuracyError as error:
        return family.__name__, str(error)
    times = [0, T, *(short(T * x) for x in rng.uniform(0, 0.99, 6)), short(T * 1e-6)]
    with ctx.workprec(600):
        pairs = [pair for t in times for pair in zip(proof.at(t), solution(*exact(t)), strict=True)]
        fires = event is not None and bool(abs(event[1]) < abs(exact(T)[0]))
        pairs += [(proof.events[0].t, event[1])] if fires and proof.events else []
        is_right = fires == bool(proof.events) and all(ball.contains(true) for ball, true in pairs)
    return (
        family.__name__,
        "contains" if is_right and proof.digits >= 15 else "MISSES" if not is_right else "too wide",
    )
