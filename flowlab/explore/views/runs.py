"""Reading a run: times for smooth curves, its losses there, and its end and law of decay in words."""

from collections.abc import Callable

import numpy as np

import flowlab as fl

ENDS = {
    "reached": "the run reached its end time",
    "event": "an event stopped the run",
    "step_unit": "one unit became {limit}, as its input weight ran to infinity",
    "derivative_unit": "two units merged, as their output weights ran to opposite infinities",
    "linear_unit": "one unit became linear, as its input weight vanished and its output weight diverged",
    "dead_unit": "one unit died, as its output weight or its share reached zero",
    "left_chart": "the run left the region that its coordinates describe",
    "not_unique": "the flow ceased to have a unique solution",
    "blow_up": "the solution ran to infinity",
    "not_finite": "the equation ceased to give finite numbers",
    "work_limit": "the run had used all the steps that it was allowed",
}


def steep_limit(model: fl.Model | None) -> str:
    """What a unit becomes as its input weight runs to infinity."""
    activation = getattr(model, "activation", None)
    if activation in ("erf", "tanh", "logistic"):
        return "a step"
    return "a ramp" if activation in ("softplus", "gelu", "silu", "relu") else "infinitely steep"


def end_in_words(run: fl.Trajectory, reason: str) -> str:
    return ENDS[reason].format(limit=steep_limit(getattr(run, "model", None)))


def smooth_times(
    run: fl.Trajectory, shape: Callable[[np.ndarray], np.ndarray], most: int = 1000
) -> np.ndarray:
    """Times from the run's first row to its last, close enough that lines between them look smooth.

    `shape` gives a row for each time, in units in which the curves' turns have a size of about 1. There are
    at most `most` times.
    """
    t = run.t[np.unique(np.linspace(0, len(run.t) - 1, 200).round().astype(int))]
    lapse = t[-1] - t[0]
    if not lapse:
        return t[:1]
    # Even on a linear axis and on a logarithmic one, and crowded at the end, where weights may diverge.
    early = np.geomspace(min(abs(t[1] - t[0]) or abs(lapse), abs(lapse) / 30) / abs(lapse) / 3, 1, 40)
    parts = np.concatenate([np.linspace(0, 1, 30), early, 1 - np.geomspace(1e-6, 0.1, 11)])
    t = np.union1d(t, (t[0] + lapse * parts).clip(t.min(), t.max()))
    for _ in range(5):
        is_coarse = (abs(np.diff(shape(t), axis=0)) > 0.08).any(axis=1)
        if not 0 < is_coarse.sum() <= most - len(t):
            break
        t = np.union1d(t, (t[:-1] + np.diff(t) / 2)[is_coarse])
    return t if lapse > 0 else t[::-1]


def losses_at(run: fl.Trajectory, t: np.ndarray) -> np.ndarray:
    """The loss at each time, as mpmath's numbers. The last time must be that of the run's last row.

    `run.loss_at` makes the run again wherever the loss is very small. This does not, so such a loss may be
    only the run's error.
    """
    rows, losses = run.exact.at(t[:-1]) if len(t) > 1 else run.y[:0], np.empty(len(t) - 1, dtype=object)
    if (is_network := np.isfinite(rows.astype(float)).all(axis=1)).any():
        losses[is_network] = run.model.loss(run.model.point("weights", rows[is_network]), digits=25)
    if not is_network.all():
        losses[~is_network] = run.exact.loss_at(t[:-1][~is_network])
    # The weights may be infinite at the end.
    return np.append(losses, run.exact.loss[-1])


def decay_in_words(run: fl.Trajectory) -> str:
    law = run.decay()
    if law.kind == "unclear":
        return "The loss shows no settled law of decay."
    form = f"the power law t^{law.exponent:.3g}" if law.exponent else f"exp(−{law.rate:.3g} t)"
    return f"The loss approaches {law.limit:.6g} as {form}."
