"""The starts, events and colours that the parts share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypedDict

import numpy as np

import flowlab as fl
from studies import _kit as kit

U0 = 1e-2
DAMPING, DAMPED = 1e-18, r"damped, $\lambda = 10^{-18}$"  # the damped run that is drawn, and its label
LEAVES, HALVES = fl.loss_below(1, of="plateau"), fl.loss_below(0.5, of="plateau")

# The theory drops terms of relative size u₀. Their coefficients are made of z₀, δ̇/γ̇ and 1/(|z₀| − 1), each
# at most 3 for the cases below, and this bounds a product of three.
FIRST_ORDER = 30

BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = kit.COLOURS
END_COLOURS = {"step_unit": VERMILION, "derivative_unit": GREEN, "linear_unit": PURPLE}
END_COLOURS |= {"dead_unit": ORANGE, "escape": BLUE}

# As (v, w). Each is named after what its flow does, but for the one of three units, which escapes.
TEACHERS: dict[str, list[tuple[float, float]]] = {
    "three": [(1, 0.3), (-8, 3), (-8, 4)],
    "linear": [(10, 0.3), (1, 3)],
    "dying": [(-5, 0.3), (-9, 1.5), (7, 3), (-3, 10)],
    "halving": [(6, 0.3), (1, 0.7), (6, 3), (-3, 10)],
}


def teacher_term(name: str, remark: str) -> kit.Term:
    """The definition of one of the TEACHERS, for the report."""
    return kit.Term(f"Teacher “{name}”", f"${formula_of(TEACHERS[name])}$. {remark}", [f"“{name}”"])


def formula_of(units: Iterable[tuple[float, float]]) -> str:
    """A teacher's function in TeX, from its units (v, w)."""
    terms = (rf"{'' if v == 1 else v}\varphi({w}x)" for v, w in units)
    return " + ".join(terms).replace("+ -", "- ")


def teacher_label(name: str) -> str:
    """A teacher's name as the report shows it: in quotation marks, if it is an ordinary word."""
    return f"“{name}”" if name in TEACHERS else name


TEACHER_TERMS = (
    teacher_term("three", "It has three units, and the natural flow can escape from its stable segment."),
    teacher_term("linear", "From its stable segment, the natural flow can end as a linear unit."),
    teacher_term("dying", "From its stable segment, the natural flow can end as a dead unit."),
    teacher_term("halving", "From its stable segment, the natural flow can halve the loss."),
)


class Style(TypedDict):
    color: str
    marker: str


class Case(NamedTuple):
    """A teacher and a starting asymmetry. s and r start at the plateau's values."""

    teacher: str
    z: float

    @property
    def model(self) -> fl.Perceptron:
        return fl.Perceptron(TEACHERS.get(self.teacher, self.teacher))

    def start(self, u: float = U0) -> fl.Point:
        return self.model.near_overlap(u=u, z=self.z)

    def file(self, what: str) -> str:
        return f"{what}_{self.teacher}{self.z:+}"

    def __str__(self) -> str:
        return f"{teacher_label(self.teacher)}, z₀ = {self.z}".replace("-", "−")

    @property
    def label(self) -> str:
        return f"{teacher_label(self.teacher)}, $z_0 = {self.z}$"


# Three starts on a stable segment, and one that has the third kind of end.
STEP, CUSP, STEP_THEN_CUSP, LINEAR = Case("pos", 1.5), Case("pos", -1.5), Case("neg", 0.3), Case("neg", -1.5)
CASES = (STEP, CUSP, STEP_THEN_CUSP, LINEAR)
ESCAPING, DYING, HALVING = Case("three", 0.3), Case("dying", -1.5), Case("halving", 1.5)
STYLES: dict[Case, Style] = {
    STEP: {"color": VERMILION, "marker": "o"},
    CUSP: {"color": GREEN, "marker": "s"},
    STEP_THEN_CUSP: {"color": ORANGE, "marker": "^"},
    LINEAR: {"color": PURPLE, "marker": "D"},
}


def in_words(reason: str) -> str:
    return reason.replace("_", " ")


def random_case(rng: np.random.Generator, units: int) -> tuple[fl.Perceptron, float]:
    """A teacher that has a plateau, and a z on its stable segment. No two of its w are within 20 %."""
    while True:
        v, w = (
            rng.choice([-1, 1], units) * rng.uniform(1, 10, units),
            np.sort(0.25 * 32 ** rng.uniform(size=units)),
        )
        model = fl.Perceptron(np.column_stack([v, w]).round(2))
        try:
            K = model.plateau().K.item()
        except fl.InputError:
            continue
        if min(w[1:] / w[:-1]) > 1.2:
            return model, round(rng.choice([-1, 1]) * rng.uniform(*((1.1, 3) if K > 0 else (0, 0.9))), 2)
