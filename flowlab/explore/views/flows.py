"""Whether a flow escapes from the plateau of the best single unit, and how it ends."""

import numpy as np
from scipy.optimize import brentq

import flowlab as fl
from flowlab.explore.views.drawing import (
    View,
    warn,
)
from flowlab.explore.views.flow_figures import losses, plane, prediction, weights
from flowlab.explore.views.flow_runs import DIGITS, LEARNT, MOST_STEPS, flow_of, follow, is_stable, student_of
from flowlab.explore.views.runs import ENDS, decay_in_words, losses_at, smooth_times

# The theory of the curve E holds in the limit of a small u.
SMALL_U = 0.05


def flows_near_overlap(
    model: str,
    teacher: str | list[tuple[float, float]],
    activation: str,
    flow: str,
    damping: float,
    u: float,
    z: float,
    t_end: float,
) -> View:
    chosen = flow_of(flow, damping, u == 0 or abs(z) == 1, activation == "relu" and model != "mixture")
    student = student_of(model, teacher, activation, u, z)
    plateau = student.model.loss(student.model.near_cluster([0] * student.units), digits=25)
    level = float(plateau) if plateau > 1e-40 else 0.0
    run = follow(student, chosen, t_end, level)

    def shape(t: np.ndarray) -> np.ndarray:
        distance, asymmetry = student.pair(run.at(t, student.chart))
        drawn = abs(distance).clip(1e-7 * (abs(u) or 1), 1e6), asymmetry.clip(-9, 9)
        return np.column_stack([np.log10(drawn[0]), np.arcsinh(drawn[1])])

    t = smooth_times(run, shape)
    gap = (losses_at(run, t) - plateau).astype(float)
    resolution = resolution_of(gap[0], level)
    paragraphs = [verdict(run, t, gap, level, resolution), ending(run)]
    figures = [plane(student, run, t), losses(run, t, gap, level, resolution), weights(student, run, t)]
    is_covered = activation == "erf" and chosen == fl.Natural() and abs(u) * max(1, abs(z)) <= SMALL_U
    if is_covered and level and is_stable(student, z):
        sentence, plot = prediction(fl.Perceptron(teacher), u, z)
        paragraphs[-1] += " " + sentence
        figures.append(plot)
    return View(paragraphs, figures)


def resolution_of(first_gap: float, level: float) -> float:
    """The least difference from the plateau's loss, `level`, that is not taken for an error of the run."""
    if not level:
        return max(LEARNT * first_gap / 10, 1e-30)
    # Near a critical point, the error of the loss is the square of the state's. A start that is nearer than
    # that has its distance followed to the run's digits. The losses themselves have about 20 digits.
    return max(min(10.0**-DIGITS * abs(first_gap), 100.0**-DIGITS * max(level, 1)), 1e-19 * level)


def escape_time(run: fl.Trajectory, t: np.ndarray, k: int, level: float) -> float:
    """When the loss is half of `level`, between the times k − 1 and k. An event would cost far more."""
    return brentq(lambda t: run.model.loss(run.at(t)) - level / 2, t[k - 1], t[k], xtol=1e-7 * t[k])


def verdict(run: fl.Trajectory, t: np.ndarray, gaps: np.ndarray, level: float, resolution: float) -> str:
    """Whether the flow escaped. `gaps` are its losses at the times t, less the plateau's `level`."""
    gap = gaps[-1]
    is_resolved = level + gap > resolution
    last = (
        f"The last loss is {level + gap:.3g}."
        if is_resolved
        else "The last loss is 0, to the run's accuracy."
    )
    if not level:
        law = f" {decay_in_words(run)}" if run.decay().kind != "unclear" else ""
        return f"There is no plateau to escape from, since one unit fits this teacher. {last}{law}"
    if len(halved := np.flatnonzero(gaps < -level / 2)):
        if halved[0] == 0:
            return (
                f"There is nothing to escape from: it starts below half of the plateau's {level:.4g}. {last}"
            )
        return (
            f"Yes: it escaped at t = {escape_time(run, t, halved[0], level):.4g}, when the loss fell to half "
            f"of the plateau's {level:.4g}. {last}"
        )
    if abs(gap) <= resolution:
        return f"No: the last loss equals the plateau's {level:.4g}, to within the accuracy of the run."
    if gap > 0:
        return f"No: the last loss is {gap:.3g} above the plateau's {level:.4g}."
    opening = "Not yet" if run.end.reason in ("reached", "work_limit") else "No"
    opening = "In part" if -gap > level / 100 else opening
    return f"{opening}: the last loss is {-gap:.3g} below the plateau's {level:.4g}, but has not halved."


def ending(run: fl.Trajectory) -> str:
    ends = ENDS | {"event": f"the loss had fallen to {LEARNT:g} of its first value, and the run was stopped"}
    sentence = f"At t = {run.end.t:.{DIGITS}g} {ends[run.end.reason]}."
    if run.end.reason == "work_limit":
        warn(f"The run was cut short after {MOST_STEPS:,} steps, which is the limit of this page.")
    elif run.end.reason.endswith("_unit"):
        can_be_damped = isinstance(run.model, fl.Perceptron) and run.flow == fl.Natural()
        sentence += " The flow cannot go on from there" + ", but one with a damping can" * can_be_damped + "."
    return sentence
