"""Whether a flow escapes from the plateau of the best single unit, and how it ends."""

import numpy as np
from mpmath import mpf
from scipy.optimize import brentq

import flowlab as fl
from flowlab.explore.views.drawing import (
    View,
    warn,
)
from flowlab.explore.views.flow_figures import losses, plane, prediction, weights
from flowlab.explore.views.flow_runs import (
    DIGITS,
    LATEST,
    LEARNT,
    MOST_STEPS,
    Student,
    flow_of,
    follow,
    is_stable,
    student_of,
)
from flowlab.explore.views.runs import decay_in_words, end_in_words, losses_at, smooth_times

# The theory of the curve E holds in the limit of a small u.
SMALL_U = 0.05
# u must also be small on the teacher's scale. Then the first loss is within this part of the plateau's.
SMALL_GAP = 0.01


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
    paragraphs = [verdict(student, run, t, gap, plateau if level else mpf(0), resolution), ending(run)]
    figures = [plane(student, run, t), losses(run, t, gap, level, resolution), weights(student, run, t)]
    is_covered = activation == "erf" and chosen == fl.Natural() and abs(u) * max(1, abs(z)) <= SMALL_U
    if is_covered and abs(gap[0]) < SMALL_GAP * level and is_stable(student, z):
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


def time_of_fall(run: fl.Trajectory, t: np.ndarray, gaps: np.ndarray, plateau: mpf, depth: float) -> float:
    """When the loss is first `depth` below the `plateau`'s, which it is not at the start.

    An event would cost far more.
    """

    def excess(time: float) -> float:
        return float(losses_at(run, np.array([time, t[-1]]))[0] - plateau) + depth

    k = np.flatnonzero(gaps < -depth)[0]
    return brentq(excess, t[k - 1], t[k], xtol=1e-7 * t[k])


def escape(run: fl.Trajectory, t: np.ndarray, gaps: np.ndarray, plateau: mpf, resolution: float) -> str:
    """When the loss fell below the plateau's, and how far. `gaps` are the losses at t, less the plateau's."""
    level = float(plateau)
    if gaps[0] < -level / 2:
        return f"There is nothing to escape from: it starts below half of the plateau's {level:.4g}."
    below = f"below the plateau's {level:.4g}"
    if gaps[0] > resolution:
        when = time_of_fall(run, t, gaps, plateau, resolution)
        opening = f"Yes: it escaped at t = {when:.4g}, when the loss fell {below}."
    elif gaps[0] < -resolution:
        opening = f"Yes: the loss is {below} from the start, by {-gaps[0]:.3g}."
    else:
        opening = f"Yes: the loss fell {below}, though the run cannot resolve when."
    if gaps.min() < -level / 2:
        when = time_of_fall(run, t, gaps, plateau, level / 2)
        return f"{opening} It was down to half of the plateau's at t = {when:.4g}."
    return f"{opening} It ended {-gaps[-1]:.3g} below the plateau's, and so has not halved."


def is_trapped(student: Student, run: fl.Trajectory) -> bool:
    """Whether a run whose last loss is the plateau's is known to stay there."""
    (first_u, u), (_, z) = student.pair(run.at(run.t[[0, -1]], student.chart))
    # Without a damping, the other flows can move fast where the loss is all but level.
    is_regular = run.flow == fl.Plain() or getattr(run.flow, "damping", 0) > 0
    # z may still drift, and the plateau's stability changes at |z| = 1.
    is_held = abs(u) < min(SMALL_U, abs(abs(z) - 1)) and is_stable(student, z)
    return bool(is_regular and (is_held or (first_u == 0 and student.units == 2)))


def verdict(
    student: Student, run: fl.Trajectory, t: np.ndarray, gaps: np.ndarray, plateau: mpf, resolution: float
) -> str:
    """Whether the flow escaped. `gaps` are its losses at the times t, less the `plateau`'s."""
    gap, level = gaps[-1], float(plateau)
    is_resolved = level + gap > resolution
    last = (
        f"The last loss is {level + gap:.3g}."
        if is_resolved
        else "The last loss is 0, to the run's accuracy."
    )
    if not level:
        law = f" {decay_in_words(run)}" if run.decay().kind != "unclear" else ""
        return f"There is no plateau to escape from, since one unit fits this teacher. {last}{law}"
    if gap < -resolution:
        return escape(run, t, gaps, plateau, resolution) + f" {last}" * bool(gap < -level / 2)
    is_level, has_ended = gap <= resolution, run.end.reason.endswith("_unit") or run.end.reason == "blow_up"
    found = (
        f"the last loss equals the plateau's {level:.4g}, to within the accuracy of the run."
        if is_level
        else f"the last loss is {gap:.3g} above the plateau's {level:.4g}."
    )
    if has_ended:
        return f"No: {found}"
    if is_level and is_trapped(student, run):
        return f"No: {found} It has come to rest on the plateau."
    advice = " A later end time may decide it." * (run.end.reason == "reached" and run.end.t < LATEST)
    return f"Not by t = {run.end.t:.{DIGITS}g}: {found}{advice}"


def ending(run: fl.Trajectory) -> str:
    learnt = f"the loss had fallen to {LEARNT:g} of its first value, and the run was stopped"
    what = learnt if run.end.reason == "event" else end_in_words(run, run.end.reason)
    sentence = f"At t = {run.end.t:.{DIGITS}g} {what}."
    if run.end.reason == "work_limit":
        warn(f"The run was cut short after {MOST_STEPS:,} steps, which is the limit of this page.")
    elif run.end.reason.endswith("_unit"):
        can_be_damped = isinstance(run.model, fl.Perceptron) and run.flow == fl.Natural()
        sentence += " The flow cannot go on from there" + ", but one with a damping can" * can_be_damped + "."
    return sentence
