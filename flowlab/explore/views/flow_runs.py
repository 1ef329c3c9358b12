"""The model, the start, the flow and the run that the controls of the page on flows describe."""

import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

import flowlab as fl
from flowlab.explore.views.drawing import (
    warn,
)

DIGITS, MOST_STEPS, LATEST, FARTHEST = 6, 1000, 1e12, 100
# Where one unit fits the teacher, a run stops when its loss has fallen to this part of the first.
LEARNT = 1e-10


class Student(NamedTuple):
    """`chart` is one in which u keeps its digits, and `pair` takes rows in that chart to u and z."""

    model: fl.Perceptron | fl.Mixture
    units: int
    start: fl.Point
    chart: str
    pair: Callable[[np.ndarray], np.ndarray]


def student_of(
    kind: str, teacher: str | list[tuple[float, float]], activation: str, u: float, z: float
) -> Student:
    if u and not 1e-30 <= abs(u) <= FARTHEST:
        raise fl.InputError(
            f"Distance u is {u:g}, which is off the axes; expected 0, or a size from 1e-30 to {FARTHEST}"
        )
    if abs(z) > FARTHEST:
        raise fl.InputError(
            f"Asymmetry z is {z:g}, which is off the axes; expected a size of at most {FARTHEST}"
        )
    if abs(u) > 1 or abs(z) > 3:
        warn("This start is far from the overlap or the usual range of z. The axes are widened to hold it.")
    offsets = [(z - 1) * u / 2, (z + 1) * u / 2]
    if kind == "mixture":
        if isinstance(teacher, str):
            raise fl.InputError(
                f"Teacher is {teacher!r}; a mixture expects pairs such as (0.3, -1), (0.7, 1)"
            )
        if abs(z) >= 1:
            raise fl.InputError(f"Asymmetry z is {z:g}; a mixture has positive shares, so it expects |z| < 1")
        if activation != "erf":
            warn("A mixture has no activation, so that choice is not used.")
        mixture, share = fl.Mixture(teacher), (1 + Fraction(str(z))) / 2
        start = mixture.near_cluster(offsets, [share, 1 - share])
        return Student(mixture, 2, start, "cluster_0_1", lambda y: np.array([y[:, 1], 2 * y[:, 2] - 1]))
    units = 3 if kind == "three units" else 2
    model, share = fl.Perceptron(teacher, units, activation=activation), (1 + Fraction(str(z))) / 3
    try:
        model.plateau()
    except fl.InputError:
        raise fl.InputError(
            f"No single {activation} unit is best for this teacher, so there is no plateau to start from. "
            "Choose another teacher or activation."
        ) from None
    if units == 2:
        start = model.near_overlap(u, z)
    else:
        start = model.near_cluster([*offsets, 0], [share, Fraction(2, 3) - share, Fraction(1, 3)])
    return Student(model, units, start, "overlap", lambda y: y[:, :2].T)


def is_stable(student: Student, z: float) -> bool:
    """Whether the plateau attracts the plain flow of two units at this z."""
    if not isinstance(student.model, fl.Perceptron) or student.units != 2:
        return False
    return bool((1 - z * z) * student.model.plateau().K.item() < -1e-20)


def flow_of(
    name: str, damping: float, is_singular: bool, has_kinks: bool
) -> fl.Natural | fl.AbsHessian | str:
    """Refuses a flow that is not defined, with advice that names the page's controls."""
    damp = "Damping to a small number such as 0.001"
    if has_kinks and name != "plain" and not (name == "natural" and damping):
        raise fl.InputError(
            "This flow is not defined for ReLU units. Choose the plain flow, or the natural one and "
            f"set {damp}."
        )
    if is_singular and name == "natural" and not damping:
        raise fl.InputError(
            "At u = 0 and at z = ±1 the Fisher matrix is singular, so the natural flow is not defined. Move "
            f"the start, or set {damp}."
        )
    if name in ("natural", "absh"):
        return fl.Natural(damping) if name == "natural" else fl.AbsHessian(damping)
    if damping:
        warn(f"The {name} flow takes no damping, so that value is not used.")
    return name


def follow(
    student: Student, flow: fl.Natural | fl.AbsHessian | str, t_end: float, level: float
) -> fl.Trajectory:
    """The run, to DIGITS digits. `level` is the plateau's loss."""
    if t_end < 1e-100:
        raise fl.InputError(f"End time is {t_end:g}; expected a positive time, of at least 1e-100")
    if t_end > LATEST:
        warn(f"This page follows a flow up to t = {LATEST:g} at most.")
    # A start that already fits the teacher has a loss of mere rounding error, which no event could follow.
    is_learning = not level and student.model.loss(student.start) > 1e-30
    events = [fl.loss_below(LEARNT, of="start")] if is_learning else []
    with warnings.catch_warnings():
        # The answer says how the run ended, without the advice for Python.
        warnings.filterwarnings("ignore", "At t = ", fl.FlowWarning)
        try:
            model, start, t_end = student.model, student.start, min(t_end, LATEST)
            return fl.integrate(model, flow, start, t_end, digits=DIGITS, max_steps=MOST_STEPS, events=events)
        except fl.AccuracyError as error:
            if error.run is not None and error.digits >= 4:
                warn(
                    f"Only {int(error.digits)} digits of this run could be confirmed. An earlier end "
                    "time may help."
                )
                return error.run
            raise fl.InputError(
                f"This run could not be confirmed to {DIGITS} digits, so it is not shown. Try an earlier end "
                "time, another start, or a damping."
            ) from None
