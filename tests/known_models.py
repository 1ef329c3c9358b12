"""Seeded models of users, with narrow features and kinks, whose flows have closed forms.

Each family gives a model, a flow, an end time, and the final weight as a function of the first.
"""

import warnings

import mpmath
import numpy as np
from known_equations import SHAPES, pick, short

import flowlab as fl


def descending(rng, loss, metric):
    """One of the flows that descend in this metric."""
    if (flow := pick(rng, ["natural", "pinv", "metric"])) == "metric":
        return fl.Model(loss), fl.MetricFlow(metric)
    return fl.Model(loss, metric), flow


def in_unit_metric(rng, loss):
    return (fl.Model(loss), "plain") if rng.random() < 0.5 else descending(rng, loss, lambda w: [[1]])


def narrow(rng):
    return short(rng.uniform(2, 8)), short(10 ** rng.uniform(-5, -1.5))


def bump_in_the_metric(rng):
    (shape, integral), (c, width), a = pick(rng, SHAPES), narrow(rng), short(10 ** rng.uniform(-4, -0.5))

    def final(start):
        def time_left(x):
            return 12 - (x - start) - a * (integral((x - c) / width) - integral((start - c) / width))

        return mpmath.findroot(time_left, start + 12)

    return (
        *descending(rng, lambda w: -w[0], lambda w: [[1 + a / width * shape((w[0] - c) / width)]]),
        12,
        final,
    )


def well(rng):
    (c, width), depth = narrow(rng), short(10 ** rng.uniform(0.5, 2))
    floor = c + width * mpmath.findroot(lambda x: 2 * depth * x * mpmath.exp(-x * x) - 1, 0)

    def loss(w):
        return -w[0] - depth * width * np.exp(-(((w[0] - c) / width) ** 2))

    return *in_unit_metric(rng, loss), 12, lambda start: floor


def lasso(rng):
    rate, centre, weight, T = map(short, rng.uniform([0.3, -2, 0.1, 0.2], [3, 2, 3, 5]))
    size = pick(
        rng, [abs, lambda x: np.maximum(x, -x), lambda x: np.where(x > 0, x, -x), lambda x: x * np.sign(x)]
    )

    def final(start):
        above, below = centre - weight / rate, min(centre + weight / rate, 0)
        if above >= 0 or (reached := mpmath.log(1 - start / above) / rate) >= T:
            return above + (start - above) * mpmath.exp(-rate * T)
        return below * -mpmath.expm1(-rate * (T - reached))

    return *in_unit_metric(rng, lambda w: rate * (w[0] - centre) ** 2 / 2 + weight * size(w[0])), T, final


def steep_stretch(rng):
    (c, width), extra = narrow(rng), short(10 ** rng.uniform(-1, 2))
    loss = pick(
        rng,
        [
            lambda w: -w[0] - extra * np.clip(w[0], c, c + width),
            lambda w: -w[0] - extra * np.interp(w[0], [c, c + width], [0, width]),
        ],
    )
    return *in_unit_metric(rng, loss), 12, lambda start: start + 12 + width * extra / (1 + extra)


def window_of_a_schedule(rng):
    (c, width), low, high = narrow(rng), short(rng.uniform(0, 1)), short(10 ** rng.uniform(1, 8))
    flow = fl.Natural(damping=lambda t: np.where(abs(t - c) < width, low, high))
    exponent = 2 * width / (1 + low) + (12 - 2 * width) / (1 + high)
    return (
        fl.Model(lambda w: w[0] ** 2 / 2, lambda w: [[1]]),
        flow,
        12,
        lambda start: start * mpmath.exp(-exponent),
    )


def regression(rng):
    """Gauss and Newton's flow takes exp(w) to its best value as exp(−t)."""
    x, y = (np.round(rng.uniform(0.5, 2, 12), 2) for _ in range(2))
    exact_x, exact_y, T = np.array([*map(short, x)]), np.array([*map(short, y)]), short(rng.uniform(0.1, 9))
    best = exact_x @ exact_y / (exact_x @ exact_x)
    if rng.random() < 0.5:
        model = fl.Model(output=lambda w, x: np.exp(w[0]) * x, data=(x, y))
    else:
        model = fl.Model(residuals=lambda w: np.exp(w[0]) * x - y)
    return model, "natural", T, lambda start: mpmath.log(best + (mpmath.exp(start) - best) * mpmath.exp(-T))


FAMILIES = [bump_in_the_metric, well, lasso, steep_stretch, window_of_a_schedule, regression]


def attempt(seed, count=None):
    """The family's name, and the error as a part of what the digits allow, or the reason for a refusal.

    With a `count`, so many starts make a sweep.
    """
    rng, family = np.random.default_rng([seed, count or 0]), FAMILIES[seed % len(FAMILIES)]
    with mpmath.workdps(60):
        model, flow, T, final = family(rng)
        starts = np.round(rng.uniform(0.1, 1, (count or 1, 1)), 3)
        right = [final(short(start)) for (start,) in starts]
    digits = int(rng.choice([4, 6, 8, 10, 10, 10, 12, *[20] * (count is None)]))
    with warnings.catch_warnings(action="ignore"):
        if count:
            sweep = fl.sweep(model, flow, starts, T, digits=digits, workers=1)
            found, refusal = (
                sweep.final()[:, 0],
                set(sweep.counts) != {"reached"} and f"{sweep.counts} {sweep.failures}",
            )
        else:
            try:
                run = fl.integrate(model, flow, starts[0], T, digits=digits)
            except (fl.AccuracyError, fl.InputError) as error:
                return family.__name__, str(error)
            found, refusal = run.exact.y[-1], run.end.reason != "reached" and run.end.message
    with mpmath.workdps(60):
        errors = [abs(a - b) / max(abs(b), 1) for a, b in zip(found, right, strict=True)]
    return family.__name__, refusal or float(max(errors)) * 10.0**digits
