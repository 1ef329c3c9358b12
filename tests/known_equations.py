"""Seeded equations with answers in closed form, of the kinds that solvers step over.

Each family draws its numbers as short decimals and passes them as `args`, so that they mean the same to the
equation and to its answer.
"""

import struct
import warnings
from dataclasses import dataclass, field

import mpmath
import numpy as np
from mpmath import mpf

import flowlab as fl


@dataclass
class Case:
    f: object
    y0: list
    args: tuple
    # The first component at the end, and the times of the events.
    final: object
    times: list = field(default_factory=list)
    events: object = ()
    most_digits: int = 20


def short(x):
    return mpf(f"{float(x):.4g}")


def feature(rng, T, narrowest=-5):
    """A centre within the span, and a width."""
    return short(T * rng.uniform(0.1, 0.9)), short(T * 10 ** rng.uniform(narrowest, -1.3))


# A pulse, and its integral.
SHAPES = [
    (lambda x: np.exp(-x * x), lambda x: mpmath.sqrt(mpmath.pi) / 2 * mpmath.erf(x)),
    (lambda x: 1 / (1 + x * x), mpmath.atan),
    (lambda x: 1 - np.tanh(x) ** 2, mpmath.tanh),
    (lambda x: (1 + x * x) ** -1.5, lambda x: x / mpmath.sqrt(1 + x * x)),
    (lambda x: np.exp(-abs(x)), lambda x: mpmath.sign(x) * -mpmath.expm1(-abs(x))),
]
BOXES = [
    lambda t, a, b: 1 if a <= t < b else 0,
    lambda t, a, b: np.where((t >= a) & (t < b), 1, 0),
    lambda t, a, b: (t > a) * (t < b),
    lambda t, a, b: np.heaviside(t - a, 0.5) - np.heaviside(t - b, 0.5),
    lambda t, a, b: (np.sign(t - a) - np.sign(t - b)) / 2,
]
# A function with kinks, and its integral from 0.
KINKS = [
    (abs, lambda x: x * abs(x) / 2),
    (lambda x: max(x, 0), lambda x: max(x, 0) ** 2 / 2),
    (lambda x: np.maximum(x, 0), lambda x: max(x, 0) ** 2 / 2),
    (lambda x: np.clip(x, 0, 1), lambda x: (max(x, 0) ** 2 - max(x - 1, 0) ** 2) / 2),
    (
        lambda x: np.interp(x, [0, 1, 2], [0, 1, 0]),
        lambda x: sum(k * max(x - j, 0) ** 2 for j, k in enumerate((1, -2, 1))) / 2,
    ),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def pulse(rng, T):
    (shape, integral), (c, w), a = pick(rng, SHAPES), feature(rng, T), short(10 ** rng.uniform(-3, 1))
    final = 1 + a * (integral((T - c) / w) - integral(-c / w))
    return Case(lambda t, y, a, c, w: a / w * shape((t - c) / w), [1], (a, c, w), final)


def pulse_in_the_state(rng, T):
    (shape, integral), (c, w) = pick(rng, SHAPES), feature(rng, 1)
    final = 1 + integral((1 - c) / w) - integral(-c / w)
    return Case(lambda t, y, T, c, w: [shape((y[1] - c) / w) / (w * T), 1 / T], [1, 0], (T, c, w), final)


def untraced_pulse(rng, T):
    c, w = short(T * rng.uniform(0.1, 0.9)), short(T * rng.uniform(0.01, 0.03))

    def f(t, y, c, w):
        (x,) = struct.unpack("d", struct.pack("d", (t - c) / w))
        return np.cos(np.pi * np.clip(x, -0.5, 0.5)) ** 4 / w

    return Case(f, [1], (float(c), float(w)), 1 + mpf(3) / 8, most_digits=7)


def box(rng, T):
    shape, (c, w), k = pick(rng, BOXES), feature(rng, T), short(rng.uniform(0.1, 5) / T)
    final = mpmath.exp(-k * (T - c)) * mpmath.expm1(k * w) / (k * w)
    return Case(lambda t, y, c, w, k: shape(t, c, c + w) / w - k * y, [0], (c, w, k), final)


def doses(rng, T):
    period, k = short(T / rng.uniform(1.5, 6)), short(rng.uniform(0.1, 5) / T)
    w = short(period * 10 ** rng.uniform(-4, -0.5))
    starts = [j * period for j in range(int(T / period) + 1)]
    final = sum(mpmath.exp(-k * (T - t)) * mpmath.expm1(k * min(w, T - t)) / (k * w) for t in starts)
    return Case(
        lambda t, y, period, w, k: (1 / w if t % period < w else 0) - k * y, [0], (period, w, k), final
    )


def kink(rng, T):
    (shape, integral), (c, w) = pick(rng, KINKS), feature(rng, T, -3)
    final = 1 + integral((T - c) / w) - integral(-c / w)
    return Case(lambda t, y, c, w: shape((t - c) / w) / w, [1], (c, w), final)


def switch_in_the_state(rng, T):
    (c, w), speed = feature(rng, 1), short(10 ** rng.uniform(-2, 1))
    final = c + min(speed * (1 - c), w) + max(1 - c - w / speed, 0)
    return Case(
        lambda t, y, T, c, w, speed: (speed if c < y[0] < c + w else 1) / T, [0], (T, c, w, speed), final
    )


def friction(rng, T):
    """A block slides to rest, and sticks under a force that is weaker than the friction."""
    a, force = short(rng.uniform(3, 30)), short(rng.uniform(-1, 1))
    return Case(
        lambda t, y, T, a, force: [y[1] / T, (force - a * np.sign(y[1])) / T],
        [1, 1],
        (T, a, force),
        1 + 1 / (2 * (a - force)),
    )


def start_at_rest(rng, T):
    w, n = short(T * 10 ** rng.uniform(-8, -1)), int(rng.integers(1, 4))
    final = 1 + mpmath.gammainc(mpf(n + 1) / 2, 0, min((T / w) ** 2, 500)) / 2
    return Case(lambda t, y, w: (t / w) ** n * np.exp(-((t / w) ** 2)) / w, [1], (w,), final)


def narrow_event(rng, T):
    (c, w), kind = feature(rng, 1), rng.integers(3)
    half = [mpmath.sqrt(mpmath.log(2)), 1, mpmath.atanh(mpmath.sqrt(0.5))][kind]
    event = fl.Event(lambda t, y, T, c, w: SHAPES[kind][0]((y[0] - c) / w) - 0.5, stop=False)
    return Case(
        lambda t, y, T, c, w: 1 / T, [0], (T, c, w), 1, [T * (c - w * half), T * (c + w * half)], event
    )


def early_event(rng, T):
    w = short(T * 10 ** rng.uniform(-30, -1))
    return Case(lambda t, y, w: t / w**2, [0], (w,), mpf(0.5), [w], fl.Event(lambda t, y, w: y[0] - 0.5))


FAMILIES = [
    *(pulse, pulse_in_the_state, untraced_pulse, box, doses, kink),
    *(switch_in_the_state, friction, start_at_rest, narrow_event, early_event),
]


def attempt(seed):
    """The family's name, and the error as a part of what the digits allow, or the reason for a refusal."""
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    with mpmath.workdps(60):
        T = short(10 ** rng.uniform(-6, 12))
        case = family(rng, T)
    digits = min(int(rng.choice([4, 6, 8, 10, 10, 10, 12, 20])), case.most_digits)
    try:
        with warnings.catch_warnings(action="ignore"):
            run = fl.solve(case.f, (0, T), case.y0, args=case.args, events=case.events, digits=digits)
    except fl.AccuracyError as error:
        return family.__name__, str(error)
    if run.end.reason not in ("reached", "event"):
        return family.__name__, run.end.message
    found = [run.exact.end.point[0], *(event.t for event in run.exact.events)]
    if len(found) != 1 + len(case.times):
        return family.__name__, np.inf
    with mpmath.workdps(60):
        errors = [abs(a / b - 1) for a, b in zip(found, [case.final, *case.times], strict=True)]
    return family.__name__, float(max(errors)) * 10.0**digits
