"""Seeded problems with answers in closed form, in which a tiny disturbance grows to size 1.

A family gives an equation x′ = g(τ, x) for 0 ≤ τ ≤ 1, and its solution. `attempt` stretches the time, and may
turn the state by a random rotation and move it off the origin. All numbers are short decimals, except the
start, which has as many digits as the solution.
"""

import warnings
from dataclasses import dataclass

import mpmath
import numpy as np
from known_equations import short
from mpmath import mpf

import flowlab as fl

DIGITS = 120


@dataclass
class Family:
    g: object
    solution: object


def smallness(rng):
    """ln(1/ε), for a distance ε from 1e-30 to 1e-5."""
    return rng.uniform(5, 30) * np.log(10)


def rates(rng, mean):
    """One to three, which are all equal half of the time."""
    count, spread = rng.integers(1, 4), rng.choice([0, 0.2])
    return [short(mean * (1 + spread * rng.uniform(-1, 1))) for _ in range(count)]


def sizes(rng, count, size=1):
    return [short(size * rng.uniform(0.3, 1) * rng.choice([-1, 1])) for _ in range(count)]


def saturating(x0, rate, t):
    """The solution of x′ = rate · x (1 − x²)."""
    return x0 / mpmath.sqrt(x0**2 + (1 - x0**2) * mpmath.exp(-2 * rate * t))


def turning(radii, speed, t):
    return [r * part(speed * t) for r in radii for part in (mpmath.cos, mpmath.sin)]


def spiral(x, growths, speed):
    pairs = zip(x[::2], x[1::2], growths, strict=True)
    return [rate for a, b, k in pairs for rate in (k * a - speed * b, k * b + speed * a)]


def saddle(rng):
    depth = smallness(rng)
    ks = rates(rng, depth * rng.choice([rng.uniform(0.7, 1.3), 10 ** rng.uniform(0, 4)]))
    x0 = sizes(rng, len(ks), np.exp(-depth))
    return Family(
        lambda t, x: [k * own * (1 - own**2) for k, own in zip(ks, x, strict=True)],
        lambda t: [saturating(own, k, t) for own, k in zip(x0, ks, strict=True)],
    )


def focus(rng):
    depth = smallness(rng)
    ks, speed = rates(rng, depth * rng.uniform(0.7, 1.5))[:2], short(depth * 10 ** rng.uniform(-0.5, 1))
    x0 = sizes(rng, len(ks), np.exp(-depth))
    return Family(
        lambda t, x: spiral(x, np.array(ks) * (1 - x[::2] ** 2 - x[1::2] ** 2), speed),
        lambda t: turning([saturating(own, k, t) for own, k in zip(x0, ks, strict=True)], speed, t),
    )


def delayed_pitchfork(rng):
    ks = rates(rng, 4 * smallness(rng))
    x0 = sizes(rng, len(ks))
    return Family(
        lambda t, x: np.array(ks) * (2 * t - 1) * x,
        lambda t: [own * mpmath.exp(k * t * (t - 1)) for own, k in zip(x0, ks, strict=True)],
    )


def delayed_hopf(rng):
    depth = smallness(rng)
    ks, speed = rates(rng, 4 * depth)[:2], short(depth * 10 ** rng.uniform(0, 1.3))
    x0 = sizes(rng, len(ks))
    return Family(
        lambda t, x: spiral(x, np.array(ks) * (2 * t - 1), speed),
        lambda t: turning(
            [own * mpmath.exp(k * t * (t - 1)) for own, k in zip(x0, ks, strict=True)], speed, t
        ),
    )


def decay_and_regrowth(rng):
    """The rate turns within a time of 1/`steepness`."""
    ks, steepness = rates(rng, 2 * smallness(rng)), short(10 ** rng.uniform(1, 3))
    x0 = sizes(rng, len(ks))

    def solution(t):
        ratio = mpmath.cosh(steepness * (t - 0.5)) / mpmath.cosh(steepness / 2)
        return [own * ratio ** (k / steepness) for own, k in zip(x0, ks, strict=True)]

    return Family(lambda t, x: np.array(ks) * np.tanh(steepness * (t - 0.5)) * x, solution)


def non_normal(rng):
    """A Jordan block. Every eigenvalue is negative, and the start grows by the coupling alone."""
    depth, m, decay = smallness(rng), int(rng.integers(2, 7)), short(rng.uniform(0.5, 5))
    coupling, (last,) = short(np.exp(depth / (m - 1))), sizes(rng, 1, np.exp(-depth))
    return Family(
        lambda t, x: coupling * np.append(x[1:], 0) - decay * x,
        lambda t: [last * mpmath.exp(-decay * t) * (coupling * t) ** j / mpmath.fac(j) for j in range(m)][
            ::-1
        ],
    )


def with_stable_direction(rng, family):
    """A further variable approaches the saddle from afar, and may be stiff."""
    rate, (start,) = short(10 ** rng.uniform(0, 7)), sizes(rng, 1)
    return Family(
        lambda t, x: [*family.g(t, x[:-1]), rate * (1 - x[-1])],
        lambda t: [*family.solution(t), 1 + start * mpmath.exp(-rate * t)],
    )


def rotation(rng, n):
    """A function that turns a vector, or turns it back: two reflections, each exact."""
    normals = [np.array(sizes(rng, n)) for _ in range(2)]

    def turn(x, backwards=False):
        for v in normals[::-1] if backwards else normals:
            x = x - v * (2 * np.sum(v * x) / np.sum(v * v, initial=0 * x[0]))
        return x

    return turn


def equation(draw):
    def problem(rng, T):
        family = draw(rng)
        family = with_stable_direction(rng, family) if rng.random() < 0.5 else family
        n = len(family.solution(mpf(0)))
        turn = rotation(rng, n) if rng.random() < 0.5 else lambda x, backwards=False: x
        centre = np.array(sizes(rng, n, 3)) if rng.random() < 0.5 else 0

        def f(t, y):
            return turn(np.array(family.g(t / T, turn(y - centre, backwards=True)))) / T

        def solution(t):
            return turn(np.array(family.solution(t / T))) + centre

        y0 = solution(mpf(0))
        return solution, lambda digits: fl.solve(f, (0, T), y0, digits=digits), None

    problem.__name__ = draw.__name__
    return problem


def layer_strength(a0, target, layers, t):
    """The solution of a′ = aᴸ⁻¹ (target − aᴸ), by bisection on its partial fractions."""
    roots = [mpmath.root(target, layers, k) for k in range(layers)]

    def time_at(a):
        first = mpmath.log(a) if layers == 2 else a ** (2 - layers) / (2 - layers)
        return (first - sum(r ** (2 - layers) * mpmath.log(1 - a / r) for r in roots).real / layers) / target

    low, high, wanted = a0, roots[0].real, time_at(a0) + t
    for _ in range(120 if t else 0):
        middle = mpmath.sqrt(low * high)
        low, high = (middle, high) if time_at(middle) < wanted else (low, middle)
    return low


def deep_linear_network(rng, _):
    """Balanced layers that are aligned with the target keep to that (Saxe, McClelland and Ganguli, 2014).

    The mode with the larger target has the larger start. If the other were learnt first, the solution would
    wait on a saddle at which errors grow by up to exp(1e30).
    """
    layers, width = int(rng.integers(2, 5)), int(rng.integers(1, 3))
    depth = smallness(rng) / max(layers - 1, 1)
    targets = sorted(abs(x) for x in sizes(rng, width, 3))
    starts = sorted(abs(x) for x in sizes(rng, width, np.exp(-depth)))
    turns = [rotation(rng, width) if rng.random() < 0.5 else np.copy for _ in range(layers + 1)]
    centre = np.array(sizes(rng, layers * width**2)) if rng.random() < 0.3 else 0
    escape = depth if layers == 2 else starts[0] ** (2 - layers) / (layers - 2)
    T = short(escape / targets[0] * rng.choice([rng.uniform(0.7, 1.5), 10 ** rng.uniform(0, 3)]))

    def matrix(diagonal, left, right):
        return np.array([*map(right, np.array([*map(left, np.diag(diagonal))]).T)])

    target = matrix(targets, turns[-1], turns[0])

    def loss(w):
        product, *others = (w - centre).reshape(layers, width, width)
        for W in others:
            product = W @ product
        return np.sum((product - target) ** 2) / 2

    def solution(t):
        strengths = [layer_strength(a, s, layers, t) for a, s in zip(starts, targets, strict=True)]
        return np.ravel([matrix(strengths, turns[k + 1], turns[k]) for k in range(layers)]) + centre

    start = solution(0)
    floors = abs(start).astype(float)
    floors = np.where(floors > 0, floors, floors.max())
    model = fl.Model(loss=loss, coordinates=[f"w{k}" for k in range(len(start))])
    return (
        solution,
        lambda digits: fl.integrate(model, "plain", start, T, digits=digits),
        np.where(floors < 0.1, floors, 1),
    )


EQUATIONS = [*map(equation, (saddle, focus, delayed_pitchfork, delayed_hopf, decay_and_regrowth, non_normal))]
NETWORKS = [deep_linear_network]


def attempt(seed, families):
    """The family's name, and the error as a part of what the digits allow, or the reason for a refusal.

    It is the largest at the end and at three other steps.
    """
    rng, family = np.random.default_rng(seed), families[seed % len(families)]
    with mpmath.workdps(DIGITS), warnings.catch_warnings(action="ignore"):
        solution, compute, floors = family(rng, short(10 ** rng.uniform(-6, 12)))
        digits = int(rng.choice([4, 6, 8, 10, 10, 10, 12, 20]))
        try:
            run = compute(digits)
        except fl.AccuracyError as error:
            return family.__name__, str(error)
        if run.end.reason != "reached":
            return family.__name__, run.end.message
        worst = 0
        for k in (len(run.t) - 1, *rng.integers(len(run.t), size=3)):
            right, near = solution(run.exact.t[k]), run.y[max(k - 1, 0) : k + 2]
            least = 1e-30 * np.maximum(abs(run.y[: k + 1]).max(axis=0), 1e-30 * abs(run.y[0]).max())
            crossing = abs(near).max(axis=0) * (near.min(axis=0) * near.max(axis=0) <= 0)
            allowed = np.maximum(abs(right), np.maximum(least if floors is None else floors, crossing))
            worst = max(worst, *(abs(run.exact.y[k] - right) / allowed))
    return family.__name__, float(worst) * 10.0**digits
