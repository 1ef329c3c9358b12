"""Amari's adaptive gain on the linear model y = ξx + noise."""

import warnings

import numpy as np

import flowlab as fl
from flowlab.explore.views.drawing import BLUE, GREEN, GREY, ORANGE, View, axes, curve, dashed, points, warn

FIRST_GAIN, STEPS, LEARNERS = 0.02, 10_000, 40
# Its Fisher information is 1, so the plain step is the natural one.
LINEAR_UNIT = fl.Perceptron([(1, 1)], fixed_outputs=[1], activation=lambda a: a)


def averaged(t: float, y: np.ndarray, alpha: float, level: float) -> list[float]:
    """Amari's (12.97) and (12.98), with the terms that noise adds. `level` is σ²/2."""
    error, gain = y
    return [gain * (gain * level - 2 * error), alpha * gain * (error + level - gain)]


def adaptive_gain(alpha: float, noise: float) -> View:
    start, level, rule = [1.3], noise**2 / 2, fl.AdaptiveGain(FIRST_GAIN, alpha=alpha, beta=1)
    with warnings.catch_warnings():
        # The warning below takes the place of one with advice for Python.
        warnings.filterwarnings("ignore", r"Of \d+ chains", fl.FlowWarning)
        rows = np.geomspace(1, STEPS, 25)
        run = fl.train(
            LINEAR_UNIT, "sgd", start, gain=rule, steps=STEPS, noise=noise, chains=LEARNERS, rows=rows
        )
    # After a burst the gain can fall to nothing, and leave the weight far away.
    kept = (run.end.reason == "reached") & (run.gain[-1] > 1e-9)
    if kept.sum() < LEARNERS / 2:
        raise fl.InputError(
            f"No: {np.sum(~kept)} of {LEARNERS} learners diverged. Lower the rate α or the noise σ."
        )
    if not kept.all():
        warn(
            f"{np.sum(~kept)} of {LEARNERS} learners diverged, and are left out of the means. A run of large "
            "errors raises the gain, which can raise the errors further. A lower α or σ avoids that."
        )
    gain, error = (table[1:, kept].mean(axis=1) for table in (run.gain, run.loss))
    t = np.geomspace(1, STEPS, 150)
    first = [LINEAR_UNIT.loss(start), FIRST_GAIN]
    theory = fl.solve(averaged, (0, STEPS), first, args=(alpha, level), digits=6).at(t)

    gains = axes("The gain", "examples t", "gain η", log="xy")
    errors = axes("The error", "examples t", "error e", log="xy")
    for plot, sampled, exact in ((gains, gain, theory[:, 1]), (errors, error, theory[:, 0])):
        curve(plot, "averaged equations", t, exact, ORANGE)
        points(plot, f"mean of {kept.sum()} learners", run.step[1:], sampled, BLUE)
    constant, late = max(1 / 2, 1 / alpha), np.array([30, STEPS])
    dashed(gains, f"limit without noise: {constant:.3g}/t", late, constant / late, GREY)
    if noise:
        dashed(gains, "level set by the noise: σ²/2", [1, STEPS], level, GREEN)

    found = f"after {STEPS:,} examples the gain is {gain[-1]:.3g}"
    if not noise:
        verdict = f"Yes: {found}, or {gain[-1] * STEPS:.2f}/t. In the limit it is {constant:.3g}/t."
    elif level < theory[-1, 1] / 2:
        verdict = (
            f"So far, nearly: {found}, or {gain[-1] * STEPS:.2f}/t, and is still falling. Later the noise "
            f"will stop it at σ²/2 = {level:.3g}."
        )
    elif level < theory[-1, 1] / 1.2:
        verdict = (
            f"No longer: {found}, and is levelling off towards σ²/2 = {level:.3g}, because of the noise."
        )
    else:
        verdict = f"No: {found}, since the noise holds it near σ²/2 = {level:.3g}."
    return View([f"{verdict} The averaged equations give {theory[-1, 1]:.3g}."], [gains, errors])
